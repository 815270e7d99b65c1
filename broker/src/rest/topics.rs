//! Topics. Their first four properties are those of IONOS's managed Kafka API.

use axum::{Json, http::StatusCode};
use cauce_proto::{
    Error,
    v1::{
        self, AlterTopicRequest, CreateTopicRequest, DeleteTopicRequest, DescribeTopicRequest, ListTopicsRequest,
        TopicSettings,
    },
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{
    Routes,
    call::{Answer, Body, Call, Created, Done, Query},
    problem::Problem,
    shapes::{Change, Collection, Page, Resource, State},
};
use crate::security::Need;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_topics, create_topic)).routes(routes!(get_topic, alter_topic, delete_topic))
}

/// What is absent gets its default in a new topic, and stays as it is in a change.
#[derive(Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Topic {
    /// Required for a new topic. It cannot be changed.
    #[schema(example = "payments")]
    name: Option<String>,
    /// Default: 3, or every broker of a smaller cluster.
    replication_factor: Option<u32>,
    /// Default: 3. It never falls.
    number_of_partitions: Option<u32>,
    log_retention: Option<Retention>,
    /// Keep only the latest record of each key.
    compact: Option<bool>,
    compaction_lag: Option<i64>,
    tombstone_retention: Option<i64>,
    /// How far in the future a timestamp may be. -1 for no limit.
    future_max: Option<i64>,
    /// Drop the oldest records rather than refuse producers when a disk fills.
    drop_when_full: Option<bool>,
    /// How long a record's id is remembered.
    id_window: Option<i64>,
    /// Refuse a record that is sent to another partition than its key's.
    refuse_misplaced: Option<bool>,
    /// Copy its records to the archive. `logRetention` then says only what stays on the brokers' disks.
    archive: Option<bool>,
    /// How long the archive keeps records. Default: -1, for ever.
    archive_retention: Option<i64>,
    /// How long a record waits to be archived at most. Default: 900000.
    archive_interval: Option<i64>,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Retention {
    /// Default: 604800000, which is 7 days. -1 for ever.
    retention_time: Option<i64>,
    /// Default: 1073741824. At least 14.
    segment_bytes: Option<u64>,
    /// For the whole topic, counting one replica. Default: -1, for no limit.
    retention_bytes: Option<i64>,
}

#[derive(Serialize, ToSchema)]
struct TopicStatus {
    state: State,
    /// About the change that has just been made.
    warnings: Vec<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(rename_all = "camelCase")]
struct Consent {
    /// Allows more partitions, although most keys then move to another one.
    move_keys: Option<bool>,
}

/// Lists the topics on which the caller has any right, by name.
#[utoipa::path(get, path = "/clusters/{clusterId}/topics", tag = "Topics", params(Page),
    responses((status = 200, description = "A page of them", body = Collection<Resource<Topic, TopicStatus>>)))]
async fn list_topics(call: Call, Query(page): Query<Page>) -> Answer<Collection<Resource<Topic, TopicStatus>>> {
    let topics = call.perform(ListTopicsRequest {}).await?.topics;
    Ok(Json(page.of(&call, topics.into_iter().map(|topic| show(&call, Some(topic), Vec::new())))?))
}

/// Creates a topic, and answers once it takes records.
#[utoipa::path(post, path = "/clusters/{clusterId}/topics", tag = "Topics", request_body = Change<Topic>,
    responses((status = 201, description = "The topic", body = Resource<Topic, TopicStatus>)))]
async fn create_topic(call: Call, Body(body): Body<Change<Topic>>) -> Created<Resource<Topic, TopicStatus>> {
    let name = body.properties.name.clone().ok_or(Error::invalid("a new topic needs properties.name"))?;
    let created =
        call.perform(CreateTopicRequest { name, settings: Some(body.properties.into()), dry_run: false }).await?;
    Ok((StatusCode::CREATED, Json(show(&call, created.topic, created.warnings))))
}

