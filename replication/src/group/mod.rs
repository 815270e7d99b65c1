//! This broker's replica of one Raft group.

mod followers;
mod leadership;
mod members;

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;
use cauce_storage::{Entry, Envelope, LogState, Op};
use leadership::{ELECTION_TICKS, Hurry};
use raft::{
    Config, INVALID_ID, RaftState, RawNode, StateRole,
    eraftpb::{self, ConfState, HardState, MessageType},
};

use crate::{
    APPEND_BYTES_MAX, Action, Aim, BadMessage, BrokerId, GroupId, KIND_MEMBERSHIP, Leadership, Membership, Message,
    NotLeader, Position, Remains, ReplicaId, Snapshot, broker_of,
    host::Output,
    message::{from_raft_entry, to_raft_entry},
    tail::Tail,
};

const APPENDS_IN_FLIGHT_MAX: usize = 256;

pub(crate) struct Group {
    id: GroupId,
    node: RawNode<Tail>,
    /// As of the applied entries. It may lack this replica, once that has been removed.
    membership: Membership,
    /// The round that makes it durable, unless it was from the start.
    membership_round: Option<u64>,
    pub aim: Aim,
    /// Whether followers can wait for the next append or heartbeat to hear of a commit.
    pub is_hushed: bool,
    /// The last change of membership that this replica proposed.
    change: Position,
    /// As last reported.
    leadership: Leadership,
    term_applied: u64,
    /// The term and vote last given to the disk.
    ballot: (u64, u64),
    /// What must wait for a write, oldest first.
    held: VecDeque<Held>,
    /// Tokens that the leader has confirmed, each with the index that must be applied first.
    confirmations: Vec<(u64, u64)>,
    /// Followers for whom a read is under way.
    catching_up: BTreeSet<ReplicaId>,
    /// The tick since which followers have kept the floor from rising.
    floor_held_since: Option<u64>,
    /// Added to the election timeout.
    jitter_ticks: usize,
    hurry: Option<Hurry>,
    /// How long ago this replica began to hand over the leadership that it still has.
    transfer_ticks: Option<usize>,
}

struct Held {
    round: u64,
    ready: u64,
    messages: Vec<eraftpb::Message>,
}

impl Group {
    /// `entries` holds all those after `state.commit`. The owner has applied the log up to `applied`, which may be some
    /// of them. `None` if the stored membership makes no sense.
    pub fn new(
        id: GroupId,
        state: &LogState,
        applied: u64,
        mut entries: Vec<Entry>,
        rng: &mut fastrand::Rng,
        out: &mut Output,
    ) -> Option<Self> {
        assert!(state.commit <= applied && state.commit + entries.len() as u64 + 1 == state.index_next);
        let settings = &state.settings;
        let mut membership = Membership::parse(&settings.membership)?;
        let mut membership_round = None;
        if applied > state.commit {
            let skipped = entries.drain(..(applied - state.commit) as usize);
            membership = skipped.filter_map(|entry| Membership::of_entry(&entry)).next_back().unwrap_or(membership);
            out.write(id, Op::Membership(membership.to_bytes()));
            out.write(id, Op::Commit(applied));
            membership_round = Some(out.await_round(id));
        }
        // A change is proposed only once the one before it has committed. Campaigning two changes behind would be unsafe.
        let changes = entries.iter().rev().filter(|entry| entry.envelope.kind == KIND_MEMBERSHIP);
        let commit = changes.map(|entry| entry.index).nth(1).unwrap_or(applied);

        let config = Config {
            id: settings.replica,
            applied,
            election_tick: ELECTION_TICKS,
            // Each tick sets the timeout within this range, which keeps Raft's own random numbers out of play.
            max_election_tick: usize::MAX,
            // The host times heartbeats, so that those of all groups travel together.
            heartbeat_tick: ELECTION_TICKS - 1,
            pre_vote: true,
            check_quorum: true,
            // Raft would have each follower answer it. See `tell_commit`.
            skip_bcast_commit: true,
            max_size_per_msg: APPEND_BYTES_MAX as u64,
            max_inflight_msgs: APPENDS_IN_FLIGHT_MAX,
            ..Config::default()
        };
        let (term, vote) = (settings.term, settings.vote);
        let initial = RaftState::new(
            HardState { term, vote, commit, ..Default::default() },
            ConfState::from((membership.voters.clone(), membership.learners.clone())),
        );
        let unapplied = entries.into_iter().map(to_raft_entry).collect();
        let tail = Tail::new(initial, settings.terms.clone(), settings.floor, applied, unapplied);
        Some(Self {
            id,
            node: RawNode::new(&config, tail, &slog::Logger::root(slog::Discard, slog::o!())).ok()?,
            membership,
            membership_round,
            aim: Aim::default(),
            is_hushed: false,
            change: Position::default(),
            leadership: Leadership::default(),
            term_applied: 0,
            ballot: (term, vote),
            held: VecDeque::new(),
            confirmations: Vec::new(),
            catching_up: BTreeSet::new(),
            floor_held_since: None,
            jitter_ticks: leadership::jitter(rng),
            hurry: None,
            transfer_ticks: None,
        })
    }

