//! Protobuf's rules for updating a message, by which fields are known by their numbers.

use std::hash::{DefaultHasher, Hash, Hasher};

use prost_reflect::{Cardinality, FieldDescriptor, Kind, MessageDescriptor};

use super::Protobuf;
use crate::evolution::Comparison;

impl Protobuf {
    pub(crate) fn reads(&self, writer: &Self, comparison: &mut Comparison) {
        // A value that does not name its message is of the first.
        if let (Some(read), Some(written)) = (self.file.messages().next(), writer.file.messages().next())
            && read.name() != written.name()
            && comparison.is_additive
        {
            comparison.changed("the first message", read.name(), written.name());
        }
        for written in writer.file.messages() {
            match self.file.messages().find(|read| read.name() == written.name()) {
                Some(read) => comparison.in_field(read.name(), |comparison| compare(&read, &written, comparison)),
                None if comparison.is_backward => comparison.removed(written.name()),
                None => comparison.unknown(written.name()),
            }
        }
    }
}

fn compare(reader: &MessageDescriptor, writer: &MessageDescriptor, comparison: &mut Comparison) {
    let identity = |message: &MessageDescriptor| {
        let mut hasher = DefaultHasher::new();
        message.full_name().hash(&mut hasher);
        hasher.finish() as usize
    };
    comparison.once((identity(reader), identity(writer)), |comparison| {
        for read in reader.fields() {
            match (writer.get_field(read.number()), writer.get_field_by_name(read.name())) {
                (_, Some(written)) if written.number() != read.number() => {
                    comparison.in_field(read.name(), |it| it.changed("its number", read.number(), written.number()));
                }
                (Some(written), _) => {
                    let old = if comparison.is_backward { &written } else { &read };
                    comparison.in_field(old.name(), |comparison| compare_fields(&read, &written, comparison));
                }
                (None, _) if read.cardinality() == Cardinality::Required => comparison.lacking(read.name()),
                (None, _) => {}
            }
        }
        let is_unknown =
            |it: &FieldDescriptor| reader.get_field(it.number()).or(reader.get_field_by_name(it.name())).is_none();
        writer.fields().filter(is_unknown).for_each(|written| comparison.unknown(written.name()));
    });
}

fn compare_fields(read: &FieldDescriptor, written: &FieldDescriptor, comparison: &mut Comparison) {
    if comparison.is_additive && read.name() != written.name() {
        comparison.changed("its name", read.name(), written.name());
    }
    let [read_as, written_as] = [read, written].map(FieldDescriptor::cardinality);
    if read_as != written_as && (read_as, written_as) != (Cardinality::Optional, Cardinality::Required) {
        let word = |cardinality| format!("{cardinality:?}").to_lowercase();
        comparison.changed("it", word(read_as), word(written_as));
    }
    let choice = |field: &FieldDescriptor| field.containing_oneof().filter(|oneof| oneof.fields().len() > 1);
    if let Some(oneof) = choice(read)
        && let Some(rival) = oneof
            .fields()
            .filter_map(|it| written.parent_message().get_field(it.number()))
            .find(|it| it != written && (choice(it).is_none() || choice(it) != choice(written)))
    {
        comparison.breach(format_args!("only one version has it in a oneof with {}", rival.name()));
    }
    match (read.kind(), written.kind()) {
        (Kind::Message(read), Kind::Message(written)) => compare(&read, &written, comparison),
        (Kind::Enum(read), Kind::Enum(written)) if comparison.is_additive && comparison.is_backward => {
            let is_kept = |number, name: &str| read.get_value_by_name(name).is_some_and(|it| it.number() == number);
            written
                .values()
                .filter(|it| !is_kept(it.number(), it.name()))
                .for_each(|it| comparison.unknown_symbol(it.name()));
        }
        (Kind::Enum(_), Kind::Enum(_)) => {}
        (read, written) if read == written || (!comparison.is_additive && family(&read) == family(&written)) => {}
        (read, written) => comparison.changed("its type", format_args!("{read:?}"), format_args!("{written:?}")),
    }
}

/// The types of one family can read each other's bytes.
fn family(kind: &Kind) -> Kind {
    match kind {
        Kind::Int32 | Kind::Uint32 | Kind::Uint64 | Kind::Bool | Kind::Enum(_) => Kind::Int64,
        Kind::Sint32 => Kind::Sint64,
        Kind::Sfixed32 => Kind::Fixed32,
        Kind::Sfixed64 => Kind::Fixed64,
        Kind::String => Kind::Bytes,
        other => other.clone(),
    }
}
