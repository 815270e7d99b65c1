//! Shows what a task keeps, a page at a time. It blocks.

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    internal::{Browsed, StateRange, TaskProgress, TimerRecord, browse_request::What},
    v1::{StateEntry, StateItem, StateTimer, StateValue, state_item::Kind},
};
use cauce_record::limits::RECORD_BYTES_MAX;
use cauce_runtime::name::{self, BEYOND, Part};
use prost::Message;
use rmpv::Value as Packed;
use serde_json::{Value, json};

use super::{
    shadow,
    shelves::Shelf,
    states::{self, Piece, SCHEDULE},
};
use crate::ledger::{Name, PAGE_BYTES, Reader, Space, decode};

/// With one more item a page is still a legal message.
const ITEMS_BYTES: usize = PAGE_BYTES / 2;
const JSON_BYTES_MAX: usize = 2 * RECORD_BYTES_MAX;
/// As the MessagePack reader counts it, which is twice for each level.
const DEPTH_MAX: usize = 200;

/// The names of one key's state.
pub fn range_of_key(key: Option<&[u8]>) -> StateRange {
    let start = states::prefix(key);
    StateRange { end: [&start[..], &[BEYOND]].concat().into(), start: start.into() }
}

/// Those of the keys that begin so.
pub fn range_of_prefix(prefix: &[u8]) -> StateRange {
    if prefix.is_empty() {
        return StateRange { start: Bytes::new(), end: vec![SCHEDULE].into() };
    }
    let mut start = states::prefix(Some(prefix));
    start.pop();
    let range = crate::store::keys_under(&start);
    StateRange { start: range.start, end: range.end }
}

pub fn browse(stored: &Reader, what: What) -> Result<Browsed> {
    let (progress, mut page, mut bytes) =
        (stored.get::<TaskProgress>(Space::Progress, ())?.unwrap_or_default(), Browsed::default(), 0);
    match what {
        What::Switches(_) => {
            stored.for_each(Space::Switches, |version, switch| drop(page.switches.insert(version, switch)))?
        }
        What::Shadow(_) => page.shadow = shadow::report(stored, progress)?,
        What::Logs(from) => {
            for pair in stored.pairs(Space::Logs, &from.max(progress.log_start).to_key()) {
                let (serial, chunk) = pair?;
                bytes += chunk.len();
                page.logs.insert(u64::parse(&serial)?, decode(chunk)?);
                if bytes >= ITEMS_BYTES {
                    break;
                }
            }
        }
        What::State(StateRange { start, end }) => {
            for pair in Shelf(progress.state_shelf).pairs(stored, &start, Some(Ord::min(&end[..], &[SCHEDULE]))) {
                let (name, value) = pair?;
                if bytes >= ITEMS_BYTES {
                    return Ok(Browsed { next: Some(name), ..page });
                }
                let item = item_of(&name, value)?;
                bytes += item.encoded_len();
                page.items.push(item);
            }
        }
    }
    Ok(page)
}

fn item_of(name: &[u8], stored: Bytes) -> Result<StateItem> {
    let (key, piece, name) = states::parse_name(name)?;
    let kind = match piece {
        Piece::Value => states::parse_value(stored)
            .map(|value| Kind::Value(StateValue { json: to_json(&value.bytes), version: value.version }))?,
        Piece::Entry => {
            let cauce_runtime::Value { version, bytes } = states::parse_value(stored)?;
            Kind::Entry(StateEntry { name_json: name_to_json(name).to_string(), json: to_json(&bytes), version })
        }
        Piece::Timer => {
            let TimerRecord { is_wall, due, .. } = decode(stored)?;
            Kind::Timer(StateTimer { name: str::from_utf8(name).map_err(Error::internal)?.to_owned(), is_wall, due })
        }
    };
    Ok(StateItem { partition: 0, key, kind: Some(kind) })
}

fn to_json(bytes: &[u8]) -> String {
    let mut rest = bytes;
    let packed = rmpv::decode::read_value_with_max_depth(&mut rest, DEPTH_MAX).ok().filter(|_| rest.is_empty());
    let json = packed.map(|packed| unpack(packed).to_string()).filter(|json| json.len() <= JSON_BYTES_MAX);
    json.unwrap_or_else(|| binary(bytes).to_string())
}

fn unpack(packed: Packed) -> Value {
    match packed {
        Packed::Nil => Value::Null,
        Packed::Boolean(truth) => truth.into(),
        Packed::Integer(integer) => integer.as_i64().map_or_else(|| integer.as_u64().into(), Value::from),
        Packed::F32(float) => unpack(Packed::F64(float.into())),
        Packed::F64(float) if float.is_finite() => float.into(),
        Packed::F64(float) => float.to_string().into(),
        Packed::String(text) => text.as_str().map_or_else(|| binary(text.as_bytes()), Value::from),
        Packed::Binary(bytes) | Packed::Ext(_, bytes) => binary(&bytes),
        Packed::Array(items) => items.into_iter().map(unpack).collect(),
        Packed::Map(pairs) if pairs.iter().all(|(name, _)| name.is_str()) => pairs
            .into_iter()
            .map(|(name, value)| (name.as_str().unwrap_or_default().to_owned(), unpack(value)))
            .collect(),
        // JSON has only text for names.
        Packed::Map(pairs) => pairs.into_iter().map(|(name, value)| json!([unpack(name), unpack(value)])).collect(),
    }
}

fn name_to_json(name: &[u8]) -> Value {
    let (mut rest, mut parts) = (name, Vec::new());
    while !rest.is_empty() {
        parts.push(match name::read(&mut rest) {
            Some(Part::Bytes(bytes)) => binary(&bytes),
            Some(Part::Text(text)) => text.into(),
            Some(Part::Integer(integer)) => json!(integer),
            None => return json!([binary(name)]),
        });
    }
    parts.into()
}

fn binary(bytes: &[u8]) -> Value {
    json!({"base64": STANDARD.encode(bytes)})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_are_shown_as_json_without_loss() {
        assert_eq!(to_json(b"\x81\xa1n\xcf\xff\xff\xff\xff\xff\xff\xff\xff"), r#"{"n":18446744073709551615}"#);
        assert_eq!(to_json(b"\x81\x01\xc4\x01\xff"), r#"[[1,{"base64":"/w=="}]]"#);
        assert_eq!(to_json(b"\x01\x02"), r#"{"base64":"AQI="}"#);
        for hostile in [&b"\xdd\xff\xff\xff\xff"[..], b"\xdb\xff\xff\xff\xff", &[0x91; 100_000]] {
            assert!(to_json(hostile).starts_with(r#"{"base64":"#));
        }
    }
}
