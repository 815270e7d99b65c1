//! The same ordinary and wrong requests go to a real Kafka broker and to Cauce, and the answers are compared.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    fs,
    net::TcpStream,
};

use cauce_kafka::*;
use cauce_record::{Batch, Compression, Record};

use super::{
    programs::{Programs, Running, feed},
    wire::{self, Wire, batch, encode, numbered, patch},
};
use crate::cluster::{Cluster, eventually, succeeded};

/// Each is in `docs/kafka.md`: the case, Kafka's answer, and Cauce's.
const DIFFERENCES: &[(&str, &str, &str)] = &[
    ("placed replicas", "NONE", "INVALID_REPLICA_ASSIGNMENT"),
    ("a config of Kafka's alone", "NONE", "INVALID_CONFIG"),
    ("a new producer with a gap", "NONE", "OUT_OF_ORDER_SEQUENCE_NUMBER"),
    ("a heartbeat to no group", "GROUP_ID_NOT_FOUND", "UNKNOWN_MEMBER_ID"),
    ("an entry into a classic group", "NONE", "INCONSISTENT_GROUP_PROTOCOL"),
];

/// One broker, and what it has answered.
struct Trial {
    wire: Wire,
    connect: Box<dyn Fn() -> Wire>,
    answers: Vec<(String, String)>,
}

#[test]
fn cauce_answers_as_kafka_does() {
    let Some(programs) = Programs::installed() else { return };
    // Its folder and its ports are those of a Cauce cluster that has been stopped.
    let host = Cluster::with_brokers(1);
    host.kill(&[1]);
    let (address, _kafka) = (host.of_broker(1, "kafka").to_owned(), start_kafka(&programs, &host));
    let theirs = Trial::run(Box::new(move || Wire::plain(&address)));
    let cluster = Cluster::with_brokers(1);
    let ours = Trial::run(Box::new(move || Wire::to(&cluster, 1)));

    assert_eq!(theirs.len(), ours.len());
    let pairs = theirs.iter().zip(&ours).map(|((case, theirs), (_, ours))| (&**case, &**theirs, &**ours));
    let differences = Vec::from_iter(pairs.filter(|(_, theirs, ours)| theirs != ours));
    println!("{} answers were compared", ours.len());
    assert!(differences == DIFFERENCES, "{}", String::from_iter(differences.iter().map(|it| format!("{it:?},\n"))));
}

fn start_kafka(programs: &Programs, host: &Cluster) -> Running {
    let (address, controller, dir) = (host.of_broker(1, "kafka"), host.of_broker(1, "grpc"), host.dir.path());
    let (config, logs) = (dir.join("kafka.properties"), dir.join("kafka"));
    let settings = format!(
        "process.roles=broker,controller node.id=1 controller.quorum.voters=1@{controller} controller.listener.names=CONTROLLER \
         listeners=PLAINTEXT://{address},CONTROLLER://{controller} log.dirs={} auto.create.topics.enable=false \
         offsets.topic.replication.factor=1 offsets.topic.num.partitions=1 group.initial.rebalance.delay.ms=0 \
         log.retention.ms=-1 log.cleaner.dedupe.buffer.size=2000000 group.consumer.assignment.interval.ms=0",
        logs.display()
    );
    fs::write(&config, settings.replace(' ', "\n")).unwrap();
    let [mut format, mut kafka] = ["kafka.tools.StorageTool", "kafka.Kafka"].map(|class| programs.java(class));
    format.args(["format", "--cluster-id", "ZGlmZmVyZW50aWFsLXRlcw", "--config"]).arg(&config);
    succeeded(feed(format, ""));
    kafka.arg(config);
    let running = Running::start(kafka);
    eventually("Kafka listens", || TcpStream::connect(address).is_ok());
    running
}

fn new_topic(name: &str, partitions: i32, replicas: i16, configs: &[(&str, &str)]) -> NewTopic {
    let configs =
        configs.iter().map(|&(name, value)| ConfigValue { name: name.into(), value: Some(value.into()) }).collect();
    NewTopic { name: name.into(), partitions, replicas, configs, placements: Vec::new() }
}

fn create(topics: Vec<NewTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest { topics, timeout_ms: 30_000, validate_only: false }
}

/// Each batch's offset, and all of it that its checksum covers.
fn contents(records: &Records) -> Vec<(u64, String)> {
    wire::split(records)
        .into_iter()
        .map(|it| (Batch::parse(it.clone()).unwrap().base_offset(), hex::encode(&it[17..])))
        .collect()
}

