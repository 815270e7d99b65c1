//! Real clients.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use cauce_client::{ProducerOptions, Start};
use cauce_record::{Batch, Compression, Header, Record, partitioner::partition_for_key};
use rustix::process::Signal;
use serde_json::json;
use tokio::task::block_in_place;

use super::{
    programs::{Library, Programs, Running, feed, settings_file},
    wire::Wire,
};
use crate::cluster::{Cluster, eventually, succeeded};

/// How many partitions each member has, in order.
fn shares(cluster: &Cluster, group: &str) -> Vec<u64> {
    let output = cluster.command(&format!("group describe {group} --json")).output().unwrap();
    let described: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let members = described["members"].as_array().cloned().unwrap_or_default();
    let mut shares = Vec::from_iter(members.iter().map(|member| member["partitions"].as_u64().unwrap()));
    shares.sort_unstable();
    shares
}

/// Two producers and two consumers, while each broker in turn is killed. `settings` are the consumers'.
fn ride_out_kills(library: Library, settings: &str) {
    let Some(programs) = Programs::installed() else { return };
    let mut cluster = Cluster::start();
    cluster.create(&["t"]);
    // Most clients begin at the end by default, unless their group has offsets.
    if settings.is_empty() {
        cluster.run("group create g --topic t --from earliest");
    }
    let mut producers = ["", "enable.idempotence=true"]
        .map(|it| Running::start(programs.driver(&cluster, library, "produce", "t", it)));
    let mut inputs = producers.each_mut().map(|producer| producer.process.0.stdin.take().unwrap());
    let (stop, stopped) = mpsc::channel::<()>();
    let feeder = thread::spawn(move || {
        let mut count = 0;
        while stopped.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout) {
            for (producer, input) in inputs.iter_mut().enumerate() {
                input.write_all(format!("{producer}-{}:{count}\n", count % 50).as_bytes()).unwrap();
            }
            count += 1;
        }
        count
    });
    let consumer =
        || Running::start(programs.driver(&cluster, library, "consume", "t", &format!("group.id=g {settings}")));
    let first = consumer();
    eventually("one member reads", || !first.lines().is_empty());
    let second = consumer();
    eventually("two members share", || shares(&cluster, "g") == [3, 3] && !second.lines().is_empty());

    for broker in 1..=3 {
        cluster.kill(&[broker]);
        let ends = cluster.partitions("t", "end");
        eventually("every partition is written and read without the broker", || {
            let read = BTreeSet::from_iter([first.lines(), second.lines()].concat().iter().map(|line| position(line)));
            (0..).zip(&ends).all(|(partition, &end)| read.contains(&(partition, end)))
        });
        cluster.up();
    }
    let leave = || {
        let consumed = first.stop();
        eventually("the other member takes over", || shares(&cluster, "g") == [6]);
        consumed
    };
    let drain = || {
        drop(stop);
        let count = feeder.join().unwrap();
        producers.into_iter().for_each(|producer| drop(producer.finish()));
        cluster.wait("g");
        count
    };
    let (count, mut consumed) = if library == Library::Kcat {
        // kcat commits a record that reaches it just after a signal, but does not print it. So it leaves when none can.
        (drain(), leave())
    } else {
        let consumed = leave();
        (drain(), consumed)
    };
    cluster.produce("t", (0..6).map(|partition| json!({"partition": partition, "key": "last", "value": "0"})));
    eventually("it reads every partition", || second.lines().iter().filter(|it| it.ends_with(" last:0")).count() == 6);
    consumed.extend(second.stop());

    let stored = cluster.consume("t");
    let text = |record: &serde_json::Value, field| record[field].as_str().unwrap().to_owned();
    let show = |it| format!("{}:{}", text(it, "key"), text(it, "value"));
    let lines =
        BTreeSet::from_iter(stored.iter().map(|it| format!("{} {} {}", it["partition"], it["offset"], show(it))));
    let consumed = BTreeSet::from_iter(consumed);
    let (unread, unstored) = (&lines - &consumed, &consumed - &lines);
    assert!(unread.is_empty() && unstored.is_empty(), "not read: {unread:?}; read, but not stored: {unstored:?}");
    let mut by_key = BTreeMap::<String, Vec<u64>>::new();
    stored.iter().for_each(|it| by_key.entry(text(it, "key")).or_default().push(text(it, "value").parse().unwrap()));
    for (producer, key) in (0..2).flat_map(|producer| (0..50).map(move |key| (producer, key))) {
        let mut values = by_key.remove(&format!("{producer}-{key}")).unwrap();
        if producer == 0 && [Library::Confluent, Library::Kcat].contains(&library) {
            values = Vec::from_iter(BTreeSet::from_iter(values));
        }
        assert_eq!(values, Vec::from_iter((key..count).step_by(50)), "key {key} of producer {producer}");
    }
}

