//! Finding one's way around the cluster.

use super::UNLISTED;
use crate::{Code, Uuid, wire::structs};

structs! {
    ApiVersionsRequest { software: String [3..], software_version: String [3..] }
    ApiVersionsResponse { error: Code, apis: Vec<ApiRange>, throttle_ms: i32 [1..] }
    ApiRange { key: i16, min: i16, max: i16 }

    MetadataRequest {
        /// Null for all, and in version 0 empty for all.
        topics: Option<Vec<WantedTopic>>,
        may_create: bool [4..],
        wants_cluster_operations: bool [8..=10],
        wants_topic_operations: bool [8..],
    }
    WantedTopic { id: Uuid [10..], name: Option<String> }
    MetadataResponse {
        throttle_ms: i32 [3..],
        brokers: Vec<Node>,
        cluster: Option<String> [2..],
        controller: i32 [1..] = -1,
        topics: Vec<TopicMetadata>,
        operations: i32 [8..=10] = UNLISTED,
        error: Code [13..],
    }
    Node { id: i32, host: String, port: i32, rack: Option<String> [1..] }
    TopicMetadata {
        error: Code,
        /// It may be null from version 12.
        name: Option<String>,
        id: Uuid [10..],
        is_internal: bool [1..],
        partitions: Vec<PartitionMetadata>,
        operations: i32 [8..] = UNLISTED,
    }
    PartitionMetadata {
        error: Code,
        partition: i32,
        leader: i32 = -1,
        leader_epoch: i32 [7..] = -1,
        replicas: Vec<i32>,
        in_sync: Vec<i32>,
        offline: Vec<i32> [5..],
    }

    DescribeClusterRequest { wants_operations: bool, endpoint_type: i8 [1..] = 1, wants_fenced: bool [2..] }
    DescribeClusterResponse {
        throttle_ms: i32,
        error: Code,
        message: Option<String>,
        endpoint_type: i8 [1..] = 1,
        cluster: String,
        controller: i32 = -1,
        brokers: Vec<DescribedNode>,
        operations: i32 = UNLISTED,
    }
    DescribedNode { id: i32, host: String, port: i32, rack: Option<String>, is_fenced: bool [2..] }

    FindCoordinatorRequest {
        key: String [..=3],
        /// 0 for a group, 1 for a transaction, 2 for a share group's state.
        key_type: i8 [1..],
        keys: Vec<String> [4..],
    }
    FindCoordinatorResponse {
        throttle_ms: i32 [1..],
        error: Code [..=3],
        message: Option<String> [1..=3],
        node: i32 [..=3],
        host: String [..=3],
        port: i32 [..=3],
        coordinators: Vec<Coordinator> [4..],
    }
    Coordinator { key: String, node: i32 = -1, host: String, port: i32 = -1, error: Code, message: Option<String> }
}
