//! Checks a request to produce, and turns it into one batch for each partition.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use cauce_proto::{
    Error, Reason, Result, Subject,
    internal::{BatchTags, TopicRecord, Writer, writer::Id},
    v1::{self, ProduceRequest, Sequence},
};
use cauce_record::{
    Batch, BatchBuilder, Compression, Producer, Record,
    limits::{BATCH_BYTES_MAX, BATCH_DECOMPRESSED_BYTES_MAX, ID_BYTES_MAX},
    partitioner::partition_for_key,
};

use crate::{broker::Broker, catalog::Catalog, controller, ids, pools::blocking, records};

const PRODUCER_NAME_BYTES_MAX: usize = 64;

/// What one of Kafka's producers has for one partition, which the topic has.
pub struct KafkaProduce {
    pub topic: Arc<TopicRecord>,
    pub partition: u32,
    pub batch: Bytes,
    pub may_use_zstd: bool,
}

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

type Split = (Vec<(u32, BatchTags, Batch)>, Layout);

/// What is wrong with the keys of the records that a client has sent to one partition.
#[derive(Default)]
struct KeyFaults {
    has_keyless: bool,
    misplaced: u32,
}

impl Broker {
    pub(super) async fn take_in(&self, request: ProduceRequest) -> Result<Intake> {
        let ProduceRequest { topic, partition, records, batch, sequence, topic_id, batch_ids, .. } = request;
        let topic = self.resolve_topic(&topic, topic_id, partition).await?;
        controller::check_writable(&topic)?;
        let (tags, now) = (tags(sequence, partition)?, self.platform.clock.now());
        let (batches, layout) = match (records.is_empty(), batch.is_empty(), partition) {
            (false, true, _) if batch_ids.is_empty() => split(records, partition, tags, &topic, now)?,
            (false, true, _) => return Err(Error::invalid("batch_ids are for a batch: set each record's own id")),
            (true, false, Some(partition)) => {
                let (batch, misplaced) = self.admit(Batch::parse(batch).map_err(refusal)?, &topic, partition).await?;
                let ids = ids_of(&batch, &batch_ids)?.into();
                (vec![(partition, BatchTags { ids, misplaced, ..tags }, batch)], Layout::Batch)
            }
            (true, false, None) => return Err(Error::invalid("an encoded batch needs a partition: set one")),
            _ => return Err(Error::invalid("a produce request holds either records or a batch: set exactly one")),
        };
        self.validate(Intake { topic, batches, layout }).await
    }

    /// The same for a batch from one of Kafka's producers, which number it within.
    pub(super) async fn take_in_kafka(&self, request: KafkaProduce) -> Result<Intake> {
        let KafkaProduce { topic, partition, batch, may_use_zstd } = request;
        controller::check_writable(&topic)?;
        let batch = Batch::parse(batch).map_err(refusal)?;
        if batch.compression() == Compression::Zstd && !may_use_zstd {
            return Err(Error::invalid("this version of the request does not allow zstd").about(Subject::Setting));
        }
        let tags = match batch.producer() {
            None => BatchTags::default(),
            Some(Producer { id, epoch: epoch @ 0.., sequence: sequence @ 0.. }) => BatchTags {
                writer: Some(Writer { id: Some(Id::Kafka(id)) }),
                epoch: epoch as u32,
                sequence: sequence as u64,
                ..BatchTags::default()
            },
            Some(_) => return Err(Error::invalid("a batch that names its producer needs an epoch and a sequence")),
        };
        let (batch, misplaced) = self.admit(batch, &topic, partition).await?;
        let batches = vec![(partition, BatchTags { misplaced, ..tags }, batch)];
        self.validate(Intake { topic, batches, layout: Layout::Batch }).await
    }

    /// Holds the records to the topic's schemas. Only a refusal costs a round trip, since they may be of a new version.
    async fn validate(&self, intake: Intake) -> Result<Intake> {
        if intake.topic.has_schema {
            let catalog = self.catalog();
            if let Some(refusal) = self.find_misfit(&catalog, &intake).await? {
                let confirmed = self.catalog_confirmed().await?;
                let refusal = if Arc::ptr_eq(&catalog, &confirmed) {
                    Some(refusal)
                } else {
                    self.find_misfit(&confirmed, &intake).await?
                };
                refusal.map_or(Ok(()), Err)?;
            }
        }
        Ok(intake)
    }

