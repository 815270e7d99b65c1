//! The management API, as a script uses it.

use std::{fs, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytesize::ByteSize;
use cauce_proto::v1::{DescribeClusterRequest, cluster_client::ClusterClient};
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::TcpStream};

use crate::{
    cluster::{Cluster, eventually, guests, outside, succeeded, texts},
    https::send,
};

const NONE: Value = Value::Null;

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn curl_with_a_token_fetches_a_certificate_that_grpcurl_then_uses() {
    let Some(grpcurl) = outside("CAUCE_TEST_GRPCURL") else { return };
    let cluster = Cluster::start();
    let state = || cluster.rest("GET /clusters", NONE, 200)["items"][0]["metadata"]["state"].clone();
    eventually("it is available", || state() == "AVAILABLE");
    let at = format!("/clusters/{}", text(&cluster.rest("GET /clusters", NONE, 200)["items"][0]["id"]));
    let properties = json!({"name": "payments", "replicationFactor": 3, "numberOfPartitions": 6, "logRetention": {"retentionTime": 604_800_000, "segmentBytes": 1_073_741_824}});
    let topic = cluster.rest(&format!("POST {at}/topics"), json!({"metadata": {}, "properties": properties}), 201);
    assert_eq!(cluster.rest(&format!("GET {}", text(&topic["href"])), NONE, 200)["properties"], topic["properties"]);
    assert_eq!(
        (&topic["properties"]["numberOfPartitions"], cluster.partitions("payments", "id").len()),
        (&json!(6), 6)
    );
    let user = cluster.rest(&format!("POST {at}/users"), json!({"properties": {"name": "till"}}), 201);
    let granted = cluster.rest(
        "POST permissions",
        json!({"properties": {"user": "till", "permission": "write:topic:pay*"}}),
        201,
    );

    // As a client that has only heard of the old authority, in the middle of a rotation.
    cluster.run("cert rotate server");
    eventually("the brokers have renewed", || {
        let listed = cluster.lines("cert list");
        let old = listed.iter().find(|it| it["superseded"] == true).unwrap();
        listed.iter().all(|it| it["kind"] != "broker" || it["issuer"] != old["serial"])
    });
    let access = cluster.rest(&format!("GET {at}/users/{}/access", text(&user["id"])), NONE, 200);
    ["certificate", "certificateAuthority", "privateKey"]
        .iter()
        .for_each(|name| cluster.write(name, text(&access["metadata"][name])));
    let produce = |ca: &str| {
        let request = json!({"topic": "payments", "records": [{"value": STANDARD.encode("paid")}]}).to_string();
        let mut command = Command::new(&grpcurl);
        command.args(["-cacert", ca, "-cert", "certificate", "-key", "privateKey", "-d", &request]);
        command.args([cluster.of_broker(2, "grpc"), "cauce.v1.Log/Produce"]).current_dir(&cluster.dir).output().unwrap()
    };
    ["certificateAuthority", cluster.file("ca")].into_iter().for_each(|ca| drop(succeeded(produce(ca))));
    assert_eq!(cluster.values("payments"), ["paid", "paid"]);
    cluster.rest(&format!("DELETE {}", text(&granted["href"])), NONE, 204);
    eventually("it is refused", || {
        String::from_utf8_lossy(&produce("certificateAuthority").stderr).contains("PermissionDenied")
    });
    cluster.kill(&[3]);
    eventually("it is degraded", || state() == "DEGRADED");
}

