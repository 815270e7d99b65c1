//! A disk in memory that can lose power. Killing a process cannot show a missing sync; this can.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    io::{self, ErrorKind},
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};

use crate::{Access, Disk, DiskFile, Space};

const SECTOR_BYTES: usize = 512;
const UNLIMITED_BYTES: u64 = 8 << 30;

/// Clones share one disk. Paths are absolute.
#[derive(Clone, Default)]
pub struct SimDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The root is the first, once anything has been created.
    dirs: Vec<Dir>,
    files: Vec<Contents>,
    /// How many more changes succeed, if that is limited.
    changes_left: Option<u64>,
    fail_next_sync: bool,
    /// The files whose syncs have been put off, while that is being done.
    deferred: Option<Vec<usize>>,
    /// What all files together may hold, if that is limited.
    capacity: Option<u64>,
    bytes_evicted: u64,
}

#[derive(Clone, Copy)]
enum Node {
    Dir(usize),
    File(usize),
}

#[derive(Default)]
struct Dir {
    names: BTreeMap<OsString, Node>,
    /// What the names that have changed since the last sync were then.
    unsynced: BTreeMap<OsString, Option<Node>>,
}

impl Dir {
    fn set(&mut self, name: &OsStr, node: Option<Node>) -> Option<Node> {
        let old = self.names.remove(name);
        self.names.extend(node.map(|node| (name.to_owned(), node)));
        self.unsynced.entry(name.to_owned()).or_insert(old);
        old
    }
}

#[derive(Default)]
struct Contents {
    cached: Vec<u8>,
    durable: Vec<u8>,
    /// The two differ only within this.
    dirty: Option<Range<usize>>,
    /// Whether writing it back has failed, and nobody has been told yet.
    has_failed: bool,
}

impl Contents {
    fn soil(&mut self, range: Range<usize>) {
        let old = self.dirty.take().unwrap_or(range.clone());
        self.dirty = Some(old.start.min(range.start)..old.end.max(range.end));
    }
}

impl State {
    fn find(&self, path: &Path) -> Option<Node> {
        path.iter().skip(1).try_fold(Node::Dir(0), |node, name| match node {
            Node::Dir(number) => self.dirs.get(number)?.names.get(name).copied(),
            Node::File(_) => None,
        })
    }

    fn dir(&mut self, path: &Path) -> io::Result<&mut Dir> {
        let Some(Node::Dir(number)) = self.find(path) else { return Err(ErrorKind::NotFound.into()) };
        self.dirs.get_mut(number).ok_or(ErrorKind::NotFound.into())
    }

    /// Returns what had that name.
    fn set(&mut self, path: &Path, node: Option<Node>) -> io::Result<Option<Node>> {
        let (dir, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok(self.dir(dir)?.set(name, node))
    }

    fn walk(&self, dir: usize, path: &mut Vec<OsString>, visit: &mut impl FnMut(&[OsString], &OsStr, usize)) {
        for (name, node) in self.dirs.get(dir).into_iter().flat_map(|dir| &dir.names) {
            match *node {
                Node::File(number) => visit(path, name, number),
                Node::Dir(number) => {
                    path.push(name.clone());
                    self.walk(number, path, visit);
                    path.pop();
                }
            }
        }
    }

    fn used(&self) -> u64 {
        let mut used = 0;
        self.walk(0, &mut Vec::new(), &mut |_, _, number| used += self.files[number].cached.len() as u64);
        used
    }
}

impl SimDisk {
    /// Lets `count` more writes, syncs and removals succeed, and fails the rest until the next power cut.
    pub fn fail_after(&self, count: u64) {
        self.0.lock().changes_left = Some(count);
    }

    pub fn bytes_evicted(&self) -> u64 {
        self.0.lock().bytes_evicted
    }

    /// The next file sync fails and drops what it should have written, as Linux does.
    pub fn fail_next_sync(&self) {
        self.0.lock().fail_next_sync = true;
    }

    /// Until [`finish_syncs`](Self::finish_syncs), a file's sync returns without having done anything.
    pub fn defer_syncs(&self) {
        self.0.lock().deferred.get_or_insert_default();
    }

    pub fn finish_syncs(&self) -> io::Result<()> {
        let deferred = self.0.lock().deferred.take();
        deferred.into_iter().flatten().try_for_each(|number| SimFile { disk: self.clone(), number }.sync())
    }

    /// Leaves room for only this many more bytes, or lifts the limit.
    pub fn limit_free_space(&self, bytes: Option<u64>) {
        let mut state = self.0.lock();
        state.capacity = bytes.map(|bytes| state.used() + bytes);
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        let mut collect = |dir: &[OsString], name: &OsStr, _| paths.push(PathBuf::from_iter(dir).join(name));
        self.0.lock().walk(0, &mut vec!["/".into()], &mut collect);
        paths
    }

