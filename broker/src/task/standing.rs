//! How far a task has come, as any of its replicas can tell.

use cauce_proto::{
    Result,
    internal::{FunctionRecord, HeldRecord, InputProgress, Inspection, PartitionStanding, Standing, TaskProgress},
    v1::{self, GroupPartition, TaskStatus},
};
use cauce_runtime::NO_WATERMARK;

use super::{books::initial_progress, tables};
use crate::{
    ledger::{self, Reader, Space},
    retry::Retries,
};

/// Blocks.
pub fn inspect(stored: &Reader) -> Result<Inspection> {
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
    let progress = progress.filter(|progress| progress.inputs.len() == function.inputs.len());
    let progress = progress.unwrap_or_else(|| initial_progress(function, partition));
    let tally = progress.tally.unwrap_or_default();
    let paused =
        function.paused.clone().or(progress.failure.clone().filter(|_| progress.revision >= function.revision));
    let stuck = match &paused {
        Some(why) => Some(format!("paused: {why}")),
        None if !tables::are_loaded(&progress) => Some("loading its tables".to_owned()),
        None => ledger::obstacle(&tally, progress.outbox_full).map(str::to_owned).or_else(|| retrying(function, held?)),
    };
    let describe = |(number, read): (usize, &InputProgress)| {
        // What belongs to the whole task is shown with its first input.
        let (input, tally) = (&function.inputs[number], if number == 0 { tally } else { Default::default() });
        let sorting = (read.sorted > 0).then(|| format!("sorting: {} records wait for the watermark", read.sorted));
        let progress = GroupPartition {
            topic: input.name.clone(),
            partition,
            offset: read.held_offset.unwrap_or(read.offset),
            held: read.held + read.sorted,
            broker: leader,
            paused: paused.clone(),
            stuck: stuck.clone().or(sorting),
            undelivered_batches: tally.outbox_count,
            outputs_dropped: tally.outputs_dropped,
            expired_unread: read.expired_unread,
            late: read.late,
            released_early: read.released_early,
            ..GroupPartition::default()
        };
        PartitionStanding { topic: input.topic, offset_next: read.offset, progress: Some(progress), is_unset: false }
    };
    let task = TaskStatus {
        partition,
        watermark: Some(progress.watermark).filter(|&watermark| watermark != NO_WATERMARK),
        idle: progress.is_idle,
        state_bytes: progress.state_bytes + progress.verdict_bytes + tables::bytes(&progress),
        timers: progress.timers,
    };
    let partitions = progress.inputs.iter().enumerate().map(describe).collect();
    Standing { tally: Some(tally), partitions, time_owed: progress.time_owed, task: Some(task), ..Standing::default() }
}

fn retrying(
    function: &FunctionRecord,
    HeldRecord { record, attempts, error, is_replay, timer, .. }: HeldRecord,
) -> Option<String> {
    let what = timer.map_or_else(
        || format!("offset {}", record.unwrap_or_default().offset),
        |timer| format!("the timer {:?}", timer.name),
    );
    let (replay, most) = (if is_replay { "the replay of " } else { "" }, Retries::of(function.retries).attempts_max);
    (attempts > 0).then(|| format!("retrying {replay}{what} after attempt {attempts} of {most}: {error}"))
}
