//! A steady load through two functions, and the check that all of it took effect once.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use cauce_client::{Client, ProducerOptions, Record, Start};
use serde_json::{Value, json};
use tokio::{task::JoinHandle, time::sleep};

use crate::cluster::{Cluster, eventually};

const CARDS: u64 = 97;
const SHOPS: u64 = 13;

/// Payment `n` is for `n` cents. It is re-keyed from card to shop, and then added up for each shop.
pub struct Payments {
    stop: Arc<AtomicBool>,
    producer: JoinHandle<u64>,
}

impl Payments {
    pub async fn start(cluster: &Cluster) -> Self {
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
    pub async fn check(self, cluster: &Cluster) {
        self.stop.store(true, Ordering::Relaxed);
        let count = self.producer.await.unwrap();
        for (card, payments) in by_key(&cluster.client().await, "payments", CARDS).await {
            assert!(
                payments.iter().map(|payment| payment["n"].as_u64().unwrap()).eq((card..count).step_by(CARDS as usize)),
                "card {card}"
            );
        }
        check_counted_once(cluster).await;
    }
}

/// Whichever payments the cluster has.
pub async fn check_counted_once(cluster: &Cluster) {
    cluster.wait("rekey");
    cluster.wait("totals");
    let client = cluster.client().await;
    let all = by_key(&client, "payments", CARDS).await;
    for (shop, totals) in by_key(&client, "totals", SHOPS).await {
        let payments = all.values().flatten().filter(|it| it["shop"] == shop).map(|it| it["n"].as_u64().unwrap());
        assert!(
            totals.iter().map(|sum| sum["count"].as_u64().unwrap()).eq(1..=payments.clone().count() as u64),
            "shop {shop}"
        );
        assert_eq!(totals.last().unwrap()["total"], payments.sum::<u64>(), "shop {shop}");
    }
    cluster.verify();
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
pub fn await_progress(cluster: &Cluster) {
    for topic in ["payments", "by-shop", "totals"] {
        let before = cluster.stored(topic);
        eventually("records flow", || cluster.stored(topic) > before + 500);
    }
}
