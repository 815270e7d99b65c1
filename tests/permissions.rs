//! What a function may do, and what the audit trail keeps.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, eventually, texts},
    https::send,
};

const AS_ANN: &str = "--context ann/context.toml";

fn with_ann(brokers: u32, permissions: &str) -> Cluster {
    let cluster = Cluster::with_brokers(brokers);
    ["ann.in", "ann.out", "vault"]
        .iter()
        .for_each(|topic| drop(cluster.run(&format!("topic create {topic} --partitions 1"))));
    cluster.run("user create ann");
    cluster.run(&format!("user grant ann {permissions}"));
    cluster.run("user access ann --out ann");
    cluster.copy_guest("misbehave");
    cluster
}

#[test]
fn a_function_has_only_the_rights_of_whoever_deployed_it_and_stops_when_they_go() {
    let cluster = with_ann(1, "read,write:topic:ann.* read:topic:__* read,write,manage:function:*");
    cluster.run("topic create lookup --compact");
    cluster.deploy("guard", "misbehave", "--input vault --output ann.out --max-attempts 100");
    cluster.produce("vault", texts(0, [json!({"do": "retry"})]));
    for (options, lacking) in [
        ("f misbehave.wasm --input vault --output ann.out", "read:topic:vault"),
        ("f misbehave.wasm --input ann.in --output a=vault", "write:topic:vault"),
        ("f misbehave.wasm --input ann.in --output ann.out --table lookup", "read:topic:lookup"),
        ("f misbehave.wasm --input __dlq.guard --output ann.out", "read:topic:vault"),
        ("guard misbehave.wasm", "read:topic:vault"),
    ] {
        cluster.fails(&format!("function deploy {options} {AS_ANN}"), &["user ann lacks the permission", lacking]);
    }
    let stuck = |context: &str| {
        cluster.json(format!("group describe guard {context}").trim_end())["partitions"][0]["stuck"].to_string()
    };
    eventually("it retries", || stuck("").contains("retrying offset 0"));
    assert!(stuck(AS_ANN).contains("shown only to"));
    assert_eq!(
        Vec::from_iter(cluster.lines(&format!("topic list --all {AS_ANN}")).iter().map(|topic| topic["name"].clone())),
        ["__dlq.guard", "ann.in", "ann.out"]
    );

    cluster.run(&format!("function deploy f misbehave.wasm --input ann.in --output ann.out {AS_ANN}"));
    assert_eq!(cluster.json("function describe f")["owner"], "ann");
    assert_eq!(cluster.json("user withdraw ann write:topic:ann.*")["paused_functions"], json!(["f"]));
    cluster.produce("ann.in", texts(0, ["one"]));
    cluster.fails("function resume f", &["runs as ann", "write:topic:ann.out"]);
    assert_eq!(cluster.stored("ann.out"), 0);
    cluster.run("user grant ann write:topic:ann.out");
    cluster.run("function resume f");
    cluster.wait("f");

    assert_eq!(cluster.json("user delete ann --force")["paused_functions"], json!(["f"]));
    cluster.produce("ann.in", texts(0, ["two"]));
    cluster.run("function deploy f misbehave.wasm");
    cluster.wait("f");
    assert_eq!(cluster.values("ann.out"), ["one", "two"]);
    cluster.fails("user withdraw admin manage:cluster", &["the only user"]);
    cluster.fails("user delete admin --force", &["the only user"]);
}

#[test]
fn neither_a_deleted_topics_dead_letters_nor_an_id_give_anything_away() {
    let cluster = with_ann(1, "read:group:g read:topic:__dlq.g");
    cluster.rest("POST groups", json!({"properties": {"name": "g", "topic": "vault"}}), 201);
    let (token, topic) = (cluster.token("--user ann --scope all"), cluster.rest("GET topics/vault", Value::Null, 200));
    let refusal =
        send(&mut cluster.curl(Some(&token), &format!("GET {}", topic["href"].as_str().unwrap()), &Value::Null));
    assert!(refusal.status == 403 && !refusal.body.to_string().contains("vault"), "{refusal:?}");

    cluster.run("topic delete vault --force");
    for command in ["dlq list g", "consume __dlq.g --until-end"] {
        cluster.fails(&format!("{command} {AS_ANN}"), &["read:topic:vault"]);
        cluster.run(command);
    }
}

