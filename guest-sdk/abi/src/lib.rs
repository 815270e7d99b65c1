//! The two flat buffers that cross the WebAssembly boundary: a [`batch`] going in and its [`effects`] coming out.
//!
//! Each is a run of items, `kind u8 | size u32 | fields`, with little-endian numbers. A reader ignores bytes after the
//! fields it knows, so items can grow. `docs/guest-abi.md` is the reference.

pub mod batch;
pub mod effects;
pub mod name;
mod wire;

pub use wire::{Header, Headers, Malformed};

/// The watermark before there is one.
pub const NO_WATERMARK: i64 = i64::MIN;

/// What makes a timer due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// The watermark.
    Event = 1,
    Wall = 2,
}

impl Clock {
    fn parse(number: u32) -> Result<Self, Malformed> {
        match number {
            1 => Ok(Self::Event),
            2 => Ok(Self::Wall),
            _ => Err(Malformed("a clock is unknown")),
        }
    }
}