/// Shows a topic.
#[utoipa::path(get, path = "/clusters/{clusterId}/topics/{id}", tag = "Topics",
    responses((status = 200, description = "The topic", body = Resource<Topic, TopicStatus>)))]
async fn get_topic(call: Call) -> Answer<Resource<Topic, TopicStatus>> {
    let described = call.perform(DescribeTopicRequest { name: name(&call).await?, routes_only: false }).await?;
    Ok(Json(show(&call, described.topic, Vec::new())))
}

/// Changes the properties that are given.
#[utoipa::path(patch, path = "/clusters/{clusterId}/topics/{id}", tag = "Topics", params(Consent), request_body = Change<Topic>,
    responses((status = 200, description = "The topic", body = Resource<Topic, TopicStatus>)))]
async fn alter_topic(
    call: Call,
    Query(consent): Query<Consent>,
    Body(body): Body<Change<Topic>>,
) -> Answer<Resource<Topic, TopicStatus>> {
    let (name, move_keys) = (name(&call).await?, consent.move_keys.unwrap_or_default());
    if body.properties.name.as_ref().is_some_and(|given| *given != name) {
        return Err(Error::invalid("a topic cannot be renamed: leave out properties.name").into());
    }
    let altered = call
        .perform(AlterTopicRequest { name, settings: Some(body.properties.into()), move_keys, dry_run: false })
        .await?;
    Ok(Json(show(&call, altered.topic, altered.warnings)))
}

/// Deletes a topic, and pauses the functions that use it.
#[utoipa::path(delete, path = "/clusters/{clusterId}/topics/{id}", tag = "Topics",
    responses((status = 202, description = "It is gone, and its records are leaving the disks")))]
async fn delete_topic(call: Call) -> Done {
    call.perform(DeleteTopicRequest { name: name(&call).await? }).await?;
    Ok(StatusCode::ACCEPTED)
}

async fn name(call: &Call) -> Result<String, Problem> {
    call.name(|catalog, id| Some(catalog.topics.get(&id)?.name.clone()), Need::Topic).await
}

fn show(call: &Call, topic: Option<v1::Topic>, warnings: Vec<String>) -> Resource<Topic, TopicStatus> {
    let topic = topic.unwrap_or_default();
    let properties = Topic {
        name: Some(topic.name),
        replication_factor: Some(topic.replicas),
        number_of_partitions: Some(topic.partitions),
        log_retention: Some(Retention {
            retention_time: Some(topic.retention_ms),
            segment_bytes: Some(topic.segment_bytes),
            retention_bytes: Some(topic.retention_bytes),
        }),
        compact: Some(topic.compact),
        compaction_lag: Some(topic.compaction_lag_ms),
        tombstone_retention: Some(topic.tombstone_retention_ms),
        future_max: Some(topic.future_ms_max),
        drop_when_full: Some(topic.drop_when_full),
        id_window: Some(topic.id_window_ms),
        refuse_misplaced: Some(topic.refuse_misplaced),
        archive: Some(topic.archive),
        archive_retention: Some(topic.archive_retention_ms),
        archive_interval: Some(topic.archive_interval_ms),
    };
    Resource::new(call, "topic", topic.id, properties, TopicStatus { state: State::Available, warnings })
}

impl From<Topic> for TopicSettings {
    fn from(topic: Topic) -> Self {
        let Retention { retention_time, segment_bytes, retention_bytes } = topic.log_retention.unwrap_or_default();
        Self {
            partitions: topic.number_of_partitions,
            replicas: topic.replication_factor,
            retention_ms: retention_time,
            segment_bytes,
            retention_bytes,
            compact: topic.compact,
            tombstone_retention_ms: topic.tombstone_retention,
            future_ms_max: topic.future_max,
            drop_when_full: topic.drop_when_full,
            compaction_lag_ms: topic.compaction_lag,
            id_window_ms: topic.id_window,
            refuse_misplaced: topic.refuse_misplaced,
            archive: topic.archive,
            archive_retention_ms: topic.archive_retention,
            archive_interval_ms: topic.archive_interval,
        }
    }
}
