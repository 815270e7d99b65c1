//! A Kafka v2 record batch: what clients send, what brokers store, and what readers get back.

use bytes::{Bytes, BytesMut};

use crate::{
    BatchBuilder, Compression, Error, Header, Record,
    limits::{BATCH_BYTES_MAX, BATCH_DECOMPRESSED_BYTES_MAX, RECORD_BYTES_MAX},
    record::HEADER_OVERHEAD_BYTES,
    varint,
};

/// Where each field of the header begins. All are big-endian.
pub(crate) mod at {
    pub const BASE_OFFSET: usize = 0;
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CHECKSUM: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const SEQUENCE: usize = 53;
    pub const COUNT: usize = 57;
    pub const RECORDS: usize = 61;
}

pub(crate) const MAGIC: u8 = 2;
pub(crate) const NO_TIMESTAMP: i64 = -1;
const CODEC_MASK: u16 = 0b111;

/// An encoded batch whose header and checksum are right. Its records are checked as they are read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub(crate) bytes: Bytes,
    pub(crate) compression: Compression,
}

/// How one of Kafka's idempotent producers has numbered a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
    pub sequence: i32,
}

impl Batch {
    pub fn parse(bytes: Bytes) -> Result<Self, Error> {
        if bytes.len() < at::RECORDS {
            return Err(Error::Malformed("it is shorter than a header"));
        }
        let mut batch = Self { bytes, compression: Compression::None };
        if batch.bytes[at::MAGIC] != MAGIC {
            return Err(Error::Malformed("its magic byte is not 2"));
        }
        if u32::from_be_bytes(batch.field(at::LENGTH)) as usize != batch.bytes.len() - at::LEADER_EPOCH {
            return Err(Error::Malformed("its length is not the one it states"));
        }
        let (stated, actual) = (u32::from_be_bytes(batch.field(at::CHECKSUM)), checksum(&batch.bytes));
        if stated != actual {
            return Err(Error::Checksum { stated, actual });
        }
        let attributes = u16::from_be_bytes(batch.field(at::ATTRIBUTES));
        if attributes & !CODEC_MASK != 0 {
            return Err(Error::Unsupported("transactions, control records or log-append time"));
        }
        batch.compression = Compression::from_id(attributes)?;
        if !(0..i32::MAX).contains(&i32::from_be_bytes(batch.field(at::LAST_OFFSET_DELTA))) {
            return Err(Error::Malformed("it spans no offsets"));
        }
        Ok(batch)
    }

    /// Makes a client's batch fit to store: checks every record, and gives `now` to those without a timestamp.
    /// The bytes pass through unless a timestamp has to change. `visit_key` sees each record's.
    pub fn admit(self, now: i64, mut visit_key: impl FnMut(Option<&[u8]>)) -> Result<Self, Error> {
        self.check_size()?;
        let records = self.records()?;
        let (mut count, mut untimed, mut timestamp_max) = (0, 0, NO_TIMESTAMP);
        let mut rest = &*records.body;
        while !rest.is_empty() {
            let record = RawRecord::take(&mut rest, records.base_timestamp)?;
            if record.offset_delta != count {
                return Err(Error::Malformed("its records are not numbered in order"));
            }
            record.validate()?;
            visit_key(record.key);
            count += 1;
            untimed += u32::from(record.timestamp == NO_TIMESTAMP);
            timestamp_max = timestamp_max.max(record.timestamp);
        }
        if count != self.offset_count() || count != u32::from_be_bytes(self.field(at::COUNT)) {
            return Err(Error::Malformed("it holds another number of records than it states"));
        }

        if untimed == 0 && timestamp_max == self.timestamp_max() {
            Ok(self)
        } else if untimed == 0 {
            Ok(self.with_timestamps(records.base_timestamp, timestamp_max))
        } else if untimed == count && records.base_timestamp == NO_TIMESTAMP {
            Ok(self.with_timestamps(now, now))
        } else {
            let mut builder = BatchBuilder::default();
            for record in records {
                let (_, record) = record?;
                builder.push(&Record { timestamp: record.timestamp.or(Some(now)), ..record });
            }
            if builder.size() - at::RECORDS > BATCH_DECOMPRESSED_BYTES_MAX {
                return Err(Error::DecompressedTooLarge); // The new timestamps take more room.
            }
            let stamped = builder.finish(self.compression);
            stamped.check_size()?;
            Ok(stamped)
        }
    }

