//! Fills the data folders of a new cluster from a backup's frames, as if each replica had fetched its snapshot. Every call blocks.
//!
//! Ids, offsets and terms stay as they were. The brokers, the authorities, the archive and the chains of evidence are new, and no
//! certificate or token carries over.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use cauce_proto::{
    internal::{
        BackupFrame, BrokerRecord, Chunk, ClusterRecord, FunctionRecord, GroupEnd, Placement, TopicRecord, TrustRecord,
        UserRecord, backup_frame::Kind,
    },
    v1::AuditEntry,
};
use cauce_replication::{Membership, Remains, Snapshot, replica_id};
use cauce_storage::{Checkpoint, LogDraft, LogState, Op, OsDisk, Storage, Terms};
use prost::Message;

use super::VERSION;
use crate::{
    catalog::{self, Catalog, METADATA_GROUP, Role},
    folder::{Folder, STORE_DIR},
    peer, placement,
    platform::Tuning,
    store::{Changes, Database, Generation, Rocks},
};

const DATABASE_BYTES: usize = 32 << 20;

pub type Frames<'a> = &'a mut dyn Iterator<Item = Result<Bytes>>;

/// What a new cluster begins with, whether or not it is restored.
pub(crate) struct Founding {
    pub cluster: ClusterRecord,
    pub trust: TrustRecord,
    pub administrator: UserRecord,
    pub entry: AuditEntry,
}

/// One broker's data folder.
struct Site {
    broker: BrokerRecord,
    dir: PathBuf,
    storage: Storage,
    database: Database,
}

/// One group on its way to its replicas.
struct Copy<'a> {
    role: Role,
    generation: Generation,
    /// Each gets its draft with the first entry.
    replicas: Vec<(&'a mut Site, Option<LogDraft>)>,
}

/// `dirs` are in the order of the cluster's brokers.
pub(crate) fn fill(dirs: Vec<PathBuf>, mut founding: Founding, frames: Frames) -> Result<()> {
    let mut frames = frames.map(|frame| BackupFrame::decode(frame?)?.kind.context("it has a frame of a newer release"));
    let Some(Kind::Header(header)) = frames.next().transpose()? else { bail!("it does not begin as a backup does") };
    let version = header.version;
    ensure!(
        version <= VERSION,
        "the backup has format version {version}, which this release cannot read: run a newer Cauce"
    );
    let (cluster_id, brokers) = (founding.cluster.id.clone(), founding.cluster.brokers.clone());
    let open = |(dir, broker)| Site::open(dir, &cluster_id, broker);
    let mut sites = dirs.into_iter().zip(brokers).map(open).collect::<Result<Vec<_>>>()?;

    let (mut old, mut new, mut filled) = (Catalog::default(), Catalog::default(), BTreeSet::new());
    new.apply([catalog::put_cluster(&founding.cluster)])?;
    while let Some(frame) = frames.next() {
        let Kind::Begin(group) = frame? else { bail!("a group has no beginning") };
        let role =
            new.role(group).filter(|_| filled.insert(group)).context("it has a group that its metadata lacks")?;
        let mut copy = Copy::new(role.clone(), &mut sites);
        let end = loop {
            match frames.next().context("it ends within a group")?? {
                Kind::Chunk(mut chunk) if group == METADATA_GROUP => {
                    chunk.pairs.retain(|pair| !catalog::is_chain(&pair.key));
                    let records = chunk.pairs.iter().filter(|pair| !pair.key.is_empty());
                    old.apply(records.map(|pair| (pair.key.clone(), pair.value.clone())))?;
                    copy.write(chunk)?;
                }
                Kind::Chunk(chunk) => copy.write(chunk)?,
                Kind::End(end) => break end,
                Kind::Header(_) | Kind::Begin(_) => bail!("a group has no end"),
            }
        };
        if group == METADATA_GROUP {
            let at = jiff::Timestamp::from_millisecond(header.time)?;
            founding.entry.detail += &format!(", restored from cluster {} as it was at {at}", old.cluster.id);
            let changes = refound(&old, &founding);
            copy.import(changes.iter().map(|(key, value)| (key.clone(), value.clone().unwrap_or_default())).collect())?;
            new.apply(changes)?;
        }
        copy.finish(end)?;
    }
    if let Some(role) = new.roles().find(|role| !filled.contains(&role.placement().group)) {
        bail!("it lacks {role}");
    }
    sites.into_iter().try_for_each(|site| site.close(&cluster_id))
}

