//! Which columns are numbers, and how they are written. No digit is ever lost or added.

use std::borrow::Cow;

use anyhow::{Result, bail};

/// What comes before a number's fraction. The other may then separate its thousands.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
}

/// What has been seen of one column.
#[derive(Clone, Default)]
pub struct Survey {
    is_filled: bool,
    /// Whether some cell is no number by that reading.
    defies_point: bool,
    defies_comma: bool,
    has_comma: bool,
    /// The first cell that has a point or a comma, with its line.
    marked: Option<(u64, String)>,
    /// The one that made text of a column of numbers.
    pub spoiler: Option<(u64, String)>,
    /// A first cell that is a word. It is a spoiler too, if a number follows it.
    opener: Option<(u64, String)>,
}

impl Decimal {
    /// The cell as a JSON number. `007` is none.
    pub fn rewrite(self, cell: &str) -> Option<Cow<'_, str>> {
        let (mark, other) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        if is_number(cell) && (self == Self::Point || !cell.contains('.')) {
            return Some(cell.into());
        }
        // Without a fraction, a plus or a space is likelier part of a telephone number.
        let has_fraction = cell.contains(mark);
        let unsigned = cell.strip_prefix('+').filter(|_| has_fraction).unwrap_or(cell);
        let (sign, digits) = cell.strip_prefix('-').map_or(("", unsigned), |rest| ("-", rest));
        let (whole, fraction) =
            digits.split_once(mark).map_or((digits, None), |(whole, fraction)| (whole, Some(fraction)));
        let groups = Vec::from_iter(whole.split([
            other,
            if has_fraction { ' ' } else { other },
            '\'',
            '’',
            '\u{a0}',
            '\u{202f}',
        ]));
        let is_grouped = (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3);
        let number =
            format!("{sign}{}{}", groups.concat(), fraction.map_or(String::new(), |fraction| format!(".{fraction}")));
        ((groups.len() == 1 || is_grouped) && !whole.contains(['e', 'E', '-']) && is_number(&number))
            .then_some(number.into())
    }
}

/// By JSON's own grammar.
pub fn is_number(cell: &str) -> bool {
    cell.starts_with(|first: char| first == '-' || first.is_ascii_digit())
        && serde_json::from_str::<serde::de::IgnoredAny>(cell).is_ok()
}

impl Survey {
    pub fn take(&mut self, line: u64, cell: &str) {
        let (was_filled, was_text) = (self.is_filled, self.is_text());
        self.is_filled |= !cell.is_empty();
        if let Some(opener) = self.opener.take_if(|_| !cell.is_empty())
            && [Decimal::Point, Decimal::Comma].iter().any(|decimal| decimal.rewrite(cell).is_some())
        {
            self.spoiler = Some(opener);
        }
        if cell.is_empty() || was_text || (!cell.starts_with('0') && cell.bytes().all(|byte| byte.is_ascii_digit())) {
            return;
        }
        self.defies_point = self.defies_point || Decimal::Point.rewrite(cell).is_none();
        self.defies_comma = self.defies_comma || Decimal::Comma.rewrite(cell).is_none();
        self.has_comma |= cell.contains(',');
        let example = || (line, format!("{cell:.60}"));
        if self.marked.is_none() && cell.contains(['.', ',']) {
            self.marked = Some(example());
        }
        if self.is_text() && !cell.bytes().all(|byte| byte.is_ascii_digit()) {
            *if was_filled { &mut self.spoiler } else { &mut self.opener } = Some(example());
        }
    }

    pub fn is_filled(&self) -> bool {
        self.is_filled
    }

    /// `None` for text. Where both readings fit, as with `1,234`, the other columns and the delimiter decide if they agree.
    pub fn decide(&self, name: &str, all: &[Self], delimiter: u8, given: Option<Decimal>) -> Result<Option<Decimal>> {
        let shows_comma = all.iter().any(|it| it.defies_point && !it.defies_comma && it.has_comma);
        let shows_point = all.iter().any(|it| it.defies_comma && !it.defies_point && it.marked.is_some());
        Ok(match (self.defies_point, self.defies_comma, &self.marked) {
            (true, true, _) => None,
            // Several points and no comma anywhere are likelier an address, and `"1,2"` beside `9.99` a list.
            (true, false, _) => Some(Decimal::Comma).filter(|&comma| {
                given.map_or(shows_comma && (delimiter != b',' || !shows_point), |given| given == comma)
            }),
            (false, true, _) | (false, false, None) => Some(Decimal::Point),
            _ if given.is_some() => given,
            _ if !self.has_comma && !shows_comma && (shows_point || delimiter != b';') => Some(Decimal::Point),
            _ if self.has_comma && !shows_point && (shows_comma || delimiter == b';') => Some(Decimal::Comma),
            _ if shows_comma && !shows_point && delimiter != b',' => Some(Decimal::Comma),
            _ if self.has_comma && shows_point && !shows_comma && delimiter != b';' => Some(Decimal::Point),
            (_, _, Some((line, cell))) => {
                bail!(
                    "line {line}: column {name} is {cell:?}, which may have thousands or a fraction: say which with --decimal point or comma"
                )
            }
        })
    }

    /// A cell whose point could as well come before a fraction, if none in the column settles that.
    pub fn open_point(&self) -> Option<&str> {
        self.marked.as_ref().filter(|_| !self.has_comma && !self.defies_point).map(|(_, cell)| &**cell)
    }

    fn is_text(&self) -> bool {
        self.defies_point && self.defies_comma
    }
}
