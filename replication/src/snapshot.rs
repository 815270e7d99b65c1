//! Starting a replica from another's committed state.
//!
//! Raft itself never sees a snapshot. The replica that needs one fetches it from any peer, and its group is then started
//! afresh on it, as after a restart. That is safe as long as it keeps its vote, and its log becomes no less up to date.

use cauce_storage::{LogState, Terms};
use prost::Message;

use crate::{Membership, ReplicaId};

/// An entry's place. The greater is the more up to date, in Raft's sense.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub term: u64,
    pub index: u64,
}

/// Raft's part of a replica's state, as of an applied entry.
#[derive(Clone, PartialEq, Message)]
pub struct Snapshot {
    #[prost(uint64, tag = "1")]
    pub index: u64,
    #[prost(uint64, tag = "2")]
    pub floor: u64,
    /// From `floor` to `index`.
    #[prost(message, required, tag = "3")]
    pub terms: Terms,
    #[prost(message, required, tag = "4")]
    pub membership: Membership,
}

impl Snapshot {
    pub fn position(&self) -> Position {
        Position { term: self.terms.at(self.index), index: self.index }
    }

    /// `None` for bytes that are no snapshot.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Self::decode(bytes).ok().filter(|snapshot| {
            let has_terms =
                [snapshot.floor, snapshot.index].iter().all(|&at| (at == 0) == (snapshot.terms.at(at) == 0));
            has_terms
                && snapshot.floor <= snapshot.index
                && Membership::parse(&snapshot.membership.to_bytes()).is_some()
        })
    }

    /// Fills in Raft's part of the state of a log that is to take the place of one that left `remains`.
    pub fn complete(&self, log: &mut LogState, replica: ReplicaId, remains: Remains) {
        let (settings, term) = (&mut log.settings, self.position().term);
        (settings.term, settings.vote) = if term > remains.term { (term, 0) } else { (remains.term, remains.vote) };
        (settings.replica, settings.membership) = (replica, self.membership.to_bytes());
        (settings.terms, settings.floor) = (self.terms.clone(), self.floor.max(settings.discarded));
        (settings.sealed, log.commit, log.index_next) = (self.index, self.index, self.index + 1);
    }
}

/// What a replica has promised, which holds whatever becomes of its data.
#[derive(Clone, Copy, Debug, Default)]
pub struct Remains {
    pub term: u64,
    pub vote: ReplicaId,
    pub last: Position,
}

impl Remains {
    pub fn of(log: &LogState) -> Self {
        let (settings, index) = (&log.settings, log.index_next - 1);
        Self { term: settings.term, vote: settings.vote, last: Position { term: settings.terms.at(index), index } }
    }
}
