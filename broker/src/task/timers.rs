//! A task's timers. Each is stored twice: under its key and name, to be replaced, and in a schedule, to be found when it is due.
//! Those that have changed since the last entry are found through a heap instead.

use std::{borrow::Cow, cmp::Reverse, collections::BinaryHeap};

use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    internal::{TaskProgress, TimerRecord},
};
use cauce_record::Record;
use cauce_runtime::{Alarm, Cause, Clock, Event, Key, TimerChange};
use prost::Message;

use super::{
    cache::{Cache, Cached, CellId},
    shelves::{self, Shelf, sortable, time_of, weight},
    states::{self, Piece, SCHEDULE},
};
use crate::{
    ledger::{PAGE_BYTES, Reader, decode},
    store::{PatchBuilder, Verb},
};

/// What comes before a timer's name in the schedule: [`SCHEDULE`], its clock and its time.
const SCHEDULED_BYTES: usize = 10;
const RECORD_BYTES_MAX: usize = 24;

#[derive(Default)]
pub struct Timers {
    pub cache: Cache<TimerRecord>,
    queues: [Queue; 2],
}

/// The timers of one clock.
#[derive(Default)]
struct Queue {
    /// A time and name that no unchanged timer is before, or `None` if there is none. So a step seldom reads the schedule, and
    /// never reads through the deletions at its start.
    stored: Option<(i64, Vec<u8>)>,
    /// The changed ones, and the times that they had before.
    changed: BinaryHeap<Reverse<Due>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Due {
    pub time: i64,
    id: CellId,
}

impl Timers {
    pub fn load(stored: &Reader, progress: &TaskProgress) -> Result<Self> {
        let mut timers = Self::default();
        for clock in [Clock::Event, Clock::Wall] {
            timers.queue(clock).note_stored(i64::MIN, &[]);
            timers.due(stored, progress, clock, i64::MIN, 0)?;
        }
        Ok(timers)
    }

    /// A time that no timer is before.
    pub fn earliest(&self, clock: Clock) -> Option<i64> {
        let Queue { stored, changed } = &self.queues[clock as usize - 1];
        stored.iter().map(|&(time, _)| time).chain(changed.peek().map(|first| first.0.time)).min()
    }

    /// The first that are due by `until`. Those that are not [removed](Self::set) must be [put back](Self::put_back).
    pub fn due(
        &mut self,
        stored: &Reader,
        progress: &TaskProgress,
        clock: Clock,
        until: i64,
        count_max: usize,
    ) -> Result<Vec<Due>> {
        let mut due = self.take_stored(stored, Shelf(progress.state_shelf), clock, until, count_max)?;
        due.extend(self.take_changed(clock, until, count_max));
        let name = |due: &Due| self.cache.name(due.id);
        due.sort_by(|one, other| one.time.cmp(&other.time).then_with(|| name(one).cmp(name(other))));
        // Each source stopped no sooner than this does, so nothing that is unread comes before these.
        let (mut count, mut bytes) = (0, 0);
        while count < count_max.min(due.len()) && bytes < PAGE_BYTES {
            (count, bytes) = (count + 1, bytes + name(&due[count]).len());
        }
        self.put_back(clock, &due.split_off(count));
        Ok(due)
    }

    pub fn event_of(&self, due: Due, progress: &TaskProgress) -> Result<Event> {
        let &TimerRecord { is_wall, timestamp, .. } = self.cache.get(due.id).expect("the timer is set");
        let (timestamp, watermark) = match is_wall {
            false => (timestamp, timestamp.max(progress.watermark)),
            true => (timestamp.max(progress.watermark), progress.watermark),
        };
        let (key, _, name) = states::parse_name(self.cache.name(due.id))?;
        let cause =
            Cause::Timer { clock: clock_of(is_wall), name: str::from_utf8(name).map_err(Error::internal)?.into() };
        Ok(Event { record: Record { key, timestamp: Some(timestamp), ..Record::default() }, watermark, cause })
    }

