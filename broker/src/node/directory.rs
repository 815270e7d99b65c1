//! What a node lets the rest of the broker see without asking it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use cauce_proto::{Error, Result, v1::DiskState};
use cauce_replication::{BrokerId, GroupId, Leadership, ReplicaId};
use cauce_storage::Seek;
use parking_lot::RwLock;
use tokio::sync::watch;

use super::recent::Recent;
use crate::{catalog::Catalog, partition::Bounds, store::Store};

#[derive(Default)]
pub struct Directory {
    /// Published after the replicas that it gives this broker, and again whenever one of them is started afresh.
    pub catalog: watch::Sender<Arc<Catalog>>,
    /// The replicas that are waiting for a snapshot.
    pub needs: watch::Sender<BTreeMap<GroupId, Need>>,
    /// Where reads have failed, for the scrubber to look at.
    pub suspects: watch::Sender<BTreeMap<GroupId, Seek>>,
    /// The partitions that this broker leads whose archive is stalled or far behind.
    pub unarchived: RwLock<BTreeSet<GroupId>>,
    /// This broker's, and those of the peers that it has lately heard from.
    pub(super) disks: RwLock<BTreeMap<BrokerId, DiskState>>,
    replicas: RwLock<BTreeMap<GroupId, Published>>,
}

/// One local replica. Its channels close before it is removed or its log is replaced.
#[derive(Clone)]
pub struct Published {
    pub leadership: watch::Receiver<Leadership>,
    pub progress: watch::Receiver<Progress>,
    pub recent: Arc<Recent>,
    /// Absent for a partition.
    pub store: Option<Arc<Store>>,
    /// Of its log.
    pub generation: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// Entries up to here are committed, and in this broker's segments.
    pub applied: u64,
    /// As of those. All zeros for a Store.
    pub bounds: Bounds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    pub replica: ReplicaId,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    New,
    Outrun,
    Damaged,
}

impl Directory {
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    pub fn replica(&self, group: GroupId) -> Option<Published> {
        self.replicas.read().get(&group).cloned()
    }

    /// The local replica, unless it is known that another would answer better.
    pub fn sound_replica(&self, group: GroupId) -> Result<Published> {
        let is_outrun = self.need(group).is_some_and(|need| need.cause == Cause::Outrun);
        self.replica(group).filter(|_| !is_outrun).ok_or(Error::not_leader(None))
    }

    pub fn need(&self, group: GroupId) -> Option<Need> {
        self.needs.borrow().get(&group).copied()
    }

    /// `None` if the group has no replica here.
    pub fn leadership(&self, group: GroupId) -> Option<Leadership> {
        self.replicas.read().get(&group).map(|replica| *replica.leadership.borrow())
    }

    /// Whether there is a local replica whose bounds pass the test. A sweep of every group asks this first, as it copies nothing.
    pub fn has_bounds(&self, group: GroupId, test: impl FnOnce(&Bounds) -> bool) -> bool {
        self.replicas.read().get(&group).is_some_and(|replica| test(&replica.progress.borrow().bounds))
    }

    pub fn is_unarchived(&self, group: GroupId) -> bool {
        self.unarchived.read().contains(&group)
    }

    pub fn leaderless(&self) -> usize {
        self.replicas.read().values().filter(|replica| replica.leadership.borrow().leader.is_none()).count()
    }

    pub fn stores(&self) -> Vec<Arc<Store>> {
        self.replicas.read().values().filter_map(|replica| replica.store.clone()).collect()
    }

    /// The one of these brokers that has the least room, as far as is known.
    pub fn fullest(&self, brokers: impl IntoIterator<Item = BrokerId>) -> (DiskState, BrokerId) {
        let disks = self.disks.read();
        brokers.into_iter().filter_map(|broker| Some((*disks.get(&broker)?, broker))).max().unwrap_or_default()
    }

    /// Notes that a read failed, and gives the error to answer with. Callers then try another replica.
    pub fn suspect(&self, group: GroupId, seek: Seek, error: &cauce_storage::Error) -> Error {
        if self.suspects.send_if_modified(|suspects| suspects.insert(group, seek).is_none()) {
            tracing::error!(group, %error, "cannot read a log");
        }
        Error::internal("the broker cannot read its copy of the log; its own log says why")
    }

    pub(super) fn set_need(&self, group: GroupId, need: Option<Need>) {
        self.needs.send_if_modified(|needs| {
            let old = needs.remove(&group);
            needs.extend(need.map(|need| (group, need)));
            old != need
        });
    }

    pub(super) fn insert(&self, group: GroupId, replica: Published) {
        self.replicas.write().insert(group, replica);
    }

    pub(super) fn remove(&self, group: GroupId) {
        self.replicas.write().remove(&group);
    }
}

impl Published {
    /// Fails once the replica has been stopped, after which its log may be gone or another.
    pub fn progress(&self) -> Result<Progress> {
        let progress = *self.progress.borrow();
        self.progress.has_changed().map(|_| progress).map_err(|_| Error::not_leader(None))
    }
}

/// Reads on from "its replica".
impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::New => "is new",
            Self::Outrun => "has fallen behind the leader's log",
            Self::Damaged => "is damaged",
        })
    }
}
