//! Deploying, rolling back, pausing and deleting functions.

use cauce_proto::{
    Error, Reason, Result,
    internal::{CommandResult, FunctionRecord, Halt, Input, Placement, command::Kind},
    v1::{DeployFunctionRequest, RollBackFunctionRequest},
};
use cauce_runtime::Manifest;

use super::{
    Edit, bindings, check_name, deployment, groups, moves, topics,
    uploads::{self, Upload},
    users,
};
use crate::{
    broker::Broker,
    catalog::{self, Catalog},
    modules, placement,
    pools::blocking_behind,
    security::{Need, Rights, details::listed},
    task::VERSIONS_KEPT,
};

const PAUSED_BY_REQUEST: &str = "it was paused by request";

/// Compiles the module that a command will need.
pub(super) async fn prepare(broker: &Broker, command: &Kind) -> Result<Option<Upload>> {
    let wasm = match command {
        Kind::DeployFunction(request) | Kind::DeployShadow(request) => {
            check_name("function", &request.name).map(|()| request.module.clone())?
        }
        Kind::RollBackFunction(request) => {
            broker
                .modules
                .read(earlier(&*broker.catalog_confirmed().await?, request)?.module.clone().unwrap_or_default())
                .await?
        }
        _ => return Ok(None),
    };
    if wasm.is_empty() { Ok(None) } else { Upload::compile(broker, wasm).await.map(Some) }
}

pub(super) async fn deploy(
    broker: &Broker,
    edit: &mut Edit<'_>,
    request: DeployFunctionRequest,
    upload: Option<Upload>,
) -> Result<CommandResult> {
    let (catalog, pool) = (edit.catalog.clone(), broker.platform.tuning.budget.guests);
    // First, so that no other error tells of a topic that the caller may not see.
    Rights::of(&catalog, &edit.actor(), edit.now)?.check_all(&bindings::needs(&request))?;
    let mut function = match catalog.function(&request.name) {
        Ok(deployed) => FunctionRecord { restores: 0, ..FunctionRecord::clone(deployed) },
        Err(error) if error.reason() == Reason::NotFound => create(broker, edit, &request).await?,
        Err(taken) => return Err(taken),
    };
    bindings::change(&catalog, &mut function, &request)?;
    deployment::configure(&mut function, &request, pool)?;
    release(broker, edit, function, upload).await
}

pub(super) async fn roll_back(
    broker: &Broker,
    edit: &mut Edit<'_>,
    request: RollBackFunctionRequest,
    upload: Option<Upload>,
) -> Result<CommandResult> {
    let wanted = earlier(&edit.catalog, &request)?;
    // Another deployment may have come between.
    let upload = upload.filter(|upload| Some(&upload.reference) == wanted.module.as_ref());
    let function =
        FunctionRecord { restores: wanted.version, ..restored(edit.catalog.function(&request.name)?, wanted) };
    release(broker, edit, function, upload).await
}

/// A function with the module, settings and options of an [`archived`] one.
pub(super) fn restored(present: &FunctionRecord, wanted: &FunctionRecord) -> FunctionRecord {
    let FunctionRecord { version, revision, paused, tasks, history, inputs, promoted, .. } = present.clone();
    let renamed = |(input, then): (Input, &Input)| Input { alias: then.alias.clone(), ..input };
    let inputs = inputs.into_iter().zip(&wanted.inputs).map(renamed).collect();
    FunctionRecord { version, revision, paused, tasks, history, inputs, promoted, ..wanted.clone() }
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
    bindings::check_exist(&edit.catalog, &function)?;
    users::check_owner(&edit.catalog, &function)?;
    Ok(changed(revise(edit, FunctionRecord { paused: None, ..function })))
}

pub(super) fn delete(edit: &mut Edit, name: &str) -> Result<CommandResult> {
    let &FunctionRecord { id, dead_letter_topic, .. } = &**edit.catalog.function(name)?;
    edit.changes.extend([catalog::delete_function(id)]);
    uploads::delete_unused(edit, id, None);
    Ok(topics::remove(edit, dead_letter_topic))
}

/// Stores a function under a new revision, which its tasks will act on.
pub(super) fn revise(edit: &mut Edit, mut function: FunctionRecord) -> FunctionRecord {
    function.revision += 1;
    edit.changes.extend([catalog::put_function(&function)]);
    function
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
    let (catalog, mut inputs) = (edit.catalog.clone(), Vec::new());
    for input in bindings::inputs(&catalog, request)? {
        inputs.push(Input {
            alias: input.alias,
            ..groups::input(broker, &catalog.topics[&input.topic], request.from()).await?
        });
    }
    let first = &catalog.topics[&inputs[0].topic];
    edit.check_room(first.partitions.len() + 1)?;
    Ok(FunctionRecord {
        id: edit.new_id(),
        name: request.name.clone(),
        tasks: tasks_for(edit, &first.partitions),
        dead_letter_topic: topics::create_for_dead_letters(edit, &request.name, first),
        inputs,
        ..deployment::defaults(broker.platform.tuning.budget.guests)
    })
}

