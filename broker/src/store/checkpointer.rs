//! Moves every Store's applied changes into the database.

use std::{
    sync::{
        Arc,
        atomic::Ordering,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use anyhow::Result;

use super::Database;
use crate::node::Directory;

/// A key that changes many times within this reaches RocksDB once, and a parcel delivered within it never does.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
/// Bounds how much of a Store's log is kept, and replayed by a restart.
const FLUSH_INTERVAL: Duration = Duration::from_secs(10);

/// There is one, and its calls block.
pub struct Checkpointer {
    database: Arc<Database>,
    directory: Arc<Directory>,
    is_flushed: bool,
}

impl Checkpointer {
    pub fn new(database: Arc<Database>, directory: Arc<Directory>) -> Self {
        // Recovery may have written to it.
        Self { database, directory, is_flushed: false }
    }

    /// A nudge asks for a checkpoint now. Hanging up asks for a last one.
    pub fn run(mut self, nudges: Receiver<()>) -> Result<()> {
        let mut flushed_at = Instant::now();
        loop {
            let stopping = nudges.recv_timeout(CHECKPOINT_INTERVAL) == Err(RecvTimeoutError::Disconnected);
            let flush = stopping || flushed_at.elapsed() >= FLUSH_INTERVAL;
            self.round(flush)?;
            if stopping {
                return Ok(());
            } else if flush {
                flushed_at = Instant::now();
            }
        }
    }

    pub fn round(&mut self, flush: bool) -> Result<()> {
        self.database.is_awaited.store(false, Ordering::Relaxed);
        // A Store leaves the directory before it is retired, so in this order none is written after it is erased.
        for generation in self.database.take_retired() {
            self.database.erase(generation)?;
            self.is_flushed = false;
        }
        let stores = self.directory.stores();
        for store in &stores {
            self.is_flushed &= !store.checkpoint()?;
        }
        if flush && !self.is_flushed {
            self.database.flush()?;
            stores.iter().for_each(|store| store.note_flush());
            self.is_flushed = true;
        }
        Ok(())
    }
}
