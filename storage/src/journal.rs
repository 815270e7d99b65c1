//! The journal: the one file that is synced in every round, and the only authority on where each log ends.
//!
//! Two files of a fixed size take turns. Writing over old bytes changes no file metadata, which makes a sync cheap.
//! A turn is a *generation*, and its first round holds the whole state of every log.
//!
//! ```text
//! round = checksum u32 | size u32 | generation u64 | sequence u64 | changes, as protobuf | zeros to a whole block
//! ```
//! The checksum is mixed with a number from the preamble, so that no user's record can pass for a round.
//!
//! A *seal* has that form too, and says how many rounds the generation has synced. It takes the place of the other file's first round, so
//! that no damage to one file can make the journal look shorter than that.

use std::path::Path;

use bytes::{Buf, BufMut, Bytes};
use prost::Message;

use crate::{Access, Checkpoint, Disk, Error, LogId, Result, Settings, disk::File, preamble::Preamble};

/// Holds the salt of the checksums, and the size that the file was given.
const PREAMBLE: Preamble<2> = Preamble { magic: *b"CAUCEJNL", version: 1 };
pub(crate) const NAMES: [&str; 2] = ["journal-0", "journal-1"];
const HEADER_BYTES: usize = 24;
/// Disks tear and lose whole blocks. So rounds share none: a torn one must not take an earlier one with it.
const BLOCK_BYTES: usize = 4096;
/// A journal that is never quiet is sealed after a generation's first round, and then after this many.
const UNSEALED_ROUNDS_MAX: u64 = 512;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Round {
    #[prost(message, repeated, tag = "1")]
    pub changes: Vec<Change>,
}

/// What a round did to one log.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Change {
    #[prost(uint64, tag = "1")]
    pub log: LogId,
    #[prost(bool, tag = "2")]
    pub removed: bool,
    #[prost(uint64, tag = "3")]
    pub index_next: u64,
    #[prost(uint64, tag = "4")]
    pub commit: u64,
    /// Absent if unchanged.
    #[prost(message, optional, tag = "5")]
    pub settings: Option<Settings>,
    /// Absent if unchanged.
    #[prost(message, optional, tag = "6")]
    pub checkpoint: Option<Checkpoint>,
    /// The segments were synced, so copies in earlier rounds are obsolete.
    #[prost(bool, tag = "7")]
    pub synced: bool,
    #[prost(message, optional, tag = "8")]
    pub copy: Option<SegmentCopy>,
}

/// Bytes that were written to a segment without syncing it.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct SegmentCopy {
    /// The segment's first index.
    #[prost(uint64, tag = "1")]
    pub segment: u64,
    #[prost(uint64, tag = "2")]
    pub position: u64,
    #[prost(bytes = "bytes", tag = "3")]
    pub bytes: Bytes,
}

pub(crate) struct Journal {
    files: [File; 2],
    salt: u32,
    /// The size that the files were given.
    capacity: u64,
    /// Where this generation ends. Beyond `capacity` only if its first round would leave too little room for others.
    position_end: u64,
    generation: u64,
    sequence_next: u64,
    position: u64,
}

impl Journal {
    pub fn format(disk: &dyn Disk, dir: &Path, capacity: u64, salt: u32) -> Result<()> {
        let files = open_files(disk, dir, Access::Write)?;
        for file in &files {
            let mut bytes = PREAMBLE.encode([salt.into(), capacity]);
            bytes.resize(capacity as usize, 0);
            file.write(0, &[&bytes])?;
            file.sync()?;
        }
        Self { files, salt, capacity, position_end: 0, generation: 0, sequence_next: 0, position: 0 }
            .restart(Round::default())?;
        disk.sync_dir(dir).map_err(Error::io("sync", dir))
    }

