//! One group on this broker: the state that its entries build, and the callers who wait on it.

use std::{collections::VecDeque, mem, sync::Arc};

use bytes::Bytes;
use cauce_proto::{Error, Reason, Result, internal::Write};
use cauce_record::Batch;
use cauce_replication::{GroupId, Host, Leadership, NotLeader};
use cauce_storage::{Checkpoint, ENTRY_BYTES_MAX, Entry, Envelope};
use prost::Message;
use tokio::sync::watch;

use super::{Directory, Draft, Progress, Proposal, Published, Reply};
use crate::{
    partition::{Admission, KIND_BATCH, Partition},
    store::{Applied, Store},
};

/// How long callers wait on a group that has no leader, before they are told so.
const LEADERLESS_TICKS_MAX: u32 = 60;
/// How long an unanswered confirmation waits before it is asked for again.
const CONFIRM_TICKS: u32 = 3;

pub enum Machine {
    Partition {
        applied: Partition,
        /// On a leader, what the partition will be once its proposals are applied.
        proposed: Option<Partition>,
        /// Whether `applied` is ahead of its checkpoint.
        changed: bool,
    },
    Store(Arc<Store>),
}

impl Machine {
    pub fn partition(applied: Partition) -> Self {
        Self::Partition { applied, proposed: None, changed: false }
    }

    pub fn apply(&mut self, entry: &Entry) -> anyhow::Result<Applied> {
        match self {
            Self::Store(store) => store.apply(entry),
            Self::Partition { applied, changed, .. } => {
                *changed = true;
                applied.apply(entry.index, &entry.envelope).map(|()| Applied::Writes(Vec::new()))
            }
        }
    }

    fn end(&self) -> u64 {
        match self {
            Self::Partition { applied, .. } => applied.end(),
            Self::Store(_) => 0,
        }
    }
}

pub struct Replica {
    group: GroupId,
    machine: Machine,
    applied: u64,
    leadership: watch::Sender<Leadership>,
    progress: watch::Sender<Progress>,
    /// By index. Proposers bound it: each holds a share of the memory budget or has a window.
    waiters: VecDeque<Waiter>,
    /// Decided, and waiting only for the effects to be published.
    answers: Vec<(Reply, Result<u64>)>,
    /// By token.
    confirmations: VecDeque<Confirmation>,
    ticks_unconfirmed: u32,
    ticks_leaderless: u32,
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
    pub fn new(group: GroupId, machine: Machine, applied: u64, directory: &Directory) -> Self {
        let leadership = watch::Sender::new(Leadership::default());
        let progress = watch::Sender::new(Progress { applied, end: machine.end() });
        let store = if let Machine::Store(store) = &machine { Some(store.clone()) } else { None };
        directory
            .insert(group, Published { leadership: leadership.subscribe(), progress: progress.subscribe(), store });
        Self {
            group,
            machine,
            applied,
            leadership,
            progress,
            waiters: VecDeque::new(),
            answers: Vec::new(),
            confirmations: VecDeque::new(),
            ticks_unconfirmed: 0,
            ticks_leaderless: 0,
        }
    }

    pub fn propose(&mut self, host: &mut Host, now: i64, proposal: Proposal, reply: Reply) {
        let proposed = match proposal {
            Proposal::Batch(draft) => self.propose_batch(host, now, draft),
            Proposal::Write { term, kind, payload } => {
                let envelope = Envelope { kind, append_time: now, ..Envelope::default() };
                append(host, self.group, term, envelope, payload).map(|index| (index, term, index))
            }
        };
        match proposed {
            Ok((index, term, answer)) if index > self.applied => {
                let place = self.waiters.partition_point(|waiter| waiter.index <= index);
                self.waiters.insert(place, Waiter { index, term, answer, reply });
            }
            // A leader that has been deposed without knowing it would refuse a sequence that its successor has reached.
            Err(error) if error.reason() == Reason::OutOfSequence => {
                let refusal = Some((*self.leadership.borrow(), error));
                self.confirmations.push_back(Confirmation { token: host.confirm(self.group), refusal, reply });
            }
            decided => reply.send(decided.map(|(.., answer)| answer)),
        }
    }

    /// Returns the index and term of the entry that holds the batch, and the batch's offset.
    fn propose_batch(&mut self, host: &mut Host, now: i64, draft: Draft) -> Result<(u64, u64, u64)> {
        let Leadership { leader, term } = *self.leadership.borrow();
        let Machine::Partition { applied, proposed, .. } = &mut self.machine else {
            return Err(Error::invalid("that group is not a partition"));
        };
        let term = term.ok_or(Error::not_leader(leader))?;
        let partition = proposed.get_or_insert_with(|| applied.clone());
        let Draft { tags, mut bytes, count, time_max } = draft;
        if let Admission::Repeat { offset, index } = partition.admit(&tags, count, now)? {
            return Ok((index, term, offset));
        }
        let (offset, tags) = (partition.end(), tags.encode_to_vec().into());
        Batch::place(&mut bytes, offset, term as u32);
        let envelope = Envelope { kind: KIND_BATCH, append_time: now, offset, offset_count: count, time_max, tags };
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
    pub fn apply(&mut self, entries: &[Entry], collect: bool) -> anyhow::Result<Vec<Write>> {
        let mut written = Vec::new();
        for entry in entries {
            let applied = self.machine.apply(entry)?;
            self.applied = entry.index;
            // Terms never fall along a log, so a later term also decides the proposals beyond this entry.
            while let Some(waiter) = self.waiters.pop_front_if(|w| w.index <= entry.index || w.term < entry.term) {
                let took_effect = waiter.term == entry.term && matches!(applied, Applied::Writes(_));
                self.answers.push((waiter.reply, took_effect.then_some(waiter.answer).ok_or(Error::not_leader(None))));
            }
            if let (true, Applied::Writes(writes)) = (collect, applied) {
                written.extend(writes);
            }
        }
        Ok(written)
    }

    pub fn answer(&mut self) {
        self.progress.send_replace(Progress { applied: self.applied, end: self.machine.end() });
        self.answers.drain(..).for_each(|(reply, answer)| reply.send(answer));
    }

    pub fn tick(&mut self, host: &mut Host) {
        if self.waiters.is_empty() && self.confirmations.is_empty() {
            (self.ticks_leaderless, self.ticks_unconfirmed) = (0, 0);
            return;
        }
        self.ticks_leaderless = if self.leadership.borrow().leader.is_some() { 0 } else { self.ticks_leaderless + 1 };
        if self.ticks_leaderless >= LEADERLESS_TICKS_MAX {
            let unknown =
                Error::new(Reason::OutcomeUnknown, "the broker lost touch with the majority before it could commit");
            self.waiters.drain(..).for_each(|waiter| waiter.reply.send(Err(unknown.clone())));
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
            host.checkpoint(self.group, Checkpoint { index: self.applied, state: applied.encode() });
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
