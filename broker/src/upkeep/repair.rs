//! Gets a snapshot for each of this broker's replicas that is new, damaged or too far behind.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use cauce_proto::{Error, Result, internal::BorrowRequest, v1::DiskState};
use cauce_replication::{GroupId, Position};
use tokio::{
    sync::Semaphore,
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};

use super::{Borrower, Order};
use crate::{
    broker::Broker,
    catalog::{METADATA_GROUP, Role},
    health::Survey,
    node::{Cause, Need},
    pools::blocking,
};

const TRANSFERS_MAX: usize = 4;
const BACKOFF_MIN: Duration = Duration::from_millis(100);
const BACKOFF_MAX: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_secs(1);

struct Workshop {
    broker: Arc<Broker>,
    borrower: Borrower,
    turns: Semaphore,
}

pub async fn rebuild(broker: Arc<Broker>) {
    let borrower = Borrower::new(broker.platform.clone(), broker.reader.clone(), broker.database.clone());
    let workshop = Arc::new(Workshop { broker: broker.clone(), borrower, turns: Semaphore::new(TRANSFERS_MAX) });
    let (mut needs, mut jobs) = (broker.directory().needs.subscribe(), JoinSet::new());
    let (mut started, mut may_have_set_aside) = (BTreeMap::<GroupId, AbortHandle>::new(), true);
    loop {
        while jobs.try_join_next().is_some() {}
        started.retain(|_, job| !job.is_finished());
        let groups: Vec<_> = needs.borrow_and_update().keys().copied().collect();
        for &group in &groups {
            started.entry(group).or_insert_with(|| jobs.spawn(workshop.clone().persist(group)));
        }
        if may_have_set_aside && groups.iter().all(|&group| needs_room_more(&broker, group)) {
            let platform = broker.platform.clone();
            may_have_set_aside = blocking(move || platform.folder().delete_set_aside()).await.is_err();
        }
        let _looked_at_anyway = timeout(INTERVAL, needs.changed()).await;
    }
}

/// Whether a replica is better served by the room that set-aside files take than by the chance that they hold its last copy.
fn needs_room_more(broker: &Broker, group: GroupId) -> bool {
    let has_others = broker.catalog().role(group).is_some_and(|role| role.placement().replicas.len() > 2);
    has_others && broker.directory().fullest([broker.id]).0 >= DiskState::Full
}

impl Workshop {
    /// Tries each peer in turn, for as long as the need lasts.
    async fn persist(self: Arc<Self>, group: GroupId) {
        let mut backoff = BACKOFF_MIN;
        while let Some(need) = self.broker.directory().need(group) {
            let Some(role) = self.broker.catalog().role(group).cloned() else {
                sleep(BACKOFF_MIN).await;
                continue;
            };
            for lender in self.broker.peers_of(&role) {
                match self.attempt(&role, need, lender).await {
                    Ok(()) => return tracing::info!(lender, "copied {role}, whose replica here {}", need.cause),
                    Err(error) if error.is_retryable() => tracing::debug!(lender, %error, "cannot copy {role} yet"),
                    Err(error) => tracing::warn!(lender, %error, "cannot copy {role}"),
                }
            }
            sleep(backoff).await;
            backoff = (2 * backoff).min(BACKOFF_MAX);
        }
    }

    async fn attempt(&self, role: &Role, need: Need, lender: u32) -> Result<()> {
        let (broker, group) = (&self.broker, role.placement().group);
        // The metadata must not wait behind a large partition: while it is stale, so is all else.
        let _turn = if group == METADATA_GROUP { None } else { self.turns.acquire().await.ok() };
        // A Store's size is not known beforehand. A replacement gives back the room of what it replaces.
        let disk_limit = if need.cause == Cause::New { DiskState::Full } else { DiskState::Exhausted };
        let proceed = || {
            if broker.directory().need(group).is_none_or(|now| now.replica != need.replica) {
                Err(Error::unavailable("it is no longer needed"))
            } else if group != METADATA_GROUP && broker.directory().fullest([broker.id]).0 >= disk_limit {
                Err(Error::unavailable("the disk is full"))
            } else {
                Ok(())
            }
        };

        // If the others cannot commit without this replica, no snapshot would ever reach what it has stopped at.
        let may_stop = need.cause == Cause::Damaged
            && broker.directory().replica(group).is_some()
            && Survey::take(broker, &broker.catalog()).await.can_spare(role.placement(), broker.id);
        let Position { term, index } = broker.node.visit(move |node| node.position_wanted(group)).await?;
        let order = Order {
            request: BorrowRequest { group, replica: need.replica, term, index, ..Default::default() },
            is_partition: matches!(role, Role::Partition(..)),
            segment_bytes: role.segment_bytes(broker.platform.tuning.store_segment_bytes),
        };
        let (copy, site) = self.borrower.fetch(lender, order, proceed).await?;
        if !broker.node.visit(move |node| node.install(group, need.replica, copy, may_stop)).await? {
            self.borrower.discard(order, site).await;
            return Err(Error::unavailable("the replica got ahead of the snapshot"));
        }
        broker.repairs.fetch_add((need.cause == Cause::Damaged).into(), Ordering::Relaxed);
        Ok(())
    }
}
