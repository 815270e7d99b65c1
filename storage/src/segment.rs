//! One file of consecutive entries, named after the first one's index.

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
const SCAN_BYTES: usize = 256 << 10;

/// What is kept in memory about a segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub start: Point,
    pub end: Point,
    /// How many points its index has.
    pub points: u64,
}

impl Segment {
    pub fn path(dir: &Path, index_first: u64) -> PathBuf {
        dir.join(format!("{index_first:020}.log"))
    }

    pub fn index_path(dir: &Path, index_first: u64) -> PathBuf {
        dir.join(format!("{index_first:020}.idx"))
    }

    /// The first index of the segment that a file in a log's folder belongs to.
    pub fn owner_of(name: &str) -> Option<u64> {
        name.strip_suffix(".log").or(name.strip_suffix(".idx"))?.parse().ok()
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

/// Appends to a log's last segment.
pub(crate) struct SegmentWriter {
    file: File,
    index: IndexWriter,
    start: Point,
    /// Counts the entries in `staged` too.
    end: Point,
    /// The position at which `staged` belongs.
    written: u64,
    staged: Vec<Bytes>,
}

impl SegmentWriter {
    pub fn create(disk: &dyn Disk, dir: &Path, log: LogId, index_first: u64, offset: u64) -> Result<Self> {
        let start = start_point(index_first, offset);
        let file = File::open(disk, Segment::path(dir, index_first), Access::Write)?;
        let index = File::open(disk, Segment::index_path(dir, index_first), Access::Write)?;
        let index = IndexWriter::open(index, log, start, index_first)?;
        let staged = vec![PREAMBLE.encode([log, index_first, offset]).into()];
        Ok(Self { file, index, start, end: start, written: 0, staged })
    }

    /// Opens a segment that must hold exactly the entries from `index_first` up to `index_end`. It reads only what
    /// follows the last point of the index; damage before that is found by whoever reads it.
    ///
    /// | Found | Done |
    /// |---|---|
    /// | bytes beyond the end: a torn or unacknowledged write | cut |
    /// | index points beyond the end | cut |
    /// | an index that is missing, short or damaged | rebuilt from the entries |
    /// | an entry that is missing or fails its checksum | [`Error::Damaged`](crate::Error::Damaged) |
    /// | another log's file | [`Error::Damaged`](crate::Error::Damaged) |
    pub fn recover(disk: &dyn Disk, dir: &Path, log: LogId, index_first: u64, index_end: u64) -> Result<Self> {
        let file = File::open(disk, Segment::path(dir, index_first), Access::Write)?;
        let [owner, first, offset] = PREAMBLE.read(&file)?;
        if (owner, first) != (log, index_first) {
            return Err(file.damaged(0, "it belongs elsewhere"));
        }
        let start = start_point(index_first, offset);
        let index = File::open(disk, Segment::index_path(dir, index_first), Access::Write)?;
        let mut index = IndexWriter::open(index, log, start, index_end)?;

        let size = file.size()?;
        let mut scan = Scan::new(&file, index.last(), size, SCAN_BYTES);
        while scan.at.index < index_end {
            scan.next()?;
            index.offer(scan.at);
        }
        let end = scan.at;
        if size < end.position {
            return Err(file.damaged(size, "it ends before its last entry does"));
        }
        index.flush()?;
        file.cut(end.position)?;
        Ok(Self { file, index, start, end, written: end.position, staged: Vec::new() })
    }

    pub fn segment(&self) -> Segment {
        Segment { start: self.start, end: self.end, points: self.index.count() }
    }

    pub fn stage(&mut self, entry: Entry) {
        assert_eq!(entry.index, self.end.index, "entries are appended in order");
        self.end = self.end.after(&entry);
        self.index.offer(self.end);
        self.staged.extend([entry.frame_head(), entry.payload]);
    }

    /// Writes what is staged, if anything is.
    pub fn flush(&mut self) -> Result<Option<Written>> {
        if self.staged.is_empty() {
            return Ok(None);
        }
        let parts = mem::take(&mut self.staged);
        let position = mem::replace(&mut self.written, self.end.position);
        self.file.write(position, &parts.iter().map(|part| &part[..]).collect::<Vec<_>>())?;
        self.index.flush()?;
        Ok(Some(Written { position, parts }))
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync()
    }

    pub fn sync_index(&self) -> Result<()> {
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
        if entry.index != self.at.index {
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
