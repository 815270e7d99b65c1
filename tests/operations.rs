//! Reshaping and restarting a cluster while it works.

use std::{fs, time::Duration};

use cauce_client::NewTopic;
use rustix::process::Signal;
use serde_json::json;
use tokio::{sync::oneshot, time::sleep};

use crate::{
    cluster::{Cluster, eventually},
    payments::{Payments, await_progress},
};

#[test]
fn status_says_what_one_more_failure_would_cost() {
    let cluster = Cluster::start();
    cluster.run("topic create t");
    cluster.verify();
    assert!(
        cluster
            .run("cluster status")
            .contains("4 groups: 0 unavailable, 0 degraded, 0 moving. Any one broker may fail.")
    );

    cluster.kill(&[3]);
    eventually("the others have taken over", || cluster.json("cluster status")["degraded"] == 4);
    let text = cluster.run("cluster status");
    assert!(
        ["One more failure can stop writes", "4 groups stop", "broker 3 does not answer"]
            .iter()
            .all(|said| text.contains(said)),
        "{text}"
    );
    cluster.kill(&[2]);
    assert_eq!(cluster.json("cluster status")["unavailable"], 4);
}

/// The producer connects once, at the start, and in the end none of the addresses that it was given works.
#[tokio::test(flavor = "multi_thread")]
async fn brokers_are_added_drained_removed_and_replaced_under_load() {
    let mut cluster = Cluster::start();
    let payments = Payments::start(&cluster).await;
    cluster.fails("broker remove 1 --force", &["only 2 brokers would be left", "add a broker first"]);
    cluster.fails("broker replace 1", &["broker 1 is running"]);
    cluster.fails("broker drain 9", &["no broker 9"]);

    assert_eq!((&cluster.json("broker add")["id"], &cluster.json("broker add")["id"]), (&json!(4), &json!(5)));
    cluster.up();
    cluster.verify();
    eventually("each has its share of 30 groups", || {
        (1..=5).all(|broker| {
            cluster.status_of(broker, "replicas").as_u64() > Some(16)
                && cluster.status_of(broker, "leaders").as_u64() > Some(3)
        })
    });

    cluster.run("broker drain 1");
    assert_eq!((cluster.status_of(1, "replicas"), cluster.status_of(1, "leaders")), (json!(1), json!(0)));
    eventually("it has only the metadata", || fs::read_dir(cluster.data_dir(1).join("logs")).unwrap().count() == 1);
    cluster.run("broker remove 1 --force");
    eventually("it stops", || fs::read_to_string(cluster.of_broker(1, "log")).unwrap().trim_end().ends_with("stopped"));
    await_progress(&cluster);

    cluster.kill(&[2]);
    cluster.run("broker remove 2 --force");
    cluster.kill(&[3]);
    let [grpc, peer] = [1, 2].map(|old| cluster.of_broker(old, "grpc"));
    cluster.run(&format!("broker replace 3 --address {grpc} --peer-address {peer}"));
    cluster.up();
    cluster.verify();
    cluster.kill(&[4]);
    await_progress(&cluster);
    cluster.up();
    payments.check(&cluster).await;
}

#[test]
fn a_drained_broker_that_none_can_stand_in_for_keeps_its_replicas_and_leads_nothing() {
    let cluster = Cluster::start();
    cluster.create(&["t"]);
    cluster.run("broker drain 1");
    assert_eq!((cluster.status_of(1, "replicas"), cluster.status_of(1, "state")), (json!(7), json!("draining")));
    assert!(!cluster.partitions("t", "leader").contains(&1));
    cluster.run("broker drain 1 --cancel");
    eventually("it leads its share", || {
        cluster.partitions("t", "leader").iter().filter(|&&leader| leader == 1).count() == 2
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_fails_no_call_and_each_broker_gets_its_leaderships_back() {
    let mut cluster = Cluster::start();
    let (payments, client, (stop, mut stopped)) =
        (Payments::start(&cluster).await, cluster.client().await, oneshot::channel());
    let administrator = tokio::spawn(async move {
        for _ in (0..100_000).take_while(|_| stopped.try_recv().is_err()) {
            client.create_topic(NewTopic::new("scratch").partitions(1)).await?;
            client.describe_group("totals").await?;
            client.delete_topic("scratch").await?;
            sleep(Duration::from_millis(10)).await;
        }
        Ok::<_, cauce_client::Error>(())
    });
    for broker in 1..=3 {
        eventually("leaders are spread", || cluster.partitions("payments", "leader") == [1, 2, 3, 1, 2, 3]);
        cluster.signal(broker, Signal::TERM);
        cluster.await_exit(broker);
        let log = fs::read_to_string(cluster.of_broker(broker, "log")).unwrap();
        assert!(log.trim_end().ends_with("stopped") && !log.contains("no new leader"), "{log}");
        cluster.up();
    }
    let _failed_already = stop.send(());
    administrator.await.unwrap().unwrap();
    payments.check(&cluster).await;
}
