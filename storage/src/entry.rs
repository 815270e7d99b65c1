//! One entry of a log, and its frame in a segment.
//!
//! ```text
//! checksum u32 | size u32 | index u64 | term u64 | envelope | payload
//! envelope = kind u8 | append time i64 | offset u64 | offset count u32 | time max i64 | tags size u32 | tags
//! ```
//! Numbers are little-endian. The size is the whole frame's, and the checksum is the CRC-32C of all that follows it.

use bytes::{Buf, BufMut, Bytes};
use crc_fast::{CrcAlgorithm, Digest};

/// The largest frame. It bounds what a damaged size field can make a reader allocate.
pub const ENTRY_BYTES_MAX: usize = 16 << 20;

const PREFIX_BYTES: usize = 24;
const ENVELOPE_BYTES_MIN: usize = 33;
pub(crate) const FRAME_BYTES_MIN: usize = PREFIX_BYTES + ENVELOPE_BYTES_MIN;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Counts every entry, from 1. It is not an offset, which counts records.
    pub index: u64,
    pub term: u64,
    pub envelope: Envelope,
    pub payload: Bytes,
}

/// What is known about a payload without opening it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    /// Means what the log's owner says it does. 0 is an entry that changes nothing, and those from 128 up are kept
    /// for Raft's own use, such as changes of membership.
    pub kind: u8,
    /// The leader's clock when it took the entry, in milliseconds since 1970.
    pub append_time: i64,
    /// The first record's offset. It and `time_max` mean nothing when `offset_count` is 0.
    pub offset: u64,
    pub offset_count: u32,
    /// The greatest timestamp among the records.
    pub time_max: i64,
    /// Tagged fields, in the owner's encoding.
    pub tags: Bytes,
}

impl Envelope {
    pub fn encode(&self, buffer: &mut Vec<u8>) {
        buffer.reserve(ENVELOPE_BYTES_MIN + self.tags.len());
        buffer.put_u8(self.kind);
        buffer.put_i64_le(self.append_time);
        buffer.put_u64_le(self.offset);
        buffer.put_u32_le(self.offset_count);
        buffer.put_i64_le(self.time_max);
        buffer.put_u32_le(self.tags.len() as u32);
        buffer.put_slice(&self.tags);
    }

    /// Takes an envelope off the front of `bytes`.
    pub fn decode(bytes: &mut Bytes) -> Option<Self> {
        if bytes.len() < ENVELOPE_BYTES_MIN {
            return None;
        }
        let envelope = Self {
            kind: bytes.get_u8(),
            append_time: bytes.get_i64_le(),
            offset: bytes.get_u64_le(),
            offset_count: bytes.get_u32_le(),
            time_max: bytes.get_i64_le(),
            tags: match bytes.get_u32_le() as usize {
                size if size <= bytes.len() => bytes.split_to(size),
                _ => return None,
            },
        };
        envelope.offset.checked_add(envelope.offset_count.into()).and(Some(envelope))
    }

    /// The offset after the last record.
    pub fn offset_end(&self) -> u64 {
        self.offset + u64::from(self.offset_count)
    }

    /// The size of the frame that holds this envelope and `payload`.
    pub fn frame_size(&self, payload: &[u8]) -> usize {
        FRAME_BYTES_MIN + self.tags.len() + payload.len()
    }
}

impl Entry {
    /// The size of its frame.
    pub fn size(&self) -> usize {
        self.envelope.frame_size(&self.payload)
    }

    /// The frame up to the payload, which is written from where it lies.
    pub(crate) fn frame_head(&self) -> Bytes {
        assert!(self.size() <= ENTRY_BYTES_MAX, "an entry of {} bytes could not be read back", self.size());
        let mut head = Vec::with_capacity(self.size() - self.payload.len());
        head.put_u32_le(0);
        head.put_u32_le(self.size() as u32);
        head.put_u64_le(self.index);
        head.put_u64_le(self.term);
        self.envelope.encode(&mut head);
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&head[4..]);
        digest.update(&self.payload);
        head[..4].copy_from_slice(&(digest.finalize() as u32).to_le_bytes());
        head.into()
    }

    /// The size that the frame at the start of `bytes` claims, if that much of it is there.
    pub(crate) fn claimed_size(bytes: &[u8]) -> Option<usize> {
        Some(bytes.get(4..8)?.get_u32_le() as usize)
    }

    /// `None` if the frame, which is at least [`FRAME_BYTES_MIN`] long, is damaged.
    pub(crate) fn from_frame(mut frame: Bytes) -> Option<Self> {
        if frame.get_u32_le() != crc_fast::crc32_iscsi(&frame) {
            return None;
        }
        frame.advance(4);
        let (index, term) = (frame.get_u64_le(), frame.get_u64_le());
        Some(Self { index, term, envelope: Envelope::decode(&mut frame)?, payload: frame })
    }
}
