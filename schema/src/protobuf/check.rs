//! Checks a message without building it. Unknown fields pass, as they do for every reader.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_reflect::{Cardinality, DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, ReflectMessage, Value};

use crate::{DEPTH_MAX, Flaw, Result};

pub fn message(descriptor: &MessageDescriptor, mut input: &[u8], depth: usize) -> Result<()> {
    check_depth(depth)?;
    let mut missing = Vec::from_iter(descriptor.fields().filter(|field| field.cardinality() == Cardinality::Required));
    // A map's entry without a value has the empty one, which lacks whatever its message requires.
    let mut implied = descriptor.is_map_entry().then(|| descriptor.map_entry_value_field());
    while !input.is_empty() {
        let (number, wire) = decode_key(&mut input).map_err(|_| Flaw::new("it is not a Protobuf message"))?;
        match descriptor.get_field(number).filter(|field| !field.is_group()) {
            Some(field) => value(&field, wire, &mut input, depth).map_err(|flaw| flaw.in_field(field.name()))?,
            None => skip_field(wire, number, &mut input, DecodeContext::default())
                .map_err(|_| Flaw::new("it is not a Protobuf message"))?,
        }
        missing.retain(|field| field.number() != number);
        implied.take_if(|field| field.number() == number);
    }
    if let Some(Kind::Message(empty)) = implied.map(|field| field.kind()) {
        message(&empty, &[], depth + 1).map_err(|flaw| flaw.in_field("value"))?;
    }
    missing.first().map_or(Ok(()), |field| Err(Flaw::new("it is missing").in_field(field.name())))
}

/// An `Any` is mere bytes until it is written as JSON, which unpacks those within it without limit.
pub fn nesting(message: &DynamicMessage, depth: usize) -> Result<()> {
    check_depth(depth)?;
    let descriptor = message.descriptor();
    if descriptor.full_name() == "google.protobuf.Any" {
        let any: prost_types::Any = message.transcode_to().map_err(Flaw::new)?;
        let name = any.type_url.split_once('/').map_or("", |(_, name)| name.rsplit('/').next().unwrap_or(name));
        let packed = descriptor.parent_pool().get_message_by_name(name);
        let packed = packed.ok_or_else(|| Flaw::new("it has an Any of a message that the schema does not have"))?;
        return nesting(&DynamicMessage::decode(packed, &any.value[..]).map_err(Flaw::new)?, depth + 1);
    }
    let inner = |value: &Value| value.as_message().map_or(Ok(()), |inner| nesting(inner, depth + 1));
    let mut values = message.fields().map(|(_, value)| value).chain(message.extensions().map(|(_, value)| value));
    values.try_for_each(|value| match value {
        Value::List(items) => items.iter().try_for_each(inner),
        Value::Map(entries) => entries.values().try_for_each(inner),
        single => inner(single),
    })
}

fn check_depth(depth: usize) -> Result<()> {
    if depth > DEPTH_MAX { Err(Flaw::new(format_args!("it is nested more than {DEPTH_MAX} deep"))) } else { Ok(()) }
}

fn value(field: &FieldDescriptor, wire: WireType, input: &mut &[u8], depth: usize) -> Result<()> {
    let (kind, cut_short) = (field.kind(), || Flaw::new("the record ends before it does"));
    let skip = |wire, input: &mut &[u8]| skip_field(wire, 1, input, DecodeContext::default()).map_err(|_| cut_short());
    let is_packed = field.is_list() && wire == WireType::LengthDelimited;
    if wire != kind.wire_type() && !is_packed {
        return Err(Flaw::new(format_args!("it is not of the type {kind:?}")));
    } else if wire != WireType::LengthDelimited {
        return skip(wire, input);
    }
    let size = decode_varint(input).ok().and_then(|size| usize::try_from(size).ok());
    let mut bytes = size.and_then(|size| input.split_off(..size)).ok_or_else(cut_short)?;
    match kind {
        Kind::Bytes => Ok(()),
        Kind::String => str::from_utf8(bytes).map(drop).map_err(|_| Flaw::new("it is not UTF-8")),
        Kind::Message(inner) => message(&inner, bytes, depth + 1),
        scalar => {
            while !bytes.is_empty() {
                skip(scalar.wire_type(), &mut bytes)?;
            }
            Ok(())
        }
    }
}
