//! Avro. `apache-avro` parses a schema. Its reader builds a tree of values and cannot say which field is wrong, so records are walked
//! here, over the schema with its names resolved.

mod evolution;
mod read;
mod write;

use std::{collections::BTreeMap, fmt};

use apache_avro::{
    Schema,
    schema::{Alias, FixedSchema, InnerDecimalSchema, Name, UuidSchema},
};
use serde_json::{Value, value::RawValue};

use crate::{DEPTH_MAX, Flaw, Import, Result, json::parse};

/// What a field's default is called while the library has it. That would expand the default, which can take time that is exponential in
/// the size of the schema.
const DEFAULT: &str = "cauce.default";

pub struct Avro {
    pub canonical: String,
    types: Vec<Type>,
    root: TypeId,
}

/// A place in `types`.
type TypeId = usize;

#[derive(Default)]
struct Type {
    kind: Kind,
    logical: Option<Logical>,
    /// Its name and then its aliases, without namespaces.
    names: Vec<String>,
}

#[derive(Default)]
enum Kind {
    #[default]
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum {
        symbols: Vec<String>,
        has_default: bool,
    },
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Vec<Field>),
}

#[derive(Clone, Copy, PartialEq)]
enum Logical {
    Decimal { precision: usize, scale: usize },
    Other(&'static str),
}

struct Field {
    name: String,
    aliases: Vec<String>,
    default: Option<Box<RawValue>>,
    of: TypeId,
}

/// Bounds a walk. Some values take no bytes, so a record's size alone does not.
struct Effort {
    steps_left: usize,
}

#[derive(Default)]
struct Resolver {
    /// `None` for one that has been named, and not yet defined.
    types: Vec<Option<Type>>,
    named: BTreeMap<String, TypeId>,
}

impl Avro {
    pub fn compile(text: &str, imports: &[Import]) -> Result<Self> {
        let hide = |text: &str| parse(text.as_bytes()).map(|schema| hide_defaults(schema).to_string());
        let (canonical, texts) = (parse(text.as_bytes())?.to_string(), imports.iter().map(|import| hide(import.text)));
        let (schema, imported) =
            Schema::parse_str_with_list(&hide(text)?, texts.collect::<Result<Vec<_>>>()?).map_err(Flaw::new)?;
        let mut resolver = Resolver::default();
        imported.iter().for_each(|schema| _ = resolver.add(schema, None));
        let root = resolver.add(&schema, None);
        if let Some((name, _)) = resolver.named.iter().find(|(_, id)| resolver.types[**id].is_none()) {
            return Err(Flaw::new(format_args!("the type {name} is not defined: define it, or add a reference")));
        }
        let avro = Self { canonical, types: resolver.types.into_iter().flatten().collect(), root };
        avro.check_defaults(text.len() + imports.iter().map(|import| import.text.len()).sum::<usize>()).map(|()| avro)
    }
}

fn hide_defaults(mut schema: Value) -> Value {
    for field in
        schema.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
    {
        field.remove(DEFAULT);
        let default = field.remove("default");
        field.extend(default.map(|default| (DEFAULT.to_owned(), default)));
    }
    match schema {
        Value::Array(items) => items.into_iter().map(hide_defaults).collect(),
        Value::Object(object) => {
            let hide =
                |(key, value): (String, Value)| if key == DEFAULT { (key, value) } else { (key, hide_defaults(value)) };
            object.into_iter().map(hide).collect()
        }
        other => other,
    }
}

impl Resolver {
    fn add(&mut self, schema: &Schema, namespace: Option<&str>) -> TypeId {
        let other = |kind, name| (kind, Some(Logical::Other(name)));
        let (kind, logical) = match schema {
            Schema::Ref { name } => return self.id_of(name, namespace),
            Schema::Null => (Kind::Null, None),
            Schema::Boolean => (Kind::Boolean, None),
            Schema::Int => (Kind::Int, None),
            Schema::Long => (Kind::Long, None),
            Schema::Float => (Kind::Float, None),
            Schema::Double => (Kind::Double, None),
            Schema::Bytes => (Kind::Bytes, None),
            Schema::String => (Kind::String, None),
            Schema::Fixed(fixed) => (Kind::Fixed(fixed.size), None),
            Schema::Enum(it) => (Kind::Enum { symbols: it.symbols.clone(), has_default: it.default.is_some() }, None),
            Schema::Array(array) => (Kind::Array(self.add(&array.items, namespace)), None),
            Schema::Map(map) => (Kind::Map(self.add(&map.types, namespace)), None),
            Schema::Union(it) => (Kind::Union(it.variants().iter().map(|it| self.add(it, namespace)).collect()), None),
            Schema::Record(record) => {
                let fields = record.fields.iter().map(|field| Field {
                    name: field.name.clone(),
                    aliases: field.aliases.clone(),
                    default: field
                        .custom_attributes
                        .get(DEFAULT)
                        .and_then(|value| serde_json::value::to_raw_value(value).ok()),
                    of: self.add(&field.schema, record.name.namespace().or(namespace)),
                });
                (Kind::Record(fields.collect()), None)
            }
            Schema::Decimal(decimal) => (
                fixed_in(schema).map_or(Kind::Bytes, |fixed| Kind::Fixed(fixed.size)),
                Some(Logical::Decimal { precision: decimal.precision.get(), scale: decimal.scale }),
            ),
            Schema::BigDecimal => other(Kind::Bytes, "big-decimal"),
            Schema::Uuid(UuidSchema::String) => other(Kind::String, "uuid"),
            Schema::Uuid(UuidSchema::Bytes) => other(Kind::Bytes, "uuid"),
            Schema::Uuid(UuidSchema::Fixed(fixed)) => other(Kind::Fixed(fixed.size), "uuid"),
            Schema::Duration(fixed) => other(Kind::Fixed(fixed.size), "duration"),
            Schema::Date => other(Kind::Int, "date"),
            Schema::TimeMillis => other(Kind::Int, "time-millis"),
            Schema::TimeMicros => other(Kind::Long, "time-micros"),
            Schema::TimestampMillis => other(Kind::Long, "timestamp-millis"),
            Schema::TimestampMicros => other(Kind::Long, "timestamp-micros"),
            Schema::TimestampNanos => other(Kind::Long, "timestamp-nanos"),
            Schema::LocalTimestampMillis => other(Kind::Long, "local-timestamp-millis"),
            Schema::LocalTimestampMicros => other(Kind::Long, "local-timestamp-micros"),
            Schema::LocalTimestampNanos => other(Kind::Long, "local-timestamp-nanos"),
        };
        let (name, aliases) = match fixed_in(schema) {
            Some(fixed) => (Some(&fixed.name), fixed.aliases.as_ref()),
            None => (schema.name(), schema.aliases()),
        };
        let id = match name {
            Some(name) => self.id_of(name, namespace),
            None => self.reserve(),
        };
        let names = name.map(Name::name).into_iter().chain(aliases.into_iter().flatten().map(Alias::name));
        self.types[id] = Some(Type { kind, logical, names: names.map(str::to_owned).collect() });
        id
    }

