//! The specification's rules of schema resolution. A changed logical type is a breach too, since the same number would mean
//! another amount or time.

use std::{mem::discriminant, slice};

use super::{Avro, Field, Kind, Type, TypeId};
use crate::evolution::Comparison;

#[derive(Clone, Copy)]
struct Pair<'a> {
    reader: &'a Avro,
    writer: &'a Avro,
}

impl Avro {
    pub(crate) fn reads(&self, writer: &Self, comparison: &mut Comparison) {
        Pair { reader: self, writer }.compare(self.root, writer.root, comparison);
    }

    /// Any type but a union is its own only one.
    fn branches<'a>(&'a self, id: &'a TypeId) -> &'a [TypeId] {
        if let Kind::Union(branches) = &self.types[*id].kind { branches } else { slice::from_ref(id) }
    }

    fn describe(&self, id: TypeId) -> String {
        Vec::from_iter(self.branches(&id).iter().map(|&branch| self.types[branch].to_string())).join(" or ")
    }
}

impl Pair<'_> {
    fn compare(self, reader: TypeId, writer: TypeId, comparison: &mut Comparison) {
        for &written in self.writer.branches(&writer) {
            let is_exact = comparison.is_additive;
            let suits = |&&read: &&TypeId| matches(&self.reader.types[read], &self.writer.types[written], is_exact);
            let inside = |comparison: &mut Comparison, &read: &TypeId| {
                comparison.once((read, written), |comparison| self.compare_inside(read, written, comparison));
            };
            if !comparison.any(self.reader.branches(&reader).iter().filter(suits), inside) {
                comparison.changed("its type", self.reader.describe(reader), self.writer.describe(writer));
            }
        }
    }

    fn compare_inside(self, reader: TypeId, writer: TypeId, comparison: &mut Comparison) {
        match (&self.reader.types[reader].kind, &self.writer.types[writer].kind) {
            (Kind::Array(read), Kind::Array(written)) | (Kind::Map(read), Kind::Map(written)) => {
                comparison.in_items(|comparison| self.compare(*read, *written, comparison));
            }
            (Kind::Enum { symbols: known, has_default }, Kind::Enum { symbols, .. })
                if !has_default || (comparison.is_additive && comparison.is_backward) =>
            {
                symbols.iter().filter(|it| !known.contains(it)).for_each(|symbol| comparison.unknown_symbol(symbol));
            }
            (Kind::Record(read), Kind::Record(written)) => self.compare_fields(read, written, comparison),
            _ => {}
        }
    }

    fn compare_fields(self, read: &[Field], written: &[Field], comparison: &mut Comparison) {
        let by_alias = !comparison.is_additive;
        let is_same = |read: &Field, written: &Field| {
            read.name == written.name || (by_alias && read.aliases.contains(&written.name))
        };
        for field in read {
            match written.iter().find(|written| is_same(field, written)) {
                Some(written) => comparison.in_field(&field.name, |it| self.compare(field.of, written.of, it)),
                None if field.default.is_none() => comparison.lacking(&field.name),
                None => {}
            }
        }
        for field in written.iter().filter(|written| !read.iter().any(|read| is_same(read, written))) {
            comparison.unknown(&field.name);
        }
    }
}

/// By what they are, whatever they hold.
fn matches(reader: &Type, writer: &Type, is_exact: bool) -> bool {
    let is_alike = match (&reader.kind, &writer.kind) {
        (Kind::Fixed(read), Kind::Fixed(written)) => read == written,
        (Kind::Long, Kind::Int)
        | (Kind::Float, Kind::Int | Kind::Long)
        | (Kind::Double, Kind::Int | Kind::Long | Kind::Float)
        | (Kind::String, Kind::Bytes)
        | (Kind::Bytes, Kind::String) => !is_exact,
        (read, written) => discriminant(read) == discriminant(written),
    };
    let is_plain = reader.logical.is_none() || writer.logical.is_none();
    is_alike
        && (reader.logical == writer.logical || (is_plain && !is_exact))
        && writer.names.first().is_none_or(|name| reader.names.contains(name))
}
