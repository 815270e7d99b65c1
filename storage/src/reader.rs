//! Reads entries, from any thread, while the logs are being written.

use std::{path::Path, sync::Arc};

use crate::{
    Access, Entry, Envelope, Extent, LogId, Result, Seek,
    disk::File,
    index::{self, POINT_SPACING_BYTES, Point},
    segment::{INDEX, LOG, SCAN_BYTES, Scan, Segment},
    shelf::{Shelf, Shelved},
};

/// A cheap handle to all the logs of one [`Storage`](crate::Storage).
#[derive(Clone)]
pub struct Reader(pub(crate) Arc<Shelf>);

impl Reader {
    /// Reads entries in order from `seek` on: the first whatever its size, and more while they fit `bytes_max`. Above the
    /// log's floor they are consecutive.
    ///
    /// Nothing from `index_end` on is read. Entries before it must be committed, since others may be replaced meanwhile.
    pub fn read(&self, log: LogId, mut seek: Seek, index_end: u64, bytes_max: usize) -> Result<Vec<Entry>> {
        let (mut entries, mut bytes, mut first_dir) = (Vec::new(), 0, None);
        while let Some((segment, dir)) = self.0.find(log, seek).filter(|found| found.0.start.index < index_end) {
            // One reading never spans a discarded segment, nor two copies of the log.
            let follows = entries.last().is_none_or(|last: &Entry| segment.start.index <= last.index + 1);
            if !follows || first_dir.as_ref().is_some_and(|first| *first != dir) {
                break;
            }
            let file = match File::open(&*self.0.disk, segment.name.path(&dir, LOG), Access::Read) {
                Err(_) if !self.0.holds(log, &segment, &dir) => continue,
                file => file?,
            };
            let from = self.point_before(&dir, &segment, |point| seek.is_before(point) || point.index > index_end);
            let chunk_bytes = (bytes_max - bytes).saturating_add(POINT_SPACING_BYTES as usize);
            let mut scan = Scan::new(&file, from, segment.end.position, chunk_bytes);
            while scan.at.index < index_end.min(segment.end.index) {
                let entry = scan.next()?;
                if !seek.is_before(&scan.at) || entry.index >= index_end {
                    continue;
                }
                bytes += entry.size();
                if entries.is_empty() || bytes <= bytes_max {
                    entries.push(entry);
                }
                if bytes >= bytes_max || (scan.at.index < segment.end.index && !scan.has_buffered()) {
                    return Ok(entries);
                }
            }
            if scan.at.index >= index_end {
                break;
            }
            (seek, first_dir) = (Seek::Index(scan.at.index), Some(dir));
        }
        Ok(entries)
    }

    /// `None` if there is no such log, or it is damaged. It touches only memory.
    pub fn extent(&self, log: LogId) -> Option<Extent> {
        self.0.view(log, Shelved::extent)
    }

    /// The last index of the sealed segments that have never held anything from `offset` on, or 0. It touches only memory.
    pub fn sealed_before(&self, log: LogId, offset: u64) -> u64 {
        let last = |Shelved { segments, sealed, offset_sealed, .. }: &Shelved| {
            // Compaction may have taken a segment's last records, and left entries that still matter.
            let ends = segments.iter().skip(1).map(|next| next.start.offset).chain([*offset_sealed]);
            let is_before = |&(segment, end): &(&Segment, u64)| {
                end.max(segment.end.offset) <= offset && segment.start.index <= *sealed
            };
            segments.iter().zip(ends).take_while(is_before).last().map(|(last, _)| last.end.index - 1)
        };
        self.0.view(log, last).flatten().unwrap_or(0)
    }

    /// About how many bytes the log has from `offset` on. It touches only memory.
    pub fn bytes_from(&self, log: LogId, offset: u64) -> u64 {
        let share = |Segment { start, end, .. }: &Segment| {
            let (kept, all) = (end.offset.saturating_sub(offset.max(start.offset)), end.offset - start.offset);
            (u128::from(end.position) * u128::from(kept) / u128::from(all.max(1))) as u64
        };
        self.0.view(log, |shelved| shelved.segments.iter().map(share).sum()).unwrap_or(0)
    }

    /// The greatest offset from which the log still has `bytes` on disk, or 0. The records of one entry are taken to be
    /// of one size. Nothing from `index_end` on is read.
    pub fn offset_keeping(&self, log: LogId, bytes: u64, index_end: u64) -> Result<u64> {
        let locate = |shelved: &Shelved| {
            let mut left = bytes;
            shelved.segments.iter().rev().find_map(|segment| {
                let position = segment.end.position.checked_sub(left);
                left = left.saturating_sub(segment.end.position);
                Some((*segment, position?, self.0.log_dir(log, shelved.generation)))
            })
        };
        let Some((segment, position, dir)) = self.0.view(log, locate).flatten() else { return Ok(0) };
        let file = match File::open(&*self.0.disk, segment.name.path(&dir, LOG), Access::Read) {
            Err(_) if !self.0.holds(log, &segment, &dir) => return Ok(0),
            file => file?,
        };
        let too_far = |point: &Point| point.position > position || point.index > index_end;
        let mut scan = Scan::new(&file, self.point_before(&dir, &segment, too_far), segment.end.position, SCAN_BYTES);
        while scan.at.index < index_end.min(segment.end.index) {
            let (before, entry) = (scan.at, scan.next()?);
            if too_far(&scan.at) {
                let Envelope { offset, offset_count, .. } = entry.envelope;
                let share = u64::from(offset_count) * position.saturating_sub(before.position) / entry.size() as u64;
                return Ok(if offset_count > 0 && entry.index < index_end { offset + share } else { before.offset });
            }
        }
        Ok(scan.at.offset)
    }

    /// An index that cannot be read is no reason to fail: the segment is then scanned from its start.
    pub(crate) fn point_before(&self, dir: &Path, segment: &Segment, too_far: impl Fn(&Point) -> bool) -> Point {
        // Most reads follow the end of the log.
        if !too_far(&segment.last) {
            return segment.last;
        } else if segment.points == 0 {
            return segment.start;
        }
        let file = File::open(&*self.0.disk, segment.name.path(dir, INDEX), Access::Read);
        file.and_then(|file| index::search(&file, segment.points, too_far)).ok().flatten().unwrap_or(segment.start)
    }
}
