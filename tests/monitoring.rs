//! Metrics and alerts with a real Prometheus, readiness, logs and traces.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, KillOnDrop, eventually, outside, repository, succeeded, texts},
    https::send,
};

struct Prometheus {
    _process: KillOnDrop,
    address: String,
}

impl Prometheus {
    /// With the example's config.
    fn start(program: &Path, cluster: &Cluster) -> Self {
        let read = |name| fs::read_to_string(repository().join("deploy/prometheus").join(name)).unwrap();
        let point = |config: String, id| config.replace(&format!("10.0.0.1{id}:7402"), cluster.of_broker(id, "http"));
        cluster.write("prometheus.yml", (1..=3).fold(read("prometheus.yml").replace("15s", "3s"), point));
        cluster.write("alerts.yml", read("alerts.yml"));
        cluster.write("ca.pem", fs::read(cluster.file("ca")).unwrap());
        cluster.write("token", cluster.token("--scope read:cluster"));
        let mut command = Command::new(program);
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--web.listen-address=127.0.0.1:0"]);
        let log = cluster.dir.path().join("prometheus.log");
        let process =
            KillOnDrop(command.current_dir(&cluster.dir).stderr(fs::File::create(&log).unwrap()).spawn().unwrap());
        let said = || fs::read_to_string(&log).unwrap();
        eventually("Prometheus is ready", || said().contains("Server is ready"));
        let address =
            said().split("\"Listening on\" address=").nth(1).unwrap().split_whitespace().next().unwrap().to_owned();
        Self { _process: process, address }
    }

    fn query(&self, query: &str) -> Vec<Value> {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail-with-body", "--noproxy", "*", "--data-urlencode", &format!("query={query}")]);
        let answer = succeeded(curl.arg(format!("http://{}/api/v1/query", self.address)).output().unwrap());
        serde_json::from_str::<Value>(&answer).unwrap()["data"]["result"].as_array().unwrap().clone()
    }
}

fn scrape(cluster: &Cluster) -> String {
    cluster.rest("GET /metrics", Value::Null, 200).as_str().unwrap().to_owned()
}

fn has_lines(metrics: &str, lines: &[&str]) -> bool {
    lines.iter().all(|wanted| metrics.lines().any(|line| line == *wanted))
}

