//! What a task sends: its guest's records, and pledges of how old its later ones can be.

use std::{collections::BTreeMap, mem, time::Duration};

use cauce_proto::{
    internal::{FunctionRecord, Pledge},
    v1,
};
use cauce_record::{BatchBuilder, Compression, Record, limits::RECORD_BYTES_MAX, partitioner::partition_for_key};
use cauce_runtime::{Emitted, NO_WATERMARK};
use tokio::time::Instant;

use crate::{
    ledger::{Draft, Place},
    pledges::WAKING_MS,
    records,
};

/// A parcel takes no more records once it is this large, so with one more it is still a legal batch.
const PARCEL_BYTES: usize = RECORD_BYTES_MAX;
/// Between the rounds of pledges to the partitions that get no records.
const INTERVAL_MIN: Duration = Duration::from_millis(200);
/// That grows with their number, so that a function sends at most 500 a second.
const INTERVAL_PER_PLEDGE: Duration = Duration::from_millis(2);
/// And it is this much longer while no function reads them.
const UNREAD_FACTOR: u32 = 25;

/// For the first pledge's way to its partition.
const REPEAT_MARGIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Outputs {
    /// The id and partition count of each of the function's outputs.
    topics: Vec<(u64, u32)>,
    codec: Compression,
    /// The last that each partition was sent.
    pledged: BTreeMap<Place, Pledge>,
    /// The last that all were, and when.
    round: Option<(Pledge, Instant)>,
    /// A partition looks at its pledges only when it gets one, so all get another once the time for waking is over.
    repeat_at: Option<Instant>,
}

impl Outputs {
    pub fn new(topics: Vec<(u64, u32)>, codec: Compression) -> Self {
        Self { topics, codec, ..Self::default() }
    }

    /// Records go by their own key. Those without one keep the input's order, by staying in one partition.
    fn place(&self, task: u32, output: u32, record: &Record) -> Place {
        let (topic, partitions) = self.topics[output as usize];
        // A shadow may still be at work when the topic is deleted.
        let partitions = partitions.max(1);
        (topic, record.key.as_ref().map_or(task % partitions, |key| partition_for_key(key, partitions)))
    }

    pub fn describe(&self, function: &FunctionRecord, task: u32, output: u32, record: Record) -> v1::Output {
        let (bound, (_, partition)) = (&function.outputs[output as usize], self.place(task, output, &record));
        v1::Output {
            name: bound.alias.clone(),
            topic: bound.name.clone(),
            partition,
            record: Some(records::to_message(0, record)),
        }
    }

    pub fn send(&mut self, draft: &mut Draft, records: Vec<Emitted>, pledge: Pledge) {
        let mut open = BTreeMap::<Place, BatchBuilder>::new();
        for Emitted { output, record, .. } in records {
            let place = self.place(pledge.task, output, &record);
            let parcel = open.entry(place).or_default();
            if parcel.size() >= PARCEL_BYTES {
                // The new pledge holds only once the rest of these records has been sent.
                let watermark = self.pledged.get(&place).map_or(NO_WATERMARK, |last| last.watermark);
                draft.send(
                    place,
                    Some(&mem::take(parcel).finish(self.codec)),
                    Some(Pledge { watermark, timers_watermark: pledge.timers_watermark.map(|_| watermark), ..pledge }),
                );
            }
            parcel.push(&record);
        }
        for (place, parcel) in open {
            draft.send(place, Some(&parcel.finish(self.codec)), Some(pledge));
            self.pledged.insert(place, pledge);
        }
    }

    /// When to [`announce`](Self::announce) this pledge, unless that has been done.
    pub fn round_at(&self, pledge: Pledge, are_read: bool) -> Option<Instant> {
        let partitions: u32 = self.topics.iter().map(|(_, partitions)| partitions).sum();
        match self.round {
            _ if partitions == 0 => None,
            Some((last, _)) if last == pledge => self.repeat_at,
            // Readers go on without a task that is idle, so they must hear at once that it no longer is.
            Some((last, at)) if pledge.is_idle || !last.is_idle => {
                let interval = INTERVAL_MIN.max(INTERVAL_PER_PLEDGE * partitions * pledge.tasks);
                Some(at + interval * if are_read { 1 } else { UNREAD_FACTOR })
            }
            _ => Some(Instant::now()),
        }
    }

    pub fn announce(&mut self, draft: &mut Draft, pledge: Pledge) {
        if self.repeat_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.pledged.clear();
        }
        if self.round.is_none_or(|(last, _)| last.is_idle) && !pledge.is_idle {
            self.repeat_at = Some(Instant::now() + Duration::from_millis(WAKING_MS as u64) + REPEAT_MARGIN);
        }
        for place in
            self.topics.iter().flat_map(|&(topic, partitions)| (0..partitions).map(move |partition| (topic, partition)))
        {
            if self.pledged.insert(place, pledge) != Some(pledge) {
                draft.send(place, None, Some(pledge));
            }
        }
        self.round = Some((pledge, Instant::now()));
    }
}
