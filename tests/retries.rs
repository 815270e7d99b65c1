//! Records that fail in a function, and what waits for them.

use serde_json::{Value, json};

use crate::cluster::{Cluster, eventually, texts};

/// No attempt follows by itself, so the test brings each about by deploying.
const BY_HAND: &str = "--backoff 1h";

fn misbehaving(partitions: u32, options: &str) -> Cluster {
    let cluster = Cluster::start();
    for topic in ["in", "out"] {
        cluster.run(&format!("topic create {topic} --partitions {partitions}"));
    }
    cluster.deploy("f", "misbehave", &format!("--input in --output out {options}"));
    cluster
}

fn await_stuck(cluster: &Cluster, why: &str) -> Value {
    let task = || cluster.group("f")["partitions"][0].clone();
    eventually(why, || {
        task()["stuck"].as_str().is_some_and(|stuck| stuck.contains(why)) && task()["undelivered_batches"] == 0
    });
    task()
}

#[test]
fn each_kind_of_failure_has_its_attempts_leaves_no_output_and_says_why() {
    let cluster = misbehaving(1, "--max-record-time 300ms --max-memory 16MiB --max-attempts 2 --backoff 1ms");
    let misdeeds = [
        ("reject", 1, "told to reject"),
        ("retry", 2, "told to retry"),
        ("panic", 2, "told to panic"),
        ("loop", 2, "processor time"),
        ("grow", 2, "bytes of memory"),
        ("recurse", 2, "stack"),
        ("flood", 2, "used more than"),
    ];
    let passing =
        misdeeds.map(|(misdeed, ..)| json!({"do": misdeed, "times": u8::from(misdeed != "reject")}).to_string());
    let failing = misdeeds.map(|(misdeed, ..)| json!({"do": misdeed}).to_string());
    cluster.produce("in", texts(0, failing.iter().zip(&passing).flat_map(|(bad, good)| [bad, good])));
    cluster.wait("f");
    assert_eq!(cluster.values("out"), passing);
    let letters = cluster.lines("dlq list f");
    assert_eq!(letters.len(), misdeeds.len());
    for (letter, (_, attempts, why)) in letters.iter().zip(misdeeds) {
        assert!(letter["attempts"] == attempts && letter["error"].as_str().unwrap().contains(why), "{letter}");
    }
}

