//! Carries out the compactions that partitions' leaders have ordered: one small partition at a time, and beside it one large.
//!
//! What remains depends only on the latest order, so replicas agree however many they missed. Segments are rewritten oldest
//! first, so that a crash never leaves a value whose tombstone has gone.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    internal::{BatchTags, Cleaning, Compaction},
    v1::DiskState,
};
use cauce_record::Batch;
use cauce_replication::GroupId;
use cauce_storage::{Entry, Envelope, Rewrite, Seek};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::sleep;

use super::Local;
use crate::{broker::Broker, kind, pools::blocking, reserve};

const INTERVAL: Duration = Duration::from_secs(1);
/// Neighbouring segments are merged up to this many chunks. A partition that has no more is small.
const RUN_CHUNKS: u64 = 64;

pub async fn clean(broker: Arc<Broker>) {
    let under_way = Mutex::default();
    tokio::join!(clean_those(&broker, true, &under_way), clean_those(&broker, false, &under_way));
}

async fn clean_those(broker: &Arc<Broker>, are_small: bool, under_way: &Mutex<BTreeSet<GroupId>>) {
    let is_small = |local: &Local| local.extent.bytes <= RUN_CHUNKS * broker.platform.tuning.chunk_bytes as u64;
    loop {
        sleep(INTERVAL).await;
        for role in broker.catalog().roles() {
            let group = role.placement().group;
            if !broker.directory().has_bounds(group, |bounds| bounds.is_dirty()) {
                continue;
            }
            let Some(local) = Local::of(broker, group).filter(is_ready) else { continue };
            if is_small(&local) != are_small || !under_way.lock().insert(group) {
                continue;
            }
            let job =
                Arc::new(Job { broker: broker.clone(), group, compaction: local.progress.bounds.compaction, local });
            match job.run().await {
                Err(error) if !error.is_retryable() => tracing::warn!(%error, "cannot compact {role} for now"),
                _ => {}
            }
            under_way.lock().remove(&group);
        }
    }
}

/// The janitor seals the segments and raises the floor.
fn is_ready(Local { progress, extent, .. }: &Local) -> bool {
    let Compaction { index, end, .. } = progress.bounds.compaction;
    progress.bounds.is_dirty() && extent.floor >= index && extent.offset_unsealed.is_none_or(|first| first >= end)
}

struct Job {
    broker: Arc<Broker>,
    group: GroupId,
    compaction: Compaction,
    local: Local,
}

/// As many of the records that have not been compacted yet as memory has room for.
struct Pass {
    /// Each key's latest offset among them, sorted by the key's hash.
    latest: Vec<(KeyHash, u64)>,
    /// The offset after them.
    end: u64,
    /// No entry from here on holds any of them, or an earlier one.
    index_end: u64,
}

/// Half a SHA-256, so that nobody can make a key that supersedes another's record.
type KeyHash = [u8; 16];

impl Job {
    async fn run(self: Arc<Self>) -> Result<()> {
        let (bounds, Compaction { index, end, .. }) = (self.local.progress.bounds, self.compaction);
        let mut cleaning = Cleaning { index, end: bounds.cleaning.end, ..Cleaning::default() };
        loop {
            self.check_loans().await?;
            let job = self.clone();
            let pass = Arc::new(blocking(move || job.survey(cleaning.end)).await?);
            (cleaning.end, cleaning.tombstone_oldest) = (pass.end, self.rewrite_all(&pass).await?);
            if cleaning.end >= end {
                break;
            }
        }
        cleaning.bytes = self.broker.reader.extent(self.group).unwrap_or_default().bytes;
        let (group, generation) = (self.group, self.local.extent.generation);
        self.broker.node.visit(move |node| node.note_cleaning(group, generation, cleaning)).await
    }

