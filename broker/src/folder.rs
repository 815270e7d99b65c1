//! A broker's data folder: whose it is, and what has been set aside in it. Every call blocks.

use std::{
    fs::{self, File, TryLockError},
    io::ErrorKind,
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use cauce_storage::{Access, Disk, Storage};
use serde::{Deserialize, Serialize};

const IDENTITY: &str = "identity.toml";
const IDENTITY_BYTES_MAX: usize = 4096;
/// The identity under which the folder asks to join, until it has been let in.
const JOINING: &str = "joining";
/// The version of the folder's layout.
const FORMAT: u32 = 1;
/// RocksDB's folder within it.
pub const STORE_DIR: &str = "store";
/// Says that RocksDB was found damaged while it was open.
const STORE_CONDEMNED: &str = "store-condemned";
/// Damaged files wait here until peers have made up for them, in case none can.
const ASIDE_DIR: &str = "set-aside";

#[derive(Deserialize, Serialize)]
struct Identity {
    format: u32,
    cluster_id: String,
    broker: u32,
    /// In hexadecimal, since TOML's integers are signed.
    incarnation: String,
    /// A later format keeps its meaning, or drops it.
    checksum: u32,
}

pub struct Folder<'a> {
    pub disk: &'a dyn Disk,
    pub dir: &'a Path,
    pub cluster_id: &'a str,
    pub broker: u32,
}

