mod upkeep;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use bytes::Bytes;
use cauce_storage::{Disk, Entry, Envelope, Error, LogId, Op, OsDisk, Seek, SimDisk, Storage};

const LOG: LogId = 7;
const SEGMENT: &str = "/data/logs/7/00000000000000000001.log";
const INDEX: &str = "/data/logs/7/00000000000000000001.idx";
/// The one in use after formatting and opening once.
const JOURNAL: &str = "/data/journal-0";
const BLOCK: usize = 4096;

fn formatted(journal_bytes: u64) -> SimDisk {
    let disk = SimDisk::default();
    Storage::format(&disk, Path::new("/data"), journal_bytes, 0x5a17).unwrap();
    disk.sync_dir(Path::new("/")).unwrap();
    disk
}

fn open(disk: &SimDisk) -> Result<Storage, Error> {
    Storage::open(Arc::new(disk.clone()), Path::new("/data"))
}

fn create(segment_bytes: u64) -> Op {
    Op::Create { replica: 1, membership: Bytes::new(), segment_bytes }
}

/// Holds ten records.
fn entry(index: u64, term: u64, size: usize) -> Entry {
    let envelope = Envelope { kind: 1, offset: (index - 1) * 10, offset_count: 10, ..Envelope::default() };
    Entry { index, term, envelope, payload: vec![(index + term) as u8; size].into() }
}

/// A log of `count` entries, each written in its own round.
fn written(count: u64, size: usize) -> (SimDisk, Storage, Vec<Entry>) {
    let disk = formatted(1 << 20);
    let mut storage = open(&disk).unwrap();
    storage.write([(LOG, create(1 << 30))]).unwrap();
    let entries: Vec<_> = (1..=count).map(|index| entry(index, 1, size)).collect();
    entries.iter().for_each(|entry| storage.write([(LOG, Op::Append(vec![entry.clone()]))]).unwrap());
    (disk, storage, entries)
}

fn read_all(storage: &Storage, log: LogId) -> Result<Vec<Entry>, Error> {
    let (_, state) = storage.logs().find(|&(id, _)| id == log).unwrap();
    if let Some(&Error::Damaged { ref path, position, what }) = storage.damage(log) {
        return Err(Error::Damaged { path: path.clone(), position, what });
    }
    let mut entries = Vec::new();
    while entries.len() as u64 + 1 < state.index_next {
        let more = storage.reader().read(log, Seek::Index(entries.len() as u64 + 1), state.index_next, 50_000)?;
        assert!(!more.is_empty(), "the log ends early");
        entries.extend(more);
    }
    assert!(entries.iter().all(|entry| state.settings.terms.at(entry.index) == entry.term));
    Ok(entries)
}

/// Appends small and large, replaces tails, rolls and switches journals, and is stopped at a random step.
#[test]
fn every_acknowledged_entry_survives_a_crash_at_any_step() {
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let disk = formatted(32 << 10);
        let mut model: BTreeMap<LogId, Vec<Entry>> = (1..=3).map(|log| (log, Vec::new())).collect();
        let mut storage = open(&disk).unwrap();
        storage.write([(1, create(14)), (2, create(40_000)), (3, create(1 << 30))]).unwrap();
        let mut term = 1;
        for _ in 0..8 {
            disk.fail_after(rng.u64(..120));
            let attempted = loop {
                let (mut attempted, mut ops) = (model.clone(), Vec::new());
                for (&log, entries) in &mut attempted {
                    if rng.u8(..6) == 0 {
                        entries.truncate(entries.len().saturating_sub(rng.usize(..4)));
                        term += 1;
                    }
                    let first = entries.len();
                    for _ in 0..rng.u8(1..3) {
                        let size = [0, 100, 3000, 9000, 140_000][rng.usize(..41) / 10];
                        entries.push(entry(entries.len() as u64 + 1, term, size));
                    }
                    ops.push((log, Op::Append(entries[first..].to_vec())));
                }
                match storage.write(ops) {
                    Ok(()) => model = attempted,
                    Err(_) => break attempted,
                }
            };
            // The process alone may die first, and recovery may itself be interrupted.
            if rng.bool() {
                disk.fail_after(rng.u64(..40));
                let _ = open(&disk);
            }
            disk.cut_power(&mut rng);
            storage = open(&disk).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            for (log, entries) in &mut model {
                let found = read_all(&storage, *log).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
                let kept = entries.iter().zip(&attempted[log]).take_while(|(old, new)| old == new).count();
                assert!([&entries[..], &entries[..kept], &attempted[log]].contains(&&found[..]), "seed {seed}");
                *entries = found;
            }
        }
    }
}

