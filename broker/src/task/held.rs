//! The events that a task holds back: each that waits for another attempt, and the later ones with its key.
//!
//! The records are in the ledger, and only their order is in memory. A task that keeps its whole partition in order is one
//! with room for a single record.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use cauce_proto::{
    Error, Result,
    internal::{FunctionRecord, HeldRecord, TaskProgress},
};
use cauce_record::Record;
use cauce_runtime::Key;
use prost::Message;
use tokio::time::Instant;

use crate::ledger::{Draft, PAGE_BYTES, Space};

pub const BYTES_MAX: usize = 64 << 20;
/// How many of one line's records are run together.
const RUN_RECORDS_MAX: usize = 1024;

/// A hash of a key. Keys that share one only wait for each other needlessly.
pub type LineId = u64;
/// A topic's id and an offset.
pub type Position = (u64, u64);

#[derive(Default)]
pub struct Held {
    lines: BTreeMap<LineId, Line>,
    /// Each line once.
    schedule: BTreeSet<(Instant, LineId)>,
    /// By serial.
    slots: BTreeMap<u64, Slot>,
    /// The serials of the replays, and of the others.
    replays: BTreeMap<Position, u64>,
    live: BTreeMap<Position, u64>,
    /// The timestamp and serial of each of those others.
    times: BTreeSet<(i64, u64)>,
    bytes: usize,
}

struct Line {
    due: Instant,
    /// Never empty. Only the first can have failed.
    serials: VecDeque<u64>,
}

struct Slot {
    line: LineId,
    position: Position,
    timestamp: i64,
    is_replay: bool,
    is_timer: bool,
    bytes: usize,
}

