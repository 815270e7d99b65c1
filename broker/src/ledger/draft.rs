//! One entry of a ledger while it is being made. Its reads see its own changes, and block.

use std::ops::Deref;

use bytes::Bytes;
use cauce_proto::internal::{Parcel, Pledge, Tally};
use cauce_record::Batch;
use prost::Message;

use super::{Ledger, Name, Parcels, Place, Reader, Space};
use crate::store::{Changes, View};

pub struct Draft<'a> {
    pub(super) ledger: &'a mut Ledger,
    reader: Reader,
    parcels: Parcels,
}

impl Deref for Draft<'_> {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.reader
    }
}

impl<'a> Draft<'a> {
    pub fn new(ledger: &'a mut Ledger, view: View) -> Self {
        Self { reader: Reader::new(ledger.keys, view), ledger, parcels: Vec::new() }
    }

    pub fn tally(&self) -> Tally {
        self.ledger.tally
    }

    pub fn put(&mut self, space: Space, name: impl Name, value: &impl Message) {
        self.set_raw(space, &name.to_key(), Some(value.encode_to_vec().into()));
    }

    pub fn delete(&mut self, space: Space, name: impl Name) {
        self.set_raw(space, &name.to_key(), None);
    }

    pub fn set_raw(&mut self, space: Space, rest: &[u8], value: Option<Bytes>) {
        self.reader.changes.insert(self.ledger.keys.key(space, rest), value);
    }

    /// Puts a batch, a pledge or both in the outbox.
    pub fn send(&mut self, place @ (topic, partition): Place, batch: Option<&Batch>, pledge: Option<Pledge>) {
        let Ledger { sequences, tally, outbox, .. } = self.ledger;
        let (next, serial) = (sequences.entry(place).or_default(), tally.outbox_next);
        let (bytes, count) = batch.map(|batch| (batch.bytes().clone(), batch.offset_count())).unwrap_or_default();
        let parcel = Parcel {
            topic,
            partition,
            sequence: *next,
            batch: bytes,
            pledge: pledge.map(|pledge| Pledge { serial, ..pledge }),
        };
        *next += u64::from(count);
        tally.outbox_next += 1;
        outbox.insert(serial);

        let next = next.to_key().into();
        self.set_raw(Space::Sequences, &place.to_key(), Some(next));
        self.put(Space::Outbox, serial, &parcel);
        self.parcels.push((serial, parcel));
    }

    /// Returns the entry's changes, and the parcels to deliver once it has committed.
    pub fn close(mut self, progress: impl FnOnce(Tally) -> Vec<u8>) -> (Changes, Parcels) {
        self.ledger.balance().into_iter().for_each(|serial| self.delete(Space::Outbox, serial));
        let progress = progress(self.ledger.tally);
        if progress != self.ledger.progress {
            self.set_raw(Space::Progress, &[], Some(progress.clone().into()));
            self.ledger.progress = progress;
        }
        (self.reader.changes, self.parcels)
    }
}
