//! Deploying, pausing and deleting functions.

use std::collections::BTreeSet;

use bytes::Bytes;
use cauce_proto::{
    Error, Reason, Result,
    internal::{CommandResult, FunctionRecord, Halt, ModuleRef, Output, Placement},
    v1::{DeployFunctionRequest, Hold},
};
use cauce_record::limits::MODULE_BYTES_MAX;
use cauce_runtime::Fault;

use super::{Edit, bounded, check_name, groups, moves, topics};
use crate::{
    broker::{Broker, blocking},
    catalog::{self, Catalog},
    guest::Guest,
    modules::{self, Module},
    placement,
    retry::Retries,
};

const CHUNK_BYTES: usize = 1 << 20;
const SETTINGS_BYTES_MAX: usize = 64 << 10;
const MEMORY_BYTES_DEFAULT: u64 = 64 << 20;
const MEMORY_BYTES_MIN: u64 = 2 << 20;
const RECORD_MS_DEFAULT: u32 = 1000;
const RECORD_MS_MAX: u32 = 60_000;
const HELD_DEFAULT: u32 = 10_000;
const HELD_MAX: u32 = 100_000;
const DEAD_LETTER_RUN_DEFAULT: u32 = 100;
const PAUSED_BY_REQUEST: &str = "it was paused by request";

/// A module that has compiled.
pub(super) struct Upload {
    wasm: Bytes,
    module: Module,
    reference: ModuleRef,
}

impl Upload {
    pub async fn compile(broker: &Broker, request: &DeployFunctionRequest) -> Result<Option<Self>> {
        check_name("function", &request.name)?;
        let wasm = request.module.clone();
        if wasm.len() > MODULE_BYTES_MAX {
            let message = format!(
                "a module of {} bytes is over the limit of {MODULE_BYTES_MAX}: build it with --release",
                wasm.len()
            );
            return Err(Error::new(Reason::TooLarge, message));
        }
        if wasm.is_empty() {
            return Ok(None);
        }
        let (module, sha256) = broker.modules.admit(wasm.clone()).await?;
        Ok(Some(Self {
            module,
            reference: ModuleRef { sha256, chunks: wasm.len().div_ceil(CHUNK_BYTES) as u32 },
            wasm,
        }))
    }

    /// Its record goes first, so that the chunks of an interrupted upload are found and deleted by a later command.
    async fn store(&self, edit: &mut Edit<'_>) -> Result<()> {
        if edit.catalog.functions.values().any(|function| function.module.as_ref() == Some(&self.reference)) {
            return Ok(());
        }
        let chunks = self.wasm.chunks(CHUNK_BYTES).map(|chunk| Some(self.wasm.slice_ref(chunk)));
        for change in [catalog::put_module(&self.reference)]
            .into_iter()
            .chain(catalog::module_chunk_keys(&self.reference).zip(chunks))
        {
            // Whatever became of that entry, the function is not deployed yet.
            edit.session.commit([change].into()).await.map_err(Error::unavailable)?;
        }
        Ok(())
    }
}

