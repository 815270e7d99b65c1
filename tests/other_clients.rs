//! Clients that share no code with the brokers. `scripts/test` installs them.

use std::process::Command;

use serde_json::{Value, json};

use crate::cluster::{Cluster, outside, repository, succeeded};

#[test]
fn a_python_client_of_generated_stubs_produces_and_fetches() {
    let (Some(python), Some(stubs)) = (outside("CAUCE_TEST_PYTHON"), outside("CAUCE_TEST_PYTHON_STUBS")) else {
        return;
    };
    let cluster = Cluster::start();
    let mut client = Command::new(python);
    client.arg(repository().join("examples/python/client.py")).env("PYTHONPATH", stubs);
    client.arg(cluster.of_broker(2, "grpc")).args(["ca", "cert", "key"].map(|name| cluster.file(name))).arg("t");
    let printed = succeeded(client.output().unwrap());
    let essence = |record: &Value| ["partition", "offset", "key", "value"].map(|field| record[field].clone());
    let fetched: Vec<_> = printed.lines().map(|line| essence(&serde_json::from_str(line).unwrap())).collect();
    assert_eq!(fetched.len(), 3);
    assert_eq!(fetched, cluster.consume("t").iter().map(essence).collect::<Vec<_>>());
}

#[test]
fn grpcurl_finds_the_api_by_reflection_and_produces_and_fetches() {
    let Some(grpcurl) = outside("CAUCE_TEST_GRPCURL") else { return };
    let cluster = Cluster::start();
    let run = |broker, data: Value, method| {
        let mut command = Command::new(&grpcurl);
        command.args(["-cacert", cluster.file("ca"), "-cert", cluster.file("cert"), "-key", cluster.file("key")]);
        if !data.is_null() {
            command.args(["-d", &data.to_string()]);
        }
        succeeded(command.args([cluster.of_broker(broker, "grpc"), method]).output().unwrap())
    };
    let services = run(1, Value::Null, "list");
    assert!(services.contains("cauce.v1.Log") && !services.contains("internal"), "{services}");
    assert!(run(1, json!({}), "grpc.health.v1.Health/Check").contains("\"SERVING\""));
    run(1, json!({"name": "t"}), "cauce.v1.Topics/CreateTopic");
    run(
        2,
        json!({"topic": "t", "partition": 1, "records": [{"key": "YW5u", "value": "NTAw"}]}),
        "cauce.v1.Log/Produce",
    );
    let fetched: Value =
        serde_json::from_str(&run(3, json!({"topic": "t", "partition": 1}), "cauce.v1.Log/Fetch")).unwrap();
    assert_eq!(fetched["records"][0]["value"], "NTAw");
    assert_eq!(cluster.values("t"), ["500"]);
}
