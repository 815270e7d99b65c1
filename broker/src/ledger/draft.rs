//! One entry of a ledger while it is being made. Its reads see its own changes, and block.

use std::{mem, ops::Deref, sync::Arc};

use bytes::Bytes;
use cauce_proto::internal::{Parcel, Pledge, Tally};
use cauce_record::Batch;
use prost::Message;

use super::{Books, Ledger, Name, Parcels, Place, Reader, Space};
use crate::store::{CHANGE_OVERHEAD_BYTES, Patch, PatchBuilder, Verb, View};

pub struct Draft<'a> {
    pub(super) ledger: &'a mut Ledger,
    reader: Reader,
    bytes: usize,
    parcels: Parcels,
    pub sequel: Sequel,
    /// Whether those who wait for its outputs get them in another way.
    pub may_linger: bool,
}

/// Whether more may go into the same entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sequel {
    None,
    /// Nothing more is known of, so the entry waits only if it has nothing to deliver.
    Possible,
    /// More is about to be added.
    Certain,
}

impl Deref for Draft<'_> {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.reader
    }
}

impl<'a> Draft<'a> {
    /// It goes on from the last, if that was set aside.
    pub fn new(ledger: &'a mut Ledger, view: View) -> Self {
        let ((changes, bytes), mut reader) = (mem::take(&mut ledger.aside), Reader::new(ledger.keys, view));
        reader.changes = changes;
        Self { reader, bytes, ledger, parcels: Vec::new(), sequel: Sequel::None, may_linger: false }
    }

    /// At least the size of its changes.
    pub fn bytes(&self) -> usize {
        self.bytes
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
        let key = self.ledger.keys.key(space, rest);
        self.bytes += CHANGE_OVERHEAD_BYTES + key.len() + value.as_ref().map_or(0, Bytes::len);
        Arc::make_mut(&mut self.reader.changes).insert(key, value);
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

    pub(super) fn has_parcels(&self) -> bool {
        !self.parcels.is_empty()
    }

    /// Leaves its changes to the next draft. Returns its own parcels.
    pub(super) fn set_aside(self) -> Parcels {
        self.ledger.aside = (self.reader.changes, self.bytes);
        self.parcels
    }

    /// Returns the entry's changes, and its own parcels, which are to be delivered once that has committed.
    pub fn close<B: Books>(mut self, books: &mut B) -> (Patch, Parcels) {
        let mut patch = PatchBuilder::with_capacity(self.bytes);
        books.write_back(&mut patch);
        self.ledger.balance().into_iter().for_each(|serial| self.delete(Space::Outbox, serial));
        patch.extend(&self.reader.changes);
        books.amend(&mut patch);
        let progress = books.progress(self.ledger.tally);
        if progress != self.ledger.progress {
            patch.push(Verb::Put, &[&self.ledger.keys.key(B::PROGRESS, &[])], &[&progress]);
            self.ledger.progress = progress;
        }
        (patch.finish(), self.parcels)
    }
}
