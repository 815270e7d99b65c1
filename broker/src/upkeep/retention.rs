//! Decides, on each partition's leader, what has expired or may leave the disks, and when to compact.
//!
//! A decision is an entry in the partition's log. So all replicas agree on it whatever their clocks say, and one that was
//! away carries it out when it catches up.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    internal::{CompactTags, TopicRecord, TrimTags},
    v1::DiskState,
};
use cauce_replication::GroupId;
use cauce_storage::Seek;
use prost::Message;
use tokio::time::sleep;

use super::Local;
use crate::{broker::Broker, kind, partition::Bounds, placement, pools::blocking};

const INTERVAL: Duration = Duration::from_secs(1);
/// A compaction rewrites the whole log, so the next waits this long and a second more for each `COMPACTION_RATE` bytes,
/// unless the log has doubled.
const COMPACTION_REST_MS: i64 = 5000;
const COMPACTION_RATE: u64 = 2 << 20;
/// A topic that makes room on a low disk loses this share of its records at each look.
const DROP_DIVISOR: u64 = 8;

/// What a leader remembers of a partition, so that a quiet one costs no reads.
#[derive(Default)]
struct Notes {
    /// A start, and the append time of the record there.
    oldest: Option<(u64, i64)>,
    /// An end, a share of the topic's size, and the start that those called for.
    sized: Option<(u64, u64, u64)>,
}

pub async fn enforce(broker: Arc<Broker>) {
    let mut notes = BTreeMap::<GroupId, Notes>::new();
    loop {
        sleep(INTERVAL).await;
        let leads = |group| broker.leads(group);
        notes.retain(|&group, _| leads(group));
        let (catalog, mut orders) = (broker.catalog(), Vec::new());
        for topic in catalog.topics.values() {
            let led: Vec<_> = topic.partitions.iter().filter(|placement| leads(placement.group)).collect();
            let share = if led.is_empty() { None } else { share_of_size(&broker, topic).await };
            for placement in led {
                let group = placement.group;
                let Some(local) = Local::of(&broker, group) else { continue };
                // Dropping what has been archived loses nothing.
                let must_drop = (topic.drop_when_full || topic.archive)
                    && broker.directory().fullest(placement::brokers(placement)).0 >= DiskState::Low;
                let (now, kept_from) = (broker.platform.clock.now(), broker.undrained(&catalog, topic.id));
                let partition = Partition { broker: &broker, topic, group, local, now, kept_from };
                let decided = partition.decide(notes.entry(group).or_default(), share, must_drop).await;
                orders.extend(decided.into_iter().map(|order| (topic, group, order)));
            }
        }
        if orders.is_empty() {
            continue;
        }
        // Nothing brings a record back, so none is deleted by settings that may have been changed.
        let Ok(confirmed) = broker.catalog_confirmed().await else { continue };
        for (_, group, (kind, tags)) in
            orders.into_iter().filter(|(topic, ..)| confirmed.topics.get(&topic.id) == Some(topic))
        {
            // It is not waited for. One that is lost is decided on again.
            drop(broker.node.order(group, kind, tags).await);
        }
    }
}

struct Partition<'a> {
    broker: &'a Broker,
    topic: &'a TopicRecord,
    group: GroupId,
    local: Local,
    now: i64,
    /// The offset from which records must stay, whatever the topic says.
    kept_from: Option<u64>,
}

