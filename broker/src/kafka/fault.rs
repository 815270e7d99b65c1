//! Kafka's codes for our errors. Which one fits depends on what was asked, since each client acts on the code alone.

use std::fmt::Display;

use cauce_kafka::Code;
use cauce_proto::{Error, Reason, Subject};

/// A response may have one for each element of its request.
const MESSAGE_BYTES_MAX: usize = 400;

#[derive(Clone, Debug, Default)]
pub struct Fault {
    pub code: Code,
    pub message: Option<String>,
}

pub type Outcome<T> = Result<T, Fault>;

impl Fault {
    pub fn new(code: Code, message: impl Display) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES_MAX));
        Self { code, message: Some(message) }
    }

    /// One with the code `NONE` for a success.
    pub fn of<T>(outcome: Outcome<T>) -> Self {
        outcome.err().unwrap_or_default()
    }

    pub fn reading(error: Error) -> Self {
        let code = match error.reason() {
            Reason::NotFound => Code::UNKNOWN_TOPIC_OR_PARTITION,
            Reason::Unauthenticated | Reason::PermissionDenied => Code::TOPIC_AUTHORIZATION_FAILED,
            Reason::OffsetOutOfRange => Code::OFFSET_OUT_OF_RANGE,
            Reason::Internal | Reason::DiskFull => Code::KAFKA_STORAGE_ERROR,
            Reason::Invalid => Code::INVALID_REQUEST,
            _ => Code::NOT_LEADER_OR_FOLLOWER,
        };
        Self::new(code, error)
    }

    pub fn writing(error: Error) -> Self {
        let code = match (error.reason(), error.subject()) {
            (_, Some(Subject::Name)) => Code::INVALID_TOPIC_EXCEPTION,
            (_, Some(Subject::Timestamp)) => Code::INVALID_TIMESTAMP,
            (_, Some(Subject::Checksum)) => Code::CORRUPT_MESSAGE,
            (_, Some(Subject::Setting)) => Code::UNSUPPORTED_COMPRESSION_TYPE,
            (Reason::Invalid, _) => Code::INVALID_RECORD,
            (Reason::TooLarge, _) => Code::MESSAGE_TOO_LARGE,
            (Reason::OutOfSequence, _) => Code::OUT_OF_ORDER_SEQUENCE_NUMBER,
            (Reason::Fenced, _) => Code::INVALID_PRODUCER_EPOCH,
            // Clients take the first to mean that nothing was stored, and the second that something may have been.
            (Reason::Unavailable, _) => Code::NOT_ENOUGH_REPLICAS,
            (Reason::OutcomeUnknown, _) => Code::REQUEST_TIMED_OUT,
            _ => return Self::reading(error),
        };
        Self::new(code, error)
    }

    pub fn managing(error: Error) -> Self {
        let code = match (error.reason(), error.subject()) {
            (_, Some(Subject::Name)) => Code::INVALID_TOPIC_EXCEPTION,
            (_, Some(Subject::Partitions)) => Code::INVALID_PARTITIONS,
            (_, Some(Subject::Replicas)) => Code::INVALID_REPLICATION_FACTOR,
            (_, Some(Subject::Setting)) => Code::INVALID_CONFIG,
            (Reason::Invalid, _) => Code::POLICY_VIOLATION,
            (Reason::AlreadyExists, _) => Code::TOPIC_ALREADY_EXISTS,
            (Reason::Unavailable | Reason::NotLeader, _) => Code::NOT_CONTROLLER,
            (Reason::OutcomeUnknown | Reason::TimedOut, _) => Code::REQUEST_TIMED_OUT,
            _ => return Self::reading(error),
        };
        Self::new(code, error)
    }

    pub fn grouping(error: Error) -> Self {
        let code = match (error.reason(), error.subject()) {
            (_, Some(Subject::Name)) => Code::INVALID_GROUP_ID,
            (Reason::NotFound, _) => Code::GROUP_ID_NOT_FOUND,
            (Reason::Unauthenticated | Reason::PermissionDenied, _) => Code::GROUP_AUTHORIZATION_FAILED,
            (Reason::Invalid | Reason::TooLarge, _) => Code::INVALID_REQUEST,
            _ => Code::COORDINATOR_NOT_AVAILABLE,
        };
        Self::new(code, error)
    }

    pub fn no_transactions() -> Self {
        // Every client gives up at this one. Most wait for ever on the others.
        Self::new(Code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED, "Cauce has no transactions: unset transactional.id")
    }

    /// Where this API has another code for it.
    pub fn replace(self, code: Code, by: Code) -> Self {
        if self.code == code { Self { code: by, ..self } } else { self }
    }
}

impl From<Code> for Fault {
    fn from(code: Code) -> Self {
        Self { code, message: None }
    }
}
