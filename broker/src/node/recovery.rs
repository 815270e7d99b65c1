//! Builds a node from what is on disk.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, ensure};
use cauce_replication::{BrokerId, GroupId, Host};
use cauce_storage::{Entry, LogState, Reader, Seek, Storage};

use super::{Directory, Machine, Node, Replica};
use crate::{
    catalog::{self, Catalog, METADATA_GROUP, Role},
    partition::Partition,
    store::{Database, Store},
};

const READ_BYTES: usize = 4 << 20;

impl Node {
    /// Blocks while it replays each log from its last checkpoint.
    pub fn recover(
        id: BrokerId,
        incarnation: u64,
        seed: u64,
        storage: &Storage,
        database: Arc<Database>,
    ) -> Result<Self> {
        let mut node = Self {
            id,
            incarnation,
            host: Host::new(id, seed),
            replicas: BTreeMap::new(),
            catalog: Catalog::default(),
            database,
            directory: Arc::new(Directory::default()),
            ticks: 0,
        };
        let (reader, mut logs) = (storage.reader(), BTreeMap::from_iter(storage.logs()));

        let metadata = Arc::new(Store::open(node.database.clone(), METADATA_GROUP)?);
        let log = logs.remove(&METADATA_GROUP).context("the data folder has no metadata log")?;
        node.restore(METADATA_GROUP, Machine::Store(metadata.clone()), log, &reader)?;
        for space in catalog::KEY_SPACES {
            node.catalog.apply(metadata.scan(space)?.into_iter().map(|(key, value)| (key, Some(value))))?;
        }

        for (group, log) in logs {
            let machine = match node.catalog.role(group) {
                Some(Role::Partition(..)) => Machine::partition(Partition::decode(&log.checkpoint.state)?),
                Some(_) => Machine::Store(Store::open(node.database.clone(), group)?.into()),
                None => {
                    // The commit that creates a log is journalled no later than the log, so it cannot be merely unknown.
                    ensure!(group < node.catalog.cluster.id_next, "log {group} is newer than the metadata");
                    node.host.remove(group);
                    continue;
                }
            };
            node.restore(group, machine, log, &reader).with_context(|| format!("cannot recover log {group}"))?;
        }
        node.reconcile();
        Ok(node)
    }

    /// Applies the committed entries here, a few at a time, because Raft needs all that are unapplied in memory.
    fn restore(&mut self, group: GroupId, mut machine: Machine, log: &LogState, reader: &Reader) -> Result<()> {
        let applied = match &machine {
            Machine::Store(store) => store.applied(),
            Machine::Partition { .. } => log.checkpoint.index,
        };
        ensure!(applied < log.index_next, "its state reflects entry {applied}, which its log has lost");
        // The commit index is journalled lazily, so RocksDB may know of a later one.
        let state = LogState { commit: log.commit.max(applied), ..log.clone() };

        let (mut index, mut unapplied) = (applied + 1, Vec::<Entry>::new());
        while index < state.index_next {
            let entries = reader.read(group, Seek::Index(index), state.index_next, READ_BYTES)?;
            ensure!(entries.first().is_some_and(|first| first.index == index), "entry {index} is missing");
            index += entries.len() as u64;
            for entry in entries {
                if entry.index <= state.commit {
                    machine.apply(&entry)?;
                } else {
                    unapplied.push(entry);
                }
            }
            if let Machine::Store(store) = &machine {
                store.checkpoint()?;
            }
        }
        ensure!(self.host.restore(group, &state, unapplied), "this broker is not among its members");
        self.replicas.insert(group, Replica::new(group, machine, state.commit, &self.directory));
        Ok(())
    }
}
