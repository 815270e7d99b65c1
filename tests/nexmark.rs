//! Six queries of the Nexmark benchmark, against the answers of SQLite.

use std::process::Command;

use nexmark::{EventGenerator, config::NexmarkConfig};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, eventually, outside, repository, succeeded},
    script::emitted,
};

const EVENTS: usize = 50_000;
const BEGINNING: u64 = 1_436_918_400_000;
/// After every window and session.
const END: u64 = BEGINNING + 3_600_000;

#[test]
fn queries_over_re_keyed_events_equal_the_answers_in_sql_though_a_broker_is_killed() {
    let Some(python) = outside("CAUCE_TEST_PYTHON") else { return };
    let mut cluster = Cluster::start();
    let queries = ["q3", "q5", "q7", "q8", "q11", "q13"];
    for topic in
        queries.iter().chain(&["events", "persons", "auctions", "bids", "bids-by-bidder", "q5-each", "q7-each"])
    {
        cluster.run(&format!("topic create {topic} --partitions 3"));
    }
    cluster.run("topic create side --compact");

    let config = NexmarkConfig { base_time: BEGINNING, first_rate: 400, next_rate: 400, ..NexmarkConfig::default() };
    let events = EventGenerator::new(config).take(EVENTS).enumerate();
    let events = events.map(|(number, event)| json!({"partition": number % 3, "timestamp": event.timestamp(), "value": json!(event).to_string()}));
    let ends = (0..3).map(|partition| json!({"partition": partition, "timestamp": END + 10_000}));
    let side = (0..10_000)
        .step_by(2)
        .map(|key| json!({"key": key.to_string(), "value": json!(format!("side {key}")).to_string()}));
    for (topic, records) in [("events", Vec::from_iter(events.chain(ends))), ("side", side.collect())] {
        cluster.write(topic, records.iter().map(|record| format!("{record}\n")).collect::<String>());
        cluster.run(&format!("produce {topic} --records {topic}"));
    }

    let functions = [
        ("split", "split", "--input events --output persons --output auctions --output bids --output bids-by-bidder"),
        ("q3", "q3", "--input persons --input auctions --output q3"),
        ("q5-each", "q5", "--input bids --output q5-each"),
        ("q5", "highest", "--input q5-each --output q5"),
        ("q7-each", "q7", "--input bids --output q7-each"),
        ("q7", "highest", "--input q7-each --output q7"),
        ("q8", "q8", "--input persons --input auctions --output q8"),
        ("q11", "q11", "--input bids-by-bidder --output q11 --order event-time"),
        ("q13", "q13", "--input bids --table side --output q13"),
    ];
    for (name, module, options) in functions.iter().rev() {
        cluster.deploy(name, &format!("nexmark-{module}"), &format!("{options} --idle 0s"));
    }
    eventually("bids flow", || cluster.stored("bids") > 0);
    cluster.kill(&[1]);
    cluster.up();
    for (name, ..) in functions {
        let is_over = |task: &Value| task["watermark"].as_u64() > Some(END);
        eventually("time runs out", || cluster.group(name)["tasks"].as_array().unwrap().iter().all(is_over));
        cluster.wait(name);
        assert_eq!([&cluster.group(name)["late"], &cluster.group(name)["dead_letters"]], [0, 0], "{name}");
    }

    let mut sql = Command::new(python);
    sql.arg(repository().join("examples/nexmark/answer.py")).args(["events", "side"]).current_dir(&cluster.dir);
    let answers: Value = serde_json::from_str(&succeeded(sql.output().unwrap())).unwrap();
    for query in queries {
        let [mut computed, mut wanted] = [&emitted(&cluster, query), answers[query].as_array().unwrap()]
            .map(|rows| Vec::from_iter(rows.iter().map(Value::to_string)));
        computed.sort();
        wanted.sort();
        println!("{query}: {} rows", wanted.len());
        let difference = computed.iter().zip(&wanted).find(|(computed, wanted)| computed != wanted);
        assert!(
            wanted.len() > 10 && computed == wanted,
            "{query}: {} rows for {}, first {difference:?}",
            computed.len(),
            wanted.len()
        );
    }
}
