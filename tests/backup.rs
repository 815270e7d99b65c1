//! Backups of a running cluster, and the clusters that are made of them.

use std::fs;

use serde_json::json;
use tokio::task::block_in_place;

use crate::{
    cluster::{Cluster, texts},
    payments::{self, Payments, await_progress},
    s3::S3,
};

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_restored_from_a_backup_taken_under_load_neither_loses_nor_repeats_an_output() {
    let cluster = Cluster::start();
    let payments = Payments::start(&cluster).await;
    block_in_place(|| {
        for name in ["first", "second"] {
            await_progress(&cluster);
            cluster.run(&format!("backup create {name}"));
            // The second is taken while a broker is away.
            (name == "first").then(|| cluster.kill(&[2]));
        }
    });
    let mut cluster = cluster;
    block_in_place(|| cluster.up());
    payments.check(&cluster).await;
    cluster.run("dev down --dir dev");
    for name in ["first", "second"] {
        let restored = Cluster::restored(&cluster.dir.path().join(name).display().to_string(), 3, &[]);
        assert!(restored.stored("payments") > 500);
        payments::check_counted_once(&restored).await;
    }
}

#[test]
fn a_restore_has_all_that_the_cluster_had_but_its_credentials() {
    let Some(s3) = S3::start() else { return };
    let cluster = Cluster::start();
    cluster.run("topic create old --partitions 1 --archive --retention 1s");
    cluster.produce("old", texts(0, (0..100).map(|n| format!("departed {n}"))));
    cluster.run("topic create latest --partitions 1 --compact --compaction-lag 0s");
    cluster.produce("latest", (0..10).map(|n| json!({"key": "k", "value": n.to_string()})));
    cluster.create(&["in", "out", "empty"]);
    cluster.write("in.json", r#"{"type": "object"}"#);
    cluster.run("schema register in in.json");
    cluster.deploy("f", "misbehave", "--input in --output out");
    let once =
        [json!({"id": "a", "key": "k", "value": "{}"}), json!({"id": "b", "key": "k", "value": r#"{"do": "reject"}"#})];
    cluster.produce("in", once.clone());
    cluster.wait("f");
    cluster.run("cert policy --lifetime 90d");
    cluster.run("user create ann");
    cluster.run("user grant ann read:topic:old");
    cluster.run("consume old --group readers --count 40");
    cluster.await_departure("old", "departed");
    crate::cluster::eventually("it is compacted", || cluster.values("latest") == ["9"]);

    s3.run(&cluster, "backup create s3://plain/monday");
    s3.run(&cluster, "backup verify s3://plain/monday");
    cluster.run("backup create lean --skip-archived");
    cluster.fails("backup create lean", &["has a backup already"]);
    cluster.fails("dev up --dir dev --restore lean", &["has a cluster already"]);

    let mut restored = Cluster::restored("s3://plain/monday", 4, &s3.variables());
    for topic in ["old", "latest", "in", "out", "empty", "__dlq.f"] {
        assert_eq!(restored.consume(topic), cluster.consume(topic), "{topic}");
    }
    for listing in ["schema list", "function list", "dlq list f", "cert policy"] {
        assert_eq!(restored.lines(listing), cluster.lines(listing), "{listing}");
    }
    assert_eq!(restored.json("user describe ann")["permissions"], cluster.json("user describe ann")["permissions"]);
    assert_eq!(restored.lines("consume old --group readers --count 1")[0]["offset"], 40);
    assert_eq!(
        crate::https::send(&mut restored.curl(Some(cluster.file("token")), "GET topics", &json!(null))).status,
        401
    );
    assert!(restored.run("audit list").contains("restored from cluster"));
    restored.run("audit verify");

    restored.produce("in", once);
    restored.write("bad.jsonl", r#"{"value": "7"}"#);
    restored.fails("produce in --records bad.jsonl", &["schema"]);
    restored.deploy("f", "misbehave", "--set obey=false");
    restored.run("dlq replay f --all");
    restored.wait("f");
    assert_eq!((restored.stored("in"), restored.stored("out")), (2, 2));
    restored.await_departure("old", "departed");
    restored.kill(&[1]);
    fs::remove_dir_all(restored.data_dir(1)).unwrap();
    restored.up();
    restored.verify();
    assert_eq!(restored.consume("old").len(), 100);
    drop(restored);

    let lean = cluster.dir.path().join("lean");
    let alone = Cluster::restored(&lean.display().to_string(), 1, &[]);
    assert_eq!((alone.partitions("old", "start"), alone.values("latest")), (vec![100], vec!["9".to_owned()]));
    let mut part = fs::read(lean.join("part-000001")).unwrap();
    *part.last_mut().unwrap() ^= 1;
    fs::write(lean.join("part-000001"), part).unwrap();
    cluster.fails("backup verify lean", &["part-000001", "damaged"]);
    cluster.fails("cluster init bank --broker 127.0.0.1 --restore lean", &["damaged"]);
    assert!(!cluster.dir.path().join("bank").exists());
}
