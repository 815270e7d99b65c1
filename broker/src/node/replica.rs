//! One group on this broker: the state that its entries build, and the callers who wait on it.

use std::{collections::VecDeque, mem, sync::Arc};

use bytes::Bytes;
use cauce_proto::{
    Error, Reason, Result,
    internal::{Cleaning, Pledge},
};
use cauce_record::Batch;
use cauce_replication::{GroupId, Host, Leadership, NotLeader, ReplicaId};
use cauce_storage::{Checkpoint, ENTRY_BYTES_MAX, Entry, Envelope, Op, Settings};
use prost::Message;
use tokio::sync::watch;

use super::{Capture, Directory, Draft, Machine, Progress, Proposal, Published, Reply, recent::Recent};
use crate::{
    kind,
    partition::Admission,
    store::{Applied, Patch},
};

/// How long callers wait on a group that has no leader, before they are told so.
const LEADERLESS_TICKS_MAX: u32 = 60;
/// How long proposals wait to be decided once another broker leads. Only a stalled disk takes longer.
const DEPOSED_TICKS_MAX: u32 = 20;
/// How long an unanswered confirmation waits before it is asked for again.
const CONFIRM_TICKS: u32 = 3;
/// How many marks are kept, and for how long. Each may hold on to a Store's old values.
const MARKS_MAX: usize = 4;
const MARK_TICKS_MAX: u32 = 1200;

pub struct Replica {
    group: GroupId,
    pub id: ReplicaId,
    /// These two are its log's.
    pub generation: u64,
    pub segment_bytes: u64,
    machine: Machine,
    applied: u64,
    leadership: watch::Sender<Leadership>,
    progress: watch::Sender<Progress>,
    recent: Arc<Recent>,
    /// Spares each tick the lock of an empty `recent`.
    has_recent: bool,
    /// By index. Proposers bound it: each holds a share of the memory budget or has a window.
    waiters: VecDeque<Waiter>,
    /// Decided, and waiting only for the effects to be published.
    answers: Vec<(Reply, Result<u64>)>,
    /// By token.
    confirmations: VecDeque<Confirmation>,
    marks: VecDeque<Mark>,
    ticks_unconfirmed: u32,
    ticks_leaderless: u32,
    ticks_deposed: u32,
}

struct Mark {
    index: u64,
    ticks: u32,
    capture: Capture,
}

struct Waiter {
    index: u64,
    term: u64,
    answer: u64,
    reply: Reply,
}

struct Confirmation {
    token: u64,
    /// An error to answer with, if the leadership under which it was decided turns out to have been real.
    refusal: Option<(Leadership, Error)>,
    reply: Reply,
}

impl Replica {
    pub fn new(
        group: GroupId,
        id: ReplicaId,
        log: &Settings,
        machine: Machine,
        applied: u64,
        directory: &Directory,
    ) -> Self {
        let leadership = watch::Sender::new(Leadership::default());
        let progress = watch::Sender::new(Progress { applied, bounds: machine.bounds() });
        let (store, generation, recent) = (machine.store().cloned(), log.generation, Arc::<Recent>::default());
        let published = Published {
            leadership: leadership.subscribe(),
            progress: progress.subscribe(),
            recent: recent.clone(),
            store,
            generation,
        };
        directory.insert(group, published);
        Self {
            group,
            id,
            generation,
            segment_bytes: log.segment_bytes,
            machine,
            applied,
            leadership,
            progress,
            recent,
            has_recent: false,
            waiters: VecDeque::new(),
            answers: Vec::new(),
            confirmations: VecDeque::new(),
            marks: VecDeque::new(),
            ticks_unconfirmed: 0,
            ticks_leaderless: 0,
            ticks_deposed: 0,
        }
    }

    pub fn applied(&self) -> u64 {
        self.applied
    }

    pub fn pledges(&self) -> Vec<Pledge> {
        if let Machine::Partition { applied, .. } = &self.machine { applied.pledges().collect() } else { Vec::new() }
    }

    pub fn capture(&self) -> Capture {
        self.machine.capture()
    }

    pub fn take_mark(&mut self, index: u64) -> Option<Capture> {
        self.marks.remove(self.marks.iter().position(|mark| mark.index == index)?).map(|mark| mark.capture)
    }

