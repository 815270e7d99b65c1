//! Where Kafka's groups meet Cauce's own.

use cauce_client::MemberOptions;
use cauce_kafka::*;
use serde_json::json;
use tokio::task::block_in_place;

use super::wire::{self, Wire};
use crate::cluster::{Cluster, eventually, texts};

fn with_records(brokers: u32) -> (Cluster, Wire) {
    let cluster = Cluster::with_brokers(brokers);
    cluster.run("topic create t --partitions 1");
    cluster.produce("t", texts(0, 0..10));
    let wire = Wire::to(&cluster, 1);
    (cluster, wire)
}

/// Makes it the group's only member.
fn settle(wire: &mut Wire, group: &str) -> HeartbeatRequest {
    let JoinGroupResponse { member, generation, .. } = wire.ask(3, wire::join(group, "", "t"));
    let assignments = vec![MemberAssignment { member: member.clone(), assignment: "share".into() }];
    let sync =
        SyncGroupRequest { group: group.into(), member: member.clone(), generation, assignments, ..Default::default() };
    assert_eq!(wire.latest(sync).error, Code::NONE);
    HeartbeatRequest { group: group.into(), member, generation, instance: None }
}

fn commit_as(
    wire: &mut Wire,
    HeartbeatRequest { group, member, generation, .. }: &HeartbeatRequest,
    offset: i64,
) -> Code {
    let request =
        OffsetCommitRequest { member: member.clone(), generation: *generation, ..wire::commit(group, "t", 0, offset) };
    wire.ask(9, request).topics[0].partitions[0].error
}

#[test]
fn members_and_offsets_outlast_the_death_of_every_broker() {
    let (mut cluster, mut wire) = with_records(3);
    let classic = settle(&mut wire, "a group: with a name of Kafka's");
    let served = wire.latest(wire::enter("served", "m", "t"));
    assert_eq!(commit_as(&mut wire, &classic, 4), Code::NONE);
    cluster.kill(&[1, 2, 3]);
    cluster.up();

    let mut wire = Wire::to(&cluster, 2);
    assert_eq!(wire.latest(classic.clone()).error, Code::NONE);
    assert_eq!(wire.describe(&classic.group).members[0].assignment, "share");
    let CommittedPartition { offset, metadata, .. } = wire.committed(&classic.group, "t", 0);
    assert_eq!((offset, metadata.as_deref()), (4, Some("note")));
    let beat = ConsumerHeartbeatRequest {
        group: "served".into(),
        member: "m".into(),
        epoch: served.epoch,
        ..Default::default()
    };
    assert_eq!(wire.latest(beat), served);
}

#[test]
fn offsets_go_with_their_topic_and_what_expired_unread_is_counted() {
    let (cluster, mut wire) = with_records(1);
    assert_eq!(wire.commit("g", "t", 2), Code::NONE);
    wire.latest(wire::trim("t", 0, 7));
    assert_eq!(wire.fetch("t", 2).error, Code::OFFSET_OUT_OF_RANGE);
    let counts = || ["expired_unread", "lag"].map(|field| cluster.group("g")[field].clone());
    assert_eq!(counts(), [5, 3]);
    assert_eq!(wire.commit("g", "t", 9), Code::NONE);
    assert_eq!(counts(), [5, 1]);

    cluster.run("topic delete t --force");
    cluster.run("topic create t --partitions 1");
    assert_eq!(wire.committed("g", "t", 0).offset, -1);
}

