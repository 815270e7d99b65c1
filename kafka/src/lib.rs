//! The part of Kafka's wire protocol that Cauce speaks, in both directions. It does no I/O.
//!
//! Decoding allocates only for what it has read, and never for a count that a frame merely claims.

mod api;
mod code;
mod messages;
mod wire;

pub use api::{APIS, AnyRequest, Api, Header, Request, decode_response, encode_request, encode_response};
pub use code::Code;
pub use messages::*;
pub use wire::{ELEMENTS_MAX, Error, Records, Uuid};
