use std::sync::Arc;

use apache_avro::{types::Value as Datum, writer::datum::GenericDatumWriter};
use cauce_record::Record;
use cauce_schema::{Contract, Demand, Format, Import, Schema, TYPE_HEADER};
use serde_json::{Value, json};

const DEMANDS: [Demand; 4] = [Demand::Additive, Demand::Backward, Demand::Forward, Demand::Full];

fn compile(format: Format, text: impl ToString) -> Schema {
    Schema::compile(format, &text.to_string(), &[]).unwrap()
}

fn avro(fields: Value) -> Schema {
    compile(Format::Avro, json!({"type": "record", "name": "bank.Payment", "fields": fields}))
}

fn object(properties: Value, required: &[&str]) -> Schema {
    compile(Format::Json, json!({"type": "object", "properties": properties, "required": required}))
}

fn proto(fields: &str) -> Schema {
    compile(Format::Protobuf, format!("syntax = 'proto3'; message Payment {{ {fields} }}"))
}

fn encode(schema: &Schema, json: &str) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    schema.encode(json.as_bytes(), &mut body).map(|()| body).map_err(|flaw| flaw.to_string())
}

/// `passes` has a letter for each demand that allows the change: `a`dditive, `b`ackward, `f`orward, and `F`ull.
#[track_caller]
fn evolves(old: &Schema, new: &Schema, passes: &str, additive_says: &str) {
    let allowed = DEMANDS.into_iter().zip("abfF".chars()).filter(|(demand, _)| new.breaches(old, *demand).is_empty());
    let said = Vec::from_iter(new.breaches(old, Demand::Additive).iter().map(ToString::to_string)).join("; ");
    assert_eq!((allowed.map(|(_, letter)| letter).collect::<String>().as_str(), &*said), (passes, additive_says));
}

#[test]
fn json_schema_evolves() {
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
    let card = |number: &Value| json!({"type": ["object", "null"], "properties": {"number": number}});
    let old = object(json!({"cents": number, "note": text, "card": card(&text)}), &["cents"]);
    let with = |name: &str, schema: Value, required: &[&str]| {
        let mut properties = json!({"cents": number, "note": text, "card": card(&text)});
        properties[name] = schema;
        properties.as_object_mut().unwrap().retain(|_, schema| !schema.is_null());
        object(properties, required)
    };
    evolves(&old, &with("shop", text.clone(), &["cents"]), "abfF", "");
    evolves(&old, &with("shop", json!({"default": ""}), &["cents", "shop"]), "abfF", "");
    let added = "field shop: it was added, and is neither optional nor has a default";
    evolves(&old, &with("shop", text.clone(), &["cents", "shop"]), "f", added);
    evolves(&old, &with("note", Value::Null, &["cents"]), "bfF", "field note: it was removed or renamed");
    evolves(&old, &with("cents", Value::Null, &[]), "b", "field cents: it was removed or renamed");
    evolves(&old, &with("note", text.clone(), &[]), "b", "field cents: it changed from required to optional");
    let widened = "field cents: its type changed from integer to number";
    evolves(&old, &with("cents", json!({"type": "number"}), &["cents"]), "b", widened);
    let bounded = json!({"type": "integer", "minimum": 0});
    evolves(&old, &with("cents", bounded, &["cents"]), "f", "field cents: its minimum changed from none to 0");
    let retyped = "field card.number: its type changed from string to integer";
    evolves(&old, &with("card", card(&number), &["cents"]), "", retyped);
}

