//! A record batch from a client: whatever is admitted can be read back whole, and compacted.
#![no_main]

use cauce_record::Batch;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut bytes = bytes.to_vec();
    // No fuzzer guesses a length and a checksum.
    if let Some((header, rest)) = bytes.split_first_chunk_mut::<21>() {
        header[8..12].copy_from_slice(&(rest.len() as u32 + 9).to_be_bytes());
        header[17..].copy_from_slice(&crc_fast::crc32_iscsi(rest).to_be_bytes());
        Batch::place(header, 0, 1);
    }
    let mut keys = Vec::new();
    let admit = |batch: Batch| batch.admit(1, |key| keys.push(key.map(bytes::Bytes::copy_from_slice)));
    let Ok(batch) = Batch::parse(bytes.into()).and_then(admit) else { return };
    let records = |batch: &Batch| batch.records().unwrap().collect::<Result<Vec<_>, _>>().unwrap();
    let mut expected = records(&batch);
    assert_eq!(expected.len(), batch.offset_count() as usize);
    assert_eq!(keys, Vec::from_iter(expected.iter().map(|(_, record)| record.key.clone())));

    expected.retain(|(offset, _)| offset % 2 == 1);
    let kept = batch.retain(|offset, _, _| offset % 2 == 1).unwrap();
    assert_eq!(kept.map_or(Vec::new(), |kept| records(&Batch::parse(kept.bytes().clone()).unwrap())), expected);
});
