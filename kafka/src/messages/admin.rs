//! Managing topics and their configs.

use crate::{Code, Uuid, wire::structs};

pub const RESOURCE_TOPIC: i8 = 2;
pub const RESOURCE_BROKER: i8 = 4;

structs! {
    CreateTopicsRequest { topics: Vec<NewTopic>, timeout_ms: i32, validate_only: bool }
    /// -1 asks for the default.
    NewTopic {
        name: String,
        partitions: i32 = -1,
        replicas: i16 = -1,
        placements: Vec<Placement>,
        configs: Vec<ConfigValue>,
    }
    Placement { partition: i32, brokers: Vec<i32> }
    ConfigValue { name: String, value: Option<String> }
    CreateTopicsResponse { throttle_ms: i32, topics: Vec<CreatedTopic> }
    CreatedTopic {
        name: String,
        id: Uuid [7..],
        error: Code,
        message: Option<String>,
        partitions: i32 [5..] = -1,
        replicas: i16 [5..] = -1,
        configs: Option<Vec<CreatedConfig>> [5..] = Some(Vec::new()),
    }
    CreatedConfig { name: String, value: Option<String>, is_read_only: bool, source: i8, is_sensitive: bool }

    DeleteTopicsRequest { topics: Vec<DoomedTopic> [6..], names: Vec<String> [..=5], timeout_ms: i32 }
    DoomedTopic { name: Option<String>, id: Uuid }
    DeleteTopicsResponse { throttle_ms: i32, topics: Vec<DeletedTopic> }
    DeletedTopic { name: Option<String>, id: Uuid [6..], error: Code, message: Option<String> [5..] }

    CreatePartitionsRequest { topics: Vec<GrowingTopic>, timeout_ms: i32, validate_only: bool }
    GrowingTopic { name: String, partitions: i32, placements: Option<Vec<Replicas>> }
    Replicas { brokers: Vec<i32> }
    CreatePartitionsResponse { throttle_ms: i32, topics: Vec<GrownTopic> }
    GrownTopic { name: String, error: Code, message: Option<String> }

    DescribeConfigsRequest { resources: Vec<AskedResource>, wants_synonyms: bool, wants_documentation: bool [3..] }
    /// The keys are null for all.
    AskedResource { kind: i8, name: String, keys: Option<Vec<String>> }
    DescribeConfigsResponse { throttle_ms: i32, resources: Vec<DescribedResource> }
    DescribedResource { error: Code, message: Option<String>, kind: i8, name: String, configs: Vec<Config> }
    Config {
        name: String,
        value: Option<String>,
        is_read_only: bool,
        source: i8,
        is_sensitive: bool,
        synonyms: Vec<Synonym>,
        kind: i8 [3..],
        documentation: Option<String> [3..],
    }
    Synonym { name: String, value: Option<String>, source: i8 }

    /// What it does not name goes back to its default.
    AlterConfigsRequest { resources: Vec<AlteredResource>, validate_only: bool }
    AlteredResource { kind: i8, name: String, configs: Vec<ConfigValue> }
    EditConfigsRequest { resources: Vec<EditedResource>, validate_only: bool }
    EditedResource { kind: i8, name: String, edits: Vec<ConfigEdit> }
    ConfigEdit { name: String, operation: i8, value: Option<String> }
    AlterConfigsResponse { throttle_ms: i32, resources: Vec<ResourceOutcome> }
    ResourceOutcome { error: Code, message: Option<String>, kind: i8, name: String }
}

impl Config {
    pub const SOURCE_TOPIC: i8 = 1;
    pub const SOURCE_DEFAULT: i8 = 5;
    pub const BOOLEAN: i8 = 1;
    pub const STRING: i8 = 2;
    pub const INT: i8 = 3;
    pub const LONG: i8 = 5;
    pub const LIST: i8 = 7;
}

impl ConfigEdit {
    pub const SET: i8 = 0;
    pub const DELETE: i8 = 1;
    pub const APPEND: i8 = 2;
    pub const SUBTRACT: i8 = 3;
}