#[test]
fn a_closed_or_recursive_json_schema_evolves_too() {
    let tree = |more: Value| {
        let children = json!({"type": "array", "items": {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/node"}]}});
        let mut node = json!({"type": "object", "properties": more, "additionalProperties": false});
        node["properties"]["children"] = children;
        compile(Format::Json, json!({"$ref": "#/$defs/node", "$defs": {"node": node}}))
    };
    let (old, new) = (tree(json!({})), tree(json!({"name": {"enum": ["a"]}})));
    evolves(&old, &new, "abfF", "");
    assert_eq!(old.breaches(&new, Demand::Backward)[0].problem, "it was removed or renamed");
    let wider = tree(json!({"name": {"enum": ["a", "b"]}}));
    assert_eq!(DEMANDS.map(|demand| wider.breaches(&new, demand).is_empty()), [false, true, false, false]);
}

#[test]
fn avro_evolves() {
    let cents = json!({"name": "cents", "type": "int"});
    let note = json!({"name": "note", "type": ["null", "string"], "default": null});
    let old = avro(json!([cents, note]));
    evolves(&avro(json!([cents])), &old, "abfF", "");
    evolves(&old, &avro(json!([cents])), "bfF", "field note: it was removed or renamed");
    let added = "field shop: it was added, and is neither optional nor has a default";
    evolves(&old, &avro(json!([cents, note, {"name": "shop", "type": "string"}])), "f", added);
    let widened = "field cents: its type changed from int to long";
    evolves(&old, &avro(json!([{"name": "cents", "type": "long"}, note])), "b", widened);
    let renamed = avro(json!([{"name": "amount", "type": "int", "aliases": ["cents"], "default": 0}, note]));
    evolves(&old, &renamed, "b", "field cents: it was removed or renamed");
    let [millis, micros] = ["millis", "micros"].map(|unit| {
        avro(json!([{"name": "at", "type": {"type": "long", "logicalType": format!("timestamp-{unit}")}}]))
    });
    evolves(&millis, &micros, "", "field at: its type changed from timestamp-millis to timestamp-micros");
    evolves(&old, &proto(""), "", "the format changed from Avro to Protobuf");
}

#[test]
fn protobuf_evolves() {
    let old = proto("int32 cents = 1; string note = 2;");
    let said = |what: &str| format!("field Payment.{what}");
    evolves(&old, &proto("int32 cents = 1; string note = 2; Payment refund = 3;"), "abfF", "");
    evolves(&old, &proto("int32 cents = 1;"), "bfF", &said("note: it was removed or renamed"));
    evolves(&old, &proto("int32 sum = 1; string note = 2;"), "bfF", &said("cents: its name changed from cents to sum"));
    evolves(
        &old,
        &proto("int64 cents = 1; string note = 2;"),
        "bfF",
        &said("cents: its type changed from int32 to int64"),
    );
    evolves(
        &old,
        &proto("double cents = 1; string note = 2;"),
        "",
        &said("cents: its type changed from int32 to double"),
    );
    evolves(&old, &proto("int32 cents = 1; string note = 3;"), "", &said("note: its number changed from 2 to 3"));
    assert!(!proto("oneof it { int32 cents = 1; string note = 2; }").breaches(&old, Demand::Backward).is_empty());
}

#[test]
fn a_refusal_names_the_field_and_does_not_quote_it() {
    let items =
        json!({"type": "array", "items": {"anyOf": [{"type": "null"}, {"properties": {"n": {"type": "integer"}}}]}});
    let json = object(json!({"items": items}), &["items"]);
    let said = |schema: &Schema, body: &[u8]| schema.check(body).unwrap_err().to_string();
    assert_eq!(said(&json, b"{}"), "field items: it is missing");
    assert_eq!(
        said(&json, br#"{"items": [null, {"n": "secret"}]}"#),
        "field items[1].n: it is not of type \"integer\""
    );
    let tags = avro(json!([{"name": "tags", "type": {"type": "array", "items": "string"}}]));
    assert_eq!(said(&tags, b"\x04\x02a\x02\xff\0"), "field tags[1]: it is not UTF-8");
    assert_eq!(said(&tags, b"\0\0"), "1 bytes follow its last field");
    let card = proto("message Card { string number = 1; } Card card = 1;");
    assert_eq!(said(&card, b"\0\x0a\x02\x08\x01"), "field card.number: it is not of the type string");
    assert!(card.check(b"\0\x78\x01").is_ok(), "an unknown field passes");
    assert!(encode(&card, r#"{"card": 5}"#).unwrap_err().starts_with("field card: "));
}

#[test]
fn avro_agrees_with_the_reference_implementation_and_money_keeps_its_digits() {
    let text = json!({"type": "record", "name": "P", "fields": [
        {"name": "id", "type": "long"},
        {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 24, "scale": 2}},
        {"name": "kind", "type": {"type": "enum", "name": "Kind", "symbols": ["CARD", "WIRE"]}},
        {"name": "rates", "type": {"type": "map", "values": "double"}},
        {"name": "refund", "type": ["null", "P"], "default": null},
    ]});
    let schema = compile(Format::Avro, &text);
    let json = r#"{"id":-3,"amount":-1.28,"kind":"WIRE","rates":{"eur":0.5},"refund":null}"#;
    let datum = Datum::Record(vec![
        ("id".into(), Datum::Long(-3)),
        ("amount".into(), Datum::Decimal(apache_avro::Decimal::new([0x80]).unwrap())),
        ("kind".into(), Datum::Enum(1, "WIRE".into())),
        ("rates".into(), Datum::Map([("eur".into(), Datum::Double(0.5))].into())),
        ("refund".into(), Datum::Union(0, Datum::Null.into())),
    ]);
    let reference = apache_avro::Schema::parse(text).unwrap();
    let wanted = GenericDatumWriter::builder(&reference).build().unwrap().write_value_to_vec(datum).unwrap();
    assert_eq!((encode(&schema, json).unwrap(), schema.to_json(&wanted).unwrap()), (wanted, json.to_owned()));
    for amount in ["1234567890123456789012.01", "0.00", "1.28", "-0.01", "327.68"] {
        let json = json.replace("-1.28", amount);
        assert_eq!(schema.to_json(&encode(&schema, &json).unwrap()).unwrap(), json);
    }
    assert_eq!(
        encode(&schema, &json.replace("1.28", "1.285")).unwrap_err(),
        "field amount: it is not of the type decimal(24, 2)"
    );
    assert_eq!(encode(&schema, &json.replace("refund", "x")).unwrap_err(), "field x: the schema has no such field");
}

#[test]
fn no_bytes_make_a_check_panic_or_spin() {
    let nulls = avro(
        json!([{"name": "n", "type": {"type": "array", "items": "null"}}, {"name": "p", "type": ["null", "Payment"]}]),
    );
    assert!(nulls.check(b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f\0\0").is_err());
    assert!(nulls.check(&b"\0\x02".repeat(100_000)).is_err());
    let nested = proto("Payment inner = 1; repeated sint32 numbers = 2; map<string, bytes> tags = 3;");
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..50_000 {
        let body = Vec::from_iter(
            (0..random.usize(..12)).map(|_| random.choice([0, 1, 2, 4, 8, 10, 18, 26, 128, 255]).unwrap()),
        );
        assert_eq!(nulls.check(&body).is_ok(), nulls.to_json(&body).is_ok());
        assert!(nested.check(&body).is_err() || nested.to_json(&body).is_ok(), "{body:?}");
    }
}

#[test]
fn references_come_from_imports_and_from_nowhere_else() {
    let refused = |format, text: String| Schema::compile(format, &text, &[]).err().unwrap().to_string();
    for remote in ["https://example.invalid/money.json", "file:///money.json", "money.json"] {
        assert!(refused(Format::Json, json!({"$ref": remote}).to_string()).contains("never fetched"));
    }
    assert!(refused(Format::Json, json!({"allOf": [{"$ref": "#"}]}).to_string()).contains("circle"));
    assert!(refused(Format::Protobuf, "syntax = 'proto3'; import 'Cargo.toml';".into()).contains("not found"));

    let money = json!({"$ref": "#/$defs/cents", "$defs": {"cents": {"type": "integer"}}}).to_string();
    for (format, name, imported, text) in [
        (Format::Json, "money.json", &*money, r#"{"properties": {"sum": {"$ref": "money.json"}}}"#),
        (
            Format::Avro,
            "b.Money",
            r#"{"type": "enum", "name": "b.Money", "symbols": ["NONE"]}"#,
            r#"{"type": "record", "name": "P", "fields": [{"name": "sum", "type": "b.Money"}]}"#,
        ),
        (
            Format::Protobuf,
            "money.proto",
            "syntax = 'proto3'; message Money {}",
            "syntax = 'proto3'; import 'money.proto'; import 'google/protobuf/timestamp.proto'; message P { Money sum = 1; }",
        ),
    ] {
        let schema = Schema::compile(format, text, &[Import { name, text: imported }]).unwrap();
        let checked =
            encode(&schema, r#"{"sum": "x"}"#).and_then(|body| schema.check(&body).map_err(|it| it.to_string()));
        assert!(checked.unwrap_err().starts_with("field sum: "), "{format}");
    }
}

#[test]
fn a_long_chain_of_types_overflows_no_stack() {
    let link = |number: usize| {
        (format!("{number}"), json!({"properties": {"a": {"$ref": format!("#/$defs/{}", number + 1)}}}))
    };
    let definitions = Value::from_iter((0..5000).map(link).chain([("5000".to_owned(), json!(true))]));
    if let Ok(schema) =
        Schema::compile(Format::Json, &json!({"$ref": "#/$defs/0", "$defs": definitions}).to_string(), &[])
    {
        assert!(schema.check(("{\"a\":".repeat(127) + "1" + &"}".repeat(127)).as_bytes()).is_ok());
        assert!(schema.breaches(&schema, Demand::Full)[0].problem.contains("too intricate"));
    }
}

#[test]
fn no_small_schema_or_record_takes_vast_time_or_memory() {
    let refused = |format, text: Value| Schema::compile(format, &text.to_string(), &[]).err().unwrap().to_string();
    assert!(refused(Format::Json, json!({"k".repeat(100_000): vec![json!({}); 40_000]})).contains("too many parts"));
    let doubled = (1..30).fold(json!({"type": "record", "name": "R0", "fields": []}), |inner, level| {
        let field = |name, of| json!({"name": name, "type": of, "default": {}});
        let fields = [field("a", inner), field("b", format!("R{}", level - 1).into())];
        json!({"type": "record", "name": format!("R{level}"), "fields": fields})
    });
    assert!(refused(Format::Avro, doubled).contains("its default is wrong"));

    let padded = json!({"type": "record", "name": "P", "fields": [{"name": "s", "type": "string", "default": "x".repeat(99_999)}]});
    let padded = compile(Format::Avro, json!({"type": "array", "items": padded}));
    assert!(encode(&padded, &json!(vec![json!({}); 100_000]).to_string()).unwrap_err().contains("defaults"));

    let operation = |op| json!({"type": "object", "properties": {"arg": {"$ref": "#"}, "op": {"const": op}}});
    let tree = compile(Format::Json, json!({"anyOf": [{"type": "integer"}, operation("and"), operation("or")]}));
    let nested = |leaf: &str| (r#"{"op": "and", "arg": "#.repeat(100) + leaf + &"}".repeat(100)).into_bytes();
    assert!(tree.check(&nested("1")).is_ok() && tree.check(&nested("null")).is_err());

    let text = "syntax = 'proto3'; import 'google/protobuf/any.proto'; message P { google.protobuf.Any it = 1; }";
    let field = |number: u8, bytes: &[u8]| {
        let mut field = vec![number << 3 | 2];
        prost::encoding::encode_varint(bytes.len() as u64, &mut field);
        [&field, bytes].concat()
    };
    let pack =
        |of: &str, inner: &[u8]| [field(1, format!("type.googleapis.com/{of}").as_bytes()), field(2, inner)].concat();
    for (depth, is_read) in [(3, true), (5000, false)] {
        let any = (0..depth).fold(pack("P", b""), |inner, _| pack("google.protobuf.Any", &inner));
        assert_eq!(compile(Format::Protobuf, text).to_json(&[vec![0], field(1, &any)].concat()).is_ok(), is_read);
    }
}

#[test]
fn nothing_passes_for_what_it_is_not() {
    let mut contract = Contract::default();
    contract.push("", 1, Arc::new(object(json!({}), &["n"])));
    assert!(contract.check(&Record::new(r#"{"$serde_json::private::RawValue": "{\"n\": 1}"}"#)).is_err());
    assert!(contract.check(&Record::new(r#"{"n": 1}"#).with_header(cauce_record::PAYLOAD_HEADER, "sha256")).is_err());

    let [old, new] = ["integer", "string"]
        .map(|of| compile(Format::Json, json!({"prefixItems": [{"$ref": "#/$defs/x"}], "$defs": {"x": {"type": of}}})));
    evolves(&old, &new, "", "what its prefixItems refers to has changed");
    assert_eq!(old.check(b"[null]").unwrap_err().to_string(), "field [0]: it is not of type \"integer\"");
}

#[test]
fn protobuf_is_the_same_as_source_and_serialized() {
    let source = proto("int64 card_id = 1; // A comment.\n");
    assert_eq!(compile(Format::Protobuf, source.serialized().unwrap()).canonical(), source.canonical());
}

#[test]
fn a_record_is_held_to_the_version_and_type_that_it_names() {
    let mut contract = Contract::default();
    contract.push("", 1, Arc::new(object(json!({}), &[])));
    contract.push("", 2, Arc::new(object(json!({"n": {"type": "integer"}}), &[])));
    contract.push("v2", 3, Arc::new(avro(json!([{"name": "n", "type": "int"}]))));
    let passes = |value: &'static [u8]| contract.check(&Record::new(value)).is_ok();
    assert!(
        contract.check(&Record::default()).is_ok() && passes(b"{\"n\": 1}") && passes(b"\0\0\0\0\x01{\"n\": \"x\"}")
    );
    assert!(!passes(b"{\"n\": \"x\"}") && !passes(b"") && !passes(b"\0\0\0\0\x03\x02"));

    let mut typed = Record::new("{\"n\": 1}").with_header(TYPE_HEADER, "v2");
    assert!(contract.check(&typed).is_err() && contract.conform(&mut typed).is_ok());
    assert_eq!(typed.value.as_deref(), Some(&b"\0\0\0\0\x03\x02"[..]));
    assert!(contract.check(&typed.with_header(TYPE_HEADER, "")).is_err());
    assert!(
        contract.check(&Record::new("{}").with_header(TYPE_HEADER, "v3")).unwrap_err().problem.contains("[\"v2\"]")
    );
}

#[test]
fn a_map_entry_without_a_value_has_the_empty_one() {
    let check = |label: &str, body: &[u8]| {
        let leaf = format!("message Leaf {{ {label} string name = 1; }}");
        let text = format!("syntax = \"proto2\"; message Node {{ map<string, Leaf> leaves = 4; }} {leaf}");
        Schema::compile(Format::Protobuf, &text, &[]).unwrap().check(body).map_err(|flaw| flaw.to_string())
    };
    assert!(check("required", &[0, 34, 0]).unwrap_err().contains("leaves.value.name"));
    assert_eq!(check("required", &[0, 34, 4, 18, 2, 10, 0]), Ok(()));
    assert_eq!(check("optional", &[0, 34, 0]), Ok(()));
}
