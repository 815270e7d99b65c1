//! Damage to the journal, segments and indexes: a log is refused, or gives only entries that were written.
#![no_main]

use std::{path::Path, sync::Arc};

use cauce_storage::{Entry, Envelope, Op, Seek, SimDisk, Storage};

// Each harm names a file and a position. It writes its bytes there, or cuts the file there if it has none.
libfuzzer_sys::fuzz_target!(|harms: Vec<(u8, u16, Vec<u8>)>| {
    let entry = |index: u64| {
        let envelope = Envelope { kind: 1, offset: index - 1, offset_count: 1, ..Envelope::default() };
        Entry { index, term: 1, envelope, payload: vec![index as u8; 6000].into() }
    };
    let (disk, dir, entries) = (SimDisk::default(), Path::new("/data"), Vec::from_iter((1..=9).map(entry)));
    let open = || Storage::open(Arc::new(disk.clone()), dir);
    Storage::format(&disk, dir, 16 << 10, 7).unwrap();
    let create = Op::Create { replica: 1, membership: bytes::Bytes::new(), segment_bytes: 20_000 };
    let mut storage = open().unwrap();
    storage.write([(1, create), (1, Op::Append(entries.clone()))]).and_then(|()| storage.seal()).unwrap();

    let files = disk.files();
    for (file, position, garbage) in harms {
        disk.tamper(&files[usize::from(file) % files.len()], |bytes| match garbage.is_empty() {
            true => bytes.truncate(position.into()),
            false => bytes.iter_mut().skip(position.into()).zip(garbage).for_each(|(byte, harm)| *byte = harm),
        });
    }
    let Ok(storage) = open() else { return };
    for offset in 0..9 {
        let read = storage.reader().read(1, Seek::Offset(offset), 10, 20_000).unwrap_or_default();
        assert!(entries[offset as usize..].starts_with(&read));
        let _wounded_or_not = storage.reader().scrub(1, Seek::Offset(offset), 10, 20_000);
    }
});
