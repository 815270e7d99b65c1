//! The broker's one database, which all its Stores share. Calls block where the engine's do.
//!
//! ```text
//! group u64 | generation u64       -> StorePointer
//! group u64 | generation u64 | key -> value
//! ```
//! A partition's generation holds the index of its records' ids instead.
//!
//! A group's log says which generation is in use, so one journal write switches both.

use std::{
    mem,
    ops::Range,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Result, ensure};
use bytes::{Buf, Bytes};
use cauce_proto::internal::StorePointer;
use cauce_replication::GroupId;
use parking_lot::Mutex;
use prost::Message;

use super::{
    Patch,
    engine::{Corrupt, Engine, Pairs},
    page::Slice,
};
use crate::budget::Gauge;

/// The version of every Store's key space.
const VERSION: u32 = 1;
const PREFIX_BYTES: usize = 16;

pub struct Database {
    engine: Box<dyn Engine>,
    /// The bytes that all Stores together have applied, and not yet written here.
    pub(super) backlog: Gauge,
    /// Whether someone is waiting for the next checkpoint.
    pub(super) is_awaited: AtomicBool,
    /// Whether anything has been imported since the checkpointer last looked.
    pub(super) has_imports: AtomicBool,
    retired: Mutex<Vec<Generation>>,
    damage: OnceLock<String>,
}

/// One copy of a Store's keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation {
    pub group: GroupId,
    pub number: u64,
}

/// A Store as it was at one entry, its pointer included.
pub struct Image {
    generation: Generation,
    pairs: Box<dyn Pairs>,
}

impl Database {
    pub fn new(engine: Box<dyn Engine>) -> Self {
        Self {
            engine,
            backlog: Gauge::default(),
            is_awaited: false.into(),
            has_imports: false.into(),
            retired: Mutex::default(),
            damage: OnceLock::new(),
        }
    }

    pub fn backlog(&self) -> usize {
        self.backlog.get()
    }

    pub fn is_awaited(&self) -> bool {
        self.is_awaited.load(Ordering::Relaxed)
    }

    /// What any call has found, if it was damage.
    pub fn damage(&self) -> Option<&str> {
        self.damage.get().map(String::as_str)
    }

    /// Has the checkpointer delete a generation that nothing will write to again. It touches only memory.
    pub fn retire(&self, generation: Generation) {
        self.retired.lock().push(generation);
    }

    /// Those that have anything here.
    pub fn generations(&self) -> Result<Vec<Generation>> {
        let mut found = Vec::<Generation>::new();
        loop {
            let from = found.last().map_or(Vec::new(), |last| last.keys_from(&[]).end);
            let Some((mut key, _)) = self.scan_raw(from, 1)?.pop() else { return Ok(found) };
            found.push(Generation { group: key.try_get_u64()?, number: key.try_get_u64()? });
        }
    }

    /// Pairs of any generation, with their whole keys.
    pub fn scan_raw(&self, from: Vec<u8>, bytes_max: usize) -> Result<Vec<(Bytes, Bytes)>> {
        self.watch(self.engine.scan(from..vec![0xff; PREFIX_BYTES], bytes_max))
    }

    /// Writes keys that no Store is using, such as part of another broker's [`Image`].
    pub fn import(&self, generation: Generation, pairs: &[(Bytes, Bytes)]) -> Result<()> {
        self.watch(self.engine.write(&mut pairs.iter().map(|(key, value)| (generation.key(key), Some(&value[..])))))?;
        self.has_imports.store(true, Ordering::Release);
        Ok(())
    }

    /// The pairs of an image from the key `from` on.
    pub fn export(&self, image: &Image, from: &[u8], bytes_max: usize) -> Result<Vec<(Bytes, Bytes)>> {
        self.watch(image.pairs.scan(image.generation.keys_from(from), bytes_max)).map(without_prefixes)
    }

    /// Deletes such keys.
    pub fn erase_range(&self, generation: Generation, keys: Range<Bytes>) -> Result<()> {
        self.watch(self.engine.erase(generation.key(&keys.start)..generation.key(&keys.end)))
    }

    pub fn flush(&self) -> Result<()> {
        self.watch(self.engine.flush())
    }

    pub(super) fn pointer_initial() -> StorePointer {
        StorePointer { version: VERSION, ..StorePointer::default() }
    }

    pub(super) fn pointer(&self, generation: Generation) -> Result<StorePointer> {
        let pointer = self.get(generation, &[])?.map_or(Ok(Self::pointer_initial()), StorePointer::decode)?;
        let version = pointer.version;
        ensure!(
            version <= VERSION,
            "a store has format version {version}, which this release cannot read: run a newer Cauce"
        );
        Ok(pointer)
    }

    pub fn get(&self, generation: Generation, key: &[u8]) -> Result<Option<Bytes>> {
        self.watch(self.engine.get(&generation.key(key)))
    }

    /// Whether what is in memory proves that there is no such key.
    pub fn rules_out(&self, generation: Generation, key: &[u8]) -> bool {
        self.engine.rules_out(&generation.key(key))
    }

    /// The first pairs in the range, until they come to about `bytes_max`.
    pub(super) fn scan(&self, generation: Generation, keys: &Range<Bytes>, bytes_max: usize) -> Result<Slice> {
        let pairs = self.watch(self.engine.scan(generation.key(&keys.start)..generation.key(&keys.end), bytes_max))?;
        // The engine has counted the prefixes too.
        let whole = Slice::of(pairs.into_iter().map(|(key, value)| (key, Some(value))), bytes_max);
        Ok(whole.without_prefix(PREFIX_BYTES))
    }

    /// The pointer and the changes reach the disk together or not at all.
    pub(super) fn write(&self, generation: Generation, pointer: &StorePointer, patch: &Patch) -> Result<()> {
        let pointer = pointer.encode_to_vec();
        let changes = patch.borrowed().map(|(key, value)| (generation.key(key), value));
        self.watch(self.engine.write(&mut changes.chain([(generation.key(&[]), Some(&pointer[..]))])))
    }

    pub(super) fn image(&self, generation: Generation) -> Image {
        Image { generation, pairs: self.engine.freeze() }
    }

    pub(super) fn take_retired(&self) -> Vec<Generation> {
        mem::take(&mut self.retired.lock())
    }

    pub(super) fn erase(&self, generation: Generation) -> Result<()> {
        self.watch(self.engine.erase(generation.keys_from(&[])))
    }

    fn watch<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            if let Some(Corrupt(what)) = error.downcast_ref() {
                self.damage.get_or_init(|| what.clone());
            }
        })
    }
}

impl Generation {
    fn key(self, key: &[u8]) -> Vec<u8> {
        [&self.group.to_be_bytes(), &self.number.to_be_bytes(), key].concat()
    }

    fn keys_from(self, key: &[u8]) -> Range<Vec<u8>> {
        let next = (u128::from(self.group) << 64 | u128::from(self.number)) + 1;
        self.key(key)..next.to_be_bytes().into()
    }
}

/// The least key that is greater than `key`.
pub fn key_after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

fn without_prefixes(pairs: Vec<(Bytes, Bytes)>) -> Vec<(Bytes, Bytes)> {
    pairs.into_iter().map(|(key, value)| (key.slice(PREFIX_BYTES..), value)).collect()
}
