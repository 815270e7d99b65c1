//! What every operation has to work with.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use cauce_proto::{Error, Reason, Result};
use cauce_record::limits::BATCH_DECOMPRESSED_BYTES_MAX;
use cauce_replication::{BrokerId, GroupId};
use cauce_storage::{Reader, Wound};
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    activity::Monitor,
    archive::Archive,
    budget::{Gauge, Room},
    catalog::{Catalog, METADATA_GROUP},
    ids::Ids,
    ledger::Mailboxes,
    metrics::Instruments,
    modules::Modules,
    node::{Directory, NodeHandle},
    platform::Platform,
    pools::blocking,
    quota::Meters,
    schemas::Schemas,
    security::{Pacing, Refusals},
    store::Database,
    upkeep::Loans,
};

/// How long a call waits for a leader, or for room, before it fails.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// The core that all listeners share. Its operations are in `ops`.
pub struct Broker {
    pub id: BrokerId,
    /// Of its data folder.
    pub incarnation: u64,
    pub platform: Arc<Platform>,
    pub node: NodeHandle,
    pub reader: Reader,
    pub database: Arc<Database>,
    pub modules: Modules,
    pub schemas: Arc<Schemas>,
    pub archive: Arc<Archive>,
    pub loans: Loans,
    pub mailboxes: Mailboxes,
    pub ids: Ids,
    pub meters: Meters,
    pub refusals: Refusals,
    pub pacing: Pacing,
    pub monitor: Monitor,
    pub instruments: Instruments,
    /// The size of all outboxes here.
    pub outboxes: Gauge,
    pub produce_room: Room,
    pub fetch_room: Room,
    /// For batches while they are decompressed.
    pub decoding_room: Room,
    /// For batches while they are held to a schema.
    pub validation_room: Room,
    /// For the records that members have rejected, on their way to a coordinator.
    pub rejection_room: Room,
    pub roster_room: Room,
    /// Commands take turns, since each would end the session of the one before.
    pub control: tokio::sync::Mutex<()>,
    /// Samples of keys and verifications of evidence take turns, since each may hold much.
    pub sampling: tokio::sync::Mutex<()>,
    /// So do the schemas that callers want checked, and backups.
    pub examinations: Arc<Semaphore>,
    pub backups: Arc<Semaphore>,
    /// Who last answered for each group that has no replica here.
    pub leaders_seen: Mutex<BTreeMap<GroupId, BrokerId>>,
    /// How often damage has been repaired since the start.
    pub repairs: AtomicU64,
    /// The first damage found in each log that no peer could mend when last asked.
    pub wounds: Mutex<BTreeMap<GroupId, Arc<Wound>>>,
}

impl Broker {
    pub fn new(
        platform: Arc<Platform>,
        incarnation: u64,
        node: NodeHandle,
        reader: Reader,
        database: Arc<Database>,
    ) -> Self {
        let budget = platform.tuning.budget;
        Self {
            id: platform.id,
            incarnation,
            modules: Modules::new(node.directory().clone(), platform.compiler.clone()),
            schemas: Arc::default(),
            archive: Archive::new(&platform).into(),
            platform,
            node,
            reader,
            database,
            loans: Loans::default(),
            mailboxes: Mailboxes::default(),
            ids: Ids::default(),
            meters: Meters::default(),
            refusals: Refusals::default(),
            pacing: Pacing::default(),
            monitor: Monitor::default(),
            instruments: Instruments::new(),
            outboxes: Gauge::default(),
            produce_room: Room::new(budget.produce),
            fetch_room: Room::new(budget.fetch),
            decoding_room: Room::new(budget.decoding),
            validation_room: Room::new(budget.validation),
            rejection_room: Room::new(budget.fetch / 2),
            roster_room: Room::new(budget.rosters),
            control: Default::default(),
            sampling: Default::default(),
            examinations: Semaphore::new(1).into(),
            backups: Semaphore::new(1).into(),
            leaders_seen: Mutex::default(),
            repairs: 0.into(),
            wounds: Mutex::default(),
        }
    }

    pub fn directory(&self) -> &Arc<Directory> {
        self.node.directory()
    }

    pub fn leads(&self, group: GroupId) -> bool {
        self.directory().leadership(group).is_some_and(|leadership| leadership.term.is_some())
    }

    /// The catalog as far as this broker has applied it.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.directory().catalog()
    }

    /// The catalog with every change that was acknowledged before this call, by any broker.
    pub async fn catalog_confirmed(&self) -> Result<Arc<Catalog>> {
        match timeout(PATIENCE, self.node.confirm(METADATA_GROUP)).await {
            Ok(Ok(())) => Ok(self.catalog()),
            _ => {
                Err(Error::unavailable("the cluster's metadata has no leader: check that a majority of brokers is up"))
            }
        }
    }

    /// Runs work that decompresses one batch at a time.
    pub async fn decoding<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let room = self.decoding_room.take(BATCH_DECOMPRESSED_BYTES_MAX).await?;
        blocking(move || {
            let _room = room;
            work()
        })
        .await
    }

    /// Finds something in the local catalog. Only a miss costs a round trip, since the thing may be new.
    pub async fn look_up<T>(&self, find: impl Fn(&Catalog) -> Result<T>) -> Result<T> {
        match find(&self.catalog()) {
            Err(error) if error.reason() == Reason::NotFound => find(&*self.catalog_confirmed().await?),
            found => found,
        }
    }
}
