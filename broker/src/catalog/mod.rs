//! The metadata Store's contents, decoded. Every broker keeps a copy, so the data path never asks another.

mod changes;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{bail, ensure};
use bytes::Bytes;
use cauce_proto::{
    Error, Reason, Result,
    internal::{
        BrokerRecord, ChainRecord, ClusterRecord, FunctionRecord, GroupRecord, Input, ModuleRef, Placement,
        QuotaRecord, SchemaRecord, TopicRecord, TrustRecord, UserRecord,
    },
    subjects,
    v1::{AuditEntry, SchemaSubject, SchemaVersion},
};
use cauce_record::text::quote;
use cauce_replication::{BrokerId, GroupId};
pub use changes::*;
use prost::Message;

use crate::{
    ledger::Place,
    pki::{Trust, sha256},
    store::{Change, Store, key},
};

pub const METADATA_GROUP: GroupId = 1;
/// The newest formats that this release reads.
pub const FORMAT_LEVEL: u32 = 1;

/// Rewriting a segment takes room for a second copy of it.
const COMPACTED_SEGMENT_BYTES_MAX: u64 = 64 << 20;

/// The first byte of each key in the metadata Store.
const CLUSTER: u8 = b'c';
const TOPIC: u8 = b't';
const FUNCTION: u8 = b'f';
const GROUP: u8 = b'g';
const QUOTA: u8 = b'q';
const MODULE: u8 = b'm';
const MODULE_CHUNK: u8 = b'w';
const USER: u8 = b'u';
const TRUST: u8 = b'k';
const AUDIT: u8 = b'a';
const SCHEMA: u8 = b's';
const SUBJECT: u8 = b'j';
const CHAIN: u8 = b'e';
const VERSION: u8 = b'v';

/// The keys that a catalog is built from. Modules' bytes, the audit trail and the versions kept for lineage are not among them.
const KEY_SPACES: [u8; 11] = [CLUSTER, TOPIC, FUNCTION, GROUP, QUOTA, MODULE, USER, TRUST, SCHEMA, SUBJECT, CHAIN];

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub cluster: ClusterRecord,
    pub topics: BTreeMap<u64, Arc<TopicRecord>>,
    pub functions: BTreeMap<u64, Arc<FunctionRecord>>,
    /// Of outside clients.
    pub groups: BTreeMap<u64, Arc<GroupRecord>>,
    pub quotas: BTreeMap<String, QuotaRecord>,
    pub users: BTreeMap<String, Arc<UserRecord>>,
    pub trust: Arc<Trust>,
    /// By SHA-256. One that no function uses may be incomplete.
    pub modules: BTreeMap<Bytes, ModuleRef>,
    pub schemas: BTreeMap<u32, Arc<SchemaRecord>>,
    pub subjects: BTreeMap<String, Arc<SchemaSubject>>,
    /// Of evidence.
    pub chains: BTreeMap<u64, Arc<ChainRecord>>,
    topic_ids: BTreeMap<String, u64>,
    /// Functions and other groups share their names.
    named_groups: BTreeMap<String, Group>,
    roles: BTreeMap<GroupId, Role>,
}

/// A consumer group of any kind.
#[derive(Clone, Debug)]
pub enum Group {
    Function(Arc<FunctionRecord>),
    Outside(Arc<GroupRecord>),
}

impl Group {
    pub fn id(&self) -> u64 {
        match self {
            Self::Function(function) => function.id,
            Self::Outside(group) => group.id,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Function(function) => &function.name,
            Self::Outside(group) => &group.name,
        }
    }

    pub fn inputs(&self) -> &[Input] {
        match self {
            Self::Function(function) => &function.inputs,
            Self::Outside(group) => &group.inputs,
        }
    }

    pub fn dead_letter_topic(&self) -> u64 {
        match self {
            Self::Function(function) => function.dead_letter_topic,
            Self::Outside(group) => group.dead_letter_topic,
        }
    }
}

