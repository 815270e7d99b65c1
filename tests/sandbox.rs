//! What surrounds a guest on a broker: compilation, its cache, and logs.

use std::fs;

use serde_json::json;

use crate::script::{emitted, scripted, steps};

#[test]
fn every_broker_compiles_before_the_switch_and_never_runs_damaged_code() {
    let mut cluster = scripted("");
    let sha256 = cluster.json("function describe f")["module_sha256"].as_str().unwrap().to_owned();
    let cached = [1, 2, 3].map(|broker| cluster.data_dir(broker).join("modules").join(&sha256));
    cluster.kill(&[1, 2, 3]);
    let sound = fs::read(&cached[0]).unwrap();
    for path in &cached {
        let mut code = fs::read(path).unwrap();
        let middle = code.len() / 4..code.len() / 2;
        code[middle].fill(0xcc);
        fs::write(path, code).unwrap();
    }
    cluster.up();
    cluster.produce("in", [steps("k", 1, json!([["add", 2], ["total"]]))]);
    cluster.wait("f");
    assert_eq!(emitted(&cluster, "out"), [2]);
    assert!(cached.iter().any(|path| fs::read(path).unwrap() == sound));
}

#[test]
fn logs_are_bounded_and_outlast_the_broker_that_ran_the_guest() {
    let cluster = scripted("--max-logs 1KiB --max-attempts 1");
    let texts = || {
        Vec::from_iter(cluster.lines("function logs f").iter().map(|line| line["text"].as_str().unwrap().to_owned()))
    };
    cluster.produce(
        "in",
        [
            steps("k", 1, json!([["log", "one\n\u{1b}[2Jline"]])),
            steps("k", 1, json!([["log", "last words"], ["crash"]])),
        ],
    );
    cluster.wait("f");
    cluster.kill(&[cluster.group("f")["partitions"][0]["broker"].as_u64().unwrap() as u32]);
    assert_eq!(texts(), ["one  [2Jline", "last words"]);
    let error = cluster.letters("f", &["/error"])[0][0].to_string();
    assert!(error.contains("told to crash") && error.contains("src/lib.rs:"), "{error}");

    cluster.produce("in", [steps("k", 1, (0..500).map(|number| json!(["log", number.to_string()])).collect())]);
    cluster.wait("f");
    let kept = texts().into_iter().filter(|text| text.parse::<u32>().is_ok()).count();
    assert!(kept < 100 && cluster.run("function logs f").contains(&format!("({} lines more", 500 - kept)));
}
