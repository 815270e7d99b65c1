//! Reads the kinds of value that several commands take.

use bytesize::ByteSize;
use jiff::{Timestamp, civil::DateTime, fmt::temporal::Pieces, tz::Offset};

/// A number of bytes, with a unit such as `MiB` or without.
pub fn bytes(text: &str) -> Result<u64, String> {
    text.parse::<ByteSize>()
        .map(|size| size.as_u64())
        .map_err(|_| "expected a size such as 4096, 512KiB or 1GiB".to_owned())
}

/// An ISO 8601 date or time, as milliseconds since 1970. Without an offset it is UTC.
pub fn time(text: &str) -> Result<i64, String> {
    let text = text.trim();
    let instant = text.parse::<Timestamp>().ok().or_else(|| {
        // A zone that is only named, such as [Europe/Berlin], must not be taken for UTC.
        let pieces = Pieces::parse(text).ok().filter(|pieces| pieces.time_zone_annotation().is_none())?;
        Offset::UTC.to_timestamp(DateTime::from_parts(pieces.date(), pieces.time().unwrap_or_default())).ok()
    });
    instant
        .map(Timestamp::as_millisecond)
        .ok_or_else(|| "expected an ISO 8601 time, such as 2018-04-01T00:00:31Z".to_owned())
}

#[cfg(test)]
mod tests {
    use super::time;

    #[test]
    fn every_iso_spelling_of_an_instant_gives_the_same_time() {
        for text in [
            "2018-04-01T00:00:31Z",
            "2018-04-01T00:00:31",
            " 2018-04-01 00:00:31.000 ",
            "2018-04-01T02:00:31+02:00",
            "2018-03-31T19:00:31.0004-0500",
            "20180401T000031Z",
        ] {
            assert_eq!(time(text), Ok(1522540831000), "{text}");
        }
        assert_eq!(time("2018-04-01"), Ok(1522540800000));
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for text in ["01/04/2018", "1522540831", "960728", "2018-02-30", "2018-04-01T00:00:31[Europe/Berlin]", ""] {
            assert!(time(text).is_err(), "{text}");
        }
    }
}
