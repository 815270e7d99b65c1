//! `[functions.NAME]`

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use cauce_client::{
    Client, Deployment,
    v1::{DeployFunctionRequest, Function, Hold, RecordOrder},
};

use super::{
    Planner,
    manifest::{Entry, at},
    step::{Action, Changes, Step, text},
};
use crate::{
    commands::function::deploy,
    output::{size, span},
};

impl Planner<'_> {
    pub(super) async fn plan_functions(&mut self, entries: Vec<Entry>) -> Result<()> {
        let (client, mut others) = (self.client, self.client.list_functions().await?);
        for entry in entries {
            let present = others.extract_if(.., |function| function.name == entry.name).next();
            self.plan_function(entry, present)?;
        }
        for Function { name, .. } in others {
            let function = name.clone();
            self.prunings.push(Step::deletion(("function", &name), async move {
                client.delete_function(&function).await.map(|()| Vec::new())
            }));
        }
        Ok(())
    }

    fn plan_function(&mut self, mut entry: Entry, present: Option<Function>) -> Result<()> {
        if let Some(key) = entry.take("unset").or(entry.take("no-tables")) {
            bail!("line {}: to remove a setting or a table, leave it out and apply with --prune", key.line);
        }
        let (module, module_line) = entry.take_path("module")?;
        let deployment =
            entry.options::<deploy::Args>(&[&entry.name, &module])?.into_deployment().with_context(at(module_line))?;
        let wanted: DeployFunctionRequest = deployment.clone().into();
        ensure!(!wanted.inputs.is_empty(), "line {}: {} needs an input", entry.line, entry.name);
        for (key, bindings) in [("input", &wanted.inputs), ("output", &wanted.outputs), ("table", &wanted.tables)] {
            bindings
                .iter()
                .try_for_each(|binding| self.use_topic(split(binding).1))
                .with_context(at(entry.line_of(key)))?;
        }
        if let Some(Function { inputs, .. }) = &present {
            ensure!(
                BTreeSet::from_iter(wanted.inputs.iter().map(|it| split(it).1))
                    == inputs.iter().map(String::as_str).collect(),
                "line {}: its offsets and state belong to {}: give a function of other inputs another name",
                entry.line_of("input"),
                inputs.join(", ")
            );
        }

        let (what, changes) = (("function", &*entry.name), changes(present.as_ref(), &wanted));
        let shadow = present.as_ref().filter(|function| function.has_shadow).map(|_| text("the shadow"));
        if !changes.is_empty() {
            let action = if present.is_some() { Action::Change } else { Action::Create };
            let step = Step::new(action, what, Some(entry.line), changes, deploy(self.client, deployment));
            self.steps.push(step.deleting(present.iter().flat_map(|it| unbound(it, &wanted)).chain(shadow.clone())));
        }
        let Some(present) = present else { return Ok(()) };
        let (mut removals, mut without) = (Changes::default(), Deployment::new(&entry.name));
        for (name, value) in present.settings.iter().filter(|(name, _)| !wanted.settings.contains_key(*name)) {
            removals.remove(&format!("set.{name}"), value);
            without = without.unset(name);
        }
        if wanted.tables.is_empty() && !present.tables.is_empty() {
            removals.remove("table", present.tables.join(", "));
            without = without.clear_tables(true);
        }
        if wanted.outputs.is_empty() {
            self.topics_wanted.extend(present.outputs);
        }
        if !removals.is_empty() {
            let lost = Vec::from_iter(removals.keys().chain(shadow));
            self.prunings
                .push(Step::new(Action::Change, what, None, removals, deploy(self.client, without)).deleting(lost));
        }
        Ok(())
    }
}

/// The outputs and tables that it would no longer have, since those that are given replace them all.
fn unbound(present: &Function, wanted: &DeployFunctionRequest) -> Vec<String> {
    let mut lost = Vec::new();
    for (kind, topics, bindings) in
        [("output", &present.outputs, &wanted.outputs), ("table", &present.tables, &wanted.tables)]
    {
        let is_lost =
            |topic: &&String| !bindings.is_empty() && bindings.iter().all(|binding| split(binding).1 != *topic);
        lost.extend(topics.iter().filter(is_lost).map(|topic| format!("the {kind} {topic}")));
    }
    lost
}

