//! The gRPC listener for clients. It only translates: each operation lives once, in `ops`.

mod admin;
mod log;

use std::{sync::Arc, time::Duration};

use cauce_proto::v1::{
    cluster_server::{self, ClusterServer},
    functions_server::{self, FunctionsServer},
    groups_server::{self, GroupsServer},
    log_server::{self, LogServer},
    topics_server::{self, TopicsServer},
};
use cauce_record::limits::{MESSAGE_BYTES_MAX, MODULE_MESSAGE_BYTES_MAX};
use tonic::{Response, Status, service::Routes, transport::Server};
use tonic_health::{ServingStatus, server::HealthReporter};
use tonic_reflection::server::Builder as Reflection;

use crate::broker::Broker;

/// What a stream may have in flight. HTTP/2's default would hold a connection to a fraction of the disk's rate.
pub const WINDOW_BYTES: u32 = MESSAGE_BYTES_MAX as u32;
/// Enough for a producer and a consumer of the largest topic on one connection.
const STREAMS_MAX: u32 = 10_000;
const KEEPALIVE: Duration = Duration::from_secs(20);

pub type Answer<T> = Result<Response<T>, Status>;

pub fn answer<T>(result: cauce_proto::Result<T>) -> Answer<T> {
    Ok(Response::new(result?))
}

struct Service(Arc<Broker>);

/// The HTTP/2 settings of both listeners.
pub fn server() -> Server {
    Server::builder()
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(4 * WINDOW_BYTES)
        .max_frame_size(WINDOW_BYTES / 4)
        .max_concurrent_streams(STREAMS_MAX)
        .http2_keepalive_interval(Some(KEEPALIVE))
}

pub fn routes(broker: Arc<Broker>, health: &HealthReporter) -> anyhow::Result<Routes> {
    let service = Arc::new(Service(broker));
    let reflection = || {
        let descriptors = cauce_proto::DESCRIPTORS.into_iter().chain([tonic_health::pb::FILE_DESCRIPTOR_SET]);
        descriptors.fold(Reflection::configure(), Reflection::register_encoded_file_descriptor_set)
    };
    let health = tonic_health::server::HealthService::from_health_reporter(health.clone());
    Ok(Routes::new(LogServer::from_arc(service.clone()).max_decoding_message_size(MESSAGE_BYTES_MAX))
        .add_service(TopicsServer::from_arc(service.clone()))
        .add_service(FunctionsServer::from_arc(service.clone()).max_decoding_message_size(MODULE_MESSAGE_BYTES_MAX))
        .add_service(GroupsServer::from_arc(service.clone()))
        .add_service(ClusterServer::from_arc(service))
        .add_service(tonic_health::pb::health_server::HealthServer::new(health))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
}

/// Sets the health of the broker as a whole, and of each service by name.
pub async fn report_health(health: &HealthReporter, status: ServingStatus) {
    for service in [
        "",
        log_server::SERVICE_NAME,
        topics_server::SERVICE_NAME,
        functions_server::SERVICE_NAME,
        groups_server::SERVICE_NAME,
        cluster_server::SERVICE_NAME,
    ] {
        health.set_service_status(service, status).await;
    }
}
