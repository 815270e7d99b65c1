//! Drives the function of the conformance suite, which does what each record tells it to.

use serde_json::{Value, json};

use crate::cluster::Cluster;

/// Function `f`, from `in` to `out` and `side`, each of one partition.
pub fn scripted(options: &str) -> Cluster {
    let cluster = Cluster::start();
    ["in", "out", "side"].iter().for_each(|topic| drop(cluster.run(&format!("topic create {topic} --partitions 1"))));
    cluster.deploy("f", "conformance", format!("--input in --output out --output side {options}").trim_end());
    cluster
}

pub fn steps(key: &str, timestamp: i64, steps: Value) -> Value {
    json!({"key": key, "timestamp": timestamp, "value": steps.to_string()})
}

/// The values of a topic, as JSON.
pub fn emitted(cluster: &Cluster, topic: &str) -> Vec<Value> {
    cluster.values(topic).iter().map(|value| serde_json::from_str(value).unwrap()).collect()
}
