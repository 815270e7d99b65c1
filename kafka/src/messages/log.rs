//! Writing and reading partitions.

use crate::{Code, Records, Uuid, wire::structs};

structs! {
    InitProducerIdRequest {
        transaction: Option<String>,
        transaction_ms: i32,
        producer: i64 [3..] = -1,
        epoch: i16 [3..] = -1,
    }
    InitProducerIdResponse { throttle_ms: i32, error: Code, producer: i64 = -1, epoch: i16 = -1 }

    ProduceRequest { transaction: Option<String> [3..], acks: i16, timeout_ms: i32, topics: Vec<ProduceTopic> }
    ProduceTopic { name: String [..=12], id: Uuid [13..], partitions: Vec<ProducePartition> }
    ProducePartition { partition: i32, records: Records }
    ProduceResponse { topics: Vec<ProducedTopic>, throttle_ms: i32 [1..] }
    ProducedTopic { name: String [..=12], id: Uuid [13..], partitions: Vec<ProducedPartition> }
    ProducedPartition {
        partition: i32,
        error: Code,
        offset: i64 = -1,
        append_time: i64 [2..] = -1,
        start: i64 [5..] = -1,
        record_errors: Vec<RecordError> [8..],
        message: Option<String> [8..],
    }
    RecordError { number: i32, message: Option<String> }

    FetchRequest {
        replica: i32 [..=14] = -1,
        wait_ms: i32,
        bytes_min: i32,
        bytes_max: i32 = i32::MAX,
        isolation: i8,
        session: i32 [7..],
        session_epoch: i32 [7..] = -1,
        topics: Vec<FetchTopic>,
        forgotten: Vec<ForgottenTopic> [7..],
        rack: String [11..],
    }
    FetchTopic { name: String [..=12], id: Uuid [13..], partitions: Vec<FetchPartition> }
    FetchPartition {
        partition: i32,
        leader_epoch: i32 [9..] = -1,
        offset: i64,
        last_epoch: i32 [12..] = -1,
        start: i64 [5..] = -1,
        bytes_max: i32,
    }
    ForgottenTopic { name: String [..=12], id: Uuid [13..], partitions: Vec<i32> }
    FetchResponse { throttle_ms: i32, error: Code [7..], session: i32 [7..], topics: Vec<FetchedTopic> }
    FetchedTopic { name: String [..=12], id: Uuid [13..], partitions: Vec<FetchedPartition> }
    FetchedPartition {
        partition: i32,
        error: Code,
        end: i64 = -1,
        stable_end: i64 = -1,
        start: i64 [5..] = -1,
        aborted: Option<Vec<AbortedTransaction>>,
        preferred_replica: i32 [11..] = -1,
        records: Records,
    }
    AbortedTransaction { producer: i64, offset: i64 }

    ListOffsetsRequest { replica: i32 = -1, isolation: i8 [2..], topics: Vec<SoughtTopic>, timeout_ms: i32 [10..] }
    SoughtTopic { name: String, partitions: Vec<SoughtPartition> }
    SoughtPartition {
        partition: i32,
        leader_epoch: i32 [4..] = -1,
        /// A time, or one of this struct's constants.
        timestamp: i64,
    }
    ListOffsetsResponse { throttle_ms: i32 [2..], topics: Vec<FoundTopic> }
    FoundTopic { name: String, partitions: Vec<FoundPartition> }
    FoundPartition { partition: i32, error: Code, timestamp: i64 = -1, offset: i64 = -1, leader_epoch: i32 [4..] = -1 }

    EpochRequest { replica: i32 [3..] = -2, topics: Vec<EpochTopic> }
    EpochTopic { name: String, partitions: Vec<EpochPartition> }
    EpochPartition { partition: i32, leader_epoch: i32 = -1, wanted_epoch: i32 }
    EpochResponse { throttle_ms: i32, topics: Vec<EpochEnds> }
    EpochEnds { name: String, partitions: Vec<EpochEnd> }
    EpochEnd { error: Code, partition: i32, epoch: i32 = -1, end: i64 = -1 }

    DeleteRecordsRequest { topics: Vec<TrimTopic>, timeout_ms: i32 }
    TrimTopic { name: String, partitions: Vec<TrimPartition> }
    TrimPartition {
        partition: i32,
        /// -1 for the partition's end.
        start: i64,
    }
    DeleteRecordsResponse { throttle_ms: i32, topics: Vec<TrimmedTopic> }
    TrimmedTopic { name: String, partitions: Vec<TrimmedPartition> }
    TrimmedPartition { partition: i32, start: i64 = -1, error: Code }
}

impl SoughtPartition {
    pub const LATEST: i64 = -1;
    pub const EARLIEST: i64 = -2;
    pub const GREATEST_TIMESTAMP: i64 = -3;
    /// This and the next two are about tiered storage.
    pub const EARLIEST_LOCAL: i64 = -4;
    pub const LATEST_TIERED: i64 = -5;
    pub const EARLIEST_UNTIERED: i64 = -6;
}
