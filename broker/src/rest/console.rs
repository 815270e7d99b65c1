//! The web console: its files, and the operations that it uses, as the gRPC API's messages in Protobuf's JSON form.
//!
//! Only the console of the same binary calls these routes, so they are not in the OpenAPI document and may change.

use std::sync::{Arc, LazyLock};

use axum::{
    Json, Router,
    extract::Path,
    http::{StatusCode, header},
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use cauce_proto::{Error, Result, v1::*};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MethodDescriptor, SerializeOptions};
use serde_json::{Value, json};

use super::{
    call::{Body, Call},
    gate::Gate,
    problem::Problem,
};
use crate::{
    pools::blocking,
    security::{Operation, token_of},
};

static API: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(cauce_proto::DESCRIPTORS[0]).expect("the build has made the descriptors"));

pub fn routes() -> Router<Arc<Gate>> {
    macro_rules! operations {
        ($($request:ident)*) => {{
            let router = Router::new();
            $(
                let name = stringify!($request).trim_end_matches("Request");
                let handler = post(move |call: Call, Body(json): Body<Value>| translate::<$request>(name, call, json));
                let router = router.route(&format!("/console-api/{name}"), handler);
            )*
            router
        }};
    }
    let router = operations! {
        DescribeClusterRequest GetClusterStatusRequest GetActivityRequest PlanCapacityRequest
        CreateTopicRequest DeleteTopicRequest DescribeTopicRequest ListTopicsRequest FindHotKeysRequest SearchRecordsRequest
        DescribeGroupRequest ResetGroupRequest DeleteGroupRequest
        ListFunctionsRequest DescribeFunctionRequest PauseFunctionRequest ResumeFunctionRequest DeleteFunctionRequest
        ListFunctionVersionsRequest RollBackFunctionRequest GetFunctionLogsRequest GetStateRequest ScanStateRequest
        DiffShadowRequest PromoteShadowRequest DropShadowRequest
        ListDeadLettersRequest SummarizeDeadLettersRequest ReplayDeadLettersRequest DiscardDeadLettersRequest
        ListSubjectsRequest GetSchemaRequest ListUsersRequest ListCertificatesRequest ListAuditEntriesRequest
    };
    let home = get(async || Redirect::temporary("/console/"));
    router
        .route("/console-api/session", get(session))
        .route("/", home.clone())
        .route("/console", home)
        .route("/console/", get(|| file(Path("index.html".to_owned()))))
        .route("/console/{*path}", get(file))
}

async fn file(Path(path): Path<String>) -> Result<Response, Problem> {
    let file = blocking(move || Ok::<_, Error>(cauce_console::file(&path))).await?;
    let file = file.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "the console has no such file"))?;
    Ok(([(header::CONTENT_TYPE, file.content_type)], file.bytes).into_response())
}

/// Who is signed in, so that the console offers only what will be allowed.
async fn session(call: Call) -> Json<Value> {
    let catalog = call.gate.broker.catalog();
    let texts = |permissions: &[Permission]| Vec::from_iter(permissions.iter().map(Permission::to_string));
    Json(json!({
        "user": call.actor.user,
        "permissions": catalog.users.get(&call.actor.user).map_or(Vec::new(), |user| texts(&user.permissions)),
        "scope": token_of(&catalog, &call.actor).map_or(Vec::new(), |token| texts(&token.scope)),
        "cluster": catalog.cluster.name,
        "version": env!("CARGO_PKG_VERSION"),
    }))
}

async fn translate<O>(name: &'static str, call: Call, json: Value) -> Result<Response, Problem>
where
    O: Operation<Answer: Message> + Message + Default,
{
    let (method, request) = blocking(move || decode(name, json)).await?;
    let answer = call.perform(O::decode(&request[..]).map_err(Error::invalid)?).await?.encode_to_vec();
    let json = blocking(move || encode(&method, &answer)).await?;
    Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
}

fn decode(name: &str, json: Value) -> Result<(MethodDescriptor, Vec<u8>)> {
    let method = API.services().find_map(|service| service.methods().find(|method| method.name() == name));
    let method = method.expect("each of these requests is named for its method");
    let request = DynamicMessage::deserialize(method.input(), json).map_err(Error::invalid)?;
    Ok((method, request.encode_to_vec()))
}

fn encode(method: &MethodDescriptor, answer: &[u8]) -> Result<Vec<u8>> {
    let options = SerializeOptions::new().skip_default_fields(false).stringify_64_bit_integers(false);
    let (answer, mut json) = (DynamicMessage::decode(method.output(), answer), serde_json::Serializer::new(Vec::new()));
    answer.map_err(Error::internal)?.serialize_with_options(&mut json, &options).map_err(Error::internal)?;
    Ok(json.into_inner())
}
