//! How a broker's one memory setting is shared out. Code, stacks and connections come on top.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use cauce_proto::{Error, Result};
use rustix::process::{Resource, getrlimit};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::broker::PATIENCE;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// RocksDB's block cache and write buffers.
    pub database: usize,
    /// The memories of all guests.
    pub guests: usize,
    /// Produced batches that have not committed yet.
    pub produce: usize,
    /// Entries waiting for the disk.
    pub unwritten: usize,
    /// Store changes waiting for RocksDB.
    pub write_back: usize,
    /// The values and timers that tasks have used lately.
    pub caches: usize,
    /// Appends waiting to be sent, to all peers together.
    pub peers: usize,
    /// Batches being read for consumers.
    pub fetch: usize,
    /// Batches being decompressed.
    pub decoding: usize,
    /// Batches being held to a schema.
    pub validation: usize,
    /// What has lately been read from the archive, and objects on their way there.
    pub archive: usize,
    pub uploads: usize,
    /// Outputs waiting for delivery.
    pub outboxes: usize,
    /// The keys of the partition that is being compacted.
    pub compaction: usize,
    /// Clients' messages, from their first bytes until they have been dealt with.
    pub requests: usize,
    /// Answers that clients have not read yet.
    pub replies: usize,
    /// What coordinators keep of Kafka's clients: their subscriptions, assignments and notes on offsets.
    pub rosters: usize,
    /// These two are counts: of clients' connections, and of their calls under way.
    pub connections: usize,
    pub calls: usize,
}

/// How the limit on open files is shared out. Running out would stop the broker, and again at every restart.
pub struct Files {
    pub connections: usize,
    /// How many Raft groups there is room for.
    pub groups: usize,
}

impl Files {
    const PER_GROUP: usize = 2;
    /// For peers, reads and RocksDB.
    const OTHER_MAX: usize = 1024;

    pub fn new(budget: &Budget) -> Self {
        let files = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize);
        let connections = budget.connections.min(files / 4);
        Self { connections, groups: (files - connections - Self::OTHER_MAX.min(files / 4)) / Self::PER_GROUP }
    }
}

impl Budget {
    /// With less, a share could not hold the largest thing that passes through it.
    pub const BYTES_MIN: u64 = 256 << 20;

    pub fn new(bytes: u64) -> Self {
        assert!(bytes >= Self::BYTES_MIN);
        let thirty_seconds = |count: usize| bytes as usize / 32 * count;
        Self {
            database: thirty_seconds(4),
            guests: thirty_seconds(8),
            produce: thirty_seconds(2),
            unwritten: thirty_seconds(2),
            write_back: thirty_seconds(3),
            caches: thirty_seconds(1),
            peers: thirty_seconds(4),
            fetch: thirty_seconds(1),
            decoding: thirty_seconds(2),
            validation: thirty_seconds(1),
            archive: thirty_seconds(1),
            uploads: thirty_seconds(1),
            outboxes: thirty_seconds(1),
            compaction: thirty_seconds(1),
            requests: thirty_seconds(1),
            replies: thirty_seconds(1),
            rosters: thirty_seconds(1) / 2,
            connections: bytes as usize >> 19,
            calls: bytes as usize >> 16,
        }
    }
}

/// A sum of bytes.
#[derive(Default)]
pub struct Gauge(AtomicUsize);

impl Gauge {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// Changes one of its terms.
    pub fn replace(&self, old: usize, new: usize) {
        self.0.fetch_add(new.wrapping_sub(old), Ordering::Relaxed);
    }
}

/// One holder's part of a share that nobody waits for: each says what it holds, and lets go when together they hold too much.
pub struct Allowance {
    all: Arc<Gauge>,
    bytes_max: usize,
    own: usize,
}

impl Allowance {
    pub fn new(all: Arc<Gauge>, bytes_max: usize) -> Self {
        Self { all, bytes_max, own: 0 }
    }

    /// Returns how much of the share is in use, where 1 is all of it.
    pub fn report(&mut self, bytes: usize) -> f64 {
        self.all.replace(std::mem::replace(&mut self.own, bytes), bytes);
        self.all.get() as f64 / self.bytes_max as f64
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.report(0);
    }
}

/// A share of the memory budget, handed out first come, first served.
#[derive(Clone)]
pub struct Room {
    bytes: usize,
    free: Arc<Semaphore>,
}

impl Room {
    /// What any request costs beyond its bytes.
    const OVERHEAD_BYTES: usize = 1024;

    pub fn new(bytes: usize) -> Self {
        Self { bytes, free: Semaphore::new(bytes).into() }
    }

    pub async fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let room = timeout(PATIENCE, self.free.clone().acquire_many_owned(self.permits(bytes))).await;
        room.ok().and_then(Result::ok).ok_or_else(overloaded)
    }

    pub fn try_take(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        self.free.clone().try_acquire_many_owned(self.permits(bytes)).map_err(|_| overloaded())
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.free, &other.free)
    }

    pub fn is_half_free(&self) -> bool {
        2 * self.free.available_permits() >= self.bytes
    }

    /// What is larger than the whole room takes all of it.
    fn permits(&self, bytes: usize) -> u32 {
        (bytes + Self::OVERHEAD_BYTES).min(self.bytes).min(u32::MAX as usize) as u32
    }
}

pub fn overloaded() -> Error {
    Error::unavailable("the broker is overloaded: slow down and try again")
}
