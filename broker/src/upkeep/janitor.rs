//! Gives up the parts of this broker's logs that nothing needs: what retention has expired, and what RocksDB has flushed.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cauce_proto::{
    internal::{Placement, TopicRecord},
    v1::DiskState,
};
use cauce_replication::GroupId;
use tokio::time::{Instant, sleep};

use super::Local;
use crate::{
    broker::Broker,
    catalog::{Catalog, Role},
    node::{Cause, Tidying},
    placement,
};

const INTERVAL: Duration = Duration::from_secs(1);
/// Only whole segments are deleted. So one is closed once it spans this share of the retention's time or size.
pub const AGE_DIVISOR: u32 = 100;
const AGE_MIN: Duration = Duration::from_secs(5);
const SIZE_DIVISOR: u64 = 8;
/// While one of a Store's brokers is away, its log grows to this many segments before that one must fetch the whole state.
const STORE_SEGMENTS_HELD_MAX: u64 = 16;

pub async fn sweep(broker: Arc<Broker>) {
    // The first offset of each partition's open segment, and since when it has been.
    let mut opened = BTreeMap::<GroupId, (u64, Instant)>::new();
    loop {
        sleep(INTERVAL).await;
        let (catalog, disk) = (broker.catalog(), broker.directory().fullest([broker.id]).0);
        let hasty = disk >= DiskState::Low;
        follow_starts(&broker, &catalog, disk).await;
        opened.retain(|&group, _| catalog.role(group).is_some());

        let gate = broker.loans.gate().await;
        let mut tidyings = Vec::new();
        for role in catalog.roles() {
            let group = role.placement().group;
            let Some(local) = Local::of(&broker, group) else { continue };
            let tidying = match role {
                Role::Partition(topic, _) => {
                    let offset = local.extent.offset_unsealed.unwrap_or(u64::MAX);
                    let since =
                        opened.get(&group).filter(|(first, _)| *first == offset).map_or(Instant::now(), |open| open.1);
                    opened.insert(group, (offset, since));
                    of_partition(&broker, group, topic, &local, since.elapsed())
                }
                _ => of_store(&broker, role.placement(), &local, hasty),
            };
            if tidying == Tidying::default() {
                continue;
            }
            // Such a topic goes on dropping records until that has made room.
            let is_dropping = hasty && matches!(role, Role::Partition(topic, _) if topic.drop_when_full);
            if (disk >= DiskState::Full || is_dropping) && tidying.discard > local.extent.discarded {
                gate.revoke(group);
            }
            // Asking for nothing also restarts a leader's patience with the follower that is borrowing.
            let tidying =
                if gate.is_lent(group) { Tidying { seal: tidying.seal, ..Tidying::default() } } else { tidying };
            tidyings.push((group, local.extent.generation, Tidying { hasty, ..tidying }));
        }
        if !tidyings.is_empty() {
            let visit = broker.node.visit(|node| {
                tidyings.into_iter().for_each(|(group, generation, tidying)| node.tidy(group, generation, tidying));
            });
            let _stopped = visit.await;
        }
    }
}

/// A replica that can take no entries never hears through its log what has expired, and has the most need of the room.
async fn follow_starts(broker: &Broker, catalog: &Catalog, disk: DiskState) {
    let is_cut_off = |placement: &&Placement| {
        let is_outrun = broker.directory().need(placement.group).is_some_and(|need| need.cause == Cause::Outrun);
        is_outrun || (disk == DiskState::Exhausted && broker.directory().leadership(placement.group).is_some())
    };
    let cut_off: Vec<_> = catalog.topics.values().flat_map(|topic| &topic.partitions).filter(is_cut_off).collect();
    if !cut_off.is_empty() {
        let sizes = broker.sizes(&cut_off).await;
        let _stopped = broker
            .node
            .visit(|node| {
                sizes.into_iter().for_each(|(group, size)| node.note_starts(group, size.start, size.local_start))
            })
            .await;
    }
}

fn of_partition(broker: &Broker, group: GroupId, topic: &TopicRecord, local: &Local, open_for: Duration) -> Tidying {
    let (bounds, extent) = (local.progress.bounds, local.extent);
    let age_max = u64::try_from(topic.retention_ms).map(|ms| AGE_MIN.max(Duration::from_millis(ms) / AGE_DIVISOR));
    let kept = u64::try_from(topic.retention_bytes).ok().map(|bytes| bytes / topic.partitions.len() as u64);
    let bytes_max =
        kept.into_iter().chain(topic.drop_when_full.then_some(extent.bytes)).min().map(|bytes| bytes / SIZE_DIVISOR);
    let seal = extent.offset_unsealed.is_some_and(|first| {
        first < bounds.local_start
            || (bounds.is_dirty() && first < bounds.compaction.end)
            || age_max.is_ok_and(|age| open_for >= age)
            || bytes_max
                .is_some_and(|bytes| extent.bytes_unsealed > bytes.max(broker.platform.tuning.chunk_bytes as u64))
    });
    // Pledges take no offset, so they never expire by themselves.
    let has_pledges = bounds.tide.index > 0;
    let seal = seal
        || (has_pledges
            && bounds.local_start == bounds.end
            && extent.bytes_unsealed > broker.platform.tuning.store_segment_bytes);
    let discard =
        if bounds.local_start > 0 || has_pledges { broker.reader.sealed_before(group, bounds.local_start) } else { 0 };
    let floor = discard.max(bounds.compaction.index);
    Tidying { seal, floor: if floor > extent.floor { floor } else { 0 }, discard, hasty: false }
}

fn of_store(broker: &Broker, placement: &Placement, local: &Local, hasty: bool) -> Tidying {
    let Local { replica, extent, .. } = local;
    let index = replica.store.as_ref().map_or(0, |store| store.flushed()).min(extent.sealed);
    let is_away = |peer| peer != broker.id && !broker.platform.network.is_open(peer);
    let is_held = !hasty
        && placement::brokers(placement).into_iter().any(is_away)
        && extent.bytes < STORE_SEGMENTS_HELD_MAX * broker.platform.tuning.store_segment_bytes;
    match index > extent.discarded && !is_held {
        true => Tidying { floor: index, discard: index, ..Tidying::default() },
        false => Tidying::default(),
    }
}