    /// Puts each timer that is `due` before the first record whose watermark has reached it. There may be more than were read, and
    /// the records that would overtake those are left out.
    pub fn merge<'e>(&self, records: &'e [Event], due: &[Due], progress: &TaskProgress) -> Result<Cow<'e, [Event]>> {
        let unread = self.earliest(Clock::Event);
        let records = &records[..records.partition_point(|record| unread.is_none_or(|time| record.watermark < time))];
        if due.is_empty() {
            return Ok(records.into());
        }
        let (mut merged, mut rest) = (Vec::with_capacity(records.len() + due.len()), records.iter().peekable());
        for &timer in due {
            merged.extend(std::iter::from_fn(|| rest.next_if(|record| record.watermark < timer.time)).cloned());
            merged.push(self.event_of(timer, progress)?);
        }
        merged.extend(rest.cloned());
        Ok(merged.into())
    }

    /// On the shelf. Timers of one time fire in the order of these.
    pub fn name(&self, due: Due) -> &[u8] {
        self.cache.name(due.id)
    }

    /// Makes a guest's changes.
    pub fn apply(
        &mut self,
        stored: &Reader,
        progress: &mut TaskProgress,
        changes: &[TimerChange],
        now: i64,
    ) -> Result<()> {
        self.cache.prefetch(changes.iter().map(|timer| (&timer.key, &timer.name[..])));
        changes.iter().try_for_each(|timer| self.set(stored, progress, (&timer.key, &timer.name), timer.alarm, now))
    }

    pub fn put_back(&mut self, clock: Clock, timers: &[Due]) {
        let queue = &mut self.queues[clock as usize - 1];
        for &due in timers {
            match self.cache.is_changed(due.id) {
                true => queue.changed.push(Reverse(due)),
                false => queue.note_stored(due.time, self.cache.name(due.id)),
            }
        }
    }

    /// Replaces a key's timer, or removes it. `now` is the wall clock's.
    pub fn set(
        &mut self,
        stored: &Reader,
        progress: &mut TaskProgress,
        (key, name): (&Key, &[u8]),
        alarm: Option<Alarm>,
        now: i64,
    ) -> Result<()> {
        let id = self.cache.find(stored, Shelf(progress.state_shelf), key, name)?;
        let after = alarm.map(|Alarm { clock, timestamp, delay }| {
            let is_wall = clock == Clock::Wall;
            let due = if is_wall { now.saturating_add_unsigned(delay) } else { timestamp };
            TimerRecord { is_wall, due, timestamp }
        });
        let before = self.cache.get(id).copied();
        if before == after {
            return Ok(());
        }
        let growth = i64::from(after.is_some()) - i64::from(before.is_some());
        progress.timers = progress.timers.strict_add_signed(growth);
        progress.state_bytes =
            progress.state_bytes.saturating_add_signed(growth * 2 * weight(self.cache.name(id), Some(0)));
        self.cache.set(id, after);
        if let Some(timer) = after {
            self.queue(clock_of(timer.is_wall)).changed.push(Reverse(Due { time: timer.due, id }));
        }
        Ok(())
    }

    /// `until` is by the clock of event time, and then the wall's.
    pub fn remove_if_due(
        &mut self,
        stored: &Reader,
        progress: &mut TaskProgress,
        timer: (&Key, &[u8]),
        until: [i64; 2],
    ) -> Result<()> {
        let id = self.cache.find(stored, Shelf(progress.state_shelf), timer.0, timer.1)?;
        let is_due = self.cache.get(id).is_some_and(|set| set.due <= until[usize::from(set.is_wall)]);
        if is_due { self.set(stored, progress, timer, None, 0) } else { Ok(()) }
    }

    pub fn write(&mut self, patch: &mut PatchBuilder, shelf: Shelf) {
        for (name, timer) in self.cache.changes() {
            self.queues[clock_of(timer.is_wall) as usize - 1].note_stored(timer.due, name);
        }
        self.queues.iter_mut().for_each(|queue| queue.changed = BinaryHeap::new());
        self.cache.write(patch, shelf);
    }

    fn take_stored(
        &mut self,
        stored: &Reader,
        shelf: Shelf,
        clock: Clock,
        until: i64,
        count_max: usize,
    ) -> Result<Vec<Due>> {
        let (mut due, mut bytes) = (Vec::new(), 0);
        let Some((time, name)) = self.queue(clock).stored.take_if(|(time, _)| *time <= until) else { return Ok(due) };
        let start = [&scheduled(clock, time), &name[..]].concat();
        for pair in shelf.pairs(stored, &start, Some(&[SCHEDULE, clock as u8 + 1])) {
            let (name, record) = pair?;
            let Some((&[_, _, time @ ..], name)) = name.split_first_chunk::<SCHEDULED_BYTES>() else {
                return Err(Error::internal("a timer has no time"));
            };
            let time = time_of(time);
            if time > until || due.len() == count_max || bytes >= PAGE_BYTES {
                self.queue(clock).note_stored(time, name);
                break;
            }
            let id = self.cache.find_or(name, || Ok(Some(record)))?;
            if !self.cache.is_changed(id) {
                due.push(Due { time, id });
                bytes += name.len();
            }
        }
        Ok(due)
    }

    /// The heap does not go by names, so it gives all that have the last one's time.
    fn take_changed(&mut self, clock: Clock, until: i64, count_max: usize) -> Vec<Due> {
        let (heap, mut due) = (&mut self.queues[clock as usize - 1].changed, Vec::<Due>::new());
        while let Some(&Reverse(first)) = heap.peek() {
            let is_wanted = due.len() < count_max || due.last().is_some_and(|last| last.time == first.time);
            if first.time > until || !is_wanted {
                break;
            }
            heap.pop();
            let is_current = |timer: &TimerRecord| (clock_of(timer.is_wall), timer.due) == (clock, first.time);
            if self.cache.get(first.id).is_some_and(is_current) && due.last() != Some(&first) {
                due.push(first);
            }
        }
        due
    }

    fn queue(&mut self, clock: Clock) -> &mut Queue {
        &mut self.queues[clock as usize - 1]
    }
}

