//! Cauce's gRPC API, and the messages that brokers exchange and store.

mod codec;
mod error;

pub use error::{Error, Result};
pub use generated::{internal::v1 as internal, v1};
pub use v1::Reason;

/// The descriptors of the public API and of its error details, for server reflection.
pub const DESCRIPTORS: [&[u8]; 2] =
    [include_bytes!(concat!(env!("OUT_DIR"), "/public.bin")), tonic_types::pb::FILE_DESCRIPTOR_SET];

impl v1::Duplicate {
    /// The offset of the record with this number in a batch stored at `base`, and whether it is among its `duplicates`.
    pub fn locate(duplicates: &[Self], base: u64, number: u32) -> (u64, bool) {
        match duplicates.binary_search_by_key(&number, |duplicate| duplicate.number) {
            Ok(found) => (duplicates[found].offset, true),
            Err(before) => (base + u64::from(number).saturating_sub(before as u64), false),
        }
    }
}

mod generated {
    pub mod v1 {
        tonic::include_proto!("cauce.v1");
    }

    pub mod internal {
        pub mod v1 {
            tonic::include_proto!("cauce.internal.v1");
        }
    }
}
