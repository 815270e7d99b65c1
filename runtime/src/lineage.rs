//! Marks outputs with what caused them.

use cauce_record::{Header, Record};

use crate::{Cause, Event};

/// Its value is JSON: the `function`, its `version`, the `partition`, and unless a timer was the cause the input's `topic` and `offset`.
pub const LINEAGE_HEADER: &str = "cauce.lineage";

/// None of its names needs escaping.
#[derive(Clone)]
pub struct Lineage {
    pub function: String,
    pub version: u64,
    /// By input.
    pub topics: Vec<String>,
}

impl Lineage {
    pub(crate) fn mark(&self, record: &mut Record, partition: u32, event: Option<&Event>) {
        let Self { function, version, topics } = self;
        let input = match event.map(|event| &event.cause) {
            Some(&Cause::Record { input, offset, .. }) => {
                format!(r#","topic":"{}","offset":{offset}"#, topics[input as usize])
            }
            _ => String::new(),
        };
        let value = format!(r#"{{"function":"{function}","version":{version},"partition":{partition}{input}}}"#);
        record.headers.push(Header { name: LINEAGE_HEADER.to_owned(), value: Some(value.into()) });
    }
}
