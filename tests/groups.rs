//! Consumer groups and resets, through the command line.

use std::io::{BufRead, BufReader};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::cluster::{Cluster, KillOnDrop, eventually, texts};

fn values(cluster: &Cluster, line: &str) -> Vec<String> {
    cluster.lines(line).iter().map(|record| record["value"].as_str().unwrap().to_owned()).collect()
}

fn field(group: &Value, list: &str, name: &str) -> Vec<Value> {
    group[list].as_array().unwrap().iter().map(|item| item[name].clone()).collect()
}

#[test]
fn a_group_resumes_after_its_client_and_every_broker_and_shows_its_lag_with_no_member() {
    let mut cluster = Cluster::start();
    cluster.create(&["t"]);
    cluster.produce("t", texts(3, 0..5));
    assert_eq!(values(&cluster, "consume t --group g --count 2"), ["0", "1"]);
    cluster.kill(&[1, 2, 3]);
    cluster.up();
    let group = cluster.group("g");
    assert_eq!(
        json!([group["state"], group["lag"], group["partitions"][3]["stuck"]]),
        json!(["empty", 3, "no member is reading it"])
    );
    assert!(group["lag_ms"].as_u64() > Some(0));
    let listed = cluster.run("group list");
    let column = listed.lines().map(|line| line.split_whitespace().nth(5).unwrap());
    assert!(matches!(Vec::from_iter(column)[..], ["LAG_MS", lag] if lag.parse::<u64>().is_ok()), "{listed}");
    assert_eq!(values(&cluster, "consume t --group g --until-end --from latest"), ["2", "3", "4"]);
    assert_eq!(values(&cluster, "consume t --group g --until-end"), [""; 0]);
    assert_eq!(values(&cluster, "consume t --group other --until-end").len(), 5);
    cluster.wait("g");
    cluster.verify();
}

#[test]
fn latest_is_fixed_when_the_group_is_created() {
    let mut cluster = Cluster::start();
    cluster.create(&["t", "out"]);
    cluster.produce("t", texts(0, ["before"]));
    cluster.run("group create g --topic t --from latest");
    cluster.run("group create q --topic t --from latest --queue");
    cluster.deploy("f", "misbehave", "--input t --output out --from latest");
    cluster.run("function pause f");
    cluster.produce("t", texts(0, ["after"]));
    cluster.kill(&[1, 2, 3]);
    cluster.up();
    cluster.run("function resume f");
    cluster.wait("f");
    for line in ["consume t --group g --from latest", "consume t --group q --queue --from latest", "consume out"] {
        assert_eq!(values(&cluster, &format!("{line} --until-end")), ["after"], "{line}");
    }
}

