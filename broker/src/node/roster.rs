//! Which replicas a node has: creating, halting, replacing and deleting them.

use cauce_replication::{GroupId, Membership, Position, Remains, ReplicaId, Snapshot};
use cauce_storage::{LogState, Op};

use super::{Cause, Machine, Need, Node, Replica};
use crate::{
    catalog::{Catalog, METADATA_GROUP, Role},
    placement,
    store::{Generation, Store},
};

/// A replica that is waiting for a snapshot. It neither votes nor counts until it has one.
pub(super) struct Halted {
    pub replica: ReplicaId,
    /// What it has promised, and the generation of its log, if it has ever had one.
    pub past: Option<(Remains, u64)>,
    /// Set while the journal is being told of it.
    pub installing: Option<Box<Copy>>,
}

/// A peer's snapshot, durable on this broker and not yet in use.
pub struct Copy {
    pub snapshot: Snapshot,
    /// All but Raft's part.
    pub log: LogState,
    pub machine: Machine,
    /// Its contents, if it is of the metadata.
    pub catalog: Option<Catalog>,
}

impl Node {
    /// Has a damaged log replaced, if it is still this generation.
    pub fn condemn(&mut self, group: GroupId, generation: u64) {
        if self.replicas.get(&group).is_some_and(|replica| replica.generation == generation) {
            self.want_snapshot(group, Cause::Damaged);
        }
    }

    /// Asks for a running replica to be replaced. It goes on meanwhile, since the peers may be no better off.
    pub(super) fn want_snapshot(&mut self, group: GroupId, cause: Cause) {
        let is_worse = self.directory.need(group).is_none_or(|need| need.cause == Cause::Outrun);
        if let Some(replica) = self.replicas.get(&group).filter(|_| is_worse) {
            self.directory.set_need(group, Some(Need { replica: replica.id, cause }));
        }
    }

    /// How up to date a snapshot must be to be worth fetching.
    pub fn position_wanted(&self, group: GroupId) -> Position {
        let is_outrun = self.directory.need(group).is_some_and(|need| need.cause == Cause::Outrun);
        let remains = match self.halted.get(&group) {
            Some(halted) => halted.past.map(|(remains, _)| remains),
            // A damaged one may be keeping up. It stops only once a peer has shown that it has a whole copy.
            None => self.host.remains(group).filter(|_| is_outrun),
        };
        remains.unwrap_or_default().last
    }

    /// Puts a snapshot in use, unless that would go back on an entry that the replica has acknowledged. Returns whether it
    /// did. If `may_stop`, the replica then stops all the same, so that the next snapshot is not outrun too.
    pub fn install(&mut self, group: GroupId, replica: ReplicaId, mut copy: Copy, may_stop: bool) -> bool {
        if self.directory.need(group).is_none_or(|need| need.replica != replica) {
            return false;
        }
        let suffices = |remains: Remains| copy.snapshot.position() >= remains.last;
        if may_stop || self.host.remains(group).is_some_and(suffices) {
            self.halt(group);
        }
        let Some(halted) = self.halted.get_mut(&group).filter(|halted| halted.installing.is_none()) else {
            return false;
        };
        let (remains, _) = halted.past.unwrap_or_default();
        if !suffices(remains) {
            return false;
        }
        copy.snapshot.complete(&mut copy.log, replica, remains);
        self.host.install(group, copy.log.clone());
        halted.installing = Some(copy.into());
        self.directory.set_need(group, None);
        true
    }

    pub(super) fn start_installed(&mut self, group: GroupId) {
        let Some(Halted { replica, past, installing: Some(copy) }) = self.halted.remove(&group) else { return };
        let Copy { log, machine, catalog, .. } = *copy;
        if let (Some((_, number)), Some(_)) = (past, machine.store()) {
            self.database.retire(Generation { group, number });
        }
        let started = Replica::new(group, replica, &log.settings, machine, log.commit, &self.directory);
        self.replicas.insert(group, started);
        match catalog {
            Some(catalog) => {
                self.catalog = catalog;
                self.reconcile();
            }
            None => {
                self.catalog.role(group).cloned().into_iter().for_each(|role| self.provide(&role));
                self.directory.catalog.send_modify(|_| ());
            }
        }
    }

    /// Makes this broker's replicas those that the catalog gives it, and publishes the catalog.
    pub(super) fn reconcile(&mut self) {
        let running = self.replicas.iter().map(|(&group, replica)| (group, replica.id));
        let held = running.chain(self.halted.iter().map(|(&group, halted)| (group, halted.replica)));
        let unwanted = |&(group, replica): &(GroupId, ReplicaId)| {
            group != METADATA_GROUP && self.catalog.role(group).and_then(|role| self.own_id(role)) != Some(replica)
        };
        for (group, _) in held.filter(unwanted).collect::<Vec<_>>() {
            self.delete(group);
        }
        let catalog = std::sync::Arc::new(self.catalog.clone());
        catalog.roles().for_each(|role| self.provide(role));
        self.directory.catalog.send_replace(catalog);
    }

    fn own_id(&self, role: &Role) -> Option<ReplicaId> {
        placement::held_by(role.placement(), self.id, self.incarnation).map(|replica| replica.id)
    }

    /// Sees to it that the group's replica exists and has its settings, if it belongs here.
    fn provide(&mut self, role: &Role) {
        let (placement, group) = (role.placement(), role.placement().group);
        let Some(id) = self.own_id(role).filter(|_| !self.halted.contains_key(&group)) else { return };
        let segment_bytes = role.segment_bytes(self.store_segment_bytes);
        if !self.replicas.contains_key(&group) {
            if !placement.founders.contains(&id) {
                self.halted.insert(group, Halted { replica: id, past: None, installing: None });
                return self.directory.set_need(group, Some(Need { replica: id, cause: Cause::New }));
            }
            let machine = match role {
                Role::Partition(..) => Machine::partition(Default::default()),
                _ => Machine::Store(Store::empty(self.database.clone(), Generation { group, number: 0 }).into()),
            };
            self.host.create(group, id, Membership::new(placement.founders.clone()), segment_bytes);
            let settings = cauce_storage::Settings { segment_bytes, ..Default::default() };
            self.replicas.insert(group, Replica::new(group, id, &settings, machine, 0, &self.directory));
        }
        self.host.aim(group, placement::aim(placement));
        if matches!(role, Role::Task(..)) {
            self.host.hush(group);
        }
        let replica = self.replicas.get_mut(&group).expect("it has just been provided");
        if std::mem::replace(&mut replica.segment_bytes, segment_bytes) != segment_bytes {
            self.host.write(group, Op::SegmentBytes(segment_bytes));
        }
    }

    fn halt(&mut self, group: GroupId) {
        let Some(replica) = self.replicas.remove(&group) else { return };
        self.directory.replica(group).and_then(|published| published.store).inspect(|store| store.refuse_captures());
        self.directory.remove(group);
        let past = self.host.halt(group).map(|remains| (remains, replica.generation));
        self.halted.insert(group, Halted { replica: replica.id, past, installing: None });
    }

    fn delete(&mut self, group: GroupId) {
        let may_be_store = self.directory.replica(group).is_none_or(|replica| replica.store.is_some());
        self.halt(group);
        let Halted { past, installing, .. } = self.halted.remove(&group).expect("it was running or halted");
        let generations =
            past.map(|(_, old)| old).into_iter().chain(installing.map(|copy| copy.log.settings.generation));
        generations.filter(|_| may_be_store).for_each(|number| self.database.retire(Generation { group, number }));
        self.host.remove(group);
        self.directory.set_need(group, None);
    }
}
