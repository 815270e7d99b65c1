//! What a broker gives a guest: records and timers, and the state of their keys.

use crate::{
    Clock, Header, Headers, Malformed,
    wire::{Fields, ItemWriter},
};

const KEY: u8 = 1;
const RECORD: u8 = 2;
const TIMER: u8 = 3;

const LATE: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    Key(Key<'a>),
    Event(Event<'a>),
}

/// Comes before the first event that has this key. Keys are numbered from 0 as they come; the number is their *slot*.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<'a> {
    pub key: Option<&'a [u8]>,
    pub state: Option<&'a [u8]>,
    /// Of the state.
    pub version: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event<'a, H = Headers<'a>> {
    pub slot: u32,
    pub partition: u32,
    /// From 1.
    pub attempt: u32,
    pub timestamp: i64,
    pub watermark: i64,
    pub cause: Cause<'a, H>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause<'a, H = Headers<'a>> {
    Record { input: u32, is_late: bool, offset: u64, value: Option<&'a [u8]>, headers: H },
    Timer { clock: Clock, name: &'a str },
}

impl Key<'_> {
    pub fn write(self, buffer: &mut Vec<u8>) {
        ItemWriter::write(buffer, KEY, |item| {
            item.bytes(self.key).bytes(self.state).u32(self.version);
        });
    }
}

impl<'a, H: IntoIterator<Item = Header<'a>>> Event<'a, H> {
    pub fn write(self, buffer: &mut Vec<u8>) {
        let kind = if matches!(self.cause, Cause::Record { .. }) { RECORD } else { TIMER };
        ItemWriter::write(buffer, kind, |item| {
            item.u32(self.slot).u32(self.partition).u32(self.attempt);
            item.u64(self.timestamp as u64).u64(self.watermark as u64);
            match self.cause {
                Cause::Record { input, is_late, offset, value, headers } => {
                    item.u32(input).u32(if is_late { LATE } else { 0 }).u64(offset).bytes(value).headers(headers);
                }
                Cause::Timer { clock, name } => {
                    item.u32(clock as u32).bytes(Some(name.as_bytes()));
                }
            }
        });
    }
}

/// Skips items of unknown kinds, which a newer broker may add for newer guests.
pub fn read(buffer: &[u8]) -> impl Iterator<Item = Result<Item<'_>, Malformed>> {
    Fields::items(buffer).filter_map(|item| item.and_then(|(kind, fields)| read_item(kind, fields)).transpose())
}

fn read_item(kind: u8, mut fields: Fields<'_>) -> Result<Option<Item<'_>>, Malformed> {
    Ok(match kind {
        KEY => Some(Item::Key(Key { key: fields.bytes()?, state: fields.bytes()?, version: fields.u32()? })),
        RECORD | TIMER => Some(Item::Event(Event {
            slot: fields.u32()?,
            partition: fields.u32()?,
            attempt: fields.u32()?,
            timestamp: fields.u64()? as i64,
            watermark: fields.u64()? as i64,
            cause: match kind {
                RECORD => Cause::Record {
                    input: fields.u32()?,
                    is_late: fields.u32()? & LATE != 0,
                    offset: fields.u64()?,
                    value: fields.bytes()?,
                    headers: fields.headers()?,
                },
                _ => Cause::Timer { clock: Clock::parse(fields.u32()?)?, name: fields.text()? },
            },
        })),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_items_and_fields_are_skipped() {
        let key = [&[KEY, 14, 0, 0, 0][..], &[1, 0, 0, 0, b'k'], &[0xff; 4], &[0; 4], &[7]].concat();
        let buffer = [&[99, 1, 0, 0, 0, 7][..], &key].concat();
        assert_eq!(Vec::from_iter(read(&buffer)), [Ok(Item::Key(Key { key: Some(b"k"), state: None, version: 0 }))]);
    }
}
