//! One replica's index of the ids in its partition's log. It can be rebuilt from there. Calls that read or write RocksDB block.
//!
//! ```text
//! "h"                          -> IdIndex
//! "i" | period u64 | id's hash -> offset u64 | append time i64
//! ```

use std::{collections::BTreeMap, sync::Arc};

use bytes::{Buf, Bytes};
use cauce_proto::{
    Error, Result,
    internal::{BatchTags, IdIndex, IdPeriod},
};
use cauce_storage::{Entry, Seek};
use prost::Message;

use super::tags::{self, IdHash};
use crate::{
    kind,
    node::Progress,
    store::{Database, Generation, key, keys_under},
};

const VERSION: u32 = 1;
const HEADER: u8 = b'h';
const IDS: u8 = b'i';
/// Ids are kept this much longer than their window, in case this broker's clock is ahead of the next leader's.
const GRACE_MS: i64 = 60 * 60 * 1000;
/// About so many ids may wait in memory for the next [save](Index::save). If they are lost, the log is read again.
const UNWRITTEN_MAX: usize = 256;

pub struct Index {
    database: Arc<Database>,
    generation: Generation,
    /// Its version is 0 until it has been read. It may have been [moved on](Self::next_read) since it was written.
    header: IdIndex,
    written: u64,
    /// The ids of the entries after that.
    unwritten: BTreeMap<Bytes, Bytes>,
    /// Ids from before this time are of no use.
    kept_from: i64,
    period_ms: i64,
}

impl Index {
    pub fn new(database: Arc<Database>, generation: Generation) -> Self {
        let (header, unwritten) = Default::default();
        Self { database, generation, header, written: 0, unwritten, kept_from: 0, period_ms: 0 }
    }

    /// Reads the header if need be, and deletes what has passed the window.
    pub fn prepare(&mut self, now: i64, window_ms: i64) -> Result<()> {
        if self.header.version == 0 {
            let stored = self.database.get(self.generation, &[HEADER]).map_err(Error::internal)?;
            let header = stored
                .map_or(Ok(IdIndex { version: VERSION, ..IdIndex::default() }), IdIndex::decode)
                .map_err(Error::internal)?;
            if header.version != VERSION {
                return Err(Error::internal(
                    "an index of ids has a format that this release cannot read: run a newer Cauce",
                ));
            }
            (self.written, self.header) = (header.indexed, header);
        }
        self.set_window(now, window_ms);
        let mut header = self.header.clone();
        for period in header.periods.extract_if(.., |period| period.last < self.kept_from) {
            let keys = keys_under(&key(IDS, &[&period.number.to_be_bytes()]));
            self.unwritten.retain(|key, _| !keys.contains(key));
            self.database.erase_range(self.generation, keys).map_err(Error::internal)?;
        }
        if header != self.header { self.write(header) } else { Ok(()) }
    }

    /// Stands in for [`prepare`](Self::prepare) and touches only memory. Returns `false` if there is work that cannot be put off.
    pub fn prepare_lightly(&mut self, now: i64, window_ms: i64) -> bool {
        self.set_window(now, window_ms);
        self.header.version != 0 && self.unwritten.len() < UNWRITTEN_MAX
    }

    /// The last entry whose ids are in RocksDB, as far as is known.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Writes what it has only in memory, so that a restart does not read that again.
    pub fn save(&mut self) -> Result<()> {
        if self.header.indexed > self.written { self.write(self.header.clone()) } else { Ok(()) }
    }

    /// Where the log must be read from, unless the index has all that has been applied.
    pub fn next_read(&mut self, Progress { applied, bounds }: Progress, discarded: u64) -> Option<Seek> {
        match self.header.indexed {
            indexed if bounds.ids_last <= indexed.max(discarded) => {
                self.header.indexed = indexed.max(applied);
                None
            }
            // Of a long log, only the window's part matters. That seek would pass ids that have outlived their records.
            0 if bounds.compaction.index == 0 => Some(Seek::AppendTime(self.kept_from)),
            indexed => Some(Seek::Index((indexed.max(discarded) + 1).max(bounds.ids_first))),
        }
    }

    /// Takes in what has been read. Nothing means that there is nothing more up to `applied`.
    pub fn add(&mut self, entries: &[Entry], applied: u64) -> Result<()> {
        self.add_in_memory(entries, applied)?;
        if self.unwritten.len() < UNWRITTEN_MAX { Ok(()) } else { self.write(self.header.clone()) }
    }

    pub fn add_in_memory(&mut self, entries: &[Entry], applied: u64) -> Result<()> {
        let indexed = entries.last().map_or(applied, |last| last.index);
        let (mut header, mut pairs) = (IdIndex { indexed, ..self.header.clone() }, Vec::new());
        for Entry { index, envelope, .. } in
            entries.iter().filter(|entry| matches!(entry.envelope.kind, kind::BATCH | kind::TAGS))
        {
            let (ids, time) =
                (BatchTags::decode(envelope.tags.clone()).map_err(Error::internal)?.ids, envelope.append_time);
            if ids.is_empty() || time < self.kept_from {
                continue;
            }
            let open = header.periods.pop_if(|period| time.saturating_sub(period.first) < self.period_ms);
            let period = open.unwrap_or(IdPeriod { number: *index, first: time, last: time });
            header.periods.push(IdPeriod { last: period.last.max(time), ..period });
            let value =
                |number| [(envelope.offset + u64::from(number)).to_be_bytes(), time.to_be_bytes()].concat().into();
            pairs.extend(tags::read(&ids).map(|(number, hash)| (id_key(period, &hash), value(number))));
        }
        self.unwritten.extend(pairs);
        self.header = header;
        Ok(())
    }

