//! Several inputs, several outputs, and lookup tables.

use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, eventually},
    script::emitted,
};

#[test]
fn a_backfill_joins_each_chargeback_with_its_payment_whichever_was_written_first() {
    let cluster = Cluster::start();
    cluster.create(&["paid", "disputed", "disputes", "unmatched"]);
    let record = |number: i64, delay: i64, value: Value| json!({"key": (number % 50).to_string(), "timestamp": number * 1000 + delay, "value": value.to_string()});
    let chargeback = |number| record(number, 1, json!({"payment": number.to_string(), "reason": "fraud"}));
    cluster.produce("disputed", (0..3010).step_by(7).map(chargeback));
    cluster
        .produce("paid", (0..3000).map(|number| record(number, 0, json!({"id": number.to_string(), "cents": number}))));

    cluster.copy_guest("chargebacks");
    let deploy =
        "function deploy join chargebacks.wasm --order event-time --idle 2s --output disputes --input payments=paid";
    cluster.fails(&format!("{deploy} --output unmatched --input disputed"), &[r#"needs the input "chargebacks""#]);
    cluster.fails(&format!("{deploy} --input chargebacks=disputed"), &[r#"needs the output "unmatched""#]);
    cluster.run(&format!("{deploy} --output unmatched --input chargebacks=disputed"));
    cluster.wait("join");

    let mut joined =
        Vec::from_iter(emitted(&cluster, "disputes").iter().map(|dispute| dispute["cents"].as_i64().unwrap()));
    joined.sort_unstable();
    assert!(joined.into_iter().eq((0..3000).step_by(7)));
    assert_eq!(emitted(&cluster, "unmatched"), [json!({"payment": "3003", "reason": "fraud"})]);
    assert_eq!(cluster.group("join")["partitions"].as_array().unwrap().len(), 12);

    cluster.produce("disputed", [json!({"key": "1", "value": "{"})]);
    cluster.wait("join");
    assert_eq!(cluster.letters("join", &["/topic"]), json!([["disputed"]]));
    cluster.fails("group reset join --to earliest --topic paid --clear-state", &["share its state"]);
    cluster.fails("topic alter disputed --partitions 7 --move-keys", &["as many partitions as its other inputs"]);
}

#[test]
fn inputs_and_tables_that_would_give_wrong_answers_are_refused() {
    let cluster = Cluster::start();
    cluster.create(&["a", "out"]);
    cluster.run("topic create b --partitions 5");
    cluster.copy_guest("misbehave");
    for (options, wanted) in [
        ("--input a --input b", "co-partitioned"),
        ("--input x=a --input y=a", "two inputs have the topic a"),
        ("--input a --output x=out --output x=b", "two outputs have the name x"),
        ("--input a --table b", "not compacted"),
        ("--input a --output out --output loop=a", "for ever"),
    ] {
        cluster.fails(&format!("function deploy f misbehave.wasm {options}"), &[wanted]);
    }
}

fn blocklist(table_options: &str) -> Cluster {
    let cluster = Cluster::start();
    cluster.create(&["payments", "accepted", "declined"]);
    cluster.run(&format!("topic create cards --partitions 2 --compact {table_options}"));
    cluster
}

const BLOCKLIST: &str = "--input payments --table blocked=cards --output accepted --output declined";

fn keys(cluster: &Cluster, topic: &str) -> Vec<String> {
    let mut keys =
        Vec::from_iter(cluster.consume(topic).iter().map(|record| record["key"].as_str().unwrap().to_owned()));
    keys.sort();
    keys
}

#[test]
fn a_table_is_loaded_before_the_first_record_and_then_follows_its_topic() {
    let mut cluster = blocklist("--replicas 3");
    let reason = "stolen ".repeat(30);
    cluster.produce("cards", (0..20_000).map(|card| json!({"key": card.to_string(), "value": reason})));
    cluster.produce("payments", ["19999", "20000"].map(|card| json!({"key": card, "value": "{}"})));
    cluster.deploy("f", "blocklist", BLOCKLIST);
    cluster.wait("f");
    assert_eq!([keys(&cluster, "declined"), keys(&cluster, "accepted")], [["19999"], ["20000"]]);
    cluster.fails("topic alter cards --partitions 6 --move-keys", &["function f has cards as a table"]);

    cluster.produce("cards", [json!({"key": "19999", "value": null}), json!({"key": "20000", "value": "lost"})]);
    cluster.verify();
    cluster.kill(&[1]);
    cluster.produce("payments", ["19999", "20000"].map(|card| json!({"key": card, "value": "{}"})));
    cluster.wait("f");
    assert_eq!([keys(&cluster, "declined"), keys(&cluster, "accepted")], [["19999", "20000"]; 2]);

    cluster.up();
    cluster.run("topic delete cards --force");
    cluster.fails("function resume f", &["cards", "naming a table"]);
}

#[test]
fn a_deletion_that_was_compacted_away_while_the_function_was_paused_still_counts() {
    let cluster = blocklist("--compaction-lag 0s --tombstone-retention 0s");
    cluster.produce("cards", [json!({"key": "ann", "value": "stolen"})]);
    cluster.produce("payments", [json!({"key": "ann", "value": "{}"})]);
    cluster.deploy("f", "blocklist", BLOCKLIST);
    cluster.wait("f");
    cluster.run("function pause f");
    cluster.produce("cards", [json!({"key": "ann", "value": null})]);
    eventually("the tombstone is gone", || cluster.consume("cards").is_empty());
    cluster.verify();

    cluster.produce("payments", [json!({"key": "ann", "value": "{}"})]);
    cluster.run("function resume f");
    cluster.wait("f");
    assert_eq!([keys(&cluster, "declined"), keys(&cluster, "accepted")], [["ann"]; 2]);
}