impl Trial {
    fn run(connect: Box<dyn Fn() -> Wire>) -> Vec<(String, String)> {
        let mut trial = Self { wire: connect(), connect, answers: Vec::new() };
        trial.topics();
        trial.configs();
        trial.produce();
        trial.fetch();
        trial.offsets();
        trial.commits();
        trial.classic_groups();
        trial.consumer_groups();
        trial.deletions();
        trial.answers
    }

    fn note(&mut self, case: &str, answer: impl Debug) {
        self.answers.push((case.to_owned(), format!("{answer:?}")));
    }

    fn ask<R: Request, T: Debug>(
        &mut self,
        case: &str,
        version: i16,
        request: R,
        essence: impl FnOnce(R::Response) -> T,
    ) {
        let answer = essence(self.wire.ask(version, request));
        self.note(case, answer);
    }

    fn latest<R: Request, T: Debug>(&mut self, case: &str, request: R, essence: impl FnOnce(R::Response) -> T) {
        self.ask(case, *R::API.versions.end(), request, essence);
    }

    fn in_each_version<R: Request + Clone, T: Debug>(
        &mut self,
        case: &str,
        request: R,
        essence: impl Fn(R::Response) -> T,
    ) {
        for version in R::API.versions.filter(|&version| R::API.key != ProduceRequest::API.key || version >= 3) {
            self.ask(&format!("{case} in version {version}"), version, request.clone(), &essence);
        }
    }

    /// Kafka carries out a change a moment after it has answered.
    fn create_and_await(&mut self, topic: NewTopic) -> Uuid {
        let name = topic.name.clone();
        let id = self.wire.latest(create(vec![topic])).topics[0].id;
        eventually("the topic serves", || self.wire.seek(&name, -1).error == Code::NONE);
        id
    }

    fn topics(&mut self) {
        self.in_each_version(
            "the APIs",
            ApiVersionsRequest { software: "a".into(), software_version: "1".into() },
            |it| it.error,
        );
        self.wire.send(99, &ApiVersionsRequest::default());
        let refusal = self.wire.receive::<ApiVersionsRequest>(0).error;
        self.note("a version from the future", refusal);
        eventually("the broker is listed", || !self.wire.latest(MetadataRequest::default()).brokers.is_empty());
        self.in_each_version("the cluster", DescribeClusterRequest::default(), |it| {
            (it.error, it.controller, it.brokers.len())
        });
        self.latest("the controllers", DescribeClusterRequest { endpoint_type: 2, ..Default::default() }, |it| {
            it.error
        });

        let id = self.create_and_await(new_topic("t", 2, 1, &[]));
        let shape = |it: CreateTopicsResponse| {
            Vec::from_iter(it.topics.iter().map(|it| (it.error, it.partitions, it.replicas)))
        };
        let trial = CreateTopicsRequest { validate_only: true, ..create(vec![new_topic("trial", 4, -1, &[])]) };
        self.in_each_version("a trial", trial, shape);
        let placed = NewTopic {
            placements: vec![Placement { partition: 0, brokers: vec![1] }],
            ..new_topic("placed", -1, -1, &[])
        };
        for (case, topics) in [
            ("a topic again", vec![new_topic("t", 1, 1, &[])]),
            ("a topic twice", vec![new_topic("twice", 1, 1, &[]); 2]),
            ("no name", vec![new_topic("", 1, 1, &[])]),
            ("a bad name", vec![new_topic("a b", 1, 1, &[])]),
            ("a long name", vec![new_topic(&"a".repeat(250), 1, 1, &[])]),
            ("no partitions", vec![new_topic("u", 0, 1, &[])]),
            ("negative partitions", vec![new_topic("u", -2, 1, &[])]),
            ("no replicas", vec![new_topic("u", 1, 0, &[])]),
            ("too many replicas", vec![new_topic("u", 1, 2, &[])]),
            ("placed replicas", vec![placed]),
            ("an unknown config", vec![new_topic("u", 1, 1, &[("colour", "red")])]),
            ("a config that is no number", vec![new_topic("u", 1, 1, &[("retention.ms", "long")])]),
            ("a config out of range", vec![new_topic("u", 1, 1, &[("retention.ms", "-2")])]),
            ("an unknown policy", vec![new_topic("u", 1, 1, &[("cleanup.policy", "shred")])]),
            ("a config of Kafka's alone", vec![new_topic("rolled", 1, 1, &[("segment.ms", "60000")])]),
        ] {
            self.latest(case, create(topics), |it| it.topics[0].error);
        }

        let named = |name: &str| WantedTopic { name: Some(name.into()), ..Default::default() };
        let wanting = |topics: &[WantedTopic]| MetadataRequest { topics: Some(topics.into()), ..Default::default() };
        let routes = |response: MetadataResponse| {
            let route =
                |it: &PartitionMetadata| (it.partition, it.error, it.leader, it.replicas.clone(), it.in_sync.clone());
            let routes =
                |it: &TopicMetadata| BTreeSet::from_iter(it.partitions.iter().map(|it| format!("{:?}", route(it))));
            Vec::from_iter(response.topics.iter().map(|it| (it.error, it.name.clone(), it.is_internal, routes(it))))
        };
        self.in_each_version("metadata", wanting(&[named("t")]), routes);
        self.in_each_version("metadata of no topic", wanting(&[named("trial")]), routes);
        self.latest("metadata of a bad name", wanting(&[named("a b")]), routes);
        self.latest("metadata of none", wanting(&[]), routes);
        self.latest("metadata by id", wanting(&[WantedTopic { id, name: None }]), routes);
        self.latest("metadata by an unknown id", wanting(&[WantedTopic { id: Uuid(77), name: None }]), routes);

        let grow = |name: &str, partitions, validate_only| {
            let topics = vec![GrowingTopic { name: name.into(), partitions, placements: None }];
            CreatePartitionsRequest { topics, timeout_ms: 30_000, validate_only }
        };
        self.in_each_version("a trial of more partitions", grow("t", 9, true), |it| it.topics[0].error);
        for (name, partitions) in [("t", 2), ("t", 1), ("missing", 5), ("t", 3)] {
            self.latest(&format!("{partitions} partitions for {name}"), grow(name, partitions, false), |it| {
                it.topics[0].error
            });
        }
        eventually("it has grown", || self.wire.topic("t").partitions.len() == 3);
    }

