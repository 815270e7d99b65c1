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
use crate::{node::Directory, pools::staggered};

const CONDENSE_INTERVAL: Duration = Duration::from_secs(1);
/// Bounds how much of a Store's log is kept, and replayed by a restart. While memory lasts, a key that changes many times within
/// this reaches RocksDB once.
const FLUSH_INTERVAL: Duration = Duration::from_secs(10);

/// How far a round takes the changes, at least.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Memory,
    Database,
    Disk,
}

/// There is one, and its calls block.
pub struct Checkpointer {
    database: Arc<Database>,
    directory: Arc<Directory>,
    /// Changes that come to more than this once they are merged leave memory.
    kept_bytes_max: usize,
    is_flushed: bool,
}

impl Checkpointer {
    pub fn new(database: Arc<Database>, directory: Arc<Directory>, kept_bytes_max: usize) -> Self {
        // Recovery may have written to it.
        Self { database, directory, kept_bytes_max, is_flushed: false }
    }

    /// A nudge asks for a round now. Hanging up asks for a last one.
    pub fn run(mut self, nudges: Receiver<()>) -> Result<()> {
        let mut flush_at = Instant::now() + staggered(FLUSH_INTERVAL);
        loop {
            let stopping = nudges.recv_timeout(staggered(CONDENSE_INTERVAL)) == Err(RecvTimeoutError::Disconnected);
            let flush = stopping || flush_at <= Instant::now();
            self.round(if flush { Depth::Disk } else { Depth::Memory })?;
            if stopping {
                return Ok(());
            } else if flush {
                flush_at = Instant::now() + staggered(FLUSH_INTERVAL);
            }
        }
    }

    pub fn round(&mut self, mut depth: Depth) -> Result<()> {
        let is_awaited = self.database.is_awaited.swap(false, Ordering::Relaxed);
        // A Store leaves the directory before it is retired, so in this order none is written after it is erased.
        for generation in self.database.take_retired() {
            self.database.erase(generation)?;
            self.is_flushed = false;
        }
        let stores = self.directory.stores();
        stores.iter().for_each(|store| store.condense());
        if depth == Depth::Memory && (is_awaited || self.database.backlog() > self.kept_bytes_max) {
            depth = Depth::Database;
        }
        for store in stores.iter().filter(|_| depth != Depth::Memory) {
            self.is_flushed &= !store.checkpoint()?;
        }
        self.is_flushed &= !self.database.has_imports.swap(false, Ordering::Acquire);
        if depth == Depth::Disk && !self.is_flushed {
            self.database.flush()?;
            stores.iter().for_each(|store| store.note_flush());
            self.is_flushed = true;
        }
        Ok(())
    }
}
