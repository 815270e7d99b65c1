//! What a task may do next, and when.

use std::time::Duration;

use cauce_proto::{internal::Tally, v1::Hold};
use cauce_runtime::Clock;
use tokio::time::Instant;

use super::{
    backlog::Feed,
    books::TaskBooks,
    held::{self, LineId},
    sorter,
    source::Wish,
    tables,
};
use crate::ledger;

/// The wall clock may jump, so a wait for it is planned afresh after this long.
const WALL_WAIT_MAX: Duration = Duration::from_secs(10);

/// How many steps in a row tables may have, beyond one for each of their partitions.
const TABLE_STEPS_SPARE: usize = 8;

/// What there is to run, other than a backlog.
#[derive(Clone, Copy)]
pub enum Job {
    Retry(LineId),
    Replay,
    /// The timers and sorted records that the watermark has reached.
    EventTime,
    WallTimers,
}

impl TaskBooks {
    /// How far the inputs, or the sorter's quota, let event time go.
    pub fn horizon(&self) -> i64 {
        self.progress.horizon.max(self.progress.horizon_forced)
    }

    /// The same, but never past an event that is held back.
    pub fn limit(&self) -> i64 {
        self.horizon().min(self.held.earliest().unwrap_or(i64::MAX))
    }

    /// What the watermark can come to.
    pub fn reach(&self) -> i64 {
        self.limit().max(self.progress.watermark)
    }

    pub fn has_due_timers(&self) -> bool {
        self.timers.earliest(Clock::Event).is_some_and(|earliest| earliest <= self.reach())
    }

    pub fn has_due_events(&self) -> bool {
        self.has_due_timers() || self.sorter.has_before(&self.progress, self.limit())
    }

    /// How many more events may be held back.
    pub fn held_room(&self) -> usize {
        let count_max = if self.function.hold() == Hold::Key { self.function.held_max as usize } else { 1 };
        if self.held.bytes() < held::BYTES_MAX { count_max.saturating_sub(self.held.count()) } else { 0 }
    }

    /// Each kind of job in its place, with the time from which it can be run.
    pub fn jobs(&self, tally: &Tally) -> [Option<(Instant, Job)>; 4] {
        let (now, takes_events) = (Instant::now(), self.takes_events(tally));
        let paced =
            || self.timeline.reaches_at(self.timers.earliest(Clock::Event)?).filter(|_| self.held.earliest().is_none());
        let on_the_wall = |due: i64| {
            now + Duration::from_millis(due.saturating_sub(self.clock.now()).max(0) as u64).min(WALL_WAIT_MAX)
        };
        [
            self.held.next().map(|(at, line)| (at, Job::Retry(line))),
            (self.held_room() > 0 && tally.replays > self.held.replays()).then_some((now, Job::Replay)),
            self.has_due_events().then_some(now).or_else(paced).filter(|_| takes_events).map(|at| (at, Job::EventTime)),
            self.timers.earliest(Clock::Wall).filter(|_| takes_events).map(|due| (on_the_wall(due), Job::WallTimers)),
        ]
        .map(|job| job.filter(|_| tables::are_loaded(&self.progress)))
    }

    /// Whether there is more to run at once, given how far one of its partitions is known to reach.
    pub fn is_behind(&self, tally: &Tally, known: Option<(Feed, u64)>) -> bool {
        let is_unread = |(feed, end)| {
            matches!(feed, Feed::Input(input) if self.progress.inputs[input].offset < end)
                && self.takes_from(feed, tally)
        };
        known.is_some_and(is_unread) || (self.has_due_events() && self.takes_events(tally))
    }

    pub fn takes_from(&self, feed: Feed, tally: &Tally) -> bool {
        let Feed::Input(input) = feed else { return true };
        let (sorted, quota) =
            (sorter::bytes(&self.progress), if self.sorts() { self.function.sorted_bytes_max } else { 0 });
        // An input that is ahead of another waits for it, rather than force the sorter.
        let is_ahead = self.progress.inputs[input].watermark > self.horizon();
        self.takes_events(tally) && sorted <= if is_ahead { quota / 2 } else { quota }
    }

    /// Tables come first, so that a record sees the changes that came before it. Then come idle inputs, which must stop the
    /// watermark as soon as they have anything, and then those that hold it back the most.
    pub fn wishes(&self, tally: &Tally, has_work: bool, long_ago: Instant) -> Vec<Wish> {
        let (progress, timeline, mut wishes) = (&self.progress, &self.timeline, Vec::new());
        for (table, copy) in progress.tables.iter().enumerate() {
            for (partition, read) in copy.partitions.iter().enumerate() {
                let (feed, confirm_at) = (Feed::Table(table, partition), (!read.is_loaded).then_some(long_ago));
                wishes.push(Wish { feed, offset: read.offset, tide: u64::MAX, confirm_at });
            }
        }
        let table_count = wishes.len();
        let mut inputs =
            Vec::from_iter((0..progress.inputs.len()).filter(|&input| self.takes_from(Feed::Input(input), tally)));
        inputs.sort_by_key(|&input| (!timeline.is_idle(input), progress.inputs[input].watermark));
        wishes.extend(inputs.into_iter().map(|input| Wish {
            feed: Feed::Input(input),
            offset: progress.inputs[input].offset,
            tide: timeline.tide_index(input),
            confirm_at: timeline.idle_at(input),
        }));
        // But tables that never rest must not starve all else.
        if self.table_steps > table_count + TABLE_STEPS_SPARE && tables::are_loaded(progress) {
            wishes.rotate_left(table_count);
            wishes.truncate(wishes.len() - if has_work { table_count } else { 0 });
        }
        wishes
    }

    fn takes_events(&self, tally: &Tally) -> bool {
        self.held_room() > 0 && !ledger::is_full(tally) && tables::are_loaded(&self.progress)
    }
}
