//! Creates a cluster. Nothing else does: a broker never makes one out of an empty folder.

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
use cauce_storage::{Entry, Op, OsDisk, Storage};
use prost::Message;

use crate::{
    Config,
    catalog::{self, Catalog},
    clock::{Clock, SystemClock},
    config::{Listen, Tls},
    folder::Folder,
    node::membership,
    pki::{Authority, Credential},
    store,
};

/// Each of the journal's two files. Every segment written to is synced once per this many bytes of small appends.
const JOURNAL_BYTES: u64 = 16 << 20;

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

    pub fn admin_cert(&self) -> PathBuf {
        self.0.join("admin/cert.pem")
    }

    pub fn admin_key(&self) -> PathBuf {
        self.0.join("admin/key.pem")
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

fn write_cluster(layout: &Layout, brokers: &[Addresses]) -> Result<()> {
    let now = SystemClock.now();
    let record = |(id, addresses): (u32, &Addresses)| BrokerRecord {
        id,
        incarnation: fastrand::u64(..),
        grpc_address: addresses.grpc.to_string(),
        peer_address: addresses.peer.to_string(),
        metadata_replica: id.into(),
    };
    let cluster = ClusterRecord {
        id: format!("{:016x}", fastrand::u64(..)),
        format_level: catalog::FORMAT_LEVEL,
        id_next: catalog::METADATA_GROUP + 1,
        brokers: (1..).zip(brokers).map(record).collect(),
    };

    let authority =
        |role| Authority::generate(&format!("Cauce {} {role}", cluster.id), Duration::from_millis(now as u64));
    let (broker_ca, client_ca) = (authority("brokers")?, authority("clients")?);
    let ca = |name| layout.ca().with_file_name(name);
    write_credential(&layout.ca(), &ca("broker-ca-key.pem"), &broker_ca.credential())?;
    write_credential(&ca("client-ca.pem"), &ca("client-ca-key.pem"), &client_ca.credential())?;
    write_credential(&layout.admin_cert(), &layout.admin_key(), &client_ca.issue_to_user("admin")?)?;

    for (broker, &Addresses { grpc, peer }) in cluster.brokers.iter().zip(brokers) {
        let dir = layout.broker_dir(broker.id);
        let [cert, key, broker_ca_file, client_ca_file] =
            ["cert", "key", "broker-ca", "client-ca"].map(|name| PathBuf::from(format!("tls/{name}.pem")));
        let mut hosts = vec![grpc.ip().to_string()];
        hosts.extend(grpc.ip().is_loopback().then(|| "localhost".to_owned()));
        write_credential(&dir.join(&cert), &dir.join(&key), &broker_ca.issue_to_broker(broker.id, hosts)?)?;
        write_file(&dir.join(&broker_ca_file), &broker_ca.credential().cert, 0o644)?;
        write_file(&dir.join(&client_ca_file), &client_ca.credential().cert, 0o644)?;

        let config = Config {
            cluster_id: cluster.id.clone(),
            id: broker.id,
            data_dir: "data".into(),
            memory: Config::memory_default(),
            listen: Listen { grpc, peer },
            tls: Tls { cert, key, broker_ca: broker_ca_file, client_ca: client_ca_file },
        };
        format_data(&dir.join(&config.data_dir), &cluster, broker, now)?;
        write_file(&layout.config(broker.id), &toml::to_string(&config)?, 0o644)?;
    }
    Ok(File::open(&layout.0)?.sync_all()?)
}

/// Every broker begins with the same committed entries in its metadata log, which describe the cluster.
fn format_data(dir: &Path, cluster: &ClusterRecord, broker: &BrokerRecord, now: i64) -> Result<()> {
    fs::create_dir_all(dir)?;
    Storage::format(&OsDisk, dir, JOURNAL_BYTES, fastrand::u32(..))?;
    let membership = membership(&Catalog::metadata_placement(cluster)).encode_to_vec().into();
    let entries: Vec<Entry> = store::genesis([catalog::put_cluster(cluster)].into(), now);
    let (term, commit) = entries.last().map(|last| (last.term, last.index)).expect("genesis has entries");
    let create = Op::Create { membership, segment_bytes: store::SEGMENT_BYTES };
    let ops = [create, Op::Vote { term, vote: 0 }, Op::Append(entries), Op::Commit(commit)];
    Storage::open(Arc::new(OsDisk), dir)?.write(ops.map(|op| (catalog::METADATA_GROUP, op)))?;
    Folder::claim(dir, &cluster.id, broker.id, broker.incarnation)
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
