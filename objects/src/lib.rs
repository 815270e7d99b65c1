//! A folder or an S3 bucket. Archives, evidence, backups, exports and large payloads all go through a [`Bucket`].

mod bucket;
mod location;
mod lock;

pub use bucket::{Bucket, Listed};
pub use location::Location;
pub use lock::Lock;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// With the object's name.
    #[error("the object {0} is missing")]
    Missing(String),
    /// The location cannot be used as it is given.
    #[error("{0}")]
    Unusable(String),
    /// It may pass.
    #[error("{0}")]
    Failed(String),
}