    fn id_of(&mut self, name: &Name, namespace: Option<&str>) -> TypeId {
        let name = name.fullname(namespace);
        let id = self.named.get(&name).copied().unwrap_or_else(|| self.reserve());
        *self.named.entry(name).or_insert(id)
    }

    fn reserve(&mut self) -> TypeId {
        self.types.push(None);
        self.types.len() - 1
    }
}

fn fixed_in(schema: &Schema) -> Option<&FixedSchema> {
    match schema {
        Schema::Fixed(fixed) | Schema::Duration(fixed) | Schema::Uuid(UuidSchema::Fixed(fixed)) => Some(fixed),
        Schema::Decimal(decimal) => match &decimal.inner {
            InnerDecimalSchema::Fixed(fixed) => Some(fixed),
            InnerDecimalSchema::Bytes => None,
        },
        _ => None,
    }
}

impl Effort {
    fn for_bytes(bytes: usize) -> Self {
        Self { steps_left: 4096 + 16 * bytes }
    }

    fn step(&mut self, depth: usize) -> Result<()> {
        self.steps_left = self.steps_left.checked_sub(1).ok_or_else(|| Flaw::new("it has too many empty values"))?;
        if depth > DEPTH_MAX { Err(Flaw::new(format_args!("it is nested more than {DEPTH_MAX} deep"))) } else { Ok(()) }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.names.first().map_or("", String::as_str);
        match (self.logical, &self.kind) {
            (Some(Logical::Decimal { precision, scale }), _) => write!(f, "decimal({precision}, {scale})"),
            (Some(Logical::Other(name)), _) => f.write_str(name),
            (_, Kind::Null) => f.write_str("null"),
            (_, Kind::Boolean) => f.write_str("boolean"),
            (_, Kind::Int) => f.write_str("int"),
            (_, Kind::Long) => f.write_str("long"),
            (_, Kind::Float) => f.write_str("float"),
            (_, Kind::Double) => f.write_str("double"),
            (_, Kind::Bytes) => f.write_str("bytes"),
            (_, Kind::String) => f.write_str("string"),
            (_, Kind::Fixed(size)) => write!(f, "fixed {name}({size})"),
            (_, Kind::Enum { .. }) => write!(f, "enum {name}"),
            (_, Kind::Array(_)) => f.write_str("array"),
            (_, Kind::Map(_)) => f.write_str("map"),
            (_, Kind::Union(_)) => f.write_str("union"),
            (_, Kind::Record(_)) => write!(f, "record {name}"),
        }
    }
}
