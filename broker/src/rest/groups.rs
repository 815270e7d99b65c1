//! Consumer groups of every kind: functions, groups of outside clients, and queues.

use axum::{Json, http::StatusCode};
use cauce_proto::v1::{
    self, CreateGroupRequest, DeleteGroupRequest, DescribeGroupRequest, Edge, GroupKind, GroupState, ListGroupsRequest,
    ResetGroupRequest, RetryPolicy, StateChoice, reset_group_request::To,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{
    Routes,
    call::{Answer, Body, Call, Created, Done, Query},
    problem::Problem,
    shapes::{Change, Collection, Page, Resource, State, word},
};
use crate::security::Need;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_groups, create_group))
        .routes(routes!(get_group, delete_group))
        .routes(routes!(reset_group))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Group {
    name: String,
    /// `function`, `consumers` or `queue`.
    kind: String,
    topics: Vec<String>,
    dead_letter_topic: String,
    retries: Option<Retries>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewGroup {
    #[schema(example = "ledger")]
    name: String,
    #[schema(example = "payments")]
    topic: String,
    kind: Option<NewKind>,
    from: Option<Beginning>,
    /// For a queue.
    retries: Option<Retries>,
}

/// Consumers, the default, share partitions. A queue's workers share single records.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum NewKind {
    Consumers,
    Queue,
}

#[derive(Clone, Copy, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Beginning {
    Earliest,
    Latest,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Retries {
    attempts_max: Option<u32>,
    backoff_min: Option<u32>,
    backoff_max: Option<u32>,
}

/// In a list there is nothing in it.
#[derive(Default, Serialize, ToSchema)]
struct GroupStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<State>,
    #[serde(skip_serializing_if = "Option::is_none")]
    progress: Option<Progress>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Progress {
    /// In records.
    lag: u64,
    lag_time: u64,
    /// The unresolved.
    dead_letters: u64,
    expired_unread: u64,
    partitions: Vec<PartitionProgress>,
}

#[derive(Serialize, ToSchema)]
struct PartitionProgress {
    topic: String,
    partition: u32,
    offset: u64,
    end: u64,
    lag: u64,
    member: Option<String>,
    /// Why it does not move.
    stuck: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Reset {
    to: Place,
    topic: Option<String>,
    partition: Option<u32>,
    /// Required for a function that has state.
    clear_state: Option<bool>,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Place {
    Earliest,
    Latest,
    Offset(u64),
    /// In milliseconds since 1970.
    Time(i64),
}

#[derive(Serialize, ToSchema)]
struct Moves {
    partitions: Vec<Move>,
}

#[derive(Serialize, ToSchema)]
struct Move {
    topic: String,
    partition: u32,
    before: u64,
    after: u64,
}

/// Lists the groups and functions on which the caller has any right, by name.
#[utoipa::path(get, path = "/clusters/{clusterId}/groups", tag = "Groups", params(Page),
    responses((status = 200, description = "A page of them", body = Collection<Resource<Group, GroupStatus>>)))]
async fn list_groups(call: Call, Query(page): Query<Page>) -> Answer<Collection<Resource<Group, GroupStatus>>> {
    let groups = call.perform(ListGroupsRequest {}).await?.groups;
    Ok(Json(page.of(&call, groups.into_iter().map(|group| show(&call, Some(group), GroupStatus::default())))?))
}

/// Creates a group or a queue for outside clients.
#[utoipa::path(post, path = "/clusters/{clusterId}/groups", tag = "Groups", request_body = Change<NewGroup>,
    responses((status = 201, description = "The group", body = Resource<Group, GroupStatus>)))]
async fn create_group(call: Call, Body(body): Body<Change<NewGroup>>) -> Created<Resource<Group, GroupStatus>> {
    let NewGroup { name, topic, kind, from, retries } = body.properties;
    let kind = match kind {
        None | Some(NewKind::Consumers) => GroupKind::Consumers.into(),
        Some(NewKind::Queue) => GroupKind::Queue.into(),
    };
    let request = CreateGroupRequest { name, kind, topic, from: edge(from), retries: retries.map(Into::into) };
    Ok((StatusCode::CREATED, Json(show(&call, call.perform(request).await?.group, GroupStatus::default()))))
}

