//! Keeps part of the disk free, so that a broker whose disk fills can still read, vote, delete and restart.

use std::{path::PathBuf, sync::Arc, time::Duration};

use cauce_proto::v1::DiskState;
use cauce_storage::{Access, Disk, Space};
use tokio::time::Instant;

use crate::platform::Platform;

const BYTES_DEFAULT: u64 = 1 << 30;
/// Holds part of the reserve, in case something other than the broker fills the disk.
const BALLAST: &str = "ballast";
const BALLAST_BYTES_MAX: u64 = 16 << 20;
/// How often the free bytes are reported while the state stays the same.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// A disk with this much to spare is measured only at that interval, not after each round: no broker writes so much meanwhile.
const AMPLE_BYTES: u64 = 16 << 30;

/// A disk at one moment. Sizes are in bytes.
#[derive(Clone, Copy, Default)]
pub struct Fill {
    pub state: DiskState,
    pub space: Space,
    pub reserve: u64,
}

/// Its calls block.
pub struct Reserve {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    bytes: Option<u64>,
    state: DiskState,
    /// What was last reported, and when.
    reported: Option<(Fill, Instant)>,
}

impl Reserve {
    pub fn new(platform: &Platform) -> Self {
        let (disk, dir, bytes) = (platform.disk.clone(), platform.dir.clone(), platform.tuning.disk_reserve);
        Self { disk, dir, bytes, state: DiskState::Unspecified, reported: None }
    }

    /// Measures the disk, and drops or restores the ballast to suit.
    pub fn measure(&mut self) -> Fill {
        let Ok(space) = self.disk.space(&self.dir) else { return Fill { state: self.state, ..Fill::default() } };
        let reserve = size(self.bytes, space);
        let state = match space.free {
            free if free < reserve / 2 => DiskState::Exhausted,
            free if free < reserve => DiskState::Full,
            free if free / 2 < reserve => DiskState::Low,
            _ => DiskState::Ok,
        };
        let before = std::mem::replace(&mut self.state, state);
        if state != before {
            if state.max(before) > DiskState::Ok {
                tracing::warn!(bytes_free = space.free, reserve, "the disk's state is now {state:?}");
            }
            if let Err(error) = self.adjust_ballast(BALLAST_BYTES_MAX.min(reserve / 4)) {
                tracing::warn!(%error, "cannot change the disk's ballast");
            }
        }
        Fill { state, space, reserve }
    }

    /// The same, unless there is nothing new to say.
    pub fn news(&mut self) -> Option<Fill> {
        self.reported.take_if(|(_, at)| at.elapsed() >= REPORT_INTERVAL);
        if self.reported.is_some_and(|(last, _)| last.space.free.saturating_sub(last.reserve) > AMPLE_BYTES) {
            return None;
        }
        let fill = self.measure();
        self.reported.take_if(|(last, _)| last.state != fill.state);
        self.reported.is_none().then(|| {
            self.reported = Some((fill, Instant::now()));
            fill
        })
    }

    fn adjust_ballast(&self, bytes: u64) -> std::io::Result<()> {
        let path = self.dir.join(BALLAST);
        match self.state {
            DiskState::Exhausted => self.disk.remove(&path),
            DiskState::Ok => match self.disk.open(&path, Access::Write)? {
                file if file.size()? < bytes => file.write(0, &[&vec![0; bytes as usize]]).and_then(|()| file.sync()),
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }
}

/// How much may be written before producers are refused, and the size of the reserve. Blocks.
pub fn spare(platform: &Platform) -> (u64, u64) {
    let space = platform.disk.space(&platform.dir).unwrap_or_default();
    let reserve = size(platform.tuning.disk_reserve, space);
    (space.free.saturating_sub(reserve), reserve)
}

fn size(configured: Option<u64>, space: Space) -> u64 {
    configured.unwrap_or(BYTES_DEFAULT.min(space.total / 10))
}
