//! Finding an offset in a partition, and deleting the records before one. The topic has each partition that is named.

use std::{ops::Range, sync::Arc};

use cauce_proto::{
    Error, Reason, Result,
    internal::{Deed, TopicRecord, TrimTags},
    v1::{FetchRequest, fetch_request::From},
};
use cauce_record::Batch;
use cauce_replication::GroupId;
use futures_util::future::join_all;
use prost::Message;
use tokio::time::timeout;

use crate::{
    broker::{Broker, PATIENCE},
    kind,
    partition::Bounds,
};

pub struct FindOffset {
    pub topic: Arc<TopicRecord>,
    pub partition: u32,
    pub sought: Sought,
}

#[derive(Clone, Copy)]
pub enum Sought {
    Start,
    End,
    /// The first record with this timestamp or a later one.
    Time(i64),
    GreatestTime,
    /// Where the first batch that was written under a later leader epoch begins, or else the end.
    EpochEnd(u32),
}

#[derive(Clone, Copy)]
pub struct Found {
    pub offset: u64,
    /// Of a record that was sought by time.
    pub timestamp: Option<i64>,
}

/// Of partitions that this broker leads. The answer has each one's new start.
pub struct DeleteRecords {
    pub topic: Arc<TopicRecord>,
    /// Each partition with the first offset to keep, or `None` for its end.
    pub cuts: Vec<(u32, Option<u64>)>,
}

impl Broker {
    pub async fn find_offset(&self, FindOffset { topic, partition, sought }: FindOffset) -> Result<Option<Found>> {
        let group = topic.partitions[partition as usize].group;
        let offset = match sought {
            Sought::Start => self.confirmed_bounds(group).await?.start,
            Sought::End => self.confirmed_bounds(group).await?.end,
            Sought::Time(time) => return self.first_since(group, time).await,
            Sought::GreatestTime => return self.latest_by_time(group).await,
            Sought::EpochEnd(epoch) => self.epoch_end(group, epoch).await?,
        };
        Ok(Some(Found { offset, timestamp: None }))
    }

    pub async fn delete_records(&self, deed: &Deed, request: DeleteRecords) -> Result<Vec<Result<u64>>> {
        let DeleteRecords { topic, cuts } = request;
        if topic.compact && topic.retention_ms < 0 && topic.retention_bytes < 0 {
            return Err(Error::invalid(format_args!("topic {} keeps each key's latest record for ever", topic.name)));
        }
        if self
            .undrained(&self.catalog(), topic.id)
            .is_some_and(|from| cuts.iter().any(|(_, start)| start.is_none_or(|it| it > from)))
        {
            return Err(Error::invalid(
                "those dead letters may not be in the bucket for evidence yet: name an earlier offset",
            ));
        }
        let plan = |(partition, start): (u32, _)| self.plan_cut(topic.partitions[partition as usize].group, start);
        let plans = join_all(cuts.into_iter().map(plan)).await;
        if plans.iter().flatten().any(|(_, doomed)| !doomed.is_empty()) {
            self.announce(deed).await?;
        }
        Ok(join_all(plans.into_iter().map(|plan| async { self.cut(plan?).await })).await)
    }

    /// Returns the offsets to delete, which end at the new start.
    async fn plan_cut(&self, group: GroupId, wanted: Option<u64>) -> Result<(GroupId, Range<u64>)> {
        let Bounds { start, end, .. } = self.confirmed_bounds(group).await?;
        match wanted.unwrap_or(end) {
            wanted if wanted <= end => Ok((group, start..wanted.max(start))),
            _ => Err(Error::new(Reason::OffsetOutOfRange, format_args!("the partition ends at {end}"))),
        }
    }

    async fn cut(&self, (group, doomed): (GroupId, Range<u64>)) -> Result<u64> {
        if !doomed.is_empty() {
            let order = self
                .node
                .order(group, kind::TRIM, TrimTags { start: doomed.end, ..Default::default() }.encode_to_vec().into())
                .await;
            timeout(PATIENCE, order).await.map_err(|late| Error::new(Reason::OutcomeUnknown, late))??;
        }
        Ok(doomed.end)
    }

    async fn confirmed_bounds(&self, group: GroupId) -> Result<Bounds> {
        let replica = self.directory().sound_replica(group)?;
        self.node.confirm(group).await?;
        Ok(replica.progress()?.bounds)
    }

    async fn first_since(&self, group: GroupId, time: i64) -> Result<Option<Found>> {
        let request = FetchRequest { from: Some(From::Timestamp(time)), bytes_max: 1, ..FetchRequest::default() };
        // The fetch may start at the end, and then read a record that has only just arrived.
        let record = self.fetch_from(group, &request).await?.records.into_iter().find(|it| it.timestamp >= Some(time));
        Ok(record.map(|record| Found { offset: record.offset, timestamp: record.timestamp }))
    }

    /// The index has no place for the greatest timestamp of what has not expired, so this bisects time.
    async fn latest_by_time(&self, group: GroupId) -> Result<Option<Found>> {
        let (mut best, mut low, mut high) = (None, 0_i128, i128::from(i64::MAX));
        while low <= high {
            let middle = low.midpoint(high);
            match self.first_since(group, middle as i64).await? {
                Some(found) => (best, low) = (Some(found), found.timestamp.map_or(middle, i128::from) + 1),
                None => high = middle - 1,
            }
        }
        Ok(best)
    }

    /// Epochs never fall along a log, so this bisects it.
    async fn epoch_end(&self, group: GroupId, epoch: u32) -> Result<u64> {
        let Bounds { start: mut low, end, .. } = self.confirmed_bounds(group).await?;
        let (mut high, mut found) = (end, end);
        while low < high {
            let middle = low.midpoint(high);
            let from = Some(From::Offset(middle));
            let request = FetchRequest { from, bytes_max: 1, encoded: true, skip_expired: true, ..Default::default() };
            let first = self.fetch_from(group, &request).await?.batches.into_iter().next();
            match first.map(Batch::parse).transpose().map_err(Error::internal)? {
                Some(batch) if batch.leader_epoch() <= epoch => {
                    low = batch.base_offset() + u64::from(batch.offset_count());
                }
                Some(batch) => (high, found) = (middle.min(batch.base_offset()), found.min(batch.base_offset())),
                None => high = middle,
            }
        }
        Ok(found)
    }
}
