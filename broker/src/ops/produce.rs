//! Storing records.

use std::{collections::BTreeMap, slice, sync::Arc, time::Duration};

use cauce_proto::{
    Error, Reason, Result,
    internal::{AppendRequest, AppendResponse, BatchTags, TaggedBatch, TopicRecord, Writer, writer::Id},
    v1::{self, Position, ProduceRequest, ProduceResponse, Sequence},
};
use cauce_record::{Batch, BatchBuilder, Compression, Header, Record, partitioner::partition_for_key};
use cauce_replication::GroupId;
use futures_util::future::join_all;
use tokio::time::timeout;

use crate::{broker::Broker, node::Pending, route::Call};

const PRODUCER_NAME_BYTES_MAX: usize = 64;
/// A leader that has kept its majority this long without committing has a stalled disk.
const COMMIT_TIME_MAX: Duration = Duration::from_secs(30);

/// A request whose batches have their places in line.
pub struct Produce {
    parts: Vec<Part>,
    /// For each position to report: which part, and how far into it.
    places: Vec<(usize, u64)>,
    /// Whether it is known already that it will not succeed.
    pub failed: bool,
}

/// What a request has for one partition.
struct Part {
    partition: u32,
    leader: u32,
    offset: Offset,
}

enum Offset {
    Pending(Pending),
    Known(Result<u64>),
}

impl Broker {
    pub async fn produce(&self, request: ProduceRequest) -> Result<ProduceResponse> {
        self.start_produce(request).await?.finish().await
    }

    /// Appends batches, in order, through the partition's leader.
    pub async fn append(&self, group: GroupId, batches: &[(BatchTags, Batch)]) -> Result<AppendResponse> {
        let attempt = |target| async move {
            if target == self.id {
                return self.append_here(group, batches).await;
            }
            let tagged = |(tags, batch): &(BatchTags, Batch)| TaggedBatch {
                tags: Some(tags.clone()),
                batch: batch.bytes().clone(),
            };
            let request = AppendRequest { group, batches: batches.iter().map(tagged).collect() };
            self.ask(target, request).await
        };
        let numbered = batches.iter().all(|(tags, _)| tags.writer.is_some());
        self.route(group, if numbered { Call::RepeatableWrite } else { Call::Write }, attempt).await
    }

    pub async fn append_forwarded(&self, AppendRequest { group, batches }: AppendRequest) -> Result<AppendResponse> {
        let parse = |TaggedBatch { tags, batch }| {
            let batch = Batch::parse(batch).and_then(|batch| batch.check_size().map(|()| batch));
            Ok((tags.unwrap_or_default(), batch.map_err(Error::invalid)?))
        };
        self.append_here(group, &batches.into_iter().map(parse).collect::<Result<Vec<_>>>()?).await
    }

    async fn append_here(&self, group: GroupId, batches: &[(BatchTags, Batch)]) -> Result<AppendResponse> {
        let mut pending = Vec::new();
        for (tags, batch) in batches {
            pending.push(committed(self.enqueue(group, tags.clone(), batch).await?));
        }
        Ok(AppendResponse { offsets: join_all(pending).await.into_iter().collect::<Result<_>>()?, leader: self.id })
    }

    async fn enqueue(&self, group: GroupId, tags: BatchTags, batch: &Batch) -> Result<Pending> {
        let room = self.produce_room.take(batch.bytes().len()).await?;
        Ok(self.node.append(group, tags, batch, room).await)
    }

    /// Checks the whole request before any of it is stored. Returns as soon as no later request can overtake this one:
    /// once it is queued here, if it is `direct`, and otherwise once it is stored, since it may have to be sent on.
    pub async fn start_produce(&self, request: ProduceRequest) -> Result<Produce> {
        let ProduceRequest { topic, partition, records, batch, sequence, direct, topic_id } = request;
        let topic = self.resolve_topic(&topic, topic_id, partition).await?;
        let (tags, now) = (tags(sequence, partition)?, self.platform.clock.now());
        let (batches, places) = match (records.is_empty(), batch.is_empty(), partition) {
            (false, true, _) => split(records, partition, &topic, now)?,
            (true, false, Some(partition)) => (vec![(partition, self.admit(batch, &topic, now).await?)], vec![(0, 0)]),
            (true, false, None) => return Err(Error::invalid("an encoded batch needs a partition: set one")),
            _ => return Err(Error::invalid("a produce request holds either records or a batch: set exactly one")),
        };

        batches.iter().try_for_each(|(_, batch)| check_time(batch, &topic, now))?;

        let (topic, tags) = (&topic, &tags);
        let start = |(partition, batch): (u32, Batch)| async move {
            let group = topic.partitions[partition as usize].group;

            let (leader, offset) = if direct {
                let pending = self.enqueue(group, tags.clone(), &batch).await;
                (self.id, pending.map_or_else(|error| Offset::Known(Err(error)), Offset::Pending))
            } else {
                let stored = self.append(group, slice::from_ref(&(tags.clone(), batch))).await;
                let leader = stored.as_ref().map_or(0, |stored| stored.leader);
                let no_offset = || Error::new(Reason::OutcomeUnknown, "the leader gave no offset");
                (leader, Offset::Known(stored.and_then(|stored| stored.offsets.first().copied().ok_or_else(no_offset))))
            };
            Part { partition, leader, offset }
        };
        let parts = join_all(batches.into_iter().map(start)).await;
        let failed = parts.iter().any(|part| matches!(part.offset, Offset::Known(Err(_))));
        Ok(Produce { parts, places, failed })
    }