    fn configs(&mut self) {
        self.create_and_await(new_topic(
            "configured",
            2,
            1,
            &[("retention.bytes", "5000000"), ("retention.ms", "777777")],
        ));
        let describe = |name: &str| {
            let keys = ["cleanup.policy", "delete.retention.ms", "retention.bytes", "retention.ms", "segment.bytes"];
            let resources = vec![AskedResource {
                kind: RESOURCE_TOPIC,
                name: name.into(),
                keys: Some(keys.map(Into::into).into()),
            }];
            DescribeConfigsRequest { resources, ..Default::default() }
        };
        let values = |mut response: DescribeConfigsResponse| {
            let DescribedResource { error, configs, .. } = response.resources.remove(0);
            let values =
                configs.into_iter().map(|it| (it.name, (it.value.unwrap(), it.source == Config::SOURCE_TOPIC)));
            (error, BTreeMap::from_iter(values))
        };
        self.in_each_version("configs", describe("configured"), values);
        self.latest("configs of no topic", describe("missing"), values);

        let edit = |topic: &str, name: &str, operation, value: Option<&str>| {
            let edits = vec![ConfigEdit { name: name.into(), operation, value: value.map(Into::into) }];
            EditConfigsRequest {
                resources: vec![EditedResource { kind: RESOURCE_TOPIC, name: topic.into(), edits }],
                validate_only: false,
            }
        };
        let error = |response: AlterConfigsResponse| response.resources[0].error;
        self.in_each_version(
            "a config deleted",
            edit("configured", "retention.bytes", ConfigEdit::DELETE, None),
            error,
        );
        for (case, request) in [
            ("an edit of no topic", edit("missing", "retention.ms", ConfigEdit::SET, Some("5"))),
            ("an edit of an unknown config", edit("configured", "colour", ConfigEdit::SET, Some("red"))),
            ("an edit to null", edit("configured", "retention.ms", ConfigEdit::SET, None)),
            ("an edit that is no number", edit("configured", "segment.bytes", ConfigEdit::SET, Some("big"))),
            ("an append to a number", edit("configured", "retention.ms", ConfigEdit::APPEND, Some("5"))),
            ("an append to the policy", edit("configured", "cleanup.policy", ConfigEdit::APPEND, Some("compact"))),
        ] {
            self.latest(case, request, error);
        }
        let configs = vec![ConfigValue { name: "retention.ms".into(), value: Some("888888".into()) }];
        let resources = vec![AlteredResource { kind: RESOURCE_TOPIC, name: "configured".into(), configs }];
        self.in_each_version("configs replaced", AlterConfigsRequest { resources, validate_only: false }, error);
        eventually("it shows", || values(self.wire.latest(describe("configured"))).1["retention.ms"].0 == "888888");
        self.latest("configs afterwards", describe("configured"), values);
    }

