//! What a broker refuses: to start wrongly, and to let strangers in.

use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt};

use cauce_broker::Config;
use cauce_proto::{
    internal::{ClusterRequest, Request, peer_client::PeerClient, request::Kind},
    v1::{ListTopicsRequest, topics_client::TopicsClient},
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::cluster::{Cluster, channel, eventually, succeeded};

#[test]
fn a_broker_that_cannot_start_says_why_and_harms_nothing() {
    let mut cluster = Cluster::with_brokers(1);
    cluster.run("topic create t");
    cluster.produce("t", [json!({"value": "kept"})]);
    let (config, data_dir) = (cluster.of_broker(1, "config").to_owned(), cluster.of_broker(1, "data_dir").to_owned());
    let start = format!("broker --config {config}");
    cluster.fails(&start, &["is in use by another broker", "data_dir"]);
    cluster.run("dev down --dir dev");

    let taken = TcpListener::bind(cluster.of_broker(1, "grpc")).unwrap();
    cluster.fails("dev up --dir dev", &["cannot listen on", "listen.grpc"]);
    drop(taken);

    let original = fs::read_to_string(&config).unwrap();
    for (from, to, wanted) in [
        ("memory =", "memroy =", &["unknown field `memroy`", "`memory`", "line 5"][..]),
        ("1.0 GiB", "1 MiB", &["at least 256"]),
        ("id = 1", "id = 2", &["those of broker-1"]),
        ("\"tls\"", "\"none\"", &["none/broker.pem", "tls_dir"]),
        ("\"tls\"", "\"data/tls\"", &["inside data_dir"]),
        ("\"data\"", "\"elsewhere\"", &["it is empty", "no other broker", "data_dir"]),
        ("\"data\"", "\"unmounted/data\"", &["its disk is mounted"]),
    ] {
        fs::write(&config, original.replace(from, to)).unwrap();
        cluster.fails(&start, wanted);
    }
    fs::write(&config, original).unwrap();

    let identity = format!("{data_dir}/identity.toml");
    let original = fs::read_to_string(&identity).unwrap();
    fs::write(&identity, original.replace("format = 1", "format = 2").replace("checksum", "digest")).unwrap();
    cluster.fails(&start, &["format version 2", "newer Cauce"]);
    fs::write(&identity, original).unwrap();
    cluster.up();
    assert_eq!(cluster.values("t"), ["kept"]);
}

#[test]
fn a_broker_in_the_foreground_exits_cleanly_on_sigterm() {
    let cluster = Cluster::with_brokers(1);
    cluster.run("dev down --dir dev");
    let broker = cluster.spawn(&format!("broker --config {}", cluster.of_broker(1, "config")));
    eventually("it serves", || cluster.command("topic list").output().unwrap().status.success());
    kill_process(Pid::from_child(&broker), Signal::TERM).unwrap();
    succeeded(broker.wait_with_output().unwrap());
}

#[test]
fn a_wrong_certificate_is_named_as_the_cause() {
    let (ours, theirs) = (Cluster::with_brokers(1), Cluster::with_brokers(1));
    assert_eq!(fs::metadata(ours.file("key")).unwrap().permissions().mode() & 0o077, 0);
    for (ca, cert, key, wanted) in [
        (ours.file("ca"), theirs.file("cert"), theirs.file("key"), &["refused the client certificate", "client CA"]),
        (theirs.file("ca"), ours.file("cert"), ours.file("key"), &["not one that the context trusts", "`ca` file"]),
        (ours.file("ca"), "none.pem", ours.file("key"), &["none.pem", "only clients with a certificate"]),
        (ours.file("ca"), ours.file("cert"), theirs.file("key"), &["key.pem", "correct the context"]),
    ] {
        ours.write(
            "wrong.toml",
            format!("brokers = [{:?}]\nca = {ca:?}\ncert = {cert:?}\nkey = {key:?}", ours.of_broker(1, "grpc")),
        );
        ours.fails("produce t --context wrong.toml", wanted);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_listener_admits_only_its_own_kind_of_certificate() {
    let cluster = Cluster::with_brokers(1);
    let config = Config::load(cluster.of_broker(1, "config").as_ref()).unwrap();
    let (grpc, peer) = (config.listen.grpc.to_string(), config.listen.peer.to_string());
    let anonymous = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(fs::read(cluster.file("ca")).unwrap()));
    let with = |cert: &std::path::Path, key: &std::path::Path| {
        anonymous.clone().identity(Identity::from_pem(fs::read(cert).unwrap(), fs::read(key).unwrap()))
    };
    let (theirs, own) = (Cluster::with_brokers(1), config.tls_dir.join("broker.pem"));
    let foreign = theirs.data_dir(1).with_file_name("tls/broker.pem");
    let user = with(cluster.file("cert").as_ref(), cluster.file("key").as_ref());
    let (broker, foreign) = (with(&own, &own), with(&foreign, &foreign));

    for (address, tls, reaches) in [
        (&grpc, &user, (true, false)),
        (&peer, &user, (false, false)),
        (&peer, &broker, (false, true)),
        (&peer, &foreign, (false, false)),
        (&grpc, &broker, (false, false)),
        (&grpc, &anonymous, (false, false)),
        (&peer, &anonymous, (false, false)),
    ] {
        cluster.run("topic list");
        let channel = channel(address, tls.clone());
        let public = TopicsClient::new(channel.clone()).list_topics(ListTopicsRequest {}).await;
        let internal = PeerClient::new(channel).call(Request { kind: Some(Kind::Cluster(ClusterRequest {})) }).await;
        assert_eq!((public.is_ok(), internal.is_ok()), reaches, "{public:?} {internal:?}");
    }
    let plaintext = Endpoint::from_shared(format!("http://{grpc}")).unwrap().connect_lazy();
    assert!(TopicsClient::new(plaintext).list_topics(ListTopicsRequest {}).await.is_err());
}
