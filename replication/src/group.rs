//! This broker's replica of one Raft group.

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;
use cauce_storage::{Entry, Envelope, LogState, Op};
use raft::{
    Config, INVALID_ID, ProgressState, RaftState, RawNode, StateRole,
    eraftpb::{self, ConfState, HardState, MessageType},
};

use crate::{
    APPEND_BYTES_MAX, Action, BadMessage, BrokerId, CatchUp, GroupId, Leadership, Member, Membership, Message,
    NotLeader,
    host::Output,
    message::{from_raft_entry, to_raft_entry},
    peers::Peers,
    tail::Tail,
};

/// The least silence after which a follower campaigns. A leader whose connection is refused is replaced at once.
const ELECTION_TICKS: usize = 40;
/// How much longer each replica waits than the one before it, so that votes seldom split and the preferred one wins.
const STAGGER_TICKS: usize = 4;
const APPENDS_IN_FLIGHT_MAX: usize = 256;
/// Lower for entries read from disk, which come as full messages and as fast as they are asked for.
const CATCH_UPS_IN_FLIGHT_MAX: usize = 4;
/// Leadership moves only to a follower this close, because proposals are refused until it has caught up.
const TRANSFER_LAG_MAX: u64 = 64;
/// How long they are refused at most.
const TRANSFER_TICKS_MAX: usize = 10;
/// How long a leader whose transfer came to nothing waits before it tries to rebalance again.
const REBALANCE_REST_TICKS: usize = 600;

pub(crate) struct Group {
    id: GroupId,
    node: RawNode<Tail>,
    membership: Membership,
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
    catching_up: BTreeSet<u64>,
    hurry: Option<Hurry>,
    /// How long ago this replica began to hand over the leadership that it still has.
    transfer_ticks: Option<usize>,
}

struct Held {
    round: u64,
    ready: u64,
    messages: Vec<eraftpb::Message>,
}

/// Campaigns without waiting out the election timeout, while the group is known to have no leader.
struct Hurry {
    term: u64,
    ticks: usize,
}

impl Group {
    /// `unapplied` holds all the log's entries after `state.commit`. `None` if `broker` is not a member.
    pub fn new(
        id: GroupId,
        broker: BrokerId,
        membership: Membership,
        state: &LogState,
        unapplied: Vec<Entry>,
        rng: &mut fastrand::Rng,
    ) -> Option<Self> {
        assert_eq!(state.commit + unapplied.len() as u64 + 1, state.index_next);
        let rank = membership.voters.iter().position(|member| member.broker == broker)?;
        let timeout = ELECTION_TICKS + rank * STAGGER_TICKS + rng.usize(..STAGGER_TICKS / 2);
        let config = Config {
            id: membership.voters[rank].replica,
            applied: state.commit,
            election_tick: ELECTION_TICKS,
            // A range of one value keeps Raft's own random numbers out of play.
            min_election_tick: timeout,
            max_election_tick: timeout + 1,
            // The host times heartbeats, so that those of all groups travel together.
            heartbeat_tick: ELECTION_TICKS - 1,
            pre_vote: true,
            check_quorum: true,
            max_size_per_msg: APPEND_BYTES_MAX as u64,
            max_inflight_msgs: APPENDS_IN_FLIGHT_MAX,
            ..Config::default()
        };
        let (term, vote) = (state.settings.term, state.settings.vote);
        let initial = RaftState::new(
            HardState { term, vote, commit: state.commit, ..Default::default() },
            ConfState::from((membership.voters.iter().map(|member| member.replica), [])),
        );
        let unapplied = unapplied.into_iter().map(to_raft_entry).collect();
        let tail = Tail::new(initial, state.settings.terms.clone(), state.commit, unapplied);
        Some(Self {
            id,
            node: RawNode::new(&config, tail, &slog::Logger::root(slog::Discard, slog::o!())).ok()?,
            membership,
            leadership: Leadership::default(),
            term_applied: 0,
            ballot: (term, vote),
            held: VecDeque::new(),
            confirmations: Vec::new(),
            catching_up: BTreeSet::new(),
            hurry: None,
            transfer_ticks: None,
        })
    }

