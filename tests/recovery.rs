//! Damaged, lost and full disks.

use std::{
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use cauce_client::{ProducerOptions, Record};
use cauce_record::{BatchBuilder, Compression};
use cauce_storage::{Entry, OsDisk, Seek, Storage};
use serde_json::json;

use crate::{
    cluster::{Cluster, eventually},
    payments::{Payments, await_progress},
};

/// A smaller append has a copy in the journal, from which a restart would undo the damage.
const UNJOURNALLED_BYTES: usize = 150_000;
const MARKS: [&str; 3] = ["at the head", "in the middle", "at the tail"];

/// A partition that broker 1 prefers to lead, with `MARKS` far apart in it.
fn marked() -> (Cluster, Vec<String>) {
    marked_in(Cluster::start())
}

fn marked_in(cluster: Cluster) -> (Cluster, Vec<String>) {
    cluster.run("topic create t --partitions 1");
    let values = MARKS.map(|mark| format!("{mark}{}", ".".repeat(UNJOURNALLED_BYTES)));
    values.iter().for_each(|value| cluster.produce("t", [json!({"value": value})]));
    cluster.verify();
    (cluster, values.into())
}

fn problems(cluster: &Cluster) -> String {
    cluster.json("cluster status")["problems"].to_string()
}

#[test]
fn a_leader_with_a_flipped_bit_anywhere_is_repaired_and_gives_no_reader_a_damaged_byte() {
    let (mut cluster, values) = marked();
    for mark in MARKS {
        cluster.kill(&[1]);
        cluster.damage(1, mark);
        cluster.up();
        eventually("it leads", || cluster.partitions("t", "leader") == [1]);
        assert_eq!(cluster.values("t"), values);
        eventually("it is repaired", || cluster.segments_with(1, mark).len() == 1);
    }
    cluster.verify();
}

#[test]
fn the_scrub_finds_and_mends_rot_that_nobody_reads() {
    let (cluster, _) = marked();
    MARKS.iter().for_each(|mark| cluster.damage(3, mark));
    eventually("it is mended", || MARKS.iter().all(|mark| cluster.segments_with(3, mark).len() == 1));
    assert_ne!(cluster.status_of(3, "repairs"), 0);
}

#[test]
fn rot_that_no_peer_can_mend_shows_until_one_can() {
    let (mut cluster, _) = marked();
    cluster.kill(&[2, 3]);
    cluster.damage(1, MARKS[1]);
    eventually("it shows", || problems(&cluster).contains("its log on broker 1 is damaged"));
    cluster.up();
    eventually("it is mended", || problems(&cluster) == "[]");
    assert_eq!(cluster.segments_with(1, MARKS[1]).len(), 1);
}

#[test]
fn rot_in_an_only_replica_shows_until_it_expires_however_slow_the_scrub() {
    let (mut cluster, _) = marked_in(Cluster::with_brokers(1));
    // A round of the scrub then takes four minutes.
    cluster.configure(1, |config| config.scrub_rate = ByteSize::kib(64));
    cluster.run("topic create ballast --partitions 1");
    cluster.produce("ballast", vec![json!({"value": ".".repeat(UNJOURNALLED_BYTES)}); 100]);
    cluster.kill(&[1]);
    cluster.up();
    cluster.verify();
    cluster.damage(1, MARKS[0]);
    cluster.fails("cluster verify --wait 1s", &["topic t"]);
    eventually("it shows", || problems(&cluster).contains("its log on broker 1 is damaged"));
    cluster.run("topic alter t --retention 1s --force");
    eventually("it is forgotten", || problems(&cluster) == "[]");
}

#[test]
fn rot_in_an_only_replica_expires_from_a_compacted_topic_too() {
    let cluster = Cluster::with_brokers(1);
    cluster.run("topic create t --partitions 1 --compact");
    for mark in MARKS {
        cluster.produce("t", [json!({"key": "k", "value": "superseded"}), json!({"key": mark, "value": "v"})]);
    }
    eventually("it is compacted", || cluster.values("t").len() == MARKS.len() + 1);
    cluster.verify();
    cluster.damage(1, MARKS[0]);
    eventually("it shows", || problems(&cluster).contains("its log on broker 1 is damaged"));
    cluster.run("topic alter t --retention 1s --force");
    eventually("it is forgotten", || problems(&cluster) == "[]");
}

#[test]
fn a_damaged_copy_and_a_missing_one_do_not_go_on_without_the_good_one() {
    let mut cluster = Cluster::start();
    cluster.run("topic create t --partitions 1");
    cluster.verify();
    cluster.kill(&[3]);
    let value = format!("on two replicas{}", ".".repeat(UNJOURNALLED_BYTES));
    cluster.produce("t", [json!({"value": value})]);
    cluster.kill(&[1, 2]);
    cluster.damage(2, "on two replicas");

    let pair = [2, 3].map(|broker| cluster.foreground(broker));
    eventually("the two have a controller", || cluster.command("topic list").output().unwrap().status.success());
    cluster.fails("topic describe t", &["unavailable"]);
    let problems = problems(&cluster);
    assert!(problems.contains("partition 0 of topic t is unavailable"), "{problems}");
    drop(pair);
    cluster.up();
    cluster.verify();
    assert_eq!(cluster.values("t"), [value]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_needs_a_whole_copy_goes_on_while_the_majority_needs_it() {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 1 --compact --compaction-lag 0s");
    cluster.produce("t", ["superseded", "compacted"].map(|value| json!({"key": "first", "value": value})));
    eventually("it is compacted", || (1..=3).all(|broker| cluster.segments_with(broker, "superseded").is_empty()));
    cluster.kill(&[3]);

    let producer = cluster.client().await.producer("t", ProducerOptions::default()).await.unwrap();
    let load = tokio::spawn(async move {
        let began = Instant::now();
        while began.elapsed() < Duration::from_secs(5) {
            producer.send(Record::new("load").with_key("second")).await.unwrap();
            tokio::task::yield_now().await;
        }
        producer.flush().await
    });
    cluster.damage(1, "compacted");
    assert_eq!(cluster.values("t")[0], "compacted");
    load.await.unwrap().unwrap();
    eventually("it is repaired", || cluster.segments_with(1, "compacted").len() == 1);
}

/// In the end no broker has any of the files that it began with.
#[tokio::test(flavor = "multi_thread")]
async fn an_emptied_folder_a_lost_journal_and_a_garbled_identity_are_each_rebuilt_under_load() {
    let mut cluster = Cluster::start();
    let payments = Payments::start(&cluster).await;
    for broker in 1..=3 {
        await_progress(&cluster);
        cluster.kill(&[broker]);
        let dir = cluster.data_dir(broker).to_owned();
        match broker {
            1 => fs::remove_dir_all(&dir),
            2 => fs::remove_file(dir.join("journal-1")),
            _ => fs::write(dir.join("identity.toml"), [0xff; 80]),
        }
        .unwrap();
        cluster.up();
        cluster.verify();
        eventually("the damaged files are deleted", || !dir.join("set-aside").exists());
    }
    payments.check(&cluster).await;
}

#[test]
fn a_folder_cannot_take_the_place_of_one_that_is_in_use_nor_come_back_once_replaced() {
    let mut cluster = Cluster::start();
    let (start, original) =
        (format!("broker --config {}", cluster.of_broker(3, "config")), cluster.data_dir(3).to_owned());
    let use_folder =
        |cluster: &Cluster, name| cluster.configure(3, |config| config.data_dir = original.with_file_name(name));
    use_folder(&cluster, "other");
    cluster.fails(&start, &["cannot join", "running on another data folder"]);
    cluster.kill(&[3]);
    cluster.up();
    cluster.verify();
    cluster.kill(&[3]);
    use_folder(&cluster, "data");
    cluster.fails(&start, &["another data folder has taken the place of this one"]);
}

#[test]
fn state_whose_log_has_been_trimmed_is_copied_to_a_broker_that_lost_or_damaged_its_rocksdb() {
    let mut cluster = Cluster::start();
    ["t", "out"].iter().for_each(|topic| drop(cluster.run(&format!("topic create {topic} --partitions 1"))));
    cluster.deploy("sum", "running-total", "--input t --output out --set field=n");
    let round = |cluster: &Cluster, keys: usize| {
        cluster.produce("t", (0..keys).map(|key| json!({"key": format!("{key:050000}"), "value": r#"{"n": 1}"#})));
        cluster.wait("sum");
    };
    round(&cluster, 200);
    let first_segments = |cluster: &Cluster, broker| {
        let logs = fs::read_dir(cluster.data_dir(broker).join("logs")).unwrap();
        logs.filter(|log| log.as_ref().unwrap().path().join(format!("{:020}.log", 1)).exists()).count()
    };
    // The other logs are the metadata's, and those of three topics with the dead letters'.
    eventually("the task's log is trimmed", || (1..=3).all(|broker| first_segments(&cluster, broker) == 4));

    for broker in 1..=2 {
        cluster.kill(&[broker]);
        let store = cluster.data_dir(broker).join("store");
        if broker == 1 {
            fs::remove_dir_all(store).unwrap();
        } else {
            let files = fs::read_dir(store).unwrap().map(|file| file.unwrap().path());
            // Each table, since a kill during a compaction leaves one that is no longer in use, or not yet.
            for table in files.filter(|file| file.extension().is_some_and(|extension| extension == "sst")) {
                let mut bytes = fs::read(&table).unwrap();
                bytes.iter_mut().take(1).for_each(|byte| *byte ^= 1);
                fs::write(table, bytes).unwrap();
            }
        }
        cluster.up();
        eventually("it has been copied", || cluster.status_of(broker, "repairs") == 1);
        cluster.verify();
    }
    cluster.kill(&[3]);
    round(&cluster, 2);
    assert_eq!(cluster.values("out")[200..], [r#"{"count":2,"total":2}"#; 2]);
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
    fs::remove_dir_all(cluster.data_dir(1).join("store")).unwrap();
    cluster.up();
    await_progress(&cluster);
    payments.check(&cluster).await;
}

#[test]
fn a_full_disk_refuses_producers_and_does_all_else() {
    let mut cluster = Cluster::start();
    cluster.create(&["t", "doomed"]);
    cluster.run("topic create droppable --partitions 1 --drop-when-full");
    ["t", "droppable"].iter().for_each(|topic| cluster.produce(topic, [json!({"value": "before"})]));
    cluster.kill(&[3]);
    let free = cluster.status_of(1, "disk_bytes_free").as_u64().unwrap();
    cluster.configure(3, |config| config.disk_reserve = Some(ByteSize(free + free / 2)));
    cluster.up();
    cluster.verify();

    cluster.fails("produce t --records records.jsonl", &["the disk of broker 3 is full", "delete a topic"]);
    eventually("the topic that opted to makes room", || cluster.partitions("droppable", "start") == [1]);
    assert_eq!((cluster.values("t"), cluster.status_of(3, "disk")), (vec!["before".into()], json!("full")));
    cluster.kill(&[1]);
    cluster.run("topic delete doomed --force");
    assert_eq!(cluster.values("t"), ["before"]);

    cluster.kill(&[3]);
    cluster.configure(3, |config| config.disk_reserve = None);
    cluster.up();
    cluster.verify();
    cluster.produce("t", [json!({"value": "after"})]);
    assert_eq!(cluster.stored("t"), 2);
}

#[test]
fn a_replica_too_full_to_take_entries_still_deletes_what_has_expired() {
    let (mut cluster, _) = marked();
    cluster.kill(&[3]);
    cluster.produce("t", [json!({"value": "an entry that it cannot take"})]);
    cluster.configure(3, |config| config.disk_reserve = Some(ByteSize::pib(100)));
    cluster.up();
    cluster.run("topic alter t --retention 1s --force");
    eventually("it makes room", || MARKS.iter().all(|mark| cluster.segments_with(3, mark).is_empty()));
    assert_eq!(cluster.status_of(3, "disk"), "exhausted");
}

#[test]
fn of_two_folders_that_vanish_together_neither_is_disowned_so_that_one_can_come_back() {
    let mut cluster = Cluster::with_brokers(5);
    cluster.run("topic create t --partitions 1");
    cluster.produce("t", [json!({"value": "kept"})]);
    cluster.verify();
    cluster.kill(&[1, 2]);
    let (dir, unmounted) = (cluster.data_dir(2).to_owned(), cluster.data_dir(2).with_file_name("unmounted"));
    fs::remove_dir_all(cluster.data_dir(1)).and_then(|()| fs::rename(&dir, &unmounted)).unwrap();

    let mut waiting = [1, 2].map(|broker| cluster.foreground(broker));
    assert!(waiting.iter_mut().all(|it| it.says("could stop for good without this broker's old data folder")));
    fs::remove_dir_all(&dir).and_then(|()| fs::rename(&unmounted, &dir)).unwrap();
    assert!(waiting[1].says("as when a disk is mounted there"));
    drop(waiting);
    cluster.up();
    cluster.verify();
    assert_eq!(cluster.values("t"), ["kept"]);
}

#[test]
fn a_broker_that_stops_just_after_it_was_let_in_keeps_its_place_until_it_loses_votes() {
    let mut cluster = Cluster::start();
    let joins =
        |cluster: &Cluster| cluster.lines("audit list").iter().filter(|entry| entry["action"] == "join").count();
    let dir = cluster.data_dir(3).to_owned();
    let lose_journal = || Storage::NAMES[..2].iter().for_each(|name| fs::remove_file(dir.join(name)).unwrap());
    cluster.verify();
    cluster.kill(&[3]);
    lose_journal();
    // With a file in that folder's place, the broker fails right after its join has committed.
    fs::write(dir.join("set-aside"), "").unwrap();
    assert!(cluster.foreground(3).says("cannot prepare the data folder"));
    cluster.run("topic create founded-on-it");

    fs::remove_file(dir.join("set-aside")).unwrap();
    cluster.up();
    cluster.verify();
    assert_eq!(joins(&cluster), 1);

    cluster.kill(&[3]);
    lose_journal();
    cluster.up();
    cluster.verify();
    assert_eq!(joins(&cluster), 2);
}

#[test]
fn verify_fails_for_a_broker_that_is_down_and_for_a_record_altered_with_its_checksums() {
    let mut cluster = Cluster::start();
    cluster.run("topic create t --partitions 1 --segment-bytes 14");
    cluster.produce("t", [json!({"value": "pay 100", "timestamp": 1})]);
    assert_eq!(cluster.json("cluster verify"), json!({"raft_groups": 2, "records": 1, "problems": []}));
    cluster.run("dev down --dir dev");
    cluster.up();
    cluster.kill(&[2]);
    cluster.fails("cluster verify", &["broker 2 does not answer"]);

    let storage = Storage::open(Arc::new(OsDisk), cluster.data_dir(2)).unwrap();
    let (reader, (log, state)) = (storage.reader(), storage.logs().last().unwrap());
    let entry = reader.read(log, Seek::Offset(0), state.index_next, 1).unwrap().remove(0);
    let (mut forged, mut rewrite) =
        (BatchBuilder::default(), reader.rewrite(log, entry.index, entry.index + 1, 0).unwrap().unwrap());
    forged.push(&Record { timestamp: Some(1), ..Record::new("pay 900") });
    rewrite.push(Entry { payload: forged.finish(Compression::None).bytes().clone(), ..entry }).unwrap();
    assert!(rewrite.commit().unwrap());
    cluster.up();
    cluster
        .fails("cluster verify", &["partition 0 of topic t", "brokers 1 and 2 disagree on its records from offset 0"]);
}
