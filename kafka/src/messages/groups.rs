//! Membership of groups, by the classic protocol and by the consumer protocol, and what tools ask about them.

use bytes::Bytes;

use super::UNLISTED;
use crate::{
    Code, Uuid,
    wire::{Reader, Result, Wire, Writer, structs},
};

structs! {
    JoinGroupRequest {
        group: String,
        session_ms: i32,
        rebalance_ms: i32 [1..] = -1,
        member: String,
        instance: Option<String> [5..],
        protocol_type: String,
        protocols: Vec<Protocol>,
        reason: Option<String> [8..],
    }
    Protocol { name: String, metadata: Bytes }
    JoinGroupResponse {
        throttle_ms: i32 [2..],
        error: Code,
        generation: i32 = -1,
        protocol_type: Option<String> [7..],
        /// It may be null from version 7.
        protocol: Option<String>,
        leader: String,
        skip_assignment: bool [9..],
        member: String,
        members: Vec<JoinedMember>,
    }
    JoinedMember { member: String, instance: Option<String> [5..], metadata: Bytes }

    SyncGroupRequest {
        group: String,
        generation: i32,
        member: String,
        instance: Option<String> [3..],
        protocol_type: Option<String> [5..],
        protocol: Option<String> [5..],
        assignments: Vec<MemberAssignment>,
    }
    MemberAssignment { member: String, assignment: Bytes }
    SyncGroupResponse {
        throttle_ms: i32 [1..],
        error: Code,
        protocol_type: Option<String> [5..],
        protocol: Option<String> [5..],
        assignment: Bytes,
    }

    HeartbeatRequest { group: String, generation: i32, member: String, instance: Option<String> [3..] }
    HeartbeatResponse { throttle_ms: i32 [1..], error: Code }

    LeaveGroupRequest { group: String, member: String [..=2], members: Vec<Leaver> [3..] }
    Leaver { member: String, instance: Option<String>, reason: Option<String> [5..] }
    LeaveGroupResponse { throttle_ms: i32 [1..], error: Code, members: Vec<Left> [3..] }
    Left { member: String, instance: Option<String>, error: Code }

    /// What is null, or -1, has not changed since the member's last.
    ConsumerHeartbeatRequest {
        group: String,
        member: String,
        /// 0 to join, -1 to leave, and -2 for a static member that will be back.
        epoch: i32,
        instance: Option<String>,
        rack: Option<String>,
        rebalance_ms: i32 = -1,
        topics: Option<Vec<String>>,
        pattern: Option<String> [1..],
        assignor: Option<String>,
        owned: Option<Vec<TopicShare>>,
    }
    TopicShare { id: Uuid, partitions: Vec<i32> }
    ConsumerHeartbeatResponse {
        throttle_ms: i32,
        error: Code,
        message: Option<String>,
        member: Option<String>,
        epoch: i32,
        interval_ms: i32,
        assignment: Option<Share>,
    }
    Share { topics: Vec<TopicShare> }

    ListGroupsRequest { states: Vec<String> [4..], types: Vec<String> [5..] }
    ListGroupsResponse { throttle_ms: i32 [1..], error: Code, groups: Vec<ListedGroup> }
    ListedGroup { group: String, protocol_type: String, state: String [4..], kind: String [5..] }

    DescribeGroupsRequest { groups: Vec<String>, wants_operations: bool [3..] }
    DescribeGroupsResponse { throttle_ms: i32 [1..], groups: Vec<ClassicGroup> }
    ClassicGroup {
        error: Code,
        message: Option<String> [6..],
        group: String,
        state: String,
        protocol_type: String,
        protocol: String,
        members: Vec<ClassicMember>,
        operations: i32 [3..] = UNLISTED,
    }
    ClassicMember {
        member: String,
        instance: Option<String> [4..],
        client: String,
        host: String,
        metadata: Bytes,
        assignment: Bytes,
    }

    ConsumerDescribeRequest { groups: Vec<String>, wants_operations: bool }
    ConsumerDescribeResponse { throttle_ms: i32, groups: Vec<ConsumerGroup> }
    ConsumerGroup {
        error: Code,
        message: Option<String>,
        group: String,
        state: String,
        epoch: i32,
        assignment_epoch: i32,
        assignor: String,
        members: Vec<ConsumerMember>,
        operations: i32 = UNLISTED,
    }
    ConsumerMember {
        member: String,
        instance: Option<String>,
        rack: Option<String>,
        epoch: i32,
        client: String,
        host: String,
        topics: Vec<String>,
        pattern: Option<String>,
        assignment: NamedShare,
        target: NamedShare,
        /// 1 is for the consumer protocol.
        kind: i8 [1..] = 1,
    }
    NamedShare { topics: Vec<NamedTopicShare> }
    NamedTopicShare { id: Uuid, name: String, partitions: Vec<i32> }

    DeleteGroupsRequest { groups: Vec<String> }
    DeleteGroupsResponse { throttle_ms: i32, groups: Vec<DeletedGroup> }
    DeletedGroup { group: String, error: Code, message: Option<String> [3..] }
}

/// The one struct that may be null.
impl Wire for Option<Share> {
    fn read(reader: &mut Reader) -> Result<Self> {
        (i8::read(reader)? >= 0).then(|| Share::read(reader)).transpose()
    }

    fn write(&self, writer: &mut Writer) {
        self.as_ref().map_or(-1_i8, |_| 1).write(writer);
        self.iter().for_each(|share| share.write(writer));
    }
}
