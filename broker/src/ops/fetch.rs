//! Reading committed records, from any replica.

use std::time::Duration;

use cauce_proto::{
    Error, Reason, Result,
    internal::{self, Actor, BatchTags, Fetched, Stamp},
    v1::{Edge, FetchRequest, FetchResponse, fetch_request::From},
};
use cauce_record::limits::BATCH_BYTES_MAX;
use cauce_replication::GroupId;
use cauce_storage::Entry;
use prost::Message;
use tokio::time::{Instant, timeout};

use crate::{
    broker::Broker,
    node::{Progress, Published},
    partition::Bounds,
    records,
    route::Call,
};

const BYTES_DEFAULT: usize = 1 << 20;
const WAIT_MS_MAX: u32 = 30_000;
/// How long a wait on a partition that has no sound replica here lasts, before it looks again for one.
const REMOTE_WAIT_MS: u32 = 1000;

impl Broker {
    pub async fn fetch(&self, actor: &Actor, mut request: FetchRequest) -> Result<FetchResponse> {
        let topic = self.resolve_topic(&request.topic, request.topic_id, Some(request.partition)).await?;
        let group = topic.partitions[request.partition as usize].group;
        let fetch = |rate: Option<u64>| async move {
            request.bytes_max = (bytes_max(&request) as u64).min(rate.unwrap_or(u64::MAX)) as u32;
            let Fetched { response, stamps, .. } = self.fetch_stamped(group, &request, false).await?;
            let watermarks = (0..).zip(stamps).filter_map(|(number, stamp)| Some((number, stamp.watermark?))).collect();
            Ok(FetchResponse { watermarks, ..response.unwrap_or_default() })
        };
        self.admit_fetch(&actor.user, fetch, Message::encoded_len).await
    }

    /// Waits until a partition ends beyond `offset`, or its tide is newer than the entry `tide`. It holds no records meanwhile.
    pub async fn await_more(&self, group: GroupId, offset: u64, tide: u64) -> Result<()> {
        let is_news = |end, index| end > offset || index > tide;
        loop {
            let mut needs = self.directory().needs.subscribe();
            if let Some(mut replica) = self.whole_replica(group) {
                let news = replica.progress.wait_for(|now| is_news(now.bounds.end, now.bounds.tide.index));
                let has_news = tokio::select! {
                    biased;
                    news = news => news.is_ok(),
                    _ = needs.wait_for(|needs| needs.contains_key(&group)) => false,
                };
                if has_news {
                    return Ok(());
                }
            }
            let (from, wait_ms) = (Some(From::Offset(offset)), REMOTE_WAIT_MS);
            let probe =
                FetchRequest { from, bytes_max: 1, wait_ms, encoded: true, skip_expired: true, ..Default::default() };
            let Fetched { response, tide, .. } = self.fetch_stamped(group, &probe, false).await?;
            if is_news(response.unwrap_or_default().end, tide.unwrap_or_default().index) {
                return Ok(());
            }
        }
    }

    /// What a partition has come to, at least.
    pub fn local_bounds(&self, group: GroupId) -> Option<Bounds> {
        Some(self.whole_replica(group)?.progress().ok()?.bounds)
    }

    pub fn whole_replica(&self, group: GroupId) -> Option<Published> {
        self.directory().replica(group).filter(|_| self.directory().need(group).is_none())
    }

    /// Ignores the request's topic and partition.
    pub async fn fetch_from(&self, group: GroupId, request: &FetchRequest) -> Result<FetchResponse> {
        Ok(self.fetch_stamped(group, request, false).await?.response.unwrap_or_default())
    }

    /// The same, with what a task needs to know besides.
    pub async fn fetch_stamped(&self, group: GroupId, request: &FetchRequest, confirmed: bool) -> Result<Fetched> {
        let began = Instant::now();
        let attempt = |target| {
            let wait_ms = request.wait_ms.saturating_sub(began.elapsed().as_millis() as u32);
            let request = Some(FetchRequest { wait_ms, ..request.clone() });
            self.ask(target, internal::FetchRequest { group, request, confirmed })
        };
        self.route(group, Call::Read, attempt).await
    }

    pub async fn fetch_here(
        &self,
        internal::FetchRequest { group, request, confirmed }: internal::FetchRequest,
    ) -> Result<Fetched> {
        let (request, mut replica) = (request.unwrap_or_default(), self.directory().sound_replica(group)?);
        if replica.store.is_some() {
            return Err(Error::invalid("that group is not a partition"));
        } else if confirmed {
            self.node.confirm(group).await?;
        }
        let wanted = self.locate(group, &replica, request.from).await?;
        let may_skip = request.skip_expired || !matches!(request.from, Some(From::Offset(_)));
        let bytes_max = bytes_max(&request);
        loop {
            let start = replica.progress()?.bounds.start;
            if wanted < start && !may_skip {
                let message = format!("offset {wanted} of {} has expired: the oldest is {start}", self.name_of(group));
                return Err(Error::new(Reason::OffsetOutOfRange, message));
            }
            let offset = wanted.max(start);
            // A reader that has missed records is told so at once.
            let wait_ms = if offset > wanted && request.skip_expired { 0 } else { request.wait_ms };
            let progress = self.await_records(group, &mut replica, offset, wait_ms).await?;
            let (end, leader) = (progress.bounds.end, replica.leadership.borrow().leader.unwrap_or_default());
            let response = FetchResponse { offset, next_offset: end, start, end, leader, ..FetchResponse::default() };
            if offset == end {
                return Ok(annotate(response, Vec::new(), progress.bounds, progress.bounds));
            }

            let Some((entries, _room)) = self.read_anywhere(group, &replica, progress, offset, None, bytes_max).await?
            else {
                continue;
            };
            let bounds = replica.progress()?.bounds;
            records::check_gaps(&entries, offset..end, bounds.compaction.end)?;
            let stamps = entries.iter().filter(|_| request.encoded).map(stamp_of).collect::<Result<_>>()?;
            let response = match request.encoded {
                true => with_batches(response, entries),
                false => self.decoding(move || with_records(response, entries, bytes_max)).await?,
            };
            return Ok(annotate(response, stamps, progress.bounds, bounds));
        }
    }

