//! The dead letters of a group or a function.

use axum::Json;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::Bytes;
use cauce_proto::{
    Error,
    v1::{self, DeadLetterFilter, DiscardDeadLettersRequest, ListDeadLettersRequest, ReplayDeadLettersRequest},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{
    Routes,
    call::{Answer, Body, Call, Query},
    data::Data,
    groups::name,
    shapes::{Links, Time, link},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_dead_letters))
        .routes(routes!(replay_dead_letters))
        .routes(routes!(discard_dead_letters))
}

/// A letter must match all that is given.
#[derive(Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Filter {
    topic: Option<String>,
    partition: Option<u32>,
    offset_min: Option<u64>,
    offset_max: Option<u64>,
    key: Option<String>,
    /// Text that its error has in it.
    error: Option<String>,
    /// When it failed, in milliseconds since 1970.
    since: Option<i64>,
    until: Option<i64>,
    /// Of the function.
    version: Option<u64>,
    /// For a list: where to go on, as `_links.next` gives it.
    cursor: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Replay {
    /// An empty one chooses all.
    filter: Filter,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Discard {
    filter: Filter,
    /// It is kept on record.
    reason: String,
}

#[derive(Serialize, ToSchema)]
struct Count {
    count: u64,
}

/// A page is cut by size, since letters come and go and each may be large.
#[derive(Serialize, ToSchema)]
struct DeadLetters {
    items: Vec<DeadLetter>,
    #[serde(rename = "_links")]
    links: Links,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct DeadLetter {
    topic: String,
    record: Record,
    /// The name of the timer that failed, if no record did.
    timer: Option<String>,
    attempts: u32,
    error: String,
    version: u64,
    failed_at: Time,
    replaying: bool,
}

#[derive(Serialize, ToSchema)]
struct Record {
    partition: u32,
    offset: u64,
    timestamp: Option<i64>,
    key: Option<Data>,
    value: Option<Data>,
    /// Each is a name and a value.
    headers: Vec<[Option<Data>; 2]>,
}

/// Lists the unresolved dead letters, with their records.
#[utoipa::path(get, path = "/clusters/{clusterId}/groups/{id}/dead-letters", tag = "Dead letters", params(Filter),
    responses((status = 200, description = "A page of them", body = DeadLetters)))]
async fn list_dead_letters(call: Call, Query(mut filter): Query<Filter>) -> Answer<DeadLetters> {
    let cursor = filter.cursor.take().unwrap_or_default();
    let page_token =
        URL_SAFE_NO_PAD.decode(&cursor).map_err(|_| Error::invalid("the cursor is not one that was given"))?.into();
    let page = call
        .perform(ListDeadLettersRequest { group: name(&call).await?, filter: Some(filter.into()), page_token })
        .await?;
    let next = (!page.next_page_token.is_empty())
        .then(|| link(&call, "cursor", &URL_SAFE_NO_PAD.encode(page.next_page_token)));
    let links = Links { own: link(&call, "cursor", &cursor), prev: None, next };
    Ok(Json(DeadLetters { items: page.dead_letters.into_iter().map(show).collect(), links }))
}

/// Has the group try dead letters again.
#[utoipa::path(post, path = "/clusters/{clusterId}/groups/{id}/dead-letters/replay", tag = "Dead letters", request_body = Replay,
    responses((status = 200, description = "How many", body = Count)))]
async fn replay_dead_letters(call: Call, Body(Replay { filter }): Body<Replay>) -> Answer<Count> {
    let request = ReplayDeadLettersRequest { group: name(&call).await?, filter: Some(filter.into()) };
    Ok(Json(Count { count: call.perform(request).await?.count }))
}

/// Gives dead letters up for good.
#[utoipa::path(post, path = "/clusters/{clusterId}/groups/{id}/dead-letters/discard", tag = "Dead letters", request_body = Discard,
    responses((status = 200, description = "How many", body = Count)))]
async fn discard_dead_letters(call: Call, Body(Discard { filter, reason }): Body<Discard>) -> Answer<Count> {
    let request = DiscardDeadLettersRequest { group: name(&call).await?, filter: Some(filter.into()), reason };
    Ok(Json(Count { count: call.perform(request).await?.count }))
}

fn show(letter: v1::DeadLetter) -> DeadLetter {
    let v1::DeadLetter { topic, partition, record, attempts, error, version, failed_at, replaying, timer, .. } = letter;
    let v1::Record { key, value, headers, timestamp, offset, .. } = record.unwrap_or_default();
    let headers = Data::pairs(headers);
    let record =
        Record { partition, offset, timestamp, key: key.map(Data::from), value: value.map(Data::from), headers };
    DeadLetter {
        topic,
        record,
        timer: timer.map(|timer| timer.name),
        attempts,
        error,
        version,
        failed_at: failed_at.into(),
        replaying,
    }
}

impl From<Filter> for DeadLetterFilter {
    fn from(
        Filter { topic, partition, offset_min, offset_max, key, error, since, until, version, .. }: Filter,
    ) -> Self {
        Self {
            topic,
            partition,
            offset_min,
            offset_max,
            key: key.map(Bytes::from),
            error,
            since,
            until,
            version,
            cause: None,
        }
    }
}
