//! All of one broker's replicas.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    ops::Range,
};

use bytes::Bytes;
use cauce_storage::{Checkpoint, ENTRY_BYTES_MAX, Entry, Envelope, LogState, Op};
use prost::Message as _;

use crate::{Action, BadMessage, BrokerId, CatchUp, GroupId, Membership, Message, group::Group, peers::Peers};

const HEARTBEAT_TICKS: u64 = 5;
const REBALANCE_TICKS: u64 = 20;
/// How long a commit index or a checkpoint waits to share a round with something that needs one.
const LAZY_WRITE_TICKS: u64 = 10;
const READS_MAX: usize = 8;

/// The proposal was not taken. Holds the broker to try instead, if one is known.
#[derive(Debug, PartialEq, Eq)]
pub struct NotLeader(pub Option<BrokerId>);

pub struct Host {
    broker: BrokerId,
    rng: fastrand::Rng,
    groups: BTreeMap<GroupId, Group>,
    peers: Peers,
    /// Groups that may have something to do.
    stirred: BTreeSet<GroupId>,
    /// Groups that may want a read, and found `READS_MAX` under way.
    starved: BTreeSet<GroupId>,
    reads: usize,
    /// The round that the disk is working on.
    writing: Option<Round>,
    /// Whether this broker is giving up its leaderships, and if so whether some may yet find an heir.
    leaving: Option<bool>,
    out: Output,
}

/// Where groups put what they want done.
pub(crate) struct Output {
    pub actions: VecDeque<Action>,
    /// The tokens issued since this host was made.
    pub tokens: Range<u64>,
    ops: Vec<(GroupId, Op)>,
    /// Whether `ops` should be written as soon as the disk is free.
    due: bool,
    round: Round,
}

#[derive(Default)]
struct Round {
    number: u64,
    bytes: usize,
    waiting: BTreeSet<GroupId>,
}

impl Output {
    pub fn write(&mut self, group: GroupId, op: Op) {
        self.due |= !matches!(op, Op::Commit(_) | Op::Checkpoint(_));
        if let Op::Append(entries) = &op {
            self.round.bytes += entries.iter().map(Entry::size).sum::<usize>();
        }
        self.ops.push((group, op));
    }

    /// The number of the round that will make what has been written so far durable.
    pub fn await_round(&mut self, group: GroupId) -> u64 {
        assert!(self.due, "a round is awaited only for a write that starts one");
        self.round.waiting.insert(group);
        self.round.number
    }
}

impl Host {
    /// Use another seed after each restart: a late reply to the last run's token must not confirm this run's.
    pub fn new(broker: BrokerId, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let token = rng.u64(..1 << 62);
        Self {
            broker,
            rng,
            groups: BTreeMap::new(),
            peers: Peers::default(),
            stirred: BTreeSet::new(),
            starved: BTreeSet::new(),
            reads: 0,
            writing: None,
            leaving: None,
            out: Output {
                actions: VecDeque::new(),
                tokens: token..token,
                ops: Vec::new(),
                due: false,
                round: Round::default(),
            },
        }
    }

    /// Starts a replica with an empty log. It must never have existed here before, or it could vote twice in a term.
    pub fn create(&mut self, group: GroupId, membership: Membership, segment_bytes: u64) {
        let mut state = LogState { index_next: 1, ..LogState::default() };
        state.settings.membership = membership.encode_to_vec().into();
        self.out.write(group, Op::Create { membership: state.settings.membership.clone(), segment_bytes });
        assert!(self.restore(group, &state, Vec::new()), "a replica is created on a member");
    }

    /// Starts a replica from its log. The owner has applied the entries up to `state.commit`, and passes all the rest.
    /// Returns whether the stored membership could be read, and has this broker in it.
    #[must_use]
    pub fn restore(&mut self, id: GroupId, state: &LogState, unapplied: Vec<Entry>) -> bool {
        let membership = Membership::decode(&state.settings.membership[..]).unwrap_or_default();
        let Some(mut group) = Group::new(id, self.broker, membership, state, unapplied, &mut self.rng) else {
            return false;
        };
        group.hurry(&self.peers);
        assert!(self.groups.insert(id, group).is_none(), "group {id} is started once");
        self.stirred.insert(id);
        true
    }

    /// Stops a replica, if it runs, and deletes its log. Actions already queued for it still come out.
    pub fn remove(&mut self, group: GroupId) {
        self.groups.remove(&group);
        self.out.write(group, Op::Remove);
    }

    /// Appends an entry, if this broker still leads in `term`, and returns its index. The proposal has succeeded when an
    /// entry with that index and term is applied, and has failed when one with a later term is applied first.
    pub fn propose(&mut self, group: GroupId, term: u64, envelope: Envelope, payload: Bytes) -> Result<u64, NotLeader> {
        assert!(envelope.frame_size(&payload) <= ENTRY_BYTES_MAX, "proposers keep entries within the limit");
        self.stir(group).ok_or(NotLeader(None))?.propose(term, envelope, payload)
    }

