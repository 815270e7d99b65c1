//! Creates a cluster, and the files of its later brokers. A broker itself never makes a cluster out of an empty folder.

use std::{
    fs::{self, DirBuilder, File},
    net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use cauce_proto::{
    internal::{BrokerRecord, ClusterRecord, TrustRecord, UserRecord},
    v1::{Access, AuditEntry, AuthorityKind, BrokerAccess, Permission},
};
use cauce_replication::{Membership, replica_id};
use cauce_storage::{Disk, Entry, Op, OsDisk, Storage};
use ipnet::IpNet;
use prost::Message;

pub use crate::backup::restore::Frames;
use crate::{
    Config,
    address::{Address, check_subnet, is_public},
    backup::restore::{self, Founding},
    catalog::{self, METADATA_GROUP},
    clock::{Clock, SystemClock},
    config::{Listen, Seed},
    controller::{BROKERS_MAX, check_addresses, check_name},
    folder::Folder,
    pki::{self, Application, Authority, Holder, Keyring, Trust, files::write_private},
    placement,
    platform::Tuning,
    store::{self, Changes},
};

pub const ADMINISTRATOR: &str = "admin";
const DATA_DIR: &str = "data";
const TLS_DIR: &str = "tls";

/// A cluster to create.
pub struct Plan {
    pub name: String,
    /// They are numbered from 1.
    pub brokers: Vec<Addresses>,
    pub subnet: Option<IpNet>,
    pub exposure: Exposure,
}

/// Where a broker is reached.
#[derive(Clone, Debug)]
pub struct Addresses {
    pub grpc: Address,
    pub peer: Address,
    pub http: Address,
    pub kafka: Address,
}

/// Where it listens. The ports are those of its addresses.
#[derive(Clone, Copy, Default)]
pub struct Exposure {
    /// Default: the address by which it is reached, or every one if that is a name.
    pub listen: Option<IpAddr>,
    pub allow_public: bool,
}

/// Where the files of a cluster are, under the folder in which it was created.
pub struct Layout(pub PathBuf);

impl Addresses {
    /// Clients at `grpc`, and the other three listeners on the next ports.
    pub fn following(grpc: Address) -> Result<Self> {
        let at = |step| {
            anyhow::Ok(Address { port: grpc.port.checked_add(step).context("choose a lower port")?, ..grpc.clone() })
        };
        Ok(Self { peer: at(1)?, http: at(2)?, kafka: at(3)?, grpc })
    }

    /// In the order of their default ports.
    pub fn all(&self) -> [&Address; 4] {
        [&self.grpc, &self.peer, &self.http, &self.kafka]
    }

    /// A name is looked up only if there is a subnet to check it against. It blocks.
    pub fn check(&self, subnet: Option<IpNet>, exposure: Exposure) -> Result<()> {
        for address in [&self.grpc, &self.peer, &self.kafka] {
            let ips = match address.ip() {
                None if subnet.is_some() => {
                    let found = address.to_string().to_socket_addrs();
                    found.with_context(|| format!("cannot look up {address}"))?.map(|found| found.ip()).collect()
                }
                ip => Vec::from_iter(ip),
            };
            ips.iter().zip(subnet.iter().cycle()).try_for_each(|(&ip, &subnet)| check_subnet(ip, subnet))?;
            for ip in ips.into_iter().chain(exposure.listen).filter(|_| !exposure.allow_public) {
                ensure!(
                    !is_public(ip),
                    "{ip} is a public address, and the data plane is meant to be private: choose another, or add --allow-public"
                );
            }
        }
        Ok(())
    }
}

impl Layout {
    /// Holds all that one broker needs, and can be moved as a whole.
    pub fn broker_dir(&self, id: u32) -> PathBuf {
        self.0.join(format!("broker-{id}"))
    }

    pub fn config(&self, id: u32) -> PathBuf {
        self.broker_dir(id).join("broker.toml")
    }

    /// For the first administrator's credentials.
    pub fn admin_dir(&self) -> PathBuf {
        self.0.join(ADMINISTRATOR)
    }

    /// The brokers that have a config here, in order.
    pub fn brokers(&self) -> Result<Vec<u32>> {
        let names = fs::read_dir(&self.0)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
        let ids = names.iter().filter_map(|name| name.to_str()?.strip_prefix("broker-")?.parse().ok());
        let mut ids: Vec<_> = ids.filter(|&id| self.config(id).exists()).collect();
        ids.sort_unstable();
        Ok(ids)
    }
}

/// Writes each broker's config, keys and data folder, and has `keep` write the administrator's credentials into the folder
/// that it is given. The whole must not exist, and appears at once or not at all. It has what a `backup` has, or else nothing.
/// Returns the cluster's id.
pub fn create_cluster(
    layout: &Layout,
    plan: &Plan,
    backup: Option<Frames>,
    keep: impl FnOnce(&Path, Access) -> Result<()>,
) -> Result<String> {
    ensure!(!layout.0.exists(), "{} exists already: name a new folder", layout.0.display());
    check_name("cluster", &plan.name)?;
    ensure!((1..=BROKERS_MAX).contains(&plan.brokers.len()), "a cluster has 1 to {BROKERS_MAX} brokers");
    plan.brokers.iter().try_for_each(|addresses| addresses.check(plan.subnet, plan.exposure))?;
    let cluster = ClusterRecord {
        name: plan.name.clone(),
        subnet: plan.subnet.map(|subnet| subnet.to_string()),
        ..first_record(hex::encode(pki::secret_bytes::<8>()), &plan.brokers)
    };
    cluster.brokers.iter().try_for_each(|broker| check_addresses(&cluster, broker))?;

    let (id, draft) = (cluster.id.clone(), Layout(layout.0.with_added_extension("incomplete")));
    if draft.0.exists() {
        fs::remove_dir_all(&draft.0)?;
    }
    let write = || {
        DirBuilder::new().recursive(true).mode(0o700).create(&draft.0)?;
        keep(&draft.admin_dir(), write_cluster(&draft, cluster, plan, backup)?)
    };
    write().with_context(|| format!("cannot create a cluster in {}", draft.0.display()))?;
    fs::rename(&draft.0, &layout.0)?;
    File::open(layout.0.join(".."))?.sync_all()?;
    Ok(id)
}

/// Writes the configs and keys of brokers.
pub struct Outfitter<'a> {
    pub layout: &'a Layout,
    pub cluster_id: &'a str,
    /// The ids and peer addresses of the cluster's brokers.
    pub members: Vec<(u32, String)>,
    pub exposure: Exposure,
}

