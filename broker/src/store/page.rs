//! Reading a range of keys a part at a time, through layers of changes.

use std::{collections::BTreeMap, ops::Range};

use bytes::{Buf, Bytes};

use super::{Change, engine::pair_bytes, key_after};

#[derive(Debug, Default)]
pub struct Page {
    /// There may be none, although more follow.
    pub pairs: BTreeMap<Bytes, Bytes>,
    /// The key to go on from, unless the range has ended.
    pub next: Option<Bytes>,
}

/// The first of one layer's changes within a range.
pub(super) struct Slice {
    changes: Vec<Change>,
    /// Its last key, if it may have more.
    cut: Option<Bytes>,
}

impl Slice {
    pub fn of(changes: impl Iterator<Item = Change>, bytes_max: usize) -> Self {
        let (mut slice, mut bytes) = (Self { changes: Vec::new(), cut: None }, 0);
        for (key, value) in changes {
            bytes += pair_bytes(&key, value.as_deref().unwrap_or_default());
            slice.cut = (bytes >= bytes_max).then(|| key.clone());
            slice.changes.push((key, value));
            if slice.cut.is_some() {
                break;
            }
        }
        slice
    }

    pub fn without_prefix(mut self, bytes: usize) -> Self {
        self.changes.iter_mut().map(|(key, _)| key).chain(&mut self.cut).for_each(|key| key.advance(bytes));
        self
    }
}

impl Page {
    /// The layers are oldest first. Nothing is known beyond the earliest cut.
    pub(super) fn merge(layers: Vec<Slice>, bytes_max: usize) -> Self {
        let cut = layers.iter().filter_map(|layer| layer.cut.clone()).min();
        let known = layers.into_iter().rev().flat_map(|layer| layer.changes);
        let mut merged = Vec::from_iter(known.filter(|(key, _)| cut.as_ref().is_none_or(|cut| key <= cut)));
        // The sort is stable, so each key's newest change is the one that is kept.
        merged.sort_by(|one, other| one.0.cmp(&other.0));
        merged.dedup_by(|one, other| one.0 == other.0);
        let live = Slice::of(merged.into_iter().filter(|(_, value)| value.is_some()), bytes_max);
        let pairs = live.changes.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        Self { pairs, next: live.cut.or(cut).map(|last| key_after(&last).into()) }
    }
}

/// All the keys that begin with `prefix`, which has a byte other than 255.
pub fn keys_under(prefix: &[u8]) -> Range<Bytes> {
    let mut end = prefix[..=prefix.iter().rposition(|&byte| byte != u8::MAX).expect("the range has an end")].to_vec();
    *end.last_mut().expect("a byte was found") += 1;
    Bytes::copy_from_slice(prefix)..end.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Changes;

    #[test]
    fn pages_of_any_size_come_to_the_layers_laid_over_each_other() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut change = |_| (vec![rng.u8(..30)].into(), rng.bool().then(|| vec![rng.u8(..); 9].into()));
            let layers = [(); 3].map(|()| Changes::from_iter((0..20).map(&mut change)));
            let mut whole = Changes::new();
            layers.iter().for_each(|layer| whole.extend(layer.clone()));
            whole.retain(|_, value| value.is_some());

            let (bytes_max, mut from, mut read) = (rng.usize(1..1000), Some(Bytes::new()), Vec::new());
            while let Some(start) = from {
                let slice = |layer: &Changes| Slice::of(layer.clone().split_off(&start).into_iter(), bytes_max);
                let page = Page::merge(layers.iter().map(slice).collect(), bytes_max);
                read.extend(page.pairs.into_iter().map(|(key, value)| (key, Some(value))));
                from = page.next;
            }
            assert_eq!(read, Vec::from_iter(whole), "seed {seed}");
        }
    }
}