pub(super) async fn deploy(
    broker: &Broker,
    edit: &mut Edit<'_>,
    request: DeployFunctionRequest,
    upload: Option<Upload>,
) -> Result<CommandResult> {
    let catalog = edit.catalog.clone();
    if request.inputs.len() > 1 || request.outputs.len() > 1 {
        return Err(Error::invalid("a function has one input and at most one output"));
    }
    let mut function = match catalog.function(&request.name) {
        Ok(deployed) => upgrade(&catalog, deployed, &request)?,
        Err(error) if error.reason() == Reason::NotFound => create(broker, edit, &request).await?,
        Err(taken) => return Err(taken),
    };
    function.version += 1;
    if let [name] = &request.outputs[..] {
        function.outputs = vec![Output { topic: topics::check_writable(catalog.topic(name)?)?.id, name: name.clone() }];
    }
    check_topics(&catalog, &function)?;
    check_cycles(&catalog, &function)?;
    // Its topics all exist, so only a pause that someone asked for still holds.
    function.paused.take_if(|why| why != PAUSED_BY_REQUEST);

    function.settings.retain(|name, _| !request.unset.contains(name));
    function.settings.extend(request.settings);
    if function.settings.iter().map(|(name, text)| name.len() + text.len() + 1).sum::<usize>() > SETTINGS_BYTES_MAX {
        return Err(Error::new(
            Reason::TooLarge,
            format_args!("the settings are over the limit of {SETTINGS_BYTES_MAX} bytes: shorten them"),
        ));
    }
    // A runaway guest must meet its own limit, which fails its record, before the pool's, which only makes it wait.
    let memory_max = broker.platform.tuning.budget.guests as u64 / 2;
    function.memory_bytes_max =
        bounded("the memory limit", request.memory_bytes_max, function.memory_bytes_max, MEMORY_BYTES_MIN, memory_max)?;
    function.record_ms_max =
        bounded("the time limit in ms", request.record_ms_max, function.record_ms_max, 1, RECORD_MS_MAX)?;
    function.retries = Some(Retries::of(function.retries).change(request.retries)?.into());
    function.hold = match Hold::try_from(request.hold).map_err(Error::invalid)? {
        Hold::Unspecified => function.hold,
        hold => hold.into(),
    };
    function.held_max = bounded("the number of records held back", request.held_max, function.held_max, 1, HELD_MAX)?;
    function.dead_letter_run_max = request.dead_letter_run_max.unwrap_or(function.dead_letter_run_max);

    let module = match (&upload, &function.module) {
        (Some(upload), _) => upload.module.clone(),
        (None, Some(_)) => broker.modules.load(&function).await?,
        (None, None) => return Err(Error::invalid("the module is empty: a new function needs a .wasm file")),
    };
    check_start(modules::guest(&module, &function, &catalog)).await?;
    if let Some(upload) = upload {
        upload.store(edit).await?;
        function.module = Some(upload.reference);
    }
    delete_unused_modules(edit, function.id, function.module.as_ref());
    Ok(changed(revise(edit, function)))
}

pub(super) fn pause(edit: &mut Edit, name: &str) -> Result<CommandResult> {
    let function = FunctionRecord::clone(edit.catalog.function(name)?);
    Ok(changed(revise(edit, FunctionRecord { paused: Some(PAUSED_BY_REQUEST.to_owned()), ..function })))
}

pub(super) fn halt(edit: &mut Edit, Halt { function, revision, why }: Halt) -> CommandResult {
    if let Some(function) = edit.catalog.functions.get(&function).filter(|function| function.revision == revision) {
        revise(edit, FunctionRecord { paused: Some(why), ..FunctionRecord::clone(function) });
    }
    CommandResult::default()
}

pub(super) fn resume(edit: &mut Edit, name: &str) -> Result<CommandResult> {
    let function = FunctionRecord::clone(edit.catalog.function(name)?);
    check_topics(&edit.catalog, &function)?;
    Ok(changed(revise(edit, FunctionRecord { paused: None, ..function })))
}

pub(super) fn delete(edit: &mut Edit, name: &str) -> Result<CommandResult> {
    let &FunctionRecord { id, dead_letter_topic, .. } = &**edit.catalog.function(name)?;
    edit.changes.extend([catalog::delete_function(id)]);
    delete_unused_modules(edit, id, None);
    Ok(topics::remove(edit, dead_letter_topic))
}

/// Stores a function under a new revision, which its tasks will act on.
pub(super) fn revise(edit: &mut Edit, mut function: FunctionRecord) -> FunctionRecord {
    function.revision += 1;
    edit.changes.extend([catalog::put_function(&function)]);
    function
}

/// The id and name of each topic that it reads or writes.
pub(super) fn topics_of(function: &FunctionRecord) -> impl Iterator<Item = (u64, &str)> {
    let inputs = function.inputs.iter().map(|input| (input.topic, input.name.as_str()));
    inputs.chain(function.outputs.iter().map(|output| (output.topic, output.name.as_str())))
}

/// On the same brokers in the same order, so that a task is led where its input is.
pub(super) fn tasks_for(edit: &mut Edit, partitions: &[Placement]) -> Vec<Placement> {
    let task = |input| placement::found(edit.new_id(), moves::records(edit, &placement::brokers(input)));
    partitions.iter().map(task).collect()
}

