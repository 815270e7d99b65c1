//! All the logs of one broker, written in rounds.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;

use crate::{
    Checkpoint, Disk, Entry, Error, LogId, LogState, Reader, Result, Settings,
    journal::{self, Change, Journal, Round, SegmentCopy},
    log::Log,
    shelf::Shelf,
};

const LOGS_DIR: &str = "logs";
/// The most that one log copies into the journal in a round. Beyond it, syncing the segment beats writing twice.
const COPY_BYTES_MAX: u64 = 128 << 10;
/// Nothing is copied in a round whose copies would fill this share of the journal, and so soon force those syncs anyway.
const BULK_DIVISOR: u64 = 8;
/// From this many segments on, it pays to have the file system write them all out together.
const WRITE_BACK_LOGS_MIN: usize = 64;

/// One change to one log.
#[derive(Clone, Debug)]
pub enum Op {
    /// An empty log.
    Create {
        replica: u64,
        membership: Bytes,
        segment_bytes: u64,
    },
    /// Puts a finished [`LogDraft`](crate::LogDraft) in the place of the log, if there is one.
    Replace(Box<LogState>),
    /// Consecutive entries. They replace any that the log has from the first one's index on.
    Append(Vec<Entry>),
    Vote {
        term: u64,
        vote: u64,
    },
    Commit(u64),
    Checkpoint(Checkpoint),
    Membership(Bytes),
    SegmentBytes(u64),
    /// Closes the segment that is being written.
    Seal,
    /// Lets the page cache drop all but the end of that segment, which is unlikely to be read here.
    Evict,
    /// Promises not to need the committed entries up to here as they are.
    Floor(u64),
    /// Deletes the sealed segments that end at or before both this index and the floor.
    Discard(u64),
    Remove,
}

/// The single writer of a data folder's logs.
pub struct Storage {
    journal: Journal,
    shelf: Arc<Shelf>,
    logs: BTreeMap<LogId, Log>,
    /// The logs that the round in progress has changed or removed.
    touched: BTreeSet<LogId>,
    /// Whether the last round has been sealed.
    sealed: bool,
    failed: bool,
    garbage: Vec<PathBuf>,
}

impl Storage {
    /// All that it keeps in its folder.
    pub const NAMES: [&str; 3] = [journal::NAMES[0], journal::NAMES[1], LOGS_DIR];

    /// Prepares an existing, empty folder. `salt` must be random.
    pub fn format(disk: &dyn Disk, dir: &Path, journal_bytes: u64, salt: u32) -> Result<()> {
        let logs = dir.join(LOGS_DIR);
        disk.create_dir(&logs).map_err(Error::io("create", &logs))?;
        Journal::format(disk, dir, journal_bytes, salt)
    }

    /// Recovers every log to where the journal says it ends. One that lacks anything before that is marked as
    /// [damaged](Self::damage). Only damage to the journal is an error.
    pub fn open(disk: Arc<dyn Disk>, dir: &Path) -> Result<Self> {
        let (journal, changes) = Journal::open(&*disk, dir)?;
        let shelf = Arc::new(Shelf::new(disk, dir.join(LOGS_DIR)));
        let mut logs = BTreeMap::new();
        for (id, (state, copies)) in replay(changes) {
            logs.insert(id, Log::recover(id, state, copies, shelf.clone())?);
        }
        let (used, dir): (BTreeSet<_>, _) = (logs.values().map(|log| &log.dir).collect(), &shelf.dir);
        shelf.disk.create_dir(dir).map_err(Error::io("create", dir))?;
        let names = shelf.disk.list(dir).map_err(Error::io("list", dir))?;
        let ours = names.iter().filter(|name| name.starts_with(|first: char| first.is_ascii_digit()));
        for unused in ours.map(|name| dir.join(name)).filter(|path| !used.contains(path)) {
            // Its removal was interrupted, or its creation never acknowledged. In that case it may be created again.
            shelf.disk.remove(&unused).map_err(Error::io("remove", &unused))?;
        }
        shelf.disk.sync_dir(dir).map_err(Error::io("sync", dir))?;

        let touched = BTreeSet::new();
        let mut storage = Self { journal, shelf, logs, touched, sealed: false, failed: false, garbage: Vec::new() };
        storage.restart_journal()?;
        Ok(storage)
    }

    pub fn reader(&self) -> Reader {
        Reader(self.shelf.clone())
    }

    pub fn logs(&self) -> impl Iterator<Item = (LogId, &LogState)> {
        self.logs.iter().map(|(&id, log)| (id, log.state()))
    }

    /// Why a log could not be recovered. It keeps its state, and can only be replaced or removed.
    pub fn damage(&self, log: LogId) -> Option<&Error> {
        self.logs.get(&log)?.damage.as_ref()
    }

    /// Carries out `ops` in order, and returns once all are durable. After an error, every later call fails too: a
    /// failed sync may have dropped the data, and a second one would not say so.
    pub fn write(&mut self, ops: impl IntoIterator<Item = (LogId, Op)>) -> Result<()> {
        self.unless_failed(|storage| {
            ops.into_iter().try_for_each(|(id, op)| storage.stage(id, op))?;
            storage.finish_round()
        })
    }

    /// Vouches for the rounds so far, so that later damage to the last ones is not taken for a torn write.
    /// Call it when there has been nothing to write for a moment.
    pub fn seal(&mut self) -> Result<()> {
        self.unless_failed(|storage| match mem::replace(&mut storage.sealed, true) {
            true => Ok(()),
            false => storage.journal.seal(),
        })
    }

    /// The files and folders that no log needs any more. Deleting them can take seconds, so it is left to another thread.
    pub fn take_garbage(&mut self) -> Vec<PathBuf> {
        mem::take(&mut self.garbage)
    }

