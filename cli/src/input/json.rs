//! JSON objects: one on each line, or in an array.

use std::{borrow::Cow, io::BufRead};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cauce_client::{Payloads, limits::RECORD_BYTES_MAX};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::{
    Fields, Form, Row, Rows, Rules, find_field,
    objects::{Objects, Place, on_one_line},
    source::Shape,
};
use crate::record_json::RecordJson;

/// Enough for the largest record with every byte escaped.
const OBJECT_BYTES_MAX: usize = 8 * RECORD_BYTES_MAX;

pub fn rows(text: impl BufRead + 'static, shape: Shape, form: Form, rules: Rules) -> Rows {
    let bytes_max = if rules.offloads { 2 * Payloads::BYTES_MAX } else { OBJECT_BYTES_MAX };
    let (mut objects, mut has_keys) = (Objects::new(text, bytes_max), false);
    let mut next = move || {
        let Some(place) = if shape == Shape::JsonValues { objects.next_value() } else { objects.next_line() }? else {
            return Ok(None);
        };
        let mut read = || {
            ensure!(
                objects.object.len() <= bytes_max,
                "it is far over the limit of {RECORD_BYTES_MAX} bytes for a record: split it, or name an object store with --payloads"
            );
            let json = str::from_utf8(objects.object.trim_ascii())
                .map_err(|_| anyhow!("it is not UTF-8: correct it, or give --encoding"))?;
            ensure!(json.starts_with('{'), "it is not a JSON object: put one whole object on each line");
            rules.admit(if let Form::Rows(fields) = &form {
                as_value(json, fields, &mut has_keys)
            } else {
                as_record(json)
            }?)
        };
        read().map(Some).or_else(|error| match error.downcast::<serde_json::Error>() {
            Ok(error) => Err(located(&error, place)),
            Err(error) => Err(error).with_context(|| format!("line {}", place.line)),
        })
    };
    Box::new(std::iter::from_fn(move || next().transpose()))
}

/// Once a row has had the key's field, its name is not mistyped, and later ones may leave it out.
fn as_value(json: &str, fields: &Fields, has_keys: &mut bool) -> Result<Row> {
    let object: IndexMap<Cow<str>, &RawValue> = serde_json::from_str(json)?;
    let text = |name: &Option<String>| -> Result<Option<Cow<str>>> {
        let Some(name) = name else { return Ok(None) };
        match object[find_field(name, object.keys().map(|name| &**name))?].get() {
            "null" => Ok(None),
            quoted if quoted.starts_with('"') => Ok(Some(serde_json::from_str(quoted)?)),
            nested if nested.starts_with(['{', '[']) => bail!("{name} is neither text nor a number"),
            plain => Ok(Some(plain.into())),
        }
    };
    let is_absent = |name: &String| find_field(name, object.keys().map(|name| &**name)).is_err();
    let key = if *has_keys && fields.key.as_ref().is_some_and(is_absent) { None } else { text(&fields.key)? };
    *has_keys = true;
    fields.row(on_one_line(json), key.as_deref(), text(&fields.time)?.as_deref(), text(&fields.id)?.as_deref())
}

fn as_record(json: &str) -> Result<Row> {
    let mut json: RecordJson = serde_json::from_str(json)?;
    Ok(Row { partition: json.partition, id: json.id.take().map(|id| id.0), record: json.into() })
}

/// Serde's own position counts from the object's beginning.
fn located(error: &serde_json::Error, Place { line, column }: Place) -> anyhow::Error {
    let (message, lines_in) = (error.to_string(), error.line().saturating_sub(1) as u64);
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    anyhow!("line {}: {cause} at column {}", line + lines_in, error.column() + if lines_in == 0 { column } else { 0 })
}
