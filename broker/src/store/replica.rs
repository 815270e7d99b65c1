//! One replica of a Store: its applied changes in memory, over its key range in RocksDB.

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, atomic::Ordering},
};

use anyhow::{Result, bail};
use bytes::Bytes;
use cauce_proto::internal::{Link, StoreEntry, StorePointer, Write};
use cauce_replication::GroupId;
use cauce_storage::Entry;
use parking_lot::Mutex;
use prost::Message;

use super::{Changes, Database, KIND_OPEN, KIND_WRITE};

/// What a change costs in a map, beyond its bytes.
const CHANGE_OVERHEAD_BYTES: usize = 96;

/// The Raft loop applies to it, the checkpointer drains it, and its session reads it.
pub struct Store {
    group: GroupId,
    generation: u64,
    database: Arc<Database>,
    layers: Mutex<Layers>,
}

#[derive(Default)]
struct Layers {
    /// As of `active`.
    pointer: StorePointer,
    /// Applied since the last checkpoint began.
    active: Changes,
    /// The size of those entries, whose memory `active` shares. 0 exactly when there is nothing to checkpoint.
    active_bytes: usize,
    /// Being written to RocksDB.
    frozen: Arc<Changes>,
}

pub enum Applied {
    Writes(Vec<Write>),
    /// The entry did not build on the head: one before it was dropped, or its session has been ended.
    Ignored,
}

impl Store {
    /// The Store as RocksDB has it. Blocks.
    pub fn open(database: Arc<Database>, group: GroupId) -> Result<Self> {
        let pointer = database.pointer(group)?;
        Ok(Self::at(database, group, pointer))
    }

    /// The Store of a new group.
    pub fn empty(database: Arc<Database>, group: GroupId) -> Self {
        Self::at(database, group, Database::pointer_initial())
    }

    fn at(database: Arc<Database>, group: GroupId, pointer: StorePointer) -> Self {
        Self {
            group,
            generation: pointer.generation,
            database,
            layers: Mutex::new(Layers { pointer, ..Layers::default() }),
        }
    }

    pub fn applied(&self) -> u64 {
        self.layers.lock().pointer.applied
    }

    /// Takes in the next entry. It touches only memory.
    pub fn apply(&self, entry: &Entry) -> Result<Applied> {
        let change = match entry.envelope.kind {
            0 | KIND_OPEN => None,
            KIND_WRITE => Some(StoreEntry::decode(entry.payload.clone())?),
            kind => bail!("entry {} is of the unknown kind {kind}", entry.index),
        };
        let bytes = entry.size() + change.as_ref().map_or(0, |change| change.writes.len() * CHANGE_OVERHEAD_BYTES);
        self.database.backlog.fetch_add(bytes, Ordering::Relaxed);

        let layers = &mut *self.layers.lock();
        assert_eq!(entry.index, layers.pointer.applied + 1, "entries are applied in order");
        layers.pointer.applied = entry.index;
        layers.active_bytes += bytes;
        if entry.envelope.kind == KIND_OPEN {
            layers.pointer.head = Some(Link { session: entry.index, sequence: 0 });
        }
        let Some(StoreEntry { builds_on, writes }) = change else { return Ok(Applied::Writes(Vec::new())) };
        let Some(head) = layers.pointer.head.as_mut().filter(|head| Some(**head) == builds_on) else {
            return Ok(Applied::Ignored);
        };
        head.sequence += 1;
        layers.active.extend(writes.iter().map(|write| (write.key.clone(), write.value.clone())));
        Ok(Applied::Writes(writes))
    }