    /// The offset of the record that was last appended with this id, unless that was before `since`.
    pub fn find(&self, hash: &IdHash, since: i64) -> Result<Option<u64>> {
        for &period in self.header.periods.iter().rev().filter(|period| period.last >= since) {
            let key = id_key(period, hash);
            let found = match self.unwritten.get(&key) {
                Some(found) => Some(found.clone()),
                None => self.database.get(self.generation, &key).map_err(Error::internal)?,
            };
            if let Some(mut found) = found {
                let (offset, time) =
                    (found.try_get_u64().map_err(Error::internal)?, found.try_get_i64().map_err(Error::internal)?);
                return Ok((time >= since).then_some(offset));
            }
        }
        Ok(None)
    }

    /// Whether what is in memory proves that [`find`](Self::find) would find nothing.
    pub fn rules_out(&self, hash: &IdHash) -> bool {
        let mut keys = self.header.periods.iter().map(|&period| id_key(period, hash));
        keys.all(|key| !self.unwritten.contains_key(&key) && self.database.rules_out(self.generation, &key))
    }

    fn set_window(&mut self, now: i64, window_ms: i64) {
        (self.kept_from, self.period_ms) =
            (now.saturating_sub(window_ms).saturating_sub(GRACE_MS), (window_ms / 2).max(GRACE_MS));
    }

    fn write(&mut self, header: IdIndex) -> Result<()> {
        let mut pairs = Vec::from_iter(self.unwritten.clone());
        pairs.push((key(HEADER, &[]), header.encode_to_vec().into()));
        self.database.import(self.generation, &pairs).map_err(Error::internal)?;
        (self.written, self.header) = (header.indexed, header);
        self.unwritten.clear();
        Ok(())
    }
}

fn id_key(period: IdPeriod, hash: &IdHash) -> Bytes {
    key(IDS, &[&period.number.to_be_bytes(), hash])
}

#[cfg(test)]
mod tests {
    use cauce_storage::Envelope;

    use super::*;
    use crate::{ids::push_id, partition::Bounds, store::Rocks};

    const HOUR: i64 = 60 * 60 * 1000;

    /// Entry `n` is appended in hour `n`, and has one record, whose offset and id are `n` too.
    fn entry(number: u64) -> Entry {
        let mut ids = Vec::new();
        push_id(&mut ids, 0, &number.to_be_bytes());
        let tags = BatchTags { ids: ids.into(), ..BatchTags::default() }.encode_to_vec().into();
        let (kind, append_time) = (kind::BATCH, number as i64 * HOUR);
        let envelope = Envelope { kind, append_time, offset: number, offset_count: 1, tags, ..Envelope::default() };
        Entry { index: number, term: 1, envelope, payload: Bytes::new() }
    }

    fn hash(number: u64) -> IdHash {
        tags::read(&BatchTags::decode(entry(number).envelope.tags).unwrap().ids).next().unwrap().1
    }

    fn known(index: &Index, since: i64) -> Vec<u64> {
        (1..=10).filter_map(|number| index.find(&hash(number), since).unwrap()).collect()
    }

    #[test]
    fn ids_last_for_their_window_and_those_that_were_not_saved_are_read_again() {
        let folder = tempfile::tempdir().unwrap();
        let database = Arc::new(Database::new(Box::new(Rocks::open(folder.path(), 8 << 20).unwrap())));
        let open = |hour| {
            let mut index = Index::new(database.clone(), Generation { group: 1, number: 0 });
            index.prepare(hour * HOUR, 4 * HOUR).map(|()| index).unwrap()
        };
        let mut index = open(0);
        index.add(&Vec::from_iter((1..=6).map(entry)), 6).unwrap();
        index.save().unwrap();
        index.add(&[entry(7), entry(8)], 8).unwrap();
        assert_eq!(known(&index, 4 * HOUR), [4, 5, 6, 7, 8]);
        assert_eq!(Vec::from_iter((1..=10).filter(|&number| index.rules_out(&hash(number)))), [9, 10]);

        let (mut index, bounds) = (open(6), Bounds { ids_first: 1, ids_last: 8, ..Bounds::default() });
        assert_eq!(known(&index, 0), [1, 2, 3, 4, 5, 6]);
        assert!(matches!(index.next_read(Progress { applied: 8, bounds }, 0), Some(Seek::Index(7))));
        index.add(&Vec::from_iter((7..=10).map(entry)), 10).unwrap();

        // A period is two hours, and goes once its last id is an hour past the window.
        index.prepare(14 * HOUR, 4 * HOUR).unwrap();
        assert_eq!((known(&index, 0), known(&open(14), 0)), (vec![9, 10], vec![9, 10]));
        assert_eq!(database.scan_raw(Vec::new(), usize::MAX).unwrap().len(), 3, "the header and two ids");
    }
}
