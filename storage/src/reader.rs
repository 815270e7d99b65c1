//! Reads entries, from any thread, while the logs are being written.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::RwLock;

use crate::{
    Access, Disk, Entry, LogId, Result, Seek,
    disk::File,
    index::{self, POINT_SPACING_BYTES, Point},
    segment::{Scan, Segment},
};

/// A cheap handle to all the logs of one [`Storage`](crate::Storage).
#[derive(Clone)]
pub struct Reader(Arc<Shelf>);

struct Shelf {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    /// Each log's segments, oldest first, as far as they have been written.
    segments: RwLock<HashMap<LogId, Vec<Segment>>>,
}

impl Reader {
    /// Reads consecutive entries from `seek` on: the first whatever its size, and more while they fit `bytes_max`.
    ///
    /// Nothing from `index_end` on is read. Entries before it must be committed, since others may be replaced meanwhile.
    pub fn read(&self, log: LogId, mut seek: Seek, index_end: u64, bytes_max: usize) -> Result<Vec<Entry>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while let Some(segment) = self.find(log, seek).filter(|segment| segment.start.index < index_end) {
            let dir = self.log_dir(log);
            let from = self.point_before(&dir, &segment, seek, index_end).unwrap_or(segment.start);
            let file = File::open(self.disk(), Segment::path(&dir, segment.start.index), Access::Read)?;
            let chunk_bytes = (bytes_max - bytes).saturating_add(POINT_SPACING_BYTES as usize);
            let mut scan = Scan::new(&file, from, segment.end.position, chunk_bytes);
            while scan.at.index < index_end.min(segment.end.index) {
                let entry = scan.next()?;
                if !seek.is_before(&scan.at) {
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
            seek = Seek::Index(scan.at.index);
        }
        Ok(entries)
    }

    fn find(&self, log: LogId, seek: Seek) -> Option<Segment> {
        let logs = self.0.segments.read();
        let segments = logs.get(&log)?;
        match seek {
            // Timestamps come in any order, so a later segment need not have a greater one.
            Seek::Time(_) => segments.iter().find(|segment| seek.is_before(&segment.end)).copied(),
            _ => segments.get(segments.partition_point(|segment| !seek.is_before(&segment.end))).copied(),
        }
    }

    /// An index that cannot be read is no reason to fail: the segment is then scanned from its start.
    fn point_before(&self, dir: &Path, segment: &Segment, seek: Seek, index_end: u64) -> Option<Point> {
        if segment.points == 0 {
            return None;
        }
        let file = File::open(self.disk(), Segment::index_path(dir, segment.start.index), Access::Read).ok()?;
        index::search(&file, segment.points, |point| seek.is_before(point) || point.index > index_end).ok()?
    }

    pub(crate) fn new(disk: Arc<dyn Disk>, dir: PathBuf) -> Self {
        Self(Arc::new(Shelf { disk, dir, segments: RwLock::default() }))
    }

    pub(crate) fn disk(&self) -> &dyn Disk {
        &*self.0.disk
    }

    pub(crate) fn logs_dir(&self) -> &Path {
        &self.0.dir
    }

    pub(crate) fn log_dir(&self, log: LogId) -> PathBuf {
        self.0.dir.join(log.to_string())
    }

    /// Makes `segment` the log's last, in place of any that begin where it does.
    pub(crate) fn publish(&self, log: LogId, segment: Segment) {
        let mut logs = self.0.segments.write();
        let segments = logs.entry(log).or_default();
        segments.pop_if(|last| last.start.index == segment.start.index);
        segments.push(segment);
    }

    /// Forgets the segments that begin at or after `index`. Returns them, and the one that is last now.
    pub(crate) fn withdraw(&self, log: LogId, index: u64) -> (Vec<Segment>, Option<Segment>) {
        let mut logs = self.0.segments.write();
        let mut kept = logs.remove(&log).unwrap_or_default();
        let withdrawn = kept.split_off(kept.partition_point(|segment| segment.start.index < index));
        let last = kept.last().copied();
        if last.is_some() {
            logs.insert(log, kept);
        }
        (withdrawn, last)
    }
}
