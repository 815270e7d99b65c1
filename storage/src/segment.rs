//! One file of entries in order, named after the index at which it begins.

use std::{
    mem,
    path::{Path, PathBuf},
};

use bytes::Bytes;

use crate::{
    Access, Disk, ENTRY_BYTES_MAX, Entry, LogId, Result,
    disk::File,
    entry::FRAME_BYTES_MIN,
    index::{IndexWriter, Point},
    preamble::Preamble,
};

/// Holds the log's id, the first index, and the offset at which the segment begins.
const PREAMBLE: Preamble<3> = Preamble { magic: *b"CAUCESEG", version: 1 };
pub(crate) const SCAN_BYTES: usize = 256 << 10;
/// A segment goes to the disk in stretches of this size as they fill, so that no sync has megabytes to write.
const STRETCH_BYTES: u64 = 128 << 10;
/// Eviction goes by blocks of this size, and spares the last whole one for readers that follow the log's end.
const EVICTION_BYTES: u64 = 2 << 20;

/// What is kept in memory about a segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub name: Name,
    pub start: Point,
    pub end: Point,
    /// How many points its index has on disk.
    pub points: u64,
    /// The index's last point, which may not be among those.
    pub last: Point,
}

/// What a segment's files are called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name {
    pub index_first: u64,
    /// Set once it has been rewritten. It then stands in for all lesser names that begin before its end.
    pub edition: Option<Edition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Edition {
    pub number: u64,
    pub index_end: u64,
}

pub(crate) const LOG: &str = "log";
pub(crate) const INDEX: &str = "idx";
/// A rewritten segment that is not whole yet.
pub(crate) const DRAFT: &str = "draft";

impl Name {
    pub fn original(index_first: u64) -> Self {
        Self { index_first, edition: None }
    }

    pub fn path(self, dir: &Path, extension: &str) -> PathBuf {
        let edition = self.edition.map(|Edition { number, index_end }| format!("-{index_end}-{number}"));
        dir.join(format!("{:020}{}.{extension}", self.index_first, edition.unwrap_or_default()))
    }

    /// Also returns the file's extension.
    pub fn parse(file: &str) -> Option<(Self, &str)> {
        let (stem, extension) = file.split_once('.')?;
        let numbers = stem.split('-').map(|number| number.parse().ok()).collect::<Option<Vec<u64>>>()?;
        let edition = match numbers[1..] {
            [] => None,
            [index_end, number] => Some(Edition { number, index_end }),
            _ => return None,
        };
        Some((Self { index_first: numbers[0], edition }, extension))
    }

    pub fn files(self, dir: &Path) -> [PathBuf; 2] {
        [LOG, INDEX].map(|extension| self.path(dir, extension))
    }
}

impl Segment {
    pub fn preamble(&self, log: LogId) -> Vec<u8> {
        PREAMBLE.encode([log, self.start.index, self.start.offset])
    }
}

fn start_point(index: u64, offset: u64) -> Point {
    Point { index, position: PREAMBLE.size() as u64, offset, time_max: i64::MIN, append_time_max: i64::MIN }
}

/// Bytes that were just written to a segment, and are not yet synced.
pub(crate) struct Written {
    pub position: u64,
    pub parts: Vec<Bytes>,
}

/// Appends to a segment.
pub(crate) struct SegmentWriter {
    file: File,
    index: IndexWriter,
    name: Name,
    start: Point,
    /// Counts the entries in `staged` too.
    end: Point,
    /// The position at which `staged` belongs.
    written: u64,
    staged: Vec<Bytes>,
    /// The position before which it has been evicted.
    evicted: u64,
}

impl SegmentWriter {
    /// `extension` is [`LOG`] or [`DRAFT`].
    pub fn create(disk: &dyn Disk, dir: &Path, log: LogId, name: Name, extension: &str, offset: u64) -> Result<Self> {
        let start = start_point(name.index_first, offset);
        let file = File::open(disk, name.path(dir, extension), Access::Write)?;
        let index =
            IndexWriter::open(File::open(disk, name.path(dir, INDEX), Access::Write)?, log, start, start.index)?;
        let staged = vec![PREAMBLE.encode([log, start.index, offset]).into()];
        Ok(Self { file, index, name, start, end: start, written: 0, staged, evicted: 0 })
    }

