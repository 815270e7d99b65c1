//! Today's code on what `scripts/keep-release` kept of each release, and beside a peer that still runs one.

use std::{collections::BTreeSet, fs, net::SocketAddr, path::PathBuf, process::Command, sync::Arc};

use prost::Message;
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorSet};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{
    cluster::{Cluster, eventually, repository, succeeded},
    switchboard::take_peer_port,
};

fn archives() -> Vec<PathBuf> {
    let folder = fs::read_dir(repository().join("tests/releases")).unwrap();
    let archives = Vec::from_iter(folder.map(|entry| entry.unwrap().path()));
    assert!(!archives.is_empty());
    archives
}

#[test]
fn what_each_release_stored_opens_whole_and_goes_on() {
    for archive in archives() {
        let kept = Cluster::unpacked(&archive);
        let restored = Cluster::restored(&kept.dir.path().join("backup").display().to_string(), 1, &[]);
        for answer in fs::read_dir(kept.dir.path().join("answers")).unwrap().map(Result::unwrap) {
            let (command, text) =
                (answer.file_name().into_string().unwrap(), fs::read_to_string(answer.path()).unwrap());
            let then = Value::from_iter(text.lines().map(|line| line.parse::<Value>().unwrap()));
            for now in [&kept, &restored].map(|cluster| Value::from(cluster.lines(&command))) {
                assert!(!text.is_empty() && has_all_of(&now, &then), "{command} gave {then}, and now {now}");
            }
        }
        kept.run("dlq verify ship");
        kept.run("audit verify --evidence");
        [&kept, &restored].into_iter().for_each(go_on);

        kept.run("topic create sums");
        kept.run("function deploy sums running-total.wasm --input payments --output sums --set field=cents");
        kept.wait("sums");
        let sorted = |topic| BTreeSet::from_iter(kept.values(topic));
        assert_eq!(sorted("sums"), sorted("totals"));
    }
}

/// Later releases may add fields.
fn has_all_of(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(name, then)| now.get(name).is_some_and(|now| has_all_of(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| has_all_of(now, then))
        }
        _ => now == then,
    }
}