    fn produce(&mut self) {
        let stored = |mut response: ProduceResponse| {
            let it = response.topics.remove(0).partitions.remove(0);
            (it.error, it.offset, it.append_time)
        };
        let id = self.create_and_await(new_topic("p", 1, 1, &[]));
        self.create_and_await(new_topic("compacted", 1, 1, &[("cleanup.policy", "compact")]));
        let mut request = wire::produce("p", 0, batch(&[1, 2]));
        request.topics[0].id = id;
        self.in_each_version("a batch", request.clone(), stored);
        request.topics[0].id = Uuid(77);
        self.latest("a batch for an unknown id", request, stored);

        let (good, to_p) = (batch(&[1, 2]), |batch| wire::produce("p", 0, batch));
        let zstd = encode([Record::new(vec![0; 1000]).with_timestamp(1)], Compression::Zstd);
        self.ask("zstd too early", 6, to_p(zstd.clone()), stored);
        self.wire.send(12, &ProduceRequest { acks: 0, ..to_p(good.clone()) });
        for (case, request) in [
            ("acks 1, after acks 0", ProduceRequest { acks: 1, ..to_p(good.clone()) }),
            ("acks 2", ProduceRequest { acks: 2, ..to_p(good.clone()) }),
            ("zstd", to_p(zstd)),
            ("a batch for no topic", wire::produce("missing", 0, good.clone())),
            ("a batch for no partition", wire::produce("p", 1, good.clone())),
            ("a batch for a negative partition", wire::produce("p", -1, good.clone())),
            ("a wrong checksum", to_p([&good[..good.len() - 2], b"!\0"].concat().into())),
            ("no batch", to_p(Default::default())),
            ("half a batch", to_p(good.slice(..70))),
            ("two batches", to_p(good.repeat(2).into())),
            ("a wrong count", to_p(patch(&good, 57, &3_i32.to_be_bytes()))),
            ("a control batch", to_p(patch(&good, 21, &[0, 0x20]))),
            ("a negative sequence", to_p(numbered(5, 0, -1))),
            ("a timestamp from the future", to_p(batch(&[1 << 60]))),
            (
                "a record too large",
                to_p(encode([Record::new(vec![0; 1_100_000]).with_timestamp(1)], Compression::None)),
            ),
            (
                "no key for a compacted topic",
                wire::produce("compacted", 0, encode([Record::new("v").with_timestamp(1)], Compression::None)),
            ),
        ] {
            self.ask(case, 12, request, stored);
        }
        let mut unanswered = (self.connect)();
        unanswered.send(12, &ProduceRequest { acks: 0, ..wire::produce("missing", 0, good) });
        self.note("a failure with acks 0", unanswered.frame());

        eventually("it has ids", || self.wire.latest(InitProducerIdRequest::default()).error == Code::NONE);
        self.in_each_version("a producer's id", InitProducerIdRequest::default(), |it| {
            (it.error, it.producer >= 0, it.epoch)
        });
        let producer = self.wire.latest(InitProducerIdRequest::default()).producer;
        for (epoch, sequence) in [(0, 0), (0, 2), (0, 0), (0, 6), (0, 1), (1, 4), (1, 0), (0, 4), (1, 2)] {
            let case = format!("epoch {epoch}, sequence {sequence}");
            self.ask(&case, 12, to_p(numbered(producer, epoch, sequence)), |it| stored(it).0);
        }
        self.latest("the end after those", wire::seek("p", 0, -1), |it| it.topics[0].partitions[0].offset);
        let new = self.wire.latest(InitProducerIdRequest::default()).producer;
        self.ask("a new producer with a gap", 12, to_p(numbered(new, 0, 8)), |it| stored(it).0);
        self.ask("a forgotten producer", 12, to_p(numbered(999, 0, 8)), |it| stored(it).0);
    }

