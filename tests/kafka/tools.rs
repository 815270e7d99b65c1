//! Kafka's own command-line tools.

use std::process::{Command, Output};

use serde_json::json;

use super::programs::{Library, Programs, Running, bootstrap, feed, settings_file};
use crate::cluster::{Cluster, eventually, succeeded, texts};

const TOPICS: &str = "TopicCommand";
const CONFIGS: &str = "ConfigCommand";
const GROUPS: &str = "consumer.group.ConsumerGroupCommand";
const CONSUMER: &str = "consumer.ConsoleConsumer";

struct Tools {
    programs: Programs,
    cluster: Cluster,
}

impl Tools {
    fn start() -> Option<Self> {
        Some(Self { programs: Programs::installed()?, cluster: Cluster::start() })
    }

    fn command(&self, tool: &str, line: &str) -> Command {
        let mut java = self.programs.java(&format!("org.apache.kafka.tools.{tool}"));
        java.current_dir(&self.cluster.dir)
            .args(line.split(' '))
            .args(["--bootstrap-server", &bootstrap(&self.cluster)]);
        java.arg(if tool == "ClusterTool" { "--config" } else { "--command-config" }).arg(settings_file(
            &self.cluster,
            Library::Java,
            "",
        ));
        java
    }

    /// Returns its output, with single spaces.
    #[track_caller]
    fn run(&self, tool: &str, line: &str) -> String {
        let printed = succeeded(feed(self.command(tool, line), ""));
        printed.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n").collect()
    }

    /// On either stream, whatever its exit code.
    #[track_caller]
    fn says(&self, tool: &str, line: &str, wanted: &str) {
        let Output { stdout, stderr, .. } = feed(self.command(tool, line), "");
        has(&String::from_utf8_lossy(&[stdout, stderr].concat()), &[wanted]);
    }
}

#[track_caller]
fn has(printed: &str, wanted: &[&str]) {
    wanted.iter().for_each(|text| assert!(printed.contains(text), "no {text:?} in: {printed}"));
}

#[test]
fn the_topic_and_config_tools_work() {
    let Some(tools) = Tools::start() else { return };
    let ours = |field: &str| tools.cluster.json("topic describe t")[field].clone();
    tools.run(TOPICS, "--create --topic t --partitions 2 --replication-factor 3 --config retention.bytes=1000000");
    assert_eq!(ours("retention_bytes"), 2_000_000);
    tools.says(TOPICS, "--create --topic u --config segment.ms=5", "segment.ms is not a config that Cauce has");
    tools.run(TOPICS, "--alter --topic t --partitions 3");
    assert_eq!(tools.run(TOPICS, "--list"), "t\n");
    let leader = format!("Partition: 2 Leader: {}", tools.cluster.partitions("t", "leader")[2]);
    has(
        &tools.run(TOPICS, "--describe"),
        &["PartitionCount: 3 ReplicationFactor: 3", "retention.bytes=1000000", &leader],
    );

    let configs = |line| tools.run(CONFIGS, &format!("--entity-type topics --entity-name t {line}"));
    configs(
        "--alter --add-config retention.ms=5000000,cleanup.policy=[compact,delete] --delete-config retention.bytes",
    );
    assert_eq!(["retention_ms", "compact", "retention_bytes"].map(ours), [json!(5_000_000), json!(true), json!(-1)]);
    has(&configs("--describe"), &["retention.ms=5000000", "cleanup.policy=compact,delete"]);
    has(
        &tools.run(CONFIGS, "--describe --all --entity-type brokers --entity-name 2"),
        &["auto.create.topics.enable=false"],
    );

    tools.cluster.produce("t", (0..5).map(|_| json!({"partition": 1, "key": "k", "value": "v"})));
    tools.cluster.write(
        "cuts.json",
        json!({"version": 1, "partitions": [{"topic": "t", "partition": 1, "offset": 3}]}).to_string(),
    );
    has(&tools.run("DeleteRecordsCommand", "--offset-json-file cuts.json"), &["low_watermark: 3"]);
    has(&tools.run("GetOffsetShell", "--topic t --time earliest"), &["t:0:0", "t:1:3"]);

    tools.cluster.create(&["in"]);
    tools.cluster.deploy("f", "misbehave", "--input in --table rows=t");
    tools.says(TOPICS, "--alter --topic t --partitions 4", "PolicyViolationException: function f has t as a table");
    tools.cluster.run("function delete f --force");
    tools.run(TOPICS, "--delete --topic in");

    let id = tools.cluster.json("cluster status")["id"].clone();
    has(&tools.run("ClusterTool", "cluster-id"), &["Cluster ID: ", id.as_str().unwrap_or_default()]);

    tools.cluster.kill(&[3]);
    eventually("it shows", || tools.run(TOPICS, "--describe --under-replicated-partitions").lines().count() == 3);
    tools.run(TOPICS, "--delete --topic t");
    tools.cluster.fails("topic describe t", &["no topic"]);
}

