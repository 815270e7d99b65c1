//! Topics, records and contexts, as the command line shows them.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::fs::symlink,
    path::Path,
    process::{Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::cluster::{BINARY, Cluster, eventually, guests, repository, succeeded};

#[test]
fn topics_get_their_defaults_and_are_spread_evenly() {
    let cluster = Cluster::start();
    let created = cluster.json("topic create a");
    let shape = ["partition_count", "replica_count", "retention_ms", "segment_bytes"]
        .map(|field| created[field].as_u64().unwrap());
    assert_eq!(shape, [3, 3, 604_800_000, 1 << 30]);

    cluster.run("topic create b --partitions 12");
    eventually("each broker leads four", || {
        let leaders = cluster.partitions("b", "leader");
        (1..=3).all(|broker| leaders.iter().filter(|&&leader| leader == broker).count() == 4)
    });
    let lone_homes = ["c", "d", "e"].map(|name| {
        let output = cluster.command(&format!("topic create {name} --partitions 1 --replicas 1")).output().unwrap();
        let warnings = String::from_utf8(output.stderr).unwrap();
        assert!(warnings.contains("not a multiple of the 3 brokers") && warnings.contains("3 is safe"), "{warnings}");
        cluster.partitions(name, "leader")[0]
    });
    assert_eq!(lone_homes, [1, 2, 3]);

    cluster.fails("topic create a", &["exists already"]);
    cluster.fails("topic create f --replicas 4", &["with 3 brokers", "from 1 to 3"]);
    cluster.fails("topic create f --partitions 0", &["from 1 to 4096"]);
    cluster.fails("topic create ../f", &["cannot name a topic", "ASCII letters"]);
    cluster.fails("topic describe f", &["no topic named \"f\"", "cauce topic list"]);
    cluster.fails("topic delete a", &["--force"]);
    assert_eq!(cluster.command("topic create").output().unwrap().status.code(), Some(2));
    assert!(cluster.lines("topic list").iter().map(|topic| topic["name"].clone()).eq(["a", "b", "c", "d", "e"]));
}

#[test]
fn a_deleted_topic_leaves_every_disk_even_one_that_was_away() {
    let mut cluster = Cluster::start();
    cluster.create(&["t"]);
    cluster.produce("t", [json!({"value": "old"})]);
    cluster.kill(&[3]);
    cluster.run("topic delete t --force");
    cluster.up();
    for broker in 1..=3 {
        let logs = Path::new(cluster.of_broker(broker, "data_dir")).join("logs");
        eventually("only the metadata's log is left", || fs::read_dir(&logs).unwrap().count() == 1);
    }
    cluster.create(&["t"]);
    assert_eq!(cluster.stored("t"), 0);
}

#[test]
fn records_come_back_exactly_as_they_went_in() {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 6 --max-future unlimited");
    let binary = json!({"base64": "/wA="});
    let headers = json!([["h", "1"], ["h", null], ["", ""], ["h", binary]]);
    let contents = [json!(null), json!(""), json!("null"), binary.clone(), json!("line\nbreak \u{1b}[2J ñ")];
    let record = |(offset, content)| json!({"partition": 4, "offset": offset, "timestamp": i64::MAX, "key": content, "value": content, "headers": headers});
    let records: Vec<_> = (0..).zip(contents).map(record).collect();
    cluster.produce("t", records.clone());
    assert_eq!(cluster.consume("t"), records);
    assert_eq!(cluster.lines("consume t --partition 4 --from 3 --count 1"), records[3..4]);

    let text = cluster.run("consume t --until-end");
    assert!(text.lines().count() == 5 && !text.contains('\u{1b}'), "{text}");
}

#[test]
fn a_following_consumer_sees_lines_as_they_are_piped_in_and_ends_quietly_with_its_reader() {
    let cluster = Cluster::start();
    cluster.create(&["t"]);
    let mut consumer = cluster.spawn("consume t --json");
    let mut lines = BufReader::new(consumer.stdout.take().unwrap()).lines();
    let mut producer = cluster.command("produce t --key k").stdin(Stdio::piped()).spawn().unwrap();
    let mut input = producer.stdin.take().unwrap();
    for key in ["first", "second"] {
        writeln!(input, "{}", json!({"k": key})).unwrap();
        assert!(lines.next().unwrap().unwrap().contains(&format!(r#""key":"{key}""#)));
    }
    drop(lines);
    write!(input, "{}\nnot JSON\n", json!({"k": "third"})).unwrap();
    let said = String::from_utf8(producer.wait_with_output().unwrap().stderr).unwrap();
    assert!(said.contains("the first 3 records were stored") && said.contains("line 4"), "{said}");
    succeeded(consumer.wait_with_output().unwrap());
}

#[test]
fn a_file_with_a_bad_row_sends_nothing() {
    let cluster = Cluster::start();
    cluster.create(&["t"]);
    cluster.write("rows.csv", "id;at\n1;2018-04-01\n2;yesterday\n");
    cluster.fails("produce t --file rows.csv --time at", &["nothing was sent", "line 3", "ISO 8601"]);
    cluster.fails("produce nope --file rows.csv", &["no topic named \"nope\""]);
    cluster.write("rows.csv", "id;at\n1;2018-04-01\n;2018-04-02\n3;2918-04-01\n");
    cluster.fails("produce t --file rows.csv --time at", &["nothing was sent", "line 4", "in the future"]);
    cluster.run("topic create latest --compact");
    cluster.fails("produce latest --file rows.csv --key id", &["nothing was sent", "line 3", "needs a key"]);
    assert_eq!((cluster.stored("t"), cluster.stored("latest")), (0, 0));
}

#[test]
fn an_interrupted_producer_says_what_it_has_stored() {
    let cluster = Cluster::with_brokers(1);
    cluster.create(&["t"]);
    let mut producer = cluster.command("produce t").stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut input = producer.stdin.take().unwrap();
    input.write_all(b"{}\n{}\n").unwrap();
    eventually("both are stored", || cluster.stored("t") == 2);
    kill_process(Pid::from_child(&producer), Signal::INT).unwrap();
    let output = producer.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code().is_none() && said.contains("the first 2 records were stored"), "{said}");
}

#[test]
fn a_context_is_found_by_name_or_as_the_current_one() {
    let cluster = Cluster::with_brokers(1);
    cluster.run("topic create t");
    let without_variable = |line| cluster.command(line).env_remove("CAUCE_CONTEXT").output().unwrap();
    assert!(String::from_utf8(without_variable("topic list").stderr).unwrap().contains("cauce dev up"));

    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| cluster.file(name));
    cluster.run(&format!(
        "context create by-hand --broker {} --ca {ca} --cert {cert} --key {key}",
        cluster.of_broker(1, "grpc")
    ));
    cluster.run("context create mine --from dev/context.toml");
    assert_eq!(cluster.json("topic list --context by-hand")["name"], "t");
    cluster.run("context use mine");
    succeeded(without_variable("topic describe t"));
    cluster.run("context delete by-hand");
    assert_eq!(cluster.json("context list")["current"], true);
    cluster.fails("topic list --context by-hand", &["no context named by-hand"]);
}

#[test]
fn commands_that_delete_ask_on_a_terminal() {
    let cluster = Cluster::with_brokers(1);
    cluster.create(&["in", "out"]);
    cluster.deploy("f", "running-total", "--input in --output out --set field=n");
    cluster.run("context create mine --from dev/context.toml");
    cluster.run("function shadow f");
    cluster.run("quota set * --produce 1MiB/s");
    let revoke = format!("token revoke {}", cluster.json("token create --scope all")["id"]);
    let answer = |line: &str, answer: &str| {
        let mut terminal = cluster.on_terminal(line).spawn().unwrap();
        writeln!(terminal.stdin.as_ref().unwrap(), "{answer}").unwrap();
        let _open = terminal.stdin.take();
        let output = terminal.wait_with_output().unwrap();
        let shown = String::from_utf8(output.stdout).unwrap();
        (shown.contains("[y/N]"), shown.contains("nothing was deleted"), output.status.success())
    };
    for line in [
        &revoke,
        "quota delete '*'",
        "function shadow f --drop",
        "dlq discard f --all --reason junk",
        "group reset f --to earliest --clear-state",
        "function delete f",
        "topic delete in",
        "context delete mine",
    ] {
        assert_eq!(answer(line, ""), (true, true, false), "{line}");
        assert_eq!(answer(line, "y"), (true, false, true), "{line}");
    }
    assert_eq!(answer("topic delete out --force", ""), (false, false, true));
}

#[test]
fn the_benchmark_reads_back_what_it_wrote_and_cleans_up() {
    let cluster = Cluster::start();
    let report = cluster.json("bench --duration 1s --rate 500");
    assert_eq!(report["records"], 500);
    assert!(report["latency_ms"]["p50"].as_f64().unwrap() > 0.0);
    assert!(cluster.lines("topic list").is_empty());
}

/// The demo itself checks that no payment is lost, and that the alerts are those it planted.
#[test]
fn the_demo_runs_in_an_empty_home_and_leaves_other_folders_alone() {
    let home = tempfile::tempdir().unwrap();
    let cauce = |line: &str| {
        let mut command = Command::new(BINARY);
        command.args(line.split(' ')).env_clear().env("HOME", home.path()).current_dir(&home).output().unwrap()
    };
    let (first, second, elsewhere) = (cauce("demo"), cauce("demo --json"), cauce("demo --dir .local"));
    succeeded(cauce("dev down --dir .local/share/cauce/demo"));
    assert!(succeeded(first).contains("ALERT  2025-03-01T01:40:07  card-9001  4 payments within a minute, $796.00"));
    assert!(succeeded(second).contains(r#""alerts":5"#));
    assert!(String::from_utf8_lossy(&elsewhere.stderr).contains("left alone"));
}

#[test]
fn the_readmes_short_run_prints_its_alert() {
    let (dir, readme) = (tempfile::tempdir().unwrap(), fs::read_to_string(repository().join("README.md")).unwrap());
    let section = readme.split_once("## A short run").unwrap().1;
    let block = |kind| section.split_once(&format!("```{kind}\n")).unwrap().1.split_once("```").unwrap().0;
    let target = dir.path().join("target");
    fs::create_dir_all(target.join("release")).unwrap();
    symlink(BINARY, target.join("release/cauce")).unwrap();
    symlink(guests(), target.join("guests")).unwrap();
    let script = format!("trap 'cauce dev down --dir .cauce/tour >&2' EXIT\n{}", block("sh"));
    let mut bash = Command::new("bash");
    let printed =
        succeeded(bash.args(["-eu", "-c", &script]).current_dir(&dir).env("HOME", dir.path()).output().unwrap());
    assert!(printed.ends_with(block("text")), "{printed}");
}

#[test]
fn the_guest_that_the_demo_carries_is_current() {
    succeeded(Command::new(repository().join("scripts/demo-guest")).arg("--check").output().unwrap());
}

#[test]
fn a_mistyped_name_gets_a_suggestion_only_of_what_the_user_may_see() {
    let cluster = Cluster::with_brokers(1);
    cluster.create(&["payments"]);
    cluster.deploy("velocity", "velocity", "--input payments");
    cluster.fails("consume paymnets", &["Did you mean payments?"]);
    cluster.fails("dlq list Velocity", &["Did you mean velocity?"]);
    ["create ann", "grant ann read:topic:payment", "access ann --out ann"]
        .iter()
        .for_each(|it| drop(cluster.run(&format!("user {it}"))));
    let refused = cluster.command("consume payment --context ann/context.toml").output().unwrap();
    let said = String::from_utf8_lossy(&refused.stderr);
    assert!(said.contains("no topic named") && !said.contains("payments"), "{said}");
}

#[test]
fn no_command_minds_a_closed_pipe() {
    let cluster = Cluster::with_brokers(1);
    for line in ["--help", "completions bash", "topic list", "cluster status", "audit list", "plan --rate 1MB/s"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = cluster.command(line).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert!(status.success(), "{line}: {status}");
    }

    cluster.copy_guest("running-total");
    cluster.write("rows.csv", "n,m\n1,1\n,2\n");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let trial =
        cluster.command("function test running-total.wasm --set field=n --file rows.csv").stdout(writer).output();
    assert!(
        String::from_utf8_lossy(&trial.unwrap().stderr).contains("there would be 1 dead letter"),
        "a verdict is not lost"
    );
}
