//! Changes the metadata. It runs on whichever broker leads the metadata group, and keeps nothing between commands.

mod authorities;
mod balance;
pub mod bindings;
mod brokers;
mod credentials;
pub mod deployment;
mod functions;
mod groups;
mod moves;
mod objects;
mod quotas;
mod schemas;
mod shadows;
mod topics;
mod uploads;
mod users;

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use cauce_proto::{
    Error, Result, Subject,
    internal::{Actor, ClusterRecord, Command, CommandResult, Deed, command::Kind},
    v1::AuditEntry,
};
use cauce_record::text::quote;
use cauce_replication::GroupId;
use tokio::sync::MutexGuard;

pub use brokers::{BROKERS_MAX, check_addresses};
pub use groups::{check_kafka_name, check_kind};
pub use shadows::shadow_of;
pub use topics::{
    OWN_PREFIX, PARTITIONS_DEFAULT, PARTITIONS_MAX, REPLICAS_DEFAULT, RETENTION_MS_DEFAULT, check_writable,
    with_defaults,
};

use crate::{
    broker::Broker,
    budget::Files,
    catalog::{self, Catalog, METADATA_GROUP},
    security::{Need, Operation, Rights, audit_entry},
    store::{Changes, Session},
};

const NAME_BYTES_MAX: usize = 249;
/// Partitions, tasks and coordinators together.
const GROUPS_MAX: usize = 8192;

pub async fn execute(broker: &Broker, command: Command) -> Result<CommandResult> {
    let leadership = broker.directory().leadership(METADATA_GROUP).unwrap_or_default();
    if leadership.term.is_none() {
        return Err(Error::not_leader(leadership.leader));
    }
    let kind = command.kind.ok_or_else(|| Error::invalid("the command is unknown to the controller's release"))?;
    // Compiling and the object store may be slow, so they come before the turn.
    objects::open_archive(broker, &kind).await?;
    let upload = functions::prepare(broker, &kind).await?;

    let mut edit = Edit { deed: command.deed, ..Edit::open(broker).await? };
    // It may have waited for its turn behind the revocation of its credential, or of its right to give access.
    if edit.deed.is_some() {
        Rights::of(&edit.catalog, &edit.actor(), edit.now)?.check_all(&needs_to_give_access(&kind))?;
    }
    let result = match kind {
        Kind::CreateTopic(request) => topics::create(&mut edit, request),
        Kind::AlterTopic(request) => topics::alter(broker, &mut edit, request).await,
        Kind::DeleteTopic(request) => topics::delete(&mut edit, &request.name),
        Kind::DeployFunction(request) => functions::deploy(broker, &mut edit, request, upload).await,
        Kind::RollBackFunction(request) => functions::roll_back(broker, &mut edit, request, upload).await,
        Kind::DeployShadow(request) => shadows::deploy(broker, &mut edit, request, upload).await,
        Kind::PromoteShadow(promotion) => shadows::promote(broker, &mut edit, promotion).await,
        Kind::DropShadow(request) => shadows::remove(&mut edit, &request.name),
        Kind::PauseFunction(request) => functions::pause(&mut edit, &request.name),
        Kind::ResumeFunction(request) => functions::resume(&mut edit, &request.name),
        Kind::DeleteFunction(request) => functions::delete(&mut edit, &request.name),
        Kind::Halt(halt) => Ok(functions::halt(&mut edit, halt)),
        Kind::CreateGroup(request) => groups::create(broker, &mut edit, request).await,
        Kind::ProvideGroup(request) => groups::provide(broker, &mut edit, request).await,
        Kind::EnrolKafkaGroup(enrolment) => groups::enrol(broker, &mut edit, enrolment),
        Kind::DropGroup(id) => Ok(groups::remove(&mut edit, id)),
        Kind::AlterGroup(request) => groups::alter(&mut edit, request),
        Kind::Rewind(rewind) => groups::rewind(&mut edit, rewind),
        Kind::DeleteGroup(request) => groups::delete(&mut edit, &request.name),
        Kind::SetQuota(request) => quotas::set(&mut edit, request.quota.unwrap_or_default()),
        Kind::RegisterSchema(request) => schemas::register(broker, &mut edit, request).await,
        Kind::SetCompatibility(request) => schemas::set_compatibility(&mut edit, request),
        Kind::DeleteSchema(request) => schemas::delete(&mut edit, request),
        Kind::OpenArchive(_) => return Ok(CommandResult::default()),
        Kind::ExtendChain(chain) => Ok(objects::extend_chain(&mut edit, chain)),
        Kind::AddBroker(request) => brokers::add(broker, &mut edit, request).await,
        Kind::DrainBroker(request) => brokers::drain(&mut edit, request),
        Kind::RemoveBroker(request) => brokers::remove(&mut edit, request.id),
        Kind::ReplaceBroker(request) => brokers::replace(broker, &mut edit, request).await,
        Kind::Join(join) => brokers::join(broker, &mut edit, join).await,
        Kind::CreateUser(request) => users::create(&mut edit, request.name),
        Kind::DeleteUser(request) => users::delete(&mut edit, &request.name),
        Kind::ChangePermissions(request) => users::change_permissions(&mut edit, request),
        Kind::GetAccess(request) => credentials::get_access(broker, &mut edit, request).await,
        Kind::RecoverAccess(request) => credentials::recover(broker, &mut edit, request).await,
        Kind::CreateToken(token) => credentials::create_token(&mut edit, token),
        Kind::RevokeCredentials(request) => credentials::revoke(&mut edit, request),
        Kind::SetCertificatePolicy(request) => authorities::set_policy(&mut edit, request),
        Kind::RotateAuthority(request) => authorities::rotate(broker, &mut edit, request).await,
        Kind::RetireAuthority(serial) => authorities::retire(&mut edit, &serial),
        Kind::Note(notes) => {
            notes.entries.into_iter().for_each(|entry| edit.audit(entry));
            Ok(CommandResult::default())
        }
    }?;
    objects::check_drained(broker, &mut edit).await?;
    edit.commit().await.map(|()| result)
}

