//! The watermark of a partition that functions write: the least that any of their tasks has pledged.

use std::collections::BTreeMap;

use cauce_proto::internal::{Pledge, Tide};
use cauce_runtime::NO_WATERMARK;

/// When input returns to a function whose tasks are all idle, they wake one by one. The first must not set the watermark alone.
pub const WAKING_MS: i64 = 3000;

/// It follows from the log alone, so all replicas agree on it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pledges {
    /// By function and task.
    latest: BTreeMap<(u64, u32), Pledge>,
    pub woken_at: i64,
}

impl Pledges {
    pub fn new(latest: Vec<Pledge>, woken_at: i64) -> Self {
        Self { latest: latest.into_iter().map(|pledge| ((pledge.function, pledge.task), pledge)).collect(), woken_at }
    }

    pub fn iter(&self) -> impl Iterator<Item = Pledge> {
        self.latest.values().copied()
    }

    /// Taking the same one again changes nothing.
    pub fn take(&mut self, pledge: Pledge, now: i64) {
        let (task, Pledge { function, revision, .. }) = ((pledge.function, pledge.task), pledge);
        if pledge.tasks == 0 {
            return self.latest.retain(|_, kept| kept.function != function || kept.revision > revision);
        }
        let last = self.latest.get(&task);
        if last.is_some_and(|last| last.serial >= pledge.serial) {
            return;
        }
        if last.is_some() && !pledge.is_idle && self.of(function).all(|sibling| sibling.is_idle) {
            self.woken_at = now;
        }
        self.latest.insert(task, pledge);
    }

    /// Its index is left at 0.
    pub fn tide(&self, now: i64) -> Tide {
        let tide = |watermark: i64, is_idle| {
            let waits = self.iter().filter_map(|idle| {
                Some(idle.timers_watermark?.max(watermark.saturating_sub_unsigned(idle.patience_ms)))
            });
            Tide { watermark: waits.fold(watermark, i64::min), is_idle, index: 0 }
        };
        let mut heard = BTreeMap::<u64, (u32, u32)>::new();
        for pledge in self.iter() {
            let (count, tasks) = heard.entry(pledge.function).or_default();
            (*count, *tasks) = (*count + 1, pledge.tasks.max(*tasks));
        }
        let is_waking = (self.woken_at..self.woken_at.saturating_add(WAKING_MS)).contains(&now);
        match self.iter().filter(|pledge| !pledge.is_idle).map(|pledge| pledge.watermark).min() {
            // A task that has not been heard from may have the oldest records of all.
            _ if heard.values().any(|(count, tasks)| count < tasks) => tide(NO_WATERMARK, false),
            Some(_) if is_waking => tide(NO_WATERMARK, false),
            Some(least) => tide(least, false),
            None => tide(self.iter().map(|pledge| pledge.watermark).max().unwrap_or(NO_WATERMARK), true),
        }
    }

    fn of(&self, function: u64) -> impl Iterator<Item = &Pledge> {
        self.latest.range((function, 0)..=(function, u32::MAX)).map(|(_, pledge)| pledge)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_tasks_timers_hold_the_tide_back_only_so_far() {
        let busy = Pledge { function: 7, tasks: 2, ..Pledge::default() };
        let idle = Pledge { task: 1, is_idle: true, timers_watermark: Some(100), patience_ms: 20, ..busy };
        let tide = |watermark| Pledges::new(vec![Pledge { watermark, ..busy }, idle], 0).tide(10_000).watermark;
        assert_eq!([90, 110, 500].map(tide), [90, 100, 480]);
    }

    #[test]
    fn the_tide_waits_for_every_task_that_is_not_idle() {
        let mut pledges = Pledges::default();
        let mut tide = |now, task, serial, watermark, is_idle| {
            pledges.take(
                Pledge { function: 7, revision: 1, task, tasks: 2, serial, watermark, is_idle, ..Pledge::default() },
                now,
            );
            let tide = pledges.tide(now);
            (tide.watermark, tide.is_idle)
        };
        assert_eq!(tide(10_000, 0, 1, 50, false), (NO_WATERMARK, false), "one has not been heard from");
        assert_eq!(tide(10_000, 1, 1, 20, false), (20, false));
        assert_eq!(tide(10_000, 1, 2, 20, true), (50, false));
        assert_eq!(tide(10_000, 1, 1, 20, false), (50, false), "an old pledge was sent again");
        assert_eq!(tide(10_000, 0, 2, 50, true), (50, true));
        assert_eq!(tide(20_000, 0, 3, 900, false), (NO_WATERMARK, false), "the other may be about to wake");
        assert_eq!(tide(23_000, 0, 4, 901, false), (901, false));

        pledges.take(Pledge { function: 7, revision: 1, ..Pledge::default() }, 23_000);
        assert!(pledges.iter().next().is_none() && pledges.tide(23_000).is_idle);
    }
}
