//! One replica of a Store: its applied changes in memory, over its key range in RocksDB.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    ops::Range,
    sync::{Arc, atomic::Ordering},
};

use anyhow::{Result, bail};
use bytes::Bytes;
use cauce_proto::internal::{Link, StoreEntry, StorePointer, Write};
use cauce_storage::Entry;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::oneshot;

use super::{Changes, Database, Generation, Image, Page, keys_under, page::Slice};
use crate::kind;

/// What a change costs in a map, beyond its bytes.
const CHANGE_OVERHEAD_BYTES: usize = 96;

/// The Raft loop applies to it, the checkpointer drains it, and its session reads it.
pub struct Store {
    generation: Generation,
    database: Arc<Database>,
    layers: Mutex<Layers>,
}

#[derive(Default)]
struct Layers {
    /// As of `active`.
    pointer: StorePointer,
    /// Applied since the last layer was frozen.
    active: Changes,
    /// The size of those entries, whose memory `active` shares. 0 exactly when there are none.
    active_bytes: usize,
    /// Waiting for the database, oldest first.
    frozen: VecDeque<Frozen>,
    /// The last entries that the database has been given, and has on disk.
    written: u64,
    flushed: u64,
}

struct Frozen {
    pointer: StorePointer,
    changes: Arc<Changes>,
    bytes: usize,
    /// Who wants the Store as it is with this layer and no later one.
    captor: Option<oneshot::Sender<Image>>,
}

pub enum Applied {
    Writes(Vec<Write>),
    /// The entry did not build on the head: one before it was dropped, or its session has been ended.
    Ignored,
}

impl Store {
    /// The Store as the database has it. Blocks.
    pub fn open(database: Arc<Database>, generation: Generation) -> Result<Self> {
        let pointer = database.pointer(generation)?;
        Ok(Self::at(database, generation, pointer))
    }

    /// The Store of a new group.
    pub fn empty(database: Arc<Database>, generation: Generation) -> Self {
        Self::at(database, generation, Database::pointer_initial())
    }

    fn at(database: Arc<Database>, generation: Generation, pointer: StorePointer) -> Self {
        let layers = Layers { pointer, written: pointer.applied, flushed: pointer.applied, ..Layers::default() };
        Self { generation, database, layers: Mutex::new(layers) }
    }

    pub fn applied(&self) -> u64 {
        self.layers.lock().pointer.applied
    }

    /// A restart needs no entry up to this one.
    pub fn flushed(&self) -> u64 {
        self.layers.lock().flushed
    }

    /// The Store as it is now, once the checkpointer has got that far. It touches only memory.
    pub fn capture(&self) -> oneshot::Receiver<Image> {
        let (captor, image) = oneshot::channel();
        self.layers.lock().freeze(Some(captor));
        self.database.is_awaited.store(true, Ordering::Relaxed);
        image
    }

    /// No checkpoint will come for the images that have been asked for, so their callers must not wait.
    pub fn refuse_captures(&self) {
        self.layers.lock().frozen.iter_mut().for_each(|layer| layer.captor = None);
    }

    /// Takes in the next entry. It touches only memory.
    pub fn apply(&self, entry: &Entry) -> Result<Applied> {
        let change = match entry.envelope.kind {
            kind::NOTHING | kind::OPEN | kind::MARK | kind::MEMBERSHIP => None,
            kind::WRITE => Some(StoreEntry::decode(entry.payload.clone())?),
            kind => bail!("entry {} is of the unknown kind {kind}", entry.index),
        };
        let bytes = entry.size() + change.as_ref().map_or(0, |change| change.writes.len() * CHANGE_OVERHEAD_BYTES);
        self.database.backlog.fetch_add(bytes, Ordering::Relaxed);

        let layers = &mut *self.layers.lock();
        assert_eq!(entry.index, layers.pointer.applied + 1, "entries are applied in order");
        layers.pointer.applied = entry.index;
        layers.active_bytes += bytes;
        if entry.envelope.kind == kind::OPEN {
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
        if let Some(value) = layers.all().rev().find_map(|changes| changes.get(key)) {
            return Ok(value.clone());
        }
        drop(layers);
        self.database.get(self.generation, key)
    }

    /// All of one key space, which must be small enough to hold. Consistent only while nothing is being applied. Blocks.
    pub fn scan(&self, space: u8) -> Result<BTreeMap<Bytes, Bytes>> {
        Ok(self.page(&keys_under(&[space]), usize::MAX, &[])?.pairs)
    }

    /// The start of a range, with `overlays` laid over it, oldest first. Each pair is as it was at some time during the
    /// call. Blocks.
    pub fn page(&self, keys: &Range<Bytes>, bytes_max: usize, overlays: &[&Changes]) -> Result<Page> {
        if keys.is_empty() {
            return Ok(Page::default());
        }
        // Memory comes first, since a checkpoint may move its changes to the database meanwhile.
        let layers = self.layers.lock();
        let take = |changes| Slice::within(changes, keys, bytes_max);
        let newer: Vec<_> = layers.all().chain(overlays.iter().copied()).map(take).collect();
        drop(layers);
        let stored = self.database.scan(self.generation, keys, bytes_max)?;
        Ok(Page::merge([stored].into_iter().chain(newer).collect(), bytes_max))
    }

    /// Moves what has been applied into the database, and returns whether there was anything. Only one thread may call it.
    pub fn checkpoint(&self) -> Result<bool> {
        let mut layers = self.layers.lock();
        if layers.active_bytes > 0 {
            layers.freeze(None);
        }
        let due: Vec<_> = layers.frozen.iter().map(|layer| (layer.pointer, layer.changes.clone())).collect();
        drop(layers);
        for (pointer, changes) in &due {
            self.database.write(self.generation, pointer, changes)?;
            let mut layers = self.layers.lock();
            let Frozen { bytes, captor, .. } = layers.frozen.pop_front().expect("only this thread takes layers");
            layers.written = pointer.applied;
            drop(layers);
            self.database.backlog.fetch_sub(bytes, Ordering::Relaxed);
            if let Some(captor) = captor {
                let _abandoned = captor.send(self.database.image(self.generation));
            }
        }
        Ok(!due.is_empty())
    }

    /// The database has been flushed since the last checkpoint.
    pub(super) fn note_flush(&self) {
        let layers = &mut *self.layers.lock();
        layers.flushed = layers.written;
    }
}

impl Layers {
    fn freeze(&mut self, captor: Option<oneshot::Sender<Image>>) {
        let (changes, bytes) = (mem::take(&mut self.active).into(), mem::take(&mut self.active_bytes));
        self.frozen.push_back(Frozen { pointer: self.pointer, changes, bytes, captor });
    }

