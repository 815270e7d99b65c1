//! Changes in the order of their keys, packed in one buffer. An entry carries one, and replicas keep it as it came, so applying
//! costs no allocation or search for each key. The numbers are little-endian.
//!
//! ```text
//! key's size u32 | 4 × value's size + verb u32 | key | value
//! ```

use std::{cmp::Ordering, ops::Range, sync::Arc};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use super::{Change, Changes};

pub const HEADER_BYTES: usize = 8;
/// A pile merges no patches into one larger than this, since it does so on the Raft loop.
const MERGED_BYTES_MAX: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Delete = 0,
    Put = 1,
    /// Puts a key that is known to be absent. If it is deleted before a checkpoint, the database never hears of it.
    Add = 2,
}

impl Verb {
    pub fn between<T>(before: Option<T>, after: Option<T>) -> Self {
        match (before, after) {
            (_, None) => Self::Delete,
            (Some(_), Some(_)) => Self::Put,
            (None, Some(_)) => Self::Add,
        }
    }
}

/// Clones share it.
#[derive(Clone, Default)]
pub struct Patch {
    bytes: Bytes,
    /// Of each change.
    starts: Arc<Vec<usize>>,
}

/// Takes each key at most once, in any order.
#[derive(Default)]
pub struct PatchBuilder {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

/// Patches, oldest first. Neighbours are merged when they are alike in size, so a read has few to search.
#[derive(Clone, Default)]
pub struct Pile(pub Vec<Patch>);

/// One change, in its buffer.
#[derive(Clone, Copy)]
struct Edit<'a> {
    verb: Verb,
    key: &'a [u8],
    value: &'a [u8],
}

impl<'a> Edit<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (&header, rest) = bytes.split_first_chunk()?;
        let header = u64::from_le_bytes(header);
        let verb = *[Verb::Delete, Verb::Put, Verb::Add].get((header >> 32) as usize % 4)?;
        let (key, rest) = rest.split_at_checked(header as u32 as usize)?;
        Some(Self { verb, key, value: rest.get(..(header >> 34) as usize)? })
    }

    fn at(bytes: &'a [u8], start: usize) -> Self {
        Self::parse(&bytes[start..]).expect("a patch is checked when it is made")
    }

    /// What it comes to together with an earlier change of its key, if anything.
    fn after(self, earlier: Verb) -> Option<Self> {
        let verb = match (earlier, self.verb) {
            (Verb::Add, Verb::Delete) => return None,
            (_, Verb::Delete) => Verb::Delete,
            (Verb::Add, _) => Verb::Add,
            _ => Verb::Put,
        };
        Some(Self { verb, ..self })
    }
}

impl Patch {
    pub fn parse(bytes: Bytes) -> Result<Self> {
        let (mut starts, mut start, mut last) = (Vec::new(), 0, None);
        while start < bytes.len() {
            let Edit { key, value, .. } = Edit::parse(&bytes[start..]).context("a change is malformed")?;
            ensure!(last.replace(key) < Some(key), "changes are not in the order of their keys");
            starts.push(start);
            start += HEADER_BYTES + key.len() + value.len();
        }
        Ok(Self { bytes, starts: starts.into() })
    }

