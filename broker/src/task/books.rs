//! What a task knows, and how it acts on a new revision of its function or on an order.

use std::sync::Arc;

use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    internal::{FunctionRecord, Origin, Receipt, Tally, TaskProgress, order::Kind},
    v1::Hold,
};
use prost::Message;
use tokio::time::Instant;

use super::{
    held::{self, Held},
    states,
};
use crate::{
    clock::Clock,
    ledger::{self, Books, Draft, Space, origin},
    retry::Retries,
};

/// As it will be once all its proposals have committed.
pub struct TaskBooks {
    pub function: Arc<FunctionRecord>,
    pub partition: u32,
    pub clock: Arc<dyn Clock>,
    pub progress: TaskProgress,
    pub held: Held,
    /// No dead letter before this offset is waiting for its replay to begin.
    pub replay_from: u64,
    /// No key of cleared state is left before this one.
    purge_from: Bytes,
}

impl Books for TaskBooks {
    const COMMITS_MAX: usize = 4;

    fn progress(&mut self, tally: Tally) -> Vec<u8> {
        self.progress.tally = Some(tally);
        self.held.report(&mut self.progress);
        self.progress.encode_to_vec()
    }
}

impl TaskBooks {
    pub fn load(
        stored: &Draft,
        function: Arc<FunctionRecord>,
        partition: u32,
        clock: Arc<dyn Clock>,
    ) -> Result<(Self, Tally)> {
        let progress = stored.get(Space::Progress, ())?.unwrap_or_else(|| initial_progress(&function, partition));
        if progress.offsets.is_empty() {
            return Err(Error::internal("a task's progress has no offset"));
        }
        let held = Held::load(stored, clock.now(), Retries::of(function.retries).backoff_max())?;
        let tally = progress.tally.unwrap_or_default();
        Ok((Self { function, partition, clock, progress, held, replay_from: 0, purge_from: Bytes::new() }, tally))
    }

    pub fn offset(&self) -> u64 {
        self.progress.offsets[0]
    }

    pub fn origin(&self, offset: u64) -> Origin {
        origin((self.function.inputs[0].topic, self.partition), offset)
    }

    /// How many more records may be held back.
    pub fn held_room(&self) -> usize {
        let count_max = if self.function.hold() == Hold::Key { self.function.held_max as usize } else { 1 };
        if self.held.bytes() < held::BYTES_MAX { count_max.saturating_sub(self.held.count()) } else { 0 }
    }

    pub fn takes_input(&self, tally: &Tally) -> bool {
        self.held_room() > 0 && !ledger::is_full(tally)
    }

    pub fn has_replays(&self, tally: &Tally) -> bool {
        self.held_room() > 0 && tally.replays > self.held.replays()
    }

    /// When there is next something to run that is not new input.
    pub fn rerun_at(&self, tally: &Tally) -> Option<Instant> {
        self.has_replays(tally).then(Instant::now).or(self.held.next().map(|(due, _)| due))
    }

    /// The catalog is at least as new as the books.
    pub fn adopt(&mut self, draft: &mut Draft, function: Arc<FunctionRecord>) -> Result<()> {
        let before = std::mem::replace(&mut self.progress.revision, function.revision);
        assert!(before <= function.revision);
        self.function = function.clone();
        if before == function.revision {
            return Ok(());
        }
        if self.progress.failure.take_if(|_| function.paused.is_none()).is_some() {
            self.progress.dead_letter_run = 0;
        }
        // A deployment may well be the fix.
        if std::mem::replace(&mut self.progress.version, function.version) != function.version {
            self.held.hasten();
        }

        let input = &function.inputs[0];
        let reset = input.resets.get(&self.partition).copied().unwrap_or_default();
        if reset.moved > before {
            let to = input.offsets_start[self.partition as usize];
            draft.reset(self.origin(to), to.saturating_sub(self.offset()) + self.held.inputs_before(to))?;
            self.progress.offsets[0] = to;
            (self.progress.dead_letter_run, self.replay_from) = (0, 0);
            self.held.clear(draft);
        }
        if reset.cleared > before {
            self.progress.state_generation += 1;
            (self.progress.stateful, self.progress.has_stale_state) = (false, true);
        }
        Ok(())
    }

    pub fn obey(&mut self, draft: &mut Draft, order: Option<Kind>) -> Result<Receipt> {
        let count = match order {
            Some(Kind::Replay(replay)) => {
                self.replay_from = 0;
                draft.replay(&replay)?
            }
            Some(Kind::Discard(discard)) => {
                discard.letters.iter().for_each(|letter| self.held.remove_replay(draft, letter.offset));
                draft.discard(&discard)?
            }
            _ => return Err(Error::invalid("that order is not for a function")),
        };
        Ok(Receipt { count, ..Receipt::default() })
    }

    /// Deletes some of the state that has been cleared.
    pub fn purge(&mut self, draft: &mut Draft) -> Result<()> {
        let next = states::purge(draft, self.progress.state_generation, &self.purge_from)?;
        (self.progress.has_stale_state, self.purge_from) = (next.is_some(), next.unwrap_or_default());
        Ok(())
    }
}

/// A task that has committed nothing yet.
pub fn initial_progress(function: &FunctionRecord, partition: u32) -> TaskProgress {
    let offsets = function.inputs.iter().map(|input| input.offsets_start[partition as usize]).collect();
    TaskProgress { offsets, ..TaskProgress::default() }
}
