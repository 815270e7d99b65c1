//! The replicated heart of a broker: its Raft host, and the state that each group's entries build.
//!
//! A [`Node`] does no I/O and reads no clock. The [`driver`] gives it threads, a disk and peers; a simulator can give it
//! others.

mod directory;
pub mod driver;
mod handle;
mod recovery;
mod replica;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Context;
use bytes::{Bytes, BytesMut};
use cauce_proto::{
    Error,
    internal::{BatchTags, Placement},
};
use cauce_replication::{Action, BrokerId, CatchUp, GroupId, Host, Member, Membership, Message};
use cauce_storage::Op;

pub use directory::{Directory, Progress, Published};
pub use handle::{NodeHandle, Pending, Reply};
use replica::{Machine, Replica};

use crate::{
    catalog::{Catalog, METADATA_GROUP, Role},
    store::{self, Database, Store},
};

/// How often partitions that have changed store their state, which bounds what a restart replays.
const CHECKPOINT_TICKS: u64 = 20;

/// Something to append to a group's log. The reply comes when it has been applied here.
pub enum Proposal {
    /// For a partition. Answered with the batch's offset.
    Batch(Draft),
    /// For a Store. Answered with the entry's index.
    Write { term: u64, kind: u8, payload: Bytes },
}

/// A validated batch, in memory of its own so that the leader can write its offset into it.
pub struct Draft {
    pub tags: BatchTags,
    pub bytes: BytesMut,
    pub count: u32,
    pub time_max: i64,
}

/// What a node needs done outside it.
pub enum Io {
    Send { to: BrokerId, message: Message },
    Write(Vec<(GroupId, Op)>),
    Read(CatchUp),
}

pub struct Node {
    id: BrokerId,
    incarnation: u64,
    pub host: Host,
    replicas: BTreeMap<GroupId, Replica>,
    catalog: Catalog,
    database: Arc<Database>,
    directory: Arc<Directory>,
    ticks: u64,
}

impl Node {
    pub fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }

    pub fn propose(&mut self, now: i64, group: GroupId, proposal: Proposal, reply: Reply) {
        match self.replicas.get_mut(&group) {
            Some(replica) => replica.propose(&mut self.host, now, proposal, reply),
            None => reply.send(Err(Error::not_leader(None))),
        }
    }

    /// Replies once this replica has applied all that the group's leader confirms to be committed now.
    pub fn confirm(&mut self, group: GroupId, reply: Reply) {
        match self.replicas.get_mut(&group) {
            Some(replica) => replica.confirm(&mut self.host, reply),
            None => reply.send(Err(Error::not_leader(None))),
        }
    }

    pub fn tick(&mut self) {
        self.ticks += 1;
        self.host.tick();
        for replica in self.replicas.values_mut() {
            replica.tick(&mut self.host);
            if self.ticks.is_multiple_of(CHECKPOINT_TICKS) {
                replica.checkpoint(&mut self.host);
            }
        }
    }

    /// Call it until it returns `None`, after any input or several. An error means that a committed entry makes no
    /// sense to this broker, which then must not go on.
    pub fn poll(&mut self) -> anyhow::Result<Option<Io>> {
        while let Some(action) = self.host.poll_action() {
            match action {
                Action::Send { to, message } => return Ok(Some(Io::Send { to, message })),
                Action::Write(ops) => return Ok(Some(Io::Write(ops))),
                Action::Read(read) => return Ok(Some(Io::Read(read))),
                Action::Apply { group, entries } => {
                    self.apply(group, &entries).with_context(|| format!("cannot apply the log of group {group}"))?;
                }
                Action::Lead { group, leadership } => self.visit(group, |replica| replica.lead(leadership)),
                Action::Confirmed { group, token } => self.visit(group, |replica| replica.confirmed(token)),
            }
        }
        Ok(None)
    }

    fn apply(&mut self, group: GroupId, entries: &[cauce_storage::Entry]) -> anyhow::Result<()> {
        let Some(replica) = self.replicas.get_mut(&group) else { return Ok(()) };
        let writes = replica.apply(entries, group == METADATA_GROUP)?;
        if !writes.is_empty() {
            self.catalog.apply(writes.into_iter().map(|write| (write.key, write.value)))?;
            self.reconcile();
        }
        // Only now, so that whoever hears of a commit finds its effects published.
        self.visit(group, Replica::answer);
        Ok(())
    }

    /// Makes this broker's replicas those that the catalog gives it, and publishes the catalog.
    fn reconcile(&mut self) {
        for (group, _) in self.replicas.extract_if(.., |&group, _| self.catalog.role(group).is_none()) {
            self.host.remove(group);
            self.directory.remove(group);
        }
        for role in self.catalog.roles() {
            let placement = role.placement();
            let here = placement
                .replicas
                .iter()
                .any(|replica| (replica.broker, replica.incarnation) == (self.id, self.incarnation));
            if !here || self.replicas.contains_key(&placement.group) {
                continue;
            }
            let (machine, segment_bytes) = match role {
                Role::Partition(topic, _) => (Machine::partition(Default::default()), topic.segment_bytes),
                _ => {
                    (Machine::Store(Store::empty(self.database.clone(), placement.group).into()), store::SEGMENT_BYTES)
                }
            };
            self.host.create(placement.group, membership(placement), segment_bytes);
            self.replicas.insert(placement.group, Replica::new(placement.group, machine, 0, &self.directory));
        }
        self.directory.catalog.send_replace(self.catalog.clone().into());
    }

    fn visit(&mut self, group: GroupId, visit: impl FnOnce(&mut Replica)) {
        self.replicas.get_mut(&group).map(visit);
    }
}

pub fn membership(placement: &Placement) -> Membership {
    Membership {
        voters: placement
            .replicas
            .iter()
            .map(|replica| Member { replica: replica.id, broker: replica.broker })
            .collect(),
    }
}
