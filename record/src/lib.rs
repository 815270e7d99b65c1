//! Records, the Kafka v2 batch that carries them, and the rules that place them in partitions.

mod batch;
mod builder;
mod compression;
mod error;
pub mod limits;
pub mod partitioner;
mod record;
mod snappy;
pub mod text;
mod varint;

pub use batch::{Batch, Producer, Records};
pub use builder::BatchBuilder;
pub use compression::Compression;
pub use error::Error;
pub use record::{Header, Record};

/// Marks a record whose value is a pointer to one that is too large for a record.
pub const PAYLOAD_HEADER: &str = "cauce.payload";
