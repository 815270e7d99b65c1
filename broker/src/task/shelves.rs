//! Ranges of a task's keys that can be thrown away at once, by forgetting their number. Later entries delete the keys.

use bytes::Bytes;
use cauce_proto::{Result, internal::TaskProgress};

use crate::{
    ledger::{Draft, PAGE_BYTES, Reader, Space},
    store::{CHANGE_OVERHEAD_BYTES, PatchBuilder, Verb},
};

/// How many keys one entry deletes.
const PURGE_KEYS_MAX: usize = 4096;
/// What a pair counts against a quota, beyond its name and value.
const PAIR_OVERHEAD_BYTES: usize = 32;

#[derive(Clone, Copy)]
pub struct Shelf(pub u32);

impl Shelf {
    /// Returns the number of an empty one.
    pub fn make(progress: &mut TaskProgress) -> u32 {
        progress.shelf_next += 1;
        progress.shelf_next - 1
    }

    /// Likewise, to take this one's place.
    pub fn replace(self, progress: &mut TaskProgress) -> u32 {
        progress.shelves_stale.push(self.0);
        Self::make(progress)
    }

    pub fn get(self, reader: &Reader, name: &[u8]) -> Result<Option<Bytes>> {
        reader.get_raw(Space::Shelves, &self.key(name))
    }

    pub fn set(self, draft: &mut Draft, name: &[u8], value: Option<Bytes>) {
        draft.set_raw(Space::Shelves, &self.key(name), value);
    }

    /// Likewise, straight into an entry's patch. The name and the value are given in parts.
    pub fn write(self, patch: &mut PatchBuilder, verb: Verb, [start, end]: [&[u8]; 2], value: &[&[u8]]) {
        let [a, b, c, d] = self.0.to_be_bytes();
        patch.push(verb, &[&[Space::Shelves as u8, a, b, c, d], start, end], value);
    }

    /// Has a patch make its changes to the names before `end` on another shelf too.
    pub fn mirror(self, patch: &mut PatchBuilder, end: &[u8], other: Self) {
        let key = |shelf: Self, name| [&[Space::Shelves as u8], &shelf.key(name)[..]].concat();
        patch.mirror(&key(self, &[])..&key(self, end), &key(other, &[]));
    }

    /// Sets a value, and returns by how many pairs and by how much weight the shelf has grown.
    pub fn swap(self, draft: &mut Draft, name: &[u8], value: Option<Bytes>) -> Result<(i64, i64)> {
        let (before, after) = (self.get(draft, name)?.map(|value| value.len()), value.as_ref().map(Bytes::len));
        if before.or(after).is_some() {
            self.set(draft, name, value);
        }
        Ok((i64::from(after.is_some()) - i64::from(before.is_some()), weight(name, after) - weight(name, before)))
    }

    /// From the name `start` on, and before `end` if that is given.
    pub fn pairs<'r>(
        self,
        reader: &'r Reader,
        start: &[u8],
        end: Option<&[u8]>,
    ) -> impl Iterator<Item = Result<(Bytes, Bytes)>> + use<'r> {
        let end = end.map_or_else(|| Self(self.0 + 1).key(&[]), |end| self.key(end));
        let pairs = reader.pairs_between(Space::Shelves, &self.key(start), &end);
        pairs.map(|pair| pair.map(|(name, value)| (name.slice(size_of::<u32>()..), value)))
    }

    /// Deletes some of its keys, beginning at `from`. Returns where to go on, if need be.
    pub fn purge(self, draft: &mut Draft, from: &[u8]) -> Result<Option<Bytes>> {
        let (mut names, mut bytes) = (Vec::new(), 0);
        for pair in self.pairs(draft, from, None).take(PURGE_KEYS_MAX) {
            let (name, value) = pair?;
            bytes += name.len() + value.len();
            names.push(name);
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        names.iter().for_each(|name| self.set(draft, name, None));
        Ok(names.pop())
    }

    fn key(self, name: &[u8]) -> Vec<u8> {
        [&self.0.to_be_bytes(), name].concat()
    }
}

/// What a pair whose value has this size counts against a quota.
pub fn weight(name: &[u8], size: Option<usize>) -> i64 {
    size.map_or(0, |size| (name.len() + size + PAIR_OVERHEAD_BYTES) as i64)
}

/// What a change takes in a patch, without its value.
pub fn cost(name: &[u8]) -> usize {
    CHANGE_OVERHEAD_BYTES + size_of::<Space>() + size_of::<Shelf>() + name.len()
}

/// Bytes that sort as times do.
pub fn sortable(time: i64) -> [u8; 8] {
    (time ^ i64::MIN).to_be_bytes()
}

pub fn time_of(sortable: [u8; 8]) -> i64 {
    i64::from_be_bytes(sortable) ^ i64::MIN
}
