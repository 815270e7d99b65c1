//! What the three formats share in judging a change. Each says only whether one schema can read what another writes.

use std::{collections::BTreeSet, fmt::Display, mem};

use crate::{DEPTH_MAX, Flaw};

/// Unions are tried branch by branch, which could otherwise take for ever.
const STEPS_MAX: usize = 200_000;
const BREACHES_MAX: usize = 20;

/// What a new version must keep to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    /// It reads what the old one writes.
    Backward,
    /// The old one reads what it writes.
    Forward,
    /// Both.
    Full,
    /// Both, and no field is removed, renamed or retyped.
    Additive,
}

/// One direction of a change, as it is walked.
pub(crate) struct Comparison {
    /// Whether the reader is the new version.
    pub is_backward: bool,
    pub is_additive: bool,
    breaches: Vec<Flaw>,
    /// The pairs of a reader's type and a writer's that have been compared or are being, which ends the walk of a recursive type.
    pairs: BTreeSet<Pair>,
    /// The same in order, so that those of a failed trial can be forgotten.
    trail: Vec<Pair>,
    depth: usize,
    steps: usize,
}

type Pair = (usize, usize);

impl Demand {
    pub(crate) fn judge(self, compare: impl Fn(&mut Comparison)) -> Vec<Flaw> {
        let directions: &[bool] = match self {
            Self::Backward => &[true],
            Self::Forward => &[false],
            Self::Full | Self::Additive => &[true, false],
        };
        let mut all = BTreeSet::new();
        for &is_backward in directions {
            let ((breaches, pairs, trail), is_additive) = (Default::default(), self == Self::Additive);
            let mut comparison = Comparison { is_backward, is_additive, breaches, pairs, trail, depth: 0, steps: 0 };
            compare(&mut comparison);
            all.extend(comparison.breaches);
        }
        all.into_iter().take(BREACHES_MAX).collect()
    }
}

impl Comparison {
    /// Compares two types, unless that has been done.
    pub fn once(&mut self, pair: Pair, compare: impl FnOnce(&mut Self)) {
        if self.pairs.insert(pair) {
            self.trail.push(pair);
            self.deeper(compare);
        }
    }

    pub fn in_field(&mut self, name: &str, compare: impl FnOnce(&mut Self)) {
        self.within(compare, |breach| breach.in_field(name));
    }

    pub fn in_items(&mut self, compare: impl FnOnce(&mut Self)) {
        self.within(compare, |breach| breach.in_item(""));
    }

    /// Passes if any of the reader's `branches` does, and otherwise keeps the breaches of the first. Returns `false` if there is none.
    pub fn any<T>(&mut self, branches: impl IntoIterator<Item = T>, compare: impl Fn(&mut Self, T)) -> bool {
        let (breaches, trail, mut first) = (self.breaches.len(), self.trail.len(), None);
        for branch in branches {
            self.deeper(|comparison| compare(comparison, branch));
            if self.breaches.len() == breaches {
                return true;
            }
            first.get_or_insert(self.breaches.split_off(breaches));
            self.trail.drain(trail..).for_each(|pair| _ = self.pairs.remove(&pair));
        }
        first.map(|first| self.breaches.extend(first)).is_some()
    }

    pub fn breach(&mut self, problem: impl Display) {
        self.breaches.push(Flaw::new(problem));
    }

    pub fn changed(&mut self, what: &str, reader: impl Display, writer: impl Display) {
        let (reader, writer) = (reader.to_string(), writer.to_string());
        let (old, new) = if self.is_backward { (writer, reader) } else { (reader, writer) };
        self.breach(format_args!("{what} changed from {old:.100} to {new:.100}"));
    }

    /// The reader needs a field that the writer does not have.
    pub fn lacking(&mut self, name: &str) {
        let problem =
            if self.is_backward { "it was added, and is neither optional nor has a default" } else { REMOVED };
        self.breaches.push(Flaw::new(problem).in_field(name));
    }

    /// The writer has a field that the reader does not know, and will skip.
    pub fn unknown(&mut self, name: &str) {
        if self.is_backward && self.is_additive {
            self.removed(name);
        }
    }

    pub fn removed(&mut self, name: &str) {
        self.breaches.push(Flaw::new(REMOVED).in_field(name));
    }

    /// The writer may use a symbol that the reader does not know.
    pub fn unknown_symbol(&mut self, symbol: impl Display) {
        let how = if self.is_backward { "removed" } else { "added, and older readers do not know it" };
        self.breach(format_args!("the value {symbol} was {how}"));
    }

    fn deeper(&mut self, compare: impl FnOnce(&mut Self)) {
        (self.depth, self.steps) = (self.depth + 1, self.steps + 1);
        match self.depth <= 2 * DEPTH_MAX && self.steps <= STEPS_MAX {
            true => compare(self),
            false => self.breach("it is too intricate to compare"),
        }
        self.depth -= 1;
    }

    fn within(&mut self, compare: impl FnOnce(&mut Self), place: impl Fn(Flaw) -> Flaw) {
        let earlier = mem::take(&mut self.breaches);
        compare(self);
        let found = mem::replace(&mut self.breaches, earlier);
        self.breaches.extend(found.into_iter().take(BREACHES_MAX).map(place));
    }
}

const REMOVED: &str = "it was removed or renamed";
