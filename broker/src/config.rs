//! A broker's TOML file.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use cauce_objects::{Location, Lock};
use cauce_proto::internal::BrokerRecord;
use serde::{Deserialize, Serialize};

use crate::{
    address::{Address, is_public},
    budget::Budget,
};

/// Relative paths in the file are taken from its own folder.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub cluster_id: String,
    pub id: u32,
    pub data_dir: PathBuf,
    /// The folder of its keys, which it rewrites as it renews them.
    pub tls_dir: PathBuf,
    /// The memory budget, RocksDB and guests included. Default: 1 GiB. It does not cover the kernel's page cache.
    #[serde(default = "Config::memory_default")]
    pub memory: ByteSize,
    /// Producers are refused while less than this is free. Default: 1 GiB, or a tenth of a disk of under 10 GiB.
    pub disk_reserve: Option<ByteSize>,
    /// How much this broker copies from its peers each second, to fill new or damaged replicas. Default: 64 MiB.
    #[serde(default = "Config::transfer_rate_default")]
    pub transfer_rate: ByteSize,
    /// How much it reads each second in search of damage. Default: 4 MiB, which covers 1 TiB in three days.
    #[serde(default = "Config::scrub_rate_default")]
    pub scrub_rate: ByteSize,
    /// Whether clients and brokers may reach it at a public address.
    #[serde(default)]
    pub allow_public: bool,
    /// The Object Lock that the bucket for evidence must put on new objects. Default: `compliance`.
    pub evidence_lock: Option<Lock>,
    pub listen: Listen,
    /// Where archived topics go. All brokers must have the same. Default: the folder `archive` beside this file's folder.
    #[serde(default = "Config::archive_default")]
    pub archive: Location,
    /// Where dead letters and the audit trail are drained to, if anywhere. Likewise the same for all.
    pub evidence: Option<Location>,
    /// Whom to ask for the cluster's metadata while the data folder has none. One that is still a member is enough.
    #[serde(default)]
    pub seeds: Vec<Seed>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Seed {
    pub id: u32,
    /// Its peer listener, as `host:port`.
    pub peer: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Listen {
    /// For clients.
    pub grpc: SocketAddr,
    /// For the other brokers.
    pub peer: SocketAddr,
    /// For the management API.
    pub http: SocketAddr,
    /// For Kafka's clients.
    pub kafka: SocketAddr,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).with_context(|| format!("cannot read the config {}", path.display()))?;
        let mut config: Self = toml::from_str(&cauce_record::text::decode(&bytes))
            .with_context(|| format!("correct the config {}", path.display()))?;
        for (key, size, least) in [
            ("memory", Some(config.memory), ByteSize(Budget::BYTES_MIN)),
            ("disk_reserve", config.disk_reserve, ByteSize::mib(1)),
            ("transfer_rate", Some(config.transfer_rate), ByteSize::mib(1)),
            ("scrub_rate", Some(config.scrub_rate), ByteSize::kib(64)),
        ] {
            let size = size.unwrap_or(least);
            ensure!(size >= least, "{key} in {} is {size}: set it to at least {least}", path.display());
        }
        for relative in [&mut config.data_dir, &mut config.tls_dir] {
            *relative = path.with_file_name("").join(&relative);
        }
        config.evidence.iter_mut().chain([&mut config.archive]).for_each(|it| it.rebase(&path.with_file_name("")));
        ensure!(
            config.evidence_lock == Some(Lock::None) || !config.evidence.as_ref().is_some_and(Location::is_folder),
            "[evidence] in {} is a folder, which has no Object Lock: give a bucket, or set evidence_lock = \"none\"",
            path.display()
        );
        ensure!(
            !config.tls_dir.starts_with(&config.data_dir),
            "tls_dir in {} is inside data_dir, whose copies must hold no keys: move it",
            path.display()
        );
        config.check_private(&BrokerRecord::default()).map(|()| config)
    }

    /// Fails if it is to listen, or be reached as `advertised` says, on a public address without the setting for that.
    pub(crate) fn check_private(&self, advertised: &BrokerRecord) -> Result<()> {
        let reached = [&advertised.grpc_address, &advertised.peer_address, &advertised.kafka_address]
            .map(|text| text.parse::<Address>().ok()?.ip());
        let Listen { grpc, peer, kafka, .. } = self.listen;
        let ips = [grpc.ip(), peer.ip(), kafka.ip()].into_iter().chain(reached.into_iter().flatten());
        for ip in ips.filter(|_| !self.allow_public) {
            ensure!(
                !is_public(ip),
                "{ip} is a public address, and the data plane is meant to be private: choose another, or set allow_public"
            );
        }
        Ok(())
    }

    pub(crate) fn seed_records(&self) -> Vec<BrokerRecord> {
        let record =
            |seed: &Seed| BrokerRecord { id: seed.id, peer_address: seed.peer.clone(), ..BrokerRecord::default() };
        self.seeds.iter().map(record).collect()
    }

    pub(crate) fn archive_default() -> Location {
        Location::new("../archive")
    }

    pub(crate) fn memory_default() -> ByteSize {
        ByteSize::gib(1)
    }

    pub(crate) fn transfer_rate_default() -> ByteSize {
        ByteSize::mib(64)
    }

    pub(crate) fn scrub_rate_default() -> ByteSize {
        ByteSize::mib(4)
    }
}
