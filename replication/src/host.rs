//! All of one broker's replicas.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    ops::Range,
};

use bytes::Bytes;
use cauce_storage::{ENTRY_BYTES_MAX, Entry, Envelope, LogState, Op};

use crate::{
    Action, Aim, BadMessage, BrokerId, CatchUp, GroupId, Membership, Message, Remains, ReplicaId, Snapshot, Standing,
    group::Group, peers::Peers,
};

const HEARTBEAT_TICKS: u64 = 5;
/// With more groups than this, the idle ones take turns to skip a heartbeat. Their peers still hear from the rest.
const GROUPS_MANY: usize = 256;
const REBALANCE_TICKS: u64 = 20;
/// How long a commit index or a checkpoint waits to share a round with something that needs one.
const LAZY_WRITE_TICKS: u64 = 10;
/// A broker whose disk has worked on one round for this long is given nothing more to lead.
const SLOW_WRITE_TICKS: u64 = 20;
/// After this long it hands over what it leads. If the brokers share the disk, all are slow by then and none takes it.
const STALLED_WRITE_TICKS: u64 = 60;
const READS_MAX: usize = 8;

/// The proposal was not taken. Holds the broker to try instead, if one is known.
#[derive(Debug, PartialEq, Eq)]
pub struct NotLeader(pub Option<BrokerId>);

pub struct Host {
    rng: fastrand::Rng,
    groups: BTreeMap<GroupId, Group>,
    /// Replicas that start once the round with this number is written.
    installing: BTreeMap<GroupId, (u64, LogState)>,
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
    /// The tick at which the disk was given it.
    began: u64,
    bytes: usize,
    waiting: BTreeSet<GroupId>,
}

