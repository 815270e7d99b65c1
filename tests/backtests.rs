//! Running a module over history, and the tutorial that takes a rule from there to `decide`.

use std::{env, fs, path::Path, process::Command};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{
    cluster::{BINARY, Cluster, eventually, guests, outside, repository, succeeded},
    script::{scripted, steps},
};

const MINUTE: i64 = 60_000;

impl Cluster {
    /// The key, time and value of each record in a file, sorted.
    pub fn outputs_in(&self, file: &str) -> Vec<String> {
        let lines = fs::read_to_string(self.dir.path().join(file)).unwrap();
        essence(lines.lines().map(|line| serde_json::from_str(line).unwrap()))
    }

    pub fn outputs_of(&self, topic: &str) -> Vec<String> {
        essence(self.consume(topic).into_iter())
    }
}

fn essence(records: impl Iterator<Item = Value>) -> Vec<String> {
    let mut essence = Vec::from_iter(records.map(|it| json!([it["key"], it["timestamp"], it["value"]]).to_string()));
    essence.sort();
    essence
}

/// Five cards each pay `n` cents in minute `n`.
fn payments(minutes: std::ops::Range<i64>) -> impl Iterator<Item = Value> {
    let payment = |n: i64, card: i64| json!({"key": format!("c{card}"), "timestamp": n * MINUTE, "value": json!({"cents": n, "shop": card % 2}).to_string()});
    minutes.flat_map(move |n| (0..5).map(move |card| payment(n, card)))
}

#[test]
fn a_backtest_of_archived_and_re_keyed_history_equals_the_live_run_and_touches_nothing() {
    let cluster = Cluster::start();
    cluster.run("topic create payments --archive --retention 1s");
    cluster.run("topic create by-shop --archive --retention 1s");
    cluster.create(&["totals"]);
    cluster.produce("payments", payments(0..3000));
    // Its tasks write in no order, so only the brokers' watermarks keep those records from being late.
    cluster.deploy("rekey", "rekey", "--input payments --output by-shop --set field=shop");
    cluster.deploy(
        "totals",
        "running-total",
        "--input by-shop --output totals --set field=cents --order event-time --idle 1s",
    );
    ["rekey", "totals"].iter().for_each(|name| cluster.wait(name));
    eventually("it is all archived", || {
        cluster.partitions("by-shop", "local_start") == cluster.partitions("by-shop", "end")
    });

    let (line, before) = (
        "function backtest running-total.wasm --input by-shop --set field=cents --order event-time",
        cluster.group("totals"),
    );
    let first = cluster.json(&format!("{line} --from earliest --out first.jsonl"));
    assert_eq!([&first["records"], &first["outputs"], &first["late"]], [15_000, 15_000, 0]);
    assert_eq!(cluster.outputs_in("first.jsonl"), cluster.outputs_of("totals"));
    assert_eq!(cluster.json(line)["digest"], first["digest"]);
    assert_ne!(cluster.json(&line.replace("cents", "shop"))["digest"], first["digest"]);
    cluster.copy_guest("daily-totals");
    let days = "function backtest daily-totals.wasm --input by-shop --order event-time";
    assert_eq!(
        [days.to_owned(), format!("{days} --until 1970-01-09")].map(|line| cluster.json(&line)["outputs"].clone()),
        [4, 6]
    );
    let offsets =
        |group: &Value| Value::from_iter(group["partitions"].as_array().unwrap().iter().map(|it| it["offset"].clone()));
    assert_eq!((offsets(&cluster.group("totals")), cluster.stored("totals")), (offsets(&before), 15_000));
}

