//! What the journal knows about each log.

use bytes::Bytes;
use prost::Message;

/// Never used for two logs.
pub type LogId = u64;

/// Everything durable about a log but its entries.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LogState {
    pub settings: Settings,
    pub checkpoint: Checkpoint,
    /// The index that the next entry will get.
    pub index_next: u64,
    /// Entries up to here are never replaced; < `index_next`.
    pub commit: u64,
}

/// The part of a log's state that seldom changes.
#[derive(Clone, PartialEq, Message)]
pub struct Settings {
    #[prost(uint64, tag = "1")]
    pub term: u64,
    #[prost(uint64, tag = "2")]
    pub vote: u64,
    /// In the owner's encoding.
    #[prost(bytes = "bytes", tag = "3")]
    pub membership: Bytes,
    /// A segment that has reached this size takes no more entries.
    #[prost(uint64, tag = "4")]
    pub segment_bytes: u64,
    #[prost(message, required, tag = "5")]
    pub terms: Terms,
    /// The owner's name for this copy of the log.
    #[prost(uint64, tag = "6")]
    pub replica: u64,
    /// Names the log's folder. 0 for a log that began empty, and random for one that came from a peer.
    #[prost(fixed64, tag = "7")]
    pub generation: u64,
    /// Entries up to here may have been compacted or discarded. All after it are there as they were written.
    #[prost(uint64, tag = "8")]
    pub floor: u64,
    /// The segments that held the entries up to here are gone; <= `floor`.
    #[prost(uint64, tag = "9")]
    pub discarded: u64,
    /// Entries up to here are in segments that take no more.
    #[prost(uint64, tag = "10")]
    pub sealed: u64,
    /// The offset after the last record in those.
    #[prost(uint64, tag = "11")]
    pub offset_sealed: u64,
}

/// A small state that the owner derived from the entries up to `index`, so that a restart need not read them.
#[derive(Clone, PartialEq, Message)]
pub struct Checkpoint {
    #[prost(uint64, tag = "1")]
    pub index: u64,
    #[prost(bytes = "bytes", tag = "2")]
    pub state: Bytes,
}

/// The term of every entry from a log's floor on, as runs.
#[derive(Clone, PartialEq, Message)]
pub struct Terms {
    #[prost(message, repeated, tag = "1")]
    runs: Vec<Run>,
}

#[derive(Clone, Copy, PartialEq, Message)]
struct Run {
    #[prost(uint64, tag = "1")]
    index_first: u64,
    #[prost(uint64, tag = "2")]
    term: u64,
}

impl Terms {
    /// 0 before the first entry.
    pub fn at(&self, index: u64) -> u64 {
        self.runs[..self.runs.partition_point(|run| run.index_first <= index)].last().map_or(0, |run| run.term)
    }

    /// Notes the log's new last entry, and returns whether it began a run.
    pub fn push(&mut self, index: u64, term: u64) -> bool {
        let begins = self.runs.last().is_none_or(|run| run.term != term);
        if begins {
            self.runs.push(Run { index_first: index, term });
        }
        begins
    }

    /// Forgets the entries before `index`.
    pub fn trim(&mut self, index: u64) {
        self.runs.drain(..self.runs.partition_point(|run| run.index_first <= index).saturating_sub(1));
    }

    /// Forgets the entries from `index` on.
    pub fn truncate(&mut self, index: u64) {
        self.runs.truncate(self.runs.partition_point(|run| run.index_first < index));
    }
}
