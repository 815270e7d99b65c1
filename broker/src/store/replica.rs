//! One replica of a Store: its applied changes in memory, over its key range in RocksDB.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    ops::Range,
    sync::{Arc, atomic::Ordering},
};

use anyhow::{Result, bail};
use bytes::Bytes;
use cauce_proto::internal::{Link, StoreEntry, StorePointer};
use cauce_storage::Entry;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::oneshot;

use super::{Database, Generation, Image, Page, Patch, keys_under, page::Slice, patch::Pile};
use crate::kind;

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
    active: Pile,
    /// Whether any entry has been, with changes or without.
    is_active: bool,
    /// Waiting for the database, oldest first.
    frozen: VecDeque<Frozen>,
    /// The last entries that the database has been given, and has on disk.
    written: u64,
    flushed: u64,
    /// Their part of the database's backlog.
    bytes: usize,
}

struct Frozen {
    pointer: StorePointer,
    patches: Vec<Patch>,
    /// Who wants the Store as it is with this layer and no later one.
    captor: Option<oneshot::Sender<Image>>,
}

pub enum Applied {
    Writes(Option<Patch>),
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
            kind::WRITE => {
                let StoreEntry { builds_on, patch } = StoreEntry::decode(entry.payload.clone())?;
                Some((builds_on, Patch::parse(patch)?))
            }
            kind => bail!("entry {} is of the unknown kind {kind}", entry.index),
        };
        let layers = &mut *self.layers.lock();
        assert_eq!(entry.index, layers.pointer.applied + 1, "entries are applied in order");
        (layers.pointer.applied, layers.is_active) = (entry.index, true);
        if entry.envelope.kind == kind::OPEN {
            layers.pointer.head = Some(Link { session: entry.index, sequence: 0 });
        }
        let Some((builds_on, patch)) = change else { return Ok(Applied::Writes(None)) };
        let Some(head) = layers.pointer.head.as_mut().filter(|head| Some(**head) == builds_on) else {
            return Ok(Applied::Ignored);
        };
        head.sequence += 1;
        layers.active.push(patch.clone());
        self.account(layers);
        Ok(Applied::Writes(Some(patch)))
    }

    /// Blocks.
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let layers = self.layers.lock();
        if let Some(value) = layers.all().rev().find_map(|patch| patch.get(key)) {
            return Ok(value);
        }
        drop(layers);
        self.database.get(self.generation, key)
    }

    /// All of one key space, which must be small enough to hold. Consistent only while nothing is being applied. Blocks.
    pub fn scan(&self, space: u8) -> Result<BTreeMap<Bytes, Bytes>> {
        Ok(self.page(&keys_under(&[space]), usize::MAX)?.pairs)
    }

    /// The start of a range. Each pair is as it was at some time during the call. Blocks.
    pub fn page(&self, keys: &Range<Bytes>, bytes_max: usize) -> Result<Page> {
        Ok(Page::merge(self.slices(keys, bytes_max)?, bytes_max))
    }

    /// The same of each layer, oldest first.
    pub(super) fn slices(&self, keys: &Range<Bytes>, bytes_max: usize) -> Result<Vec<Slice>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        // Memory comes first, since a checkpoint may move its changes to the database meanwhile.
        let patches = Vec::from_iter(self.layers.lock().all().cloned());
        let stored = self.database.scan(self.generation, keys, bytes_max)?;
        Ok([stored].into_iter().chain(patches.iter().map(|patch| Slice::of(patch.within(keys), bytes_max))).collect())
    }

    /// Merges what has been applied, so that each key takes memory once. Only the thread that checkpoints may call it.
    pub(super) fn condense(&self) {
        let mut layers = self.layers.lock();
        if layers.is_active {
            layers.freeze(None);
        }
        let count = layers.frozen.iter().take_while(|layer| layer.captor.is_none()).count();
        let patches = Vec::from_iter(layers.frozen.range(..count).flat_map(|layer| layer.patches.clone()));
        drop(layers);
        if count > 0 {
            let merged = Patch::merge(&patches);
            let layers = &mut *self.layers.lock();
            layers.frozen.drain(..count - 1);
            layers.frozen[0].patches = vec![merged];
            self.account(layers);
        }
    }

    /// Moves what has been applied into the database, and returns whether there was anything. Only one thread may call it.
    pub fn checkpoint(&self) -> Result<bool> {
        self.condense();
        let due = Vec::from_iter(self.layers.lock().frozen.iter().map(|layer| (layer.pointer, layer.patches.clone())));
        for (pointer, patches) in &due {
            self.database.write(self.generation, pointer, &Patch::merge(patches))?;
            let mut layers = self.layers.lock();
            let Frozen { captor, .. } = layers.frozen.pop_front().expect("only this thread takes layers");
            layers.written = pointer.applied;
            self.account(&mut layers);
            drop(layers);
            if let Some(captor) = captor {
                let _abandoned = captor.send(self.database.image(self.generation));
            }
        }
        Ok(!due.is_empty())
    }

    fn account(&self, layers: &mut Layers) {
        let bytes = layers.all().map(Patch::size).sum();
        self.database.backlog.replace(mem::replace(&mut layers.bytes, bytes), bytes);
    }

    /// The database has been flushed since the last checkpoint.
    pub(super) fn note_flush(&self) {
        let layers = &mut *self.layers.lock();
        layers.flushed = layers.written;
    }
}

impl Layers {
    fn freeze(&mut self, captor: Option<oneshot::Sender<Image>>) {
        self.frozen.push_back(Frozen { pointer: self.pointer, patches: mem::take(&mut self.active).0, captor });
        self.is_active = false;
    }

    /// Oldest first.
    fn all(&self) -> impl DoubleEndedIterator<Item = &Patch> {
        self.frozen.iter().flat_map(|layer| &layer.patches).chain(&self.active.0)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.database.backlog.replace(self.layers.get_mut().bytes, 0);
    }
}

#[cfg(test)]
mod tests {
    use cauce_storage::Envelope;

    use super::*;
    use crate::store::{Changes, Rocks, encode};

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
        let changes = Changes::from([(key.into(), value.map(Bytes::from))]);
        apply(store, kind::WRITE, encode(Link { session, sequence }, &(&changes).into()))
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
                let page = store.page(&keys, bytes_max).unwrap();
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
