//! How much disk a load needs, and when the disks will be full.

use cauce_proto::{
    Error, Result,
    v1::{CapacityPlan, PlanCapacityRequest},
};
use cauce_record::{
    BatchBuilder, Record,
    limits::{BATCH_BYTES_MAX, RECORD_BYTES_MAX},
};
use cauce_storage::{Envelope, INDEX_SHARE};

use crate::{
    controller::{BROKERS_MAX, PARTITIONS_MAX, REPLICAS_DEFAULT, RETENTION_MS_DEFAULT, bounded},
    upkeep::SEGMENTS_PER_RETENTION,
};

const TOPICS_MAX: u32 = 100_000;
/// What one partition is given at most: under half of what one task of the velocity rule handles, so that it can catch up.
const PARTITION_RECORD_RATE: u64 = 20_000;
const PARTITION_BYTE_RATE: u64 = 10 << 20;
/// A batch's tags name its producer and sequence.
const TAGS_BYTES: usize = 40;
const DAY_SECONDS: f64 = 86_400.0;

/// Data that grows on the disks at a steady rate, until retention takes as much away.
#[derive(Clone, Copy)]
pub struct Growth {
    /// Each second, over all replicas.
    pub byte_rate: f64,
    /// It may be infinite.
    pub bytes_max: f64,
}

/// Without an outlook. Its partitions spread evenly over that many brokers.
pub fn plan_capacity(request: &PlanCapacityRequest, brokers: u32) -> Result<CapacityPlan> {
    let topics = bounded("the number of topics", request.topics, 1, 1, TOPICS_MAX)?;
    let replicas = bounded("the number of replicas", request.replicas, REPLICAS_DEFAULT, 1, BROKERS_MAX as u32)?;
    let record_bytes = bounded("a record's size", request.record_bytes, 1024, 1, RECORD_BYTES_MAX as u32)?;
    let batch_records = bounded("the number of records in a batch", request.batch_records, 1, 1, 100_000)?;
    let too_much = || Error::invalid("that comes to over 16 EiB: check the units of the rate and the retention");

    let each = u128::from(request.byte_rate) * u128::from(request.retention_ms.unwrap_or(RETENTION_MS_DEFAULT as u64));
    let raw_bytes = u64::try_from(each.div_ceil(1000))
        .ok()
        .and_then(|each| each.checked_mul(topics.into()))
        .ok_or_else(too_much)?;
    let replicated_bytes = raw_bytes.checked_mul(replicas.into()).ok_or_else(too_much)?;
    let overhead = overhead(record_bytes as usize, batch_records as usize);
    let needed = request.byte_rate.div_ceil(PARTITION_BYTE_RATE.min(PARTITION_RECORD_RATE * u64::from(record_bytes)));
    Ok(CapacityPlan {
        raw_bytes,
        replicated_bytes,
        overhead,
        disk_bytes: (replicated_bytes as f64 * (1.0 + overhead)).ceil() as u64,
        partitions: needed.max(1).next_multiple_of(brokers.max(1).into()).min(PARTITIONS_MAX.into()) as u32,
        outlook: None,
    })
}

/// How long it takes until they have together grown by `spare_bytes`, if they ever do.
pub fn days_left(spare_bytes: u64, growths: &[Growth]) -> Option<f64> {
    let mut growths = Vec::from_iter(growths.iter().filter(|it| it.byte_rate > 0.0));
    growths.sort_by(|a, b| (a.bytes_max / a.byte_rate).total_cmp(&(b.bytes_max / b.byte_rate)));
    let (mut spare, mut byte_rate) = (spare_bytes as f64, growths.iter().map(|it| it.byte_rate).sum::<f64>());
    for growth in growths {
        let seconds = spare / byte_rate;
        if seconds < growth.bytes_max / growth.byte_rate {
            return Some(seconds / DAY_SECONDS);
        }
        (spare, byte_rate) = (spare - growth.bytes_max, byte_rate - growth.byte_rate);
    }
    (spare_bytes == 0).then_some(0.0)
}

/// What the disk holds for each byte of entries that has not expired.
pub fn disk_share() -> f64 {
    (1.0 + INDEX_SHARE) * (1.0 + 1.0 / f64::from(SEGMENTS_PER_RETENTION))
}

/// Measured on such a batch, as the brokers would store it.
fn overhead(record_bytes: usize, batch_records: usize) -> f64 {
    let (mut batch, record) =
        (BatchBuilder::default(), Record::new(vec![0; record_bytes]).with_key("").with_timestamp(0));
    (0..batch_records.min(BATCH_BYTES_MAX / record_bytes)).for_each(|_| batch.push(&record));
    let (raw, envelope) =
        (batch.count() as usize * record_bytes, Envelope { tags: vec![0; TAGS_BYTES].into(), ..Envelope::default() });
    envelope.frame_size(batch.finish(Default::default()).bytes()) as f64 * disk_share() / raw as f64 - 1.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_stops_counting_once_its_retention_is_full() {
        let daily = |bytes: f64, bytes_max| Growth { byte_rate: bytes / DAY_SECONDS, bytes_max };
        let days = |spare, growths: &[Growth]| days_left(spare, growths).map(f64::round);
        assert_eq!(days(100, &[daily(10.0, 70.0), daily(0.0, f64::INFINITY)]), None);
        assert_eq!(days(100, &[daily(10.0, 70.0), daily(10.0, 70.0)]), Some(5.0));
        assert_eq!(days(100, &[daily(1.0, f64::INFINITY), daily(10.0, 70.0)]), Some(30.0));
        assert_eq!(days(0, &[]), Some(0.0));
    }

    #[test]
    fn partitions_follow_records_or_bytes_and_spread_evenly() {
        let partitions = |byte_rate, record_bytes| {
            let request = PlanCapacityRequest { byte_rate, record_bytes: Some(record_bytes), ..Default::default() };
            plan_capacity(&request, 3).map(|plan| plan.partitions).ok()
        };
        assert_eq!(
            [partitions(0, 100), partitions(14_000_000, 100), partitions(100 << 20, 4096)],
            [3, 9, 12].map(Some)
        );
        assert_eq!(partitions(u64::MAX, 1), None);
    }
}
