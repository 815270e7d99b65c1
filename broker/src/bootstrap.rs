//! Creates a cluster, and the files of its later brokers. A broker itself never makes a cluster out of an empty folder.

use std::{
    fs::{self, File},
    io::Write,
    net::SocketAddr,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use cauce_proto::internal::{BrokerRecord, ClusterRecord};
use cauce_replication::{Membership, replica_id};
use cauce_storage::{Disk, Entry, Op, OsDisk, Storage};
use prost::Message;

use crate::{
    Config,
    catalog::{self, METADATA_GROUP},
    clock::{Clock, SystemClock},
    config::{Listen, Seed, Tls},
    folder::Folder,
    pki::{Authority, Credential},
    placement,
    platform::Tuning,
    store,
};

const DATA_DIR: &str = "data";

/// Where a broker listens, and is reached.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub grpc: SocketAddr,
    pub peer: SocketAddr,
}

/// Where the files of a cluster are, under the folder in which it was created.
pub struct Layout(pub PathBuf);

impl Layout {
    /// Holds all that one broker needs, and can be moved as a whole.
    pub fn broker_dir(&self, id: u32) -> PathBuf {
        self.0.join(format!("broker-{id}"))
    }

    pub fn config(&self, id: u32) -> PathBuf {
        self.broker_dir(id).join("broker.toml")
    }

    /// The certificate with which clients verify brokers.
    pub fn ca(&self) -> PathBuf {
        self.0.join("ca/broker-ca.pem")
    }

    /// The brokers that have a config here, in order.
    pub fn brokers(&self) -> Result<Vec<u32>> {
        let names = fs::read_dir(&self.0)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
        let ids = names.iter().filter_map(|name| name.to_str()?.strip_prefix("broker-")?.parse().ok());
        let mut ids: Vec<_> = ids.filter(|&id| self.config(id).exists()).collect();
        ids.sort_unstable();
        Ok(ids)
    }

    pub fn admin_cert(&self) -> PathBuf {
        self.0.join("admin/cert.pem")
    }

    pub fn admin_key(&self) -> PathBuf {
        self.0.join("admin/key.pem")
    }

    fn ca_file(&self, name: &str) -> PathBuf {
        self.ca().with_file_name(format!("{name}.pem"))
    }
}

/// Writes the authorities, an administrator's certificate, and each broker's config, keys and data folder. Brokers are
/// numbered from 1. The folder must not exist, and appears whole or not at all.
pub fn create_cluster(layout: &Layout, brokers: &[Addresses]) -> Result<()> {
    ensure!(!layout.0.exists(), "{} exists already", layout.0.display());
    let draft = Layout(layout.0.with_added_extension("incomplete"));
    if draft.0.exists() {
        fs::remove_dir_all(&draft.0)?;
    }
    write_cluster(&draft, brokers).with_context(|| format!("cannot create a cluster in {}", draft.0.display()))?;
    fs::rename(&draft.0, &layout.0)?;
    Ok(File::open(layout.0.join(".."))?.sync_all()?)
}

/// Writes the config and keys of brokers, with the cluster's authority.
pub struct Outfitter<'a> {
    layout: &'a Layout,
    cluster_id: &'a str,
    authority: Authority,
    client_ca: String,
}

