//! Trimming, rewriting, replacing and mending a log.

use std::path::Path;

use bytes::Bytes;
use cauce_storage::{Disk, Entry, Envelope, Error, LogState, Op, Scrubbed, Seek, SimDisk, Storage};

use crate::{LOG, SEGMENT, create, entry, formatted, open, read_all, written};

fn state(storage: &Storage) -> LogState {
    storage.logs().next().unwrap().1.clone()
}

/// Those that hold records.
fn kept(storage: &Storage) -> Vec<Entry> {
    assert!(storage.damage(LOG).is_none(), "{:?}", storage.damage(LOG));
    let (mut entries, end) = (Vec::<Entry>::new(), state(storage).index_next);
    loop {
        let from = Seek::Index(entries.last().map_or(1, |last| last.index + 1));
        match storage.reader().read(LOG, from, end, 10_000).unwrap() {
            more if more.is_empty() => return entries.into_iter().filter(|entry| entry.envelope.kind != 0).collect(),
            more => entries.extend(more),
        }
    }
}

/// Makes one random change, having first put in `next` what the log should hold if it takes effect.
fn change(storage: &mut Storage, disk: &SimDisk, next: &mut Vec<Entry>, rng: &mut fastrand::Rng) -> Result<(), Error> {
    let (old, reader) = (state(storage), storage.reader());
    let last = old.index_next - 1;
    match rng.u8(..8) {
        0..4 => {
            let entries: Vec<_> = (1..=rng.u64(1..4)).map(|n| entry(last + n, 1, rng.usize(..9000))).collect();
            next.extend(entries.clone());
            let seal = rng.bool().then_some(Op::Seal);
            storage.write([Op::Append(entries), Op::Commit(last)].into_iter().chain(seal).map(|op| (LOG, op)))?;
        }
        4 => {
            let index = reader.sealed_before(LOG, 10 * rng.u64(..=old.commit));
            next.retain(|entry| entry.index > index || index > old.commit);
            let ops = [Op::Floor(index), Op::Discard(index)].into_iter().filter(|_| index <= old.commit);
            storage.write(ops.map(|op| (LOG, op)))?;
        }
        5 | 6 => {
            storage.write([(LOG, Op::Floor(old.commit))])?;
            let Some(mut rewrite) = reader.rewrite(LOG, rng.u64(..=last), last, rng.u64(..40_000))? else {
                return Ok(());
            };
            let indexes = rewrite.indexes();
            next.retain(|entry| !indexes.contains(&entry.index) || rng.bool());
            next.iter()
                .filter(|entry| indexes.contains(&entry.index))
                .try_for_each(|entry| rewrite.push(entry.clone()))?;
            assert!(rewrite.commit()?);
        }
        _ => {
            let mut new = LogState { index_next: last + 6, commit: last + 5, ..old };
            let settings = &mut new.settings;
            (settings.generation, settings.discarded) = (rng.u64(1..), last + 1);
            (settings.floor, settings.sealed) = (last + 5, last + 5);
            *next = [3, 5].map(|n| entry(last + n, 1, 5000)).into();
            let mut draft = reader.draft(LOG, settings.generation, settings.discarded, 0, settings.segment_bytes)?;
            next.iter().try_for_each(|entry| draft.push(entry.clone()))?;
            draft.finish(last + 5)?;
            settings.offset_sealed = 10 * (last + 5);
            storage.write([(LOG, Op::Replace(new.into()))])?;
        }
    }
    storage.take_garbage().iter().for_each(|path| drop(disk.remove(path)));
    Ok(())
}

#[test]
fn a_crash_at_any_step_of_a_roll_trim_rewrite_or_replacement_leaves_the_old_log_or_the_new() {
    for seed in 0..200 {
        let (mut rng, disk) = (fastrand::Rng::with_seed(seed), formatted(64 << 10));
        let (mut storage, mut model) = (open(&disk).unwrap(), Vec::new());
        storage.write([(LOG, create([14, 20_000, 1 << 30][seed as usize % 3]))]).unwrap();
        for _ in 0..10 {
            disk.fail_after(rng.u64(..150));
            let mut next = model.clone();
            while change(&mut storage, &disk, &mut next, &mut rng).is_ok() {
                assert!(kept(&storage) == next, "seed {seed}");
                model.clone_from(&next);
            }
            disk.cut_power(&mut rng);
            storage = open(&disk).unwrap();
            let found = kept(&storage);
            assert!(found == model || found == next, "seed {seed}");
            let segments = disk.files().iter().filter(|path| path.starts_with("/data/logs")).count() as u64;
            assert!(
                segments <= 2 * (state(&storage).index_next - 1 - state(&storage).settings.discarded),
                "seed {seed}"
            );
            model = found;
        }
    }
}