    pub fn remains(&self) -> Remains {
        let raft = &self.node.raft;
        let last = Position { term: raft.raft_log.last_term(), index: raft.raft_log.last_index() };
        Remains { term: raft.term, vote: raft.vote, last }
    }

    pub fn snapshot(&self) -> Snapshot {
        let (tail, membership) = (self.node.store(), self.membership.clone());
        Snapshot { index: tail.index_first() - 1, floor: tail.floor(), terms: tail.terms_applied(), membership }
    }

    pub fn step(
        &mut self,
        sender: BrokerId,
        message: Message,
        unfit: bool,
        out: &mut Output,
    ) -> Result<(), BadMessage> {
        let (raft, &Message { from_floor, is_notice, .. }) = (&self.node.raft, &message);
        let (message, log) = (message.into_raft()?, &raft.raft_log);
        let (from, kind) = (message.from, message.get_msg_type());
        if broker_of(from) != sender || from == raft.id {
            return Err(BadMessage("it is from a replica that its sender cannot have"));
        }
        // The first may be for a replica that this broker once had.
        if message.to != raft.id || (kind == MessageType::MsgTimeoutNow && unfit) {
            return Ok(());
        }
        // Raft would pass it on under the asker's name, which only that broker may use. The asker will ask again.
        if kind == MessageType::MsgReadIndex && !self.is_leader() {
            return Ok(());
        }
        let acknowledges = kind == MessageType::MsgAppendResponse && !message.reject && message.term == raft.term;
        if acknowledges && self.is_leader() && message.index > log.last_index() {
            return Err(BadMessage("it acknowledges entries that were never sent"));
        }
        let is_outrun = match kind {
            MessageType::MsgAppend => {
                from_floor && message.index > log.committed && !log.match_term(message.index, message.log_term)
            }
            // It has lost entries that it acknowledged, which only a disk that breaks its word can cause.
            MessageType::MsgHeartbeat => message.commit > log.last_index(),
            _ => false,
        };
        if is_outrun && message.term >= raft.term {
            out.actions.push_back(Action::Outrun { group: self.id });
            return Ok(());
        }
        let unsent = raft.msgs.len();
        match self.node.step(message) {
            Ok(()) | Err(raft::Error::StepPeerNotFound) => {}
            Err(_) => return Err(BadMessage("Raft refused it")),
        }
        if is_notice {
            self.node.raft.msgs.truncate(unsent);
        }
        if let Some(progress) = self.node.raft.mut_prs().get_mut(from) {
            // A late rejection can move it back, and raft 0.7 would then probe below what is known to match.
            progress.next_idx = progress.next_idx.max(progress.matched + 1);
        }
        Ok(())
    }

    pub fn propose(&mut self, term: u64, envelope: Envelope, payload: Bytes) -> Result<u64, NotLeader> {
        if !self.is_leader() || self.node.raft.term != term {
            return Err(NotLeader(self.leader()));
        }
        let raft = &mut self.node.raft;
        if let Some(heir) = raft.lead_transferee {
            return Err(NotLeader(Some(broker_of(heir))));
        }
        let taken = raft.append_entry(&mut [to_raft_entry(Entry { index: 0, term, envelope, payload })]);
        assert!(taken, "Raft is given no limit on uncommitted entries");
        raft.bcast_append();
        Ok(raft.raft_log.last_index())
    }

    pub fn confirm(&mut self, token: u64) {
        self.node.read_index([self.node.raft.id, token].map(u64::to_le_bytes).concat());
    }

