//! Reading committed records, from any replica.

use std::time::Duration;

use cauce_proto::{
    Error, Reason, Result, internal,
    v1::{self, Edge, FetchRequest, FetchResponse, fetch_request::From},
};
use cauce_record::{
    Batch, Header, Record,
    limits::{BATCH_BYTES_MAX, RECORD_BYTES_MAX},
};
use cauce_replication::GroupId;
use cauce_storage::{Reader, Seek};
use prost::Message;
use tokio::time::timeout;

use super::topics::partition_of;
use crate::{
    broker::{Broker, blocking},
    node::{Progress, Published},
    partition::KIND_BATCH,
    route::Call,
};

const BYTES_DEFAULT: usize = 1 << 20;
const WAIT_MS_MAX: u32 = 30_000;

impl Broker {
    pub async fn fetch(&self, request: FetchRequest) -> Result<FetchResponse> {
        let topic = self.resolve_topic(&request.topic, request.topic_id).await?;
        self.fetch_from(partition_of(&topic, request.partition)?.group, &request).await
    }

    /// Ignores the request's topic and partition.
    pub async fn fetch_from(&self, group: GroupId, request: &FetchRequest) -> Result<FetchResponse> {
        let attempt = |target| async move {
            if target == self.id {
                return self.fetch_here(group, request).await;
            }
            let request = internal::FetchRequest { group, request: Some(request.clone()) };
            Ok(self.peers.get(target)?.fetch(request).await?.into_inner())
        };
        self.route(group, Call::Read, attempt).await
    }

    pub async fn fetch_here(&self, group: GroupId, request: &FetchRequest) -> Result<FetchResponse> {
        let replica = self.node.directory().replica(group).filter(|replica| replica.store.is_none());
        let mut replica = replica.ok_or(Error::not_leader(None))?;
        let offset = self.locate(group, &replica, request.from).await?;
        let progress = self.await_records(group, &mut replica, offset, request.wait_ms).await?;
        let leader = replica.leadership.borrow().leader.unwrap_or_default();
        let response =
            FetchResponse { offset, next_offset: offset, end: progress.end, leader, ..FetchResponse::default() };
        if offset == progress.end {
            return Ok(response);
        }

        let bytes_max =
            if request.bytes_max == 0 { BYTES_DEFAULT } else { BATCH_BYTES_MAX.min(request.bytes_max as usize) };
        let _room = self.fetch_room.take(bytes_max.max(RECORD_BYTES_MAX)).await?;
        let reader = self.reader.clone();
        let batches = move || read(&reader, group, Seek::Offset(offset), progress, bytes_max);
        match request.encoded {
            true => Ok(with_batches(response, blocking(batches).await?)),
            false => self.decoding(move || with_records(response, batches()?, bytes_max)).await,
        }
    }

    async fn locate(&self, group: GroupId, replica: &Published, from: Option<From>) -> Result<u64> {
        let time = match from {
            Some(From::Offset(offset)) => return Ok(offset),
            Some(From::Timestamp(time)) => Some(time),
            Some(From::Edge(edge)) if edge == Edge::Latest as i32 => None,
            Some(From::Edge(_)) | None => return Ok(0),
        };
        self.node.confirm(group).await?;
        let (progress, reader) = (*replica.progress.borrow(), self.reader.clone());
        let Some(time) = time else { return Ok(progress.end) };
        self.decoding(move || {
            let Some(batch) = read(&reader, group, Seek::Time(time), progress, 1)?.pop() else {
                return Ok(progress.end);
            };
            let mut records = batch.records().map_err(Error::internal)?.flatten();
            Ok(records.find(|(_, record)| record.timestamp >= Some(time)).map_or(progress.end, |(offset, _)| offset))
        })
        .await
    }

    /// A replica that is behind or cut off must not pass for a quiet one, so having nothing is confirmed by the leader.
    async fn await_records(
        &self,
        group: GroupId,
        replica: &mut Published,
        offset: u64,
        wait_ms: u32,
    ) -> Result<Progress> {
        let mut progress = *replica.progress.borrow();
        if offset == progress.end && wait_ms > 0 {
            let wait = Duration::from_millis(wait_ms.min(WAIT_MS_MAX).into());
            let Published { progress: arrivals, leadership, .. } = replica;
            let news = async {
                tokio::select! {
                    _ = arrivals.wait_for(|progress| progress.end > offset) => {}
                    _ = leadership.wait_for(|leadership| leadership.leader.is_none()) => {}
                }
            };
            let _quiet = timeout(wait, news).await;
            progress = *replica.progress.borrow();
        }
        if offset >= progress.end {
            self.node.confirm(group).await?;
            progress = *replica.progress.borrow();
        }
        if offset > progress.end {
            let partition = self.catalog().role(group).map_or("the partition".to_owned(), ToString::to_string);
            let message =
                format!("offset {offset} is beyond the end of {partition}: choose one up to {}", progress.end);
            return Err(Error::new(Reason::OffsetOutOfRange, message));
        }
        Ok(progress)
    }
}

/// Blocks.
fn read(reader: &Reader, group: GroupId, seek: Seek, progress: Progress, bytes_max: usize) -> Result<Vec<Batch>> {
    let entries = reader.read(group, seek, progress.applied + 1, bytes_max).map_err(|error| {
        tracing::error!(%error, "cannot read a partition");
        Error::internal("the broker cannot read its copy of the partition; its log says why")
    })?;
    let batches = entries.into_iter().filter(|entry| entry.envelope.kind == KIND_BATCH);
    batches.map(|entry| Batch::parse(entry.payload).map_err(Error::internal)).collect()
}

fn with_batches(mut response: FetchResponse, batches: Vec<Batch>) -> FetchResponse {
    for batch in batches {
        response.next_offset = batch.base_offset() + u64::from(batch.offset_count());
        response.batches.push(batch.bytes().clone());
    }
    response
}

fn with_records(mut response: FetchResponse, batches: Vec<Batch>, bytes_max: usize) -> Result<FetchResponse> {
    let mut bytes = 0;
    for batch in batches {
        for record in batch.records().map_err(Error::internal)? {
            let (offset, Record { key, value, headers, timestamp }) = record.map_err(Error::internal)?;
            if offset < response.offset {
                continue;
            }
            let headers = headers.into_iter().map(|Header { name, value }| v1::Header { name, value }).collect();
            let record = v1::Record { key, value, headers, timestamp, offset };
            // Its tag and length count too.
            bytes += record.encoded_len() + 4;
            if bytes > bytes_max && !response.records.is_empty() {
                return Ok(response);
            }
            response.records.push(record);
            response.next_offset = offset + 1;
        }
    }
    Ok(response)
}