impl Outfitter<'_> {
    /// If this broker has a folder already, that is renamed and kept. The new one has no data and no authority's key, so the
    /// broker gets those from its peers.
    pub fn outfit(&self, id: u32, addresses: &Addresses, key_pem: &str, access: BrokerAccess) -> Result<()> {
        self.write(id, addresses, key_pem, access).map(drop)
    }

    fn write(&self, id: u32, addresses: &Addresses, key_pem: &str, access: BrokerAccess) -> Result<Keyring> {
        let (dir, Exposure { listen, allow_public }) = (self.layout.broker_dir(id), self.exposure);
        if dir.exists() {
            fs::rename(&dir, dir.with_added_extension(format!("replaced-{}", SystemClock.now())))?;
        }
        let keyring = Keyring::create(&dir.join(TLS_DIR), key_pem, access)?;
        let [grpc, peer, http, kafka] = addresses.all().map(|address| {
            SocketAddr::new(listen.or(address.ip()).unwrap_or(Ipv4Addr::UNSPECIFIED.into()), address.port)
        });
        let others = self.members.iter().filter(|(other, _)| *other != id);
        let config = Config {
            cluster_id: self.cluster_id.to_owned(),
            id,
            data_dir: DATA_DIR.into(),
            tls_dir: TLS_DIR.into(),
            memory: Config::memory_default(),
            disk_reserve: None,
            transfer_rate: Config::transfer_rate_default(),
            scrub_rate: Config::scrub_rate_default(),
            allow_public,
            evidence_lock: None,
            listen: Listen { grpc, peer, http, kafka },
            archive: Config::archive_default(),
            evidence: None,
            seeds: others.cloned().map(|(id, peer)| Seed { id, peer }).collect(),
        };
        write_private(&self.layout.config(id), &toml::to_string(&config)?)?;
        File::open(&self.layout.0)?.sync_all()?;
        Ok(keyring)
    }
}

