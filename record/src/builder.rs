//! Encodes records into a batch.

use bytes::{BufMut, BytesMut};

use crate::{
    Batch, Compression, Record,
    batch::{MAGIC, NO_TIMESTAMP, at, set},
    varint,
};

/// Encodes records as they are pushed. The caller validates them and keeps the batch within its limit.
#[derive(Debug)]
pub struct BatchBuilder {
    /// Begins with room for the header.
    encoded: BytesMut,
    count: u32,
    base_timestamp: i64,
    timestamp_max: i64,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl BatchBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        let mut encoded = BytesMut::with_capacity(at::RECORDS + bytes);
        encoded.resize(at::RECORDS, 0);
        Self { encoded, count: 0, base_timestamp: NO_TIMESTAMP, timestamp_max: NO_TIMESTAMP }
    }

    pub fn push(&mut self, record: &Record) {
        let timestamp = record.timestamp.unwrap_or(NO_TIMESTAMP);
        if self.count == 0 {
            self.base_timestamp = timestamp;
        }
        self.timestamp_max = self.timestamp_max.max(timestamp);
        let timestamp_delta = timestamp.wrapping_sub(self.base_timestamp);
        let numbers = [timestamp_delta, self.count.into()];
        let body = [record.key.as_deref(), record.value.as_deref()];
        let headers = record.headers.iter().flat_map(|header| [Some(header.name.as_bytes()), header.value.as_deref()]);

        let size = 1
            + numbers.into_iter().map(varint::size).sum::<usize>()
            + body.into_iter().chain(headers.clone()).map(varint::bytes_size).sum::<usize>()
            + varint::size(record.headers.len() as i64);
        let encoded = &mut self.encoded;
        varint::put(encoded, size as i64);
        encoded.put_u8(0); // Attributes, of which records have none.
        numbers.into_iter().for_each(|number| varint::put(encoded, number));
        body.into_iter().for_each(|bytes| varint::put_bytes(encoded, bytes));
        varint::put(encoded, record.headers.len() as i64);
        headers.for_each(|bytes| varint::put_bytes(encoded, bytes));
        self.count += 1;
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// The size of the batch so far, before compression.
    pub fn size(&self) -> usize {
        self.encoded.len()
    }

    /// Records that do not shrink are left uncompressed.
    ///
    /// # Panics
    /// If no record was pushed.
    pub fn finish(self, compression: Compression) -> Batch {
        assert!(self.count > 0, "a batch holds at least one record");
        let mut encoded = self.encoded;
        set(&mut encoded, at::MAGIC, [MAGIC]);

        set(&mut encoded, at::LAST_OFFSET_DELTA, (self.count - 1).to_be_bytes());
        set(&mut encoded, at::BASE_TIMESTAMP, self.base_timestamp.to_be_bytes());
        set(&mut encoded, at::MAX_TIMESTAMP, self.timestamp_max.to_be_bytes());
        encoded[at::PRODUCER..at::COUNT].fill(0xff); // -1 in each field means none.
        set(&mut encoded, at::COUNT, self.count.to_be_bytes());
        Batch::pack(encoded, compression)
    }
}
