//! The state of a task's keys.
//!
//! On its shelf, all that a key has lies together under the key's [`prefix`], followed by a [`Piece`]. The timers are there
//! again by time, under [`SCHEDULE`].

use std::{iter, sync::Arc};

use bytes::Bytes;
use cauce_proto::{Error, Result, internal::TaskProgress};
use cauce_runtime::{
    Effects, Key, StateView, Unreadable, Value,
    name::{self, Part},
};
use parking_lot::Mutex;

use super::{
    cache::{Cache, Cached, Inline},
    shelves::{self, Shelf, weight},
};
use crate::{
    ledger::{Draft, Reader},
    store::{PatchBuilder, Verb},
};

/// The prefix of the records that have no key. Those of the others are parts of a name, and so begin with 1.
const NO_KEY: u8 = 0;
pub const SCHEDULE: u8 = 2;

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Piece {
    /// A state version, in 4 bytes, and the guest's bytes.
    Value = 1,
    /// By name: a `TimerRecord`.
    Timer = 2,
    /// By name: the same as a value.
    Entry = 3,
}

/// Only a guest's run shares it, so nothing ever waits for the lock.
pub type Values = Arc<Mutex<Cache<KeptValue>>>;

/// A copy of a [`Value`], which keeps no larger buffer alive.
#[derive(PartialEq)]
pub struct KeptValue {
    version: u32,
    bytes: Inline,
}

/// The state and the tables, as a guest reads them.
pub struct States {
    reader: Reader,
    values: Values,
    shelf: Shelf,
    has_entries: bool,
    tables: Vec<Shelf>,
}

impl States {
    pub fn new(reader: Reader, values: Values, progress: &TaskProgress) -> Self {
        Self {
            reader,
            values,
            shelf: Shelf(progress.state_shelf),
            has_entries: progress.entries > 0,
            tables: progress.tables.iter().map(|table| Shelf(table.shelf)).collect(),
        }
    }
}

impl StateView for States {
    fn value(&self, key: &Key) -> Result<Option<Value>, Unreadable> {
        let mut values = self.values.lock();
        let id = values.find(&self.reader, self.shelf, key, &[]).map_err(unreadable)?;
        Ok(values.get(id).map(|kept| Value { version: kept.version, bytes: Bytes::copy_from_slice(&kept.bytes) }))
    }

    fn entry(&self, key: &Key, name: &[u8]) -> Result<Option<Bytes>, Unreadable> {
        let stored = self.shelf.get(&self.reader, &name_of(key, Piece::Entry, name));
        stored.and_then(|stored| stored.map(|stored| Ok(parse_value(stored)?.bytes)).transpose()).map_err(unreadable)
    }

    fn entries(
        &self,
        key: &Key,
        start: &[u8],
        end: &[u8],
    ) -> Box<dyn Iterator<Item = Result<(Bytes, Bytes), Unreadable>> + '_> {
        if !self.has_entries {
            return Box::new(iter::empty());
        }
        let [prefix, start, end] = [&[], start, end].map(|name| name_of(key, Piece::Entry, name));
        let pairs = self.shelf.pairs(&self.reader, &start, Some(&end));
        Box::new(pairs.map(move |pair| {
            pair.and_then(|(name, value)| Ok((name.slice(prefix.len()..), parse_value(value)?.bytes)))
                .map_err(unreadable)
        }))
    }

    fn look_up(&self, table: u32, key: &[u8]) -> Result<Option<Bytes>, Unreadable> {
        self.tables[table as usize].get(&self.reader, key).map_err(unreadable)
    }
}

impl Cached for KeptValue {
    const PIECE: Piece = Piece::Value;

    fn parse(stored: Bytes) -> Result<Self> {
        parse_value(stored).map(|value| Self::from(&value))
    }

    fn size(&self) -> usize {
        self.bytes.len()
    }

    fn cost(name: &[u8], was_stored: bool, after: Option<&Self>) -> usize {
        let value = after.map(|value| size_of_val(&value.version) + value.bytes.len());
        value.or(was_stored.then_some(0)).map_or(0, |bytes| shelves::cost(name) + bytes)
    }

