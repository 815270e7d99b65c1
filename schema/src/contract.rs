//! The schemas of one topic, and which of them a record is held to.
//!
//! A value may begin with the prefix of Confluent's serializers: a zero, and the id of the version that it was written with, in four
//! bytes, big-endian. Without one it is held to the latest version. Neither JSON nor a Protobuf message can begin with a zero. Avro can,
//! so it must have the prefix.

use std::{collections::BTreeMap, sync::Arc};

use cauce_record::{PAYLOAD_HEADER, Record, text::quote};

use crate::{Compiled, Flaw, Format, Result, Schema, protobuf::FIRST_MESSAGE};

/// Names a record's type, where a topic has several.
pub const TYPE_HEADER: &str = "cauce.type";

type Version = (u32, Arc<Schema>);

#[derive(Default)]
pub struct Contract {
    /// Each with its versions, oldest first. A record that names no type has the empty one.
    types: BTreeMap<String, Vec<Version>>,
}

/// The id and the body, if the value has the prefix.
pub fn split_prefix(value: &[u8]) -> Option<(u32, &[u8])> {
    let (id, body) = value.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), body))
}

impl Contract {
    /// Adds a type's latest version.
    pub fn push(&mut self, record_type: &str, id: u32, schema: Arc<Schema>) {
        self.types.entry(record_type.to_owned()).or_default().push((id, schema));
    }

    /// A record without a value passes.
    pub fn check(&self, record: &Record) -> Result<()> {
        let Some(value) = &record.value else { return Ok(()) };
        if record.headers.iter().any(|header| header.name == PAYLOAD_HEADER) {
            return Err(Flaw::new("it is a pointer, and the brokers cannot check what that points to"));
        }
        let (versions, (_, latest)) = self.versions_for(record)?;
        match (split_prefix(value), &latest.0) {
            (Some((id, body)), _) => match versions.iter().rfind(|(known, _)| *known == id) {
                Some((_, schema)) => schema.check(body),
                None => Err(Flaw::new(format_args!(
                    "it names schema {id}, which is no version of its type here: register that, or check its {TYPE_HEADER} header"
                ))),
            },
            (None, Compiled::Json(json)) => json.check(value),
            (None, Compiled::Protobuf(protobuf)) => protobuf.check_bare(value),
            (None, Compiled::Avro(_)) => {
                Err(Flaw::new("it is not Avro with a schema's id in front: use a serializer that knows the registry"))
            }
        }
    }

    /// Checks a record, once it has the form that any reader of the topic expects: where that is Avro or Protobuf, JSON is encoded by
    /// the latest version, and a bare message gets the prefix.
    pub fn conform(&self, record: &mut Record) -> Result<()> {
        if let Some(bare) = record.value.as_ref().filter(|value| split_prefix(value).is_none())
            && let (_, (id, latest)) = self.versions_for(record)?
            && latest.format() != Format::Json
        {
            let mut value = [&[0], &id.to_be_bytes()[..]].concat();
            match latest.format() {
                Format::Protobuf if !bare.starts_with(b"{") => value.extend([FIRST_MESSAGE, bare].concat()),
                _ => latest.encode(bare, &mut value)?,
            }
            record.value = Some(value.into());
        }
        self.check(record)
    }

    /// Also the latest of them.
    fn versions_for(&self, record: &Record) -> Result<(&[Version], &Version)> {
        let mut headers = record.headers.iter().filter(|header| header.name == TYPE_HEADER);
        let named =
            String::from_utf8_lossy(headers.next().and_then(|header| header.value.as_deref()).unwrap_or_default());
        if headers.next().is_some() {
            return Err(Flaw::new(format_args!("it has two {TYPE_HEADER} headers: give it one")));
        }
        self.types.get(&*named).and_then(|versions| Some((&versions[..], versions.last()?))).ok_or_else(|| {
            let known = Vec::from_iter(self.types.keys().filter(|name| !name.is_empty()));
            Flaw::new(format_args!(
                "its {TYPE_HEADER} header is {}, and the topic's types are {known:?}",
                quote(&named)
            ))
        })
    }
}
