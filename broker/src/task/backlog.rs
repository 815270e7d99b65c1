//! Records that have been fetched and not yet processed. They are decoded as they are needed.

use std::{collections::VecDeque, iter::Peekable};

use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    internal::{Fetched, Stamp, Tide},
};
use cauce_record::{Batch, Records};
use cauce_runtime::{Cause, Event, NO_WATERMARK};

use super::timeline::Lead;

/// Decoding stops at either of these, so that a step's buffers stay in the processor's cache.
const DECODED_RECORDS_MAX: usize = 2048;
const DECODED_BYTES_MAX: usize = 256 << 10;

/// A partition that a task reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feed {
    Input(usize),
    /// With the number of the partition.
    Table(usize, usize),
}

pub struct Backlog {
    pub feed: Feed,
    /// The first batch may begin before this.
    offset: u64,
    /// Where the fetch ended, which compaction may have put beyond the last record.
    offset_end: u64,
    /// The partition's, and whether its leader has confirmed that.
    pub end: u64,
    pub is_confirmed: bool,
    /// How many offsets the fetch skipped, until a step has counted them.
    pub expired: u64,
    /// These two are as in `Fetched`.
    pub tide: Option<Tide>,
    pub tombstones_before: Option<i64>,
    /// The offsets of the records that need a verdict, each after the id of the function that is to give it.
    pub asked: Vec<(u64, u64)>,
    decoded: VecDeque<Event>,
    /// One for each of those.
    leads: VecDeque<Lead>,
    open: Option<(Peekable<Records>, Stamp)>,
    batches: VecDeque<(Bytes, Stamp)>,
}

impl Backlog {
    /// `offset` is what was asked for.
    pub fn new(
        feed: Feed,
        offset: u64,
        is_confirmed: bool,
        Fetched { response, stamps, tide, tombstones_before }: Fetched,
    ) -> Self {
        let response = response.unwrap_or_default();
        Self {
            feed,
            offset: response.offset.max(offset),
            offset_end: response.next_offset.max(offset),
            end: response.end,
            is_confirmed,
            expired: response.offset.saturating_sub(offset),
            tide,
            tombstones_before,
            asked: stamps
                .iter()
                .filter(|stamp| stamp.decider != 0)
                .map(|stamp| (stamp.decider, stamp.offset))
                .collect(),
            decoded: VecDeque::new(),
            leads: VecDeque::new(),
            open: None,
            batches: response
                .batches
                .into_iter()
                .zip(stamps.into_iter().chain(std::iter::repeat(Stamp::default())))
                .collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.decoded.is_empty() && self.open.is_none() && self.batches.is_empty()
    }

    /// The next records, without taking them. Their watermarks are for the caller to set. It may decompress, and so block.
    pub fn peek(&mut self) -> Result<(&mut [Event], &[Lead])> {
        let input = if let Feed::Input(input) = self.feed { input as u32 } else { 0 };
        let mut bytes: usize = self.decoded.iter().map(|event| event.record.size()).sum();
        while self.decoded.len() < DECODED_RECORDS_MAX && bytes < DECODED_BYTES_MAX {
            let Some((records, stamp)) = &mut self.open else {
                let Some((batch, stamp)) = self.batches.pop_front() else { break };
                self.open = Some((
                    Batch::parse(batch).and_then(|batch| batch.records()).map_err(Error::internal)?.peekable(),
                    stamp,
                ));
                continue;
            };
            let (next, is_last) = (records.next().transpose().map_err(Error::internal)?, records.peek().is_none());
            if let Some((offset, record)) = next.filter(|&(offset, _)| offset >= self.offset) {
                bytes += record.size();
                self.decoded.push_back(Event {
                    record,
                    watermark: NO_WATERMARK,
                    cause: Cause::Record { input, offset, is_late: false },
                });
                self.leads.push_back(
                    stamp.watermark.map_or(Lead::Own, |stamp| if is_last { Lead::Stamp(stamp) } else { Lead::None }),
                );
            }
            self.open.take_if(|_| is_last);
        }
        Ok((self.decoded.make_contiguous(), self.leads.make_contiguous()))
    }

    /// Takes records that were peeked at, and returns the offset to go on from.
    pub fn advance(&mut self, count: usize) -> u64 {
        self.leads.drain(..count);
        if let Some(Event { cause: Cause::Record { offset, .. }, .. }) = self.decoded.drain(..count).next_back() {
            self.offset = offset + 1;
        }
        if self.is_empty() {
            self.offset = self.offset_end;
        }
        self.offset
    }
}
