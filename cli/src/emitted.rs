//! How a function's outputs are shown before they have offsets, and how two runs' differ.

use std::fmt;

use anyhow::Result;
use cauce_client::{
    Client, Record, to_record,
    v1::{self, Comparison, Difference},
};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::{
    output::{counted, inert, time, word},
    record_json::{RecordJson, readable},
    values::Decoder,
};

pub struct Shown {
    output: String,
    topic: String,
    partition: u32,
    record: Record,
}

impl Shown {
    pub fn raw(v1::Output { name, topic, partition, record }: v1::Output) -> Self {
        Self { output: name, topic, partition, record: to_record(record.unwrap_or_default()).1 }
    }

    /// One without a topic is as the function emitted it.
    pub async fn decoded(client: &Client, output: v1::Output) -> Result<Self> {
        let mut shown = Self::raw(output);
        if !shown.topic.is_empty() {
            shown.record = Decoder::new(client, &shown.topic).decode(shown.record).await?;
        }
        Ok(shown)
    }
}

impl Serialize for Shown {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut value = json!(RecordJson::new(self.partition, 0, self.record.clone()));
        (value["offset"], value["output"]) = (Value::Null, json!(self.output));
        value["topic"] = json!(Some(&self.topic).filter(|topic| !topic.is_empty()));
        value.serialize(serializer)
    }
}

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Record { key, value, timestamp, .. } = &self.record;
        let (key, value) = (readable(key.as_deref()), readable(value.as_deref()));
        write!(f, "{} {} {key} {value}", inert(&self.output), time(timestamp.unwrap_or_default()))
    }
}

/// As JSON, and as text.
pub async fn comparison(client: &Client, comparison: Comparison) -> Result<(Value, String)> {
    let Comparison { inputs, same, added, dropped, changed, failed, mut examples } = comparison;
    let failures = if failed > 0 { format!(" It failed on {}.", counted(failed, "event")) } else { String::new() };
    let mut text = format!(
        "Of the outputs for {}: {same} the same, {added} added, {dropped} dropped, {changed} changed.{failures}",
        counted(inputs, "record")
    );
    let mut listed = Vec::new();
    examples.sort_by_key(|example| example.kind);
    for example in examples {
        let (kind, Difference { partition, topic, offset, before, after, error, .. }) =
            (word(example.kind().as_str_name()), example);
        text += &match topic.as_ref().zip(offset) {
            Some((topic, offset)) => format!("\n\n{kind}, for {topic} {partition}:{offset}"),
            None => format!("\n\n{kind}, in partition {partition}"),
        };
        let error = Some(error).filter(|error| !error.is_empty());
        text.extend(error.iter().map(|error| format!("\n  {}", inert(error))));
        let mut value = json!({"kind": kind, "topic": topic, "partition": partition, "offset": offset, "error": error});
        for (field, sign, output) in [("before", '-', before), ("after", '+', after)] {
            value[field] = Value::Null;
            if let Some(output) = output {
                let shown = Shown::decoded(client, output).await?;
                (text, value[field]) = (format!("{text}\n{sign} {shown}"), json!(shown));
            }
        }
        listed.push(value);
    }
    let value = json!({
        "inputs": inputs, "same": same, "added": added, "dropped": dropped, "changed": changed, "failed": failed, "examples": listed,
    });
    Ok((value, text))
}
