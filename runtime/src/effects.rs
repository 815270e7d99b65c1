//! What came of running a guest.

use std::collections::BTreeMap;

use bytes::Bytes;
use cauce_abi::{Clock, effects::Alarm};
use cauce_record::Record;

use crate::{Cause, Event, Fault, Key, Logs, Value};

/// By key and name. An absent value is deleted.
pub(crate) type Entries = BTreeMap<(Key, Bytes), Option<Bytes>>;

/// What the first `done` events did. It is all or nothing for each event.
#[derive(Debug, Default)]
pub struct Effects {
    pub done: usize,
    /// Each with the number of the output that it goes to.
    pub outputs: Vec<(u32, Record)>,
    /// Each changed key's last value, and the size of the one that it had before. An absent value is deleted.
    pub values: BTreeMap<Key, (Option<Value>, Option<usize>)>,
    pub entries: Entries,
    /// By key and name. They take effect after the timers among the events have been removed.
    pub timers: BTreeMap<(Key, String), Option<Alarm>>,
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
        self.done += later.done;
        self.outputs.append(&mut later.outputs);
        for (key, (value, before)) in later.values {
            self.values.entry(key).or_insert((None, before)).0 = value;
        }
        self.entries.extend(later.entries);
        self.timers.extend(later.timers);
        self.state_version = self.state_version.max(later.state_version);
        self.logs.extend(later.logs);
        self.fault = later.fault;
        self.bytes += later.bytes;
    }

    /// Whether their timers have changed what comes next, so that this event may not.
    pub(crate) fn displace(&self, event: &Event) -> bool {
        let is_due = |alarm: &Alarm| alarm.clock == Clock::Event && alarm.timestamp <= event.watermark;
        self.timers.values().flatten().any(is_due)
            || matches!(&event.cause, Cause::Timer { name, .. } if self.timers.contains_key(&(event.record.key.clone(), name.clone())))
    }
}
