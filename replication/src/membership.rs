//! Which replicas make up a group.

use prost::Message;

use crate::BrokerId;

/// Kept in the journal with the group's vote.
#[derive(Clone, PartialEq, Message)]
pub struct Membership {
    /// In the order in which they should lead.
    #[prost(message, repeated, tag = "1")]
    pub voters: Vec<Member>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Member {
    /// Raft's name for the replica. It is not the broker's id: a broker that loses its disk must come back as another.
    #[prost(uint64, tag = "1")]
    pub replica: u64,
    #[prost(uint32, tag = "2")]
    pub broker: BrokerId,
}

impl Membership {
    pub(crate) fn broker_of(&self, replica: u64) -> Option<BrokerId> {
        self.voters.iter().find(|member| member.replica == replica).map(|member| member.broker)
    }
}
