//! Exact answers over the time just before each event.

use std::{collections::BTreeSet, iter::Sum};

use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// A key's recent events, in the order of their times. Keep it in the function's `State`.
///
/// It holds every event, so a key that has tens of thousands needs a [`Map`](crate::Map) or [`Windows`](crate::Windows).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Sliding<T> {
    events: Vec<(Timestamp, T)>,
}

/// Some of a [`Sliding`] window's events.
pub struct Span<'a, T>(&'a [(Timestamp, T)]);

impl<T> Default for Sliding<T> {
    fn default() -> Self {
        Self { events: Vec::new() }
    }
}

impl<T> Sliding<T> {
    /// Events need not come in order.
    pub fn push(&mut self, at: Timestamp, event: T) {
        self.events.insert(self.count_until(at), (at, event));
    }

    /// Drops the events at this time and before.
    pub fn forget_until(&mut self, time: Timestamp) {
        self.events.drain(..self.count_until(time));
    }

    /// The events after the one time, up to and including the other.
    pub fn between(&self, after: Timestamp, until: Timestamp) -> Span<'_, T> {
        Span(self.events.get(self.count_until(after)..self.count_until(until)).unwrap_or_default())
    }

    /// The time of the latest event.
    pub fn latest(&self) -> Option<Timestamp> {
        self.events.last().map(|&(at, _)| at)
    }

    fn count_until(&self, time: Timestamp) -> usize {
        self.events.partition_point(|&(at, _)| at <= time)
    }
}

impl<'a, T> Span<'a, T> {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn sum<S: Sum>(&self, term: impl FnMut(&'a T) -> S) -> S {
        self.iter().map(term).sum()
    }

    /// How many different values of something they have.
    pub fn distinct<D: Ord>(&self, value: impl FnMut(&'a T) -> D) -> usize {
        BTreeSet::from_iter(self.iter().map(value)).len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.0.iter().map(|(_, event)| event)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_leaves_out_its_start_and_takes_in_its_end_whatever_the_order_of_arrival() {
        let (at, mut recent) = (Timestamp::from_millis, Sliding::default());
        for (time, event) in [(30, ("FR", 4)), (10, ("ES", 1)), (31, ("IT", 8)), (20, ("FR", 2))] {
            recent.push(at(time), event);
        }
        let span = recent.between(at(10), at(30));
        assert_eq!((span.count(), span.sum(|event| event.1), span.distinct(|event| event.0)), (2, 6, 1));
        assert_eq!(recent.between(at(30), at(10)).count(), 0);
        recent.forget_until(at(30));
        assert_eq!((recent.between(at(0), at(99)).count(), recent.latest()), (1, Some(at(31))));
    }
}
