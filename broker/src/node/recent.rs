//! The entries that a partition's leader has just applied, so that readers at the end of its log need no trip to the disk.

use std::collections::VecDeque;

use cauce_storage::{Entry, Seek};
use parking_lot::Mutex;

use crate::kind;

/// For each partition. Beside more than this, the trip costs little.
const BYTES_MAX: usize = 32 << 10;

/// Its entries are consecutive. They last until the next tick, so all partitions together hold no more than one tick's appends.
#[derive(Default)]
pub struct Recent(Mutex<(VecDeque<Entry>, usize)>);

impl Recent {
    pub(super) fn extend(&self, applied: &[Entry]) {
        let (entries, bytes) = &mut *self.0.lock();
        for entry in applied {
            if entries.back().is_some_and(|last| last.index + 1 != entry.index) {
                (*entries, *bytes) = Default::default();
            }
            *bytes += entry.size();
            entries.push_back(entry.clone());
            while let Some(oldest) = entries.pop_front_if(|_| *bytes > BYTES_MAX) {
                *bytes -= oldest.size();
            }
        }
    }

    pub(super) fn clear(&self) {
        *self.0.lock() = Default::default();
    }

    /// At least one entry, as the log's own reader would give them, if the first is here.
    pub fn read(&self, seek: Seek, index_end: u64, bytes_max: usize) -> Option<Vec<Entry>> {
        let is_sought = |Entry { index, envelope, .. }: &Entry| match seek {
            Seek::Index(sought) => *index == sought,
            Seek::Offset(offset) => {
                envelope.kind == kind::BATCH && (envelope.offset..envelope.offset_end()).contains(&offset)
            }
            _ => false,
        };
        let (kept, mut bytes) = (self.0.lock(), 0);
        let mut entries =
            kept.0.iter().skip_while(|entry| !is_sought(entry)).take_while(|entry| entry.index < index_end);
        let first = entries.next()?;
        let fitting = entries.take_while(|entry| {
            bytes += entry.size();
            first.size() + bytes <= bytes_max
        });
        Some([first].into_iter().chain(fitting).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use cauce_storage::Envelope;

    use super::*;

    /// Entry `n` has the offsets from `10 n`.
    fn batch(index: u64, bytes: usize) -> Entry {
        let envelope = Envelope { kind: kind::BATCH, offset: 10 * index, offset_count: 10, ..Envelope::default() };
        Entry { index, term: 1, envelope, payload: vec![0; bytes].into() }
    }

    #[test]
    fn a_read_starts_where_it_is_asked_to_and_spans_no_gap() {
        let recent = Recent::default();
        let read = |seek, index_end, bytes_max| {
            recent.read(seek, index_end, bytes_max).map(|read| Vec::from_iter(read.iter().map(|entry| entry.index)))
        };
        recent.extend(&[batch(1, 100), batch(2, 100), batch(3, 100)]);
        assert_eq!(read(Seek::Offset(19), 9, 1000), Some(vec![1, 2, 3]));
        assert_eq!(read(Seek::Index(2), 3, 1000), Some(vec![2]));
        assert_eq!(read(Seek::Index(1), 9, 1), Some(vec![1]));
        assert_eq!(read(Seek::Index(1), 9, 2 * batch(1, 100).size()), Some(vec![1, 2]));
        for (seek, index_end) in [(Seek::Offset(9), 9), (Seek::Offset(40), 9), (Seek::Index(3), 3)] {
            assert_eq!(read(seek, index_end, 1000), None);
        }

        recent.extend(&[batch(5, 100)]);
        assert_eq!((read(Seek::Index(3), 9, 1000), read(Seek::Index(5), 9, 1000)), (None, Some(vec![5])));
        recent.extend(&[batch(6, BYTES_MAX), batch(7, 100)]);
        assert_eq!((read(Seek::Index(5), 9, 1000), read(Seek::Index(6), 9, 1000)), (None, None));
        assert_eq!(read(Seek::Index(7), 9, 1000), Some(vec![7]));
    }
}