    /// Reads the current generation. The caller must [`restart`](Self::restart) before it appends.
    ///
    /// | Found | Meaning | Done |
    /// |---|---|---|
    /// | a bad round, and no later one or seal | a torn write, never acknowledged | dropped |
    /// | a bad round, and a later one or a seal | it had been synced | [`Error::Damaged`] |
    /// | no first round in either file | | [`Error::Damaged`] |
    /// | a file that is shorter than it was made | | [`Error::Damaged`] |
    pub fn open(disk: &dyn Disk, dir: &Path) -> Result<(Self, Vec<Change>)> {
        open_files(disk, dir, Access::Read)?; // Opening to write would hide that one is missing.
        let files = open_files(disk, dir, Access::Write)?;
        let (mut frames, mut salt, mut capacity) = ([Vec::new(), Vec::new()], 0, 0);
        for (file, frames) in files.iter().zip(&mut frames) {
            [salt, capacity] = PREAMBLE.read(file)?;
            let size = file.size()?;
            if size < capacity {
                return Err(file.damaged(size, "it has been cut short"));
            }
            // After a kill, the rounds that are about to be trusted may be only in the page cache.
            file.sync()?;
            let bytes = file.read(0, size as usize)?;
            // Read or written in one go, it is cached in large pages, and each round would pay for a whole one.
            file.evict(0..size);
            let starts = (BLOCK_BYTES..bytes.len()).step_by(BLOCK_BYTES);
            frames.extend(starts.filter_map(|position| Frame::at(&bytes, position, salt as u32)));
        }

        let generation = frames.iter().flatten().map(|frame| frame.generation).max();
        let generation = generation.ok_or_else(|| files[0].damaged(0, "the journal has no whole round"))?;
        frames.iter_mut().for_each(|frames| frames.retain(|frame| frame.generation == generation));
        let (file, rounds, seal) =
            (&files[turn(generation)], &frames[turn(generation)], frames[turn(generation + 1)].first());
        let (mut changes, mut position) = (Vec::new(), BLOCK_BYTES);
        for (sequence, frame) in rounds.iter().enumerate() {
            let damaged = || file.damaged(position as u64, "a round that had been synced fails its checksum");
            if frame.sequence != sequence as u64 {
                return Err(damaged());
            }
            let size = frame.body.len();
            changes.extend(Round::decode(&frame.body[..]).map_err(|_| damaged())?.changes);
            position += (HEADER_BYTES + size).next_multiple_of(BLOCK_BYTES);
        }
        if seal.is_some_and(|seal| {
            seal.body[..].first_chunk().is_none_or(|&count| u64::from_le_bytes(count) > rounds.len() as u64)
        }) {
            return Err(file.damaged(position as u64, "a round that had been sealed is missing"));
        }
        Ok((
            Self { files, salt: salt as u32, capacity, position_end: 0, generation, sequence_next: 0, position: 0 },
            changes,
        ))
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    pub fn has_room_for(&self, round: &Round) -> bool {
        let size = (HEADER_BYTES + round.encoded_len()).next_multiple_of(BLOCK_BYTES);
        self.position + size as u64 <= self.position_end
    }

    /// Writes a round and syncs it.
    pub fn append(&mut self, round: &Round) -> Result<()> {
        let bytes = self.frame(self.sequence_next, round.encoded_len(), |bytes| {
            round.encode(bytes).expect("a vector grows as needed")
        });
        let file = &self.files[turn(self.generation)];
        file.write(self.position, &[&bytes])?;
        file.sync()?;
        self.position += bytes.len() as u64;
        self.sequence_next += 1;
        if self.sequence_next % UNSEALED_ROUNDS_MAX == 1 { self.seal() } else { Ok(()) }
    }

    /// From now on, damage to the rounds so far is not taken for a torn write.
    pub fn seal(&self) -> Result<()> {
        let file = &self.files[turn(self.generation + 1)];
        file.write(
            BLOCK_BYTES as u64,
            &[&self.frame(0, size_of::<u64>(), |bytes| bytes.put_u64_le(self.sequence_next))],
        )?;
        file.sync()
    }

    /// Begins the next generation, in the other file. Every segment must have been synced.
    pub fn restart(&mut self, whole_state: Round) -> Result<()> {
        (self.generation, self.sequence_next, self.position) = (self.generation + 1, 0, BLOCK_BYTES as u64);
        self.append(&whole_state)?;
        self.position_end = self.capacity.max(2 * self.position);
        Ok(())
    }

    fn frame(&self, sequence: u64, body_bytes: usize, put_body: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let size = HEADER_BYTES + body_bytes;
        let mut bytes = Vec::with_capacity(size.next_multiple_of(BLOCK_BYTES));
        bytes.put_u32_le(0);
        bytes.put_u32_le(size as u32);
        bytes.put_u64_le(self.generation);
        bytes.put_u64_le(sequence);
        put_body(&mut bytes);
        let checksum = crc_fast::crc32_iscsi(&bytes[4..]) ^ self.salt;
        bytes[..4].copy_from_slice(&checksum.to_le_bytes());
        bytes.resize(size.next_multiple_of(BLOCK_BYTES), 0);
        bytes
    }
}

/// Which file has a generation's rounds.
fn turn(generation: u64) -> usize {
    generation as usize % 2
}

fn open_files(disk: &dyn Disk, dir: &Path, access: Access) -> Result<[File; 2]> {
    let [even, odd] = NAMES.map(|name| File::open(disk, dir.join(name), access));
    Ok([even?, odd?])
}

/// A whole round or seal, of any generation.
struct Frame {
    generation: u64,
    sequence: u64,
    body: Bytes,
}

impl Frame {
    fn at(file: &Bytes, position: usize, salt: u32) -> Option<Self> {
        let mut header = file.get(position..position + HEADER_BYTES)?;
        let (checksum, size) = (header.get_u32_le(), header.get_u32_le() as usize);
        let (generation, sequence) = (header.get_u64_le(), header.get_u64_le());
        // Every round takes a block at least. Testing that first spares checksumming what is plainly payload.
        if size < HEADER_BYTES || sequence >= (position / BLOCK_BYTES) as u64 || generation >> 48 != 0 {
            return None;
        }
        let whole = crc_fast::crc32_iscsi(file.get(position + 4..position + size)?) ^ salt == checksum;
        whole.then(|| Self { generation, sequence, body: file.slice(position + HEADER_BYTES..position + size) })
    }
}
