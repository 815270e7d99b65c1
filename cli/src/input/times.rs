//! Times as people and their programs write them. What could be read in two ways is an error.

use std::{fmt, str::FromStr, sync::LazyLock};

use anyhow::{Context, Result, anyhow, bail};
use jiff::{
    Timestamp,
    civil::{Date, DateTime, Time},
    fmt::strtime,
    tz::Offset,
};
use regex_lite::Regex;

use crate::args;

const EXPECTED: &str = "expected an ISO 8601 time such as 2018-04-01T00:00:31Z, a German or English date, or seconds or milliseconds \
    since 1970: give --time-format for anything else";
/// Each month's names. Three letters of one are enough.
const MONTHS: [&[&str]; 12] = [
    &["january", "januar", "jänner"],
    &["february", "februar"],
    &["march", "märz", "maerz", "mrz"],
    &["april"],
    &["may", "mai"],
    &["june", "juni"],
    &["july", "juli"],
    &["august"],
    &["september"],
    &["october", "oktober"],
    &["november"],
    &["december", "dezember"],
];
/// Words that say nothing more. Two letters of one are enough.
const FILLERS: &str = "monday tuesday wednesday thursday friday saturday sunday montag dienstag mittwoch donnerstag freitag samstag \
    sonnabend sonntag at um of the den st nd rd";

/// In lower case: the time of day, and its zone.
static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
    let clock = r"(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)?\s*(?:([ap])\.?m\b\.?|uhr\b)?";
    Regex::new(&format!(
        r"(?:^|[\s,t]){clock}\s*(?:(z|utc|gmt|cet|mez|cest|mesz)\b|utc|gmt)?\s*(?:([+-])(\d\d?):?(\d\d)?(?:\s+(?:utc|gmt|[a-z]{{1,3}}[sde]t)\b)?)?"
    ))
    .expect("it is valid")
});

#[derive(Clone, Debug, PartialEq)]
pub enum TimeFormat {
    DayFirst,
    MonthFirst,
    Seconds,
    Milliseconds,
    /// As for strptime.
    Pattern(String),
}

/// What may be cured by another order of day and month.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    Ambiguous,
    NoSuchDate,
}

impl FromStr for TimeFormat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text {
            "day-first" => Self::DayFirst,
            "month-first" => Self::MonthFirst,
            "seconds" => Self::Seconds,
            "milliseconds" => Self::Milliseconds,
            pattern if pattern.contains('%') => Self::Pattern(pattern.to_owned()),
            _ => {
                return Err(
                    "expected day-first, month-first, seconds, milliseconds, or a pattern such as '%d/%m/%Y %H:%M'",
                );
            }
        })
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ambiguous => "either number could be the month: give --time-format day-first or month-first",
            Self::NoSuchDate => "there is no such date: correct it, or give --time-format",
        })
    }
}

impl std::error::Error for Doubt {}

/// In milliseconds since 1970. Without a zone it is UTC.
pub fn read(text: &str, format: Option<&TimeFormat>) -> Result<i64> {
    let text = text.trim();
    let count = |digits_to_drop| since_1970(text, digits_to_drop).context("expected a number");
    let whole = text.split(['.', ',']).next().filter(|_| since_1970(text, 0).is_some());
    match (format, whole.map(str::len)) {
        (Some(TimeFormat::Pattern(pattern)), _) => {
            by_pattern(pattern, text).map_err(|error| anyhow!("it is not {pattern}: {error}"))
        }
        (Some(TimeFormat::Seconds), _) | (None, Some(9 | 10)) => count(-3),
        (Some(TimeFormat::Milliseconds), _) | (None, Some(13)) => count(0),
        (None, Some(12)) if by_pattern("%Y%m%d%H%M", text).is_err() => count(0),
        (None, Some(14)) => by_pattern("%Y%m%d%H%M%S", text).context(EXPECTED),
        (None, Some(16)) => count(3),
        (None, Some(19)) => count(6),
        _ => args::time(text).or_else(|_| spelled(&text.to_lowercase().replace(char::is_whitespace, " "), format)),
    }
}

/// Moves the decimal mark to the left by so many places, and drops what is then behind it.
fn since_1970(text: &str, places: isize) -> Option<i64> {
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, ""));
    let is_plain = !whole.is_empty()
        && whole.len() <= 19
        && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    is_plain.then(|| format!("{whole}{fraction:0<3}"))?.get(..whole.len().checked_add_signed(-places)?)?.parse().ok()
}

fn by_pattern(pattern: &str, text: &str) -> Result<i64, jiff::Error> {
    let parts = strtime::parse(pattern, text)?;
    let has_zone = parts.offset().is_some() || parts.timestamp().is_some() || parts.iana_time_zone().is_some();
    if has_zone { parts.to_timestamp() } else { Offset::UTC.to_timestamp(parts.to_datetime()?) }
        .map(Timestamp::as_millisecond)
}

