//! Copies a peer's snapshot to this broker's disk, beside whatever the replica has now.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    internal::{BorrowRequest, Chunk, ChunkRequest, Loan, PartitionState},
};
use cauce_replication::{BrokerId, Snapshot};
use cauce_storage::{Checkpoint, LogDraft, LogState, Reader};
use prost::Message;

use super::throttle::Throttle;
use crate::{
    catalog::{Catalog, METADATA_GROUP},
    node::{Copy, Machine},
    partition::Partition,
    peer,
    platform::Platform,
    pools::blocking,
    reserve,
    store::{Database, Generation, Store, key_after},
};

pub struct Borrower {
    platform: Arc<Platform>,
    reader: Reader,
    database: Arc<Database>,
    throttle: Throttle,
    /// The disk that the copies under way will take.
    promised: AtomicU64,
}

/// Which snapshot to fetch.
#[derive(Clone, Copy)]
pub struct Order {
    /// The borrower fills in how much room there is.
    pub request: BorrowRequest,
    pub is_partition: bool,
    pub segment_bytes: u64,
}

/// The place of a copy on this broker's disk.
#[derive(Clone, Copy)]
pub struct Site(Generation);

impl Borrower {
    pub fn new(platform: Arc<Platform>, reader: Reader, database: Arc<Database>) -> Self {
        Self { throttle: Throttle::new(platform.tuning.transfer_rate), promised: 0.into(), platform, reader, database }
    }

    /// The copy is durable on return. It stops if `proceed` fails between two chunks.
    pub async fn fetch(
        &self,
        lender: BrokerId,
        order: Order,
        proceed: impl Fn() -> Result<()>,
    ) -> Result<(Copy, Site)> {
        proceed()?;
        // A copy that cannot be finished would only make producers fail, again and again.
        let platform = self.platform.clone();
        let (spare, _) = blocking(move || Ok::<_, Error>(reserve::spare(&platform))).await?;
        let room = || spare.saturating_sub(self.promised.load(Ordering::Relaxed));
        let loan =
            peer::ask(&*self.platform.network, lender, BorrowRequest { bytes_max: room(), ..order.request }).await?;
        let bytes = loan.bytes;
        if bytes > room() {
            return Err(Error::unavailable("another copy has taken the room"));
        }
        self.promised.fetch_add(bytes, Ordering::Relaxed);

        let site = Site(Generation { group: order.request.group, number: fastrand::u64(1..) });
        let fetched = Transfer { borrower: self, lender, order, loan, generation: site.0, proceed }.run().await;
        self.promised.fetch_sub(bytes, Ordering::Relaxed);
        if fetched.is_err() {
            self.discard(order, site).await;
        }
        Ok((fetched?, site))
    }

    /// Deletes a copy that was not put in use.
    pub async fn discard(&self, order: Order, Site(generation): Site) {
        if !order.is_partition {
            self.database.retire(generation);
        }
        let reader = self.reader.clone();
        let remove = move || reader.discard_draft(generation.group, generation.number).map_err(Error::internal);
        let _retried_at_next_start = blocking(remove).await;
    }
}

struct Transfer<'a, F> {
    borrower: &'a Borrower,
    lender: BrokerId,
    order: Order,
    loan: Loan,
    generation: Generation,
    proceed: F,
}

impl<F: Fn() -> Result<()>> Transfer<'_, F> {
    async fn run(self) -> Result<Copy> {
        let is_sound = |snapshot: &Snapshot| {
            snapshot.membership.has(self.order.request.replica)
                && self.loan.partition.is_some() == self.order.is_partition
                && self.loan.discarded <= snapshot.floor
        };
        let snapshot = Snapshot::parse(&self.loan.snapshot).filter(is_sound).ok_or_else(|| unsound("snapshot"))?;
        // A Store's keys stand for all its entries.
        let discarded = if self.order.is_partition { self.loan.discarded } else { snapshot.index };
        let (reader, Generation { group, number }) = (self.borrower.reader.clone(), self.generation);
        let (offset, segment_bytes) = (self.loan.offset, self.order.segment_bytes);
        let mut draft =
            blocking(move || reader.draft(group, number, discarded, offset, segment_bytes).map_err(Error::internal))
                .await?;

        let mut log = LogState::default();
        let (machine, catalog) = match self.loan.partition.clone() {
            Some(state) => {
                draft = self.copy_entries(draft, &snapshot).await?;
                log.checkpoint =
                    Checkpoint { index: snapshot.index, state: PartitionState::encode_to_vec(&state).into() };
                (Machine::partition(Partition::from_state(state)), None)
            }
            None => self.copy_keys(snapshot.index).await?,
        };
        let (index, settings) = (snapshot.index, &mut log.settings);
        blocking(move || draft.finish(index).map_err(Error::internal)).await?;
        settings.offset_sealed = self.loan.partition.as_ref().map_or(0, |state| state.end);
        (settings.generation, settings.discarded, settings.segment_bytes) = (number, discarded, segment_bytes);
        Ok(Copy { snapshot, log, machine, catalog })
    }

    async fn copy_entries(&self, mut draft: LogDraft, snapshot: &Snapshot) -> Result<LogDraft> {
        // Entries may be missing at or below the floor, and nowhere else.
        let may_skip_to = |index_next, index| index == index_next || (index_next..=snapshot.floor + 1).contains(&index);
        loop {
            let mut index_next = draft.index_next();
            let chunk = self.chunk(index_next, Bytes::new()).await?;
            let entries = chunk.entries.into_iter().map(peer::from_wire).collect::<Result<Vec<_>>>()?;
            if entries.is_empty() {
                return may_skip_to(index_next, snapshot.index + 1).then_some(draft).ok_or_else(|| unsound("log"));
            }
            for entry in &entries {
                if !may_skip_to(index_next, entry.index) || entry.index > snapshot.index {
                    return Err(unsound("log"));
                }
                index_next = entry.index + 1;
            }
            let write = move || entries.into_iter().try_for_each(|entry| draft.push(entry)).map(|()| draft);
            draft = blocking(move || write().map_err(Error::internal)).await?;
        }
    }

    async fn copy_keys(&self, index: u64) -> Result<(Machine, Option<Catalog>)> {
        let (generation, mut from) = (self.generation, Bytes::new());
        loop {
            let (chunk, database) = (self.chunk(0, from).await?, self.borrower.database.clone());
            let Some(last) = chunk.pairs.last() else { break };
            from = key_after(&last.key).into();
            let pairs: Vec<_> =
                chunk.pairs.into_iter().map(|pair| (pair.key, pair.value.unwrap_or_default())).collect();
            blocking(move || database.import(generation, &pairs).map_err(Error::internal)).await?;
        }
        let database = self.borrower.database.clone();
        let open = move || {
            database.flush()?;
            let store = Store::open(database, generation)?;
            anyhow::ensure!(store.applied() == index, unsound("state"));
            let catalog = (generation.group == METADATA_GROUP).then(|| Catalog::load(&store)).transpose()?;
            Ok((Machine::Store(store.into()), catalog))
        };
        blocking(move || open().map_err(Error::internal)).await
    }

    async fn chunk(&self, index: u64, key: Bytes) -> Result<Chunk> {
        (self.proceed)()?;
        let request = ChunkRequest { loan: self.loan.id, index, key, is_renewal: false };
        let chunk = peer::ask(&*self.borrower.platform.network, self.lender, request).await?;
        self.borrower.throttle.pay(chunk.encoded_len() as u64).await;
        Ok(chunk)
    }
}

fn unsound(what: &str) -> Error {
    Error::internal(format_args!("the peer's {what} is not what it lent"))
}
