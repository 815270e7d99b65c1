//! What a guest gives back: the effects of the events that it has handled, or which of them failed.

use crate::{
    Clock, Header, Headers, Malformed,
    wire::{Fields, ItemWriter},
};

const OUTPUT: u8 = 1;
const STATE: u8 = 2;
const FAILURE: u8 = 3;
const TIMER: u8 = 4;
const STOP: u8 = 5;

/// The event of an output whose cause is a timer that the guest fired itself.
pub const NO_EVENT: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    Output(Output<'a>),
    State(State<'a>),
    Failure(Failure<'a>),
    Timer(Timer<'a>),
    Stop(Stop),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Output<'a, H = Headers<'a>> {
    /// The number in the batch, from 0, of the event that caused it.
    pub event: u32,
    /// Which of the function's outputs it goes to.
    pub output: u32,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: H,
}

/// A key's new state. Absent state is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State<'a> {
    pub slot: u32,
    pub state: Option<&'a [u8]>,
}

/// Replaces a key's timer of this name, or cancels it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timer<'a> {
    pub slot: u32,
    pub name: &'a str,
    pub alarm: Option<Alarm>,
}

/// When a timer is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alarm {
    pub clock: Clock,
    pub timestamp: i64,
    /// In milliseconds of the wall clock.
    pub delay: u64,
}

/// The guest has handled only the events before this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stop {
    pub event: u32,
}

/// This event failed, and nothing else that the call did counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure<'a> {
    pub event: u32,
    pub verdict: Verdict,
    pub message: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Another attempt may succeed.
    Retry = 1,
    /// No other attempt would.
    Reject = 2,
}

impl<'a, H: IntoIterator<Item = Header<'a>>> Output<'a, H> {
    pub fn write(self, buffer: &mut Vec<u8>) {
        ItemWriter::write(buffer, OUTPUT, |item| {
            item.u32(self.event).u32(self.output).u64(self.timestamp as u64);
            item.bytes(self.key).bytes(self.value).headers(self.headers);
        });
    }
}

impl State<'_> {
    pub fn write(self, buffer: &mut Vec<u8>) {
        ItemWriter::write(buffer, STATE, |item| {
            item.u32(self.slot).bytes(self.state);
        });
    }
}

impl Timer<'_> {
    pub fn write(self, buffer: &mut Vec<u8>) {
        let (clock, timestamp, delay) =
            self.alarm.map_or((0, 0, 0), |alarm| (alarm.clock as u32, alarm.timestamp, alarm.delay));
        ItemWriter::write(buffer, TIMER, |item| {
            item.u32(self.slot).u32(clock).u64(timestamp as u64).u64(delay).bytes(Some(self.name.as_bytes()));
        });
    }
}

impl Stop {
    pub fn write(self, buffer: &mut Vec<u8>) {
        ItemWriter::write(buffer, STOP, |item| {
            item.u32(self.event);
        });
    }
}

impl Failure<'_> {
    pub fn write(self, buffer: &mut Vec<u8>) {
        ItemWriter::write(buffer, FAILURE, |item| {
            item.u32(self.event).u32(self.verdict as u32).bytes(Some(self.message.as_bytes()));
        });
    }
}

/// An item of an unknown kind is an error: skipping it would lose an effect.
pub fn read(buffer: &[u8]) -> impl Iterator<Item = Result<Item<'_>, Malformed>> {
    Fields::items(buffer).map(|item| item.and_then(|(kind, fields)| read_item(kind, fields)))
}

fn read_item(kind: u8, mut fields: Fields<'_>) -> Result<Item<'_>, Malformed> {
    Ok(match kind {
        OUTPUT => Item::Output(Output {
            event: fields.u32()?,
            output: fields.u32()?,
            timestamp: fields.u64()? as i64,
            key: fields.bytes()?,
            value: fields.bytes()?,
            headers: fields.headers()?,
        }),
        STATE => Item::State(State { slot: fields.u32()?, state: fields.bytes()? }),
        FAILURE => Item::Failure(Failure {
            event: fields.u32()?,
            verdict: match fields.u32()? {
                1 => Verdict::Retry,
                2 => Verdict::Reject,
                _ => return Err(Malformed("a verdict is unknown")),
            },
            message: fields.text()?,
        }),
        TIMER => {
            let (slot, clock, timestamp, delay) = (fields.u32()?, fields.u32()?, fields.u64()? as i64, fields.u64()?);
            let alarm = (clock != 0).then(|| Clock::parse(clock).map(|clock| Alarm { clock, timestamp, delay }));
            Item::Timer(Timer { slot, alarm: alarm.transpose()?, name: fields.text()? })
        }
        STOP => Item::Stop(Stop { event: fields.u32()? }),
        _ => return Err(Malformed("an item is of an unknown kind")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_is_read_whole_or_not_at_all() {
        let headers = [("h", Some(&b""[..])), ("h", None)];
        let mut buffer = Vec::new();
        Output { event: 1, output: 0, timestamp: 5, key: None, value: Some(b""), headers }.write(&mut buffer);
        let Some(Ok(Item::Output(output))) = read(&buffer).next() else { panic!("not an output") };
        assert_eq!(
            (output.key, output.value, output.headers.collect::<Vec<_>>()),
            (None, Some(&b""[..]), headers.into())
        );
        for size in 1..buffer.len() {
            assert!(matches!(read(&buffer[..size]).collect::<Vec<_>>()[..], [Err(_)]), "cut at {size}");
        }
    }
}
