//! What a host asks of its owner.

use cauce_storage::{Entry, Op};

use crate::{BrokerId, GroupId, Message};

/// Carry these out in the order given.
#[derive(Debug)]
pub enum Action {
    /// The message may be lost, delayed or repeated.
    Send { to: BrokerId, message: Message },
    /// Make these durable, then call [`Host::handle_written`](crate::Host::handle_written). No other write is asked for
    /// until then, so all that piles up meanwhile shares the next sync.
    Write(Vec<(GroupId, Op)>),
    /// Read entries for a follower, then call [`Host::handle_read`](crate::Host::handle_read).
    Read(CatchUp),
    /// These entries are committed, and on this broker's disk.
    Apply { group: GroupId, entries: Vec<Entry> },
    /// Who leads the group has changed.
    Lead { group: GroupId, leadership: Leadership },
    /// All that was committed when this token, or an earlier one, was issued has now been applied here.
    Confirmed { group: GroupId, token: u64 },
    /// The leader no longer has the entries that this replica lacks. It is said again until a snapshot is installed.
    Outrun { group: GroupId },
    /// The snapshot given to [`Host::install`](crate::Host::install) is durable, and the replica runs on it from now on.
    Installed { group: GroupId },
}

/// Asks for entries from `index` on, up to [`APPEND_BYTES_MAX`](crate::APPEND_BYTES_MAX), and none from `index_end` on.
#[derive(Clone, Copy, Debug)]
pub struct CatchUp {
    pub group: GroupId,
    pub index: u64,
    pub index_end: u64,
    pub(crate) follower: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Leadership {
    pub leader: Option<BrokerId>,
    /// The term in which this broker may propose. It is set only once the broker has applied its own term's first
    /// entry, and so every entry of its predecessors.
    pub term: Option<u64>,
    /// The leader's term, on every replica that knows the leader. Otherwise 0.
    pub epoch: u64,
}
