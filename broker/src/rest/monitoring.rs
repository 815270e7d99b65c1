//! What load balancers and Prometheus ask.

use std::sync::Arc;

use axum::{
    extract::State,
    http::{HeaderName, StatusCode, header},
};
use cauce_proto::Error;
use utoipa_axum::routes;

use super::{
    Routes,
    call::{Call, Done},
    gate::Gate,
    problem::Problem,
};
use crate::{catalog::METADATA_GROUP, ops::Scrape};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(health)).routes(routes!(ready)).routes(routes!(metrics))
}

/// Says that the broker serves. It needs no token.
#[utoipa::path(get, path = "/health", tag = "Monitoring", security(()), responses((status = 204, description = "It does")))]
async fn health() -> StatusCode {
    StatusCode::NO_CONTENT
}

/// Says whether to send clients here: the broker is in touch with a majority, and is not stopping. It needs no token.
#[utoipa::path(get, path = "/ready", tag = "Monitoring", security(()), responses(
    (status = 204, description = "It is ready"),
    (status = 503, description = "Why not", body = Problem, content_type = "application/problem+json")))]
async fn ready(State(gate): State<Arc<Gate>>) -> Done {
    let obstacle = match gate.broker.leader_of(METADATA_GROUP) {
        _ if gate.leaving.is_cancelled() => "the broker is stopping",
        None => "the broker is not in touch with a majority of the brokers",
        Some(_) if gate.broker.whole_replica(METADATA_GROUP).is_none() => {
            "the broker is copying the cluster's metadata"
        }
        Some(_) => return Ok(StatusCode::NO_CONTENT),
    };
    Err(Error::unavailable(obstacle).into())
}

/// Gives the metrics of the cluster and of this broker, in Prometheus's text format.
#[utoipa::path(get, path = "/metrics", tag = "Monitoring",
    responses((status = 200, description = "The metrics", body = String, content_type = "text/plain")))]
async fn metrics(call: Call) -> Result<([(HeaderName, &'static str); 1], String), Problem> {
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], call.perform(Scrape).await?))
}
