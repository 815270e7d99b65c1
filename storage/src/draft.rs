//! Segments that are written on the side, by any thread, and then take the place of others in one step.

use std::path::PathBuf;

use crate::{
    Entry, Envelope, Error, LogId, Reader, Result,
    segment::{DRAFT, Edition, LOG, Name, Segment, SegmentWriter},
    shelf::Shelved,
};

const WRITE_BYTES: u64 = 1 << 20;
/// Syncing as it goes keeps one large sync from stalling the journal's.
const SYNC_BYTES: u64 = 16 << 20;

/// A whole copy of a log, from a peer. [`Op::Replace`](crate::Op::Replace) puts it in use.
pub struct LogDraft {
    reader: Reader,
    log: LogId,
    dir: PathBuf,
    segment_bytes: u64,
    open: Option<Draft>,
    /// Where the next segment begins.
    index: u64,
    offset: u64,
}

/// One segment that is to replace a run of sealed ones. Dropping it leaves them as they are.
pub struct Rewrite {
    reader: Reader,
    log: LogId,
    dir: PathBuf,
    originals: Vec<Segment>,
    draft: Draft,
    is_in_use: bool,
}

struct Draft {
    writer: SegmentWriter,
    position_synced: u64,
}

impl Reader {
    /// The copy begins after the entry `discarded`, and at `offset`. `generation` must be random.
    pub fn draft(
        &self,
        log: LogId,
        generation: u64,
        discarded: u64,
        offset: u64,
        segment_bytes: u64,
    ) -> Result<LogDraft> {
        let dir = self.0.log_dir(log, generation);
        self.0.disk.create_dir(&dir).map_err(Error::io("create", &dir))?;
        Ok(LogDraft { reader: self.clone(), log, dir, segment_bytes, open: None, index: discarded + 1, offset })
    }

    /// Deletes a copy that was not put in use. Otherwise the next start does.
    pub fn discard_draft(&self, log: LogId, generation: u64) -> Result<()> {
        let dir = self.0.log_dir(log, generation);
        self.0.disk.remove(&dir).map_err(Error::io("remove", &dir))
    }

    /// Begins to rewrite the segment that holds `index`, and those after it that begin before `index_end`, while together
    /// they fit `bytes_max`. `None` if the first is not both sealed and committed. Rewrite one run of a log at a time.
    pub fn rewrite(&self, log: LogId, index: u64, index_end: u64, bytes_max: u64) -> Result<Option<Rewrite>> {
        let choose = |shelved: &Shelved| {
            let (mut bytes, mut count) = (0, 0);
            let later = shelved.segments.iter().skip_while(|segment| segment.end.index <= index);
            let run = later.take_while(|segment| {
                (bytes, count) = (bytes + segment.end.position, count + 1);
                let settled = segment.end.index - 1 <= shelved.sealed.min(shelved.commit);
                settled && segment.start.index < index_end && (count == 1 || bytes <= bytes_max)
            });
            (run.copied().collect::<Vec<_>>(), self.0.log_dir(log, shelved.generation))
        };
        let Some((originals, dir)) = self.0.view(log, choose) else { return Ok(None) };
        let (Some(first), Some(last)) = (originals.first(), originals.last()) else { return Ok(None) };
        let number = first.name.edition.map_or(1, |edition| edition.number + 1);
        let name = Name { edition: Some(Edition { number, index_end: last.end.index }), ..first.name };
        let draft = Draft::new(SegmentWriter::create(&*self.0.disk, &dir, log, name, DRAFT, first.start.offset)?);
        Ok(Some(Rewrite { reader: self.clone(), log, dir, originals, draft, is_in_use: false }))
    }
}

impl LogDraft {
    /// After the last entry pushed.
    pub fn index_next(&self) -> u64 {
        self.open.as_ref().map_or(self.index, |open| open.writer.segment().end.index)
    }

    /// Entries come in order, from [`index_next`](Self::index_next) on.
    pub fn push(&mut self, entry: Entry) -> Result<()> {
        let is_full = self.open.as_ref().is_some_and(|open| open.writer.segment().end.position >= self.segment_bytes);
        // Compaction may have taken a segment's last records, so only the next entry can say which offset it had reached.
        if is_full && entry.envelope.offset > 0 {
            self.seal()?;
            self.offset = self.offset.max(entry.envelope.offset);
        }
        let open = match &mut self.open {
            Some(open) => open,
            none => {
                let (dir, name) = (&self.dir, Name::original(self.index));
                let writer = SegmentWriter::create(&*self.reader.0.disk, dir, self.log, name, LOG, self.offset)?;
                none.insert(Draft::new(writer))
            }
        };
        open.push(entry)
    }

