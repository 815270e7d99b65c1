//! What a guest is given: events, and a view of the state.

use bytes::Bytes;
use cauce_abi::Clock;
use cauce_record::Record;

/// A record's key, which selects the state.
pub type Key = Option<Bytes>;

/// A record, or a timer that is due.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// A timer has only a key and a timestamp.
    pub record: Record,
    pub watermark: i64,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    Record { input: u32, offset: u64, is_late: bool },
    Timer { clock: Clock, name: String },
}

impl Event {
    pub fn timestamp(&self) -> i64 {
        self.record.timestamp.unwrap_or_default()
    }
}

/// Events to run, in order.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub partition: u32,
    /// Not empty.
    pub events: &'a [Event],
    /// Which attempt this is at the first of them. The others have not been tried.
    pub attempt: u32,
}

/// A key's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    /// The state version of the guest that wrote it.
    pub version: u32,
    pub bytes: Bytes,
}

/// The broker could not read its own data.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub String);

/// A task's state as the next batch should see it.
pub trait StateView: Send + Sync {
    fn value(&self, key: &Key) -> Result<Option<Value>, Unreadable>;
    fn entry(&self, key: &Key, name: &[u8]) -> Result<Option<Bytes>, Unreadable>;
    /// Each with its name, from `start` on and before `end`.
    fn entries(
        &self,
        key: &Key,
        start: &[u8],
        end: &[u8],
    ) -> Box<dyn Iterator<Item = Result<(Bytes, Bytes), Unreadable>> + '_>;
    fn look_up(&self, table: u32, key: &[u8]) -> Result<Option<Bytes>, Unreadable>;
}
