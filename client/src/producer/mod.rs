//! Writes records to one topic: in batches, several at a time, and once each however often they must be sent.

mod lane;
mod sender;

use std::{
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use cauce_record::{
    limits::{ID_BYTES_MAX, RECORD_BYTES_MAX},
    partitioner::{Murmur2, Partitioner, Sticky, partition_for_key},
};
use futures_util::FutureExt;
use lane::{Lane, Outcome};
use parking_lot::Mutex;
use sender::Sender;
use tokio::sync::Semaphore;

use crate::{
    Client, Compression, Error, Payloads, Reason, Record, Result,
    admin::no_partition,
    v1::{Duplicate, Partition, Topic},
};

/// What a record takes in a batch, at most, beyond its key, value and headers.
const RECORD_OVERHEAD_BYTES: usize = 32;
/// The default buffer has this much for each partition, within these bounds. Less would keep a wide topic's batches small.
const BUFFER_BYTES_EACH: usize = 64 << 10;
const BUFFER_BYTES_MIN: usize = 32 << 20;
const BUFFER_BYTES_MAX: usize = 128 << 20;
/// Brokers remember a quiet producer for 15 minutes, so a batch is never sent again after longer than this.
const DELIVERY_TIMEOUT_MAX: Duration = Duration::from_secs(10 * 60);

pub struct ProducerOptions {
    partitioner: Box<dyn Partitioner>,
    compression: Compression,
    batch_bytes: usize,
    buffer_bytes: Option<usize>,
    delivery_timeout: Duration,
    payloads: Option<Payloads>,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self {
            partitioner: Box::new(Murmur2 { keyless: Sticky::starting_at(fastrand::u32(..)) }),
            compression: Compression::None,
            batch_bytes: 512 << 10,
            buffer_bytes: None,
            delivery_timeout: Duration::from_secs(120),
            payloads: None,
        }
    }
}

impl ProducerOptions {
    /// Default: [`Murmur2`]. A stateful function sees a key's records together only if they share a partition.
    pub fn partitioner(self, partitioner: impl Partitioner) -> Self {
        Self { partitioner: Box::new(partitioner), ..self }
    }

    /// Default: none. Brokers store batches as they come.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// The size, before compression, at which a batch takes no more records. Default: 512 KiB. At most 1 MiB.
    /// A batch is never held back to fill up: it grows only while earlier ones are on their way.
    pub fn batch_bytes(self, bytes: usize) -> Self {
        Self { batch_bytes: bytes.min(RECORD_BYTES_MAX), ..self }
    }

    /// How much may be unacknowledged before `send` waits. Default: 64 KiB for each partition, from 32 to 128 MiB. At most 1 GiB.
    pub fn buffer_bytes(self, bytes: usize) -> Self {
        Self { buffer_bytes: Some(bytes.clamp(1, 1 << 30)), ..self }
    }

    /// How long a batch is tried for while its partition takes none, through failovers and outages. Default: 2 minutes. At most 10.
    pub fn delivery_timeout(self, timeout: Duration) -> Self {
        Self { delivery_timeout: timeout.min(DELIVERY_TIMEOUT_MAX), ..self }
    }

    /// Where `send` puts a value that is too large for a record, before it queues a pointer to it. Default: such a record is refused.
    pub fn payloads(self, payloads: impl Into<Option<Payloads>>) -> Self {
        Self { payloads: payloads.into(), ..self }
    }
}

/// Each partition stores its records in the order in which they were sent. So that this order has no holes, a batch that
/// fails for good fails all later records of its partition too; make a new producer to go on.
///
/// Dropping it does not cancel what it has accepted, but ending the process does: [`flush`](Self::flush) first.
pub struct Producer {
    shared: Arc<Shared>,
    partitioner: Mutex<Box<dyn Partitioner>>,
    payloads: Option<Payloads>,
    /// A lane is opened by its first record.
    lanes: Vec<(Partition, OnceLock<Arc<Lane>>)>,
}

/// What all of a producer's senders go by.
struct Shared {
    client: Client,
    topic: Topic,
    compression: Compression,
    batch_bytes: usize,
    delivery_timeout: Duration,
    buffer: Arc<Semaphore>,
    buffer_bytes: usize,
}

/// Resolves when the record is on the disks of a majority of its replicas. Dropping it does not cancel the record.
pub struct Receipt {
    partition: u32,
    /// The record's number in its batch.
    number: u32,
    outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stored {
    pub partition: u32,
    pub offset: u64,
    /// Whether a record with its id was there already. The offset is then that one's.
    pub duplicate: bool,
}

impl Client {
    pub async fn producer(&self, topic: &str, options: ProducerOptions) -> Result<Producer> {
        let ProducerOptions { partitioner, compression, batch_bytes, buffer_bytes, delivery_timeout, payloads } =
            options;
        let (topic, partitions) = self.routes(topic, delivery_timeout).await?;
        let buffer_bytes =
            buffer_bytes.unwrap_or((partitions.len() * BUFFER_BYTES_EACH).clamp(BUFFER_BYTES_MIN, BUFFER_BYTES_MAX));
        let (client, buffer) = (self.clone(), Semaphore::new(buffer_bytes).into());
        Ok(Producer {
            shared: Arc::new(Shared {
                client,
                topic,
                compression,
                batch_bytes,
                delivery_timeout,
                buffer,
                buffer_bytes,
            }),
            partitioner: partitioner.into(),
            payloads,
            lanes: partitions.into_iter().map(|partition| (partition, OnceLock::new())).collect(),
        })
    }
}

impl Producer {
    pub fn topic(&self) -> &Topic {
        &self.shared.topic
    }

