use std::{
    io,
    path::{Path, PathBuf},
};

use rustix::io::Errno;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{path} is damaged at byte {position}: {what}")]
    Damaged { path: PathBuf, position: u64, what: &'static str },
    #[error("{path} has format version {version}, which this release cannot read: run a newer Cauce")]
    NewerFormat { path: PathBuf, version: u32 },
    #[error("an earlier write failed, so what the disk holds is unknown: restart the broker")]
    Failed,
}

impl Error {
    /// Whether bytes that were synced are wrong, gone or unreadable, so that a peer's copy is needed.
    pub fn is_damage(&self) -> bool {
        match self {
            Self::Damaged { .. } => true,
            Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound => true,
            Self::Io { action: "read", cause, .. } => Errno::from_io_error(cause) == Some(Errno::IO),
            _ => false,
        }
    }

    /// For `map_err`.
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause }
    }
}
