//! All that a broker takes from the world around it. The simulator supplies its own, and seeds `fastrand`.

use std::{path::PathBuf, sync::Arc, thread};

use anyhow::Result;
use cauce_proto::internal::BrokerRecord;
use cauce_replication::BrokerId;
use cauce_storage::Disk;

use crate::{
    Config, budget::Budget, clock::Clock, evidence::Vault, folder::Folder, guest::Compiler, objects::Objects,
    peer::Network, pki::Keyring, store::Engine,
};

pub struct Platform {
    pub id: BrokerId,
    pub cluster_id: String,
    /// The peers to ask while this broker has no metadata of its own.
    pub seeds: Vec<BrokerRecord>,
    /// The data folder.
    pub dir: PathBuf,
    pub disk: Arc<dyn Disk>,
    pub clock: Arc<dyn Clock>,
    pub network: Arc<dyn Network>,
    pub keyring: Arc<Keyring>,
    pub compiler: Arc<dyn Compiler>,
    pub archive: Arc<dyn Objects>,
    /// Present if it keeps evidence.
    pub vault: Option<Vault>,
    /// Opens or creates the database in a folder. It blocks.
    pub open_engine: Box<OpenEngine>,
    pub tuning: Tuning,
}

impl Platform {
    pub fn folder(&self) -> Folder<'_> {
        Folder { disk: &*self.disk, dir: &self.dir, cluster_id: &self.cluster_id, broker: self.id }
    }
}

type OpenEngine = dyn Fn(&std::path::Path) -> Result<Box<dyn Engine>> + Send + Sync;

/// Sizes and rates. The simulator shrinks them, so that short runs reach every path.
#[derive(Clone, Copy)]
pub struct Tuning {
    pub budget: Budget,
    pub cores: usize,
    pub disk_reserve: Option<u64>,
    /// In bytes a second, for all snapshots that this broker fetches.
    pub transfer_rate: u64,
    /// In bytes a second.
    pub scrub_rate: u64,
    /// Each of the journal's two files. Every segment written to is synced once per this many bytes of small appends.
    pub journal_bytes: u64,
    /// A Store's log is trimmed by whole segments.
    pub store_segment_bytes: u64,
    /// How much a snapshot, scrub or compaction reads at a time.
    pub chunk_bytes: usize,
    /// How many a cluster gets, once and for all.
    pub coordinators: usize,
}

impl Tuning {
    pub const JOURNAL_BYTES: u64 = 16 << 20;
    pub const STORE_SEGMENT_BYTES: u64 = 16 << 20;

    pub fn new(config: &Config) -> Self {
        Self {
            budget: Budget::new(config.memory.as_u64()),
            cores: thread::available_parallelism().map_or(1, usize::from),
            disk_reserve: config.disk_reserve.map(|size| size.as_u64()),
            transfer_rate: config.transfer_rate.as_u64(),
            scrub_rate: config.scrub_rate.as_u64(),
            journal_bytes: Self::JOURNAL_BYTES,
            store_segment_bytes: Self::STORE_SEGMENT_BYTES,
            chunk_bytes: 1 << 20,
            coordinators: 12,
        }
    }
}