fn spelled(text: &str, format: Option<&TimeFormat>) -> Result<i64> {
    let Some(clock) = CLOCK.captures(text) else {
        return Ok(Offset::UTC.to_timestamp(date(text, format)?.into())?.as_millisecond());
    };
    let (span, part) =
        (clock.get(0).expect("it is the whole match").range(), |group| clock.get(group).map(|it| it.as_str()));
    let number = |group| part(group).and_then(|digits| digits.parse::<i8>().ok()).unwrap_or(0);
    let hour = match (part(5), number(1)) {
        (None, hour) => hour,
        (Some(half), hour @ 1..=12) => hour % 12 + if half == "p" { 12 } else { 0 },
        _ => bail!("there is no such hour"),
    };
    let nanoseconds = format!("{:0<9}", part(4).unwrap_or_default()).parse()?;
    let time = Time::new(hour, number(2), number(3), nanoseconds).ok().context("there is no such time of day")?;
    let named = match part(6) {
        Some("cet" | "mez") => 3600,
        Some("cest" | "mesz") => 7200,
        _ => 0,
    };
    let shift = 3600 * i32::from(number(8)) + 60 * i32::from(number(9));
    let offset = Offset::from_seconds(part(7).map_or(named, |sign| if sign == "-" { -shift } else { shift }))?;
    let day = date(&format!("{} {}", &text[..span.start], &text[span.end..]), format)?;
    Ok(offset.to_timestamp(DateTime::from_parts(day, time))?.as_millisecond())
}

fn date(text: &str, format: Option<&TimeFormat>) -> Result<Date> {
    let numbers = Vec::from_iter(text.split(|it: char| !it.is_ascii_digit()).filter(|it| !it.is_empty()));
    let mut named = None;
    for word in text.split(|it: char| !it.is_alphabetic()).filter(|it| !it.is_empty()) {
        match MONTHS
            .iter()
            .position(|names| word.chars().count() >= 3 && names.iter().any(|name| name.starts_with(word)))
        {
            Some(month) if named.is_none() => named = Some(month as i8 + 1),
            _ if word.len() >= 2 && FILLERS.split(' ').any(|filler| filler.starts_with(word)) => {}
            _ => bail!(EXPECTED),
        }
    }
    let make = |year: &str, month: Option<i8>, day: &str| {
        // As POSIX has it.
        let year = match (year.len(), year.parse::<i16>().ok()?) {
            (2, year) => year + if year < 69 { 2000 } else { 1900 },
            (4, year) => year,
            _ => return None,
        };
        Date::new(year, month?, day.parse().ok()?).ok()
    };
    let found = match (named, &numbers[..]) {
        (Some(_), [year, day]) if year.len() == 4 => make(year, named, day),
        (Some(_), [day, year]) => make(year, named, day),
        (None, [year, month, day]) if year.len() == 4 => make(year, month.parse().ok(), day),
        (None, [first, second, year]) => {
            match (make(year, second.parse().ok(), first), make(year, first.parse().ok(), second), format) {
                (_, month_first, Some(TimeFormat::MonthFirst)) => month_first,
                (day_first, _, Some(TimeFormat::DayFirst)) => day_first,
                (day_first, ..) if text.contains('.') => day_first,
                // The year could come first too.
                _ if year.len() == 2 && text.contains('-') => bail!(EXPECTED),
                (Some(day_first), Some(month_first), _) if day_first != month_first => bail!(Doubt::Ambiguous),
                (day_first, month_first, _) => day_first.or(month_first),
            }
        }
        _ => bail!(EXPECTED),
    };
    Ok(found.ok_or(Doubt::NoSuchDate)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_gives_the_same_time() {
        for text in [
            "2018-04-13T14:05:00Z",
            "2018-04-13 14:05:00 UTC",
            "2018-04-13 16:05:00 +0200",
            "2018/04/13 14:05",
            "13.04.2018 14:05:00",
            "13.4.18, 14:05 Uhr",
            "13.04.2018 16:05:00,000 MESZ",
            "Freitag, 13. April 2018 um 14:05",
            "4/13/2018 2:05 PM",
            "4/13/18, 2:05\u{202f}PM",
            "2018-04-13 14:05:00 +0000 UTC",
            "2018-04-13 10:05:00 -0400 EDT",
            "13/04/2018 14:05",
            "April 13th, 2018 at 2:05 p.m.",
            "13-Apr-18 14:05",
            "Fri, 13 Apr 2018 09:05:00 -0500",
            "Fri Apr 13 14:05:00 UTC 2018",
            "Apr 13 2018 16:05:00 GMT+0200",
            "20180413140500",
            "1523628300",
            "1523628300.000",
            "1523628300000",
            "1523628300000999",
        ] {
            assert_eq!(read(text, None).ok(), Some(1_523_628_300_000), "{text}");
        }
        assert_eq!(
            ["1. Mär 2018", "3/3/2018 12:00 AM"].map(|text| read(text, None).ok()),
            [1_519_862_400_000, 1_520_035_200_000].map(Some)
        );
    }

    #[test]
    fn what_could_be_misread_needs_a_format() {
        for (text, format, time) in [
            ("01/02/1970", "day-first", 31 * 86_400_000),
            ("01/02/1970", "month-first", 86_400_000),
            ("700102", "%y%m%d", 86_400_000),
            ("70-01-02", "%y-%m-%d", 86_400_000),
            ("197001010001", "%Y%m%d%H%M", 60_000),
            ("31,5", "seconds", 31_500),
            ("45000", "milliseconds", 45_000),
        ] {
            assert!(read(text, None).is_err(), "{text}");
            assert_eq!(read(text, Some(&format.parse().unwrap())).ok(), Some(time), "{text}");
        }
        for text in
            ["31.02.2018", "13.04.2018 14:05 EST", "13.04.2018 25:00", "4/13/2018 14:05 PM", "14:05", "April 2018", ""]
        {
            assert!(read(text, None).is_err(), "{text}");
        }
    }
}
