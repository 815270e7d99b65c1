//! One step of a task: choose a job, and put its events in order. It blocks.

use std::mem;

use cauce_proto::{Result, internal::HeldRecord};
use cauce_runtime::{Cause, Clock, Event};
use tokio::time::Instant;

use super::{
    TIMERS_TOPIC,
    agenda::Job,
    attempt::{Attempt, SIFTED_MAX},
    backlog::{Backlog, Feed},
    books::TaskBooks,
    tables,
};
use crate::{guest::Guest, ledger::Draft};

pub struct Worker {
    pub guest: Box<dyn Guest>,
    /// The kinds of job take turns, so that none starves another.
    turn: usize,
}

/// `None` if the guest had no memory to run in.
type Stepped<T = ()> = Result<Option<T>>;

impl Worker {
    pub fn new(guest: Box<dyn Guest>) -> Self {
        Self { guest, turn: 0 }
    }

    /// Takes the backlog away once it is used up. Returns `false` if nothing could be run for now, for want of memory.
    pub fn step(&mut self, books: &mut TaskBooks, draft: &mut Draft, backlog: &mut Option<Backlog>) -> Result<bool> {
        let (tally, state_bytes) = (draft.tally(), books.state_bytes());
        books.verdicts.fresh = Default::default();
        backlog.take_if(|backlog| !books.takes_from(backlog.feed, &tally));
        let feed = backlog.as_ref().map(|backlog| backlog.feed);
        if let Some(Backlog { feed: Feed::Input(input), .. }) = backlog.as_ref().filter(|backlog| !backlog.is_empty()) {
            books.timeline.wake(*input);
        }
        let jobs = books.jobs(&tally).map(|job| job.filter(|&(at, _)| at <= Instant::now()).map(|(_, job)| job));
        let mut turns = (1..=jobs.len()).map(|later| (self.turn + later) % jobs.len());
        // A backlog has the place of event time. It brings the timers that are due along, unless its records must be sorted.
        let reads = |turn: usize| match (feed, jobs[turn]) {
            (Some(Feed::Table(..)), _) => true,
            (Some(Feed::Input(_)), job) => turn == EVENT_TIME && !(books.sorts() && job.is_some()),
            (None, _) => false,
        };
        let Some(turn) = turns.find(|&turn| jobs[turn].is_some() || reads(turn)) else { return Ok(true) };
        let job = jobs[turn].filter(|_| !reads(turn));
        self.turn = turn;
        books.table_steps = if matches!(feed, Some(Feed::Table(..))) { books.table_steps + 1 } else { 0 };

        let mut attempt = Attempt { guest: &mut *self.guest, books, draft };
        let stepped = match job {
            Some(Job::Retry(line)) => attempt.retry(line),
            Some(Job::Replay) => attempt.replay(),
            Some(Job::EventTime) => attempt.pass_time(),
            Some(Job::WallTimers) => attempt.ring(),
            None => attempt.read(backlog),
        }?;
        books.settle(draft)?;
        books.close_leg(draft, false)?;
        let (limit, partition) = (books.function.state_bytes_max, books.partition);
        if books.state_bytes() > state_bytes.max(limit) {
            books.progress.failure = Some(format!(
                "the state of partition {partition} has outgrown its limit of {limit} bytes: raise --max-state, or let state expire"
            ));
        }
        Ok(stepped.is_some())
    }
}

/// Its place among the jobs.
const EVENT_TIME: usize = 2;

impl Attempt<'_, '_> {
    fn read(&mut self, slot: &mut Option<Backlog>) -> Stepped {
        let backlog = slot.as_mut().expect("it was chosen for its backlog");
        let has_more = match backlog.feed {
            Feed::Table(table, partition) => tables::update(
                self.draft,
                &mut self.books.progress,
                (table, partition),
                backlog,
                self.books.clock.now(),
            )?,
            Feed::Input(input) => {
                let Some(()) = self.read_input(input, backlog)? else { return Ok(None) };
                !backlog.is_empty()
            }
        };
        slot.take_if(|_| !has_more);
        Ok(Some(()))
    }

    fn read_input(&mut self, input: usize, backlog: &mut Backlog) -> Stepped {
        let books = &mut *self.books;
        let is_quiet = backlog.is_confirmed
            && backlog.end == books.progress.inputs[input].offset
            && backlog.tide.is_some_and(|tide| tide.index <= books.timeline.tide_index(input));
        if is_quiet {
            books.timeline.rest(&mut books.progress, input);
            return Ok(Some(()));
        }
        let taken = if books.sorts() { self.sort(input, backlog)? } else { self.hand_over(input, backlog)? };
        let (Some(taken), TaskBooks { progress, timeline, .. }) = (taken, &mut *self.books) else { return Ok(None) };
        let (offset, read) = (backlog.advance(taken), &mut progress.inputs[input]);
        assert!(offset >= read.offset, "input is read once");
        (read.offset, read.expired_unread) = (offset, read.expired_unread + mem::take(&mut backlog.expired));
        backlog
            .tide
            .filter(|_| backlog.is_empty())
            .into_iter()
            .for_each(|tide| timeline.take_tide(progress, input, tide));
        Ok(Some(()))
    }

    fn sort(&mut self, input: usize, backlog: &mut Backlog) -> Stepped<usize> {
        let (TaskBooks { progress, timeline, sorter, .. }, (records, leads)) = (&mut *self.books, backlog.peek()?);
        let mut reading = timeline.reading(progress, input);
        for (record, &lead) in records.iter().zip(leads) {
            let horizon = reading.take(record.timestamp(), lead).max(progress.horizon_forced);
            sorter.push(self.draft, progress, record, horizon);
        }
        reading.keep(progress, input);
        Ok(Some(records.len()))
    }

