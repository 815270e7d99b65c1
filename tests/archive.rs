//! Topics whose older records are in a folder or in S3.

use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use bytesize::ByteSize;
use cauce_client::Location;
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, eventually, succeeded},
    kafka::programs::{Library, Programs, settings_file},
    s3::{Line, S3},
};

const BRIEF: &str = "--archive --retention 1s --archive-interval 1s";

/// Record `n` is in partition 0 with the timestamp `1000 * n`.
fn numbered(numbers: Range<u64>) -> impl Iterator<Item = Value> {
    numbers.map(|n| json!({"partition": 0, "timestamp": 1000 * n, "value": format!("archived-{n}-{:200}", "")}))
}

fn numbers(records: &[Value]) -> Vec<u64> {
    records.iter().map(|record| record["value"].as_str().unwrap().split('-').nth(1).unwrap().parse().unwrap()).collect()
}

fn files(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files = Vec::from_iter(entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }));
    files.retain(|path| path.extension().is_some_and(|extension| extension == "batches"));
    files.sort();
    files
}

impl Cluster {
    /// `mark` is in every record of the topic.
    #[track_caller]
    pub fn await_departure(&self, topic: &str, mark: &str) {
        eventually("all is archived", || self.partitions(topic, "local_start") == self.partitions(topic, "end"));
        eventually("it has left the disks", || (1..=3).all(|broker| self.segments_with(broker, mark).is_empty()));
    }

    fn stall(&self) -> Option<String> {
        let status = self.json("cluster status");
        let stall = status["problems"].as_array().unwrap().iter().find(|it| it.as_str().unwrap().contains("archive"));
        assert_eq!(status["archives_stalled"], u64::from(stall.is_some()));
        stall.map(Value::to_string)
    }
}

#[test]
fn archived_records_are_read_as_any_other_through_changes_of_leader() {
    let mut cluster = Cluster::start();
    cluster.run(&format!("topic create t --partitions 1 {BRIEF}"));
    for round in 0..3 {
        cluster.produce("t", numbered(5000 * round..5000 * (round + 1)));
        cluster.kill(&[cluster.partitions("t", "leader")[0] as u32]);
        cluster.up();
    }
    cluster.await_departure("t", "archived-");
    cluster.run("topic alter t --retention 1h");
    cluster.produce("t", numbered(15_000..15_010));

    assert_eq!(numbers(&cluster.consume("t")), Vec::from_iter(0..15_010));
    assert_eq!(cluster.partitions("t", "start"), [0]);
    for (from, first) in [("7777", 7777), ("1970-01-01T03:00:00.5Z", 10_801), ("1970-01-01T04:10:05Z", 15_005)] {
        assert_eq!(numbers(&cluster.lines(&format!("consume t --from {from} --count 1"))), [first]);
    }
    assert_eq!(cluster.lines("consume t --group g --count 10").len(), 10);
    assert_eq!(cluster.group("g")["lag"], 15_000);
    if Programs::installed().is_some() {
        let mut kcat = std::process::Command::new("kcat");
        kcat.arg("-F").arg(settings_file(&cluster, Library::Kcat, "")).args(["-C", "-t", "t", "-e", "-f", "%o\n"]);
        assert!(succeeded(kcat.output().unwrap()).lines().map(|line| line.parse::<u64>().unwrap()).eq(0..15_010));
    }
    cluster.verify();

    cluster.fails("topic alter t --compact", &["cannot be compacted"]);
    cluster.fails("topic alter t --archive=false", &["--archive-retention"]);
    let sized =
        "topic alter t --archive=false --retention forever --retention-bytes 1MiB --archive-retention 7d --force";
    cluster.fails(sized, &["limit on its size"]);
    let archive = cluster.dir.path().join("dev/cluster/archive");
    assert!(!files(&archive).is_empty());
    cluster.run("topic delete t --force");
    eventually("its objects are deleted", || files(&archive).is_empty());
}

#[test]
fn a_quiet_topic_is_archived_on_a_timer_and_the_archive_expires_by_its_own_retention() {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 1 --archive --archive-interval 1s --archive-retention 1s");
    cluster.produce("t", numbered(0..10));
    eventually("it is archived", || cluster.partitions("t", "archived") == [10]);
    let archive = cluster.dir.path().join("dev/cluster/archive");
    assert_eq!((cluster.partitions("t", "local_start"), cluster.consume("t").len()), (vec![0], 10));
    assert!(!files(&archive).is_empty());

    cluster.run("topic alter t --retention 1s");
    eventually("it expires", || cluster.partitions("t", "start") == [10] && files(&archive).is_empty());
}