impl Output {
    pub fn write(&mut self, group: GroupId, op: Op) {
        self.due |= !matches!(op, Op::Commit(_) | Op::Checkpoint(_) | Op::Floor(_) | Op::Discard(_));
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
    pub fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let token = rng.u64(..1 << 62);
        Self {
            rng,
            groups: BTreeMap::new(),
            installing: BTreeMap::new(),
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

    /// Starts one of a group's first replicas, with an empty log. It must never have existed before, or it could vote
    /// twice in a term. Later ones begin with a snapshot.
    pub fn create(&mut self, group: GroupId, replica: ReplicaId, founders: Membership, segment_bytes: u64) {
        let mut state = LogState { index_next: 1, ..LogState::default() };
        (state.settings.replica, state.settings.membership) = (replica, founders.to_bytes());
        self.out.write(group, Op::Create { replica, membership: founders.to_bytes(), segment_bytes });
        assert!(self.restore(group, &state, 0, Vec::new()), "a group has founders");
    }

    /// Starts a replica from its log. `entries` are all those after `state.commit`, and the owner has applied the log up
    /// to `applied`, which is no less. Returns whether the stored membership could be read.
    #[must_use]
    pub fn restore(&mut self, id: GroupId, state: &LogState, applied: u64, entries: Vec<Entry>) -> bool {
        let Some(mut group) = Group::new(id, state, applied, entries, &mut self.rng, &mut self.out) else {
            return false;
        };
        group.hurry(&self.peers);
        assert!(self.groups.insert(id, group).is_none(), "group {id} is started once");
        self.stirred.insert(id);
        true
    }

    /// Stops a replica, if it runs, and keeps its log. To its peers it has crashed.
    pub fn halt(&mut self, group: GroupId) -> Option<Remains> {
        self.groups.remove(&group).map(|group| group.remains())
    }

    /// Replaces the log of a replica that is not running by one that [`Snapshot::complete`] has described.
    /// [`Action::Installed`] follows.
    pub fn install(&mut self, group: GroupId, state: LogState) {
        assert!(!self.groups.contains_key(&group), "a replica is halted before its log is replaced");
        self.out.write(group, Op::Replace(state.clone().into()));
        self.installing.insert(group, (self.out.round.number, state));
    }

    /// Stops a replica, if it runs, and deletes its log. Actions already queued for it still come out.
    pub fn remove(&mut self, group: GroupId) {
        self.groups.remove(&group);
        self.installing.remove(&group);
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

    /// Has the disk do something to a log that is of no concern to Raft, such as store a checkpoint or seal a segment.
    pub fn write(&mut self, group: GroupId, op: Op) {
        assert!(self.groups.contains_key(&group), "only a running replica's log is changed");
        assert!(matches!(op, Op::Checkpoint(_) | Op::SegmentBytes(_) | Op::Seal | Op::Discard(_)));
        self.out.write(group, op);
    }

    /// Gives up the applied entries up to `index`, so that they may be compacted or discarded. Unless `hasty`, a leader
    /// keeps those that its live followers need for a while: ask again until the log's floor is there.
    pub fn raise_floor(&mut self, group: GroupId, index: u64, hasty: bool) {
        if let Some(group) = self.groups.get_mut(&group) {
            group.raise_floor(index, hasty, &self.peers, &mut self.out);
        }
    }

    /// Whenever this replica leads, it moves the group's membership toward `aim`.
    pub fn aim(&mut self, group: GroupId, aim: Aim) {
        if let Some(group) = self.groups.get_mut(&group) {
            group.aim = aim;
        }
    }

    /// Spares a group the messages that tell followers of each commit at once. It suits one that is read only on its leader, or
    /// after a [confirmation](Self::confirm).
    pub fn hush(&mut self, group: GroupId) {
        if let Some(group) = self.groups.get_mut(&group) {
            group.is_hushed = true;
        }
    }

    pub fn standing(&self, group: GroupId) -> Option<Standing> {
        self.groups.get(&group).map(|group| group.standing(&self.peers))
    }

    /// As of the last [`Action::Apply`], provided that all actions have been polled.
    pub fn snapshot(&self, group: GroupId) -> Option<Snapshot> {
        self.groups.get(&group).map(Group::snapshot)
    }

    pub fn remains(&self, group: GroupId) -> Option<Remains> {
        self.groups.get(&group).map(Group::remains)
    }

    /// A message for a group that has no replica here is dropped: it may be about to be created, or just removed.
    pub fn handle_message(&mut self, from: BrokerId, message: Message) -> Result<(), BadMessage> {
        self.peers.hear(from);
        let unfit = self.is_unfit();
        let Some(group) = self.groups.get_mut(&message.group) else { return Ok(()) };
        self.stirred.insert(message.group);
        group.step(from, message, unfit, &mut self.out)
    }

    /// The connection to `broker` is open; or it was lost and cannot be opened again. Silence alone is neither.
    pub fn handle_link(&mut self, broker: BrokerId, open: bool) {
        self.peers.set_down(broker, !open);
        self.for_each_group(|group, peers, _| group.handle_link(broker, peers));
    }

    /// Notes what `broker`'s own [`is_unfit`](Self::is_unfit) says.
    pub fn handle_unfit(&mut self, broker: BrokerId, unfit: bool) {
        self.peers.set_unfit(broker, unfit);
    }

    pub fn handle_written(&mut self) {
        let round = self.writing.take().expect("a write was asked for");
        let installed: Vec<_> = self.installing.extract_if(.., |_, (number, _)| *number <= round.number).collect();
        for (group, (_, state)) in installed {
            self.out.actions.push_back(Action::Installed { group });
            assert!(self.restore(group, &state, state.commit, Vec::new()), "snapshots are checked on the way in");
        }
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
            group.handle_read(read, entries);
        }
    }

    pub fn tick(&mut self) {
        let now = self.peers.tick();
        self.out.due |= now.is_multiple_of(LAZY_WRITE_TICKS) && !self.out.ops.is_empty();
        let (beat, has_many) = (now / HEARTBEAT_TICKS, self.groups.len() > GROUPS_MANY);
        self.for_each_group(|group, peers, out| {
            group.tick(peers);
            if now.is_multiple_of(HEARTBEAT_TICKS) && !(has_many && group.may_skip(beat)) {
                group.beat(out);
            }
        });
        if self.leaving.is_some() {
            self.leave();
        } else if self.write_ticks() >= STALLED_WRITE_TICKS {
            self.for_each_group(|group, peers, _| _ = group.abdicate(peers));
        } else if now.is_multiple_of(REBALANCE_TICKS) {
            self.for_each_group(|group, peers, _| group.rebalance(peers));
        }
    }

    /// Begins to hand every leadership to another broker, and takes no more.
    pub fn leave(&mut self) {
        let mut hopeful = false;
        self.for_each_group(|group, peers, _| hopeful |= group.abdicate(peers));
        self.leaving = Some(hopeful);
    }

    /// Whether this broker should be given nothing to lead: it is leaving, or its disk is slow.
    pub fn is_unfit(&self) -> bool {
        self.leaving.is_some() || self.write_ticks() >= SLOW_WRITE_TICKS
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
        self.writing = Some(Round { began: self.peers.now(), ..mem::replace(&mut self.out.round, next) });
        self.out.due = false;
        Some(Action::Write(mem::take(&mut self.out.ops)))
    }

    fn write_ticks(&self) -> u64 {
        self.writing.as_ref().map_or(0, |round| self.peers.now() - round.began)
    }

    fn stir(&mut self, id: GroupId) -> Option<&mut Group> {
        let group = self.groups.get_mut(&id)?;
        self.stirred.insert(id);
        Some(group)
    }

    fn for_each_group(&mut self, mut visit: impl FnMut(&mut Group, &Peers, &mut Output)) {
        for (&id, group) in &mut self.groups {
            visit(group, &self.peers, &mut self.out);
            if group.has_ready() {
                self.stirred.insert(id);
            }
        }
    }
}
