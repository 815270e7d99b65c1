//! What a task keeps in its Store, and how each step changes it. It does no I/O beyond loading.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use anyhow::Result;
use bytes::Bytes;
use cauce_proto::internal::{FunctionRecord, Parcel, TaskProgress};
use cauce_record::Batch;
use prost::Message;

use crate::store::{Changes, Store, View, key};

/// The first byte of each key in a task's Store.
const PROGRESS: u8 = b'p';
/// Then 1 and a record's key, or 0 for the records without one. Holds a byte of flags, all 0, and the guest's state.
const STATE: u8 = b's';
/// Then a parcel's serial.
const OUTBOX: u8 = b'o';
/// Then a destination. Holds how many records have been put in the outbox for it.
const SEQUENCE: u8 = b'n';

/// A topic's id and a partition's number.
pub type Destination = (u64, u32);

/// Each with its serial, in order.
pub type Parcels = Vec<(u64, Parcel)>;

/// The task as it will be once all its proposals have committed.
pub struct Ledger {
    progress: TaskProgress,
    sequences: BTreeMap<Destination, u64>,
    /// The serials of the parcels not known to be delivered.
    outbox: BTreeSet<u64>,
    /// Delivered, and still in the Store.
    delivered: Vec<u64>,
}

/// What running the guest on some input came to.
#[derive(Default)]
pub struct Step {
    pub offset_next: u64,
    /// How many of the offsets before it had expired unread.
    pub expired: u64,
    /// By record key.
    pub states: BTreeMap<Option<Bytes>, Option<Bytes>>,
    /// In order within each destination.
    pub outputs: Vec<(Destination, Batch)>,
    /// Why the record at `offset_next` failed, if it did.
    pub failure: Option<String>,
}

/// Parcels that need not be sent again.
pub struct Delivery {
    pub serials: Vec<u64>,
    /// How many of their records went nowhere, because their topic had been deleted.
    pub dropped: u64,
}

/// One entry's changes, and the parcels to deliver once it has committed.
pub struct Posting {
    pub changes: Changes,
    pub parcels: Parcels,
}

impl Ledger {
    /// Also returns the outbox. Blocks.
    pub fn load(store: &Store, initial: TaskProgress) -> Result<(Self, Parcels)> {
        let mut sequences = BTreeMap::new();
        for (key, value) in store.scan(SEQUENCE)? {
            let (topic, partition) = key[1..].split_at_checked(8).unwrap_or_default();
            let destination = (u64::from_be_bytes(topic.try_into()?), u32::from_be_bytes(partition.try_into()?));
            sequences.insert(destination, u64::from_be_bytes(value[..].try_into()?));
        }
        let parcel =
            |(key, value): (Bytes, Bytes)| Ok((u64::from_be_bytes(key[1..].try_into()?), Parcel::decode(value)?));
        let parcels = store.scan(OUTBOX)?.into_iter().map(parcel).collect::<Result<Vec<_>>>()?;
        let (progress, outbox) =
            (read_progress(store)?.unwrap_or(initial), parcels.iter().map(|(serial, _)| *serial).collect());
        anyhow::ensure!(!progress.offsets.is_empty(), "a task's progress has no offset");
        Ok((Self { progress, sequences, outbox, delivered: Vec::new() }, parcels))
    }

    pub fn revision(&self) -> u64 {
        self.progress.revision
    }

    pub fn offset(&self) -> u64 {
        self.progress.offsets[0]
    }

    pub fn has_failed(&self) -> bool {
        self.progress.failure.is_some()
    }

    /// Moves to the function's revision. Unless it is paused, a record that failed gets another try.
    pub fn adopt(&mut self, function: &FunctionRecord) -> Posting {
        assert!(function.revision > self.progress.revision);
        self.progress.revision = function.revision;
        self.progress.failure.take_if(|_| function.paused.is_none());
        self.post(Changes::new(), Vec::new())
    }

    pub fn record(&mut self, step: Step) -> Posting {
        assert!(step.offset_next >= self.offset(), "input is read once");
        (self.progress.offsets[0], self.progress.failure) = (step.offset_next, step.failure);
        self.progress.expired_unread += step.expired;
        self.progress.stateful |= step.states.values().any(Option::is_some);
        let stored = |(key, state): (Option<Bytes>, Option<Bytes>)| {
            (state_key(key.as_deref()), state.map(|state| [&[0], &state[..]].concat().into()))
        };
        let (mut changes, mut parcels): (Changes, _) = (step.states.into_iter().map(stored).collect(), Vec::new());
        for ((topic, partition), batch) in step.outputs {
            let next = self.sequences.entry((topic, partition)).or_default();
            let parcel = Parcel { topic, partition, sequence: *next, batch: batch.bytes().clone() };
            *next += u64::from(batch.offset_count());
            changes.insert(
                key(SEQUENCE, &[&topic.to_be_bytes(), &partition.to_be_bytes()]),
                Some(next.to_be_bytes().to_vec().into()),
            );

            let serial = self.progress.outbox_next;
            self.progress.outbox_next += 1;
            self.outbox.insert(serial);
            changes.insert(parcel_key(serial), Some(parcel.encode_to_vec().into()));
            parcels.push((serial, parcel));
        }
        self.post(changes, parcels)
    }

    /// The parcels leave the Store with the next entry. Until then, a new leader would only send them again.
    pub fn mark_delivered(&mut self, Delivery { serials, dropped }: Delivery) {
        for serial in serials {
            assert!(self.outbox.remove(&serial), "a parcel is delivered once by each session");
            self.delivered.push(serial);
        }
        self.progress.outputs_dropped += dropped;
    }

    /// An entry for the deliveries alone, if no other has taken them along.
    pub fn sweep(&mut self) -> Option<Posting> {
        (!self.delivered.is_empty()).then(|| self.post(Changes::new(), Vec::new()))
    }

    fn post(&mut self, mut changes: Changes, parcels: Parcels) -> Posting {
        changes.extend(mem::take(&mut self.delivered).into_iter().map(|serial| (parcel_key(serial), None)));
        self.progress.outbox_start = self.outbox.first().copied().unwrap_or(self.progress.outbox_next);
        self.progress.outbox_count = self.outbox.len() as u64;
        changes.insert(key(PROGRESS, &[]), Some(self.progress.encode_to_vec().into()));
        Posting { changes, parcels }
    }
}

/// A task that has committed nothing yet.
pub fn initial_progress(function: &FunctionRecord, number: usize) -> TaskProgress {
    TaskProgress {
        offsets: function.inputs.iter().map(|input| input.offsets_start[number]).collect(),
        ..TaskProgress::default()
    }
}

/// Blocks.
pub fn read_progress(store: &Store) -> Result<Option<TaskProgress>> {
    Ok(store.get(&[PROGRESS])?.map(TaskProgress::decode).transpose()?)
}

/// Blocks.
pub fn read_state(view: &View, record_key: Option<&[u8]>) -> Result<Option<Bytes>> {
    let Some(stored) = view.get(&state_key(record_key))? else { return Ok(None) };
    anyhow::ensure!(stored.first() == Some(&0), "a key's state has flags that this release does not know");
    Ok(Some(stored.slice(1..)))
}

fn state_key(record_key: Option<&[u8]>) -> Bytes {
    key(STATE, &[&[record_key.is_some().into()], record_key.unwrap_or_default()])
}

fn parcel_key(serial: u64) -> Bytes {
    key(OUTBOX, &[&serial.to_be_bytes()])
}
