//! A segment's sparse index, by Raft index, offset and time at once.
//!
//! The index is searched on disk, so memory does not grow with the data. It is only ever a shortcut: a point that is
//! missing or damaged makes a reader start earlier.

use bytes::{Buf, BufMut};

use crate::{Entry, Error, Result, disk::File, preamble::Preamble};

/// Holds the log's id and the segment's first index.
const PREAMBLE: Preamble<2> = Preamble { magic: *b"CAUCEIDX", version: 1 };
const POINT_BYTES: usize = 44;

/// How far apart points are in the segment, and so how much a reader may have to skip.
pub(crate) const POINT_SPACING_BYTES: u64 = 16 << 10;

/// Points wait in memory until they span this much, so that a log that grows slowly has one file to write out and not two.
/// The most that an index takes for each byte of its segment.
pub const INDEX_SHARE: f64 = POINT_BYTES as f64 / POINT_SPACING_BYTES as f64;
const STAGED_SPAN_BYTES_MAX: u64 = 8 * POINT_SPACING_BYTES;

/// A place between two entries of a segment. Each field only grows from one point to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Point {
    /// After the entry before it. The one that follows has this index, unless compaction has left a gap.
    pub index: u64,
    pub position: u64,
    /// After the last record before this point.
    pub offset: u64,
    /// The greatest record timestamp in the segment before this point.
    pub time_max: i64,
    /// The greatest append time of a record in the segment before this point.
    pub append_time_max: i64,
}

impl Point {
    pub fn after(self, entry: &Entry) -> Self {
        let envelope = &entry.envelope;
        let has_records = envelope.offset_count > 0;
        Self {
            index: entry.index + 1,
            position: self.position + entry.size() as u64,
            offset: if has_records { envelope.offset_end() } else { self.offset },
            time_max: if has_records { self.time_max.max(envelope.time_max) } else { self.time_max },
            append_time_max: self.append_time_max.max(if has_records { envelope.append_time } else { i64::MIN }),
        }
    }

    fn encode(&self, bytes: &mut Vec<u8>) {
        let start = bytes.len();
        [self.index, self.position, self.offset].into_iter().for_each(|number| bytes.put_u64_le(number));
        [self.time_max, self.append_time_max].into_iter().for_each(|time| bytes.put_i64_le(time));
        bytes.put_u32_le(crc_fast::crc32_iscsi(&bytes[start..]));
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (mut fields, mut checksum) = bytes.split_at_checked(POINT_BYTES - 4)?;
        (checksum.try_get_u32_le() == Ok(crc_fast::crc32_iscsi(fields))).then(|| Self {
            index: fields.get_u64_le(),
            position: fields.get_u64_le(),
            offset: fields.get_u64_le(),
            time_max: fields.get_i64_le(),
            append_time_max: fields.get_i64_le(),
        })
    }
}

/// Which entry to read first.
#[derive(Clone, Copy, Debug)]
pub enum Seek {
    Index(u64),
    /// The first that holds this offset or a later one.
    Offset(u64),
    /// The first that holds `offset` or a later one, and has a record with this timestamp or a later one. Where an entry
    /// before `offset` in the same segment has such a record, it stops early.
    Time {
        time: i64,
        offset: u64,
    },
    /// The first that holds records appended at this time or later.
    AppendTime(i64),
}

impl Seek {
    /// Whether the entry sought lies before `point`.
    pub(crate) fn is_before(self, point: &Point) -> bool {
        match self {
            Self::Index(index) => index < point.index,
            Self::Offset(offset) => offset < point.offset,
            Self::Time { time, offset } => time.max(i64::MIN + 1) <= point.time_max && offset < point.offset,
            Self::AppendTime(time) => time.max(i64::MIN + 1) <= point.append_time_max,
        }
    }
}

/// The last of the file's first `count` points that is not `too_far`.
pub(crate) fn search(file: &File, count: u64, too_far: impl Fn(&Point) -> bool) -> Result<Option<Point>> {
    let (mut low, mut high, mut best) = (0, count, None);
    // Most reads are near the end of the log, so try that first.
    let mut probe = count.saturating_sub(1);
    while low < high {
        match read_point(file, probe)?.filter(|point| !too_far(point)) {
            Some(point) => (best, low) = (Some(point), probe + 1),
            None => high = probe,
        }
        probe = low.midpoint(high);
    }
    Ok(best)
}

fn read_point(file: &File, number: u64) -> Result<Option<Point>> {
    Ok(Point::decode(&file.read(position_of(number), POINT_BYTES)?))
}

fn position_of(number: u64) -> u64 {
    PREAMBLE.size() as u64 + number * POINT_BYTES as u64
}

/// Appends to a segment's index.
pub(crate) struct IndexWriter {
    file: File,
    /// These two are of the points in the file.
    count: u64,
    position_written: u64,
    /// It may be in `staged`.
    last: Point,
    staged: Vec<u8>,
}

impl IndexWriter {
    /// Opens or creates an index, and cuts it back to its last whole point at or before `index_end`.
    pub fn open(file: File, log: u64, start: Point, index_end: u64) -> Result<Self> {
        let owner = [log, start.index];
        let mut count = match PREAMBLE.read(&file) {
            Ok(found) if found == owner => (file.size()? - position_of(0)) / POINT_BYTES as u64,
            Ok(_) | Err(Error::Damaged { .. }) => {
                file.write(0, &[&PREAMBLE.encode(owner)])?;
                0
            }
            Err(error) => return Err(error),
        };
        let mut last = start;
        while count > 0 {
            if let Some(point) = read_point(&file, count - 1)?.filter(|point| point.index <= index_end) {
                last = point;
                break;
            }
            count -= 1;
        }
        if file.cut(position_of(count))? {
            // Were the cut lost, the old points would describe whatever is written there next.
            file.sync()?;
        }
        Ok(Self { file, count, position_written: last.position, last, staged: Vec::new() })
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn last(&self) -> Point {
        self.last
    }

    /// Keeps `point` if it is far enough from the last one.
    pub fn offer(&mut self, point: Point) {
        if point.position >= self.last.position + POINT_SPACING_BYTES {
            point.encode(&mut self.staged);
            self.last = point;
        }
    }

    pub fn flush_if_due(&mut self) -> Result<()> {
        if self.last.position >= self.position_written + STAGED_SPAN_BYTES_MAX { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        if !self.staged.is_empty() {
            self.file.write(position_of(self.count), &[&self.staged])?;
            self.count += (self.staged.len() / POINT_BYTES) as u64;
            self.position_written = self.last.position;
            self.staged.clear();
        }
        Ok(())
    }

    pub fn sync(&mut self) -> Result<()> {
        self.flush()?;
        self.file.sync()
    }
}
