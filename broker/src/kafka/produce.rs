//! Producers.

use std::sync::Arc;

use anyhow::ensure;
use cauce_kafka::*;
use cauce_proto::internal::TopicRecord;
use cauce_replication::GroupId;

use super::{
    client::{Client, Use, partition_of},
    fault::{Fault, Outcome},
    setbacks::Setbacks,
};
use crate::{
    ops::{KafkaProduce, Produce},
    producer_id,
};

const BATCHES_FROM_VERSION: i16 = 3;
const ZSTD_FROM_VERSION: i16 = 7;

/// A request whose batches have their places in line.
pub struct Started {
    wants_answer: bool,
    throttle_ms: i32,
    topics: Vec<(ProducedTopic, Vec<Part>)>,
}

/// A partition, with its Raft group and its batch.
type Part = (i32, Outcome<(GroupId, Outcome<Produce>)>);

impl Client {
    /// A producer that asks again gets a new id rather than a new epoch.
    pub async fn init_producer_id(&self, _: &Header, request: InitProducerIdRequest) -> InitProducerIdResponse {
        match request.transaction {
            Some(_) => InitProducerIdResponse { error: Fault::no_transactions().code, ..Default::default() },
            None => InitProducerIdResponse {
                producer: producer_id::issue(self.broker.id, self.broker.platform.clock.now()),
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
    pub async fn finish_produce(
        &self,
        started: Started,
        setbacks: &mut Setbacks,
    ) -> anyhow::Result<Option<ProduceResponse>> {
        let mut response = ProduceResponse { topics: Vec::new(), throttle_ms: started.throttle_ms };
        for (mut topic, batches) in started.topics {
            for (partition, queued) in batches {
                let refusal =
                    |Fault { code, message }| ProducedPartition { error: code, message, ..Default::default() };
                let done = match queued {
                    Ok((group, produce)) => setbacks.explain(group, self.finish_batch(group, produce).await),
                    Err(fault) => Err(fault),
                };
                let done = done.unwrap_or_else(refusal);
                ensure!(started.wants_answer || done.error == Code::NONE, "a produce without acks has failed");
                topic.partitions.push(ProducedPartition { partition, ..done });
            }
            response.topics.push(topic);
        }
        Ok(started.wants_answer.then_some(response))
    }

    async fn finish_batch(&self, group: GroupId, produce: Outcome<Produce>) -> Outcome<ProducedPartition> {
        let offset = produce?.finish().await.map_err(Fault::writing)?.positions[0].offset as i64;
        let start = self.broker.local_bounds(group).map_or(-1, |bounds| bounds.start as i64);
        Ok(ProducedPartition { offset, start, ..Default::default() })
    }

    async fn start_batch(
        &self,
        header: &Header,
        topic: &Outcome<Arc<TopicRecord>>,
        ProducePartition { partition, records: Records(mut records) }: ProducePartition,
    ) -> Outcome<(GroupId, Outcome<Produce>)> {
        let ((partition, group), batch) = (partition_of(topic, partition)?, records.pop().unwrap_or_default());
        let may_use_zstd = header.version >= ZSTD_FROM_VERSION;
        let request = KafkaProduce { topic: topic.clone()?, partition, batch, may_use_zstd };
        Ok((group, self.perform(request).await.map_err(Fault::writing)))
    }
}
