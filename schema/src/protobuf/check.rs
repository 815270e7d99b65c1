//! Checks a message without building it. Unknown fields pass, as they do for every reader.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_reflect::{Cardinality, FieldDescriptor, Kind, MessageDescriptor};

use crate::{DEPTH_MAX, Flaw, Result};

pub fn message(descriptor: &MessageDescriptor, mut input: &[u8], depth: usize) -> Result<()> {
    if depth > DEPTH_MAX {
        return Err(Flaw::new(format_args!("it is nested more than {DEPTH_MAX} deep")));
    }
    let mut missing = Vec::from_iter(descriptor.fields().filter(|field| field.cardinality() == Cardinality::Required));
    while !input.is_empty() {
        let (number, wire) = decode_key(&mut input).map_err(|_| Flaw::new("it is not a Protobuf message"))?;
        match descriptor.get_field(number).filter(|field| !field.is_group()) {
            Some(field) => value(&field, wire, &mut input, depth).map_err(|flaw| flaw.in_field(field.name()))?,
            None => skip_field(wire, number, &mut input, DecodeContext::default())
                .map_err(|_| Flaw::new("it is not a Protobuf message"))?,
        }
        missing.retain(|field| field.number() != number);
    }
    missing.first().map_or(Ok(()), |field| Err(Flaw::new("it is missing").in_field(field.name())))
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
