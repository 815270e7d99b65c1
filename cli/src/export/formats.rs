//! Some records as one file.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use cauce_client::Received;
use parquet::{
    basic::Compression,
    data_type::{ByteArray, ByteArrayType, DataType, Int32Type, Int64Type},
    file::{
        properties::WriterProperties,
        writer::{SerializedFileWriter, SerializedRowGroupWriter},
    },
    schema::parser::parse_message_type,
};
use serde::{Deserialize, Serialize};

use crate::record_json::{Blob, RecordJson};

/// A column has one type, so a key or a value that is not UTF-8 has a column of its own.
const PARQUET_SCHEMA: &str = "message record {
    required int32 partition;
    required int64 offset;
    optional int64 timestamp (TIMESTAMP(MILLIS, true));
    optional binary key (STRING);
    optional binary key_binary;
    optional binary value (STRING);
    optional binary value_binary;
    required binary headers (STRING);
}";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// JSON Lines, as `consume --json` prints and `produce --records` reads
    Jsonl,
    Parquet,
}

impl Format {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Jsonl => "jsonl",
            Self::Parquet => "parquet",
        }
    }

    pub fn encode(self, records: Vec<Received>) -> Result<Vec<u8>> {
        match self {
            Self::Jsonl => json_lines(records),
            Self::Parquet => parquet(&records),
        }
    }
}

fn json_lines(records: Vec<Received>) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    for Received { partition, offset, record, .. } in records {
        serde_json::to_writer(&mut file, &RecordJson::new(partition, offset, record))?;
        file.push(b'\n');
    }
    Ok(file)
}

fn parquet(records: &[Received]) -> Result<Vec<u8>> {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut file =
        SerializedFileWriter::new(Vec::new(), Arc::new(parse_message_type(PARQUET_SCHEMA)?), properties.into())?;
    let (mut rows, each) = (file.next_row_group()?, || records.iter());
    column::<Int32Type>(&mut rows, each().map(|it| Some(it.partition as i32)))?;
    column::<Int64Type>(&mut rows, each().map(|it| Some(it.offset as i64)))?;
    column::<Int64Type>(&mut rows, each().map(|it| it.record.timestamp))?;
    let fields: [fn(&Received) -> Option<Bytes>; 2] = [|it| it.record.key.clone(), |it| it.record.value.clone()];
    for (field, is_text) in fields.into_iter().flat_map(|field| [(field, true), (field, false)]) {
        let cell = |it| field(it).filter(|bytes| str::from_utf8(bytes).is_ok() == is_text).map(ByteArray::from);
        column::<ByteArrayType>(&mut rows, each().map(cell))?;
    }
    let headers = |it: &Received| {
        let pairs =
            Vec::from_iter(it.record.headers.iter().map(|header| (&header.name, header.value.clone().map(Blob))));
        Some(serde_json::to_vec(&pairs).expect("headers are plain JSON").into())
    };
    column::<ByteArrayType>(&mut rows, each().map(headers))?;
    rows.close()?;
    Ok(file.into_inner()?)
}

fn column<T: DataType>(
    rows: &mut SerializedRowGroupWriter<Vec<u8>>,
    cells: impl Iterator<Item = Option<T::T>>,
) -> Result<()> {
    let (mut column, cells) = (rows.next_column()?.context("the schema has no more columns")?, Vec::from_iter(cells));
    let levels = Vec::from_iter(cells.iter().map(|cell| i16::from(cell.is_some())));
    column.typed::<T>().write_batch(&Vec::from_iter(cells.into_iter().flatten()), Some(&levels), None)?;
    Ok(column.close()?)
}
