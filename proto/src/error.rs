//! The one error of the API, and its form as a gRPC status.

use std::{collections::HashMap, error::Error as _, fmt};

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::{Reason, Subject};

const DOMAIN: &str = "cauce";
const PREFIX: &str = "REASON_";
const SUBJECT_PREFIX: &str = "SUBJECT_";

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed: a reason for programs, and a message for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    reason: Reason,
    message: String,
    leader: Option<u32>,
    subject: Option<Subject>,
}

impl Error {
    pub fn new(reason: Reason, message: impl fmt::Display) -> Self {
        Self { reason, message: message.to_string(), leader: None, subject: None }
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
        Self { reason: Reason::NotLeader, message, leader, subject: None }
    }

    pub fn about(self, subject: Subject) -> Self {
        Self { subject: Some(subject), ..self }
    }

    /// Adds to its message.
    pub fn and(self, more: impl fmt::Display) -> Self {
        Self { message: format!("{}{more}", self.message), ..self }
    }

    /// Which part of the request is at fault, where the reason alone does not say.
    pub fn subject(&self) -> Option<Subject> {
        self.subject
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
            Reason::OutOfSequence | Reason::Paused | Reason::Rejected => Code::FailedPrecondition,
            Reason::OffsetOutOfRange => Code::OutOfRange,
            Reason::TimedOut => Code::DeadlineExceeded,
            Reason::Internal => Code::Internal,
            Reason::DiskFull => Code::ResourceExhausted,
            Reason::Fenced => Code::Aborted,
            Reason::Unauthenticated => Code::Unauthenticated,
            Reason::PermissionDenied => Code::PermissionDenied,
        };
        let reason = error.reason.as_str_name().trim_start_matches(PREFIX);
        let subject = error.subject.map(|subject| subject.as_str_name().trim_start_matches(SUBJECT_PREFIX).to_owned());
        let metadata: HashMap<_, _> = [("leader", error.leader.map(|id| id.to_string())), ("subject", subject)]
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)))
            .collect();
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
                subject: (info.metadata.get("subject"))
                    .and_then(|name| Subject::from_str_name(&format!("{SUBJECT_PREFIX}{name}"))),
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
        let precise = Error::invalid("none").about(Subject::Partitions);
        for error in
            [Error::not_leader(Some(3)), Error::not_leader(None), Error::new(Reason::TooLarge, "2 MiB"), precise]
        {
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
