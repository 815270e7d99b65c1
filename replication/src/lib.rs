//! Many Raft groups in one loop.
//!
//! A [`Host`] has no thread, socket, disk or clock. Its owner feeds it messages, ticks and completed I/O, and carries
//! out the [`Action`]s that it asks for. Given one seed and the same inputs, it does the same things.

mod action;
mod group;
mod host;
mod membership;
mod message;
mod notices;
mod peers;
mod snapshot;
mod tail;

use std::time::Duration;

pub use action::{Action, CatchUp, Leadership};
pub use host::{Host, NotLeader};
pub use membership::{Aim, KIND_MEMBERSHIP, Membership, ReplicaId, Standing, broker_of, replica_id};
pub use message::{BadMessage, Message};
pub use notices::Notices;
pub use snapshot::{Position, Remains, Snapshot};

/// A group's id is also its log's.
pub type GroupId = cauce_storage::LogId;
pub type BrokerId = u32;

/// How often to call [`Host::tick`].
pub const TICK: Duration = Duration::from_millis(50);

/// A message holds entries up to this size, or a single larger one.
pub const APPEND_BYTES_MAX: usize = 1 << 20;
