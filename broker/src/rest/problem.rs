//! Errors, as RFC 9457 has them.

use std::{fmt::Display, time::Duration};

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use cauce_proto::{Error, Reason};
use serde::Serialize;
use utoipa::ToSchema;

pub const CONTENT_TYPE: &str = "application/problem+json";

/// Why a request failed. Unless the status is 422 or 504, it changed nothing.
#[derive(Clone, Serialize, ToSchema)]
pub struct Problem {
    /// Always `about:blank`.
    r#type: &'static str,
    /// The status in words.
    title: &'static str,
    pub(super) status: u16,
    /// The cause, and what to do about it.
    pub(super) detail: String,
    /// As in the gRPC API, such as `NOT_FOUND`. Absent if HTTP itself is the cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(skip)]
    retry_after: Option<Duration>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        let (title, detail) = (status.canonical_reason().unwrap_or_default(), format!("{:.2000}", detail.to_string()));
        let retry_after = (status == StatusCode::SERVICE_UNAVAILABLE).then_some(Duration::ZERO);
        Self { r#type: "about:blank", title, status: status.as_u16(), detail, reason: None, retry_after }
    }

    pub fn too_many(what: &str, wait: Duration) -> Self {
        Self {
            retry_after: Some(wait),
            ..Self::new(StatusCode::TOO_MANY_REQUESTS, format_args!("too many {what}: wait, and try again"))
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.reason() {
            Reason::Invalid => StatusCode::BAD_REQUEST,
            Reason::Unauthenticated => StatusCode::UNAUTHORIZED,
            Reason::PermissionDenied => StatusCode::FORBIDDEN,
            Reason::NotFound => StatusCode::NOT_FOUND,
            Reason::AlreadyExists
            | Reason::Paused
            | Reason::Fenced
            | Reason::OutOfSequence
            | Reason::OffsetOutOfRange => StatusCode::CONFLICT,
            Reason::Rejected => StatusCode::UNPROCESSABLE_ENTITY,
            Reason::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Reason::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Reason::NotLeader | Reason::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Reason::OutcomeUnknown | Reason::TimedOut | Reason::Unspecified => StatusCode::GATEWAY_TIMEOUT,
            Reason::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
        };
        Self { reason: error.reason().as_str_name().strip_prefix("REASON_"), ..Self::new(status, error) }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).expect("it was made of one");
        let mut response = (status, [(header::CONTENT_TYPE, CONTENT_TYPE)], Json(&self)).into_response();
        let challenge = (status == StatusCode::UNAUTHORIZED).then(|| HeaderValue::from_static("Bearer"));
        response.headers_mut().extend(challenge.map(|value| (header::WWW_AUTHENTICATE, value)));
        response.headers_mut().extend(self.retry_after.map(|wait| (header::RETRY_AFTER, (wait.as_secs() + 1).into())));
        response
    }
}
