//! Text from users: as editors save it, and as errors quote it.

use std::borrow::Cow;

use encoding_rs::{UTF_8, WINDOWS_1252};

/// More than the longest name of a topic or group.
const QUOTED_BYTES_MAX: usize = 300;

/// For a small file: UTF-8, UTF-16 with its byte-order mark, or else Windows-1252.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    // A byte-order mark overrides either.
    if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 }.decode(bytes).0
}

/// In quotes, escaped, and cut short if it is long. `{:.300?}` would not do, since `Debug` ignores a precision.
pub fn quote(text: &str) -> String {
    let (kept, rest) = text.split_at(text.floor_char_boundary(QUOTED_BYTES_MAX));
    format!("{kept:?}{}", if rest.is_empty() { "" } else { "..." })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_is_escaped_and_bounded() {
        assert_eq!(quote("a\n\"b"), r#""a\n\"b""#);
        assert_eq!(quote(&format!("a{}", "é".repeat(1000))), format!(r#""a{}"..."#, "é".repeat(149)));
    }
}
