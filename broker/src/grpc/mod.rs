//! The gRPC listener for clients. It only translates: each operation lives once, in `ops`.

mod admin;
mod admission;
mod log;
mod replies;

use std::{convert::Infallible, sync::Arc, time::Duration};

use cauce_proto::v1::{
    audit_server::{self, AuditServer},
    backups_server::{self, BackupsServer},
    certificates_server::{self, CertificatesServer},
    cluster_server::{self, ClusterServer},
    consumers_server::{self, ConsumersServer},
    dead_letters_server::{self, DeadLettersServer},
    evidence_server::{self, EvidenceServer},
    functions_server::{self, FunctionsServer},
    groups_server::{self, GroupsServer},
    lineage_server::{self, LineageServer},
    log_server::{self, LogServer},
    queues_server::{self, QueuesServer},
    quotas_server::{self, QuotasServer},
    schemas_server::{self, SchemasServer},
    state_server::{self, StateServer},
    topics_server::{self, TopicsServer},
    users_server::{self, UsersServer},
    verdicts_server::{self, VerdictsServer},
};
use cauce_proto::{REASON_BINARY_KEY, REASON_KEY};
use cauce_record::limits::{MESSAGE_BYTES_MAX, MODULE_MESSAGE_BYTES_MAX};
use futures_util::{StreamExt, future};
use tokio_util::task::TaskTracker;
use tonic::{Request, Response, Status, service::Routes, transport::Server};
use tonic_health::{ServingStatus, server::HealthReporter};
use tonic_reflection::server::Builder as Reflection;

use admission::Admission;
use replies::Replies;

use crate::{
    broker::Broker,
    lobby::{Caller, Lobby, Sharer},
    security::Operation,
    tls::Listener,
};

/// What a peer's stream may have in flight. HTTP/2's default would hold a connection to a fraction of the disk's rate.
pub const WINDOW_BYTES: u32 = MESSAGE_BYTES_MAX as u32;
/// The same for a client's. Clients are many, and this is memory that each can fill while the broker is behind.
const CLIENT_WINDOW_BYTES: u32 = 1 << 20;
/// A message up to this size is covered by the limit on calls, so that heartbeats and commits pass whatever the load.
const SMALL_BYTES: usize = 4 << 10;
/// Enough for a producer and a consumer of the largest topic on one connection.
const STREAMS_MAX: u32 = 10_000;
const KEEPALIVE: Duration = Duration::from_secs(20);

pub type Answer<T> = Result<Response<T>, Status>;

pub fn answer<T>(result: cauce_proto::Result<T>) -> Answer<T> {
    Ok(Response::new(result?))
}

struct Service {
    broker: Arc<Broker>,
    replies: Replies,
}

impl Service {
    async fn perform<O: Operation>(&self, request: Request<O>) -> Answer<O::Answer> {
        let (metadata, caller) = (request.metadata(), caller(request.extensions()));
        let binary = metadata.get_bin(REASON_BINARY_KEY).and_then(|value| value.to_bytes().ok());
        let reason = binary.as_deref().or(metadata.get(REASON_KEY).map(|value| value.as_encoded_bytes()));
        let reason = String::from_utf8_lossy(reason.unwrap_or_default()).into_owned();
        answer(self.broker.perform(&caller.actor, &reason, request.into_inner()).await)
    }
}

fn caller(extensions: &http::Extensions) -> Arc<Caller> {
    extensions.get().cloned().expect("each request comes over a connection")
}

fn open<T>(request: Request<T>) -> (Arc<Caller>, T) {
    (caller(request.extensions()), request.into_inner())
}

/// The HTTP/2 settings of both listeners.
pub fn server() -> Server {
    Server::builder()
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(4 * WINDOW_BYTES)
        .max_frame_size(WINDOW_BYTES / 4)
        .max_concurrent_streams(STREAMS_MAX)
        .http2_keepalive_interval(Some(KEEPALIVE))
}

/// Returns what serves clients until `closing` resolves.
pub fn serve(
    lobby: Arc<Lobby>,
    listener: Listener,
    health: HealthReporter,
    brief_calls: TaskTracker,
    closing: impl Future<Output = ()> + 'static,
) -> anyhow::Result<impl Future<Output = Result<(), tonic::transport::Error>> + 'static> {
    let budget = lobby.broker.platform.tuning.budget;
    let service = Admission::new(routes(&lobby, &health)?.prepare(), &lobby, brief_calls);
    let connections = listener
        .connections()
        .filter_map(move |stream| future::ready(lobby.seat(stream, Sharer::Connection).map(Ok::<_, Infallible>)));
    let server = server()
        .initial_stream_window_size(CLIENT_WINDOW_BYTES)
        .initial_connection_window_size(2 * CLIENT_WINDOW_BYTES)
        .max_concurrent_streams(STREAMS_MAX.min((budget.calls / 2) as u32));
    Ok(server.serve_with_incoming_shutdown(service, connections, closing))
}

fn routes(lobby: &Lobby, health: &HealthReporter) -> anyhow::Result<Routes> {
    let service = Arc::new(Service { broker: lobby.broker.clone(), replies: Replies(lobby.replies.clone()) });
    let reflection = || {
        let descriptors = cauce_proto::DESCRIPTORS.into_iter().chain([tonic_health::pb::FILE_DESCRIPTOR_SET]);
        descriptors.fold(Reflection::configure(), Reflection::register_encoded_file_descriptor_set)
    };
    let health = tonic_health::server::HealthService::from_health_reporter(health.clone());
    Ok(Routes::new(LogServer::from_arc(service.clone()).max_decoding_message_size(MESSAGE_BYTES_MAX))
        .add_service(TopicsServer::from_arc(service.clone()))
        .add_service(FunctionsServer::from_arc(service.clone()).max_decoding_message_size(MODULE_MESSAGE_BYTES_MAX))
        .add_service(VerdictsServer::from_arc(service.clone()))
        .add_service(LineageServer::from_arc(service.clone()))
        .add_service(StateServer::from_arc(service.clone()))
        .add_service(GroupsServer::from_arc(service.clone()))
        .add_service(ConsumersServer::from_arc(service.clone()))
        .add_service(QueuesServer::from_arc(service.clone()))
        .add_service(DeadLettersServer::from_arc(service.clone()))
        .add_service(QuotasServer::from_arc(service.clone()))
        .add_service(UsersServer::from_arc(service.clone()))
        .add_service(CertificatesServer::from_arc(service.clone()))
        .add_service(AuditServer::from_arc(service.clone()))
        .add_service(SchemasServer::from_arc(service.clone()))
        .add_service(EvidenceServer::from_arc(service.clone()))
        .add_service(BackupsServer::from_arc(service.clone()))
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
        verdicts_server::SERVICE_NAME,
        lineage_server::SERVICE_NAME,
        state_server::SERVICE_NAME,
        groups_server::SERVICE_NAME,
        consumers_server::SERVICE_NAME,
        queues_server::SERVICE_NAME,
        dead_letters_server::SERVICE_NAME,
        quotas_server::SERVICE_NAME,
        users_server::SERVICE_NAME,
        certificates_server::SERVICE_NAME,
        audit_server::SERVICE_NAME,
        schemas_server::SERVICE_NAME,
        evidence_server::SERVICE_NAME,
        backups_server::SERVICE_NAME,
        cluster_server::SERVICE_NAME,
    ] {
        health.set_service_status(service, status).await;
    }
}
