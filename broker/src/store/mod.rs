//! Store groups: replicated key ranges in the broker's one RocksDB.
//!
//! An entry is a set of blind writes, so applying one never reads. All decisions are made beforehand by the group's one
//! writer, a [`Session`] on its leader.

mod checkpointer;
mod database;
mod engine;
mod page;
mod patch;
mod replica;
mod rocks;
mod session;

use std::collections::BTreeMap;

use bytes::Bytes;
use cauce_proto::internal::{Link, StoreEntry};
use cauce_storage::{Entry, Envelope};
use prost::Message;

pub use checkpointer::Checkpointer;
#[cfg(test)]
pub use checkpointer::Depth;
pub use database::{Database, Generation, Image, key_after};
pub use engine::{Corrupt, Engine};
#[cfg(test)]
pub use engine::{Pairs, pair_bytes};
pub use page::{Page, keys_under};
pub use patch::{HEADER_BYTES as CHANGE_OVERHEAD_BYTES, Patch, PatchBuilder, Verb};
pub use replica::{Applied, Store};
pub use rocks::Rocks;
pub use session::{Commit, Session, View};

use crate::kind;

/// A key and its new value, or `None` to delete it.
pub type Change = (Bytes, Option<Bytes>);
pub type Changes = BTreeMap<Bytes, Option<Bytes>>;

/// Joins a key's parts after the byte that names its space.
pub fn key(space: u8, parts: &[&[u8]]) -> Bytes {
    let mut key = Vec::with_capacity(1 + parts.iter().map(|part| part.len()).sum::<usize>());
    key.push(space);
    parts.iter().for_each(|part| key.extend_from_slice(part));
    key.into()
}

/// The first entries of a Store that begins with `changes` in it.
pub fn genesis(changes: Changes, append_time: i64) -> Vec<Entry> {
    let entry = |index, kind, payload| Entry {
        index,
        term: 1,
        envelope: Envelope { kind, append_time, ..Envelope::default() },
        payload,
    };
    vec![
        entry(1, kind::OPEN, Bytes::new()),
        entry(2, kind::WRITE, encode(Link { session: 1, sequence: 0 }, &(&changes).into())),
    ]
}

fn encode(builds_on: Link, patch: &Patch) -> Bytes {
    StoreEntry { builds_on: Some(builds_on), patch: patch.bytes().clone() }.encode_to_vec().into()
}
