//! Positions in partitions: by time, by leader epoch, and moving the start.

use std::sync::Arc;

use cauce_kafka::*;
use cauce_proto::internal::TopicRecord;

use super::{
    client::{Client, Led, Use},
    distinct, each,
    fault::{Fault, Outcome},
};
use crate::ops::{DeleteRecords, FindOffset, Found, Sought};

impl Client {
    pub async fn list_offsets(&self, _: &Header, request: ListOffsetsRequest) -> ListOffsetsResponse {
        let mut topics = Vec::new();
        for SoughtTopic { name, partitions } in distinct(request.topics, |topic| topic.name.clone()) {
            let topic = &self.topic(&name, Uuid::default(), Use::See).await;
            let find = |wanted: SoughtPartition| async move {
                let found = self.list_offset(topic, &wanted).await;
                let found = found.unwrap_or_else(|fault| FoundPartition { error: fault.code, ..Default::default() });
                FoundPartition { partition: wanted.partition, ..found }
            };
            topics.push(FoundTopic { partitions: each(distinct(partitions, |it| it.partition), find).await, name });
        }
        ListOffsetsResponse { throttle_ms: 0, topics }
    }

    /// No committed record is ever lost, so this always tells a client that its position still holds.
    pub async fn find_epoch_ends(&self, _: &Header, request: EpochRequest) -> EpochResponse {
        let mut topics = Vec::new();
        for EpochTopic { name, partitions } in distinct(request.topics, |topic| topic.name.clone()) {
            let topic = &self.topic(&name, Uuid::default(), Use::See).await;
            let find = |wanted: EpochPartition| async move {
                let found = self.find_epoch_end(topic, &wanted).await;
                let found = found.unwrap_or_else(|fault| EpochEnd { error: fault.code, ..Default::default() });
                EpochEnd { partition: wanted.partition, ..found }
            };
            topics.push(EpochEnds { partitions: each(distinct(partitions, |it| it.partition), find).await, name });
        }
        EpochResponse { throttle_ms: 0, topics }
    }

    pub async fn delete_records(&self, _: &Header, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
        let topics = each(distinct(request.topics, |topic| topic.name.clone()), |topic| self.trim(topic)).await;
        DeleteRecordsResponse { throttle_ms: 0, topics }
    }

    async fn list_offset(
        &self,
        topic: &Outcome<Arc<TopicRecord>>,
        wanted: &SoughtPartition,
    ) -> Outcome<FoundPartition> {
        let led = self.lead(topic, wanted.partition, wanted.leader_epoch)?;
        let sought = match wanted.timestamp {
            time @ 0.. => Sought::Time(time),
            SoughtPartition::LATEST => Sought::End,
            SoughtPartition::EARLIEST | SoughtPartition::EARLIEST_LOCAL => Sought::Start,
            SoughtPartition::GREATEST_TIMESTAMP => Sought::GreatestTime,
            SoughtPartition::LATEST_TIERED | SoughtPartition::EARLIEST_UNTIERED => return Ok(FoundPartition::default()),
            _ => return Err(Code::UNSUPPORTED_VERSION.into()),
        };
        let Some(Found { offset, timestamp }) = self.find(topic, &led, sought).await? else {
            return Ok(<_>::default());
        };
        Ok(FoundPartition {
            offset: offset as i64,
            timestamp: timestamp.unwrap_or(-1),
            leader_epoch: led.epoch,
            ..Default::default()
        })
    }

    async fn find_epoch_end(&self, topic: &Outcome<Arc<TopicRecord>>, wanted: &EpochPartition) -> Outcome<EpochEnd> {
        let (led, epoch) = (self.lead(topic, wanted.partition, wanted.leader_epoch)?, wanted.wanted_epoch);
        let sought = match epoch {
            _ if epoch == led.epoch => Sought::End,
            0.. if epoch < led.epoch => Sought::EpochEnd(epoch as u32),
            _ => return Ok(EpochEnd::default()),
        };
        let end = self.find(topic, &led, sought).await?.map_or(-1, |found| found.offset as i64);
        Ok(EpochEnd { epoch, end, ..EpochEnd::default() })
    }

    async fn find(&self, topic: &Outcome<Arc<TopicRecord>>, led: &Led, sought: Sought) -> Outcome<Option<Found>> {
        self.perform(FindOffset { topic: topic.clone()?, partition: led.number, sought }).await.map_err(Fault::reading)
    }

    async fn trim(&self, TrimTopic { name, partitions }: TrimTopic) -> TrimmedTopic {
        let (topic, partitions) =
            (self.topic(&name, Uuid::default(), Use::See).await, distinct(partitions, |it| it.partition));
        let check = |wanted: &TrimPartition| match (self.lead(&topic, wanted.partition, -1)?.number, wanted.start) {
            (_, ..-1) => Err(Fault::from(Code::OFFSET_OUT_OF_RANGE)),
            (number, start) => Ok((number, u64::try_from(start).ok())),
        };
        let checked = Vec::from_iter(partitions.iter().map(check));
        let mut starts = match (topic, Vec::from_iter(checked.iter().flatten().copied())) {
            (Ok(topic), cuts) if !cuts.is_empty() => self.perform(DeleteRecords { topic, cuts }).await,
            _ => Ok(Vec::new()),
        }
        .map(Vec::into_iter);

        let mut start_next = |_| match &mut starts {
            Ok(starts) => starts.next().expect("there is one for each cut").map_err(Fault::reading),
            Err(error) => {
                Err(Fault::managing(error.clone()).replace(Code::NOT_CONTROLLER, Code::NOT_LEADER_OR_FOLLOWER))
            }
        };
        let answer =
            |(TrimPartition { partition, .. }, checked): (_, Outcome<_>)| match checked.and_then(&mut start_next) {
                Ok(start) => TrimmedPartition { partition, start: start as i64, error: Code::NONE },
                Err(fault) => TrimmedPartition { partition, start: -1, error: fault.code },
            };
        TrimmedTopic { name, partitions: partitions.into_iter().zip(checked).map(answer).collect() }
    }
}
