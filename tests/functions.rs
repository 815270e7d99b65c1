//! Deploying and managing functions.

use serde_json::{Value, json};

use crate::cluster::{Cluster, eventually};

fn amounts(amounts: &[i64]) -> Vec<Value> {
    amounts.iter().map(|&amount| json!({"key": "ann", "value": json!({"n": amount, "m": 100}).to_string()})).collect()
}

fn totals(cluster: &Cluster, topic: &str) -> Vec<i64> {
    cluster
        .values(topic)
        .iter()
        .map(|value| serde_json::from_str::<Value>(value).unwrap()["total"].as_i64().unwrap())
        .collect()
}

#[test]
fn functions_on_one_topic_keep_their_own_offsets_and_state() {
    let mut cluster = Cluster::start();
    cluster.create(&["in", "all", "recent"]);
    cluster.produce("in", amounts(&[1, 2]));
    cluster.deploy("all", "running-total", "--input in --output all --set field=n");
    cluster.deploy("recent", "running-total", "--input in --output recent --set field=n --from latest");
    cluster.run("function pause recent");
    cluster.produce("in", amounts(&[4, 8]));
    cluster.wait("all");
    cluster.fails("group wait recent", &["paused", "cauce function resume recent"]);

    cluster.kill(&[1, 2, 3]);
    cluster.up();
    let states: Vec<_> =
        cluster.lines("function list").iter().map(|f| json!([f["name"], f["state"], f["lag"]])).collect();
    assert_eq!(states, [json!(["all", "running", 0]), json!(["recent", "paused", 2])]);
    cluster.run("function resume recent");
    cluster.wait("recent");
    assert_eq!((totals(&cluster, "all"), totals(&cluster, "recent")), (vec![1, 3, 7, 15], vec![4, 12]));
}

#[test]
fn an_upgrade_keeps_offsets_state_and_options_and_a_deletion_does_not() {
    let cluster = Cluster::start();
    cluster.create(&["in", "out"]);
    cluster.deploy("f", "running-total", "--input in --output out --set field=n --max-memory 8MiB");
    cluster.produce("in", amounts(&[1]));
    cluster.wait("f");
    cluster.run("function deploy f --set field=m --from earliest");
    cluster.produce("in", amounts(&[2]));
    cluster.wait("f");
    let function = cluster.json("function describe f");
    assert_eq!(
        json!([function["version"], function["memory_bytes_max"], function["outputs"]]),
        json!([2, 8 << 20, ["out"]])
    );
    assert_eq!(totals(&cluster, "out"), [1, 101]);

    cluster.run("function delete f --force");
    cluster.fails("group describe f", &["no function or group named"]);
    cluster.deploy("f", "running-total", "--input in --output out --set field=n");
    cluster.wait("f");
    assert_eq!(totals(&cluster, "out"), [1, 101, 1, 3]);
}

#[test]
fn a_bad_deployment_is_told_why_and_changes_nothing() {
    let cluster = Cluster::start();
    cluster.create(&["a", "b", "c"]);
    cluster.deploy("f", "running-total", "--input a --output b --set field=n");
    cluster.deploy("g", "misbehave", "--input b --output c");
    let before = cluster.lines("function list");
    cluster.copy_guest("velocity");
    cluster.write("text.wasm", "hello");
    cluster.write("plain.wasm", wat::parse_str("(module)").unwrap());
    let newer = r#"(component (instance $i) (export "cauce:function/handler@2.0.0" (instance $i)))"#;
    cluster.write("newer.wasm", wat::parse_str(newer).unwrap());
    for (arguments, wanted) in [
        ("f text.wasm", &["not WebAssembly", "cauce function build"][..]),
        ("f plain.wasm", &["not a Cauce function", "export!"]),
        ("f newer.wasm", &["version 2.0.0", "runs 1.0", "SDK"]),
        ("f missing.wasm", &["cannot read the module missing.wasm"]),
        ("f --unset field", &["needs the setting `field`", "--set"]),
        ("f --input c", &["belong to the topic a"]),
        ("f --output nope", &["no topic named \"nope\""]),
        ("f --max-memory 10GiB", &["memory limit"]),
        ("h velocity.wasm --input a --set window=soon", &["window=\"soon\""]),
        ("h velocity.wasm --input a --set windwo=1s", &["no setting named \"windwo\""]),
        ("h velocity.wasm --input c --output a", &["come back to its input c"]),
        ("h velocity.wasm", &["give it an input"]),
        ("h/1 velocity.wasm --input a", &["cannot name a function"]),
    ] {
        cluster.fails(&format!("function deploy {arguments}"), wanted);
    }
    assert_eq!(cluster.lines("function list"), before);
}

#[test]
fn deleting_an_output_pauses_the_function_and_loses_no_input() {
    let cluster = Cluster::start();
    cluster.create(&["in", "out"]);
    cluster.deploy("f", "running-total", "--input in --output out --set field=n");
    cluster.produce("in", amounts(&[1]));
    cluster.wait("f");
    assert_eq!(cluster.json("topic delete out --force")["paused_functions"], json!(["f"]));
    cluster.produce("in", amounts(&[2]));
    cluster.fails("group wait f", &["its topic out was deleted"]);
    cluster.create(&["out"]);
    cluster.fails("function resume f", &["deploy it again"]);
    cluster.run("function deploy f --output out");
    cluster.wait("f");
    assert_eq!(totals(&cluster, "out"), [3]);
}

#[test]
fn outputs_wait_in_the_outbox_while_their_topic_is_down_and_survive_a_crash_there() {
    let mut cluster = Cluster::start();
    cluster.create(&["in"]);
    cluster.run("topic create out --partitions 1 --replicas 1");
    cluster.deploy("f", "running-total", "--input in --output out --set field=n");
    let home = cluster.partitions("out", "leader")[0] as u32;
    cluster.kill(&[home]);
    cluster.produce("in", amounts(&[1, 2, 4]));
    eventually("the input is processed", || cluster.json("group describe f")["lag"] == 0);
    cluster.fails("group wait f --timeout 1s", &["has not caught up"]);
    cluster.kill(&[home % 3 + 1, (home + 1) % 3 + 1]);
    cluster.up();
    cluster.wait("f");
    assert_eq!(totals(&cluster, "out"), [1, 3, 7]);
}

#[test]
fn outputs_whose_topic_is_deleted_before_they_arrive_are_counted() {
    let cluster = Cluster::start();
    cluster.create(&["in"]);
    cluster.run("topic create out --partitions 1 --replicas 1");
    cluster.deploy("f", "running-total", "--input in --output out --set field=n");
    cluster.kill(&[cluster.partitions("out", "leader")[0] as u32]);
    cluster.produce("in", amounts(&[1, 2, 4]));
    eventually("the input is processed", || cluster.json("group describe f")["lag"] == 0);
    cluster.run("topic delete out --force");
    eventually("they are shown", || cluster.run("group describe f").contains("topic was deleted: 3."));
}

#[test]
fn a_function_with_many_tasks_and_one_that_spins_both_leave_room_for_others() {
    let cluster = Cluster::start();
    cluster.run("topic create in --partitions 90");
    cluster.create(&["out", "bad"]);
    cluster.deploy("spinner", "misbehave", "--input bad --output out --max-record-time 5s");
    cluster.deploy("f", "misbehave", "--input in --output out");
    cluster.produce("bad", [json!({"value": r#"{"do": "loop"}"#})]);
    cluster.produce("in", (0..9000).map(|number| json!({"partition": number % 90, "value": "v"})));
    cluster.wait("f");
    assert_eq!(cluster.stored("out"), 9000);
}
