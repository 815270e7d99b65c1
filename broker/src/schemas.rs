//! The registry's schemas as this broker has compiled them, and what is asked of the registry on more than one path.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;
use cauce_proto::{
    Error, Reason, Result,
    internal::{SchemaRecord, TopicRecord},
    v1::{
        self, CheckSchemaRequest, CheckSchemaResponse, Compatibility, SchemaBreach, SchemaFormat, SchemaSubject,
        SchemaVersion,
    },
};
use cauce_record::text::quote;
use cauce_schema::{Contract, Demand, Format, Import, Schema};
use parking_lot::Mutex;

use crate::{
    catalog::Catalog,
    pki::sha256,
    pools::blocking,
    security::{ANY, Need, Rights},
};

const IMPORTS_MAX: usize = 100;

#[derive(Default)]
pub struct Schemas {
    /// By id.
    compiled: Mutex<BTreeMap<u32, Arc<Schema>>>,
    /// By topic.
    contracts: Mutex<BTreeMap<u64, Made>>,
    /// Contracts are made one at a time, so that a topic's producers share the work.
    turn: tokio::sync::Mutex<()>,
}

/// A contract, and the subjects that it was made of.
type Made = (Vec<Arc<SchemaSubject>>, Arc<Contract>);

impl Schemas {
    /// Blocks.
    pub fn compiled(&self, catalog: &Catalog, id: u32) -> Result<Arc<Schema>> {
        if let Some(schema) = self.compiled.lock().get(&id) {
            return Ok(schema.clone());
        }
        let schema = Arc::new(compile(catalog, text_of(catalog.schema(id)?))?);
        self.compiled.lock().insert(id, schema.clone());
        Ok(schema)
    }

    /// `None` if the topic takes any record.
    pub async fn contract(self: &Arc<Self>, catalog: &Arc<Catalog>, topic: u64) -> Result<Option<Arc<Contract>>> {
        let Some(topic) = catalog.topics.get(&topic).filter(|topic| topic.has_schema).cloned() else { return Ok(None) };
        if let Some(contract) = self.current(catalog, &topic) {
            return Ok(Some(contract));
        }
        let (schemas, catalog, _turn) = (self.clone(), catalog.clone(), self.turn.lock().await);
        blocking(move || schemas.current(&catalog, &topic).map_or_else(|| schemas.make(&catalog, &topic), Ok).map(Some))
            .await
    }

    pub fn prune(&self, catalog: &Catalog) {
        self.compiled.lock().retain(|id, _| catalog.schemas.contains_key(id));
        self.contracts.lock().retain(|id, _| catalog.topics.get(id).is_some_and(|topic| topic.has_schema));
    }

    /// What registering a schema would come to, and its record without an id. Blocks.
    pub fn examine(
        &self,
        catalog: &Catalog,
        request: CheckSchemaRequest,
    ) -> Result<(CheckSchemaResponse, SchemaRecord)> {
        let (subject, wanted) = (catalog.subjects.get(&request.subject), request.compatibility());
        let mut given = request.schema.ok_or(Error::invalid("the request has no schema"))?;
        for reference in &mut given.references {
            let version = catalog.version(&reference.subject, Some(reference.version).filter(|&it| it > 0), false)?;
            (reference.version, reference.id) = (version.version, version.id);
        }
        let schema = compile(catalog, &given)?;
        let record = SchemaRecord { id: 0, fingerprint: fingerprint(&given, &schema), schema: Some(given) };

        let versions =
            Vec::from_iter(subject.iter().flat_map(|it| &it.versions).filter(|version| !version.deleted).copied());
        let has_it =
            |version: &&SchemaVersion| catalog.schema(version.id).is_ok_and(|it| it.fingerprint == record.fingerprint);
        let mut response =
            CheckSchemaResponse { registered: versions.iter().find(has_it).copied(), breaches: Vec::new() };
        let settings =
            [wanted, subject.map(|it| it.compatibility()).unwrap_or_default(), catalog.cluster.compatibility()];
        let Some((demand, is_transitive)) = demand(settings) else { return Ok((response, record)) };
        let earlier = match request.version {
            Some(_) => vec![catalog.version(&request.subject, request.version, false)?],
            None if response.registered.is_some() => Vec::new(),
            None => versions.into_iter().rev().take(if is_transitive { usize::MAX } else { 1 }).collect(),
        };
        for SchemaVersion { version, id, .. } in earlier {
            let flaws = schema.breaches(&*self.compiled(catalog, id)?, demand);
            response.breaches.extend(flaws.into_iter().map(|it| SchemaBreach {
                path: it.path,
                problem: it.problem,
                version,
            }));
            if !response.breaches.is_empty() {
                break;
            }
        }
        Ok((response, record))
    }

