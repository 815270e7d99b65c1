//! What a task has made of the records that `decide` stored, and the callers who wait for that.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use cauce_proto::{
    Error, Result,
    internal::{Origin, Receipt, Tally, Verdict, VerdictRequest},
};
use cauce_record::limits::RECORD_BYTES_MAX;
use cauce_runtime::{Cause, Emitted, Event};
use prost::Message;
use tokio::time::Instant;

use super::{books::TaskBooks, held::Position, shelves::weight};
use crate::ledger::{self, Draft, Name, Reply, Space, decode};

/// A verdict has no outputs if it would be larger than the first, or if its entry is larger than the second already.
const VERDICT_BYTES_MAX: usize = RECORD_BYTES_MAX + (64 << 10);
const ENTRY_BYTES_MAX: usize = 6 << 20;
const WAITERS_MAX: usize = 4096;
/// How long a task's pace is watched before a caller is told that it will not do, unless a quarter of the wait is less.
const WATCH_TIME_MAX: Duration = Duration::from_millis(250);
/// How many verdicts one entry deletes, and how long the oldest waits beyond its window for others to go with it.
const PRUNED_MAX: usize = 8192;
const PRUNE_DELAY_MS: i64 = 1000;

#[derive(Default)]
pub struct Verdicts {
    /// The records in hand that need one. A held record has its own flag.
    pub asked: BTreeSet<Position>,
    waiters: Vec<Waiter>,
    pub fresh: Fresh,
}

/// The verdicts of the last step. A task often runs a record before the question about it arrives.
#[derive(Default)]
pub struct Fresh {
    given: BTreeMap<Position, Verdict>,
    /// How many outputs that step has emitted that are in none of them.
    untold: usize,
}

impl Fresh {
    pub fn is_empty(&self) -> bool {
        self.given.is_empty()
    }

    pub fn tells_all(&self) -> bool {
        !self.is_empty() && self.untold == 0
    }

    /// It holds once that step's entry has committed.
    pub fn answer(&mut self, request: &VerdictRequest) -> Option<Receipt> {
        let verdict = self.given.remove(&(request.topic, request.offset))?;
        Some(Receipt { verdict: Some(verdict.into()), ..Receipt::default() })
    }
}

struct Waiter {
    input: usize,
    offset: u64,
    deadline: Instant,
    reply: Reply,
    /// When the first step after its arrival ended, and the input's offset then.
    mark: Option<(Instant, u64)>,
    is_outpaced: bool,
    /// Until it has been looked for: whether its verdict may be there already, from before a reset.
    may_stand: bool,
}

enum Outlook {
    /// The task is done with its record.
    Ripe,
    /// Why it will not be in time.
    Hopeless(String),
}

impl TaskBooks {
    pub fn await_verdict(&mut self, VerdictRequest { topic, offset, wait_ms }: VerdictRequest, reply: Reply) {
        let waiters = &mut self.verdicts.waiters;
        waiters.retain(|waiter| !waiter.reply.is_closed());
        match self.function.inputs.iter().position(|input| input.topic == topic) {
            None => drop(reply.send(Err(Error::invalid("the function does not read that topic")))),
            Some(_) if waiters.len() >= WAITERS_MAX => drop(reply.send(Ok(hopeless("has too many callers waiting")))),
            Some(input) => {
                let deadline = Instant::now() + Duration::from_millis(wait_ms.into());
                let may_stand = offset < self.progress.inputs[input].verdicts_end;
                waiters.push(Waiter { input, offset, deadline, reply, mark: None, is_outpaced: false, may_stand });
            }
        }
    }

    pub fn has_answers(&self, tally: &Tally) -> bool {
        self.verdicts.waiters.iter().any(|waiter| waiter.may_stand || self.outlook(waiter, tally).is_some())
    }

    /// They hold once the draft has committed.
    pub fn take_answers(&mut self, draft: &Draft) -> Result<Vec<(Reply, Receipt)>> {
        let mut answers = Vec::new();
        for mut waiter in mem::take(&mut self.verdicts.waiters) {
            let outlook = self.outlook(&waiter, &draft.tally());
            let origin = self.origin((self.function.inputs[waiter.input].topic, waiter.offset));
            let may_have_one = mem::take(&mut waiter.may_stand) || matches!(outlook, Some(Outlook::Ripe));
            let verdict = if may_have_one { draft.get(Space::Verdicts, origin)?.map(Box::new) } else { None };
            match (verdict, outlook) {
                (None, None) => self.verdicts.waiters.push(waiter),
                (None, Some(Outlook::Hopeless(why))) => answers.push((waiter.reply, hopeless(why))),
                (verdict, _) => answers.push((waiter.reply, Receipt { verdict, ..Receipt::default() })),
            }
        }
        Ok(answers)
    }

    /// After a step: works out who would wait in vain at the pace since they came.
    pub fn gauge_pace(&mut self) {
        let now = Instant::now();
        for waiter in &mut self.verdicts.waiters {
            let offset = self.progress.inputs[waiter.input].offset;
            let (since, from) = *waiter.mark.get_or_insert((now, offset));
            let (watched, left) = (now - since, waiter.deadline.saturating_duration_since(now));
            let (done, to_do) = (offset.saturating_sub(from), waiter.offset.saturating_sub(offset));
            waiter.is_outpaced = done > 0
                && watched >= WATCH_TIME_MAX.min(left / 3)
                && watched.as_secs_f64() * to_do as f64 > left.as_secs_f64() * done as f64;
        }
    }

