//! The schema registry, as one function's guest has it.

use std::{collections::BTreeMap, sync::Arc};

use cauce_proto::{Result, internal::FunctionRecord};
use cauce_record::Record;
use cauce_schema::{Contract, Schema, split_prefix};
use parking_lot::Mutex;

use crate::{broker::Broker, catalog::Catalog, node::Directory, schemas, schemas::Schemas, security::Rights};

pub struct Registry {
    /// Inputs may be of versions that are registered after this is made.
    directory: Arc<Directory>,
    schemas: Arc<Schemas>,
    /// By id: those that it has met, and that its owner may see.
    met: Mutex<BTreeMap<u32, Arc<Schema>>>,
    owner: String,
    /// By output. A change to one is a new revision of the function.
    contracts: Vec<Option<Arc<Contract>>>,
}

impl Registry {
    pub async fn new(broker: &Broker, catalog: &Arc<Catalog>, function: &FunctionRecord) -> Result<Self> {
        let mut contracts = Vec::new();
        for output in &function.outputs {
            contracts.push(broker.schemas.contract(catalog, output.topic).await?);
        }
        let (directory, schemas) = (broker.directory().clone(), broker.schemas.clone());
        Ok(Self { directory, schemas, met: Mutex::default(), owner: function.owner.clone(), contracts })
    }

    fn schema(&self, id: u32) -> Result<Arc<Schema>> {
        let mut met = self.met.lock();
        if !met.contains_key(&id) {
            let catalog = self.directory.catalog();
            schemas::visible(&catalog, &Rights::of_user(&catalog, &self.owner), id)?;
            let schema = self.schemas.compiled(&catalog, id)?;
            return Ok(met.entry(id).or_insert(schema).clone());
        }
        Ok(met[&id].clone())
    }
}

impl cauce_runtime::Registry for Registry {
    fn to_json(&self, value: &[u8]) -> Result<String, String> {
        let (id, body) = split_prefix(value).ok_or("it names no schema")?;
        self.schema(id).map_err(|error| error.to_string())?.to_json(body).map_err(|flaw| flaw.to_string())
    }

    fn conform(&self, output: u32, record: &mut Record) -> Result<(), String> {
        let contract = self.contracts.get(output as usize).and_then(Option::as_ref);
        contract.map_or(Ok(()), |contract| contract.conform(record).map_err(|flaw| flaw.to_string()))
    }
}
