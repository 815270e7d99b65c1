//! Runs a module over topics' history, one partition after another, as its tasks would.

mod history;
mod schemas;
mod sink;

use std::{collections::BTreeSet, path::PathBuf, sync::mpsc};

use anyhow::{Context, Result};
use cauce_broker::{Candidate, Happening, Matcher, Side, Trial, note_difference};
use cauce_client::{
    Record, to_message,
    v1::{self, Comparison, Difference},
};
pub use history::History;
use indicatif::ProgressBar;
pub use schemas::InputSchemas;
use sink::Sink;

use crate::output::progress_bar;

/// An output waits for its twin until the partition ends, or until this many are waiting and time has passed it.
const UNMATCHED_MAX: usize = 200_000;

pub struct Backtest {
    history: History,
    /// The candidate, and then the function that it is compared with.
    modules: Vec<(Side, Candidate)>,
    sink: Sink,
    outcome: Outcome,
}

/// All but the comparison is of the candidate.
#[derive(Default)]
pub struct Outcome {
    pub records: u64,
    pub outputs: u64,
    pub digest: String,
    pub late: u64,
    pub expired: u64,
    /// Those that were not due by the end.
    pub timers: u64,
    pub dead_letters: u64,
    pub first_error: Option<String>,
    pub comparison: Option<Comparison>,
}

impl Backtest {
    pub fn new(
        history: History,
        candidate: Candidate,
        baseline: Option<Candidate>,
        out: Option<PathBuf>,
    ) -> Result<Self> {
        let outcome = Outcome { comparison: baseline.as_ref().map(|_| Comparison::default()), ..Outcome::default() };
        let modules = [(Side::After, candidate)].into_iter().chain(baseline.map(|it| (Side::Before, it))).collect();
        Ok(Self { history, modules, sink: Sink::create(out)?, outcome })
    }

    pub fn unfinished_file(&self) -> Option<PathBuf> {
        self.sink.unfinished_file()
    }

    /// It blocks between its fetches.
    pub async fn run(mut self) -> Result<Outcome> {
        yield_processor();
        let bar = progress_bar(Some(self.history.count()), "records");
        for partition in 0..self.history.partitions() {
            self.run_partition(partition, &bar).await.with_context(|| format!("in partition {partition}"))?;
        }
        bar.finish_and_clear();
        self.outcome.comparison.iter_mut().for_each(|comparison| comparison.inputs = self.outcome.records);
        (self.outcome.outputs, self.outcome.digest) = self.sink.finish()?;
        Ok(self.outcome)
    }

