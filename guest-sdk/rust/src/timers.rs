//! The timers that have been set or cancelled during one call. The broker does not know of them yet.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    rc::Rc,
};

use cauce_abi::{
    Clock,
    effects::{Alarm, Timer},
};

/// Timers fire in the order of these fields.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Due<'a> {
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub name: Rc<str>,
    pub slot: u32,
}

#[derive(Default)]
pub(crate) struct Timers<'a> {
    /// By slot and name. `None` cancels.
    changes: Vec<BTreeMap<Rc<str>, Option<Alarm>>>,
    /// Those in event time, along with ones that have been replaced since.
    queue: BinaryHeap<Reverse<Due<'a>>>,
}

impl<'a> Timers<'a> {
    pub fn set(&mut self, slot: u32, key: Option<&'a [u8]>, name: &str, alarm: Option<Alarm>) {
        self.changes.resize_with(self.changes.len().max(slot as usize + 1), BTreeMap::new);
        let changes = &mut self.changes[slot as usize];
        let name = match changes.get_key_value(name) {
            Some((_, set)) if *set == alarm => return,
            Some((name, _)) => name.clone(),
            None => name.into(),
        };
        changes.insert(name.clone(), alarm);
        if let Some(Alarm { clock: Clock::Event, timestamp, .. }) = alarm {
            self.queue.push(Reverse(Due { timestamp, key, name, slot }));
        }
    }

    pub fn has_changed(&self, slot: u32, name: &str) -> bool {
        self.changes.get(slot as usize).is_some_and(|changes| changes.contains_key(name))
    }

    /// Takes out the first in event time, if it `is_due`.
    pub fn take(&mut self, is_due: impl Fn(&Due) -> bool) -> Option<Due<'a>> {
        while self.queue.peek().is_some_and(|Reverse(first)| is_due(first)) {
            let Reverse(first) = self.queue.pop()?;
            let alarm = self.changes[first.slot as usize].get_mut(&first.name)?;
            if alarm.take_if(|alarm| (alarm.clock, alarm.timestamp) == (Clock::Event, first.timestamp)).is_some() {
                return Some(first);
            }
        }
        None
    }

    pub fn write(&self, effects: &mut Vec<u8>) {
        for (slot, changes) in (0..).zip(&self.changes) {
            changes.iter().for_each(|(name, &alarm)| Timer { slot, name, alarm }.write(effects));
        }
    }
}
