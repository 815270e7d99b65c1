//! Runs the guest on some events, and drafts what becomes of each: its effects, another attempt, or a dead letter. It blocks.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc, time::Duration};

use cauce_proto::{
    Error, Result,
    internal::{HeldRecord, Verdict},
    v1::FailedTimer,
};
use cauce_runtime::{Cause, Clock, Effects, Event, Fault, Run, RunError, StateView};

use super::{
    TIMERS_TOPIC, TIMERS_TOPIC_NAME,
    books::TaskBooks,
    held::{self, LineId, Position},
    logs,
    states::{self, States},
    timers::clock_of,
};
use crate::{
    guest::Guest,
    ledger::{Burial, Draft},
    records,
    retry::Retries,
};

/// How many events a step looks at if it must handle them one by one.
pub const SIFTED_MAX: usize = 1024;

pub struct Attempt<'a, 'd> {
    pub guest: &'a mut dyn Guest,
    pub books: &'a mut TaskBooks,
    pub draft: &'a mut Draft<'d>,
}

/// Each of the public methods returns `None` if the guest had no memory to run in.
impl Attempt<'_, '_> {
    /// Gives events their first attempt, or holds them back behind their keys. Returns how many it has dealt with. `replays` has
    /// their positions if they are dead letters.
    pub fn take(&mut self, events: &[Event], replays: Option<&[Position]>) -> Result<Option<usize>> {
        let (events, free) = self.sift(events);
        let Some(mut effects) = self.run(&free, 1)? else { return Ok(None) };
        let (mut done, mut taken) = (effects.done, 0);
        self.books.timers.cache.prefetch(events.iter().filter_map(|event| match &event.cause {
            Cause::Timer { name, .. } => Some((&event.record.key, name.as_bytes())),
            Cause::Record { .. } => None,
        }));
        for event in events {
            let replay = replays.map(|positions| positions[taken]);
            let mut has_failed = false;
            if self.books.held.blocks(&event.record) {
                let held = self.hold(event, replay);
                self.books.held.push(self.draft, &held, Duration::ZERO);
            } else if done > 0 {
                done -= 1;
                self.finish(replay)?;
            } else {
                let Some(fault) = effects.fault.take() else { break };
                let mut held = self.hold(event, replay);
                self.fail(&mut held, &fault)?
                    .into_iter()
                    .for_each(|wait| self.books.held.push(self.draft, &held, wait));
                has_failed = true;
            }
            let TaskBooks { timers, progress, .. } = self.books;
            if let (Cause::Timer { name, .. }, None) = (&event.cause, replay) {
                timers.set(self.draft, progress, (&event.record.key, name.as_bytes()), None, 0)?;
            }
            (progress.watermark, taken) = (progress.watermark.max(event.watermark), taken + 1);
            if has_failed {
                break;
            }
        }
        self.keep(&free, effects, replays.is_some()).map(|()| Some(taken))
    }

    pub fn retry(&mut self, id: LineId) -> Result<Option<()>> {
        let mut line = self.books.held.read(self.draft, id)?;
        let events = line.iter().map(|(_, held)| self.event_of(held)).collect::<Result<Vec<_>>>()?;
        let Some(mut effects) = self.run(&events, line[0].1.attempts + 1)? else { return Ok(None) };
        for (serial, held) in &line[..effects.done] {
            self.books.held.remove(self.draft, *serial);
            self.books.verdicts.asked.extend(held.is_asked.then(|| position_of(held)));
            self.finish(held.is_replay.then(|| position_of(held)))?;
        }
        if let Some(fault) = effects.fault.take() {
            let (serial, held) = &mut line[effects.done];
            match self.fail(held, &fault)? {
                Some(wait) => self.books.held.postpone(self.draft, *serial, held, wait),
                None => self.books.held.remove(self.draft, *serial),
            }
        }
        if !effects.timers.is_empty() {
            let replaced = BTreeSet::from_iter(effects.timers.iter().map(|timer| (&timer.key, &timer.name[..])));
            self.books.held.remove_timers(self.draft, id, |key, name| replaced.contains(&(&key, name.as_bytes())))?;
        }
        self.keep(&events, effects, true).map(Some)
    }

    pub fn event_of(&self, held: &HeldRecord) -> Result<Event> {
        let (offset, record) = records::from_message(held.record.clone().unwrap_or_default());
        let cause = match held.timer.clone() {
            Some(FailedTimer { name, is_wall }) => Cause::Timer { clock: clock_of(is_wall), name },
            None => {
                let input = self.books.function.inputs.iter().position(|input| input.topic == held.topic);
                let input = input.ok_or(Error::internal("a held record is from none of the function's inputs"))? as u32;
                Cause::Record { input, offset, is_late: held.is_late }
            }
        };
        Ok(Event { record, watermark: self.books.progress.watermark, cause })
    }