impl Folder<'_> {
    /// A random number that a folder which takes this one's place does not share. Replicas are bound to it.
    /// `None` if the folder is empty, or the file that says whose it is has been damaged.
    pub fn incarnation(&self) -> Result<Option<u64>> {
        self.read_identity(IDENTITY)
    }

    /// The incarnation to join under. It is the same after a crash, since the cluster may already count on this folder.
    pub fn begin_joining(&self) -> Result<u64> {
        let incarnation = self.read_identity(JOINING)?.unwrap_or_else(|| fastrand::u64(1..));
        // Even if it was there, as its sync may have failed. Nor must a power cut bring back a folder that is disowned.
        self.write_identity(JOINING, incarnation).map(|()| incarnation)
    }

    /// Fails if another folder has taken this one's place since then. It may be the very one that joining would disown.
    pub fn check_joining(&self, incarnation: u64) -> Result<()> {
        ensure!(
            self.read_identity(JOINING)? == Some(incarnation),
            "the data folder {} has changed, as when a disk is mounted there: start the broker again",
            self.dir.display()
        );
        Ok(())
    }

    /// Takes the place of [`claim`](Self::claim) for a folder that has joined. It renames, so that no two share an incarnation.
    pub fn admit(&self) -> Result<()> {
        self.disk.rename(&self.dir.join(JOINING), &self.dir.join(IDENTITY))?;
        self.sync()
    }

    /// Must precede the first vote: a folder that loses its votes needs a new incarnation.
    pub fn end_joining(&self) -> Result<()> {
        self.disk.remove(&self.dir.join(JOINING))?;
        Ok(self.disk.sync_dir(self.dir)?)
    }

    /// Sets aside what a broker has left in it, and makes an empty journal. It is nobody's until claimed or admitted.
    pub fn format(&self, journal_bytes: u64) -> Result<()> {
        self.disk.create_dir(self.dir)?;
        // The identity goes first, so that an interruption leaves a folder that is nobody's.
        self.set_aside(&[IDENTITY])?;
        self.set_aside(&[&Storage::NAMES[..], &[STORE_DIR, STORE_CONDEMNED]].concat())?;
        Ok(Storage::format(self.disk, self.dir, journal_bytes, fastrand::u32(..))?)
    }

    /// Marks the folder as complete. Everything else in it must already be durable.
    pub fn claim(&self, incarnation: u64) -> Result<()> {
        self.write_identity(IDENTITY, incarnation)
    }

    /// Makes the folder and the names in it, or their absence, survive a power cut.
    fn sync(&self) -> Result<()> {
        self.disk.sync_dir(self.dir)?;
        Ok(self.dir.parent().map_or(Ok(()), |parent| self.disk.sync_dir(parent))?)
    }

    /// Has the next start begin with an empty RocksDB.
    pub fn condemn_store(&self) -> Result<()> {
        self.write(STORE_CONDEMNED, &[])
    }

    /// Carries that out, if it is due.
    pub fn clear_condemned_store(&self) -> Result<()> {
        if self.has(STORE_CONDEMNED)? {
            self.set_aside(&[STORE_DIR])?;
            self.disk.remove(&self.dir.join(STORE_CONDEMNED))?;
            self.disk.sync_dir(self.dir)?;
        }
        Ok(())
    }

    pub fn delete_set_aside(&self) -> Result<()> {
        Ok(self.disk.remove(&self.dir.join(ASIDE_DIR))?)
    }

    fn read_identity(&self, name: &str) -> Result<Option<u64>> {
        let (dir, path) = (self.dir.display(), self.dir.join(name));
        let bytes = match self.disk.open(&path, Access::Read).and_then(|file| file.read(0, IDENTITY_BYTES_MAX)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let table: toml::Table = toml::from_slice(&bytes).unwrap_or_default();
        let format = table.get("format").and_then(toml::Value::as_integer).unwrap_or_default();
        let identity = table.try_into::<Identity>().ok();
        if identity.as_ref().is_some_and(|identity| identity.checksum != identity.sum()) {
            return Ok(None);
        }
        ensure!(
            format <= FORMAT.into(),
            "the data folder {dir} has format version {format}, which this release cannot read: run a newer Cauce"
        );
        let Some(identity) = identity else { return Ok(None) };
        ensure!(
            (identity.cluster_id.as_str(), identity.broker) == (self.cluster_id, self.broker),
            "the data folder {dir} belongs to broker {} of cluster {}, not to broker {} of cluster {}: correct data_dir",
            identity.broker,
            identity.cluster_id,
            self.broker,
            self.cluster_id
        );
        Ok(u64::from_str_radix(&identity.incarnation, 16).ok())
    }

    fn write_identity(&self, name: &str, incarnation: u64) -> Result<()> {
        let (cluster_id, incarnation) = (self.cluster_id.to_owned(), format!("{incarnation:016x}"));
        let mut identity = Identity { format: FORMAT, cluster_id, broker: self.broker, incarnation, checksum: 0 };
        identity.checksum = identity.sum();
        self.write(name, toml::to_string(&identity)?.as_bytes())?;
        self.sync()
    }

    fn has(&self, name: &str) -> Result<bool> {
        Ok(self.disk.list(self.dir)?.iter().any(|found| found == name))
    }

    fn set_aside(&self, names: &[&str]) -> Result<()> {
        let aside = self.dir.join(ASIDE_DIR).join(format!("{:08x}", fastrand::u32(..)));
        for name in self.disk.list(self.dir)?.iter().filter(|found| names.contains(&found.as_str())) {
            self.disk.create_dir(&aside)?;
            self.disk.rename(&self.dir.join(name), &aside.join(name))?;
        }
        Ok(self.disk.sync_dir(self.dir)?)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let file = self.disk.open(&self.dir.join(name), Access::Write)?;
        file.write(0, &[bytes])?;
        file.truncate(bytes.len() as u64)?;
        file.sync()?;
        Ok(self.disk.sync_dir(self.dir)?)
    }
}

impl Identity {
    fn sum(&self) -> u32 {
        let Self { format, cluster_id, broker, incarnation, .. } = self;
        crc_fast::crc32_iscsi(format!("{format} {cluster_id} {broker} {incarnation}").as_bytes())
    }
}

/// Keeps other processes out of a data folder until the result is dropped. It creates the folder, and not its parents.
pub fn lock(dir: &Path) -> Result<File> {
    let unusable =
        || format!("cannot use the data folder {}: check data_dir, and that its disk is mounted", dir.display());
    if !dir.exists() {
        fs::create_dir(dir).with_context(unusable)?;
    }
    let lock = File::open(dir).with_context(unusable)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("the data folder {} is in use by another broker: stop that one, or correct data_dir", dir.display())
        }
        locked => locked.with_context(unusable).map(|()| lock),
    }
}