    /// Oldest first.
    fn all(&self) -> impl DoubleEndedIterator<Item = &Changes> {
        self.frozen.iter().map(|layer| &*layer.changes).chain([&self.active])
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let layers = self.layers.get_mut();
        let bytes = layers.active_bytes + layers.frozen.iter().map(|layer| layer.bytes).sum::<usize>();
        self.database.backlog.fetch_sub(bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use cauce_storage::Envelope;

    use super::*;
    use crate::store::{Rocks, encode};

    const GENERATION: Generation = Generation { group: 5, number: u64::MAX };

    fn database(dir: &tempfile::TempDir) -> Arc<Database> {
        Database::new(Box::new(Rocks::open(dir.path(), 8 << 20).unwrap())).into()
    }

    fn apply(store: &Store, kind: u8, payload: Bytes) -> bool {
        let entry =
            Entry { index: store.applied() + 1, term: 1, envelope: Envelope { kind, ..Envelope::default() }, payload };
        matches!(store.apply(&entry).unwrap(), Applied::Writes(_))
    }

    fn write(store: &Store, (session, sequence): (u64, u64), key: &'static str, value: Option<&'static str>) -> bool {
        apply(store, kind::WRITE, encode(Link { session, sequence }, &[(key.into(), value.map(Bytes::from))].into()))
    }

    #[test]
    fn an_entry_that_does_not_build_on_the_head_is_ignored() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::empty(database(&dir), GENERATION);
        apply(&store, kind::OPEN, Bytes::new());
        assert!(write(&store, (1, 0), "k", Some("first")));
        assert!(!write(&store, (1, 2), "k", Some("after a dropped entry")));
        apply(&store, kind::OPEN, Bytes::new());
        assert!(!write(&store, (1, 1), "k", Some("from an ended session")));
        assert_eq!(store.get(b"k").unwrap().unwrap(), "first");
    }

    #[test]
    fn reads_see_memory_over_rocksdb_and_a_restart_resumes_at_the_checkpoint() {
        let dir = tempfile::tempdir().unwrap();
        let database = database(&dir);
        let store = Store::empty(database.clone(), GENERATION);
        apply(&store, kind::OPEN, Bytes::new());
        assert!(write(&store, (1, 0), "a1", Some("old")) && write(&store, (1, 1), "b1", Some("other space")));
        store.checkpoint().unwrap();
        assert!(write(&store, (1, 2), "a1", None) && write(&store, (1, 3), "a2", Some("new")));
        assert_eq!(store.scan(b'a').unwrap(), [("a2".into(), "new".into())].into());

        drop(store);
        assert_eq!(database.backlog(), 0);
        let store = Store::open(database.clone(), GENERATION).unwrap();
        assert_eq!((store.applied(), store.get(b"a1").unwrap()), (3, Some("old".into())));
        assert!(write(&store, (1, 2), "a1", None), "the head is checkpointed too");

        assert_eq!(database.generations().unwrap(), [GENERATION]);
        database.erase(GENERATION).unwrap();
        assert!(database.generations().unwrap().is_empty() && store.get(b"b1").unwrap().is_none());
    }

    #[test]
    fn pages_of_any_size_miss_nothing_in_rocksdb_or_in_memory() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::empty(database(&dir), GENERATION);
        apply(&store, kind::OPEN, Bytes::new());
        for (sequence, key) in (0..).zip(["a1", "a3", "a5", "a7", "a9", "a2", "a8"]) {
            assert!(write(&store, (1, sequence), key, Some("v")));
            (sequence == 4).then(|| store.checkpoint().unwrap());
        }
        for bytes_max in 1..600 {
            let (mut unread, mut count) = (Some(keys_under(b"a")), 0);
            while let Some(keys) = unread {
                let page = store.page(&keys, bytes_max, &[]).unwrap();
                (unread, count) = (page.next.map(|next| next..keys.end), count + page.pairs.len());
            }
            assert_eq!(count, 7, "in pages of {bytes_max} bytes");
        }
    }

    #[test]
    fn an_image_shows_nothing_that_was_applied_after_it_was_asked_for() {
        let dir = tempfile::tempdir().unwrap();
        let (database, copy) = (database(&dir), Generation { group: 5, number: 1 });
        let store = Store::empty(database.clone(), GENERATION);
        apply(&store, kind::OPEN, Bytes::new());
        assert!(write(&store, (1, 0), "k", Some("before")));
        let mut image = store.capture();
        assert!(write(&store, (1, 1), "k", Some("after")));
        store.checkpoint().unwrap();
        database.import(copy, &database.export(&image.try_recv().unwrap(), &[], 1 << 20).unwrap()).unwrap();
        let copy = Store::open(database, copy).unwrap();
        assert_eq!((copy.applied(), copy.get(b"k").unwrap()), (2, Some("before".into())));
    }
}