    pub fn check_size(&self) -> Result<(), Error> {
        match self.bytes.len() {
            size if size > BATCH_BYTES_MAX => Err(Error::BatchTooLarge(size)),
            _ => Ok(()),
        }
    }

    /// Gives an encoded batch its place in a partition. Neither field is under the batch's checksum.
    pub fn place(encoded: &mut [u8], base_offset: u64, leader_epoch: u32) {
        set(encoded, at::BASE_OFFSET, base_offset.to_be_bytes());
        set(encoded, at::LEADER_EPOCH, leader_epoch.to_be_bytes());
    }

    pub fn base_offset(&self) -> u64 {
        u64::from_be_bytes(self.field(at::BASE_OFFSET))
    }

    /// A batch without records, which moves a Kafka client past `offset`.
    pub fn filler(offset: u64, leader_epoch: u32) -> Self {
        let mut encoded = BytesMut::zeroed(at::RECORDS);
        Self::place(&mut encoded, offset, leader_epoch);
        set(&mut encoded, at::MAGIC, [MAGIC]);
        encoded[at::BASE_TIMESTAMP..at::COUNT].fill(0xff); // No timestamps, and no producer.
        Self::pack(encoded, Compression::None)
    }

    pub fn leader_epoch(&self) -> u32 {
        u32::from_be_bytes(self.field(at::LEADER_EPOCH))
    }

    pub fn producer(&self) -> Option<Producer> {
        let producer = Producer {
            id: i64::from_be_bytes(self.field(at::PRODUCER)),
            epoch: i16::from_be_bytes(self.field(at::PRODUCER_EPOCH)),
            sequence: i32::from_be_bytes(self.field(at::SEQUENCE)),
        };
        (producer.id >= 0).then_some(producer)
    }

    /// How many offsets the batch spans.
    pub fn offset_count(&self) -> u32 {
        u32::from_be_bytes(self.field(at::LAST_OFFSET_DELTA)) + 1
    }

    /// Compaction may have left fewer records than offsets.
    pub fn count(&self) -> u32 {
        u32::from_be_bytes(self.field(at::COUNT))
    }

    pub fn timestamp_max(&self) -> i64 {
        i64::from_be_bytes(self.field(at::MAX_TIMESTAMP))
    }

