//! Issuing, renewing, rotating and revoking, with no restart.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::PermissionsExt,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use cauce_client::{Client, Context, ProducerOptions, Reason, Record, Start};
use cauce_proto::v1::{
    Edge, FetchRequest, ProduceRequest, fetch_request::From, log_client::LogClient, revoke_credentials_request::Which,
};
use futures_util::{future::join_all, stream};
use serde_json::{Value, json};
use tokio::{
    task::block_in_place,
    time::{sleep, timeout},
};

use crate::cluster::{Cluster, eventually, succeeded};

fn of_kind(cluster: &Cluster, kind: &str, field: &str) -> BTreeSet<String> {
    let listed = cluster.lines("cert list").into_iter().filter(|certificate| certificate["kind"] == kind);
    listed.map(|certificate| certificate[field].as_str().unwrap().to_owned()).collect()
}

fn serial(written: &Value) -> String {
    written["certificate"]["serial"].as_str().unwrap().to_owned()
}

/// For TLS too, which takes it throughout its last second.
pub fn has_expired(certificate: &Value) -> bool {
    certificate["expires_at"].as_i64().unwrap() + 1000 < jiff::Timestamp::now().as_millisecond()
}

/// Clears a flag even if the test fails, so that its threads end.
struct Until<'a>(&'a AtomicBool);

impl Drop for Until<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

#[test]
fn certificates_that_live_for_seconds_renew_and_both_authorities_rotate_under_load_with_no_failed_call() {
    let mut cluster = Cluster::start();
    cluster.run("topic create t --partitions 1");
    cluster.run("user create stale");
    cluster.run("user access stale --out stale");
    cluster.run("cert policy --lifetime 12s --renew-before 9s");
    let (first, old_authorities) = (cluster.json("cert renew"), of_kind(&cluster, "authority", "serial"));
    let (going, context) = (AtomicBool::new(true), Context::load(cluster.file("context")).unwrap());

    let sent = thread::scope(|scope| {
        let renewer = scope.spawn(|| {
            let mut serials = BTreeSet::new();
            while going.load(Ordering::Relaxed) {
                serials.insert(serial(&cluster.json("cert renew")));
                thread::sleep(Duration::from_millis(500));
            }
            serials
        });
        let load = scope.spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(load(&context, &going)));
        let until = Until(&going);
        for authority in ["server", "client"] {
            cluster.run(&format!("cert rotate {authority} --overlap 10s"));
        }
        cluster.run("user describe --context stale/context.toml");
        eventually("the old authorities retire", || {
            thread::sleep(Duration::from_millis(500));
            has_expired(&first["certificate"]) && of_kind(&cluster, "authority", "serial").is_disjoint(&old_authorities)
        });
        let shown = of_kind(&cluster, "broker", "serial");
        eventually("brokers renew again", || of_kind(&cluster, "broker", "serial").is_disjoint(&shown));
        drop(until);
        assert!(renewer.join().unwrap().len() >= 3);
        load.join().unwrap()
    });
    cluster.run("cert policy --lifetime 365d --renew-before 30d");
    cluster.run("cert renew --new-key");
    cluster.fails("user describe --context stale/context.toml", &["not one that the context trusts"]);
    fs::copy(cluster.file("ca"), cluster.dir.path().join("stale/ca.pem")).unwrap();
    cluster.fails("user describe --context stale/context.toml", &["refused the client certificate"]);
    for broker in 1..=3 {
        assert_eq!(cluster.json("dev status --dir dev")["brokers"][broker as usize - 1]["pid"], cluster.pid(broker));
        let keys = cluster.data_dir(broker).with_file_name("tls").join("authorities");
        eventually("the old keys are destroyed", || fs::read_dir(&keys).unwrap().count() == 2);
    }
    // Its links are all made anew.
    cluster.kill(&[1]);
    cluster.up();
    cluster.verify();
    assert_eq!(cluster.values("t"), Vec::from_iter((0..sent).map(|number| number.to_string())));
}

/// Produces, reads and makes calls that cannot be repeated, on one client. Any failure fails the test.
async fn load(context: &Context, going: &AtomicBool) -> u64 {
    let client = Client::connect(context).await.unwrap();
    let (producer, mut consumer) =
        (client.producer("t", ProducerOptions::default()).await.unwrap(), client.consumer("t").await.unwrap());
    consumer.seek(0, Start::Earliest).await.unwrap();
    let mut sent = 0;
    while going.load(Ordering::Relaxed) {
        for number in sent..sent + 100 {
            producer.send(Record::new(number.to_string())).await.unwrap();
        }
        client.create_user("passing").await.unwrap();
        client.delete_user("passing").await.unwrap();
        for number in sent..sent + 100 {
            assert_eq!(consumer.next().await.unwrap().unwrap().record.value.unwrap(), number.to_string());
        }
        sent += 100;
        sleep(Duration::from_millis(50)).await;
    }
    producer.flush().await.unwrap();
    sent
}