/// The records that differ in the new cluster.
fn refound(old: &Catalog, Founding { cluster: fresh, trust, administrator, entry }: &Founding) -> Changes {
    let (brokers, mut turn) = (&fresh.brokers, 0);
    let mut place = |Placement { group, replicas, .. }: &Placement| {
        turn += 1;
        placement::found(*group, brokers.iter().cycle().skip(turn - 1).take(replicas.len().min(brokers.len())))
    };
    let mut cluster = ClusterRecord {
        id: fresh.id.clone(),
        name: fresh.name.clone(),
        subnet: fresh.subnet.clone(),
        brokers: brokers.clone(),
        broker_id_next: fresh.broker_id_next,
        metadata: fresh.metadata.clone(),
        coordinators: old.cluster.coordinators.iter().map(&mut place).collect(),
        archive_marker: 0,
        ..old.cluster.clone()
    };
    let replace = |topic: &Arc<TopicRecord>| TopicRecord {
        partitions: topic.partitions.iter().map(&mut place).collect(),
        ..TopicRecord::clone(topic)
    };
    let topics = Vec::from_iter(old.topics.values().map(replace));
    let trust = catalog::put_trust(&TrustRecord { policy: old.trust.0.policy, ..trust.clone() });
    let mut changes = Changes::from_iter(topics.iter().map(catalog::put_topic).chain([trust]));
    for function in old.functions.values() {
        let input = topics.iter().find(|topic| topic.id == function.inputs[0].topic);
        let task = |(number, task): (usize, &Placement)| match input.and_then(|topic| topic.partitions.get(number)) {
            Some(partition) => Placement { group: task.group, ..partition.clone() },
            None => place(task),
        };
        let tasks = function.tasks.iter().enumerate().map(task).collect();
        changes.extend([catalog::put_function(&FunctionRecord { tasks, ..FunctionRecord::clone(function) })]);
    }

    let bare =
        |user: &Arc<UserRecord>| UserRecord { certificates: Vec::new(), tokens: Vec::new(), ..UserRecord::clone(user) };
    changes.extend(old.users.values().map(|user| catalog::put_user(&bare(user))));
    let id = old.users.get(&administrator.name).map_or(cluster.id_next, |user| user.id);
    cluster.id_next = cluster.id_next.max(id + 1);
    changes.extend([catalog::put_user(&UserRecord { id, ..administrator.clone() })]);
    changes.extend([catalog::append_audit(&mut cluster, entry.clone())]);
    changes.extend([catalog::put_cluster(&cluster)]);
    changes
}

impl Site {
    fn open(dir: PathBuf, cluster_id: &str, broker: BrokerRecord) -> Result<Self> {
        Folder { disk: &OsDisk, dir: &dir, cluster_id, broker: broker.id }.format(Tuning::JOURNAL_BYTES)?;
        let database = Database::new(Box::new(Rocks::open(&dir.join(STORE_DIR), DATABASE_BYTES)?));
        Ok(Self { broker, storage: Storage::open(Arc::new(OsDisk), &dir)?, database, dir })
    }

    fn close(mut self, cluster_id: &str) -> Result<()> {
        self.database.flush()?;
        self.storage.seal()?;
        Folder { disk: &OsDisk, dir: &self.dir, cluster_id, broker: self.broker.id }.claim(self.broker.incarnation)
    }
}

impl<'a> Copy<'a> {
    fn new(role: Role, sites: &'a mut [Site]) -> Self {
        let brokers = placement::brokers(role.placement());
        let replicas = sites.iter_mut().filter(|site| brokers.contains(&site.broker.id)).map(|site| (site, None));
        let generation = Generation { group: role.placement().group, number: fastrand::u64(1..) };
        Self { role, generation, replicas: replicas.collect() }
    }

