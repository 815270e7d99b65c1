//! The compiled modules of the functions on this broker.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    internal::{FunctionRecord, ModuleRef},
};
use cauce_runtime::{CompileError, Deployment, Lineage, Output};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};

use crate::{
    catalog::{self, Catalog, METADATA_GROUP},
    guest::{Compiler, Program},
    node::Directory,
    pki,
    pools::blocking,
};

pub type Module = Arc<dyn Program>;

pub struct Modules {
    compiler: Arc<dyn Compiler>,
    directory: Arc<Directory>,
    /// By SHA-256.
    compiled: Mutex<BTreeMap<Bytes, Arc<OnceCell<Module>>>>,
    /// One compilation at a time leaves the other cores to records.
    turn: Arc<Semaphore>,
}

impl Modules {
    pub fn new(directory: Arc<Directory>, compiler: Arc<dyn Compiler>) -> Self {
        Self { compiler, directory, compiled: Mutex::default(), turn: Semaphore::new(1).into() }
    }

    /// Compiles an uploaded module, and returns it with its hash.
    pub async fn admit(&self, wasm: Bytes) -> Result<(Module, Bytes)> {
        let upload = wasm.clone();
        let sha256 = blocking(move || Ok::<_, Error>(pki::sha256(&upload))).await?;
        let compiled = self.compile(&sha256, move || Ok(wasm)).await;
        if compiled.is_err() {
            self.compiled.lock().remove(&sha256);
        }
        Ok((compiled?, sha256))
    }

    /// Compiles a stored module, unless that has been done.
    pub async fn load(&self, function: &FunctionRecord) -> Result<Module> {
        let (module, directory) = (function.module.clone().unwrap_or_default(), self.directory.clone());
        self.compile(&module.sha256.clone(), move || read(&directory, &module)).await
    }

    /// The bytes of a stored module.
    pub async fn read(&self, module: ModuleRef) -> Result<Bytes> {
        let directory = self.directory.clone();
        blocking(move || read(&directory, &module)).await
    }

    /// Empty beyond its end.
    pub async fn read_chunk(&self, module: ModuleRef, number: u32) -> Result<Bytes> {
        let (directory, key) = (self.directory.clone(), catalog::module_chunk_keys(&module).nth(number as usize));
        blocking(move || key.map_or(Ok(Bytes::new()), |key| read_chunk(&directory, &key))).await
    }

    /// Drops the code that no function runs. The compiler's cache still has it.
    pub fn prune(&self, catalog: &Catalog) {
        let running =
            catalog.functions.values().flat_map(|function| function.shadow.as_deref().into_iter().chain([&**function]));
        let running = BTreeSet::from_iter(running.flat_map(|function| &function.module).map(|module| &module.sha256));
        self.compiled.lock().retain(|sha256, _| running.contains(sha256));
    }

    async fn compile(&self, sha256: &Bytes, wasm: impl FnOnce() -> Result<Bytes> + Send + 'static) -> Result<Module> {
        let cell = self.compiled.lock().entry(sha256.clone()).or_default().clone();
        let compile = async || {
            let (compiler, turn) = (self.compiler.clone(), self.turn.clone().acquire_owned().await);
            let (name, catalog) = (hex::encode(sha256), self.directory.catalog());
            let in_use =
                move |name: &str| hex::decode(name).is_ok_and(|sha256| catalog.modules.contains_key(&sha256[..]));
            blocking(move || {
                let _turn = turn;
                compiler.program(&name, &wasm()?, &in_use).map_err(|error| match error {
                    CompileError::Unavailable(_) => Error::unavailable(error),
                    _ => Error::invalid(error),
                })
            })
            .await
        };
        cell.get_or_try_init(compile).await.cloned()
    }
}

pub fn deployment(function: &FunctionRecord, catalog: &Catalog) -> Deployment {
    let needs_key = |topic| catalog.topics.get(&topic).is_some_and(|topic| topic.compact);
    Deployment {
        settings: function.settings.clone().into_iter().collect(),
        inputs: function.inputs.iter().map(|input| input.alias.clone()).collect(),
        tables: function.tables.iter().map(|table| table.alias.clone()).collect(),
        outputs: function
            .outputs
            .iter()
            .map(|output| Output { name: output.alias.clone(), needs_key: needs_key(output.topic) })
            .collect(),
        memory_bytes_max: function.memory_bytes_max as usize,
        record_time_max: Duration::from_millis(function.record_ms_max.into()),
        output_bytes_max: function.output_bytes_max as usize,
        log_bytes_max: function.log_bytes_max as usize,
        registry: None,
        lineage: function.lineage.then(|| Lineage {
            function: function.name.clone(),
            version: function.version,
            topics: function.inputs.iter().map(|input| input.name.clone()).collect(),
        }),
    }
}

fn read_chunk(directory: &Directory, key: &[u8]) -> Result<Bytes> {
    let metadata = directory.replica(METADATA_GROUP).and_then(|replica| replica.store);
    let metadata = metadata.ok_or_else(|| Error::unavailable("this broker's metadata is being replaced"))?;
    metadata.get(key).map_err(Error::internal)?.ok_or_else(|| Error::unavailable("the module has just been replaced"))
}

fn read(directory: &Directory, module: &ModuleRef) -> Result<Bytes> {
    let mut wasm = Vec::new();
    for key in catalog::module_chunk_keys(module) {
        wasm.extend_from_slice(&read_chunk(directory, &key)?);
    }
    if pki::sha256(&wasm) != module.sha256 {
        return Err(Error::internal("the stored module does not have its hash"));
    }
    Ok(wasm.into())
}
