//! Cauce's gRPC API, and the messages that brokers exchange and store.

mod error;

pub use error::{Error, Result};
pub use generated::{internal::v1 as internal, v1};
pub use v1::Reason;

/// The descriptors of the public API, for server reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/public.bin"));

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
