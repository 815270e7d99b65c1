//! JSON Schema, Avro and Protobuf: whether a record fits a schema, and whether one schema may follow another.
//!
//! Nothing here does I/O, so no reference is ever fetched. Every call may take a while, and so counts as blocking.

mod avro;
mod contract;
mod evolution;
mod flaw;
mod json;
mod protobuf;

use std::{fmt, thread};

pub use contract::{Contract, TYPE_HEADER, split_prefix};
use evolution::Comparison;
pub use evolution::Demand;
pub use flaw::Flaw;

/// The text of one schema.
pub const TEXT_BYTES_MAX: usize = 256 << 10;
/// The thread on which the libraries parse a schema. Some panic on a bad one, which is caught and is an error.
pub const COMPILER_THREAD: &str = "schema-compiler";
/// How deeply the values of a record may be nested in Avro and Protobuf, and types when two schemas are compared.
const DEPTH_MAX: usize = 64;
/// A record as JSON. Names and defaults can make that far larger than the record.
const JSON_BYTES_MAX: usize = 8 << 20;
/// The parsers follow chains of references by recursion. Only what they use of this is memory.
const COMPILER_STACK_BYTES: usize = 256 << 20;

pub type Result<T, E = Flaw> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Avro,
    Protobuf,
}

/// Another schema of the same format, under the name by which it is referred to.
#[derive(Clone, Copy)]
pub struct Import<'a> {
    pub name: &'a str,
    pub text: &'a str,
}

pub struct Schema(Compiled);

enum Compiled {
    Json(json::Json),
    Avro(avro::Avro),
    Protobuf(protobuf::Protobuf),
}

/// A `body` is what follows the id in a record's value.
impl Schema {
    /// `imports` has those of the imports too. Protobuf may be source, or a `FileDescriptorProto` in base64.
    pub fn compile(format: Format, text: &str, imports: &[Import]) -> Result<Self> {
        if text.len() > TEXT_BYTES_MAX {
            return Err(Flaw::new(format_args!("it is over the limit of {TEXT_BYTES_MAX} bytes: split it")));
        }
        let compile = || match format {
            Format::Json => json::Json::compile(text, imports).map(Compiled::Json),
            Format::Avro => avro::Avro::compile(text, imports).map(Compiled::Avro),
            Format::Protobuf => protobuf::Protobuf::compile(text, imports).map(Compiled::Protobuf),
        };
        thread::scope(|scope| {
            let compiler = thread::Builder::new().name(COMPILER_THREAD.into()).stack_size(COMPILER_STACK_BYTES);
            compiler
                .spawn_scoped(scope, compile)
                .map_err(Flaw::new)?
                .join()
                .unwrap_or_else(|_| Err(Flaw::new("its parser failed")))
                .map(Self)
        })
    }

    pub fn format(&self) -> Format {
        match self.0 {
            Compiled::Json(_) => Format::Json,
            Compiled::Avro(_) => Format::Avro,
            Compiled::Protobuf(_) => Format::Protobuf,
        }
    }

    /// The same for two texts that differ only in layout.
    pub fn canonical(&self) -> &[u8] {
        match &self.0 {
            Compiled::Json(json) => json.canonical.as_bytes(),
            Compiled::Avro(avro) => avro.canonical.as_bytes(),
            Compiled::Protobuf(protobuf) => &protobuf.canonical,
        }
    }

    /// For Protobuf, its `FileDescriptorProto` in base64.
    pub fn serialized(&self) -> Option<String> {
        if let Compiled::Protobuf(protobuf) = &self.0 { Some(protobuf.serialized()) } else { None }
    }

    pub fn check(&self, body: &[u8]) -> Result<()> {
        match &self.0 {
            Compiled::Json(json) => json.check(body),
            Compiled::Avro(avro) => avro.check(body),
            Compiled::Protobuf(protobuf) => protobuf.check(body),
        }
    }

    pub fn to_json(&self, body: &[u8]) -> Result<String> {
        match &self.0 {
            Compiled::Json(_) => str::from_utf8(body).map(str::to_owned).map_err(Flaw::new),
            Compiled::Avro(avro) => avro.to_json(body),
            Compiled::Protobuf(protobuf) => protobuf.to_json(body),
        }
    }

    /// Adds a body to `value`. A field that the schema lacks is an error, since it would be lost.
    pub fn encode(&self, json: &[u8], value: &mut Vec<u8>) -> Result<()> {
        match &self.0 {
            Compiled::Json(_) => {
                value.extend(json);
                Ok(())
            }
            Compiled::Avro(avro) => avro.encode(json, value),
            Compiled::Protobuf(protobuf) => protobuf.encode(json, value),
        }
    }

    /// Why this may not follow `old`. Empty if it may.
    pub fn breaches(&self, old: &Self, demand: Demand) -> Vec<Flaw> {
        let compare = |comparison: &mut Comparison| {
            let (reader, writer) = if comparison.is_backward { (self, old) } else { (old, self) };
            match (&reader.0, &writer.0) {
                (Compiled::Json(reader), Compiled::Json(writer)) => reader.reads(writer, comparison),
                (Compiled::Avro(reader), Compiled::Avro(writer)) => reader.reads(writer, comparison),
                (Compiled::Protobuf(reader), Compiled::Protobuf(writer)) => reader.reads(writer, comparison),
                _ => comparison.changed("the format", reader.format(), writer.format()),
            }
        };
        demand.judge(compare)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Json => "JSON Schema",
            Self::Avro => "Avro",
            Self::Protobuf => "Protobuf",
        })
    }
}
