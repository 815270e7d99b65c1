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
/// Decoding stops at either of these, since a compressed batch can hold far more than it weighs.
const DECODED_RECORDS_MAX: usize = 8192;
const DECODED_BYTES_MAX: usize = 2 << 20;

/// What a task needs for its next step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Want {
    /// Those from this offset on.
    Records(u64),
    /// Only a turn, since it has something to run again. Any records from this offset on may come along.
    Turn(Option<u64>),
}

/// Fetches from one partition.
pub struct Source {
    task: Task,
    group: GroupId,
    /// Kept here, so that a wait that is interrupted keeps its place in line.
    fetch: Option<(Want, BoxFuture<'static, Result<Backlog>>)>,
}

impl Source {
    pub fn new(task: Task, group: GroupId) -> Self {
        Self { task, group, fetch: None }
    }

    /// Gives up a read for anything else, and whatever it holds.
    pub fn keep_for(&mut self, want: Option<Want>) {
        self.fetch.take_if(|(begun, _)| Some(*begun) != want);
    }

    pub async fn read(&mut self, want: Want) -> Result<Backlog> {
        let (begun, fetch) =
            self.fetch.get_or_insert_with(|| (want, fetch(self.task.clone(), self.group, want).boxed()));
        assert!(*begun == want);
        let backlog = fetch.await;
        self.fetch = None;
        backlog
    }
}

async fn fetch(Task { broker, shares, .. }: Task, group: GroupId, want: Want) -> Result<Backlog> {
    loop {
        // An idle task must not sit on a turn.
        let offset = match want {
            Want::Records(offset) => broker.await_more(group, offset).await.map(|()| Some(offset))?,
            Want::Turn(offset) => offset.filter(|&offset| broker.local_end(group).is_none_or(|end| end > offset)),
        };
        let mut backlog = Backlog { _turn: shares.turns.clone().acquire_owned().await.ok(), ..Backlog::default() };
        if let Some(offset) = offset {
            let from = Some(From::Offset(offset));
            let request =
                FetchRequest { from, bytes_max: FETCH_BYTES, encoded: true, skip_expired: true, ..Default::default() };
            let fetched = broker.fetch_from(group, &request).await?;
            (backlog.offset, backlog.expired) = (fetched.offset, fetched.offset.saturating_sub(offset));
            (backlog.offset_end, backlog.batches) =
                (Some(fetched.next_offset).filter(|&next| next > offset), fetched.batches.into());
        }
        if !backlog.is_empty() || matches!(want, Want::Turn(_)) {
            return Ok(backlog);
        }
    }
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