    /// What these come to, one after another.
    pub fn merge(patches: &[Self]) -> Self {
        let [first, rest @ ..] = patches else { return Self::default() };
        if rest.is_empty() {
            return first.clone();
        }
        // A first one that outweighs the others is copied only once.
        let outweighs = first.size() >= rest.iter().map(Self::size).sum();
        let (older, newer) = patches.split_at(if outweighs { 1 } else { patches.len() / 2 });
        let (older, newer) = (Self::merge(older), Self::merge(newer));
        let mut merged = PatchBuilder::with_capacity(older.bytes.len() + newer.bytes.len());
        let mut older = older.edits().peekable();
        for edit in newer.edits() {
            let mut edit = Some(edit);
            while let Some((earlier, later)) = older.peek().copied().zip(edit) {
                match earlier.key.cmp(later.key) {
                    Ordering::Less => merged.copy(earlier),
                    Ordering::Equal => edit = later.after(earlier.verb),
                    Ordering::Greater => break,
                }
                older.next();
            }
            edit.into_iter().for_each(|edit| merged.copy(edit));
        }
        older.for_each(|edit| merged.copy(edit));
        merged.seal()
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// In memory.
    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.starts[..])
    }

    /// `Some(None)` if it deletes the key. Here and below, the bytes share the patch's memory.
    pub fn get(&self, key: &[u8]) -> Option<Option<Bytes>> {
        Some(self.value_of(self.edits_from(key).next().filter(|edit| edit.key == key)?))
    }

    pub fn changes(&self) -> impl Iterator<Item = Change> {
        self.edits().map(|edit| self.change_of(edit))
    }

    pub fn within(&self, keys: &Range<Bytes>) -> impl Iterator<Item = Change> {
        self.edits_from(&keys.start).take_while(|edit| *edit.key < keys.end[..]).map(|edit| self.change_of(edit))
    }

    pub(super) fn borrowed(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.edits().map(|Edit { verb, key, value }| (key, (verb != Verb::Delete).then_some(value)))
    }

    /// For a patch that has nothing beneath it.
    pub(super) fn without_deletions(&self) -> Self {
        let mut kept = PatchBuilder::with_capacity(self.bytes.len());
        self.edits().filter(|edit| edit.verb != Verb::Delete).for_each(|edit| kept.copy(edit));
        kept.seal()
    }

    fn edits(&self) -> impl Iterator<Item = Edit<'_>> {
        self.starts.iter().map(|&start| Edit::at(&self.bytes, start))
    }

    fn edits_from<'a>(&'a self, key: &[u8]) -> impl Iterator<Item = Edit<'a>> + use<'a> {
        let first = self.starts.partition_point(|&start| Edit::at(&self.bytes, start).key < key);
        self.starts[first..].iter().map(|&start| Edit::at(&self.bytes, start))
    }

    fn change_of(&self, edit: Edit) -> Change {
        (self.bytes.slice_ref(edit.key), self.value_of(edit))
    }

    fn value_of(&self, edit: Edit) -> Option<Bytes> {
        (edit.verb != Verb::Delete).then(|| self.bytes.slice_ref(edit.value))
    }
}

impl From<&Changes> for Patch {
    fn from(changes: &Changes) -> Self {
        let mut patch = PatchBuilder::default();
        patch.extend(changes);
        patch.seal()
    }
}

