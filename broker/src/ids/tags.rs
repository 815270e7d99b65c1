//! The ids of a batch's records, as its tags hold them.

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;

/// Half a SHA-256, so that nobody can make an id that keeps another's record out.
pub type IdHash = [u8; 16];

const ITEM_BYTES: usize = size_of::<u32>() + size_of::<IdHash>();

/// Adds the id of the record with this number in its batch.
pub fn push_id(tags: &mut Vec<u8>, number: u32, id: &[u8]) {
    tags.extend(number.to_be_bytes());
    tags.extend(&digest(&SHA256, id).as_ref()[..size_of::<IdHash>()]);
}

pub fn read(tags: &[u8]) -> impl Iterator<Item = (u32, IdHash)> {
    tags.as_chunks::<ITEM_BYTES>().0.iter().map(|&[a, b, c, d, hash @ ..]| (u32::from_be_bytes([a, b, c, d]), hash))
}

pub fn write(ids: impl Iterator<Item = (u32, IdHash)>) -> Bytes {
    ids.flat_map(|(number, hash)| number.to_be_bytes().into_iter().chain(hash)).collect()
}
