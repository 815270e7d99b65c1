//! One object of the archive.
//!
//! ```text
//! "CAUCEARC" | version u32 | index size u32 | BlockIndex | block ...
//! ```
//! Numbers are little-endian. A block is a `Chunk` of batches with their envelopes, and the index has its CRC-32C. The object's name has
//! that of all before the first block, and all that is needed to choose the object, so that a listing is the only catalog.

use std::{fmt, mem, ops::Range};

use bytes::{Buf, Bytes};
use cauce_objects::Listed;
use cauce_proto::{
    Error, Result,
    internal::{Block, BlockIndex, Chunk},
};
use cauce_storage::Entry;
use crc_fast::crc32_iscsi;
use prost::Message;

use crate::peer;

const MAGIC: &[u8] = b"CAUCEARC";
const VERSION: u32 = 1;
const PREAMBLE_BYTES: usize = 16;
/// All before the first block, so that one request gets it.
const HEAD_BYTES_MAX: u64 = 16 << 10;
const EXTENSION: &str = ".batches";

/// It sorts by its end, and so does its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Object {
    /// It has all the records from `start` up to `end`.
    pub end: u64,
    pub start: u64,
    /// The greatest among them, and never negative.
    pub time_max: i64,
    pub append_time_max: i64,
    head_crc32c: u32,
    bytes: u64,
}

/// A block, and where it is in its object.
#[derive(Clone, Copy)]
pub struct Spot {
    pub block: Block,
    pub position: u64,
}

pub struct Builder {
    offsets: Range<u64>,
    append_time_max: i64,
    block_bytes: usize,
    index: BlockIndex,
    blocks: Vec<Bytes>,
    /// The entries of the next block, and their size.
    open: (Vec<Entry>, usize),
    pub bytes: usize,
}

impl Object {
    /// `None` for anything else that is in the folder.
    pub fn of(Listed { name, bytes }: &Listed) -> Option<Self> {
        let parts = Vec::from_iter(name.strip_suffix(EXTENSION)?.split('-'));
        let [end, start, time_max, append_time_max, crc] = parts[..] else { return None };
        Some(Self {
            start: start.parse().ok()?,
            end: end.parse().ok()?,
            time_max: time_max.parse().ok()?,
            append_time_max: append_time_max.parse().ok()?,
            head_crc32c: u32::from_str_radix(crc, 16).ok()?,
            bytes: *bytes,
        })
    }

    /// Sorts just before the names of those that end after this offset.
    pub fn name_before(offset: u64) -> String {
        format!("{:020}", offset.saturating_add(1))
    }

    pub fn head(&self) -> Range<u64> {
        0..self.bytes.min(HEAD_BYTES_MAX)
    }

    /// From the bytes of its [`head`](Self::head).
    pub fn parse_index(&self, head: &[u8]) -> Result<Vec<Spot>> {
        let mut preamble =
            head.get(..PREAMBLE_BYTES).and_then(|it| it.strip_prefix(MAGIC)).ok_or_else(|| self.damage())?;
        let (version, size) = (preamble.get_u32_le(), PREAMBLE_BYTES + preamble.get_u32_le() as usize);
        let head =
            head.get(..size).filter(|head| crc32_iscsi(head) == self.head_crc32c).ok_or_else(|| self.damage())?;
        if version > VERSION {
            return Err(Error::internal(format_args!(
                "the archived object {self} has format version {version}, which this release cannot read: run a newer Cauce"
            )));
        }
        let blocks = BlockIndex::decode(&head[PREAMBLE_BYTES..]).map_err(|_| self.damage())?.blocks;
        let mut end = size as u64;
        let place = |block: Block| {
            end += u64::from(block.bytes);
            Spot { block, position: end - u64::from(block.bytes) }
        };
        let spots = Vec::from_iter(blocks.into_iter().map(place));
        if end == self.bytes { Ok(spots) } else { Err(self.damage()) }
    }

    pub fn parse_block(&self, block: Block, bytes: Bytes) -> Result<Vec<Entry>> {
        let chunk = (crc32_iscsi(&bytes) == block.crc32c).then(|| Chunk::decode(bytes).ok()).flatten();
        chunk.ok_or_else(|| self.damage())?.entries.into_iter().map(peer::from_wire).collect()
    }

