//! One step of a task: run the guest on some records, and draft what becomes of each. It blocks.

use std::{borrow::Cow, collections::BTreeMap, mem, time::Duration};

use cauce_proto::{Result, internal::HeldRecord};
use cauce_record::{BatchBuilder, Compression, Record, limits::RECORD_BYTES_MAX, partitioner::partition_for_key};
use cauce_runtime::{Fault, Input, Run, RunError};
use tokio::time::Instant;

use super::{
    books::TaskBooks,
    held::{self, LineId},
    input::Backlog,
    states::{self, States},
};
use crate::{
    guest::Guest,
    ledger::{Draft, Place, Verdict},
    records,
    retry::Retries,
};

/// A parcel takes no more records once it is this large, so with one more it is still a legal batch.
const PARCEL_BYTES: usize = RECORD_BYTES_MAX;
/// How many records a step looks at if it must handle them one by one.
const SIFTED_MAX: usize = 1024;

pub struct Worker {
    pub guest: Box<dyn Guest>,
    /// The id and partition count of each of the function's outputs.
    pub outputs: Vec<(u64, u32)>,
    pub backlog: Backlog,
    /// Retries, replays and new input take turns, so that none starves another.
    pub turn: usize,
}

#[derive(Clone, Copy)]
enum Job {
    Retry(LineId),
    Replay,
    Input,
}

/// How many records the guest has done, and why the next failed if it did. `None` if it had no memory to run in.
type Ran = Option<(usize, Option<Fault>)>;

struct Step<'a, 'd> {
    guest: &'a mut dyn Guest,
    outputs: &'a [(u64, u32)],
    books: &'a mut TaskBooks,
    draft: &'a mut Draft<'d>,
}

impl Worker {
    /// Returns `false` if nothing could be run for now, for want of memory.
    pub fn step(&mut self, books: &mut TaskBooks, draft: &mut Draft) -> Result<bool> {
        let tally = draft.tally();
        let jobs = [
            books.held.next().filter(|&(due, _)| due <= Instant::now()).map(|(_, line)| Job::Retry(line)),
            books.has_replays(&tally).then_some(Job::Replay),
            (!self.backlog.is_empty() && books.takes_input(&tally)).then_some(Job::Input),
        ];
        let mut turns = (1..=jobs.len()).map(|later| (self.turn + later) % jobs.len());
        let Some((turn, job)) = turns.find_map(|turn| Some((turn, jobs[turn]?))) else { return Ok(true) };
        self.turn = turn;
        let mut step = Step { guest: &mut *self.guest, outputs: &self.outputs, books, draft };
        let ran = match job {
            Job::Retry(line) => step.retry(line),
            Job::Replay => step.replay(),
            Job::Input => step.read(&mut self.backlog),
        };
        Ok(ran?.is_some())
    }
}

impl Step<'_, '_> {
    fn read(&mut self, backlog: &mut Backlog) -> Result<Option<()>> {
        let Some(taken) = self.take(backlog.peek()?, false)? else { return Ok(None) };
        let (offset, progress) = (backlog.advance(taken), &mut self.books.progress);
        assert!(offset >= progress.offsets[0], "input is read once");
        progress.offsets[0] = offset;
        progress.expired_unread += mem::take(&mut backlog.expired);
        Ok(Some(()))
    }

    fn replay(&mut self) -> Result<Option<()>> {
        let (from, held) = (self.books.origin(self.books.replay_from), &self.books.held);
        let letters = self.draft.replays(from, SIFTED_MAX, |origin| !held.has_replay(origin.offset))?;
        let inputs: Vec<_> =
            letters.into_iter().filter_map(|(_, letter)| letter.record).map(records::from_message).collect();
        let Some(taken) = self.take(&inputs, true)? else { return Ok(None) };
        self.books.replay_from = inputs.get(taken).or(inputs.last()).map_or(0, |(offset, _)| *offset);
        Ok(Some(()))
    }

    fn retry(&mut self, line: LineId) -> Result<Option<()>> {
        let mut line = self.books.held.read(self.draft, line)?;
        let inputs: Vec<_> =
            line.iter().map(|(_, held)| records::from_message(held.record.clone().unwrap_or_default())).collect();
        let Some((done, fault)) = self.run(&inputs, line[0].1.attempts + 1)? else { return Ok(None) };
        for ((serial, held), (offset, _)) in line.iter().zip(&inputs).take(done) {
            self.books.held.remove(self.draft, *serial);
            self.finish(*offset, held.is_replay)?;
        }
        if let Some(fault) = fault {
            let (serial, held) = &mut line[done];
            match self.fail(held, &fault)? {
                Some(wait) => self.books.held.postpone(self.draft, *serial, held, wait),
                None => self.books.held.remove(self.draft, *serial),
            }
        }
        Ok(Some(()))
    }

