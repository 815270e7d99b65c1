//! Kafka's zigzag varints, and the byte strings that they prefix.

use bytes::{BufMut, BytesMut};

use crate::Error;

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
pub fn put(buffer: &mut BytesMut, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        buffer.put_u8(rest as u8 | 0x80);
        rest >>= 7;
    }
    buffer.put_u8(rest as u8);
}

#[inline]
pub fn take(input: &mut &[u8]) -> Result<i64, Error> {
    let mut value = 0;
    for (position, &byte) in input.iter().enumerate().take(10) {
        value |= u64::from(byte & 0x7f) << (7 * position);
        if byte < 0x80 {
            *input = &input[position + 1..];
            return Ok((value >> 1) as i64 ^ -((value & 1) as i64));
        }
    }
    Err(Error::Malformed("a number is cut short or too long"))
}

#[inline]
pub fn bytes_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| size(bytes.len() as i64) + bytes.len())
}

#[inline]
pub fn put_bytes(buffer: &mut BytesMut, bytes: Option<&[u8]>) {
    put(buffer, bytes.map_or(-1, |bytes| bytes.len() as i64));
    buffer.put_slice(bytes.unwrap_or_default());
}

#[inline]
pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Error> {
    match take(input)? {
        -1 => Ok(None),
        length => usize::try_from(length)
            .ok()
            .and_then(|length| input.split_off(..length))
            .map(Some)
            .ok_or(Error::Malformed("a length reaches beyond its record")),
    }
}
