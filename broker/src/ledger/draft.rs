//! One entry of a ledger while it is being made. Its reads see its own changes, and block.

use std::{collections::btree_map, iter};

use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    internal::{Parcel, Tally},
};
use cauce_record::Batch;
use prost::Message;

use super::{Ledger, Name, PAGE_BYTES, Parcels, Place, Space, decode};
use crate::store::{Changes, View};

/// The first page of a scan is small, since most scans stop early.
const FIRST_PAGE_BYTES: usize = 16 << 10;

pub struct Draft<'a> {
    pub(super) ledger: &'a mut Ledger,
    view: View,
    changes: Changes,
    parcels: Parcels,
}

impl<'a> Draft<'a> {
    pub fn new(ledger: &'a mut Ledger, view: View) -> Self {
        Self { ledger, view, changes: Changes::new(), parcels: Vec::new() }
    }

    pub fn tally(&self) -> Tally {
        self.ledger.tally
    }

    pub fn get<M: Message + Default>(&self, space: Space, name: impl Name) -> Result<Option<M>> {
        self.get_raw(space, &name.to_key())?.map(decode).transpose()
    }

    pub fn get_raw(&self, space: Space, rest: &[u8]) -> Result<Option<Bytes>> {
        let key = self.ledger.keys.key(space, rest);
        self.changes.get(&key).cloned().map_or_else(|| self.view.get(&key).map_err(Error::internal), Ok)
    }

    /// Those of a space from the name `from` on, each with its key's name.
    pub fn pairs(&self, space: Space, from: &[u8]) -> impl Iterator<Item = Result<(Bytes, Bytes)>> + use<'_> {
        let (keys, mut bytes_max) = (self.ledger.keys, FIRST_PAGE_BYTES);
        let (mut unread, mut page) = (Some(keys.range(space, from)), btree_map::IntoIter::default());
        iter::from_fn(move || {
            loop {
                if let Some((key, value)) = page.next() {
                    return Some(Ok((keys.rest(&key), value)));
                }
                let range = unread.take()?;
                match self.view.page(&range, bytes_max, &self.changes) {
                    Ok(read) => (page, unread) = (read.pairs.into_iter(), read.next.map(|next| next..range.end)),
                    Err(error) => return Some(Err(Error::internal(error))),
                }
                bytes_max = (4 * bytes_max).min(PAGE_BYTES);
            }
        })
    }

    pub fn for_each<N: Name, M: Message + Default>(&self, space: Space, mut visit: impl FnMut(N, M)) -> Result<()> {
        self.pairs(space, &[]).try_for_each(|pair| {
            let (name, value) = pair?;
            visit(N::parse(&name)?, decode(value)?);
            Ok(())
        })
    }

    pub fn put(&mut self, space: Space, name: impl Name, value: &impl Message) {
        self.set_raw(space, &name.to_key(), Some(value.encode_to_vec().into()));
    }

    pub fn delete(&mut self, space: Space, name: impl Name) {
        self.set_raw(space, &name.to_key(), None);
    }

    pub fn set_raw(&mut self, space: Space, rest: &[u8], value: Option<Bytes>) {
        self.changes.insert(self.ledger.keys.key(space, rest), value);
    }

    /// Puts a batch in the outbox.
    pub fn send(&mut self, place @ (topic, partition): Place, batch: &Batch) {
        let Ledger { sequences, tally, outbox, .. } = self.ledger;
        let (next, serial) = (sequences.entry(place).or_default(), tally.outbox_next);
        let parcel = Parcel { topic, partition, sequence: *next, batch: batch.bytes().clone() };
        *next += u64::from(batch.offset_count());
        tally.outbox_next += 1;
        outbox.insert(serial);

        let next = next.to_key().into();
        self.set_raw(Space::Sequences, &place.to_key(), Some(next));
        self.put(Space::Outbox, serial, &parcel);
        self.parcels.push((serial, parcel));
    }

    /// Returns the entry's changes, and the parcels to deliver once it has committed.
    pub(super) fn close(mut self, progress: impl FnOnce(Tally) -> Vec<u8>) -> (Changes, Parcels) {
        self.ledger.balance().into_iter().for_each(|serial| self.delete(Space::Outbox, serial));
        let progress = progress(self.ledger.tally);
        if progress != self.ledger.progress {
            self.set_raw(Space::Progress, &[], Some(progress.clone().into()));
            self.ledger.progress = progress;
        }
        (self.changes, self.parcels)
    }
}
