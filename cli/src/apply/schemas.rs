//! `[schemas.TOPIC]`

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use cauce_client::{
    subjects,
    v1::{CheckSchemaRequest, Compatibility, DeleteSchemaRequest, RegisterSchemaRequest, SchemaSubject},
};
use cauce_schema::Flaw;

use super::{
    Planner,
    manifest::{Entry, at},
    step::{Action, Changes, Step},
};
use crate::commands::schema::{Candidate, rule};

impl Planner<'_> {
    pub(super) async fn plan_schemas(&mut self, entries: Vec<Entry>) -> Result<()> {
        let (client, mut present) = (self.client, self.client.list_subjects(None).await?.subjects);
        present.retain(|subject| subject.versions.iter().any(|version| !version.deleted));
        let (mut wanted, mut pending) = (BTreeSet::new(), BTreeSet::new());
        for mut entry in entries {
            let (topic, (file, file_line)) = (entry.take("topic"), entry.take_path("file")?);
            let topic = topic.as_ref().map_or(Ok(&*entry.name), |key| key.one())?;
            let candidate: Candidate = entry.options(&[topic, &file])?;
            candidate.topic().map(|topic| self.use_topic(topic)).transpose().with_context(at(entry.line))?;
            let request = candidate.read().with_context(at(file_line))?;
            let name = request.subject.clone();
            ensure!(wanted.insert(name.clone()), "line {}: the subject {name} is in the file twice", entry.line);

            let subject = present.iter().find(|subject| subject.name == name);
            // One that refers to a version which has yet to be registered cannot be checked before that.
            let must_wait = request.schema.iter().flat_map(|it| &it.references).any(|it| pending.contains(&it.subject));
            let is_new = must_wait
                || !self.is_registered(&request).await.with_context(|| format!("line {file_line}: {file}"))?;
            let (mut changes, given) =
                (Changes::default(), Some(request.compatibility()).filter(|&it| it != Compatibility::Unspecified));
            changes.want(
                "compatibility",
                subject.map(SchemaSubject::compatibility).filter(|&it| it != Compatibility::Unspecified),
                given,
                rule,
            );
            if is_new {
                changes.add("version", &file);
                pending.insert(name.clone());
            }
            if !changes.is_empty() {
                let action = if subject.is_some() { Action::Change } else { Action::Create };
                self.steps.push(Step::new(action, ("schema", &name), Some(entry.line), changes, async move {
                    let (rule, CheckSchemaRequest { subject, schema, compatibility, .. }) =
                        (request.compatibility(), request);
                    match is_new {
                        true => Ok(client
                            .register_schema(RegisterSchemaRequest { subject, schema, compatibility })
                            .await?
                            .warnings),
                        false => client.set_compatibility(&subject, rule).await.map(|()| Vec::new()),
                    }
                }));
            }
        }
        // Those of keys are registered by Kafka's serializers, and shared ones may be anybody's.
        for SchemaSubject { name, .. } in
            present.iter().filter(|it| subjects::values_of(&it.name).is_some() && !wanted.contains(&it.name))
        {
            let request = DeleteSchemaRequest { subject: name.clone(), version: None, permanent: false };
            self.prunings.push(Step::deletion(("schema", name), async move {
                client.delete_schema(request).await.map(|_| Vec::new())
            }));
        }
        Ok(())
    }

    /// Fails if it would be refused.
    async fn is_registered(&self, request: &CheckSchemaRequest) -> Result<bool> {
        let checked = self.client.check_schema(request.clone()).await?;
        if let Some(breach) = checked.breaches.into_iter().next() {
            bail!(
                "it cannot follow version {}: {}",
                breach.version,
                Flaw { path: breach.path, problem: breach.problem }
            );
        }
        Ok(checked.registered.is_some())
    }
}
