//! The writing side of one log.

use std::{collections::BTreeSet, mem, path::PathBuf};

use crate::{
    Access, Checkpoint, Entry, Error, LogId, LogState, Reader, Result,
    disk::File,
    journal::{Change, SegmentCopy},
    segment::{Segment, SegmentWriter},
};

/// The most that one log copies into the journal in a round. Beyond it, syncing the segment beats writing twice.
const COPY_BYTES_MAX: usize = 128 << 10;

pub(crate) struct Log {
    id: LogId,
    dir: PathBuf,
    reader: Reader,
    state: LogState,
    /// Absent while the log has no entry.
    active: Option<SegmentWriter>,
    /// Whether the active segment has bytes that only the journal makes durable.
    bytes_unsynced: bool,
    /// Whether that is true of its name too.
    name_unsynced: bool,
    /// What the journal has not been told yet.
    change: Change,
}

impl Log {
    pub fn new(id: LogId, state: LogState, reader: Reader) -> Self {
        let change = Change { settings: Some(state.settings.clone()), ..Change::default() };
        let dir = reader.log_dir(id);
        Self { id, dir, reader, state, active: None, bytes_unsynced: false, name_unsynced: false, change }
    }

    /// Brings the files into line with what the journal says. They must be [synced](Self::sync) afterwards.
    pub fn recover(id: LogId, state: LogState, copies: Vec<SegmentCopy>, reader: Reader) -> Result<Self> {
        let mut log = Self::new(id, state, reader.clone());
        let (disk, index_next) = (reader.disk(), log.state.index_next);
        disk.create_dir(&log.dir).map_err(Error::io("create", &log.dir))?;
        for run in copies.chunk_by(|a, b| a.segment == b.segment) {
            let file = File::open(disk, Segment::path(&log.dir, run[0].segment), Access::Write)?;
            // Copies begin where the last sync ended. Writing them beyond a shorter file would hide the hole.
            let size = file.size()?;
            if size < run[0].position {
                return Err(file.damaged(size, "it is missing, or has been cut short"));
            }
            run.iter().try_for_each(|copy| file.write(copy.position, &[&copy.bytes]))?;
        }

        let names = disk.list(&log.dir).map_err(Error::io("list", &log.dir))?;
        let mut firsts: BTreeSet<u64> = names.iter().filter_map(|name| Segment::owner_of(name)).collect();
        log.remove_segments(firsts.split_off(&index_next))?;
        if index_next > 1 && firsts.first() != Some(&1) {
            return Err(Error::Damaged { path: log.dir, position: 0, what: "its first segment is missing" });
        }
        for (&first, &end) in firsts.iter().zip(firsts.iter().skip(1).chain([&index_next])) {
            log.reopen(first, end)?;
        }
        (log.bytes_unsynced, log.name_unsynced) = (true, !copies.is_empty());
        Ok(log)
    }

    pub fn state(&self) -> &LogState {
        &self.state
    }

    pub fn vote(&mut self, term: u64, vote: u64) {
        (self.state.settings.term, self.state.settings.vote) = (term, vote);
        self.settings_changed();
    }

    pub fn commit(&mut self, index: u64) {
        assert!(index < self.state.index_next, "only entries that exist are committed");
        self.state.commit = self.state.commit.max(index);
    }

    pub fn checkpoint(&mut self, checkpoint: Checkpoint) {
        self.commit(checkpoint.index);
        self.change.checkpoint = Some(checkpoint.clone());
        self.state.checkpoint = checkpoint;
    }

    pub fn append(&mut self, entry: Entry) -> Result<()> {
        assert_eq!(entry.index, self.state.index_next, "a log has no gaps");
        self.state.index_next += 1;
        if self.state.settings.terms.push(entry.index, entry.term) {
            self.settings_changed();
        }
        let end = self.active.as_ref().map(|active| active.segment().end);
        if end.is_none_or(|end| end.position >= self.state.settings.segment_bytes) {
            self.roll(entry.index, end.map_or(0, |end| end.offset))?;
        }
        self.active.as_mut().expect("rolling opens a segment").stage(entry);
        Ok(())
    }

