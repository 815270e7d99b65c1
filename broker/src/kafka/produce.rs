//! Producers.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::ensure;
use cauce_kafka::*;
use cauce_proto::internal::TopicRecord;
use cauce_record::Producer;
use cauce_replication::GroupId;
use parking_lot::Mutex;

use super::{
    client::{Client, Use, partition_of},
    fault::{Fault, Outcome},
};
use crate::{
    ops::{KafkaProduce, Produce},
    pki::secret_bytes,
};

const BATCHES_FROM_VERSION: i16 = 3;
const ZSTD_FROM_VERSION: i16 = 7;

/// A request whose batches have their places in line.
pub struct Started {
    wants_answer: bool,
    throttle_ms: i32,
    topics: Vec<(ProducedTopic, Vec<Part>)>,
}

/// A partition, and its batch.
type Part = (i32, Outcome<Queued>);

struct Queued {
    group: GroupId,
    producer: Option<Producer>,
    produce: Produce,
}

/// For each partition, the first of the connection's numbered batches that has failed since one was stored.
///
/// A partition does not know a producer whose first batch it has refused. Saying so to the batches behind that one would
/// make a client number them afresh, although the first may have been stored after all.
#[derive(Default)]
pub struct Setbacks(Mutex<BTreeMap<GroupId, Producer>>);

impl Client {
    /// Ids need no registry, since they are random. So one that asks again gets a new one rather than a new epoch.
    pub async fn init_producer_id(&self, _: &Header, request: InitProducerIdRequest) -> InitProducerIdResponse {
        match request.transaction {
            Some(_) => InitProducerIdResponse { error: Fault::no_transactions().code, ..Default::default() },
            None => InitProducerIdResponse {
                producer: i64::from_be_bytes(secret_bytes()) & i64::MAX,
                epoch: 0,
                ..Default::default()
            },
        }
    }

    pub async fn start_produce(&self, header: &Header, request: ProduceRequest, bytes: usize) -> Started {
        let throttle = self.broker.charge_produce(&self.actor().user, bytes);
        let refusal = match request.acks {
            _ if header.version < BATCHES_FROM_VERSION => Some(Code::UNSUPPORTED_VERSION.into()),
            ..-1 | 2.. => Some(Code::INVALID_REQUIRED_ACKS.into()),
            _ => request.transaction.map(|_| Fault::no_transactions()),
        };
        let mut topics = Vec::new();
        for ProduceTopic { name, id, partitions } in request.topics {
            let topic = match &refusal {
                Some(fault) => Err(Fault::clone(fault)),
                None => self.topic(&name, id, Use::Write).await,
            };
            let mut started = Vec::new();
            for part in partitions {
                started.push((part.partition, self.start_batch(header, &topic, part).await));
            }
            topics.push((ProducedTopic { name, id, partitions: Vec::new() }, started));
        }
        Started {
            wants_answer: request.acks != 0,
            throttle_ms: throttle.as_millis().try_into().unwrap_or(i32::MAX),
            topics,
        }
    }

    /// A client that wants no answer learns of a failure by losing its connection.
    pub async fn finish_produce(&self, started: Started) -> anyhow::Result<Option<ProduceResponse>> {
        let mut response = ProduceResponse { topics: Vec::new(), throttle_ms: started.throttle_ms };
        for (mut topic, batches) in started.topics {
            for (partition, queued) in batches {
                let (offset, start) = match queued {
                    Ok(queued) => self.finish_batch(queued).await,
                    Err(fault) => (Err(fault), -1),
                };
                let (offset, Fault { code: error, message }) = (*offset.as_ref().unwrap_or(&-1), Fault::of(offset));
                ensure!(
                    started.wants_answer || error == Code::NONE,
                    "a produce without acks has failed with {error:?}"
                );
                topic.partitions.push(ProducedPartition {
                    partition,
                    error,
                    offset,
                    start,
                    message,
                    ..Default::default()
                });
            }
            response.topics.push(topic);
        }
        Ok(started.wants_answer.then_some(response))
    }

    async fn start_batch(
        &self,
        header: &Header,
        topic: &Outcome<Arc<TopicRecord>>,
        ProducePartition { partition, records: Records(mut records) }: ProducePartition,
    ) -> Outcome<Queued> {
        let ((partition, group), batch) = (partition_of(topic, partition)?, records.pop().unwrap_or_default());
        let (producer, may_use_zstd) = (Producer::of(&batch), header.version >= ZSTD_FROM_VERSION);
        let request = KafkaProduce { topic: topic.clone()?, partition, batch, may_use_zstd };
        Ok(Queued { group, producer, produce: self.perform(request).await.map_err(Fault::writing)? })
    }

    /// Also returns the partition's start, by which a client tells whether it has been forgotten for lack of records.
    async fn finish_batch(&self, Queued { group, producer, produce }: Queued) -> (Outcome<i64>, i64) {
        let mut offset = produce.finish().await.map(|stored| stored.positions[0].offset as i64).map_err(Fault::writing);
        if let Some(producer) = producer {
            offset = self.setbacks.note(group, producer, offset);
        }
        (offset, self.broker.local_bounds(group).map_or(-1, |bounds| bounds.start as i64))
    }
}

impl Setbacks {
    fn note(&self, group: GroupId, batch: Producer, outcome: Outcome<i64>) -> Outcome<i64> {
        let mut setbacks = self.0.lock();
        let is_before =
            |first: &Producer| (first.id, first.epoch) == (batch.id, batch.epoch) && first.sequence < batch.sequence;
        match outcome {
            Err(fault) if setbacks.get(&group).is_some_and(is_before) => {
                return Err(fault.replace(Code::UNKNOWN_PRODUCER_ID, Code::OUT_OF_ORDER_SEQUENCE_NUMBER));
            }
            Err(_) => setbacks.insert(group, batch),
            Ok(_) => setbacks.remove(&group),
        };
        outcome
    }
}
