//! The messages, with their fields in the order of the wire. Tagged fields are left out.

mod admin;
mod cluster;
mod commits;
mod groups;
mod log;
mod payloads;

pub use admin::*;
pub use cluster::*;
pub use commits::*;
pub use groups::*;
pub use log::*;
pub use payloads::*;

/// For the operations that a caller may perform, which Cauce does not list.
const UNLISTED: i32 = i32::MIN;
