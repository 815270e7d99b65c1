//! Runs a shadow's guest along the trail, and compares what it emits. It blocks.

use std::{mem, sync::Arc, time::Duration};

use cauce_proto::{
    Error, Result,
    internal::{FunctionRecord, Leg, ShadowProgress, Tally, TaskProgress, TrailedOutput},
    v1::{Comparison, Difference},
};
use cauce_runtime::{Cause, Clock, Emitted, Event, Run, RunError, StateView};
use prost::Message;
use tokio::time::Instant;

use super::{EXAMPLES, trail::event_of};
use crate::{
    budget::Allowance,
    guest::Guest,
    ledger::{Books, Draft, Name, PAGE_BYTES, Space, decode},
    records,
    retry::Retries,
    store::PatchBuilder,
    task::{
        comparison::{Matcher, Side, note_difference},
        outputs::Outputs,
        shelves::Shelf,
        states::{self, States, Values},
        timers::{Due, Timers},
    },
};

/// How long it works toward one entry.
const ENTRY_TIME_MAX: Duration = Duration::from_millis(100);

/// After this many attempts at one event, it pauses before each further one.
const PROMPT_ATTEMPTS: u32 = 5;

/// What a shadow is given.
pub struct Candidate {
    pub function: FunctionRecord,
    pub generation: u64,
    pub partition: u32,
    pub guest: Box<dyn Guest>,
    /// Only to say where its records would go.
    pub outputs: Outputs,
    pub allowance: Allowance,
}

pub struct ShadowBooks {
    pub candidate: Candidate,
    /// Without its state and comparison, which are the next two.
    pub progress: ShadowProgress,
    state: TaskProgress,
    comparison: Comparison,
    trail: Shelf,
    values: Values,
    timers: Timers,
    /// How often the next event has failed. No backoff is waited for.
    failures: u32,
}

#[derive(PartialEq, Eq)]
pub enum Stride {
    /// There may be more to do at once.
    Made,
    /// The trail ends here for now.
    Level,
    /// The guest had no memory to run in, or keeps failing.
    Stuck,
}

impl Books for ShadowBooks {
    const COMMITS_MAX: usize = 1;
    const PROGRESS: Space = Space::Shadow;

    fn write_back(&mut self, patch: &mut PatchBuilder) {
        self.values.lock().write(patch, Shelf(self.state.state_shelf));
        self.timers.write(patch, Shelf(self.state.state_shelf));
        self.shed_beyond(0.5);
    }

    fn progress(&mut self, _: Tally) -> Vec<u8> {
        let state = Some(TaskProgress { tables: Vec::new(), ..self.state.clone() });
        let comparison = Some(Comparison { examples: Vec::new(), ..self.comparison });
        ShadowProgress { state, comparison, ..self.progress.clone() }.encode_to_vec()
    }
}

impl ShadowBooks {
    pub fn load(stored: &Draft, candidate: Candidate, trail: Shelf, mut progress: ShadowProgress) -> Result<Self> {
        let (state, comparison) =
            (progress.state.take().unwrap_or_default(), progress.comparison.take().unwrap_or_default());
        let timers = Timers::load(stored, &state)?;
        Ok(Self { candidate, progress, state, comparison, trail, values: Values::default(), timers, failures: 0 })
    }

