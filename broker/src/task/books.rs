//! What a task knows, and how it acts on a new revision of its function or on an order.

use std::sync::Arc;

use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    internal::{
        Binding, FunctionRecord, InputProgress, Origin, Pledge, Receipt, Switch, Tally, TaskProgress, order::Kind,
    },
    v1::RecordOrder,
};
use cauce_runtime::NO_WATERMARK;
use prost::Message;

use super::{
    TIMERS_TOPIC, VERSIONS_KEPT,
    held::{Held, Position},
    outputs::Outputs,
    shadow::Trail,
    shelves::Shelf,
    sorter::{self, Sorter},
    states::Values,
    tables,
    timeline::Timeline,
    timers::Timers,
    verdicts::Verdicts,
};
use crate::{
    budget::Allowance,
    catalog::Catalog,
    clock::Clock,
    ledger::{Books, Draft, Name, PAGE_BYTES, Space, origin},
    retry::Retries,
    store::PatchBuilder,
};

/// An entry takes no further step once it is this large, so that the largest step still fits.
const SEQUELS_BYTES_MAX: usize = 2 << 20;

/// As it will be once all its proposals have committed.
pub struct TaskBooks {
    pub function: Arc<FunctionRecord>,
    pub partition: u32,
    pub clock: Arc<dyn Clock>,
    pub progress: TaskProgress,
    pub held: Held,
    pub timeline: Timeline,
    pub values: Values,
    pub timers: Timers,
    /// For the caches of those two.
    allowance: Allowance,
    pub sorter: Sorter,
    pub outputs: Outputs,
    pub verdicts: Verdicts,
    pub trail: Trail,
    /// No dead letter before this is waiting for its replay to begin.
    pub replay_from: Position,
    /// No key is left before this one on the first of the stale shelves.
    purge_from: Bytes,
    /// How many steps in a row have gone to tables.
    pub table_steps: usize,
}

/// The id and partition count of each of a function's outputs and tables. A deleted topic has none.
pub struct Shape {
    pub outputs: Vec<(u64, u32)>,
    pub tables: Vec<(u64, u32)>,
}

impl Shape {
    pub fn of(function: &FunctionRecord, catalog: &Catalog) -> Self {
        let count = |bound: &Binding| {
            (bound.topic, catalog.topics.get(&bound.topic).map_or(0, |it| it.partitions.len() as u32))
        };
        Self {
            outputs: function.outputs.iter().map(count).collect(),
            tables: function.tables.iter().map(count).collect(),
        }
    }
}

impl Books for TaskBooks {
    const COMMITS_MAX: usize = 4;
    const RUNS_GUESTS: bool = true;

    fn write_back(&mut self, patch: &mut PatchBuilder) {
        let shelf = Shelf(self.progress.state_shelf);
        self.values.lock().write(patch, shelf);
        self.timers.write(patch, shelf);
        self.shed_beyond(1.0);
        // It may have been waiting for the former time of a timer that has moved.
        self.raise_watermark();
    }

    fn amend(&mut self, patch: &mut PatchBuilder) {
        self.mirror(patch);
    }

    fn progress(&mut self, tally: Tally) -> Vec<u8> {
        let timers_owed = (self.has_due_timers() || self.held.earliest().is_some()).then(|| self.horizon());
        self.progress.time_owed = sorter::until(&self.progress).map(|until| until - 1).max(timers_owed);
        (self.progress.tally, self.progress.is_idle) = (Some(tally), self.is_idle());
        self.held.report(&self.function, &mut self.progress);
        self.progress.encode_to_vec()
    }
}

impl TaskBooks {
    pub fn load(
        stored: &Draft,
        function: Arc<FunctionRecord>,
        partition: u32,
        clock: Arc<dyn Clock>,
        allowance: Allowance,
    ) -> Result<(Self, Tally)> {
        let progress = stored.get(Space::Progress, ())?.unwrap_or_else(|| initial_progress(&function, partition));
        if progress.inputs.len() != function.inputs.len() {
            return Err(Error::internal("a task's progress does not have its function's inputs"));
        }
        let tally = progress.tally.unwrap_or_default();
        let books = Self {
            held: Held::load(stored, clock.now(), Retries::of(function.retries).backoff_max())?,
            timeline: Timeline::new(&function),
            values: Values::default(),
            allowance,
            timers: Timers::load(stored, &progress)?,
            sorter: Sorter::new(),
            outputs: Outputs::default(),
            verdicts: Verdicts::default(),
            trail: Trail::default(),
            replay_from: Position::default(),
            purge_from: Bytes::new(),
            table_steps: 0,
            function,
            partition,
            clock,
            progress,
        };
        Ok((books, tally))
    }

