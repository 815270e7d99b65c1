//! Records that an application sends twice.

use std::{fs, process::Command};

use cauce_client::{ProducerOptions, Record};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::cluster::{Cluster, eventually, outside, repository, succeeded};

fn send(cluster: &Cluster, line: &str) -> Value {
    let sent = cluster.json(&format!("produce t {line}"));
    json!([sent["records"], sent["duplicates"]])
}

#[test]
fn a_file_that_is_sent_again_adds_only_its_new_rows_whichever_broker_leads_and_whatever_it_has_lost() {
    let mut cluster = Cluster::start();
    cluster.create(&["t"]);
    let rows = |count| (0..count).fold("payment,card\n".to_owned(), |csv, n| csv + &format!("{n},{}\n", n % 7));
    cluster.write("first.csv", rows(5000) + "0,0\n");
    cluster.write("more.csv", rows(6000));
    assert_eq!(send(&cluster, "--file first.csv --key card --id payment"), json!([5000, 1]));
    for (broker, wanted) in [(1, json!([1000, 5000])), (2, json!([0, 6000])), (3, json!([0, 6000]))] {
        cluster.kill(&[broker]);
        assert_eq!(send(&cluster, "--file more.csv --key card --id payment --compression lz4"), wanted);
        fs::remove_dir_all(cluster.data_dir(broker)).unwrap();
        fs::create_dir(cluster.data_dir(broker)).unwrap();
        cluster.up();
        cluster.verify();
    }
    assert_eq!(cluster.stored("t"), 6000);

    cluster.write("gap.csv", "payment,card\n1,1\n,2\n");
    cluster.fails("produce t --file gap.csv --id payment", &["line 3", "every row needs an id"]);
}

#[test]
fn an_id_is_remembered_through_compaction_and_forgotten_after_the_window() {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 1 --compact --compaction-lag 0s");
    for version in ["old", "new"] {
        cluster.write(version, json!({"id": version, "key": "k", "value": version}).to_string());
        assert_eq!(send(&cluster, &format!("--records {version}")), json!([1, 0]));
    }
    eventually("it is compacted", || cluster.values("t") == ["new"]);
    assert_eq!(send(&cluster, "--records old"), json!([0, 1]));
    cluster.run("topic alter t --id-window 1ms");
    eventually("it is taken again", || send(&cluster, "--records old") == json!([1, 0]));
}

#[tokio::test(flavor = "multi_thread")]
async fn producers_that_race_with_the_same_ids_all_learn_the_one_offset_of_each() {
    let cluster = Cluster::start();
    cluster.create(&["t"]);
    let client = &cluster.client().await;
    let race = |_| async move {
        let (producer, mut receipts) =
            (client.producer("t", ProducerOptions::default().batch_bytes(500)).await.unwrap(), Vec::new());
        for id in 0..1000 {
            receipts.push(producer.send_once(id.to_string(), Record::new(id.to_string())).await.unwrap());
            producer.send(Record::new("plain")).await.unwrap();
        }
        producer.flush().await.unwrap();
        join_all(receipts).await.into_iter().map(Result::unwrap).collect::<Vec<_>>()
    };
    let (told, records) = (join_all((0..4).map(race)).await, cluster.consume("t"));
    assert_eq!(records.len(), 1000 + 4 * 1000);
    for record in records.iter().filter(|record| record["value"] != "plain") {
        let answers = told.iter().map(|stored| stored[record["value"].as_str().unwrap().parse::<usize>().unwrap()]);
        assert!(
            answers.clone().all(|stored| record["partition"] == stored.partition && record["offset"] == stored.offset),
            "{record}"
        );
        assert_eq!(answers.filter(|stored| !stored.duplicate).count(), 1, "{record}");
    }
}

#[test]
fn the_outbox_relay_publishes_each_row_once_although_it_dies_before_it_marks_them() {
    let (Some(python), Some(stubs)) = (outside("CAUCE_TEST_PYTHON"), outside("CAUCE_TEST_PYTHON_STUBS")) else {
        return;
    };
    let cluster = Cluster::start();
    cluster.create(&["t"]);
    let run = |arguments: &[&str]| {
        succeeded(
            Command::new(&python).args(arguments).env("PYTHONPATH", &stubs).current_dir(&cluster.dir).output().unwrap(),
        )
    };
    let script = repository().join("examples/outbox/relay.py");
    let relay = |line: &str| {
        run(&[&[script.to_str().unwrap(), cluster.file("context"), "bank.db"], &Vec::from_iter(line.split(' '))[..]]
            .concat())
    };
    relay("pay ann 500");
    relay("pay bob 700");
    relay("relay t --once");
    run(&[
        "-c",
        "import sqlite3; sqlite3.connect('bank.db', isolation_level=None).execute('update outbox set sent = 0')",
    ]);
    relay("pay ann 900");
    assert!(relay("relay t --once").contains("duplicates 2"));
    assert_eq!(cluster.stored("t"), 3);
}