    pub fn compression(&self) -> Compression {
        self.compression
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Decompresses the records, if need be, to read them.
    pub fn records(&self) -> Result<Records, Error> {
        Ok(Records {
            body: self.compression.decompress(self.bytes.slice(at::RECORDS..))?,
            position: 0,
            base_offset: self.base_offset(),
            base_timestamp: i64::from_be_bytes(self.field(at::BASE_TIMESTAMP)),
        })
    }

    /// The batch with only the records that `keep` chooses by offset, key and value, or `None` if that is none. Each keeps
    /// its offset, and the batch its span.
    pub fn retain(
        self,
        mut keep: impl FnMut(u64, Option<&[u8]>, Option<&[u8]>) -> bool,
    ) -> Result<Option<Self>, Error> {
        let records = self.records()?;
        let (mut rest, mut encoded) = (&*records.body, BytesMut::from(&self.bytes[..at::RECORDS]));
        let (mut count, mut timestamp_max) = (0_u32, NO_TIMESTAMP);
        while let whole @ [_, ..] = rest {
            let record = RawRecord::take(&mut rest, records.base_timestamp)?;
            if keep(records.base_offset.saturating_add(record.offset_delta.into()), record.key, record.value) {
                encoded.extend_from_slice(&whole[..whole.len() - rest.len()]);
                (count, timestamp_max) = (count + 1, timestamp_max.max(record.timestamp));
            }
        }
        if count == 0 || encoded.len() - at::RECORDS == records.body.len() {
            return Ok((count > 0).then_some(self));
        }
        set(&mut encoded, at::COUNT, count.to_be_bytes());
        set(&mut encoded, at::MAX_TIMESTAMP, timestamp_max.to_be_bytes());
        // The client's own encoder may have done better than ours, which must not cost the batch its legal size.
        let codec = if encoded.len() > BATCH_BYTES_MAX { Compression::Zstd } else { self.compression };
        Ok(Some(Self::pack(encoded, codec)))
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.bytes[at..].first_chunk().expect("a batch has a whole header")
    }

    fn with_timestamps(self, base: i64, max: i64) -> Self {
        let mut encoded = BytesMut::from(self.bytes);
        set(&mut encoded, at::BASE_TIMESTAMP, base.to_be_bytes());
        set(&mut encoded, at::MAX_TIMESTAMP, max.to_be_bytes());
        Self::seal(encoded, self.compression)
    }

    /// Compresses the records that follow a header, unless they do not shrink, and completes the header.
    pub(crate) fn pack(mut encoded: BytesMut, codec: Compression) -> Self {
        let compression = codec.compress(&encoded[at::RECORDS..]).map_or(Compression::None, |compressed| {
            encoded.truncate(at::RECORDS);
            encoded.extend_from_slice(&compressed);
            codec
        });
        let length = (encoded.len() - at::LEADER_EPOCH) as u32;
        set(&mut encoded, at::LENGTH, length.to_be_bytes());
        set(&mut encoded, at::ATTRIBUTES, compression.id().to_be_bytes());
        Self::seal(encoded, compression)
    }

    fn seal(mut encoded: BytesMut, compression: Compression) -> Self {
        let checksum = checksum(&encoded);
        set(&mut encoded, at::CHECKSUM, checksum.to_be_bytes());
        Self { bytes: encoded.freeze(), compression }
    }
}

pub(crate) fn set<const N: usize>(encoded: &mut [u8], at: usize, value: [u8; N]) {
    encoded[at..at + N].copy_from_slice(&value);
}

fn checksum(encoded: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(&encoded[at::ATTRIBUTES..])
}

/// The records of a batch, each with its offset. Keys and values share the batch's memory.
pub struct Records {
    body: Bytes,
    position: usize,
    base_offset: u64,
    base_timestamp: i64,
}

impl Records {
    fn read(&mut self) -> Result<(u64, Record), Error> {
        let mut rest = &self.body[self.position..];
        self.position = self.body.len(); // An error ends the iteration.
        let raw = RawRecord::take(&mut rest, self.base_timestamp)?;
        let share = |bytes: Option<&[u8]>| bytes.map(|bytes| self.body.slice_ref(bytes));
        let mut headers = Vec::new();
        raw.visit_headers(|name, value| headers.push(Header { name: name.to_owned(), value: share(value) }))?;
        let timestamp = Some(raw.timestamp).filter(|&timestamp| timestamp != NO_TIMESTAMP);
        let record = Record { key: share(raw.key), value: share(raw.value), headers, timestamp };
        self.position -= rest.len();
        Ok((self.base_offset.saturating_add(raw.offset_delta.into()), record))
    }
}

impl Iterator for Records {
    type Item = Result<(u64, Record), Error>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.position < self.body.len()).then(|| self.read())
    }
}

/// One record, still in its batch.
struct RawRecord<'a> {
    timestamp: i64,
    offset_delta: u32,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: &'a [u8],
}

impl<'a> RawRecord<'a> {
    fn take(input: &mut &'a [u8], base_timestamp: i64) -> Result<Self, Error> {
        let Some([_attributes, fields @ ..]) = varint::take_bytes(input)? else {
            return Err(Error::Malformed("a record is empty"));
        };
        let mut fields = fields;
        Ok(Self {
            timestamp: base_timestamp
                .checked_add(varint::take(&mut fields)?)
                .ok_or(Error::Malformed("a timestamp overflows"))?,
            offset_delta: u32::try_from(varint::take(&mut fields)?)
                .map_err(|_| Error::Malformed("an offset lies outside the batch"))?,
            key: varint::take_bytes(&mut fields)?,
            value: varint::take_bytes(&mut fields)?,
            headers: fields,
        })
    }

    fn visit_headers(&self, mut visit: impl FnMut(&'a str, Option<&'a [u8]>)) -> Result<(), Error> {
        let mut rest = self.headers;
        let count = varint::take(&mut rest)?;
        for _ in 0..count {
            let name = varint::take_bytes(&mut rest)?.and_then(|name| str::from_utf8(name).ok());
            visit(name.ok_or(Error::Malformed("a header's name is not UTF-8"))?, varint::take_bytes(&mut rest)?);
        }
        if count < 0 || !rest.is_empty() {
            return Err(Error::Malformed("a record does not end with its headers"));
        }
        Ok(())
    }

    fn validate(&self) -> Result<(), Error> {
        let len = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let mut size = len(self.key) + len(self.value);
        self.visit_headers(|name, value| size += HEADER_OVERHEAD_BYTES + name.len() + len(value))?;
        if size > RECORD_BYTES_MAX {
            return Err(Error::RecordTooLarge(size));
        }
        if self.timestamp < NO_TIMESTAMP {
            return Err(Error::NegativeTimestamp(self.timestamp));
        }
        Ok(())
    }
}