    /// `room` is why new data must be refused, if it must.
    pub fn propose(&mut self, host: &mut Host, now: i64, proposal: Proposal, room: Result<()>, reply: Reply) {
        let (group, Leadership { leader, term, .. }) = (self.group, *self.leadership.borrow());
        let mut append_plain = |term, kind, tags, payload| {
            let envelope = Envelope { kind, append_time: now, tags, ..Envelope::default() };
            append(host, group, term, envelope, payload).map(|index| (index, term, index))
        };
        let proposed = match proposal {
            Proposal::Write { term, kind, payload } => {
                room.and_then(|()| append_plain(term, kind, Bytes::new(), payload))
            }
            Proposal::Order { kind, tags } => {
                term.ok_or(Error::not_leader(leader)).and_then(|term| append_plain(term, kind, tags, Bytes::new()))
            }
            Proposal::Batch(draft) => self.propose_batch(host, now, draft, room),
        };
        match proposed {
            Ok((index, term, answer)) if index > self.applied => {
                let place = self.waiters.partition_point(|waiter| waiter.index <= index);
                self.waiters.insert(place, Waiter { index, term, answer, reply });
            }
            // A leader that has been deposed without knowing it would refuse a sequence that its successor has reached.
            Err(error) if matches!(error.reason(), Reason::OutOfSequence | Reason::Fenced) => {
                let refusal = Some((*self.leadership.borrow(), error));
                self.confirmations.push_back(Confirmation { token: host.confirm(self.group), refusal, reply });
            }
            decided => reply.send(decided.map(|(.., answer)| answer)),
        }
    }

    /// Returns the index and term of the entry that holds the batch, and the batch's offset.
    fn propose_batch(&mut self, host: &mut Host, now: i64, draft: Draft, room: Result<()>) -> Result<(u64, u64, u64)> {
        let Leadership { leader, term, .. } = *self.leadership.borrow();
        let Machine::Partition { applied, proposed, .. } = &mut self.machine else {
            return Err(Error::invalid("that group is not a partition"));
        };
        let term =
            term.filter(|&term| draft.term.is_none_or(|wanted| wanted == term)).ok_or(Error::not_leader(leader))?;
        let partition = proposed.get_or_insert_with(|| applied.clone());
        let Draft { mut tags, mut bytes, count, time_max, .. } = draft;
        if let Admission::Repeat { offset, index } = partition.admit(&tags, count, now)? {
            return Ok((index, term, offset));
        }
        // Only now, since a batch that is stored already must never be refused.
        room?;
        tags.watermark = partition.stamp(&tags, now);
        let (offset, tags) = (partition.bounds.end, tags.encode_to_vec().into());
        let kind = if count == 0 { kind::TAGS } else { kind::BATCH };
        if kind == kind::BATCH {
            Batch::place(&mut bytes, offset, term as u32);
        }
        let envelope = Envelope { kind, append_time: now, offset, offset_count: count, time_max, tags };
        let index = append(host, self.group, term, envelope.clone(), bytes.freeze())?;
        partition.apply(index, &envelope).expect("the envelope was made for this partition");
        Ok((index, term, offset))
    }

    pub fn confirm(&mut self, host: &mut Host, reply: Reply) {
        self.confirmations.push_back(Confirmation { token: host.confirm(self.group), refusal: None, reply });
    }

    pub fn confirmed(&mut self, token: u64) {
        self.ticks_unconfirmed = 0;
        let leadership = *self.leadership.borrow();
        while let Some(Confirmation { refusal, reply, .. }) =
            self.confirmations.pop_front_if(|asked| asked.token <= token)
        {
            reply.send(match refusal {
                None => Ok(self.applied),
                Some((then, error)) if then == leadership => Err(error),
                Some(_) => Err(Error::not_leader(leadership.leader)),
            });
        }
    }

    pub fn lead(&mut self, leadership: Leadership) {
        if let Machine::Partition { proposed, .. } = &mut self.machine {
            *proposed = None;
        }
        self.leadership.send_replace(leadership);
    }