    /// On a leader, sends heartbeats and looks after its followers and members.
    pub fn beat(&mut self, out: &mut Output) {
        if self.is_leader() {
            self.node.ping();
            self.beckon(out);
            self.steer();
        }
    }

    pub fn has_ready(&self) -> bool {
        self.node.has_ready()
    }

    /// Turns what Raft has decided into actions and disk operations.
    pub fn advance(&mut self, out: &mut Output) {
        let mut ready = self.node.ready();
        self.send(ready.take_messages(), out);

        if let Some(state) = ready.hs().filter(|state| (state.term, state.vote) != self.ballot) {
            self.ballot = (state.term, state.vote);
            out.write(self.id, Op::Vote { term: state.term, vote: state.vote });
        }
        if !ready.entries().is_empty() {
            self.node.mut_store().append(ready.entries());
            out.write(self.id, Op::Append(ready.entries().iter().map(from_raft_entry).collect()));
            // Readers go to the leader, so the page cache is better spent on the logs that this broker leads.
            if !self.is_leader() {
                out.write(self.id, Op::Evict);
            }
        }
        for read in ready.take_read_states() {
            let token = read.request_ctx.last_chunk().copied().map(u64::from_le_bytes);
            self.confirmations
                .extend(token.filter(|token| out.tokens.contains(token)).map(|token| (token, read.index)));
        }

        // Even a message that needs no write of its own may vouch for an earlier one.
        let round = if ready.must_sync() { Some(out.await_round(self.id)) } else { self.held.back().map(|h| h.round) };
        let (number, messages) = (ready.number(), ready.take_persisted_messages());
        let committed = ready.take_committed_entries();
        self.node.advance_append_async(ready);
        match round {
            Some(round) => self.held.push_back(Held { round, ready: number, messages }),
            None => self.release(number, messages, out),
        }
        self.apply(&committed, out);
        self.report(out);
    }

    pub fn handle_written(&mut self, round: u64, out: &mut Output) {
        self.membership_round.take_if(|awaited| *awaited <= round);
        while let Some(held) = self.held.pop_front_if(|held| held.round <= round) {
            self.release(held.ready, held.messages, out);
        }
    }

    fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    fn leader(&self) -> Option<BrokerId> {
        Some(self.node.raft.leader_id).filter(|&leader| leader != INVALID_ID).map(broker_of)
    }

    fn release(&mut self, ready: u64, messages: Vec<eraftpb::Message>, out: &mut Output) {
        self.node.on_persist_ready(ready);
        self.send(messages, out);
    }

    fn send(&self, messages: Vec<eraftpb::Message>, out: &mut Output) {
        for message in messages {
            out.actions
                .push_back(Action::Send { to: broker_of(message.to), message: Message::from_raft(self.id, message) });
        }
    }

    fn apply(&mut self, committed: &[eraftpb::Entry], out: &mut Output) {
        let Some(last) = committed.last() else { return };
        let entries: Vec<_> = committed.iter().map(from_raft_entry).collect();
        // A follower that is being removed gets no further heartbeat.
        if !self.is_hushed || entries.iter().any(|entry| entry.envelope.kind == KIND_MEMBERSHIP) {
            self.tell_commit(Position { term: last.term, index: last.index }, out);
        }
        for entry in entries.iter().filter(|entry| entry.envelope.kind == KIND_MEMBERSHIP) {
            self.adopt(Membership::of_entry(entry).expect("memberships are checked on the way in"), out);
        }
        self.term_applied = last.term;
        self.node.advance_apply_to(last.index);
        self.node.mut_store().forget_up_to(last.index);
        out.write(self.id, Op::Commit(last.index));
        out.actions.push_back(Action::Apply { group: self.id, entries });
    }

    fn report(&mut self, out: &mut Output) {
        let raft = &self.node.raft;
        let term = (self.is_leader() && self.term_applied == raft.term).then_some(raft.term);
        let leader = self.leader();
        let leadership = Leadership { leader, term, epoch: leader.map_or(0, |_| raft.term) };
        if leadership != self.leadership {
            self.leadership = leadership;
            out.actions.push_back(Action::Lead { group: self.id, leadership });
        }
        let reached = self.confirmations.extract_if(.., |&mut (_, index)| index <= raft.raft_log.applied);
        if let Some((token, _)) = reached.max() {
            out.actions.push_back(Action::Confirmed { group: self.id, token });
        }
    }
}