#[test]
fn one_sync_covers_small_appends_to_many_logs() {
    let disk = formatted(1 << 20);
    let mut storage = open(&disk).unwrap();
    let append = |index| (0..100).map(move |log| (log, Op::Append(vec![entry(index, 1, 1000)])));
    storage.write((0..100).map(|log| (log, create(1 << 30))).chain(append(1))).unwrap();
    disk.fail_after(100 + 2); // A write to each segment, and the journal's write and sync.
    storage.write(append(2)).unwrap();
    disk.cut_power(&mut fastrand::Rng::with_seed(1));
    let storage = open(&disk).unwrap();
    assert!((0..100).all(|log| read_all(&storage, log).unwrap().len() == 2));
}

#[test]
fn nothing_is_acknowledged_after_a_failed_sync() {
    let (disk, mut storage, _) = written(1, 10);
    disk.fail_next_sync();
    assert!(matches!(storage.write([(LOG, Op::Append(vec![entry(2, 1, 10)]))]), Err(Error::Io { .. })));
    assert!(matches!(storage.write([(LOG, Op::Append(vec![entry(3, 1, 10)]))]), Err(Error::Failed)));
}

#[test]
fn a_round_that_is_written_back_as_a_whole_is_durable_or_fails() {
    let (disk, logs) = (formatted(1 << 20), 0..100);
    let mut storage = open(&disk).unwrap();
    let appends = |index| logs.clone().map(move |log| (log, Op::Append(vec![entry(index, 1, 5000)])));
    storage.write(logs.clone().map(|log| (log, create(1 << 30)))).unwrap();
    (1..=2).for_each(|index| storage.write(appends(index)).unwrap());
    disk.fail_next_sync();
    assert!(storage.write(appends(3)).is_err());

    disk.cut_power(&mut fastrand::Rng::with_seed(0));
    let storage = open(&disk).unwrap();
    assert!(logs.clone().all(|log| read_all(&storage, log).unwrap().len() == 2));
}

#[test]
fn votes_and_removals_survive_a_power_cut() {
    let (disk, mut storage, _) = written(1, 10);
    storage.write([(8, create(14)), (8, Op::Vote { term: 4, vote: 2 }), (LOG, Op::Remove)]).unwrap();
    disk.cut_power(&mut fastrand::Rng::with_seed(1));
    let storage = open(&disk).unwrap();
    let logs: Vec<_> = storage.logs().map(|(id, log)| (id, log.settings.term, log.settings.vote)).collect();
    assert_eq!(logs, [(8, 4, 2)]);
    assert_eq!(disk.list(Path::new("/data/logs")).unwrap(), ["8"]);
}

#[test]
fn a_bad_last_round_is_a_torn_write_until_it_is_sealed() {
    for sealed in [false, true] {
        let (disk, mut storage, entries) = written(2, 10);
        if sealed {
            storage.seal().unwrap();
        }
        // The blocks hold the preamble, the first round, the creation, and then the two appends.
        disk.tamper(Path::new(JOURNAL), |bytes| bytes[4 * BLOCK + 30] ^= 1);
        match open(&disk) {
            Ok(storage) => assert_eq!((sealed, &read_all(&storage, LOG).unwrap()[..]), (false, &entries[..1])),
            Err(error) => assert!(sealed && matches!(error, Error::Damaged { .. }), "{error}"),
        }
    }
}

#[test]
fn no_lost_blocks_of_a_sealed_journal_take_an_entry_unnoticed() {
    for (first, count) in (0..10).flat_map(|first| (1..10).map(move |count| (first, count))) {
        let (disk, mut storage, entries) = written(3, 10);
        storage.seal().unwrap();
        disk.tamper(Path::new(JOURNAL), |bytes| bytes[first * BLOCK..][..count * BLOCK].fill(0));
        match open(&disk) {
            Ok(storage) => assert_eq!(read_all(&storage, LOG).unwrap(), entries),
            Err(error) => assert!(error.is_damage(), "{error}"),
        }
    }
}

#[test]
fn a_damaged_journal_is_not_passed_over_for_the_older_one() {
    let damages: [fn(&mut Vec<u8>); 3] =
        [|bytes| bytes[BLOCK + 9] ^= 1, |bytes| bytes.truncate(2 * BLOCK), |bytes| bytes[BLOCK..].fill(0)];
    for damage in damages {
        let (disk, ..) = written(2, 10);
        disk.tamper(Path::new(JOURNAL), damage);
        assert!(matches!(open(&disk), Err(Error::Damaged { .. })));
    }
}

#[test]
fn damage_to_a_segment_is_reported_and_never_read() {
    let damages: [fn(&mut Vec<u8>); 5] = [
        |bytes| bytes[15] ^= 1,
        |bytes| bytes[47] ^= 0x80,
        |bytes| bytes[300_000] ^= 1,
        |bytes| *bytes.last_mut().unwrap() ^= 1,
        |bytes| bytes.truncate(bytes.len() - 1),
    ];
    for damage in damages {
        let (disk, ..) = written(3, 200_000);
        disk.tamper(Path::new(SEGMENT), damage);
        assert!(matches!(open(&disk).and_then(|storage| read_all(&storage, LOG)), Err(Error::Damaged { .. })));
    }
}

