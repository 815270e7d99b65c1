//! The seam between Stores and RocksDB. Every call blocks, unless it says otherwise.

use std::ops::Range;

use anyhow::Result;
use bytes::Bytes;

/// What a pair takes in memory.
pub fn pair_bytes(key: &[u8], value: &[u8]) -> usize {
    key.len() + value.len() + size_of::<(Bytes, Bytes)>()
}

/// Keys in order.
pub trait Pairs: Send + Sync {
    /// The first pairs in the range, until their [`pair_bytes`] come to `bytes_max`.
    fn scan(&self, keys: Range<Vec<u8>>, bytes_max: usize) -> Result<Vec<(Bytes, Bytes)>>;
}

/// A crash loses some suffix of the writes since the last flush, and never part of one.
pub trait Engine: Pairs {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>>;
    /// Whether what is in memory proves that there is no such key. It never waits for the disk.
    fn rules_out(&self, key: &[u8]) -> bool;
    /// `None` deletes a key.
    fn write(&self, changes: &mut dyn Iterator<Item = (Vec<u8>, Option<&[u8]>)>) -> Result<()>;
    fn erase(&self, keys: Range<Vec<u8>>) -> Result<()>;
    fn flush(&self) -> Result<()>;
    /// The keys as they are now, whatever is written later.
    fn freeze(&self) -> Box<dyn Pairs>;
}

/// The engine's files are damaged, so its Stores must be rebuilt.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Corrupt(pub String);
