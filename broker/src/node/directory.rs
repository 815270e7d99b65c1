//! What a node lets the rest of the broker see without asking it.

use std::{collections::BTreeMap, sync::Arc};

use cauce_replication::{GroupId, Leadership};
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::{catalog::Catalog, store::Store};

#[derive(Default)]
pub struct Directory {
    /// Published after the replicas that it gives this broker.
    pub catalog: watch::Sender<Arc<Catalog>>,
    replicas: RwLock<BTreeMap<GroupId, Published>>,
}

/// One local replica. Its channels close when it is removed.
#[derive(Clone)]
pub struct Published {
    pub leadership: watch::Receiver<Leadership>,
    pub progress: watch::Receiver<Progress>,
    /// Absent for a partition.
    pub store: Option<Arc<Store>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// Entries up to here are committed, and in this broker's segments.
    pub applied: u64,
    /// The offset after the last record among them.
    pub end: u64,
}

impl Directory {
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    pub fn replica(&self, group: GroupId) -> Option<Published> {
        self.replicas.read().get(&group).cloned()
    }

    /// `None` if the group has no replica here.
    pub fn leadership(&self, group: GroupId) -> Option<Leadership> {
        self.replicas.read().get(&group).map(|replica| *replica.leadership.borrow())
    }

    pub fn leaderless(&self) -> usize {
        self.replicas.read().values().filter(|replica| replica.leadership.borrow().leader.is_none()).count()
    }

    pub fn stores(&self) -> BTreeMap<GroupId, Arc<Store>> {
        self.replicas.read().iter().filter_map(|(&group, replica)| Some((group, replica.store.clone()?))).collect()
    }

    pub(super) fn insert(&self, group: GroupId, replica: Published) {
        self.replicas.write().insert(group, replica);
    }

    pub(super) fn remove(&self, group: GroupId) {
        self.replicas.write().remove(&group);
    }
}
