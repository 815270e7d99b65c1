//! The writing side of one log.

use std::{collections::BTreeSet, mem, path::PathBuf, sync::Arc};

use crate::{
    Access, Checkpoint, Entry, Error, LogId, LogState, Result, Settings,
    disk::File,
    journal::{Change, SegmentCopy},
    segment::{LOG, Name, Segment, SegmentWriter},
    shelf::{Shelf, Shelved},
};

pub(crate) struct Log {
    id: LogId,
    pub dir: PathBuf,
    shelf: Arc<Shelf>,
    state: LogState,
    /// Why its files could not be recovered. Such a log can only be replaced or removed.
    pub damage: Option<Error>,
    /// Absent while every segment is sealed.
    active: Option<SegmentWriter>,
    /// Whether the active segment has bytes that only the journal makes durable.
    bytes_unsynced: bool,
    /// Whether that is true of its name too.
    name_unsynced: bool,
    /// What the journal has not been told yet.
    change: Change,
}

impl Log {
    pub fn create(id: LogId, settings: Settings, shelf: Arc<Shelf>) -> Self {
        shelf.set(id, Some(Shelved { generation: settings.generation, ..Shelved::default() }));
        Self::new(id, LogState { settings, index_next: 1, ..LogState::default() }, shelf)
    }

    /// Brings the files into line with what the journal says. They must be [synced](Self::sync) afterwards.
    ///
    /// | Found | Meaning | Done |
    /// |---|---|---|
    /// | a segment beyond the end | never acknowledged | deleted |
    /// | a discarded segment, or one that a rewritten one covers | its deletion was interrupted | deleted |
    /// | a draft | a rewrite was interrupted | deleted |
    /// | a segment that is missing or short | | `damage` is set |
    pub fn recover(id: LogId, state: LogState, copies: Vec<SegmentCopy>, shelf: Arc<Shelf>) -> Result<Self> {
        let mut log = Self::new(id, state, shelf);
        match log.recover_segments(&copies) {
            Ok(segments) => {
                let (Settings { generation, floor, sealed, offset_sealed, .. }, commit) =
                    (log.state.settings.clone(), log.state.commit);
                log.shelf.set(id, Some(Shelved { generation, segments, floor, sealed, offset_sealed, commit }));
                (log.bytes_unsynced, log.name_unsynced) = (true, !copies.is_empty());
            }
            Err(damage) if damage.is_damage() => {
                log.shelf.set(id, None);
                (log.damage, log.active) = (Some(damage), None);
            }
            Err(error) => return Err(error),
        }
        Ok(log)
    }

    pub fn state(&self) -> &LogState {
        &self.state
    }

    pub fn set(&mut self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.state.settings);
        self.change.settings = Some(self.state.settings.clone());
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

    pub fn raise_floor(&mut self, index: u64) {
        assert!(index <= self.state.commit, "only committed entries are given up");
        self.set(|settings| {
            settings.floor = settings.floor.max(index);
            settings.terms.trim(settings.floor);
        });
    }

    /// Gives up the sealed segments that end at or before both `index` and the floor. Returns their files, which may be
    /// deleted once the journal knows.
    pub fn discard(&mut self, index: u64) -> Vec<PathBuf> {
        let index = index.min(self.state.settings.floor).min(self.state.settings.sealed);
        let take = |Shelved { segments, .. }: &mut Shelved| {
            segments.drain(..segments.partition_point(|segment| segment.end.index - 1 <= index)).collect()
        };
        let discarded: Vec<Segment> = self.shelf.edit(self.id, take).unwrap_or_default();
        if let Some(last) = discarded.last() {
            self.set(|settings| settings.discarded = last.end.index - 1);
        }
        discarded.iter().flat_map(|segment| segment.name.files(&self.dir)).collect()
    }

    pub fn append(&mut self, entry: Entry) -> Result<()> {
        assert_eq!(entry.index, self.state.index_next, "a log grows without gaps");
        self.state.index_next += 1;
        if self.state.settings.terms.push(entry.index, entry.term) {
            self.set(|_| ());
        }
        let active = match &mut self.active {
            Some(active) => active,
            none => {
                let (disk, name) = (&*self.shelf.disk, Name::original(entry.index));
                disk.create_dir(&self.dir).map_err(Error::io("create", &self.dir))?;
                self.name_unsynced = true;
                none.insert(SegmentWriter::create(
                    disk,
                    &self.dir,
                    self.id,
                    name,
                    LOG,
                    self.state.settings.offset_sealed,
                )?)
            }
        };
        active.stage(entry);
        if active.segment().end.position >= self.state.settings.segment_bytes { self.seal() } else { Ok(()) }
    }

