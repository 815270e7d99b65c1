//! Checks a request to produce, and turns it into one batch for each partition.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use cauce_proto::{
    Error, Reason, Result,
    internal::{BatchTags, TopicRecord, Writer, writer::Id},
    v1::{self, ProduceRequest, Sequence},
};
use cauce_record::{Batch, BatchBuilder, Compression, Record, limits::ID_BYTES_MAX, partitioner::partition_for_key};

use crate::{broker::Broker, controller, ids, records};

const PRODUCER_NAME_BYTES_MAX: usize = 64;

pub struct Intake {
    pub topic: Arc<TopicRecord>,
    /// Each with its partition.
    pub batches: Vec<(u32, BatchTags, Batch)>,
    pub layout: Layout,
}

/// How the request's records lie in those batches.
pub enum Layout {
    /// The client has encoded them as one.
    Batch,
    /// For each: which batch, and its number there.
    Records(Vec<(usize, u32)>),
}

/// Each batch with its partition and its ids.
type Split = (Vec<(u32, Vec<u8>, Batch)>, Layout);

impl Broker {
    pub(super) async fn take_in(&self, request: ProduceRequest) -> Result<Intake> {
        let ProduceRequest { topic, partition, records, batch, sequence, topic_id, batch_ids, .. } = request;
        let topic = self.resolve_topic(&topic, topic_id, partition).await?;
        controller::check_writable(&topic)?;
        let (tags, now) = (tags(sequence, partition)?, self.platform.clock.now());
        let (batches, layout) = match (records.is_empty(), batch.is_empty(), partition) {
            (false, true, _) if batch_ids.is_empty() => split(records, partition, &topic, now)?,
            (false, true, _) => return Err(Error::invalid("batch_ids are for a batch: set each record's own id")),
            (true, false, Some(partition)) => {
                let batch = self.admit(batch, &topic, now).await?;
                (vec![(partition, ids_of(&batch, &batch_ids)?, batch)], Layout::Batch)
            }
            (true, false, None) => return Err(Error::invalid("an encoded batch needs a partition: set one")),
            _ => return Err(Error::invalid("a produce request holds either records or a batch: set exactly one")),
        };
        batches.iter().try_for_each(|(.., batch)| check_time(batch, &topic, now))?;
        let tagged = |(partition, ids, batch): (_, Vec<u8>, _)| {
            (partition, BatchTags { ids: ids.into(), ..tags.clone() }, batch)
        };
        Ok(Intake { topic, batches: batches.into_iter().map(tagged).collect(), layout })
    }

    async fn admit(&self, bytes: Bytes, topic: &Arc<TopicRecord>, now: i64) -> Result<Batch> {
        let (batch, topic) = (Batch::parse(bytes).map_err(refusal)?, topic.clone());
        let is_plain = batch.compression() == Compression::None;
        let admit = move || match batch.admit(now).map_err(refusal)? {
            batch if topic.compact && !batch.is_keyed().map_err(refusal)? => Err(keyless(&topic)),
            batch => Ok(batch),
        };
        if is_plain { admit() } else { self.decoding(admit).await }
    }
}

fn tags(sequence: Option<Sequence>, partition: Option<u32>) -> Result<BatchTags> {
    let Some(Sequence { producer, number }) = sequence else { return Ok(BatchTags::default()) };
    if partition.is_none() {
        return Err(Error::invalid("a sequence counts the records of one partition: set the partition too"));
    }
    if !(1..=PRODUCER_NAME_BYTES_MAX).contains(&producer.len()) {
        return Err(Error::invalid(format_args!(
            "a producer's name has 1 to {PRODUCER_NAME_BYTES_MAX} bytes: use a UUID"
        )));
    }
    Ok(BatchTags {
        writer: Some(Writer { id: Some(Id::Producer(producer)) }),
        sequence: number,
        ..BatchTags::default()
    })
}

/// Encodes plain records as one batch for each partition.
fn split(records: Vec<v1::Record>, partition: Option<u32>, topic: &TopicRecord, now: i64) -> Result<Split> {
    if topic.compact && records.iter().any(|record| record.key.is_none()) {
        return Err(keyless(topic));
    }
    let partitions = topic.partitions.len() as u32;
    let any = fastrand::u32(..partitions);
    let (mut builders, mut parts, mut places) = (Vec::new(), BTreeMap::new(), Vec::with_capacity(records.len()));
    for (number, mut message) in records.into_iter().enumerate() {
        let (id, (_, record)) = (message.id.take(), records::from_message(message));
        let record = Record { timestamp: record.timestamp.or(Some(now)), ..record };
        let blame = |error: Error| Error::new(error.reason(), format_args!("record {number}: {error}"));
        record.validate().map_err(refusal).and(id.as_deref().map_or(Ok(()), check_id)).map_err(blame)?;
        let by_key = || Some(partition_for_key(record.key.as_ref().or(id.as_ref())?, partitions));
        let partition = partition.or_else(by_key).unwrap_or(any);
        let part = *parts.entry(partition).or_insert_with(|| {
            builders.push((partition, Vec::new(), BatchBuilder::default()));
            builders.len() - 1
        });
        let (_, ids, builder) = &mut builders[part];
        id.inspect(|id| ids::push_id(ids, builder.count(), id));
        places.push((part, builder.count()));
        builder.push(&record);
    }
    let batches = Vec::from_iter(
        builders.into_iter().map(|(partition, ids, builder)| (partition, ids, builder.finish(Compression::None))),
    );
    batches.iter().try_for_each(|(.., batch)| batch.check_size()).map_err(refusal)?;
    Ok((batches, Layout::Records(places)))
}

fn ids_of(batch: &Batch, given: &[Bytes]) -> Result<Vec<u8>> {
    let (count, mut ids) = (batch.offset_count() as usize, Vec::new());
    if ![0, count].contains(&given.len()) {
        return Err(Error::invalid(format_args!(
            "there are {} batch_ids for {count} records: give one for each",
            given.len()
        )));
    }
    for (number, id) in (0..).zip(given).filter(|(_, id)| !id.is_empty()) {
        check_id(id)?;
        ids::push_id(&mut ids, number, id);
    }
    Ok(ids)
}

fn check_id(id: &[u8]) -> Result<()> {
    match id.len() {
        1..=ID_BYTES_MAX => Ok(()),
        size => Err(Error::invalid(format_args!("an id has 1 to {ID_BYTES_MAX} bytes, and this has {size}"))),
    }
}

/// One such record would throw every function's event time ahead.
fn check_time(batch: &Batch, topic: &TopicRecord, now: i64) -> Result<()> {
    let (ahead, allowed) = (batch.timestamp_max().saturating_sub(now), topic.future_ms_max);
    if allowed >= 0 && ahead > allowed {
        return Err(Error::invalid(format_args!(
            "the timestamp {} is {ahead} ms in the future, and topic {} allows {allowed} ms: give it in milliseconds and \
             check the producer's clock, or allow more with `cauce topic alter --future`",
            batch.timestamp_max(),
            topic.name
        )));
    }
    Ok(())
}

fn keyless(topic: &TopicRecord) -> Error {
    Error::invalid(format_args!("topic {} is compacted, so each record needs a key: give it one", topic.name))
}

fn refusal(error: cauce_record::Error) -> Error {
    Error::new(if error.is_too_large() { Reason::TooLarge } else { Reason::Invalid }, error)
}