/// Makes this the function's next version, which has no shadow.
pub(super) async fn release(
    broker: &Broker,
    edit: &mut Edit<'_>,
    mut function: FunctionRecord,
    upload: Option<Upload>,
) -> Result<CommandResult> {
    vet(broker, edit, &mut function, upload).await?;
    function.history.extend(edit.catalog.functions.get(&function.id).map(|deployed| archived(deployed)));
    function.history.drain(..function.history.len().saturating_sub(VERSIONS_KEPT));
    function.shadow = None;
    // Its topics all exist, so only a pause that someone asked for still holds.
    function.paused.take_if(|why| why != PAUSED_BY_REQUEST);
    edit.changes.extend(function.lineage.then(|| catalog::put_version(&archived(&function))));
    uploads::delete_unused(edit, function.id, Some(&function));
    Ok(changed(revise(edit, function)))
}

/// Checks a function as it is to be, stores its module, and fills in what follows from those.
pub(super) async fn vet(
    broker: &Broker,
    edit: &mut Edit<'_>,
    function: &mut FunctionRecord,
    upload: Option<Upload>,
) -> Result<()> {
    let (catalog, actor) = (edit.catalog.clone(), edit.actor());
    bindings::check(&catalog, function)?;
    let mut needs = Need::to_run(function);
    // New code can give away the state, which comes of what the present version reads.
    needs.extend(catalog.functions.get(&function.id).map(|deployed| Need::Sources(deployed.name.clone())));
    Rights::of(&catalog, &actor, edit.now)?.check_all(&needs)?;
    function.owner = actor.user;
    let module = match (&upload, &function.module) {
        (Some(upload), _) => upload.module.clone(),
        (None, Some(_)) => broker.modules.load(function).await?,
        (None, None) => return Err(Error::invalid("the module is empty: a new function needs a .wasm file")),
    };
    let guest = module.guest(modules::deployment(function, &catalog));
    let manifest = blocking_behind(move || deployment::check_start(&*guest)).await?;
    if let Some(deployed) = catalog.functions.get(&function.id) {
        check_state(broker, deployed, manifest).await?;
    }
    if let Some(upload) = upload {
        upload.store(edit).await?;
        function.module = Some(upload.reference);
    }
    (function.version, function.state_version, function.deployed_at) =
        (function.version + 1, manifest.state_version, edit.now);
    let sha256 = function.module.as_ref().map(|module| hex::encode(&module.sha256));
    let topics = listed("topics", bindings::topics_of(function).map(|(_, name)| name));
    edit.remark(format_args!(", version {}{}{topics}", function.version, listed("module", sha256)));
    Ok(())
}

/// State that is stored after this check and does not fit is an error for its key, and so is not lost either.
async fn check_state(broker: &Broker, deployed: &FunctionRecord, manifest: Manifest) -> Result<()> {
    let readable = manifest.state_version_min..=manifest.state_version;
    let is_complete = deployed.history.first().unwrap_or(deployed).version == 1;
    if is_complete && deployed.history.iter().chain([deployed]).all(|version| readable.contains(&version.state_version))
    {
        return Ok(());
    }
    let tasks = broker.inspect(&deployed.tasks).await?;
    let mut stored =
        tasks.iter().flat_map(|task| &task.progress).flat_map(|progress| &progress.state_versions).peekable();
    let upcoming = stored.peek().filter(|_| deployed.paused.is_none()).map(|_| &deployed.state_version);
    let Some(version) = stored.chain(upcoming).find(|version| !readable.contains(version)) else { return Ok(()) };
    let (name, (oldest, newest)) = (&deployed.name, readable.into_inner());
    let reads = if oldest == newest { format!("version {newest}") } else { format!("versions {oldest} to {newest}") };
    Err(Error::invalid(format_args!(
        "function {name} has state of version {version}, and this module reads only {reads}: have it migrate that version, \
         or pause the function and run `cauce group reset {name} --clear-state`"
    )))
}

/// Without its offsets, tasks, history and shadow.
pub(super) fn archived(function: &FunctionRecord) -> FunctionRecord {
    let bare = |input: &Input| Input {
        topic: input.topic,
        name: input.name.clone(),
        alias: input.alias.clone(),
        ..Input::default()
    };
    FunctionRecord {
        inputs: function.inputs.iter().map(bare).collect(),
        tasks: Vec::new(),
        history: Vec::new(),
        paused: None,
        shadow: None,
        ..function.clone()
    }
}

fn earlier<'c>(
    catalog: &'c Catalog,
    RollBackFunctionRequest { name, version }: &RollBackFunctionRequest,
) -> Result<&'c FunctionRecord> {
    let function = catalog.function(name)?;
    let wanted = version.unwrap_or(function.version - 1);
    function.history.iter().find(|earlier| earlier.version == wanted).ok_or_else(|| {
        let which = version.map_or(String::new(), |version| format!(" {version}"));
        Error::new(
            Reason::NotFound,
            format_args!("function {name} has no earlier version{which}: see `cauce function history {name}`"),
        )
    })
}
