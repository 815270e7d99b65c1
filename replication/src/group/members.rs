//! Changes of membership, one at a time. Each takes effect on a replica when it is applied there.

use cauce_storage::{Envelope, Op};
use raft::{
    INVALID_ID, StateRole,
    eraftpb::{ConfChange, ConfChangeType},
};

use super::Group;
use crate::{KIND_MEMBERSHIP, Membership, Position, Standing, broker_of, host::Output, peers::Peers};

impl Group {
    pub fn standing(&self, peers: &Peers) -> Standing {
        let is_ready = |&member: &u64| {
            member == self.node.raft.id || (peers.is_live(broker_of(member)) && self.is_caught_up(member))
        };
        Standing {
            membership: self.membership.clone(),
            is_durable: self.membership_round.is_none(),
            caught_up: self.membership.members().filter(is_ready).filter(|_| self.is_leader()).collect(),
        }
    }

    /// On a leader, proposes the next step toward the aim, once every earlier one has been applied.
    pub(super) fn steer(&mut self) {
        let raft = &self.node.raft;
        let is_pending = self.change.term == raft.term && self.change.index > raft.raft_log.applied;
        if self.term_applied != raft.term || is_pending || self.membership.has_reached(&self.aim) {
            return;
        }
        let is_active = |replica| raft.prs().get(replica).is_some_and(|progress| progress.recent_active);
        let is_ready = |replica| replica == raft.id || (is_active(replica) && self.is_caught_up(replica));
        let Some(next) = self.membership.toward(&self.aim, raft.id, is_ready) else { return };
        let (term, envelope) = (raft.term, Envelope { kind: KIND_MEMBERSHIP, ..Envelope::default() });
        if let Ok(index) = self.propose(term, envelope, next.to_bytes()) {
            self.change = Position { term, index };
        }
    }

    pub(super) fn adopt(&mut self, next: Membership, out: &mut Output) {
        let last = std::mem::replace(&mut self.membership, next.clone());
        let voters = next.voters.iter().filter(|voter| !last.voters.contains(voter));
        let learners = next.learners.iter().filter(|learner| !last.learners.contains(learner));
        let changes = (voters.map(|&voter| (ConfChangeType::AddNode, voter)))
            .chain(learners.map(|&learner| (ConfChangeType::AddLearnerNode, learner)))
            .chain(last.members().filter(|&member| !next.has(member)).map(|gone| (ConfChangeType::RemoveNode, gone)));
        for (change_type, node_id) in changes {
            let change = ConfChange { change_type, node_id, ..Default::default() };
            self.node.apply_conf_change(&change).expect("voters are added before any is taken away");
        }
        // It can be elected with its own removal in its log, and then commits that. Raft would go on leading, and panic.
        let raft = &mut self.node.raft;
        if !raft.promotable() && raft.state != StateRole::Follower {
            raft.become_follower(raft.term, INVALID_ID);
        }
        out.write(self.id, Op::Membership(next.to_bytes()));
        self.membership_round = Some(out.await_round(self.id));
    }
}
