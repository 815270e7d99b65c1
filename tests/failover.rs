//! Brokers die, freeze and restart while records flow.

use std::{
    collections::HashMap,
    fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use cauce_client::{Client, ProducerOptions, Record, Start};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{task::JoinHandle, time::sleep};

use crate::cluster::{Cluster, eventually, succeeded};

const CARDS: u64 = 97;
const SHOPS: u64 = 13;

/// Payment `n` is for `n` cents. It is re-keyed from card to shop, and then added up for each shop.
struct Payments {
    stop: Arc<AtomicBool>,
    producer: JoinHandle<u64>,
}

impl Payments {
    async fn start(cluster: &Cluster) -> Self {
        cluster.create(&["payments", "by-shop", "totals"]);
        cluster.deploy("rekey", "rekey", "--input payments --output by-shop --set field=shop");
        cluster.deploy("totals", "running-total", "--input by-shop --output totals --set field=n");
        let producer = cluster.client().await.producer("payments", ProducerOptions::default()).await.unwrap();
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let producer = tokio::spawn(async move {
            let mut count = 0;
            while !stopped.load(Ordering::Relaxed) && count < 1_000_000 {
                for n in count..count + 20 {
                    let value = json!({"n": n, "shop": n % SHOPS}).to_string();
                    producer.send(Record::new(value).with_key((n % CARDS).to_string())).await.unwrap();
                }
                count += 20;
                sleep(Duration::from_millis(5)).await;
            }
            producer.flush().await.unwrap();
            count
        });
        Self { stop, producer }
    }

    /// Every payment must be stored once, in its card's order, and counted once.
    async fn check(self, cluster: &Cluster) {
        self.stop.store(true, Ordering::Relaxed);
        let count = self.producer.await.unwrap();
        cluster.wait("rekey");
        cluster.wait("totals");
        let client = cluster.client().await;
        for (card, payments) in by_key(&client, "payments", CARDS).await {
            assert!(
                payments.iter().map(|payment| payment["n"].as_u64().unwrap()).eq((card..count).step_by(CARDS as usize)),
                "card {card}"
            );
        }
        for (shop, totals) in by_key(&client, "totals", SHOPS).await {
            let payments = (shop..count).step_by(SHOPS as usize);
            assert!(
                totals.iter().map(|sum| sum["count"].as_u64().unwrap()).eq(1..=payments.clone().count() as u64),
                "shop {shop}"
            );
            assert_eq!(totals.last().unwrap()["total"], payments.sum::<u64>(), "shop {shop}");
        }
    }
}

async fn by_key(client: &Client, topic: &str, keys: u64) -> HashMap<u64, Vec<Value>> {
    let mut consumer = client.consumer(topic).await.unwrap();
    consumer.seek_all(Start::Earliest).await.unwrap();
    consumer.stop_at_end().await.unwrap();
    let mut values: HashMap<_, _> = (0..keys).map(|key| (key, Vec::new())).collect();
    while let Some(received) = consumer.next().await.unwrap() {
        let key = serde_json::from_slice(&received.record.key.unwrap()).unwrap();
        values.get_mut(&key).unwrap().push(serde_json::from_slice(&received.record.value.unwrap()).unwrap());
    }
    values
}

/// Every partition must be taking records, with the cluster as it is now.
fn await_progress(cluster: &Cluster) {
    for topic in ["payments", "by-shop", "totals"] {
        let before = cluster.stored(topic);
        eventually("records flow", || cluster.stored(topic) > before + 500);
    }
}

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

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_rocksdb_is_rebuilt_from_the_logs() {
    let mut cluster = Cluster::with_brokers(1);
    let payments = Payments::start(&cluster).await;
    await_progress(&cluster);
    cluster.run("dev down --dir dev");
    cluster.up();
    await_progress(&cluster);
    cluster.kill(&[1]);
    fs::remove_dir_all(Path::new(cluster.of_broker(1, "data_dir")).join("store")).unwrap();
    cluster.up();
    await_progress(&cluster);
    payments.check(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_hands_leadership_over_and_gets_it_back() {
    let mut cluster = Cluster::start();
    let payments = Payments::start(&cluster).await;
    for broker in 1..=3 {
        eventually("leaders are spread", || cluster.partitions("payments", "leader") == [1, 2, 3, 1, 2, 3]);
        cluster.signal(broker, Signal::TERM);
        cluster.await_exit(broker);
        let log = fs::read_to_string(cluster.of_broker(broker, "log")).unwrap();
        assert!(log.trim_end().ends_with("stopped") && !log.contains("no new leader"), "{log}");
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

#[test]
fn a_reader_never_gets_damaged_bytes_and_is_served_by_another_replica() {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 1");
    cluster.produce("t", [json!({"value": "payment"})]);
    let logs = Path::new(cluster.of_broker(cluster.partitions("t", "leader")[0] as u32, "data_dir")).join("logs");
    let mut damaged = 0;
    for segment in fs::read_dir(logs).unwrap().map(|log| log.unwrap().path().join(format!("{:020}.log", 1))) {
        let bytes = fs::read(&segment).unwrap();
        if let Some(position) = bytes.windows(7).position(|window| window == b"payment") {
            let file = fs::File::options().write(true).open(segment).unwrap();
            std::os::unix::fs::FileExt::write_all_at(&file, b"P", position as u64).unwrap();
            damaged += 1;
        }
    }
    assert_eq!((damaged, cluster.values("t")), (1, vec!["payment".to_owned()]));
}