#[test]
fn the_count_of_attempts_survives_a_failover_at_each_one() {
    let mut cluster = misbehaving(1, &format!("--max-attempts 4 {BY_HAND}"));
    cluster.produce("in", texts(0, [r#"{"do": "retry"}"#, "after"]));
    for attempt in 1..4 {
        let why = format!("retrying offset 0 after attempt {attempt} of 4");
        cluster.kill(&[await_stuck(&cluster, &why)["broker"].as_u64().unwrap() as u32]);
        assert_eq!(await_stuck(&cluster, &why)["lag"], 2);
        cluster.run("function deploy f");
        cluster.up();
    }
    cluster.wait("f");
    assert_eq!(cluster.letters("f", &["/id", "/attempts"]), json!([["0:0", 4]]));
    assert_eq!((cluster.stored("__dlq.f"), cluster.values("out")), (1, vec!["after".to_owned()]));
}

#[test]
fn a_record_in_backoff_holds_up_its_own_partition_and_no_other() {
    let cluster = misbehaving(12, BY_HAND);
    let stuck = (0..11).flat_map(|partition| texts(partition, [r#"{"do": "retry", "times": 1}"#, "behind"]));
    cluster.produce("in", stuck);
    let task = await_stuck(&cluster, "retrying offset 0");
    assert!(task["offset"] == 0 && task["lag"] == 2 && task["lag_ms"].as_u64() > Some(0), "{task}");
    cluster.produce("in", texts(11, ["free"]));
    eventually("the other partition goes on", || cluster.values("out") == ["free"]);
    cluster.fails("group wait f --timeout 1s", &["22 records are still to be processed", "retrying offset 0"]);

    cluster.run("group reset f --partition 0 --to 1");
    eventually("the record is skipped", || cluster.values("out") == ["behind", "free"]);
    let group = cluster.group("f");
    assert_eq!(json!([group["skipped"], group["lag"]]), json!([1, 20]), "the others still wait out their backoff");
}

#[test]
fn holding_a_key_keeps_its_order_and_lets_other_keys_pass_within_the_bound() {
    let mut cluster = misbehaving(1, &format!("--hold key --max-held 3 {BY_HAND}"));
    let stumble = r#"{"do": "retry", "times": 1}"#;
    let sent = [("a", stumble), ("b", "b1"), ("a", "a2"), ("b", "b2"), ("a", "a3"), ("b", "b3"), ("a", "a4")];
    cluster.produce("in", sent.map(|(key, value)| json!({"key": key, "value": value})));
    eventually("the bound is reached", || await_stuck(&cluster, "retrying offset 0")["held"] == 3);
    cluster.kill(&[1, 2, 3]);
    cluster.up();
    assert_eq!(
        (await_stuck(&cluster, "retrying offset 0")["lag"].clone(), cluster.values("out")),
        (json!(5), vec!["b1".into(), "b2".into()])
    );

    cluster.run("function deploy f");
    cluster.wait("f");
    let of_key = |key| {
        Vec::from_iter(
            cluster
                .consume("out")
                .into_iter()
                .filter(|record| record["key"] == key)
                .map(|record| record["value"].clone()),
        )
    };
    assert_eq!(
        (of_key("a"), of_key("b")),
        ([stumble, "a2", "a3", "a4"].map(Value::from).into(), ["b1", "b2", "b3"].map(Value::from).into())
    );
}

#[test]
fn a_run_of_dead_letters_pauses_the_whole_function_until_a_fix_is_deployed() {
    let cluster = misbehaving(2, "--max-attempts 1");
    let reject = r#"{"do": "reject"}"#;
    cluster.produce("in", texts(0, [vec![reject; 99], vec!["fine"], vec![reject; 130]].concat()));
    cluster.fails("group wait f", &["100 records in a row of in partition 0", "told to reject"]);
    eventually("it has spread", || cluster.group("f")["partitions"][1]["paused"].is_string());
    let group = cluster.group("f");
    assert_eq!(json!([group["state"], group["dead_letters"], group["lag"]]), json!(["paused", 199, 30]));

    cluster.run("function deploy f --set obey=false");
    cluster.wait("f");
    assert_eq!(cluster.json("dlq replay f --all")["count"], 199);
    cluster.wait("f");
    assert_eq!((cluster.stored("out"), cluster.group("f")["dead_letters"].clone()), (230, json!(0)));
}

#[test]
fn an_outbox_that_cannot_be_delivered_stops_the_input_and_is_given_as_the_reason() {
    let mut cluster = Cluster::start();
    cluster.run("topic create in --partitions 1");
    cluster.run("topic create out --partitions 1 --replicas 1");
    cluster.deploy("f", "misbehave", "--input in --output out");
    cluster.kill(&[cluster.partitions("out", "leader")[0] as u32]);
    cluster.produce("in", texts(0, vec!["x".repeat(1_000_000); 24]));
    eventually("it is said", || cluster.run("group describe f").contains("outbox full"));
    assert!(cluster.group("f")["lag"].as_u64() > Some(8));
    cluster.up();
    cluster.wait("f");
    assert_eq!(cluster.stored("out"), 24);
}

#[test]
fn outputs_far_larger_than_a_batch_are_all_delivered() {
    let cluster = misbehaving(1, "--max-attempts 1");
    let records = texts(0, (0..20_000).map(|number| format!("{number:01000}")));
    cluster.write("records.jsonl", records.iter().map(|record| format!("{record}\n")).collect::<String>());
    cluster.run("produce in --records records.jsonl --compression zstd");
    cluster.wait("f");
    assert!(cluster.values("out").iter().map(|value| value.parse::<u32>().unwrap()).eq(0..20_000));
}

#[test]
fn an_output_that_no_topic_could_take_rejects_its_input() {
    let cluster = Cluster::start();
    cluster.create(&["in", "out"]);
    cluster.deploy("f", "rekey", "--input in --output out --set field=k");
    cluster.produce("in", texts(0, [json!({"k": "x".repeat(600_000)}), json!({"k": "small"})]));
    cluster.wait("f");
    assert_eq!((cluster.letters("f", &["/id", "/attempts"]), cluster.stored("out")), (json!([["0:0", 1]]), 1));
    assert!(cluster.run("dlq summary f").contains("cannot be stored"));
}
