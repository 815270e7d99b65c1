//! What a partition knows beyond its entries: where it ends, and how far each writer has come.

use std::collections::BTreeMap;

use anyhow::bail;
use bytes::Bytes;
use cauce_proto::{
    Error, Reason, Result,
    internal::{BatchTags, PartitionState, Writer, WriterState, WrittenBatch, writer::Id},
};
use cauce_record::limits::BATCHES_REMEMBERED;
use cauce_storage::Envelope;
use prost::Message;

/// The kind of an entry whose payload is a record batch.
pub const KIND_BATCH: u8 = 1;

const MINUTE_MS: i64 = 60_000;
/// How long a quiet producer is remembered.
const PRODUCER_MS: i64 = 24 * 60 * MINUTE_MS;
/// The same, once a partition has more than `PRODUCERS_MANY`.
const PRODUCER_MS_MIN: i64 = 15 * MINUTE_MS;
const PRODUCERS_MANY: usize = 256;
const PRODUCERS_MAX: usize = 16_384;

/// A replica keeps one as of its applied entries. A leader keeps a second that includes its proposals.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Partition {
    /// The offset after the last record.
    end: u64,
    writers: BTreeMap<Id, WriterState>,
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
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Decides on a batch of `count` records.
    pub fn admit(&self, tags: &BatchTags, count: u32, now: i64) -> Result<Admission> {
        let Some(id) = writer_of(tags) else { return Ok(Admission::New) };
        let (sequence, known) = (tags.sequence, self.writers.get(id));
        let expected = known.map_or(0, |writer| writer.sequence_next);
        if sequence == expected {
            let active = || self.writers.values().filter(|writer| now - writer.append_time < PRODUCER_MS_MIN).count();
            if known.is_none()
                && matches!(id, Id::Producer(_))
                && self.writers.len() >= PRODUCERS_MAX
                && active() >= PRODUCERS_MAX
            {
                return Err(Error::unavailable(format_args!(
                    "over {PRODUCERS_MAX} producers wrote to this partition within 15 minutes: use fewer, for longer"
                )));
            }
            return Ok(Admission::New);
        }

        let mut recent = known.iter().flat_map(|writer| &writer.recent);
        let repeat = match id {
            Id::Producer(_) => recent.find(|batch| (batch.sequence, batch.count) == (sequence, count)).copied(),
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

    /// Takes in the next entry.
    pub fn apply(&mut self, index: u64, envelope: &Envelope) -> anyhow::Result<()> {
        match envelope.kind {
            0 => return Ok(()),
            KIND_BATCH if envelope.offset == self.end => self.end = envelope.offset_end(),
            KIND_BATCH => {
                bail!("entry {index} begins at offset {}, but the partition ends at {}", envelope.offset, self.end)
            }
            kind => bail!("entry {index} is of the unknown kind {kind}"),
        }
        let tags = BatchTags::decode(&envelope.tags[..])?;
        let Some(id) = writer_of(&tags) else { return Ok(()) };
        if !self.writers.contains_key(id) {
            self.forget_producers(envelope.append_time);
        }
        let writer = self.writers.entry(id.clone()).or_default();
        let (sequence, count) = (tags.sequence, envelope.offset_count);
        writer.sequence_next = sequence.saturating_add(count.into());
        writer.append_time = envelope.append_time;
        writer.recent.push(WrittenBatch { sequence, count, offset: envelope.offset, index });
        if writer.recent.len() > if matches!(id, Id::Task(_)) { 1 } else { BATCHES_REMEMBERED } {
            writer.recent.remove(0);
        }
        Ok(())
    }

    pub fn encode(&self) -> Bytes {
        let named = |(id, state): (&Id, &WriterState)| WriterState {
            writer: Some(Writer { id: Some(id.clone()) }),
            ..state.clone()
        };
        PartitionState { end: self.end, writers: self.writers.iter().map(named).collect() }.encode_to_vec().into()
    }

    pub fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        let PartitionState { end, writers } = PartitionState::decode(bytes)?;
        let writers = writers.into_iter().filter_map(|mut state| Some((state.writer.take()?.id?, state)));
        Ok(Self { end, writers: writers.collect() })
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
        BatchTags { writer: Some(Writer { id: Some(id.clone()) }), sequence }
    }

    /// Appends batches of ten records, the first at the index that follows from the partition's end.
    fn append(partition: &mut Partition, id: &Id, batches: u64, append_time: i64) {
        for sequence in (0..batches).map(|batch| batch * 10) {
            assert_eq!(partition.admit(&tags(id, sequence), 10, append_time), Ok(Admission::New));
            let (offset, tags) = (partition.end, tags(id, sequence).encode_to_vec().into());
            let envelope = Envelope { kind: KIND_BATCH, append_time, offset, offset_count: 10, time_max: 0, tags };
            partition.apply(offset / 10 + 1, &envelope).unwrap();
        }
    }

    #[test]
    fn a_producers_recent_repeats_get_their_offsets_and_all_else_is_refused() {
        let (mut partition, id) = (Partition::default(), Id::Producer("p".into()));
        append(&mut partition, &id, 20, 0);
        let restarted = Partition::decode(&partition.encode()).unwrap();
        assert_eq!(restarted, partition);
        assert_eq!(restarted.admit(&tags(&id, 120), 10, 0), Ok(Admission::Repeat { offset: 120, index: 13 }));
        for (sequence, count) in [(110, 10), (190, 11), (195, 5), (201, 1), (u64::MAX, 1)] {
            assert_eq!(restarted.admit(&tags(&id, sequence), count, 0).unwrap_err().reason(), Reason::OutOfSequence);
        }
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
}
