//! The state of a task's keys.
//!
//! On its shelf, all that a key has lies together under the key's [`prefix`], followed by a [`Piece`]. The timers are there
//! again by time, under [`SCHEDULE`].

use bytes::Bytes;
use cauce_proto::{Error, Result, internal::TaskProgress};
use cauce_runtime::{
    Effects, Key, StateView, Unreadable, Value,
    name::{self, Part},
};

use super::shelves::{Shelf, weight};
use crate::ledger::{Draft, Reader};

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

/// The state and the tables, as a guest reads them.
pub struct States {
    reader: Reader,
    shelf: Shelf,
    tables: Vec<Shelf>,
}

impl States {
    pub fn new(reader: Reader, progress: &TaskProgress) -> Self {
        Self {
            reader,
            shelf: Shelf(progress.state_shelf),
            tables: progress.tables.iter().map(|table| Shelf(table.shelf)).collect(),
        }
    }
}

impl StateView for States {
    fn value(&self, key: &Key) -> Result<Option<Value>, Unreadable> {
        let stored = self.shelf.get(&self.reader, &name_of(key, Piece::Value, &[]));
        stored.and_then(|stored| stored.map(parse_value).transpose()).map_err(unreadable)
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

/// Stores the values and entries.
pub fn write(draft: &mut Draft, progress: &mut TaskProgress, effects: &Effects) -> Result<()> {
    let (shelf, mut growth) = (Shelf(progress.state_shelf), 0);
    let stamped = |bytes: &[u8]| Bytes::from([&effects.state_version.to_be_bytes(), bytes].concat());
    for (key, (value, before)) in &effects.values {
        let name = name_of(key, Piece::Value, &[]);
        growth += weight(&name, value.as_ref().map(|value| value.bytes.len())) - weight(&name, *before);
        shelf.set(draft, &name, value.as_ref().map(|value| stamped(&value.bytes)));
    }
    for ((key, name), value) in &effects.entries {
        growth += shelf.swap(draft, &name_of(key, Piece::Entry, name), value.as_deref().map(stamped))?;
    }
    progress.state_bytes = progress.state_bytes.saturating_add_signed(growth);

    let has_stored = effects.values.values().any(|(value, _)| value.is_some())
        || effects.entries.values().any(Option::is_some)
        || effects.timers.values().any(Option::is_some);
    if has_stored && !progress.state_versions.contains(&effects.state_version) {
        progress.state_versions.push(effects.state_version);
    }
    Ok(())
}

pub fn name_of(key: &Key, piece: Piece, rest: &[u8]) -> Vec<u8> {
    let mut name = prefix(key.as_deref());
    name.push(piece as u8);
    name.extend_from_slice(rest);
    name
}

/// Prefixes sort as their keys do.
pub fn prefix(key: Option<&[u8]>) -> Vec<u8> {
    let Some(key) = key else { return vec![NO_KEY] };
    let mut prefix = Vec::with_capacity(key.len() + 32);
    name::write_bytes(&mut prefix, key);
    prefix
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
