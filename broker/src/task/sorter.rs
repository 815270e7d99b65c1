//! The records that wait for the watermark, in the order of event time. Each input has a shelf of them, by time and offset.

use std::iter;

use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    internal::{InputProgress, TaskProgress},
};
use cauce_runtime::{Cause, Event, NO_WATERMARK};
use prost::Message;

use super::shelves::{Shelf, sortable, time_of, weight};
use crate::{
    ledger::{Draft, PAGE_BYTES, Reader, decode},
    records,
};

/// Set in the offset of a late record's name. No offset is that large.
const LATE: u64 = 1 << 63;

pub struct Sorter {
    /// No record is before this.
    earliest: i64,
}

/// Where a record is, in the order in which they leave.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spot {
    time: i64,
    is_late: bool,
    input: usize,
    offset: u64,
    bytes: u64,
}

impl Spot {
    pub fn watermark(self) -> i64 {
        self.time + i64::from(self.is_late)
    }
}

impl Sorter {
    pub fn new() -> Self {
        Self { earliest: i64::MIN }
    }

    /// Whether it may have a record from before this time.
    pub fn has_before(&self, progress: &TaskProgress, time: i64) -> bool {
        self.earliest < time && count(progress) > 0
    }

    /// A late record takes the last place before the horizon that it found, so that the order does not depend on how far behind that the
    /// handling is.
    pub fn push(&mut self, draft: &mut Draft, progress: &mut TaskProgress, event: &Event, horizon: i64) {
        let Cause::Record { input, offset, .. } = event.cause else { unreachable!("timers are not sorted") };
        let is_late = event.timestamp() < horizon;
        let time = if is_late { horizon - 1 } else { event.timestamp().min(i64::MAX - 1) };
        let value = records::to_message(offset, event.record.clone()).encode_to_vec();
        let (name, input) = (name_of(time, is_late, offset), &mut progress.inputs[input as usize]);
        input.sorted_until = if input.sorted == 0 { time + 1 } else { input.sorted_until.max(time + 1) };
        input.sorted += 1;
        input.sorted_bytes += weight(&name, Some(value.len())) as u64;
        input.late += u64::from(is_late);
        Shelf(input.sorted_shelf).set(draft, &name, Some(value.into()));
        self.earliest = self.earliest.min(time);
    }

    /// The first records from before `until`. Their watermarks are not set.
    pub fn first(
        &mut self,
        stored: &Reader,
        progress: &TaskProgress,
        until: i64,
        count_max: usize,
    ) -> Result<Vec<(Spot, Event)>> {
        let (mut first, mut bytes, mut next) = (Vec::new(), 0, i64::MAX);
        for pair in self.all(stored, progress) {
            let (spot, value) = pair?;
            if spot.time >= until || first.len() == count_max || bytes >= PAGE_BYTES {
                next = spot.time;
                break;
            }
            bytes += value.len();
            let ((offset, record), is_late) = (records::from_message(decode(value)?), spot.is_late);
            first.push((
                spot,
                Event {
                    record,
                    watermark: NO_WATERMARK,
                    cause: Cause::Record { input: spot.input as u32, offset, is_late },
                },
            ));
        }
        self.earliest = next;
        Ok(first)
    }

    /// Removes the first `count` of the records that [`first`](Self::first) gave.
    pub fn release(&mut self, draft: &mut Draft, progress: &mut TaskProgress, spots: &[Spot], count: usize) {
        for spot in &spots[..count] {
            let input = &mut progress.inputs[spot.input];
            (input.sorted, input.sorted_bytes) = (input.sorted - 1, input.sorted_bytes - spot.bytes);
            input.released_early += u64::from(spot.time >= progress.horizon && !spot.is_late);
            Shelf(input.sorted_shelf).set(draft, &name_of(spot.time, spot.is_late, spot.offset), None);
        }
        self.earliest = spots.get(count).map_or(self.earliest, |kept| kept.time);
    }

    /// The horizon at which this many bytes would be released.
    pub fn horizon_freeing(&self, stored: &Reader, progress: &TaskProgress, mut bytes: u64) -> Result<i64> {
        let mut horizon = NO_WATERMARK;
        for pair in self.all(stored, progress) {
            let (spot, _) = pair?;
            (horizon, bytes) = (spot.time + 1, bytes.saturating_sub(spot.bytes));
            if bytes == 0 {
                break;
            }
        }
        Ok(horizon)
    }

    /// Drops an input's records. Returns how many of them were before this offset.
    pub fn clear(&self, stored: &Reader, progress: &mut TaskProgress, input: usize, offset: u64) -> Result<u64> {
        if progress.inputs[input].sorted == 0 {
            return Ok(0);
        }
        let count = self.of_input(stored, progress, input).map(|pair| Ok(u64::from(pair?.0.offset < offset))).sum();
        let sorted_shelf = Shelf(progress.inputs[input].sorted_shelf).replace(progress);
        progress.inputs[input] = InputProgress { sorted_shelf, sorted: 0, sorted_bytes: 0, ..progress.inputs[input] };
        count
    }

    fn all<'r>(
        &self,
        stored: &'r Reader,
        progress: &TaskProgress,
    ) -> impl Iterator<Item = Result<(Spot, Bytes)>> + use<'r> {
        let inputs = (0..progress.inputs.len()).filter(|&input| progress.inputs[input].sorted > 0);
        let mut inputs = Vec::from_iter(inputs.map(|input| self.of_input(stored, progress, input).peekable()));
        iter::from_fn(move || {
            // An error sorts first.
            let heads = inputs
                .iter_mut()
                .enumerate()
                .filter_map(|(at, input)| Some((input.peek()?.as_ref().ok().map(|(spot, _)| *spot), at)));
            let (_, least) = heads.min()?;
            inputs[least].next()
        })
    }

    fn of_input<'r>(
        &self,
        stored: &'r Reader,
        progress: &TaskProgress,
        input: usize,
    ) -> impl Iterator<Item = Result<(Spot, Bytes)>> + use<'r> {
        Shelf(progress.inputs[input].sorted_shelf).pairs(stored, &sortable(self.earliest), None).map(move |pair| {
            let (name, value) = pair?;
            let ([time, offset], []) = name.as_chunks() else {
                return Err(Error::internal("a sorted record has a malformed key"));
            };
            let bytes = weight(&name, Some(value.len())) as u64;
            let offset = u64::from_be_bytes(*offset);
            Ok((
                Spot { time: time_of(*time), is_late: offset & LATE != 0, input, offset: offset & !LATE, bytes },
                value,
            ))
        })
    }
}

pub fn count(progress: &TaskProgress) -> u64 {
    progress.inputs.iter().map(|input| input.sorted).sum()
}

pub fn bytes(progress: &TaskProgress) -> u64 {
    progress.inputs.iter().map(|input| input.sorted_bytes).sum()
}

/// A time that all its records are before, if it has any.
pub fn until(progress: &TaskProgress) -> Option<i64> {
    progress.inputs.iter().filter(|input| input.sorted > 0).map(|input| input.sorted_until).max()
}

fn name_of(time: i64, is_late: bool, offset: u64) -> Vec<u8> {
    [sortable(time), (offset | if is_late { LATE } else { 0 }).to_be_bytes()].concat()
}
