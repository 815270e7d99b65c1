//! Dead letters and the audit trail in a bucket under Object Lock.

use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, eventually},
    s3::S3,
};

fn reject(cluster: &Cluster, name: &str) {
    cluster.produce("in", [json!({"key": name, "timestamp": 7, "value": r#"{"do": "reject"}"#})]);
    cluster.wait("f");
}

fn await_drained(cluster: &Cluster, records: u64) {
    eventually("it is drained", || cluster.json("dlq verify f")["records"] == records);
}

#[test]
fn only_a_locked_bucket_is_used_and_what_is_drained_there_cannot_be_changed_unseen() {
    let Some(mut s3) = S3::start() else { return };
    let mut cluster = Cluster::start();
    cluster.fails("audit verify --evidence", &["keep no evidence"]);
    s3.create_lockable("vault");
    cluster.reconfigure(|config| config.evidence = Some(s3.location("vault/bank")));
    cluster.create(&["in", "out"]);
    cluster.deploy("f", "misbehave", "--input in --output out");
    reject(&cluster, "first");
    cluster.run("topic alter __dlq.f --retention 1ms --force");

    // With no default retention, and then with too weak a one.
    for _ in 0..2 {
        eventually("it is refused", || cluster.json("cluster status")["problems"].to_string().contains("Object Lock"));
        cluster.fails("dlq verify f", &["Object Lock"]);
        s3.lock_by_default("vault", "GOVERNANCE");
    }
    assert_eq!((s3.names("vault"), cluster.partitions("__dlq.f", "start")), (vec![], vec![0]));
    s3.lock_by_default("vault", "COMPLIANCE");
    await_drained(&cluster, 1);
    eventually("its copy may expire now", || cluster.partitions("__dlq.f", "start") == [1]);

    s3.stop();
    reject(&cluster, "second");
    eventually("the stall shows", || cluster.json("cluster status")["evidence_stalled"] == true);
    cluster.fails("function delete f --force", &["not in the bucket for evidence yet"]);
    cluster.kill(&[1, 2, 3]);
    cluster.up();
    s3.resume();
    await_drained(&cluster, 2);
    reject(&cluster, "third");
    cluster.run("function delete f --force");
    assert_eq!(cluster.json("dlq verify f")["objects"], 3);
    let entries = cluster.lines("audit list").len();
    eventually("the audit trail is drained", || cluster.json("audit verify --evidence")["records"] == entries);

    let links = Vec::from_iter(s3.names("vault").into_iter().filter(|name| name.contains("/dead-letters/f-")));
    let answer = s3.request("GET", &links[1], &[], "").1;
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    let letter: Value = serde_json::from_str(body.lines().nth(1).unwrap()).unwrap();
    assert_eq!((&letter["key"], &letter["timestamp"]), (&json!("second"), &json!(7)));
    let version = head
        .lines()
        .find_map(|line| line.to_lowercase().strip_prefix("x-amz-version-id: ").map(str::to_owned))
        .unwrap();
    let (status, refusal) = s3.request("DELETE", &format!("{}?versionId={version}", links[1]), &[], "");
    assert!(status >= 400 && refusal.contains("WORM"), "{refusal}");
    cluster.run("dlq verify f");

    // The locked version stays, and either of these hides it.
    assert_eq!(s3.request("PUT", &links[1], &[], &body.replace("second", "other!")).0, 200);
    cluster.fails("dlq verify f", &["000000000002.jsonl has been altered"]);
    assert_eq!(s3.request("DELETE", &links[2], &[], "").0, 204);
    cluster.fails("dlq verify f", &["000000000003.jsonl is missing"]);
}

#[test]
fn a_link_that_an_earlier_leader_wrote_is_adopted_and_a_forged_one_is_not() {
    let mut cluster = Cluster::start();
    cluster.reconfigure(|config| {
        config.evidence = Some(cauce_client::Location::new("../../../vault"));
        config.evidence_lock = Some(cauce_objects::Lock::None);
    });
    cluster.create(&["in", "out"]);
    cluster.deploy("f", "misbehave", "--input in --output out");
    reject(&cluster, "first");
    await_drained(&cluster, 1);
    let only = |dir: std::path::PathBuf| std::fs::read_dir(dir).unwrap().next().unwrap().unwrap().path();
    let chain = only(only(cluster.dir.path().join("vault")).join("dead-letters"));
    let (first, second) =
        (std::fs::read_to_string(chain.join("000000000001.jsonl")).unwrap(), chain.join("000000000002.jsonl"));
    let mut header: Value = serde_json::from_str(first.lines().next().unwrap()).unwrap();
    header["name"] = header["name"].as_str().unwrap().replace("1.jsonl", "2.jsonl").into();
    (header["previous"], header["next"]) = (cluster.json("dlq verify f")["head"].clone(), 2.into());
    std::fs::write(&second, format!("{header}\n{{}}\n")).unwrap();

    ["second", "third"].iter().for_each(|name| reject(&cluster, name));
    eventually("it is refused", || {
        cluster.json("cluster status")["problems"].to_string().contains("not one that this cluster wrote")
    });
    let mut letter = cluster.consume("__dlq.f").remove(1);
    letter.as_object_mut().unwrap().remove("partition");
    std::fs::write(&second, format!("{header}\n{letter}\n")).unwrap();
    await_drained(&cluster, 3);
    assert_eq!(cluster.json("dlq verify f")["objects"], 3);

    cluster.reconfigure(|config| config.evidence = None);
    reject(&cluster, "fourth");
    assert!(cluster.run("cluster status").contains("has no [evidence]"));
    cluster.fails("function delete f --force", &["not in the bucket for evidence yet"]);
}
