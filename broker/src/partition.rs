//! What a partition knows beyond its entries: where it starts and ends, and how far each writer has come.

use std::{borrow::Cow, collections::BTreeMap, mem};

use anyhow::bail;
use cauce_proto::{
    Error, Reason, Result,
    internal::{
        BatchTags, Cleaning, CompactTags, Compaction, PartitionState, Pledge, Tide, TrimTags, Writer, WriterState,
        WrittenBatch, writer::Id,
    },
};
use cauce_record::limits::BATCHES_REMEMBERED;
use cauce_storage::Envelope;
use prost::Message;

use crate::{kind, pledges::Pledges, producer_id};

const MINUTE_MS: i64 = 60_000;
/// How long a quiet producer is remembered.
const PRODUCER_MS: i64 = 24 * 60 * MINUTE_MS;
/// The same, once a partition has more than `PRODUCERS_MANY`.
const PRODUCER_MS_MIN: i64 = 15 * MINUTE_MS;
const PRODUCERS_MANY: usize = 256;
const PRODUCERS_MAX: usize = 16_384;
/// The sequence of one of Kafka's producers wraps around to 0 here.
const KAFKA_SEQUENCES: u64 = 1 << 31;

/// A replica keeps one as of its applied entries. A leader keeps a second that includes its proposals.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Partition {
    pub bounds: Bounds,
    /// Neither retention nor compaction touches these.
    writers: BTreeMap<Id, WriterState>,
    pledges: Pledges,
}

/// Which of a partition's records there are.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bounds {
    /// The records before this offset have expired; <= `end`. It may lie within a batch.
    pub start: u64,
    /// Those before this are only in the archive; >= `start`, and <= `end`.
    pub local_start: u64,
    /// The archive has those from `start` up to this; <= `end`.
    pub archived: u64,
    /// The offset after the last record.
    pub end: u64,
    pub compaction: Compaction,
    pub cleaning: Cleaning,
    /// The indexes of the first and the last entry that has ids, or 0.
    pub ids_first: u64,
    pub ids_last: u64,
    /// Holds for the records from `end` on.
    pub tide: Tide,
    /// How many records it has ever taken whose key belonged in another partition.
    pub misplaced: u64,
    /// The size of all the entries that it has ever taken.
    pub bytes_appended: u64,
}

impl Bounds {
    /// The offset of the first record that the archive lacks.
    pub fn unarchived(&self) -> u64 {
        self.archived.max(self.local_start)
    }

    /// Neither ever moves back.
    pub fn raise_starts(&mut self, start: u64, local_start: u64) {
        self.start = start.clamp(self.start, self.end);
        self.local_start = local_start.max(self.start).clamp(self.local_start, self.end);
    }

    /// Whether this replica has yet to carry out the last compaction.
    pub fn is_dirty(&self) -> bool {
        self.cleaning.index < self.compaction.index
    }
}

#[derive(Debug, PartialEq)]
pub enum Admission {
    New,
    /// The batch is in the log already, and may be acknowledged once the entry at `index` has committed.
    Repeat {
        offset: u64,
        index: u64,
    },
}

impl Partition {
    /// Decides on a batch of `count` records, its duplicates aside.
    pub fn admit(&self, tags: &BatchTags, count: u32, now: i64) -> Result<Admission> {
        let Some(id) = writer_of(tags) else { return Ok(Admission::New) };
        let (sequence, count, known) = (tags.sequence, count.saturating_add(tags.duplicates), self.writers.get(id));
        if known.is_some_and(|writer| tags.epoch < writer.epoch) {
            return Err(Error::new(Reason::Fenced, "the producer has written here under a later epoch"));
        }
        let current = known.filter(|writer| writer.epoch == tags.epoch);
        let expected = current.map_or(0, |writer| writer.sequence_next);
        // Some of Kafka's clients die if they are told that they have been forgotten. One this young cannot have been.
        let is_old = |id| now.saturating_sub(producer_id::issued_at(id)) >= PRODUCER_MS_MIN - MINUTE_MS;
        if sequence == expected || (known.is_none() && matches!(*id, Id::Kafka(id) if is_old(id))) {
            let active = || self.writers.values().filter(|writer| now - writer.append_time < PRODUCER_MS_MIN).count();
            if known.is_none()
                && !matches!(id, Id::Task(_))
                && self.writers.len() >= PRODUCERS_MAX
                && active() >= PRODUCERS_MAX
            {
                return Err(Error::unavailable(format_args!(
                    "over {PRODUCERS_MAX} producers wrote to this partition within 15 minutes: use fewer, for longer"
                )));
            }
            return Ok(Admission::New);
        }

        let mut recent = current.iter().flat_map(|writer| &writer.recent);
        let repeat = match id {
            Id::Producer(_) | Id::Kafka(_) => {
                recent.find(|batch| (batch.sequence, batch.count) == (sequence, count)).copied()
            }
            // A task may resend its whole outbox, and needs no offsets.
            Id::Task(_) if sequence.saturating_add(count.into()) <= expected => {
                recent.next_back().map(|&last| WrittenBatch { offset: 0, ..last })
            }
            Id::Task(_) => None,
        };
        repeat.map(|batch| Admission::Repeat { offset: batch.offset, index: batch.index }).ok_or_else(|| {
            let remedy = "send the missing records first, or start again from 0 under a new producer name";
            Error::new(
                Reason::OutOfSequence,
                format_args!("the next sequence number is {expected}, not {sequence}: {remedy}"),
            )
        })
    }