pub(super) fn changed(function: FunctionRecord) -> CommandResult {
    CommandResult { functions: vec![function], ..CommandResult::default() }
}

async fn create(broker: &Broker, edit: &mut Edit<'_>, request: &DeployFunctionRequest) -> Result<FunctionRecord> {
    let name = request
        .inputs
        .first()
        .ok_or_else(|| Error::invalid("a new function needs a topic to read: give it an input"))?;
    let topic = edit.catalog.topic(name)?.clone();
    edit.check_room(topic.partitions.len() + 1)?;
    Ok(FunctionRecord {
        id: edit.new_id(),
        name: request.name.clone(),
        inputs: vec![groups::input(broker, &topic, request.from()).await?],
        memory_bytes_max: MEMORY_BYTES_DEFAULT.min(broker.platform.tuning.budget.guests as u64 / 2),
        record_ms_max: RECORD_MS_DEFAULT,
        tasks: tasks_for(edit, &topic.partitions),
        dead_letter_topic: topics::create_for_dead_letters(edit, &request.name, &topic),
        hold: Hold::Partition.into(),
        held_max: HELD_DEFAULT,
        dead_letter_run_max: DEAD_LETTER_RUN_DEFAULT,
        ..FunctionRecord::default()
    })
}

fn upgrade(catalog: &Catalog, deployed: &FunctionRecord, request: &DeployFunctionRequest) -> Result<FunctionRecord> {
    let (name, input) = (&deployed.name, &deployed.inputs[0]);
    match request.inputs.first().map(|name| catalog.topic(name)).transpose()? {
        Some(topic) if topic.id != input.topic => Err(Error::invalid(format_args!(
            "the offsets and state of {name} belong to the topic {} that it was deployed on: \
             delete the function first, or deploy under another name",
            input.name
        ))),
        _ => Ok(deployed.clone()),
    }
}

fn check_topics(catalog: &Catalog, function: &FunctionRecord) -> Result<()> {
    let Some((id, name)) = topics_of(function).find(|(id, _)| !catalog.topics.contains_key(id)) else { return Ok(()) };
    let remedy =
        if id == function.inputs[0].topic { "delete the function too" } else { "deploy it again, naming an output" };
    Err(Error::new(
        Reason::NotFound,
        format_args!("the topic {name} of function {} was deleted: {remedy}", function.name),
    ))
}

fn check_cycles(catalog: &Catalog, function: &FunctionRecord) -> Result<()> {
    let mut reached = BTreeSet::new();
    let written = |function: &FunctionRecord| {
        Vec::from_iter(function.outputs.iter().map(|output| output.topic).chain([function.dead_letter_topic]))
    };
    let mut frontier = written(function);
    while let Some(topic) = frontier.pop() {
        if let Some(input) = function.inputs.iter().find(|input| input.topic == topic) {
            return Err(Error::invalid(format_args!(
                "what {} writes would come back to its input {}, for ever: choose another output",
                function.name, input.name
            )));
        }
        let readers = catalog.functions.values().filter(|other| other.inputs.iter().any(|input| input.topic == topic));
        frontier.extend(readers.flat_map(|reader| written(reader)).filter(|&next| reached.insert(next)));
    }
    Ok(())
}

async fn check_start(guest: Box<dyn Guest>) -> Result<()> {
    blocking(move || {
        guest.check().map_err(|fault| match fault {
            Fault::Crowded => Error::unavailable(format_args!("the function {fault}")),
            Fault::Settings(_) => {
                Error::invalid(format_args!("the function {fault}. Correct them with --set or --unset"))
            }
            _ => Error::invalid(format_args!("while starting, the function {fault}")),
        })
    })
    .await
}

/// Deletes the modules that nothing will use once function `id` uses `kept`.
fn delete_unused_modules(edit: &mut Edit, id: u64, kept: Option<&ModuleRef>) {
    let others = edit.catalog.functions.values().filter(|function| function.id != id);
    let used: BTreeSet<_> =
        others.filter_map(|function| function.module.as_ref()).chain(kept).map(|module| &module.sha256).collect();
    let unused = edit.catalog.modules.values().filter(|module| !used.contains(&module.sha256));
    edit.changes.extend(unused.flat_map(catalog::delete_module));
}
