//! Long polls over many partitions. Stored batches go out as they are.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use cauce_kafka::*;
use cauce_proto::v1::{self, fetch_request::From};
use cauce_record::{Batch, limits::MESSAGE_BYTES_MAX};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, timeout_at};

use super::{
    client::{Client, Led, Use},
    fault::{Fault, Outcome},
};
use crate::lobby::Claim;

const WAIT_MAX: Duration = Duration::from_secs(30);
/// The size of what lies beyond an offset is only estimated. A read gets room for twice that, and this much more.
const SLACK_BYTES: usize = 64 << 10;
/// What a partition takes in a response, its records aside.
const PARTITION_BYTES: usize = 64;

/// For each topic of a request, each of its partitions.
type Survey = Vec<Vec<Outcome<Led>>>;

impl Client {
    /// Returns the response's frame, and its room.
    pub async fn fetch(&self, header: &Header, request: FetchRequest) -> Result<(Bytes, Option<Claim>)> {
        let encode = |response| encode_response::<FetchRequest>(header, &response);
        // No session is ever granted, so clients name all their partitions each time.
        if request.session_epoch > 0 {
            return Ok((encode(FetchResponse { error: Code::FETCH_SESSION_ID_NOT_FOUND, ..Default::default() }), None));
        }
        let read = |rate: Option<u64>| {
            let bytes_max =
                size(request.bytes_max).min(MESSAGE_BYTES_MAX).min(rate.map_or(usize::MAX, |rate| rate as usize));
            self.await_and_read(&request, bytes_max)
        };
        match self.broker.admit_fetch(&self.actor().user, read, |(topics, _)| record_bytes(topics)).await {
            Ok((topics, claim)) => Ok((encode(FetchResponse { topics, ..Default::default() }), claim)),
            // It is over its quota, or the broker is out of room. Either way it has waited, and will ask again.
            Err(error) if error.is_retryable() => {
                let topics = self.read(&request, &self.survey(&request).await, None).await;
                Ok((encode(FetchResponse { topics, ..Default::default() }), None))
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn await_and_read(
        &self,
        request: &FetchRequest,
        bytes_max: usize,
    ) -> cauce_proto::Result<(Vec<FetchedTopic>, Option<Claim>)> {
        let deadline = Instant::now() + Duration::from_millis(size(request.wait_ms) as u64).min(WAIT_MAX);
        let (survey, ready) = loop {
            let (mut catalogs, mut survey) = (self.broker.directory().catalog.subscribe(), self.survey(request).await);
            let (ready, is_urgent) = self.ready(request, &survey);
            if is_urgent || ready >= size(request.bytes_min).min(bytes_max.max(1)) || Instant::now() >= deadline {
                break (survey, ready);
            }
            let mut news = FuturesUnordered::from_iter(survey.iter_mut().flatten().flatten().map(await_change));
            let _quiet = timeout_at(deadline, async {
                tokio::select! {
                    _ = news.next() => {}
                    _ = catalogs.changed() => {}
                }
            })
            .await;
        };
        if ready == 0 {
            return Ok((self.read(request, &survey, Some(bytes_max)).await, None));
        }

        let overhead = PARTITION_BYTES * survey.iter().map(Vec::len).sum::<usize>();
        let mut room = (2 * ready + SLACK_BYTES).min(bytes_max);
        loop {
            let claim = self.lobby.replies.claim(&self.caller, room + overhead).await?;
            let topics = self.read(request, &survey, Some(room.min(bytes_max))).await;
            // The first batch comes whatever its size.
            let excess = match record_bytes(&topics) {
                bytes if bytes <= room => return Ok((topics, Some(claim))),
                bytes => bytes,
            };
            drop(claim);
            match self.lobby.replies.try_claim(&self.caller, excess + overhead) {
                Ok(claim) => return Ok((topics, Some(claim))),
                Err(_) => room = excess,
            }
        }
    }

    async fn survey(&self, request: &FetchRequest) -> Survey {
        let mut survey = Vec::new();
        for FetchTopic { name, id, partitions } in &request.topics {
            let topic = self.topic(name, *id, Use::Read).await;
            survey.push(partitions.iter().map(|it| self.lead(&topic, it.partition, it.leader_epoch)).collect());
        }
        survey
    }

    /// About how many bytes there are to read, and whether the client must hear of something at once.
    fn ready(&self, request: &FetchRequest, survey: &Survey) -> (usize, bool) {
        let (mut bytes, mut is_urgent) = (0, survey.iter().all(Vec::is_empty));
        for (wanted, led) in request.topics.iter().flat_map(|topic| &topic.partitions).zip(survey.iter().flatten()) {
            match (led, wanted.offset as u64) {
                (Ok(Led { bounds, .. }), offset) if offset == bounds.end => {}
                (Ok(Led { bounds, group, .. }), offset) => {
                    let kept = if offset < bounds.local_start {
                        u64::MAX
                    } else {
                        self.broker.reader.bytes_from(*group, offset)
                    };
                    bytes += (kept as usize).min(size(wanted.bytes_max)).max(1);
                    is_urgent |= !(bounds.start..bounds.end).contains(&offset);
                }
                (Err(_), _) => is_urgent = true,
            }
        }
        (bytes, is_urgent)
    }

    /// Without `bytes_max` it reads no records.
    async fn read(&self, request: &FetchRequest, survey: &Survey, mut bytes_max: Option<usize>) -> Vec<FetchedTopic> {
        let (mut topics, mut bytes) = (Vec::new(), 0);
        for (topic, leds) in request.topics.iter().zip(survey) {
            let mut partitions = Vec::new();
            for (wanted, led) in topic.partitions.iter().zip(leds) {
                let left = bytes_max.filter(|&most| bytes == 0 || bytes < most).map(|most| most.saturating_sub(bytes));
                let mut fetched = match led {
                    Ok(led) => self.read_partition(wanted, led, left).await,
                    Err(fault) => Err(fault.clone()),
                }
                .unwrap_or_else(|fault| FetchedPartition { error: fault.code, ..Default::default() });
                // Only the first may pass the limits, so that no batch is too large to be read.
                let read = batch_bytes(&fetched);
                if bytes > 0 && read > size(wanted.bytes_max).min(left.unwrap_or(0)) {
                    fetched.records = Records::default();
                    bytes_max.take_if(|most| bytes + read > *most);
                }
                bytes += batch_bytes(&fetched);
                partitions.push(FetchedPartition { partition: wanted.partition, ..fetched });
            }
            topics.push(FetchedTopic { name: topic.name.clone(), id: topic.id, partitions });
        }
        topics
    }

    async fn read_partition(
        &self,
        wanted: &FetchPartition,
        led: &Led,
        bytes_max: Option<usize>,
    ) -> Outcome<FetchedPartition> {
        let (offset, mut start, mut end, mut batches) =
            (wanted.offset as u64, led.bounds.start, led.bounds.end, Vec::new());
        if let Some(bytes_max) = bytes_max.filter(|_| offset != end) {
            let bytes_max = bytes_max.min(size(wanted.bytes_max)).max(1) as u32;
            let request =
                v1::FetchRequest { from: Some(From::Offset(offset)), bytes_max, encoded: true, ..Default::default() };
            v1::FetchResponse { start, end, batches, .. } =
                self.broker.fetch_from(led.group, &request).await.map_err(Fault::reading)?;
            // Compaction has left nothing from there on, and a client moves only past a batch.
            if batches.is_empty() && offset < end {
                batches.push(Batch::filler(end - 1, led.epoch as u32).bytes().clone());
            }
        }
        let (start, end) = (start as i64, end as i64);
        Ok(FetchedPartition { end, stable_end: end, start, records: Records(batches), ..Default::default() })
    }
}

async fn await_change(Led { replica, epoch, bounds, .. }: &mut Led) {
    tokio::select! {
        _ = replica.progress.wait_for(|now| now.bounds.end > bounds.end) => {}
        _ = replica.leadership.wait_for(|now| now.term.is_none_or(|term| term as i32 != *epoch)) => {}
    }
}

fn record_bytes(topics: &[FetchedTopic]) -> usize {
    topics.iter().flat_map(|topic| &topic.partitions).map(batch_bytes).sum()
}

fn batch_bytes(partition: &FetchedPartition) -> usize {
    partition.records.0.iter().map(Bytes::len).sum()
}

fn size(given: i32) -> usize {
    given.try_into().unwrap_or(0)
}
