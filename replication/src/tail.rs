//! The part of a log that Raft can reach without waiting for a disk.

use std::collections::VecDeque;

use cauce_storage::Terms;
use raft::{
    GetEntriesContext, RaftState, StorageError,
    eraftpb::{Entry, Snapshot},
};

/// The terms from the floor on, and the entries not yet applied. Older entries are read from disk on a follower's behalf, and lent here.
pub(crate) struct Tail {
    initial: RaftState,
    terms: Terms,
    /// Raft is told that the log begins after this.
    floor: u64,
    /// The index of the first of `entries`, or of the next entry if there is none.
    index_first: u64,
    entries: VecDeque<Entry>,
    /// Set only while Raft builds the message that they were read for.
    pub lent: Vec<Entry>,
}

impl Tail {
    pub fn new(initial: RaftState, terms: Terms, floor: u64, applied: u64, unapplied: VecDeque<Entry>) -> Self {
        Self { initial, terms, floor, index_first: applied + 1, entries: unapplied, lent: Vec::new() }
    }

    pub fn index_first(&self) -> u64 {
        self.index_first
    }

    pub fn floor(&self) -> u64 {
        self.floor
    }

    pub fn raise_floor(&mut self, index: u64) {
        assert!((self.floor..self.index_first).contains(&index), "the floor rises, and only through applied entries");
        self.floor = index;
        self.terms.trim(index);
    }

    /// Those of the applied entries.
    pub fn terms_applied(&self) -> Terms {
        let mut terms = self.terms.clone();
        terms.truncate(self.index_first);
        terms
    }

    /// Replaces any entries from the first one's index on.
    pub fn append(&mut self, entries: &[Entry]) {
        let Some(first) = entries.first() else { return };
        assert!(first.index >= self.index_first, "an applied entry is never replaced");
        self.entries.truncate((first.index - self.index_first) as usize);
        self.terms.truncate(first.index);
        for entry in entries {
            self.terms.push(entry.index, entry.term);
            self.entries.push_back(entry.clone());
        }
    }

    pub fn forget_up_to(&mut self, applied: u64) {
        self.entries.drain(..(applied + 1 - self.index_first) as usize);
        self.index_first = applied + 1;
    }
}

impl raft::Storage for Tail {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.initial.clone())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        bytes_max: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low < self.index_first {
            // With nothing lent, Raft sends an empty append. The answer to that reveals whether earlier ones were lost.
            let lent = self.lent.first().is_some_and(|first| first.index == low);
            return Ok(if lent { self.lent.clone() } else { Vec::new() });
        }
        let (bytes_max, mut bytes) = (bytes_max.into().unwrap_or(u64::MAX), 0);
        let wanted = self.entries.range((low - self.index_first) as usize..(high - self.index_first) as usize);
        let fits = |entry: &&Entry| {
            bytes += (entry.context.len() + entry.data.len()) as u64;
            entry.index == low || bytes <= bytes_max
        };
        Ok(wanted.take_while(fits).cloned().collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        Ok(self.terms.at(index))
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.floor + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.index_first + self.entries.len() as u64 - 1)
    }

    /// Followers fetch their own.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
