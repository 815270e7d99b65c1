//! What a broker gives a guest: records, and the state of their keys.

use crate::{
    Header, Headers, Malformed,
    wire::{Fields, ItemWriter},
};

const KEY: u8 = 1;
const RECORD: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    Key(Key<'a>),
    Record(Record<'a>),
}

/// Comes before the first record that has this key. Keys are numbered from 0 as they come; the number is their *slot*.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<'a> {
    pub key: Option<&'a [u8]>,
    pub state: Option<&'a [u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a, H = Headers<'a>> {
    pub slot: u32,
    /// Which of the function's inputs it is from.
    pub input: u32,
    pub partition: u32,
    /// From 1.
    pub attempt: u32,
    pub offset: u64,
    pub timestamp: i64,
    pub value: Option<&'a [u8]>,
    pub headers: H,
}

impl Key<'_> {
    pub fn write(self, buffer: &mut Vec<u8>) {
        ItemWriter::write(buffer, KEY, |item| {
            item.bytes(self.key).bytes(self.state);
        });
    }
}

impl<'a, H: IntoIterator<Item = Header<'a>>> Record<'a, H> {
    pub fn write(self, buffer: &mut Vec<u8>) {
        ItemWriter::write(buffer, RECORD, |item| {
            item.u32(self.slot).u32(self.input).u32(self.partition).u32(self.attempt);
            item.u64(self.offset).u64(self.timestamp as u64).bytes(self.value).headers(self.headers);
        });
    }
}

/// Skips items of unknown kinds, which a newer broker may add for newer guests.
pub fn read(buffer: &[u8]) -> impl Iterator<Item = Result<Item<'_>, Malformed>> {
    Fields::items(buffer).filter_map(|item| item.and_then(|(kind, fields)| read_item(kind, fields)).transpose())
}

fn read_item(kind: u8, mut fields: Fields<'_>) -> Result<Option<Item<'_>>, Malformed> {
    Ok(match kind {
        KEY => Some(Item::Key(Key { key: fields.bytes()?, state: fields.bytes()? })),
        RECORD => Some(Item::Record(Record {
            slot: fields.u32()?,
            input: fields.u32()?,
            partition: fields.u32()?,
            attempt: fields.u32()?,
            offset: fields.u64()?,
            timestamp: fields.u64()? as i64,
            value: fields.bytes()?,
            headers: fields.headers()?,
        })),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_items_and_fields_are_skipped() {
        let buffer = [&[99, 1, 0, 0, 0, 7][..], &[KEY, 10, 0, 0, 0], &[1, 0, 0, 0, b'k'], &[0xff; 4], &[7]].concat();
        assert_eq!(read(&buffer).collect::<Vec<_>>(), [Ok(Item::Key(Key { key: Some(b"k"), state: None }))]);
    }
}
