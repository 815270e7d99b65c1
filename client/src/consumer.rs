//! Reads one topic from positions that the caller chooses.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use cauce_record::{Batch, Records};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::Instant,
};

use crate::{
    Client, Error, Record, Result,
    admin::no_partition,
    backoff::Backoff,
    client::PATIENCE,
    v1::{Edge, FetchRequest, FetchResponse, Partition, Topic, fetch_request::From, log_client::LogClient},
};

/// What all partitions' fetches together aim to hold. Each brings at least one batch.
const BUFFER_BYTES: usize = 32 << 20;
const FETCH_BYTES_MAX: usize = 2 << 20;
const FETCH_WAIT_MS: u32 = 10_000;
/// How long a fetch goes on trying through failovers and outages.
pub(crate) const OUTAGE_MAX: Duration = Duration::from_secs(120);
const SEEKS_AT_ONCE_MAX: usize = 32;

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    Earliest,
    /// After the last record committed at the time of the seek.
    Latest,
    Offset(u64),
    /// The first record whose timestamp, in milliseconds since 1970, is at or after this one.
    Time(i64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received {
    pub partition: u32,
    pub offset: u64,
    pub record: Record,
    /// For a [`Member`](crate::Member): the epoch of its grant, which is greater than that of any earlier one. Else 0.
    pub epoch: u64,
    /// Whether it is a dead letter that is being replayed, and so comes out of order.
    pub replayed: bool,
}

/// Reads the partitions in which it has been told to [`seek`](Self::seek), each in order. It commits no offsets.
pub struct Consumer {
    client: Client,
    topic: Topic,
    routes: Vec<Partition>,
    cursors: BTreeMap<u32, Cursor>,
    /// By partition, if reading is to stop there.
    ends: Option<Vec<u64>>,
    fetches: JoinSet<(Partition, Result<FetchResponse>)>,
    unread: Option<Unread>,
    expired_unread: u64,
}

struct Cursor {
    /// The next offset to return.
    offset: u64,
    /// The answer to any other fetch is from before a seek.
    fetch: Option<AbortHandle>,
    /// How many records it has skipped because they had expired.
    expired: u64,
}

/// What is left of one response.
struct Unread {
    partition: u32,
    records: Option<Records>,
    batches: VecDeque<Bytes>,
    /// Compaction may have put this beyond the last record.
    next_offset: u64,
}

impl Client {
    /// One call of the gRPC API, through any broker. A [`Consumer`] goes to the leaders, and reads ahead.
    pub async fn fetch(&self, request: FetchRequest) -> Result<FetchResponse> {
        crate::client::call!(self, Always, LogClient.fetch(request))
    }

    pub async fn consumer(&self, topic: &str) -> Result<Consumer> {
        let (topic, routes) = self.routes(topic, PATIENCE).await?;
        Ok(Consumer {
            client: self.clone(),
            topic,
            routes,
            cursors: BTreeMap::new(),
            ends: None,
            fetches: JoinSet::new(),
            unread: None,
            expired_unread: 0,
        })
    }
}

impl Consumer {
    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    /// Reads this partition from here on.
    pub async fn seek(&mut self, partition: u32, start: Start) -> Result<()> {
        let offset = self.locate(partition, start).await?;
        self.place(partition, offset);
        Ok(())
    }

    /// Reads this partition from a [`position`](Self::position) that it had earlier. What has expired since is skipped and counted.
    pub fn resume(&mut self, partition: u32, offset: u64) -> Result<()> {
        self.routes.get(partition as usize).ok_or_else(|| no_partition(&self.topic, partition))?;
        self.place(partition, offset);
        Ok(())
    }

    /// Reads every partition from here on.
    pub async fn seek_all(&mut self, start: Start) -> Result<()> {
        let offsets = self.locate_all(start).await?;
        (0..).zip(offsets).for_each(|(partition, offset)| self.place(partition, offset));
        Ok(())
    }

    /// Makes [`next`](Self::next) stop at the partitions' ends as they are now.
    pub async fn stop_at_end(&mut self) -> Result<()> {
        self.ends = Some(self.locate_all(Start::Latest).await?);
        Ok(())
    }

    /// The next offset that will be returned from this partition, if it is being read.
    pub fn position(&self, partition: u32) -> Option<u64> {
        self.cursors.get(&partition).map(|cursor| cursor.offset)
    }

    /// How many records have expired before it came to them, and so were skipped. A seek to such an offset fails instead.
    pub fn expired_unread(&self) -> u64 {
        self.expired_unread
    }

    /// Waits for the next record. `None` if no partition is being read, or all have reached their stops.
    /// It is safe to interrupt, and to call again after an error.
    pub async fn next(&mut self) -> Result<Option<Received>> {
        loop {
            if let Some(received) = self.next_buffered()? {
                return Ok(Some(received));
            }
            let wanted: Vec<_> =
                self.cursors.iter().filter(|(partition, cursor)| self.wants(**partition, cursor.offset)).collect();
            if wanted.is_empty() {
                return Ok(None);
            }
            let idle = wanted.into_iter().filter(|(_, cursor)| cursor.fetch.is_none());
            for (partition, offset) in idle.map(|(&partition, cursor)| (partition, cursor.offset)).collect::<Vec<_>>() {
                self.fetch(partition, offset);
            }

            let Some(Ok((id, (route, response)))) = self.fetches.join_next_with_id().await else { continue };
            let partition = route.id;
            self.routes[partition as usize] = route;
            let Some(cursor) = self.cursors.get_mut(&partition) else { continue };
            if cursor.fetch.take_if(|fetch| fetch.id() == id).is_some() {
                let FetchResponse { batches, offset, next_offset, .. } = response?;
                let expired = offset.saturating_sub(cursor.offset);
                (self.expired_unread, cursor.expired) = (self.expired_unread + expired, cursor.expired + expired);
                cursor.offset = cursor.offset.max(offset);
                self.unread = Some(Unread { partition, records: None, batches: batches.into(), next_offset });
                // The next response travels while the caller works through this one.
                if self.wants(partition, next_offset) {
                    self.fetch(partition, next_offset);
                }
            }
        }
    }

    /// The next record, if one can be had without waiting.
    pub fn next_buffered(&mut self) -> Result<Option<Received>> {
        while let Some(unread) = &mut self.unread {
            let partition = unread.partition;
            let position = self.cursors[&partition].offset;
            match unread.next() {
                Ok(Some((offset, _))) if offset < position => {}
                Ok(Some((offset, record))) if self.wants(partition, offset) => {
                    self.cursors.entry(partition).and_modify(|cursor| cursor.offset = offset + 1);
                    return Ok(Some(Received { partition, offset, record, epoch: 0, replayed: false }));
                }
                Ok(None) => {
                    let next_offset = self.unread.take().map_or(position, |read| read.next_offset);
                    self.cursors.entry(partition).and_modify(|cursor| cursor.offset = position.max(next_offset));
                }
                // The fetch under way is for what follows this response, and must not be taken for what follows here.
                Ok(Some((offset, _))) => self.place(partition, offset),
                Err(error) => {
                    self.place(partition, position);
                    return Err(Error::internal(format_args!("partition {partition} at offset {position}: {error}")));
                }
            }
        }
        Ok(None)
    }

    fn wants(&self, partition: u32, offset: u64) -> bool {
        self.ends.as_ref().is_none_or(|ends| ends.get(partition as usize).is_some_and(|&end| offset < end))
    }

    /// The partition must be among those that it knows.
    pub(crate) fn place(&mut self, partition: u32, offset: u64) {
        let expired = self.reach(partition).map_or(0, |(_, expired)| expired);
        self.forget(partition);
        self.cursors.insert(partition, Cursor { offset, fetch: None, expired });
    }

    pub(crate) fn forget(&mut self, partition: u32) {
        self.unread.take_if(|unread| unread.partition == partition);
        self.cursors.remove(&partition).and_then(|old| old.fetch).inspect(AbortHandle::abort);
    }

    /// Its position in a partition, and how many records it has found expired there.
    pub(crate) fn reach(&self, partition: u32) -> Option<(u64, u64)> {
        self.cursors.get(&partition).map(|cursor| (cursor.offset, cursor.expired))
    }

    pub(crate) fn ends(&self) -> Option<&[u64]> {
        self.ends.as_deref()
    }

    /// Learns of partitions that have been added.
    pub(crate) async fn refresh(&mut self) -> Result<()> {
        let (topic, routes) = self.client.routes(&self.topic.name, PATIENCE).await?;
        if topic.id == self.topic.id && routes.len() > self.routes.len() {
            (self.topic, self.routes) = (topic, routes);
        }
        Ok(())
    }

    fn fetch(&mut self, partition: u32, offset: u64) {
        let bytes_max = (BUFFER_BYTES / self.cursors.len()).min(FETCH_BYTES_MAX) as u32;
        let request = FetchRequest {
            bytes_max,
            wait_ms: FETCH_WAIT_MS,
            skip_expired: true,
            ..self.request(partition, From::Offset(offset))
        };
        let fetch = self.fetches.spawn(fetch(self.client.clone(), self.routes[partition as usize].clone(), request));
        self.cursors.entry(partition).and_modify(|cursor| cursor.fetch = Some(fetch));
    }

    async fn locate_all(&self, start: Start) -> Result<Vec<u64>> {
        let partitions = stream::iter(0..self.routes.len() as u32);
        partitions.map(|partition| self.locate(partition, start)).buffered(SEEKS_AT_ONCE_MAX).try_collect().await
    }

    async fn locate(&self, partition: u32, start: Start) -> Result<u64> {
        let route = self.routes.get(partition as usize).ok_or_else(|| no_partition(&self.topic, partition))?;
        let from = match start {
            Start::Earliest => From::Edge(Edge::Earliest.into()),
            Start::Latest => From::Edge(Edge::Latest.into()),
            Start::Offset(offset) => From::Offset(offset),
            Start::Time(time) => From::Timestamp(time),
        };
        let request = FetchRequest { bytes_max: 1, ..self.request(partition, from) };
        Ok(fetch(self.client.clone(), route.clone(), request).await.1?.offset)
    }

    fn request(&self, partition: u32, from: From) -> FetchRequest {
        let (topic, topic_id) = (self.topic.name.clone(), self.topic.id);
        FetchRequest { topic, topic_id, partition, from: Some(from), encoded: true, ..FetchRequest::default() }
    }
}

impl Unread {
    fn next(&mut self) -> Result<Option<(u64, Record)>, cauce_record::Error> {
        loop {
            if let Some(record) = self.records.as_mut().and_then(Iterator::next) {
                return record.map(Some);
            }
            let Some(batch) = self.batches.pop_front() else { return Ok(None) };
            self.records = Some(Batch::parse(batch)?.records()?);
        }
    }
}

/// Prefers the leader, which is the first to know of a commit. Returns the route as it has learnt it.
async fn fetch(client: Client, mut route: Partition, request: FetchRequest) -> (Partition, Result<FetchResponse>) {
    let (began, mut backoff) = (Instant::now(), Backoff::default());
    loop {
        match LogClient::new(client.channel(route.leader)).fetch(request.clone()).await.map_err(Error::from) {
            Ok(response) => {
                let response = response.into_inner();
                if response.leader != 0 {
                    route.leader = response.leader;
                }
                return (route, Ok(response));
            }
            Err(error) if error.is_transient() && began.elapsed() < OUTAGE_MAX => client.reroute(&mut route, &error),
            Err(error) => return (route, Err(error)),
        }
        backoff.pause().await;
    }
}
