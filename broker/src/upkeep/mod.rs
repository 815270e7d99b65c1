//! What a broker does without being asked.

mod borrower;
mod cleaner;
mod janitor;
mod lender;
mod pledges;
mod repair;
mod retention;
mod scrubber;
mod steward;
mod throttle;
mod warden;

use std::sync::Arc;

use cauce_replication::GroupId;
use cauce_storage::Extent;
use tokio::task::JoinSet;

pub use borrower::{Borrower, Order};
pub use janitor::AGE_DIVISOR as SEGMENTS_PER_RETENTION;
pub use lender::Loans;
pub use warden::{Removed, check_membership};

use crate::{
    archive,
    broker::Broker,
    coordinator, evidence, ids,
    node::{Progress, Published},
    security, task,
};

/// Runs tasks, coordinators and all upkeep for as long as it is polled. It returns only when the broker must stop, and says why.
pub async fn run(broker: Arc<Broker>) -> anyhow::Error {
    let mut jobs = JoinSet::new();
    jobs.spawn(task::supervise(broker.clone()));
    jobs.spawn(coordinator::supervise(broker.clone()));
    jobs.spawn(ids::follow(broker.clone()));
    jobs.spawn(retention::enforce(broker.clone()));
    jobs.spawn(archive::supervise(broker.clone()));
    jobs.spawn(archive::sweep(broker.clone()));
    jobs.spawn(evidence::drain(broker.clone()));
    jobs.spawn(pledges::withdraw(broker.clone()));
    jobs.spawn(janitor::sweep(broker.clone()));
    jobs.spawn(cleaner::clean(broker.clone()));
    jobs.spawn(repair::rebuild(broker.clone()));
    jobs.spawn(scrubber::patrol(broker.clone()));
    jobs.spawn(scrubber::investigate(broker.clone()));
    jobs.spawn(scrubber::revisit(broker.clone()));
    jobs.spawn(steward::settle_moves(broker.clone()));
    jobs.spawn(security::record_refusals(broker.clone()));
    warden::watch(&broker).await
}

/// A running replica and its log, as they were at one moment.
pub struct Local {
    pub replica: Published,
    pub progress: Progress,
    pub extent: Extent,
}

impl Local {
    pub fn of(broker: &Broker, group: GroupId) -> Option<Self> {
        let (replica, extent) = (broker.directory().replica(group)?, broker.reader.extent(group)?);
        let progress = replica.progress().ok().filter(|_| extent.generation == replica.generation)?;
        Some(Self { replica, progress, extent })
    }
}
