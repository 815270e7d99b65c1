//! What a task leaves for its shadow: one *leg* for each step.

use cauce_proto::{
    Result,
    internal::{Leg, ShadowProgress, TimerBound, Trailed, TrailedOutput},
    v1::FailedTimer,
};
use cauce_runtime::{Cause, Clock, Emitted, Event, LINEAGE_HEADER};
use prost::Message;

use super::{ENTRY_BYTES_MAX, TOO_LARGE, is_following};
use crate::{
    ledger::{Draft, Name, Space},
    records,
    task::{books::TaskBooks, shelves::Shelf, timers::clock_of},
};

/// A shadow that is this far behind is stopped.
const UNREAD_BYTES_MAX: u64 = 256 << 20;

#[derive(Default)]
pub struct Trail {
    /// That of the step under way.
    leg: Option<Leg>,
    /// The last leg's.
    watermark: Option<i64>,
    /// At least this much has been followed.
    bytes_followed: u64,
}

impl TaskBooks {
    /// For events that have been handled, with their outputs. `now` is what their timers were set by.
    pub fn trail_events(&mut self, events: &[Event], outputs: &[Emitted], is_rerun: bool, now: i64) {
        let Some(leg) = (!events.is_empty()).then(|| self.open_leg()).flatten() else { return };
        (leg.now, leg.is_rerun) = (now, is_rerun);
        let mut place = |event: &Event| {
            let is_listed = is_rerun || matches!(event.cause, Cause::Record { .. });
            leg.records.extend(is_listed.then(|| trailed(event)));
            is_listed.then(|| leg.records.len() - 1)
        };
        let places = Vec::from_iter(events.iter().map(&mut place));
        for Emitted { output, event, record } in outputs {
            let mut record = records::to_message(0, record.clone());
            record.headers.retain(|header| header.name != LINEAGE_HEADER);
            let own = event.and_then(|event| places[event]).map(|place| &mut leg.records[place].outputs);
            own.unwrap_or(&mut leg.timer_outputs).push(TrailedOutput { output: *output, record: Some(record) });
        }
    }

    /// For a timer that leaves the shelf without having taken effect.
    pub fn trail_withheld(&mut self, timer: &Event) {
        self.open_leg().into_iter().for_each(|leg| leg.timers_withheld.push(trailed(timer)));
    }

    fn open_leg(&mut self) -> Option<&mut Leg> {
        self.progress.fork.as_ref().filter(|fork| is_following(fork))?;
        Some(self.trail.leg.get_or_insert_with(|| Leg { now: self.clock.now(), ..Leg::default() }))
    }

    /// After a step, and before a promotion. A leg without events only lets time pass.
    pub fn close_leg(&mut self, draft: &mut Draft, is_last: bool) -> Result<()> {
        let (watermark, now) = (self.progress.watermark, self.clock.now());
        let is_news = is_last || self.trail.leg.is_some() || self.trail.watermark != Some(watermark);
        if !is_news || !self.progress.fork.as_ref().is_some_and(is_following) {
            return Ok(());
        }
        let mut leg = self.trail.leg.take().unwrap_or_else(|| Leg { now, ..Leg::default() });
        for (clock, until, bound) in
            [(Clock::Event, watermark, &mut leg.event_bound), (Clock::Wall, now, &mut leg.wall_bound)]
        {
            let due = self.timers.due(draft, &self.progress, clock, until, 1)?;
            let first =
                due.first().map(|&due| TimerBound { time: due.time, name: self.timers.name(due).to_vec().into() });
            *bound = Some(first.unwrap_or(TimerBound { time: until.saturating_add(1), ..TimerBound::default() }));
            self.timers.put_back(clock, &due);
        }
        let (bytes, entry_bytes) = (leg.encoded_len(), self.entry_bytes(draft));
        let (Some(fork), trail) = (&mut self.progress.fork, &mut self.trail) else { return Ok(()) };
        if fork.trail_bytes - trail.bytes_followed > UNREAD_BYTES_MAX {
            trail.bytes_followed = draft.get::<ShadowProgress>(Space::Shadow, ())?.unwrap_or_default().trail_bytes;
        }
        if fork.trail_bytes - trail.bytes_followed > UNREAD_BYTES_MAX {
            fork.stopped = Some(format!("it has fallen {UNREAD_BYTES_MAX} bytes of records behind"));
        } else if entry_bytes + bytes > ENTRY_BYTES_MAX {
            fork.stopped = Some(TOO_LARGE.to_owned());
        } else {
            (fork.trail_bytes, fork.records) = (
                fork.trail_bytes + bytes as u64,
                fork.records + leg.records.iter().filter(|it| it.timer.is_none()).count() as u64,
            );
            let leg = Leg { watermark, trail_bytes: fork.trail_bytes, ..leg };
            Shelf(fork.trail_shelf).set(draft, &fork.trail_end.to_key(), Some(leg.encode_to_vec().into()));
            (fork.trail_end, trail.watermark) = (fork.trail_end + 1, Some(watermark));
        }
        Ok(())
    }
}

fn trailed(Event { record, watermark, cause }: &Event) -> Trailed {
    let (input, offset, is_late, timer) = match *cause {
        Cause::Record { input, offset, is_late } => (input, offset, is_late, None),
        Cause::Timer { clock, ref name } => {
            (0, 0, false, Some(FailedTimer { name: name.clone(), is_wall: clock == Clock::Wall }))
        }
    };
    let record = Some(records::to_message(offset, record.clone()));
    Trailed { input, record, watermark: *watermark, is_late, timer, outputs: Vec::new() }
}

pub fn event_of(&Trailed { input, ref record, watermark, is_late, ref timer, .. }: &Trailed) -> Event {
    let (offset, record) = records::from_message(record.clone().unwrap_or_default());
    let fired = |FailedTimer { name, is_wall }| Cause::Timer { clock: clock_of(is_wall), name };
    Event { record, watermark, cause: timer.clone().map_or(Cause::Record { input, offset, is_late }, fired) }
}
