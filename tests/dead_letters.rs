//! Looking at dead letters, and resolving them.

use cauce_record::limits::RECORD_BYTES_MAX;
use serde_json::{Value, json};

use crate::cluster::{Cluster, eventually, texts};

fn totalling() -> Cluster {
    let cluster = Cluster::start();
    cluster.create(&["in", "out"]);
    cluster.deploy("f", "running-total", "--input in --output out --set field=n --max-dead-letter-run 0");
    cluster
}

fn ids(cluster: &Cluster, filter: &str) -> Vec<String> {
    cluster
        .lines(&format!("dlq list f {filter}"))
        .iter()
        .map(|letter| letter["id"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_dead_letter_is_its_record_exactly_in_the_list_the_topic_and_an_export() {
    let cluster = totalling();
    let binary = json!({"base64": "/wD+"});
    let headers = json!([["h", "1"], ["h", null], ["h", ""], ["cauce.dlq.error", "mine"], ["b", binary]]);
    let awkward = [Value::Null, json!(""), json!("null"), binary, json!(r#"{"id": 18446744073709551615}"#)];
    let record = |(time, text): (i64, &Value)| json!({"partition": 2, "key": text, "value": text, "headers": headers, "timestamp": time});
    cluster.produce("in", (1000..).zip(&awkward).map(record).chain(texts(2, [r#"{"n": 1}"#])));
    cluster.wait("f");
    assert_eq!(cluster.stored("out"), 1, "bad bytes stop nothing");

    let originals = &cluster.consume("in")[..awkward.len()];
    assert_eq!(
        cluster.letters("f", &["/record", "/topic", "/attempts", "/version"]),
        Value::from_iter(originals.iter().map(|record| json!([record, "in", 1, 1])))
    );
    for (copy, original) in cluster.consume("__dlq.f").iter().zip(originals) {
        assert!(["key", "value", "timestamp"].iter().all(|field| copy[field] == original[field]), "{copy}");
        let (own, added) = copy["headers"].as_array().unwrap().split_at(5);
        assert!(
            json!(own) == headers && added.contains(&json!(["cauce.dlq.offset", original["offset"].to_string()])),
            "{copy}"
        );
    }
    cluster.create(&["again"]);
    cluster.run("dlq export f --out letters.jsonl");
    cluster.run("produce again --records letters.jsonl");
    assert_eq!(cluster.consume("again"), originals);
    assert!(cluster.run("dlq show f 2:4").contains("18446744073709551615"));
}

#[test]
fn the_largest_record_becomes_a_dead_letter_and_failed_replays_neither_copy_nor_grow_it() {
    let cluster = totalling();
    cluster.produce("in", texts(0, ["x".repeat(RECORD_BYTES_MAX)]));
    for _ in 0..3 {
        cluster.wait("f");
        assert_eq!(cluster.json("dlq replay f --all")["count"], 1);
    }
    cluster.wait("f");
    assert_eq!(cluster.letters("f", &["/record", "/replays_failed"]), json!([[cluster.consume("in")[0], 3]]));
    assert_eq!(cluster.values("__dlq.f"), cluster.values("in"));
}

#[test]
fn a_replay_reaches_its_own_group_alone_once_and_in_order_whatever_has_expired() {
    let mut cluster = totalling();
    cluster.create(&["other"]);
    cluster.deploy("g", "misbehave", "--input in --output other");
    cluster.produce("in", texts(0, (1..=3000).map(|m| json!({"m": m}))));
    for group in ["f", "g"] {
        cluster.wait(group);
    }
    cluster.run("topic alter in --retention 1ms --force");
    cluster.run("topic alter __dlq.f --retention 1ms --force");
    eventually("the records have expired", || {
        cluster.consume("in").is_empty() && cluster.consume("__dlq.f").is_empty()
    });

    cluster.run("function pause f");
    cluster.run("function deploy f --set field=m");
    assert_eq!([(); 2].map(|()| cluster.json("dlq replay f --all")["count"].clone()), [3000, 3000]);
    cluster.kill(&[1, 2, 3]);
    cluster.up();
    cluster.run("function resume f");
    for group in ["f", "g"] {
        cluster.wait(group);
    }
    assert!(
        cluster
            .values("out")
            .into_iter()
            .eq((1..=3000).map(|n| json!({"count": n, "total": n * (n + 1) / 2}).to_string()))
    );
    assert_eq!([cluster.stored("in"), cluster.stored("other")], [3000, 3000]);
    let group = cluster.group("f");
    assert_eq!(
        json!([group["dead_letters"], group["dead_letters_replayed"], cluster.json("dlq replay f --all")["count"]]),
        json!([0, 3000, 0])
    );
}

#[test]
fn filters_choose_what_is_listed_summed_up_replayed_and_discarded() {
    let cluster = totalling();
    let record = |partition, key, value| json!({"partition": partition, "key": key, "value": value});
    cluster.produce(
        "in",
        [
            record(0, "ann", "{"),
            record(0, "bob", r#"{"m": 1}"#),
            record(1, "ann", "{  "),
            record(1, "cy", r#"{"m": 2}"#),
        ],
    );
    cluster.wait("f");
    cluster.run("function deploy f --set field=z");
    cluster.produce("in", [record(1, "di", "{}")]);
    cluster.wait("f");
    for (filter, wanted) in [
        ("--key ann", &["0:0", "1:0"][..]),
        ("--error missing --partition 1", &["1:1", "1:2"]),
        ("--offsets 1..", &["0:1", "1:1", "1:2"]),
        ("--id 0:1", &["0:1"]),
        ("--function-version 2", &["1:2"]),
        ("--since 1h --limit 1", &["0:0"]),
        ("--until 1h", &[]),
        ("--partition 99", &[]),
    ] {
        assert_eq!(ids(&cluster, filter), wanted, "{filter}");
    }
    let causes = cluster.json("dlq summary f")["causes"].clone();
    assert!(causes.as_array().unwrap().iter().map(|cause| cause["count"].as_u64().unwrap()).eq([2, 2, 1]), "{causes}");

    for line in [
        "dlq replay f",
        "dlq replay f --all --key ann",
        "dlq discard f --all",
        "dlq discard f --reason why",
        "dlq list f --offsets 5..1",
    ] {
        assert_eq!(cluster.command(line).output().unwrap().status.code(), Some(2), "{line}");
    }
    assert_eq!(cluster.json("dlq discard f --key ann --reason test-cards")["count"], 2);
    cluster.run("function deploy f --set field=m");
    cluster.run("dlq replay f --key bob");
    cluster.wait("f");
    assert_eq!(ids(&cluster, "--topic in"), ["1:1", "1:2"]);
    let discard = &cluster.json("dlq summary f")["discards"][0];
    assert_eq!(
        json!([discard["count"], discard["reason"], cluster.group("f")["dead_letters_discarded"]]),
        json!([2, "test-cards", 2])
    );
    cluster.fails("dlq show f 0:0", &["no unresolved dead letter"]);
}

#[test]
fn discarding_a_replay_that_is_in_backoff_frees_its_partition() {
    let cluster = Cluster::start();
    cluster.create(&["in", "out"]);
    cluster.deploy("f", "misbehave", "--input in --output out --max-attempts 1");
    cluster.produce("in", texts(0, [r#"{"do": "retry"}"#]));
    cluster.wait("f");
    cluster.run("function deploy f --max-attempts 2 --backoff 1h");
    cluster.run("dlq replay f --all");
    eventually("it waits", || cluster.run("group describe f").contains("retrying the replay of offset 0"));
    cluster.produce("in", texts(0, ["next"]));
    cluster.run("dlq discard f --all --reason hopeless");
    cluster.wait("f");
    assert_eq!(cluster.values("out"), ["next"]);
}

#[test]
fn dead_letters_can_be_watched_but_never_written_or_led_back_to_their_source() {
    let cluster = totalling();
    cluster.copy_guest("misbehave");
    cluster.write("one.jsonl", "{}");
    for (line, wanted) in [
        ("function deploy g misbehave.wasm --input __dlq.f --output in", "come back to its input"),
        ("function deploy g misbehave.wasm --input out --output __dlq.f", "only the brokers write"),
        ("produce __dlq.f --records one.jsonl", "only the brokers write"),
        ("topic delete __dlq.f --force", "goes only with it"),
        ("topic alter __dlq.f --compact", "keeps every record"),
    ] {
        cluster.fails(line, &[wanted]);
    }
    cluster.create(&["alerts"]);
    cluster.deploy("g", "misbehave", "--input __dlq.f --output alerts");
    cluster.produce("in", texts(0, ["bad"]));
    for group in ["f", "g"] {
        cluster.wait(group);
    }
    assert_eq!(cluster.values("alerts"), ["bad"]);

    let long = "n".repeat(249);
    cluster.deploy(&long, "misbehave", "--input out");
    assert!(cluster.group(&long)["dead_letter_topic"].as_str().unwrap().len() <= 249);
    for name in ["g", "f", &long] {
        cluster.run(&format!("function delete {name} --force"));
    }
    assert_eq!(cluster.lines("topic list --all").len(), 3);
}
