//! Every gRPC method and REST route, against every kind of bad credential and with each of its rights missing.

use std::{collections::BTreeSet, fs, path::Path};

use bytes::{Buf, BufMut, Bytes};
use cauce_client::Client;
use cauce_proto::v1::{get_activity_request::Of, *};
use futures_util::stream;
use prost::Message;
use prost_types::FileDescriptorSet;
use serde_json::{Value, json};
use tonic::{
    Code, Request, Status,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    transport::{Certificate, Channel, ClientTlsConfig, Identity},
};

use crate::{
    certificates::has_expired,
    cluster::{Cluster, channel, eventually},
    https::send,
};

/// In the name of all that exists, so that a listing which shows any of it is caught.
const MARK: &str = "x-";
const READ_IN: &str = "read:topic:x-in";

/// A method, a request, and the permissions that it needs. `any` stands for whichever right.
fn methods(group: u64, queue: u64, topic: u64) -> Vec<(&'static str, Vec<u8>, String)> {
    macro_rules! table {
        ($($method:literal $request:ident { $($field:ident: $value:expr),* } $($needs:expr),*;)*) => {
            vec![$(
                #[allow(clippy::needless_update, clippy::useless_conversion)]
                ($method, $request { $($field: $value.into(),)* ..Default::default() }.encode_to_vec(), <[&str]>::join(&[$($needs),*], " "))
            ),*]
        };
    }
    let session = Session { group_id: group, member_id: 1, topic_id: topic };
    let candidate = DeployFunctionRequest { name: "x-fn".into(), ..Default::default() };
    table! {
        "Log/Produce" ProduceRequest { topic: "x-in" } "write:topic:x-in";
        "Log/ProduceStream" ProduceRequest { topic: "x-in" } "write:topic:x-in";
        "Log/Fetch" FetchRequest { topic: "x-in" } READ_IN;
        "Log/Fetch" FetchRequest { topic: "__dlq.x-fn" } "read:topic:__dlq.x-fn", READ_IN;
        "Topics/CreateTopic" CreateTopicRequest { name: "x-in" } "manage:topic:x-in";
        "Topics/ListTopics" ListTopicsRequest {};
        "Topics/DescribeTopic" DescribeTopicRequest { name: "x-in" } "any:topic:x-in";
        "Topics/FindHotKeys" FindHotKeysRequest { topic: "x-in" } READ_IN;
        "Topics/SearchRecords" SearchRecordsRequest { topic: "x-in" } READ_IN;
        "Topics/AlterTopic" AlterTopicRequest { name: "x-in" } "manage:topic:x-in";
        "Topics/DeleteTopic" DeleteTopicRequest { name: "none" } "manage:topic:none";
        "Functions/PauseFunction" PauseFunctionRequest { name: "x-fn" } "write:function:x-fn";
        "Functions/ResumeFunction" ResumeFunctionRequest { name: "x-fn" } "write:function:x-fn";
        "Functions/ListFunctions" ListFunctionsRequest {};
        "Functions/DescribeFunction" DescribeFunctionRequest { name: "x-fn" } "any:function:x-fn";
        "Functions/ListFunctionVersions" ListFunctionVersionsRequest { name: "x-fn" } "any:function:x-fn";
        "Functions/GetFunctionLogs" GetFunctionLogsRequest { name: "x-fn" } "read:function:x-fn", READ_IN;
        "Functions/DeleteFunction" DeleteFunctionRequest { name: "none" } "manage:function:none";
        "State/GetState" GetStateRequest { function: "x-fn" } "read:function:x-fn", READ_IN;
        "State/ScanState" ScanStateRequest { function: "x-fn" } "read:function:x-fn", READ_IN;
        "Groups/CreateGroup" CreateGroupRequest { name: "x-group", topic: "x-in" } "manage:group:x-group", "any:topic:x-in";
        "Groups/AlterGroup" AlterGroupRequest { name: "x-queue" } "manage:group:x-queue";
        "Groups/ListGroups" ListGroupsRequest {};
        "Groups/DescribeGroup" DescribeGroupRequest { name: "x-fn" } "any:function:x-fn";
        "Groups/DescribeGroup" DescribeGroupRequest { name: "x-group" } "any:group:x-group";
        "Groups/WaitForGroup" WaitForGroupRequest { name: "x-fn", timeout_ms: 1_u32 } "any:function:x-fn", READ_IN;
        "Groups/ResetGroup" ResetGroupRequest { name: "x-group" } "write:group:x-group";
        "Groups/DeleteGroup" DeleteGroupRequest { name: "none" } "manage:group:none";
        "Consumers/JoinGroup" JoinGroupRequest { group: "x-group", topic: "x-in" } "read:group:x-group", READ_IN;
        "Consumers/Heartbeat" HeartbeatRequest { session: session } "read:group:x-group", READ_IN;
        "Consumers/CommitOffsets" CommitOffsetsRequest { session: session } "read:group:x-group", READ_IN;
        "Consumers/RejectRecord" RejectRecordRequest { session: session } "read:group:x-group", READ_IN;
        "Consumers/LeaveGroup" LeaveGroupRequest { session: session } "read:group:x-group", READ_IN;
        "Queues/Receive" ReceiveRequest { group: "x-queue", topic: "x-in", wait_ms: 1 } "read:group:x-queue", READ_IN;
        "Queues/Settle" SettleRequest { group_id: queue } "read:group:x-queue";
        "DeadLetters/ListDeadLetters" ListDeadLettersRequest { group: "x-fn" } "read:function:x-fn", READ_IN;
        "DeadLetters/SummarizeDeadLetters" SummarizeDeadLettersRequest { group: "x-group" } "read:group:x-group", READ_IN;
        "DeadLetters/ReplayDeadLetters" ReplayDeadLettersRequest { group: "x-fn" } "write:function:x-fn", READ_IN;
        "DeadLetters/DiscardDeadLetters" DiscardDeadLettersRequest { group: "x-group" } "write:group:x-group", READ_IN;
        "Quotas/SetQuota" SetQuotaRequest {} "manage:cluster";
        "Quotas/ListQuotas" ListQuotasRequest {} "any:cluster";
        "Cluster/DescribeCluster" DescribeClusterRequest {};
        "Cluster/GetClusterStatus" GetClusterStatusRequest {} "any:cluster";
        "Cluster/GetActivity" GetActivityRequest { history_ms: 60_000_u32 };
        "Cluster/GetActivity" GetActivityRequest { of: Of::Topic("x-in".into()) } "any:topic:x-in";
        "Cluster/GetActivity" GetActivityRequest { of: Of::Group("x-fn".into()) } "any:function:x-fn";
        "Cluster/PlanCapacity" PlanCapacityRequest {};
        "Cluster/VerifyCluster" VerifyClusterRequest { wait_ms: 1_u32 } "manage:cluster";
        "Cluster/AddBroker" AddBrokerRequest {} "manage:cluster";
        "Cluster/DrainBroker" DrainBrokerRequest {} "manage:cluster";
        "Cluster/RemoveBroker" RemoveBrokerRequest {} "manage:cluster";
        "Cluster/ReplaceBroker" ReplaceBrokerRequest {} "manage:cluster";
        "Users/CreateUser" CreateUserRequest { name: "x-user" } "manage:user:x-user";
        "Users/ListUsers" ListUsersRequest {};
        "Users/DescribeUser" DescribeUserRequest { name: "x-user" } "any:user:x-user";
        "Users/DeleteUser" DeleteUserRequest { name: "none" } "manage:user:none";
        "Users/ChangePermissions" ChangePermissionsRequest { user: "probe" } "manage:cluster";
        "Users/GetAccess" GetAccessRequest { user: "x-user" } "write:user:x-user";
        "Users/CreateToken" CreateTokenRequest { user: "x-user" } "write:user:x-user";
        "Users/RevokeCredentials" RevokeCredentialsRequest { user: "x-user" } "write,manage:user:x-user";
        "Certificates/ListCertificates" ListCertificatesRequest {} "any:cluster";
        "Certificates/SetCertificatePolicy" SetCertificatePolicyRequest {} "manage:cluster";
        "Certificates/RotateAuthority" RotateAuthorityRequest {} "manage:cluster";
        "Audit/ListAuditEntries" ListAuditEntriesRequest {} "read:cluster";
        "Schemas/RegisterSchema" RegisterSchemaRequest { subject: "x-in-value" } "manage:topic:x-in";
        "Schemas/CheckSchema" CheckSchemaRequest { subject: "x-in-value" } "any:topic:x-in";
        "Schemas/ListSubjects" ListSubjectsRequest {};
        "Schemas/GetSchema" GetSchemaRequest { id: 1_u32 };
        "Schemas/SetCompatibility" SetCompatibilityRequest { subject: "x-in-value" } "manage:topic:x-in";
        "Schemas/SetCompatibility" SetCompatibilityRequest {} "manage:cluster";
        "Schemas/DeleteSchema" DeleteSchemaRequest { subject: "none-value" } "manage:topic:none";
        "Evidence/VerifyEvidence" VerifyEvidenceRequest {} "read:cluster";
        "Backups/TakeBackup" TakeBackupRequest {} "manage:cluster";
        "Functions/GetFunctionModule" GetFunctionModuleRequest { name: "x-fn" } "read:function:x-fn";
        "Functions/DeployShadow" DeployShadowRequest { deployment: candidate } "manage:function:x-fn", READ_IN, "write:topic:x-out";
        "Functions/DiffShadow" DiffShadowRequest { name: "x-fn" } "read:function:x-fn", READ_IN;
        "Functions/PromoteShadow" PromoteShadowRequest { name: "none" } "manage:function:none";
        "Functions/DropShadow" DropShadowRequest { name: "x-fn" } "manage:function:x-fn";
        "Verdicts/Decide" DecideRequest { topic: "x-in", function: "x-fn" } "write:topic:x-in", "read:function:x-fn", "read:topic:x-out";
        "Lineage/Explain" ExplainRequest { topic: "x-out" } "read:topic:x-out";
        // Last, since they make it the function's owner.
        "Functions/DeployFunction" DeployFunctionRequest { name: "x-fn" } "manage:function:x-fn", READ_IN, "write:topic:x-out";
        "Functions/RollBackFunction" RollBackFunctionRequest { name: "x-fn" } "manage:function:x-fn", READ_IN, "write:topic:x-out";
    }
}