impl Partition<'_> {
    /// Returns the kind and tags of each entry to append. A rule that meets damage calls for nothing, and holds up no other.
    async fn decide(&self, notes: &mut Notes, share: Option<u64>, must_drop: bool) -> Vec<(u8, Bytes)> {
        let Bounds { local_start: start, archived, end, .. } = self.local.progress.bounds;
        if start == end {
            return Vec::new();
        }
        let dropped = if must_drop { start + (end - start).div_ceil(DROP_DIVISOR) } else { 0 };
        let by_time = self.start_by_time(notes).await.unwrap_or(0);
        let due = self.start_by_size(notes, share).await.unwrap_or(0).max(by_time).max(dropped);
        let due = self.kept_from.map_or(due, |kept_from| due.min(kept_from));
        let tags = match self.topic.archive {
            true => TrimTags { local_start: due.min(archived), ..TrimTags::default() },
            false => TrimTags { start: due, ..TrimTags::default() },
        };
        let trim = (tags.start.max(tags.local_start) > start).then(|| (kind::TRIM, tags.encode_to_vec().into()));
        let compact = self.compaction().await.ok().flatten().map(|tags| (kind::COMPACT, tags.encode_to_vec().into()));
        trim.into_iter().chain(compact).collect()
    }

    async fn start_by_time(&self, notes: &mut Notes) -> Result<u64> {
        if self.topic.retention_ms < 0 {
            return Ok(0);
        }
        let (start, kept_from) =
            (self.local.progress.bounds.local_start, self.now.saturating_sub(self.topic.retention_ms));
        if notes.oldest.is_none_or(|(at, _)| at != start) {
            // An oldest record that is damaged beyond repair must expire too.
            let read = self.first(Seek::Offset(start)).await.ok();
            notes.oldest = read.map(|first| (start, first.map_or(i64::MIN, |(_, append_time)| append_time)));
        }
        let is_all_kept = notes.oldest.is_some_and(|(_, oldest)| oldest >= kept_from);
        if is_all_kept { Ok(0) } else { self.offset_at(kept_from).await }
    }

    async fn start_by_size(&self, notes: &mut Notes, share: Option<u64>) -> Result<u64> {
        let (progress, Some(share)) = (self.local.progress, share) else { return Ok(0) };
        // An order takes room too, so answering each one with another would eat a quiet partition.
        let holds = |&(end, then, _): &(u64, u64, u64)| end == progress.bounds.end && share.abs_diff(then) <= then / 16;
        if let Some((.., start)) = notes.sized.filter(holds) {
            return Ok(start);
        }
        let (reader, group) = (self.broker.reader.clone(), self.group);
        let find = move || reader.offset_keeping(group, share, progress.applied + 1).map_err(Error::internal);
        let start = blocking(find).await?;
        self.local.replica.progress()?;
        notes.sized = Some((progress.bounds.end, share, start));
        Ok(start)
    }

    async fn compaction(&self) -> Result<Option<CompactTags>> {
        let (bounds @ Bounds { compaction: last, cleaning, .. }, bytes) =
            (self.local.progress.bounds, self.local.extent.bytes);
        let tombstones_before = self.now.saturating_sub(self.topic.tombstone_retention_ms);
        let has_waste = bounds.start > last.start || cleaning.tombstone_oldest.is_some_and(|at| at < tombstones_before);
        let rest_ms =
            COMPACTION_REST_MS + if bytes < 2 * cleaning.bytes { 1000 * bytes / COMPACTION_RATE } else { 0 } as i64;
        let is_rested = self.now.abs_diff(last.append_time) >= rest_ms as u64;
        if !self.topic.compact || bounds.is_dirty() || !is_rested || !(has_waste || bounds.end > last.end) {
            return Ok(None);
        }
        let end = self.offset_at(self.now.saturating_sub(self.topic.compaction_lag_ms)).await?;
        let ids_from = self.now.saturating_sub(self.topic.id_window_ms);
        Ok((has_waste || end > last.end).then_some(CompactTags {
            tombstones_before,
            start: bounds.start,
            end,
            ids_from,
        }))
    }

    /// Of the first record that was appended at `time` or later, or else the end.
    async fn offset_at(&self, time: i64) -> Result<u64> {
        Ok(self.first(Seek::AppendTime(time)).await?.map_or(self.local.progress.bounds.end, |(offset, _)| offset))
    }

    /// The offset and append time of a batch.
    async fn first(&self, seek: Seek) -> Result<Option<(u64, i64)>> {
        let found = self.broker.read_batches(self.group, &self.local.replica, self.local.progress, seek, 1).await?;
        Ok(found.first().map(|entry| (entry.envelope.offset, entry.envelope.append_time)))
    }
}

/// The most that any one partition may keep, if the topic is over its size.
async fn share_of_size(broker: &Broker, topic: &TopicRecord) -> Option<u64> {
    let limit = u64::try_from(topic.retention_bytes).ok()?;
    // One that has no answer counts as empty, which errs toward keeping records.
    let sizes = broker.sizes(&Vec::from_iter(&topic.partitions)).await;
    level(sizes.values().map(|size| size.bytes).collect(), limit)
}

/// The size to which the largest must be cut for all to fit `limit`, unless they fit as they are.
fn level(mut sizes: Vec<u64>, mut limit: u64) -> Option<u64> {
    sizes.sort_unstable();
    for (left, size) in (1..=sizes.len() as u64).rev().zip(sizes) {
        if size > limit / left {
            return Some(limit / left);
        }
        limit -= size;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::level;

    #[test]
    fn small_partitions_leave_their_share_to_large_ones() {
        assert_eq!(level(vec![30, 30, 40], 100), None);
        assert_eq!(level(vec![50, 50, 50], 90), Some(30));
        assert_eq!(level(vec![500, 10, 0, 60], 100), Some(45));
        assert_eq!(level(vec![500, 10, 0], 100), Some(90));
    }
}