async fn deploy(client: &Client, deployment: Deployment) -> cauce_client::Result<Vec<String>> {
    let function = client.deploy_function(deployment).await?;
    Ok(Vec::from_iter(
        function.paused.map(|_| format!("it is still paused: run `cauce function resume {}`", function.name)),
    ))
}

fn changes(function: Option<&Function>, wanted: &DeployFunctionRequest) -> Changes {
    let (mut changes, present) = (
        Changes::default(),
        function.map(Deployment::like).map(Into::<DeployFunctionRequest>::into).unwrap_or_default(),
    );
    let sha256 = hex::encode(digest(&SHA256, &wanted.module));
    changes.want("module", function.map(|it| &it.module_sha256), Some(&sha256), |hash| format!("sha256 {hash:.16}"));

    // An input keeps its name and its place unless it is given another name.
    let renamed = |binding: &String| {
        wanted.inputs.iter().find(|it| it.contains('=') && split(it).1 == split(binding).1).unwrap_or(binding).clone()
    };
    let inputs = if function.is_some() { present.inputs.iter().map(renamed).collect() } else { wanted.inputs.clone() };
    for (key, present, wanted) in [
        ("input", &present.inputs, &inputs),
        ("output", &present.outputs, &wanted.outputs),
        ("table", &present.tables, &wanted.tables),
    ] {
        let [present, wanted] = [present, wanted].map(|bindings| Some(bindings).filter(|it| !it.is_empty()));
        changes
            .want(key, present, wanted, |bindings| Vec::from_iter(bindings.iter().map(|it| shortest(it))).join(", "));
    }
    for (name, value) in &wanted.settings {
        changes.want(&format!("set.{name}"), present.settings.get(name), Some(value), text);
    }

    macro_rules! compare {
        ($($key:literal |$request:ident| $value:expr, $show:expr;)*) => {$(
            let [before, after] = [&present, wanted].map(|$request| $value);
            changes.want($key, before, after, $show);
        )*};
    }
    let (time, bytes) = (|milliseconds: u64| span(milliseconds as i64), |bytes: u64| size(bytes as i64));
    compare! {
        "compression" |it| it.compression.clone(), text;
        "order" |it| (it.order != 0).then(|| it.order()), |order| text(if order == RecordOrder::EventTime { "event-time" } else { "arrival" });
        "lateness" |it| it.lateness_ms, time;
        "idle" |it| it.idle_ms, time;
        "max-memory" |it| it.memory_bytes_max, bytes;
        "max-record-time" |it| it.record_ms_max.map(u64::from), time;
        "max-output" |it| it.output_bytes_max, bytes;
        "max-state" |it| it.state_bytes_max, bytes;
        "max-logs" |it| it.log_bytes_max, bytes;
        "max-sorted" |it| it.sorted_bytes_max, bytes;
        "max-attempts" |it| it.retries.and_then(|it| it.attempts_max), text;
        "backoff" |it| it.retries.and_then(|it| it.backoff_ms_min.zip(it.backoff_ms_max)), |(min, max): (u32, u32)| format!("{}..{}", time(min.into()), time(max.into()));
        "hold" |it| (it.hold != 0).then(|| it.hold()), |hold| text(if hold == Hold::Key { "key" } else { "partition" });
        "max-held" |it| it.held_max, text;
        "max-dead-letter-run" |it| it.dead_letter_run_max, text;
        "lineage" |it| it.lineage, text;
    }
    changes
}

/// The code's name for a topic, and the topic.
fn split(binding: &str) -> (&str, &str) {
    binding.split_once('=').unwrap_or((binding, binding))
}

fn shortest(binding: &str) -> &str {
    let (name, topic) = split(binding);
    if name == topic { topic } else { binding }
}