impl Queue {
    fn note_stored(&mut self, time: i64, name: &[u8]) {
        if self.stored.as_ref().is_none_or(|(first, its_name)| (time, name) < (*first, its_name)) {
            self.stored = Some((time, name.into()));
        }
    }
}

impl Cached for TimerRecord {
    const PIECE: Piece = Piece::Timer;

    fn parse(stored: Bytes) -> Result<Self> {
        decode(stored)
    }

    fn size(&self) -> usize {
        0
    }

    fn cost(name: &[u8], was_stored: bool, after: Option<&Self>) -> usize {
        let (named, scheduled) = (shelves::cost(name), shelves::cost(name) + SCHEDULED_BYTES);
        let deletions = usize::from(was_stored) * (scheduled + if after.is_none() { named } else { 0 });
        deletions + after.map_or(0, |timer| named + scheduled + 2 * timer.encoded_len())
    }

    fn write(patch: &mut PatchBuilder, shelf: Shelf, name: &[u8], before: Option<&Self>, after: Option<&Self>) {
        let mut buffer = [0; RECORD_BYTES_MAX];
        let record = after.map_or(&[][..], |timer| {
            timer.encode(&mut &mut buffer[..]).expect("it has a flag and two numbers");
            &buffer[..timer.encoded_len()]
        });
        shelf.write(patch, Verb::between(before, after), [name, &[]], &[record]);
        match [before, after].map(|timer| timer.map(|timer| scheduled(clock_of(timer.is_wall), timer.due))) {
            [Some(before), Some(after)] if before == after => shelf.write(patch, Verb::Put, [&after, name], &[record]),
            [before, after] => {
                before.inspect(|place| shelf.write(patch, Verb::Delete, [place, name], &[]));
                after.inspect(|place| shelf.write(patch, Verb::Add, [place, name], &[record]));
            }
        }
    }
}