#[test]
fn a_member_that_is_killed_is_waited_for_and_its_partitions_taken_over() {
    let cluster = Cluster::start();
    cluster.create(&["t"]);
    let mut doomed = KillOnDrop(cluster.spawn("consume t --group g --session 3s --json"));
    cluster.produce("t", texts(0, ["first"]));
    assert!(BufReader::new(doomed.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap().contains("first"));
    cluster.wait("g");
    drop(doomed);
    cluster.produce("t", (0..6).flat_map(|partition| texts(partition, ["later"])));
    assert_eq!(values(&cluster, "consume t --group g --until-end"), ["later"; 6]);
}

#[test]
fn spare_members_idle_and_one_that_is_interrupted_leaves_at_once() {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 2");
    cluster.run("group create g --topic t");
    let mut members = Vec::new();
    for shares in [json!([2]), json!([1, 1]), json!([1, 1, 0])] {
        members.push(KillOnDrop(cluster.spawn("consume t --group g --session 1h")));
        eventually("they have their shares", || json!(field(&cluster.group("g"), "members", "partitions")) == shares);
    }
    let before = field(&cluster.group("g"), "partitions", "member");
    kill_process(Pid::from_child(&members[0].0), Signal::TERM).unwrap();
    assert!(members[0].0.wait().unwrap().success());
    let after = field(&cluster.group("g"), "partitions", "member");
    assert!(after[0].is_string() && !before.contains(&after[0]) && after[1] == before[1], "{before:?} {after:?}");
}

#[test]
fn offsets_go_with_their_topic_and_their_group_and_follow_new_partitions() {
    let cluster = Cluster::start();
    let read = || values(&cluster, "consume t --group g --until-end");
    for round in ["old", "new"] {
        cluster.run("topic create t --partitions 1");
        cluster.produce("t", texts(0, [round]));
        assert_eq!(read(), [round]);
        cluster.run("topic alter t --partitions 2 --move-keys");
        cluster.produce("t", texts(1, ["added"]));
        assert_eq!(read(), ["added"]);
        cluster.run(if round == "old" { "topic delete t --force" } else { "group delete g --force" });
    }
    assert_eq!(read().len(), 2);
    cluster.verify();
}

#[test]
fn a_group_that_retention_has_overtaken_goes_on_and_counts_what_it_missed() {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 1");
    cluster.run("group create g --topic t");
    cluster.run("group create q --topic t --queue");
    cluster.produce("t", texts(0, 0..7));
    cluster.run("topic alter t --retention 1ms --force");
    eventually("they have expired", || cluster.consume("t").is_empty());
    cluster.wait("g");
    cluster.run("topic alter t --retention 1d");
    cluster.produce("t", texts(0, ["kept"]));
    for (group, flag) in [("g", ""), ("q", " --queue")] {
        assert_eq!(cluster.group(group)["expired_unread"], 7);
        assert_eq!(values(&cluster, &format!("consume t --group {group} --until-end{flag}")), ["kept"]);
        assert_eq!(cluster.group(group)["expired_unread"], 7);
    }
}

#[test]
fn a_reset_goes_to_an_edge_an_offset_or_a_time_and_a_dry_run_changes_nothing() {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 1");
    cluster.produce("t", (0..5).map(|n| json!({"value": n.to_string(), "timestamp": 1_000_000 + 1000 * n})));
    for (group, flag) in [("g", ""), ("q", " --queue")] {
        let read = || values(&cluster, &format!("consume t --group {group} --until-end{flag}")).concat();
        assert_eq!(read(), "01234");
        let planned = cluster.json(&format!("group reset {group} --to 1 --dry-run"));
        assert_eq!(
            (&planned["partitions"], read().as_str()),
            (&json!([{"topic": "t", "partition": 0, "before": 5, "after": 1}]), "")
        );
        for (to, wanted) in [("earliest", "01234"), ("3", "34"), ("1970-01-01T00:16:41.5Z", "234")] {
            cluster.run(&format!("group reset {group} --to {to}"));
            assert_eq!(read(), wanted, "{to}");
        }
        for to in ["earliest", "latest"] {
            cluster.run(&format!("group reset {group} --to {to}"));
        }
        assert_eq!(read(), "");
        assert_eq!(cluster.group(group)["skipped"], 5);
        cluster.fails(&format!("group reset {group} --to 6"), &["beyond the end"]);
        cluster.fails(&format!("group reset {group} --to 0 --partition 1"), &["no such topic or partition"]);
    }
}

#[test]
fn resetting_a_function_demands_a_choice_of_state_and_supersedes_the_letters_that_it_reads_again() {
    let cluster = Cluster::start();
    for topic in ["in", "out"] {
        cluster.run(&format!("topic create {topic} --partitions 1"));
    }
    cluster.deploy("f", "running-total", "--input in --output out --set field=n");
    cluster.produce("in", texts(0, ["bad", r#"{"n": 1}"#, "bad", r#"{"n": 2}"#]));
    cluster.wait("f");
    cluster.fails("group reset f --to 1", &["--clear-state", "--keep-state"]);
    let planned = cluster.json("group reset f --to 1 --dry-run");
    assert_eq!(json!([planned["stateful"], planned["dead_letters_superseded"]]), json!([true, 1]));

    cluster.run("function pause f");
    cluster.run("group reset f --to 1 --keep-state");
    assert_eq!(
        (cluster.letters("f", &["/id"]), cluster.group("f")["dead_letters_superseded"].clone()),
        (json!([["0:0"]]), json!(1))
    );
    cluster.run("function resume f");
    cluster.wait("f");
    cluster.run("group reset f --to earliest --clear-state");
    cluster.wait("f");
    let totals =
        cluster.values("out").into_iter().map(|value| serde_json::from_str::<Value>(&value).unwrap()["total"].clone());
    assert_eq!(
        (Value::from_iter(totals), cluster.letters("f", &["/id"])),
        (json!([1, 3, 4, 6, 1, 3]), json!([["0:0"], ["0:2"]]))
    );
    cluster.verify();
}

#[test]
fn functions_and_groups_share_their_names_and_each_is_used_as_its_kind() {
    let cluster = Cluster::start();
    cluster.create(&["t", "u"]);
    cluster.deploy("f", "misbehave", "--input t");
    cluster.run("group create g --topic t");
    cluster.run("group create q --topic t --queue --max-attempts 2");
    for (line, wanted) in [
        ("consume t --group f", "f is a function"),
        ("consume t --group q", "q is a queue"),
        ("consume t --group g --queue", "g is a consumer group"),
        ("consume u --group q --queue", "a queue has only one"),
        ("consume __dlq.g --group g", "its own dead letters"),
        ("consume t --group h --from 5", "cauce group reset"),
        ("consume t --group h --session 1ms", "session in ms"),
        ("function deploy g misbehave.wasm --input t", "no function"),
        ("function deploy f --max-attempts 0", "attempts"),
        ("group create f --topic t", "exists already"),
        ("group create h/1 --topic t", "cannot name a group"),
        ("group create h --topic nope", "no topic named"),
        ("group alter g --max-attempts 3", "no queue"),
        ("group delete f --force", "cauce function delete"),
        ("group reset g --to 0 --clear-state", "no state"),
    ] {
        cluster.fails(line, &[wanted]);
    }
    assert_eq!(
        cluster.json("group alter q --backoff 1s..2s")["retries"],
        json!({"attempts_max": 2, "backoff_ms_min": 1000, "backoff_ms_max": 2000})
    );
    assert!(cluster.lines("group list").iter().map(|group| group["kind"].as_str().unwrap()).eq([
        "function",
        "consumers",
        "queue"
    ]));
}

#[test]
fn hot_keys_are_named_with_their_share_of_the_latest_records() {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 2");
    let key = |n: u32| {
        if n < 500 {
            json!("cooled")
        } else if !n.is_multiple_of(4) {
            json!({"base64": "/w=="})
        } else {
            json!(n.to_string())
        }
    };
    cluster.produce("t", (0..1500).map(|n| json!({"partition": 1, "key": key(n), "value": "v"})));
    let hot = cluster.lines("topic hot-keys t --top 2 --sample 1000");
    let essence = |key: &Value| json!([key["partition"], key["key"], key["records"], key["share"]]);
    assert_eq!(
        Value::from_iter(hot.iter().map(essence)),
        json!([[1, {"base64": "/w=="}, 750, 0.75], [1, "1000", 1, 0.001]])
    );
}