#[test]
fn a_reset_fences_the_members() {
    let (cluster, mut wire) = with_records(1);
    let member = settle(&mut wire, "g");
    assert_eq!(commit_as(&mut wire, &member, 8), Code::NONE);
    cluster.run("group reset g --to 3");
    assert_eq!(commit_as(&mut wire, &member, 9), Code::UNKNOWN_MEMBER_ID);
    assert_eq!(wire.committed("g", "t", 0).offset, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn native_members_and_kafkas_take_turns_with_the_same_offsets() {
    let (cluster, mut wire) = with_records(1);
    cluster.create(&["other"]);
    let client = cluster.client().await;
    let kafka = settle(&mut wire, "g");
    assert_eq!(commit_as(&mut wire, &kafka, 4), Code::NONE);
    cluster.fails("consume t --group g --until-end", &["Kafka's clients are reading"]);
    wire.ask(0, LeaveGroupRequest { group: "g".into(), member: kafka.member, members: Vec::new() });

    let mut member = client.join("g", "t", MemberOptions::default()).await.unwrap();
    let received = member.next().await.unwrap().unwrap();
    assert_eq!(received.offset, 4);
    member.reject(&received, "no").await.unwrap();
    assert_eq!(wire.ask(3, wire::join("g", "", "other")).error, Code::INCONSISTENT_GROUP_PROTOCOL);
    assert_eq!(cluster.group("g")["topics"], json!(["t"]));
    assert_eq!((wire.commit("g", "t", 0), wire.describe("g").members.len()), (Code::UNKNOWN_MEMBER_ID, 1));
    member.leave().await.unwrap();
    block_in_place(|| eventually("it has left", || cluster.group("g")["members"] == json!([])));

    assert_eq!(wire.committed("g", "t", 0).offset, 5);
    cluster.run("dlq replay g --all");
    assert_eq!([0, 10].map(|offset| wire.commit("g", "t", offset)), [Code::NONE; 2]);
    cluster.wait("g");
    cluster.fails("dlq replay g --all", &["Kafka's clients", "cauce dlq export"]);
    assert_eq!(wire.latest(DeleteGroupsRequest { groups: vec!["g".into()] }).groups[0].error, Code::NON_EMPTY_GROUP);
    assert_eq!(cluster.letters("g", &["/record/value"]), json!([["4"]]));
}

#[test]
fn a_function_cannot_be_joined_or_moved() {
    let (cluster, mut wire) = with_records(1);
    cluster.create(&["out"]);
    cluster.deploy("f", "misbehave", "--input t --output out --from earliest");
    cluster.wait("f");
    assert_eq!(wire.ask(3, wire::join("f", "", "t")).error, Code::INCONSISTENT_GROUP_PROTOCOL);
    assert_eq!(wire.commit("f", "t", 0), Code::GROUP_ID_NOT_FOUND);
    assert_eq!(wire.committed("f", "t", 0).offset, 10);
    assert_eq!(wire.produce("__dlq.f", wire::batch(&[1])).error, Code::INVALID_TOPIC_EXCEPTION);
}

#[test]
fn a_member_with_a_pattern_has_lag_before_it_commits_and_leaves_nothing_missed() {
    let (cluster, mut wire) = with_records(1);
    wire.latest(wire::trim("t", 0, 7));
    let enter = ConsumerHeartbeatRequest { topics: None, pattern: Some("t.*".into()), ..wire::enter("g", "m", "") };
    wire.latest(enter.clone());
    assert_eq!(cluster.group("g")["lag"], 3);
    wire.latest(ConsumerHeartbeatRequest { epoch: -1, ..enter });
    assert_eq!(cluster.lines("consume t --group g --until-end").len(), 3);
    assert_eq!(cluster.group("g")["expired_unread"], 0);
}

#[test]
fn notes_on_offsets_give_their_room_back_and_leave_some_to_members() {
    let cluster = Cluster::small();
    cluster.run("topic create wide --partitions 100");
    let mut wire = Wire::to(&cluster, 1);
    let mut commit = |group: u32, bytes| {
        let mut request = wire::commit(&group.to_string(), "wide", 0, 0);
        let note = |partition| CommitPartition { partition, metadata: Some("x".repeat(bytes)), ..Default::default() };
        request.topics[0].partitions = (0..100).map(note).collect();
        wire.ask(9, request).topics[0].partitions[0].error
    };
    (0..12).for_each(|group| assert_eq!([commit(group, 4000), commit(group, 0)], [Code::NONE; 2]));
    assert!((0..12).any(|group| commit(group, 4000) == Code::OFFSET_METADATA_TOO_LARGE));
    let mut join = wire::join("g", "", "t");
    join.protocols[0].metadata = vec![0; 1 << 20].into();
    assert_eq!(wire.ask(3, join).error, Code::NONE);
}
