//! A whole record, for when a value alone is not enough.

use crate::Timestamp;

/// A value with its key, headers and time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message<T> {
    pub key: Option<Vec<u8>>,
    pub value: T,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    /// If absent, the time of the record being handled.
    pub timestamp: Option<Timestamp>,
}

impl<T> Message<T> {
    /// Has no key and no headers.
    pub fn new(value: T) -> Self {
        Self { key: None, value, headers: Vec::new(), timestamp: None }
    }

    /// The key selects the partition.
    pub fn with_key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.key = Some(key.into());
        self
    }

    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.into(), Some(value.into())));
        self
    }

    pub fn with_timestamp(mut self, timestamp: Timestamp) -> Self {
        self.timestamp = Some(timestamp);
        self
    }

    pub(crate) fn from_parts(key: Option<&[u8]>, value: T, headers: crate::Headers, timestamp: i64) -> Self {
        Self {
            key: key.map(<[u8]>::to_vec),
            value,
            headers: headers.map(|(name, value)| (name.to_owned(), value.map(<[u8]>::to_vec))).collect(),
            timestamp: Some(Timestamp::from_millis(timestamp)),
        }
    }

    pub(crate) fn header_refs(&self) -> impl Iterator<Item = cauce_abi::Header<'_>> {
        self.headers.iter().map(|(name, value)| (name.as_str(), value.as_deref()))
    }
}