    /// Runs records as they come, each at the watermark that it brings about.
    fn hand_over(&mut self, input: usize, backlog: &mut Backlog) -> Stepped<usize> {
        let (id, topic) = (self.books.function.id, self.books.function.inputs[input].topic);
        let asked = backlog.asked.drain(..).filter(|&(decider, _)| decider == id);
        self.books.verdicts.asked.extend(asked.map(|(_, offset)| (topic, offset)));
        let (books, (records, leads)) = (&*self.books, backlog.peek()?);
        let count = records.len().min(self.guest.appetite());
        let (records, mut reading) = (&mut records[..count], books.timeline.reading(&books.progress, input));
        let (mut ahead, mut held) = (reading, books.held.earliest().unwrap_or(i64::MAX));
        let (forced, mut watermark) = (books.progress.horizon_forced, books.progress.watermark);
        for (record, &lead) in records.iter_mut().zip(leads) {
            let timestamp = record.timestamp();
            watermark = watermark.max(ahead.take(timestamp, lead).max(forced).min(held));
            record.watermark = watermark;
            if let Cause::Record { is_late, .. } = &mut record.cause {
                *is_late = timestamp < watermark;
            }
            if books.held.blocks(&record.record) {
                held = held.min(timestamp);
            }
        }

        let Some(taken) = self.among_timers(records, watermark)? else { return Ok(None) };
        for (record, &lead) in records[..taken].iter().zip(leads) {
            reading.take(record.timestamp(), lead);
            self.books.progress.inputs[input].late +=
                u64::from(matches!(record.cause, Cause::Record { is_late: true, .. }));
        }
        reading.keep(&mut self.books.progress, input);
        Ok(Some(taken))
    }

    /// Runs the sorted records and the timers that the watermark has reached.
    fn pass_time(&mut self) -> Stepped {
        let books = &mut *self.books;
        if !books.has_due_events() {
            books.timeline.keep_pace(&mut books.progress);
        }
        let (limit, watermark) = (books.limit(), books.progress.watermark);
        let first = books.sorter.first(self.draft, &books.progress, limit, self.guest.appetite())?;
        let (spots, records): (Vec<_>, Vec<_>) = first
            .into_iter()
            .map(|(spot, record)| (spot, Event { watermark: watermark.max(spot.watermark()), ..record }))
            .unzip();
        let until = records.last().map_or(books.reach(), |last| last.watermark);
        let taken = self.among_timers(&records, until)?;
        self.books.sorter.release(self.draft, &mut self.books.progress, &spots, taken.unwrap_or(0));
        Ok(taken.map(drop))
    }

    /// Runs records along with the timers that are due by `until`, each before the first record whose watermark has reached it.
    /// Returns how many of the records it has dealt with.
    fn among_timers(&mut self, records: &[Event], until: i64) -> Stepped<usize> {
        let TaskBooks { timers, progress, .. } = &mut *self.books;
        let due = timers.due(self.draft, progress, Clock::Event, until, self.guest.appetite())?;
        let events = timers.merge(records, &due, progress)?;
        let taken = self.take(&events, None)?;
        let fired =
            events[..taken.unwrap_or(0)].iter().filter(|event| matches!(event.cause, Cause::Timer { .. })).count();
        self.books.timers.put_back(Clock::Event, &due[fired..]);
        Ok(taken.map(|taken| taken - fired))
    }

    fn ring(&mut self) -> Stepped {
        let TaskBooks { timers, progress, clock, .. } = &mut *self.books;
        let due = timers.due(self.draft, progress, Clock::Wall, clock.now(), self.guest.appetite())?;
        let events = due.iter().map(|&timer| timers.event_of(timer, progress)).collect::<Result<Vec<_>>>()?;
        let taken = self.take(&events, None)?;
        self.books.timers.put_back(Clock::Wall, &due[taken.unwrap_or(0)..]);
        Ok(taken.map(drop))
    }

    fn replay(&mut self) -> Stepped {
        let (books, from) = (&*self.books, self.books.replay_from);
        let mut topics = Vec::from_iter(books.function.inputs.iter().map(|input| input.topic).chain([TIMERS_TOPIC]));
        topics.sort_unstable();
        let mut letters = Vec::new();
        for from in topics.into_iter().filter(|&topic| topic >= from.0).map(|topic| books.origin((topic, 0).max(from)))
        {
            letters =
                self.draft.replays(from, SIFTED_MAX, |origin| !books.held.has_replay((origin.topic, origin.offset)))?;
            if !letters.is_empty() {
                break;
            }
        }
        let (mut positions, mut events) = (Vec::new(), Vec::new());
        for (origin, letter) in letters {
            let is_late = letter.record.as_ref().is_some_and(|record| record.timestamp() < books.progress.watermark);
            let held = HeldRecord {
                topic: origin.topic,
                record: letter.record,
                timer: letter.timer,
                is_late,
                ..HeldRecord::default()
            };
            positions.push((origin.topic, origin.offset));
            events.push(self.event_of(&held)?);
        }
        let Some(taken) = self.take(&events, Some(&positions))? else { return Ok(None) };
        self.books.replay_from = positions.get(taken).or(positions.last()).copied().unwrap_or_default();
        Ok(Some(()))
    }
}