#[test]
fn a_cluster_whose_certificates_all_expire_while_it_is_down_starts_and_lets_its_administrator_back_in() {
    let mut cluster = Cluster::start();
    cluster.run("topic create t");
    cluster.produce("t", [json!({"value": "kept"})]);
    let before = of_kind(&cluster, "broker", "serial");
    cluster.run("cert policy --lifetime 8s --renew-before 2s");
    eventually("brokers renew", || of_kind(&cluster, "broker", "serial").is_disjoint(&before));
    let last = cluster.json("cert renew");
    cluster.run("dev down --dir dev");
    eventually("it expires", || has_expired(&last["certificate"]));

    cluster.fails("dev up --dir dev", &["has expired", "cauce cluster recover"]);
    let recover = format!(
        "cluster recover --config {} --out dev/cluster/admin --reason locked-out",
        cluster.of_broker(2, "config")
    );
    eventually("a majority is up", || cluster.command(&recover).output().unwrap().status.success());
    cluster.run("cert policy --lifetime 365d --renew-before 30d");
    cluster.run("cert renew --new-key");
    cluster.up();
    assert_eq!(cluster.values("t"), ["kept"]);
    let entry = cluster.lines("audit list").into_iter().find(|entry| entry["action"] == "recover_access").unwrap();
    assert_eq!((&entry["credential"], &entry["reason"]), (&json!("broker 2"), &json!("locked-out")));
}

#[test]
fn issuing_and_rotating_work_with_any_one_broker_down_which_then_catches_up() {
    let mut cluster = Cluster::start();
    let authorities = |cluster: &Cluster| of_kind(cluster, "authority", "serial").len();
    for broker in 1..=3 {
        cluster.kill(&[broker]);
        eventually("the others agree on a leader", || cluster.command("topic list").output().unwrap().status.success());
        if broker == 1 {
            cluster.run("cert rotate server --overlap 0s");
            cluster.run("cert rotate client");
            cluster.run("cert renew");
        }
        cluster.run(&format!("user create user-{broker}"));
        cluster.run(&format!("user access user-{broker} --out user"));
        cluster.run("user describe --context user/context.toml");
        assert!(broker > 1 || authorities(&cluster) == 4, "the server authority waits for the broker that is down");
        cluster.up();
        eventually("it retires", || authorities(&cluster) == 3);
    }
}