#[test]
fn the_audit_trail_has_who_did_what_and_why_survives_a_lost_disk_and_holds_no_secret() {
    let mut cluster = with_ann(3, "read:topic:ann.in");
    cluster.run("topic alter vault --force --retention 1h --reason Prüfung\u{1b}[2J");
    cluster.deploy("f", "misbehave", "--input ann.in --output ann.out");
    cluster.deploy("sum", "running-total", "--input vault --output ann.out --set field=s3cret-setting");
    cluster.produce(
        "ann.in",
        [json!({"key": "s3cret-key", "value": json!({"do": "reject", "pan": "s3cret-value"}).to_string()})],
    );
    cluster.wait("f");
    cluster.run("dlq discard f --key s3cret-key --reason junk");
    let token = cluster.token("--user ann --scope all");
    let access = send(
        cluster.curl(Some(&token), "GET users/ann/access", &Value::Null).args(["--header", "Cauce-Reason: new laptop"]),
    )
    .body;
    cluster.fails(&format!("consume vault {AS_ANN}"), &["lacks the permission"]);
    cluster.run("user revoke ann --force");
    assert_eq!(send(&mut cluster.curl(Some(&token), "GET topics", &Value::Null)).status, 401);
    assert_eq!(send(&mut cluster.curl(Some("cauce_s3cret-guess"), "GET topics", &Value::Null)).status, 401);
    // A probe of the port is no refusal.
    drop(std::net::TcpStream::connect(cluster.of_broker(1, "grpc")).unwrap());
    eventually("the refusals arrive", || cluster.lines("audit list --refused").len() >= 2);
    assert_eq!(cluster.status_of(1, "anonymous_refusals"), 1);
    let head = cluster.json("audit verify")["head"].as_str().unwrap().to_owned();

    cluster.kill(&[1, 2, 3]);
    fs::remove_dir_all(cluster.data_dir(1)).unwrap();
    cluster.up();
    cluster.verify();
    cluster.run(&format!("audit verify --head {head}"));
    let entries = cluster.lines("audit list");
    let has = |wanted: Value| {
        let fits = |entry: &Value, (field, text): (&String, &Value)| {
            entry[field].as_str().unwrap().contains(text.as_str().unwrap())
        };
        assert!(
            entries.iter().any(|entry| wanted.as_object().unwrap().iter().all(|field| fits(entry, field))),
            "no {wanted} in {entries:#?}"
        );
    };
    has(json!({"action": "create_cluster"}));
    has(
        json!({"user": "admin", "credential": "certificate", "address": "127.0.0.1:", "action": "alter_topic", "detail": "topic vault, retention_ms 3600000", "reason": "Prüfung"}),
    );
    has(json!({"action": "change_permissions", "detail": "user ann, granted read:topic:ann.in"}));
    has(json!({"action": "deploy_function", "detail": "function sum, settings field, version 1, module "}));
    has(json!({"action": "discard_dead_letters", "detail": "group f, chosen by key", "reason": "junk"}));
    has(
        json!({"user": "ann", "credential": "token", "action": "get_access", "detail": "with its key", "reason": "new laptop"}),
    );
    has(json!({"user": "ann", "detail": "lacks the permission read:topic:vault"}));
    has(json!({"user": "ann", "action": "GET /clusters/dev/topics", "detail": "has been revoked"}));
    has(json!({"action": "join", "detail": "broker 1"}));
    assert_eq!(cluster.rest("GET audit?offset=1&limit=1", Value::Null, 200)["items"][0]["hash"], entries[1]["hash"]);
    assert!(!cluster.run("audit list").contains('\u{1b}'));

    let key_line = |pem: &str| pem.lines().nth(2).unwrap().to_owned();
    let mut secrets = vec![token, key_line(access["metadata"]["privateKey"].as_str().unwrap())];
    let authorities = fs::read_dir(cluster.data_dir(2).with_file_name("tls").join("authorities")).unwrap();
    secrets.extend(authorities.map(|file| key_line(&fs::read_to_string(file.unwrap().path()).unwrap())));
    let told: String = (1..=3)
        .map(|broker| fs::read_to_string(cluster.of_broker(broker, "log")).unwrap())
        .chain([json!(entries).to_string()])
        .collect();
    assert!(!told.contains("s3cret"));
    for secret in &secrets {
        assert!(!told.contains(secret) && !holds(cluster.data_dir(2), secret), "{secret}");
    }
    assert!(holds(cluster.data_dir(2), "s3cret-value"), "the search can find things");

    let verify = |entries: &[Value], options: &str, wanted: &str| {
        cluster.write("trail.jsonl", entries.iter().map(|entry| format!("{entry}\n")).collect::<String>());
        let line = format!("audit verify --file trail.jsonl {options}");
        if wanted.is_empty() { drop(cluster.run(line.trim_end())) } else { cluster.fails(line.trim_end(), &[wanted]) }
    };
    verify(&entries, &format!("--head {head}"), "");
    verify(&[&entries[..3], &entries[4..]].concat(), "", "where 4 should be");
    verify(&entries[..5], &format!("--head {head}"), "before that head");
    verify(&entries, &format!("--head 2:{}", entries[0]["hash"].as_str().unwrap()), "has been rewritten");
    for (field, forged) in [
        ("time", json!(1)),
        ("refusals", json!(1)),
        ("user", json!("ann")),
        ("credential", json!("")),
        ("address", json!("")),
        ("action", json!("")),
        ("detail", json!("")),
        ("reason", json!("x")),
    ] {
        let mut entries = entries.clone();
        entries[2][field] = forged;
        verify(&entries, "", "entry 3 of the audit trail does not match");
    }
}

fn holds(path: &Path, text: &str) -> bool {
    std::process::Command::new("grep").args(["-rqF", "--", text]).arg(path).status().unwrap().success()
}