    fn fetch(&mut self) {
        let id = self.create_and_await(new_topic("f", 1, 1, &[]));
        for times in [[50, 10], [30, 70], [20, 60]] {
            self.wire.produce("f", batch(&times));
        }
        let read = |mut response: FetchResponse| {
            let it = response.topics.remove(0).partitions.remove(0);
            (response.error, it.error, it.end, it.stable_end, it.start, contents(&it.records))
        };
        let from = |offset, change: fn(&mut FetchPartition)| {
            let mut request = wire::fetch("f", 0, offset);
            request.topics[0].id = id;
            change(&mut request.topics[0].partitions[0]);
            request
        };
        self.in_each_version("a fetch", from(3, |_| ()), read);
        for (case, request) in [
            ("a fetch at the end", FetchRequest { wait_ms: 20, bytes_min: 1, ..from(6, |_| ()) }),
            ("a fetch beyond the end", from(7, |_| ())),
            ("a fetch at a negative offset", from(-1, |_| ())),
            ("a fetch of no partition", from(0, |it| it.partition = 1)),
            ("a fetch under a later epoch", from(0, |it| it.leader_epoch = 1000)),
            ("a fetch of one byte", from(0, |it| it.bytes_max = 1)),
            ("a fetch of one byte in all", FetchRequest { bytes_max: 1, ..from(0, |_| ()) }),
            ("a fetch of more than there is", FetchRequest { wait_ms: 20, bytes_min: 100_000, ..from(0, |_| ()) }),
            ("a fetch of what is committed", FetchRequest { isolation: 1, ..from(0, |_| ()) }),
            ("a fetch of no topic", wire::fetch("missing", 0, 0)),
        ] {
            self.ask(case, 12, request, read);
        }
        let mut stranger = from(0, |_| ());
        stranger.topics[0].id = Uuid(77);
        self.latest("a fetch by an unknown id", stranger, read);
        self.latest(
            "a fetch in an unknown session",
            FetchRequest { session: 5, session_epoch: 1, ..from(0, |_| ()) },
            |it| it.error,
        );
        self.ask("a fetch of zstd too early", 9, wire::fetch("p", 0, 26), |it| read(it).1);
    }

    fn offsets(&mut self) {
        let found = |mut response: ListOffsetsResponse| {
            let it = response.topics.remove(0).partitions.remove(0);
            (it.error, it.offset, it.timestamp)
        };
        self.in_each_version("the end", wire::seek("f", 0, -1), found);
        for (topic, time) in
            [-6, -5, -4, -3, -2, -1, 0, 50, 51, 70, 71].into_iter().flat_map(|time| [("f", time), ("t", time)])
        {
            self.latest(&format!("time {time} in {topic}"), wire::seek(topic, 0, time), found);
        }
        self.latest("the end of no topic", wire::seek("missing", 0, -1), found);
        self.latest("the end of no partition", wire::seek("f", 1, -1), found);

        let epoch = self.wire.topic("f").partitions[0].leader_epoch;
        let end_of = |name: &str, wanted_epoch| {
            let partitions = vec![EpochPartition { wanted_epoch, ..Default::default() }];
            EpochRequest { topics: vec![EpochTopic { name: name.into(), partitions }], replica: -1 }
        };
        let end = |it: EpochResponse| (it.topics[0].partitions[0].error, it.topics[0].partitions[0].end);
        self.in_each_version("the end of this epoch", end_of("f", epoch), end);
        self.latest("the end of a later epoch", end_of("f", epoch + 1), end);
        self.latest("the end of an epoch of no topic", end_of("missing", 0), end);

        let start = |it: DeleteRecordsResponse| (it.topics[0].partitions[0].error, it.topics[0].partitions[0].start);
        self.in_each_version("records deleted", wire::trim("f", 0, 3), start);
        self.ask("a fetch of what is deleted", 12, wire::fetch("f", 0, 2), |it| it.topics[0].partitions[0].error);
        self.latest("the start afterwards", wire::seek("f", 0, -2), found);
        self.latest("a time afterwards", wire::seek("f", 0, 25), found);
        for (topic, partition, offset) in
            [("f", 0, 1), ("f", 0, 7), ("f", 0, -2), ("f", 1, 0), ("missing", 0, 0), ("compacted", 0, 0), ("f", 0, -1)]
        {
            self.latest(
                &format!("records of {topic} {partition} deleted before {offset}"),
                wire::trim(topic, partition, offset),
                start,
            );
        }
    }

