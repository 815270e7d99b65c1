//! Between values as people write and read them, and as topics have them: encoded by a schema, or behind a pointer.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use cauce_client::{Client, Location, Payloads, Record, subjects, v1::SchemaFormat};
use cauce_schema::{Contract, Format, Import, Schema, split_prefix};

use crate::{contexts::Target, output::note};

/// Any bytes may look as if they named a schema, so a topic without one is not asked about more often than this.
const LISTING_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct PayloadArgs {
    /// The folder or s3://BUCKET/PREFIX for values that are too large for a record [default: the context's]
    #[arg(long, value_name = "URL")]
    payloads: Option<String>,
}

#[derive(clap::Args)]
pub struct Reading {
    #[command(flatten)]
    payloads: PayloadArgs,
    /// Give values as they are stored, and neither Avro and Protobuf as JSON nor what a pointer points to
    #[arg(long, conflicts_with = "payloads")]
    raw: bool,
}

/// For the records of one topic.
pub struct Decoder {
    client: Client,
    /// Absent if the records may be from any, as dead letters are.
    topic: Option<String>,
    is_raw: bool,
    payloads: Option<Payloads>,
    /// The ids that the topic has, and when they were listed.
    listed: Option<(BTreeSet<u32>, Instant)>,
    schemas: BTreeMap<u32, Schema>,
    has_warned: bool,
}

impl PayloadArgs {
    pub fn open(&self, target: &Target) -> Result<Option<Payloads>> {
        let location = match &self.payloads {
            Some(url) => Some(Location::new(url)),
            None => target.load()?.payloads,
        };
        Ok(location.as_ref().map(Payloads::open).transpose()?)
    }
}

impl Reading {
    pub fn decoder(&self, target: &Target, client: &Client, topic: &str) -> Result<Decoder> {
        let payloads = if self.raw { None } else { self.payloads.open(target)? };
        Ok(Decoder { is_raw: self.raw, payloads, ..Decoder::new(client, topic) })
    }

    pub fn is_raw(&self) -> bool {
        self.raw
    }
}

impl Decoder {
    pub fn new(client: &Client, topic: &str) -> Self {
        let (client, topic) = (client.clone(), (!topic.starts_with("__")).then(|| topic.to_owned()));
        Self { client, topic, is_raw: false, payloads: None, listed: None, schemas: BTreeMap::new(), has_warned: false }
    }

    /// A value that does not fit the schema that it seems to name stays as it is.
    pub async fn decode(&mut self, mut record: Record) -> Result<Record> {
        if self.is_raw {
            return Ok(record);
        } else if Payloads::is_pointer(&record) {
            match &self.payloads {
                Some(payloads) => {
                    record = payloads.resolve(record).await.context("cannot follow a pointer; --raw leaves it")?
                }
                None if std::mem::replace(&mut self.has_warned, true) => {}
                None => note("warning: some values are pointers into an object store: name it with --payloads"),
            }
        }
        if let Some((id, body)) = record.value.as_deref().and_then(split_prefix)
            && let Some(json) = self.schema(id).await?.and_then(|schema| schema.to_json(body).ok())
        {
            record.value = Some(json.into());
        }
        Ok(record)
    }

    async fn schema(&mut self, id: u32) -> Result<Option<&Schema>> {
        let is_stale = |(ids, at): &(BTreeSet<u32>, Instant)| {
            // A topic that has versions takes only theirs, so a greater id is most likely a new one.
            let is_next = ids.last().is_some_and(|&last| (last + 1..last.saturating_add(1000)).contains(&id));
            !ids.contains(&id) && (is_next || at.elapsed() >= LISTING_INTERVAL)
        };
        if self.listed.as_ref().is_none_or(is_stale) {
            let subjects = self.client.list_subjects(self.topic.as_deref()).await?.subjects;
            self.listed =
                Some((subjects.iter().flat_map(|it| &it.versions).map(|version| version.id).collect(), Instant::now()));
        }
        if !self.schemas.contains_key(&id) && self.listed.as_ref().is_some_and(|(ids, _)| ids.contains(&id)) {
            self.schemas.insert(id, load(&self.client, id).await?);
        }
        Ok(self.schemas.get(&id))
    }
}

/// What the brokers will hold a topic's records to.
pub async fn contract(client: &Client, topic: &str) -> Result<Contract> {
    let mut contract = Contract::default();
    for subject in client.list_subjects(Some(topic)).await?.subjects {
        let Some((_, record_type)) = subjects::values_of(&subject.name) else { continue };
        for version in subject.versions.iter().filter(|version| !version.deleted) {
            contract.push(record_type, version.id, Arc::new(load(client, version.id).await?));
        }
    }
    Ok(contract)
}

pub async fn load(client: &Client, id: u32) -> Result<Schema> {
    let schema = client.get_schema(id).await?;
    let (mut unread, mut texts) = (schema.references.clone(), BTreeMap::new());
    while let Some(reference) = unread.pop() {
        if !texts.contains_key(&reference.name) {
            let imported = client.get_schema(reference.id).await?;
            unread.extend(imported.references);
            texts.insert(reference.name.clone(), imported.text);
        }
    }
    let format = match schema.format() {
        SchemaFormat::Json => Format::Json,
        SchemaFormat::Avro => Format::Avro,
        SchemaFormat::Protobuf => Format::Protobuf,
        SchemaFormat::Unspecified => bail!("schema {id} is of a format that this release does not know"),
    };
    let imports = Vec::from_iter(texts.iter().map(|(name, text)| Import { name, text }));
    Schema::compile(format, &schema.text, &imports).with_context(|| format!("cannot use schema {id}"))
}