    /// Queues a record for the partition that the partitioner picks. It waits only while the buffer is full.
    /// An error here means that the record was not queued.
    pub async fn send(&self, record: Record) -> Result<Receipt> {
        let partition = self.partitioner.lock().partition(&record, self.lanes.len() as u32);
        self.send_to(partition, record).await
    }

    /// Like [`send`](Self::send), to this partition.
    pub async fn send_to(&self, partition: u32, record: Record) -> Result<Receipt> {
        self.queue(partition, None, record).await
    }

    /// Like [`send`](Self::send), unless the partition has taken a record with this id within the topic's window: from any
    /// producer, such as this program before it was restarted. A record without a key is placed by its id.
    pub async fn send_once(&self, id: impl Into<Bytes>, record: Record) -> Result<Receipt> {
        let (id, partitions) = (id.into(), self.lanes.len() as u32);
        let partition = match record.key {
            Some(_) => self.partitioner.lock().partition(&record, partitions),
            None => partition_for_key(&id, partitions),
        };
        self.send_once_to(partition, id, record).await
    }

    /// Like [`send_once`](Self::send_once), to this partition.
    pub async fn send_once_to(&self, partition: u32, id: impl Into<Bytes>, record: Record) -> Result<Receipt> {
        match id.into() {
            id if (1..=ID_BYTES_MAX).contains(&id.len()) => self.queue(partition, Some(id), record).await,
            id => Err(Error::invalid(format_args!("an id has 1 to {ID_BYTES_MAX} bytes, and this has {}", id.len()))),
        }
    }

    async fn queue(&self, partition: u32, id: Option<Bytes>, mut record: Record) -> Result<Receipt> {
        if let Some(payloads) = self.payloads.as_ref().filter(|_| record.size() > RECORD_BYTES_MAX) {
            if self.topic().has_schema {
                let message = "the record is too large, and a topic with a schema takes no pointers: split it";
                return Err(Error::new(Reason::TooLarge, message));
            }
            // Boxed, so that the future of every ordinary record stays small.
            record = Box::pin(payloads.offload(record)).await?;
        }
        record.validate().map_err(|error| {
            Error::new(if error.is_too_large() { Reason::TooLarge } else { Reason::Invalid }, error)
        })?;
        let (route, lane) = self.lanes.get(partition as usize).ok_or_else(|| no_partition(self.topic(), partition))?;
        let Shared { buffer, buffer_bytes, .. } = &*self.shared;
        let bytes =
            (record.size() + id.as_ref().map_or(0, Bytes::len) + RECORD_OVERHEAD_BYTES).min(*buffer_bytes) as u32;
        let room = buffer.clone().acquire_many_owned(bytes).await.expect("the buffer is never closed");
        let lane = lane.get_or_init(|| {
            let lane = Arc::new(Lane::new(self.shared.batch_bytes));
            tokio::spawn(Sender::new(self.shared.clone(), lane.clone(), route.clone()).run());
            lane
        });
        let (outcome, number) = lane.push(&record, id, room)?;
        Ok(Receipt { partition, number, outcome })
    }

    /// Waits until every record queued so far has been stored or has failed, and returns a failure if there was one.
    pub async fn flush(&self) -> Result<()> {
        let outcomes: Vec<_> = self.open_lanes().filter_map(|lane| lane.last_outcome()).collect();
        let mut result = Ok(());
        for outcome in outcomes {
            result = result.and(outcome.await.map(drop));
        }
        result
    }

    /// How many records are known to have been stored, duplicates included.
    pub fn acknowledged(&self) -> u64 {
        self.open_lanes().map(|lane| lane.acknowledged()).sum()
    }

    /// How many of those had been stored before, under the same id.
    pub fn duplicates(&self) -> u64 {
        self.open_lanes().map(|lane| lane.duplicates()).sum()
    }

    fn open_lanes(&self) -> impl Iterator<Item = &Arc<Lane>> {
        self.lanes.iter().filter_map(|(_, lane)| lane.get())
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.open_lanes().for_each(|lane| lane.close());
    }
}

impl Future for Receipt {
    type Output = Result<Stored>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { partition, number, .. } = *self;
        self.outcome.poll_unpin(cx).map_ok(|(base, duplicates)| {
            let (offset, duplicate) = Duplicate::locate(&duplicates, base, number);
            Stored { partition, offset, duplicate }
        })
    }
}