    fn commits(&mut self) {
        let find = FindCoordinatorRequest { key: "g".into(), keys: vec!["g".into()], key_type: 0 };
        eventually("it has a coordinator", || {
            self.wire.ask(3, find.clone()).error == Code::NONE && self.wire.commit("g", "t", 0) == Code::NONE
        });
        self.in_each_version("a coordinator", find, |it| {
            it.coordinators.first().map_or((it.error, it.node), |it| (it.error, it.node))
        });

        let (id, error) = (self.wire.topic("t").id, |it: OffsetCommitResponse| it.topics[0].partitions[0].error);
        let mut request = wire::commit("g", "t", 1, 1000);
        (request.topics[0].id, request.topics[0].partitions[0].leader_epoch) = (id, 0);
        self.in_each_version("a commit", request.clone(), error);
        request.topics[0].partitions[0].metadata = Some("x".repeat(5000));
        for (case, request) in [
            ("a commit with a long note", request),
            ("a commit for no topic", wire::commit("g", "missing", 0, 1)),
            ("a commit for no partition", wire::commit("g", "t", 9, 1)),
            (
                "a commit by a stranger",
                OffsetCommitRequest { member: "m".into(), generation: 3, ..wire::commit("g", "t", 0, 1) },
            ),
            (
                "a commit to no group",
                OffsetCommitRequest { member: "m".into(), generation: 3, ..wire::commit("none", "t", 0, 1) },
            ),
        ] {
            self.ask(case, 8, request.clone(), error);
            self.ask(case, 9, request, error);
        }

        let asking = |group: &str, topics: Option<Vec<AskedTopic>>| {
            let groups = vec![AskedGroup { group: group.into(), topics: topics.clone(), ..Default::default() }];
            OffsetFetchRequest { group: group.into(), topics, groups, requires_stable: true }
        };
        let offsets = |response: OffsetFetchResponse| {
            let (error, topics) =
                response.groups.first().map_or((response.error, &response.topics), |it| (it.error, &it.topics));
            let mut partitions = Vec::from_iter(topics.iter().flat_map(|topic| topic.partitions.clone()));
            partitions.sort_by_key(|it| it.partition);
            (error, partitions)
        };
        let of = |name: &str| Some(vec![AskedTopic { name: name.into(), id, partitions: vec![0, 1, 2, 9] }]);
        self.in_each_version("offsets", asking("g", of("t")), offsets);
        self.latest("all offsets", asking("g", None), offsets);
        self.ask("offsets in no topic", 9, asking("g", of("missing")), offsets);
        self.latest("offsets of no group", asking("none", of("t")), offsets);
        for (group, topic) in [("g", "t"), ("g", "missing"), ("none", "t")] {
            self.forget(group, topic);
        }
        self.latest("offsets afterwards", asking("g", None), offsets);
    }

    fn forget(&mut self, group: &str, topic: &str) {
        let request = OffsetDeleteRequest {
            group: group.into(),
            topics: vec![TopicPartitions { name: topic.into(), partitions: vec![0] }],
        };
        self.latest(&format!("an offset of {group} in {topic} deleted"), request, |it| (it.error, it.topics));
    }

