//! Changes the metadata. It runs on whichever broker leads the metadata group, and keeps nothing between commands.

mod functions;
mod placement;
mod topics;

use std::sync::Arc;

use cauce_proto::{
    Error, Result,
    internal::{ClusterRecord, Command, CommandResult, command::Kind},
};
use rustix::process::{Resource, getrlimit};

use crate::{
    broker::Broker,
    catalog::{self, Catalog, METADATA_GROUP},
    store::{Changes, Session},
};

const NAME_BYTES_MAX: usize = 249;
/// Partitions and tasks together.
const GROUPS_MAX: usize = 8192;
const FILES_PER_GROUP: usize = 2;
/// Kept for connections, reads and RocksDB.
const FILES_OTHER: usize = 2048;

pub async fn execute(broker: &Broker, command: Command) -> Result<CommandResult> {
    let leadership = broker.node.directory().leadership(METADATA_GROUP).unwrap_or_default();
    if leadership.term.is_none() {
        return Err(Error::not_leader(leadership.leader));
    }
    let kind = command.kind.ok_or_else(|| Error::invalid("the command is unknown to the controller's release"))?;
    // Compiling is slow, so it comes before the turn.
    let upload = match &kind {
        Kind::DeployFunction(request) => functions::Upload::compile(broker, request).await?,
        _ => None,
    };

    let _turn = broker.control.lock().await;
    let session = Session::open(&broker.node, METADATA_GROUP).await?;
    let catalog = broker.catalog();
    let mut edit = Edit { cluster: catalog.cluster.clone(), catalog, session, changes: Changes::new() };
    let result = match kind {
        Kind::CreateTopic(request) => topics::create(&mut edit, request),
        Kind::DeleteTopic(request) => topics::delete(&mut edit, &request.name),
        Kind::DeployFunction(request) => functions::deploy(broker, &mut edit, request, upload).await,
        Kind::PauseFunction(request) => functions::pause(&mut edit, &request.name),
        Kind::ResumeFunction(request) => functions::resume(&mut edit, &request.name),
        Kind::DeleteFunction(request) => functions::delete(&mut edit, &request.name),
    }?;
    edit.changes.extend([catalog::put_cluster(&edit.cluster)]);
    edit.session.commit(edit.changes).await?;
    Ok(result)
}

/// One command's changes, which commit together.
struct Edit {
    /// As it is before them. Nothing else can change it while the session lasts.
    catalog: Arc<Catalog>,
    cluster: ClusterRecord,
    session: Session,
    changes: Changes,
}

impl Edit {
    fn new_id(&mut self) -> u64 {
        self.cluster.id_next += 1;
        self.cluster.id_next - 1
    }

    fn check_room(&self, groups: usize) -> Result<()> {
        let used = self.catalog.roles().count() - 1;
        // Running out of files would stop the brokers, and again at every restart. They are taken to have the same limit.
        let files = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize);
        let limit = GROUPS_MAX.min((files - FILES_OTHER.min(files / 2)) / FILES_PER_GROUP);
        if used + groups > limit {
            let remedy = if limit < GROUPS_MAX { "raise the brokers' limit on open files" } else { "delete some" };
            return Err(Error::invalid(format_args!(
                "the cluster has {used} partitions and tasks, and {groups} more would pass its limit of {limit}: \
                 ask for fewer, or {remedy}"
            )));
        }
        Ok(())
    }
}

/// Kafka's rule, which also keeps names safe in paths, URLs and terminals.
fn check_name(what: &str, name: &str) -> Result<()> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if !plain || !(1..=NAME_BYTES_MAX).contains(&name.len()) || matches!(name, "." | "..") {
        return Err(Error::invalid(format_args!(
            "{name:.300?} cannot name a {what}: use 1 to {NAME_BYTES_MAX} ASCII letters, digits, dots, underscores and hyphens"
        )));
    }
    Ok(())
}

/// A number that the request may leave out.
fn bounded<T: PartialOrd + std::fmt::Display + Copy>(
    what: &str,
    value: Option<T>,
    default: T,
    low: T,
    high: T,
) -> Result<T> {
    match value.unwrap_or(default) {
        value if (low..=high).contains(&value) => Ok(value),
        value => Err(Error::invalid(format_args!("{what} cannot be {value}: choose from {low} to {high}"))),
    }
}
