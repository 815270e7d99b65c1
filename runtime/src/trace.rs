//! Carries the headers of W3C Trace Context from an input to its outputs.

use cauce_record::{Header, Record, limits::RECORD_BYTES_MAX};

const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";
/// The standard has longer values dropped or cut, and every output would repeat them.
const VALUE_BYTES_MAX: usize = 512;

/// An output keeps a trace of its own. Returns how much it has grown, or `None` if it goes without for lack of `room`, or of room in a record.
pub(crate) fn carry(input: &Record, output: &mut Record, room: usize) -> Option<usize> {
    let Some(parent) = find(input, PARENT).filter(|it| is_short(it) && find(output, PARENT).is_none()) else {
        return Some(0);
    };
    let state = find(input, STATE).filter(|it| is_short(it) && find(output, STATE).is_none());
    let (own, size) = (output.headers.len(), output.size());
    output.headers.extend([parent].into_iter().chain(state).cloned());
    if output.size() > RECORD_BYTES_MAX.min(size + room) {
        output.headers.truncate(own);
        return None;
    }
    Some(output.size() - size)
}

fn find<'a>(record: &'a Record, name: &str) -> Option<&'a Header> {
    record.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))
}

fn is_short(header: &Header) -> bool {
    header.value.as_ref().is_some_and(|value| value.len() <= VALUE_BYTES_MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_never_replaces_another_nor_makes_an_output_too_large() {
        let input = Record::new("").with_header(STATE, "a=b").with_header("other", "").with_header(PARENT, "00-1");
        let carried = |mut output| {
            carry(&input, &mut output, RECORD_BYTES_MAX);
            output
        };
        assert_eq!(carried(Record::new("")), Record::new("").with_header(PARENT, "00-1").with_header(STATE, "a=b"));
        for kept in [Record::new("").with_header(PARENT, "00-2"), Record::new(vec![0; RECORD_BYTES_MAX])] {
            assert_eq!(carried(kept.clone()), kept);
        }
    }
}
