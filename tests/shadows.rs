//! A candidate beside a function, and its promotion.

use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, eventually},
    payments::{Payments, await_progress},
    script::{emitted, scripted, steps},
};

fn counts(diff: &Value) -> Value {
    ["inputs", "same", "added", "dropped", "changed", "failed"].iter().map(|field| diff[field].clone()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn promotions_under_load_and_kills_leave_exactly_one_output_for_each_input() {
    let mut cluster = Cluster::start();
    let payments = Payments::start(&cluster).await;
    for victim in 1..=3 {
        for name in ["rekey", "totals"] {
            cluster.run(&format!("function shadow {name}"));
        }
        cluster.kill(&[victim]);
        await_progress(&cluster);
        cluster.up();
        let diff = cluster.json("function diff totals");
        assert!(
            diff["same"].as_u64() > Some(0) && diff["same"] == diff["inputs"] && diff["examples"] == json!([]),
            "{diff}"
        );
        cluster.run("function promote rekey");
        let promotion = cluster.spawn("function promote totals");
        std::thread::sleep(std::time::Duration::from_millis(fastrand::u64(..400)));
        cluster.kill(&[victim % 3 + 1]);
        // The kill may have left it unknown whether that one took effect.
        let said = String::from_utf8(promotion.wait_with_output().unwrap().stderr).unwrap();
        assert!(!said.contains("did not catch up"), "the states were not swapped: {said}");
        cluster.up();
        if cluster.json("function describe totals")["has_shadow"] == true {
            cluster.run("function promote totals");
        }
        await_progress(&cluster);
    }
    payments.check(&cluster).await;
    assert_eq!(cluster.json("function describe totals")["version"], 4);
}

#[test]
fn a_shadow_has_its_own_state_from_the_fork_on_and_brings_it_along_when_promoted() {
    let cluster = Cluster::start();
    ["in", "out"].iter().for_each(|topic| drop(cluster.run(&format!("topic create {topic} --partitions 1"))));
    cluster.deploy("f", "running-total", "--input in --output out --set field=a");
    let pay = |value: Value| {
        cluster.produce("in", [json!({"key": "k", "value": value.to_string()})]);
        cluster.wait("f");
    };
    pay(json!({"a": 1, "b": 500}));
    cluster.fails("function diff f", &["has no shadow"]);
    cluster.fails("function shadow f --lateness 1h", &["backtest"]);
    assert_eq!(cluster.json("function shadow f --set field=b")["tasks"][0]["fork_offsets"], json!([1]));
    [json!({"a": 2, "b": 2}), json!({"a": 3, "b": 100}), json!({"a": 4})].into_iter().for_each(pay);

    let diff = cluster.json("function diff f");
    assert_eq!(counts(&diff), json!([3, 1, 0, 0, 1, 1]));
    let (changed, failed) = (&diff["examples"][0], &diff["examples"][1]);
    assert_eq!(
        [&changed["offset"], &changed["before"]["value"], &changed["after"]["value"], &failed["offset"]],
        [&json!(2), &json!(r#"{"count":3,"total":6}"#), &json!(r#"{"count":3,"total":103}"#), &json!(3)]
    );
    cluster.fails("function promote f", &["failed on 1", "--force"]);
    assert_eq!(cluster.json("function promote f --force")["settings"], json!({"field": "b"}));
    pay(json!({"a": 5, "b": 1000}));
    cluster.run("function rollback f");
    pay(json!({"a": 6, "b": 0}));
    let totals = Value::from_iter(emitted(&cluster, "out").iter().map(|output| output["total"].clone()));
    assert_eq!(totals, json!([1, 3, 6, 10, 1103, 1109]));

    for ending in ["function shadow f --drop", "function deploy f"] {
        cluster.run("function shadow f");
        cluster.run(ending);
        cluster.fails("function promote f", &["has no shadow"]);
    }
    cluster.verify();
}

#[test]
fn state_that_changes_while_it_is_copied_is_forked_whole_with_its_maps_and_timers() {
    let cluster = scripted("--lateness 0s --idle 0s");
    let keys = || (0..30).map(|key| format!("k{key:02}"));
    cluster.produce("in", keys().map(|key| steps(&key, 1, json!([["fill", "m", 3000], ["timer", "t", 1000]]))));
    cluster.wait("f");
    let (mut forking, mut rounds) = (cluster.spawn("function shadow f"), 0);
    while forking.try_wait().unwrap().is_none() && rounds < 3000 {
        let change = json!([["add", 1], ["remove", "m", [rounds, ""]], ["timer", "t", 1000 + rounds]]);
        cluster.produce("in", keys().map(|key| steps(&key, 2, change.clone())));
        rounds += 1;
    }
    assert!(forking.wait().unwrap().success());
    let look =
        |time| keys().map(move |key| steps(&key, time, json!([["total"], ["count", "m"], ["timer", "u", 9000]])));
    cluster.produce("in", look(5000));
    cluster.wait("f");
    let diff = cluster.json("function diff f");
    assert_eq!((&diff["same"], &diff["examples"]), (&json!(90), &json!([])));

    let before = cluster.lines("state scan f --prefix k07");
    cluster.run("function promote f");
    assert_eq!(cluster.lines("state scan f --prefix k07"), before);
    cluster.produce("in", [steps("last", 9000, json!([]))]);
    cluster.wait("f");
    assert_eq!(emitted(&cluster, "out").iter().filter(|output| output["timer"] == "u").count(), 30);
}

#[test]
fn a_shadow_that_spins_holds_up_nothing_and_one_that_cannot_read_the_state_is_refused() {
    let cluster = Cluster::start();
    ["in", "out"].iter().for_each(|topic| drop(cluster.run(&format!("topic create {topic} --partitions 1"))));
    cluster.deploy("f", "misbehave", "--input in --output out --set obey=false --max-record-time 60s");
    cluster.run("function shadow f --set obey=true");
    for _ in 0..3 {
        cluster.run(r#"decide in --function f --value {"do":"loop"} --deadline 20s"#);
    }
    cluster.run("function shadow f --drop");
    assert_eq!(cluster.stored("out"), 3);

    cluster.run("topic create steps --partitions 1");
    cluster.deploy("g", "conformance", "--input steps --output out --output side=out");
    cluster.produce("steps", [steps("k", 1, json!([["add", 1]]))]);
    cluster.wait("g");
    cluster.copy_guest("misbehave");
    cluster.fails("function shadow g misbehave.wasm", &["state of version 2"]);
}

#[test]
fn a_shadow_that_has_stopped_is_not_promoted() {
    let cluster = scripted("");
    cluster.run("function shadow f --max-state 1KiB");
    cluster.produce("in", [steps("k", 1, json!([["fill", "m", 100]]))]);
    cluster.wait("f");
    cluster.fails("function promote f --force", &["has stopped", "outgrown"]);
    assert_eq!(cluster.json("function describe f")["version"], 1);
}

#[test]
fn a_timer_that_waits_behind_a_retry_fires_once_across_a_promotion() {
    let cluster = scripted("--lateness 0s --hold key --backoff 1h");
    cluster.run("function shadow f");
    let timer = json!(["wall", r#"[["add",1],["total"]]"#, 0]);
    cluster.produce("in", [steps("k", 1, json!([timer])), steps("k", 2, json!([["retry", 1]]))]);
    cluster.produce("in", [steps("other", 3, json!([["wall", "witness", 1]]))]);
    eventually("time has passed it", || emitted(&cluster, "out").contains(&json!({"timer": "witness"})));
    assert_eq!(cluster.json("function diff f")["examples"], json!([]));
    // A new version ends the backoff.
    cluster.run("function promote f");
    cluster.wait("f");
    assert_eq!(Vec::from_iter(emitted(&cluster, "out").into_iter().filter(Value::is_number)), [1]);
}