    fn write(&mut self, Chunk { entries, pairs }: Chunk) -> Result<()> {
        for entry in entries {
            let entry = peer::from_wire(entry)?;
            for draft in self.drafts(0, entry.envelope.offset)? {
                ensure!(entry.index >= draft.index_next(), "a partition's entries are out of order");
                draft.push(entry.clone())?;
            }
        }
        self.import(pairs.into_iter().map(|pair| (pair.key, pair.value.unwrap_or_default())).collect())
    }

    fn import(&self, pairs: Vec<(Bytes, Bytes)>) -> Result<()> {
        let mut sites = self.replicas.iter().filter(|_| !pairs.is_empty());
        sites.try_for_each(|(site, _)| site.database.import(self.generation, &pairs))
    }

    /// Every entry is at or below the floor, since those without records are left out.
    fn finish(mut self, GroupEnd { index, term, partition }: GroupEnd) -> Result<()> {
        ensure!(partition.is_some() == matches!(self.role, Role::Partition(..)), "{} is of another kind", self.role);
        let (mut log, mut terms) = (LogState::default(), Terms::default());
        // A Store's keys stand for all its entries.
        let (discarded, offset) = partition.as_ref().map_or((index, 0), |state| (0, state.end));
        self.drafts(discarded, offset)?.try_for_each(|draft| draft.finish(index))?;
        log.settings.offset_sealed = offset;
        let (settings, segment_bytes) = (&mut log.settings, self.segment_bytes());
        (settings.generation, settings.discarded, settings.segment_bytes) =
            (self.generation.number, discarded, segment_bytes);
        log.checkpoint =
            partition.map(|state| Checkpoint { index, state: state.encode_to_vec().into() }).unwrap_or_default();
        terms.push(index, term);
        let snapshot = Snapshot {
            index,
            floor: index,
            terms,
            membership: Membership::new(self.role.placement().founders.clone()),
        };
        for (site, _) in self.replicas {
            snapshot.complete(&mut log, replica_id(0, site.broker.id), Remains::default());
            site.storage.write([(self.generation.group, Op::Replace(log.clone().into()))])?;
        }
        Ok(())
    }

    /// Those that have not been begun begin after the entry `discarded`, and at `offset`.
    fn drafts(&mut self, discarded: u64, offset: u64) -> Result<impl Iterator<Item = &mut LogDraft>> {
        let (Generation { group, number }, segment_bytes) = (self.generation, self.segment_bytes());
        for (site, draft) in self.replicas.iter_mut().filter(|(_, draft)| draft.is_none()) {
            *draft = Some(site.storage.reader().draft(group, number, discarded, offset, segment_bytes)?);
        }
        Ok(self.replicas.iter_mut().flat_map(|(_, draft)| draft))
    }

    fn segment_bytes(&self) -> u64 {
        self.role.segment_bytes(Tuning::STORE_SEGMENT_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use cauce_proto::internal::{BackupHeader, Write};

    use super::*;
    use crate::bootstrap::{Addresses, first_record};

    #[test]
    fn a_backup_whose_function_has_no_input_is_refused() {
        let addresses = Addresses::following(SocketAddr::from(([127, 0, 0, 1], 1)).into()).unwrap();
        let (trust, administrator, entry) = Default::default();
        let founding = Founding { cluster: first_record("new".to_owned(), &[addresses]), trust, administrator, entry };
        let (key, value) = catalog::put_function(&FunctionRecord { name: "deaf".to_owned(), ..Default::default() });
        let kinds = [
            Kind::Header(BackupHeader { version: VERSION, time: 0 }),
            Kind::Begin(METADATA_GROUP),
            Kind::Chunk(Chunk { pairs: vec![Write { key, value }], ..Chunk::default() }),
            Kind::End(GroupEnd { index: 1, term: 1, partition: None }),
        ];
        let mut frames = kinds.into_iter().map(|kind| Ok(BackupFrame { kind: Some(kind) }.encode_to_vec().into()));
        let folder = tempfile::tempdir().unwrap();
        let error = fill(vec![folder.path().join("data")], founding, &mut frames).unwrap_err();
        assert_eq!(error.to_string(), r#"function "deaf" has no input"#);
    }
}
