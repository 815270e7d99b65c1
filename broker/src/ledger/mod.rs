//! What a group keeps in a Store, whatever its kind: its progress, its outbox and its dead letters.
//!
//! A task has a Store to itself. Groups of outside clients share their coordinator's, each under its own id. Either way a
//! ledger has one writer, which sits at a [`Desk`] on the Store's leader and makes each entry in a [`Draft`].

mod courier;
mod desk;
mod draft;
mod letters;
mod mail;
mod reader;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
    sync::Arc,
};

use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    internal::{Origin, Parcel, Tally},
};
use prost::Message;

pub use courier::Courier;
pub use desk::{Books, Desk, EMBARGO_TIME_MAX, Event, due, while_leading};
pub use draft::{Draft, Sequel};
pub use letters::{Burial, cause_of, is_full, obstacle};
pub use mail::{Mailboxes, Reply};
pub use reader::Reader;

use crate::store::{Changes, View, keys_under};

/// How much of a key space is read at a time.
pub const PAGE_BYTES: usize = 1 << 20;

/// A topic's id and a partition's number.
pub type Place = (u64, u32);
/// Each with its serial, in order.
type Parcels = Vec<(u64, Parcel)>;

/// The byte that begins each key of a ledger. All are stored, so none is ever reused.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Space {
    /// One record: a `TaskProgress` or a `GroupProgress`.
    Progress = b'p',
    /// By serial: a `Parcel`.
    Outbox = b'o',
    /// By place: how many records have been put in the outbox for it.
    Sequences = b'n',
    /// By origin: a `DeadLetter`.
    Letters = b'd',
    /// By origin: nothing, for each dead letter that is to be replayed.
    Replays = b'r',
    /// One record: `Discards`.
    Discards = b'x',
    /// In a task, by shelf: its state, a table, or the records that it is sorting.
    Shelves = b's',
    /// In a task, by serial: a `LogChunk`.
    Logs = b'g',
    /// In a task, by version: a `Switch`.
    Switches = b'v',
    /// In a task, by serial: a `HeldRecord`.
    Held = b'h',
    /// In a task, by origin: a `Verdict`.
    Verdicts = b'w',
    /// In a task, while it has a shadow: one `ShadowProgress`.
    Shadow = b'z',
    /// In a group of outside clients, by place: a `Cursor`.
    Cursors = b'c',
    /// In a consumer group, by id: a `MemberRecord`.
    Members = b'm',
    /// In a queue, by origin: a `LeaseRecord`.
    Leases = b'l',
    /// In a consumer group, while Kafka's clients have it: one `KafkaGroup`.
    KafkaGroup = b'k',
    /// Likewise, by id: a `KafkaMember`.
    KafkaMembers = b'j',
    /// Likewise, by place: a `StringValue` that was committed along with the offset.
    Notes = b'a',
}

/// Where in its Store a ledger is: under the id of a group of outside clients, or all over a task's.
#[derive(Clone, Copy)]
pub struct Keys(pub Option<u64>);

impl Keys {
    pub fn key(self, space: Space, rest: &[u8]) -> Bytes {
        let owner = self.0.map(u64::to_be_bytes);
        [owner.as_ref().map_or(&[][..], |owner| owner), &[space as u8], rest].concat().into()
    }

    /// Those of a space from `from` on.
    pub fn range(self, space: Space, from: &[u8]) -> Range<Bytes> {
        self.key(space, from)..keys_under(&self.key(space, &[])).end
    }

    /// What follows a key's space.
    fn rest(self, key: &Bytes) -> Bytes {
        key.slice(1 + self.0.map_or(0, |_| size_of::<u64>())..)
    }
}

/// What a key names within its space. Its bytes sort as it does.
pub trait Name: Sized {
    fn to_key(&self) -> Vec<u8>;
    fn from_key(key: &[u8]) -> Option<Self>;

    fn parse(key: &[u8]) -> Result<Self> {
        Self::from_key(key).ok_or_else(|| Error::internal("a ledger has a malformed key"))
    }
}

impl Name for () {
    fn to_key(&self) -> Vec<u8> {
        Vec::new()
    }

    fn from_key(key: &[u8]) -> Option<Self> {
        key.is_empty().then_some(())
    }
}

