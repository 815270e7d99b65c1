//! Upgrades, migrations of state, history and rollbacks.

use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    script::{emitted, scripted, steps},
};

/// Its state is a bare integer, of version 1.
fn with_a_balance() -> Cluster {
    let cluster = Cluster::start();
    ["in", "out", "side"].iter().for_each(|topic| drop(cluster.run(&format!("topic create {topic} --partitions 1"))));
    cluster.deploy("f", "latest-balance", "--input in --output out");
    cluster.produce("in", [steps("ann", 1, json!({"cents": 70}))]);
    cluster.wait("f");
    cluster
}

#[test]
fn state_is_migrated_by_a_module_that_can_and_refused_to_one_that_cannot() {
    let cluster = with_a_balance();
    cluster.deploy("f", "conformance", "--output out --output side");
    cluster.produce("in", [steps("ann", 2, json!([["total"]]))]);
    cluster.wait("f");
    assert_eq!(emitted(&cluster, "out")[1], 70);
    assert_eq!(
        (&cluster.json("state get f ann")["value"], &cluster.json("state get f ann")["version"]),
        (&json!({"total": 70}), &json!(2))
    );

    for line in ["function rollback f", "function deploy f latest-balance.wasm"] {
        cluster.fails(line, &["has state of version 2", "reads only version 1"]);
    }
    cluster.run("function pause f");
    cluster.run("group reset f --to latest --clear-state");
    assert_eq!(cluster.json("function rollback f")["state_version"], 1);
}

#[test]
fn state_that_does_not_decode_is_a_dead_letter_and_is_still_there_after_a_rollback() {
    let cluster = with_a_balance();
    cluster.deploy("f", "running-total", "--set field=cents --max-attempts 1");
    cluster.produce("in", [steps("ann", 2, json!({"cents": 5}))]);
    cluster.wait("f");
    assert!(cluster.letters("f", &["/error"])[0][0].as_str().unwrap().contains("stored state does not fit"));

    cluster.run("function rollback f");
    cluster.run("dlq replay f --all");
    cluster.wait("f");
    assert_eq!(emitted(&cluster, "out"), [json!({"cents": 70}), json!({"cents": 75})]);
}

#[test]
fn history_gives_the_offset_from_which_each_version_ran() {
    let cluster = scripted("--set label=first");
    cluster.fails("function rollback f", &["no earlier version"]);
    for change in ["deploy f --set label=second --max-memory 32MiB", "rollback f", "rollback f --to 2"] {
        cluster.produce("in", vec![steps("k", 1, json!([["label"]])); 2]);
        cluster.wait("f");
        cluster.run(&format!("function {change}"));
    }
    assert_eq!(emitted(&cluster, "out"), ["first", "first", "second", "second", "first", "first"]);
    let brief = |version: &Value| {
        json!([version["version"], version["restores"], version["switches"][0]["offset"], version["memory_bytes_max"]])
    };
    let history = || Value::from_iter(cluster.lines("function history f").iter().map(brief));
    assert_eq!(
        history(),
        json!([[1, null, 0, 64 << 20], [2, null, 2, 32 << 20], [3, 1, 4, 64 << 20], [4, 2, 6, 32 << 20]])
    );
    assert!(cluster.run("function history f").contains("rolled back to 1"));

    (0..9).for_each(|_| drop(cluster.run("function deploy f")));
    assert_eq!((history().as_array().unwrap().len(), &history()[0]), (11, &json!([3, 1, 4, 64 << 20])));
    cluster.fails("function rollback f --to 2", &["no earlier version 2"]);
}