    /// Makes it a durable log that ends with the entry `index_last`.
    pub fn finish(&mut self, index_last: u64) -> Result<()> {
        if self.index_next() <= index_last {
            self.push(placeholder(index_last))?;
        }
        self.seal()?;
        for dir in [&self.dir, &self.reader.0.dir] {
            self.reader.0.disk.sync_dir(dir).map_err(Error::io("sync", dir))?;
        }
        Ok(())
    }

    fn seal(&mut self) -> Result<()> {
        if let Some(mut open) = self.open.take() {
            let end = open.finish()?.end;
            (self.index, self.offset) = (end.index, end.offset);
        }
        Ok(())
    }
}

impl Rewrite {
    /// The indexes of the entries that it replaces.
    pub fn indexes(&self) -> std::ops::Range<u64> {
        self.originals[0].start.index..self.originals[self.originals.len() - 1].end.index
    }

    /// The size of what it replaces, which it does not much exceed.
    pub fn bytes(&self) -> u64 {
        self.originals.iter().map(|segment| segment.end.position).sum()
    }

    /// Entries come in order. Only those at or below the log's floor may be changed or left out.
    pub fn push(&mut self, entry: Entry) -> Result<()> {
        assert!(self.indexes().contains(&entry.index));
        self.draft.push(entry)
    }

    /// Renaming the new file is the step that a crash either takes or does not. If the originals have been discarded
    /// meanwhile, it does nothing and returns `false`.
    pub fn commit(mut self) -> Result<bool> {
        let (shelf, index_last) = (self.reader.0.clone(), self.indexes().end - 1);
        if self.draft.writer.segment().end.index <= index_last {
            self.push(placeholder(index_last))?;
        }
        let segment = self.draft.finish()?;
        let path = segment.name.path(&self.dir, LOG);
        shelf.disk.rename(&segment.name.path(&self.dir, DRAFT), &path).map_err(Error::io("rename", &path))?;
        shelf.disk.sync_dir(&self.dir).map_err(Error::io("sync", &self.dir))?;

        let swap = |shelved: &mut Shelved| {
            let first = shelved.segments.iter().position(|other| other.name == self.originals[0].name);
            let first = first.filter(|_| shelf.log_dir(self.log, shelved.generation) == self.dir)?;
            shelved.segments.splice(first..first + self.originals.len(), [segment]);
            Some(())
        };
        self.is_in_use = shelf.edit(self.log, swap).flatten().is_some();
        for path in self.originals.iter().filter(|_| self.is_in_use).flat_map(|old| old.name.files(&self.dir)) {
            shelf.disk.remove(&path).map_err(Error::io("remove", &path))?;
        }
        Ok(self.is_in_use)
    }
}

impl Drop for Rewrite {
    fn drop(&mut self) {
        let name = self.draft.writer.segment().name;
        for path in name.files(&self.dir).into_iter().chain([name.path(&self.dir, DRAFT)]).filter(|_| !self.is_in_use) {
            let _retried_at_next_start = self.reader.0.disk.remove(&path);
        }
    }
}

impl Draft {
    fn new(writer: SegmentWriter) -> Self {
        Self { writer, position_synced: 0 }
    }

    fn push(&mut self, entry: Entry) -> Result<()> {
        self.writer.stage(entry);
        if self.writer.bytes_staged() >= WRITE_BYTES {
            self.writer.flush()?;
            let position = self.writer.segment().end.position;
            if position >= self.position_synced + SYNC_BYTES {
                self.writer.sync()?;
                self.position_synced = position;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<Segment> {
        self.writer.flush()?;
        self.writer.sync()?;
        self.writer.sync_index()?;
        Ok(self.writer.segment())
    }
}

/// Stands in for a last entry that compaction has dropped, since a segment shows that it is whole by having that one.
fn placeholder(index: u64) -> Entry {
    Entry { index, term: 0, envelope: Envelope::default(), payload: Default::default() }
}
