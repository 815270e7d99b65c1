//! A record as a line of JSON: what `consume --json` prints, and `produce --records` reads.

use std::borrow::Cow;

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use cauce_client::{Header, Record};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error, ser::SerializeMap};

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct RecordJson {
    pub partition: Option<u32>,
    offset: Option<u64>,
    timestamp: Option<i64>,
    key: Option<Blob>,
    value: Option<Blob>,
    headers: Option<Vec<(String, Option<Blob>)>>,
    /// An idempotency key. Brokers do not give it back.
    #[serde(skip_serializing)]
    pub id: Option<Blob>,
}

impl RecordJson {
    pub fn new(partition: u32, offset: u64, record: Record) -> Self {
        Self {
            partition: Some(partition),
            offset: Some(offset),
            timestamp: record.timestamp,
            key: record.key.map(Blob),
            value: record.value.map(Blob),
            headers: Some(record.headers.into_iter().map(|header| (header.name, header.value.map(Blob))).collect()),
            id: None,
        }
    }
}

impl From<RecordJson> for Record {
    fn from(RecordJson { timestamp, key, value, headers, .. }: RecordJson) -> Self {
        let bytes = |blob: Option<Blob>| blob.map(|Blob(bytes)| bytes);
        let headers = headers.into_iter().flatten().map(|(name, value)| Header { name, value: bytes(value) }).collect();
        Self { key: bytes(key), value: bytes(value), headers, timestamp }
    }
}

/// A string when the bytes are UTF-8, and `{"base64": "…"}` when they are not.
pub struct Blob(pub Bytes);

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Ok(text) = str::from_utf8(&self.0) {
            return serializer.serialize_str(text);
        }
        let mut map = serializer.serialize_map(Some(1))?;
        map.serialize_entry("base64", &STANDARD.encode(&self.0))?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, deny_unknown_fields, expecting = r#"a key or value is a string, {{"base64": "…"}} or null"#)]
        enum Form {
            Text(String),
            Binary { base64: String },
        }
        match Form::deserialize(deserializer)? {
            Form::Text(text) => Ok(Self(text.into())),
            Form::Binary { base64 } => {
                STANDARD.decode(base64).map(|bytes| Self(bytes.into())).map_err(D::Error::custom)
            }
        }
    }
}

/// Bytes for a person to read.
pub fn readable(bytes: Option<&[u8]>) -> Cow<'_, str> {
    match bytes.map(|bytes| (bytes, str::from_utf8(bytes))) {
        None => "(none)".into(),
        Some((_, Ok(text))) => crate::output::inert(text).into(),
        Some((bytes, Err(_))) => format!("(base64 {})", STANDARD.encode(bytes)).into(),
    }
}