    /// Returns what was written to the Store, if `collect` is set. [`answer`](Self::answer) must follow.
    pub fn apply(&mut self, entries: &[Entry], collect: bool) -> anyhow::Result<Vec<Patch>> {
        let mut written = Vec::new();
        for entry in entries {
            let applied = self.machine.apply(entry)?;
            self.applied = entry.index;
            if entry.envelope.kind == kind::MARK {
                self.marks.drain(..self.marks.len().saturating_sub(MARKS_MAX - 1));
                self.marks.push_back(Mark { index: entry.index, ticks: 0, capture: self.machine.capture() });
            }
            // Terms never fall along a log, so a later term also decides the proposals beyond this entry.
            while let Some(waiter) = self.waiters.pop_front_if(|w| w.index <= entry.index || w.term < entry.term) {
                let took_effect = waiter.term == entry.term && matches!(applied, Applied::Writes(_));
                self.answers.push((waiter.reply, took_effect.then_some(waiter.answer).ok_or(Error::not_leader(None))));
            }
            if let (true, Applied::Writes(patch)) = (collect, applied) {
                written.extend(patch);
            }
        }
        if matches!(self.machine, Machine::Partition { proposed: Some(_), .. }) {
            self.recent.extend(entries);
            self.has_recent = true;
        }
        Ok(written)
    }

    pub fn answer(&mut self) {
        self.progress.send_replace(Progress { applied: self.applied, bounds: self.machine.bounds() });
        self.answers.drain(..).for_each(|(reply, answer)| reply.send(answer));
    }

    pub fn note_cleaning(&mut self, cleaning: Cleaning) {
        if let Machine::Partition { applied, changed, .. } = &mut self.machine {
            (applied.bounds.cleaning, *changed) = (cleaning, true);
            self.answer();
        }
    }

    pub fn note_starts(&mut self, start: u64, local_start: u64) {
        if let Machine::Partition { applied, changed, .. } = &mut self.machine {
            applied.bounds.raise_starts(start, local_start);
            *changed = true;
            self.answer();
        }
    }

    pub fn tick(&mut self, host: &mut Host) {
        if mem::take(&mut self.has_recent) {
            self.recent.clear();
        }
        self.marks.iter_mut().for_each(|mark| mark.ticks += 1);
        self.marks.pop_front_if(|mark| mark.ticks > MARK_TICKS_MAX);
        if self.waiters.is_empty() && self.confirmations.is_empty() {
            (self.ticks_leaderless, self.ticks_deposed, self.ticks_unconfirmed) = (0, 0, 0);
            return;
        }
        let Leadership { leader, term, .. } = *self.leadership.borrow();
        self.ticks_leaderless = if leader.is_some() { 0 } else { self.ticks_leaderless + 1 };
        self.ticks_deposed = if leader.is_some() && term.is_none() { self.ticks_deposed + 1 } else { 0 };
        if self.ticks_leaderless >= LEADERLESS_TICKS_MAX || self.ticks_deposed >= DEPOSED_TICKS_MAX {
            let unknown = Error::new(Reason::OutcomeUnknown, "the broker lost the leadership before it could commit");
            self.waiters.drain(..).for_each(|waiter| waiter.reply.send(Err(unknown.clone())));
        }
        if self.ticks_leaderless >= LEADERLESS_TICKS_MAX {
            self.confirmations.drain(..).for_each(|asked| asked.reply.send(Err(Error::not_leader(None))));
        }

        self.confirmations.retain(|asked| !asked.reply.is_abandoned());
        self.ticks_unconfirmed += 1;
        if !self.confirmations.is_empty() && self.ticks_unconfirmed.is_multiple_of(CONFIRM_TICKS) {
            host.confirm(self.group);
        }
    }

    pub fn checkpoint(&mut self, host: &mut Host) {
        if let Machine::Partition { applied, changed, .. } = &mut self.machine
            && mem::take(changed)
        {
            let state = applied.state().encode_to_vec().into();
            host.write(self.group, Op::Checkpoint(Checkpoint { index: self.applied, state }));
        }
    }
}

fn append(host: &mut Host, group: GroupId, term: u64, envelope: Envelope, payload: Bytes) -> Result<u64> {
    let size = envelope.frame_size(&payload);
    if size > ENTRY_BYTES_MAX {
        let message =
            format!("a change of {size} bytes is over the limit of {ENTRY_BYTES_MAX}: make it in smaller steps");
        return Err(Error::new(Reason::TooLarge, message));
    }
    host.propose(group, term, envelope, payload).map_err(|NotLeader(leader)| Error::not_leader(leader))
}
