//! What every operation has to work with.

use std::{collections::HashMap, sync::Arc, time::Duration};

use cauce_proto::{Error, Reason, Result};
use cauce_record::limits::BATCH_DECOMPRESSED_BYTES_MAX;
use cauce_replication::{BrokerId, GroupId};
use cauce_storage::Reader;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::{
    budget::Budget,
    catalog::{Catalog, METADATA_GROUP},
    clock::Clock,
    modules::Modules,
    node::NodeHandle,
    peer::{Links, Peers},
};

/// How long a call waits for a leader, or for room, before it fails.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// The core that all listeners share. Its operations are in `ops`.
pub struct Broker {
    pub id: BrokerId,
    pub node: NodeHandle,
    pub peers: Peers,
    pub links: Arc<Links>,
    pub reader: Reader,
    pub clock: Arc<dyn Clock>,
    pub budget: Budget,
    pub modules: Modules,
    pub produce_room: Room,
    pub fetch_room: Room,
    /// For batches while they are decompressed.
    pub decoding_room: Room,
    /// Commands take turns, since each would end the session of the one before.
    pub control: tokio::sync::Mutex<()>,
    /// Who last answered for each group that has no replica here.
    pub leaders_seen: Mutex<HashMap<GroupId, BrokerId>>,
}

impl Broker {
    pub fn new(
        id: BrokerId,
        node: NodeHandle,
        peers: Peers,
        links: Arc<Links>,
        reader: Reader,
        clock: Arc<dyn Clock>,
        budget: Budget,
    ) -> Arc<Self> {
        Arc::new(Self {
            id,
            modules: Modules::new(&node, budget.guests),
            node,
            peers,
            links,
            reader,
            clock,
            budget,
            produce_room: Room::new(budget.produce),
            fetch_room: Room::new(budget.fetch),
            decoding_room: Room::new(budget.decoding),
            control: Default::default(),
            leaders_seen: Mutex::default(),
        })
    }

    /// The catalog as far as this broker has applied it.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.node.directory().catalog()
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

/// A share of the memory budget, handed out first come, first served.
pub struct Room {
    bytes: usize,
    free: Arc<Semaphore>,
}

impl Room {
    /// What any request costs beyond its bytes.
    const OVERHEAD_BYTES: usize = 1024;

    fn new(bytes: usize) -> Self {
        Self { bytes, free: Semaphore::new(bytes).into() }
    }

    pub async fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let permits = (bytes + Self::OVERHEAD_BYTES).min(self.bytes) as u32;
        match timeout(PATIENCE, self.free.clone().acquire_many_owned(permits)).await {
            Ok(Ok(room)) => Ok(room),
            _ => Err(Error::unavailable("the broker is overloaded: slow down and try again")),
        }
    }
}

/// Runs work that blocks, off the async workers.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(Error::unavailable("the broker is stopping")))
}
