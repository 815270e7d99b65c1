//! The values or the timers that a task has used lately, as they will be once its changes have committed.
//!
//! A change is made only here. It goes into the entry when that is closed, so a key is written once however often it has changed.

use std::{hash::BuildHasher, hint::black_box, mem};

use bytes::Bytes;
use cauce_proto::Result;
use cauce_runtime::Key;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, map::RawEntryApiV1};
use smallvec::SmallVec;

use super::{
    shelves::Shelf,
    states::{self, Piece},
};
use crate::{ledger::Reader, store::PatchBuilder};

/// What a cell takes in memory, beyond its name and its contents' bytes.
const CELL_BYTES: usize = 144;

/// Short names and values lie in their cells, since each pointer that is followed costs a miss of the processor's cache.
pub type Inline = SmallVec<[u8; 36]>;

/// What a cache holds.
pub trait Cached: Sized + PartialEq {
    const PIECE: Piece;

    fn parse(stored: Bytes) -> Result<Self>;
    /// Of the bytes that it owns.
    fn size(&self) -> usize;
    /// At most how much [`write`](Self::write) adds to a patch.
    fn cost(name: &[u8], was_stored: bool, after: Option<&Self>) -> usize;
    /// The two differ.
    fn write(patch: &mut PatchBuilder, shelf: Shelf, name: &[u8], before: Option<&Self>, after: Option<&Self>);
}

/// Names a cell until the cache is cleared.
pub type CellId = usize;

pub struct Cache<T> {
    /// By their names on the shelf. One that is known to be absent has a cell too.
    cells: IndexMap<Inline, Cell<T>, RandomState>,
    /// Those that have changed since the last entry, each with what the shelf has.
    changed: Vec<(CellId, Option<T>)>,
    bytes: usize,
    cost: usize,
    scratch: Vec<u8>,
}

struct Cell<T> {
    contents: Option<T>,
    is_stored: bool,
    is_changed: bool,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { cells: IndexMap::default(), changed: Vec::new(), bytes: 0, cost: 0, scratch: Vec::new() }
    }
}

impl<T: Cached> Cache<T> {
    /// Draws the cells that are about to be used into the processor's cache. In loops as tight as the last two, the misses
    /// overlap instead of following one another.
    pub fn prefetch<'a>(&mut self, names: impl Iterator<Item = (&'a Key, &'a [u8])>) {
        let Self { cells, scratch, .. } = self;
        let hashes = Vec::from_iter(names.map(|(key, rest)| {
            scratch.clear();
            states::write_name(scratch, key, T::PIECE, rest);
            cells.hasher().hash_one(&scratch[..])
        }));
        let ids =
            Vec::from_iter(hashes.iter().filter_map(|&hash| cells.raw_entry_v1().index_from_hash(hash, |_| true)));
        for (name, cell) in ids.into_iter().filter_map(|id| cells.get_index(id)) {
            black_box((name.first().copied(), cell.contents.as_ref().map(T::size), cell.is_changed));
        }
    }

    /// Reads the shelf if need be.
    pub fn find(&mut self, stored: &Reader, shelf: Shelf, key: &Key, rest: &[u8]) -> Result<CellId> {
        let mut name = mem::take(&mut self.scratch);
        name.clear();
        states::write_name(&mut name, key, T::PIECE, rest);
        let id = self.find_or(&name, || shelf.get(stored, &name));
        self.scratch = name;
        id
    }

    pub fn find_or(&mut self, name: &[u8], read: impl FnOnce() -> Result<Option<Bytes>>) -> Result<CellId> {
        if let Some(id) = self.cells.get_index_of(name) {
            return Ok(id);
        }
        let contents = read()?.map(T::parse).transpose()?;
        self.bytes += CELL_BYTES + name.len() + size(&contents);
        Ok(self
            .cells
            .insert_full(Inline::from_slice(name), Cell { is_stored: contents.is_some(), is_changed: false, contents })
            .0)
    }

    pub fn name(&self, id: CellId) -> &[u8] {
        self.cells.get_index(id).expect("the cell was found here").0
    }

    pub fn get(&self, id: CellId) -> Option<&T> {
        self.cells[id].contents.as_ref()
    }

    pub fn is_changed(&self, id: CellId) -> bool {
        self.cells[id].is_changed
    }

    pub fn set(&mut self, id: CellId, contents: Option<T>) {
        let (name, cell) = self.cells.get_index_mut(id).expect("the cell was found here");
        self.bytes += size(&contents);
        self.cost += T::cost(name, cell.is_stored, contents.as_ref());
        let before = mem::replace(&mut cell.contents, contents);
        if mem::replace(&mut cell.is_changed, true) {
            self.cost -= T::cost(name, cell.is_stored, before.as_ref());
            self.bytes -= size(&before);
        } else {
            self.changed.push((id, before));
        }
    }

    /// In memory.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// At most how much [`write`](Self::write) would add to a patch.
    pub fn cost(&self) -> usize {
        self.cost
    }

    /// Those that have changed and are present, with their names.
    pub fn changes(&self) -> impl Iterator<Item = (&[u8], &T)> {
        self.changed.iter().filter_map(|&(id, _)| Some((self.name(id), self.get(id)?)))
    }

    pub fn write(&mut self, patch: &mut PatchBuilder, shelf: Shelf) {
        for (id, before) in mem::take(&mut self.changed) {
            let (name, cell) = self.cells.get_index_mut(id).expect("the cell was found here");
            (cell.is_stored, cell.is_changed) = (cell.contents.is_some(), false);
            self.bytes -= size(&before);
            if before != cell.contents {
                T::write(patch, shelf, name, before.as_ref(), cell.contents.as_ref());
            }
        }
        self.cost = 0;
    }

    pub fn clear(&mut self) {
        assert!(self.changed.is_empty(), "changes are written before they are forgotten");
        *self = Self::default();
    }
}

fn size<T: Cached>(contents: &Option<T>) -> usize {
    contents.as_ref().map_or(0, T::size)
}
