//! The one error of the API, and its form as a gRPC status.

use std::{collections::HashMap, error::Error as _, fmt};

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::Reason;

const DOMAIN: &str = "cauce";
const PREFIX: &str = "REASON_";

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed: a reason for programs, and a message for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    reason: Reason,
    message: String,
    leader: Option<u32>,
}

impl Error {
    pub fn new(reason: Reason, message: impl fmt::Display) -> Self {
        Self { reason, message: message.to_string(), leader: None }
    }

    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(Reason::Invalid, message)
    }

    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(Reason::Unavailable, message)
    }

    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(Reason::Internal, message)
    }

    pub fn not_leader(leader: Option<u32>) -> Self {
        let message = match leader {
            Some(leader) => format!("broker {leader} is the leader"),
            None => "no leader is known".to_owned(),
        };
        Self { reason: Reason::NotLeader, message, leader }
    }

    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// The broker to ask instead, if the one that was asked knew.
    pub fn leader(&self) -> Option<u32> {
        self.leader
    }

    /// Whether the call changed nothing, and may succeed if it is made again.
    pub fn is_retryable(&self) -> bool {
        matches!(self.reason, Reason::NotLeader | Reason::Unavailable)
    }

    /// Whether the caller's credential or rights are why.
    pub fn is_refusal(&self) -> bool {
        matches!(self.reason, Reason::Unauthenticated | Reason::PermissionDenied)
    }

    /// Whether a call that is harmless to repeat, such as a read, may succeed if it is made again.
    pub fn is_transient(&self) -> bool {
        self.is_retryable() || matches!(self.reason, Reason::OutcomeUnknown | Reason::Internal)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.reason {
            Reason::Invalid | Reason::TooLarge => Code::InvalidArgument,
            Reason::NotFound => Code::NotFound,
            Reason::AlreadyExists => Code::AlreadyExists,
            Reason::NotLeader | Reason::Unavailable => Code::Unavailable,
            Reason::OutcomeUnknown | Reason::Unspecified => Code::Unknown,
            Reason::OutOfSequence | Reason::Paused => Code::FailedPrecondition,
            Reason::OffsetOutOfRange => Code::OutOfRange,
            Reason::TimedOut => Code::DeadlineExceeded,
            Reason::Internal => Code::Internal,
            Reason::DiskFull => Code::ResourceExhausted,
            Reason::Fenced => Code::Aborted,
            Reason::Unauthenticated => Code::Unauthenticated,
            Reason::PermissionDenied => Code::PermissionDenied,
        };
        let reason = error.reason.as_str_name().trim_start_matches(PREFIX);
        let metadata: HashMap<_, _> = error.leader.iter().map(|id| ("leader".to_owned(), id.to_string())).collect();
        Status::with_error_details(code, error.message, ErrorDetails::with_error_info(reason, DOMAIN, metadata))
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        if let Some(info) = status.get_details_error_info().filter(|info| info.domain == DOMAIN) {
            return Self {
                reason: Reason::from_str_name(&format!("{PREFIX}{}", info.reason)).unwrap_or(Reason::Unspecified),
                message: status.message().to_owned(),
                leader: info.metadata.get("leader").and_then(|id| id.parse().ok()),
            };
        }
        let causes = || std::iter::successors(status.source(), |&cause| cause.source());
        let reason = match status.code() {
            _ if causes().any(|cause| cause.is::<tonic::ConnectError>()) => Reason::Unavailable,
            Code::OutOfRange => Reason::TooLarge, // How tonic refuses a message over its limit.
            Code::Unimplemented => Reason::Invalid,
            _ => Reason::OutcomeUnknown,
        };
        Self::new(reason, causes().last().map_or_else(|| status.message().to_owned(), ToString::to_string))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_survives_the_trip_through_a_status() {
        for error in [Error::not_leader(Some(3)), Error::not_leader(None), Error::new(Reason::TooLarge, "2 MiB")] {
            assert_eq!(Error::from(Status::from(error.clone())), error);
        }
    }

    #[test]
    fn a_broken_connection_leaves_the_outcome_unknown() {
        let error = Error::from(Status::unavailable("connection reset"));
        assert_eq!(error.reason(), Reason::OutcomeUnknown);
        assert!(!error.is_retryable());
    }
}