    /// Opens a segment whose last entry must be the one before `index_end`. It reads only what
    /// follows the last point of the index; damage before that is found by whoever reads it.
    ///
    /// | Found | Done |
    /// |---|---|
    /// | bytes beyond the end: a torn or unacknowledged write | cut |
    /// | index points beyond the end | cut |
    /// | an index that is missing, short or damaged | rebuilt from the entries |
    /// | an entry that is missing or fails its checksum | [`Error::Damaged`](crate::Error::Damaged) |
    /// | another log's file | [`Error::Damaged`](crate::Error::Damaged) |
    pub fn recover(disk: &dyn Disk, dir: &Path, log: LogId, name: Name, index_end: u64) -> Result<Self> {
        let (file, index_first) = (File::open(disk, name.path(dir, LOG), Access::Write)?, name.index_first);
        let [owner, first, offset] = PREAMBLE.read(&file)?;
        if (owner, first) != (log, index_first) {
            return Err(file.damaged(0, "it belongs elsewhere"));
        }
        let start = start_point(index_first, offset);
        let index = File::open(disk, name.path(dir, INDEX), Access::Write)?;
        let mut index = IndexWriter::open(index, log, start, index_end)?;

        let size = file.size()?;
        let mut scan = Scan::new(&file, index.last(), size, SCAN_BYTES);
        while scan.at.index < index_end {
            scan.next()?;
            index.offer(scan.at);
        }
        let end = scan.at;
        if size < end.position || end.index != index_end {
            return Err(file.damaged(size, "it ends before its last entry does"));
        }
        index.flush()?;
        file.cut(end.position)?;
        Ok(Self { file, index, name, start, end, written: end.position, staged: Vec::new(), evicted: 0 })
    }

    pub fn segment(&self) -> Segment {
        Segment {
            name: self.name,
            start: self.start,
            end: self.end,
            points: self.index.count(),
            last: self.index.last(),
        }
    }

    pub fn stage(&mut self, entry: Entry) {
        assert!(entry.index >= self.end.index, "entries are appended in order");
        self.end = self.end.after(&entry);
        self.index.offer(self.end);
        self.staged.extend([entry.frame_head(), entry.payload]);
    }

    pub fn bytes_staged(&self) -> u64 {
        self.end.position - self.written
    }

    /// Writes what is staged, if anything is.
    pub fn flush(&mut self) -> Result<Option<Written>> {
        if self.staged.is_empty() {
            return Ok(None);
        }
        let parts = mem::take(&mut self.staged);
        let position = mem::replace(&mut self.written, self.end.position);
        self.file.write(position, &parts.iter().map(|part| &part[..]).collect::<Vec<_>>())?;
        let [start, end] = [position, self.written].map(|position| position - position % STRETCH_BYTES);
        if start < end {
            self.file.hasten(start..end)?;
        }
        self.index.flush_if_due()?;
        Ok(Some(Written { position, parts }))
    }

    pub fn evict(&mut self) {
        let end = (self.written / EVICTION_BYTES).saturating_sub(1) * EVICTION_BYTES;
        if self.evicted < end {
            self.file.evict(mem::replace(&mut self.evicted, end)..end);
        }
    }

    /// Begins to write out the stretch that is not full yet.
    pub fn hasten(&self) -> Result<()> {
        self.file.hasten(self.written - self.written % STRETCH_BYTES..self.written)
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync()
    }

    pub fn check(&self) -> Result<()> {
        self.file.check()
    }

    pub fn sync_index(&mut self) -> Result<()> {
        self.index.sync()
    }
}

/// Reads a segment's entries in order, checking each.
pub(crate) struct Scan<'a> {
    file: &'a File,
    /// Just before the next entry.
    pub at: Point,
    position_end: u64,
    chunk_bytes: usize,
    /// The file's bytes from `at` on.
    buffer: Bytes,
}

impl<'a> Scan<'a> {
    pub fn new(file: &'a File, at: Point, position_end: u64, chunk_bytes: usize) -> Self {
        Self { file, at, position_end, chunk_bytes, buffer: Bytes::new() }
    }

    /// Whether the next entry can be had without reading the file again.
    pub fn has_buffered(&self) -> bool {
        Entry::claimed_size(&self.buffer).is_some_and(|size| size <= self.buffer.len())
    }

    pub fn next(&mut self) -> Result<Entry> {
        self.fill(FRAME_BYTES_MIN)?;
        let size = Entry::claimed_size(&self.buffer)
            .filter(|size| (FRAME_BYTES_MIN..=ENTRY_BYTES_MAX).contains(size))
            .ok_or_else(|| self.file.damaged(self.at.position, "an entry has an impossible size"))?;
        self.fill(size)?;
        let entry = Entry::from_frame(self.buffer.split_to(size))
            .ok_or_else(|| self.file.damaged(self.at.position, "an entry fails its checksum"))?;
        if entry.index < self.at.index {
            return Err(self.file.damaged(self.at.position, "an entry is out of place"));
        }
        self.at = self.at.after(&entry);
        Ok(entry)
    }

    fn fill(&mut self, bytes: usize) -> Result<()> {
        if self.buffer.len() < bytes {
            let left = self.position_end.saturating_sub(self.at.position);
            self.buffer = self.file.read(self.at.position, left.min(bytes.max(self.chunk_bytes) as u64) as usize)?;
        }
        if self.buffer.len() < bytes {
            return Err(self.file.damaged(self.at.position, "an entry is cut short"));
        }
        Ok(())
    }
}