/// How many Raft groups the cluster has room for. The brokers are taken to have the same limits.
pub fn groups_max(broker: &Broker) -> usize {
    GROUPS_MAX.min(Files::new(&broker.platform.tuning.budget).groups)
}

/// Of the commands with which a caller could keep what is being taken from it.
fn needs_to_give_access(command: &Kind) -> Vec<Need> {
    match command {
        Kind::ChangePermissions(request) => request.needs(),
        Kind::GetAccess(request) => request.needs(),
        Kind::CreateToken(token) => token.request.iter().flat_map(Operation::needs).collect(),
        Kind::AddBroker(request) => request.needs(),
        Kind::ReplaceBroker(request) => request.needs(),
        _ => Vec::new(),
    }
}

/// Ends the moves of groups that have reached these revisions of their placements.
pub async fn settle(broker: &Broker, arrived: BTreeMap<GroupId, u32>) -> Result<()> {
    let mut edit = Edit::open(broker).await?;
    moves::settle(&mut edit, &arrived);
    edit.commit().await
}

/// One command's changes, which commit together.
struct Edit<'a> {
    /// As it is before them. Nothing else can change it while the session lasts.
    catalog: Arc<Catalog>,
    cluster: ClusterRecord,
    session: Session,
    changes: Changes,
    groups_max: usize,
    now: i64,
    /// What the audit trail is to say of them.
    deed: Option<Deed>,
    /// Then they are dropped.
    is_dry_run: bool,
    _turn: MutexGuard<'a, ()>,
}

impl<'a> Edit<'a> {
    async fn open(broker: &'a Broker) -> Result<Self> {
        let _turn = broker.control.lock().await;
        let session = Session::open(&broker.node, METADATA_GROUP).await?;
        let catalog = broker.catalog();
        let (cluster, now) = (catalog.cluster.clone(), broker.platform.clock.now());
        Ok(Self {
            cluster,
            catalog,
            session,
            changes: Changes::new(),
            groups_max: groups_max(broker),
            now,
            deed: None,
            is_dry_run: false,
            _turn,
        })
    }

    async fn commit(mut self) -> Result<()> {
        if self.is_dry_run {
            return Ok(());
        }
        moves::dismiss(&mut self)?;
        if let Some(deed) = self.deed.take() {
            self.audit(audit_entry(&self.catalog, deed, self.now));
        }
        self.cluster.revision += 1;
        self.changes.extend([catalog::put_cluster(&self.cluster)]);
        self.session.commit(self.changes).await
    }

    fn audit(&mut self, entry: AuditEntry) {
        self.changes.extend([catalog::append_audit(&mut self.cluster, entry)]);
    }

    fn remark(&mut self, detail: impl Display) {
        self.deed.iter_mut().for_each(|deed| deed.detail += &detail.to_string());
    }

    /// One without a credential, unless someone has asked for this.
    fn actor(&self) -> Actor {
        self.deed.as_ref().and_then(|deed| deed.actor.clone()).unwrap_or_default()
    }

    fn new_id(&mut self) -> u64 {
        self.cluster.id_next += 1;
        self.cluster.id_next - 1
    }

    fn check_room(&self, groups: usize) -> Result<()> {
        let used = self.catalog.roles().count() - 1;
        let limit = self.groups_max;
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
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if !plain || !(1..=NAME_BYTES_MAX).contains(&name.len()) || matches!(name, "." | "..") {
        return Err(Error::invalid(format_args!(
            "{} cannot name a {what}: use 1 to {NAME_BYTES_MAX} ASCII letters, digits, dots, underscores and hyphens",
            quote(name)
        ))
        .about(Subject::Name));
    }
    Ok(())
}

/// A number that the request may leave out.
pub fn bounded<T: PartialOrd + Display + Copy>(what: &str, value: Option<T>, default: T, low: T, high: T) -> Result<T> {
    match value.unwrap_or(default) {
        value if (low..=high).contains(&value) => Ok(value),
        value => Err(Error::invalid(format_args!("{what} cannot be {value}: choose from {low} to {high}"))),
    }
}
