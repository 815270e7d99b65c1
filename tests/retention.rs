//! Expiry, compaction, and changing a topic while it runs.

use cauce_client::{Reason, Record, Start};
use serde_json::{Value, json};

use crate::cluster::{Cluster, eventually};

fn keyed(pairs: &[(&str, Option<&str>)]) -> Vec<Value> {
    pairs.iter().map(|(key, value)| json!({"key": key, "value": value})).collect()
}

/// Each record's offset, key and value.
fn contents(cluster: &Cluster, topic: &str) -> Value {
    cluster.consume(topic).iter().map(|record| json!([record["offset"], record["key"], record["value"]])).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quiet_topic_expires_and_leaves_the_disks_whatever_its_timestamps_say() {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 1 --retention 2s");
    cluster.run("topic create kept --partitions 1 --retention 1h");
    let far = json!({"value": "ephemeral", "timestamp": 4_000_000_000_000_i64});
    cluster.write("far.jsonl", far.to_string());
    cluster.fails("produce t --records far.jsonl", &["line 1", "over 1h in the future", "--max-future"]);
    let producer = cluster.client().await.producer("t", Default::default()).await.unwrap();
    let receipt = producer.send(Record::new("ephemeral").with_timestamp(4_000_000_000_000)).await.unwrap();
    let refusal = receipt.await.unwrap_err().to_string();
    assert!(["in the future", "3600000 ms", "--max-future"].iter().all(|part| refusal.contains(part)), "{refusal}");
    cluster.run("topic alter t --max-future unlimited");
    cluster.produce("t", [far, json!({"value": "ephemeral"})]);
    cluster.produce("kept", [json!({"value": "ancient", "timestamp": 1})]);

    eventually("it leaves the disks", || (1..=3).all(|broker| cluster.segments_with(broker, "ephemeral").is_empty()));
    assert_eq!((cluster.partitions("t", "start"), cluster.consume("t")), (vec![2], Vec::new()));
    cluster.fails("consume t --from 0 --until-end", &["offset 0", "has expired", "the oldest is 2"]);
    assert_eq!(cluster.values("kept"), ["ancient"]);

    cluster.run("topic alter t --retention forever");
    cluster.produce("t", [json!({"value": "new", "timestamp": 5})]);
    assert_eq!(cluster.lines("consume t --from 1970-01-01 --until-end")[0]["offset"], 2);
    cluster.verify();
}

#[test]
fn the_size_limit_is_the_whole_topics_and_spares_small_partitions() {
    let cluster = Cluster::with_brokers(5);
    cluster.run("topic create t --partitions 3 --replicas 1 --retention-bytes 600000");
    let record = |partition| json!({"partition": partition, "value": "x".repeat(990)});
    cluster.produce("t", [(0, 3000), (1, 1000), (2, 100)].into_iter().flat_map(|(at, count)| vec![record(at); count]));
    let kept = || {
        Vec::from_iter(cluster.partitions("t", "start").iter().zip([3000, 1000, 100]).map(|(start, end)| end - start))
    };
    eventually("the large ones are cut", || kept().iter().sum::<u64>() <= 600);
    let [first, second, third] = kept()[..] else { unreachable!() };
    assert!(first > 240 && second > 240 && third == 100, "{:?}", kept());
    assert_eq!(cluster.consume("t").len() as u64, first + second + third);
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_that_retention_has_overtaken_go_on_and_say_how_many_they_missed() {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 1");
    cluster.run("topic create out --partitions 1");
    cluster.deploy("copy", "misbehave", "--input t --output out");
    cluster.run("function pause copy");
    cluster.produce("t", vec![json!({"value": "missed"}); 7]);
    let mut consumer = cluster.client().await.consumer("t").await.unwrap();
    consumer.seek(0, Start::Earliest).await.unwrap();

    cluster.fails("topic alter t --retention 1ms", &["would delete older records of topic t", "--force"]);
    cluster.run("topic alter t --retention 1ms --force");
    eventually("they expire", || cluster.partitions("t", "start") == [7]);
    cluster.run("topic alter t --retention forever");
    assert_eq!(cluster.json("group describe copy")["expired_unread"], 7);
    cluster.run("function resume copy");
    cluster.wait("copy");
    cluster.produce("t", [json!({"value": "seen"})]);
    cluster.wait("copy");
    let group = cluster.json("group describe copy");
    assert_eq!(
        (&group["expired_unread"], &group["lag"], cluster.values("out")),
        (&json!(7), &json!(0), vec!["seen".into()])
    );

    assert_eq!((consumer.next().await.unwrap().unwrap().offset, consumer.expired_unread()), (7, 7));
    assert_eq!(consumer.seek(0, Start::Offset(6)).await.unwrap_err().reason(), Reason::OffsetOutOfRange);
}

#[test]
fn compaction_keeps_each_keys_latest_at_its_offset_and_a_tombstone_for_its_own_time() {
    let cluster = Cluster::start();
    assert_eq!(cluster.json("topic create t --partitions 1 --compact --compaction-lag 0s")["retention_ms"], -1);
    cluster.write("keyless.jsonl", r#"{"value": "v"}"#);
    cluster.fails("produce t --records keyless.jsonl", &["is compacted", "needs a key"]);
    cluster.produce(
        "t",
        keyed(&[("a", Some("stale")), ("b", Some("stale")), ("", Some("")), ("a", Some("2")), ("b", None)]),
    );
    eventually("one record is left of each key", || {
        contents(&cluster, "t") == json!([[2, "", ""], [3, "a", "2"], [4, "b", null]])
    });
    eventually("the others leave the disks", || {
        (1..=3).all(|broker| cluster.segments_with(broker, "stale").is_empty())
    });

    cluster.run("topic alter t --tombstone-retention 0s --force");
    eventually("the tombstone goes", || contents(&cluster, "t") == json!([[2, "", ""], [3, "a", "2"]]));
    assert_eq!(cluster.partitions("t", "end"), [5]);
    cluster.verify();
}

#[test]
fn readers_and_functions_cross_a_range_of_which_compaction_has_left_nothing() {
    let cluster = Cluster::start();
    cluster
        .run("topic create t --partitions 1 --compact --compaction-lag 0s --tombstone-retention 0s --segment-bytes 14");
    cluster.run("topic create out --partitions 1");
    (0..5).for_each(|_| cluster.produce("t", keyed(&[("a", Some("1")), ("a", None)])));
    eventually("nothing is left", || cluster.consume("t").is_empty());
    cluster.deploy("copy", "misbehave", "--input t --output out");
    cluster.wait("copy");
    cluster.produce("t", keyed(&[("b", Some("after"))]));
    cluster.wait("copy");
    assert_eq!(cluster.lines("consume t --from 3 --count 1")[0]["offset"], 10);
    assert_eq!(
        (cluster.values("out"), &cluster.json("group describe copy")["expired_unread"]),
        (vec!["after".into()], &json!(0))
    );
}

#[test]
fn a_replica_that_was_away_while_a_tombstone_came_and_went_does_not_bring_the_key_back() {
    let mut cluster = Cluster::start();
    cluster.run("topic create t --partitions 1 --compact --compaction-lag 0s --tombstone-retention 0s");
    cluster.produce("t", keyed(&[("gone", Some("resurrected")), ("kept", Some("1"))]));
    cluster.verify();
    cluster.kill(&[1]);
    cluster.produce("t", keyed(&[("gone", None)]));
    eventually("the tombstone goes", || (2..=3).all(|broker| cluster.segments_with(broker, "gone").is_empty()));
    cluster.up();
    eventually("it leads again", || cluster.partitions("t", "leader") == [1]);
    cluster.verify();
    assert_eq!(contents(&cluster, "t"), json!([[1, "kept", "1"]]));
}

#[test]
fn one_damaged_partition_does_not_stop_the_compaction_of_others() {
    let cluster = Cluster::with_brokers(1);
    for topic in ["bad", "good"] {
        cluster.run(&format!("topic create {topic} --partitions 1 --compact --compaction-lag 1h"));
        cluster.produce(topic, keyed(&[("k", Some(&format!("{topic} value"))), ("k", Some("2"))]));
    }
    cluster.damage(1, "bad value");
    ["bad", "good"].iter().for_each(|topic| drop(cluster.run(&format!("topic alter {topic} --compaction-lag 0s"))));
    eventually("the other is compacted", || cluster.values("good") == ["2"]);
}

#[test]
fn a_function_may_not_write_a_record_without_a_key_to_a_compacted_topic() {
    let cluster = Cluster::with_brokers(1);
    cluster.create(&["t", "out"]);
    cluster.deploy("copy", "misbehave", "--input t --output out");
    cluster.run("topic alter out --compact --force");
    cluster.produce("t", [json!({"partition": 0, "value": "v"})]);
    cluster.wait("copy");
    assert!(cluster.run("dlq show copy 0:0").contains("a record without a key, for a compacted topic"));
    cluster.run("topic alter out --compact=false");
    cluster.run("dlq replay copy --all");
    cluster.wait("copy");
    assert_eq!(cluster.values("out"), ["v"]);
}

#[test]
fn partitions_are_added_only_on_purpose_and_never_under_state() {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 1 --replicas 1");
    cluster.create(&["copies", "totals"]);
    cluster.deploy("copy", "misbehave", "--input t --output copies");
    cluster.deploy("sum", "running-total", "--input t --output totals --set field=n");
    cluster.produce("t", [json!({"key": "k", "value": r#"{"n": 1}"#})]);
    cluster.wait("sum");
    cluster.fails("topic alter t --partitions 3 --move-keys", &["function sum keeps state"]);
    cluster.run("function pause sum");
    cluster.run("group reset sum --to earliest --clear-state");
    cluster.fails("topic alter t --partitions 3 --move-keys", &["function sum keeps state"]);
    cluster.run("function delete sum --force");
    cluster.fails("topic alter t --partitions 3", &["keys of t will move", "--move-keys"]);
    cluster.run("topic alter t --partitions 3 --replicas 3 --move-keys");
    cluster.fails("topic alter t --partitions 2 --move-keys", &["never shrink"]);
    cluster.fails("topic alter t --retention-bytes 0", &["cannot be 0", "-1 for no limit"]);

    cluster.produce("t", (0..3).map(|partition| json!({"partition": partition, "value": "v"})));
    cluster.wait("copy");
    cluster.verify();
    assert_eq!(cluster.stored("copies"), 4);
    assert!((1..=3).all(|broker| !cluster.segments_with(broker, r#"{"n": 1}"#).is_empty()));
}

#[tokio::test(flavor = "multi_thread")]
async fn offsets_in_a_deleted_topic_hide_nothing_in_a_new_one_of_its_name() {
    let cluster = Cluster::with_brokers(1);
    ["t", "out"].iter().for_each(|topic| drop(cluster.run(&format!("topic create {topic} --partitions 1"))));
    cluster.deploy("copy", "misbehave", "--input t --output out");
    cluster.produce("t", [json!({"value": "old"})]);
    cluster.wait("copy");
    let mut consumer = cluster.client().await.consumer("t").await.unwrap();
    consumer.seek(0, Start::Latest).await.unwrap();

    cluster.run("topic delete t --force");
    cluster.run("topic create t --partitions 1");
    cluster.produce("t", [json!({"value": "new"}), json!({"value": "newer"})]);
    assert_eq!(consumer.next().await.unwrap_err().reason(), Reason::NotFound);
    cluster.fails("function deploy copy misbehave.wasm --input t", &["belong to the topic t that it was deployed on"]);
    cluster.run("function delete copy --force");
    cluster.deploy("copy", "misbehave", "--input t --output out");
    cluster.wait("copy");
    assert_eq!(cluster.values("out"), ["old", "new", "newer"]);
}
