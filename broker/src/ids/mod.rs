//! Keeps out records whose ids a partition has taken before.
//!
//! The log is the truth: an entry's tags hold the hashes of its records' ids. Each replica follows its own log into an
//! [`Index`] in RocksDB, so memory does not grow with the ids, and a new leader has little to catch up on. The leader looks
//! there before it proposes a batch, and lets only one batch with any given id be on its way at a time.

mod index;
mod tags;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use cauce_proto::{Error, Result, internal::BatchTags, v1::Duplicate};
use cauce_record::{Batch, BatchBuilder};
use cauce_replication::GroupId;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use index::Index;
use tags::IdHash;
pub use tags::push_id;

use crate::{
    broker::{Broker, PATIENCE},
    catalog::Role,
    node::Published,
    pools::{blocking, staggered},
    records,
    store::Generation,
};

const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);
/// After each partition it rests for a few times as long as that took, up to this, so that live work never queues behind a run of them.
const REST_MAX: Duration = Duration::from_millis(10);
/// An index that has nothing to take in is still looked at once in so many intervals, for ids that have passed their window.
const PRUNE_INTERVALS: u64 = 60;
/// More ids than this are looked up on the blocking pool, even if memory has the answer.
const GLANCED_MAX: usize = 8;

/// Of the partitions here that have been sent any ids.
#[derive(Default)]
pub struct Ids(Mutex<BTreeMap<Generation, Arc<Gate>>>);

struct Gate {
    index: Arc<tokio::sync::Mutex<Index>>,
    /// Those of the batches that are on their way.
    claimed: Mutex<BTreeSet<IdHash>>,
    released: Notify,
}

/// Must last until its batch has been applied or refused, or the leadership has ended.
pub struct Claim {
    gate: Arc<Gate>,
    hashes: BTreeSet<IdHash>,
}

/// A batch without the records whose ids have been seen.
pub struct Screened {
    pub tags: BatchTags,
    /// Absent if none is left.
    pub batch: Option<Batch>,
    /// It may be proposed only in this one.
    pub term: u64,
    pub claim: Claim,
    pub originals: Originals,
}

/// For each record that was left out, by its number: the one that it repeats.
#[derive(Default)]
pub struct Originals(BTreeMap<u32, Original>);

#[derive(Clone, Copy)]
enum Original {
    Stored { offset: u64 },
    Earlier { number: u32 },
}

/// Keeps each local index close behind its log, for as long as it is polled.
pub async fn follow(broker: Arc<Broker>) {
    for interval in 0.. {
        sleep(staggered(FOLLOW_INTERVAL)).await;
        let is_gone = |generation: &Generation, _: &mut _| {
            broker.directory().replica(generation.group).is_none_or(|replica| replica.generation != generation.number)
        };
        broker.ids.0.lock().extract_if(.., is_gone).for_each(|(generation, _)| broker.database.retire(generation));
        let catalog = broker.catalog();
        let groups = catalog.topics.values().flat_map(|topic| &topic.partitions).map(|placement| placement.group);
        for group in groups.filter(|&group| broker.directory().has_bounds(group, |bounds| bounds.ids_last > 0)) {
            let Some(replica) = broker.directory().replica(group) else { continue };
            let ids_last @ 1.. = replica.progress().map_or(0, |progress| progress.bounds.ids_last) else { continue };
            let gate = broker.gate(group, &replica);
            if interval % PRUNE_INTERVALS == group % PRUNE_INTERVALS || gate.index.lock().await.written() < ids_last {
                let began = Instant::now();
                // Damage is for the scrubber, and must hold up no other partition.
                let _tried_again = broker.catch_up(&gate, group, &replica, |index, _| index.save()).await;
                sleep(REST_MAX.min(8 * began.elapsed())).await;
            }
        }
    }
}

impl Broker {
    /// For a partition that this broker leads.
    pub async fn screen(&self, group: GroupId, mut tags: BatchTags, batch: &Batch) -> Result<Screened> {
        let replica = self.directory().replica(group).ok_or(Error::not_leader(None))?;
        let term = || {
            let leadership = *replica.leadership.borrow();
            leadership.term.ok_or(Error::not_leader(leadership.leader))
        };
        let (gate, ids) = (term().map(|_| self.gate(group, &replica))?, Vec::from_iter(tags::read(&tags.ids)));
        let busy = |_| Error::unavailable("another record with the same id is still being stored");
        let claim =
            timeout(PATIENCE, gate.clone().claim(ids.iter().map(|(_, hash)| *hash).collect())).await.map_err(busy)?;
        // From here on, whatever else has one of these ids has been applied, or never will be.
        let term = term()?;
        let are_distinct = claim.hashes.len() == ids.len();
        let originals = if are_distinct && ids.len() <= GLANCED_MAX && self.are_plainly_new(&claim, group, &replica)? {
            Originals::default()
        } else {
            self.catch_up(&gate, group, &replica, move |index, since| Originals::find(index, &ids, since)).await?
        };
        if originals.0.is_empty() {
            return Ok(Screened { tags, batch: Some(batch.clone()), term, claim, originals });
        }
        let (left_out, batch) = (Vec::from_iter(originals.0.keys().copied()), batch.clone());
        let renumber = |(number, hash): (u32, IdHash)| {
            left_out.binary_search(&number).err().map(|before| (number - before as u32, hash))
        };
        (tags.ids, tags.duplicates) = (tags::write(tags::read(&tags.ids).filter_map(renumber)), left_out.len() as u32);
        let batch = self.decoding(move || without(&batch, &left_out)).await?;
        Ok(Screened { tags, batch, term, claim, originals })
    }

