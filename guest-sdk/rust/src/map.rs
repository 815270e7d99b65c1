//! State that is too large to be one value.

use std::{
    borrow::Cow,
    iter,
    marker::PhantomData,
    ops::{Bound, RangeBounds},
};

use cauce_abi::name::{self, BEYOND, Part};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Context, Error, Function, Result, Timestamp, codec};

/// A scan begins with few entries, since most stop early.
const PAGE_ENTRIES_MIN: u32 = 16;
const PAGE_ENTRIES_MAX: u32 = 1024;

/// An ordered map, of which each record key has its own. Only the entries that are used are read or written.
///
/// ```
/// # use cauce_guest::prelude::*;
/// const PAYMENTS: Map<(Timestamp, String), u64> = Map::new("payments");
///
/// fn spent_since<F: Function>(start: Timestamp, cx: &Context<F>) -> Result<u64> {
///     PAYMENTS.range(cx, (start, String::new())..).map(|entry| Ok(entry?.1)).sum()
/// }
/// ```
pub struct Map<K, V> {
    name: Cow<'static, str>,
    entries: PhantomData<fn() -> (K, V)>,
}

impl<K: MapKey, V: Serialize + DeserializeOwned> Map<K, V> {
    /// The name is stored. Values are stored as a function's `State` is, and have at most 1 MiB.
    pub const fn new(name: &'static str) -> Self {
        Self { name: Cow::Borrowed(name), entries: PhantomData }
    }

    /// For a name that is not known until it runs.
    pub fn named(name: String) -> Self {
        Self { name: name.into(), entries: PhantomData }
    }

    pub fn get<F>(&self, cx: &Context<F>, key: &K) -> Result<Option<V>> {
        cx.call.host.get(cx.event.slot, &self.entry(Some(key))).map(|value| codec::decode_state(&value)).transpose()
    }

    pub fn insert<F>(&self, cx: &mut Context<F>, key: &K, value: &V) -> Result<()> {
        let mut encoded = Vec::new();
        codec::encode_state(value, &mut encoded)?;
        cx.call.put(cx.event.slot, cx.key, &self.entry(Some(key)), Some(&encoded));
        Ok(())
    }

    pub fn remove<F>(&self, cx: &mut Context<F>, key: &K) {
        cx.call.put(cx.event.slot, cx.key, &self.entry(Some(key)), None);
    }

    /// In the order of their keys. The map may be changed meanwhile, but a change that lies ahead may not be seen.
    pub fn range<'a, F: Function, R: RangeBounds<K>>(
        &self,
        cx: &Context<'_, 'a, F>,
        keys: R,
    ) -> impl Iterator<Item = Result<(K, V)>> + use<'a, F, R, K, V> {
        let beyond = |key| [self.entry(key), vec![BEYOND]].concat();
        let mut start = match keys.start_bound() {
            Bound::Included(key) => self.entry(Some(key)),
            Bound::Excluded(key) => beyond(Some(key)),
            Bound::Unbounded => self.entry(None),
        };
        let end = match keys.end_bound() {
            Bound::Included(key) => beyond(Some(key)),
            Bound::Excluded(key) => self.entry(Some(key)),
            Bound::Unbounded => beyond(None),
        };
        let (host, slot, map, prefix) = (cx.call.host, cx.event.slot, self.name.clone(), self.entry(None).len());
        let mut limit = PAGE_ENTRIES_MIN;
        let pages = iter::from_fn(move || {
            let page = host.scan(slot, &start, &end, limit);
            (start, limit) = ([&page.last()?.0[..], &[0]].concat(), (4 * limit).min(PAGE_ENTRIES_MAX));
            Some(page)
        });
        pages.flatten().map(move |(name, value)| {
            let mut parts = &name[prefix..];
            let key = K::read(&mut parts).filter(|_| parts.is_empty());
            let key =
                key.ok_or_else(|| Error::retry(format_args!("a stored key of the map {map:?} does not fit its type")))?;
            Ok((key, codec::decode_state(&value)?))
        })
    }

    fn entry(&self, key: Option<&K>) -> Vec<u8> {
        let mut entry = Vec::new();
        name::write_text(&mut entry, &self.name);
        key.into_iter().for_each(|key| key.write(&mut entry));
        entry
    }
}

/// What a [`Map`] can be sorted by: integers, times, text, bytes, and tuples of those. At most about 4 KiB.
pub trait MapKey: Sized {
    fn write(&self, name: &mut Vec<u8>);
    fn read(name: &mut &[u8]) -> Option<Self>;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl MapKey for $integer {
            fn write(&self, name: &mut Vec<u8>) {
                name::write_integer(name, (*self).into());
            }

            fn read(name: &mut &[u8]) -> Option<Self> {
                if let Part::Integer(integer) = name::read(name)? { integer.try_into().ok() } else { None }
            }
        }
    )*};
}

integers!(i32, i64, u32, u64);

impl MapKey for Timestamp {
    fn write(&self, name: &mut Vec<u8>) {
        self.as_millis().write(name);
    }

    fn read(name: &mut &[u8]) -> Option<Self> {
        i64::read(name).map(Self::from_millis)
    }
}

impl MapKey for String {
    fn write(&self, name: &mut Vec<u8>) {
        name::write_text(name, self);
    }

    fn read(name: &mut &[u8]) -> Option<Self> {
        if let Part::Text(text) = name::read(name)? { Some(text) } else { None }
    }
}

impl MapKey for Vec<u8> {
    fn write(&self, name: &mut Vec<u8>) {
        name::write_bytes(name, self);
    }

    fn read(name: &mut &[u8]) -> Option<Self> {
        if let Part::Bytes(bytes) = name::read(name)? { Some(bytes) } else { None }
    }
}

macro_rules! tuple {
    ($($part:ident $index:tt),*) => {
        impl<$($part: MapKey),*> MapKey for ($($part),*) {
            fn write(&self, name: &mut Vec<u8>) {
                $(self.$index.write(name);)*
            }

            fn read(name: &mut &[u8]) -> Option<Self> {
                Some(($($part::read(name)?),*))
            }
        }
    };
}

tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
