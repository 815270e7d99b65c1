//! The cluster itself, its certificates and its audit trail.

use axum::Json;
use cauce_proto::v1::{self, BrokerState, DescribeClusterRequest, ListAuditEntriesRequest, ListCertificatesRequest};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{
    Routes,
    call::{Answer, Call, Query},
    shapes::{Collection, Page, Resource, State, Time, word},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_clusters))
        .routes(routes!(get_cluster))
        .routes(routes!(list_certificates))
        .routes(routes!(list_audit_entries))
}

#[derive(Serialize, ToSchema)]
struct Cluster {
    name: String,
    /// The release of the broker that answers.
    version: &'static str,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ClusterStatus {
    /// As the broker that answers sees it.
    state: State,
    /// For gRPC, as host:port.
    broker_addresses: Vec<String>,
    management_addresses: Vec<String>,
    /// What Kafka's clients call bootstrap servers.
    kafka_addresses: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    serial: String,
    holder: String,
    /// `user`, `broker` or `authority`.
    kind: String,
    /// Its authority's serial.
    issuer: String,
    expires_at: Time,
    /// From when a renewal is ready.
    renews_at: Option<Time>,
    revoked_at: Option<Time>,
    /// Whether its holder has been issued a later one.
    superseded: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Expiring {
    /// Only those that expire within this many milliseconds, and have no successor.
    expiring: Option<i64>,
}

/// As in the gRPC API, which says how the hash is made.
#[derive(Serialize, ToSchema)]
struct AuditEntry {
    sequence: u64,
    time: Time,
    user: String,
    credential: String,
    address: String,
    action: String,
    detail: String,
    reason: String,
    /// 0 if the action was allowed.
    refusals: u64,
    hash: String,
}

/// Lists the one cluster that this broker is part of.
#[utoipa::path(get, path = "/clusters", tag = "Cluster", params(Page),
    responses((status = 200, description = "The cluster", body = Collection<Resource<Cluster, ClusterStatus>>)))]
async fn list_clusters(call: Call, Query(page): Query<Page>) -> Answer<Collection<Resource<Cluster, ClusterStatus>>> {
    Ok(Json(page.of(&call, [describe(&call).await?])?))
}

/// Shows the cluster's state and addresses.
#[utoipa::path(get, path = "/clusters/{clusterId}", tag = "Cluster",
    responses((status = 200, description = "The cluster", body = Resource<Cluster, ClusterStatus>)))]
async fn get_cluster(call: Call) -> Answer<Resource<Cluster, ClusterStatus>> {
    Ok(Json(describe(&call).await?))
}

/// Lists the certificates of authorities, brokers and users, the soonest to expire first.
#[utoipa::path(get, path = "/clusters/{clusterId}/certificates", tag = "Cluster", params(Page, Expiring),
    responses((status = 200, description = "A page of them", body = Collection<Certificate>)))]
async fn list_certificates(
    call: Call,
    Query(page): Query<Page>,
    Query(only): Query<Expiring>,
) -> Answer<Collection<Certificate>> {
    let listed = call.perform(ListCertificatesRequest { expiring_ms: only.expiring }).await?;
    Ok(Json(page.of(&call, listed.certificates.into_iter().map(Certificate::from))?))
}

/// Lists the audit trail, oldest first.
#[utoipa::path(get, path = "/clusters/{clusterId}/audit", tag = "Cluster", params(Page),
    responses((status = 200, description = "A page of it", body = Collection<AuditEntry>)))]
async fn list_audit_entries(call: Call, Query(page): Query<Page>) -> Answer<Collection<AuditEntry>> {
    let range = page.range()?;
    let listed = call.perform(ListAuditEntriesRequest { from: range.start as u64 + 1 }).await?;
    let show =
        |v1::AuditEntry { sequence, time, user, credential, address, action, detail, reason, refusals, hash }| {
            AuditEntry {
                sequence,
                time: time.into(),
                user,
                credential,
                address,
                action,
                detail,
                reason,
                refusals,
                hash: hex::encode(hash),
            }
        };
    let entries = Vec::from_iter(listed.entries.into_iter().take(range.len()).map(show));
    let has_more = entries.last().is_some_and(|entry| entry.sequence < listed.last);
    Ok(Json(page.holding(&call, entries, has_more)?))
}

async fn describe(call: &Call) -> cauce_proto::Result<Resource<Cluster, ClusterStatus>> {
    let cluster = call.perform(DescribeClusterRequest {}).await?;
    let started = || cluster.brokers.iter().filter(|broker| broker.state() != BrokerState::Added);
    let state = match cluster.controller {
        0 => State::Unavailable,
        _ if cluster.leaderless > 0 || started().any(|broker| !broker.reachable) => State::Degraded,
        _ => State::Available,
    };
    let (broker_addresses, management_addresses) =
        started().map(|broker| (broker.address.clone(), broker.http_address.clone())).unzip();
    let kafka_addresses = started().map(|broker| broker.kafka_address.clone()).collect();
    let properties = Cluster { name: cluster.name, version: env!("CARGO_PKG_VERSION") };
    Ok(Resource::at(
        call,
        "",
        "cluster",
        0,
        properties,
        ClusterStatus { state, broker_addresses, management_addresses, kafka_addresses },
    ))
}

impl From<v1::Certificate> for Certificate {
    fn from(certificate: v1::Certificate) -> Self {
        let kind = word(certificate.kind().as_str_name());
        let v1::Certificate { serial, holder, issuer, expires_at, renews_at, revoked_at, superseded, .. } = certificate;
        let (renews_at, revoked_at) = (renews_at.map(Time::from), revoked_at.map(Time::from));
        Self { serial, holder, kind, issuer, expires_at: expires_at.into(), renews_at, revoked_at, superseded }
    }
}