    fn classic_groups(&mut self) {
        let joined = |it: JoinGroupResponse| {
            (it.error, it.generation, it.protocol, it.member.is_empty(), it.leader == it.member, it.members.len())
        };
        for version in JoinGroupRequest::API.versions {
            let (group, old) = (format!("v{version}"), version.min(4));
            let mut response = self.wire.ask(version, wire::join(&group, "", "t"));
            self.note("a first join", (response.error, response.generation));
            if response.error == Code::MEMBER_ID_REQUIRED {
                response = self.wire.ask(version, wire::join(&group, &response.member, "t"));
            }
            let (member, generation) = (response.member.clone(), response.generation);
            self.note(
                "a join",
                (response.protocol_type.clone(), response.members[0].metadata.clone(), joined(response)),
            );
            let assignments = vec![MemberAssignment { member: member.clone(), assignment: "share".into() }];
            let (protocol_type, protocol) = (Some("consumer".into()), Some("range".into()));
            let sync = SyncGroupRequest {
                group: group.clone(),
                member: member.clone(),
                generation,
                assignments,
                protocol_type,
                protocol,
                instance: None,
            };
            self.ask("a sync", version.min(5), sync, |it| it);
            self.ask(
                "a heartbeat",
                old,
                HeartbeatRequest { group: group.clone(), member: member.clone(), generation, instance: None },
                |it| it,
            );
            let members = vec![Leaver { member: member.clone(), ..Default::default() }];
            self.ask("a leave", version.min(5), LeaveGroupRequest { group, member, members }, |it| {
                (it.error, it.members.first().map(|it| it.error))
            });
        }

        let a = self.wire.ask(3, wire::join("c", "", "t")).member;
        let join = |change: fn(&mut JoinGroupRequest)| {
            let mut request = wire::join("c", "", "t");
            change(&mut request);
            request
        };
        for (case, request) in [
            ("a join without a group", join(|it| it.group.clear())),
            ("a join with a short session", join(|it| it.session_ms = 1)),
            ("a join with a long session", join(|it| it.session_ms = i32::MAX)),
            ("a join without protocols", join(|it| it.protocols.clear())),
            ("a join with another protocol", join(|it| it.protocols[0].name = "other".into())),
            ("a join of another type", join(|it| it.protocol_type = "connect".into())),
            ("a join by a stranger", wire::join("c", "stranger", "t")),
            ("a join of no group", wire::join("none", "stranger", "t")),
        ] {
            self.latest(case, request, |it| it.error);
        }
        let probe = |trial: &mut Self, state: &str, member: &str, generation| {
            let (group, member) = ("c".to_owned(), member.to_owned());
            let case = |what| format!("{what} of generation {generation} while {state}");
            let beat = HeartbeatRequest { group: group.clone(), member: member.clone(), generation, instance: None };
            trial.latest(&case("a heartbeat"), beat, |it| it.error);
            let commit = OffsetCommitRequest { member: member.clone(), generation, ..wire::commit("c", "t", 0, 1) };
            trial.ask(&case("a commit"), 9, commit, |it| it.topics[0].partitions[0].error);
            let described = |it: DescribeGroupsResponse| {
                (it.groups[0].state.clone(), it.groups[0].protocol.clone(), it.groups[0].members.len())
            };
            trial.latest(
                &case("the group"),
                DescribeGroupsRequest { groups: vec![group.clone()], wants_operations: false },
                described,
            );
            trial.ask(&case("a sync"), 4, SyncGroupRequest { group, member, generation, ..Default::default() }, |it| {
                it.error
            });
        };
        for (state, member, generation) in [
            ("assigning", &*a, 7),
            ("unknown", "stranger", 1),
            ("assigning", &a, 1),
            ("stable", &a, 1),
            ("no member", "", -1),
        ] {
            probe(self, state, member, generation);
        }
        self.forget("c", "t");
        self.forget("c", "p");
        let mut other = (self.connect)();
        other.send(3, &wire::join("c", "", "t"));
        eventually("it rebalances", || self.wire.describe("c").members.len() == 2);
        probe(self, "gathering", &a, 1);
        self.latest("a join that completes a generation", wire::join("c", &a, "t"), joined);
        self.note("the join that waited", joined(other.receive::<JoinGroupRequest>(3)));
        let members = vec![Leaver { member: "stranger".into(), ..Default::default() }];
        let leave = LeaveGroupRequest { group: "c".into(), member: "stranger".into(), members };
        self.in_each_version("a leave by a stranger", leave, |it| (it.error, it.members));

        let instance = Some("host".to_owned());
        let statically = JoinGroupRequest { instance: instance.clone(), ..wire::join("static", "", "t") };
        let JoinGroupResponse { member, generation, .. } = self.wire.latest(statically.clone());
        self.wire.ask(
            4,
            SyncGroupRequest { group: "static".into(), member: member.clone(), generation, ..Default::default() },
        );
        for version in 5..=9 {
            self.ask("a static member's successor", version, statically.clone(), |it| (it.skip_assignment, joined(it)));
        }
        self.latest(
            "a static member's predecessor",
            HeartbeatRequest { group: "static".into(), member, generation, instance: instance.clone() },
            |it| it.error,
        );
        let describe =
            DescribeGroupsRequest { groups: vec!["static".into(), "g".into(), "none".into()], wants_operations: false };
        self.in_each_version("groups", describe, |response| {
            let member =
                |it: &ClassicMember| (it.instance.clone(), it.client.clone(), it.host.clone(), it.metadata.clone());
            let group =
                |it: ClassicGroup| (it.group, (it.error, it.state, it.protocol_type, it.members.first().map(member)));
            BTreeMap::from_iter(response.groups.into_iter().map(group))
        });
        let members = vec![Leaver { instance, ..Default::default() }];
        self.latest(
            "a static member removed",
            LeaveGroupRequest { group: "static".into(), members, ..Default::default() },
            |it| it.members[0].error,
        );
    }