    /// Follows as much of the trail as suits one entry.
    pub fn follow(&mut self, draft: &mut Draft) -> Result<Stride> {
        self.state.tables = draft.get::<TaskProgress>(Space::Progress, ())?.unwrap_or_default().tables;
        let (began, examples, mut stride) = (Instant::now(), self.comparison.examples.len(), Stride::Made);
        let has_room = |books: &Self, draft: &Draft| {
            let bytes = draft.bytes() + books.values.lock().cost() + books.timers.cache.cost();
            bytes < PAGE_BYTES && began.elapsed() < ENTRY_TIME_MAX
        };
        while stride == Stride::Made && has_room(self, draft) {
            let name = self.progress.trail_next.to_key();
            let Some(mut leg) = self.trail.get(draft, &name)?.map(decode::<Leg>).transpose()? else {
                stride = Stride::Level;
                break;
            };
            let size = leg.encoded_len();
            for Event { record, cause, .. } in mem::take(&mut leg.timers_withheld).iter().map(event_of) {
                let Cause::Timer { name, .. } = cause else { continue };
                self.timers.remove_if_due(
                    draft,
                    &mut self.state,
                    (&record.key, name.as_bytes()),
                    [leg.watermark, leg.now],
                )?;
            }
            let mut ran = self.run(draft, &mut leg)?;
            while ran == Stride::Made && has_room(self, draft) {
                ran = self.run(draft, &mut leg)?;
            }
            if ran == Stride::Level {
                self.compare(None, mem::take(&mut leg.timer_outputs), Vec::new(), None);
                (self.progress.trail_next, self.progress.trail_bytes) = (self.progress.trail_next + 1, leg.trail_bytes);
                self.state.watermark = leg.watermark;
                self.trail.set(draft, &name, None);
            } else {
                if leg.encoded_len() < size {
                    self.trail.set(draft, &name, Some(leg.encode_to_vec().into()));
                }
                stride = ran;
            }
        }
        if self.comparison.examples.len() > examples {
            let examples = Comparison { examples: self.comparison.examples.clone(), ..Comparison::default() };
            self.trail.set(draft, EXAMPLES, Some(examples.encode_to_vec().into()));
        }
        let limit = self.candidate.function.state_bytes_max;
        if self.state.state_bytes > limit {
            self.progress.stopped = Some(format!("its state has outgrown the limit of {limit} bytes"));
        }
        Ok(stride)
    }

    pub fn shed_beyond(&mut self, usage: f64) {
        if self.candidate.allowance.report(self.values.lock().bytes() + self.timers.cache.bytes()) > usage {
            self.values.lock().clear();
            self.timers.cache.clear();
            self.candidate.allowance.report(0);
        }
    }

    /// Calls the guest once, and takes what it has handled off the leg. That is `Level` once nothing is left.
    fn run(&mut self, draft: &mut Draft, leg: &mut Leg) -> Result<Stride> {
        let records = Vec::from_iter(leg.records.iter().take(self.candidate.guest.appetite()).map(event_of));
        let is_rerun = leg.is_rerun && !records.is_empty();
        let (clock, due) = if is_rerun { (Clock::Event, Vec::new()) } else { self.due(draft, leg, records.last())? };
        let events = if is_rerun { records[..].into() } else { self.timers.merge(&records, &due, &self.state)? };
        let is_from_shelf = |event: &Event| !is_rerun && matches!(event.cause, Cause::Timer { .. });
        if events.is_empty() {
            return Ok(if records.is_empty() { Stride::Level } else { Stride::Made });
        }
        let states: Arc<dyn StateView> = Arc::new(States::new(draft.clone(), self.values.clone(), &self.state));
        let run = Run { partition: self.candidate.partition, events: &events, attempt: self.failures + 1 };
        let mut effects = match self.candidate.guest.run(run, &states) {
            Ok(effects) => effects,
            Err(RunError::State(error)) => return Err(Error::internal(error)),
            Err(RunError::Crowded) => {
                self.timers.put_back(clock, &due);
                return Ok(Stride::Stuck);
            }
        };
        drop(states);
        self.failures = if effects.done > 0 { 0 } else { self.failures } + u32::from(effects.fault.is_some());
        let attempts_max = Retries::of(self.candidate.function.retries).attempts_max;
        let fault = effects.fault.take().filter(|fault| fault.is_final() || self.failures >= attempts_max);
        let handled = &events[..effects.done + usize::from(fault.is_some())];

        // By event, and then those of timers.
        let mut outputs = vec![Vec::new(); handled.len() + 1];
        for emitted in mem::take(&mut effects.outputs) {
            let of_record = emitted.event.filter(|&event| !is_from_shelf(&handled[event]));
            outputs[of_record.unwrap_or(handled.len())].push(emitted);
        }
        let fired = handled.iter().filter(|event| is_from_shelf(event)).count();
        let mut trailed = Vec::from_iter(leg.records.drain(..handled.len() - fired)).into_iter();
        for (number, event) in handled.iter().enumerate() {
            let (origin, before) = match &event.cause {
                &Cause::Record { input, offset, .. } => {
                    (Some((input, offset)), trailed.next().unwrap_or_default().outputs)
                }
                Cause::Timer { .. } if is_rerun => (None, trailed.next().unwrap_or_default().outputs),
                Cause::Timer { name, .. } => {
                    self.timers.set(draft, &mut self.state, (&event.record.key, name.as_bytes()), None, 0)?;
                    (None, Vec::new())
                }
            };
            self.comparison.inputs += u64::from(origin.is_some());
            self.state.watermark = self.state.watermark.max(event.watermark);
            match fault.as_ref().filter(|_| number == effects.done) {
                None => self.compare(origin, before, mem::take(&mut outputs[number]), None),
                Some(fault) => {
                    self.failures = 0;
                    self.note(origin, Difference { error: format!("the function {fault}"), ..Difference::default() });
                }
            }
        }
        // Whether the guest or the host fires a timer depends on where a batch ends, so their outputs are compared by the leg.
        if let Some(after) = outputs.pop().filter(|after| !after.is_empty()) {
            self.compare(None, mem::take(&mut leg.timer_outputs), after, Some(&mut leg.timer_outputs));
        }
        self.timers.put_back(clock, &due[fired..]);
        states::write(draft, &self.values, &mut self.state, &effects)?;
        self.timers.apply(draft, &mut self.state, &effects.timers, leg.now)?;
        Ok(if self.failures < PROMPT_ATTEMPTS { Stride::Made } else { Stride::Stuck })
    }