    /// Asks the leader, on any replica, what is committed. [`Action::Confirmed`] answers, unless a message is lost or
    /// there is no leader: ask again after a while.
    pub fn confirm(&mut self, group: GroupId) -> u64 {
        let token = self.out.tokens.end;
        self.out.tokens.end += 1;
        if let Some(group) = self.stir(group) {
            group.confirm(token);
        }
        token
    }

    /// Stores the owner's state as of an applied entry, with some later round.
    pub fn checkpoint(&mut self, group: GroupId, checkpoint: Checkpoint) {
        assert!(self.groups.contains_key(&group), "only a live group has state");
        self.out.write(group, Op::Checkpoint(checkpoint));
    }

    /// A message for a group that has no replica here is dropped: it may be about to be created, or just removed.
    pub fn handle_message(&mut self, from: BrokerId, message: Message) -> Result<(), BadMessage> {
        self.peers.hear(from);
        let leaving = self.is_leaving();
        self.stir(message.group).map_or(Ok(()), |group| group.step(from, message, leaving))
    }

    /// The connection to `broker` is open; or it was lost and cannot be opened again. Silence alone is neither.
    pub fn handle_link(&mut self, broker: BrokerId, open: bool) {
        self.peers.set_down(broker, !open);
        self.for_each_group(|group, peers| group.handle_link(broker, peers));
    }

    /// Notes whether `broker` is shutting down, and so must be given nothing to lead.
    pub fn handle_leaving(&mut self, broker: BrokerId, leaving: bool) {
        self.peers.set_leaving(broker, leaving);
    }

    pub fn handle_written(&mut self) {
        let round = self.writing.take().expect("a write was asked for");
        for id in round.waiting {
            if let Some(group) = self.groups.get_mut(&id) {
                group.handle_written(round.number, &mut self.out);
                self.stirred.insert(id);
            }
        }
    }

    /// `entries` is empty if the read failed.
    pub fn handle_read(&mut self, read: CatchUp, entries: Vec<Entry>) {
        self.reads -= 1;
        self.stirred.append(&mut self.starved);
        if let Some(group) = self.stir(read.group) {
            group.handle_read(read.follower, entries);
        }
    }

    pub fn tick(&mut self) {
        let now = self.peers.tick();
        self.out.due |= now.is_multiple_of(LAZY_WRITE_TICKS) && !self.out.ops.is_empty();
        self.for_each_group(|group, peers| group.tick(now.is_multiple_of(HEARTBEAT_TICKS), peers));
        if self.is_leaving() {
            self.leave();
        } else if now.is_multiple_of(REBALANCE_TICKS) {
            self.for_each_group(Group::rebalance);
        }
    }

    /// Begins to hand every leadership to another broker, and takes no more.
    pub fn leave(&mut self) {
        let mut hopeful = false;
        self.for_each_group(|group, peers| hopeful |= group.abdicate(peers));
        self.leaving = Some(hopeful);
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving.is_some()
    }

    /// Whether every leadership that another broker could take has been handed over.
    pub fn has_left(&self) -> bool {
        self.leaving == Some(false)
    }

    /// The size of the entries that are waiting for the disk. The owner bounds it by holding back appends and proposals.
    pub fn bytes_unwritten(&self) -> usize {
        self.out.round.bytes + self.writing.as_ref().map_or(0, |round| round.bytes)
    }

    /// Call it until it returns `None`, after any input or several.
    pub fn poll_action(&mut self) -> Option<Action> {
        while self.out.actions.is_empty() {
            match self.stirred.pop_first() {
                Some(id) => self.advance(id),
                None => return self.start_round(),
            }
        }
        self.out.actions.pop_front()
    }

    fn advance(&mut self, id: GroupId) {
        let Some(group) = self.groups.get_mut(&id) else { return };
        while group.has_ready() {
            group.advance(&mut self.out);
        }
        while self.reads < READS_MAX {
            let Some(read) = group.take_catch_up() else { return };
            self.reads += 1;
            self.out.actions.push_back(Action::Read(read));
        }
        self.starved.insert(id);
    }

    fn start_round(&mut self) -> Option<Action> {
        if !self.out.due || self.writing.is_some() {
            return None;
        }
        let next = Round { number: self.out.round.number + 1, ..Round::default() };
        self.writing = Some(mem::replace(&mut self.out.round, next));
        self.out.due = false;
        Some(Action::Write(mem::take(&mut self.out.ops)))
    }

    fn stir(&mut self, id: GroupId) -> Option<&mut Group> {
        let group = self.groups.get_mut(&id)?;
        self.stirred.insert(id);
        Some(group)
    }

    fn for_each_group(&mut self, mut visit: impl FnMut(&mut Group, &Peers)) {
        for (&id, group) in &mut self.groups {
            visit(group, &self.peers);
            if group.has_ready() {
                self.stirred.insert(id);
            }
        }
    }
}
