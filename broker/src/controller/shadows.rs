//! Deploying, promoting and dropping a function's shadow.

use cauce_proto::{
    Error, Reason, Result,
    internal::{CommandResult, FunctionRecord, Promotion},
    v1::DeployFunctionRequest,
};

use super::{
    Edit, deployment,
    functions::{archived, changed, release, restored, revise, vet},
    uploads::{self, Upload},
};
use crate::broker::Broker;

pub fn shadow_of(function: &FunctionRecord) -> Result<&FunctionRecord> {
    let name = &function.name;
    function.shadow.as_deref().ok_or_else(|| {
        Error::new(
            Reason::NotFound,
            format_args!("function {name} has no shadow: deploy one with `cauce function shadow`"),
        )
    })
}

pub(super) async fn deploy(
    broker: &Broker,
    edit: &mut Edit<'_>,
    request: DeployFunctionRequest,
    upload: Option<Upload>,
) -> Result<CommandResult> {
    let live = FunctionRecord::clone(edit.catalog.function(&request.name)?);
    let mut candidate = FunctionRecord { restores: 0, ..live.clone() };
    deployment::configure(&mut candidate, &request, broker.platform.tuning.budget.guests)?;
    let time = |function: &FunctionRecord| (function.order, function.lateness_ms, function.idle_ms);
    let names_topics = [&request.inputs, &request.outputs, &request.tables].iter().any(|topics| !topics.is_empty());
    if names_topics || request.clear_tables || time(&candidate) != time(&live) {
        return Err(Error::invalid(
            "a shadow has its function's topics, order, lateness and idle period: try a change to those with a backtest",
        ));
    }
    vet(broker, edit, &mut candidate, upload).await?;
    let shadow = Some(FunctionRecord { revision: live.revision + 1, ..archived(&candidate) }.into());
    Ok(store(edit, FunctionRecord { shadow, ..live }))
}

pub(super) async fn promote(broker: &Broker, edit: &mut Edit<'_>, promotion: Promotion) -> Result<CommandResult> {
    let (catalog, Promotion { name, generation }) = (edit.catalog.clone(), promotion);
    let (live, candidate) = (catalog.function(&name)?, shadow_of(catalog.function(&name)?)?);
    if candidate.revision != generation {
        return Err(Error::new(Reason::NotFound, "another shadow has taken its place: look at that one first"));
    }
    release(broker, edit, FunctionRecord { promoted: generation, ..restored(live, candidate) }, None).await
}

pub(super) fn remove(edit: &mut Edit, name: &str) -> Result<CommandResult> {
    let live = FunctionRecord::clone(edit.catalog.function(name)?);
    shadow_of(&live)?;
    Ok(store(edit, FunctionRecord { shadow: None, ..live }))
}

fn store(edit: &mut Edit, function: FunctionRecord) -> CommandResult {
    uploads::delete_unused(edit, function.id, Some(&function));
    changed(revise(edit, function))
}