impl PatchBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), starts: Vec::new() }
    }

    /// The key and the value are each given in parts.
    #[inline]
    pub fn push(&mut self, verb: Verb, key: &[&[u8]], value: &[&[u8]]) {
        let [key_size, value_size] = [key, value].map(|parts| parts.iter().map(|part| part.len() as u64).sum::<u64>());
        assert!(key_size.max(value_size) < 1 << 30, "no key or value comes near that");
        self.starts.push(self.bytes.len());
        self.bytes.extend_from_slice(&(key_size | (verb as u64) << 32 | value_size << 34).to_le_bytes());
        key.iter().chain(value).for_each(|part| self.bytes.extend_from_slice(part));
    }

    pub fn extend(&mut self, changes: &Changes) {
        for (key, value) in changes {
            match value {
                Some(value) => self.push(Verb::Put, &[key], &[value]),
                None => self.push(Verb::Delete, &[key], &[]),
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Makes its changes to these keys a second time, with `prefix` in place of the start of the range, which they all begin with.
    pub fn mirror(&mut self, keys: Range<&[u8]>, prefix: &[u8]) {
        let mut mirrored = Self::default();
        let edits = self.starts.iter().map(|&start| Edit::at(&self.bytes, start));
        for Edit { verb, key, value } in edits.filter(|edit| keys.contains(&edit.key)) {
            mirrored.push(verb, &[prefix, &key[keys.start.len()..]], &[value]);
        }
        mirrored.starts.iter().for_each(|&start| self.copy(Edit::at(&mirrored.bytes, start)));
    }

    pub fn finish(self) -> Patch {
        let mut keys = Vec::from_iter(self.starts.iter().map(|&start| (Edit::at(&self.bytes, start).key, start)));
        keys.sort_by_key(|&(key, _)| key);
        assert!(keys.is_sorted_by(|earlier, later| earlier.0 < later.0), "a patch changes a key once");
        let mut sorted = Self::with_capacity(self.bytes.len());
        keys.into_iter().for_each(|(_, start)| sorted.copy(Edit::at(&self.bytes, start)));
        sorted.seal()
    }

    fn copy(&mut self, Edit { verb, key, value }: Edit) {
        self.push(verb, &[key], &[value]);
    }

    /// The changes are in order already.
    fn seal(mut self) -> Patch {
        self.bytes.shrink_to_fit();
        Patch { bytes: self.bytes.into(), starts: self.starts.into() }
    }
}

impl Pile {
    pub fn push(&mut self, patch: Patch) {
        self.push_within(patch, MERGED_BYTES_MAX);
    }

    pub fn push_within(&mut self, mut patch: Patch, bytes_max: usize) {
        while let Some(older) =
            self.0.pop_if(|older| older.size() <= 2 * patch.size() && older.size() + patch.size() <= bytes_max)
        {
            patch = Patch::merge(&[older, patch]);
        }
        self.0.extend((!patch.is_empty()).then_some(patch));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(pairs: &mut Changes, patch: &Patch) {
        pairs.extend(patch.changes());
        pairs.retain(|_, value| value.is_some());
    }

    /// It adds a key only if `pairs` lacks it.
    fn any_patch(rng: &mut fastrand::Rng, pairs: &Changes) -> Patch {
        let (mut patch, mut keys) = (PatchBuilder::default(), Vec::from_iter((0..12).map(|size| vec![7; size])));
        rng.shuffle(&mut keys);
        for key in &keys[..rng.usize(..8)] {
            match (rng.u8(..3), vec![rng.u8(..); rng.usize(..3)]) {
                (0, _) => patch.push(Verb::Delete, &[key], &[]),
                (1, value) if !pairs.contains_key(&key[..]) => patch.push(Verb::Add, &[key], &[&value]),
                (_, value) => patch.push(Verb::Put, &[key], &[&value]),
            }
        }
        Patch::parse(patch.finish().bytes).unwrap()
    }

    #[test]
    fn patches_come_to_the_same_however_they_are_merged() {
        for seed in 0..2000 {
            let (mut rng, mut wanted, mut pile) = (fastrand::Rng::with_seed(seed), Changes::new(), Pile::default());
            let first = any_patch(&mut rng, &wanted);
            apply(&mut wanted, &first);
            let mut stored = wanted.clone();
            for _ in 0..rng.usize(..12) {
                let patch = any_patch(&mut rng, &wanted);
                apply(&mut wanted, &patch);
                pile.push_within(patch, rng.usize(..400));
            }
            for key in (0..13).map(|size| vec![7; size]) {
                let found = pile.0.iter().rev().find_map(|patch| patch.get(&key));
                assert_eq!(found.or(stored.get(&key[..]).cloned()).flatten(), wanted.get(&key[..]).cloned().flatten());
            }
            apply(&mut stored, &Patch::merge(&pile.0));
            assert_eq!(stored, wanted, "seed {seed}");
        }
    }

    #[test]
    fn a_key_that_is_added_and_deleted_leaves_nothing() {
        let patches = [Verb::Add, Verb::Put, Verb::Delete].map(|verb| {
            let mut patch = PatchBuilder::default();
            patch.push(verb, &[b"k"], &[]);
            patch.finish()
        });
        assert!(Patch::merge(&patches).is_empty());
        assert_eq!(Patch::merge(&patches[1..]).get(b"k"), Some(None));
    }

    #[test]
    fn bytes_that_are_cut_disordered_or_of_an_unknown_verb_are_refused() {
        let one = Patch::from(&Changes::from([("key".into(), Some("value".into()))])).bytes;
        assert_eq!(one, b"\x03\0\0\0\x15\0\0\0keyvalue"[..]);
        assert!((1..one.len()).all(|size| Patch::parse(one.slice(..size)).is_err()));
        assert!(Patch::parse(one.repeat(2).into()).is_err());
        assert!(Patch::parse(b"\0\0\0\0\x03\0\0\0"[..].into()).is_err());
    }
}
