//! `cauce schema`

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use cauce_client::{
    Client, subjects,
    v1::{
        self, CheckSchemaRequest, DeleteSchemaRequest, RegisterSchemaRequest, Schema, SchemaFormat, SchemaReference,
        SchemaSubject,
    },
};
use cauce_schema::{Flaw, TEXT_BYTES_MAX};
use clap::ValueEnum;
use serde_json::{Value, json};

use crate::{
    input::read_text,
    output::{Output, cell, confirm, inert, note, word},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Hold a topic's records to a schema, or to its next version
    Register(Candidate),
    /// Say whether a schema would be taken, and fail if not. It changes nothing
    Check(Candidate),
    /// List the subjects: one for each type of each topic, and those that are shared
    List {
        /// Only this topic's
        topic: Option<String>,
    },
    /// Print a schema
    #[command(visible_alias = "describe")]
    Show {
        #[command(flatten)]
        subject: Subject,
        /// [default: the latest]
        #[arg(long, value_name = "N")]
        version: Option<u32>,
    },
    /// Choose which later versions are taken
    Alter {
        #[command(flatten)]
        subject: Subject,
        #[arg(long, value_name = "RULE")]
        compatibility: Compatibility,
    },
    /// Delete all versions, or one. Records that were written with them can still be read
    Delete {
        #[command(flatten)]
        subject: Subject,
        /// [default: all]
        #[arg(long, value_name = "N")]
        version: Option<u32>,
        /// Forget them altogether, so that such records can no longer be decoded
        #[arg(long)]
        permanent: bool,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct Subject {
    topic: String,
    /// For the records whose cauce.type header is this. A breaking version runs beside the old one as a new type
    #[arg(long = "type", value_name = "NAME")]
    record_type: Option<String>,
    /// TOPIC is the name of a subject instead, such as one that other schemas refer to
    #[arg(long, conflicts_with = "record_type")]
    subject: bool,
}

#[derive(clap::Args)]
pub struct Candidate {
    #[command(flatten)]
    subject: Subject,
    /// JSON Schema, Avro (.avsc) or Protobuf (.proto)
    file: PathBuf,
    /// [default: by the file's name and contents]
    #[arg(long)]
    format: Option<Format>,
    /// Which versions may follow one another, from this one on [default: as it is, which at first is additive]
    #[arg(long, value_name = "RULE")]
    compatibility: Option<Compatibility>,
    /// A registered schema that it uses: its $ref, type or import, and its subject if that has another name. Repeat it for several
    #[arg(long = "reference", value_name = "NAME[=SUBJECT]")]
    references: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Json,
    Avro,
    Protobuf,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Compatibility {
    /// Only fields that are optional or have a default are added
    Additive,
    /// It can read records of the version before
    Backward,
    BackwardTransitive,
    /// The version before can read its records
    Forward,
    ForwardTransitive,
    /// Both. The transitive forms hold for every earlier version
    Full,
    FullTransitive,
    None,
}

pub async fn run(command: Command, client: &Client, out: Output) -> Result<()> {
    match command {
        Command::Register(candidate) => register(candidate, client, out).await,
        Command::Check(candidate) => check(candidate, client, out).await,
        Command::List { topic } => list(topic, client, out).await,
        Command::Show { subject, version } => show(subject.name(), version, client, out).await,
        Command::Alter { subject, compatibility } => {
            let (subject, compatibility) = (subject.name(), compatibility.into());
            client.set_compatibility(&subject, compatibility).await?;
            let rule = rule(compatibility);
            out.show(
                &json!({"subject": subject, "compatibility": rule}),
                format_args!("{} is now {rule}.", inert(&subject)),
            )
        }
        Command::Delete { subject, version, permanent, force } => {
            let (subject, which) =
                (subject.name(), version.map_or("every version".to_owned(), |it| format!("version {it}")));
            confirm(force, format_args!("{which} of {subject}"))?;
            let versions =
                client.delete_schema(DeleteSchemaRequest { subject: subject.clone(), version, permanent }).await?;
            out.show(
                &json!({"subject": subject, "versions": versions}),
                format_args!("Deleted {which} of {}.", inert(&subject)),
            )
        }
    }
}

async fn register(candidate: Candidate, client: &Client, out: Output) -> Result<()> {
    let CheckSchemaRequest { subject, schema, compatibility, .. } = candidate.request(client).await?;
    let registered =
        client.register_schema(RegisterSchemaRequest { subject: subject.clone(), schema, compatibility }).await?;
    registered.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
    let v1::SchemaVersion { version, id, .. } = registered.version.unwrap_or_default();
    let done = if registered.is_new { "Registered" } else { "That is already" };
    out.show(
        &json!({"subject": subject, "version": version, "id": id, "is_new": registered.is_new}),
        format_args!("{done} version {version} of {}, with the id {id}.", inert(&subject)),
    )
}

async fn check(candidate: Candidate, client: &Client, out: Output) -> Result<()> {
    let request = candidate.request(client).await?;
    let (subject, checked) = (request.subject.clone(), client.check_schema(request).await?);
    let flaws =
        checked.breaches.iter().map(|it| Flaw { path: it.path.clone(), problem: it.problem.clone() }.to_string());
    let (flaws, version) = (Vec::from_iter(flaws), checked.registered.map(|registered| registered.version));
    let breaches =
        checked.breaches.iter().map(|it| json!({"path": it.path, "problem": it.problem, "version": it.version}));
    out.show(
        &json!({"subject": subject, "compatible": flaws.is_empty(), "version": version, "breaches": Value::from_iter(breaches)}),
        match version {
            Some(version) => format!("That is already version {version}."),
            None if flaws.is_empty() => "It would be taken.".to_owned(),
            None => flaws.join("\n"),
        },
    )?;
    let Some(first) = checked.breaches.first() else { return Ok(()) };
    bail!("it cannot follow version {} of {}: {}", first.version, inert(&subject), flaws[0])
}

async fn list(topic: Option<String>, client: &Client, out: Output) -> Result<()> {
    let listed = client.list_subjects(topic.as_deref()).await?;
    let describe = |subject: &SchemaSubject| {
        let versions = Vec::from_iter(subject.versions.iter().filter(|version| !version.deleted));
        let own = Some(subject.compatibility()).filter(|&own| own != v1::Compatibility::Unspecified);
        Some(json!({
            "subject": subject.name,
            "topic": subjects::topic_of(&subject.name),
            "type": subjects::values_of(&subject.name).map(|(_, named)| named).filter(|named| !named.is_empty()),
            "version": versions.last()?.version,
            "id": versions.last()?.id,
            "versions": Value::from_iter(versions.iter().map(|version| version.version)),
            "compatibility": rule(own.unwrap_or(listed.compatibility())),
        }))
    };
    out.list(
        &Vec::from_iter(listed.subjects.iter().filter_map(describe)),
        ["SUBJECT", "TOPIC", "TYPE", "VERSION", "ID", "COMPATIBILITY"],
        |subject| ["subject", "topic", "type", "version", "id", "compatibility"].map(|field| cell(&subject[field])),
    )
}

async fn show(subject: String, wanted: Option<u32>, client: &Client, out: Output) -> Result<()> {
    let listed = client.list_subjects(subjects::topic_of(&subject)).await?.subjects;
    let mut versions = listed.iter().filter(|it| it.name == subject).flat_map(|it| &it.versions);
    let Some(version) = versions.rfind(|it| wanted.map_or(!it.deleted, |wanted| wanted == it.version)) else {
        bail!("{} has no such version: see `cauce schema list`", inert(&subject))
    };
    let schema = client.get_schema(version.id).await?;
    let references =
        schema.references.iter().map(|it| json!({"name": it.name, "subject": it.subject, "version": it.version}));
    out.show(
        &json!({
            "subject": subject, "version": version.version, "id": version.id, "registered_at": version.registered_at,
            "deleted": version.deleted, "format": word(schema.format().as_str_name()), "schema": schema.text,
            "references": Value::from_iter(references),
        }),
        Vec::from_iter(schema.text.lines().map(|line| inert(&line.replace('\t', "    ")))).join("\n"),
    )
}

impl Subject {
    fn name(&self) -> String {
        if self.subject {
            self.topic.clone()
        } else {
            subjects::of_values(&self.topic, self.record_type.as_deref().unwrap_or(""))
        }
    }
}

impl Candidate {
    /// The one that must exist. If it were mistyped, the real one would go unprotected.
    pub fn topic(&self) -> Option<&str> {
        (!self.subject.subject).then_some(&self.subject.topic)
    }

    async fn request(self, client: &Client) -> Result<CheckSchemaRequest> {
        if let Some(topic) = self.topic() {
            client.consumer(topic).await?;
        }
        self.read()
    }

    pub fn read(&self) -> Result<CheckSchemaRequest> {
        // In UTF-16 it takes twice the room.
        let text = read_text(&self.file, 2 * TEXT_BYTES_MAX + 2)?;
        let format = match self.format.unwrap_or_else(|| guess_format(&self.file, &text)) {
            Format::Json => SchemaFormat::Json,
            Format::Avro => SchemaFormat::Avro,
            Format::Protobuf => SchemaFormat::Protobuf,
        };
        let reference = |given: &String| {
            let (name, subject) = given.rsplit_once('=').unwrap_or((given, given));
            SchemaReference { name: name.to_owned(), subject: subject.to_owned(), ..SchemaReference::default() }
        };
        Ok(CheckSchemaRequest {
            subject: self.subject.name(),
            schema: Some(Schema {
                format: format.into(),
                text,
                references: self.references.iter().map(reference).collect(),
            }),
            compatibility: self.compatibility.map(v1::Compatibility::from).unwrap_or_default().into(),
            version: None,
        })
    }
}

impl From<Compatibility> for v1::Compatibility {
    fn from(given: Compatibility) -> Self {
        match given {
            Compatibility::Additive => Self::Additive,
            Compatibility::Backward => Self::Backward,
            Compatibility::BackwardTransitive => Self::BackwardTransitive,
            Compatibility::Forward => Self::Forward,
            Compatibility::ForwardTransitive => Self::ForwardTransitive,
            Compatibility::Full => Self::Full,
            Compatibility::FullTransitive => Self::FullTransitive,
            Compatibility::None => Self::None,
        }
    }
}

/// As the command line spells it.
pub fn rule(compatibility: v1::Compatibility) -> String {
    compatibility.as_str_name().trim_start_matches("COMPATIBILITY_").replace('_', "-").to_lowercase()
}

fn guess_format(path: &Path, text: &str) -> Format {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let is_avro = |json: Value| {
        json.is_array() || json.is_string() || ["record", "enum", "fixed", "map"].iter().any(|it| json["type"] == *it)
    };
    match extension.to_str() {
        Some("avsc" | "avro") => Format::Avro,
        Some("proto") => Format::Protobuf,
        _ if serde_json::from_str(text).is_ok_and(is_avro) => Format::Avro,
        _ if extension != "json" && !text.trim_start().starts_with('{') && text.contains("message") => Format::Protobuf,
        _ => Format::Json,
    }
}
