//! The schema registry, and what it does to producers, functions and readers.

use std::process::Command;

use cauce_client::{
    Compression, ProducerOptions, Record,
    v1::{self, ProduceRequest, log_client::LogClient},
};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, repository, succeeded},
    kafka::programs::{Library, Programs, feed, settings_file},
    script::emitted,
};

fn payment(properties: Value, required: &[&str]) -> String {
    json!({"type": "object", "properties": properties, "required": required}).to_string()
}

fn avro(fields: Value) -> String {
    json!({"type": "record", "name": "Payment", "fields": fields}).to_string()
}

impl Cluster {
    #[track_caller]
    fn register(&self, line: &str, name: &str, schema: impl AsRef<[u8]>) -> Value {
        self.write(name, schema);
        self.json(&format!("schema register {line} {name}"))
    }
}

#[tokio::test]
async fn every_listener_refuses_a_misfit_by_record_and_field_and_takes_tombstones() {
    let cluster = Cluster::start();
    cluster.create(&["t"]);
    let schema = payment(json!({"cents": {"type": "integer"}, "card": {"type": "string"}}), &["cents"]);
    cluster.register("t", "payment.json", format!("\u{feff}{schema}"));
    cluster.fails("schema register mistyped payment.json", &["no topic named"]);

    let record = |key: &'static str, value: &'static str| v1::Record {
        key: Some(key.into()),
        value: Some(value.into()),
        ..Default::default()
    };
    for broker in 1..=3 {
        let records =
            vec![record("a", r#"{"cents": 1}"#), record("b", r#"{"cents": 2}"#), record("c", r#"{"cents": "3"}"#)];
        let request = ProduceRequest { topic: "t".into(), records, ..Default::default() };
        let refusal = LogClient::new(cluster.channel(broker)).produce(request).await.unwrap_err();
        let wanted =
            r#"record 2 (key "c") does not fit the schema of topic t: field cents: it is not of type "integer""#;
        assert_eq!(refusal.message(), wanted);
    }
    let producer =
        cluster.client().await.producer("t", ProducerOptions::default().compression(Compression::Zstd)).await.unwrap();
    let receipt = producer.send(Record::new(format!("{{{:500}}}", ""))).await.unwrap();
    assert!(receipt.await.unwrap_err().to_string().contains("field cents: it is missing"));
    if let Some(programs) = Programs::installed() {
        let refused = feed(programs.driver(&cluster, Library::Java, "produce", "t", ""), "k:{}\n");
        assert!(String::from_utf8_lossy(&refused.stderr).contains("field cents: it is missing"));
    }
    cluster.write("bad.csv", "cents,card\n1,4000\n1.5,4001\n");
    cluster.fails("produce t --file bad.csv", &["nothing was sent", "line 3", "field cents", "integer"]);
    assert_eq!(cluster.stored("t"), 0);

    cluster.write("good.csv", "cents,card,unknown\n1,4000,x\n");
    cluster.run("produce t --file good.csv");
    assert_eq!(emitted(&cluster, "t"), [json!({"cents": 1, "card": "4000", "unknown": "x"})]);
    cluster.produce("t", [json!({"key": "gone"})]);
    cluster.write("bad.csv", "cents\n1\n2\nabc\n");
    cluster.fails("produce t --file bad.csv", &["line 4", "field cents"]);

    cluster.create(&["u"]);
    let (seen, note) =
        (json!({"name": "seen", "type": "boolean"}), json!({"name": "note", "type": "string", "default": "-"}));
    cluster.register("u", "payment.avsc", avro(json!([seen, note])));
    cluster.write("good.csv", "seen,note\nTRUE,\nfalse,7\n");
    cluster.run("produce u --file good.csv --key seen");
    let mut values = cluster.values("u");
    values.sort();
    assert_eq!(values, [r#"{"seen":false,"note":"7"}"#, r#"{"seen":true,"note":"-"}"#]);

    // The library that parses Avro panics on this pair.
    cluster.register(
        "--subject a",
        "a.avsc",
        r#"{"name": "a", "type": {"type": "enum", "name": "b", "symbols": ["X"]}}"#,
    );
    cluster.fails("schema check --subject b payment.avsc --reference a", &["its parser failed"]);

    cluster.register("--subject v-value", "money.json", r#"{"type": "integer"}"#);
    cluster.create(&["w"]);
    cluster.register("w --reference money.json=v-value", "sum.json", r#"{"$ref": "money.json"}"#);
    cluster.run("user create ann");
    cluster.run("user grant ann write:topic:w");
    cluster.run("user access ann --out ann");
    cluster.write("sum.jsonl", r#"{"value": "1"}"#);
    cluster.run("produce w --records sum.jsonl --context ann/context.toml");

    cluster.run("schema delete t --force");
    cluster.produce("t", [json!({"value": "anything"})]);
}

#[test]
fn a_schema_only_grows_by_default_and_a_breaking_one_runs_beside_it() {
    let mut cluster = Cluster::start();
    cluster.create(&["t"]);
    let (cents, text) = (json!({"type": "integer"}), json!({"type": "string"}));
    cluster.register("t", "1.json", payment(json!({"cents": cents}), &["cents"]));
    let second = cluster.register("t", "2.json", payment(json!({"cents": cents, "note": text}), &["cents"]));
    assert_eq!(second, json!({"subject": "t-value", "version": 2, "id": 2, "is_new": true}));
    assert_eq!(cluster.json("schema register t 1.json")["version"], 1);
    cluster.write("3.json", payment(json!({"cents": text}), &["cents"]));
    for verb in ["check", "register"] {
        cluster.fails(
            &format!("schema {verb} t 3.json"),
            &["version 2", "field cents: its type changed from integer to string"],
        );
    }
    cluster.write("remote.json", r#"{"$ref": "https://example.invalid/payment.json"}"#);
    cluster.fails("schema register t remote.json", &["never fetched"]);

    cluster.run("schema register t 3.json --type payment.v2");
    cluster.kill(&[1, 2, 3]);
    cluster.up();
    let (old, new, header) = (r#"{"cents": 1}"#, r#"{"cents": "1"}"#, json!([["cauce.type", "payment.v2"]]));
    cluster.produce("t", [json!({"value": old}), json!({"value": new, "headers": header})]);
    for misfit in [json!({"value": new}), json!({"value": old, "headers": header})] {
        cluster.write("misfit.jsonl", misfit.to_string());
        cluster.fails("produce t --records misfit.jsonl", &["field cents"]);
    }
    let listed = cluster.lines("schema list t");
    assert_eq!(
        [&listed[0]["versions"], &listed[1]["type"], &listed[1]["compatibility"]],
        [&json!([1, 2]), &json!("payment.v2"), &json!("additive")]
    );
    assert_eq!(cluster.run("schema show t --version 1").trim(), payment(json!({"cents": cents}), &["cents"]));

    // Dropping a field and adding it again under another type passes each version, but not all.
    cluster.register("t --compatibility backward", "4.json", payment(json!({"cents": cents}), &[]));
    cluster.write("5.json", payment(json!({"cents": cents, "note": cents}), &[]));
    cluster.run("schema check t 5.json");
    cluster.run("schema alter t --compatibility backward-transitive");
    cluster.fails("schema register t 5.json", &["version 2", "field note"]);
    cluster.run("schema register t 5.json --compatibility none");
    cluster.run("topic delete t --force");
    cluster.create(&["t"]);
    cluster.produce("t", [json!({"value": "anything"})]);
}

#[test]
fn a_function_reads_avro_and_writes_protobuf_with_no_change_and_the_cli_prints_both() {
    let cluster = Cluster::start();
    cluster.create(&["payments", "totals"]);
    let amount = json!({"name": "amount", "type": "long"});
    cluster.register("payments", "1.avsc", avro(json!([{"name": "card", "type": "string"}, amount])));
    cluster.register(
        "common/money.proto --subject",
        "money.proto",
        "syntax = 'proto3'; message Money { string currency = 1; }",
    );
    let total = "syntax = 'proto3'; import 'common/money.proto'; message Total { int32 count = 1; int64 total = 2; Money of = 3; }";
    cluster.register("totals --reference common/money.proto", "total.proto", total);
    cluster.deploy("sum", "running-total", "--input payments --output totals --set field=amount");
    cluster.write("payments.csv", "card,amount\n7,100\n");
    cluster.run("produce payments --file payments.csv --key card");
    cluster.wait("sum");
    let note = json!({"name": "note", "type": ["null", "string"], "default": null});
    cluster.register("payments", "2.avsc", avro(json!([{"name": "card", "type": "string"}, amount, note])));
    cluster.run("produce payments --file payments.csv --key card");
    cluster.wait("sum");

    assert_eq!(
        emitted(&cluster, "payments"),
        [json!({"card": "7", "amount": 100}), json!({"card": "7", "amount": 100, "note": null})]
    );
    assert_eq!(emitted(&cluster, "totals"), [json!({"count": 1, "total": 100}), json!({"count": 2, "total": 200})]);
    assert_eq!(cluster.lines("consume totals --until-end --raw")[0]["value"], "\0\0\0\0\x03\0\x08\x01\x10d");
    cluster.fails("schema delete common/money.proto --subject --permanent --force", &["refers to"]);
}

#[test]
fn an_output_that_a_schema_refuses_makes_its_input_a_dead_letter_which_no_schema_refuses() {
    let cluster = Cluster::start();
    ["in", "out"].iter().for_each(|topic| drop(cluster.run(&format!("topic create {topic} --partitions 1"))));
    cluster.deploy("f", "misbehave", "--input in --output out");
    cluster.register("out", "out.json", payment(json!({}), &["cents"]));
    let values = [r#"{"cents": 1}"#, "{}", r#"{"cents": 2}"#];
    cluster.produce(
        "in",
        values.map(|value| json!({"key": "k", "value": value})).into_iter().chain([json!({"key": "gone"})]),
    );
    cluster.register("in", "out.json", payment(json!({}), &["cents"]));
    cluster.fails("schema register __dlq.f out.json", &["take every record"]);
    cluster.wait("f");
    assert_eq!((cluster.stored("out"), cluster.values("__dlq.f")), (3, vec!["{}".to_owned()]));
    let error = "the function emitted a record that the schema of its output out refuses: field cents: it is missing";
    assert_eq!(cluster.letters("f", &["/attempts", "/error"]), json!([[1, error]]));

    cluster.run("schema delete out --force");
    cluster.run("dlq replay f --all");
    cluster.wait("f");
    assert_eq!(cluster.stored("out"), 4);
}

#[test]
fn confluents_serializers_work_for_all_three_formats() {
    let Some(python) = Programs::installed().map(|programs| programs.python) else { return };
    let cluster = Cluster::start();
    cluster.create(&["json", "avro", "protobuf", "secret"]);
    cluster.register("secret", "secret.json", r#"{"title": "secret"}"#);
    cluster.run("user create writer");
    cluster.run("user grant writer write:topic:avro");
    let tokens = [cluster.file("token").to_owned(), cluster.token("--user writer --scope all")];
    let mut script = Command::new(python);
    script.arg(repository().join("tests/kafka/python/serializers.py")).arg(settings_file(
        &cluster,
        Library::Confluent,
        "",
    ));
    succeeded(
        script
            .arg(format!("https://{}", cluster.of_broker(2, "http")))
            .args(tokens)
            .current_dir(&cluster.dir)
            .output()
            .unwrap(),
    );
    for topic in ["json", "avro", "protobuf"] {
        let mut payment = emitted(&cluster, topic).remove(0);
        assert_eq!([payment["card"].take(), payment["cents"].take()], [json!("é7"), json!(-500)], "{topic}");
    }
    assert!(cluster.values("avro")[0].contains(r#""fee":12.30"#));
}