    fn unless_failed(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if mem::replace(&mut self.failed, true) {
            return Err(Error::Failed);
        }
        work(self)?;
        self.failed = false;
        Ok(())
    }

    fn stage(&mut self, id: LogId, op: Op) -> Result<()> {
        match op {
            Op::Create { replica, membership, segment_bytes } => {
                let settings = Settings { replica, membership, segment_bytes, ..Settings::default() };
                let log = Log::create(id, settings, self.shelf.clone());
                assert!(self.logs.insert(id, log).is_none(), "log {id} is created once");
                self.touched.insert(id);
            }
            Op::Replace(state) => {
                let mut log = Log::recover(id, *state, Vec::new(), self.shelf.clone())?;
                log.damage.take().map_or(Ok(()), Err)?;
                self.garbage.extend(self.logs.insert(id, log).map(|old| old.dir));
                self.touched.insert(id);
            }
            Op::Append(entries) => {
                if let Some(first) = entries.first().filter(|first| first.index < self.logs[&id].state().index_next) {
                    self.truncate(id, first.index)?;
                }
                let log = self.touch(id);
                entries.into_iter().try_for_each(|entry| log.append(entry))?;
            }
            Op::Vote { term, vote } => self.touch(id).set(|settings| (settings.term, settings.vote) = (term, vote)),
            Op::Commit(index) => self.touch(id).commit(index),
            Op::Checkpoint(checkpoint) => self.touch(id).checkpoint(checkpoint),
            Op::Membership(membership) => self.touch(id).set(|settings| settings.membership = membership),
            Op::SegmentBytes(bytes) => self.touch(id).set(|settings| settings.segment_bytes = bytes),
            Op::Seal => self.touch(id).seal()?,
            Op::Evict => self.touch(id).evict(),
            Op::Floor(index) => self.touch(id).raise_floor(index),
            Op::Discard(index) => {
                let files = self.touch(id).discard(index);
                self.garbage.extend(files);
            }
            Op::Remove => {
                self.shelf.set(id, None);
                self.garbage.extend(self.logs.remove(&id).map(|old| old.dir));
                self.touched.insert(id);
            }
        }
        Ok(())
    }

    fn touch(&mut self, id: LogId) -> &mut Log {
        self.touched.insert(id);
        self.logs.get_mut(&id).filter(|log| log.damage.is_none()).expect("only a whole log is changed")
    }

    /// The journal learns the shorter end first. Otherwise a crash would leave it vouching for bytes that are gone.
    fn truncate(&mut self, id: LogId, index: u64) -> Result<()> {
        self.finish_round()?;
        self.touch(id).shorten(index)?;
        self.finish_round()?;
        self.touch(id).cut()
    }

    fn finish_round(&mut self) -> Result<()> {
        if self.touched.is_empty() {
            return Ok(());
        }
        let (touched, mut round, mut large) = (mem::take(&mut self.touched), Round::default(), Vec::new());
        let staged = touched.iter().filter_map(|id| self.logs.get(id)).map(Log::bytes_staged);
        let is_bulk =
            staged.filter(|&bytes| bytes <= COPY_BYTES_MAX).sum::<u64>() > self.journal.capacity() / BULK_DIVISOR;
        for id in &touched {
            if let Some(log) = self.logs.get_mut(id)
                && log.flush(if is_bulk { 0 } else { COPY_BYTES_MAX })?
            {
                large.push(*id);
            }
        }
        self.sync(&large)?;
        for id in touched {
            round.changes.push(match self.logs.get_mut(&id) {
                Some(log) => log.take_change(),
                None => Change { log: id, removed: true, ..Change::default() },
            });
        }
        self.sealed = false;
        match self.journal.has_room_for(&round) {
            true => self.journal.append(&round)?,
            false => self.restart_journal()?,
        }
        round.changes.iter().filter_map(|change| self.logs.get(&change.log)).for_each(Log::publish_marks);
        Ok(())
    }

    fn sync(&mut self, ids: &[LogId]) -> Result<()> {
        let unsynced = Vec::from_iter(ids.iter().filter(|id| !self.logs[id].is_synced()));
        let is_written_back = unsynced.len() >= WRITE_BACK_LOGS_MIN && self.shelf.disk.write_back(&self.shelf.dir);
        if unsynced.len() > 1 && !is_written_back {
            // Begun together, they share the file system's own commit.
            unsynced.iter().try_for_each(|id| self.logs[id].hasten())?;
        }
        // One real sync hears of a failure of the device's flush, which an older kernel's `syncfs` keeps to itself.
        let settle = |id| {
            self.logs.get_mut(id).map_or(Ok(()), |log| log.settle(is_written_back && unsynced.last() != Some(&id)))
        };
        ids.iter().try_for_each(settle)
    }

    fn restart_journal(&mut self) -> Result<()> {
        self.sync(&Vec::from_iter(self.logs.keys().copied()))?;
        self.journal.restart(Round { changes: self.logs.values_mut().map(Log::take_whole_state).collect() })
    }
}

/// Folds a generation's changes into each log's state, and the copies that its segments may lack.
fn replay(changes: Vec<Change>) -> BTreeMap<LogId, (LogState, Vec<SegmentCopy>)> {
    let mut logs = BTreeMap::<_, (LogState, Vec<_>)>::new();
    for change in changes {
        if change.removed {
            logs.remove(&change.log);
            continue;
        }
        let (state, copies) = logs.entry(change.log).or_default();
        (state.index_next, state.commit) = (change.index_next, change.commit);
        if let Some(settings) = change.settings {
            state.settings = settings;
        }
        if let Some(checkpoint) = change.checkpoint {
            state.checkpoint = checkpoint;
        }
        if change.synced {
            copies.clear();
        }
        copies.extend(change.copy);
    }
    logs
}
