use bytes::Bytes;
use cauce_record::{Batch, BatchBuilder, Compression, Error, Header, Record, limits::*};

const NOW: i64 = 1_700_000_000_000;

fn build(records: &[Record], compression: Compression) -> Batch {
    let mut builder = BatchBuilder::default();
    records.iter().for_each(|record| builder.push(record));
    builder.finish(compression)
}

fn admit(bytes: impl Into<Bytes>) -> Result<Batch, Error> {
    Batch::parse(bytes.into())?.admit(NOW, |_| {})
}

fn read(batch: &Batch) -> Vec<Record> {
    batch.records().unwrap().map(|record| record.unwrap().1).collect()
}

fn random_records(rng: &mut fastrand::Rng) -> Vec<Record> {
    let bytes = |rng: &mut fastrand::Rng| match rng.u8(..4) {
        0 => None,
        1 => Some(Bytes::new()),
        _ => Some(vec![rng.u8(..); rng.usize(..300)].into()),
    };
    let record = |_| Record {
        key: bytes(rng),
        value: bytes(rng),
        headers: (0..rng.u8(..4)).map(|_| Header { name: "same".into(), value: bytes(rng) }).collect(),
        timestamp: Some(rng.i64(0..i64::MAX)),
    };
    (0..20).map(record).collect()
}

#[test]
fn any_records_come_back_unchanged_under_every_codec() {
    for seed in 0..200 {
        let records = random_records(&mut fastrand::Rng::with_seed(seed));
        for codec in Compression::ALL {
            let sent = build(&records, codec);
            assert_eq!(sent.compression(), codec);
            let stored = admit(sent.bytes().clone()).unwrap();
            assert_eq!(stored, sent, "a complete batch passes through");
            assert_eq!(read(&stored), records, "seed {seed}");
        }
    }
}

#[test]
fn records_without_a_timestamp_get_the_brokers_time() {
    let (untimed, timed) = (Record::new(vec![7; 100]), Record::new("b").with_timestamp(5));
    for codec in Compression::ALL {
        for (records, wanted) in [
            ([untimed.clone(), untimed.clone()], [NOW, NOW]),
            ([untimed.clone(), timed.clone()], [NOW, 5]),
            ([timed.clone(), untimed.clone()], [5, NOW]),
        ] {
            let stored = admit(build(&records, codec).bytes().clone()).unwrap();
            let stored = Batch::parse(stored.bytes().clone()).unwrap();
            assert_eq!(read(&stored).iter().map(|record| record.timestamp.unwrap()).collect::<Vec<_>>(), wanted);
            assert_eq!(stored.timestamp_max(), NOW);
        }
    }
}

#[test]
fn placing_a_batch_keeps_its_checksum_and_numbers_its_records() {
    let mut encoded = build(&[Record::new("a"), Record::new("b")], Compression::None).bytes().to_vec();
    Batch::place(&mut encoded, u64::from(u32::MAX), 9);
    let offsets: Vec<_> = Batch::parse(encoded.into()).unwrap().records().unwrap().map(|r| r.unwrap().0).collect();
    assert_eq!(offsets, [(1 << 32) - 1, 1 << 32]);
}

#[test]
fn a_flipped_bit_fails_the_checksum() {
    let mut encoded = build(&[Record::new("payment")], Compression::None).bytes().to_vec();
    *encoded.last_mut().unwrap() ^= 1;
    assert!(matches!(admit(encoded), Err(Error::Checksum { .. })));
}

#[test]
fn a_mangled_batch_with_a_good_checksum_is_refused_or_wholly_readable() {
    let mut refused = 0;
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut encoded = build(&random_records(&mut rng), Compression::ALL[seed as usize % 3]).bytes().to_vec();
        for _ in 0..3 {
            let position = rng.usize(21..encoded.len().min(200));
            encoded[position] = rng.u8(..);
        }
        let checksum = crc_fast::crc32_iscsi(&encoded[21..]);
        encoded[17..21].copy_from_slice(&checksum.to_be_bytes());
        match admit(encoded) {
            Ok(batch) => assert_eq!(read(&batch).len(), batch.offset_count() as usize, "seed {seed}"),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 1000, "only {refused} were refused");
}

#[test]
fn each_size_limit_is_enforced() {
    let largest = Record::new(vec![0; RECORD_BYTES_MAX]);
    let refusal = |records: &[Record], codec| admit(build(records, codec).bytes().clone()).err();
    assert_eq!(refusal(std::slice::from_ref(&largest), Compression::None), None);
    let over = largest.clone().with_key("k");
    assert_eq!(refusal(&[over], Compression::Zstd), Some(Error::RecordTooLarge(RECORD_BYTES_MAX + 1)));
    assert!(matches!(refusal(&vec![largest.clone(); 3], Compression::None), Some(Error::BatchTooLarge(_))));
    for codec in Compression::ALL.into_iter().skip(1) {
        assert_eq!(refusal(&vec![largest.clone(); 17], codec), Some(Error::DecompressedTooLarge));
    }
}

/// Each is the same two records, as kafka-python's encoder wrote them, or with gzip and snappy Kafka's Java client.
#[test]
fn batches_from_a_kafka_client_are_read_and_ours_are_the_same() {
    let header = |value| Header { name: "h".into(), value };
    let mut first = Record::new("x".repeat(80)).with_key("596").with_timestamp(1522540831000);
    first.headers = vec![header(Some("1".into())), header(None)];
    let records = [first, Record::default().with_timestamp(1522540830000)];
    let foreign: Vec<_> = include_str!("kafka-batches.hex").lines().map(|line| hex::decode(line).unwrap()).collect();
    assert_eq!(foreign.len(), Compression::ALL.len());
    for (bytes, codec) in foreign.iter().zip(Compression::ALL) {
        let batch = admit(bytes.clone()).unwrap();
        assert_eq!((batch.compression(), read(&batch)), (codec, records.to_vec()));
    }
    assert_eq!(build(&records, Compression::None).bytes(), &foreign[0]);
}

#[test]
fn a_batch_that_would_outgrow_its_limit_once_stamped_is_refused() {
    let mut records = vec![Record::new(vec![0; 1037]); 16_000];
    records[0].timestamp = Some(0);
    let sent = build(&records, Compression::Zstd);
    assert_eq!(read(&sent).len(), 16_000);
    assert_eq!(sent.admit(NOW, |_| {}).err(), Some(Error::DecompressedTooLarge));
}

#[test]
fn retaining_any_records_keeps_their_offsets_and_the_batchs_span() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let records = random_records(&mut rng);
        let codec = rng.choice(Compression::ALL).unwrap();
        let (mut bytes, base) = (build(&records, codec).bytes().to_vec(), (1 << 32) - 2);
        Batch::place(&mut bytes, base, 1);
        let mut batch = Batch::parse(bytes.into()).ok();
        let mut expected: Vec<_> = (base..).zip(records.iter().cloned()).collect();
        while let Some(before) = batch {
            expected.retain(|_| rng.bool());
            let keep = |offset, _: Option<&[u8]>, _: Option<&[u8]>| expected.iter().any(|(kept, _)| *kept == offset);
            batch = before.retain(keep).unwrap().map(|after| Batch::parse(after.bytes().clone()).unwrap());
            let kept = batch.iter().flat_map(|batch| batch.records().unwrap()).map(Result::unwrap);
            assert_eq!(Vec::from_iter(kept), expected, "seed {seed}");
            assert!(batch.iter().all(|batch| batch.offset_count() as usize == records.len()), "seed {seed}");
        }
    }
}