#[test]
fn a_lost_or_damaged_index_is_rebuilt_and_never_doubled() {
    let (disk, mut storage, entries) = written(50, 5000);
    // Until then the writer holds the last few points in memory.
    storage.write([(LOG, Op::Seal)]).unwrap();
    let index = || {
        let mut copy = Vec::new();
        disk.tamper(Path::new(INDEX), |bytes| copy.clone_from(bytes));
        copy
    };
    let original = index();
    let damages: [fn(&mut Vec<u8>); 4] = [|_| (), Vec::clear, |bytes| bytes.truncate(100), |bytes| bytes[90..].fill(0)];
    for damage in damages {
        disk.tamper(Path::new(INDEX), damage);
        assert_eq!(read_all(&open(&disk).unwrap(), LOG).unwrap(), entries);
        assert_eq!(index(), original);
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let (disk, ..) = written(1, 200_000);
    disk.tamper(Path::new(SEGMENT), |bytes| {
        bytes[8] = 2;
        let checksum = crc_fast::crc32_iscsi(&bytes[..36]);
        bytes[36..40].copy_from_slice(&checksum.to_le_bytes());
    });
    assert!(matches!(open(&disk), Err(Error::NewerFormat { version: 2, .. })));
}

#[test]
fn seeks_find_the_first_match_among_unordered_times_and_large_offsets() {
    [1 << 31, 1 << 32].into_iter().for_each(seeks_across);
}

fn seeks_across(offset: u64) {
    let mut rng = fastrand::Rng::with_seed(3);
    let base = offset - 2000;
    let entries: Vec<_> = (1..=400)
        .map(|index| {
            let mut entry = entry(index, 1, rng.usize(..4000));
            entry.envelope.offset += base;
            entry.envelope.time_max = index as i64 * 10 + rng.i64(0..500);
            if index % 7 == 0 {
                entry.envelope = Envelope::default();
            }
            entry
        })
        .collect();
    for segment_bytes in [14, 100_000, 1 << 30] {
        let dir = tempfile::tempdir().unwrap();
        Storage::format(&OsDisk, dir.path(), 1 << 20, 1).unwrap();
        let open = || Storage::open(Arc::new(OsDisk), dir.path()).unwrap();
        open().write([(LOG, create(segment_bytes)), (LOG, Op::Append(entries.clone()))]).unwrap();
        let reader = open().reader();
        let committed = || entries[..390].iter().filter(|entry| entry.envelope.offset_count > 0);
        for probe in (0..4600).step_by(13) {
            let first = |seek| reader.read(LOG, seek, 391, 1).unwrap().pop();
            let by_time = committed().find(|entry| entry.envelope.time_max >= probe as i64);
            assert_eq!(first(Seek::Time { time: probe as i64, offset: 0 }).as_ref(), by_time);
            let by_offset = committed().find(|entry| entry.envelope.offset_end() > base + probe);
            assert_eq!(first(Seek::Offset(base + probe)).as_ref(), by_offset);
        }
    }
}

#[test]
fn eviction_spares_a_segments_end_and_drops_nothing_twice() {
    for (mebibytes, evicted) in [(3, 0), (4, 2), (9, 6)] {
        let (disk, mut storage, entries) = written(2 * mebibytes, 512 << 10);
        let of_journal = disk.bytes_evicted();
        storage.write([(LOG, Op::Evict), (LOG, Op::Evict)]).unwrap();
        assert_eq!(disk.bytes_evicted() - of_journal, evicted << 20);
        assert_eq!(read_all(&storage, LOG).unwrap(), entries);
    }
}

#[test]
fn the_journals_copies_do_not_paper_over_a_shortened_segment() {
    let (disk, mut storage, _) = written(1, 200_000);
    storage.write([(LOG, Op::Append(vec![entry(2, 1, 10)]))]).unwrap();
    disk.tamper(Path::new(SEGMENT), |bytes| bytes.truncate(199_000));
    assert!(matches!(open(&disk).unwrap().damage(LOG), Some(Error::Damaged { position: 199_000, .. })));
}

#[test]
fn states_larger_than_the_journal_are_not_rewritten_in_every_round() {
    let (disk, mut storage, _) = written(1, 10);
    let checkpoint = cauce_storage::Checkpoint { index: 1, state: vec![1; 2 << 20].into() };
    storage.write([(LOG, Op::Checkpoint(checkpoint.clone()))]).unwrap();
    disk.fail_after(3); // A write to the segment, and the journal's write and sync.
    storage.write([(LOG, Op::Append(vec![entry(2, 1, 10)]))]).unwrap();
    disk.cut_power(&mut fastrand::Rng::with_seed(1));
    let storage = open(&disk).unwrap();
    assert!(storage.logs().all(|(_, log)| log.index_next == 3 && log.checkpoint == checkpoint));
}
