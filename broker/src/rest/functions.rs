//! Functions. Their progress and dead letters are those of their groups.

use std::collections::BTreeMap;

use axum::{
    Json,
    body::{Body, to_bytes},
    http::StatusCode,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use cauce_proto::{
    Error,
    v1::{
        self, DeleteFunctionRequest, DeployFunctionRequest, DescribeFunctionRequest, Hold, ListFunctionsRequest,
        PauseFunctionRequest, RecordOrder, ResumeFunctionRequest,
    },
};
use cauce_record::limits::MODULE_MESSAGE_BYTES_MAX;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{
    Routes,
    call::{Answer, Call, Done, Query, arrival, too_large},
    groups::{Beginning, Retries, edge, name},
    shapes::{Change, Collection, Page, Resource, State, Time},
};
use crate::pools::blocking;

const DEPLOYMENT_BYTES_MAX: usize = MODULE_MESSAGE_BYTES_MAX / 3 * 4;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_functions))
        .routes(routes!(get_function, deploy_function, delete_function))
        .routes(routes!(pause_function))
        .routes(routes!(resume_function))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Function {
    name: String,
    module_sha256: String,
    inputs: Vec<String>,
    outputs: Vec<String>,
    tables: Vec<String>,
    settings: BTreeMap<String, String>,
    retries: Option<Retries>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct FunctionStatus {
    state: State,
    /// Why it is paused.
    message: Option<String>,
    version: u64,
    /// Whose rights it runs with.
    owner: String,
    deployed_at: Time,
}

/// As in the gRPC API. What is absent gets its default in a new function, and stays as it is in an upgrade.
#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Deployment {
    /// The WebAssembly module, in base64. Up to 64 MiB before encoding.
    module: String,
    /// Each is `TOPIC` or `NAME=TOPIC`.
    inputs: Vec<String>,
    outputs: Vec<String>,
    tables: Option<Vec<String>>,
    from: Option<Beginning>,
    /// A null removes one.
    settings: BTreeMap<String, Option<String>>,
    retries: Option<Retries>,
    hold: Option<Holding>,
    held_max: Option<u32>,
    dead_letter_run_max: Option<u32>,
    order: Option<Order>,
    lateness: Option<u64>,
    idle_time: Option<u64>,
    memory_bytes_max: Option<u64>,
    record_time_max: Option<u32>,
    sorted_bytes_max: Option<u64>,
    state_bytes_max: Option<u64>,
    output_bytes_max: Option<u64>,
    log_bytes_max: Option<u64>,
    /// Of its outputs: none, gzip, snappy, lz4 or zstd.
    compression: Option<String>,
    /// Have its outputs say what caused them.
    lineage: Option<bool>,
}

/// Lists the functions on which the caller has any right, by name.
#[utoipa::path(get, path = "/clusters/{clusterId}/functions", tag = "Functions", params(Page),
    responses((status = 200, description = "A page of them", body = Collection<Resource<Function, FunctionStatus>>)))]
async fn list_functions(
    call: Call,
    Query(page): Query<Page>,
) -> Answer<Collection<Resource<Function, FunctionStatus>>> {
    let functions = call.perform(ListFunctionsRequest {}).await?.functions;
    Ok(Json(page.of(&call, functions.into_iter().map(|function| show(&call, Some(function))))?))
}

/// Shows a function.
#[utoipa::path(get, path = "/clusters/{clusterId}/functions/{id}", tag = "Functions",
    responses((status = 200, description = "The function", body = Resource<Function, FunctionStatus>)))]
async fn get_function(call: Call) -> Answer<Resource<Function, FunctionStatus>> {
    Ok(Json(show(&call, call.perform(DescribeFunctionRequest { name: name(&call).await? }).await?.function)))
}

/// Deploys a function under the name in the path, or upgrades it. The caller becomes its owner.
#[utoipa::path(put, path = "/clusters/{clusterId}/functions/{id}", tag = "Functions", request_body = Change<Deployment>,
    responses((status = 200, description = "Every task runs this version", body = Resource<Function, FunctionStatus>)))]
