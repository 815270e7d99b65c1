//! The broker's RocksDB. It runs without a write-ahead log, since each Store's Raft log is one. Every call blocks.
//!
//! ```text
//! 0 u64     | group u64            -> StorePointer
//! group u64 | generation u64 | key -> value
//! ```

use std::{
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use cauce_proto::internal::StorePointer;
use cauce_replication::GroupId;
use prost::Message;
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, IteratorMode, Options, PrefixRange, ReadOptions, WriteBatch,
    WriteBufferManager, WriteOptions,
};

use super::Changes;

/// The version of every Store's key space.
const VERSION: u32 = 1;
const POINTERS: [u8; 8] = [0; 8];

pub struct Database {
    db: DB,
    /// The bytes that all Stores together have applied, and not yet written here.
    pub(super) backlog: AtomicUsize,
}

impl Database {
    /// A lost database is simply made anew: the Stores replay their logs into it.
    pub fn open(dir: &Path, memory_bytes: usize) -> Result<Self> {
        let cache = Cache::new_lru_cache(memory_bytes);
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&cache);
        table.set_cache_index_and_filter_blocks(true);
        table.set_bloom_filter(10.0, false);

        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_atomic_flush(true);
        options.set_block_based_table_factory(&table);
        options.set_write_buffer_size(memory_bytes / 4);
        options.set_write_buffer_manager(&WriteBufferManager::new_write_buffer_manager_with_cache(
            memory_bytes / 2,
            true,
            cache,
        ));
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_max_open_files(512);
        options.set_keep_log_file_num(2);
        options.set_max_log_file_size(4 << 20);
        let db = DB::open(&options, dir).with_context(|| format!("cannot open the RocksDB in {}", dir.display()))?;
        Ok(Self { db, backlog: AtomicUsize::new(0) })
    }

    pub fn backlog(&self) -> usize {
        self.backlog.load(Ordering::Relaxed)
    }

    /// The groups that have anything here.
    pub fn groups(&self) -> Result<Vec<GroupId>> {
        self.scan_raw(POINTERS.to_vec(), POINTERS.len())?
            .into_iter()
            .map(|(key, _)| Ok(GroupId::from_be_bytes(key[..].try_into()?)))
            .collect()
    }

    pub(super) fn pointer_initial() -> StorePointer {
        StorePointer { version: VERSION, generation: 1, ..StorePointer::default() }
    }

    pub(super) fn pointer(&self, group: GroupId) -> Result<StorePointer> {
        let Some(bytes) = self.db.get_pinned(pointer_key(group))? else {
            return Ok(Self::pointer_initial());
        };
        let pointer = StorePointer::decode(&*bytes)?;
        let version = pointer.version;
        ensure!(
            version <= VERSION,
            "a store has format version {version}, which this release cannot read: run a newer Cauce"
        );
        Ok(pointer)
    }

    pub(super) fn get(&self, group: GroupId, generation: u64, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.db.get(data_key(group, generation, key))?.map(Bytes::from))
    }

    pub(super) fn scan(&self, group: GroupId, generation: u64, prefix: &[u8]) -> Result<Vec<(Bytes, Bytes)>> {
        self.scan_raw(data_key(group, generation, prefix), data_key(group, generation, &[]).len())
    }

    /// The pointer and the changes reach the disk together or not at all.
    pub(super) fn write(&self, group: GroupId, pointer: &StorePointer, changes: &Changes) -> Result<()> {
        let mut batch = WriteBatch::default();
        for (key, value) in changes {
            let key = data_key(group, pointer.generation, key);
            match value {
                Some(value) => batch.put(key, value),
                None => batch.delete(key),
            }
        }
        batch.put(pointer_key(group), pointer.encode_to_vec());
        self.commit(batch)
    }

    pub(super) fn purge(&self, group: GroupId) -> Result<()> {
        let mut batch = WriteBatch::default();
        batch.delete_range(group.to_be_bytes(), (group + 1).to_be_bytes());
        batch.delete(pointer_key(group));
        self.commit(batch)
    }

    pub(super) fn flush(&self) -> Result<()> {
        Ok(self.db.flush()?)
    }

    fn commit(&self, batch: WriteBatch) -> Result<()> {
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        Ok(self.db.write_opt(batch, &options)?)
    }

    /// Drops the first `skip` bytes of each key.
    fn scan_raw(&self, prefix: Vec<u8>, skip: usize) -> Result<Vec<(Bytes, Bytes)>> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(PrefixRange(prefix));
        let pairs = self.db.iterator_opt(IteratorMode::Start, options);
        Ok(pairs
            .map(|pair| pair.map(|(key, value)| (Bytes::from(key).slice(skip..), value.into())))
            .collect::<Result<_, _>>()?)
    }
}

fn pointer_key(group: GroupId) -> Vec<u8> {
    [POINTERS, group.to_be_bytes()].concat()
}

fn data_key(group: GroupId, generation: u64, key: &[u8]) -> Vec<u8> {
    [&group.to_be_bytes(), &generation.to_be_bytes(), key].concat()
}