    /// It may have expired.
    async fn locate(&self, group: GroupId, replica: &Published, from: Option<From>) -> Result<u64> {
        let time = match from {
            Some(From::Offset(offset)) => return Ok(offset),
            Some(From::Timestamp(time)) => Some(time),
            Some(From::Edge(edge)) if edge == Edge::Latest as i32 => None,
            Some(From::Edge(_)) | None => return Ok(0),
        };
        self.node.confirm(group).await?;
        let mut progress = replica.progress()?;
        let (Some(time), mut offset) = (time, progress.bounds.start) else { return Ok(progress.bounds.end) };
        // The index may stop early, misled by records that have expired.
        loop {
            let read = self.read_anywhere(group, replica, progress, offset, Some(time), BYTES_DEFAULT).await?;
            let Some((entries, _room)) = read else {
                progress = replica.progress()?;
                offset = offset.max(progress.bounds.start);
                continue;
            };
            let Some(offset_next) = entries.last().map(|last| last.envelope.offset_end()) else {
                return Ok(progress.bounds.end);
            };
            if let Some(found) = self.decoding(move || first_at(entries, offset, time)).await? {
                return Ok(found);
            }
            offset = offset_next;
        }
    }

    fn name_of(&self, group: GroupId) -> String {
        self.catalog().role(group).map_or("the partition".to_owned(), ToString::to_string)
    }

    /// A replica that is behind or cut off must not pass for a quiet one, so having nothing is confirmed by the leader.
    async fn await_records(
        &self,
        group: GroupId,
        replica: &mut Published,
        offset: u64,
        wait_ms: u32,
    ) -> Result<Progress> {
        if offset == replica.progress()?.bounds.end && wait_ms > 0 {
            let wait = Duration::from_millis(wait_ms.min(WAIT_MS_MAX).into());
            let Published { progress: arrivals, leadership, .. } = replica;
            let news = async {
                tokio::select! {
                    _ = arrivals.wait_for(|progress| progress.bounds.end > offset) => {}
                    _ = leadership.wait_for(|leadership| leadership.leader.is_none()) => {}
                }
            };
            let _quiet = timeout(wait, news).await;
        }
        if offset >= replica.progress()?.bounds.end {
            self.node.confirm(group).await?;
        }
        match replica.progress()? {
            progress if offset <= progress.bounds.end => Ok(progress),
            Progress { bounds, .. } => Err(Error::new(
                Reason::OffsetOutOfRange,
                format_args!(
                    "offset {offset} is beyond the end of {}: choose one up to {}",
                    self.name_of(group),
                    bounds.end
                ),
            )),
        }
    }
}

fn bytes_max(request: &FetchRequest) -> usize {
    if request.bytes_max == 0 { BYTES_DEFAULT } else { BATCH_BYTES_MAX.min(request.bytes_max as usize) }
}

fn stamp_of(entry: &Entry) -> Result<Stamp> {
    let BatchTags { watermark, decider, pledge, .. } =
        BatchTags::decode(entry.envelope.tags.clone()).map_err(Error::internal)?;
    Ok(Stamp { watermark, decider, writer: pledge.map_or(0, |pledge| pledge.function), offset: entry.envelope.offset })
}

/// The bounds are from `before` the read, and from `after` it.
fn annotate(response: FetchResponse, stamps: Vec<Stamp>, before: Bounds, after: Bounds) -> Fetched {
    let tide = (response.next_offset == before.end).then_some(before.tide);
    let tombstones_before = (response.offset < after.compaction.end).then_some(after.compaction.tombstones_before);
    Fetched { response: Some(response), stamps, tide, tombstones_before }
}

/// The offset of the first record from `from` on whose timestamp is `time` or later.
fn first_at(entries: Vec<Entry>, from: u64, time: i64) -> Result<Option<u64>> {
    for entry in entries.into_iter().filter(|entry| entry.envelope.time_max >= time) {
        for record in records::of_batch(entry.payload)? {
            let (offset, record) = record?;
            if offset >= from && record.timestamp >= Some(time) {
                return Ok(Some(offset));
            }
        }
    }
    Ok(None)
}

fn with_batches(mut response: FetchResponse, entries: Vec<Entry>) -> FetchResponse {
    for entry in entries {
        response.next_offset = entry.envelope.offset_end();
        response.batches.push(entry.payload);
    }
    response
}

fn with_records(mut response: FetchResponse, entries: Vec<Entry>, bytes_max: usize) -> Result<FetchResponse> {
    let mut bytes = 0;
    for entry in entries {
        response.next_offset = entry.envelope.offset_end();
        for record in records::of_batch(entry.payload)? {
            let (offset, record) = record?;
            if offset < response.offset {
                continue;
            }
            let record = records::to_message(offset, record);
            // Its tag and length count too.
            bytes += record.encoded_len() + 4;
            if bytes > bytes_max && !response.records.is_empty() {
                return Ok(FetchResponse { next_offset: offset, ..response });
            }
            response.records.push(record);
        }
    }
    Ok(response)
}
