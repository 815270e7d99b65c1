//! Which replicas make up a group, and how it gets from one set of them to another.

use bytes::Bytes;
use cauce_storage::Entry;
use prost::Message;

use crate::BrokerId;

/// The kind of an entry whose payload is the group's next [`Membership`].
pub const KIND_MEMBERSHIP: u8 = 128;

/// Raft's name for a replica. A broker that loses its disk comes back under another.
pub type ReplicaId = u64;

/// The replica that was first placed on `broker` in this revision of a group's placement.
pub fn replica_id(revision: u32, broker: BrokerId) -> ReplicaId {
    u64::from(revision) << 32 | u64::from(broker)
}

/// An id names its broker, so that a replica can answer one that it has not heard of yet.
pub fn broker_of(replica: ReplicaId) -> BrokerId {
    replica as BrokerId
}

/// Kept in the journal with the group's vote.
#[derive(Clone, PartialEq, Message)]
pub struct Membership {
    /// In the order in which they should lead.
    #[prost(uint64, repeated, tag = "1")]
    pub voters: Vec<ReplicaId>,
    /// They get the log, and count for nothing.
    #[prost(uint64, repeated, tag = "2")]
    pub learners: Vec<ReplicaId>,
    /// Of the [`Aim`] that made it. A leader that knows only an older one must not act on that.
    #[prost(uint32, tag = "3")]
    pub revision: u32,
}

/// The voters that a group should have, in the order in which they should lead.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Aim {
    pub revision: u32,
    pub voters: Vec<ReplicaId>,
}

/// How one replica sees its group.
#[derive(Clone, PartialEq, Message)]
pub struct Standing {
    #[prost(message, required, tag = "1")]
    pub membership: Membership,
    /// Whether it would still have that membership after a crash.
    #[prost(bool, tag = "2")]
    pub is_durable: bool,
    /// On a leader, the members that are up and close to it, itself among them. Empty on any other replica.
    #[prost(uint64, repeated, tag = "3")]
    pub caught_up: Vec<ReplicaId>,
}

impl Membership {
    pub fn new(voters: Vec<ReplicaId>) -> Self {
        Self { voters, ..Self::default() }
    }

    pub fn members(&self) -> impl Iterator<Item = ReplicaId> + Clone {
        self.voters.iter().chain(&self.learners).copied()
    }

    pub fn has(&self, replica: ReplicaId) -> bool {
        self.members().any(|member| member == replica)
    }

    pub fn has_reached(&self, aim: &Aim) -> bool {
        (self.revision, &self.voters) == (aim.revision, &aim.voters) && self.learners.is_empty()
    }

    /// `None` for bytes that are no membership.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let membership = Self::decode(bytes).ok()?;
        let distinct: std::collections::BTreeSet<_> = membership.members().filter(|&member| member != 0).collect();
        (!membership.voters.is_empty() && distinct.len() == membership.members().count()).then_some(membership)
    }

    pub(crate) fn of_entry(entry: &Entry) -> Option<Self> {
        Self::parse(&entry.payload).filter(|_| entry.envelope.kind == KIND_MEMBERSHIP)
    }

    pub(crate) fn to_bytes(&self) -> Bytes {
        self.encode_to_vec().into()
    }

    /// The next membership on the way to `aim`, if a step can be taken now. It changes one voter at most, so that the two
    /// majorities overlap, and takes none away until every new one votes. `is_ready` says who is up and caught up.
    ///
    /// A voter whose broker has lost its disk goes first instead. Were it to stay while its successor votes, losing that
    /// disk again would cost the group its majority for good.
    pub(crate) fn toward(&self, aim: &Aim, leader: ReplicaId, is_ready: impl Fn(ReplicaId) -> bool) -> Option<Self> {
        if aim.revision < self.revision || aim.voters.is_empty() {
            return None;
        }
        let learners = aim.voters.iter().copied().filter(|replica| !self.voters.contains(replica)).collect();
        let mut next = Self { voters: self.voters.clone(), learners, revision: aim.revision };
        let can_commit =
            |voters: &[ReplicaId]| 2 * voters.iter().filter(|&&voter| is_ready(voter)).count() > voters.len();
        let unwanted = self.voters.iter().filter(|voter| **voter != leader && !aim.voters.contains(voter));
        let is_lost = |voter: &ReplicaId| next.learners.iter().any(|&learner| broker_of(learner) == broker_of(*voter));
        let mut candidates: Vec<Vec<_>> = Vec::new();
        if !unwanted.clone().any(is_lost) {
            for &learner in next.learners.iter().filter(|&&learner| self.has(learner) && is_ready(learner)) {
                candidates.push(self.voters.iter().copied().chain([learner]).collect());
            }
        }
        for unwanted in unwanted.filter(|voter| next.learners.is_empty() || is_lost(voter)) {
            candidates.push(self.voters.iter().copied().filter(|voter| voter != unwanted).collect());
        }
        next.voters = candidates.into_iter().find(|voters| can_commit(voters)).unwrap_or(next.voters);
        next.learners.retain(|learner| !next.voters.contains(learner));
        // A leader that is to go comes last, and so hands over to one who can remove it.
        next.voters.sort_by_key(|voter| aim.voters.iter().position(|wanted| wanted == voter).unwrap_or(usize::MAX));
        (next != *self).then_some(next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(voters: &[u64], aim: &[u64], leader: u64, down: &[u64]) -> Vec<(Vec<u64>, Vec<u64>)> {
        let aim = Aim { revision: 1, voters: aim.into() };
        let step = |last: &Membership| last.toward(&aim, leader, |replica| !down.contains(&replica));
        let all = std::iter::successors(Some(Membership::new(voters.into())), step);
        all.skip(1).map(|membership| (membership.voters, membership.learners)).collect()
    }

    #[test]
    fn a_replacement_learns_then_votes_and_only_then_is_the_old_one_removed() {
        let wanted = [(vec![1, 2, 3], vec![4]), (vec![4, 1, 2, 3], vec![]), (vec![4, 1, 2], vec![])];
        assert_eq!(steps(&[1, 2, 3], &[4, 1, 2], 1, &[3]), wanted);
        assert_eq!(steps(&[1, 2, 3], &[4, 1, 2], 1, &[4]), wanted[..1]);
    }

    #[test]
    fn a_voter_that_lost_its_disk_goes_before_its_successor_votes() {
        let successor = replica_id(1, 3);
        let wanted = [(vec![1, 2], vec![successor]), (vec![1, 2, successor], vec![])];
        assert_eq!(steps(&[1, 2, 3], &[1, 2, successor], 1, &[3]), wanted);
    }

    #[test]
    fn a_leader_never_removes_itself_or_its_majority() {
        assert_eq!(steps(&[1], &[2], 1, &[]), [(vec![1], vec![2]), (vec![2, 1], vec![])]);
        assert_eq!(steps(&[1, 2, 3], &[1, 2], 1, &[2]), [(vec![1, 2, 3], vec![])]);
    }

    #[test]
    fn an_older_aim_is_not_acted_on() {
        let membership = Membership { revision: 2, ..Membership::new(vec![1, 2]) };
        assert_eq!(membership.toward(&Aim { revision: 1, voters: vec![1, 3] }, 1, |_| true), None);
    }
}