impl<'a> Outfitter<'a> {
    pub fn open(layout: &'a Layout, cluster_id: &'a str) -> Result<Self> {
        let read = |name| {
            let path = layout.ca_file(name);
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        let credential = Credential { cert: read("broker-ca")?, key: read("broker-ca-key")? };
        let authority = Authority::load(&authority_name(cluster_id, "brokers"), credential, now())
            .with_context(|| format!("{} does not hold the authority of cluster {cluster_id}", layout.0.display()))?;
        Ok(Self { layout, cluster_id, authority, client_ca: read("client-ca")? })
    }

    /// `members` are the ids and peer addresses of the cluster's brokers. If this broker has a folder already, that is
    /// renamed and kept. The new one has no data, so the broker fills it from its peers.
    pub fn outfit(&self, id: u32, Addresses { grpc, peer }: Addresses, members: &[(u32, String)]) -> Result<()> {
        let dir = self.layout.broker_dir(id);
        if dir.exists() {
            fs::rename(&dir, dir.with_added_extension(format!("replaced-{}", now().as_millis())))?;
        }
        let [cert, key, broker_ca, client_ca] =
            ["cert", "key", "broker-ca", "client-ca"].map(|name| PathBuf::from(format!("tls/{name}.pem")));
        let mut hosts = vec![grpc.ip().to_string()];
        hosts.extend(grpc.ip().is_loopback().then(|| "localhost".to_owned()));
        write_credential(&dir.join(&cert), &dir.join(&key), &self.authority.issue_to_broker(id, hosts)?)?;
        write_file(&dir.join(&broker_ca), &self.authority.credential.cert, 0o644)?;
        write_file(&dir.join(&client_ca), &self.client_ca, 0o644)?;

        let others = members.iter().filter(|(other, _)| *other != id);
        let config = Config {
            cluster_id: self.cluster_id.to_owned(),
            id,
            data_dir: DATA_DIR.into(),
            memory: Config::memory_default(),
            disk_reserve: None,
            transfer_rate: Config::transfer_rate_default(),
            scrub_rate: Config::scrub_rate_default(),
            listen: Listen { grpc, peer },
            tls: Tls { cert, key, broker_ca, client_ca },
            seeds: others.cloned().map(|(id, peer)| Seed { id, peer }).collect(),
        };
        write_file(&self.layout.config(id), &toml::to_string(&config)?, 0o644)?;
        Ok(File::open(&self.layout.0)?.sync_all()?)
    }
}

fn write_cluster(layout: &Layout, brokers: &[Addresses]) -> Result<()> {
    let cluster = first_record(format!("{:016x}", fastrand::u64(..)), brokers);
    let authority = |role| Authority::generate(&authority_name(&cluster.id, role), now());
    let (broker_ca, client_ca) = (authority("brokers")?, authority("clients")?);
    write_credential(&layout.ca(), &layout.ca_file("broker-ca-key"), &broker_ca.credential)?;
    write_credential(&layout.ca_file("client-ca"), &layout.ca_file("client-ca-key"), &client_ca.credential)?;
    write_credential(&layout.admin_cert(), &layout.admin_key(), &client_ca.issue_to_user("admin")?)?;

    let (outfitter, created) = (Outfitter::open(layout, &cluster.id)?, SystemClock.now());
    let members: Vec<_> = cluster.brokers.iter().map(|broker| (broker.id, broker.peer_address.clone())).collect();
    for (broker, &addresses) in cluster.brokers.iter().zip(brokers) {
        outfitter.outfit(broker.id, addresses, &members)?;
        let dir = layout.broker_dir(broker.id).join(DATA_DIR);
        found_folder(Arc::new(OsDisk), &dir, &cluster, broker, Tuning::JOURNAL_BYTES, created)?;
    }
    Ok(())
}

pub(crate) fn first_record(id: String, brokers: &[Addresses]) -> ClusterRecord {
    let record = |(id, addresses): (u32, &Addresses)| BrokerRecord {
        id,
        incarnation: fastrand::u64(1..),
        grpc_address: addresses.grpc.to_string(),
        peer_address: addresses.peer.to_string(),
        ..BrokerRecord::default()
    };
    let brokers: Vec<_> = (1..).zip(brokers).map(record).collect();
    ClusterRecord {
        id,
        format_level: catalog::FORMAT_LEVEL,
        id_next: METADATA_GROUP + 1,
        metadata: Some(placement::found(METADATA_GROUP, &brokers)),
        revision: 1,
        broker_id_next: brokers.len() as u32 + 1,
        brokers,
        coordinators: Vec::new(),
    }
}

/// Each of a cluster's first brokers begins with the same committed entries in its metadata log, which describe it.
pub(crate) fn found_folder(
    disk: Arc<dyn Disk>,
    dir: &Path,
    cluster: &ClusterRecord,
    broker: &BrokerRecord,
    journal_bytes: u64,
    created: i64,
) -> Result<()> {
    let folder = Folder { disk: &*disk, dir, cluster_id: &cluster.id, broker: broker.id };
    folder.format(journal_bytes)?;
    let founders = Membership::new(cluster.brokers.iter().map(|founder| replica_id(0, founder.id)).collect());
    let entries: Vec<Entry> = store::genesis([catalog::put_cluster(cluster)].into(), created);
    let (term, commit) = entries.last().map(|last| (last.term, last.index)).expect("genesis has entries");
    let (replica, membership) = (replica_id(0, broker.id), founders.encode_to_vec().into());
    let create = Op::Create { replica, membership, segment_bytes: Tuning::STORE_SEGMENT_BYTES };
    let ops = [create, Op::Vote { term, vote: 0 }, Op::Append(entries), Op::Commit(commit)];
    Storage::open(disk.clone(), dir)?.write(ops.map(|op| (METADATA_GROUP, op)))?;
    folder.claim(broker.incarnation)
}

fn authority_name(cluster_id: &str, role: &str) -> String {
    format!("Cauce {cluster_id} {role}")
}

fn now() -> Duration {
    Duration::from_millis(SystemClock.now() as u64)
}

fn write_credential(cert: &Path, key: &Path, credential: &Credential) -> Result<()> {
    write_file(cert, &credential.cert, 0o644)?;
    write_file(key, &credential.key, 0o600)
}

fn write_file(path: &Path, text: &str, mode: u32) -> Result<()> {
    let dir = path.with_file_name("");
    fs::create_dir_all(&dir)?;
    let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    Ok(File::open(dir)?.sync_all()?)
}
