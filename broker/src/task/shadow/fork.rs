//! The task's part in beginning and ending a shadow.

use bytes::Bytes;
use cauce_proto::{
    Result,
    internal::{Fork, FunctionRecord, ShadowProgress, TaskProgress},
};

use super::{ENTRY_BYTES_MAX, TOO_LARGE, is_following};
use crate::{
    ledger::{Draft, PAGE_BYTES, Space},
    store::PatchBuilder,
    task::{books::TaskBooks, shelves::Shelf, timers::Timers},
};

/// So that a page delays the task's own work by little.
const COPIED_KEYS_MAX: usize = 4096;

impl TaskBooks {
    /// The version that its shadow has become, if that is yet to be acted on.
    pub fn promoted<'f>(&self, function: &'f FunctionRecord) -> Option<&'f FunctionRecord> {
        let fork = self.progress.fork.as_ref().filter(|fork| is_following(fork))?;
        function.history.iter().chain([function]).find(|version| version.promoted == fork.generation)
    }

    pub fn is_forking(&self) -> bool {
        self.progress.fork.as_ref().is_some_and(|fork| fork.copy_from.is_some() && fork.stopped.is_none())
    }

    /// The follower has stopped, and the caches have no changes.
    pub fn adopt_shadow(&mut self, draft: &mut Draft) -> Result<()> {
        let (function, progress) = (self.function.clone(), &mut self.progress);
        let wanted = function.shadow.as_ref().map(|candidate| candidate.revision);
        if let Some(fork) = progress.fork.take_if(|fork| Some(fork.generation) != wanted) {
            let is_level = |shadow: &ShadowProgress| is_following(&fork) && shadow.trail_next == fork.trail_end;
            let (shadow, is_promoted) =
                (draft.get(Space::Shadow, ())?.filter(is_level), function.promoted == fork.generation);
            progress.shelves_stale.push(fork.trail_shelf);
            draft.delete(Space::Shadow, ());
            if is_promoted {
                progress.promotion_failures =
                    shadow.iter().flat_map(|shadow| &shadow.comparison).map(|it| it.failed).sum();
            }
            match shadow.and_then(|shadow| shadow.state).filter(|_| is_promoted) {
                Some(state) => {
                    progress.shelves_stale.push(progress.state_shelf);
                    take_state(progress, state);
                    (self.values, self.timers) = (Default::default(), Timers::load(draft, progress)?);
                }
                None => {
                    progress.shelves_stale.push(fork.state_shelf);
                    progress.promotion_missed = if is_promoted { fork.generation } else { progress.promotion_missed };
                }
            }
            self.trail = Default::default();
        }
        if let Some(generation) = wanted.filter(|_| progress.fork.is_none()) {
            let (state_shelf, trail_shelf, copy_from) =
                (Shelf::make(progress), Shelf::make(progress), Some(Bytes::new()));
            progress.fork = Some(Fork { generation, state_shelf, trail_shelf, copy_from, ..Fork::default() });
        }
        Ok(())
    }

    /// Copies some more of the state. The entry changes nothing else of it.
    pub fn copy_state(&mut self, draft: &mut Draft) -> Result<()> {
        let mut fork = self.progress.fork.take().expect("it is forking");
        let (from, mut page, mut bytes) = (fork.copy_from.take().expect("it is forking"), Vec::new(), 0);
        for pair in Shelf(self.progress.state_shelf).pairs(draft, &from, None) {
            let (name, value) = pair?;
            if bytes >= PAGE_BYTES || page.len() == COPIED_KEYS_MAX {
                fork.copy_from = Some(name);
                break;
            }
            bytes += name.len() + value.len();
            page.push((name, value));
        }
        page.into_iter().for_each(|(name, value)| Shelf(fork.state_shelf).set(draft, &name, Some(value)));
        if fork.copy_from.is_none() {
            let mut state = TaskProgress { watermark: self.progress.watermark, ..TaskProgress::default() };
            take_state(&mut state, TaskProgress { state_shelf: fork.state_shelf, ..self.progress.clone() });
            let shadow =
                ShadowProgress { generation: fork.generation, state: Some(state), ..ShadowProgress::default() };
            draft.put(Space::Shadow, (), &shadow);
            fork.offsets = self.progress.inputs.iter().map(|input| input.offset).collect();
        }
        self.progress.fork = Some(fork);
        Ok(())
    }

    /// The task does not wait for the copy, so what it changes of the part that has been copied it changes on both shelves.
    pub fn mirror(&mut self, patch: &mut PatchBuilder) {
        let Some(fork) = self.progress.fork.as_mut().filter(|fork| fork.stopped.is_none()) else { return };
        let Some(end) = &fork.copy_from else { return };
        match 2 * patch.bytes() {
            ..=ENTRY_BYTES_MAX => Shelf(self.progress.state_shelf).mirror(patch, end, Shelf(fork.state_shelf)),
            _ => fork.stopped = Some(TOO_LARGE.to_owned()),
        }
    }
}

fn take_state(progress: &mut TaskProgress, from: TaskProgress) {
    (progress.state_shelf, progress.state_bytes) = (from.state_shelf, from.state_bytes);
    (progress.state_versions, progress.timers, progress.entries) = (from.state_versions, from.timers, from.entries);
}
