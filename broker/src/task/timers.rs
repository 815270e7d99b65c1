//! A task's timers. Each is stored twice: under its key and name, to be replaced, and in a schedule, to be found when it is due.

use cauce_proto::{
    Error, Result,
    internal::{TaskProgress, TimerRecord},
};
use cauce_record::Record;
use cauce_runtime::{Alarm, Cause, Clock, Event, Key};
use prost::Message;

use super::{
    shelves::{Shelf, sortable, time_of, weight},
    states::{self, Piece, SCHEDULE},
};
use crate::ledger::{Draft, PAGE_BYTES, Reader, decode};

/// For each clock, a time that no timer is before, or `None` if it has none. So a step seldom reads the schedule, and never
/// reads through the deletions at its start.
#[derive(Default)]
pub struct Timers([Option<i64>; 2]);

impl Timers {
    pub fn load(stored: &Reader, progress: &TaskProgress) -> Result<Self> {
        let mut timers = Self([Some(i64::MIN); 2]);
        for clock in [Clock::Event, Clock::Wall] {
            timers.due(stored, progress, clock, i64::MIN, 0)?;
        }
        Ok(timers)
    }

    pub fn earliest(&self, clock: Clock) -> Option<i64> {
        self.0[clock as usize - 1]
    }

    /// The first that are due by `until`, each with its time. Those that are not [removed](Self::set) must be
    /// [put back](Self::put_back).
    pub fn due(
        &mut self,
        stored: &Reader,
        progress: &TaskProgress,
        clock: Clock,
        until: i64,
        count_max: usize,
    ) -> Result<Vec<(i64, Event)>> {
        let (mut due, mut bytes) = (Vec::new(), 0);
        let Some(earliest) = self.0[clock as usize - 1].take_if(|earliest| *earliest <= until) else { return Ok(due) };
        let (start, end) = (scheduled(clock, earliest, &[]), [SCHEDULE, clock as u8 + 1]);
        for pair in Shelf(progress.state_shelf).pairs(stored, &start, Some(&end)) {
            let (name, value) = pair?;
            let (time, timer) = name[end.len()..].split_first_chunk().ok_or(Error::internal("a timer has no time"))?;
            let time = time_of(*time);
            if time > until || due.len() == count_max || bytes >= PAGE_BYTES {
                self.put_back(clock, time);
                break;
            }
            bytes += name.len();
            let ((key, _, name), TimerRecord { timestamp, .. }) = (states::parse_name(timer)?, decode(value)?);
            let (timestamp, watermark) = match clock {
                Clock::Event => (timestamp, timestamp.max(progress.watermark)),
                Clock::Wall => (timestamp.max(progress.watermark), progress.watermark),
            };
            let cause = Cause::Timer { clock, name: str::from_utf8(name).map_err(Error::internal)?.to_owned() };
            due.push((
                time,
                Event { record: Record { key, timestamp: Some(timestamp), ..Record::default() }, watermark, cause },
            ));
        }
        Ok(due)
    }

    pub fn put_back(&mut self, clock: Clock, time: i64) {
        let earliest = &mut self.0[clock as usize - 1];
        *earliest = Some(earliest.map_or(time, |earliest| earliest.min(time)));
    }

    /// Replaces a key's timer, or removes it. `now` is the wall clock's.
    pub fn set(
        &mut self,
        draft: &mut Draft,
        progress: &mut TaskProgress,
        (key, name): (&Key, &str),
        alarm: Option<Alarm>,
        now: i64,
    ) -> Result<()> {
        let (shelf, name) = (Shelf(progress.state_shelf), states::name_of(key, Piece::Timer, name.as_bytes()));
        let before: Option<TimerRecord> = shelf.get(draft, &name)?.map(decode).transpose()?;
        let after = alarm.map(|Alarm { clock, timestamp, delay }| {
            let is_wall = clock == Clock::Wall;
            TimerRecord {
                is_wall,
                due: if is_wall { now.saturating_add_unsigned(delay) } else { timestamp },
                timestamp,
            }
        });
        if before == after {
            return Ok(());
        }
        let (stored, size) = (after.map(|timer| timer.encode_to_vec().into()), 2 * weight(&name, Some(0)) as u64);
        if let Some(timer) = before {
            shelf.set(draft, &scheduled(clock_of(timer.is_wall), timer.due, &name), None);
            (progress.timers, progress.state_bytes) = (progress.timers - 1, progress.state_bytes.saturating_sub(size));
        }
        if let Some(timer) = after {
            shelf.set(draft, &scheduled(clock_of(timer.is_wall), timer.due, &name), Clone::clone(&stored));
            (progress.timers, progress.state_bytes) = (progress.timers + 1, progress.state_bytes + size);
            self.put_back(clock_of(timer.is_wall), timer.due);
        }
        shelf.set(draft, &name, stored);
        Ok(())
    }
}

pub fn clock_of(is_wall: bool) -> Clock {
    if is_wall { Clock::Wall } else { Clock::Event }
}

fn scheduled(clock: Clock, due: i64, name: &[u8]) -> Vec<u8> {
    [&[SCHEDULE, clock as u8][..], &sortable(due), name].concat()
}