/// A route under the cluster, what stands for its `{id}`, a body, and the permissions that it needs.
fn routes(token: &str) -> Vec<(&'static str, &str, Value, &'static str)> {
    let (none, given) = (Value::Null, |properties: Value| json!({"properties": properties}));
    vec![
        ("GET /openapi.json", "", none.clone(), ""),
        ("GET /metrics", "", none.clone(), "read:cluster"),
        ("GET /clusters", "", none.clone(), ""),
        ("GET /clusters/{clusterId}", "", none.clone(), ""),
        ("GET certificates", "", none.clone(), "any:cluster"),
        ("GET audit", "", none.clone(), "read:cluster"),
        ("GET topics", "", none.clone(), ""),
        ("POST topics", "", given(json!({"name": "x-in"})), "manage:topic:x-in"),
        ("GET topics/{id}", "x-in", none.clone(), "any:topic:x-in"),
        ("PATCH topics/{id}", "x-in", given(json!({})), "manage:topic:x-in"),
        ("DELETE topics/{id}", "none", none.clone(), "manage:topic:none"),
        ("GET users", "", none.clone(), ""),
        ("POST users", "", given(json!({"name": "x-user"})), "manage:user:x-user"),
        ("GET users/{id}", "x-user", none.clone(), "any:user:x-user"),
        ("DELETE users/{id}", "none", none.clone(), "manage:user:none"),
        ("GET users/{id}/access", "x-user", none.clone(), "write:user:x-user"),
        ("POST users/{id}/access", "x-user", given(json!({"signingRequest": "-"})), "write:user:x-user"),
        ("DELETE users/{id}/access", "x-user", none.clone(), "write,manage:user:x-user"),
        ("GET permissions", "", none.clone(), ""),
        ("POST permissions", "", given(json!({"user": "x-user", "permission": "read:topic:a"})), "manage:cluster"),
        ("DELETE permissions/{id}", "x-user:read:topic:b", none.clone(), "manage:cluster"),
        ("GET tokens", "", none.clone(), ""),
        ("POST tokens", "", given(json!({"user": "x-user", "scope": ["all"]})), "write:user:x-user"),
        ("DELETE tokens/{id}", token, none.clone(), "write,manage:user:x-user"),
        ("GET groups", "", none.clone(), ""),
        ("POST groups", "", given(json!({"name": "x-group", "topic": "x-in"})), "manage:group:x-group any:topic:x-in"),
        ("GET groups/{id}", "x-group", none.clone(), "any:group:x-group"),
        ("DELETE groups/{id}", "none", none.clone(), "manage:group:none"),
        ("POST groups/{id}/reset", "x-group", json!({"to": "earliest"}), "write:group:x-group"),
        ("GET groups/{id}/dead-letters", "x-fn", none.clone(), "read:function:x-fn read:topic:x-in"),
        ("POST groups/{id}/dead-letters/replay", "x-fn", json!({"filter": {}}), "write:function:x-fn read:topic:x-in"),
        (
            "POST groups/{id}/dead-letters/discard",
            "x-fn",
            json!({"filter": {}, "reason": "r"}),
            "write:function:x-fn read:topic:x-in",
        ),
        ("GET functions", "", none.clone(), ""),
        ("GET functions/{id}", "x-fn", none.clone(), "any:function:x-fn"),
        ("DELETE functions/{id}", "none", none.clone(), "manage:function:none"),
        ("POST functions/{id}/pause", "x-fn", none.clone(), "write:function:x-fn"),
        ("POST functions/{id}/resume", "x-fn", none.clone(), "write:function:x-fn"),
        (
            "POST functions/{id}/decide",
            "x-fn",
            json!({"topic": "x-in"}),
            "write:topic:x-in read:function:x-fn read:topic:x-out",
        ),
        ("PUT functions/{id}", "x-fn", given(json!({})), "manage:function:x-fn read:topic:x-in write:topic:x-out"),
    ]
}