    /// Blocks.
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let layers = self.layers.lock();
        if let Some(value) = layers.active.get(key).or_else(|| layers.frozen.get(key)) {
            return Ok(value.clone());
        }
        drop(layers);
        self.database.get(self.group, self.generation, key)
    }

    /// All of one key space, which must be small enough to hold. Consistent only while nothing is being applied. Blocks.
    pub fn scan(&self, space: u8) -> Result<BTreeMap<Bytes, Bytes>> {
        let layers = self.layers.lock();
        let newer = layers.frozen.iter().chain(&layers.active).filter(|(key, _)| key.first() == Some(&space));
        let newer: Vec<_> = newer.map(|(key, value)| (key.clone(), value.clone())).collect();
        drop(layers);
        let mut pairs = BTreeMap::from_iter(self.database.scan(self.group, self.generation, &[space])?);
        for (key, value) in newer {
            match value {
                Some(value) => pairs.insert(key, value),
                None => pairs.remove(&key),
            };
        }
        Ok(pairs)
    }

    /// Moves what has been applied into RocksDB, and returns whether there was anything. Only one thread may call it.
    pub fn checkpoint(&self) -> Result<bool> {
        let mut layers = self.layers.lock();
        let bytes = mem::take(&mut layers.active_bytes);
        if bytes == 0 {
            return Ok(false);
        }
        let (pointer, changes) = (layers.pointer, Arc::new(mem::take(&mut layers.active)));
        layers.frozen = changes.clone();
        drop(layers);
        self.database.write(self.group, &pointer, &changes)?;
        self.layers.lock().frozen = Arc::default();
        self.database.backlog.fetch_sub(bytes, Ordering::Relaxed);
        Ok(true)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.database.backlog.fetch_sub(self.layers.get_mut().active_bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use cauce_storage::Envelope;

    use super::*;
    use crate::store::encode;

    fn apply(store: &Store, kind: u8, payload: Bytes) -> bool {
        let entry =
            Entry { index: store.applied() + 1, term: 1, envelope: Envelope { kind, ..Envelope::default() }, payload };
        matches!(store.apply(&entry).unwrap(), Applied::Writes(_))
    }

    fn write(store: &Store, (session, sequence): (u64, u64), key: &'static str, value: Option<&'static str>) -> bool {
        apply(store, KIND_WRITE, encode(Link { session, sequence }, &[(key.into(), value.map(Bytes::from))].into()))
    }

    #[test]
    fn an_entry_that_does_not_build_on_the_head_is_ignored() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::empty(Database::open(dir.path(), 8 << 20).unwrap().into(), 5);
        apply(&store, KIND_OPEN, Bytes::new());
        assert!(write(&store, (1, 0), "k", Some("first")));
        assert!(!write(&store, (1, 2), "k", Some("after a dropped entry")));
        apply(&store, KIND_OPEN, Bytes::new());
        assert!(!write(&store, (1, 1), "k", Some("from an ended session")));
        assert_eq!(store.get(b"k").unwrap().unwrap(), "first");
    }

    #[test]
    fn reads_see_memory_over_rocksdb_and_a_restart_resumes_at_the_checkpoint() {
        let dir = tempfile::tempdir().unwrap();
        let database = Arc::new(Database::open(dir.path(), 8 << 20).unwrap());
        let store = Store::empty(database.clone(), 5);
        apply(&store, KIND_OPEN, Bytes::new());
        assert!(write(&store, (1, 0), "a1", Some("old")) && write(&store, (1, 1), "b1", Some("other space")));
        store.checkpoint().unwrap();
        assert!(write(&store, (1, 2), "a1", None) && write(&store, (1, 3), "a2", Some("new")));
        assert_eq!(store.scan(b'a').unwrap(), [("a2".into(), "new".into())].into());

        drop(store);
        assert_eq!(database.backlog(), 0);
        let store = Store::open(database.clone(), 5).unwrap();
        assert_eq!((store.applied(), store.get(b"a1").unwrap()), (3, Some("old".into())));
        assert!(write(&store, (1, 2), "a1", None), "the head is checkpointed too");

        database.purge(5).unwrap();
        assert!(database.groups().unwrap().is_empty() && store.get(b"b1").unwrap().is_none());
    }
}
