//! Which replicas a group should have, and which it may still have on its way there.

use cauce_proto::internal::{BrokerRecord, Placement, Replica};
use cauce_replication::{Aim, BrokerId, GroupId, replica_id};

/// A new group on these brokers, the preferred leader first.
pub fn found<'a>(group: GroupId, brokers: impl IntoIterator<Item = &'a BrokerRecord>) -> Placement {
    let replicas: Vec<_> = brokers.into_iter().map(|broker| replica(0, broker)).collect();
    Placement { group, founders: replicas.iter().map(|replica| replica.id).collect(), replicas, ..Placement::default() }
}

/// Sets a group moving to these brokers' present data folders, unless it is there. Returns whether that is a change.
pub fn redirect<'a>(placement: &mut Placement, brokers: impl IntoIterator<Item = &'a BrokerRecord>) -> bool {
    let revision = placement.revision + 1;
    let kept_or_new = |broker: &BrokerRecord| {
        held_by(placement, broker.id, broker.incarnation).copied().unwrap_or_else(|| replica(revision, broker))
    };
    let replicas: Vec<_> = brokers.into_iter().map(kept_or_new).collect();
    if replicas == placement.replicas {
        return false;
    }
    placement.leaving = all(placement).filter(|old| !replicas.contains(old)).copied().collect();
    (placement.replicas, placement.revision, placement.moving) = (replicas, revision, true);
    true
}

/// Whether a broker takes its share of replicas.
pub fn is_open(broker: &BrokerRecord) -> bool {
    broker.incarnation != 0 && !broker.draining
}

pub fn aim(placement: &Placement) -> Aim {
    Aim { revision: placement.revision, voters: placement.replicas.iter().map(|replica| replica.id).collect() }
}

/// The brokers that should keep it, the preferred leader first.
pub fn brokers(placement: &Placement) -> Vec<BrokerId> {
    placement.replicas.iter().map(|replica| replica.broker).collect()
}

/// Those that are leaving too.
pub fn all(placement: &Placement) -> impl Iterator<Item = &Replica> + Clone {
    placement.replicas.iter().chain(&placement.leaving)
}

/// The replica that belongs in one data folder.
pub fn held_by(placement: &Placement, broker: BrokerId, incarnation: u64) -> Option<&Replica> {
    all(placement).find(|replica| (replica.broker, replica.incarnation) == (broker, incarnation))
}

fn replica(revision: u32, broker: &BrokerRecord) -> Replica {
    Replica { id: replica_id(revision, broker.id), broker: broker.id, incarnation: broker.incarnation }
}
