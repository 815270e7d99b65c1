//! Text as editors save it.

use std::borrow::Cow;

use encoding_rs::{UTF_8, WINDOWS_1252};

/// For a small file: UTF-8, UTF-16 with its byte-order mark, or else Windows-1252.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    // A byte-order mark overrides either.
    if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 }.decode(bytes).0
}
