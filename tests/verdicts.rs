//! `decide`, and tracing an output with `explain`.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

use cauce_client::{Decider, Reason, Record};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{
    cluster::{Cluster, eventually},
    script::{emitted, scripted, steps},
};

const ADD: &str = r#"[["add",1],["total"]]"#;

fn decide(steps: &str, options: &str) -> String {
    format!("decide in --function f --key k --value {steps} {options}").trim_end().to_owned()
}

/// What `--json` says of a call that has failed.
fn refusal(cluster: &Cluster, line: &str) -> Value {
    let output = cluster.command(&format!("{line} --json")).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn rewind(cluster: &Cluster) {
    cluster.run("function pause f");
    cluster.run("group reset f --to earliest --keep-state");
    cluster.run("function resume f");
}

async fn count(decider: &Decider, id: u64) -> u64 {
    loop {
        match decider.decide_once(id.to_string(), Record::new(r#"{"n": 1}"#).with_key("card")).await {
            Ok(verdict) => {
                let [output] = &verdict.outputs[..] else { panic!("{verdict:?}") };
                let value: Value = serde_json::from_slice(output.record.as_ref().unwrap().value()).unwrap();
                return value["count"].as_u64().unwrap();
            }
            Err(error) => assert!(error.is_transient() || error.reason() == Reason::TimedOut, "{error}"),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_calls_on_one_card_with_retries_and_kills_get_each_count_once() {
    let mut cluster = Cluster::start();
    cluster.run("topic create in --partitions 1");
    cluster.create(&["out"]);
    cluster.deploy("f", "running-total", "--input in --output out --set field=n");
    let decider = cluster.client().await.decider("in", "f").await.unwrap();
    let (ids, stop, mut callers) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)), JoinSet::new());
    // The shortest deadline often passes before the event is stored, or before its verdict.
    for deadline_ms in [3, 20, 200, 5000, 5000, 5000] {
        let (hasty, patient) = (decider.clone().deadline(Duration::from_millis(deadline_ms)), decider.clone());
        let (ids, stop, mut counts) = (ids.clone(), stop.clone(), Vec::new());
        callers.spawn(async move {
            while !stop.load(Ordering::Relaxed) && counts.len() < 100_000 {
                let id = ids.fetch_add(1, Ordering::Relaxed);
                let first = hasty.decide_once(id.to_string(), Record::new(r#"{"n": 1}"#).with_key("card")).await;
                counts.push((id, count(&patient, id).await));
                let again = patient.decide_once(id.to_string(), Record::new("other").with_key("card")).await;
                assert!(first.ok().zip(again.ok()).is_none_or(|(first, again)| first.outputs == again.outputs));
            }
            counts
        });
    }
    for _ in 0..3 {
        let before = ids.load(Ordering::Relaxed);
        eventually("calls are answered", || ids.load(Ordering::Relaxed) > before + 100);
        cluster.kill(&[cluster.partitions("in", "leader")[0] as u32]);
        let before = ids.load(Ordering::Relaxed);
        eventually("they are answered again", || ids.load(Ordering::Relaxed) > before + 50);
        cluster.up();
    }
    stop.store(true, Ordering::Relaxed);
    let mut counts = callers.join_all().await.concat();
    counts.sort_by_key(|&(_, count)| count);
    assert!(counts.iter().map(|&(_, count)| count).eq(1..=ids.load(Ordering::Relaxed)));

    cluster.kill(&[1, 2, 3]);
    cluster.up();
    for &(id, wanted) in counts.iter().step_by(50) {
        assert_eq!(count(&decider, id).await, wanted);
    }
    cluster.wait("f");
    assert_eq!([cluster.stored("in"), cluster.stored("out")], [counts.len() as u64; 2]);
}

#[test]
fn a_verdict_shares_the_streams_state_and_stands_for_the_window_of_its_id() {
    let cluster = scripted("--backoff 10ms");
    cluster.produce("in", [steps("k", 1, json!([["add", 10]]))]);
    let first = cluster.json(&decide(r#"[["add",1],["total"],["side",7]]"#, "--id a"));
    let outputs = first["outputs"].as_array().unwrap().iter().map(|it| json!([it["topic"], it["key"], it["value"]]));
    assert_eq!(Value::from_iter(outputs), json!([["out", "k", "11"], ["side", "k", "7"]]));
    assert_eq!((&first["offset"], &first["duplicate"]), (&json!(1), &json!(false)));
    assert_eq!(cluster.json(&decide("[]", ""))["outputs"], json!([]));
    assert_eq!(cluster.json(&decide(r#"[["retry",2],["total"]]"#, ""))["outputs"][0]["value"], "11");

    let event = json!({"topic": "in", "key": "k", "value": {"base64": "W10="}, "id": "a"});
    let again = cluster.rest("POST functions/f/decide", event, 200);
    assert_eq!((&again["outputs"][0]["value"], &again["duplicate"]), (&json!("11"), &json!(true)));
    cluster.rest("POST functions/f/decide", json!({"topic": "in", "value": "?"}), 422);
    cluster.rest("POST functions/f/decide", json!({"topic": "in", "value": "[]", "deadline": 0}), 400);
    rewind(&cluster);
    cluster.wait("f");
    assert_eq!(emitted(&cluster, "out"), [11, 11, 22, 22]);
    assert_eq!(cluster.json(&decide("[]", "--id a"))["outputs"], first["outputs"]);

    cluster.produce("in", [json!({"id": "plain", "key": "k", "value": "[]"})]);
    cluster.fails(&decide("[]", "--id plain"), &["was not asked"]);
    cluster.run("topic alter in --id-window 1ms");
    assert_eq!(cluster.json(&decide(ADD, "--id a"))["outputs"][0]["value"], "23");
}

#[test]
fn a_verdict_is_repeated_while_a_rewind_has_yet_to_reach_its_event() {
    let cluster = scripted("--backoff 1ms");
    cluster.produce("in", [steps("k", 1, json!([["retry", 1]]))]);
    let first = cluster.json(&decide(ADD, "--id a"));
    cluster.run("function deploy f --backoff 1h");
    rewind(&cluster);
    assert_eq!(cluster.json(&decide(ADD, "--id a"))["outputs"], first["outputs"]);
    assert_eq!(emitted(&cluster, "out"), [1]);
}

/// It takes a minute, which is the least that a verdict is kept for.
#[test]
fn verdicts_expire_for_good_and_an_event_that_is_held_for_longer_still_gets_its_own() {
    let (cluster, emit) = (scripted(""), r#"[["side",7]]"#);
    let state_bytes = |name| cluster.group(name)["tasks"][0]["state_bytes"].as_u64().unwrap();
    cluster.run("topic alter in --id-window 1s");
    cluster.run("topic create other --partitions 1 --id-window 1s");
    cluster.deploy("g", "conformance", "--input other --output out --output side=out --hold key --backoff 1h");
    cluster.fails(r#"decide other --function g --key held --value [["retry",1]]"#, &["is lagging"]);
    cluster.run("decide other --function g --key free --value []");
    ["", "--id a"].into_iter().for_each(|options| drop(cluster.run(&decide(emit, options))));
    assert!(state_bytes("f") > 0 && state_bytes("g") > 0);
    eventually("they have expired", || {
        thread::sleep(Duration::from_secs(1));
        ["f", "g"].map(state_bytes) == [0, 0]
    });

    rewind(&cluster);
    cluster.wait("f");
    assert_eq!((cluster.stored("side"), state_bytes("f")), (4, 0));
    assert_eq!(cluster.json(&decide(emit, "--id a"))["outputs"][0]["value"], "7");
    cluster.run("function deploy g --backoff 1ms");
    cluster.wait("g");
    assert!(state_bytes("g") > 0);
}

#[test]
fn a_function_with_too_long_a_backlog_says_so_before_the_deadline() {
    let cluster = Cluster::start();
    ["in", "out"].iter().for_each(|topic| drop(cluster.run(&format!("topic create {topic} --partitions 1"))));
    cluster.deploy("f", "misbehave", "--input in --output out --max-record-time 50ms --backoff 1ms");
    // Each spins until its limit once, so on any machine they take over four minutes.
    cluster.produce("in", (0..5000).map(|_| json!({"key": "k", "value": r#"{"do": "loop", "times": 1}"#})));
    let said = refusal(&cluster, &decide("1", "--deadline 1m"));
    assert!(said["stored"] == true && said["error"].to_string().contains("records come first"), "{said}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_outputs_of_verdicts_reach_their_topic_in_order_among_others_and_with_nothing_after_them() {
    let cluster = scripted("");
    let (client, event) = (cluster.client().await, || Record::new(ADD).with_key("k"));
    let (decider, producer) =
        (client.decider("in", "f").await.unwrap(), client.producer("in", Default::default()).await.unwrap());
    for number in 0..100 {
        match number % 7 {
            3 => drop(producer.send(event()).await.unwrap().await.unwrap()),
            _ => assert_eq!(decider.decide(event()).await.unwrap().outputs.len(), 1),
        }
    }
    cluster.wait("f");
    assert_eq!(emitted(&cluster, "out"), Vec::from_iter(1..=100));
}

#[test]
fn without_a_verdict_the_call_says_why_and_whether_the_event_is_stored() {
    let cluster = scripted("--backoff 1h");
    let said = |steps, options| {
        let refusal = refusal(&cluster, &decide(steps, options));
        (refusal["reason"].as_str().unwrap().to_owned(), refusal["stored"].clone(), refusal["error"].to_string())
    };
    let rejected = said(r#"[["reject"]]"#, "--id r");
    assert_eq!((&*rejected.0, &rejected.1), ("REJECTED", &json!(true)));
    assert!(rejected.2.contains(cluster.letters("f", &["/error"])[0][0].as_str().unwrap()), "{rejected:?}");
    assert_eq!((said("[]", "--id r"), cluster.stored("in")), (rejected, 1));

    // Neither waits for its deadline, or it would say so.
    for (steps, options) in [(r#"[["retry",1],["add",5]]"#, "--deadline 1m"), (ADD, "--deadline 1m --id behind")] {
        let (reason, stored, error) = said(steps, options);
        assert!(reason == "TIMED_OUT" && stored == true && error.contains("is lagging"), "{error}");
    }
    cluster.run("function pause f");
    let (reason, stored, _) = said(ADD, "--deadline 1m");
    assert_eq!((&*reason, stored, cluster.stored("in")), ("PAUSED", json!(false), 3));
    cluster.run("function deploy f --backoff 1ms");
    cluster.run("function resume f");
    assert_eq!(cluster.json(&decide(ADD, "--id behind"))["outputs"][0]["value"], "6");

    cluster.fails("decide out --function f --value 1", &["does not read topic out"]);
    cluster.run("function deploy f --order event-time");
    cluster.fails(&decide(ADD, ""), &["event-time order"]);
    assert_eq!(cluster.stored("in"), 3);

    cluster.create(&["slow"]);
    cluster.deploy("g", "misbehave", "--input slow --output out --max-record-time 20s");
    let late = refusal(&cluster, r#"decide slow --function g --value {"do":"loop"} --deadline 2s"#);
    assert!(late["stored"] == true && late["error"].to_string().contains("by the deadline"), "{late}");

    let unsent = refusal(&cluster, "decide nowhere --function f --value 1");
    assert_eq!((&unsent["reason"], &unsent["stored"]), (&json!("NOT_FOUND"), &json!(false)));
    cluster.kill(&[1, 2, 3]);
    let unsent = refusal(&cluster, &decide(ADD, "--deadline 80ms"));
    assert_eq!((&unsent["reason"], &unsent["stored"]), (&json!("UNAVAILABLE"), &json!(false)));
}

#[test]
fn an_output_leads_to_its_input_and_deployment_for_good_and_no_other_record_passes_for_one() {
    let cluster = scripted("--lineage --lateness 0s --set label=first");
    cluster.produce("in", [steps("k", 1, json!([])), steps("k", 2, json!([["label"], ["timer", "t", 3]]))]);
    cluster.produce("in", [steps("other", 9, json!([]))]);
    cluster.wait("f");
    let (explain, deployed) =
        (|offset| format!("explain out --partition 0 --offset {offset}"), cluster.json("function describe f"));
    let headers = cluster.consume("out")[0]["headers"].clone();
    cluster.produce("out", [json!({"value": "forged", "headers": headers})]);
    (0..11).for_each(|n| drop(cluster.run(&format!("function deploy f --set label={n}"))));
    cluster.run("function deploy f --lineage=false");
    cluster.run(&decide(ADD, ""));
    cluster.wait("f");
    cluster.run("function delete f --force");

    let found = cluster.json(&explain(0));
    assert_eq!((&found["input"]["topic"], &found["input"]["record"]), (&json!("in"), &cluster.consume("in")[1]));
    for field in ["version", "module_sha256", "settings", "deployed_at", "owner"] {
        assert_eq!(found["function"][field], deployed[field]);
    }
    assert!(cluster.run(&explain(0)).contains("label=first") && cluster.run(&explain(1)).contains("a timer"));
    [2, 3].into_iter().for_each(|offset| cluster.fails(&explain(offset), &["--lineage"]));
    cluster.fails(&explain(4), &["no record"]);
    cluster.run("topic delete in --force");
    assert!(cluster.run(&explain(0)).contains("no longer kept"));
}
