//! Which segments each log has. The writer, readers and rewriters all meet here.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::RwLock;

use crate::{Disk, LogId, Seek, segment::Segment};

pub(crate) struct Shelf {
    pub disk: Arc<dyn Disk>,
    pub dir: PathBuf,
    logs: RwLock<BTreeMap<LogId, Shelved>>,
}

#[derive(Default)]
pub(crate) struct Shelved {
    pub generation: u64,
    /// Oldest first, as far as they have been written. Each begins where the one before it ends.
    pub segments: Vec<Segment>,
    /// The rest is as the journal has it on disk.
    pub floor: u64,
    pub sealed: u64,
    pub offset_sealed: u64,
    pub commit: u64,
}

/// What a log has on disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub generation: u64,
    /// The entries up to here are gone.
    pub discarded: u64,
    /// No record is before this offset.
    pub offset_first: u64,
    /// Entries up to here may have been compacted.
    pub floor: u64,
    /// Those up to here are in segments that take no more.
    pub sealed: u64,
    pub bytes: u64,
    /// Of those, how many are in the segment that is still being written.
    pub bytes_unsealed: u64,
    /// The offset at which that segment's records begin, if it has any.
    pub offset_unsealed: Option<u64>,
}

impl Shelf {
    pub fn new(disk: Arc<dyn Disk>, dir: PathBuf) -> Self {
        Self { disk, dir, logs: RwLock::default() }
    }

    pub fn log_dir(&self, log: LogId, generation: u64) -> PathBuf {
        self.dir.join(if generation == 0 { log.to_string() } else { format!("{log}-{generation:016x}") })
    }

    pub fn view<T>(&self, log: LogId, look: impl FnOnce(&Shelved) -> T) -> Option<T> {
        self.logs.read().get(&log).map(look)
    }

    pub fn edit<T>(&self, log: LogId, change: impl FnOnce(&mut Shelved) -> T) -> Option<T> {
        self.logs.write().get_mut(&log).map(change)
    }

    /// Adds, replaces or removes a whole log.
    pub fn set(&self, log: LogId, shelved: Option<Shelved>) {
        let mut logs = self.logs.write();
        logs.remove(&log);
        logs.extend(shelved.map(|shelved| (log, shelved)));
    }

    /// The segment that holds the entry sought, and its folder.
    pub fn find(&self, log: LogId, seek: Seek) -> Option<(Segment, PathBuf)> {
        self.view(log, |Shelved { generation, segments, .. }| {
            let segment = match seek {
                // Times come in any order, so a later segment need not have a greater one.
                Seek::Time { .. } | Seek::AppendTime(_) => segments.iter().find(|segment| seek.is_before(&segment.end)),
                _ => segments.get(segments.partition_point(|segment| !seek.is_before(&segment.end))),
            };
            Some((*segment?, self.log_dir(log, *generation)))
        })?
    }

    /// Whether a segment that was found is still part of its log. If not, its files may be gone.
    pub fn holds(&self, log: LogId, segment: &Segment, dir: &Path) -> bool {
        self.find(log, Seek::Index(segment.start.index)).is_some_and(|now| now.0.name == segment.name && now.1 == dir)
    }
}

impl Shelved {
    /// Makes `segment` the last, in place of any that begins where it does.
    pub fn publish(&mut self, segment: Segment) {
        self.segments.pop_if(|last| last.start.index == segment.start.index);
        self.segments.push(segment);
    }

    pub fn extent(&self) -> Extent {
        let unsealed = self.segments.last().filter(|last| last.start.index > self.sealed);
        Extent {
            generation: self.generation,
            discarded: self.segments.first().map_or(self.sealed, |first| first.start.index - 1),
            offset_first: self.segments.first().map_or(0, |first| first.start.offset),
            floor: self.floor,
            sealed: self.sealed,
            bytes: self.segments.iter().map(|segment| segment.end.position).sum(),
            bytes_unsealed: unsealed.map_or(0, |last| last.end.position),
            offset_unsealed: unsealed.filter(|last| last.end.offset > last.start.offset).map(|last| last.start.offset),
        }
    }
}
