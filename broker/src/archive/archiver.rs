//! On a partition's leader: uploads its records, and expires and deletes its objects.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use cauce_proto::{
    Error, Result,
    internal::{Nothing, TopicRecord, TrimTags, command::Kind},
    v1::DiskState,
};
use cauce_replication::GroupId;
use cauce_storage::Seek;
use prost::Message;
use tokio::{
    sync::Semaphore,
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep, timeout},
};

use super::{object::Builder, silence};
use crate::{
    broker::{Broker, PATIENCE},
    kind,
    ledger::Place,
    partition::Bounds,
    placement,
    records::check_gaps,
    upkeep::Local,
};

const INTERVAL: Duration = Duration::from_secs(1);
const UPLOADS_MAX: usize = 4;
const OBJECT_BLOCKS_MAX: usize = 64;
/// On a disk that is low, records wait no longer than this. Without any wait each batch would become an object.
const HASTY_INTERVAL_MS: i64 = 5000;
/// Work that takes this long is shown as a stall, and after the second it is begun again.
const STALL_TIME: Duration = Duration::from_secs(10);
const STEP_TIME_MAX: Duration = Duration::from_secs(300);
/// Expiry lists a partition's objects, so it looks only once in this share of the archive's retention.
const EXPIRY_DIVISOR: u32 = 100;
const EXPIRY_INTERVAL_MIN: Duration = Duration::from_secs(5);

struct Archiver {
    broker: Arc<Broker>,
    uploads: Arc<Semaphore>,
    group: GroupId,
    place: Place,
    /// The first offset that is not archived, and when its record was appended.
    oldest: Option<(u64, i64)>,
    expired_at: Option<Instant>,
    /// No object ends at or before this.
    purged: u64,
}

/// Keeps an archiver for each partition that needs one here, for as long as it is polled.
pub async fn supervise(broker: Arc<Broker>) {
    let uploads = Arc::new(Semaphore::new(UPLOADS_MAX));
    let (mut jobs, mut running) = (JoinSet::new(), BTreeMap::<GroupId, AbortHandle>::new());
    loop {
        sleep(INTERVAL).await;
        let (catalog, mut led) = (broker.catalog(), BTreeMap::new());
        for topic in catalog.topics.values().filter(|topic| topic.was_archived) {
            let partitions = (0..).zip(&topic.partitions).map(|(number, it)| (it.group, (topic.id, number)));
            led.extend(partitions.filter(|&(group, _)| broker.leads(group)));
        }
        running.extract_if(.., |group, _| !led.contains_key(group)).for_each(|(_, job)| job.abort());
        broker.archive.stalls.lock().retain(|group, _| led.contains_key(group));
        while jobs.try_join_next().is_some() {}
        for (&group, &place) in &led {
            running.entry(group).or_insert_with(|| {
                let (broker, uploads) = (broker.clone(), uploads.clone());
                jobs.spawn(Archiver { broker, uploads, group, place, oldest: None, expired_at: None, purged: 0 }.run())
            });
        }
        let is_behind = |&group: &GroupId| {
            let backlog = |bounds: Bounds| broker.reader.bytes_from(group, bounds.unarchived()) as usize;
            broker.archive.stalls.lock().contains_key(&group)
                || broker.local_bounds(group).map_or(0, backlog) > 2 * object_bytes(&broker)
        };
        *broker.directory().unarchived.write() = led.into_keys().filter(is_behind).collect();
    }
}

fn object_bytes(broker: &Broker) -> usize {
    let tuning = &broker.platform.tuning;
    (tuning.budget.uploads / UPLOADS_MAX).min(OBJECT_BLOCKS_MAX * tuning.chunk_bytes)
}

impl Archiver {
    async fn run(mut self) {
        let (broker, group) = (self.broker.clone(), self.group);
        let stall = |error: Error| {
            if broker.archive.stalls.lock().insert(group, error.to_string()).is_none() {
                tracing::warn!(group, %error, "a partition cannot be archived for now");
            }
        };
        loop {
            let mut step = pin!(timeout(STEP_TIME_MAX, self.step()));
            let stepped = match timeout(STALL_TIME, &mut step).await {
                Ok(stepped) => stepped,
                Err(_) => {
                    stall(silence(STALL_TIME));
                    step.await
                }
            };
            let stepped = stepped.unwrap_or_else(|_| Err(silence(STEP_TIME_MAX)));
            match stepped.clone() {
                Ok(_) => drop(broker.archive.stalls.lock().remove(&group)),
                Err(error) if broker.leads(group) => stall(error),
                Err(_) => {}
            }
            if stepped != Ok(true) {
                sleep(INTERVAL).await;
            }
        }
    }

    /// Returns whether it has uploaded a full object, so that more may be waiting.
    async fn step(&mut self) -> Result<bool> {
        let catalog = self.broker.catalog();
        let (Some(topic), Some(local)) = (catalog.topics.get(&self.place.0), Local::of(&self.broker, self.group))
        else {
            return Ok(false);
        };
        let is_full = topic.archive && self.is_due(topic, &local).await? && self.upload().await?;
        self.expire(topic, local.progress.bounds).await?;
        self.purge(local.progress.bounds.start).await?;
        Ok(is_full)
    }