impl Held {
    /// Clocks differ, so no record is made to wait longer than `wait_max`.
    pub fn load(draft: &Draft, now: i64, wait_max: Duration) -> Result<Self> {
        let mut held = Self::default();
        draft.for_each(Space::Held, |serial, record: HeldRecord| {
            let wait = Duration::from_millis(record.due.saturating_sub(now).max(0) as u64).min(wait_max);
            held.index(serial, &record, wait);
        })?;
        Ok(held)
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn replays(&self) -> u64 {
        self.replays.len() as u64
    }

    pub fn count_before(&self, (topic, offset): Position) -> u64 {
        self.live.range((topic, 0)..(topic, offset)).count() as u64
    }

    pub fn has_live(&self, position: Position) -> bool {
        self.live.contains_key(&position)
    }

    pub fn has_replay(&self, position: Position) -> bool {
        self.replays.contains_key(&position)
    }

    /// The earliest timestamp, apart from replays.
    pub fn earliest(&self) -> Option<i64> {
        self.times.first().map(|&(timestamp, _)| timestamp)
    }

    /// Whether an earlier record with this one's key is held back.
    pub fn blocks(&self, record: &Record) -> bool {
        !self.lines.is_empty() && self.lines.contains_key(&line_of(record.key.as_deref()))
    }

    /// The line to try next, and when.
    pub fn next(&self) -> Option<(Instant, LineId)> {
        self.schedule.first().copied()
    }

    /// A line's first records, each with its serial.
    pub fn read(&self, draft: &Draft, line: LineId) -> Result<Vec<(u64, HeldRecord)>> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        for &serial in self.lines[&line].serials.iter().take(RUN_RECORDS_MAX) {
            records.push((serial, draft.get(Space::Held, serial)?.ok_or(Error::internal("a held record is missing"))?));
            bytes += self.slots[&serial].bytes;
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        Ok(records)
    }

    /// Adds a record to the end of its key's line. `wait` counts only if it is the first.
    pub fn push(&mut self, draft: &mut Draft, record: &HeldRecord, wait: Duration) {
        let serial = self.slots.last_key_value().map_or(0, |(last, _)| last + 1);
        draft.put(Space::Held, serial, record);
        self.index(serial, record, wait);
    }

    /// Notes another failure of the first record in a line.
    pub fn postpone(&mut self, draft: &mut Draft, serial: u64, record: &HeldRecord, wait: Duration) {
        draft.put(Space::Held, serial, record);
        self.reschedule(self.slots[&serial].line, Instant::now() + wait);
    }

    pub fn remove(&mut self, draft: &mut Draft, serial: u64) {
        draft.delete(Space::Held, serial);
        let Slot { line: id, position, timestamp, is_replay, bytes, .. } =
            self.slots.remove(&serial).expect("the record is held");
        self.bytes -= bytes;
        if is_replay { &mut self.replays } else { &mut self.live }.remove(&position);
        self.times.remove(&(timestamp, serial));
        let line = self.lines.get_mut(&id).expect("each record is in its line");
        let position = line.serials.binary_search(&serial).expect("each record is in its line");
        line.serials.remove(position);
        if line.serials.is_empty() {
            self.schedule.remove(&(line.due, id));
            self.lines.remove(&id);
        } else if position == 0 {
            self.reschedule(id, Instant::now());
        }
    }

    pub fn remove_replay(&mut self, draft: &mut Draft, position: Position) {
        self.replays.get(&position).copied().into_iter().for_each(|serial| self.remove(draft, serial));
    }

    /// Removes the timers that fell due while their key was waiting, if an earlier event has since `replaced` them.
    pub fn remove_timers(
        &mut self,
        draft: &mut Draft,
        line: LineId,
        replaced: impl Fn(Key, String) -> bool,
    ) -> Result<()> {
        let serials = self.lines.get(&line).into_iter().flat_map(|line| line.serials.iter().copied());
        for serial in
            Vec::from_iter(serials.filter(|serial| self.slots[serial].is_timer && !self.slots[serial].is_replay))
        {
            let HeldRecord { record, timer, .. } = draft.get(Space::Held, serial)?.unwrap_or_default();
            if replaced(record.unwrap_or_default().key, timer.unwrap_or_default().name) {
                self.remove(draft, serial);
            }
        }
        Ok(())
    }

    pub fn remove_topic(&mut self, draft: &mut Draft, topic: u64) {
        let serials = self.slots.iter().filter(|(_, slot)| slot.position.0 == topic).map(|(&serial, _)| serial);
        Vec::from_iter(serials).into_iter().for_each(|serial| self.remove(draft, serial));
    }

    /// Ends every backoff.
    pub fn hasten(&mut self) {
        Vec::from_iter(self.lines.keys().copied()).into_iter().for_each(|line| self.reschedule(line, Instant::now()));
    }

    pub fn report(&self, function: &FunctionRecord, progress: &mut TaskProgress) {
        for (input, progress) in function.inputs.iter().zip(&mut progress.inputs) {
            let mut offsets =
                self.live.range((input.topic, 0)..(input.topic + 1, 0)).map(|(&(_, offset), _)| offset).peekable();
            (progress.held_offset, progress.held) = (offsets.peek().copied(), offsets.count() as u64);
        }
        progress.held_serial = self.slots.keys().next().copied();
    }

    fn index(&mut self, serial: u64, held: &HeldRecord, wait: Duration) {
        let (key, offset, timestamp) = held
            .record
            .as_ref()
            .map_or((None, 0, 0), |record| (record.key.as_deref(), record.offset, record.timestamp()));
        let position = (held.topic, offset);
        let (id, bytes, is_replay) = (line_of(key), held.encoded_len(), held.is_replay);
        let line =
            self.lines.entry(id).or_insert_with(|| Line { due: Instant::now() + wait, serials: VecDeque::new() });
        line.serials.push_back(serial);
        self.schedule.insert((line.due, id));
        self.slots
            .insert(serial, Slot { line: id, position, timestamp, is_replay, is_timer: held.timer.is_some(), bytes });
        self.bytes += bytes;
        if is_replay { &mut self.replays } else { &mut self.live }.insert(position, serial);
        self.times.extend((!is_replay).then_some((timestamp, serial)));
    }

    fn reschedule(&mut self, id: LineId, due: Instant) {
        let line = self.lines.get_mut(&id).expect("the line has records");
        self.schedule.remove(&(std::mem::replace(&mut line.due, due), id));
        self.schedule.insert((due, id));
    }
}

fn line_of(key: Option<&[u8]>) -> LineId {
    key.map_or(LineId::MAX, crc_fast::crc64_nvme)
}
