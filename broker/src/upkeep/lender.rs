//! Lends snapshots and entries to peers that are filling or mending a replica, or making a backup.
//!
//! The borrower pulls each chunk, so it sets the pace, and the lender holds no more than one chunk for it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cauce_proto::{
    Error, Reason, Result,
    internal::{BorrowRequest, Chunk, ChunkRequest, EntriesRequest, Loan, Write},
};
use cauce_replication::{GroupId, Position, ReplicaId, Snapshot};
use cauce_storage::{Extent, Seek};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::Instant;

use super::Local;
use crate::{
    broker::Broker,
    node::{Capture, Cause, Published},
    peer,
    pools::blocking,
    store::Image,
};

/// A loan lapses when no chunk has been asked for in this long.
const SILENCE_MAX: Duration = Duration::from_secs(30);
/// After the last chunk, the borrower has this long to start its replica and ask for the entries that follow.
const GRACE: Duration = Duration::from_secs(3);

/// While a log is lent, it is neither trimmed nor compacted.
#[derive(Default)]
pub struct Loans {
    gate: tokio::sync::Mutex<()>,
    /// One at most for each replica of each group, and one for each backup.
    open: Mutex<BTreeMap<u64, Lent>>,
}

/// No loan begins while this is held.
pub struct Gate<'a> {
    loans: &'a Loans,
    _guard: tokio::sync::MutexGuard<'a, ()>,
}

#[derive(Clone)]
struct Lent {
    group: GroupId,
    borrower: ReplicaId,
    replica: Published,
    index_end: u64,
    /// Absent for a partition.
    image: Option<Arc<Image>>,
    lapses: Instant,
}

impl Loans {
    pub async fn gate(&self) -> Gate<'_> {
        let _guard = self.gate.lock().await;
        self.open.lock().retain(|_, lent| lent.lapses > Instant::now());
        Gate { loans: self, _guard }
    }

    fn renew(&self, id: u64, time: Duration) -> Result<Lent> {
        let mut open = self.open.lock();
        let lent = open.get_mut(&id).ok_or_else(|| Error::unavailable("the loan has lapsed"))?;
        lent.lapses = Instant::now() + time;
        Ok(lent.clone())
    }
}

impl Gate<'_> {
    pub fn is_lent(&self, group: GroupId) -> bool {
        self.loans.open.lock().values().any(|lent| lent.group == group)
    }

    pub fn revoke(&self, group: GroupId) {
        self.loans.open.lock().retain(|_, lent| lent.group != group);
    }
}

impl Broker {
    pub async fn lend(&self, request: BorrowRequest) -> Result<Loan> {
        let BorrowRequest { group, replica: borrower, term, index, bytes_max, is_backup } = request;
        if is_backup {
            self.directory().sound_replica(group)?;
            self.node.confirm(group).await?;
        }
        let is_partition = self.directory().replica(group).is_some_and(|replica| replica.store.is_none());
        let bytes = self.reader.extent(group).filter(|_| is_partition).unwrap_or_default().bytes;
        if bytes > bytes_max {
            return Err(Error::new(
                Reason::DiskFull,
                format_args!("it has {bytes} bytes, and there is room for {bytes_max}"),
            ));
        }
        let unfit = || Error::unavailable("this broker has no such snapshot");
        if self.directory().need(group).is_some_and(|need| need.cause == Cause::Damaged) {
            return Err(unfit());
        }
        // A replica must find itself among the members, or it could neither follow nor be removed.
        let suits = move |snapshot: &Snapshot| {
            (is_backup || snapshot.membership.has(borrower)) && snapshot.position() >= Position { term, index }
        };
        let gate = self.loans.gate().await;
        let (snapshot, capture, generation) =
            self.node.visit(move |node| node.capture(group, suits)).await?.ok_or_else(unfit)?;
        let local = Local::of(self, group).filter(|local| local.extent.generation == generation).ok_or_else(unfit)?;
        let (id, index_end, lapses) = (fastrand::u64(..), snapshot.index + 1, Instant::now() + SILENCE_MAX);
        let mut lent = Lent { group, borrower, replica: local.replica, index_end, image: None, lapses };
        self.loans.open.lock().retain(|_, other| (other.group, other.borrower) != (group, borrower));
        self.loans.open.lock().insert(id, lent.clone());
        drop(gate);

        let partition = match capture {
            Capture::Partition(partition) => Some(partition.state()),
            Capture::Store(image) => {
                lent.image = Some(image.await.map_err(|_| unfit())?.into());
                self.loans.open.lock().entry(id).and_modify(|open| *open = lent);
                None
            }
        };
        let Extent { discarded, offset_first: offset, .. } = local.extent;
        Ok(Loan { id, snapshot: snapshot.encode_to_vec().into(), partition, discarded, bytes, offset })
    }

    pub async fn lend_chunk(&self, ChunkRequest { loan, index, key, is_renewal }: ChunkRequest) -> Result<Chunk> {
        let Lent { group, replica, index_end, image, .. } = self.loans.renew(loan, SILENCE_MAX)?;
        if is_renewal {
            return Ok(Chunk::default());
        }
        let chunk = match image {
            Some(image) => {
                let (database, bytes_max) = (self.database.clone(), self.platform.tuning.chunk_bytes);
                let pairs = blocking(move || database.export(&image, &key, bytes_max).map_err(Error::internal)).await?;
                let pairs = pairs.into_iter().map(|(key, value)| Write { key, value: Some(value) });
                Chunk { pairs: pairs.collect(), entries: Vec::new() }
            }
            None => self.read_chunk(group, &replica, index, index_end).await?,
        };
        // Only now, since a loan that ended during the read no longer kept the log as it was.
        self.loans.renew(loan, if chunk == Chunk::default() { GRACE } else { SILENCE_MAX })?;
        Ok(chunk)
    }

    pub async fn lend_entries(&self, EntriesRequest { group, index }: EntriesRequest) -> Result<Chunk> {
        let absent = || Error::unavailable("this broker does not have that entry yet");
        let Local { replica, progress, .. } =
            Local::of(self, group).filter(|local| index <= local.progress.applied).ok_or_else(absent)?;
        let chunk = self.read_chunk(group, &replica, index, progress.applied + 1).await;
        match self.reader.extent(group).is_some_and(|extent| index > extent.floor) {
            true => chunk,
            false => Err(Error::new(Reason::OffsetOutOfRange, "that entry may have been compacted or discarded")),
        }
    }

    async fn read_chunk(&self, group: GroupId, replica: &Published, index: u64, index_end: u64) -> Result<Chunk> {
        let entries =
            self.read_entries(group, replica, Seek::Index(index), index_end, self.platform.tuning.chunk_bytes).await?;
        Ok(Chunk { entries: entries.into_iter().map(peer::to_wire).collect(), pairs: Vec::new() })
    }
}
