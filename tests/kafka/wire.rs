//! Sends bare requests.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::Arc,
    time::Duration,
};

use bytes::{Buf, Bytes, BytesMut};
use cauce_kafka::*;
use cauce_record::{BatchBuilder, Compression, Record};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::cluster::Cluster;

pub trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub struct Wire(pub Box<dyn Stream>);

impl Wire {
    pub fn to(cluster: &Cluster, broker: u32) -> Self {
        Self::as_user(cluster, broker, "dev/cluster/admin")
    }

    /// With the credentials that are in a folder.
    pub fn as_user(cluster: &Cluster, broker: u32, dir: &str) -> Self {
        let (dir, mut roots) = (cluster.dir.path().join(dir), RootCertStore::empty());
        let certificates =
            |name| Vec::from_iter(CertificateDer::pem_file_iter(dir.join(name)).unwrap().map(Result::unwrap));
        roots.add_parsable_certificates(certificates("ca.pem"));
        let key = PrivateKeyDer::from_pem_file(dir.join("key.pem")).unwrap();
        let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions();
        let config = config.unwrap().with_root_certificates(roots).with_client_auth_cert(certificates("cert.pem"), key);
        let mut tls = ClientConnection::new(Arc::new(config.unwrap()), "127.0.0.1".try_into().unwrap()).unwrap();
        let mut socket = socket(cluster.of_broker(broker, "kafka"));
        tls.complete_io(&mut socket).unwrap();
        Self(Box::new(StreamOwned::new(tls, socket)))
    }

    pub fn plain(address: &str) -> Self {
        Self(Box::new(socket(address)))
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        let header = Header { version, correlation: R::API.key.into(), client: "test".to_owned() };
        self.0.write_all(&encode_request(&header, request)).unwrap();
    }

    #[track_caller]
    pub fn receive<R: Request>(&mut self, version: i16) -> R::Response {
        let frame = self.frame().unwrap_or_else(|| panic!("{} {version} has closed the connection", R::API.name));
        let (correlation, response) = decode_response::<R>(frame, version).unwrap();
        assert_eq!(correlation, i32::from(R::API.key));
        response
    }

    /// `None` once the connection has been closed.
    pub fn frame(&mut self) -> Option<Bytes> {
        let mut read = |size| {
            let mut bytes = BytesMut::zeroed(size);
            let read = self.0.read_exact(&mut bytes);
            assert!(!read.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock), "no answer");
            read.ok().map(|()| bytes.freeze())
        };
        let size = read(4)?.get_u32();
        read(size as usize)
    }

    #[track_caller]
    pub fn ask<R: Request>(&mut self, version: i16, request: R) -> R::Response {
        self.send(version, &request);
        self.receive::<R>(version)
    }

    #[track_caller]
    pub fn latest<R: Request>(&mut self, request: R) -> R::Response {
        self.ask(*R::API.versions.end(), request)
    }

    pub fn topic(&mut self, name: &str) -> TopicMetadata {
        let topics = Some(vec![WantedTopic { name: Some(name.to_owned()), ..Default::default() }]);
        self.latest(MetadataRequest { topics, ..Default::default() }).topics.remove(0)
    }

    /// To partition 0, as are the next few.
    pub fn produce(&mut self, topic: &str, batch: Bytes) -> ProducedPartition {
        self.ask(12, produce(topic, 0, batch)).topics.remove(0).partitions.remove(0)
    }

    pub fn fetch(&mut self, topic: &str, offset: i64) -> FetchedPartition {
        self.ask(12, fetch(topic, 0, offset)).topics.remove(0).partitions.remove(0)
    }

    pub fn batches(&mut self, topic: &str, offset: i64) -> Vec<Bytes> {
        split(&self.fetch(topic, offset).records)
    }

    pub fn seek(&mut self, topic: &str, timestamp: i64) -> FoundPartition {
        self.latest(seek(topic, 0, timestamp)).topics.remove(0).partitions.remove(0)
    }

    /// As a client that is no member.
    pub fn commit(&mut self, group: &str, topic: &str, offset: i64) -> Code {
        self.ask(9, commit(group, topic, 0, offset)).topics[0].partitions[0].error
    }

    pub fn committed(&mut self, group: &str, topic: &str, partition: i32) -> CommittedPartition {
        let topics =
            Some(vec![AskedTopic { name: topic.to_owned(), partitions: vec![partition], ..Default::default() }]);
        let request = OffsetFetchRequest { group: group.to_owned(), topics, ..Default::default() };
        self.ask(7, request).topics.remove(0).partitions.remove(0)
    }

    pub fn describe(&mut self, group: &str) -> ClassicGroup {
        self.latest(DescribeGroupsRequest { groups: vec![group.to_owned()], wants_operations: false }).groups.remove(0)
    }
}