fn go_on(cluster: &Cluster) {
    let lags = ["readers", "workers", "kafka-readers"].map(|group| cluster.group(group)["lag"].clone());
    assert_eq!(lags, [2, 3, 0]);
    assert_eq!(cluster.json("user describe ann")["permissions"], json!(["read:topic:payments"]));
    cluster.write("bad.jsonl", r#"{"value": "{}"}"#);
    cluster.fails("produce payments --records bad.jsonl", &["schema"]);

    // The state and the table
    cluster.run("function promote totals");
    cluster.produce("payments", [json!({"key": "bob", "value": r#"{"id": "p5", "cents": 2}"#})]);
    ["totals", "screen"].iter().for_each(|function| cluster.wait(function));
    assert_eq!(cluster.values("totals")[4..], [r#"{"count":3,"total":10}"#]);
    assert_eq!((cluster.stored("accepted"), cluster.stored("declined")), (2, 3));
    cluster.run("explain totals --partition 0 --offset 0");

    // The map, and the records that wait to be sorted
    let dispute = |at| json!({"key": "ann", "timestamp": at, "value": r#"{"payment": "p3", "reason": "fraud"}"#});
    cluster.produce("disputes", [100_000, 200_000].map(dispute));
    eventually("both are joined", || (cluster.stored("matched"), cluster.stored("unmatched")) == (2, 1));

    // The dead letter, and the held records
    cluster.run("function deploy ship --set obey=false");
    cluster.run("dlq replay ship --all");
    cluster.wait("ship");
    assert_eq!(cluster.stored("shipped"), 3);
    cluster.verify();
}

#[tokio::test(flavor = "multi_thread")]
async fn brokers_replicate_with_a_peer_that_takes_frames_only_through_grpc() {
    let mut cluster = Cluster::start();
    cluster.run("dev down --dir dev");
    let relay = speak_only_grpc(take_peer_port(&cluster, 1).await, cluster.data_dir(1).with_file_name("tls"));
    let _relay = JoinSet::from_iter([relay]);
    cluster.up();
    cluster.create(&["t"]);
    // Now no majority can do without it.
    cluster.kill(&[3]);
    cluster.produce("t", (0..1000).map(|number| json!({"key": number.to_string(), "value": "v"})));
    cluster.up();
    cluster.verify();
    assert_eq!(cluster.stored("t"), 1000);
}

/// Stands in for broker 1's peer listener, with its keys, and offers both sides HTTP/2 alone.
async fn speak_only_grpc((listener, private): (TcpListener, SocketAddr), tls: PathBuf) {
    let (own, mut roots) = (tls.join("broker.pem"), RootCertStore::empty());
    let chain = || CertificateDer::pem_file_iter(&own).unwrap().map(Result::unwrap).collect();
    let key = || PrivateKeyDer::from_pem_file(&own).unwrap();
    roots.add(CertificateDer::from_pem_file(tls.join("server-ca.pem")).unwrap()).unwrap();
    let provider = || Arc::new(aws_lc_rs::default_provider());
    let server = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
    let client = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
    let mut server = server.with_no_client_auth().with_single_cert(chain(), key()).unwrap();
    let mut client = client.with_root_certificates(roots).with_client_auth_cert(chain(), key()).unwrap();
    (server.alpn_protocols, client.alpn_protocols) = (vec!["h2".into()], vec!["h2".into()]);
    let (acceptor, connector) = (TlsAcceptor::from(Arc::new(server)), TlsConnector::from(Arc::new(client)));
    let mut connections = JoinSet::new();
    while let Ok((caller, _)) = listener.accept().await {
        let (acceptor, connector) = (acceptor.clone(), connector.clone());
        connections.spawn(async move {
            let callee = TcpStream::connect(private).await?;
            let mut callee = connector.connect("broker-1.cauce.internal".try_into().unwrap(), callee).await?;
            copy_bidirectional(&mut acceptor.accept(caller).await?, &mut callee).await
        });
    }
}

#[test]
fn the_api_has_all_that_each_release_had() {
    let now = facts(cauce_proto::DESCRIPTORS[0]);
    for archive in archives() {
        let folder = tempfile::tempdir().unwrap();
        succeeded(Command::new("tar").arg("-xf").arg(archive).arg("api.bin").current_dir(&folder).output().unwrap());
        let then = facts(&fs::read(folder.path().join("api.bin")).unwrap());
        assert!(then.len() > 500 && then.is_subset(&now), "the API has lost {:#?}", &then - &now);
    }
}

/// A line for each thing that a client may rely on.
fn facts(descriptors: &[u8]) -> BTreeSet<String> {
    let mut facts = BTreeSet::new();
    for file in FileDescriptorSet::decode(descriptors).unwrap().file {
        add_types(file.package(), &file.message_type, &file.enum_type, &mut facts);
        for (service, it) in file.service.iter().flat_map(|service| service.method.iter().map(move |it| (service, it)))
        {
            let shape = (it.input_type(), it.client_streaming(), it.output_type(), it.server_streaming());
            facts.insert(format!("{}.{}/{} {shape:?}", file.package(), service.name(), it.name()));
        }
    }
    facts
}

fn add_types(scope: &str, messages: &[DescriptorProto], enums: &[EnumDescriptorProto], facts: &mut BTreeSet<String>) {
    for kind in enums {
        facts.extend(kind.value.iter().map(|it| format!("{scope}.{}.{} = {}", kind.name(), it.name(), it.number())));
    }
    for message in messages {
        let scope = format!("{scope}.{}", message.name());
        for it in &message.field {
            let oneof = it.oneof_index.map(|index| message.oneof_decl[index as usize].name());
            let shape = (it.label(), it.r#type(), it.type_name(), oneof);
            facts.insert(format!("{scope}.{} = {} {shape:?}", it.name(), it.number()));
        }
        add_types(&scope, &message.nested_type, &message.enum_type, facts);
        facts.insert(scope);
    }
}
