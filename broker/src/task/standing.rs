//! How far a task has come, as any of its replicas can tell.

use std::sync::Arc;

use cauce_proto::{
    Result,
    internal::{FunctionRecord, HeldRecord, Inspection, PartitionStanding, Standing, TaskProgress},
    v1::{self, GroupPartition},
};

use super::books::initial_progress;
use crate::{
    ledger::{self, Draft, Keys, Ledger, Space},
    retry::Retries,
    store::{Store, View},
};

/// Blocks.
pub fn inspect(store: Arc<Store>) -> Result<Inspection> {
    let mut ledger = Ledger::at(Keys(None));
    let stored = Draft::new(&mut ledger, View::of(store));
    let progress: Option<TaskProgress> = stored.get(Space::Progress, ())?;
    let serial = progress.as_ref().and_then(|progress| progress.held_serial);
    let held = serial.map_or(Ok(None), |serial| stored.get(Space::Held, serial))?.map(|held: HeldRecord| {
        let record = held.record.map(|record| v1::Record { offset: record.offset, ..Default::default() });
        HeldRecord { record, ..held }
    });
    Ok(Inspection { progress, held, ..Inspection::default() })
}

pub fn standing(
    function: &FunctionRecord,
    partition: u32,
    Inspection { leader, progress, held, .. }: Inspection,
) -> Standing {
    let progress = progress.filter(|progress| progress.offsets.len() == function.inputs.len());
    let progress = progress.unwrap_or_else(|| initial_progress(function, partition));
    let (tally, input, offset_next) = (progress.tally.unwrap_or_default(), &function.inputs[0], progress.offsets[0]);
    let paused = function.paused.clone().or(progress.failure.filter(|_| progress.revision >= function.revision));
    let retrying =
        held.filter(|held| held.attempts > 0).map(|HeldRecord { record, attempts, error, is_replay, .. }| {
            let (offset, most) = (record.unwrap_or_default().offset, Retries::of(function.retries).attempts_max);
            let what = if is_replay { "the replay of offset" } else { "offset" };
            format!("retrying {what} {offset} after attempt {attempts} of {most}: {error}")
        });
    let stuck = match &paused {
        Some(why) => Some(format!("paused: {why}")),
        None => ledger::obstacle(&tally, progress.outbox_full).map(str::to_owned).or(retrying),
    };
    let progress = GroupPartition {
        topic: input.name.clone(),
        partition,
        offset: progress.held_offset.unwrap_or(offset_next),
        held: progress.held,
        broker: leader,
        paused,
        stuck,
        undelivered_batches: tally.outbox_count,
        outputs_dropped: tally.outputs_dropped,
        expired_unread: progress.expired_unread,
        ..GroupPartition::default()
    };
    let partitions = vec![PartitionStanding { topic: input.topic, offset_next, progress: Some(progress) }];
    Standing { tally: Some(tally), partitions, members: Vec::new() }
}