/// A cluster with one of everything. The users `expired` and `revoked` have every right, and `probe` has none.
fn furnished() -> Cluster {
    let cluster = Cluster::with_brokers(1);
    ["x-in", "x-out"].iter().for_each(|topic| drop(cluster.run(&format!("topic create {topic} --partitions 1"))));
    cluster.deploy("x-fn", "misbehave", "--input x-in --output x-out");
    cluster.write("any.json", "{}");
    cluster.run("schema register --subject shared any.json");
    cluster.run("schema register x-out any.json");
    for (name, kind) in [("x-group", "consumers"), ("x-queue", "queue")] {
        cluster.rest("POST groups", json!({"properties": {"name": name, "topic": "x-in", "kind": kind}}), 201);
    }
    ["x-user", "probe", "expired", "revoked"].iter().for_each(|user| drop(cluster.run(&format!("user create {user}"))));
    ["expired", "revoked"].iter().for_each(|user| drop(cluster.run(&format!("user grant {user} all"))));
    cluster
}

/// The sets of permissions to try, each with whether it is enough: everything but one need, and then just the needs.
fn trials(needs: &str) -> Vec<(Vec<Permission>, bool)> {
    let choices = |need: &str| Permission::parse_many(&need.replace("any:", "manage,write,read:")).unwrap();
    let needs = Vec::from_iter(needs.split_whitespace().map(choices));
    let just = Vec::from_iter(needs.iter().map(|choices| choices[0].clone()));
    let all_but = |need: &Vec<Permission>| {
        let is_other =
            |given: &Permission| need.iter().all(|wanted| (wanted.right, wanted.kind) != (given.right, given.kind));
        (
            Permission::all()
                .into_iter()
                .filter(is_other)
                .chain(just.iter().filter(|it| **it != need[0]).cloned())
                .collect(),
            false,
        )
    };
    needs.iter().map(all_but).chain([(just.clone(), true)]).collect()
}

