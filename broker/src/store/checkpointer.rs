//! The thread that moves every Store's applied changes into RocksDB.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use anyhow::Result;

use super::Database;
use crate::node::Directory;

/// A key that changes many times within this reaches RocksDB once, and a parcel delivered within it never does.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
/// Bounds how much of a Store's log a restart replays.
const FLUSH_INTERVAL: Duration = Duration::from_secs(10);

pub struct Checkpointer {
    pub database: Arc<Database>,
    pub directory: Arc<Directory>,
    /// A message asks for a checkpoint now. Hanging up asks for a last one.
    pub nudges: Receiver<()>,
}

impl Checkpointer {
    pub fn run(self) -> Result<()> {
        let mut stored = BTreeSet::from_iter(self.database.groups()?);
        let mut unflushed_since = None;
        loop {
            let stopping = self.nudges.recv_timeout(CHECKPOINT_INTERVAL) == Err(RecvTimeoutError::Disconnected);
            let stores = self.directory.stores();
            let mut changed = false;
            // A Store leaves the directory only once its deletion has committed.
            for deleted in stored.extract_if(.., |group| !stores.contains_key(group)) {
                self.database.purge(deleted)?;
                changed = true;
            }
            for (group, store) in stores {
                changed |= store.checkpoint()?;
                stored.insert(group);
            }
            if changed {
                unflushed_since.get_or_insert_with(Instant::now);
            }
            if unflushed_since.take_if(|since| stopping || since.elapsed() >= FLUSH_INTERVAL).is_some() {
                self.database.flush()?;
            }
            if stopping {
                return Ok(());
            }
        }
    }
}