    /// Gives records their first attempt, or holds them back behind their keys. Returns how many it has dealt with.
    fn take(&mut self, inputs: &[Input], is_replay: bool) -> Result<Option<usize>> {
        let (inputs, free) = self.sift(inputs);
        let Some((mut done, mut fault)) = self.run(&free, 1)? else { return Ok(None) };
        let hold = |(offset, record): &Input| HeldRecord {
            record: Some(records::to_message(*offset, record.clone())),
            is_replay,
            ..HeldRecord::default()
        };
        for (taken, input) in inputs.iter().enumerate() {
            if self.books.held.blocks(&input.1) {
                self.books.held.push(self.draft, &hold(input), Duration::ZERO);
            } else if done > 0 {
                done -= 1;
                self.finish(input.0, is_replay)?;
            } else if let Some(fault) = fault.take() {
                let mut held = hold(input);
                if let Some(wait) = self.fail(&mut held, &fault)? {
                    self.books.held.push(self.draft, &held, wait);
                }
                return Ok(Some(taken + 1));
            } else {
                return Ok(Some(taken));
            }
        }
        Ok(Some(inputs.len()))
    }

    /// The first records, as far as there is room to hold back those that must wait; and the others among them.
    fn sift<'i>(&self, inputs: &'i [Input]) -> (&'i [Input], Cow<'i, [Input]>) {
        let held = &self.books.held;
        if held.count() == 0 {
            return (inputs, inputs.into());
        }
        let (mut room, mut bytes, mut free) = (self.books.held_room(), held.bytes(), Vec::new());
        let mut sifted = 0;
        for input in inputs.iter().take(SIFTED_MAX) {
            match held.blocks(&input.1) {
                _ if room == 0 || bytes >= held::BYTES_MAX => break,
                true => (room, bytes) = (room - 1, bytes + input.1.size()),
                false => free.push(input.clone()),
            }
            sifted += 1;
        }
        (&inputs[..sifted], free.into())
    }

    /// Drafts the state and the outputs of the records that the guest has done.
    fn run(&mut self, inputs: &[Input], attempt: u32) -> Result<Ran> {
        if inputs.is_empty() {
            return Ok(Some((0, None)));
        }
        let (partition, progress) = (self.books.partition, &mut self.books.progress);
        let generation = progress.state_generation;
        let effects =
            match self.guest.run(Run { partition, inputs, attempt }, &States { draft: self.draft, generation }) {
                Ok(effects) => effects,
                Err(RunError::Crowded) => return Ok(None),
                Err(RunError::State(error)) => return Err(error),
            };
        for (key, state) in effects.states {
            progress.stateful |= state.is_some();
            states::write(self.draft, generation, key.as_deref(), state);
        }
        self.send(effects.outputs);
        Ok(Some((effects.done, effects.fault)))
    }

    /// Outputs go by their own key. Those without one keep the input's order, by staying in one partition.
    fn send(&mut self, outputs: Vec<(u32, Record)>) {
        let mut open = BTreeMap::<Place, BatchBuilder>::new();
        for (output, record) in outputs {
            let (topic, partitions) = self.outputs[output as usize];
            let by_key = |key: &bytes::Bytes| partition_for_key(key, partitions);
            let place = (topic, record.key.as_ref().map_or(self.books.partition % partitions, by_key));
            let parcel = open.entry(place).or_default();
            if parcel.size() >= PARCEL_BYTES {
                self.draft.send(place, &mem::take(parcel).finish(Compression::None));
            }
            parcel.push(&record);
        }
        open.into_iter().for_each(|(place, parcel)| self.draft.send(place, &parcel.finish(Compression::None)));
    }

    fn finish(&mut self, offset: u64, is_replay: bool) -> Result<()> {
        if is_replay {
            return self.draft.resolve(self.books.origin(offset));
        }
        self.books.progress.dead_letter_run = 0;
        Ok(())
    }

    /// Counts a failed attempt. Returns the wait before the next, unless the record has become a dead letter.
    fn fail(&mut self, held: &mut HeldRecord, fault: &Fault) -> Result<Option<Duration>> {
        let (function, now) = (self.books.function.clone(), self.books.clock.now());
        let retries = Retries::of(function.retries);
        (held.attempts, held.error) = (held.attempts + 1, format!("the function {fault}"));
        if !fault.is_final() && held.attempts < retries.attempts_max {
            let wait = retries.backoff(held.attempts);
            held.due = now.saturating_add(wait.as_millis() as i64);
            return Ok(Some(wait));
        }
        let record = held.record.take().unwrap_or_default();
        let (origin, topic) = (self.books.origin(record.offset), &function.inputs[0].name);
        let verdict = Verdict {
            group: &function.name,
            dead_letter_topic: function.dead_letter_topic,
            topic,
            version: function.version,
            attempts: held.attempts,
            error: held.error.clone(),
            now,
        };
        self.draft.bury(origin, record, verdict)?;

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
