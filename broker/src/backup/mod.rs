//! Copies a running cluster as it was at one cut, and makes a new cluster of such a copy.
//!
//! A copy is each Raft group's snapshot, lent as if to a new replica. Those cannot all be of one instant. What matters is that no
//! partition has an output which its task has not committed, and that none lacks an output which its task has seen delivered, or an
//! input which it has read. So ledgers deliver nothing new while first the Stores and then the partitions are pinned.

mod cut;
mod frames;
pub mod restore;

pub use cut::Cut;

/// Of the frames.
const VERSION: u32 = 1;