    pub fn step(&mut self, sender: BrokerId, message: Message, leaving: bool) -> Result<(), BadMessage> {
        let raft = &self.node.raft;
        let index_last = raft.raft_log.last_index();
        let message = message.into_raft(index_last)?;
        let (from, kind) = (message.from, message.get_msg_type());
        if message.to != raft.id || from == raft.id || self.membership.broker_of(from) != Some(sender) {
            return Err(BadMessage("it is between replicas that these brokers do not have"));
        }
        let acknowledges = kind == MessageType::MsgAppendResponse && !message.reject && message.term == raft.term;
        if acknowledges && self.is_leader() && message.index > index_last {
            return Err(BadMessage("it acknowledges entries that were never sent"));
        }
        if leaving && kind == MessageType::MsgTimeoutNow {
            return Ok(());
        }
        self.node.step(message).map_err(|_| BadMessage("Raft refused it"))?;
        if let Some(progress) = self.node.raft.mut_prs().get_mut(from) {
            // A late rejection can move it back, and raft 0.7 would then probe below what is known to match.
            progress.next_idx = progress.next_idx.max(progress.matched + 1);
        }
        Ok(())
    }

    pub fn propose(&mut self, term: u64, envelope: Envelope, payload: Bytes) -> Result<u64, NotLeader> {
        let raft = &mut self.node.raft;
        if raft.state != StateRole::Leader || raft.term != term {
            return Err(NotLeader(self.membership.broker_of(raft.leader_id)));
        }
        let mut message = eraftpb::Message { msg_type: MessageType::MsgPropose, from: raft.id, ..Default::default() };
        message.entries.push(to_raft_entry(Entry { index: 0, term, envelope, payload }));
        match raft.step(message) {
            Ok(()) => Ok(raft.raft_log.last_index()),
            Err(_) => Err(NotLeader(raft.lead_transferee.and_then(|heir| self.membership.broker_of(heir)))),
        }
    }

    pub fn confirm(&mut self, token: u64) {
        self.node.read_index([self.node.raft.id, token].map(u64::to_le_bytes).concat());
    }

    pub fn tick(&mut self, heartbeat: bool, peers: &Peers) {
        self.node.tick();
        if heartbeat {
            self.node.ping();
        }
        self.transfer_ticks = self.transfer_ticks.filter(|_| self.is_leader()).map(|ticks| ticks + 1);
        if self.transfer_ticks == Some(TRANSFER_TICKS_MAX) {
            self.node.raft.abort_leader_transfer();
        }
        // The last messages of a dead leader may arrive after the news of its death.
        if self.node.raft.election_elapsed > 1 {
            self.forget_leader_if_down(peers);
        }
        self.campaign_if_due(peers);
    }

    /// A connection to `broker` has been lost or made.
    pub fn handle_link(&mut self, broker: BrokerId, peers: &Peers) {
        let Some(member) = self.membership.voters.iter().find(|member| member.broker == broker) else { return };
        if peers.is_down(broker) {
            self.node.report_unreachable(member.replica);
            self.forget_leader_if_down(peers);
        } else {
            self.hurry(peers);
        }
    }

    pub fn hurry(&mut self, peers: &Peers) {
        self.hurry = Some(Hurry { term: self.node.raft.term, ticks: 0 });
        self.campaign_if_due(peers);
    }

    /// Hands leadership to the first replica ahead of this one in the membership that is fit to take it.
    pub fn rebalance(&mut self, peers: &Peers) {
        let ahead = self.membership.voters.iter().take_while(|member| member.replica != self.node.raft.id);
        let heir = ahead.copied().find(|member| peers.is_settled(member.broker) && self.is_caught_up(member));
        self.transfer(heir.filter(|_| self.transfer_ticks.is_none_or(|ticks| ticks >= REBALANCE_REST_TICKS)));
    }

    /// Hands leadership to any replica that is fit to take it. Returns whether there is one to wait for.
    pub fn abdicate(&mut self, peers: &Peers) -> bool {
        let mut others = self.membership.voters.iter().copied().filter(|member| peers.can_lead(member.broker));
        let hopeful = self.is_leader() && others.clone().next().is_some();
        self.transfer(others.find(|member| self.is_caught_up(member)));
        hopeful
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
        while let Some(held) = self.held.pop_front_if(|held| held.round <= round) {
            self.release(held.ready, held.messages, out);
        }
    }

