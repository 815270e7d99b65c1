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
    /// By slot.
    changes: Vec<Changes>,
    /// Those in event time, along with ones that have been replaced since.
    queue: BinaryHeap<Reverse<Due<'a>>>,
    /// Most functions use one name, which is then allocated once.
    last_name: Rc<str>,
}

/// One key's, by name. `None` cancels.
#[derive(Default)]
struct Changes {
    /// Most keys have no other, and so need no map.
    first: Option<(Rc<str>, Option<Alarm>)>,
    others: BTreeMap<Rc<str>, Option<Alarm>>,
}

impl<'a> Timers<'a> {
    pub fn set(&mut self, slot: u32, key: Option<&'a [u8]>, name: &str, alarm: Option<Alarm>) {
        if *self.last_name != *name {
            self.last_name = name.into();
        }
        self.changes.resize_with(self.changes.len().max(slot as usize + 1), Changes::default);
        let (changes, name) = (&mut self.changes[slot as usize], self.last_name.clone());
        let is_first = changes.first.is_none();
        match changes.get_mut(&name) {
            Some(set) if *set == alarm => return,
            Some(set) => *set = alarm,
            None if is_first => changes.first = Some((name.clone(), alarm)),
            None => drop(changes.others.insert(name.clone(), alarm)),
        }
        if let Some(Alarm { clock: Clock::Event, timestamp, .. }) = alarm {
            self.queue.push(Reverse(Due { timestamp, key, name, slot }));
        }
    }

    pub fn has_changed(&mut self, slot: u32, name: &str) -> bool {
        self.changes.get_mut(slot as usize).is_some_and(|changes| changes.get_mut(name).is_some())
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

    pub fn write(self, effects: &mut Vec<u8>) {
        for (slot, Changes { first, others }) in (0..).zip(self.changes) {
            first.into_iter().chain(others).for_each(|(name, alarm)| Timer { slot, name: &name, alarm }.write(effects));
        }
    }
}

impl Changes {
    fn get_mut(&mut self, name: &str) -> Option<&mut Option<Alarm>> {
        match &mut self.first {
            Some((first, alarm)) if **first == *name => Some(alarm),
            _ => self.others.get_mut(name),
        }
    }
}
