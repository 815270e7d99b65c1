//! How far event time may go, given a task's inputs: its *horizon*. The watermark follows, as far as events have been handled.
//!
//! Only idleness is kept here. A new leader takes every input to be active, which can delay time but never skip any.

use std::time::Duration;

use cauce_proto::internal::{FunctionRecord, TaskProgress, Tide};
use cauce_runtime::NO_WATERMARK;
use tokio::time::Instant;

/// A wait for the watermark's pace is planned afresh after this long.
const WAIT_MAX: Duration = Duration::from_secs(3600);

pub struct Timeline {
    inputs: Vec<Activity>,
    lateness_ms: u64,
    /// Absent if inputs never go idle.
    idle: Option<Duration>,
    /// While all inputs are idle: since when, and the horizon then.
    pace: Option<(Instant, i64)>,
}

#[derive(Clone, Copy)]
struct Activity {
    /// When it last had anything new. `None` if it is idle.
    heard_at: Option<Instant>,
    tide: Tide,
}

/// How a record moves its input's watermark.
#[derive(Clone, Copy)]
pub enum Lead {
    /// A client wrote it, so its own timestamp does.
    Own,
    /// Functions write its partition, and it is not the last of its batch.
    None,
    /// It is, and the batch has this stamp.
    Stamp(i64),
}

/// One input's effect on the horizon, record by record.
#[derive(Clone, Copy)]
pub struct Reading {
    watermark: i64,
    /// The least watermark of the other inputs that are active.
    others: i64,
    lateness_ms: u64,
    horizon: i64,
}

impl Timeline {
    pub fn new(function: &FunctionRecord) -> Self {
        let inputs = vec![Activity { heard_at: Some(Instant::now()), tide: Tide::default() }; function.inputs.len()];
        let idle = (function.idle_ms > 0).then(|| Duration::from_millis(function.idle_ms));
        Self { inputs, lateness_ms: function.lateness_ms, idle, pace: None }
    }

    pub fn is_idle(&self, input: usize) -> bool {
        self.inputs[input].heard_at.is_none()
    }

    pub fn are_all_idle(&self) -> bool {
        self.inputs.iter().all(|input| input.heard_at.is_none())
    }

    /// The index of the last tide that it has taken from an input.
    pub fn tide_index(&self, input: usize) -> u64 {
        self.inputs[input].tide.index
    }

    /// When an input goes idle, if it has nothing new by then. It does not while a function that writes it is at work.
    pub fn idle_at(&self, input: usize) -> Option<Instant> {
        let Activity { heard_at, tide } = self.inputs[input];
        Some(heard_at? + self.idle?).filter(|_| tide.index == 0 || tide.is_idle)
    }

    /// An input has something new.
    pub fn wake(&mut self, input: usize) {
        (self.inputs[input].heard_at, self.pace) = (Some(Instant::now()), None);
    }

    /// An input is known to have had nothing new for the idle period.
    pub fn rest(&mut self, progress: &mut TaskProgress, input: usize) {
        self.inputs[input].heard_at = None;
        let horizon = self.least_active(progress, input).unwrap_or_else(|| {
            let reached = progress
                .inputs
                .iter()
                .map(|input| input.watermark.max(if input.sorted > 0 { input.sorted_until } else { NO_WATERMARK }));
            reached.max().unwrap_or(NO_WATERMARK)
        });
        progress.horizon = progress.horizon.max(horizon);
        self.pace =
            (self.are_all_idle() && progress.horizon != NO_WATERMARK).then(|| (Instant::now(), progress.horizon));
    }

    /// Takes the tide of an input that has been read to its end.
    pub fn take_tide(&mut self, progress: &mut TaskProgress, input: usize, tide: Tide) {
        if tide.index > self.tide_index(input) {
            self.inputs[input].tide = tide;
            self.wake(input);
            let mut reading = self.reading(progress, input);
            reading.raise(tide.watermark);
            reading.keep(progress, input);
        }
    }

    pub fn reading(&self, progress: &TaskProgress, input: usize) -> Reading {
        let others = self.least_active(progress, input).unwrap_or(i64::MAX);
        Reading {
            watermark: progress.inputs[input].watermark,
            others,
            lateness_ms: self.lateness_ms,
            horizon: progress.horizon,
        }
    }

    /// When the horizon will reach a time by itself.
    pub fn reaches_at(&self, time: i64) -> Option<Instant> {
        let (since, horizon) = self.pace?;
        let wait = Duration::from_millis(time.saturating_sub(horizon).max(0) as u64);
        Some(since + wait.min(since.elapsed() + WAIT_MAX))
    }

    /// Moves the horizon by the time that has passed in idleness. It is left behind until a timer needs it, since records that
    /// come meanwhile need not be late.
    pub fn keep_pace(&self, progress: &mut TaskProgress) {
        if let Some((since, horizon)) = self.pace {
            progress.horizon = progress.horizon.max(horizon.saturating_add(since.elapsed().as_millis() as i64));
        }
    }

    /// For whoever moves the horizon by a clock of their own.
    pub fn stand_still(&mut self) {
        self.pace = None;
    }

    fn least_active(&self, progress: &TaskProgress, except: usize) -> Option<i64> {
        let active = (0..self.inputs.len()).filter(|&input| input != except && !self.is_idle(input));
        active.map(|input| progress.inputs[input].watermark).min()
    }
}

impl Reading {
    /// Returns the horizon as the record is handled. A stamp speaks only of the records after it.
    pub fn take(&mut self, timestamp: i64, lead: Lead) -> i64 {
        if let Lead::Own = lead {
            self.raise(timestamp.saturating_sub_unsigned(self.lateness_ms));
        }
        let horizon = self.horizon;
        if let Lead::Stamp(stamp) = lead {
            self.raise(stamp);
        }
        horizon
    }

    pub fn keep(self, progress: &mut TaskProgress, input: usize) {
        (progress.inputs[input].watermark, progress.horizon) = (self.watermark, self.horizon);
    }

    fn raise(&mut self, watermark: i64) {
        self.watermark = self.watermark.max(watermark);
        self.horizon = self.horizon.max(self.watermark.min(self.others));
    }
}