    /// The watermark to put in the envelope of a batch that is about to be appended. Clients' batches get one only while a
    /// function is at work here, since otherwise their own timestamps must move the time on.
    pub fn stamp(&self, tags: &BatchTags, now: i64) -> Option<i64> {
        // Raft may yet refuse the batch, and its pledge must not count without its records.
        let mut pledges = Cow::Borrowed(&self.pledges);
        tags.pledge.into_iter().for_each(|pledge| pledges.to_mut().take(pledge, now));
        Some(pledges.tide(now)).filter(|tide| !tide.is_idle || tags.pledge.is_some()).map(|tide| tide.watermark)
    }

    pub fn pledges(&self) -> impl Iterator<Item = Pledge> {
        self.pledges.iter()
    }

    /// Takes in the next entry.
    pub fn apply(&mut self, index: u64, envelope: &Envelope) -> anyhow::Result<()> {
        let Bounds { start, end, compaction, .. } = &mut self.bounds;
        match envelope.kind {
            kind::NOTHING | kind::MARK | kind::MEMBERSHIP => {}
            kind::BATCH | kind::TAGS if envelope.offset == *end => {
                *end = envelope.offset_end();
                self.note_tags(index, envelope)?;
            }
            kind::BATCH | kind::TAGS => {
                bail!("entry {index} begins at offset {}, but the partition ends at {end}", envelope.offset)
            }
            kind::TRIM => {
                let (ordered, bounds) = (TrimTags::decode(&envelope.tags[..])?, &mut self.bounds);
                bounds.archived = ordered.archived.clamp(bounds.archived, bounds.end);
                bounds.raise_starts(ordered.start, ordered.local_start.min(bounds.archived));
            }
            kind::COMPACT => {
                let ordered = CompactTags::decode(&envelope.tags[..])?;
                *compaction = Compaction {
                    index,
                    append_time: envelope.append_time,
                    start: ordered.start.clamp(compaction.start, *start),
                    end: ordered.end.clamp(compaction.end, *end),
                    tombstones_before: ordered.tombstones_before.max(compaction.tombstones_before),
                    ids_from: ordered.ids_from.max(compaction.ids_from),
                };
            }
            kind => bail!("entry {index} is of the unknown kind {kind}"),
        }
        Ok(())
    }

    fn note_tags(&mut self, index: u64, envelope: &Envelope) -> anyhow::Result<()> {
        let tags = BatchTags::decode(envelope.tags.clone())?;
        self.bounds.misplaced += u64::from(tags.misplaced);
        if !tags.ids.is_empty() {
            let Bounds { ids_first, ids_last, .. } = &mut self.bounds;
            (*ids_first, *ids_last) = (if *ids_first == 0 { index } else { *ids_first }, index);
        }
        if let Some(pledge) = tags.pledge {
            self.pledges.take(pledge, envelope.append_time);
            let tide = Tide { index: self.bounds.tide.index, ..self.pledges.tide(envelope.append_time) };
            self.bounds.tide = if tide == self.bounds.tide && tide.index > 0 { tide } else { Tide { index, ..tide } };
        }
        let Some(id) = writer_of(&tags) else { return Ok(()) };
        if !self.writers.contains_key(id) {
            self.forget_producers(envelope.append_time);
        }
        let writer = self.writers.entry(id.clone()).or_default();
        let (sequence, count) = (tags.sequence, envelope.offset_count.saturating_add(tags.duplicates));
        if mem::replace(&mut writer.epoch, tags.epoch) != tags.epoch {
            writer.recent.clear();
        }
        let next = sequence.saturating_add(count.into());
        writer.sequence_next = if matches!(id, Id::Kafka(_)) { next % KAFKA_SEQUENCES } else { next };
        writer.append_time = envelope.append_time;
        writer.recent.push(WrittenBatch { sequence, count, offset: envelope.offset, index });
        if writer.recent.len() > if matches!(id, Id::Task(_)) { 1 } else { BATCHES_REMEMBERED } {
            writer.recent.remove(0);
        }
        Ok(())
    }