#[test]
fn a_renewal_is_ready_before_expiry_and_a_signed_key_never_leaves_its_owner() {
    let cluster = Cluster::with_brokers(1);
    cluster.run("user create ann");
    let first = cluster.json("user access ann --out first");
    let days = |field: &str| {
        (first["certificate"][field].as_i64().unwrap() - jiff::Timestamp::now().as_millisecond() + 3_600_000)
            / 86_400_000
    };
    assert_eq!((days("expires_at"), days("renews_at")), (365, 335));
    assert_eq!(serial(&cluster.json("user access ann --out again")), serial(&first));
    assert_eq!(fs::metadata(cluster.dir.path().join("again/key.pem")).unwrap().permissions().mode() & 0o077, 0);
    cluster.run("user describe --context again/context.toml");
    assert!(cluster.lines("cert list --expiring 30d").is_empty());
    assert_eq!(cluster.lines("cert list --expiring 366d").len(), 3);

    cluster.run("cert policy --lifetime 400d --renew-before 370d");
    assert_ne!(serial(&cluster.json("user access ann --out second")), serial(&first));
    ["first", "second"]
        .iter()
        .for_each(|dir| drop(cluster.run(&format!("user describe --context {dir}/context.toml"))));
    cluster.run(&format!("cert revoke {}", serial(&first)));
    cluster.fails("user describe --context first/context.toml", &["has been revoked"]);
    cluster.run("user describe --context second/context.toml");

    fs::create_dir(cluster.dir.path().join("own")).unwrap();
    let request = |key: &str| {
        // It asks to be someone else, and an authority.
        let line = format!(
            "req -new -newkey {key} -nodes -keyout own/key.pem -out own.csr -subj /CN=admin -addext basicConstraints=CA:TRUE"
        );
        succeeded(Command::new("openssl").args(line.split(' ')).current_dir(&cluster.dir).output().unwrap());
    };
    request("rsa:1024");
    cluster.fails("user access ann --csr own.csr --out own", &["under 2,048 bits"]);
    cluster.fails("user access ann --csr first/cert.pem --out own", &["not PKCS #10"]);
    for key in ["rsa:2048", "ed25519", "ec -pkeyopt ec_paramgen_curve:P-384"] {
        request(key);
        cluster.run("user access ann --csr own.csr --out own");
        assert_eq!(cluster.json("user describe --context own/context.toml")["name"], "ann");
    }
    cluster.fails("cert renew --context second/context.toml", &["for another key", "nothing was changed"]);
    cluster.run("user describe --context second/context.toml");
    cluster.run("cert rotate client");
    let renewed = cluster.json("cert renew --context own/context.toml");
    assert_eq!(renewed["changed"], true);
    assert!(cluster.rest("GET users/ann/access", Value::Null, 200)["metadata"].get("privateKey").is_none());
    cluster.run("user describe --context own/context.toml");
    cluster.run(&format!("cert revoke {}", serial(&renewed)));
    cluster.fails("user access ann --out own", &["has been revoked", "signing request"]);

    // A namesake gets nothing of it.
    cluster.run("user delete ann --force");
    cluster.run("user create ann");
    cluster.fails("user describe --context second/context.toml", &["not one of a user"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn revocation_and_expiry_end_open_streams_and_a_withdrawn_right_ends_a_waiting_fetch() {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 1");
    let enrol = |user: &str| {
        cluster.run(&format!("user create {user}"));
        cluster.run(&format!("user grant {user} read,write:topic:t"));
        cluster.run(&format!("user access {user} --out {user}"));
    };
    ["revoked", "withdrawn"].into_iter().for_each(enrol);
    cluster.run("cert policy --lifetime 10s --renew-before 9s");
    enrol("expired");
    cluster.run("cert policy --lifetime 365d --renew-before 30d");
    let mut open = Vec::new();
    for (user, broker) in [("expired", 1), ("revoked", 2), ("revoked", 3)] {
        let mut log = LogClient::new(cluster.endpoint_for(user, broker).connect_lazy());
        open.push(log.produce_stream(stream::pending::<ProduceRequest>()).await.unwrap().into_inner());
    }
    let mut log = LogClient::new(cluster.endpoint_for("withdrawn", 2).connect_lazy());
    let request =
        FetchRequest { topic: "t".into(), from: Some(From::Edge(Edge::Earliest.into())), ..Default::default() };
    log.fetch(request.clone()).await.unwrap();
    let waiting = tokio::spawn(async move { log.fetch(FetchRequest { wait_ms: 30_000, ..request }).await });

    block_in_place(|| {
        cluster.run("user revoke revoked --force");
        cluster.run("user withdraw withdrawn read:topic:t");
        // Broker 2 has heard of it, once it can say so.
        cluster.run(&format!(
            "context create two --broker {} --ca {} --cert {} --key {}",
            cluster.of_broker(2, "grpc"),
            cluster.file("ca"),
            cluster.file("cert"),
            cluster.file("key")
        ));
        cluster.run("topic list --context two");
        cluster.produce("t", [json!({"value": "too late"})]);
    });
    assert_eq!(cauce_proto::Error::from(waiting.await.unwrap().unwrap_err()).reason(), Reason::PermissionDenied);
    for mut stream in open {
        timeout(Duration::from_secs(120), stream.message()).await.unwrap().unwrap_err();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_credential_that_is_being_revoked_cannot_get_another_meanwhile() {
    let cluster = Cluster::with_brokers(1);
    cluster.run("user create thief");
    cluster.run("user access thief --out thief");
    let (admin, context) =
        (cluster.client().await, Context::load(cluster.dir.path().join("thief/context.toml")).unwrap());
    let thief = Client::connect(&context).await.unwrap();
    let grab = |_| {
        let thief = thief.clone();
        tokio::spawn(async move { while thief.get_access("", None).await.is_ok() {} })
    };
    let grabbers = Vec::from_iter((0..16).map(grab));
    thief.get_access("", None).await.unwrap();
    admin.revoke_credentials("thief", Which::All(true)).await.unwrap();
    join_all(grabbers).await;
    let certificates = admin.describe_user("thief").await.unwrap().certificates;
    assert!(certificates.iter().all(|certificate| certificate.revoked_at.is_some()), "{certificates:?}");
}
