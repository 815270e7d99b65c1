//! Records on their way to files, and values on their way to an object store.

use std::{fs, process::Command};

use cauce_client::{Payloads, ProducerOptions, Reason, Record, Start};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, outside, succeeded},
    s3::S3,
};

/// Each has its number as its time in seconds, but the last is older than all.
fn filled() -> Cluster {
    let cluster = Cluster::with_brokers(1);
    cluster.run("topic create t --partitions 2");
    let record = |n: u64| json!({"partition": n % 2, "timestamp": 1000 * n, "key": n.to_string(), "value": json!({"n": n}).to_string()});
    let odd = json!({"partition": 1, "timestamp": 0, "value": {"base64": "/w=="}, "headers": [["h", null]]});
    cluster.produce("t", (1..1000).map(record).chain([odd]));
    cluster
}

fn names(cluster: &Cluster, dir: &str) -> Vec<String> {
    let entries = fs::read_dir(cluster.dir.path().join(dir)).unwrap();
    let mut names = Vec::from_iter(entries.map(|entry| format!("{dir}/{}", entry.unwrap().file_name().display())));
    names.retain(|name| name.contains("partition-"));
    names.sort();
    names
}

fn parse(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn an_interrupted_export_goes_on_to_the_end_that_it_began_with() {
    let cluster = filled();
    let (records, line) = (cluster.consume("t"), "export t --to out --file-size 10KiB");
    let obstacle = cluster.dir.path().join("out/partition-1-000002.jsonl");
    fs::create_dir_all(obstacle.join("in the way")).unwrap();
    cluster.fails(line, &["the same command goes on"]);
    fs::remove_dir_all(obstacle).unwrap();
    cluster.write("out/partition-0-000001.jsonl.done", "");
    let first = cluster.dir.path().join("out/partition-0-000001.jsonl");
    let written_at = fs::metadata(&first).unwrap().modified().unwrap();

    cluster.produce("t", [json!({"partition": 1, "value": "later"})]);
    cluster.fails(&format!("{line} --format parquet"), &["has another export"]);
    assert_eq!(cluster.json(line)["records"], 1000);
    let text: String =
        names(&cluster, "out").iter().map(|name| fs::read_to_string(cluster.dir.path().join(name)).unwrap()).collect();
    assert_eq!((parse(&text), fs::metadata(first).unwrap().modified().unwrap()), (records, written_at));

    let range = "export t --to range --since 1970-01-01T00:00:10Z --until 1970-01-01T00:00:20Z";
    assert_eq!(cluster.json(range)["records"], 10);
}

#[test]
fn duckdb_reads_the_parquet() {
    let Some(python) = outside("CAUCE_TEST_PYTHON") else { return };
    let cluster = filled();
    cluster.run("export t --to out --format parquet --file-size 20KiB");
    let query = "select count(*), count(distinct (partition, \"offset\")), sum((value->>'n')::int), max(epoch_ms(timestamp)), \
                 count(key), max(hex(value_binary)), max(len(headers)) from 'out/*.parquet'";
    let script = "import duckdb, sys; print(duckdb.connect(config={'autoinstall_known_extensions': 'false'}).sql(sys.argv[1]).fetchall()[0])";
    let found = succeeded(Command::new(python).args(["-c", script, query]).current_dir(&cluster.dir).output().unwrap());
    assert_eq!(found.trim(), "(1000, 1000, 499500, 999000, 999, 'FF', 12)");
}

#[test]
fn gpg_decrypts_an_export_for_each_of_its_recipients() {
    let cluster = filled();
    let gpg = |home: &str, line: &str| {
        fs::create_dir_all(cluster.dir.path().join(home)).unwrap();
        let mut gpg = Command::new("gpg");
        gpg.args(["--homedir", home, "--batch", "--quiet", "--pinentry-mode", "loopback", "--passphrase", ""]);
        let output = gpg.args(line.split(' ')).current_dir(&cluster.dir).output().expect("scripts/test installs gpg");
        let mut stop_agent = Command::new("gpgconf");
        stop_agent.args(["--homedir", home, "--kill", "gpg-agent"]).current_dir(&cluster.dir).status().unwrap();
        succeeded(output)
    };
    for (home, kind, export) in [
        ("modern", "future-default default", "--armor --export"),
        ("plain", "rsa2048 encrypt", "--export"),
        ("signer", "ed25519 sign", "--export"),
    ] {
        gpg(home, &format!("--quick-generate-key {home}@example.invalid {kind}"));
        gpg(home, &format!("--output {home}.key {export}"));
    }
    cluster.fails("export t --to out --encrypt-to signer.key", &["no part that may encrypt"]);
    cluster.fails("export t --to out --encrypt-to records.jsonl", &["no OpenPGP public key"]);
    cluster.run("export t --to out --encrypt-to modern.key --encrypt-to plain.key");
    assert_eq!(names(&cluster, "out"), [0, 1].map(|partition| format!("out/partition-{partition}-000001.jsonl.gpg")));
    for home in ["modern", "plain"] {
        let text: String = names(&cluster, "out").iter().map(|name| gpg(home, &format!("--decrypt {name}"))).collect();
        assert_eq!(parse(&text), cluster.consume("t"));
    }
}

#[tokio::test]
async fn a_large_value_travels_as_a_pointer_and_comes_back_checked() {
    let Some(s3) = S3::start() else { return };
    let cluster = Cluster::with_brokers(1);
    cluster.run("topic create t --partitions 1");
    let large = "statement ".repeat(1 << 20);
    cluster.write("large.jsonl", format!("{}\n{}", json!({"key": "k", "value": large}), json!({"value": "small"})));
    cluster.fails("produce t --records large.jsonl", &["--payloads"]);
    s3.run(&cluster, "produce t --records large.jsonl --payloads s3://plain/large");
    let read = parse(&s3.run(&cluster, "consume t --until-end --json --payloads s3://plain/large"));
    assert_eq!(
        [&read[0]["value"], &read[0]["headers"], &read[1]["value"]],
        [&json!(large), &json!([]), &json!("small")]
    );
    assert!(cluster.values("t")[0].contains("sha256"));

    let (client, payloads) = (cluster.client().await, Payloads::open(&s3.location("plain/large")).unwrap());
    let record = Record::new(vec![7; 2 << 20]).with_header("kind", "scan").with_timestamp(1);
    let refused =
        client.producer("t", ProducerOptions::default()).await.unwrap().send(record.clone()).await.err().unwrap();
    assert!(refused.reason() == Reason::TooLarge && refused.to_string().contains("Payloads"), "{refused}");
    let producer = client.producer("t", ProducerOptions::default().payloads(payloads.clone())).await.unwrap();
    let mut consumer = client.consumer("t").await.unwrap();
    consumer.seek(0, Start::Offset(producer.send(record.clone()).await.unwrap().await.unwrap().offset)).await.unwrap();
    let pointer = consumer.next().await.unwrap().unwrap().record;
    assert_eq!(payloads.resolve(pointer.clone()).await, Ok(record));

    s3.names("plain").iter().for_each(|name| assert_eq!(s3.request("PUT", name, &[], "forged").0, 200));
    assert!(payloads.resolve(pointer.clone()).await.unwrap_err().to_string().contains("altered"));
    let astray = Record { value: Some(r#"{"sha256": "../../secret", "bytes": 9}"#.into()), ..pointer };
    assert_eq!(payloads.resolve(astray).await.unwrap_err().reason(), Reason::Invalid);
}
