//! How values become bytes and back.

use std::{borrow::Cow, iter};

use serde::{
    Serialize,
    de::{
        DeserializeOwned,
        value::{MapAccessDeserializer, MapDeserializer},
    },
};
use serde_json::value::RawValue;

use crate::{Error, Result};

/// A type that a record's value can be read as. Implement it for a format other than JSON.
pub trait Decode: Sized {
    fn decode(value: Option<&[u8]>) -> Result<Self>;

    /// For a function whose inputs have different formats.
    fn decode_from(_input: &str, value: Option<&[u8]>) -> Result<Self> {
        Self::decode(value)
    }
}

/// A type that can be written as a record's value. Implement it for a format other than JSON.
pub trait Encode {
    /// Returns the value, which it may build in the empty `buffer`.
    fn encode<'a>(&'a self, buffer: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>>;
}

/// An absent value reads as JSON's `null`, so `Option<T>` accepts tombstones. One that names a schema of the registry is read as
/// `cauce consume` prints it, so the same type serves for Avro and Protobuf.
impl<T: DeserializeOwned> Decode for T {
    fn decode(value: Option<&[u8]>) -> Result<Self> {
        serde_json::from_slice(&as_json(value)?).map_err(unexpected)
    }
}

/// The input of a function that has several: an enum with a variant for each, named as the input is.
///
/// ```
/// # use cauce_guest::prelude::*;
/// #[derive(Deserialize)]
/// #[serde(rename_all = "lowercase")]
/// enum Event {
///     Payments { cents: u64 },
///     Refunds { reason: String },
/// }
/// type Input = ByInput<Event>;
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ByInput<E>(pub E);

impl<E: DeserializeOwned> Decode for ByInput<E> {
    fn decode(value: Option<&[u8]>) -> Result<Self> {
        Self::decode_from("", value)
    }

    fn decode_from(input: &str, value: Option<&[u8]>) -> Result<Self> {
        let json = as_json(value)?;
        let value: &RawValue = serde_json::from_slice(&json).map_err(unexpected)?;
        E::deserialize(MapAccessDeserializer::new(MapDeserializer::new(iter::once((input, value)))))
            .map(Self)
            .map_err(unexpected)
    }
}

/// The broker may not have heard of a new schema yet, so a failure is worth another attempt.
fn as_json(value: Option<&[u8]>) -> Result<Cow<'_, [u8]>> {
    match value.unwrap_or(b"null") {
        #[cfg(target_arch = "wasm32")]
        prefixed @ [0, _, _, _, _, ..] => crate::component::bindings::cauce::function::host::to_json(prefixed)
            .map(|json| json.into_bytes().into())
            .map_err(|why| Error::retry(format_args!("the value cannot be read by its schema: {why}"))),
        json => Ok(json.into()),
    }
}

fn unexpected(error: serde_json::Error) -> Error {
    Error::reject(format_args!("the value is not the JSON that the function expects: {error}"))
}

impl<T: Serialize> Encode for T {
    fn encode<'a>(&'a self, buffer: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>> {
        serde_json::to_writer(&mut *buffer, self)
            .map_err(|error| Error::reject(format_args!("an output cannot be written as JSON: {error}")))?;
        Ok(Some(buffer))
    }
}

/// A record's value as it is. `None` is a tombstone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Raw(pub Option<Vec<u8>>);

impl Decode for Raw {
    fn decode(value: Option<&[u8]>) -> Result<Self> {
        Ok(Self(value.map(<[u8]>::to_vec)))
    }
}

impl Encode for Raw {
    fn encode<'a>(&'a self, _: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>> {
        Ok(self.0.as_deref())
    }
}

/// A key's state as an earlier version of the function left it.
pub struct Stored<'a> {
    pub(crate) version: u32,
    pub(crate) bytes: &'a [u8],
}

impl Stored<'_> {
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Reads it as the type that it had in that version.
    pub fn decode<S: DeserializeOwned>(&self) -> Result<S> {
        decode_state(self.bytes)
    }
}

pub(crate) fn encode_state(state: &impl Serialize, buffer: &mut Vec<u8>) -> Result<()> {
    buffer.clear();
    rmp_serde::encode::write_named(buffer, state)
        .map_err(|error| Error::retry(format_args!("the state cannot be stored: {error}")))
}

/// State that does not decode is an error. Starting the key afresh would silently change every later answer.
pub(crate) fn decode_state<S: DeserializeOwned>(bytes: &[u8]) -> Result<S> {
    rmp_serde::from_slice(bytes)
        .map_err(|error| Error::retry(format_args!("the key's stored state does not fit the function's type: {error}")))
}