    pub fn state(&self) -> PartitionState {
        let named = |(id, state): (&Id, &WriterState)| WriterState {
            writer: Some(Writer { id: Some(id.clone()) }),
            ..state.clone()
        };
        let (
            Bounds {
                start,
                local_start,
                archived,
                end,
                compaction,
                cleaning,
                ids_first,
                ids_last,
                tide,
                misplaced,
                bytes_appended,
            },
            writers,
        ) = (self.bounds, self.writers.iter().map(named).collect());
        PartitionState {
            start,
            local_start,
            archived,
            end,
            writers,
            compaction: Some(compaction),
            cleaning: Some(cleaning),
            ids_first,
            ids_last,
            pledges: self.pledges().collect(),
            woken_at: self.pledges.woken_at,
            tide: Some(tide),
            misplaced,
            bytes_appended,
        }
    }

    pub fn from_state(state: PartitionState) -> Self {
        let PartitionState { start, end, ids_first, ids_last, pledges, woken_at, tide, misplaced, .. } = state;
        let (compaction, cleaning) = (state.compaction.unwrap_or_default(), state.cleaning.unwrap_or_default());
        let writers = state.writers.into_iter().filter_map(|mut state| Some((state.writer.take()?.id?, state)));
        Self {
            bounds: Bounds {
                start: start.min(end),
                local_start: state.local_start.max(start).min(end),
                archived: state.archived.min(end),
                end,
                compaction,
                cleaning,
                ids_first,
                ids_last,
                tide: tide.unwrap_or_default(),
                misplaced,
                bytes_appended: state.bytes_appended,
            },
            writers: writers.collect(),
            pledges: Pledges::new(pledges, woken_at),
        }
    }

    /// Uses the log's time and not the clock's, so that all replicas forget the same ones. Tasks are never forgotten.
    fn forget_producers(&mut self, now: i64) {
        let lifetime = if self.writers.len() > PRODUCERS_MANY { PRODUCER_MS_MIN } else { PRODUCER_MS };
        self.writers
            .retain(|id, writer| matches!(id, Id::Task(_)) || now.saturating_sub(writer.append_time) < lifetime);
    }
}

