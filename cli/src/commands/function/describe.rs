//! How a deployment is shown.

use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use cauce_client::v1::{Function, FunctionVersion, Hold, RecordOrder};
use humantime::format_duration;
use serde_json::{Value, json};

use crate::{
    commands::group,
    output::{Output, inert, table, time},
};

pub fn to_json(function: &Function) -> Value {
    json!({
        "name": function.name,
        "id": function.id,
        "version": function.version,
        "module_sha256": function.module_sha256,
        "inputs": function.inputs,
        "outputs": function.outputs,
        "tables": function.tables,
        "input_names": function.input_names,
        "output_names": function.output_names,
        "table_names": function.table_names,
        "settings": function.settings,
        "memory_bytes_max": function.memory_bytes_max,
        "record_ms_max": function.record_ms_max,
        "retries": function.retries.map(group::retries_to_json),
        "hold": if function.hold() == Hold::Key { "key" } else { "partition" },
        "held_max": function.held_max,
        "dead_letter_run_max": function.dead_letter_run_max,
        "order": order(function),
        "lateness_ms": function.lateness_ms,
        "idle_ms": function.idle_ms,
        "sorted_bytes_max": function.sorted_bytes_max,
        "state_bytes_max": function.state_bytes_max,
        "output_bytes_max": function.output_bytes_max,
        "log_bytes_max": function.log_bytes_max,
        "compression": function.compression,
        "lineage": function.lineage,
        "has_shadow": function.has_shadow,
        "state_version": function.state_version,
        "deployed_at": function.deployed_at,
        "owner": function.owner,
        "restores": function.restores,
        "tasks": function.tasks,
        "paused": function.paused,
    })
}

pub fn to_text(function: &Function) -> String {
    let Function { name, version, module_sha256, record_ms_max, state_version, .. } = function;
    let [memory, output, state, logs, sorted] = [
        function.memory_bytes_max,
        function.output_bytes_max,
        function.state_bytes_max,
        function.log_bytes_max,
        function.sorted_bytes_max,
    ]
    .map(ByteSize);
    let [lateness, idle] =
        [function.lateness_ms, function.idle_ms].map(|ms| format_duration(Duration::from_millis(ms)));
    let idle = if function.idle_ms == 0 { "never idle".to_owned() } else { format!("idle after {idle}") };
    let sorting =
        if function.order() == RecordOrder::EventTime { format!(", sorting up to {sorted}") } else { String::new() };
    let retries = group::retries_to_text(function.retries.unwrap_or_default());
    let hold = if function.hold() == Hold::Key {
        format!("the key, up to {} records", function.held_max)
    } else {
        "the partition".into()
    };
    let pause = match function.dead_letter_run_max {
        0 => String::new(),
        count => format!("; it pauses after {count} dead letters in a row"),
    };
    let lines = [
        ("Function", format!("{name}, version {version}")),
        ("Module", format!("sha256 {module_sha256}, state version {state_version}")),
        ("Input", bindings(&function.input_names, &function.inputs)),
        ("Output", bindings(&function.output_names, &function.outputs)),
        ("Codec", Some(&*function.compression).filter(|&codec| codec != "none").unwrap_or_default().to_owned()),
        ("Table", bindings(&function.table_names, &function.tables)),
        ("Settings", inert(&settings(function))),
        ("Time", format!("{} order{sorting}, lateness {lateness}, {idle}", order(function))),
        (
            "Limits",
            format!(
                "{memory} of memory, {state} of state and {logs} of logs for each task; {record_ms_max} ms and {output} of output for each record"
            ),
        ),
        ("Retries", format!("{retries}, holding back {hold}{pause}")),
        ("Lineage", if function.lineage { "on" } else { "" }.to_owned()),
        ("Shadow", if function.has_shadow { "see `cauce function diff`" } else { "" }.to_owned()),
    ];
    lines.iter().filter(|(_, text)| !text.is_empty()).map(|(title, text)| format!("{title:10}{text}\n")).collect()
}

pub fn history(versions: Vec<FunctionVersion>, out: Output) -> Result<()> {
    let (mut rows, mut before) = (Vec::new(), None::<Value>);
    for FunctionVersion { function, switches } in versions {
        let function = function.unwrap_or_default();
        let mut value = to_json(&function);
        let changes = match (function.restores, before.replace(value.clone())) {
            (Some(earlier), _) => format!("rolled back to {earlier}"),
            (None, None) => settings(&function),
            (None, Some(before)) => changes(&before, &value),
        };
        let offsets = Vec::from_iter(switches.iter().map(|switch| switch.offset.to_string())).join(",");
        let (deployed, module) = (time(function.deployed_at), format!("{:.12}", function.module_sha256));
        rows.push([function.version.to_string(), deployed, module, format!("{offsets:.60}"), changes]);
        if out.json {
            let switches =
                switches.iter().map(|at| json!({"topic": at.topic, "partition": at.partition, "offset": at.offset}));
            value["switches"] = switches.collect();
            out.show(&value, "")?;
        }
    }
    if out.json {
        Ok(())
    } else {
        out.show(&(), table(["VERSION", "DEPLOYED", "MODULE", "FROM OFFSETS", "CHANGES"], rows))
    }
}

fn changes(before: &Value, after: &Value) -> String {
    let shown_apart = ["version", "deployed_at", "module_sha256", "restores", "paused", "has_shadow"];
    let changed = after
        .as_object()
        .into_iter()
        .flatten()
        .filter(|&(name, value)| before[name] != *value && !shown_apart.contains(&name.as_str()));
    Vec::from_iter(changed.map(|(name, value)| format!("{name}={:.200}", value.to_string()))).join(" ")
}

fn order(function: &Function) -> &'static str {
    if function.order() == RecordOrder::EventTime { "event-time" } else { "arrival" }
}

fn settings(function: &Function) -> String {
    Vec::from_iter(function.settings.iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
}

fn bindings(names: &[String], topics: &[String]) -> String {
    let binding =
        |(name, topic): (&String, &String)| if name == topic { name.clone() } else { format!("{name}={topic}") };
    Vec::from_iter(names.iter().zip(topics).map(binding)).join(", ")
}
