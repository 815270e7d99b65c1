//! The changes in a Store's entry: two that parse merge into one that parses, in which the newer wins.
#![no_main]

use std::collections::BTreeMap;

use bytes::Bytes;

// By its path, since the broker's crate would bring RocksDB and wasmtime.
#[allow(dead_code)]
#[path = "../../broker/src/store/patch.rs"]
mod patch;

use patch::Patch;

type Change = (Bytes, Option<Bytes>);
type Changes = BTreeMap<Bytes, Option<Bytes>>;

libfuzzer_sys::fuzz_target!(|input: (&[u8], &[u8])| {
    let parse = |bytes| Patch::parse(Bytes::copy_from_slice(bytes));
    let (Ok(older), Ok(newer)) = (parse(input.0), parse(input.1)) else { return };
    let wanted = Changes::from_iter(older.changes().chain(newer.changes()));
    let merged = Patch::parse(Patch::merge(&[older, newer]).bytes().clone()).unwrap();
    for (key, value) in &wanted {
        assert_eq!(&merged.get(key).flatten(), value);
    }
    assert!(merged.changes().all(|(key, _)| wanted.contains_key(&key)));
});