    fn current(&self, catalog: &Catalog, topic: &TopicRecord) -> Option<Arc<Contract>> {
        let contracts = self.contracts.lock();
        let (made_of, contract) = contracts.get(&topic.id)?;
        let subjects = catalog.value_subjects(&topic.name).map(|(_, subject)| Arc::as_ptr(subject));
        subjects.eq(made_of.iter().map(Arc::as_ptr)).then(|| contract.clone())
    }

    fn make(&self, catalog: &Catalog, topic: &TopicRecord) -> Result<Arc<Contract>> {
        let (mut contract, mut made_of) = (Contract::default(), Vec::new());
        for (record_type, subject) in catalog.value_subjects(&topic.name) {
            for version in subject.versions.iter().filter(|version| !version.deleted) {
                contract.push(record_type, version.id, self.compiled(catalog, version.id).map_err(Error::internal)?);
            }
            made_of.push(subject.clone());
        }
        let contract = Arc::new(contract);
        self.contracts.lock().insert(topic.id, (made_of, contract.clone()));
        Ok(contract)
    }
}

/// A schema is as good as missing unless it is in a subject that the caller may see, or is used by one that is.
pub fn visible<'c>(catalog: &'c Catalog, rights: &Rights, id: u32) -> Result<&'c v1::Schema> {
    let subjects = catalog.subjects.values().filter(|it| rights.check(&Need::Schema(ANY, it.name.clone())).is_ok());
    let (mut unread, mut read) =
        (Vec::from_iter(subjects.flat_map(|it| &it.versions).map(|it| it.id)), BTreeSet::new());
    while let Some(next) = unread.pop() {
        match catalog.schema(next).map(text_of) {
            found if next == id => return found,
            Ok(schema) if !schema.references.is_empty() && read.insert(next) => {
                unread.extend(schema.references.iter().map(|reference| reference.id));
            }
            _ => {}
        }
    }
    Err(Error::new(Reason::NotFound, format_args!("there is no schema {id} in any subject that is yours to see")))
}

pub fn text_of(record: &SchemaRecord) -> &v1::Schema {
    static NONE: v1::Schema = v1::Schema { format: 0, text: String::new(), references: Vec::new() };
    record.schema.as_ref().unwrap_or(&NONE)
}

/// By the first of these that is set. Also says whether it holds against all earlier versions.
fn demand(settings: [Compatibility; 3]) -> Option<(Demand, bool)> {
    use Compatibility::*;
    Some(match settings.into_iter().find(|&setting| setting != Unspecified).unwrap_or_default() {
        Unspecified | Additive => (Demand::Additive, false),
        Backward => (Demand::Backward, false),
        BackwardTransitive => (Demand::Backward, true),
        Forward => (Demand::Forward, false),
        ForwardTransitive => (Demand::Forward, true),
        Full => (Demand::Full, false),
        FullTransitive => (Demand::Full, true),
        None => return Option::None,
    })
}

fn compile(catalog: &Catalog, schema: &v1::Schema) -> Result<Schema> {
    let format = match schema.format() {
        SchemaFormat::Json => Format::Json,
        SchemaFormat::Avro => Format::Avro,
        SchemaFormat::Protobuf => Format::Protobuf,
        SchemaFormat::Unspecified => {
            return Err(Error::invalid("the schema has no format: give JSON, Avro or Protobuf"));
        }
    };
    let (mut unread, mut ids, mut imports) = (Vec::from_iter(&schema.references), BTreeMap::new(), Vec::new());
    while let Some(reference) = unread.pop() {
        let (name, imported) = (&reference.name, text_of(catalog.schema(reference.id)?));
        let problem = match ids.insert(name, reference.id) {
            Some(id) if id == reference.id => continue,
            Some(_) => "stands for two schemas".to_owned(),
            None if imported.format != schema.format => "is of another format".to_owned(),
            None if ids.len() > IMPORTS_MAX => format!("is one more than the {IMPORTS_MAX} that a schema may have"),
            None => {
                imports.push(Import { name, text: &imported.text });
                unread.extend(&imported.references);
                continue;
            }
        };
        return Err(Error::invalid(format_args!("the reference {} {problem}", quote(name))));
    }
    Schema::compile(format, &schema.text, &imports)
        .map_err(|flaw| Error::invalid(format_args!("that is not valid {format}: {flaw}")))
}

fn fingerprint(given: &v1::Schema, compiled: &Schema) -> Bytes {
    let references = given.references.iter().map(|it| (&it.name, it.id));
    let mut bytes = vec![given.format as u8];
    for (name, id) in BTreeMap::from_iter(references) {
        bytes.extend([&id.to_be_bytes()[..], &sha256(name.as_bytes())].concat());
    }
    sha256(&[&bytes[..], &sha256(compiled.canonical())].concat())
}