    fn hold(&mut self, event: &Event, replay: Option<Position>) -> HeldRecord {
        if let (Cause::Timer { .. }, None) = (&event.cause, replay) {
            self.books.trail_withheld(event);
        }
        let TaskBooks { function, progress, .. } = self.books;
        let (position, is_late, timer) = match event.cause {
            Cause::Record { input, offset, is_late } => {
                ((function.inputs[input as usize].topic, offset), is_late, None)
            }
            Cause::Timer { clock, ref name } => {
                progress.timer_serial += u64::from(replay.is_none());
                (
                    (TIMERS_TOPIC, progress.timer_serial),
                    false,
                    Some(FailedTimer { name: name.clone(), is_wall: clock == Clock::Wall }),
                )
            }
        };
        let (topic, offset) = replay.unwrap_or(position);
        let record = Some(records::to_message(offset, event.record.clone()));
        let is_asked = self.books.verdicts.asked.remove(&position);
        HeldRecord { record, topic, is_late, timer, is_asked, is_replay: replay.is_some(), ..HeldRecord::default() }
    }

    /// The first events, as far as there is room to hold back those that must wait; and the others among them.
    fn sift<'e>(&self, events: &'e [Event]) -> (&'e [Event], Cow<'e, [Event]>) {
        let held = &self.books.held;
        if held.count() == 0 {
            return (events, events.into());
        }
        let (mut room, mut bytes, mut free) = (self.books.held_room(), held.bytes(), Vec::new());
        let mut sifted = 0;
        for event in events.iter().take(SIFTED_MAX) {
            match held.blocks(&event.record) {
                _ if room == 0 || bytes >= held::BYTES_MAX => break,
                true => (room, bytes) = (room - 1, bytes + event.record.size()),
                false => free.push(event.clone()),
            }
            sifted += 1;
        }
        (&events[..sifted], free.into())
    }

    fn run(&mut self, events: &[Event], attempt: u32) -> Result<Option<Effects>> {
        if events.is_empty() {
            return Ok(Some(Effects::default()));
        }
        self.books.values.lock().prefetch(events.iter().map(|event| (&event.record.key, &[][..])));
        let states: Arc<dyn StateView> =
            Arc::new(States::new(self.draft.clone(), self.books.values.clone(), &self.books.progress));
        match self.guest.run(Run { partition: self.books.partition, events, attempt }, &states) {
            Ok(effects) => Ok(Some(effects)),
            Err(RunError::Crowded) => Ok(None),
            Err(RunError::State(error)) => Err(Error::internal(error)),
        }
    }

    /// Comes after the timers that have fired are removed, since they may have been set again.
    fn keep(&mut self, run: &[Event], effects: Effects, is_rerun: bool) -> Result<()> {
        let (now, done) = (self.books.clock.now(), &run[..effects.done]);
        self.books.give_verdicts(self.draft, done, &effects.outputs)?;
        self.books.trail_events(done, &effects.outputs, is_rerun, now);
        let TaskBooks { function, progress, values, timers, .. } = &mut *self.books;
        states::write(self.draft, values, progress, &effects)?;
        timers.apply(self.draft, progress, &effects.timers, now)?;
        logs::append(self.draft, progress, effects.logs, now, function.log_bytes_max)?;
        let pledge = self.books.pledge();
        self.books.outputs.send(self.draft, effects.outputs, pledge);
        Ok(())
    }

    fn finish(&mut self, replay: Option<Position>) -> Result<()> {
        match replay {
            Some(position) => self.draft.resolve(self.books.origin(position))?,
            None => self.books.progress.dead_letter_run = 0,
        }
        Ok(())
    }

    /// Counts a failed attempt. Returns the wait before the next, unless the event has become a dead letter.
    fn fail(&mut self, held: &mut HeldRecord, fault: &Fault) -> Result<Option<Duration>> {
        let (function, now) = (self.books.function.clone(), self.books.clock.now());
        let retries = Retries::of(function.retries);
        (held.attempts, held.error) = (held.attempts + 1, format!("the function {fault}"));
        if !fault.is_final() && held.attempts < retries.attempts_max {
            let wait = retries.backoff(held.attempts);
            held.due = now.saturating_add(wait.as_millis() as i64);
            return Ok(Some(wait));
        }
        if held.is_asked {
            let rejection = Verdict { error: Some(held.error.clone()), ..Default::default() };
            self.books.give_verdict(self.draft, position_of(held), rejection)?;
        }
        let origin = self.books.origin(position_of(held));
        let topic = function
            .inputs
            .iter()
            .find(|input| input.topic == held.topic)
            .map_or(TIMERS_TOPIC_NAME, |input| &input.name);
        let burial = Burial {
            group: &function.name,
            dead_letter_topic: function.dead_letter_topic,
            topic,
            version: function.version,
            attempts: held.attempts,
            error: held.error.clone(),
            now,
            timer: held.timer.take(),
        };
        self.draft.bury(origin, held.record.take().unwrap_or_default(), burial)?;

        // A replay that fails makes no new dead letter, and is no reason to stop the live records.
        let run = &mut self.books.progress.dead_letter_run;
        *run = run.saturating_add((!held.is_replay).into());
        if !held.is_replay && (1..=*run).contains(&function.dead_letter_run_max) {
            let (partition, error) = (origin.partition, &held.error);
            self.books.progress.failure = Some(format!(
                "{run} records in a row of {topic} partition {partition} became dead letters, the last because {error}"
            ));
        }
        Ok(None)
    }
}

fn position_of(held: &HeldRecord) -> Position {
    (held.topic, held.record.as_ref().map_or(0, |record| record.offset))
}