    /// Closes the active segment, if there is one. The next entry begins another.
    pub fn seal(&mut self) -> Result<()> {
        self.flush(0)?;
        self.sync()?;
        let Some(mut active) = self.active.take() else { return Ok(()) };
        let end = active.segment().end;
        self.set(|settings| (settings.sealed, settings.offset_sealed) = (end.index - 1, end.offset));
        active.sync_index()?;
        self.shelf.edit(self.id, |shelved| shelved.publish(active.segment()));
        Ok(())
    }

    /// The first half of dropping the entries from `index` on. The journal must hear of it before [`cut`](Self::cut).
    pub fn shorten(&mut self, index: u64) -> Result<()> {
        assert!(index > self.state.commit, "a committed entry is never replaced");
        self.sync()?;
        self.state.index_next = index;
        // The segment that held it is open again.
        let (holder, _) = self.shelf.find(self.id, crate::Seek::Index(index)).expect("the entry has been written");
        self.set(|settings| {
            settings.terms.truncate(index);
            (settings.sealed, settings.offset_sealed) = (holder.start.index - 1, holder.start.offset);
        });
        Ok(())
    }

    /// Removes what lies beyond the log's end from its files.
    pub fn cut(&mut self) -> Result<()> {
        self.active = None;
        let (index_next, sealed) = (self.state.index_next, self.state.settings.sealed);
        let withdraw = |Shelved { segments, .. }: &mut Shelved| {
            let beyond = segments.split_off(segments.partition_point(|segment| segment.start.index < index_next));
            (beyond, segments.last().copied().filter(|last| last.start.index > sealed))
        };
        let (beyond, open) = self.shelf.edit(self.id, withdraw).unwrap_or_default();
        self.remove_files(beyond.iter().flat_map(|segment| segment.name.files(&self.dir)).collect())?;
        if let Some(open) = open {
            let writer = SegmentWriter::recover(&*self.shelf.disk, &self.dir, self.id, open.name, index_next)?;
            self.shelf.edit(self.id, |shelved| shelved.publish(writer.segment()));
            self.active = Some(writer);
        }
        Ok(())
    }

    pub fn evict(&mut self) {
        self.active.iter_mut().for_each(SegmentWriter::evict);
    }

    pub fn bytes_staged(&self) -> u64 {
        self.active.as_ref().map_or(0, SegmentWriter::bytes_staged)
    }

    pub fn is_synced(&self) -> bool {
        !self.bytes_unsynced && !self.name_unsynced
    }

    /// Writes the staged entries. Returns whether they are too large to copy into the journal, and so need a
    /// [sync](Self::sync).
    pub fn flush(&mut self, copy_bytes_max: u64) -> Result<bool> {
        let Some(active) = &mut self.active else { return Ok(false) };
        let Some(written) = active.flush()? else { return Ok(false) };
        let segment = active.segment();
        self.shelf.edit(self.id, |shelved| shelved.publish(segment));
        self.bytes_unsynced = true;
        let large = segment.end.position - written.position > copy_bytes_max;
        if !large {
            let bytes = written.parts.concat().into();
            let copy = SegmentCopy { segment: segment.start.index, position: written.position, bytes };
            assert!(self.change.copy.replace(copy).is_none(), "a log is flushed once between rounds or syncs");
        }
        Ok(large)
    }

    /// Begins to write out what a [sync](Self::sync) will wait for.
    pub fn hasten(&self) -> Result<()> {
        self.active.iter().filter(|_| self.bytes_unsynced).try_for_each(SegmentWriter::hasten)
    }

    /// Makes all that was written durable without the journal's copies.
    pub fn sync(&mut self) -> Result<()> {
        self.settle(false)
    }

