use std::fmt;

use crate::ErrorKind;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a record failed. `?` turns any standard error into one that may be retried.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub(crate) kind: ErrorKind,
    pub(crate) message: String,
}

impl Error {
    /// Another attempt at this record may succeed.
    pub fn retry(message: impl fmt::Display) -> Self {
        Self { kind: ErrorKind::Retry, message: message.to_string() }
    }

    /// The record itself is wrong, and would fail every time.
    pub fn reject(message: impl fmt::Display) -> Self {
        Self { kind: ErrorKind::Reject, message: message.to_string() }
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self::retry(error)
    }
}