    fn gate(&self, group: GroupId, replica: &Published) -> Arc<Gate> {
        let generation = Generation { group, number: replica.generation };
        let new = || {
            let index = Arc::new(Index::new(self.database.clone(), generation).into());
            Arc::new(Gate { index, claimed: Mutex::default(), released: Notify::new() })
        };
        self.ids.0.lock().entry(generation).or_insert_with(new).clone()
    }

    /// Whether memory alone shows that no applied entry has any of these ids. That spares most small batches two changes of thread.
    fn are_plainly_new(&self, Claim { gate, hashes }: &Claim, group: GroupId, replica: &Published) -> Result<bool> {
        let Ok(mut index) = gate.index.try_lock() else { return Ok(false) };
        if !index.prepare_lightly(self.platform.clock.now(), self.id_window_ms(group)?) {
            return Ok(false);
        }
        let (progress, discarded) = (replica.progress()?, self.reader.extent(group).unwrap_or_default().discarded);
        while let Some(seek) = index.next_read(progress, discarded) {
            let Some(entries) = replica.recent.read(seek, progress.applied + 1, usize::MAX) else { return Ok(false) };
            index.add_in_memory(&entries, progress.applied)?;
        }
        Ok(hashes.iter().all(|hash| index.rules_out(hash)))
    }

    fn id_window_ms(&self, group: GroupId) -> Result<i64> {
        match self.catalog().role(group) {
            Some(Role::Partition(topic, _)) => Ok(topic.id_window_ms),
            _ => Err(Error::not_leader(None)),
        }
    }

    /// Has `consult` use the index once that has all that has been applied, and tells it when the topic's window began. Unless the index
    /// is far behind, this is one trip to the blocking pool.
    async fn catch_up<T: Send + 'static>(
        &self,
        gate: &Gate,
        group: GroupId,
        replica: &Published,
        consult: impl Fn(&mut Index, i64) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (window_ms, progress, now) = (self.id_window_ms(group)?, replica.progress()?, self.platform.clock.now());
        let (reader, read, chunk_bytes) =
            (self.reader.clone(), self.entry_reader(group, replica), self.platform.tuning.chunk_bytes);
        let (recent, index_end) = (replica.recent.clone(), progress.applied + 1);
        let read = move |seek| {
            recent.read(seek, index_end, chunk_bytes).map_or_else(|| read(seek, index_end, chunk_bytes), Ok)
        };
        let mut index = gate.index.clone().lock_owned().await;
        let mut step = move || {
            let next_read =
                |index: &mut Index| index.next_read(progress, reader.extent(group).unwrap_or_default().discarded);
            index.prepare(now, window_ms)?;
            if let Some(seek) = next_read(&mut index) {
                index.add(&read(seek)?, progress.applied)?;
            }
            next_read(&mut index).is_none().then(|| consult(&mut index, now.saturating_sub(window_ms))).transpose()
        };
        loop {
            match blocking(move || step().map(|found| (found, step))).await? {
                (Some(found), _) => return Ok(found),
                (None, again) => step = again,
            }
        }
    }
}

impl Gate {
    async fn claim(self: Arc<Self>, hashes: BTreeSet<IdHash>) -> Claim {
        loop {
            let released = self.released.notified();
            if self.try_claim(&hashes) {
                return Claim { gate: self.clone(), hashes };
            }
            released.await;
        }
    }

    fn try_claim(&self, hashes: &BTreeSet<IdHash>) -> bool {
        let mut claimed = self.claimed.lock();
        claimed.is_disjoint(hashes).then(|| claimed.extend(hashes)).is_some()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut claimed = self.gate.claimed.lock();
        self.hashes.iter().for_each(|hash| _ = claimed.remove(hash));
        self.gate.released.notify_waiters();
    }
}

impl Originals {
    /// Blocks.
    fn find(index: &Index, ids: &[(u32, IdHash)], since: i64) -> Result<Self> {
        let (mut firsts, mut originals) = (BTreeMap::new(), BTreeMap::new());
        for &(number, hash) in ids {
            let original = match *firsts.entry(hash).or_insert(number) {
                first if first < number => Some(Original::Earlier { number: first }),
                _ => index.find(&hash, since)?.map(|offset| Original::Stored { offset }),
            };
            originals.extend(original.map(|original| (number, original)));
        }
        Ok(Self(originals))
    }

    /// Given the offset at which the batch is stored.
    pub fn duplicates(&self, base: u64) -> Vec<Duplicate> {
        let mut duplicates = Vec::new();
        for (&number, &original) in &self.0 {
            let offset = match original {
                // The batch has been sent again, and this record is its own original.
                Original::Stored { offset } if offset >= base => continue,
                Original::Stored { offset } => offset,
                Original::Earlier { number } => Duplicate::locate(&duplicates, base, number).0,
            };
            duplicates.push(Duplicate { number, offset });
        }
        duplicates
    }
}

/// Blocks.
fn without(batch: &Batch, left_out: &[u32]) -> Result<Option<Batch>> {
    let mut kept = BatchBuilder::default();
    for (number, record) in (0..).zip(records::of_batch(batch.bytes().clone())?) {
        if left_out.binary_search(&number).is_err() {
            kept.push(&record?.1);
        }
    }
    let kept = (kept.count() > 0).then(|| kept.finish(batch.compression()));
    kept.iter().try_for_each(Batch::check_size).map_err(Error::invalid)?;
    Ok(kept)
}