fn position(line: &str) -> (u32, u64) {
    let mut fields = line.split(' ');
    (fields.next().unwrap().parse().unwrap(), fields.next().unwrap().parse().unwrap())
}

#[test]
fn java_rides_out_kills() {
    ride_out_kills(Library::Java, "");
}

#[test]
fn java_rides_out_kills_by_the_consumer_protocol() {
    ride_out_kills(Library::Java, "auto.offset.reset=earliest group.protocol=consumer");
}

#[test]
fn confluent_kafka_rides_out_kills() {
    ride_out_kills(Library::Confluent, "");
}

#[test]
fn confluent_kafka_rides_out_kills_by_the_consumer_protocol() {
    ride_out_kills(Library::Confluent, "auto.offset.reset=earliest group.protocol=consumer");
}

#[test]
fn kcat_rides_out_kills() {
    ride_out_kills(Library::Kcat, "");
}

#[test]
fn franz_go_rides_out_kills() {
    ride_out_kills(Library::Franz, "");
}

#[test]
fn a_static_cooperative_member_restarts_without_a_rebalance() {
    let Some(programs) = Programs::installed() else { return };
    let cluster = Cluster::with_brokers(1);
    cluster.create(&["t"]);
    let assignor = "partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor";
    let member = |name| {
        let settings = format!("group.id=g group.instance.id={name} auto.offset.reset=earliest {assignor}");
        Running::start(programs.driver(&cluster, Library::Java, "consume", "t", &settings))
    };
    let first = member("first");
    eventually("one member has all", || shares(&cluster, "g") == [6]);
    let second = member("second");
    eventually("two members share", || shares(&cluster, "g") == [3, 3]);
    let members = || Wire::to(&cluster, 1).describe("g").members;
    let before = members();

    first.stop();
    let again = member("first");
    cluster.produce("t", (0..6).map(|partition| json!({"partition": partition, "key": "k", "value": "v"})));
    eventually("both read their own", || (again.lines().len(), second.lines().len()) == (3, 3));
    let essence = |it: cauce_kafka::ClassicMember| (it.instance, it.assignment);
    assert_eq!(BTreeSet::from_iter(members().into_iter().map(essence)), before.into_iter().map(essence).collect());
    assert_eq!(cluster.group("g")["has_kafka_clients"], true);
}

#[test]
fn a_member_that_was_frozen_past_its_session_cannot_commit_what_it_has_lost() {
    let Some(programs) = Programs::installed() else { return };
    let cluster = Cluster::with_brokers(1);
    cluster.run("topic create t --partitions 1");
    let produce = || cluster.produce("t", [json!({"key": "k", "value": "v"})]);
    let settings = "group.id=g auto.offset.reset=earliest session.timeout.ms=6000 heartbeat.interval.ms=500";
    let member = |more| {
        Running::start(programs.driver(&cluster, Library::Confluent, "consume", "t", &format!("{settings} {more}")))
    };
    produce();
    let frozen = member("auto.commit.interval.ms=600000");
    eventually("it reads", || frozen.lines().len() == 1);
    frozen.signal(Signal::STOP);
    produce();
    let successor = member("");
    eventually("another takes over", || successor.lines().len() == 2);
    successor.stop();
    frozen.signal(Signal::CONT);
    eventually("it joins again", || shares(&cluster, "g") == [1]);
    assert_eq!(Wire::to(&cluster, 1).committed("g", "t", 0).offset, 2);
}

fn exact(Record { key, value, headers, timestamp }: &Record) -> String {
    let hex = |bytes: Option<&[u8]>| bytes.map_or("-".to_owned(), hex::encode);
    let headers = headers.iter().map(|it| format!(" {} {}", hex(Some(it.name.as_bytes())), hex(it.value.as_deref())));
    format!("{} {} {}{}", timestamp.unwrap(), hex(key.as_deref()), hex(value.as_deref()), String::from_iter(headers))
}

