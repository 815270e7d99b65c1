//! A broker's data folder: whose it is, and who may use it.

use std::{
    fs::{self, File, TryLockError},
    io::{ErrorKind, Write},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::Config;

const IDENTITY: &str = "identity.toml";
/// The version of the folder's layout.
const FORMAT: u32 = 1;
/// RocksDB's folder within it.
pub const STORE_DIR: &str = "store";

#[derive(Deserialize, Serialize)]
struct Identity {
    format: u32,
    cluster_id: String,
    broker: u32,
    /// In hexadecimal, since TOML's integers are signed.
    incarnation: String,
}

/// A data folder that this process alone has open, until it is dropped.
pub struct Folder {
    /// Random, and different for a folder that takes this one's place. Replicas are bound to it.
    pub incarnation: u64,
    _lock: File,
}

impl Folder {
    /// Marks a folder as complete. Everything else in it must already be durable.
    pub fn claim(dir: &Path, cluster_id: &str, broker: u32, incarnation: u64) -> Result<()> {
        let (cluster_id, incarnation) = (cluster_id.to_owned(), format!("{incarnation:016x}"));
        let mut file = File::create_new(dir.join(IDENTITY))?;
        file.write_all(toml::to_string(&Identity { format: FORMAT, cluster_id, broker, incarnation })?.as_bytes())?;
        file.sync_all()?;
        Ok(File::open(dir)?.sync_all()?)
    }

    pub fn open(config: &Config) -> Result<Self> {
        let (dir, path) = (config.data_dir.display(), config.data_dir.join(IDENTITY));
        let lock = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(
                "the data folder {dir} is missing or has been emptied. Broker {} cannot start without it, since it could \
                 go back on its votes: check data_dir in its config, and that its disk is mounted",
                config.id
            ),
            opened => opened.with_context(|| format!("cannot open {}", path.display()))?,
        };
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("the data folder {dir} is in use by another broker: stop that one, or correct data_dir")
            }
            locked => locked.with_context(|| format!("cannot lock {}", path.display()))?,
        }

        let damaged = || format!("{} is damaged", path.display());
        let table: toml::Table = fs::read_to_string(&path).with_context(damaged)?.parse().with_context(damaged)?;
        if let Some(format) =
            table.get("format").and_then(toml::Value::as_integer).filter(|&found| found > FORMAT.into())
        {
            bail!(
                "the data folder {dir} has format version {format}, which this release cannot read: run a newer Cauce"
            );
        }
        let identity: Identity = table.try_into().with_context(damaged)?;
        ensure!(
            (&identity.cluster_id, identity.broker) == (&config.cluster_id, config.id),
            "the data folder {dir} belongs to broker {} of cluster {}, not to broker {} of cluster {}: correct data_dir",
            identity.broker,
            identity.cluster_id,
            config.id,
            config.cluster_id
        );
        Ok(Self { incarnation: u64::from_str_radix(&identity.incarnation, 16).with_context(damaged)?, _lock: lock })
    }
}
