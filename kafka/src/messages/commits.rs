//! Groups' offsets.

use super::TopicPartitions;
use crate::{Code, Uuid, wire::structs};

structs! {
    OffsetCommitRequest {
        group: String,
        /// Or the member's epoch. -1 from a client that is no member.
        generation: i32 = -1,
        member: String,
        instance: Option<String> [7..],
        retention_ms: i64 [..=4] = -1,
        topics: Vec<CommitTopic>,
    }
    CommitTopic { name: String [..=9], id: Uuid [10..], partitions: Vec<CommitPartition> }
    CommitPartition { partition: i32, offset: i64, leader_epoch: i32 [6..] = -1, metadata: Option<String> }
    OffsetCommitResponse { throttle_ms: i32 [3..], topics: Vec<TopicOutcomes> }
    TopicOutcomes { name: String [..=9], id: Uuid [10..], partitions: Vec<PartitionOutcome> }
    PartitionOutcome { partition: i32, error: Code }

    /// Topics are null for all.
    OffsetFetchRequest {
        group: String [..=7],
        topics: Option<Vec<AskedTopic>> [..=7],
        groups: Vec<AskedGroup> [8..],
        requires_stable: bool [7..],
    }
    AskedGroup { group: String, member: Option<String> [9..], epoch: i32 [9..] = -1, topics: Option<Vec<AskedTopic>> }
    AskedTopic { name: String [..=9], id: Uuid [10..], partitions: Vec<i32> }
    OffsetFetchResponse {
        throttle_ms: i32 [3..],
        topics: Vec<CommittedTopic> [..=7],
        error: Code [2..=7],
        groups: Vec<CommittedGroup> [8..],
    }
    CommittedGroup { group: String, topics: Vec<CommittedTopic>, error: Code }
    CommittedTopic { name: String [..=9], id: Uuid [10..], partitions: Vec<CommittedPartition> }
    CommittedPartition {
        partition: i32,
        offset: i64 = -1,
        leader_epoch: i32 [5..] = -1,
        metadata: Option<String> = Some(String::new()),
        error: Code,
    }

    OffsetDeleteRequest { group: String, topics: Vec<TopicPartitions> }
    OffsetDeleteResponse { error: Code, throttle_ms: i32, topics: Vec<TopicOutcomes> }
}