    async fn find_misfit(
        &self,
        catalog: &Arc<Catalog>,
        Intake { topic, batches, layout }: &Intake,
    ) -> Result<Option<Error>> {
        let Some(contract) = self.schemas.contract(catalog, topic.id).await? else { return Ok(None) };
        let batches = Vec::from_iter(batches.iter().map(|(.., batch)| batch.clone()));
        let is_plain = batches.iter().all(|batch| batch.compression() == Compression::None);
        let room =
            self.validation_room.take(if is_plain { BATCH_BYTES_MAX } else { BATCH_DECOMPRESSED_BYTES_MAX }).await?;
        let find = move || {
            let _room = room;
            for (part, batch) in batches.iter().enumerate() {
                for (number, record) in (0..).zip(batch.records().map_err(refusal)?) {
                    let (_, record) = record.map_err(refusal)?;
                    if let Err(flaw) = contract.check(&record) {
                        return Ok(Some(((part, number), record.key, flaw)));
                    }
                }
            }
            Ok::<_, Error>(None)
        };
        Ok(blocking(find).await?.map(|(place, key, flaw)| {
            let number = match layout {
                Layout::Batch => place.1 as usize,
                Layout::Records(places) => places.iter().position(|it| *it == place).expect("each record has one"),
            };
            let key = key
                .map_or(String::new(), |key| format!(" (key {:?})", format!("{:.40}", String::from_utf8_lossy(&key))));
            Error::invalid(format_args!("record {number}{key} does not fit the schema of topic {}: {flaw}", topic.name))
        }))
    }

    /// Also returns how many of its records are misplaced.
    async fn admit(&self, batch: Batch, topic: &Arc<TopicRecord>, partition: u32) -> Result<(Batch, u32)> {
        let (topic, now, is_plain) =
            (topic.clone(), self.platform.clock.now(), batch.compression() == Compression::None);
        let admit = move || {
            let mut faults = KeyFaults::default();
            let batch = batch.admit(now, |key| faults.note(key, Some(partition), &topic)).map_err(refusal)?;
            faults.check(&topic).and(check_time(&batch, &topic, now)).map(|()| (batch, faults.misplaced))
        };
        if is_plain { admit() } else { self.decoding(admit).await }
    }
}

impl KeyFaults {
    /// `chosen` is the partition, if the client has chosen it.
    fn note(&mut self, key: Option<&[u8]>, chosen: Option<u32>, topic: &TopicRecord) {
        let partitions = topic.partitions.len() as u32;
        let is_misplaced = |(key, chosen)| partitions > 1 && partition_for_key(key, partitions) != chosen;
        self.has_keyless |= key.is_none();
        self.misplaced += u32::from(key.zip(chosen).is_some_and(is_misplaced));
    }

    fn check(&self, TopicRecord { name, compact, refuse_misplaced, .. }: &TopicRecord) -> Result<()> {
        if self.has_keyless && *compact {
            Err(Error::invalid(format_args!("topic {name} is compacted, so each record needs a key: give it one")))
        } else if self.misplaced > 0 && *refuse_misplaced {
            Err(Error::invalid(format_args!(
                "topic {name} refuses a record whose key belongs in another partition: place keys by murmur2, as Kafka's \
                 Java client does and librdkafka with partitioner=murmur2_random"
            )))
        } else {
            Ok(())
        }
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
fn split(
    records: Vec<v1::Record>,
    partition: Option<u32>,
    tags: BatchTags,
    topic: &TopicRecord,
    now: i64,
) -> Result<Split> {
    let mut faults = KeyFaults::default();
    records.iter().for_each(|record| faults.note(record.key.as_deref(), partition, topic));
    faults.check(topic)?;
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
    let finish = |(partition, ids, builder): (_, Vec<u8>, BatchBuilder)| {
        let batch = builder.finish(Compression::None);
        batch.check_size().map_err(refusal).and(check_time(&batch, topic, now))?;
        Ok((partition, BatchTags { ids: ids.into(), misplaced: faults.misplaced, ..tags.clone() }, batch))
    };
    Ok((builders.into_iter().map(finish).collect::<Result<_>>()?, Layout::Records(places)))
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
             check the producer's clock, or allow more with `cauce topic alter --max-future`",
            batch.timestamp_max(),
            topic.name
        )).about(Subject::Timestamp));
    }
    Ok(())
}

fn refusal(error: cauce_record::Error) -> Error {
    match error {
        cauce_record::Error::Checksum { .. } => Error::invalid(error).about(Subject::Checksum),
        _ => Error::new(if error.is_too_large() { Reason::TooLarge } else { Reason::Invalid }, error),
    }
}
