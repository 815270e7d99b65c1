//! Builds a node from what is on disk. Every call blocks.
//!
//! | Found | Done |
//! |---|---|
//! | state that is behind its log, or lost while the log is whole | the log is replayed |
//! | state that is behind what its log still has | halted until a peer's snapshot replaces both |
//! | a damaged segment, or damage among the entries to replay | likewise |
//! | a log that the metadata no longer places here | deleted |
//! | state that no log refers to | deleted |

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, ensure};
use cauce_proto::internal::PartitionState;
use cauce_replication::{BrokerId, GroupId, Host, Remains};
use cauce_storage::{Entry, LogState, Seek, Storage};
use prost::Message;

use super::{Cause, Directory, Halted, Machine, Need, Node, Replica};
use crate::{
    catalog::{Catalog, METADATA_GROUP, Role},
    partition::Partition,
    store::{Database, Generation, Store},
};

const READ_BYTES: usize = 4 << 20;

/// A replica's machine, as of all that its log knows to be committed.
pub struct Replayed {
    machine: Machine,
    applied: u64,
    /// Those after the log's own commit index.
    entries: Vec<Entry>,
}

/// Why a replica cannot be rebuilt from this broker's disk.
pub type Damage = String;

impl Node {
    pub fn recover(
        id: BrokerId,
        incarnation: u64,
        storage: &Storage,
        database: Arc<Database>,
        metadata: Replayed,
        store_segment_bytes: u64,
    ) -> Result<Self> {
        let mut node = Self {
            id,
            incarnation,
            host: Host::new(fastrand::u64(..)),
            replicas: BTreeMap::new(),
            halted: BTreeMap::new(),
            catalog: Catalog::load(metadata.machine.store().expect("the metadata is a Store"))?,
            database,
            directory: Arc::new(Directory::default()),
            store_segment_bytes,
            disk: Default::default(),
            heard: BTreeMap::new(),
            ticks: 0,
            elections: 0,
        };
        let (logs, mut metadata) = (BTreeMap::from_iter(storage.logs()), Some(metadata));
        for generation in node.database.generations()? {
            if logs.get(&generation.group).is_none_or(|log| log.settings.generation != generation.number) {
                node.database.retire(generation);
            }
        }
        for (group, log) in logs {
            // The commit that creates a log is journalled no later than the log, so it cannot be merely unknown.
            ensure!(group < node.catalog.cluster.id_next, "log {group} is newer than the metadata");
            let replayed = match node.catalog.role(group) {
                _ if group == METADATA_GROUP => Ok(metadata.take().expect("there is one such log")),
                Some(role) => replay(group, matches!(role, Role::Partition(..)), log, storage, &node.database)
                    .with_context(|| format!("cannot recover {role}"))?,
                None => Err(Damage::new()),
            };
            node.start(group, log, replayed)?;
        }
        node.reconcile();
        Ok(node)
    }

    fn start(&mut self, group: GroupId, log: &LogState, replayed: Result<Replayed, Damage>) -> Result<()> {
        let replica = log.settings.replica;
        match replayed {
            Ok(Replayed { machine, applied, entries }) => {
                ensure!(self.host.restore(group, log, applied, entries), "the members of group {group} are unreadable");
                self.replicas
                    .insert(group, Replica::new(group, replica, &log.settings, machine, applied, &self.directory));
            }
            Err(damage) => {
                if let Some(role) = self.catalog.role(group) {
                    tracing::error!(damage, "this broker's replica of {role} will be rebuilt from a peer");
                }
                let past = Some((Remains::of(log), log.settings.generation));
                self.halted.insert(group, Halted { replica, past, installing: None });
                self.directory.set_need(group, Some(Need { replica, cause: Cause::Damaged }));
            }
        }
        Ok(())
    }
}

/// Applies a log's committed entries from its last checkpoint on, a few at a time, and checks the rest.
pub fn replay(
    group: GroupId,
    is_partition: bool,
    log: &LogState,
    storage: &Storage,
    database: &Arc<Database>,
) -> Result<Result<Replayed, Damage>> {
    if let Some(damage) = storage.damage(group) {
        return Ok(Err(damage.to_string()));
    }
    let (mut machine, known) = if is_partition {
        let state = PartitionState::decode(log.checkpoint.state.clone())?;
        (Machine::partition(Partition::from_state(state)), log.checkpoint.index)
    } else {
        let store = Store::open(database.clone(), Generation { group, number: log.settings.generation })?;
        let known = store.applied();
        (Machine::Store(store.into()), known)
    };
    if !(log.settings.discarded..log.index_next).contains(&known) {
        return Ok(Err(format!("its state reflects entry {known}, which its log does not have")));
    }

    // The commit index is journalled lazily, so the database may know of a later one.
    let (applied, mut index, mut entries) = (log.commit.max(known), log.commit.min(known) + 1, Vec::new());
    while index < log.index_next {
        let read = match storage.reader().read(group, Seek::Index(index), log.index_next, READ_BYTES) {
            Err(damage) if damage.is_damage() => return Ok(Err(damage.to_string())),
            read => read?,
        };
        if read.is_empty() || !(index..).zip(&read).all(|(index, entry)| entry.index == index) {
            return Ok(Err(format!("entries from {index} on are missing")));
        }
        index += read.len() as u64;
        for entry in read {
            if entry.index > log.commit {
                entries.push(entry);
            } else {
                machine.apply(&entry)?;
            }
        }
        machine.store().map(|store| store.checkpoint()).transpose()?;
    }
    Ok(Ok(Replayed { machine, applied, entries }))
}
