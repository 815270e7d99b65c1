//! Registering and deleting schemas.

use std::sync::Arc;

use cauce_proto::{
    Error, Reason, Result, Subject,
    internal::{CommandResult, FunctionRecord, SchemaRecord, TopicRecord},
    subjects,
    v1::{
        CheckSchemaRequest, Compatibility, DeleteSchemaRequest, RegisterSchemaRequest, SchemaBreach, SchemaSubject,
        SchemaVersion, SetCompatibilityRequest,
    },
};
use cauce_record::text::quote;
use cauce_schema::Flaw;
use prost::Message;

use super::{Edit, OWN_PREFIX, functions};
use crate::{
    broker::Broker,
    catalog::{self, Catalog},
    pools::blocking,
    schemas::text_of,
};

const NAME_BYTES_MAX: usize = 512;
/// Every broker holds them all in memory.
const SUBJECTS_MAX: usize = 10_000;
const VERSIONS_MAX: usize = 100_000;
const SCHEMA_BYTES_MAX: usize = 16 << 20;

pub(super) async fn register(
    broker: &Broker,
    edit: &mut Edit<'_>,
    request: RegisterSchemaRequest,
) -> Result<CommandResult> {
    let (catalog, RegisterSchemaRequest { subject: name, schema, compatibility }) = (edit.catalog.clone(), request);
    let mut subject = open(&catalog, &name)?;
    if known(compatibility)? != Compatibility::Unspecified {
        subject.compatibility = compatibility;
    }
    let (schemas, request) =
        (broker.schemas.clone(), CheckSchemaRequest { subject: name, schema, compatibility, version: None });
    let (found, record) = blocking({
        let catalog = catalog.clone();
        move || schemas.examine(&catalog, request)
    })
    .await?;
    if !found.breaches.is_empty() {
        return Err(refusal(&subject.name, found.breaches));
    }
    let version = match found.registered {
        Some(version) => version,
        None => {
            let version = subject.versions.last().map_or(1, |last| last.version + 1);
            let version = SchemaVersion { version, id: store(edit, record)?, registered_at: edit.now, deleted: false };
            subject.versions.push(version);
            version
        }
    };
    edit.remark(format_args!(", version {}, id {}", version.version, version.id));
    Ok(CommandResult { versions: vec![version], is_new: found.registered.is_none(), ..save(edit, subject) })
}

pub(super) fn set_compatibility(edit: &mut Edit, request: SetCompatibilityRequest) -> Result<CommandResult> {
    let compatibility = known(request.compatibility)?.into();
    if request.subject.is_empty() {
        edit.cluster.compatibility = compatibility;
    } else {
        let subject = SchemaSubject { compatibility, ..open(&edit.catalog, &request.subject)? };
        edit.changes.extend([catalog::put_subject(&subject)]);
    }
    Ok(CommandResult::default())
}

pub(super) fn delete(
    edit: &mut Edit,
    DeleteSchemaRequest { subject: name, version, permanent }: DeleteSchemaRequest,
) -> Result<CommandResult> {
    let catalog = edit.catalog.clone();
    catalog.version(&name, version, permanent)?;
    let mut subject = open(&catalog, &name)?;
    let is_chosen =
        |it: &SchemaVersion| version.is_none_or(|wanted| wanted == it.version) && (permanent || !it.deleted);
    let versions = Vec::from_iter(subject.versions.iter().copied().filter(is_chosen));
    subject.versions.iter_mut().filter(|it| versions.contains(it)).for_each(|it| it.deleted = true);
    if permanent {
        subject.versions.retain(|it| !is_chosen(it));
        let mut references =
            catalog.schemas.values().flat_map(|it| text_of(it).references.iter().map(|to| (it.id, to)));
        if let Some((id, _)) =
            references.find(|(_, to)| to.subject == name && versions.iter().any(|it| it.version == to.version))
        {
            return Err(Error::invalid(format_args!("schema {id} refers to {name}: delete that permanently first")));
        }
        let others = catalog.subjects.values().map(|other| &**other).filter(|other| other.name != name);
        let kept = Vec::from_iter(others.chain([&subject]).flat_map(|it| &it.versions).map(|version| version.id));
        edit.changes
            .extend(versions.iter().filter(|it| !kept.contains(&it.id)).map(|it| catalog::delete_schema(it.id)));
    }
    Ok(CommandResult { versions, ..save(edit, subject) })
}