    async fn admit(&self, bytes: bytes::Bytes, topic: &Arc<TopicRecord>, now: i64) -> Result<Batch> {
        let (batch, topic) = (Batch::parse(bytes).map_err(refusal)?, topic.clone());
        let is_plain = batch.compression() == Compression::None;
        let admit = move || match batch.admit(now).map_err(refusal)? {
            batch if topic.compact && !batch.is_keyed().map_err(refusal)? => Err(keyless(&topic)),
            batch => Ok(batch),
        };
        if is_plain { admit() } else { self.decoding(admit).await }
    }
}

impl Produce {
    /// Waits until the batches have committed.
    pub async fn finish(self) -> Result<ProduceResponse> {
        let finish = |Part { partition, leader, offset }| async move {
            let offset = match offset {
                Offset::Pending(pending) => committed(pending).await,
                Offset::Known(offset) => offset,
            };
            Ok(Position { partition, leader, offset: offset? })
        };
        let (stored, failed): (Vec<Result<_>>, Vec<_>) =
            join_all(self.parts.into_iter().map(finish)).await.into_iter().partition(Result::is_ok);
        let stored: Vec<_> = stored.into_iter().flatten().collect();
        let worst =
            failed.into_iter().filter_map(Result::err).max_by_key(|error| error.reason() == Reason::OutcomeUnknown);
        match worst {
            None => {
                let position =
                    |(part, delta): (usize, u64)| Position { offset: stored[part].offset + delta, ..stored[part] };
                Ok(ProduceResponse { positions: self.places.into_iter().map(position).collect() })
            }
            Some(error) if stored.is_empty() => Err(error),
            Some(error) => {
                let partitions: Vec<_> = stored.iter().map(|position| position.partition).collect();
                Err(Error::new(
                    Reason::OutcomeUnknown,
                    format_args!("only partitions {partitions:?} are known to have stored their records: {error}"),
                ))
            }
        }
    }
}

async fn committed(offset: impl Future<Output = Result<u64>>) -> Result<u64> {
    let stalled = |_| Err(Error::new(Reason::OutcomeUnknown, "the partition's leader did not commit in time"));
    timeout(COMMIT_TIME_MAX, offset).await.unwrap_or_else(stalled)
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
    Ok(BatchTags { writer: Some(Writer { id: Some(Id::Producer(producer)) }), sequence: number })
}

type Split = (Vec<(u32, Batch)>, Vec<(usize, u64)>);

/// Encodes plain records as one batch for each partition, and says where among them each record went.
fn split(records: Vec<v1::Record>, partition: Option<u32>, topic: &TopicRecord, now: i64) -> Result<Split> {
    if topic.compact && records.iter().any(|record| record.key.is_none()) {
        return Err(keyless(topic));
    }
    let partitions = topic.partitions.len() as u32;
    let any = fastrand::u32(..partitions);
    let (mut builders, mut parts, mut places) = (Vec::new(), BTreeMap::new(), Vec::with_capacity(records.len()));
    for (number, v1::Record { key, value, headers, timestamp, .. }) in records.into_iter().enumerate() {
        let headers = headers.into_iter().map(|v1::Header { name, value }| Header { name, value }).collect();
        let record = Record { key, value, headers, timestamp: timestamp.or(Some(now)) };
        record
            .validate()
            .map_err(|error| Error::new(refusal(error.clone()).reason(), format_args!("record {number}: {error}")))?;
        let partition = partition.or_else(|| Some(partition_for_key(record.key.as_ref()?, partitions))).unwrap_or(any);
        let part = *parts.entry(partition).or_insert_with(|| {
            builders.push((partition, BatchBuilder::default()));
            builders.len() - 1
        });
        places.push((part, builders[part].1.count().into()));
        builders[part].1.push(&record);
    }
    let batches: Vec<_> =
        builders.into_iter().map(|(partition, builder)| (partition, builder.finish(Compression::None))).collect();
    batches.iter().try_for_each(|(_, batch)| batch.check_size()).map_err(refusal)?;
    Ok((batches, places))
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
