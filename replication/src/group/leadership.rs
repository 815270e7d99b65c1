//! When a replica campaigns, and when it hands over.

use raft::{INVALID_ID, StateRole};

use super::Group;
use crate::{BrokerId, ReplicaId, broker_of, peers::Peers};

/// The least silence after which a follower campaigns. A leader whose connection is refused is replaced at once.
pub(super) const ELECTION_TICKS: usize = 40;
/// How much longer each replica waits than the one before it, so that votes seldom split and the preferred one wins.
const STAGGER_TICKS: usize = 4;
/// How long proposals are refused at most while leadership moves.
const TRANSFER_TICKS_MAX: usize = 10;
/// How long a leader whose transfer came to nothing waits before it tries to rebalance again.
const REBALANCE_REST_TICKS: usize = 600;

/// Campaigns without waiting out the election timeout, while the group is known to have no leader.
pub(super) struct Hurry {
    term: u64,
    ticks: usize,
}

pub(super) fn jitter(rng: &mut fastrand::Rng) -> usize {
    rng.usize(..STAGGER_TICKS / 2)
}

impl Group {
    /// A connection to `broker` has been lost or made.
    pub fn handle_link(&mut self, broker: BrokerId, peers: &Peers) {
        let there: Vec<_> = self.membership.members().filter(|&member| broker_of(member) == broker).collect();
        if peers.is_down(broker) {
            there.into_iter().for_each(|member| self.node.report_unreachable(member));
            self.forget_leader_if_down(peers);
        } else if !there.is_empty() {
            self.hurry(peers);
        }
    }

    pub fn hurry(&mut self, peers: &Peers) {
        self.hurry = Some(Hurry { term: self.node.raft.term, ticks: 0 });
        self.campaign_if_due(peers);
    }

    /// Hands leadership to the first replica ahead of this one in the membership that is fit to take it.
    pub fn rebalance(&mut self, peers: &Peers) {
        let heir = self.ahead().find(|&voter| peers.is_settled(broker_of(voter)) && self.is_caught_up(voter));
        self.transfer(heir.filter(|_| self.transfer_ticks.is_none_or(|ticks| ticks >= REBALANCE_REST_TICKS)));
    }

    /// Hands leadership to any replica that is fit to take it. Returns whether there is one to wait for.
    pub fn abdicate(&mut self, peers: &Peers) -> bool {
        let mut others = self.membership.voters.iter().copied().filter(|&voter| peers.can_lead(broker_of(voter)));
        let hopeful = self.is_leader() && others.clone().next().is_some();
        self.transfer(others.find(|&voter| self.is_caught_up(voter)));
        hopeful
    }

    pub fn tick(&mut self, peers: &Peers) {
        let timeout = ELECTION_TICKS + self.ahead().count() * STAGGER_TICKS + self.jitter_ticks;
        self.node.raft.set_randomized_election_timeout(timeout);
        self.node.tick();
        self.transfer_ticks = self.transfer_ticks.filter(|_| self.is_leader()).map(|ticks| ticks + 1);
        if self.transfer_ticks == Some(TRANSFER_TICKS_MAX) {
            self.node.raft.abort_leader_transfer();
        }
        // The last messages of a dead leader may arrive after the news of its death.
        if self.node.raft.election_elapsed > 1 {
            self.forget_leader_if_down(peers);
        }
        // Raft never times out a replica that may not campaign, so it would go on naming a leader that has gone.
        if !self.node.raft.promotable() && self.node.raft.election_elapsed > timeout {
            self.node.raft.leader_id = INVALID_ID;
        }
        self.campaign_if_due(peers);
    }

    /// The voters that should lead rather than this replica.
    fn ahead(&self) -> impl Iterator<Item = ReplicaId> {
        self.membership.voters.iter().copied().take_while(|&voter| voter != self.node.raft.id)
    }

    fn transfer(&mut self, heir: Option<ReplicaId>) {
        if let Some(heir) = heir.filter(|_| self.is_leader() && self.node.raft.lead_transferee.is_none()) {
            self.node.transfer_leader(heir);
            self.transfer_ticks = Some(0);
        }
    }

    /// A follower that believes in its leader neither campaigns nor votes.
    fn forget_leader_if_down(&mut self, peers: &Peers) {
        if self.leader().is_some_and(|leader| peers.is_down(leader)) {
            self.node.raft.leader_id = INVALID_ID;
            self.hurry(peers);
        }
    }

    /// Asks for pre-votes, which disturb nobody, once the replicas ahead of this one have had their turn.
    fn campaign_if_due(&mut self, peers: &Peers) {
        let raft = &self.node.raft;
        let Some(Hurry { term, ticks }) = self.hurry.take() else { return };
        if raft.leader_id != INVALID_ID || raft.term != term || ticks > ELECTION_TICKS || !raft.promotable() {
            return;
        }
        self.hurry = Some(Hurry { term, ticks: ticks + 1 });
        let due = ticks >= STAGGER_TICKS * self.ahead().filter(|&voter| !peers.is_down(broker_of(voter))).count();
        if due && raft.state != StateRole::Candidate {
            self.node.campaign().expect("a voter may campaign");
        }
    }
}
