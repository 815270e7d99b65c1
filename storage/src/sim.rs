//! A disk in memory that can lose power. Killing a process cannot show a missing sync; this can.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};

use crate::{Access, Disk, DiskFile};

const SECTOR_BYTES: usize = 512;

/// Clones share one disk.
#[derive(Clone, Default)]
pub struct SimDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    names: BTreeMap<PathBuf, Node>,
    names_durable: BTreeMap<PathBuf, Node>,
    files: Vec<Contents>,
    /// How many more changes succeed, if that is limited.
    changes_left: Option<u64>,
    fail_next_sync: bool,
}

#[derive(Clone, Copy)]
enum Node {
    Dir,
    File(usize),
}

#[derive(Default)]
struct Contents {
    cached: Vec<u8>,
    durable: Vec<u8>,
}

impl SimDisk {
    /// Lets `count` more writes, syncs and removals succeed, and fails the rest until the next power cut.
    pub fn fail_after(&self, count: u64) {
        self.0.lock().changes_left = Some(count);
    }

    /// The next file sync fails and drops what it should have written, as Linux does.
    pub fn fail_next_sync(&self) {
        self.0.lock().fail_next_sync = true;
    }

    /// Each unsynced name, size and sector is kept or lost, at random.
    pub fn cut_power(&self, rng: &mut fastrand::Rng) {
        let state = &mut *self.0.lock();
        (state.changes_left, state.fail_next_sync) = (None, false);
        let mut names = BTreeMap::new();
        for path in state.names.keys().chain(state.names_durable.keys()).collect::<std::collections::BTreeSet<_>>() {
            let node = if rng.bool() { &state.names } else { &state.names_durable }.get(path);
            let reachable = path.parent().is_none_or(|dir| dir.parent().is_none() || names.contains_key(dir));
            names.extend(node.filter(|_| reachable).map(|&node| (path.clone(), node)));
        }
        (state.names, state.names_durable) = (names.clone(), names);
        for Contents { cached, durable } in state.files.iter_mut().filter(|file| file.cached != file.durable) {
            durable.resize(if rng.bool() { cached.len() } else { durable.len() }, 0);
            for (old, new) in durable.chunks_mut(SECTOR_BYTES).zip(cached.chunks(SECTOR_BYTES)) {
                let common = old.len().min(new.len());
                if rng.bool() {
                    old[..common].copy_from_slice(&new[..common]);
                }
            }
            cached.clone_from(durable);
        }
    }

    /// Changes a file behind its owner's back.
    ///
    /// # Panics
    /// If there is no such file.
    pub fn tamper(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let state = &mut *self.0.lock();
        let Some(&Node::File(number)) = state.names.get(path) else { panic!("no file {}", path.display()) };
        let file = &mut state.files[number];
        change(&mut file.cached);
        file.durable.clone_from(&file.cached);
    }

    fn change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        if let Some(left) = &mut state.changes_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the simulated disk has stopped"))?;
        }
        Ok(state)
    }
}

impl Disk for SimDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let state = &mut *self.0.lock();
        let number = match state.names.get(path) {
            Some(&Node::File(number)) => number,
            None if access == Access::Write && path.parent().is_some_and(|dir| state.names.contains_key(dir)) => {
                state.names.insert(path.to_owned(), Node::File(state.files.len()));
                state.files.push(Contents::default());
                state.files.len() - 1
            }
            _ => return Err(ErrorKind::NotFound.into()),
        };
        Ok(Box::new(SimFile { disk: self.clone(), number }))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.change()?.names.extend(path.ancestors().map(|dir| (dir.to_owned(), Node::Dir)));
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let state = self.0.lock();
        let children = state.names.keys().filter(|path| path.parent() == Some(dir));
        Ok(children.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let State { names, names_durable, .. } = &mut *self.change()?;
        names_durable.retain(|path, _| {
            let child = path.ancestors().find(|ancestor| ancestor.parent() == Some(dir));
            child.is_none_or(|child| names.contains_key(child))
        });
        let children = names.iter().filter(|(path, _)| path.parent() == Some(dir));
        names_durable.extend(children.map(|(path, &node)| (path.clone(), node)));
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change()?.names.retain(|name, _| !name.starts_with(path));
        Ok(())
    }
}

struct SimFile {
    disk: SimDisk,
    number: usize,
}

impl DiskFile for SimFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.0.lock().files[self.number].cached.len() as u64)
    }

    fn read(&self, position: u64, length: usize) -> io::Result<Vec<u8>> {
        let state = self.disk.0.lock();
        let rest = state.files[self.number].cached.get(position as usize..).unwrap_or_default();
        Ok(rest[..length.min(rest.len())].to_vec())
    }

    fn write(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let (bytes, position) = (parts.concat(), position as usize);
        let cached = &mut self.disk.change()?.files[self.number].cached;
        cached.resize(cached.len().max(position + bytes.len()), 0);
        cached[position..][..bytes.len()].copy_from_slice(&bytes);
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.disk.change()?.files[self.number].cached.resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.change()?;
        let file = &mut state.files[self.number];
        if std::mem::take(&mut state.fail_next_sync) {
            file.cached.clone_from(&file.durable);
            return Err(io::Error::other("the simulated sync failed"));
        }
        file.durable.clone_from(&file.cached);
        Ok(())
    }
}