    pub fn origin(&self, (topic, offset): Position) -> Origin {
        origin((topic, self.partition), offset)
    }

    pub fn sorts(&self) -> bool {
        self.function.order() == RecordOrder::EventTime
    }

    pub fn state_bytes(&self) -> u64 {
        self.progress.state_bytes + self.progress.verdict_bytes + tables::bytes(&self.progress)
    }

    /// Timers that are due at the watermark may not have fired yet, and a window's result is dated just before its end.
    pub fn pledge(&self) -> Pledge {
        let (is_idle, watermark) =
            (self.is_idle(), self.progress.watermark.min(self.held.earliest().unwrap_or(i64::MAX)));
        let timer = self.timers.earliest(cauce_runtime::Clock::Event).filter(|_| is_idle);
        Pledge {
            function: self.function.id,
            revision: self.progress.revision,
            task: self.partition,
            tasks: self.function.tasks.len() as u32,
            serial: 0,
            watermark: watermark.saturating_sub(1),
            is_idle,
            timers_watermark: timer.map(|due| due.saturating_sub(1)),
            // Its own watermark is one idle period behind those of tasks that are still busy.
            patience_ms: timer.map_or(0, |_| 2 * self.function.idle_ms),
        }
    }

    /// The catalog is at least as new as the books.
    pub fn adopt(&mut self, draft: &mut Draft, function: Arc<FunctionRecord>, shape: Shape) -> Result<()> {
        let before = std::mem::replace(&mut self.progress.revision, function.revision);
        assert!(before <= function.revision);
        let codec = function.compression.parse().map_err(Error::internal)?;
        (self.timeline, self.outputs) = (Timeline::new(&function), Outputs::new(shape.outputs, codec));
        self.function = function.clone();
        self.verdicts.asked.clear();
        tables::adopt(&mut self.progress, &shape.tables, self.clock.now());
        if before == function.revision {
            return self.settle(draft);
        }
        if self.progress.failure.take_if(|_| function.paused.is_none()).is_some() {
            self.progress.dead_letter_run = 0;
        }
        self.adopt_shadow(draft)?;
        let resets = Vec::from_iter(
            function.inputs.iter().map(|input| input.resets.get(&self.partition).copied().unwrap_or_default()),
        );
        for input in (0..resets.len()).filter(|&input| resets[input].moved > before) {
            self.rewind(draft, input)?;
        }
        if resets.iter().any(|reset| reset.cleared > before) {
            self.clear_state(draft);
        }
        if std::mem::replace(&mut self.progress.version, function.version) != function.version {
            // A deployment may well be the fix.
            self.held.hasten();
            self.note_switch(draft)?;
        }
        self.settle(draft)
    }

    pub fn obey(&mut self, draft: &mut Draft, order: Option<Kind>) -> Result<Receipt> {
        let count = match order {
            Some(Kind::Replay(replay)) => {
                self.replay_from = Position::default();
                draft.replay(&replay)?
            }
            Some(Kind::Discard(discard)) => {
                discard.letters.iter().for_each(|letter| self.held.remove_replay(draft, (letter.topic, letter.offset)));
                draft.discard(&discard)?
            }
            _ => return Err(Error::invalid("that order is not for a function")),
        };
        Ok(Receipt { count, ..Receipt::default() })
    }

    /// After any change: makes room in the sorter, and moves the watermark as far as it can go without an event.
    pub fn settle(&mut self, draft: &Draft) -> Result<()> {
        let quota = if self.sorts() { self.function.sorted_bytes_max } else { 0 };
        let excess = sorter::bytes(&self.progress).saturating_sub(quota);
        if excess > 0 && !self.sorter.has_before(&self.progress, self.horizon()) {
            let bytes = (excess + quota / 8).min(PAGE_BYTES as u64);
            self.progress.horizon_forced =
                self.sorter.horizon_freeing(draft, &self.progress, bytes)?.max(self.progress.horizon_forced);
        }
        self.raise_watermark();
        Ok(())
    }

