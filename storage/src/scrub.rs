//! Finds rot, and writes a peer's entries over it.
//!
//! An entry has the same bytes on every replica. So mending puts back exactly what was there, and a crash or a reader in
//! the middle of it comes to no harm.

use std::path::PathBuf;

use crate::{
    Access, Entry, Error, LogId, Reader, Result, Seek,
    disk::File,
    index::Point,
    segment::{LOG, SCAN_BYTES, Scan, Segment},
};

#[derive(Debug)]
pub enum Scrubbed {
    /// There is nothing more before the end that was given.
    Done,
    Sound {
        index_next: u64,
        bytes: u64,
    },
    Wounded(Box<Wound>),
}

/// The place of a damaged entry.
#[derive(Debug)]
pub struct Wound {
    pub cause: Error,
    segment: Segment,
    dir: PathBuf,
    at: Point,
}

impl Wound {
    /// The entry that belongs there, if this is above the log's floor.
    pub fn index(&self) -> u64 {
        self.at.index
    }
}

impl Reader {
    /// Checks about `bytes_max` of committed entries, from `seek` or a little before it. The first one is reported as
    /// damaged if its segment's preamble is.
    pub fn scrub(&self, log: LogId, seek: Seek, index_end: u64, bytes_max: u64) -> Result<Scrubbed> {
        let Some((segment, dir)) = self.0.find(log, seek).filter(|found| found.0.start.index < index_end) else {
            return Ok(Scrubbed::Done);
        };
        let from = self.point_before(&dir, &segment, |point| seek.is_before(point) || point.index > index_end);
        let (mut at, mut began) = (segment.start, from.position);
        let checked = File::open(&*self.0.disk, segment.name.path(&dir, LOG), Access::Read).and_then(|file| {
            let preamble = segment.preamble(log);
            if file.read(0, preamble.len())? != preamble {
                return Err(file.damaged(0, "its preamble has changed"));
            }
            let mut scan = Scan::new(&file, from, segment.end.position, SCAN_BYTES);
            at = from;
            while at.index < index_end.min(segment.end.index) && at.position - began < bytes_max {
                scan.next()?;
                at = scan.at;
                if !seek.is_before(&at) {
                    began = at.position;
                }
            }
            Ok(())
        });
        match checked {
            Ok(()) if at.position == began => Ok(Scrubbed::Done),
            Ok(()) => Ok(Scrubbed::Sound { index_next: at.index, bytes: at.position - began }),
            Err(_) if !self.0.holds(log, &segment, &dir) => self.scrub(log, seek, index_end, bytes_max),
            Err(cause) if cause.is_damage() => Ok(Scrubbed::Wounded(Wound { cause, segment, dir, at }.into())),
            Err(error) => Err(error),
        }
    }

    /// Writes committed entries that begin at the wound, as far as its segment goes. Returns whether any was written:
    /// none is at or below the floor, where copies differ.
    pub fn mend(&self, log: LogId, Wound { segment, dir, at: wound, .. }: &Wound, entries: &[Entry]) -> Result<bool> {
        let (mut at, mut parts) = (*wound, Vec::new());
        for entry in entries {
            if entry.index != at.index || at.after(entry).position > segment.end.position {
                break;
            }
            at = at.after(entry);
            parts.extend([entry.frame_head(), entry.payload.clone()]);
        }
        let verbatim = self.extent(log).is_some_and(|extent| wound.index > extent.floor);
        if parts.is_empty() || !verbatim || !self.0.holds(log, segment, dir) {
            return Ok(false);
        }
        let file = File::open(&*self.0.disk, segment.name.path(dir, LOG), Access::Write)?;
        file.write(0, &[&segment.preamble(log)])?;
        file.write(wound.position, &parts.iter().map(|part| &part[..]).collect::<Vec<_>>())?;
        file.sync()?;
        self.0.disk.sync_dir(dir).map_err(Error::io("sync", dir))?;
        Ok(true)
    }
}
