//! Stands in for RocksDB: a map, and one checksummed file on the simulated disk that each flush replaces.

use std::{
    collections::BTreeMap,
    io::ErrorKind,
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::Result;
use bytes::Bytes;
use cauce_storage::{Access, Disk, SimDisk};
use parking_lot::Mutex;

use super::one_in;
use crate::store::{Corrupt, Engine, Pairs, Patch, PatchBuilder, Verb, pair_bytes};

type Map = BTreeMap<Bytes, Bytes>;

pub struct SimEngine {
    disk: SimDisk,
    file: PathBuf,
    pairs: Mutex<Map>,
}

impl SimEngine {
    pub fn open(disk: SimDisk, dir: &Path) -> Result<Self> {
        disk.create_dir(dir)?;
        disk.sync_dir(dir.parent().unwrap())?;
        let mut engine = Self { disk, file: dir.join("table"), pairs: Mutex::default() };
        engine.pairs = engine.load()?.into();
        Ok(engine)
    }

    fn load(&self) -> Result<Map> {
        let bytes = match self.disk.open(&self.file, Access::Read) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Map::new()),
            file => file?.read(0, usize::MAX)?,
        };
        let whole =
            bytes.split_first_chunk().filter(|(sum, rest)| u32::from_le_bytes(**sum) == crc_fast::crc32_iscsi(rest));
        let (_, table) = whole.ok_or(Corrupt("the table fails its checksum".to_owned()))?;
        Ok(Patch::parse(Bytes::copy_from_slice(table))?.changes().map(|(key, value)| (key, value.unwrap())).collect())
    }
}

impl Engine for SimEngine {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.pairs.lock().get(key).cloned())
    }

    fn rules_out(&self, key: &[u8]) -> bool {
        !self.pairs.lock().contains_key(key) && !one_in(4)
    }

    fn write(&self, changes: &mut dyn Iterator<Item = (Vec<u8>, Option<&[u8]>)>) -> Result<()> {
        for (key, value) in changes {
            match value {
                Some(value) => self.pairs.lock().insert(key.into(), Bytes::copy_from_slice(value)),
                None => self.pairs.lock().remove(&key[..]),
            };
        }
        // RocksDB flushes when it likes.
        if one_in(40) { self.flush() } else { Ok(()) }
    }

    fn erase(&self, keys: Range<Vec<u8>>) -> Result<()> {
        self.pairs.lock().retain(|key, _| !(&keys.start[..]..&keys.end[..]).contains(&&key[..]));
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        // A flush that papered over damage would hide it from the broker.
        self.load()?;
        let mut table = PatchBuilder::default();
        self.pairs.lock().iter().for_each(|(key, value)| table.push(Verb::Put, &[key], &[value]));
        let bytes = table.finish().bytes().clone();
        let draft = self.file.with_extension("draft");
        self.disk.remove(&draft)?;
        let file = self.disk.open(&draft, Access::Write)?;
        file.write(0, &[&crc_fast::crc32_iscsi(&bytes).to_le_bytes(), &bytes])?;
        file.sync()?;
        self.disk.rename(&draft, &self.file)?;
        Ok(self.disk.sync_dir(self.file.parent().unwrap())?)
    }

    fn freeze(&self) -> Box<dyn Pairs> {
        Box::new(self.pairs.lock().clone())
    }
}

impl Pairs for SimEngine {
    fn scan(&self, keys: Range<Vec<u8>>, bytes_max: usize) -> Result<Vec<(Bytes, Bytes)>> {
        self.pairs.lock().scan(keys, bytes_max)
    }
}

impl Pairs for Map {
    fn scan(&self, keys: Range<Vec<u8>>, bytes_max: usize) -> Result<Vec<(Bytes, Bytes)>> {
        let mut bytes = 0;
        let pairs = self.range(Bytes::from(keys.start)..Bytes::from(keys.end)).take_while(|(key, value)| {
            bytes += pair_bytes(key, value);
            bytes - pair_bytes(key, value) < bytes_max
        });
        Ok(pairs.map(|(key, value)| (key.clone(), value.clone())).collect())
    }
}
