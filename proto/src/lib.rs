//! Cauce's gRPC API, and the messages that brokers exchange and store.

mod codec;
mod error;

pub use error::{Error, Result};
pub use generated::{internal::v1 as internal, v1};
pub use v1::Reason;

/// The descriptors of the public API and of its error details, for server reflection.
pub const DESCRIPTORS: [&[u8]; 2] =
    [include_bytes!(concat!(env!("OUT_DIR"), "/public.bin")), tonic_types::pb::FILE_DESCRIPTOR_SET];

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