    /// Each unsynced name, size and sector is kept or lost, at random.
    pub fn cut_power(&self, rng: &mut fastrand::Rng) {
        let state = &mut *self.0.lock();
        (state.changes_left, state.fail_next_sync, state.deferred) = (None, false, None);
        for dir in &mut state.dirs {
            for (name, durable) in std::mem::take(&mut dir.unsynced).into_iter().filter(|_| rng.bool()) {
                dir.set(&name, durable);
            }
            dir.unsynced.clear();
        }
        for Contents { cached, durable, dirty, .. } in state.files.iter_mut().filter(|file| file.dirty.is_some()) {
            *dirty = None;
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
        let Some(Node::File(number)) = state.find(path) else { panic!("no file {}", path.display()) };
        let file = &mut state.files[number];
        change(&mut file.cached);
        file.durable.clone_from(&file.cached);
        file.dirty = None;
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
    /// It keeps a file's failure to itself, as Linux may.
    fn write_back(&self, _: &Path) -> bool {
        let dirty = Vec::from_iter(
            self.0.lock().files.iter().enumerate().filter(|(_, file)| file.dirty.is_some()).map(|(number, _)| number),
        );
        for number in dirty {
            let has_failed = SimFile { disk: self.clone(), number }.sync().is_err();
            self.0.lock().files[number].has_failed = has_failed;
        }
        true
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let state = &mut *self.0.lock();
        let number = match state.find(path) {
            Some(Node::File(number)) => number,
            None if access == Access::Write => {
                state.set(path, Some(Node::File(state.files.len())))?;
                state.files.push(Contents::default());
                state.files.len() - 1
            }
            _ => return Err(ErrorKind::NotFound.into()),
        };
        Ok(Box::new(SimFile { disk: self.clone(), number }))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let state = &mut *self.change()?;
        state.dirs.resize_with(state.dirs.len().max(1), Dir::default);
        let missing: Vec<_> = path.ancestors().take_while(|dir| state.find(dir).is_none()).collect();
        for dir in missing.into_iter().rev() {
            state.set(dir, Some(Node::Dir(state.dirs.len())))?;
            state.dirs.push(Dir::default());
        }
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        Ok(self.0.lock().dir(dir)?.names.keys().map(|name| name.to_string_lossy().into_owned()).collect())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.change()?.dir(dir).map(|dir| dir.unsynced.clear())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let _absent = self.change()?.set(path, None);
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let state = &mut *self.change()?;
        state.set(to, Some(state.find(from).ok_or(ErrorKind::NotFound)?))?;
        state.set(from, None).map(drop)
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        let state = self.0.lock();
        let free = state.capacity.map_or(UNLIMITED_BYTES, |capacity| capacity.saturating_sub(state.used()));
        Ok(Space { free, total: UNLIMITED_BYTES })
    }
}

struct SimFile {
    disk: SimDisk,
    number: usize,
}

impl DiskFile for SimFile {
    fn check(&self) -> io::Result<()> {
        let has_failed = std::mem::take(&mut self.disk.change()?.files[self.number].has_failed);
        if has_failed { Err(io::Error::other("the simulated write-back failed")) } else { Ok(()) }
    }

    fn evict(&self, bytes: Range<u64>) {
        self.disk.0.lock().bytes_evicted += bytes.end - bytes.start;
    }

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
        let (state, end) = (&mut *self.disk.change()?, position + bytes.len());
        let size = state.files[self.number].cached.len();
        if end > size && state.capacity.is_some_and(|capacity| state.used() + (end - size) as u64 > capacity) {
            return Err(ErrorKind::StorageFull.into());
        }
        let file = &mut state.files[self.number];
        file.cached.resize(size.max(end), 0);
        file.cached[position..end].copy_from_slice(&bytes);
        file.soil(position.min(size)..end);
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let (file, size) = (&mut self.disk.change()?.files[self.number], size as usize);
        file.soil(size.min(file.cached.len())..size.max(file.cached.len()));
        file.cached.resize(size, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.change()?;
        if let Some(deferred) = &mut state.deferred {
            deferred.push(self.number);
            return Ok(());
        }
        let Contents { cached, durable, dirty, has_failed } = &mut state.files[self.number];
        let dirty = dirty.take().unwrap_or_default();
        if std::mem::take(has_failed) || std::mem::take(&mut state.fail_next_sync) {
            cached.clone_from(durable);
            return Err(io::Error::other("the simulated sync failed"));
        }
        let dirty = dirty.start.min(cached.len())..dirty.end.min(cached.len());
        durable.resize(cached.len(), 0);
        durable[dirty.clone()].copy_from_slice(&cached[dirty]);
        Ok(())
    }
}