#[test]
fn a_range_with_its_warm_up_gives_that_part_of_the_whole_and_a_comparison_names_what_differs() {
    let cluster = Cluster::start();
    cluster.create(&["payments", "alerts"]);
    (0..6).for_each(|part| cluster.produce("payments", payments(10 * part..10 * (part + 1))));
    cluster.deploy("live", "velocity", "--input payments --output alerts --set window=5m --set payments_max=3");
    let backtest =
        |options: &str| format!("function backtest velocity.wasm --compare live {options}").trim_end().to_owned();
    let counts = |options: &str| {
        let comparison = cluster.json(&backtest(options))["comparison"].take();
        ["same", "added", "dropped", "changed"].map(|field| comparison[field].as_u64().unwrap() / 5)
    };
    assert_eq!(counts("--out all.jsonl"), [57, 0, 0, 0]);
    assert_eq!(counts("--set payments_max=2"), [57, 1, 0, 0]);
    assert_eq!(counts("--set payments_max=4 --set window=6m"), [1, 0, 1, 55]);
    let text = cluster.run(&backtest("--set payments_max=4"));
    assert!(
        text.contains("5 dropped") && text.contains(r#"- alerts 1970-01-01T00:03:00.000Z c0 {"payments":4,"cents":6}"#),
        "{text}"
    );

    let range = "--from 1970-01-01T00:20:00Z --until 1970-01-01T00:30:00Z";
    assert_eq!(counts(range)[0], 7);
    assert_eq!(
        cluster.json(&backtest(&format!("{range} --warm-up 5m --out part.jsonl")))["warm_up_missing_ms"],
        Value::Null
    );
    let (all, part) = (cluster.outputs_in("all.jsonl"), cluster.outputs_in("part.jsonl"));
    assert!(part.len() == 50 && part.iter().all(|output| all.contains(output)));
    let short = cluster.command(&backtest(&format!("{range} --warm-up 1h"))).output().unwrap();
    assert!(String::from_utf8_lossy(&short.stderr).contains("too short for the warm-up, by 40m"), "{short:?}");

    cluster.create(&["newer"]);
    let both = format!("function backtest velocity.wasm --input payments --input newer {range} --warm-up 5m");
    let settings = "--set window=5m --set payments_max=3";
    let missing = || cluster.json(&format!("{both} {settings}"))["warm_up_missing_ms"].take();
    assert_eq!(missing(), 5 * MINUTE);
    cluster.produce("newer", payments(18..19));
    assert_eq!(missing(), 3 * MINUTE);
}

#[test]
fn a_backtest_shows_its_progress_on_a_terminal_and_nowhere_else() {
    let cluster = scripted("");
    cluster.produce("in", (0..7).map(|time| steps("k", time, json!([]))));
    let line = "function backtest conformance.wasm --input in --output out --output side";
    for (mut command, is_shown) in [(cluster.on_terminal(line), true), (cluster.command(line), false)] {
        let ran = command.env("TERM", "xterm").env_remove("NO_COLOR").output().unwrap();
        let said = String::from_utf8([&ran.stdout[..], &ran.stderr].concat()).unwrap();
        assert_eq!((ran.status.success(), said.contains("/7 records")), (true, is_shown), "{said}");
    }
}

#[test]
fn a_backtest_reads_tables_and_schemas_reports_dead_letters_and_can_be_cancelled() {
    let cluster = scripted("");
    cluster.run("topic create table --compact");
    cluster.write("text.avsc", r#"{"type": "long"}"#);
    cluster.run("schema register table text.avsc");
    cluster.produce("table", [json!({"key": "row", "value": "7"})]);
    cluster.produce("in", [steps("k", 1, json!([["look-up", "t", "row"]])), steps("k", 2, json!([["reject"]]))]);
    let ran = cluster
        .json("function backtest conformance.wasm --input in --table t=table --output out --output side --out f.jsonl");
    assert_eq!((&ran["dead_letters"], cluster.outputs_in("f.jsonl")), (&json!(1), vec![r#"["k",1,"7"]"#.to_owned()]));

    cluster.create(&["spins"]);
    cluster.copy_guest("misbehave");
    cluster.produce("spins", [json!({"value": r#"{"do": "loop"}"#})]);
    let dir = cluster.dir.path().join("cancelled");
    fs::create_dir(&dir).unwrap();
    let backtest =
        cluster.spawn("function backtest misbehave.wasm --input spins --max-record-time 60s --out cancelled/f.jsonl");
    eventually("it has begun", || fs::read_dir(&dir).unwrap().count() == 1);
    kill_process(Pid::from_child(&backtest), Signal::INT).unwrap();
    assert!(String::from_utf8_lossy(&backtest.wait_with_output().unwrap().stderr).contains("cancelled"));
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

/// Each line of its `text` blocks must be printed, but for what stands for `…`.
#[test]
fn the_tutorials_commands_do_what_it_says() {
    let Some(guest_path) = outside("CAUCE_TOOLS").and(env::var_os("CAUCE_GUEST_PATH")) else { return };
    let (cluster, tutorial) = (Cluster::start(), fs::read_to_string(repository().join("docs/tutorial.md")).unwrap());
    let blocks = |kind: &str| {
        let opening = format!("```{kind}\n");
        tutorial.split(&opening).skip(1).map(|rest| rest.split_once("```").unwrap().0).collect::<String>()
    };
    let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), guest_path.display());
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", &blocks("sh")]).current_dir(&cluster.dir).env("PATH", path);
    bash.env("CAUCE_CONTEXT", cluster.dir.path().join("dev/context.toml")).env("XDG_CACHE_HOME", cluster.dir.path());
    bash.env("CARGO_TARGET_DIR", guests().with_file_name("test-projects")).env_remove("CARGO_ENCODED_RUSTFLAGS");
    let printed = succeeded(bash.output().unwrap());
    let mut rest = &*printed;
    for piece in blocks("text").lines().flat_map(|line| line.split('…')) {
        rest = rest.split_once(piece).unwrap_or_else(|| panic!("{piece:?} is missing from:\n{printed}")).1;
    }
}