#[test]
fn the_console_and_group_tools_work_and_show_functions() {
    let Some(tools) = Tools::start() else { return };
    let cluster = &tools.cluster;
    ["t", "out"].iter().for_each(|topic| drop(cluster.run(&format!("topic create {topic} --partitions 1"))));
    succeeded(feed(tools.command("ConsoleProducer", "--topic t"), "one\ntwo\nthree\n"));
    assert_eq!(tools.run(CONSUMER, "--topic t --group g --from-beginning --max-messages 2"), "one\ntwo\n");
    let modern =
        Running::start(tools.command(
            CONSUMER,
            "--include t.* --group modern --from-beginning --command-property group.protocol=consumer",
        ));
    eventually("it reads by a pattern", || modern.lines().len() == 3);
    cluster.deploy("f", "misbehave", "--input t --output out --from earliest");
    cluster.wait("f");
    cluster.run("function pause f");
    cluster.produce("t", texts(0, ["four"]));
    cluster.wait("modern");

    has(
        &tools.run(GROUPS, "--list --state --type"),
        &["f Classic Stable", "g Classic Empty", "modern Consumer Stable"],
    );
    has(&tools.run(GROUPS, "--describe --all-groups"), &["f t 0 3 4 1 broker-", "g t 0 2 4 2 -", "modern t 0 4 4 0 "]);
    has(&tools.run(GROUPS, "--describe --group modern --members --verbose"), &["/127.0.0.1 console-consumer 1", "t:0"]);
    assert_eq!(cluster.group("g")["lag"], 2);

    tools.run(GROUPS, "--reset-offsets --group g --topic t --to-datetime 2001-01-01T00:00:00.000 --execute");
    assert_eq!(cluster.group("g")["lag"], 4);
    cluster.run("group reset g --to 3");
    assert_eq!(tools.run(CONSUMER, "--topic t --group g --max-messages 1"), "four\n");
    has(&tools.run(GROUPS, "--delete-offsets --group g --topic t"), &["Successful"]);
    assert_eq!(cluster.group("g")["partitions"], json!([]));
    tools.says(GROUPS, "--delete --group g --group modern --group f", "GroupNotEmptyException");
    assert_eq!(Vec::from_iter(cluster.lines("group list").iter().map(|group| group["name"].clone())), ["f", "modern"]);
}

#[test]
fn the_perf_tools_work() {
    let Some(tools) = Tools::start() else { return };
    tools.cluster.create(&["t"]);
    has(
        &tools.run("ProducerPerformance", "--topic t --num-records 50000 --record-size 500 --throughput -1"),
        &["50000 records sent"],
    );
    assert_eq!(tools.cluster.stored("t"), 50_000);
    has(&tools.run("ConsumerPerformance", "--topic t --num-records 50000 --timeout 100000"), &[", 50000, "]);
}
