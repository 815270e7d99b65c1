//! The Rust client.

use std::time::Duration;

use cauce_client::{Compression, NewTopic, ProducerOptions, Reason, Record, Start, partitioner::RoundRobin};
use futures_util::FutureExt;
use rustix::process::Signal;

use crate::cluster::Cluster;

#[tokio::test(flavor = "multi_thread")]
async fn every_codec_round_trips_and_receipts_give_the_true_offsets() {
    let cluster = Cluster::start();
    let client = cluster.client().await;
    for codec in Compression::ALL {
        let topic = codec.to_string();
        client.create_topic(NewTopic::new(&topic)).await.unwrap();
        let options =
            ProducerOptions::default().compression(codec).batch_bytes(20_000).partitioner(RoundRobin::default());
        let producer = client.producer(&topic, options).await.unwrap();
        let record =
            |number: u64| Record::new(format!("{number:100}")).with_header("n", "1").with_timestamp(number as i64);
        let mut receipts = Vec::new();
        for number in 0..9000 {
            receipts.push(producer.send(record(number)).await.unwrap());
        }
        drop(producer);
        for (number, receipt) in (0..).zip(receipts) {
            let stored = receipt.await.unwrap();
            assert_eq!((u64::from(stored.partition), stored.offset), (number % 3, number / 3));
        }

        let mut consumer = client.consumer(&topic).await.unwrap();
        consumer.seek_all(Start::Earliest).await.unwrap();
        consumer.stop_at_end().await.unwrap();
        let mut counts = [0; 3];
        while let Some(received) = consumer.next().await.unwrap() {
            let count = &mut counts[received.partition as usize];
            assert_eq!(
                (received.offset, received.record),
                (*count, record(3 * *count + u64::from(received.partition)))
            );
            *count += 1;
        }
        assert_eq!(counts, [3000; 3]);
    }
    let topics = client.activity(Default::default()).await.unwrap().topics;
    assert!(
        Compression::ALL
            .iter()
            .all(|codec| topics.iter().flat_map(|it| &it.topic).any(|topic| topic.name == codec.to_string())),
        "{topics:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_seek_discards_what_was_fetched_before_it() {
    let cluster = Cluster::start();
    cluster.run("topic create t");
    let client = cluster.client().await;
    let producer = client.producer("t", ProducerOptions::default().partitioner(|_: &Record, _| 1)).await.unwrap();
    for time in 0..100 {
        producer.send(Record::new("v").with_timestamp(time * 10)).await.unwrap();
    }
    producer.flush().await.unwrap();

    let mut consumer = client.consumer("t").await.unwrap();
    assert_eq!(consumer.next().await, Ok(None));
    for (start, offset) in
        [(Start::Offset(40), 40), (Start::Earliest, 0), (Start::Time(555), 56), (Start::Offset(99), 99)]
    {
        consumer.seek(1, start).await.unwrap();
        assert_eq!(consumer.next().await.unwrap().unwrap().offset, offset);
        assert_eq!(consumer.position(1), Some(offset + 1));
    }
    assert_eq!(consumer.seek(1, Start::Offset(101)).await.unwrap_err().reason(), Reason::OffsetOutOfRange);
    consumer.seek_all(Start::Latest).await.unwrap();
    producer.send(Record::new("new")).await.unwrap();
    assert_eq!(consumer.next().await.unwrap().unwrap().offset, 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_buffer_makes_send_wait_until_the_brokers_answer() {
    let cluster = Cluster::start();
    cluster.run("topic create t");
    let producer = cluster.client().await.producer("t", ProducerOptions::default().buffer_bytes(10_500)).await.unwrap();
    let record = Record::new(vec![0; 1000]);
    (1..=3).for_each(|broker| cluster.signal(broker, Signal::STOP));
    for _ in 0..10 {
        producer.send(record.clone()).await.unwrap();
    }
    let mut blocked = Box::pin(producer.send(record));
    assert!((&mut blocked).now_or_never().is_none());
    (1..=3).for_each(|broker| cluster.signal(broker, Signal::CONT));
    blocked.await.unwrap().await.unwrap();
    assert_eq!(cluster.stored("t"), 11);
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_majority_nothing_is_acknowledged_and_the_producer_says_that_it_does_not_know() {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 1");
    let options = ProducerOptions::default().delivery_timeout(Duration::from_secs(1));
    let producer = cluster.client().await.producer("t", options).await.unwrap();
    let leader = cluster.partitions("t", "leader")[0] as u32;
    cluster.kill(&[leader % 3 + 1, (leader + 1) % 3 + 1]);
    assert_eq!(producer.send(Record::new("a")).await.unwrap().await.unwrap_err().reason(), Reason::OutcomeUnknown);
    assert!(producer.send(Record::new("b")).await.is_err(), "nothing may follow a hole");
    assert!(producer.flush().await.is_err());
    assert_eq!(producer.acknowledged(), 0);
}
