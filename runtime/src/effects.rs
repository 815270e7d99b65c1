//! What came of running a guest.

use std::collections::BTreeMap;

use bytes::Bytes;
use cauce_abi::{Clock, effects::Alarm};
use cauce_record::Record;

use crate::{Cause, Event, Fault, Key, Logs, Value};

/// By key and name. An absent value is deleted.
pub(crate) type Entries = BTreeMap<(Key, Bytes), Option<Bytes>>;

/// Replaces a key's timer of this name, or cancels it.
#[derive(Debug)]
pub struct TimerChange {
    pub key: Key,
    /// UTF-8.
    pub name: Bytes,
    pub alarm: Option<Alarm>,
}

#[derive(Clone, Debug)]
pub struct Emitted {
    /// The number of the output that it goes to.
    pub output: u32,
    /// That of the event which caused it, unless that was a timer that the guest fired itself.
    pub event: Option<usize>,
    pub record: Record,
}

/// What the first `done` events did. It is all or nothing for each event.
#[derive(Debug, Default)]
pub struct Effects {
    pub done: usize,
    pub outputs: Vec<Emitted>,
    /// The keys' new values, in order. An absent value is deleted.
    pub values: Vec<(Key, Option<Value>)>,
    pub entries: Entries,
    /// In order. They take effect after the timers among the events have been removed.
    pub timers: Vec<TimerChange>,
    /// The guest's, if it ran.
    pub state_version: u32,
    /// Those of the event that failed too.
    pub logs: Logs,
    /// Why the event after those failed, if it did.
    pub fault: Option<Fault>,
    /// At least the size of all that is to be stored.
    pub(crate) bytes: usize,
}

impl Effects {
    pub(crate) fn extend(&mut self, mut later: Self) {
        later.outputs.iter_mut().flat_map(|emitted| &mut emitted.event).for_each(|event| *event += self.done);
        self.done += later.done;
        self.outputs.append(&mut later.outputs);
        self.values.append(&mut later.values);
        self.entries.extend(later.entries);
        self.timers.append(&mut later.timers);
        self.state_version = self.state_version.max(later.state_version);
        self.logs.extend(later.logs);
        self.fault = later.fault;
        self.bytes += later.bytes;
    }

    /// `Some(None)` if they have deleted it.
    pub fn value(&self, key: &Key) -> Option<Option<Value>> {
        self.values.iter().rfind(|(changed, _)| changed == key).map(|(_, value)| value.clone())
    }

    /// Whether their timers have changed what comes next, so that this event may not.
    pub(crate) fn displace(&self, event: &Event) -> bool {
        let is_due = |alarm: &Alarm| alarm.clock == Clock::Event && alarm.timestamp <= event.watermark;
        self.timers.iter().any(|TimerChange { key, name, alarm }| {
            let is_same =
                matches!(&event.cause, Cause::Timer { name: its, .. } if name == its && *key == event.record.key);
            is_same || alarm.as_ref().is_some_and(is_due)
        })
    }
}