#[tokio::test(flavor = "multi_thread")]
async fn records_pass_between_java_and_grpc_through_a_function_byte_for_byte() {
    let Some(programs) = Programs::installed() else { return };
    let cluster = Cluster::start();
    cluster.create(&["from-java", "to-grpc", "from-grpc", "to-java"]);
    cluster.deploy("there", "misbehave", "--input from-java --output to-grpc");
    cluster.deploy("back", "misbehave", "--input from-grpc --output to-java");
    let odd: [Option<&[u8]>; 6] =
        [None, Some(b""), Some(b"null"), Some(b"\xff\x00\xfe"), Some("ñ😀".as_bytes()), Some(&[7; 300])];
    let odd = odd.map(|bytes| bytes.map(|bytes| bytes.to_vec().into()));
    let headers = Vec::from_iter(
        ["h", "", "h", "ñ"].into_iter().zip(odd.clone()).map(|(name, value)| Header { name: name.into(), value }),
    );
    let keys = odd.clone().into_iter().chain((0..60).map(|number| Some("k".repeat(number).into())));
    let records = Vec::from_iter(keys.flat_map(|key| odd.clone().map(|value| (key.clone(), value))).zip(0..).map(
        |((key, value), number)| Record {
            key,
            value,
            headers: headers[..number % 5].into(),
            timestamp: Some(1000 - number as i64),
        },
    ));
    // Each with its key's partition.
    let place = |record: &Record, partition| (exact(record), record.key.as_ref().map(|_| partition));
    let wanted = BTreeSet::from_iter(
        records.iter().map(|it| place(it, partition_for_key(it.key.as_deref().unwrap_or_default(), 6))),
    );

    let lines = String::from_iter(records.iter().map(|record| exact(record) + "\n"));
    block_in_place(|| {
        succeeded(feed(programs.driver(&cluster, Library::Java, "produce-exact", "from-java", ""), &lines))
    });
    let client = cluster.client().await;
    let producer = client.producer("from-grpc", ProducerOptions::default()).await.unwrap();
    for record in &records {
        producer.send(record.clone()).await.unwrap();
    }
    producer.flush().await.unwrap();
    block_in_place(|| ["there", "back"].map(|function| cluster.wait(function)));

    for topic in ["from-java", "to-grpc", "from-grpc"] {
        let (mut consumer, mut read) = (client.consumer(topic).await.unwrap(), Vec::new());
        consumer.seek_all(Start::Earliest).await.unwrap();
        consumer.stop_at_end().await.unwrap();
        while let Some(received) = consumer.next().await.unwrap() {
            read.push(place(&received.record, received.partition));
        }
        assert_eq!((read.len(), BTreeSet::from_iter(read)), (records.len(), wanted.clone()), "{topic}");
    }
    let settings = "group.id=g auto.offset.reset=earliest";
    let consumer = Running::start(programs.driver(&cluster, Library::Java, "consume-exact", "to-java", settings));
    block_in_place(|| eventually("Java reads them all", || consumer.lines().len() == records.len()));
    let parse = |line: String| {
        let record = line.splitn(3, ' ').last().unwrap().to_owned();
        let has_key = record.split(' ').nth(1) != Some("-");
        (record, has_key.then(|| position(&line).0))
    };
    assert_eq!(BTreeSet::from_iter(consumer.stop().into_iter().map(parse)), wanted);
}

#[test]
fn batches_of_every_codec_and_acks_are_stored_as_they_came() {
    let Some(programs) = Programs::installed() else { return };
    let cluster = Cluster::with_brokers(1);
    let (values, mut wire) = (Vec::from_iter((0..200).map(|number| format!("{number:0500}"))), Wire::to(&cluster, 1));
    let lines = String::from_iter(values.iter().map(|value| format!("k:{value}\n")));
    for (codec, acks) in Compression::ALL.into_iter().zip(["0", "1", "all"].into_iter().cycle()) {
        let topic = &codec.to_string();
        cluster.run(&format!("topic create {topic} --partitions 1"));
        for (round, library) in (1..).zip([Library::Java, Library::Confluent, Library::Kcat]) {
            let (start, settings) =
                (cluster.stored(topic), format!("compression.type={codec} acks={acks} linger.ms=200"));
            succeeded(feed(programs.driver(&cluster, library, "produce", topic, &settings), &lines));
            eventually("all are stored", || cluster.stored(topic) == 200 * round);
            let batches = wire.batches(topic, start as i64).into_iter().map(|batch| Batch::parse(batch).unwrap());
            assert_eq!(batches.max_by_key(Batch::offset_count).unwrap().compression(), codec);
        }
        assert_eq!(cluster.values(topic), [&values[..]; 3].concat());
        // And the other way, from our own encoder.
        cluster.write(
            "values.jsonl",
            String::from_iter(values.iter().map(|it| format!("{}\n", json!({"key": "k", "value": it})))),
        );
        cluster.run(&format!("produce {topic} --records values.jsonl --compression {codec}"));
        for (group, library) in [Library::Java, Library::Kcat].into_iter().enumerate() {
            let settings = format!("group.id={topic}-{group} auto.offset.reset=earliest");
            let consumer = Running::start(programs.driver(&cluster, library, "consume", topic, &settings));
            eventually("all are read", || consumer.lines().len() == 800);
            assert!(consumer.lines().iter().zip(values.iter().cycle()).all(|(line, value)| line.ends_with(value)));
        }
    }
}