/// What a Raft group is for.
#[derive(Clone, Debug)]
pub enum Role {
    Metadata(Arc<Placement>),
    Partition(Arc<TopicRecord>, usize),
    Task(Arc<FunctionRecord>, usize),
    Coordinator(Arc<Placement>, usize),
}

impl Role {
    pub fn placement(&self) -> &Placement {
        match self {
            Self::Metadata(placement) | Self::Coordinator(placement, _) => placement,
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
            Self::Coordinator(_, number) => write!(f, "group coordinator {number}"),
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
                    let function = FunctionRecord::decode(value)?;
                    ensure!(!function.inputs.is_empty(), "function {} has no input", quote(&function.name));
                    self.functions.insert(id()?, function.into());
                }
                (Some(FUNCTION), None) => drop(self.functions.remove(&id()?)),
                (Some(GROUP), Some(value)) => drop(self.groups.insert(id()?, GroupRecord::decode(value)?.into())),
                (Some(GROUP), None) => drop(self.groups.remove(&id()?)),
                (Some(QUOTA), Some(value)) => {
                    drop(self.quotas.insert(str::from_utf8(&key[1..])?.into(), QuotaRecord::decode(value)?))
                }
                (Some(QUOTA), None) => drop(self.quotas.remove(str::from_utf8(&key[1..])?)),
                // Decoding from a slice copies, so the catalog does not keep the whole entry's memory alive.
                (Some(MODULE), Some(value)) => {
                    let module = ModuleRef::decode(&value[..])?;
                    self.modules.insert(module.sha256.clone(), module);
                }
                (Some(MODULE), None) => drop(self.modules.remove(&key[1..])),
                (Some(USER), Some(value)) => {
                    let user = UserRecord::decode(&value[..])?;
                    self.users.insert(user.name.clone(), user.into());
                }
                (Some(USER), None) => drop(self.users.remove(str::from_utf8(&key[1..])?)),
                (Some(TRUST), Some(value)) => self.trust = Trust(TrustRecord::decode(&value[..])?).into(),
                (Some(SCHEMA), Some(value)) => {
                    drop(self.schemas.insert(id()?.try_into()?, SchemaRecord::decode(&value[..])?.into()))
                }
                (Some(SCHEMA), None) => drop(self.schemas.remove(&id()?.try_into()?)),
                (Some(SUBJECT), Some(value)) => {
                    let subject = SchemaSubject::decode(value)?;
                    self.subjects.insert(subject.name.clone(), subject.into());
                }
                (Some(SUBJECT), None) => drop(self.subjects.remove(str::from_utf8(&key[1..])?)),
                (Some(CHAIN), Some(value)) => drop(self.chains.insert(id()?, ChainRecord::decode(&value[..])?.into())),
                (Some(MODULE_CHUNK | AUDIT | VERSION), _) => {}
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
            Error::new(Reason::NotFound, format_args!("there is no topic named {}: {remedy}", quote(name)))
        })
    }

    pub fn partition(&self, (topic, partition): Place) -> Result<&Placement> {
        let found = self.topics.get(&topic).and_then(|topic| topic.partitions.get(partition as usize));
        found.ok_or_else(|| {
            Error::new(Reason::NotFound, format_args!("the topic has no partition {partition}, or has been deleted"))
        })
    }

    pub fn place_of(&self, group: GroupId) -> Result<Place> {
        match self.role(group) {
            Some(Role::Partition(topic, number)) => Ok((topic.id, *number as u32)),
            _ => Err(Error::new(Reason::NotFound, "the topic has been deleted")),
        }
    }

    pub fn function(&self, name: &str) -> Result<&Arc<FunctionRecord>> {
        match self.group(name)? {
            Group::Function(function) => Ok(function),
            Group::Outside(_) => Err(Error::invalid(format_args!(
                "{name} is a group of outside clients, and no function: see `cauce group`"
            ))),
        }
    }

    pub fn group(&self, name: &str) -> Result<&Group> {
        self.named_groups.get(name).ok_or_else(|| {
            let remedy = "see `cauce group list`, or make it with `cauce function deploy` or `cauce group create`";
            Error::new(Reason::NotFound, format_args!("there is no function or group named {}: {remedy}", quote(name)))
        })
    }

    /// Of every kind, by name.
    pub fn all_groups(&self) -> impl Iterator<Item = &Group> {
        self.named_groups.values()
    }

    pub fn outside_group(&self, id: u64) -> Result<&Arc<GroupRecord>> {
        self.groups.get(&id).ok_or_else(|| Error::new(Reason::NotFound, "the group has been deleted"))
    }

    /// The group whose dead letters this topic gets.
    pub fn owner_of(&self, topic: u64) -> Option<&Group> {
        self.all_groups().find(|group| group.dead_letter_topic() == topic)
    }

    pub fn user(&self, name: &str) -> Result<&Arc<UserRecord>> {
        self.users.get(name).ok_or_else(|| {
            let remedy = "see `cauce user list`, or make it with `cauce user create`";
            Error::new(Reason::NotFound, format_args!("there is no user named {}: {remedy}", quote(name)))
        })
    }

    pub fn schema(&self, id: u32) -> Result<&SchemaRecord> {
        self.schemas
            .get(&id)
            .map(|it| &**it)
            .ok_or_else(|| Error::new(Reason::NotFound, format_args!("there is no schema {id}")))
    }

    /// The latest, unless it is named.
    pub fn version(&self, subject: &str, number: Option<u32>, or_deleted: bool) -> Result<SchemaVersion> {
        let versions = self.subjects.get(subject).map_or(&[][..], |subject| &subject.versions);
        let found =
            versions.iter().rfind(|it| number.is_none_or(|number| number == it.version) && (or_deleted || !it.deleted));
        found.copied().ok_or_else(|| {
            let which = number.map_or(String::new(), |number| format!(" {number}"));
            Error::new(
                Reason::NotFound,
                format_args!("the subject {} has no version{which}: see `cauce schema list`", quote(subject)),
            )
        })
    }

    /// Those for a topic's values, each with its type.
    pub fn value_subjects(&self, topic: &str) -> impl Iterator<Item = (&str, &Arc<SchemaSubject>)> {
        let plain = subjects::of_values(topic, "");
        // The semicolon comes after the colon.
        self.subjects.range(plain.clone()..plain + ";").filter_map(move |(name, subject)| {
            subjects::values_of(name)
                .filter(|(owner, _)| *owner == topic)
                .map(|(_, record_type)| (record_type, subject))
        })
    }

    pub fn role(&self, group: GroupId) -> Option<&Role> {
        self.roles.get(&group)
    }

    pub fn roles(&self) -> impl Iterator<Item = &Role> {
        self.roles.values()
    }

    pub fn broker(&self, id: BrokerId) -> Result<&BrokerRecord> {
        self.cluster.brokers.iter().find(|broker| broker.id == id).ok_or_else(|| {
            Error::new(Reason::NotFound, format_args!("the cluster has no broker {id}: see `cauce cluster status`"))
        })
    }

    fn index(&mut self) {
        self.topic_ids = self.topics.values().map(|topic| (topic.name.clone(), topic.id)).collect();
        let (functions, others) = (self.functions.values().cloned(), self.groups.values().cloned());
        let groups = functions.map(Group::Function).chain(others.map(Group::Outside));
        self.named_groups = groups.map(|group| (group.name().to_owned(), group)).collect();
        let mut roles = vec![Role::Metadata(self.cluster.metadata.clone().unwrap_or_default().into())];
        for topic in self.topics.values() {
            roles.extend((0..topic.partitions.len()).map(|number| Role::Partition(topic.clone(), number)));
        }
        for function in self.functions.values() {
            roles.extend((0..function.tasks.len()).map(|number| Role::Task(function.clone(), number)));
        }
        let coordinators = self.cluster.coordinators.iter().enumerate();
        roles.extend(coordinators.map(|(number, placement)| Role::Coordinator(placement.clone().into(), number)));
        self.roles = roles.into_iter().map(|role| (role.placement().group, role)).collect();
    }
}