    /// The next read that a follower is waiting for, which is then taken to be under way.
    pub fn take_catch_up(&mut self) -> Option<CatchUp> {
        let (raft, index_end) = (&self.node.raft, self.node.store().index_first());
        let followers = self.membership.voters.iter().filter(|member| member.replica != raft.id && self.is_leader());
        let (follower, progress) = followers
            .filter(|member| !self.catching_up.contains(&member.replica))
            .filter_map(|member| Some((member.replica, raft.prs().get(member.replica)?)))
            .find(|(_, p)| p.next_idx < index_end && !p.is_paused() && p.ins.count() < CATCH_UPS_IN_FLIGHT_MAX)?;
        let index = progress.next_idx;
        self.catching_up.insert(follower);
        Some(CatchUp { group: self.id, index, index_end, follower })
    }

    pub fn handle_read(&mut self, follower: u64, entries: Vec<Entry>) {
        self.catching_up.remove(&follower);
        if !self.is_leader() {
            return;
        }
        if entries.is_empty() {
            // The read failed. A paused probe is tried again at the next heartbeat, not in a tight loop.
            let progress = self.node.raft.mut_prs().get_mut(follower).expect("members have progress");
            progress.become_probe();
            return progress.pause();
        }
        self.node.mut_store().lent = entries.into_iter().map(to_raft_entry).collect();
        self.node.raft.send_append(follower);
        self.node.mut_store().lent = Vec::new();
        // If that reached the tail, follow it up before more of the tail is applied and forgotten.
        self.node.raft.send_append(follower);
    }

    fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    fn is_caught_up(&self, member: &Member) -> bool {
        let raft = &self.node.raft;
        raft.prs().get(member.replica).is_some_and(|progress| {
            progress.state == ProgressState::Replicate && progress.matched + TRANSFER_LAG_MAX >= raft.raft_log.committed
        })
    }

    fn transfer(&mut self, heir: Option<Member>) {
        if let Some(heir) = heir.filter(|_| self.is_leader() && self.node.raft.lead_transferee.is_none()) {
            self.node.transfer_leader(heir.replica);
            self.transfer_ticks = Some(0);
        }
    }

    /// A follower that believes in its leader neither campaigns nor votes.
    fn forget_leader_if_down(&mut self, peers: &Peers) {
        if self.membership.broker_of(self.node.raft.leader_id).is_some_and(|leader| peers.is_down(leader)) {
            self.node.raft.leader_id = INVALID_ID;
            self.hurry(peers);
        }
    }

    /// Asks for pre-votes, which disturb nobody, once the replicas ahead of this one have had their turn.
    fn campaign_if_due(&mut self, peers: &Peers) {
        let raft = &self.node.raft;
        let Some(hurry) = &mut self.hurry else { return };
        if raft.leader_id != INVALID_ID || raft.term != hurry.term || hurry.ticks > ELECTION_TICKS {
            self.hurry = None;
            return;
        }
        hurry.ticks += 1;
        let ahead = self.membership.voters.iter().take_while(|member| member.replica != raft.id);
        let due = hurry.ticks > STAGGER_TICKS * ahead.filter(|member| !peers.is_down(member.broker)).count();
        if due && raft.state != StateRole::Candidate {
            self.node.campaign().expect("a voter may campaign");
        }
    }

    fn release(&mut self, ready: u64, messages: Vec<eraftpb::Message>, out: &mut Output) {
        self.node.on_persist_ready(ready);
        self.send(messages, out);
    }

    fn send(&self, messages: Vec<eraftpb::Message>, out: &mut Output) {
        for message in messages {
            let to = self.membership.broker_of(message.to).expect("Raft writes only to members");
            out.actions.push_back(Action::Send { to, message: Message::from_raft(self.id, message) });
        }
    }

    fn apply(&mut self, committed: &[eraftpb::Entry], out: &mut Output) {
        let Some(last) = committed.last() else { return };
        self.term_applied = last.term;
        self.node.advance_apply_to(last.index);
        self.node.mut_store().forget_up_to(last.index);
        out.write(self.id, Op::Commit(last.index));
        out.actions
            .push_back(Action::Apply { group: self.id, entries: committed.iter().map(from_raft_entry).collect() });
    }

    fn report(&mut self, out: &mut Output) {
        let raft = &self.node.raft;
        let leadership = Leadership {
            leader: self.membership.broker_of(raft.leader_id),
            term: (self.is_leader() && self.term_applied == raft.term).then_some(raft.term),
        };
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
