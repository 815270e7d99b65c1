//! Looking at a function's state, and the bounds on it.

use cauce_proto::v1::{FetchRequest, fetch_request::From, log_client::LogClient};
use cauce_record::{Batch, Compression};
use serde_json::json;

use crate::{
    cluster::eventually,
    script::{emitted, scripted, steps},
};

#[test]
fn values_timers_and_entries_are_shown_as_json_until_they_expire() {
    let cluster = scripted("--lateness 0s --idle 0s");
    let keys = ["ann", "ann\0", "anna", "bob"];
    cluster.produce("in", keys.map(|key| steps(key, 1, json!([["add", 5]]))));
    cluster.produce(
        "in",
        [steps("ann", 2, json!([["put", "m", [-1, "x"], {"a": [1.5]}], ["expire", 50], ["fill", "many", 30_000]]))],
    );
    cluster.wait("f");

    let mut ann = cluster.json("state get f ann");
    let entries = ann["entries"].take();
    let timers = json!([{"name": "cauce.expiry", "clock": "event", "due": 50}]);
    assert_eq!(
        ann,
        json!({"partition": 0, "key": "ann", "value": {"total": 5}, "version": 2, "timers": timers, "entries": null})
    );
    assert_eq!(entries[0], json!({"map": "m", "key": [-1, "x"], "value": {"a": [1.5]}}));
    assert!(entries.as_array().unwrap()[1..].iter().map(|entry| entry["value"].as_i64().unwrap()).eq(0..30_000));

    let scan = |options: &str| {
        Vec::from_iter(cluster.lines(&format!("state scan f{options}")).iter().map(|state| state["key"].clone()))
    };
    assert_eq!(scan(""), keys);
    assert_eq!(scan(" --prefix ann --limit 2"), keys[..2]);
    assert_eq!(scan(" --prefix YW5uAA== --base64"), keys[1..2]);
    cluster.fails("state get f an", &["no state for the key an"]);
    cluster.fails("state get f ann --partition 1", &["no partition 1"]);

    cluster.produce("in", [steps("ann", 50, json!([["total"], ["count", "many"]]))]);
    cluster.produce("in", keys[1..].iter().map(|key| steps(key, 51, json!([["add", -5]]))));
    cluster.wait("f");
    assert_eq!((emitted(&cluster, "out"), scan("")), (vec![json!(0); 2], Vec::new()));
    assert_eq!(cluster.group("f")["tasks"][0]["state_bytes"], 0);
}

#[test]
fn outgrowing_the_quota_pauses_the_function_and_loses_nothing() {
    let cluster = scripted("--max-state 10KiB");
    cluster.produce("in", [steps("k", 1, json!([["fill", "m", 1000]]))]);
    eventually("it pauses", || cluster.json("function describe f")["paused"].is_string());
    cluster.produce("in", [steps("k", 2, json!([["count", "m"]]))]);
    cluster.fails("group wait f", &["outgrown its limit of 10240 bytes", "--max-state"]);
    cluster.run("function deploy f --max-state 1MiB");
    cluster.wait("f");
    assert_eq!(emitted(&cluster, "out"), [1000]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_gives_the_answers_of_a_live_run_and_its_outputs_can_be_compressed() {
    let cluster = scripted("--compression lz4");
    cluster.run("function pause f");
    let keys = (0..100).map(|key| format!("{key:0100}")).cycle().take(30_000);
    cluster.produce("in", keys.map(|key| steps(&key, 1, json!([["add", 1], ["total"]]))));
    cluster.run("function resume f");
    cluster.wait("f");
    assert_eq!(emitted(&cluster, "out"), Vec::from_iter((0..30_000).map(|number| number / 100 + 1)));
    let request =
        FetchRequest { topic: "out".into(), from: Some(From::Offset(0)), encoded: true, ..Default::default() };
    let mut fetched = LogClient::new(cluster.channel(1)).fetch(request).await.unwrap().into_inner();
    assert_eq!(Batch::parse(fetched.batches.remove(0)).unwrap().compression(), Compression::Lz4);

    cluster.run("function deploy f --max-logs 1KiB");
    assert_eq!(cluster.json("function describe f")["compression"], "lz4");
}
