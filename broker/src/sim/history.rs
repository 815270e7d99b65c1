//! What clients have been told, and the checks that the guarantees hold of it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use cauce_proto::v1::Record;
use tokio::time::Instant;

/// A topic and a partition.
pub type Place = (&'static str, u32);
/// A key and a value.
pub type Pair = (Option<Bytes>, Option<Bytes>);
/// By offset.
pub type Log = BTreeMap<u64, Pair>;

/// Said by every check that finds a record gone which had been acknowledged or read.
pub const LOST: &str = "has lost records";
/// Said by the check that finds a record gone before its time.
pub const EARLY: &str = "has expired too soon";

#[derive(Default)]
pub struct History {
    /// Every record that was acknowledged or read.
    known: BTreeMap<Place, Log>,
    /// Values whose one attempt was said to have changed nothing.
    pub refused: BTreeSet<Bytes>,
    /// For the partition that expires: when the record at each offset was first sent.
    pub sent_at: Vec<Instant>,
}

impl History {
    /// Everyone sees one record at each offset, for ever.
    pub fn note(&mut self, place: Place, offset: u64, record: &Record) {
        let pair = (record.key.clone(), record.value.clone());
        let known = self.known.entry(place).or_default().entry(offset).or_insert(pair.clone());
        assert_eq!(*known, pair, "{place:?} {LOST}: offset {offset} has held two");
    }

    /// The partition ends here or later.
    pub fn end(&self, place: Place) -> u64 {
        self.known.get(&place).and_then(Log::last_key_value).map_or(0, |(offset, _)| offset + 1)
    }

    pub fn known(&self, place: Place) -> Log {
        self.known.get(&place).cloned().unwrap_or_default()
    }

    /// For a partition that keeps everything, once all of it has been read and noted.
    pub fn check_whole(&self, place: Place, log: &Log) {
        assert_eq!(log.len() as u64, self.end(place), "{place:?} {LOST}");
        let mut values = BTreeSet::new();
        for (key, value) in log.values() {
            assert!(values.insert((key, value)), "{place:?} has {key:?} {value:?} twice");
            assert!(
                value.as_ref().is_none_or(|value| !self.refused.contains(value)),
                "{value:?} was refused, and stored"
            );
        }
    }

    /// Whether a compacted partition is down to each key's latest value. It must never lack one of those.
    pub fn check_compacted(&self, place: Place, log: &Log) -> bool {
        let latest: BTreeMap<_, _> =
            self.known(place).into_iter().map(|(offset, (key, value))| (key, (offset, value))).collect();
        let (kept, deleted): (Vec<_>, Vec<_>) = latest.iter().partition(|(_, (_, value))| value.is_some());
        assert!(kept.iter().all(|(_, (offset, _))| log.contains_key(offset)), "{place:?} has lost a latest value");
        for (key, (tombstone, _)) in deleted.into_iter().filter(|(_, (offset, _))| !log.contains_key(offset)) {
            assert!(
                log.values().all(|(other, _)| other != key),
                "{key:?} was deleted at {tombstone}, and has come back"
            );
        }
        log.len() == kept.len()
    }
}

/// Each input has at most one output, with its key's count so far. Only one that `may_be_late` is counted after a later
/// one with its key. Returns the values of the inputs that have none.
pub fn check_counts(
    inputs: &[Log],
    outputs: &[Log],
    may_be_late: impl Fn(&Option<Bytes>) -> bool,
) -> BTreeSet<Option<Bytes>> {
    let mut counts = BTreeMap::new();
    for (value, count) in outputs.iter().flat_map(Log::values) {
        let count: u64 = str::from_utf8(count.as_ref().unwrap()).unwrap().parse().unwrap();
        assert!(counts.insert(value, count).is_none(), "the input {value:?} took effect twice");
    }
    let mut missed = BTreeSet::new();
    for input in inputs {
        let (mut seen, mut latest) = (BTreeMap::<_, Vec<u64>>::new(), BTreeMap::new());
        for (key, value) in input.values() {
            let Some(count) = counts.remove(value) else {
                missed.insert(value.clone());
                continue;
            };
            seen.entry(key).or_default().push(count);
            assert!(
                may_be_late(value) || latest.insert(key, count) < Some(count),
                "{value:?} overtook another {key:?}"
            );
        }
        for (key, mut counts) in seen {
            counts.sort_unstable();
            assert!(counts.iter().copied().eq(1..=counts.len() as u64), "the state of {key:?} was wrong: {counts:?}");
        }
    }
    assert!(counts.is_empty(), "there are outputs for no input: {counts:?}");
    missed
}