    fn write(patch: &mut PatchBuilder, shelf: Shelf, name: &[u8], before: Option<&Self>, after: Option<&Self>) {
        let verb = Verb::between(before, after);
        match after {
            Some(value) => shelf.write(patch, verb, [name, &[]], &[&value.version.to_be_bytes(), &value.bytes]),
            None => shelf.write(patch, verb, [name, &[]], &[]),
        }
    }
}

impl From<&Value> for KeptValue {
    fn from(value: &Value) -> Self {
        Self { version: value.version, bytes: Inline::from_slice(&value.bytes) }
    }
}

/// Stores the values and entries.
pub fn write(draft: &mut Draft, values: &Values, progress: &mut TaskProgress, effects: &Effects) -> Result<()> {
    let (shelf, mut values, mut growth) = (Shelf(progress.state_shelf), values.lock(), 0);
    for (key, value) in &effects.values {
        let (id, value) = (values.find(draft, shelf, key, &[])?, value.as_ref().map(KeptValue::from));
        let [before, after] = [values.get(id), value.as_ref()].map(|value| value.map(KeptValue::size));
        growth += weight(values.name(id), after) - weight(values.name(id), before);
        values.set(id, value);
    }
    let stamped = |bytes: &[u8]| Bytes::from([&effects.state_version.to_be_bytes(), bytes].concat());
    for ((key, name), value) in &effects.entries {
        let (count, weight) = shelf.swap(draft, &name_of(key, Piece::Entry, name), value.as_deref().map(stamped))?;
        (progress.entries, growth) = (progress.entries.strict_add_signed(count), growth + weight);
    }
    progress.state_bytes = progress.state_bytes.saturating_add_signed(growth);

    let has_stored = effects.values.iter().any(|(_, value)| value.is_some())
        || effects.entries.values().any(Option::is_some)
        || effects.timers.iter().any(|timer| timer.alarm.is_some());
    if has_stored && !progress.state_versions.contains(&effects.state_version) {
        progress.state_versions.push(effects.state_version);
    }
    Ok(())
}

fn name_of(key: &Key, piece: Piece, rest: &[u8]) -> Vec<u8> {
    let mut name = Vec::with_capacity(key.as_ref().map_or(0, Bytes::len) + rest.len() + 8);
    write_name(&mut name, key, piece, rest);
    name
}

pub fn write_name(name: &mut Vec<u8>, key: &Key, piece: Piece, rest: &[u8]) {
    write_prefix(name, key.as_deref());
    name.push(piece as u8);
    name.extend_from_slice(rest);
}

/// Prefixes sort as their keys do.
pub fn prefix(key: Option<&[u8]>) -> Vec<u8> {
    let mut prefix = Vec::new();
    write_prefix(&mut prefix, key);
    prefix
}

fn write_prefix(name: &mut Vec<u8>, key: Option<&[u8]>) {
    match key {
        Some(key) => name::write_bytes(name, key),
        None => name.push(NO_KEY),
    }
}

/// Splits a name into its key, its piece and the rest.
pub fn parse_name(mut name: &[u8]) -> Result<(Key, Piece, &[u8])> {
    let key = match name {
        [NO_KEY, ..] => name.split_off_first().map(|_| None),
        _ => name::read(&mut name)
            .and_then(|part| if let Part::Bytes(key) = part { Some(Some(key.into())) } else { None }),
    };
    let piece = name
        .split_off_first()
        .and_then(|&byte| [Piece::Value, Piece::Timer, Piece::Entry].into_iter().find(|&piece| piece as u8 == byte));
    key.zip(piece)
        .map(|(key, piece)| (key, piece, name))
        .ok_or_else(|| Error::internal("a task's state has a malformed key"))
}

pub fn parse_value(stored: Bytes) -> Result<Value> {
    let version = stored.first_chunk().ok_or_else(|| Error::internal("a key's value has no version"))?;
    Ok(Value { version: u32::from_be_bytes(*version), bytes: stored.slice(size_of::<u32>()..) })
}

fn unreadable(error: Error) -> Unreadable {
    Unreadable(error.to_string())
}