    /// Blocks.
    fn survey(&self, from: u64) -> Result<Pass> {
        let capacity = self.broker.platform.tuning.budget.compaction / 2 / size_of::<(KeyHash, u64)>();
        let mut pass =
            Pass { latest: Vec::with_capacity(capacity), end: self.compaction.end, index_end: self.compaction.index };
        let mut seek = Seek::Offset(from);
        'entries: while let entries @ [.., last] = &self.read(seek, self.compaction.index)?[..] {
            for entry in entries.iter().filter(|entry| entry.envelope.kind == kind::BATCH) {
                for record in
                    Batch::parse(entry.payload.clone()).and_then(|batch| batch.records()).map_err(Error::internal)?
                {
                    let (offset, record) = record.map_err(Error::internal)?;
                    if offset >= self.compaction.end || (pass.latest.len() == capacity && !pass.make_room()) {
                        let has_begun = offset > entry.envelope.offset;
                        (pass.end, pass.index_end) = (offset.min(pass.end), entry.index + u64::from(has_begun));
                        break 'entries;
                    }
                    pass.latest.extend(record.key.filter(|_| offset >= from).map(|key| (hash(&key), offset)));
                }
            }
            seek = Seek::Index(last.index + 1);
        }
        pass.make_room();
        Ok(pass)
    }

    /// Returns the append time of the oldest tombstone that stays.
    async fn rewrite_all(self: &Arc<Self>, pass: &Arc<Pass>) -> Result<Option<i64>> {
        let (mut index, mut tombstone_oldest) = (0, None);
        loop {
            self.check_loans().await?;
            let (job, pass) = (self.clone(), pass.clone());
            let Some((rewrite, oldest)) = blocking(move || job.rewrite(index, &pass)).await? else { break };
            (index, tombstone_oldest) = (rewrite.indexes().end, oldest.into_iter().chain(tombstone_oldest).min());
            // A borrower that has read a value must still find its tombstone.
            let gate = self.broker.loans.gate().await;
            if gate.is_lent(self.group) || !blocking(move || rewrite.commit().map_err(Error::internal)).await? {
                return Err(Error::unavailable("the log is being lent or trimmed"));
            }
        }
        self.local.replica.progress()?;
        let is_done = |extent: cauce_storage::Extent| {
            index.max(extent.discarded + 1) >= pass.index_end.min(self.local.extent.sealed + 1)
        };
        match self.broker.reader.extent(self.group).is_some_and(is_done) {
            true => Ok(tombstone_oldest),
            false => Err(Error::unavailable("a segment is not committed yet")),
        }
    }

    /// Writes what is to remain of the segments from the one that holds `index`. Blocks.
    fn rewrite(&self, index: u64, pass: &Pass) -> Result<Option<(Rewrite, Option<i64>)>> {
        self.check_room()?;
        let bytes_max = RUN_CHUNKS * self.broker.platform.tuning.chunk_bytes as u64;
        let rewrite =
            self.broker.reader.rewrite(self.group, index, pass.index_end, bytes_max).map_err(Error::internal)?;
        let Some(mut rewrite) = rewrite else { return Ok(None) };
        // It may use a part of the reserve, since it is about to give back more.
        let (spare, reserve) = reserve::spare(&self.broker.platform);
        if rewrite.bytes() > spare.max(reserve / 4) {
            return Err(Error::unavailable("the disk has no room for a segment's rewrite"));
        }
        let (mut indexes, mut tombstone_oldest) = (rewrite.indexes(), None);
        while let entries @ [.., last] = &self.read(Seek::Index(indexes.start), indexes.end)?[..] {
            for entry in entries {
                if let Some(kept) = self.sift(entry.clone(), pass, &mut tombstone_oldest).map_err(Error::internal)? {
                    rewrite.push(kept).map_err(Error::internal)?;
                }
            }
            self.check_room()?;
            indexes.start = last.index + 1;
        }
        Ok(Some((rewrite, tombstone_oldest)))
    }

    /// What is to remain of one entry.
    fn sift(
        &self,
        mut entry: Entry,
        pass: &Pass,
        tombstone_oldest: &mut Option<i64>,
    ) -> Result<Option<Entry>, cauce_record::Error> {
        let (Compaction { index, start, tombstones_before, .. }, envelope) = (self.compaction, &mut entry.envelope);
        if entry.index > index || (envelope.kind == kind::BATCH && envelope.offset >= pass.end) {
            return Ok(Some(entry));
        } else if envelope.kind != kind::BATCH {
            return Ok(self.ids_of(entry));
        }
        let keep = |offset, key: Option<&[u8]>, value: Option<&[u8]>| {
            // A record without a key is from before the topic was compacted.
            let Some(key) = key.filter(|_| offset < pass.end) else { return offset >= start };
            let stays = offset >= start && !pass.supersedes(key, offset);
            if stays && value.is_none() {
                if envelope.append_time < tombstones_before {
                    return false;
                }
                *tombstone_oldest = tombstone_oldest.iter().copied().chain([envelope.append_time]).min();
            }
            stays
        };
        let Some(batch) = Batch::parse(entry.payload.clone())?.retain(keep)? else { return Ok(self.ids_of(entry)) };
        (envelope.time_max, entry.payload) = (batch.timestamp_max(), batch.bytes().clone());
        Ok(Some(entry))
    }

    /// Ids outlive their records, or an old value that was sent again would supersede the latest.
    fn ids_of(&self, entry: Entry) -> Option<Entry> {
        let Envelope { kind: kind::BATCH | kind::TAGS, append_time, ref tags, .. } = entry.envelope else {
            return None;
        };
        let stays = append_time >= self.compaction.ids_from
            && BatchTags::decode(tags.clone()).is_ok_and(|tags| !tags.ids.is_empty());
        stays.then(|| Entry {
            envelope: Envelope { kind: kind::TAGS, offset_count: 0, ..entry.envelope },
            payload: Bytes::new(),
            ..entry
        })
    }

    /// Blocks.
    fn read(&self, seek: Seek, index_end: u64) -> Result<Vec<Entry>> {
        let read = self.broker.reader.read(self.group, seek, index_end, self.broker.platform.tuning.chunk_bytes);
        // Until the replica has been stopped, the log is still its own.
        self.local.replica.progress()?;
        read.map_err(|error| self.broker.directory().suspect(self.group, seek, &error))
    }

    fn check_room(&self) -> Result<()> {
        match self.broker.directory().fullest([self.broker.id]).0 {
            DiskState::Exhausted => Err(Error::unavailable("the disk is full")),
            _ => Ok(()),
        }
    }

    /// Spares work that could not be committed.
    async fn check_loans(&self) -> Result<()> {
        match self.broker.loans.gate().await.is_lent(self.group) {
            true => Err(Error::unavailable("the log is being lent")),
            false => Ok(()),
        }
    }
}

impl Pass {
    /// Keeps only each key's latest offset. Returns whether that has made enough room to be worth going on.
    fn make_room(&mut self) -> bool {
        let before = self.latest.len();
        self.latest.sort_unstable_by_key(|&(key, offset)| (key, std::cmp::Reverse(offset)));
        self.latest.dedup_by_key(|(key, _)| *key);
        self.latest.len() < before - before / 8
    }

    fn supersedes(&self, key: &[u8], offset: u64) -> bool {
        self.latest.binary_search_by_key(&hash(key), |&(key, _)| key).is_ok_and(|found| self.latest[found].1 > offset)
    }
}

fn hash(key: &[u8]) -> KeyHash {
    *digest(&SHA256, key).as_ref().first_chunk().expect("a SHA-256 has 32 bytes")
}
