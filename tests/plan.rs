//! Capacity planning.

use std::{fs, process::Command};

use cauce_client::{ProducerOptions, Record};
use serde_json::{Value, json};
use tokio::task::block_in_place;

use crate::cluster::{BINARY, Cluster, eventually, succeeded};

#[test]
fn a_plan_needs_no_cluster_and_states_its_units() {
    let plan = |options: &str| Command::new(BINARY).arg("plan").args(options.split(' ')).env_clear().output().unwrap();
    let example = "--topics 3 --rate 500KiB/s --retention 7d --replicas 3";
    let sums: Value = serde_json::from_str(&succeeded(plan(&format!("{example} --json")))).unwrap();
    assert_eq!([&sums["raw_bytes"], &sums["replicated_bytes"]], [928_972_800_000_u64, 2_786_918_400_000]);
    assert!(succeeded(plan(example)).contains("866 GiB"));
    assert!(succeeded(plan("--rate 500kB/s --context gone/context.toml")).contains("302,400,000,000 bytes"));
    assert_eq!(
        ["--rate 5Mbit/s", "--rate 5Mb/s", "--rate 9PB/s"].map(|it| plan(it).status.code()),
        [2, 2, 1].map(Some)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_overhead_is_what_the_disk_shows() {
    let cluster = block_in_place(|| Cluster::with_brokers(1));
    cluster.run("topic create t --partitions 1");
    let producer = cluster.client().await.producer("t", ProducerOptions::default()).await.unwrap();
    for _ in 0..500 {
        producer.send(Record::new("x".repeat(196)).with_key("card")).await.unwrap().await.unwrap();
    }
    let [segment] = &cluster.segments_with(1, "xxxxxxxx")[..] else { panic!("it has one segment") };
    let measured = fs::metadata(segment).unwrap().len() as f64 / (500.0 * 200.0);
    let planned = 1.0 + cluster.json("plan --rate 1MB/s --record-bytes 200 --offline")["overhead"].as_f64().unwrap();
    assert!((1.0..1.1).contains(&(planned / measured)), "{planned} and {measured}");
}

#[test]
fn a_live_cluster_says_whether_it_fits_and_when_its_disks_are_full() {
    let cluster = Cluster::with_brokers(1);
    let outlook = |options: &str| cluster.json(format!("plan {options}").trim_end())["cluster"].clone();
    let small = outlook("--rate 1KiB/s --retention 1h --replicas 1");
    assert_eq!([&small["fits"], &small["days_left"]], [&json!(true), &Value::Null]);
    assert!(outlook("--rate 1KiB/s --retention 1h")["obstacles"][0].as_str().unwrap().contains("3 replicas"));

    let large = cluster.json("plan --rate 1GB/s --retention 10000d --replicas 1");
    let number = |pointer| large.pointer(pointer).unwrap().as_f64().unwrap();
    let days = number("/cluster/spare_bytes") / (1e9 * (1.0 + number("/overhead")) * 86_400.0);
    assert!(
        large["cluster"]["fits"] == false && (number("/cluster/days_left_with_plan") / days - 1.0).abs() < 1e-6,
        "{large}"
    );

    cluster.run("topic create endless --retention forever");
    eventually("a topic that keeps all will fill them", || {
        cluster.produce("endless", [json!({"value": "v"})]);
        outlook("")["days_left"].as_f64().is_some_and(|days| days > 0.0)
    });
}
