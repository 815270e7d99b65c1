//! A record's bytes in JSON.

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use cauce_proto::{Error, Result, v1::Header};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Text if it is UTF-8.
#[derive(Deserialize, Serialize, ToSchema)]
#[serde(untagged, expecting = r#"a key or value is a string, {{"base64": "…"}} or null"#)]
pub enum Data {
    Text(String),
    Binary { base64: String },
}

impl Data {
    pub fn pairs(headers: Vec<Header>) -> Vec<[Option<Self>; 2]> {
        headers.into_iter().map(|header| [Some(Self::Text(header.name)), header.value.map(Self::from)]).collect()
    }

    pub fn into_bytes(self) -> Result<Bytes> {
        match self {
            Self::Text(text) => Ok(text.into()),
            Self::Binary { base64 } => STANDARD
                .decode(base64)
                .map(Bytes::from)
                .map_err(|error| Error::invalid(format_args!("that is not base64: {error}"))),
        }
    }
}

impl From<Bytes> for Data {
    fn from(bytes: Bytes) -> Self {
        str::from_utf8(&bytes)
            .map_or_else(|_| Self::Binary { base64: STANDARD.encode(&bytes) }, |text| Self::Text(text.to_owned()))
    }
}
