//! One JSON object on each line.

use std::{
    borrow::Cow,
    io::{BufRead, Read},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cauce_client::{Payloads, limits::RECORD_BYTES_MAX};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Fields, Row, Rows, Rules, find_field};
use crate::record_json::RecordJson;

/// Enough for the largest record with every byte escaped.
const LINE_BYTES_MAX: usize = 8 * RECORD_BYTES_MAX;

/// Each line is a record's value, byte for byte.
pub fn objects(text: impl BufRead + 'static, fields: Fields, rules: Rules) -> Rows {
    rows(text, rules, move |line| {
        let object: IndexMap<Cow<str>, &RawValue> = parse(line)?;
        let text = |name: &Option<String>| -> Result<Option<Cow<str>>> {
            let Some(name) = name else { return Ok(None) };
            match object[find_field(name, object.keys().map(|name| &**name))?].get() {
                "null" => Ok(None),
                quoted if quoted.starts_with('"') => Ok(Some(serde_json::from_str(quoted)?)),
                nested if nested.starts_with(['{', '[']) => bail!("{name} is neither text nor a number"),
                plain => Ok(Some(plain.into())),
            }
        };
        fields.row(
            line.into(),
            text(&fields.key)?.as_deref(),
            text(&fields.time)?.as_deref(),
            text(&fields.id)?.as_deref(),
        )
    })
}

/// Each line is a whole record.
pub fn records(text: impl BufRead + 'static, rules: Rules) -> Rows {
    rows(text, rules, move |line| {
        let mut json: RecordJson = parse(line)?;
        Ok(Row { partition: json.partition, id: json.id.take().map(|id| id.0), record: json.into() })
    })
}

fn parse<'a, T: Deserialize<'a>>(line: &'a str) -> Result<T> {
    ensure!(line.starts_with('{'), "it is not a JSON object: put one whole object on each line");
    serde_json::from_str(line).map_err(|error| {
        // Serde's own position counts lines within this one.
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        let remedy = if error.is_data() { "" } else { ": put one whole object on each line" };
        anyhow!("{cause} at column {}{remedy}", error.column())
    })
}

/// Skips blank lines.
fn rows(mut text: impl BufRead + 'static, rules: Rules, row: impl Fn(&str) -> Result<Row> + 'static) -> Rows {
    let (mut number, mut line) = (0, Vec::new());
    let bytes_max = if rules.offloads { 2 * Payloads::BYTES_MAX } else { LINE_BYTES_MAX };
    let mut next = move || loop {
        number += 1;
        line.clear();
        if text.by_ref().take(bytes_max as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        let parse = || {
            ensure!(
                line.len() <= bytes_max,
                "it is far over the limit of {RECORD_BYTES_MAX} bytes for a record: split it, or name an object store with --payloads"
            );
            rules
                .admit(row(str::from_utf8(line.trim_ascii())
                    .map_err(|_| anyhow!("it is not UTF-8: save the file as UTF-8"))?)?)
        };
        if line.len() > bytes_max || !line.trim_ascii().is_empty() {
            return parse().map(Some).with_context(|| format!("line {number}"));
        }
    };
    Box::new(std::iter::from_fn(move || next().transpose()))
}