async fn entitle(admin: &Client, permissions: Vec<Permission>) {
    let before = admin.describe_user("probe").await.unwrap().permissions;
    admin.change_permissions("probe", permissions, before).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn every_grpc_method_takes_a_good_certificate_and_its_rights() {
    let (cluster, foreign) = (furnished(), Cluster::with_brokers(1));
    cluster.run("cert policy --lifetime 6s --renew-before 5s");
    cluster.run("user access expired --out expired");
    cluster.run("cert policy --lifetime 365d --renew-before 30d");
    ["probe", "revoked"].iter().for_each(|user| drop(cluster.run(&format!("user access {user} --out {user}"))));
    cluster.run("user revoke revoked --force");
    let admin = cluster.client().await;
    let id = |listed: Value| listed["id"].as_u64().unwrap();
    let groups = admin.list_groups().await.unwrap();
    let [group, queue] = ["x-group", "x-queue"].map(|name| groups.iter().find(|group| group.name == name).unwrap().id);
    let table = methods(group, queue, id(cluster.json("topic describe x-in")));

    let files = FileDescriptorSet::decode(cauce_proto::DESCRIPTORS[0]).unwrap().file;
    let services = files.iter().flat_map(|file| &file.service);
    let served = services
        .flat_map(|service| service.method.iter().map(|method| format!("{}/{}", service.name(), method.name())));
    assert_eq!(BTreeSet::from_iter(served), table.iter().map(|(method, ..)| method.to_string()).collect());

    let anonymous = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(fs::read(cluster.file("ca")).unwrap()));
    let with = |dir: &Path| {
        let [cert, key] = ["cert.pem", "key.pem"].map(|name| fs::read(dir.join(name)).unwrap());
        anonymous.clone().identity(Identity::from_pem(cert, key))
    };
    let [probe, expired, revoked] = ["probe", "expired", "revoked"].map(|user| with(&cluster.dir.path().join(user)));
    let (connect, stranger) = (
        |tls: &ClientTlsConfig| channel(cluster.of_broker(1, "grpc"), tls.clone()),
        with(Path::new(foreign.file("cert")).parent().unwrap()),
    );

    let probe = connect(&probe);
    for (method, request, needs) in &table {
        for (permissions, is_enough) in trials(needs) {
            entitle(&admin, permissions.clone()).await;
            let answer = call(&probe, &format!("/cauce.v1.{method}"), request).await;
            let code = answer.as_ref().err().map(Status::code);
            assert!(
                code != Some(Code::Unauthenticated) && (code != Some(Code::PermissionDenied)) == is_enough,
                "{method} with {permissions:?}: {answer:?}"
            );
            assert!(
                !needs.is_empty() || !String::from_utf8_lossy(&answer.unwrap()).contains(MARK),
                "{method} shows too much"
            );
        }
    }

    eventually("it expires", || has_expired(&cluster.json("user describe expired")["certificates"][0]));
    let (public, refused_before) = (
        table.iter().map(|(method, request, _)| (format!("/cauce.v1.{method}"), &request[..])),
        anonymous_refusals(&cluster),
    );
    let reflection = ["v1", "v1alpha"]
        .map(|version| (format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"), &b"\x3a\0"[..]));
    for (path, request) in public.chain(reflection) {
        for tls in [&anonymous, &stranger, &expired] {
            let status = call(&connect(tls), &path, request).await.unwrap_err();
            assert!(
                status.details().is_empty() && std::error::Error::source(&status).is_some(),
                "{path} passed the handshake: {status:?}"
            );
        }
        let status = call(&connect(&revoked), &path, request).await.unwrap_err();
        assert!(status.code() == Code::Unauthenticated && status.message().contains("revoked"), "{path}: {status:?}");
    }
    eventually("they are counted", || anonymous_refusals(&cluster) >= refused_before + 3 * table.len() as u64);
    call(&connect(&revoked), "/grpc.health.v1.Health/Check", &[]).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn every_rest_route_takes_a_good_token_and_its_rights() {
    let (cluster, foreign) = (furnished(), Cluster::with_brokers(1));
    let expired = cluster.token("--user expired --scope all --lifetime 1s");
    let [probe, revoked] = ["probe", "revoked"].map(|user| cluster.token(&format!("--user {user} --scope all")));
    cluster.run("user revoke revoked --force");
    let spare = cluster.rest("POST tokens", json!({"properties": {"user": "x-user", "scope": ["all"]}}), 201);
    let (table, admin) = (routes(spare["id"].as_str().unwrap()), cluster.client().await);

    let document = cluster.rest("GET /openapi.json", Value::Null, 200);
    let paths = document["paths"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(path, item)| (path.trim_start_matches("/clusters/{clusterId}/"), item));
    let served = paths.flat_map(|(path, item)| {
        item.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let probes = ["GET /health", "GET /ready"];
    let tried = table.iter().map(|(route, ..)| route.to_string()).chain(probes.map(str::to_owned));
    assert_eq!(BTreeSet::from_iter(served.chain(["GET /openapi.json".to_owned()])), tried.collect());
    assert_eq!(probes.map(|probe| send(&mut cluster.curl(None, probe, &Value::Null)).status), [204; 2]);

    eventually("it expires", || cluster.json("user describe expired")["tokens"][0]["state"] == "expired");
    for (number, (route, id, body, needs)) in table.iter().enumerate() {
        let request = route.replace("{id}", id).replace("{clusterId}", "dev");
        for (token, cause) in [
            (None, "no token"),
            (Some(foreign.file("token")), "not one of this"),
            (Some(&*expired), "expired"),
            (Some(&*revoked), "revoked"),
        ] {
            // From an address of its own, which has not used up its failures.
            let reply =
                send(cluster.curl(token, &request, body).args(["--interface", &format!("127.0.1.{}", number + 1)]));
            assert!(
                reply.status == 401 && reply.body["detail"].as_str().unwrap().contains(cause),
                "{route}: {reply:?}"
            );
            assert_eq!(reply.headers["www-authenticate"], "Bearer");
        }
        for (permissions, is_enough) in trials(needs) {
            entitle(&admin, permissions.clone()).await;
            let reply = send(&mut cluster.curl(Some(&probe), &request, body));
            assert!(
                if is_enough { matches!(reply.status, 200..=400 | 404 | 409) } else { reply.status == 403 },
                "{route} with {permissions:?}: {reply:?}"
            );
            assert!(!needs.is_empty() || !reply.body["items"].to_string().contains(MARK), "{route} shows too much");
        }
    }
}

fn anonymous_refusals(cluster: &Cluster) -> u64 {
    cluster.status_of(1, "anonymous_refusals").as_u64().unwrap()
}

/// Sends one message to a method of any shape, and returns the first of its answer.
async fn call(channel: &Channel, path: &str, request: &[u8]) -> Result<Bytes, Status> {
    let mut grpc = Grpc::new(channel.clone());
    grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
    let answers = grpc.streaming(Request::new(stream::iter([request.to_vec()])), path.parse().unwrap(), Raw).await?;
    Ok(answers.into_inner().message().await?.unwrap())
}

struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