/// Function `f`, from `in` to `out`, has passed two records and rejected one.
fn with_a_dead_letter() -> Cluster {
    let cluster = Cluster::start();
    cluster.create(&["in", "out"]);
    cluster.deploy("f", "misbehave", "--input in --output out");
    cluster.produce("in", texts(0, ["1", r#"{"do": "reject"}"#, "2"]));
    cluster.wait("f");
    cluster
}

#[test]
fn promtool_passes_the_metrics_and_the_rules_and_each_alert_has_its_section() {
    let Some(prometheus) = outside("CAUCE_TEST_PROMETHEUS") else { return };
    let (cluster, folder) = (with_a_dead_letter(), repository().join("deploy/prometheus"));
    cluster.run("group create g --topic in");
    cluster.run("function pause f");
    cluster.produce("in", texts(1, 0..4));
    let wanted = [
        r#"cauce_topic_appended_records_total{topic="in"} 7"#,
        r#"cauce_topic_records{topic="out"} 2"#,
        r#"cauce_group_lag_records{group="f"} 4"#,
        r#"cauce_group_lag_records{group="g"} 7"#,
        r#"cauce_group_dead_letters{group="f"} 1"#,
        r#"cauce_function_paused{function="f"} 1"#,
        "cauce_failures_tolerated 1",
    ];
    eventually("the metrics are right", || has_lines(&scrape(&cluster), &wanted));
    cluster.write("metrics.txt", scrape(&cluster));

    let promtool = |line: &str| {
        let (mut command, metrics) =
            (Command::new(prometheus.with_file_name("promtool")), cluster.dir.path().join("metrics.txt"));
        succeeded(
            command
                .args(line.split(' '))
                .current_dir(&folder)
                .stdin(fs::File::open(metrics).unwrap())
                .output()
                .unwrap(),
        )
    };
    for command in ["check metrics", "check rules alerts.yml", "test rules alerts.test.yml"] {
        promtool(command);
    }

    let [rules, runbook] =
        [folder.join("alerts.yml"), repository().join("docs/runbook.md")].map(|path| fs::read_to_string(path).unwrap());
    let sections = Vec::from_iter(
        runbook.lines().filter_map(|line| Some(line.strip_prefix("## ")?.to_lowercase().replace(' ', "-"))),
    );
    for alert in rules.split("- alert: ").skip(1) {
        let anchor = alert.split("docs/runbook.md#").nth(1).and_then(|rest| rest.split(['"', '\n']).next());
        assert!(anchor.is_some_and(|anchor| sections.iter().any(|it| it == anchor)), "{alert}");
    }
    let documented = fs::read_to_string(repository().join("docs/monitoring.md")).unwrap();
    for name in scrape(&cluster).lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(name.starts_with("process_") || documented.contains(name), "{name} is not documented");
    }
}

#[test]
fn prometheus_fires_the_dead_letter_alert_and_clears_it_after_a_replay() {
    let Some(program) = outside("CAUCE_TEST_PROMETHEUS") else { return };
    let cluster = with_a_dead_letter();
    let prometheus = Prometheus::start(&program, &cluster);
    let firing = || prometheus.query(r#"ALERTS{alertstate="firing"}"#);
    eventually("it fires", || !firing().is_empty());
    let [alert] = &firing()[..] else { panic!("{:?}", firing()) };
    assert_eq!([&alert["metric"]["alertname"], &alert["metric"]["group"]], ["CauceDeadLetters", "f"]);

    let dashboard: Value =
        serde_json::from_slice(&fs::read(repository().join("deploy/grafana/cauce.json")).unwrap()).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array()).flatten();
    let metrics = scrape(&cluster);
    for query in targets.map(|target| target["expr"].as_str().unwrap()) {
        prometheus.query(&query.replace("$job", "cauce").replace("$__rate_interval", "1m"));
        let names =
            query.split(|it: char| !it.is_ascii_lowercase() && it != '_').filter(|word| word.starts_with("cauce_"));
        // A count of failures appears with the first.
        names.for_each(|name| assert!(metrics.contains(name) || name.ends_with("_failures_total"), "{query}"));
    }

    cluster.run("function deploy f --set obey=false");
    cluster.run("dlq replay f --all");
    eventually("it clears", || firing().is_empty() && prometheus.query("cauce_group_dead_letters == 0").len() == 3);
}

#[test]
fn a_broker_without_a_majority_is_not_ready_and_still_gives_its_metrics() {
    let cluster = with_a_dead_letter();
    let probe = |path| send(&mut cluster.curl(None, &format!("GET {path}"), &Value::Null)).status;
    cluster.kill(&[3]);
    let degraded = [
        r#"cauce_broker_up{broker="3"} 0"#,
        r#"cauce_group_dead_letters{group="f"} 1"#,
        "cauce_raft_groups_unavailable 0",
    ];
    eventually("one is missed", || has_lines(&scrape(&cluster), &degraded) && probe("/ready") == 204);
    cluster.kill(&[2]);
    eventually("it is not ready", || probe("/ready") == 503);
    let alone = scrape(&cluster);
    assert!(
        probe("/health") == 204
            && has_lines(&alone, &[r#"cauce_broker_up{broker="2"} 0"#])
            && !alone.contains("cauce_group_")
    );
}

#[test]
fn a_broker_can_log_json() {
    let cluster = Cluster::with_brokers(1);
    cluster.kill(&[1]);
    for (config, level, message) in
        [(cluster.of_broker(1, "config"), "INFO", "serving"), ("none.toml", "ERROR", "cannot read")]
    {
        let mut command = cluster.command(&format!("broker --config {config} --log-format json"));
        let mut broker = KillOnDrop(command.stdout(Stdio::null()).spawn().unwrap());
        let mut lines = BufReader::new(broker.0.stderr.take().unwrap())
            .lines()
            .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        let line = lines.find(|line| line["message"].as_str().unwrap().starts_with(message)).unwrap();
        assert!(line["level"] == level && line["timestamp"].is_string(), "{line}");
    }
}

#[test]
fn a_trace_survives_a_chain_of_functions_that_know_nothing_of_it() {
    let cluster = Cluster::with_brokers(1);
    cluster.create(&["in", "totals", "out"]);
    cluster.deploy("sum", "running-total", "--input in --output totals --set field=n");
    cluster.deploy("forward", "misbehave", "--input totals --output out");
    let trace =
        json!([["traceparent", "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"], ["tracestate", "bank=1"]]);
    cluster.produce(
        "in",
        [json!({"key": "k", "value": r#"{"n": 1}"#, "headers": trace}), json!({"key": "k", "value": r#"{"n": 2}"#})],
    );
    ["sum", "forward"].iter().for_each(|function| cluster.wait(function));
    assert_eq!(
        Vec::from_iter(cluster.consume("out").iter().map(|record| record["headers"].clone())),
        [trace, json!([])]
    );
}
