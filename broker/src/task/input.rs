//! A task's input: committed batches, read through the ordinary fetch path, and decoded as they are needed.

use std::collections::VecDeque;

use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    v1::{FetchRequest, fetch_request::From},
};
use cauce_record::{Batch, Records};
use cauce_replication::GroupId;
use cauce_runtime::Input;
use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::OwnedSemaphorePermit;

use super::Task;

const FETCH_BYTES: u32 = 1 << 20;
/// How long a task whose input has no sound replica here waits before it looks again for one.
const REMOTE_WAIT_MS: u32 = 1000;
/// Decoding stops at either of these, since a compressed batch can hold far more than it weighs.
const DECODED_RECORDS_MAX: usize = 8192;
const DECODED_BYTES_MAX: usize = 2 << 20;

/// Fetches from one partition.
pub struct Source {
    task: Task,
    group: GroupId,
    /// Kept here, so that a wait that is interrupted keeps its place in line.
    fetch: Option<BoxFuture<'static, Result<Backlog>>>,
}

impl Source {
    pub fn new(task: Task, group: GroupId) -> Self {
        Self { task, group, fetch: None }
    }

    /// Waits for records from `offset` on. Until it has returned, every call must give the same offset.
    pub async fn read(&mut self, offset: u64) -> Result<Backlog> {
        let backlog = self.fetch.get_or_insert_with(|| fetch(self.task.clone(), self.group, offset).boxed()).await;
        self.fetch = None;
        backlog
    }

    /// Gives up a read that will not be awaited for a while, and whatever it holds.
    pub fn cancel(&mut self) {
        self.fetch = None;
    }
}

async fn fetch(task: Task, group: GroupId, offset: u64) -> Result<Backlog> {
    let from = Some(From::Offset(offset));
    let request =
        FetchRequest { from, bytes_max: FETCH_BYTES, encoded: true, skip_expired: true, ..Default::default() };
    loop {
        await_records(&task, group, offset, &request).await?;
        let turn = task.shares.turns.clone().acquire_owned().await.ok();
        let fetched = task.broker.fetch_from(group, &request).await?;
        if fetched.next_offset > offset {
            return Ok(Backlog {
                offset: fetched.offset,
                offset_end: Some(fetched.next_offset),
                expired: fetched.offset.saturating_sub(offset),
                _turn: turn,
                batches: fetched.batches.into(),
                ..Backlog::default()
            });
        }
    }
}

/// An idle task must not sit on a turn. It may return early.
async fn await_records(task: &Task, group: GroupId, offset: u64, request: &FetchRequest) -> Result<()> {
    let directory = task.broker.directory();
    let mut needs = directory.needs.subscribe();
    match directory.replica(group).filter(|_| directory.need(group).is_none()) {
        Some(mut replica) => tokio::select! {
            _ = replica.progress.wait_for(|progress| progress.bounds.end > offset) => {}
            _ = needs.wait_for(|needs| needs.contains_key(&group)) => {}
        },
        None => {
            let probe = FetchRequest { bytes_max: 1, wait_ms: REMOTE_WAIT_MS, ..request.clone() };
            task.broker.fetch_from(group, &probe).await?;
        }
    }
    Ok(())
}

/// Records that have been fetched and not yet processed.
#[derive(Default)]
pub struct Backlog {
    /// The first batch may begin before this.
    offset: u64,
    /// Where the fetch ended, which compaction may have put beyond the last record. Absent once that has been reached.
    offset_end: Option<u64>,
    /// How many offsets the fetch skipped, until a step has counted them.
    pub expired: u64,
    _turn: Option<OwnedSemaphorePermit>,
    decoded: VecDeque<Input>,
    open: Option<std::iter::Peekable<Records>>,
    batches: VecDeque<Bytes>,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.offset_end.is_none()
    }

    /// The next records, without taking them. It may decompress, and so block.
    pub fn peek(&mut self) -> Result<&[Input]> {
        let mut bytes: usize = self.decoded.iter().map(|(_, record)| record.size()).sum();
        while self.decoded.len() < DECODED_RECORDS_MAX && bytes < DECODED_BYTES_MAX {
            let Some(records) = &mut self.open else {
                let Some(batch) = self.batches.pop_front() else { break };
                self.open =
                    Some(Batch::parse(batch).and_then(|batch| batch.records()).map_err(Error::internal)?.peekable());
                continue;
            };
            if let Some(input) =
                records.next().transpose().map_err(Error::internal)?.filter(|input| input.0 >= self.offset)
            {
                bytes += input.1.size();
                self.decoded.push_back(input);
            }
            self.open.take_if(|records| records.peek().is_none());
        }
        Ok(self.decoded.make_contiguous())
    }

    /// Takes records that were peeked at, and returns the offset to go on from.
    pub fn advance(&mut self, count: usize) -> u64 {
        if let Some((last, _)) = self.decoded.drain(..count).next_back() {
            self.offset = last + 1;
        }
        if self.decoded.is_empty() && self.open.is_none() && self.batches.is_empty() {
            self.offset = self.offset_end.take().unwrap_or(self.offset);
        }
        self.offset
    }
}