    /// The same, if the whole file system may have just been [written back](crate::Disk::write_back).
    pub fn settle(&mut self, is_written_back: bool) -> Result<()> {
        if let Some(active) = self.active.as_ref().filter(|_| self.bytes_unsynced) {
            if is_written_back { active.check() } else { active.sync() }?;
        }
        if self.name_unsynced {
            for dir in [&self.dir, &self.shelf.dir] {
                self.shelf.disk.sync_dir(dir).map_err(Error::io("sync", dir))?;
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

    /// Tells other threads what they may rely on, once the journal has it.
    pub fn publish_marks(&self) {
        let Settings { floor, sealed, offset_sealed, .. } = self.state.settings;
        self.shelf.edit(self.id, |shelved| {
            (shelved.floor, shelved.sealed, shelved.offset_sealed, shelved.commit) =
                (floor, sealed, offset_sealed, self.state.commit);
        });
    }

    fn new(id: LogId, state: LogState, shelf: Arc<Shelf>) -> Self {
        // It may take the place of another under its id, of which nothing must show through.
        let (settings, checkpoint) = (Some(state.settings.clone()), Some(state.checkpoint.clone()));
        let change = Change { settings, checkpoint, synced: true, ..Change::default() };
        let dir = shelf.log_dir(id, state.settings.generation);
        Self { id, dir, shelf, state, damage: None, active: None, bytes_unsynced: false, name_unsynced: false, change }
    }

    fn recover_segments(&mut self, copies: &[SegmentCopy]) -> Result<Vec<Segment>> {
        let (disk, index_next) = (&*self.shelf.disk, self.state.index_next);
        disk.create_dir(&self.dir).map_err(Error::io("create", &self.dir))?;
        for run in copies.chunk_by(|a, b| a.segment == b.segment) {
            let file = File::open(disk, Name::original(run[0].segment).path(&self.dir, LOG), Access::Write)?;
            // Copies begin where the last sync ended. Writing them beyond a shorter file would hide the hole.
            let size = file.size()?;
            if size < run[0].position {
                return Err(file.damaged(size, "it is missing, or has been cut short"));
            }
            run.iter().try_for_each(|copy| file.write(copy.position, &[&copy.bytes]))?;
        }

        let files = disk.list(&self.dir).map_err(Error::io("list", &self.dir))?;
        let files: Vec<_> = files.iter().filter_map(|file| Name::parse(file)).collect();
        let names =
            self.choose(files.iter().filter(|(_, extension)| *extension == LOG).map(|(name, _)| *name).collect());
        if names.first().map_or(index_next, |first| first.index_first) != self.state.settings.discarded + 1 {
            return Err(Error::Damaged { path: self.dir.clone(), position: 0, what: "its first segment is missing" });
        }
        let mut segments = Vec::new();
        for (&name, end) in names.iter().zip(names.iter().skip(1).map(|next| next.index_first).chain([index_next])) {
            let writer = SegmentWriter::recover(disk, &self.dir, self.id, name, end)?;
            segments.push(writer.segment());
            self.active = (name.index_first > self.state.settings.sealed).then_some(writer);
        }
        let unused = files.iter().filter(|(name, _)| names.binary_search(name).is_err());
        self.remove_files(unused.map(|(name, extension)| name.path(&self.dir, extension)).collect())?;
        Ok(segments)
    }

    /// Those of the segments on disk that make up the log, in order.
    fn choose(&self, found: BTreeSet<Name>) -> Vec<Name> {
        let (mut chosen, mut index) = (Vec::new(), self.state.settings.discarded + 1);
        let found = Vec::from_iter(found);
        for newest in found.chunk_by(|a, b| a.index_first == b.index_first).filter_map(<[Name]>::last) {
            if (index..self.state.index_next).contains(&newest.index_first) {
                index = newest.edition.map_or(newest.index_first + 1, |edition| edition.index_end);
                chosen.push(*newest);
            }
        }
        chosen
    }

    fn remove_files(&self, paths: Vec<PathBuf>) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        // Whatever stands in for them must be durable first.
        self.shelf.disk.sync_dir(&self.dir).map_err(Error::io("sync", &self.dir))?;
        paths.iter().try_for_each(|path| self.shelf.disk.remove(path).map_err(Error::io("remove", path)))?;
        // One that came back after a power cut would be taken for part of the log, once that has grown again.
        self.shelf.disk.sync_dir(&self.dir).map_err(Error::io("sync", &self.dir))
    }
}
