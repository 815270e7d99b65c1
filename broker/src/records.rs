//! Between stored batches, records and their protobuf messages.

use std::ops::Range;

use bytes::Bytes;
use cauce_proto::{Error, Result, v1};
use cauce_record::{Batch, Header, Record};
use cauce_storage::Entry;

/// The records of a stored batch, each with its offset. It may decompress, and so block.
pub fn of_batch(batch: Bytes) -> Result<impl Iterator<Item = Result<(u64, Record)>>> {
    let records = Batch::parse(batch).and_then(|batch| batch.records()).map_err(Error::internal)?;
    Ok(records.map(|record| record.map_err(Error::internal)))
}

pub fn to_message(offset: u64, Record { key, value, headers, timestamp }: Record) -> v1::Record {
    let headers = headers.into_iter().map(|Header { name, value }| v1::Header { name, value }).collect();
    v1::Record { key, value, headers, timestamp, offset, id: None }
}

pub fn from_message(v1::Record { key, value, headers, timestamp, offset, .. }: v1::Record) -> (u64, Record) {
    let headers = headers.into_iter().map(|v1::Header { name, value }| Header { name, value }).collect();
    (offset, Record { key, value, headers, timestamp })
}

/// Fails if these batches, which were read from the start of `wanted`, pass over records. Only compaction leaves gaps, and only before
/// its end. Any other would be skipped in silence.
pub fn check_gaps(entries: &[Entry], wanted: Range<u64>, compacted_to: u64) -> Result<()> {
    let spans = entries.iter().map(|entry| (entry.envelope.offset, entry.envelope.offset_end()));
    let mut spans = spans.chain(entries.is_empty().then_some((wanted.end, wanted.end)));
    let walked =
        spans.try_fold(wanted.start, |at, (from, to)| if from <= at.max(compacted_to) { Ok(to) } else { Err(at) });
    walked.map(drop).map_err(|offset| {
        tracing::error!(offset, "a log lacks records that nothing has deleted");
        Error::internal(format_args!("the broker's copy of the log lacks offset {offset}"))
    })
}