fn writer_of(tags: &BatchTags) -> Option<&Id> {
    tags.writer.as_ref()?.id.as_ref()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tags(id: &Id, sequence: u64) -> BatchTags {
        BatchTags { writer: Some(Writer { id: Some(id.clone()) }), sequence, ..BatchTags::default() }
    }

    /// Appends batches of ten records, the first at the index that follows from the partition's end.
    fn append(partition: &mut Partition, id: &Id, batches: u64, append_time: i64) {
        for sequence in (0..batches).map(|batch| batch * 10) {
            assert_eq!(partition.admit(&tags(id, sequence), 10, append_time), Ok(Admission::New));
            let (offset, tags) = (partition.bounds.end, tags(id, sequence).encode_to_vec().into());
            let envelope = Envelope { kind: kind::BATCH, append_time, offset, offset_count: 10, time_max: 0, tags };
            partition.apply(offset / 10 + 1, &envelope).unwrap();
        }
    }

    #[test]
    fn a_producers_recent_repeats_get_their_offsets_and_all_else_is_refused() {
        let (mut partition, id) = (Partition::default(), Id::Producer("p".into()));
        append(&mut partition, &id, 20, 0);
        let restarted = Partition::from_state(partition.state());
        assert_eq!(restarted, partition);
        assert_eq!(restarted.admit(&tags(&id, 120), 10, 0), Ok(Admission::Repeat { offset: 120, index: 13 }));
        for (sequence, count) in [(110, 10), (190, 11), (195, 5), (201, 1), (u64::MAX, 1)] {
            assert_eq!(restarted.admit(&tags(&id, sequence), count, 0).unwrap_err().reason(), Reason::OutOfSequence);
        }
    }

    #[test]
    fn a_repeat_is_recognised_after_its_records_have_expired_or_been_compacted() {
        let (mut partition, id) = (Partition::default(), Id::Producer("p".into()));
        append(&mut partition, &id, 5, 0);
        let trim = TrimTags { start: u64::MAX, ..Default::default() }.encode_to_vec().into();
        partition.apply(6, &Envelope { kind: kind::TRIM, tags: trim, ..Envelope::default() }).unwrap();
        let compact = CompactTags { end: u64::MAX, ..Default::default() }.encode_to_vec().into();
        partition.apply(7, &Envelope { kind: kind::COMPACT, tags: compact, ..Envelope::default() }).unwrap();
        assert_eq!((partition.bounds.start, partition.bounds.compaction.end), (50, 50));
        for batch in 0..5 {
            let repeat = Admission::Repeat { offset: 10 * batch, index: batch + 1 };
            assert_eq!(partition.admit(&tags(&id, 10 * batch), 10, 0), Ok(repeat));
        }
    }

    #[test]
    fn no_order_takes_a_record_off_the_disks_before_it_is_archived() {
        let mut partition = Partition::default();
        append(&mut partition, &Id::Task(9), 5, 0);
        let mut trim = |start, local_start, archived| {
            let tags = TrimTags { start, local_start, archived }.encode_to_vec().into();
            partition.apply(6, &Envelope { kind: kind::TRIM, tags, ..Envelope::default() }).unwrap();
            let bounds = Partition::from_state(partition.state()).bounds;
            [bounds.start, bounds.local_start, bounds.unarchived()]
        };
        assert_eq!([trim(0, 30, 0), trim(0, 0, 20), trim(0, 30, 0)], [[0, 0, 0], [0, 0, 20], [0, 20, 20]]);
        assert_eq!([trim(10, 0, 5), trim(35, 0, 0)], [[10, 20, 20], [35, 35, 35]]);
    }

    #[test]
    fn a_kafka_producer_begins_each_epoch_at_zero_and_its_sequence_wraps() {
        let (mut partition, id) = (Partition::default(), Id::Kafka(7));
        let mut write = |epoch, sequence, count| {
            let tags = BatchTags { epoch, misplaced: 1, ..tags(&id, sequence) };
            let admission = partition.admit(&tags, count, 0).map_err(|error| error.reason())?;
            if admission == Admission::New {
                let (offset, tags) = (partition.bounds.end, tags.encode_to_vec().into());
                let envelope = Envelope { kind: kind::BATCH, offset, offset_count: count, tags, ..Envelope::default() };
                partition.apply(1, &envelope).unwrap();
                partition = Partition::from_state(partition.state());
            }
            Ok(admission == Admission::New)
        };
        assert_eq!(write(0, 5, 1), Err(Reason::OutOfSequence));
        assert_eq!([write(0, 0, 5), write(0, 5, 5), write(0, 0, 5)], [Ok(true), Ok(true), Ok(false)]);
        assert_eq!([write(1, 10, 5), write(1, 5, 5)], [Err(Reason::OutOfSequence); 2]);
        assert_eq!([write(1, 0, 5), write(1, 5, 5), write(0, 10, 5)], [Ok(true), Ok(true), Err(Reason::Fenced)]);
        assert_eq!([write(1, 10, (1 << 31) - 7), write(1, 3, 1)], [Ok(true), Ok(true)]);
        assert_eq!(partition.bounds.misplaced, 6);
    }

    #[test]
    fn only_a_kafka_producer_that_may_have_been_forgotten_can_begin_anywhere() {
        let born = 1_800_000_000_000;
        let tags = tags(&Id::Kafka(producer_id::issue(3, born)), 50);
        let admitted = [0, 13, 15].map(|age| Partition::default().admit(&tags, 1, born + age * MINUTE_MS).is_ok());
        assert_eq!(admitted, [false, false, true]);
    }

    #[test]
    fn a_task_may_repeat_anything_but_not_skip() {
        let (mut partition, id) = (Partition::default(), Id::Task(9));
        append(&mut partition, &id, 20, 0);
        assert_eq!(partition.admit(&tags(&id, 0), 10, 0), Ok(Admission::Repeat { offset: 0, index: 20 }));
        assert!(partition.admit(&tags(&id, 195), 10, 0).is_err() && partition.admit(&tags(&id, 210), 10, 0).is_err());
    }

    #[test]
    fn quiet_producers_are_forgotten_and_tasks_are_not() {
        let (mut partition, producer, task) = (Partition::default(), Id::Producer("old".into()), Id::Task(9));
        append(&mut partition, &producer, 1, 0);
        append(&mut partition, &task, 1, 0);
        append(&mut partition, &Id::Producer("new".into()), 1, PRODUCER_MS);
        assert!(partition.admit(&tags(&producer, 10), 10, PRODUCER_MS).is_err());
        assert_eq!(partition.admit(&tags(&task, 10), 10, PRODUCER_MS), Ok(Admission::New));
    }

    #[test]
    fn the_pledge_of_a_batch_that_was_not_appended_moves_no_later_stamp() {
        let pledged = |task, serial, watermark| BatchTags {
            pledge: Some(Pledge { function: 7, task, tasks: 2, serial, watermark, ..Pledge::default() }),
            ..BatchTags::default()
        };
        let (mut partition, append_time) = (Partition::default(), 10_000);
        for (index, tags) in [(1, pledged(0, 1, 10)), (2, pledged(1, 1, 50))] {
            let tags = tags.encode_to_vec().into();
            partition.apply(index, &Envelope { kind: kind::TAGS, append_time, tags, ..Envelope::default() }).unwrap();
        }
        assert_eq!(partition.stamp(&pledged(0, 2, 40), append_time), Some(40));
        assert_eq!(partition.stamp(&pledged(1, 2, 60), append_time), Some(10));
    }
}
