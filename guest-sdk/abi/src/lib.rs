//! The two flat buffers that cross the WebAssembly boundary: a [`batch`] going in and its [`effects`] coming out.
//!
//! Each is a run of items, `kind u8 | size u32 | fields`, with little-endian numbers. A reader ignores bytes after the
//! fields it knows, so items can grow. `docs/guest-abi.md` is the reference.

pub mod batch;
pub mod effects;
mod wire;

pub use wire::{Header, Headers, Malformed};