    async fn run_partition(&mut self, partition: u32, bar: &ProgressBar) -> Result<()> {
        let ((sender, emitted), mut trials) = (mpsc::channel(), Vec::new());
        for &(side, ref module) in &self.modules {
            let sender = sender.clone();
            let mut trial = Trial::new(module, partition, 0, move |happening| match happening {
                Happening::Output(output, _, record) => Ok(sender.send((side, output.to_owned(), record))?),
                Happening::Log(_) | Happening::LogsDropped(_) => Ok(()),
            })?;
            self.history.tables.iter().try_for_each(|(table, rows)| trial.load(*table, rows))?;
            trials.push(trial);
        }
        let (mut readers, mut matcher) = (self.history.readers(partition), Matcher::default());
        let mut latest = i64::MIN;
        // The input that holds time back goes first, as in a task.
        while let Some(at) = (0..readers.len()).min_by_key(|&at| trials[0].watermark_of(readers[at].input)) {
            let (input, is_over) =
                (readers[at].input, trials[0].watermark_of(readers[at].input) >= self.history.times.end);
            match if is_over { None } else { readers[at].next().await? } {
                Some(stored) => {
                    (self.outcome.records, latest) =
                        (self.outcome.records + stored.count, latest.max(stored.timestamp_max));
                    bar.inc(stored.offsets.end - stored.offsets.start);
                    trials
                        .iter_mut()
                        .try_for_each(|trial| trial.feed_stored(input, stored.offsets.clone(), &stored.batches))?;
                }
                None => {
                    self.outcome.expired += readers.remove(at).expired;
                    trials.iter_mut().try_for_each(|trial| trial.end(input))?;
                    // Functions that write an input pledge how far it has come without any record, and no batch has that.
                    for trial in trials.iter_mut().filter(|_| readers.is_empty()) {
                        trial.reach(
                            self.history.ends_at().unwrap_or(latest.saturating_sub_unsigned(trial.lateness_ms())),
                        )?;
                    }
                }
            }
            for (side, output, record) in emitted.try_iter() {
                self.take(&mut matcher, partition, side, output, record)?;
            }
            if readers.is_empty() || matcher.unmatched() > UNMATCHED_MAX {
                // A window's result is dated just before the watermark that closes it.
                let passed = trials.iter().map(|trial| trial.watermark().saturating_sub(1)).min();
                self.compare(&mut matcher, partition, passed.filter(|_| !readers.is_empty()));
            }
        }
        let origin =
            |letter: &v1::DeadLetter| (letter.topic.clone(), letter.record.as_ref().map(|record| record.offset));
        let shared = trials.get_mut(1).map(Trial::dead_letters).transpose()?.unwrap_or_default();
        let (shared, mut letters) = (BTreeSet::from_iter(shared.iter().map(origin)), trials[0].dead_letters()?);
        letters.retain(|letter| {
            letter.record.as_ref().is_some_and(|record| self.history.times.contains(&record.timestamp()))
        });
        let outcome = &mut self.outcome;
        (outcome.late, outcome.timers) = (outcome.late + trials[0].late(), outcome.timers + trials[0].timers());
        for letter in letters {
            let (is_shared, v1::DeadLetter { record, error, timer, topic, .. }) =
                (shared.contains(&origin(&letter)), letter);
            outcome.dead_letters += 1;
            outcome.first_error.get_or_insert_with(|| error.clone());
            let (topic, offset) = record.filter(|_| timer.is_none()).map(|record| (topic, record.offset)).unzip();
            let failure = Difference { partition, topic, offset, error, ..Difference::default() };
            outcome
                .comparison
                .iter_mut()
                .filter(|_| !is_shared)
                .for_each(|comparison| note_difference(comparison, failure.clone()));
        }
        self.sink.end_partition();
        Ok(())
    }

    fn take(
        &mut self,
        matcher: &mut Matcher<String>,
        partition: u32,
        side: Side,
        output: String,
        record: Record,
    ) -> Result<()> {
        if !self.history.times.contains(&record.timestamp.unwrap_or_default()) {
            return Ok(());
        } else if self.outcome.comparison.is_some() {
            matcher.push(side, output.clone(), record.clone());
        }
        if let Side::After = side { self.sink.push(partition, output, record) } else { Ok(()) }
    }

    fn compare(&mut self, matcher: &mut Matcher<String>, partition: u32, before: Option<i64>) {
        let Some(comparison) = &mut self.outcome.comparison else { return };
        comparison.same += std::mem::take(&mut matcher.same);
        for (name, pair) in matcher.settle(before) {
            let output = |record| v1::Output {
                name: name.clone(),
                topic: String::new(),
                partition,
                record: Some(to_message(record)),
            };
            let [before, after] = pair.map(|record| record.map(output));
            note_difference(comparison, Difference { partition, before, after, ..Difference::default() });
        }
    }
}

/// Leaves this thread only the time that nothing else wants, should it share a machine with brokers. With mere niceness, they would
/// still wait for its time slices to end.
#[allow(unsafe_code)]
fn yield_processor() {
    let _not_allowed = rustix::process::nice(19);
    #[cfg(target_os = "linux")]
    // SAFETY: all zeros are a valid `sched_param`, which the call only reads.
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed());
    }
}