    /// For events that have been handled, with their outputs.
    pub fn give_verdicts(&mut self, draft: &mut Draft, events: &[Event], outputs: &[Emitted]) -> Result<()> {
        self.verdicts.fresh.untold += outputs.len();
        if self.verdicts.asked.is_empty() {
            return Ok(());
        }
        for (number, event) in events.iter().enumerate() {
            if let Cause::Record { input, offset, .. } = event.cause
                && let Some(position) = self.verdicts.asked.take(&(self.function.inputs[input as usize].topic, offset))
            {
                let own = outputs.iter().filter(|emitted| emitted.event == Some(number));
                let outputs =
                    own.map(|it| self.outputs.describe(&self.function, self.partition, it.output, it.record.clone()));
                let mut verdict = Verdict { outputs: outputs.collect(), ..Verdict::default() };
                if verdict.encoded_len() > VERDICT_BYTES_MAX || self.entry_bytes(draft) > ENTRY_BYTES_MAX {
                    verdict = Verdict { is_too_large: !verdict.outputs.is_empty(), ..Verdict::default() };
                }
                self.give_verdict(draft, position, verdict)?;
            }
        }
        Ok(())
    }

    /// Though a reset has the record handled again, one that has been given stands, and one that has expired stays away.
    pub fn give_verdict(&mut self, draft: &mut Draft, position: Position, verdict: Verdict) -> Result<()> {
        let (origin, time) = (self.origin(position), self.clock.now());
        let input = self.function.inputs.iter().position(|input| input.topic == origin.topic);
        let read = &mut self.progress.inputs[input.ok_or(Error::internal("a verdict is for none of the inputs"))?];
        if origin.offset < read.verdicts_expired
            || (origin.offset < read.verdicts_end && draft.get_raw(Space::Verdicts, &origin.to_key())?.is_some())
        {
            return Ok(());
        }
        let verdict = Verdict { time, version: self.function.version, ..verdict };
        draft.put(Space::Verdicts, origin, &verdict);
        self.progress.verdict_bytes += weight(&origin.to_key(), Some(verdict.encoded_len())) as u64;
        read.verdicts_start = origin.offset.min(read.verdicts_since.map_or(u64::MAX, |_| read.verdicts_start));
        read.verdicts_end = read.verdicts_end.max(origin.offset + 1);
        read.verdicts_since.get_or_insert(time);
        self.verdicts.fresh.untold -= verdict.outputs.len();
        self.verdicts.fresh.given.insert(position, verdict);
        Ok(())
    }

    /// How long until some can be [pruned](Self::prune_verdicts), given each input's window for ids.
    pub fn verdicts_expire_in(&self, windows_ms: &[i64]) -> Option<Duration> {
        let expiries = self.progress.inputs.iter().zip(windows_ms);
        let first = expiries.filter_map(|(read, &window)| Some(read.verdicts_since?.saturating_add(window))).min()?;
        Some(Duration::from_millis(first.saturating_add(PRUNE_DELAY_MS).saturating_sub(self.clock.now()).max(0) as u64))
    }

    pub fn prune_verdicts(&mut self, draft: &mut Draft, windows_ms: &[i64]) -> Result<()> {
        let mut expired = Vec::new();
        for (input, &window) in windows_ms.iter().enumerate() {
            let (topic, read) = (self.function.inputs[input].topic, &self.progress.inputs[input]);
            let [start, end] =
                [read.verdicts_start, read.verdicts_end].map(|offset| self.origin((topic, offset)).to_key());
            let (read, kept_from) = (&mut self.progress.inputs[input], self.clock.now().saturating_sub(window));
            let Some(_) = read.verdicts_since.take_if(|since| *since < kept_from) else { continue };
            for pair in draft.pairs_between(Space::Verdicts, &start, &end) {
                let (name, verdict) = pair?;
                let bytes = weight(&name, Some(verdict.len())) as u64;
                let (origin, time) = (Origin::parse(&name)?, decode::<Verdict>(verdict)?.time);
                if time >= kept_from || expired.len() >= PRUNED_MAX {
                    (read.verdicts_start, read.verdicts_since) = (origin.offset, Some(time));
                    break;
                }
                self.progress.verdict_bytes = self.progress.verdict_bytes.saturating_sub(bytes);
                // An earlier record that is still held has yet to get its first.
                let passed = read.held_offset.unwrap_or(u64::MAX).min(origin.offset + 1);
                read.verdicts_expired = read.verdicts_expired.max(passed);
                expired.push(origin);
            }
        }
        expired.into_iter().for_each(|origin| draft.delete(Space::Verdicts, origin));
        Ok(())
    }

    fn outlook(&self, waiter: &Waiter, tally: &Tally) -> Option<Outlook> {
        let is_held = self.held.has_live((self.function.inputs[waiter.input].topic, waiter.offset));
        let ahead = waiter.offset.checked_sub(self.progress.inputs[waiter.input].offset);
        let waits_for_retry =
            (is_held || self.held_room() == 0) && self.held.next().is_some_and(|(at, _)| at > waiter.deadline);
        Some(Outlook::Hopeless(match (ahead, ledger::obstacle(tally, self.progress.outbox_full)) {
            (None, _) if !is_held => return Some(Outlook::Ripe),
            _ if self.function.paused.is_some() || self.progress.failure.is_some() => "has paused".to_owned(),
            _ if waits_for_retry => "is lagging: it is waiting to retry a record".to_owned(),
            (Some(_), Some(obstacle)) => format!("is lagging: {obstacle}"),
            (Some(ahead), None) if waiter.is_outpaced => format!("is lagging: {ahead} records come first"),
            _ => return None,
        }))
    }
}

fn hopeless(why: impl Into<String>) -> Receipt {
    Receipt { obstacle: Some(why.into()), ..Receipt::default() }
}
