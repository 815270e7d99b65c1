//! Pairs a candidate's outputs with a function's own, and sums up how they differ.

use std::collections::BTreeMap;

use bytes::Bytes;
use cauce_proto::v1::{Comparison, Difference, DifferenceKind};
use cauce_record::Record;
use cauce_runtime::Key;
use prost::Message;

const EXAMPLES_MAX: usize = 10;
const EXAMPLE_BYTES_MAX: usize = 2 << 10;

#[derive(Clone, Copy)]
pub enum Side {
    Before,
    After,
}

/// Two outputs stand for each other if they have the same timestamp and key, and go to the same place, which an `O` names.
#[derive(Default)]
pub struct Matcher<O> {
    unmatched: BTreeMap<(i64, O, Key), [Vec<Record>; 2]>,
    pub same: u64,
}

impl<O: Clone + Default + Ord> Matcher<O> {
    pub fn push(&mut self, side: Side, output: O, record: Record) {
        let identity = (record.timestamp.unwrap_or_default(), output, record.key.clone());
        let sides = self.unmatched.entry(identity.clone()).or_default();
        let others = &mut sides[1 - side as usize];
        match others.iter().position(|other| *other == record) {
            Some(twin) => (self.same, _) = (self.same + 1, others.remove(twin)),
            None => sides[side as usize].push(record),
        }
        if sides.iter().all(Vec::is_empty) {
            self.unmatched.remove(&identity);
        }
    }

    pub fn unmatched(&self) -> usize {
        self.unmatched.len()
    }

    /// Gives up waiting for the twins of those before this time, or of all. Returns them in pairs, by side.
    pub fn settle(&mut self, before: Option<i64>) -> Vec<(O, [Option<Record>; 2])> {
        let mut pairs = Vec::new();
        while let Some(first) = self.unmatched.first_entry().filter(|it| before.is_none_or(|time| it.key().0 < time)) {
            let ((_, output, _), sides) = first.remove_entry();
            let (count, mut sides) = (sides[0].len().max(sides[1].len()), sides.map(Vec::into_iter));
            pairs.extend((0..count).map(|_| (output.clone(), sides.each_mut().map(Iterator::next))));
        }
        pairs
    }
}

/// Counts a difference, whose kind follows from the outputs that it has.
pub fn note_difference(comparison: &mut Comparison, difference: Difference) {
    let (kind, count) = match (&difference.before, &difference.after) {
        (None, Some(_)) => (DifferenceKind::Added, &mut comparison.added),
        (Some(_), None) => (DifferenceKind::Dropped, &mut comparison.dropped),
        (Some(_), Some(_)) => (DifferenceKind::Changed, &mut comparison.changed),
        (None, None) => (DifferenceKind::Failed, &mut comparison.failed),
    };
    *count += 1;
    keep_example(comparison, Difference { kind: kind.into(), ..difference });
}

pub fn add_comparison(sum: &mut Comparison, part: Comparison) {
    let Comparison { inputs, same, added, dropped, changed, failed, examples } = part;
    (sum.inputs, sum.same, sum.added) = (sum.inputs + inputs, sum.same + same, sum.added + added);
    (sum.dropped, sum.changed, sum.failed) = (sum.dropped + dropped, sum.changed + changed, sum.failed + failed);
    examples.into_iter().for_each(|example| keep_example(sum, example));
}

fn keep_example(Comparison { examples, .. }: &mut Comparison, mut example: Difference) {
    if examples.iter().filter(|kept| kept.kind == example.kind).count() < EXAMPLES_MAX {
        for record in [&mut example.before, &mut example.after].into_iter().flatten().flat_map(|it| &mut it.record) {
            if record.headers.iter().map(Message::encoded_len).sum::<usize>() > EXAMPLE_BYTES_MAX {
                record.headers = Vec::new();
            }
            let values = record.headers.iter_mut().map(|header| &mut header.value);
            // Copies, which keep no batch in memory.
            for bytes in [&mut record.key, &mut record.value].into_iter().chain(values).flatten() {
                *bytes = Bytes::copy_from_slice(&bytes[..bytes.len().min(EXAMPLE_BYTES_MAX)]);
            }
        }
        examples.push(example);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn twins_cancel_wherever_they_stand_and_the_rest_pair_up_in_order() {
        let (mut matcher, at) =
            (Matcher::default(), |time, value: &'static str| Record::new(value).with_timestamp(time));
        [at(1, "a"), at(1, "b"), at(2, "c"), at(4, "e")].into_iter().for_each(|it| matcher.push(Side::Before, 0, it));
        [at(1, "b"), at(2, "C"), at(3, "d")].into_iter().for_each(|it| matcher.push(Side::After, 0, it));
        let pairs = [[Some(at(1, "a")), None], [Some(at(2, "c")), Some(at(2, "C"))], [None, Some(at(3, "d"))]];
        assert_eq!(matcher.settle(Some(4)), pairs.map(|pair| (0, pair)));
        matcher.push(Side::After, 0, at(4, "e"));
        assert_eq!((matcher.settle(None), matcher.same), (vec![], 2));
    }
}
