//! Delivers a ledger's committed parcels: in order for each destination, and without one holding up another.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use cauce_proto::{
    Error, Result,
    internal::{BatchTags, Parcel, Writer, writer::Id},
};
use cauce_record::{Batch, limits::BATCH_BYTES_MAX};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{Delivery, Parcels, Place, due};
use crate::{broker::Broker, budget::Gauge};

/// A ledger whose outbox is this large takes no more input.
const OUTBOX_BYTES_MAX: usize = 8 << 20;
/// What a parcel costs beyond its batch.
const PARCEL_OVERHEAD_BYTES: usize = 256;
const RETRY_DELAY: Duration = Duration::from_millis(200);
/// Parcels that may linger leave at most this often, so that they share their destinations' syncs.
const LINGER_TIME: Duration = Duration::from_millis(50);

pub struct Courier {
    broker: Arc<Broker>,
    /// The name under which destinations count its records.
    writer: u64,
    /// The size of the outboxes of its group on this broker.
    group: Arc<Gauge>,
    /// A destination is here exactly while a delivery to it is under way, with the parcels that wait for the next.
    lanes: BTreeMap<Place, VecDeque<(u64, Parcel)>>,
    /// Each ends with its destination, its size, and what became of it.
    deliveries: JoinSet<Result<(Place, usize, Delivery)>>,
    /// They come after all that is in the lanes.
    lingering: Parcels,
    linger_until: Instant,
    /// Of the parcels drafted and not yet delivered.
    bytes: usize,
}

impl Courier {
    pub fn new(broker: Arc<Broker>, writer: u64, group: Arc<Gauge>) -> Self {
        let (lanes, deliveries, lingering) = Default::default();
        Self { broker, writer, group, lanes, deliveries, lingering, linger_until: Instant::now(), bytes: 0 }
    }

    pub(super) fn writer(&self) -> u64 {
        self.writer
    }

    /// A group whose outboxes are all empty always has room, so that a stuck one cannot hold up another.
    pub(super) fn has_room(&self) -> bool {
        self.bytes < OUTBOX_BYTES_MAX
            && (self.broker.outboxes.get() < self.broker.platform.tuning.budget.outboxes || self.group.get() == 0)
    }

    /// Counts parcels that will be dispatched once they commit.
    pub(super) fn expect(&mut self, parcels: &[(u64, Parcel)]) {
        self.resize(self.bytes + size(parcels));
    }

    /// A parcel that may not linger takes those that do along. None lingers while that would keep the ledger from its input.
    pub(super) fn dispatch(&mut self, parcels: Parcels, may_linger: bool) {
        let is_due = !parcels.is_empty() && (!may_linger || !self.has_room() || self.linger_until <= Instant::now());
        self.lingering.extend(parcels);
        if is_due {
            self.release();
        }
    }

    fn release(&mut self) {
        let mut idle = Vec::new();
        self.linger_until = Instant::now() + LINGER_TIME;
        for (serial, parcel) in self.lingering.drain(..) {
            let destination = (parcel.topic, parcel.partition);
            let lane = self.lanes.entry(destination).or_insert_with(|| {
                idle.push(destination);
                VecDeque::new()
            });
            lane.push_back((serial, parcel));
        }
        idle.into_iter().for_each(|destination| self.send_next(destination));
    }

    /// Waits for a delivery, or returns `None` at once if it has no parcel. Safe to interrupt.
    pub(super) async fn delivered(&mut self) -> Option<Result<Delivery>> {
        let ended = loop {
            tokio::select! {
                biased;
                Some(()) = due((!self.lingering.is_empty()).then_some(self.linger_until)) => self.release(),
                Some(ended) = self.deliveries.join_next() => break ended,
                else => return None,
            }
        };
        let ended = ended.unwrap_or_else(|stopped| Err(Error::unavailable(stopped)));
        Some(ended.map(|(destination, bytes, delivery)| {
            self.resize(self.bytes - bytes);
            self.send_next(destination);
            delivery
        }))
    }

    fn resize(&mut self, bytes: usize) {
        for gauge in [&self.broker.outboxes, &self.group] {
            gauge.replace(self.bytes, bytes);
        }
        self.bytes = bytes;
    }

    /// All that has piled up goes together, and so shares a sync at the destination.
    fn send_next(&mut self, destination: Place) {
        let lane = self.lanes.get_mut(&destination).expect("a lane lasts until its deliveries are done");
        let (mut parcels, mut bytes) = (Vec::new(), 0);
        while let Some(parcel) = lane.pop_front_if(|_| bytes < BATCH_BYTES_MAX) {
            bytes += parcel.1.batch.len();
            parcels.push(parcel);
        }
        if parcels.is_empty() {
            self.lanes.remove(&destination);
        } else {
            let (broker, writer) = (self.broker.clone(), self.writer);
            self.deliveries.spawn(async move {
                Ok((destination, size(&parcels), deliver(&broker, writer, destination, &parcels).await?))
            });
        }
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.resize(0);
    }
}

fn size(parcels: &[(u64, Parcel)]) -> usize {
    parcels.iter().map(|(_, parcel)| parcel.batch.len() + PARCEL_OVERHEAD_BYTES).sum()
}

/// Tries until the destination has the parcels. It drops those that it has already, by their sequence numbers.
async fn deliver(
    broker: &Broker,
    writer: u64,
    (topic, partition): Place,
    parcels: &[(u64, Parcel)],
) -> Result<Delivery> {
    let (mut batches, serials) = (Vec::new(), parcels.iter().map(|(serial, _)| *serial).collect());
    for (_, parcel) in parcels {
        let tags = BatchTags {
            writer: Some(Writer { id: Some(Id::Task(writer)) }),
            sequence: parcel.sequence,
            pledge: parcel.pledge,
            ..Default::default()
        };
        let batch = (!parcel.batch.is_empty()).then(|| Batch::parse(parcel.batch.clone()));
        batches.push((tags, batch.transpose().map_err(Error::internal)?));
    }
    loop {
        // A writer's catalog is never older than its parcels, so a topic that is missing has been deleted.
        let catalog = broker.catalog();
        let Some(placement) = catalog.topics.get(&topic).and_then(|topic| topic.partitions.get(partition as usize))
        else {
            return Ok(Delivery {
                serials,
                dropped: batches.iter().flat_map(|(_, batch)| batch).map(|batch| u64::from(batch.offset_count())).sum(),
            });
        };
        match broker.append(placement.group, &batches).await {
            Ok(_) => return Ok(Delivery { serials, dropped: 0 }),
            Err(error) => tracing::warn!(writer, %error, "outputs are waiting for their topic"),
        }
        sleep(RETRY_DELAY).await;
    }
}
