//! The metadata Store's contents, decoded. Every broker keeps a copy, so the data path never asks another.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{bail, ensure};
use bytes::Bytes;
use cauce_proto::{
    Error, Reason, Result,
    internal::{BrokerRecord, ClusterRecord, FunctionRecord, ModuleRef, Placement, TopicRecord},
};
use cauce_replication::{BrokerId, GroupId};
use prost::Message;

use crate::store::{Change, Store, key};

pub const METADATA_GROUP: GroupId = 1;
/// The newest formats that this release reads.
pub const FORMAT_LEVEL: u32 = 1;

/// Rewriting a segment takes room for a second copy of it.
const COMPACTED_SEGMENT_BYTES_MAX: u64 = 64 << 20;

/// The first byte of each key in the metadata Store.
const CLUSTER: u8 = b'c';
const TOPIC: u8 = b't';
const FUNCTION: u8 = b'f';
const MODULE: u8 = b'm';
const MODULE_CHUNK: u8 = b'w';

/// The keys that a catalog is built from. Modules' bytes are not among them.
const KEY_SPACES: [u8; 4] = [CLUSTER, TOPIC, FUNCTION, MODULE];

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub cluster: ClusterRecord,
    pub topics: BTreeMap<u64, Arc<TopicRecord>>,
    pub functions: BTreeMap<u64, Arc<FunctionRecord>>,
    /// By SHA-256. One that no function uses may be incomplete.
    pub modules: BTreeMap<Bytes, ModuleRef>,
    topic_ids: BTreeMap<String, u64>,
    function_ids: BTreeMap<String, u64>,
    groups: BTreeMap<GroupId, Role>,
}

/// What a Raft group is for.
#[derive(Clone, Debug)]
pub enum Role {
    Metadata(Arc<Placement>),
    Partition(Arc<TopicRecord>, usize),
    Task(Arc<FunctionRecord>, usize),
}

impl Role {
    pub fn placement(&self) -> &Placement {
        match self {
            Self::Metadata(placement) => placement,
            Self::Partition(topic, number) => &topic.partitions[*number],
            Self::Task(function, number) => &function.tasks[*number],
        }
    }

    pub fn segment_bytes(&self, of_a_store: u64) -> u64 {
        match self {
            Self::Partition(topic, _) if topic.compact => topic.segment_bytes.min(COMPACTED_SEGMENT_BYTES_MAX),
            Self::Partition(topic, _) => topic.segment_bytes,
            _ => of_a_store,
        }
    }
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Metadata(_) => write!(f, "the cluster's metadata"),
            Self::Partition(topic, number) => write!(f, "partition {number} of topic {}", topic.name),
            Self::Task(function, number) => write!(f, "task {number} of function {}", function.name),
        }
    }
}

impl Catalog {
    /// Blocks.
    pub fn load(metadata: &Store) -> anyhow::Result<Self> {
        let mut catalog = Self::default();
        for space in KEY_SPACES {
            catalog.apply(metadata.scan(space)?.into_iter().map(|(key, value)| (key, Some(value))))?;
        }
        Ok(catalog)
    }

    pub fn apply(&mut self, changes: impl IntoIterator<Item = Change>) -> anyhow::Result<()> {
        for (key, value) in changes {
            let id = || anyhow::Ok(u64::from_be_bytes(key[1..].try_into()?));
            match (key.first().copied(), value) {
                (Some(CLUSTER), Some(value)) => self.cluster = ClusterRecord::decode(value)?,
                (Some(TOPIC), Some(value)) => drop(self.topics.insert(id()?, TopicRecord::decode(value)?.into())),
                (Some(TOPIC), None) => drop(self.topics.remove(&id()?)),
                (Some(FUNCTION), Some(value)) => {
                    drop(self.functions.insert(id()?, FunctionRecord::decode(value)?.into()))
                }
                (Some(FUNCTION), None) => drop(self.functions.remove(&id()?)),
                // Decoding from a slice copies, so the catalog does not keep the whole entry's memory alive.
                (Some(MODULE), Some(value)) => {
                    let module = ModuleRef::decode(&value[..])?;
                    self.modules.insert(module.sha256.clone(), module);
                }
                (Some(MODULE), None) => drop(self.modules.remove(&key[1..])),
                (Some(MODULE_CHUNK), _) => {}
                _ => bail!("the metadata has an unknown key {key:?}"),
            }
        }
        let level = self.cluster.format_level;
        ensure!(
            level <= FORMAT_LEVEL,
            "the cluster is at format level {level}, which this release cannot read: run a newer Cauce"
        );
        self.index();
        Ok(())
    }

