//! A client's record under a schema: one that is admitted is admitted again, after it has been shown as JSON and encoded.
#![no_main]

use std::sync::LazyLock;

use cauce_schema::{Format, Schema};

const AVRO: &str = r#"{"type": "record", "name": "Node", "fields": [{"name": "value", "type": [
    "null", "boolean", "int", "long", "float", "double", "string", "bytes", "Node",
    {"type": "enum", "name": "Colour", "symbols": ["red", "green"]},
    {"type": "fixed", "name": "Pair", "size": 2},
    {"type": "array", "items": ["null", "Node"]},
    {"type": "map", "values": "Node"}
]}]}"#;
const PROTOBUF: &str = r#"syntax = "proto2";
message Node {
    enum Colour { RED = 0; GREEN = 1; }
    message Leaf { required string name = 1; }
    optional string text = 1;
    repeated sint64 numbers = 2 [packed = true];
    repeated Node children = 3;
    map<string, Leaf> leaves = 4;
    oneof choice { Colour colour = 5; double ratio = 6; fixed32 code = 7; bytes raw = 8; }
}"#;
const JSON: &str = r##"{"type": ["object", "array", "number"], "maximum": 100, "uniqueItems": true,
    "items": {"$ref": "#"}, "additionalProperties": {"anyOf": [{"$ref": "#"}, {"type": "string", "maxLength": 3}]}}"##;

static SCHEMAS: LazyLock<[Schema; 3]> = LazyLock::new(|| {
    [(Format::Avro, AVRO), (Format::Protobuf, PROTOBUF), (Format::Json, JSON)]
        .map(|(format, text)| Schema::compile(format, text, &[]).unwrap())
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for schema in &*SCHEMAS {
        let _refused = schema.encode(bytes, &mut Vec::new());
        if let (Ok(()), Ok(json)) = (schema.check(bytes), schema.to_json(bytes)) {
            let mut again = Vec::new();
            if schema.encode(json.as_bytes(), &mut again).is_ok() {
                schema.check(&again).expect("what was admitted is admitted once shown and encoded again");
            }
        }
    }
});
