//! The codecs for the records of a batch.

use std::{
    fmt,
    io::{self, Read, Write},
    str::FromStr,
};

use bytes::Bytes;
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use crate::{Error, limits::BATCH_DECOMPRESSED_BYTES_MAX, snappy};

/// The largest zstd window accepted, as a power of two. A frame's own claim would otherwise size an allocation.
const ZSTD_WINDOW_LOG_MAX: u32 = BATCH_DECOMPRESSED_BYTES_MAX.ilog2();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    #[default]
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Compression {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// The codec's number in a batch's attributes.
    pub(crate) fn id(self) -> u16 {
        match self {
            Self::None => 0,
            Self::Gzip => 1,
            Self::Snappy => 2,
            Self::Lz4 => 3,
            Self::Zstd => 4,
        }
    }

    pub(crate) fn from_id(id: u16) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|codec| codec.id() == id).ok_or(Error::Unsupported("an unknown codec"))
    }

    /// `None` if compressing would not make the records smaller.
    pub(crate) fn compress(self, records: &[u8]) -> Option<Vec<u8>> {
        let compressed = match self {
            Self::None => return None,
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(records).ok()?;
                encoder.finish().ok()?
            }
            Self::Snappy => snappy::compress(records).ok()?,
            Self::Lz4 => {
                // Readers allocate for the size of block that a frame names.
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(frame, Vec::with_capacity(records.len() / 2));
                encoder.write_all(records).ok()?;
                encoder.finish().ok()?
            }
            Self::Zstd => zstd::bulk::compress(records, zstd::DEFAULT_COMPRESSION_LEVEL).ok()?,
        };
        (compressed.len() < records.len()).then_some(compressed)
    }

    pub(crate) fn decompress(self, body: Bytes) -> Result<Bytes, Error> {
        let records = match self {
            Self::None => return Ok(body),
            Self::Gzip => read_bounded(flate2::bufread::MultiGzDecoder::new(&*body), &body),
            Self::Snappy => return snappy::decompress(&body).map(Bytes::from),
            Self::Lz4 => read_bounded(FrameDecoder::new(&*body), &body),
            Self::Zstd => zstd::Decoder::with_buffer(&*body).and_then(|mut decoder| {
                decoder.window_log_max(ZSTD_WINDOW_LOG_MAX)?;
                read_bounded(decoder, &body)
            }),
        };
        match records {
            Ok(records) if records.len() > BATCH_DECOMPRESSED_BYTES_MAX => Err(Error::DecompressedTooLarge),
            Ok(records) => Ok(records.into()),
            Err(_) => Err(Error::UNDECODABLE),
        }
    }
}

fn read_bounded(decoder: impl Read, body: &[u8]) -> io::Result<Vec<u8>> {
    let mut records = Vec::with_capacity(BATCH_DECOMPRESSED_BYTES_MAX.min(4 * body.len()));
    decoder.take(BATCH_DECOMPRESSED_BYTES_MAX as u64 + 1).read_to_end(&mut records)?;
    Ok(records)
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}

impl FromStr for Compression {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::ALL.into_iter().find(|codec| codec.to_string() == name).ok_or("expected none, gzip, snappy, lz4 or zstd")
    }
}