async fn deploy_function(call: Call, body: Body) -> Answer<Resource<Function, FunctionStatus>> {
    let (name, gate) = (name(&call).await?, call.gate.clone());
    // Before the body, so that someone without the right cannot take the turn.
    gate.broker.permit(&call.actor, &DeployFunctionRequest { name: name.clone(), ..Default::default() }).await?;
    let _turn = arrival(gate.uploading.acquire()).await?;
    let bytes = arrival(to_bytes(body, DEPLOYMENT_BYTES_MAX)).await?.map_err(|_| too_large(DEPLOYMENT_BYTES_MAX))?;
    let parse =
        move || serde_json::from_slice::<Change<Deployment>>(&bytes).map_err(Error::invalid)?.properties.named(name);
    Ok(Json(show(&call, call.perform(blocking(parse).await?).await?.function)))
}

/// Deletes a function, with its state and dead letters.
#[utoipa::path(delete, path = "/clusters/{clusterId}/functions/{id}", tag = "Functions", responses((status = 202, description = "It is gone, and its data is leaving the disks")))]
async fn delete_function(call: Call) -> Done {
    call.perform(DeleteFunctionRequest { name: name(&call).await? }).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Pauses a function.
#[utoipa::path(post, path = "/clusters/{clusterId}/functions/{id}/pause", tag = "Functions", responses((status = 204, description = "Every task has paused")))]
async fn pause_function(call: Call) -> Done {
    call.perform(PauseFunctionRequest { name: name(&call).await? }).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Resumes a function.
#[utoipa::path(post, path = "/clusters/{clusterId}/functions/{id}/resume", tag = "Functions", responses((status = 204, description = "Every task has resumed")))]
async fn resume_function(call: Call) -> Done {
    call.perform(ResumeFunctionRequest { name: name(&call).await? }).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn show(call: &Call, function: Option<v1::Function>) -> Resource<Function, FunctionStatus> {
    let v1::Function {
        id,
        name,
        version,
        module_sha256,
        inputs,
        outputs,
        tables,
        settings,
        retries,
        paused,
        owner,
        deployed_at,
        ..
    } = function.unwrap_or_default();
    let state = if paused.is_some() { State::Paused } else { State::Available };
    let properties =
        Function { name, module_sha256, inputs, outputs, tables, settings, retries: retries.map(Into::into) };
    Resource::new(
        call,
        "function",
        id,
        properties,
        FunctionStatus { state, message: paused, version, owner, deployed_at: deployed_at.into() },
    )
}

/// What waits while a record is retried.
#[derive(Clone, Copy, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Holding {
    Partition,
    Key,
}

/// In which order a function gets its records.
#[derive(Clone, Copy, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
enum Order {
    Arrival,
    EventTime,
}

impl Deployment {
    fn named(self, name: String) -> cauce_proto::Result<DeployFunctionRequest> {
        let module = STANDARD
            .decode(self.module)
            .map_err(|error| Error::invalid(format_args!("the module is not base64: {error}")))?;
        let hold = self.hold.map(|hold| match hold {
            Holding::Partition => Hold::Partition,
            Holding::Key => Hold::Key,
        });
        let order = self.order.map(|order| match order {
            Order::Arrival => RecordOrder::Arrival,
            Order::EventTime => RecordOrder::EventTime,
        });
        Ok(DeployFunctionRequest {
            name,
            module: module.into(),
            inputs: self.inputs,
            outputs: self.outputs,
            clear_tables: self.tables.as_ref().is_some_and(Vec::is_empty),
            tables: self.tables.unwrap_or_default(),
            from: edge(self.from),
            unset: self.settings.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name.clone()).collect(),
            settings: self.settings.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
            retries: self.retries.map(Into::into),
            hold: hold.unwrap_or_default().into(),
            held_max: self.held_max,
            dead_letter_run_max: self.dead_letter_run_max,
            order: order.unwrap_or_default().into(),
            lateness_ms: self.lateness,
            idle_ms: self.idle_time,
            memory_bytes_max: self.memory_bytes_max,
            record_ms_max: self.record_time_max,
            sorted_bytes_max: self.sorted_bytes_max,
            state_bytes_max: self.state_bytes_max,
            output_bytes_max: self.output_bytes_max,
            log_bytes_max: self.log_bytes_max,
            compression: self.compression,
            lineage: self.lineage,
        })
    }
}