#[test]
fn a_full_segment_is_sealed_without_waiting_for_another_entry() {
    let mut storage = open(&formatted(1 << 20)).unwrap();
    storage.write([(LOG, create(14)), (LOG, Op::Append(vec![entry(1, 1, 10)]))]).unwrap();
    assert_eq!(storage.reader().extent(LOG).map(|extent| (extent.sealed, extent.bytes_unsealed)), Some((1, 0)));
}

#[test]
fn scrubbing_finds_rot_anywhere_and_mending_undoes_it() {
    let damages: [fn(&mut Vec<u8>); 6] = [
        |bytes| bytes[15] ^= 1,
        |bytes| bytes[47] ^= 0x80,
        |bytes| bytes[100_000] ^= 1,
        |bytes| *bytes.last_mut().unwrap() ^= 1,
        |bytes| bytes.truncate(70_000),
        Vec::clear,
    ];
    for damage in damages {
        let (disk, storage, entries) = written(50, 5000);
        disk.tamper(Path::new(SEGMENT), damage);
        let (reader, mut index, mut wounds) = (storage.reader(), 1, 0);
        loop {
            match reader.scrub(LOG, Seek::Index(index), 51, 12_000).unwrap() {
                Scrubbed::Done => break,
                Scrubbed::Sound { index_next, .. } => index = index_next,
                Scrubbed::Wounded(wound) => {
                    assert!(reader.mend(LOG, &wound, &entries[wound.index() as usize - 1..][..1]).unwrap());
                    wounds += 1;
                }
            }
        }
        assert!(wounds > 0 && index == 51);
        disk.cut_power(&mut fastrand::Rng::with_seed(1));
        assert_eq!(read_all(&open(&disk).unwrap(), LOG).unwrap(), entries);
    }
}

#[test]
fn the_offset_that_keeps_some_bytes_keeps_no_fewer_and_no_record_more() {
    let (_, storage, entries) = written(50, 5000);
    let size = entries[0].size() as u64;
    for (bytes, offset) in
        [(0, 500), (1, 499), (size / 2, 495), (size, 490), (size + 1, 489), (30 * size, 200), (1 << 30, 0)]
    {
        assert_eq!(storage.reader().offset_keeping(LOG, bytes, 51).unwrap(), offset, "{bytes} bytes");
    }
}

#[test]
fn a_segment_that_compaction_has_emptied_of_records_expires_no_sooner_for_that() {
    let (_, mut storage, entries) = written(2, 10);
    storage.write([Op::Commit(2), Op::Seal, Op::Floor(2)].map(|op| (LOG, op))).unwrap();
    let reader = storage.reader();
    let mut rewrite = reader.rewrite(LOG, 1, 3, 1 << 20).unwrap().unwrap();
    let envelope = Envelope { offset_count: 0, ..entries[1].envelope.clone() };
    rewrite.push(Entry { envelope, payload: Bytes::new(), ..entries[1].clone() }).unwrap();
    assert!(rewrite.commit().unwrap());
    assert_eq!([0, 19, 20].map(|offset| reader.sealed_before(LOG, offset)), [0, 0, 2]);
    storage.write([(LOG, Op::Append(vec![entry(3, 1, 10)]))]).unwrap();
    assert_eq!([0, 19, 20].map(|offset| reader.sealed_before(LOG, offset)), [0, 0, 2]);
}

#[test]
fn a_copy_of_a_segment_without_records_expires_no_sooner_than_its_original() {
    let mut storage = open(&formatted(64 << 10)).unwrap();
    let (reader, mut log) = (storage.reader(), LogState { index_next: 4, commit: 3, ..LogState::default() });
    let mut draft = reader.draft(LOG, 1, 0, 0, 14).unwrap();
    let emptied = Envelope { offset_count: 0, ..entry(1, 1, 0).envelope };
    draft.push(Entry { envelope: emptied, ..entry(1, 1, 0) }).unwrap();
    draft.push(entry(3, 1, 10)).unwrap();
    draft.finish(3).unwrap();
    let settings = &mut log.settings;
    (settings.generation, settings.floor, settings.sealed, settings.offset_sealed) = (1, 3, 3, 30);
    storage.write([(LOG, Op::Replace(log.into()))]).unwrap();
    assert_eq!([0, 19, 20, 30].map(|offset| reader.sealed_before(LOG, offset)), [0, 0, 1, 3]);
}
