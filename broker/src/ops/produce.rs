//! Storing records.

use std::{collections::BTreeMap, slice, time::Duration};

use cauce_proto::{
    Error, Reason, Result,
    internal::{AppendRequest, AppendResponse, BatchTags, TaggedBatch, Writer, writer::Id},
    v1::{self, Position, ProduceRequest, ProduceResponse, Sequence},
};
use cauce_record::{Batch, BatchBuilder, Compression, Header, Record, partitioner::partition_for_key};
use cauce_replication::GroupId;
use futures_util::future::join_all;
use tokio::time::timeout;

use super::topics::partition_of;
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
            Ok(self.peers.get(target)?.append(request).await?.into_inner())
        };
        let numbered = batches.iter().all(|(tags, _)| tags.writer.is_some());
        self.route(group, if numbered { Call::RepeatableWrite } else { Call::Write }, attempt).await
    }

    pub async fn append_here(&self, group: GroupId, batches: &[(BatchTags, Batch)]) -> Result<AppendResponse> {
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
        let topic = self.resolve_topic(&topic, topic_id).await?;
        partition.map(|number| partition_of(&topic, number)).transpose()?;
        let (tags, now) = (tags(sequence, partition)?, self.clock.now());
        let (batches, places) = match (records.is_empty(), batch.is_empty(), partition) {
            (false, true, _) => split(records, partition, topic.partitions.len() as u32, now)?,
            (true, false, Some(partition)) => (vec![(partition, self.admit(batch, now).await?)], vec![(0, 0)]),
            (true, false, None) => return Err(Error::invalid("an encoded batch needs a partition: set one")),
            _ => return Err(Error::invalid("a produce request holds either records or a batch: set exactly one")),
        };

        let start = async |(partition, batch): (u32, Batch)| {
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

    async fn admit(&self, bytes: bytes::Bytes, now: i64) -> Result<Batch> {
        let batch = Batch::parse(bytes).map_err(refusal)?;
        if batch.compression() == Compression::None {
            return batch.admit(now).map_err(refusal);
        }
        self.decoding(move || batch.admit(now).map_err(refusal)).await
    }
}

impl Produce {
    /// Waits until the batches have committed.
    pub async fn finish(self) -> Result<ProduceResponse> {
        let finish = async |Part { partition, leader, offset }| {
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
fn split(records: Vec<v1::Record>, partition: Option<u32>, partitions: u32, now: i64) -> Result<Split> {
    let keyless = fastrand::u32(..partitions);
    let (mut builders, mut parts, mut places) = (Vec::new(), BTreeMap::new(), Vec::with_capacity(records.len()));
    for (number, v1::Record { key, value, headers, timestamp, .. }) in records.into_iter().enumerate() {
        let headers = headers.into_iter().map(|v1::Header { name, value }| Header { name, value }).collect();
        let record = Record { key, value, headers, timestamp: timestamp.or(Some(now)) };
        record
            .validate()
            .map_err(|error| Error::new(refusal(error.clone()).reason(), format_args!("record {number}: {error}")))?;
        let partition =
            partition.or_else(|| Some(partition_for_key(record.key.as_ref()?, partitions))).unwrap_or(keyless);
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

fn refusal(error: cauce_record::Error) -> Error {
    Error::new(if error.is_too_large() { Reason::TooLarge } else { Reason::Invalid }, error)
}