pub fn clock_of(is_wall: bool) -> Clock {
    if is_wall { Clock::Wall } else { Clock::Event }
}

fn scheduled(clock: Clock, due: i64) -> [u8; SCHEDULED_BYTES] {
    let mut place = [SCHEDULE, clock as u8, 0, 0, 0, 0, 0, 0, 0, 0];
    place[2..].copy_from_slice(&sortable(due));
    place
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;
    use crate::{ledger::Keys, store::View};

    /// Against a map, with entries closed, the cache cleared and leaders changed at any point.
    #[test]
    fn timers_fall_due_once_and_in_order_wherever_they_are_kept() -> Result<()> {
        for seed in 0..300 {
            let (mut rng, mut view, mut progress) =
                (fastrand::Rng::with_seed(seed), View::default(), Default::default());
            let (mut timers, mut wanted) = (Timers::default(), BTreeMap::new());
            for _ in 0..300 {
                let (stored, clock, time) =
                    (Reader::new(Keys(None), view.clone()), clock_of(rng.bool()), rng.i64(0..9));
                match rng.u8(..10) {
                    0 => {
                        let mut patch = PatchBuilder::default();
                        timers.write(&mut patch, Shelf(0));
                        view.absorb(patch.finish());
                        match rng.u8(..3) {
                            0 => timers.cache.clear(),
                            1 => timers = Timers::load(&Reader::new(Keys(None), view.clone()), &progress)?,
                            _ => {}
                        }
                    }
                    1 | 2 => {
                        let (count, mut fired) = (rng.usize(1..6), Vec::new());
                        let due = timers.due(&stored, &progress, clock, time, count)?;
                        for &due in &due {
                            let Event { record, cause: Cause::Timer { name, .. }, .. } =
                                timers.event_of(due, &progress)?
                            else {
                                unreachable!()
                            };
                            fired.push((due.time, (record.key, name)));
                        }
                        let ripe = wanted.iter().filter(|&(_, &(its, due))| its == clock && due <= time);
                        let ripe = BTreeSet::from_iter(ripe.map(|(id, &(_, due))| (due, Clone::clone(id))));
                        assert_eq!(fired, Vec::from_iter(ripe.into_iter().take(count)), "seed {seed}");
                        let taken = rng.usize(..=due.len());
                        for (_, id @ (key, name)) in &fired[..taken] {
                            timers.set(&stored, &mut progress, (key, name.as_bytes()), None, 0)?;
                            wanted.remove(id);
                        }
                        timers.put_back(clock, &due[taken..]);
                    }
                    roll => {
                        let key = rng.u8(..4).checked_sub(1).map(|zeros| Bytes::from(vec![0; zeros.into()]));
                        let (name, timestamp) = ("n".repeat(rng.usize(..3)), rng.i64(0..2));
                        let alarm = match clock {
                            Clock::Event => Alarm { clock, timestamp: time, delay: 0 },
                            Clock::Wall => Alarm { clock, timestamp, delay: time as u64 },
                        };
                        timers.set(&stored, &mut progress, (&key, name.as_bytes()), (roll > 3).then_some(alarm), 0)?;
                        match roll > 3 {
                            true => wanted.insert((key, name), (clock, time)),
                            false => wanted.remove(&(key, name)),
                        };
                    }
                }
                assert_eq!(progress.timers, wanted.len() as u64);
                assert!(wanted.values().all(|&(clock, due)| timers.earliest(clock).is_some_and(|first| first <= due)));
            }
        }
        Ok(())
    }
}
