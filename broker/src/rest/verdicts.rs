//! Asking a function about one event.

use axum::Json;
use cauce_proto::v1::{self, DecideRequest, DecideResponse};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{
    Routes,
    call::{Answer, Body, Call},
    data::Data,
    groups::name,
};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(decide))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Event {
    /// One of the function's inputs.
    topic: String,
    key: Option<Data>,
    value: Option<Data>,
    /// Each is a name and a value.
    #[serde(default)]
    #[schema(value_type = Vec<[Option<Data>; 2]>)]
    headers: Vec<(String, Option<Data>)>,
    timestamp: Option<i64>,
    /// With this the call can be repeated: the event counts once, and gets the same verdict.
    id: Option<String>,
    /// In milliseconds. Default: 5,000.
    deadline: Option<u32>,
}

#[derive(Serialize, ToSchema)]
struct Verdict {
    outputs: Vec<Output>,
    /// These two say where the event is.
    partition: u32,
    offset: u64,
    /// Whether an earlier call had stored it.
    duplicate: bool,
    /// The function's.
    version: u64,
}

#[derive(Serialize, ToSchema)]
struct Output {
    /// What the function's code calls the output.
    output: String,
    topic: String,
    partition: u32,
    timestamp: Option<i64>,
    key: Option<Data>,
    value: Option<Data>,
    headers: Vec<[Option<Data>; 2]>,
}

/// Appends an event, and gives the outputs that the function has committed for it. After 422 the event is a dead letter. After 504 it
/// is stored if the reason is `TIMED_OUT`, and may be otherwise.
#[utoipa::path(post, path = "/clusters/{clusterId}/functions/{id}/decide", tag = "Functions", request_body = Event,
    responses((status = 200, description = "The verdict", body = Verdict)))]
async fn decide(call: Call, Body(event): Body<Event>) -> Answer<Verdict> {
    let Event { topic, key, value, headers, timestamp, id, deadline } = event;
    let bytes = |data: Option<Data>| data.map(Data::into_bytes).transpose();
    let headers = headers.into_iter().map(|(name, value)| bytes(value).map(|value| v1::Header { name, value }));
    let (headers, id) = (headers.collect::<Result<_, _>>()?, id.map(Into::into));
    let record = Some(v1::Record { key: bytes(key)?, value: bytes(value)?, headers, timestamp, id, offset: 0 });
    let request = DecideRequest { topic, function: name(&call).await?, record, deadline_ms: deadline };
    let DecideResponse { outputs, position, duplicate, version } = call.perform(request).await?;
    let v1::Position { partition, offset, .. } = position.unwrap_or_default();
    Ok(Json(Verdict { outputs: outputs.into_iter().map(show).collect(), partition, offset, duplicate, version }))
}

fn show(v1::Output { name, topic, partition, record }: v1::Output) -> Output {
    let v1::Record { key, value, headers, timestamp, .. } = record.unwrap_or_default();
    let (key, value) = (key.map(Data::from), value.map(Data::from));
    Output { output: name, topic, partition, timestamp, key, value, headers: Data::pairs(headers) }
}