    /// The first half of dropping the entries from `index` on. The journal must hear of it before [`cut`](Self::cut).
    pub fn shorten(&mut self, index: u64) -> Result<()> {
        assert!(index > self.state.commit, "a committed entry is never replaced");
        self.sync()?;
        self.state.index_next = index;
        self.state.settings.terms.truncate(index);
        self.settings_changed();
        Ok(())
    }

    /// Removes what lies beyond the log's end from its files.
    pub fn cut(&mut self) -> Result<()> {
        self.active = None;
        let (withdrawn, last) = self.reader.withdraw(self.id, self.state.index_next);
        self.remove_segments(withdrawn.iter().map(|segment| segment.start.index).collect())?;
        last.map_or(Ok(()), |last| self.reopen(last.start.index, self.state.index_next))
    }

    /// Writes the staged entries. Returns whether they are too large for the journal, and so need a [sync](Self::sync).
    pub fn flush(&mut self) -> Result<bool> {
        let Some(active) = &mut self.active else { return Ok(false) };
        let Some(written) = active.flush()? else { return Ok(false) };
        let segment = active.segment();
        self.reader.publish(self.id, segment);
        self.bytes_unsynced = true;
        let large = (segment.end.position - written.position) as usize > COPY_BYTES_MAX;
        if !large {
            let bytes = written.parts.concat().into();
            let copy = SegmentCopy { segment: segment.start.index, position: written.position, bytes };
            assert!(self.change.copy.replace(copy).is_none(), "a log is flushed once between rounds or syncs");
        }
        Ok(large)
    }

    /// Makes all that was written durable without the journal's copies.
    pub fn sync(&mut self) -> Result<()> {
        if let Some(active) = self.active.as_ref().filter(|_| self.bytes_unsynced) {
            active.sync()?;
        }
        if self.name_unsynced {
            for dir in [&self.dir, self.reader.logs_dir()] {
                self.reader.disk().sync_dir(dir).map_err(Error::io("sync", dir))?;
            }
        }
        (self.bytes_unsynced, self.name_unsynced) = (false, false);
        (self.change.synced, self.change.copy) = (true, None);
        Ok(())
    }

    /// What has changed since this was last called.
    pub fn take_change(&mut self) -> Change {
        let LogState { index_next, commit, .. } = self.state;
        Change { log: self.id, index_next, commit, ..mem::take(&mut self.change) }
    }

    /// A change that says everything about the log, which must have been synced.
    pub fn take_whole_state(&mut self) -> Change {
        let (settings, checkpoint) = (self.state.settings.clone(), self.state.checkpoint.clone());
        Change { settings: Some(settings), checkpoint: Some(checkpoint), ..self.take_change() }
    }

    fn settings_changed(&mut self) {
        self.change.settings = Some(self.state.settings.clone());
    }

    fn roll(&mut self, index_first: u64, offset: u64) -> Result<()> {
        self.flush()?;
        self.sync()?;
        let disk = self.reader.disk();
        match &self.active {
            Some(full) => full.sync_index()?,
            None => disk.create_dir(&self.dir).map_err(Error::io("create", &self.dir))?,
        }
        self.active = Some(SegmentWriter::create(disk, &self.dir, self.id, index_first, offset)?);
        self.name_unsynced = true;
        Ok(())
    }

    fn reopen(&mut self, index_first: u64, index_end: u64) -> Result<()> {
        let writer = SegmentWriter::recover(self.reader.disk(), &self.dir, self.id, index_first, index_end)?;
        self.reader.publish(self.id, writer.segment());
        self.active = Some(writer);
        Ok(())
    }

    fn remove_segments(&self, firsts: BTreeSet<u64>) -> Result<()> {
        if firsts.is_empty() {
            return Ok(());
        }
        let disk = self.reader.disk();
        for first in firsts {
            for path in [Segment::path(&self.dir, first), Segment::index_path(&self.dir, first)] {
                disk.remove(&path).map_err(Error::io("remove", &path))?;
            }
        }
        // One that came back after a power cut would be taken for part of the log, once that has grown again.
        disk.sync_dir(&self.dir).map_err(Error::io("sync", &self.dir))
    }
}