    pub fn topic(&self, name: &str) -> Result<&Arc<TopicRecord>> {
        self.topic_ids.get(name).map(|id| &self.topics[id]).ok_or_else(|| {
            let remedy = "see `cauce topic list`, or make it with `cauce topic create`";
            Error::new(Reason::NotFound, format_args!("there is no topic named {name:.249?}: {remedy}"))
        })
    }

    pub fn function(&self, name: &str) -> Result<&Arc<FunctionRecord>> {
        self.function_ids.get(name).map(|id| &self.functions[id]).ok_or_else(|| {
            let remedy = "see `cauce function list`, or make it with `cauce function deploy`";
            Error::new(Reason::NotFound, format_args!("there is no function or group named {name:.249?}: {remedy}"))
        })
    }

    pub fn role(&self, group: GroupId) -> Option<&Role> {
        self.groups.get(&group)
    }

    pub fn roles(&self) -> impl Iterator<Item = &Role> {
        self.groups.values()
    }

    pub fn broker(&self, id: BrokerId) -> Result<&BrokerRecord> {
        self.cluster.brokers.iter().find(|broker| broker.id == id).ok_or_else(|| {
            Error::new(Reason::NotFound, format_args!("the cluster has no broker {id}: see `cauce cluster status`"))
        })
    }

    fn index(&mut self) {
        self.topic_ids = self.topics.values().map(|topic| (topic.name.clone(), topic.id)).collect();
        self.function_ids = self.functions.values().map(|function| (function.name.clone(), function.id)).collect();
        let mut roles = vec![Role::Metadata(self.cluster.metadata.clone().unwrap_or_default().into())];
        for topic in self.topics.values() {
            roles.extend((0..topic.partitions.len()).map(|number| Role::Partition(topic.clone(), number)));
        }
        for function in self.functions.values() {
            roles.extend((0..function.tasks.len()).map(|number| Role::Task(function.clone(), number)));
        }
        self.groups = roles.into_iter().map(|role| (role.placement().group, role)).collect();
    }
}

pub fn put_cluster(cluster: &ClusterRecord) -> Change {
    (key(CLUSTER, &[]), Some(cluster.encode_to_vec().into()))
}

pub fn put_topic(topic: &TopicRecord) -> Change {
    (key(TOPIC, &[&topic.id.to_be_bytes()]), Some(topic.encode_to_vec().into()))
}

pub fn delete_topic(id: u64) -> Change {
    (key(TOPIC, &[&id.to_be_bytes()]), None)
}

pub fn put_function(function: &FunctionRecord) -> Change {
    (key(FUNCTION, &[&function.id.to_be_bytes()]), Some(function.encode_to_vec().into()))
}

pub fn delete_function(id: u64) -> Change {
    (key(FUNCTION, &[&id.to_be_bytes()]), None)
}

pub fn put_module(module: &ModuleRef) -> Change {
    (key(MODULE, &[&module.sha256]), Some(module.encode_to_vec().into()))
}

pub fn module_chunk_keys(module: &ModuleRef) -> impl Iterator<Item = Bytes> {
    (0..module.chunks).map(|number| key(MODULE_CHUNK, &[&module.sha256, &number.to_be_bytes()]))
}

pub fn delete_module(module: &ModuleRef) -> impl Iterator<Item = Change> {
    module_chunk_keys(module).chain([key(MODULE, &[&module.sha256])]).map(|key| (key, None))
}