    async fn is_due(&mut self, topic: &TopicRecord, Local { replica, progress, extent }: &Local) -> Result<bool> {
        let (broker, from) = (&self.broker, progress.bounds.unarchived());
        if from == progress.bounds.end {
            return Ok(false);
        }
        let brokers = placement::brokers(&topic.partitions[self.place.1 as usize]);
        if extent.offset_unsealed.is_none_or(|first| from < first)
            || broker.reader.bytes_from(self.group, from) >= object_bytes(broker) as u64
        {
            return Ok(true);
        }
        if self.oldest.is_none_or(|(offset, _)| offset != from) {
            let first = broker.read_batches(self.group, replica, *progress, Seek::Offset(from), 1).await?;
            self.oldest = Some((from, first.first().map_or(0, |entry| entry.envelope.append_time)));
        }
        let wait_max =
            if broker.directory().fullest(brokers).0 >= DiskState::Low { HASTY_INTERVAL_MS } else { i64::MAX };
        let appended_by = broker.platform.clock.now().saturating_sub(topic.archive_interval_ms.min(wait_max));
        Ok(self.oldest.is_some_and(|(_, append_time)| append_time <= appended_by))
    }

    async fn upload(&self) -> Result<bool> {
        let (broker, archive, _turn) = (&self.broker, &self.broker.archive, self.uploads.acquire().await);
        if broker.catalog().cluster.archive_marker == 0 {
            broker.routine(Kind::OpenArchive(Nothing {})).await?;
        }
        archive.check_marker(broker.catalog().cluster.archive_marker).await?;

        let Local { replica, progress, .. } = Local::of(broker, self.group).ok_or(Error::not_leader(None))?;
        let (bounds, chunk_bytes) = (progress.bounds, broker.platform.tuning.chunk_bytes);
        let mut builder = Builder::new(bounds.unarchived(), chunk_bytes);
        while builder.end() < bounds.end && builder.bytes < object_bytes(broker) {
            let from = builder.end();
            let entries = broker.read_batches(self.group, &replica, progress, Seek::Offset(from), chunk_bytes).await?;
            if replica.progress()?.bounds.local_start > from {
                return Ok(false);
            }
            check_gaps(&entries, from..bounds.end, bounds.compaction.end)?;
            if entries.is_empty() {
                builder.reach(bounds.end);
            }
            entries.into_iter().for_each(|entry| builder.push(entry));
        }
        let (is_full, (object, parts)) = (builder.bytes >= object_bytes(broker), builder.finish());
        if object.start < object.end {
            archive.objects.put(archive.name(self.place, &object), parts).await?;
            self.order(TrimTags { archived: object.end, ..TrimTags::default() }).await?;
        }
        Ok(is_full)
    }

    /// Whole objects expire, and only with what has left the disks.
    async fn expire(&mut self, topic: &Arc<TopicRecord>, Bounds { start, local_start, .. }: Bounds) -> Result<()> {
        let Ok(retention) = u64::try_from(topic.archive_retention_ms).map(Duration::from_millis) else { return Ok(()) };
        let interval = EXPIRY_INTERVAL_MIN.max(retention / EXPIRY_DIVISOR);
        if start == local_start || self.expired_at.is_some_and(|at| at.elapsed() < interval) {
            return Ok(());
        }
        let (listing, now) = (self.broker.archive.list(self.place, start).await?, self.broker.platform.clock.now());
        let kept_from = now.saturating_sub(topic.archive_retention_ms);
        let last = listing.iter().take_while(|object| object.append_time_max < kept_from).last();
        // Nothing brings a record back, so none is deleted by settings that may have been changed.
        if let Some(last) = last
            && self.broker.catalog_confirmed().await?.topics.get(&topic.id) == Some(topic)
        {
            self.order(TrimTags { start: last.end.min(local_start), ..TrimTags::default() }).await?;
        }
        // The next page may have expired too.
        self.expired_at = (last.is_none() || last != listing.last()).then(Instant::now);
        Ok(())
    }

    /// `start` is committed, so no reader will ask for what lies before it.
    async fn purge(&mut self, start: u64) -> Result<()> {
        let archive = &self.broker.archive;
        if start > self.purged && self.broker.catalog().cluster.archive_marker != 0 {
            let listing = archive.list(self.place, 0).await?;
            let expired = listing.iter().take_while(|object| object.end <= start);
            archive.objects.delete(expired.map(|object| archive.name(self.place, object)).collect()).await?;
            if listing.last().is_none_or(|object| object.end > start) {
                self.purged = start;
            }
        }
        Ok(())
    }

    async fn order(&self, tags: TrimTags) -> Result<()> {
        let order = self.broker.node.order(self.group, kind::TRIM, tags.encode_to_vec().into()).await;
        timeout(PATIENCE, order).await.map_err(Error::unavailable)?.map(drop)
    }
}
