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
    journal::{Change, Journal, Round, SegmentCopy},
    log::Log,
};

const LOGS_DIR: &str = "logs";

/// One change to one log.
#[derive(Clone, Debug)]
pub enum Op {
    Create {
        membership: Bytes,
        segment_bytes: u64,
    },
    /// Consecutive entries. They replace any that the log has from the first one's index on.
    Append(Vec<Entry>),
    Vote {
        term: u64,
        vote: u64,
    },
    Commit(u64),
    Checkpoint(Checkpoint),
    Remove,
}

/// The single writer of a data folder's logs.
pub struct Storage {
    journal: Journal,
    reader: Reader,
    logs: BTreeMap<LogId, Log>,
    /// The logs that the round in progress has changed or removed.
    touched: BTreeSet<LogId>,
    /// Whether the last round that changed anything has been followed by another.
    sealed: bool,
    failed: bool,
    garbage: Vec<PathBuf>,
}

impl Storage {
    /// Prepares an existing, empty folder. `salt` must be random.
    pub fn format(disk: &dyn Disk, dir: &Path, journal_bytes: u64, salt: u32) -> Result<()> {
        let logs = dir.join(LOGS_DIR);
        disk.create_dir(&logs).map_err(Error::io("create", &logs))?;
        Journal::format(disk, dir, journal_bytes, salt)
    }

    /// Recovers every log to where the journal says it ends. Anything missing before that is an error.
    pub fn open(disk: Arc<dyn Disk>, dir: &Path) -> Result<Self> {
        let (journal, changes) = Journal::open(&*disk, dir)?;
        let reader = Reader::new(disk, dir.join(LOGS_DIR));
        let mut logs = BTreeMap::new();
        for (id, (state, copies)) in replay(changes) {
            logs.insert(id, Log::recover(id, state, copies, reader.clone())?);
        }
        let names = reader.disk().list(reader.logs_dir()).map_err(Error::io("list", reader.logs_dir()))?;
        for unknown in names.iter().filter_map(|name| name.parse().ok()).filter(|id| !logs.contains_key(id)) {
            // Its removal was interrupted, or its creation never acknowledged. In that case it may be created again.
            let path = reader.log_dir(unknown);
            reader.disk().remove(&path).map_err(Error::io("remove", &path))?;
        }
        reader.disk().sync_dir(reader.logs_dir()).map_err(Error::io("sync", reader.logs_dir()))?;

        let touched = BTreeSet::new();
        let mut storage = Self { journal, reader, logs, touched, sealed: false, failed: false, garbage: Vec::new() };
        storage.restart_journal()?;
        Ok(storage)
    }

    pub fn reader(&self) -> Reader {
        self.reader.clone()
    }

    pub fn logs(&self) -> impl Iterator<Item = (LogId, &LogState)> {
        self.logs.iter().map(|(&id, log)| (id, log.state()))
    }

    /// Carries out `ops` in order, and returns once all are durable. After an error, every later call fails too: a
    /// failed sync may have dropped the data, and a second one would not say so.
    pub fn write(&mut self, ops: impl IntoIterator<Item = (LogId, Op)>) -> Result<()> {
        self.unless_failed(|storage| {
            ops.into_iter().try_for_each(|(id, op)| storage.stage(id, op))?;
            storage.finish_round()
        })
    }

    /// Follows the last round with an empty one, so that later damage to it is not taken for a torn write.
    /// Call it when there has been nothing to write for a moment.
    pub fn seal(&mut self) -> Result<()> {
        self.unless_failed(|storage| match mem::replace(&mut storage.sealed, true) {
            true => Ok(()),
            false => storage.journal.append(&Round::default()),
        })
    }

    /// The folders of removed logs. Deleting them can take seconds, so it is left to another thread.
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
            Op::Create { membership, segment_bytes } => {
                let settings = Settings { membership, segment_bytes, ..Settings::default() };
                let log = Log::new(id, LogState { settings, index_next: 1, ..LogState::default() }, self.reader());
                assert!(self.logs.insert(id, log).is_none(), "log {id} is created once");
                self.touched.insert(id);
            }
            Op::Append(entries) => {
                if let Some(first) = entries.first().filter(|first| first.index < self.logs[&id].state().index_next) {
                    self.truncate(id, first.index)?;
                }
                let log = self.touch(id);
                entries.into_iter().try_for_each(|entry| log.append(entry))?;
            }
            Op::Vote { term, vote } => self.touch(id).vote(term, vote),
            Op::Commit(index) => self.touch(id).commit(index),
            Op::Checkpoint(checkpoint) => self.touch(id).checkpoint(checkpoint),
            Op::Remove => {
                self.touch(id);
                self.logs.remove(&id);
                self.reader.withdraw(id, 0);
                self.garbage.push(self.reader.log_dir(id));
            }
        }
        Ok(())
    }

    fn touch(&mut self, id: LogId) -> &mut Log {
        self.touched.insert(id);
        self.logs.get_mut(&id).expect("a log is created before it is changed")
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
        let mut round = Round::default();
        for id in mem::take(&mut self.touched) {
            round.changes.push(match self.logs.get_mut(&id) {
                Some(log) => {
                    if log.flush()? {
                        log.sync()?;
                    }
                    log.take_change()
                }
                None => Change { log: id, removed: true, ..Change::default() },
            });
        }
        self.sealed = false;
        if self.journal.has_room_for(&round) { self.journal.append(&round) } else { self.restart_journal() }
    }

    fn restart_journal(&mut self) -> Result<()> {
        self.logs.values_mut().try_for_each(Log::sync)?;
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