/// So that a later topic of its name begins without a schema. Exported records can still be decoded.
pub(super) fn follow_deletion(edit: &mut Edit, topic: &str) {
    let own = edit.catalog.subjects.values().filter(|subject| subjects::topic_of(&subject.name) == Some(topic));
    for mut subject in own.map(|subject| SchemaSubject { compatibility: 0, ..SchemaSubject::clone(subject) }) {
        subject.versions.iter_mut().for_each(|version| version.deleted = true);
        edit.changes.extend([catalog::put_subject(&subject)]);
    }
}

pub(super) fn has_version(subject: &SchemaSubject) -> bool {
    subject.versions.iter().any(|version| !version.deleted)
}

/// The subject as it is, or a new one.
fn open(catalog: &Catalog, name: &str) -> Result<SchemaSubject> {
    let refuse = |why: &str| {
        Err(Error::invalid(format_args!("{} cannot name a subject: {why}", quote(name))).about(Subject::Name))
    };
    match catalog.subjects.get(name) {
        Some(subject) => Ok(SchemaSubject::clone(subject)),
        None if !(1..=NAME_BYTES_MAX).contains(&name.len()) || name.contains(char::is_control) => {
            refuse(&format!("use 1 to {NAME_BYTES_MAX} bytes, and no control characters"))
        }
        None if name.starts_with(OWN_PREFIX) => refuse("Cauce's own topics take every record, whatever its schema"),
        None if catalog.subjects.len() >= SUBJECTS_MAX => refuse(&format!("a cluster has at most {SUBJECTS_MAX}")),
        None => Ok(SchemaSubject { name: name.to_owned(), ..SchemaSubject::default() }),
    }
}

/// Returns its id, which it may have had already.
fn store(edit: &mut Edit, record: SchemaRecord) -> Result<u32> {
    let Catalog { schemas, subjects, .. } = &*edit.catalog;
    let known = schemas.values().find(|known| known.fingerprint == record.fingerprint);
    let bytes: usize = schemas.values().map(|it| &**it).chain([&record]).map(SchemaRecord::encoded_len).sum();
    if subjects.values().map(|it| it.versions.len()).sum::<usize>() >= VERSIONS_MAX
        || (known.is_none() && bytes > SCHEMA_BYTES_MAX)
    {
        let message = format!(
            "the registry holds at most {VERSIONS_MAX} versions and {SCHEMA_BYTES_MAX} bytes: delete some permanently"
        );
        return Err(Error::new(Reason::TooLarge, message));
    }
    if let Some(known) = known {
        return Ok(known.id);
    }
    edit.cluster.schema_id_last += 1;
    edit.changes.extend([catalog::put_schema(&SchemaRecord { id: edit.cluster.schema_id_last, ..record })]);
    Ok(edit.cluster.schema_id_last)
}

/// Also has its topic, and the functions that write to that, go by it.
fn save(edit: &mut Edit, subject: SchemaSubject) -> CommandResult {
    let catalog = edit.catalog.clone();
    edit.changes.extend([catalog::put_subject(&subject)]);
    let is_changed = catalog.subjects.get(&subject.name).is_none_or(|old| old.versions != subject.versions);
    let topic = subjects::values_of(&subject.name).and_then(|(topic, _)| catalog.topic(topic).ok());
    let Some(topic) = topic.filter(|_| is_changed) else { return CommandResult::default() };
    let mut others = catalog.value_subjects(&topic.name).filter(|(_, other)| other.name != subject.name);
    let has_schema = has_version(&subject) || others.any(|(_, other)| has_version(other));
    edit.changes.extend([catalog::put_topic(&TopicRecord { has_schema, ..TopicRecord::clone(topic) })]);
    let writes = |function: &&Arc<FunctionRecord>| function.outputs.iter().any(|output| output.topic == topic.id);
    let revised =
        catalog.functions.values().filter(writes).map(|it| functions::revise(edit, FunctionRecord::clone(it)));
    CommandResult { functions: revised.collect(), ..CommandResult::default() }
}

fn known(compatibility: i32) -> Result<Compatibility> {
    compatibility.try_into().map_err(|_| Error::invalid("that compatibility is unknown to this release"))
}

fn refusal(subject: &str, breaches: Vec<SchemaBreach>) -> Error {
    let version = breaches[0].version;
    let flaws =
        Vec::from_iter(breaches.into_iter().take(5).map(|it| Flaw { path: it.path, problem: it.problem }.to_string()));
    let remedy = "register it beside the old one with --type, or choose another --compatibility";
    Error::invalid(format_args!("it cannot follow version {version} of {subject} ({}): {remedy}", flaws.join("; ")))
        .about(Subject::Compatibility)
}
