//! RocksDB. It runs without a write-ahead log, since each Store's Raft log is one.

use std::{ops::Range, path::Path, sync::Arc};

use anyhow::{Context, Result};
use bytes::Bytes;
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, DBRawIterator, ErrorKind, Options, ReadOptions, ReadTier,
    Snapshot, WriteBatch, WriteBufferManager, WriteOptions,
};

use super::engine::{Corrupt, Engine, Pairs, pair_bytes};

pub struct Rocks(Arc<DB>);

self_cell::self_cell!(
    struct Frozen {
        owner: Arc<DB>,
        #[covariant]
        dependent: Snapshot,
    }
);

impl Rocks {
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
        // Most ids are new, so most lookups find nothing.
        options.set_memtable_whole_key_filtering(true);
        options.set_memtable_prefix_bloom_ratio(0.02);
        options.set_write_buffer_manager(&WriteBufferManager::new_write_buffer_manager_with_cache(
            memory_bytes / 2,
            true,
            cache,
        ));
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_max_open_files(512);
        options.set_keep_log_file_num(2);
        options.set_max_log_file_size(4 << 20);
        // One that lacks its manifest reports no more than a failure to read that.
        let lacks_manifest = || {
            let current = std::fs::read(dir.join("CURRENT"));
            current.is_ok_and(|name| !dir.join(String::from_utf8_lossy(&name).trim()).is_file())
        };
        let db = DB::open(&options, dir)
            .map_err(|error| if lacks_manifest() { Corrupt(error.into_string()).into() } else { classify(error) });
        Ok(Self(db.with_context(|| format!("cannot open the RocksDB in {}", dir.display()))?.into()))
    }

    fn commit(&self, batch: WriteBatch) -> Result<()> {
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        self.0.write_opt(batch, &options).map_err(classify)
    }
}

impl Engine for Rocks {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.0.get(key).map_err(classify_read)?.map(Bytes::from))
    }

    /// RocksDB's own `key_may_exist` would take an error for an absence.
    fn rules_out(&self, key: &[u8]) -> bool {
        let mut options = ReadOptions::default();
        options.set_read_tier(ReadTier::BlockCache);
        matches!(self.0.get_pinned_opt(key, &options), Ok(None))
    }

    fn write(&self, changes: &mut dyn Iterator<Item = (Vec<u8>, Option<&[u8]>)>) -> Result<()> {
        let mut batch = WriteBatch::default();
        for (key, value) in changes {
            match value {
                Some(value) => batch.put(key, value),
                None => batch.delete(key),
            }
        }
        self.commit(batch)
    }

    fn erase(&self, keys: Range<Vec<u8>>) -> Result<()> {
        let mut batch = WriteBatch::default();
        batch.delete_range(keys.start, keys.end);
        self.commit(batch)
    }

    fn flush(&self) -> Result<()> {
        self.0.flush().map_err(classify)
    }

    fn freeze(&self) -> Box<dyn Pairs> {
        Box::new(Frozen::new(self.0.clone(), |db| db.snapshot()))
    }
}

impl Pairs for Rocks {
    fn scan(&self, keys: Range<Vec<u8>>, bytes_max: usize) -> Result<Vec<(Bytes, Bytes)>> {
        collect(self.0.raw_iterator_opt(bounded(keys)), bytes_max)
    }
}

impl Pairs for Frozen {
    fn scan(&self, keys: Range<Vec<u8>>, bytes_max: usize) -> Result<Vec<(Bytes, Bytes)>> {
        collect(self.borrow_dependent().raw_iterator_opt(bounded(keys)), bytes_max)
    }
}

fn bounded(keys: Range<Vec<u8>>) -> ReadOptions {
    let mut options = ReadOptions::default();
    options.set_iterate_range(keys);
    options.fill_cache(false);
    options
}

fn collect(mut cursor: DBRawIterator, bytes_max: usize) -> Result<Vec<(Bytes, Bytes)>> {
    let (mut pairs, mut bytes) = (Vec::new(), 0);
    cursor.seek_to_first();
    while let Some((key, value)) = cursor.item().filter(|_| bytes < bytes_max) {
        bytes += pair_bytes(key, value);
        pairs.push((Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)));
        cursor.next();
    }
    cursor.status().map_err(classify_read)?;
    Ok(pairs)
}

/// A file that is gone or unreadable is damage too, unlike a lack of descriptors. RocksDB tells them apart only in words.
fn classify_read(error: rocksdb::Error) -> anyhow::Error {
    let is_damage =
        ["Input/output error", "No such file or directory"].iter().any(|cause| error.as_ref().contains(cause));
    if is_damage { Corrupt(error.into_string()).into() } else { classify(error) }
}

fn classify(error: rocksdb::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::Corruption => Corrupt(error.into_string()).into(),
        _ => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_stored_is_never_ruled_out_however_little_is_in_memory() {
        let folder = tempfile::tempdir().unwrap();
        // Its cache is too small for these values.
        let (open, value) = (|| Rocks::open(folder.path(), 1 << 20).unwrap(), [7; 1000]);
        let keys = |odd: u32| (0..5000).map(move |number: u32| (2 * number + odd).to_be_bytes().to_vec());
        let count_ruled_out = |rocks: &Rocks, odd| keys(odd).filter(|key| rocks.rules_out(key)).count();

        let rocks = open();
        keys(0).for_each(|key| rocks.write(&mut [(key, Some(&value[..]))].into_iter()).unwrap());
        assert_eq!(count_ruled_out(&rocks, 0), 0);
        rocks.flush().unwrap();
        drop(rocks);

        let rocks = open();
        assert_eq!(count_ruled_out(&rocks, 0), 0);
        assert!(keys(0).all(|key| rocks.get(&key).unwrap().is_some()));
        assert_eq!(count_ruled_out(&rocks, 0), 0);
        assert!(keys(1).all(|key| rocks.get(&key).unwrap().is_none()));
        assert!(count_ruled_out(&rocks, 1) > 4000, "the filters are in memory now");
    }
}
