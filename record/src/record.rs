//! One event.

use bytes::Bytes;

use crate::{Error, limits::RECORD_BYTES_MAX};

/// What each header adds to a record's size, so that empty ones are not free.
pub(crate) const HEADER_OVERHEAD_BYTES: usize = 16;

/// One event. An absent key or value differs from an empty one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    /// In order. Names may repeat.
    pub headers: Vec<Header>,
    /// Event time in milliseconds since 1970. A broker gives its own time to a record without one.
    pub timestamp: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub name: String,
    pub value: Option<Bytes>,
}

impl Record {
    /// A record with this value and nothing else.
    pub fn new(value: impl Into<Bytes>) -> Self {
        Self { value: Some(value.into()), ..Self::default() }
    }

    pub fn with_key(mut self, key: impl Into<Bytes>) -> Self {
        self.key = Some(key.into());
        self
    }

    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<Bytes>) -> Self {
        self.headers.push(Header { name: name.into(), value: Some(value.into()) });
        self
    }

    pub fn with_timestamp(mut self, milliseconds: i64) -> Self {
        self.timestamp = Some(milliseconds);
        self
    }

    /// The bytes that count against [`RECORD_BYTES_MAX`].
    pub fn size(&self) -> usize {
        let len = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let headers = self.headers.iter().map(|header| HEADER_OVERHEAD_BYTES + header.name.len() + len(&header.value));
        len(&self.key) + len(&self.value) + headers.sum::<usize>()
    }

    /// Checks that a broker would store this record.
    pub fn validate(&self) -> Result<(), Error> {
        match (self.size(), self.timestamp) {
            (size, _) if size > RECORD_BYTES_MAX => Err(Error::RecordTooLarge(size)),
            (_, Some(timestamp @ ..0)) => Err(Error::NegativeTimestamp(timestamp)),
            _ => Ok(()),
        }
    }
}