#[test]
fn keys_that_librdkafka_hashes_otherwise_are_counted_or_refused() {
    let Some(programs) = Programs::installed() else { return };
    let cluster = Cluster::with_brokers(1);
    cluster.create(&["t"]);
    let lines = String::from_iter((0..100).map(|number| format!("card-{number}:v\n")));
    let produce = |settings| feed(programs.driver(&cluster, Library::Confluent, "produce", "t", settings), &lines);
    succeeded(produce("partitioner=murmur2_random"));
    assert_eq!(cluster.json("topic describe t")["misplaced"], 0);
    succeeded(produce(""));
    let is_misplaced =
        |it: &&serde_json::Value| it["partition"] != partition_for_key(it["key"].as_str().unwrap().as_bytes(), 6);
    let misplaced = cluster.consume("t").iter().filter(is_misplaced).count();
    assert!(misplaced > 50 && cluster.json("topic describe t")["misplaced"] == misplaced);

    cluster.run("topic alter t --refuse-misplaced");
    assert!(String::from_utf8_lossy(&produce("").stderr).contains("INVALID_RECORD"));
    succeeded(produce("partitioner=murmur2_random"));
    assert_eq!(cluster.json("topic describe t")["misplaced"], misplaced);
}

#[test]
fn every_client_gives_up_on_transactions_and_share_groups() {
    let Some(programs) = Programs::installed() else { return };
    let cluster = Cluster::with_brokers(1);
    cluster.create(&["t"]);
    for library in [Library::Java, Library::Confluent, Library::Kcat, Library::Franz] {
        let output = feed(programs.driver(&cluster, library, "produce", "t", "transactional.id=x"), "k:v\n");
        let said = String::from_utf8_lossy(&output.stderr).to_lowercase().replace('_', " ");
        assert!(!output.status.success() && said.contains("transactional") && said.contains("authorization"), "{said}");
    }
    assert_eq!(cluster.stored("t"), 0);
    let said = feed(programs.driver(&cluster, Library::Java, "share", "t", "group.id=g"), "").stderr;
    assert!(String::from_utf8_lossy(&said).contains("UnsupportedVersionException"));
}

#[test]
fn kafka_streams_counts_words_across_a_kill_and_a_lost_state_folder() {
    let Some(programs) = Programs::installed() else { return };
    let mut cluster = Cluster::start();
    ["lines", "counts"].iter().for_each(|topic| drop(cluster.run(&format!("topic create {topic}"))));
    let start = |cluster: &Cluster, folder: &str| {
        let state = cluster.dir.path().join(folder);
        let settings = format!(
            "application.id=words group.instance.id=one commit.interval.ms=200 repartition.purge.interval.ms=200 \
 state.dir={}",
            state.display()
        );
        let mut streams = programs.java("WordCount");
        streams.arg(settings_file(cluster, Library::Java, &settings));
        Running::start(streams)
    };
    let count_to = |cluster: &Cluster, rounds: u32| {
        cluster.produce("lines", (0..10).map(|line| json!({"key": line.to_string(), "value": "to be or not to be"})));
        let wanted = [("be", 20), ("not", 10), ("or", 10), ("to", 20)]
            .map(|(word, each)| (json!(word).to_string(), json!((each * rounds).to_string())));
        eventually("the counts are right", || {
            BTreeMap::from_iter(cluster.consume("counts").iter().map(|it| (it["key"].to_string(), it["value"].clone())))
                == wanted.clone().into()
        });
        cluster.wait("words");
    };
    let streams = start(&cluster, "first");
    count_to(&cluster, 1);
    cluster.kill(&[2]);
    count_to(&cluster, 2);
    cluster.up();
    streams.stop();
    let _streams = start(&cluster, "second");
    count_to(&cluster, 3);

    let topics = cluster.lines("topic list");
    let named = |end| topics.iter().find(|topic| topic["name"].as_str().unwrap().ends_with(end)).unwrap();
    assert_eq!(named("-changelog")["compact"], true);
    let repartition = named("-repartition")["name"].as_str().unwrap();
    eventually("it deletes what it has read", || cluster.partitions(repartition, "start").iter().sum::<u64>() > 0);
}
