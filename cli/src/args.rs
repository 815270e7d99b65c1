//! Reads the kinds of value that several commands take.

use std::{ops::RangeInclusive, str::FromStr, time::Duration};

use bytesize::ByteSize;
use cauce_client::{
    Start,
    v1::{Edge, Permission},
};
use jiff::{Timestamp, civil::DateTime, fmt::temporal::Pieces, tz::Offset};

/// How a function or a queue retries.
#[derive(Clone, clap::Args)]
pub struct Retries {
    /// How often a record is tried before it becomes a dead letter [default: 5]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
    /// The first wait after a failure, which then doubles, and the longest [default: 100ms..30s]
    #[arg(long, value_name = "MIN..MAX", value_parser = backoff)]
    backoff: Option<RangeInclusive<Duration>>,
}

impl From<Retries> for cauce_client::Retries {
    fn from(Retries { max_attempts, backoff }: Retries) -> Self {
        Self::default().attempts_max(max_attempts).backoff(backoff)
    }
}

/// Where a new group begins.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Beginning {
    Earliest,
    Latest,
}

impl From<Beginning> for Edge {
    fn from(beginning: Beginning) -> Self {
        match beginning {
            Beginning::Earliest => Self::Earliest,
            Beginning::Latest => Self::Latest,
        }
    }
}

/// One argument, which may name several.
#[derive(Clone)]
pub struct Permissions(Vec<Permission>);

impl FromStr for Permissions {
    type Err = cauce_client::Error;

    fn from_str(text: &str) -> cauce_client::Result<Self> {
        Permission::parse_many(text).map(Self)
    }
}

pub fn flatten(arguments: Vec<Permissions>) -> Vec<Permission> {
    arguments.into_iter().flat_map(|Permissions(permissions)| permissions).collect()
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}

/// A place in a partition.
pub fn start(text: &str) -> Result<Start, &'static str> {
    match text {
        "earliest" => Ok(Start::Earliest),
        "latest" => Ok(Start::Latest),
        _ => (text.parse().map(Start::Offset).ok())
            .or_else(|| time_or_ago(text).map(Start::Time).ok())
            .ok_or("expected earliest, latest, an offset, a time such as 2018-04-01T00:00:31Z, or one ago such as 15m"),
    }
}

/// A [`time`], or how long ago one was.
pub fn time_or_ago(text: &str) -> Result<i64, String> {
    let ago = humantime::parse_duration(text).ok().and_then(|ago| Timestamp::now().checked_sub(ago).ok());
    ago.map_or_else(
        || time(text).map_err(|expected| format!("{expected}, or one ago such as 15m")),
        |then| Ok(then.as_millisecond()),
    )
}

/// One time alone is a fixed wait.
fn backoff(text: &str) -> Result<RangeInclusive<Duration>, &'static str> {
    let (min, max) = text.split_once("..").unwrap_or((text, text));
    let [min, max] = [min, max].map(|time| humantime::parse_duration(time.trim()).ok());
    min.zip(max)
        .filter(|(min, max)| min <= max)
        .map(|(min, max)| min..=max)
        .ok_or("expected a shorter time and a longer, such as 100ms..30s")
}

/// A number of bytes, with a unit such as `MiB` or without.
pub fn bytes(text: &str) -> Result<u64, String> {
    text.parse::<ByteSize>()
        .map(|size| size.as_u64())
        .map_err(|_| "expected a size such as 4096, 512KiB or 1GiB".to_owned())
}

/// In bytes a second.
pub fn rate(text: &str) -> Result<u64, String> {
    let amount = text.trim().strip_suffix("/s").unwrap_or(text).trim();
    // The size parser would take these for bytes.
    if amount.ends_with("bit") || (amount.ends_with('b') && amount.contains(char::is_uppercase)) {
        return Err("that reads as bits: give bytes, such as 500KiB/s".to_owned());
    }
    bytes(amount).map_err(|_| "expected bytes a second, such as 500KiB/s or 2MB/s".to_owned())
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
    use super::{rate, time};

    #[test]
    fn a_rate_in_bits_is_not_taken_for_bytes() {
        assert_eq!(rate("10MB/s"), Ok(10_000_000));
        assert!(rate("10Mb/s").is_err() && rate("10Mbit/s").is_err());
    }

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
