//! Cauce's gRPC API, and the messages that brokers exchange and store.

mod codec;
mod error;
mod permission;
pub mod subjects;

pub use error::{Error, Result};
pub use generated::{internal::v1 as internal, v1};
pub use v1::{Reason, Subject};

/// The descriptors of the public API and of its error details, for server reflection.
pub const DESCRIPTORS: [&[u8]; 2] =
    [include_bytes!(concat!(env!("OUT_DIR"), "/public.bin")), tonic_types::pb::FILE_DESCRIPTOR_SET];

/// The metadata in which a call gives its reason, for the audit trail: as ASCII, or as UTF-8.
pub const REASON_KEY: &str = "cauce-reason";
pub const REASON_BINARY_KEY: &str = "cauce-reason-bin";

impl v1::Duplicate {
    /// The offset of the record with this number in a batch stored at `base`, and whether it is among its `duplicates`.
    pub fn locate(duplicates: &[Self], base: u64, number: u32) -> (u64, bool) {
        match duplicates.binary_search_by_key(&number, |duplicate| duplicate.number) {
            Ok(found) => (duplicates[found].offset, true),
            Err(before) => (base + u64::from(number).saturating_sub(before as u64), false),
        }
    }
}

impl v1::AuditEntry {
    /// What its hash is the SHA-256 of.
    pub fn preimage(&self, previous_hash: &[u8]) -> Vec<u8> {
        let Self { sequence, time, user, credential, address, action, detail, reason, refusals, hash: _ } = self;
        let mut bytes = [previous_hash, &sequence.to_be_bytes(), &time.to_be_bytes()].concat();
        for text in [user, credential, address, action, detail, reason] {
            bytes.extend((text.len() as u64).to_be_bytes());
            bytes.extend(text.as_bytes());
        }
        bytes.extend(refusals.to_be_bytes());
        bytes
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
