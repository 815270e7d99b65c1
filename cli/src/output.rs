//! Results go to standard output, as text or JSON. All else goes to standard error.

use std::{
    fmt::{self, Display},
    io::{self, ErrorKind, IsTerminal, Write},
    path::Path,
};

use anyhow::{Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

/// Whoever was reading standard output has gone, as `head` does. That is no failure.
#[derive(Debug)]
pub struct Closed;

impl Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output was closed")
    }
}

impl std::error::Error for Closed {}

pub fn written(result: io::Result<()>) -> Result<()> {
    result.map_err(|error| if error.kind() == ErrorKind::BrokenPipe { Closed.into() } else { error.into() })
}

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// One result: `value` as a line of JSON, or else `text`.
    pub fn show(self, value: &impl Serialize, text: impl Display) -> Result<()> {
        let line = if self.json { serde_json::to_string(value)? } else { text.to_string() };
        written(writeln!(io::stdout(), "{}", line.trim_end()))
    }

    /// The same, for a command whose exit status is a verdict. That must not depend on whether anybody reads its output.
    pub fn show_if_read(self, value: &impl Serialize, text: impl Display) -> Result<()> {
        self.show(value, text).or_else(|error| if error.is::<Closed>() { Ok(()) } else { Err(error) })
    }

    /// A list: one line of JSON for each item, or else a table.
    pub fn list<T: Serialize, const N: usize>(
        self,
        items: &[T],
        titles: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        match self.json {
            true => items.iter().try_for_each(|item| self.show(item, "")),
            false => self.show(&(), table(titles, items.iter().map(row))),
        }
    }
}

pub fn table<const N: usize>(titles: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [titles.map(str::to_owned)]
        .into_iter()
        .chain(rows.into_iter().map(|row| row.map(|cell| inert(&cell))))
        .collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line =
        |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}

/// A field of JSON, for a table.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// Escapes control characters, so that a user's text can neither steer the terminal nor pass for another line.
pub fn inert(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() { escaped.extend(character.escape_default()) } else { escaped.push(character) }
    }
    escaped
}

/// For a shell.
pub fn quoted(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}

/// Milliseconds since 1970, in ISO 8601.
pub fn time(milliseconds: i64) -> String {
    Timestamp::from_millisecond(milliseconds).map_or(milliseconds.to_string(), |time| format!("{time:.3}"))
}

/// `BROKER_STATE_ACTIVE` as `active`.
pub fn word(name: &str) -> String {
    name.rsplit('_').next().unwrap_or(name).replace("UNSPECIFIED", "unknown").to_lowercase()
}

/// A duration in milliseconds, exactly and as it could be typed. A negative one is for ever.
pub fn span(milliseconds: i64) -> String {
    let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
    if milliseconds < 0 { "forever".to_owned() } else { in_whole_units(milliseconds, &units) }
}

/// Likewise a number of bytes.
pub fn size(bytes: i64) -> String {
    let units = [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1)];
    if bytes < 0 { "unlimited".to_owned() } else { in_whole_units(bytes, &units) }
}

fn in_whole_units(amount: i64, units: &[(&str, i64)]) -> String {
    let found = units.iter().find(|(_, unit)| amount >= *unit && amount % unit == 0);
    found.map_or(amount.to_string(), |(name, unit)| format!("{}{name}", amount / unit))
}

/// Such as "1 record" or "2 records".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Progress, a warning or an error. Having nowhere to say it is no reason to panic.
pub fn note(text: impl Display) {
    let _closed = writeln!(io::stderr(), "{text}");
}

/// Asks before something is destroyed.
pub fn confirm(force: bool, what: impl Display) -> Result<()> {
    if force {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        bail!("this would delete {what}: add --force to go ahead");
    }
    write!(io::stderr(), "Delete {what}? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was deleted");
    Ok(())
}

/// A script goes ahead: for what can be made again, or what a flag has already asked to destroy.
pub fn confirm_on_terminal(force: bool, what: impl Display) -> Result<()> {
    confirm(force || !io::stdin().is_terminal(), what)
}

/// It draws only on a terminal.
pub fn progress_bar(count: Option<u64>, things: &'static str) -> ProgressBar {
    let (bar, template) = match count {
        Some(count) => (ProgressBar::new(count), "{wide_bar} {human_pos}/{human_len} {msg}, {eta} left"),
        None => (ProgressBar::new_spinner(), "{spinner} {human_pos} {msg}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid")).with_message(things)
}
