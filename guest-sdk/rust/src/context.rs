//! What a function can see and do while it handles a record.

use std::marker::PhantomData;

use cauce_abi::{Header, batch::Record, effects::Output};

use crate::{Encode, Error, Function, Headers, Message, Timestamp};

/// The record being handled, and the way to emit others.
pub struct Context<'a, F> {
    pub(crate) record: Record<'a>,
    /// The record's number in its batch.
    pub(crate) number: u32,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) effects: &'a mut Vec<u8>,
    pub(crate) scratch: &'a mut Vec<u8>,
    /// Set by an output that could not be encoded. It fails the record, so `emit` need not return it.
    pub(crate) error: Option<Error>,
    pub(crate) function: PhantomData<F>,
}

impl<'a, F: Function> Context<'a, F> {
    /// The record's own time, not the clock's. So a replay of old records gives the answers that a live run gave.
    pub fn now(&self) -> Timestamp {
        Timestamp::from_millis(self.record.timestamp)
    }

    /// The key that selected the state. The records without one share a state within their partition.
    pub fn key(&self) -> Option<&'a [u8]> {
        self.key
    }

    pub fn headers(&self) -> Headers<'a> {
        self.record.headers
    }

    pub fn partition(&self) -> u32 {
        self.record.partition
    }

    pub fn offset(&self) -> u64 {
        self.record.offset
    }

    /// Which attempt at this record this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.record.attempt
    }

    /// Emits a record with this value, the input's key and time, and no headers.
    pub fn emit(&mut self, value: F::Output) {
        self.write(self.key, &value, self.now(), []);
    }

    /// A message with this value and the input's key, headers and time, to change and then [`send`](Self::send).
    pub fn forward(&self, value: F::Output) -> Message<F::Output> {
        Message::from_parts(self.key, value, self.headers(), self.record.timestamp)
    }

    /// Emits a record with a key, headers or time of its own.
    pub fn send(&mut self, message: Message<F::Output>) {
        let timestamp = message.timestamp.unwrap_or(self.now());
        self.write(message.key.as_deref(), &message.value, timestamp, message.header_refs());
    }

    fn write<'h>(
        &'h mut self,
        key: Option<&'h [u8]>,
        value: &'h F::Output,
        timestamp: Timestamp,
        headers: impl IntoIterator<Item = Header<'h>>,
    ) {
        self.scratch.clear();
        match value.encode(self.scratch) {
            Ok(value) => {
                let timestamp = timestamp.as_millis();
                Output { record: self.number, output: 0, timestamp, key, value, headers }.write(self.effects);
            }
            Err(error) => self.error = Some(error),
        }
    }
}