    /// Deletes some of what has been thrown away.
    pub fn purge(&mut self, draft: &mut Draft) -> Result<()> {
        let next = Shelf(self.progress.shelves_stale[0]).purge(draft, &self.purge_from)?;
        self.purge_from = next.unwrap_or_else(|| {
            self.progress.shelves_stale.remove(0);
            Bytes::new()
        });
        Ok(())
    }

    /// Whether another step's effects may join those in this draft. Attempts are counted before the next is made.
    pub fn has_room_in(&mut self, draft: &Draft) -> bool {
        self.entry_bytes(draft) < SEQUELS_BYTES_MAX
            && self.cache_usage() <= 1.0
            && self.held.count() == 0
            && self.progress.failure.is_none()
    }

    /// At least the size of the entry that this draft would make.
    pub fn entry_bytes(&self, draft: &Draft) -> usize {
        draft.bytes() + self.values.lock().cost() + self.timers.cache.cost()
    }

    /// Forgets what it has cached if all tasks together use more than this part of their share. It has no unwritten changes.
    pub fn shed_beyond(&mut self, usage: f64) {
        if self.cache_usage() > usage {
            self.values.lock().clear();
            self.timers.cache.clear();
            self.cache_usage();
        }
    }

    fn raise_watermark(&mut self) {
        if !self.has_due_events() {
            self.progress.watermark = self.reach();
        }
    }

    fn cache_usage(&mut self) -> f64 {
        self.allowance.report(self.values.lock().bytes() + self.timers.cache.bytes())
    }

    fn is_idle(&self) -> bool {
        let is_running = self.function.paused.is_none() && self.progress.failure.is_none();
        is_running
            && self.timeline.are_all_idle()
            && self.held.earliest().is_none()
            && sorter::count(&self.progress) == 0
    }

    /// Event time begins afresh, or all that is read again would be late.
    fn rewind(&mut self, draft: &mut Draft, input: usize) -> Result<()> {
        let to @ (topic, offset) =
            (self.function.inputs[input].topic, self.function.inputs[input].offsets_start[self.partition as usize]);
        let unread = offset.saturating_sub(self.progress.inputs[input].offset);
        let unhandled = self.held.count_before(to) + self.sorter.clear(draft, &mut self.progress, input, offset)?;
        draft.reset(self.origin(to), unread + unhandled)?;
        self.held.remove_topic(draft, topic);
        let progress = &mut self.progress;
        (progress.inputs[input].offset, progress.inputs[input].watermark) = (offset, NO_WATERMARK);
        (progress.watermark, progress.horizon, progress.horizon_forced) = (NO_WATERMARK, NO_WATERMARK, NO_WATERMARK);
        (progress.dead_letter_run, self.replay_from) = (0, Position::default());
        Ok(())
    }

    fn clear_state(&mut self, draft: &mut Draft) {
        let progress = &mut self.progress;
        progress.had_state |= !progress.state_versions.is_empty();
        progress.state_shelf = Shelf(progress.state_shelf).replace(progress);
        (progress.state_bytes, progress.timers, progress.entries, progress.state_versions) = (0, 0, 0, Vec::new());
        (self.values, self.timers) = Default::default();
        self.held.remove_topic(draft, TIMERS_TOPIC);
    }

    fn note_switch(&self, draft: &mut Draft) -> Result<()> {
        let oldest = self.progress.version.saturating_sub(VERSIONS_KEPT as u64);
        for (name, _) in draft.pairs_between(Space::Switches, &[], &oldest.to_key()).collect::<Result<Vec<_>>>()? {
            draft.set_raw(Space::Switches, &name, None);
        }
        let offsets = self.progress.inputs.iter().map(|input| input.offset).collect();
        draft.put(Space::Switches, self.progress.version, &Switch { offsets });
        Ok(())
    }
}

/// A task that has committed nothing yet.
pub fn initial_progress(function: &FunctionRecord, partition: u32) -> TaskProgress {
    let [watermark, horizon, horizon_forced] = [NO_WATERMARK; 3];
    let mut progress = TaskProgress { watermark, horizon, horizon_forced, ..TaskProgress::default() };
    progress.state_shelf = Shelf::make(&mut progress);
    for input in &function.inputs {
        let (offset, sorted_shelf) = (input.offsets_start[partition as usize], Shelf::make(&mut progress));
        progress.inputs.push(InputProgress { offset, watermark, sorted_shelf, ..InputProgress::default() });
    }
    progress
}