fn write_cluster(layout: &Layout, mut cluster: ClusterRecord, plan: &Plan, backup: Option<Frames>) -> Result<Access> {
    let now = SystemClock.now();
    let (servers, server_record) = Authority::generate(&cluster.id, AuthorityKind::Server, None, now)?;
    let (clients, client_record) = Authority::generate(&cluster.id, AuthorityKind::Client, None, now)?;
    let trust = Trust(TrustRecord { authorities: vec![server_record, client_record], ..TrustRecord::default() });
    let issue = |authority: &Authority, holder| {
        let Application { key, request } = Application::generate()?;
        anyhow::Ok((key, authority.issue(holder, &pki::requested_key(&request)?, now, trust.policy().lifetime_ms)?))
    };

    let (key, certificate) = issue(&clients, Holder::User(ADMINISTRATOR))?;
    let access = Access {
        certificate: pki::to_pem([&certificate.der]),
        private_key: Some(key),
        certificate_authority: trust.bundle(AuthorityKind::Server),
        details: None,
    };
    let detail =
        format!("cluster {}, user {ADMINISTRATOR}, granted all, certificate {}", cluster.name, certificate.serial);
    let entry = AuditEntry { time: now, action: "create_cluster".to_owned(), detail, ..AuditEntry::default() };
    let admin = UserRecord { created_at: now, certificates: vec![certificate], keeps_own_key: true, ..administrator() };

    let members = cluster.brokers.iter().map(|broker| (broker.id, broker.peer_address.clone())).collect();
    let outfitter = Outfitter { layout, cluster_id: &cluster.id, members, exposure: plan.exposure };
    for (broker, addresses) in cluster.brokers.iter().zip(&plan.brokers) {
        let (key, certificate) = issue(&servers, Holder::Broker(broker.id, Trust::hosts_of(broker)))?;
        let keyring = outfitter.write(broker.id, addresses, &key, trust.broker_access(&certificate))?;
        for authority in [&servers, &clients] {
            keyring.keep_authority_key(&authority.certificate.serial, &authority.key_pem())?;
        }
    }
    let dirs = Vec::from_iter(cluster.brokers.iter().map(|broker| layout.broker_dir(broker.id).join(DATA_DIR)));
    let trust = trust.0;
    if let Some(frames) = backup {
        restore::fill(dirs, Founding { cluster, trust, administrator: admin, entry }, frames)
            .context("cannot restore the backup")?;
        return Ok(access);
    }
    let first = Changes::from([
        catalog::put_trust(&trust),
        catalog::put_user(&admin),
        catalog::append_audit(&mut cluster, entry),
    ]);
    for (broker, dir) in cluster.brokers.iter().zip(dirs) {
        found_folder(Arc::new(OsDisk), &dir, &cluster, broker, first.clone(), Tuning::JOURNAL_BYTES, now)?;
    }
    Ok(access)
}

/// Without a credential.
pub(crate) fn administrator() -> UserRecord {
    UserRecord {
        id: METADATA_GROUP + 1,
        name: ADMINISTRATOR.to_owned(),
        permissions: Permission::all(),
        ..UserRecord::default()
    }
}

pub(crate) fn first_record(id: String, brokers: &[Addresses]) -> ClusterRecord {
    let record = |(id, addresses): (u32, &Addresses)| BrokerRecord {
        id,
        incarnation: fastrand::u64(1..),
        grpc_address: addresses.grpc.to_string(),
        peer_address: addresses.peer.to_string(),
        http_address: addresses.http.to_string(),
        kafka_address: addresses.kafka.to_string(),
        ..BrokerRecord::default()
    };
    let brokers: Vec<_> = (1..).zip(brokers).map(record).collect();
    ClusterRecord {
        id,
        format_level: catalog::FORMAT_LEVEL,
        id_next: administrator().id + 1,
        metadata: Some(placement::found(METADATA_GROUP, &brokers)),
        revision: 1,
        broker_id_next: brokers.len() as u32 + 1,
        brokers,
        ..ClusterRecord::default()
    }
}

/// Each of a cluster's first brokers begins with the same committed entries in its metadata log, which describe it.
pub(crate) fn found_folder(
    disk: Arc<dyn Disk>,
    dir: &Path,
    cluster: &ClusterRecord,
    broker: &BrokerRecord,
    mut first: Changes,
    journal_bytes: u64,
    created: i64,
) -> Result<()> {
    let folder = Folder { disk: &*disk, dir, cluster_id: &cluster.id, broker: broker.id };
    folder.format(journal_bytes)?;
    let founders = Membership::new(cluster.brokers.iter().map(|founder| replica_id(0, founder.id)).collect());
    first.extend([catalog::put_cluster(cluster)]);
    let entries: Vec<Entry> = store::genesis(first, created);
    let (term, commit) = entries.last().map(|last| (last.term, last.index)).expect("genesis has entries");
    let (replica, membership) = (replica_id(0, broker.id), founders.encode_to_vec().into());
    let create = Op::Create { replica, membership, segment_bytes: Tuning::STORE_SEGMENT_BYTES };
    let ops = [create, Op::Vote { term, vote: 0 }, Op::Append(entries), Op::Commit(commit)];
    Storage::open(disk.clone(), dir)?.write(ops.map(|op| (METADATA_GROUP, op)))?;
    folder.claim(broker.incarnation)
}
