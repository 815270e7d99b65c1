//! Pins a snapshot of every group, such that together they are consistent.

use std::{sync::Arc, time::Duration};

use cauce_proto::{
    Error, Result,
    internal::{BorrowRequest, Deed, Embargo, Loan, order::Kind},
    v1::TakeBackupRequest,
};
use cauce_replication::{BrokerId, GroupId};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{sleep, timeout},
};

use crate::{
    broker::Broker,
    catalog::{Catalog, METADATA_GROUP, Role},
    ledger::EMBARGO_TIME_MAX,
    ops::{Address, addresses},
    route::Call,
};

const CALLS_AT_ONCE_MAX: usize = 256;
/// All ledgers hold their outputs back until the slowest has answered.
const ANSWER_TIME_MAX: Duration = Duration::from_secs(3);
const ATTEMPTS_MAX: u64 = 4;
/// No replica has an id from here on.
const BORROWER_MIN: u64 = 1 << 63;

/// Its loans lapse unless its frames are taken soon.
pub struct Cut {
    pub(super) time: i64,
    pub(super) catalog: Arc<Catalog>,
    /// The metadata, the other Stores, and then the partitions.
    pub(super) parts: Vec<Part>,
    pub(super) skip_archived: bool,
    pub(super) _turn: OwnedSemaphorePermit,
}

pub(super) struct Part {
    pub group: GroupId,
    pub lender: BrokerId,
    pub loan: Loan,
}

impl Broker {
    pub async fn take_backup(
        &self,
        deed: &Deed,
        TakeBackupRequest { skip_archived }: TakeBackupRequest,
    ) -> Result<Cut> {
        let _turn =
            self.backups.clone().try_acquire_owned().map_err(|_| Error::unavailable("a backup is under way"))?;
        self.announce(deed).await?;
        let (borrower, mut attempts) = (fastrand::u64(BORROWER_MIN..), 1);
        loop {
            let catalog = self.catalog_confirmed().await?;
            // A group that is down must not be found while the others wait.
            let with_data = catalog.roles().filter(|role| matches!(role, Role::Partition(..) | Role::Task(..)));
            self.inspect(&Vec::from_iter(with_data.map(|role| role.placement().clone()))).await?;
            match self.cut_once(&catalog, borrower).await {
                Ok(parts) => return Ok(Cut { time: self.platform.clock.now(), catalog, parts, skip_archived, _turn }),
                Err(error) if attempts == ATTEMPTS_MAX => {
                    return Err(Error::unavailable(format_args!("no consistent cut could be made: {error}")));
                }
                Err(_) => sleep(Duration::from_millis(fastrand::u64(..500 * attempts))).await,
            }
            attempts += 1;
        }
    }

    async fn cut_once(&self, catalog: &Catalog, borrower: u64) -> Result<Vec<Part>> {
        let ledgers = catalog.all_groups().map(|group| addresses(catalog, group)).collect::<Result<Vec<_>>>()?.concat();
        let mut parts = vec![self.pin(METADATA_GROUP, borrower).await?];
        let tickets = self.embargo(ledgers.iter().map(|&ledger| (ledger, 0)).collect()).await;
        let pinned = async {
            tickets.iter().try_for_each(|ticket| ticket.clone().map(drop))?;
            for partitions in [false, true] {
                let roles = catalog.roles().filter(|role| matches!(role, Role::Partition(..)) == partitions);
                let groups =
                    Vec::from_iter(roles.map(|role| role.placement().group).filter(|&it| it != METADATA_GROUP));
                let pins = stream::iter(groups).map(|group| self.pin(group, borrower)).buffered(CALLS_AT_ONCE_MAX);
                parts.extend(pins.try_collect::<Vec<_>>().await?);
            }
            Ok(())
        };
        let pinned =
            timeout(EMBARGO_TIME_MAX, pinned).await.unwrap_or_else(|_| Err(Error::unavailable("it took too long")));
        let begun = ledgers.into_iter().zip(tickets).filter_map(|(ledger, ticket)| Some((ledger, ticket.ok()?)));
        let lifted = self.embargo(begun.collect()).await;
        lifted.into_iter().fold(pinned, |so_far, lifted| so_far.and(lifted.map(drop)))?;

        // A task must not have acted on a revision that the copy of the metadata lacks.
        let after = self.catalog_confirmed().await?;
        let is_same =
            (&after.topics, &after.functions, &after.groups) == (&catalog.topics, &catalog.functions, &catalog.groups);
        match is_same && after.cluster.id_next == catalog.cluster.id_next {
            true => Ok(parts),
            false => Err(Error::unavailable("topics, functions or groups were changed meanwhile")),
        }
    }

    /// Begins or lifts one at each ledger, and returns the tickets.
    async fn embargo(&self, orders: Vec<(Address, u64)>) -> Vec<Result<u64>> {
        let order = |(ledger, ticket)| async move {
            let answer = timeout(ANSWER_TIME_MAX, self.order(ledger, 0, Kind::Embargo(Embargo { ticket }))).await;
            Ok(answer.map_err(|_| Error::unavailable("a task or group does not answer"))??.ticket)
        };
        stream::iter(orders).map(order).buffered(CALLS_AT_ONCE_MAX).collect().await
    }

    async fn pin(&self, group: GroupId, borrower: u64) -> Result<Part> {
        let request =
            BorrowRequest { group, replica: borrower, bytes_max: u64::MAX, is_backup: true, ..Default::default() };
        let borrow = |lender| async move { Ok(Part { group, lender, loan: self.ask(lender, request).await? }) };
        self.route(group, Call::Read, borrow).await
    }
}