/// Shows a group, and how far it has come.
#[utoipa::path(get, path = "/clusters/{clusterId}/groups/{id}", tag = "Groups",
    responses((status = 200, description = "The group", body = Resource<Group, GroupStatus>)))]
async fn get_group(call: Call) -> Answer<Resource<Group, GroupStatus>> {
    let described = call.perform(DescribeGroupRequest { name: name(&call).await? }).await?;
    let state = Some(if described.state() == GroupState::Paused { State::Paused } else { State::Available });
    let v1::DescribeGroupResponse { group, lag, lag_ms: lag_time, dead_letters, expired_unread, partitions, .. } =
        described;
    let progress = |v1::GroupPartition { topic, partition, offset, end, lag, member, stuck, .. }| PartitionProgress {
        topic,
        partition,
        offset,
        end,
        lag,
        member,
        stuck,
    };
    let progress = Progress {
        lag,
        lag_time,
        dead_letters,
        expired_unread,
        partitions: partitions.into_iter().map(progress).collect(),
    };
    Ok(Json(show(&call, group, GroupStatus { state, progress: Some(progress) })))
}

/// Deletes a group of outside clients, with its offsets and dead letters.
#[utoipa::path(delete, path = "/clusters/{clusterId}/groups/{id}", tag = "Groups", responses((status = 202, description = "It is gone, and its data is leaving the disks")))]
async fn delete_group(call: Call) -> Done {
    call.perform(DeleteGroupRequest { name: name(&call).await? }).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Moves a group's offsets.
#[utoipa::path(post, path = "/clusters/{clusterId}/groups/{id}/reset", tag = "Groups", request_body = Reset,
    responses((status = 200, description = "Where each partition was, and is", body = Moves)))]
async fn reset_group(
    call: Call,
    Body(Reset { to, topic, partition, clear_state, dry_run }): Body<Reset>,
) -> Answer<Moves> {
    let to = Some(match to {
        Place::Earliest => To::Edge(Edge::Earliest.into()),
        Place::Latest => To::Edge(Edge::Latest.into()),
        Place::Offset(offset) => To::Offset(offset),
        Place::Time(time) => To::Timestamp(time),
    });
    let state =
        clear_state.map(|clear| if clear { StateChoice::Clear } else { StateChoice::Keep }).unwrap_or_default().into();
    let reset =
        call.perform(ResetGroupRequest { name: name(&call).await?, to, topic, partition, state, dry_run }).await?;
    let show = |v1::ResetPartition { topic, partition, before, after }| Move { topic, partition, before, after };
    Ok(Json(Moves { partitions: reset.partitions.into_iter().map(show).collect() }))
}

pub async fn name(call: &Call) -> Result<String, Problem> {
    call.name(|catalog, id| Some(catalog.all_groups().find(|group| group.id() == id)?.name().to_owned()), Need::Group)
        .await
}

pub fn edge(beginning: Option<Beginning>) -> i32 {
    match beginning {
        None => Edge::Unspecified.into(),
        Some(Beginning::Earliest) => Edge::Earliest.into(),
        Some(Beginning::Latest) => Edge::Latest.into(),
    }
}

fn show(call: &Call, group: Option<v1::Group>, status: GroupStatus) -> Resource<Group, GroupStatus> {
    let group = group.unwrap_or_default();
    let kind = word(group.kind().as_str_name());
    let v1::Group { id, name, topics, dead_letter_topic, retries, .. } = group;
    Resource::new(
        call,
        "group",
        id,
        Group { name, kind, topics, dead_letter_topic, retries: retries.map(Into::into) },
        status,
    )
}

impl From<RetryPolicy> for Retries {
    fn from(policy: RetryPolicy) -> Self {
        Self {
            attempts_max: policy.attempts_max,
            backoff_min: policy.backoff_ms_min,
            backoff_max: policy.backoff_ms_max,
        }
    }
}

impl From<Retries> for RetryPolicy {
    fn from(retries: Retries) -> Self {
        Self {
            attempts_max: retries.attempts_max,
            backoff_ms_min: retries.backoff_min,
            backoff_ms_max: retries.backoff_max,
        }
    }
}
