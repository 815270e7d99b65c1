//! A broker's TOML file.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::budget::Budget;

/// Relative paths in the file are taken from its own folder.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub cluster_id: String,
    pub id: u32,
    pub data_dir: PathBuf,
    /// The memory budget, RocksDB and guests included. Default: 1 GiB. It does not cover the kernel's page cache.
    #[serde(default = "Config::memory_default")]
    pub memory: ByteSize,
    pub listen: Listen,
    pub tls: Tls,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Listen {
    /// For clients.
    pub grpc: SocketAddr,
    /// For the other brokers.
    pub peer: SocketAddr,
}

/// PEM files.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// Signs brokers' certificates, and so opens the peer listener.
    pub broker_ca: PathBuf,
    /// Signs clients' certificates, and so opens the gRPC listener.
    pub client_ca: PathBuf,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read the config {}", path.display()))?;
        let mut config: Self =
            toml::from_str(&text).with_context(|| format!("correct the config {}", path.display()))?;
        ensure!(
            config.memory.as_u64() >= Budget::BYTES_MIN,
            "memory in {} is {}: set it to at least {}",
            path.display(),
            config.memory,
            ByteSize(Budget::BYTES_MIN)
        );
        let Tls { cert, key, broker_ca, client_ca } = &mut config.tls;
        for relative in [&mut config.data_dir, cert, key, broker_ca, client_ca] {
            *relative = path.with_file_name("").join(&relative);
        }
        Ok(config)
    }

    pub(crate) fn memory_default() -> ByteSize {
        ByteSize::gib(1)
    }
}