impl Name for u64 {
    fn to_key(&self) -> Vec<u8> {
        self.to_be_bytes().into()
    }

    fn from_key(key: &[u8]) -> Option<Self> {
        key.try_into().ok().map(Self::from_be_bytes)
    }
}

impl Name for String {
    fn to_key(&self) -> Vec<u8> {
        self.as_bytes().into()
    }

    fn from_key(key: &[u8]) -> Option<Self> {
        str::from_utf8(key).ok().map(str::to_owned)
    }
}

impl Name for Place {
    fn to_key(&self) -> Vec<u8> {
        [&self.0.to_be_bytes()[..], &self.1.to_be_bytes()].concat()
    }

    fn from_key(key: &[u8]) -> Option<Self> {
        let (topic, partition) = key.split_at_checked(size_of::<u64>())?;
        Some((u64::from_key(topic)?, u32::from_be_bytes(partition.try_into().ok()?)))
    }
}

impl Name for Origin {
    fn to_key(&self) -> Vec<u8> {
        [(self.topic, self.partition).to_key(), self.offset.to_key()].concat()
    }

    fn from_key(key: &[u8]) -> Option<Self> {
        let (place, offset) = key.split_last_chunk()?;
        Some(origin(Place::from_key(place)?, u64::from_be_bytes(*offset)))
    }
}

pub fn origin((topic, partition): Place, offset: u64) -> Origin {
    Origin { topic, partition, offset }
}

pub fn place_of(origin: Origin) -> Place {
    (origin.topic, origin.partition)
}

/// What its writer keeps in memory, as it will be once all proposals have committed.
pub struct Ledger {
    keys: Keys,
    tally: Tally,
    sequences: BTreeMap<Place, u64>,
    /// The serials of the parcels not known to be delivered.
    outbox: BTreeSet<u64>,
    /// Delivered, and still in the Store. They leave with the next entry; until then a new leader would only send them again.
    delivered: Vec<u64>,
    /// The record of progress, as last proposed.
    progress: Vec<u8>,
    /// The changes of a draft that has been set aside, and about their size.
    aside: (Arc<Changes>, usize),
}

/// Parcels that need not be sent again.
struct Delivery {
    serials: Vec<u64>,
    /// How many of their records went nowhere, because their topic had been deleted.
    dropped: u64,
}

impl Ledger {
    /// It is good for reading. To write, it must be [loaded](Self::load).
    pub fn at(keys: Keys) -> Self {
        let (tally, sequences, outbox, delivered, progress, aside) = Default::default();
        Self { keys, tally, sequences, outbox, delivered, progress, aside }
    }

    /// Returns the outbox. Blocks.
    fn load(&mut self, view: View, tally: Tally) -> Result<Parcels> {
        let (stored, mut parcels, mut sequences) = (Draft::new(self, view), Vec::new(), BTreeMap::new());
        stored.for_each(Space::Outbox, |serial, parcel| parcels.push((serial, parcel)))?;
        for pair in stored.pairs(Space::Sequences, &[]) {
            let (place, next) = pair?;
            sequences.insert(Place::parse(&place)?, u64::parse(&next)?);
        }
        (self.tally, self.sequences) = (tally, sequences);
        self.outbox = parcels.iter().map(|(serial, _)| *serial).collect();
        Ok(parcels)
    }

    /// For a ledger that has no courier.
    pub fn mark_all_delivered(&mut self) {
        self.mark_delivered(Delivery { serials: self.outbox.iter().copied().collect(), dropped: 0 });
    }

    fn mark_delivered(&mut self, Delivery { serials, dropped }: Delivery) {
        for serial in serials {
            assert!(self.outbox.remove(&serial), "a parcel is delivered once by each session");
            self.delivered.push(serial);
        }
        self.tally.outputs_dropped += dropped;
    }

    /// Brings the tally up to date, and returns the serials of the parcels to delete.
    fn balance(&mut self) -> Vec<u64> {
        self.tally.outbox_start = self.outbox.first().copied().unwrap_or(self.tally.outbox_next);
        self.tally.outbox_count = self.outbox.len() as u64;
        mem::take(&mut self.delivered)
    }
}

pub fn decode<M: Message + Default>(value: Bytes) -> Result<M> {
    M::decode(value).map_err(Error::internal)
}
