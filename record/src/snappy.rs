//! Snappy as Kafka's clients use it. Java's wraps blocks in the framing of the xerial library, and others send one bare block.

use bytes::{Buf, BufMut};

use crate::{Error, limits::BATCH_DECOMPRESSED_BYTES_MAX};

/// A magic string, the framing's version, and the oldest version that can read it.
const HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const MAGIC_BYTES: usize = 8;
const BLOCK_BYTES: usize = 32 << 10;

pub fn compress(records: &[u8]) -> Result<Vec<u8>, snap::Error> {
    let (mut encoder, mut framed) = (snap::raw::Encoder::new(), HEADER.to_vec());
    for block in records.chunks(BLOCK_BYTES) {
        let compressed = encoder.compress_vec(block)?;
        framed.put_u32(compressed.len() as u32);
        framed.put_slice(&compressed);
    }
    Ok(framed)
}

pub fn decompress(body: &[u8]) -> Result<Vec<u8>, Error> {
    let mut records = Vec::new();
    if !body.starts_with(&HEADER[..MAGIC_BYTES]) {
        return append_block(&mut records, body).map(|()| records);
    }
    let mut rest = body.get(HEADER.len()..).ok_or(Error::UNDECODABLE)?;
    while !rest.is_empty() {
        let size = rest.try_get_u32().map_err(|_| Error::UNDECODABLE)?;
        append_block(&mut records, rest.split_off(..size as usize).ok_or(Error::UNDECODABLE)?)?;
    }
    Ok(records)
}

fn append_block(records: &mut Vec<u8>, block: &[u8]) -> Result<(), Error> {
    let (start, size) = (records.len(), snap::raw::decompress_len(block).map_err(|_| Error::UNDECODABLE)?);
    if size > BATCH_DECOMPRESSED_BYTES_MAX - start {
        return Err(Error::DecompressedTooLarge);
    }
    records.resize(start + size, 0);
    snap::raw::Decoder::new().decompress(block, &mut records[start..]).map(drop).map_err(|_| Error::UNDECODABLE)
}