    fn consumer_groups(&mut self) {
        let enter = |change: fn(&mut ConsumerHeartbeatRequest)| {
            let mut request = wire::enter("s", "m", "t");
            change(&mut request);
            request
        };
        for (case, request) in [
            ("an entry without a group", enter(|it| it.group.clear())),
            ("an entry without an id", enter(|it| it.member.clear())),
            ("an entry without topics", enter(|it| it.topics = None)),
            ("an entry without a time to rebalance", enter(|it| it.rebalance_ms = -1)),
            ("an entry with partitions", enter(|it| it.owned = Some(vec![TopicShare::default()]))),
            ("an entry with an unknown assignor", enter(|it| it.assignor = Some("other".into()))),
            ("an entry with a bad pattern", enter(|it| it.pattern = Some("(".into()))),
            ("a heartbeat to no group", enter(|it| it.epoch = 5)),
        ] {
            self.latest(case, request, |it| it.error);
        }

        // Kafka may take a heartbeat or two to assign.
        let (mut epoch, mut share) = (self.wire.latest(enter(|_| ())).epoch, Vec::new());
        eventually("the member has all", || {
            let response =
                self.wire.latest(ConsumerHeartbeatRequest { epoch, owned: None, ..enter(|it| it.instance = None) });
            epoch = response.epoch;
            let described = self
                .wire
                .latest(ConsumerDescribeRequest { groups: vec!["s".into()], wants_operations: false })
                .groups
                .remove(0);
            share = described.members[0].assignment.topics.iter().flat_map(|it| it.partitions.clone()).collect();
            described.state == "Stable" && share.len() == 3
        });
        for (case, member, epoch) in
            [("its epoch", "m", epoch), ("a later epoch", "m", epoch + 5), ("a stranger", "stranger", epoch)]
        {
            let commit =
                OffsetCommitRequest { member: member.into(), generation: epoch, ..wire::commit("s", "t", 0, 1) };
            self.ask(&format!("a commit with {case}"), 9, commit, |it| it.topics[0].partitions[0].error);
            let beat =
                ConsumerHeartbeatRequest { group: "s".into(), member: member.into(), epoch, ..Default::default() };
            self.in_each_version(&format!("a heartbeat with {case}"), beat, |it| it.error);
        }
        let describe =
            ConsumerDescribeRequest { groups: vec!["s".into(), "c".into(), "none".into()], wants_operations: false };
        self.in_each_version("consumer groups", describe, |response| {
            let member = |it: &ConsumerMember| (it.member.clone(), it.topics.clone(), it.target.topics.len(), it.kind);
            let group =
                |it: ConsumerGroup| (it.group, (it.error, it.state, it.assignor, it.members.first().map(member)));
            BTreeMap::from_iter(response.groups.into_iter().map(group))
        });
        self.latest(
            "a consumer group as a classic one",
            DescribeGroupsRequest { groups: vec!["s".into()], wants_operations: false },
            |it| it.groups[0].error,
        );
        let listed = |response: ListGroupsResponse| {
            let groups = response.groups.into_iter().filter(|it| ["g", "s", "static"].contains(&&*it.group));
            BTreeSet::from_iter(groups.map(|it| (it.group, it.protocol_type, it.state, it.kind)))
        };
        self.in_each_version("the list", ListGroupsRequest::default(), listed);
        self.latest("the list by state", ListGroupsRequest { states: vec!["empty".into()], types: Vec::new() }, listed);
        self.latest(
            "the list by type",
            ListGroupsRequest { states: Vec::new(), types: vec!["Consumer".into()] },
            listed,
        );
        self.latest("a group with a member deleted", DeleteGroupsRequest { groups: vec!["s".into()] }, |it| {
            it.groups[0].error
        });
        self.latest("an entry into a classic group", enter(|it| it.group = "c".into()), |it| it.error);
        self.latest("a member leaves", enter(|it| it.epoch = -1), |it| (it.error, it.epoch));

        let host = |member, epoch| ConsumerHeartbeatRequest {
            instance: Some("host".into()),
            epoch,
            ..wire::enter("s", member, "t")
        };
        for (member, epoch) in [("old", 0), ("new", 0), ("old", -2), ("new", 0), ("old", 1)] {
            self.latest(&format!("the static member {member} with epoch {epoch}"), host(member, epoch), |it| it.error);
        }
    }

    fn deletions(&mut self) {
        self.in_each_version("a group deleted", DeleteGroupsRequest { groups: vec!["g".into()] }, |it| {
            it.groups[0].error
        });
        let offset = self.wire.committed("g", "t", 1);
        self.note("an offset of a deleted group", offset);
        let delete = |name: Option<&str>, id| {
            let (names, topics) =
                (name.into_iter().map(Into::into).collect(), vec![DoomedTopic { name: name.map(Into::into), id }]);
            DeleteTopicsRequest { names, topics, timeout_ms: 30_000 }
        };
        let (id, error) = (self.wire.topic("p").id, |it: DeleteTopicsResponse| it.topics[0].error);
        self.in_each_version("a topic deleted", delete(Some("f"), Uuid(0)), error);
        self.latest("a topic deleted by name and id", delete(Some("p"), id), error);
        self.latest("a topic deleted by neither", delete(None, Uuid(0)), error);
        self.latest("a topic deleted by id", delete(None, id), error);
        self.latest("a topic deleted by an unknown id", delete(None, Uuid(77)), error);
    }
}
