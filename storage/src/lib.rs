//! Segmented, checksummed logs that share one journal, so that one sync makes a write to any number of them durable.
//!
//! [`Storage`] is the single writer and [`Reader`] serves any thread. Both block. All I/O goes through a [`Disk`].

mod disk;
mod draft;
mod entry;
mod error;
mod index;
mod journal;
mod log;
mod preamble;
mod reader;
mod scrub;
mod segment;
mod shelf;
mod sim;
mod state;
mod storage;

pub use disk::{Access, Disk, DiskFile, OsDisk, Space};
pub use draft::{LogDraft, Rewrite};
pub use entry::{ENTRY_BYTES_MAX, Entry, Envelope};
pub use error::{Error, Result};
pub use index::{INDEX_SHARE, Seek};
pub use reader::Reader;
pub use scrub::{Scrubbed, Wound};
pub use shelf::Extent;
pub use sim::SimDisk;
pub use state::{Checkpoint, LogId, LogState, Settings, Terms};
pub use storage::{Op, Storage};