#[test]
fn a_script_can_run_functions_page_through_lists_and_resolve_dead_letters() {
    let cluster = Cluster::with_brokers(1);
    for name in ["a", "b", "c", "in", "out"] {
        cluster.rest("POST topics", json!({"properties": {"name": name, "numberOfPartitions": 1}}), 201);
    }
    let (mut names, mut next) = (Vec::new(), json!("topics?limit=2"));
    while let Some(link) = next.as_str() {
        let page = cluster.rest(&format!("GET {link}"), NONE, 200);
        names.push(
            page["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|topic| text(&topic["properties"]["name"]))
                .collect::<String>(),
        );
        next = page["_links"]["next"].clone();
    }
    assert_eq!(names, ["ab", "cin", "out"]);
    let page = cluster.rest("GET permissions?offset=13&limit=1", NONE, 200);
    assert_eq!((text(&page["items"][0]["id"]), page["_links"]["next"].is_string()), ("admin:manage:user:*", true));
    let more = || json!({"properties": {"numberOfPartitions": 2}});
    assert!(cluster.rest("PATCH topics/a", more(), 400).to_string().contains("keys of a will move"));
    assert_eq!(cluster.rest("PATCH topics/a?moveKeys=true", more(), 200)["properties"]["numberOfPartitions"], 2);
    let altered = cluster.rest("PATCH topics/a", json!({"properties": {"logRetention": {"retentionTime": -1}}}), 200);
    assert_eq!(altered["properties"]["logRetention"]["retentionTime"], -1);
    cluster.rest(&format!("DELETE {}", text(&altered["href"])), NONE, 202);
    cluster.rest(&format!("GET {}", text(&altered["href"])), NONE, 404);

    let module = STANDARD.encode(fs::read(guests().join("misbehave.wasm")).unwrap());
    let deployed = cluster.rest(
        "PUT functions/f",
        json!({"properties": {"module": module, "inputs": ["in"], "outputs": ["out"]}}),
        200,
    );
    assert_eq!(deployed["metadata"]["owner"], "admin");
    cluster.produce("in", texts(0, [json!({"do": "reject", "n": 1}), json!({"do": "reject", "n": 2})]));
    cluster.wait("f");
    let letters = cluster.rest("GET groups/f/dead-letters?offsetMin=1", NONE, 200);
    assert_eq!(
        letters["items"].as_array().unwrap().iter().map(|letter| text(&letter["record"]["value"])).collect::<String>(),
        r#"{"do":"reject","n":2}"#
    );
    assert_eq!(
        cluster.rest("POST groups/f/dead-letters/discard", json!({"filter": {"offsetMax": 0}, "reason": "junk"}), 200)
            ["count"],
        1
    );
    cluster.rest("POST groups/f/dead-letters/discard", json!({"filter": {"ofsetMax": 0}, "reason": "a slip"}), 400);
    cluster.rest("PUT functions/f", json!({"properties": {"settings": {"obey": "false"}}}), 200);
    assert_eq!(cluster.rest("POST groups/f/dead-letters/replay", json!({"filter": {}}), 200)["count"], 1);
    cluster.wait("f");
    assert_eq!(cluster.values("out"), [r#"{"do":"reject","n":2}"#]);
    cluster.rest("POST functions/f/pause", NONE, 204);
    assert_eq!(cluster.rest("POST groups/f/reset", json!({"to": {"offset": 1}}), 200)["partitions"][0]["before"], 2);
    let metadata = cluster.rest("GET groups/f", NONE, 200)["metadata"].clone();
    assert_eq!((&metadata["state"], &metadata["progress"]["lag"]), (&json!("PAUSED"), &json!(1)));
}

#[test]
fn tokens_are_scoped_and_bad_requests_get_a_clear_refusal() {
    let cluster = Cluster::with_brokers(1);
    let (narrow, topic) =
        (cluster.token("--scope manage:topic:team-*"), |name: &str| json!({"properties": {"name": name}}));
    let status = |token: &str, request: &str, body: Value| send(&mut cluster.curl(Some(token), request, &body)).status;
    assert_eq!(status(&narrow, "POST topics", topic("team-a")), 201);
    assert_eq!(status(&narrow, "POST topics", topic("other")), 403);
    assert_eq!(status(&narrow, "GET users/admin/access", NONE), 403);
    assert_eq!(status(&narrow, "POST tokens", json!({"properties": {"scope": ["all"]}})), 403);
    let listed = cluster.lines("token list");
    assert!(
        !json!(listed).to_string().contains(&narrow)
            && !cluster.rest("GET tokens", NONE, 200).to_string().contains(&narrow)
    );
    cluster.run(&format!("token revoke {}", listed[1]["id"]));
    assert_eq!(status(&narrow, "GET topics", NONE), 401);

    for (request, body, status, cause) in [
        ("POST topics", topic("team-a"), 409, "exists"),
        ("POST topics", topic("a/b"), 400, "cannot name a topic"),
        ("POST topics", json!({"properties": {"name": "a", "partitions": 1}}), 400, "unknown field `partitions`"),
        ("POST topics", topic(&"a".repeat(70_000)), 413, "65536 bytes"),
        ("POST topics", NONE, 415, "application/json"),
        ("GET topics?limit=0", NONE, 400, "from 1 to 1000"),
        ("GET topics/%FF", NONE, 400, "UTF-8"),
        ("GET /clusters/other/topics", NONE, 404, "no cluster"),
        ("GET nothing", NONE, 404, "no such route"),
        ("PUT topics", NONE, 405, "no such method"),
    ] {
        let problem = cluster.rest(request, body, status);
        assert!(text(&problem["detail"]).contains(cause), "{problem}");
    }

    let from_afar =
        |token: &str| send(cluster.curl(Some(token), "GET topics", &NONE).args(["--interface", "127.0.0.2"]));
    let throttled = (0..200).map(|_| from_afar("guess")).find(|reply| reply.status != 401).unwrap();
    assert!(throttled.status == 429 && throttled.headers.contains_key("retry-after"), "{throttled:?}");
    cluster.rest("GET topics", NONE, 200);
    eventually("the address is forgiven", || from_afar(cluster.file("token")).status == 200);

    let mut flood = cluster.curl(Some(cluster.file("token")), "GET /clusters?n=[1-3000]", &NONE);
    assert!(succeeded(flood.arg("--no-globoff").output().unwrap()).contains("too many requests from this user"));
}

#[tokio::test(flavor = "multi_thread")]
async fn one_client_cannot_take_all_connections_and_is_told_so() {
    let mut cluster = Cluster::with_brokers(1);
    cluster.run("user create ann");
    cluster.run("user access ann --out ann");
    cluster.run("dev down --dir dev");
    cluster.configure(1, |config| config.memory = ByteSize::mib(256));
    cluster.up();
    let (endpoint, mut kept) = (cluster.endpoint_for("ann", 1), Vec::new());
    let refusal = loop {
        let mut stub = ClusterClient::new(endpoint.connect().await.unwrap());
        match stub.describe_cluster(DescribeClusterRequest {}).await {
            Ok(_) if kept.len() < 256 => kept.push(stub),
            answer => break answer.unwrap_err(),
        }
    };
    assert!(refusal.message().contains("one client may have 256 connections"), "{refusal:?}");
    cluster.run("topic list");

    for listener in ["grpc", "http"] {
        let mut silent = TcpStream::connect(cluster.of_broker(1, listener)).await.unwrap();
        assert_eq!(silent.read(&mut [0]).await.unwrap(), 0, "one that never shakes hands is closed");
    }
    // The larger is refused long before it has all been sent.
    let padding = format!("Padding: {}", "a".repeat(50_000));
    for headers in [1, 18] {
        let mut curl = cluster.curl(None, "GET /health", &NONE);
        let output = curl.args(["--header", &padding].repeat(headers)).output().unwrap();
        assert!(output.stdout.starts_with(b"HTTP/1.1 431"), "{output:?}");
    }
}