/// Its time limit is only there to end a test that has failed.
fn socket(address: &str) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(120))).and(socket.set_nodelay(true)).unwrap();
    socket
}

/// A record with a key for each of these timestamps.
pub fn batch(times: &[i64]) -> Bytes {
    encode(times.iter().map(|&time| Record::new("value").with_key("key").with_timestamp(time)), Compression::None)
}

pub fn encode(records: impl IntoIterator<Item = Record>, compression: Compression) -> Bytes {
    let mut builder = BatchBuilder::default();
    records.into_iter().for_each(|record| builder.push(&record));
    builder.finish(compression).bytes().clone()
}

/// Overwrites part of a batch, and mends its checksum.
pub fn patch(batch: &Bytes, at: usize, bytes: &[u8]) -> Bytes {
    let mut batch = BytesMut::from(&batch[..]);
    batch[at..at + bytes.len()].copy_from_slice(bytes);
    let checksum = crc_fast::crc32_iscsi(&batch[21..]);
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    batch.freeze()
}

/// Two records from an idempotent producer.
pub fn numbered(producer: i64, epoch: i16, sequence: i32) -> Bytes {
    patch(&batch(&[1, 2]), 43, &[&producer.to_be_bytes()[..], &epoch.to_be_bytes(), &sequence.to_be_bytes()].concat())
}

/// Leaves out a last one that has been cut short, as Kafka's may be.
pub fn split(Records(pieces): &Records) -> Vec<Bytes> {
    let (mut rest, mut batches) = (Bytes::from(pieces.concat()), Vec::new());
    while let Some(size) =
        rest.get(8..12).map(|mut size| 12 + size.get_u32() as usize).filter(|&size| size <= rest.len())
    {
        batches.push(rest.split_to(size));
    }
    batches
}

pub fn produce(topic: &str, partition: i32, batch: Bytes) -> ProduceRequest {
    let partitions = vec![ProducePartition { partition, records: Records(vec![batch]) }];
    let topics = vec![ProduceTopic { name: topic.to_owned(), partitions, ..Default::default() }];
    ProduceRequest { acks: -1, timeout_ms: 30_000, topics, transaction: None }
}

pub fn fetch(topic: &str, partition: i32, offset: i64) -> FetchRequest {
    let partitions = vec![FetchPartition { partition, offset, bytes_max: 1 << 20, ..Default::default() }];
    FetchRequest {
        topics: vec![FetchTopic { name: topic.to_owned(), partitions, ..Default::default() }],
        ..Default::default()
    }
}

pub fn seek(topic: &str, partition: i32, timestamp: i64) -> ListOffsetsRequest {
    let partitions = vec![SoughtPartition { partition, timestamp, ..Default::default() }];
    let topics = vec![SoughtTopic { name: topic.to_owned(), partitions }];
    ListOffsetsRequest { topics, timeout_ms: 30_000, ..Default::default() }
}

pub fn commit(group: &str, topic: &str, partition: i32, offset: i64) -> OffsetCommitRequest {
    let partitions =
        vec![CommitPartition { partition, offset, metadata: Some("note".to_owned()), ..Default::default() }];
    let topics = vec![CommitTopic { name: topic.to_owned(), partitions, ..Default::default() }];
    OffsetCommitRequest { group: group.to_owned(), topics, ..Default::default() }
}

pub fn trim(topic: &str, partition: i32, start: i64) -> DeleteRecordsRequest {
    let topics = vec![TrimTopic { name: topic.to_owned(), partitions: vec![TrimPartition { partition, start }] }];
    DeleteRecordsRequest { topics, timeout_ms: 30_000 }
}

/// By the classic protocol.
pub fn join(group: &str, member: &str, topic: &str) -> JoinGroupRequest {
    let metadata = Subscription { topics: vec![topic.to_owned()], ..Default::default() }.encode();
    JoinGroupRequest {
        group: group.to_owned(),
        session_ms: 300_000,
        rebalance_ms: 300_000,
        member: member.to_owned(),
        protocol_type: CONSUMER_PROTOCOL_TYPE.to_owned(),
        protocols: vec![Protocol { name: "range".to_owned(), metadata }],
        ..Default::default()
    }
}

/// By the consumer protocol.
pub fn enter(group: &str, member: &str, topic: &str) -> ConsumerHeartbeatRequest {
    let (group, member, topics) = (group.to_owned(), member.to_owned(), Some(vec![topic.to_owned()]));
    ConsumerHeartbeatRequest {
        group,
        member,
        topics,
        rebalance_ms: 300_000,
        owned: Some(Vec::new()),
        ..Default::default()
    }
}
