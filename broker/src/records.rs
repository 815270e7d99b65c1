//! Between records and their protobuf messages.

use bytes::Bytes;
use cauce_proto::{Error, Result, v1};
use cauce_record::{Batch, Header, Record};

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
