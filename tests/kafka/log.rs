//! Producing and fetching with bare requests, where it takes a cluster or is Cauce's own.

use cauce_kafka::*;
use cauce_record::{Batch, Compression, Record};
use serde_json::json;

use super::wire::{self, Wire, batch, encode, numbered};
use crate::cluster::{Cluster, eventually};

/// Of partition 0, once it serves.
fn leader(cluster: &Cluster) -> (u32, Wire) {
    let mut found = None;
    eventually("a leader serves", || {
        let id = cluster.partitions("t", "leader")[0] as u32;
        found = std::net::TcpStream::connect(cluster.of_broker(id, "kafka")).ok().map(|_| (id, Wire::to(cluster, id)));
        found.as_mut().is_some_and(|(_, wire)| wire.fetch("t", 0).error == Code::NONE)
    });
    found.unwrap()
}

#[test]
fn a_failover_raises_the_epoch_and_keeps_sequences_and_positions() {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 1");
    let (first, mut wire) = leader(&cluster);
    assert_eq!(Wire::to(&cluster, first % 3 + 1).produce("t", batch(&[1])).error, Code::NOT_LEADER_OR_FOLLOWER);
    let (producer, old) =
        (wire.latest(InitProducerIdRequest::default()).producer, wire.topic("t").partitions[0].leader_epoch);
    (0..5).for_each(|number| wire.send(12, &wire::produce("t", 0, numbered(producer, 0, 2 * number))));
    (0..5).for_each(|number| assert_eq!(wire.receive::<ProduceRequest>(12).topics[0].partitions[0].offset, 2 * number));

    cluster.kill(&[first]);
    let (_, mut wire) = leader(&cluster);
    (0..40).for_each(|number| {
        assert_eq!(wire.produce("t", numbered(producer, 0, 2 * number)).offset, 2 * i64::from(number))
    });
    let PartitionMetadata { leader_epoch: new, offline, .. } = wire.topic("t").partitions.remove(0);
    assert!(new > old && offline == [first as i32]);
    let epochs = Vec::from_iter(
        wire.batches("t", 8).into_iter().take(2).map(|it| Batch::parse(it).unwrap().leader_epoch() as i32),
    );
    assert_eq!(epochs, [old, new]);

    let mut end_of = |leader_epoch, wanted_epoch| {
        let topics = vec![EpochTopic {
            name: "t".into(),
            partitions: vec![EpochPartition { partition: 0, leader_epoch, wanted_epoch }],
        }];
        let found = wire.latest(EpochRequest { topics, ..Default::default() }).topics.remove(0).partitions.remove(0);
        (found.error, found.end)
    };
    assert_eq!([end_of(new, old), end_of(new, new), end_of(-1, old - 1)], [10, 80, 0].map(|end| (Code::NONE, end)));
    assert_eq!([end_of(old, old).0, end_of(new + 1, old).0], [Code::FENCED_LEADER_EPOCH, Code::UNKNOWN_LEADER_EPOCH]);
}

#[test]
fn every_broker_names_the_leaders_of_partitions_that_it_has_no_replica_of() {
    let cluster = Cluster::start();
    cluster.run("topic create t --replicas 1");
    for broker in 1..=3 {
        let leaders = Wire::to(&cluster, broker).topic("t").partitions.into_iter().map(|it| it.leader as u64);
        assert_eq!(Vec::from_iter(leaders), cluster.partitions("t", "leader"));
    }
}

#[test]
fn a_new_producer_cannot_skip_its_first_batch_and_an_old_one_may_have_been_forgotten() {
    let cluster = Cluster::with_brokers(1);
    cluster.run("topic create t --partitions 1");
    let mut wire = Wire::to(&cluster, 1);
    let (new, old) = (wire.latest(InitProducerIdRequest::default()).producer, 7);
    let errors =
        [(new, 4), (old, 4), (old, 8)].map(|(id, sequence)| wire.produce("t", numbered(id, 0, sequence)).error);
    assert_eq!(errors, [Code::OUT_OF_ORDER_SEQUENCE_NUMBER, Code::NONE, Code::OUT_OF_ORDER_SEQUENCE_NUMBER]);
}

#[test]
fn a_long_poll_ends_when_a_record_comes_or_its_topic_goes() {
    let cluster = Cluster::with_brokers(1);
    cluster.run("topic create t --partitions 1");
    let mut wire = Wire::to(&cluster, 1);
    let poll = |offset| FetchRequest { wait_ms: 30_000, bytes_min: 1, ..wire::fetch("t", 0, offset) };
    wire.send(12, &poll(0));
    Wire::to(&cluster, 1).produce("t", batch(&[1]));
    assert_eq!(wire::split(&wire.receive::<FetchRequest>(12).topics[0].partitions[0].records).len(), 1);

    let mut by_id = poll(1);
    by_id.topics[0].id = wire.topic("t").id;
    wire.send(18, &by_id);
    cluster.run("topic delete t --force");
    cluster.run("topic create t --partitions 1");
    assert_ne!(wire.receive::<FetchRequest>(18).topics[0].partitions[0].error, Code::NONE);
    assert_eq!(wire.ask(18, by_id).topics[0].partitions[0].error, Code::UNKNOWN_TOPIC_ID);
}

