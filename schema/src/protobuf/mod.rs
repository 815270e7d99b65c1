//! Protobuf. A body begins with the place of its message among those of the file, as Confluent's serializers write it: a count and
//! that many indexes, or a lone zero for the first message.

mod check;
mod evolution;

use std::{collections::BTreeMap, io};

use base64::{Engine, engine::general_purpose::STANDARD};
use prost::{Message, encoding::decode_varint};
use prost_reflect::{DynamicMessage, FileDescriptor, MessageDescriptor, SerializeOptions};
use prost_types::{DescriptorProto, FileDescriptorProto};
use protox::{
    Compiler,
    file::{File, FileResolver, GoogleFileResolver},
};

use crate::{Flaw, Import, JSON_BYTES_MAX, Result};

pub const FIRST_MESSAGE: &[u8] = &[0];
const FILE_NAME: &str = "schema.proto";

pub struct Protobuf {
    pub canonical: Vec<u8>,
    file: FileDescriptor,
}

/// Texts by name. Only `google/protobuf/` comes from elsewhere, and that is built in.
struct Sources(BTreeMap<String, String>);

struct Bounded(Vec<u8>);

impl Protobuf {
    pub fn compile(text: &str, imports: &[Import]) -> Result<Self> {
        let texts = imports.iter().map(|import| (import.name, import.text)).chain([(FILE_NAME, text)]);
        let mut compiler =
            Compiler::with_file_resolver(Sources(texts.map(|(name, it)| (name.into(), it.into())).collect()));
        // Only this form of its errors has the line.
        compiler.open_file(FILE_NAME).map_err(|error| {
            let remedy = ": register it and add it as a reference, as serializers do with skip.known.types=false";
            Flaw::new(format_args!("{error:?}{}", if error.is_file_not_found() { remedy } else { "" }))
        })?;
        let file = compiler.descriptor_pool().get_file_by_name(FILE_NAME).expect("it has been compiled");

        let mut bare =
            FileDescriptorProto { name: None, source_code_info: None, ..file.file_descriptor_proto().clone() };
        bare.syntax.take_if(|syntax| syntax == "proto2");
        bare.message_type.iter_mut().for_each(forget_json_names);
        Ok(Self { canonical: bare.encode_to_vec(), file })
    }

    pub fn serialized(&self) -> String {
        let file = FileDescriptorProto { source_code_info: None, ..self.file.file_descriptor_proto().clone() };
        STANDARD.encode(file.encode_to_vec())
    }

    pub fn check(&self, mut body: &[u8]) -> Result<()> {
        check::message(&self.take_message(&mut body)?, body, 0)
    }

    /// A message without a place is the file's first.
    pub fn check_bare(&self, message: &[u8]) -> Result<()> {
        check::message(&self.first_message()?, message, 0)
    }

    /// Protobuf's own mapping, but with the fields' names as declared, every field, and 64-bit integers as numbers.
    pub fn to_json(&self, mut body: &[u8]) -> Result<String> {
        let message = DynamicMessage::decode(self.take_message(&mut body)?, body).map_err(Flaw::new)?;
        check::nesting(&message, 0)?;
        let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
        let mut json = serde_json::Serializer::new(Bounded(Vec::new()));
        message.serialize_with_options(&mut json, &options.stringify_64_bit_integers(false)).map_err(Flaw::new)?;
        String::from_utf8(json.into_inner().0).map_err(Flaw::new)
    }

    pub fn encode(&self, json: &[u8], value: &mut Vec<u8>) -> Result<()> {
        let (first, mut parser) = (self.first_message()?, serde_json::Deserializer::from_slice(json));
        let parsed = DynamicMessage::deserialize(first.clone(), &mut parser).and_then(|it| parser.end().map(|()| it));
        let message = parsed.map_err(|error| blame(&first, json).unwrap_or_else(|| Flaw::new(error)))?;
        value.extend([FIRST_MESSAGE, &message.encode_to_vec()].concat());
        Ok(())
    }

    fn first_message(&self) -> Result<MessageDescriptor> {
        self.take_message(&mut { FIRST_MESSAGE })
    }

    fn take_message(&self, body: &mut &[u8]) -> Result<MessageDescriptor> {
        let mut next = || usize::try_from(take_zigzag(body)?).ok();
        let mut find = || match next()? {
            0 => self.file.messages().next(),
            count => {
                (1..count).try_fold(self.file.messages().nth(next()?)?, |outer, _| outer.child_messages().nth(next()?))
            }
        };
        find().ok_or_else(|| Flaw::new("it is of a message that the schema does not have"))
    }
}

impl FileResolver for Sources {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let Some(text) = self.0.get(name) else { return GoogleFileResolver::new().open_file(name) };
        // Source always has a semicolon or a brace, and base64 never.
        match STANDARD.decode(text.trim()) {
            Ok(encoded) => {
                let file = FileDescriptorProto::decode(&encoded[..]).map_err(protox::Error::new)?;
                Ok(File::from_file_descriptor_proto(FileDescriptorProto { name: Some(name.to_owned()), ..file }))
            }
            Err(_) => File::from_source(name, text),
        }
    }
}

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.len() + bytes.len() {
            ..=JSON_BYTES_MAX => self.0.write(bytes),
            _ => Err(io::Error::other(format!("as JSON it is over {JSON_BYTES_MAX} bytes"))),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Avro's numbers are the same.
pub fn take_zigzag(input: &mut &[u8]) -> Option<i64> {
    decode_varint(input).ok().map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
}

/// Some compilers fill them in, and others do not.
fn forget_json_names(message: &mut DescriptorProto) {
    message.field.iter_mut().for_each(|field| field.json_name = None);
    message.nested_type.iter_mut().for_each(forget_json_names);
}

/// The parser's errors name no field, so each is tried alone.
fn blame(message: &MessageDescriptor, json: &[u8]) -> Option<Flaw> {
    serde_json::from_slice::<serde_json::Map<_, _>>(json).ok()?.into_iter().find_map(|(name, value)| {
        let alone = serde_json::Value::from_iter([(name.clone(), value)]);
        DynamicMessage::deserialize(message.clone(), alone).err().map(|error| Flaw::new(error).in_field(&name))
    })
}
