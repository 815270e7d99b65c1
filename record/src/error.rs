use crate::limits::{BATCH_BYTES_MAX, BATCH_DECOMPRESSED_BYTES_MAX, RECORD_BYTES_MAX};

/// What is wrong with a record or a batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "a record of {0} bytes is over the limit of {RECORD_BYTES_MAX}: split it, or put its value in an object store and send a pointer, as `cauce produce --payloads` and the Rust client's `Payloads` do"
    )]
    RecordTooLarge(usize),
    #[error("a batch of {0} bytes is over the limit of {BATCH_BYTES_MAX}: send fewer records at a time")]
    BatchTooLarge(usize),
    #[error("a batch decompresses to more than {BATCH_DECOMPRESSED_BYTES_MAX} bytes: send fewer records at a time")]
    DecompressedTooLarge,
    #[error("the timestamp {0} is before 1970: give milliseconds since then, or none")]
    NegativeTimestamp(i64),
    #[error("a batch has the checksum {stated:#010x} but its bytes give {actual:#010x}: encode and send it again")]
    Checksum { stated: u32, actual: u32 },
    #[error("not a Kafka v2 record batch: {0}")]
    Malformed(&'static str),
    #[error("a batch uses {0}, which Cauce does not accept: send a plain batch")]
    Unsupported(&'static str),
}

impl Error {
    pub(crate) const UNDECODABLE: Self = Self::Malformed("its records do not decompress");

    pub fn is_too_large(&self) -> bool {
        matches!(self, Self::RecordTooLarge(_) | Self::BatchTooLarge(_) | Self::DecompressedTooLarge)
    }
}
