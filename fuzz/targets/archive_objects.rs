//! An archived object under a name that vouches for it: its blocks lie within it, and their entries read the same once archived again.
#![no_main]

use bytes::Bytes;
use cauce_objects::Listed;
use cauce_proto::internal::Block;
use cauce_storage::Entry;
use crc_fast::crc32_iscsi;

// By their paths, since the broker's crate would bring RocksDB and wasmtime.
#[allow(dead_code)]
#[path = "../../broker/src/archive/object.rs"]
mod object;
#[path = "../../broker/src/peer/entries.rs"]
mod peer;

use object::{Builder, Object};

/// The checksums are made to fit, or nothing behind them would be reached.
fn read(object: &Object, bytes: &Bytes) -> Option<Vec<Entry>> {
    let mut entries = Vec::new();
    for spot in object.parse_index(&bytes[..object.head().end as usize]).ok()? {
        let block = bytes.slice(spot.range().start as usize..spot.range().end as usize);
        entries.extend(object.parse_block(Block { crc32c: crc32_iscsi(&block), ..spot.block }, block).ok()?);
    }
    Some(entries)
}

libfuzzer_sys::fuzz_target!(|input: (&str, u8, &[u8])| {
    let (stem, index_bytes, rest) = input;
    let bytes = Bytes::from([b"CAUCEARC\x01\0\0\0", &[index_bytes, 0, 0, 0][..], rest].concat());
    let crc = crc32_iscsi(bytes.get(..16 + usize::from(index_bytes)).unwrap_or_default());
    let named =
        |stem: &str| Object::of(&Listed { name: format!("{stem}-{crc:08x}.batches"), bytes: bytes.len() as u64 });
    let object = named(stem).or_else(|| named("1-0-0-0")).unwrap();
    assert_eq!(Object::of(&Listed { name: object.to_string(), bytes: bytes.len() as u64 }), Some(object));

    let Some(entries) = read(&object, &bytes) else { return };
    let mut builder = Builder::new(0, 1 << 10);
    entries.iter().for_each(|entry| builder.push(entry.clone()));
    let (object, parts) = builder.finish();
    assert_eq!(read(&object, &parts.concat().into()), Some(entries));
});
