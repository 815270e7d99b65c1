//! From an empty folder to a running function, in each language, outside the repository.

use std::{env, fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{
    cluster::{BINARY, Cluster, guests, outside, repository, succeeded},
    script::{emitted, steps},
};

fn cauce(dir: &Path, line: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(line.split(' ')).current_dir(dir).env("XDG_CACHE_HOME", guests().with_file_name("test-cache"));
    command
}

fn lines(mut command: Command) -> Vec<Value> {
    succeeded(command.arg("--json").output().unwrap()).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn a_new_project_builds_and_alerts(language: &str) {
    let Some(_tools) = outside("CAUCE_TOOLS") else { return };
    let home = tempfile::tempdir().unwrap();
    lines(cauce(home.path(), &format!("function new my-rule --lang {language}")));
    let dir = home.path().join("my-rule");
    let mut build = cauce(&dir, "function build");
    build.env("PATH", env::var_os("CAUCE_GUEST_PATH").unwrap()).env_remove("CARGO_ENCODED_RUSTFLAGS");
    build.env("CARGO_TARGET_DIR", guests().with_file_name("test-projects"));
    lines(build);

    let printed = lines(cauce(&dir, "function test my-rule.wasm --records records.jsonl --advance 55s --state"));
    let [alert, ann] = &printed[..] else { panic!("{printed:?}") };
    let value: Value = serde_json::from_str(alert["value"].as_str().unwrap()).unwrap();
    assert_eq!((&alert["key"], value), (&json!("ann"), json!({"payments": 4, "cents": 11_400})));
    assert_eq!(ann["state"]["key"], "ann", "only the quiet card has been forgotten");

    let again = cauce(home.path(), "function new my-rule").output().unwrap();
    assert!(String::from_utf8_lossy(&again.stderr).contains("exists already"));
}

#[test]
fn a_new_rust_project_builds_and_alerts() {
    a_new_project_builds_and_alerts("rust");
}

#[test]
#[ignore = "it installs and compiles an interpreter: run scripts/test -- --ignored"]
fn a_new_python_project_builds_and_alerts() {
    a_new_project_builds_and_alerts("python");
}

#[test]
#[ignore = "it installs and compiles an interpreter: run scripts/test -- --ignored"]
fn a_new_javascript_project_builds_and_alerts() {
    a_new_project_builds_and_alerts("js");
}

#[test]
fn every_sdk_passes_the_conformance_suite() {
    let Some(python) = outside("CAUCE_TEST_PYTHON") else { return };
    for module in ["conformance", "conformance-python", "conformance-js"] {
        let mut suite = Command::new(&python);
        suite.arg(repository().join("guest-sdk/conformance/run.py")).arg(guests().join(format!("{module}.wasm")));
        succeeded(
            suite.env("CAUCE", BINARY).env("XDG_CACHE_HOME", guests().with_file_name("test-cache")).output().unwrap(),
        );
    }
}

#[test]
fn a_function_keeps_its_state_when_it_is_rewritten_in_each_language() {
    let Some(_tools) = outside("CAUCE_TOOLS") else { return };
    let cluster = Cluster::with_brokers(1);
    // Compiling an interpreter is slow, so the broker gets the code that is cached for the suite.
    cluster.write("nothing.jsonl", "");
    for module in ["conformance-python", "conformance-js"] {
        cluster.copy_guest(module);
        lines(cauce(cluster.dir.path(), &format!("function test {module}.wasm --records nothing.jsonl --output side")));
    }
    let cache = cluster.data_dir(1).join("modules");
    fs::create_dir_all(&cache).unwrap();
    for file in fs::read_dir(guests().with_file_name("test-cache/cauce/modules")).into_iter().flatten().flatten() {
        let _pruned_meanwhile = std::os::unix::fs::symlink(file.path(), cache.join(file.file_name()));
    }
    cluster.create(&["in", "out", "side"]);
    cluster.deploy("f", "latest-balance", "--input in --output out");
    cluster.produce(
        "in",
        [
            steps("old-1", 0, json!({"cents": 1})),
            steps("old-2", 0, json!({"cents": 2})),
            steps("old-3", 0, json!({"cents": 3})),
        ],
    );
    cluster.wait("f");
    for (round, module) in (1..).zip(["conformance-python", "conformance-js", "conformance"]) {
        cluster.deploy("f", module, "--output out --output side");
        let add = json!([
            ["add", 10],
            ["put", "m", [round, "é\0"], [round]],
            ["side", round],
            ["total"],
            ["range", "m", [0, ""], [9, ""]]
        ]);
        cluster.produce("in", [steps("k", round, add), steps(&format!("old-{round}"), round, json!([["total"]]))]);
        cluster.wait("f");
        let outputs = emitted(&cluster, "out");
        let entries = Value::from_iter((1..=round).map(|number| json!([[number, "é\0"], [number]])));
        assert!(
            [json!(10 * round), entries, json!(round)].iter().all(|value| outputs.contains(value)),
            "{module}: {outputs:?}"
        );
    }
}

#[test]
fn a_trial_has_productions_limits_and_fails_with_its_dead_letters() {
    let dir = tempfile::tempdir().unwrap();
    fs::copy(guests().join("misbehave.wasm"), dir.path().join("f.wasm")).unwrap();
    fs::write(dir.path().join("rows.csv"), "card,do\nann,loop\nbob,grow\ncat,\n").unwrap();
    let line =
        "function test f.wasm --file rows.csv --key card --max-record-time 50ms --max-memory 4MiB --max-attempts 2";
    let output = cauce(dir.path(), line).output().unwrap();
    let (printed, said) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.code() == Some(1) && said.contains("2 dead letters"), "{said}");
    let wanted =
        [r#"cat {"card":"cat","do":null}"#, "50ms of processor time", "4194304 bytes of memory", "after 2 attempts"];
    assert!(wanted.iter().all(|text| printed.contains(text)), "{printed}");
}
