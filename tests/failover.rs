//! Brokers die, freeze and restart while records flow.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::{
    cluster::{Cluster, eventually, succeeded},
    payments::{Payments, await_progress},
};

#[tokio::test(flavor = "multi_thread")]
async fn no_payment_is_lost_or_doubled_by_kills_of_one_two_or_all_brokers() {
    let mut cluster = Cluster::start();
    let payments = Payments::start(&cluster).await;
    for victims in [&[1][..], &[2], &[3], &[1, 2], &[1, 2, 3], &[3], &[2, 3], &[1, 2, 3]] {
        await_progress(&cluster);
        cluster.kill(victims);
        if victims.len() == 1 {
            await_progress(&cluster);
        }
        cluster.up();
    }
    payments.check(&cluster).await;
}

/// A frozen leader wakes up still believing that it leads its partitions and tasks.
#[tokio::test(flavor = "multi_thread")]
async fn no_payment_is_lost_or_doubled_by_brokers_that_freeze_and_wake() {
    let cluster = Cluster::start();
    let payments = Payments::start(&cluster).await;
    for victim in [1, 2] {
        await_progress(&cluster);
        let before = cluster.partitions("payments", "end");
        cluster.signal(victim, Signal::STOP);
        eventually("every partition takes records again", || {
            cluster.partitions("payments", "end").iter().zip(&before).all(|(now, before)| *now > before + 1000)
        });
        cluster.signal(victim, Signal::CONT);
    }
    payments.check(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn five_brokers_run_the_same_code() {
    let mut cluster = Cluster::with_brokers(5);
    let payments = Payments::start(&cluster).await;
    for victim in [1, 4] {
        await_progress(&cluster);
        cluster.kill(&[victim]);
        await_progress(&cluster);
        cluster.up();
    }
    payments.check(&cluster).await;
}

#[test]
fn produce_waits_out_an_outage_that_began_before_it() {
    let mut cluster = Cluster::start();
    cluster.create(&["t"]);
    cluster.write("rows.csv", "n\n1\n2\n");
    cluster.kill(&[1, 2, 3]);
    cluster.fails("topic list", &["no broker answers", "check that the cluster is running"]);
    let producer = cluster.spawn("produce t --file rows.csv");
    std::thread::sleep(Duration::from_secs(1));
    cluster.up();
    succeeded(producer.wait_with_output().unwrap());
    assert_eq!(cluster.values("t"), [r#"{"n":1}"#, r#"{"n":2}"#]);
}

#[test]
fn a_broker_that_was_away_catches_up_and_can_carry_the_majority() {
    let mut cluster = Cluster::start();
    cluster.run("topic create t --partitions 1 --segment-bytes 3MiB");
    cluster.kill(&[3]);
    let values: Vec<_> = (0..60).map(|number| format!("{number}{}", "x".repeat(900_000))).collect();
    cluster.produce("t", values[..59].iter().map(|value| json!({"value": value})));
    cluster.up();
    cluster.kill(&[1]);
    cluster.produce("t", [json!({"value": values[59]})]);
    cluster.kill(&[2, 3]);
    cluster.up();
    assert!(cluster.values("t") == values);
}