#[test]
fn a_damaged_or_missing_object_is_an_error_and_never_a_gap() {
    let cluster = Cluster::start();
    cluster.run(&format!("topic create t --partitions 1 {BRIEF}"));
    cluster.produce("t", numbered(0..10));
    cluster.await_departure("t", "archived-");
    let objects = files(&cluster.dir.path().join("dev/cluster/archive"));
    let whole = Vec::from_iter(objects.iter().map(|object| fs::read(object).unwrap()));
    for (object, bytes) in objects.iter().zip(&whole) {
        fs::write(object, [&bytes[..bytes.len() - 1], &[!bytes[bytes.len() - 1]]].concat()).unwrap();
    }
    let fetch = || {
        let request = cauce_client::v1::FetchRequest { topic: "t".into(), ..Default::default() };
        let fetch = async { cauce_client::v1::log_client::LogClient::new(cluster.channel(1)).fetch(request).await };
        tokio::runtime::Runtime::new().unwrap().block_on(fetch).map(|fetched| fetched.into_inner().records.len())
    };
    assert!(fetch().unwrap_err().message().contains("is damaged"));
    objects.iter().for_each(|object| fs::remove_file(object).unwrap());
    cluster.fails("cluster verify --wait 1s", &["the archive has no object with offset 0"]);
    objects.iter().zip(whole).for_each(|(object, bytes)| fs::write(object, bytes).unwrap());
    assert_eq!(numbers(&cluster.consume("t")), Vec::from_iter(0..10));
}

#[test]
fn brokers_that_do_not_share_one_folder_cannot_archive() {
    let mut cluster = Cluster::start();
    cluster.reconfigure(|config| config.archive = Location::new("own"));
    cluster.fails("topic create t --archive", &["cannot archive", "shared folder"]);
    assert!(cluster.lines("topic list").is_empty());
}

#[test]
fn with_s3_stopped_breaking_or_slow_nothing_is_lost_and_the_stall_shows_until_it_has_caught_up() {
    let Some(mut s3) = S3::start() else { return };
    let mut cluster = Cluster::start();
    cluster.reconfigure(|config| config.archive = s3.location("plain/archive"));
    cluster.run(&format!("topic create t --partitions 1 {BRIEF}"));
    for (round, fault) in (0..).zip([None, Some(Line::Breaking), Some(Line::Slow)]) {
        match fault {
            Some(line) => s3.set(line),
            None => s3.stop(),
        }
        let (before, after) = (2000 * round, 2000 * (round + 1));
        cluster.produce("t", numbered(before..after));
        eventually("the stall shows", || cluster.stall().is_some_and(|it| it.contains("partition 0 of topic t")));
        assert!(cluster.partitions("t", "local_start")[0] <= cluster.partitions("t", "archived")[0], "{round}");
        assert!(cluster.partitions("t", "archived")[0] < after, "{round}");
        assert_eq!(numbers(&cluster.lines(&format!("consume t --from {} --until-end", after - 1))), [after - 1]);
        match fault {
            Some(_) => s3.set(Line::Clear),
            None => s3.resume(),
        }
        cluster.await_departure("t", "archived-");
        eventually("the stall is over", || cluster.stall().is_none());
    }
    assert_eq!(numbers(&cluster.consume("t")), Vec::from_iter(0..6000));
    cluster.verify();
}

#[test]
fn a_stalled_archive_slows_its_producers_before_the_disk_fills_and_no_others() {
    let Some(mut s3) = S3::start() else { return };
    let mut cluster = Cluster::start();
    let free = cluster.status_of(1, "disk_bytes_free").as_u64().unwrap();
    cluster.reconfigure(|config| {
        (config.archive, config.disk_reserve) = (s3.location("plain"), Some(ByteSize(free / 10 * 7)));
    });
    cluster.run("topic create t --partitions 1 --archive --drop-when-full");
    cluster.run("topic create other --partitions 1");
    s3.stop();
    cluster.produce("t", numbered(0..10));
    eventually("the stall shows", || cluster.stall().is_some());

    let produce = || {
        let records = vec![cauce_client::v1::Record { value: Some("probe-0".into()), ..Default::default() }];
        let request = cauce_client::v1::ProduceRequest { topic: "t".into(), records, ..Default::default() };
        let produce = async { cauce_client::v1::log_client::LogClient::new(cluster.channel(1)).produce(request).await };
        tokio::runtime::Runtime::new().unwrap().block_on(produce)
    };
    eventually("producers must wait", || produce().is_err_and(|status| status.message().contains("archive is behind")));
    let stored = cluster.stored("t");
    cluster.produce("other", numbered(0..10));
    let waiting = cluster.spawn("produce t --records records.jsonl");
    assert_eq!((cluster.partitions("t", "local_start"), cluster.consume("t").len() as u64), (vec![0], stored));

    s3.resume();
    succeeded(waiting.wait_with_output().unwrap());
    assert_eq!(cluster.consume("t").len() as u64, stored + 10);
}