    /// The timers to fire along with records up to this one, or else after the leg's last.
    fn due(&mut self, draft: &Draft, leg: &Leg, last: Option<&Event>) -> Result<(Clock, Vec<Due>)> {
        let count_max = self.candidate.guest.appetite();
        if let Some(last) = last {
            return Ok((Clock::Event, self.timers.due(draft, &self.state, Clock::Event, last.watermark, count_max)?));
        }
        for (clock, bound) in [(Clock::Event, &leg.event_bound), (Clock::Wall, &leg.wall_bound)] {
            let bound = bound.clone().unwrap_or_default();
            let mut due = self.timers.due(draft, &self.state, clock, bound.time, count_max)?;
            let within = due.partition_point(|&due| (due.time, self.timers.name(due)) < (bound.time, &bound.name[..]));
            self.timers.put_back(clock, &due.split_off(within));
            if !due.is_empty() {
                return Ok((clock, due));
            }
        }
        Ok((Clock::Event, Vec::new()))
    }

    /// With a place for the `rest`, the task's outputs that have no counterpart go there, since one may yet come.
    fn compare(
        &mut self,
        origin: Option<(u32, u64)>,
        before: Vec<TrailedOutput>,
        after: Vec<Emitted>,
        mut rest: Option<&mut Vec<TrailedOutput>>,
    ) {
        let mut matcher = Matcher::default();
        for TrailedOutput { output, record } in before {
            matcher.push(Side::Before, output, records::from_message(record.unwrap_or_default()).1);
        }
        after.into_iter().for_each(|emitted| matcher.push(Side::After, emitted.output, emitted.record));
        self.comparison.same += matcher.same;
        for (output, pair) in matcher.settle(None) {
            match (pair, &mut rest) {
                ([Some(record), None], Some(rest)) => {
                    rest.push(TrailedOutput { output, record: Some(records::to_message(0, record)) });
                }
                (pair, _) => {
                    let Candidate { function, partition, outputs, .. } = &self.candidate;
                    let [before, after] =
                        pair.map(|it| it.map(|record| outputs.describe(function, *partition, output, record)));
                    self.note(origin, Difference { before, after, ..Difference::default() });
                }
            }
        }
    }

    fn note(&mut self, origin: Option<(u32, u64)>, difference: Difference) {
        let Candidate { function, partition, .. } = &self.candidate;
        let (topic, offset) =
            origin.map(|(input, offset)| (function.inputs[input as usize].name.clone(), offset)).unzip();
        note_difference(&mut self.comparison, Difference { partition: *partition, topic, offset, ..difference });
    }
}
