//! What has been downloaded lately. All who want one thing share one download, which goes on if they give up.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use cauce_proto::{Error, Result};
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;

/// What a slot costs beyond its value.
const SLOT_BYTES: usize = 512;

pub struct Cache<K, V>(Arc<Mutex<Slots<K, V>>>);

struct Slots<K, V> {
    by_key: BTreeMap<K, Slot<V>>,
    /// The one that was used longest ago comes first.
    by_use: BTreeMap<u64, K>,
    uses: u64,
    bytes: usize,
    bytes_max: usize,
}

struct Slot<V> {
    value: Shared<BoxFuture<'static, Result<V>>>,
    bytes: usize,
    /// These two count uses.
    made_at: u64,
    used_at: u64,
}

impl<K: Copy + Ord + Send + 'static, V: Clone + Send + Sync + 'static> Cache<K, V> {
    pub fn new(bytes_max: usize) -> Self {
        Self(
            Mutex::new(Slots { by_key: BTreeMap::new(), by_use: BTreeMap::new(), uses: 0, bytes: 0, bytes_max }).into(),
        )
    }

    /// `load` also gives the value's size. A failure is not kept.
    pub fn get<F>(&self, key: K, load: impl FnOnce() -> F) -> Shared<BoxFuture<'static, Result<V>>>
    where
        F: Future<Output = Result<(V, usize)>> + Send + 'static,
    {
        let mut slots = self.0.lock();
        let slot = slots.remove(&key).unwrap_or_else(|| {
            let (slots, made_at, loading) = (self.0.clone(), slots.uses, load());
            let loading = tokio::spawn(async move {
                let (loaded, mut slots) = (loading.await, slots.lock());
                if slots.by_key.get(&key).is_some_and(|slot| slot.made_at == made_at)
                    && let (Some(slot), Ok((_, bytes))) = (slots.remove(&key), &loaded)
                {
                    slots.insert(key, Slot { bytes: slot.bytes + bytes, ..slot });
                }
                loaded.map(|(value, _)| value)
            });
            let value = loading.map(|ended| ended.map_err(Error::unavailable)?).boxed().shared();
            Slot { value, bytes: SLOT_BYTES, made_at, used_at: 0 }
        });
        let value = slot.value.clone();
        slots.insert(key, slot);
        value
    }

    pub fn last_in(&self, keys: RangeInclusive<K>) -> Option<K> {
        self.0.lock().by_key.range(keys).next_back().map(|(&key, _)| key)
    }

    pub fn forget(&self, keys: RangeInclusive<K>) {
        while let Some(key) = self.last_in(keys.clone()) {
            self.0.lock().remove(&key);
        }
    }
}

impl<K: Copy + Ord, V> Slots<K, V> {
    /// The newest stays, whatever its size.
    fn insert(&mut self, key: K, slot: Slot<V>) {
        while self.bytes + slot.bytes > self.bytes_max
            && let Some((_, &oldest)) = self.by_use.first_key_value()
        {
            self.remove(&oldest);
        }
        (self.uses, self.bytes) = (self.uses + 1, self.bytes + slot.bytes);
        self.by_use.insert(self.uses, key);
        self.by_key.insert(key, Slot { used_at: self.uses, ..slot });
    }

    fn remove(&mut self, key: &K) -> Option<Slot<V>> {
        let slot = self.by_key.remove(key)?;
        self.by_use.remove(&slot.used_at);
        self.bytes -= slot.bytes;
        Some(slot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn it_keeps_what_was_used_last_and_no_failure() {
        let cache = Cache::new(2 * (SLOT_BYTES + 100));
        let get = |key, value| cache.get(key, move || async move { Ok((value, 100)) });
        assert!(cache.get('a', async || Err(Error::unavailable("down"))).await.is_err());
        let mut found = Vec::new();
        for (value, key) in "abacab".chars().enumerate() {
            found.push(get(key, value).await.unwrap());
        }
        assert_eq!(found, [0, 1, 0, 3, 0, 5]);
    }
}