    fn damage(&self) -> Error {
        Error::internal(format_args!("the archived object {self} is damaged: restore it in the store"))
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { start, end, time_max, append_time_max, head_crc32c, .. } = self;
        write!(f, "{end:020}-{start:020}-{time_max}-{append_time_max}-{head_crc32c:08x}{EXTENSION}")
    }
}

impl Spot {
    pub fn range(&self) -> Range<u64> {
        self.position..self.position + u64::from(self.block.bytes)
    }
}

impl Builder {
    pub fn new(start: u64, block_bytes: usize) -> Self {
        let (index, blocks, open) = Default::default();
        Self { offsets: start..start, append_time_max: 0, block_bytes, index, blocks, open, bytes: 0 }
    }

    pub fn end(&self) -> u64 {
        self.offsets.end
    }

    /// Notes that there is no record before `end` but those that it has been given.
    pub fn reach(&mut self, end: u64) {
        self.offsets.end = end;
    }

    pub fn push(&mut self, entry: Entry) {
        if self.open.1 + entry.size() > self.block_bytes {
            self.close_block();
        }
        (self.offsets.end, self.bytes) = (entry.envelope.offset_end(), self.bytes + entry.size());
        self.append_time_max = self.append_time_max.max(entry.envelope.append_time);
        self.open.1 += entry.size();
        self.open.0.push(entry);
    }

    /// Also returns its bytes.
    pub fn finish(mut self) -> (Object, Vec<Bytes>) {
        self.close_block();
        let index = self.index.encode_to_vec();
        let head = [MAGIC, &VERSION.to_le_bytes(), &(index.len() as u32).to_le_bytes(), &index].concat();
        assert!(head.len() as u64 <= HEAD_BYTES_MAX, "an object has few blocks");
        let time_max = self.index.blocks.iter().fold(0, |time, block| block.time_max.max(time));
        let (Range { start, end }, head_crc32c) = (self.offsets, crc32_iscsi(&head));
        self.blocks.insert(0, head.into());
        let bytes = self.blocks.iter().map(|part| part.len() as u64).sum();
        (Object { start, end, time_max, append_time_max: self.append_time_max, head_crc32c, bytes }, self.blocks)
    }

    fn close_block(&mut self) {
        let (entries, _) = mem::take(&mut self.open);
        let Some(time_max) = entries.iter().map(|entry| entry.envelope.time_max).max() else { return };
        let bytes =
            Chunk { entries: entries.into_iter().map(peer::to_wire).collect(), pairs: Vec::new() }.encode_to_vec();
        let (offset_end, crc32c) = (self.offsets.end, crc32_iscsi(&bytes));
        self.index.blocks.push(Block { offset_end, time_max, bytes: bytes.len() as u32, crc32c });
        self.blocks.push(bytes.into());
    }
}

#[cfg(test)]
mod tests {
    use cauce_storage::Envelope;

    use super::*;

    fn read(object: &Object, bytes: &Bytes) -> Result<Vec<Entry>> {
        let block = |spot: Spot| bytes.slice(spot.range().start as usize..spot.range().end as usize);
        let blocks = object.parse_index(bytes)?.into_iter().map(|spot| object.parse_block(spot.block, block(spot)));
        Ok(blocks.collect::<Result<Vec<_>>>()?.concat())
    }

    #[test]
    fn an_object_gives_its_entries_back_and_no_flipped_bit_goes_unseen() {
        let entry = |number: u64| Entry {
            index: 3 * number,
            term: 2,
            envelope: Envelope { kind: 1, offset: 5 * number, offset_count: 5, time_max: 9, ..Envelope::default() },
            payload: vec![number as u8; 20].into(),
        };
        let (mut builder, entries) = (Builder::new(7, 160), Vec::from_iter((1..6).map(entry)));
        entries.iter().for_each(|entry| builder.push(entry.clone()));
        let (object, parts) = builder.finish();
        let bytes = parts.concat();
        assert_eq!(Object::of(&Listed { name: object.to_string(), bytes: bytes.len() as u64 }), Some(object));
        assert_eq!((object.start, object.end, object.time_max, parts.len()), (7, 30, 9, 4));
        assert_eq!(read(&object, &bytes.clone().into()), Ok(entries));
        for bit in 0..8 * bytes.len() {
            let mut damaged = bytes.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(read(&object, &damaged.into()).is_err(), "bit {bit}");
        }
    }
}
