//! What a function can see and do while it handles a record or a timer.

use std::{fmt::Display, marker::PhantomData, time::Duration};

use cauce_abi::{
    Clock, Header, NO_WATERMARK,
    batch::{Cause, Event},
    effects::{Alarm, Output},
};

use crate::{
    Decode, Encode, Error, Function, Headers, Message, Result, Timestamp,
    batch::{Call, EXPIRY},
    host::number_of,
    time::millis,
};

/// The record or timer being handled, and the way to emit records, set timers and read tables.
pub struct Context<'c, 'a, F> {
    pub(crate) event: Event<'c>,
    /// The event's number in its batch.
    pub(crate) number: u32,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) call: &'c mut Call<'a>,
    /// Set by an effect that cannot be had. It fails the event, so `emit` and its like need not return it.
    pub(crate) error: Option<Error>,
    pub(crate) function: PhantomData<F>,
}

/// About the event.
impl<'c, 'a, F: Function> Context<'c, 'a, F> {
    /// The record's or timer's own time, not the clock's. So a replay of old records gives the answers that a live run gave.
    pub fn now(&self) -> Timestamp {
        Timestamp::from_millis(self.event.timestamp)
    }

    /// No more records from before this time are expected. Absent until every input has had a record or gone idle.
    pub fn watermark(&self) -> Option<Timestamp> {
        (self.event.watermark != NO_WATERMARK).then(|| Timestamp::from_millis(self.event.watermark))
    }

    /// Whether the watermark had passed the record's time when it arrived.
    pub fn is_late(&self) -> bool {
        matches!(self.event.cause, Cause::Record { is_late: true, .. })
    }

    /// The key that selected the state. The records without one share a state within their partition.
    pub fn key(&self) -> Option<&'a [u8]> {
        self.key
    }

    /// A timer has none.
    pub fn headers(&self) -> Headers<'c> {
        if let Cause::Record { headers, .. } = self.event.cause { headers } else { Headers::default() }
    }

    /// The name of the input that the record is from. Absent for a timer.
    pub fn input(&self) -> Option<&'a str> {
        let Cause::Record { input, .. } = self.event.cause else { return None };
        Some(&self.call.names.inputs[input as usize])
    }

    pub fn partition(&self) -> u32 {
        self.event.partition
    }

    /// Absent for a timer.
    pub fn offset(&self) -> Option<u64> {
        if let Cause::Record { offset, .. } = self.event.cause { Some(offset) } else { None }
    }

    /// The name of the timer that has fired. Absent for a record.
    pub fn timer(&self) -> Option<&'c str> {
        if let Cause::Timer { name, .. } = self.event.cause { Some(name) } else { None }
    }

    /// Which attempt at this event this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.event.attempt
    }
}

/// Outputs.
impl<F: Function> Context<'_, '_, F> {
    /// Emits a record to the first output, with this value, the event's key and time, and no headers.
    pub fn emit(&mut self, value: F::Output) {
        self.emit_at(self.now(), value);
    }

    /// Likewise, with another time.
    pub fn emit_at(&mut self, timestamp: Timestamp, value: F::Output) {
        self.write(Ok(0), self.key, &value, timestamp, []);
    }

    /// Like [`emit`](Self::emit), to the output of this name.
    pub fn emit_to(&mut self, output: &str, value: impl Encode) {
        self.write(number_of("output", &self.call.names.outputs, output), self.key, &value, self.now(), []);
    }

    /// A message with this value and the event's key, headers and time, to change and then [`send`](Self::send).
    pub fn forward<T>(&self, value: T) -> Message<T> {
        Message::from_parts(self.key, value, self.headers(), self.event.timestamp)
    }

    /// Emits a record with a key, headers or time of its own.
    pub fn send(&mut self, message: Message<F::Output>) {
        self.write_message(Ok(0), &message);
    }

    pub fn send_to(&mut self, output: &str, message: Message<impl Encode>) {
        self.write_message(number_of("output", &self.call.names.outputs, output), &message);
    }

    /// Adds a line to `cauce function logs`.
    pub fn log(&self, line: impl Display) {
        self.call.host.log(&line.to_string());
    }

    fn write_message(&mut self, output: Result<u32, String>, message: &Message<impl Encode>) {
        let timestamp = message.timestamp.unwrap_or(self.now());
        self.write(output, message.key.as_deref(), &message.value, timestamp, message.header_refs());
    }

    fn write<'h>(
        &'h mut self,
        output: Result<u32, String>,
        key: Option<&'h [u8]>,
        value: &'h impl Encode,
        timestamp: Timestamp,
        headers: impl IntoIterator<Item = Header<'h>>,
    ) {
        let Call { effects, scratch, .. } = self.call;
        scratch.clear();
        match (output.map_err(Error::reject), value.encode(scratch)) {
            (Ok(output), Ok(value)) => {
                Output { event: self.number, output, timestamp: timestamp.as_millis(), key, value, headers }
                    .write(effects);
            }
            (Err(error), _) | (_, Err(error)) => self.error = Some(error),
        }
    }
}

/// Timers and tables. A key has one timer of each name, so setting one replaces the last.
impl<F: Function> Context<'_, '_, F> {
    /// Has [`Function::on_timer`] called once the watermark reaches this time. The timer's name is empty.
    pub fn set_timer(&mut self, at: Timestamp) {
        self.set_named_timer("", at);
    }

    /// A name has at most 255 bytes.
    pub fn set_named_timer(&mut self, name: &str, at: Timestamp) {
        if matches!(self.event.cause, Cause::Timer { clock: Clock::Event, name: fired } if fired == name && at <= self.now())
        {
            self.error = Some(Error::reject(format_args!(
                "the timer {name:?} set itself for no later a time, and would fire for ever"
            )));
        }
        self.change_timer(name, Some(Alarm { clock: Clock::Event, timestamp: at.as_millis(), delay: 0 }));
    }

    /// A timer that fires after this long by the broker's clock, whatever the watermark does.
    pub fn set_wall_timer(&mut self, name: &str, delay: Duration) {
        let timestamp = (self.now() + delay).as_millis();
        self.change_timer(name, Some(Alarm { clock: Clock::Wall, timestamp, delay: millis(delay) }));
    }

    pub fn cancel_timer(&mut self, name: &str) {
        self.change_timer(name, None);
    }

    /// Has the key's state and all its [maps](crate::Map) deleted once the watermark reaches this time.
    pub fn expire_at(&mut self, at: Timestamp) {
        self.set_named_timer(EXPIRY, at);
    }

    pub fn cancel_expiry(&mut self) {
        self.cancel_timer(EXPIRY);
    }

    /// The latest value of a key in the lookup table of this name.
    pub fn look_up<T: Decode>(&self, table: &str, key: impl AsRef<[u8]>) -> Result<Option<T>> {
        let table = number_of("table", &self.call.names.tables, table).map_err(Error::reject)?;
        self.call.host.look_up(table, key.as_ref()).map(|value| T::decode(Some(&value))).transpose()
    }

    fn change_timer(&mut self, name: &str, alarm: Option<Alarm>) {
        self.call.timers.set(self.event.slot, self.key, name, alarm);
    }
}