#[test]
fn a_reader_is_moved_past_a_range_that_compaction_has_emptied() {
    let cluster = Cluster::with_brokers(1);
    cluster.run("topic create t --partitions 1 --compact --compaction-lag 0s --tombstone-retention 0s");
    let mut wire = Wire::to(&cluster, 1);
    for record in
        [Record::new("v").with_key("kept"), Record::new("v").with_key("gone"), Record::default().with_key("gone")]
    {
        assert_eq!(wire.produce("t", encode([record], Compression::None)).error, Code::NONE);
    }
    eventually("only one is left", || cluster.consume("t").len() == 1);
    let [filler] = &wire.batches("t", 1)[..] else { panic!("there is one batch") };
    let filler = Batch::parse(filler.clone()).unwrap();
    assert_eq!((filler.base_offset() + u64::from(filler.offset_count()), filler.records().unwrap().count()), (3, 0));
}

#[test]
fn a_user_has_the_same_rights_quotas_and_audit_trail_as_over_grpc() {
    let cluster = Cluster::with_brokers(1);
    ["ann.t", "vault"].iter().for_each(|topic| drop(cluster.run(&format!("topic create {topic} --partitions 1"))));
    ["user create ann", "user grant ann read,write:topic:ann.* read:group:ann.*", "user access ann --out ann"]
        .iter()
        .for_each(|line| drop(cluster.run(line)));
    let (mut admin, mut ann) = (Wire::to(&cluster, 1), Wire::as_user(&cluster, 1, "ann"));
    assert_eq!((ann.produce("ann.t", batch(&[1])).error, ann.commit("ann.g", "ann.t", 1)), (Code::NONE, Code::NONE));
    assert_eq!(admin.commit("ann.g", "vault", 0), Code::NONE);

    for topic in ["vault", "missing"] {
        let errors = [
            ann.topic(topic).error,
            ann.produce(topic, batch(&[1])).error,
            ann.fetch(topic, 0).error,
            ann.seek(topic, -1).error,
            ann.commit("ann.g", topic, 1),
            ann.committed("ann.g", topic, 0).error,
            ann.latest(wire::enter("ann.g", "m", topic)).error,
        ];
        assert_eq!(errors, [Code::TOPIC_AUTHORIZATION_FAILED; 7], "{topic}");
    }
    let create = CreateTopicsRequest {
        topics: vec![NewTopic { name: "ann.new".into(), ..Default::default() }],
        ..Default::default()
    };
    let errors =
        [ann.latest(create).topics[0].error, ann.latest(wire::trim("ann.t", 0, 1)).topics[0].partitions[0].error];
    assert_eq!(errors, [Code::TOPIC_AUTHORIZATION_FAILED; 2]);
    let errors = [
        ann.commit("other", "ann.t", 1),
        ann.ask(3, wire::join("other", "", "ann.t")).error,
        ann.describe("other").error,
        ann.latest(DeleteGroupsRequest { groups: vec!["ann.g".into()] }).groups[0].error,
    ];
    assert_eq!(errors, [Code::GROUP_AUTHORIZATION_FAILED; 4]);
    assert_eq!(ann.latest(MetadataRequest::default()).topics.len(), 1);
    let topics = Some(vec![WantedTopic { id: admin.topic("vault").id, name: None }]);
    assert_eq!(ann.latest(MetadataRequest { topics, ..Default::default() }).topics[0].name, None);
    let everything =
        ConsumerHeartbeatRequest { topics: None, pattern: Some(".*".into()), ..wire::enter("ann.g", "m", "") };
    assert_eq!(
        ann.latest(everything).assignment.unwrap().topics,
        [TopicShare { id: admin.topic("ann.t").id, partitions: vec![0] }]
    );

    admin.latest(wire::trim("ann.t", 0, 1));
    let is_listed = |user: &str, action: &str| {
        cluster.lines("audit list").iter().any(|it| it["user"] == user && it["action"] == action)
    };
    eventually("the trail has both", || is_listed("admin", "delete_records") && is_listed("ann", "produce"));

    cluster.run("quota set ann --produce 100KiB/s");
    let large = encode([Record::new(vec![0; 300_000])], Compression::None);
    let throttled = ann.ask(12, wire::produce("ann.t", 0, large));
    assert!(throttled.throttle_ms > 1000 && throttled.topics[0].partitions[0].error == Code::NONE, "{throttled:?}");
    assert_eq!(cluster.json("user delete ann --force")["paused_functions"], json!([]));
    assert_eq!(ann.frame(), None);
}
