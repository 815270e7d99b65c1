//! Finds a table's delimiter and its header, from the beginning of its text.

use anyhow::{Context, Result, bail, ensure};
use cauce_record::text::quote;
use csv::{ByteRecord, ReaderBuilder};

use super::{Fields, find_field, source::SAMPLE_BYTES};

/// The first wins a tie, since a comma is the likeliest to be mere text.
const DELIMITERS: [u8; 4] = [b'\t', b';', b',', b'|'];
const TITLE_ROWS_MAX: usize = 50;

#[derive(Clone, Copy)]
pub struct Layout {
    pub delimiter: u8,
    /// Where the header begins: its position in the text, and its line.
    pub start: usize,
    pub line: u64,
    /// Whether there is something above it that is left out.
    pub has_title: bool,
    /// Whether a space follows each delimiter, and so is no part of the cell.
    pub is_spaced: bool,
    pub has_quoting: bool,
}

/// One that is not blank.
struct Row {
    start: usize,
    cells: Vec<String>,
    /// How many cells there are up to the last that is filled.
    extent: usize,
    filled: usize,
    follows_gap: bool,
    is_spaced: bool,
}

pub fn builder(delimiter: u8, has_quoting: bool) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).quoting(has_quoting).has_headers(false).flexible(true);
    builder
}

impl Layout {
    pub fn detect(sample: &[u8], fields: &Fields) -> Result<Self> {
        let mut starts = line_starts(sample);
        // Excel's way of naming the delimiter.
        let (declared, top) = match sample {
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, b'\r' | b'\n', ..] => {
                (Some(*delimiter), line_starts(sample).nth(1))
            }
            _ => (None, Some(0)),
        };
        let given = fields
            .header_line
            .map(|line| starts.nth(line as usize - 1).with_context(|| format!("line {line} is not among its first")));
        let given = given.transpose()?;
        let top = given.or(top).unwrap_or(0);

        let has_quoting = !fields.unquoted;
        let rows = |top, delimiter| rows(sample, top, delimiter, has_quoting);
        let judge = |delimiter| {
            let rows = rows(top, delimiter);
            let at = if given.is_some() { 0 } else { find_header(&rows, fields) };
            let width = rows.get(at).map_or(0, |header| header.cells.len());
            let fitting = rows.iter().skip(at).filter(|row| (row.extent..=row.cells.len()).contains(&width)).count();
            ((width > 1, fitting, width), delimiter, rows.get(at).map_or(top, |header| header.start), at > 0)
        };
        let best = match fields.delimiter.or(declared) {
            Some(delimiter) => judge(delimiter),
            None => DELIMITERS.into_iter().rev().map(judge).max_by_key(|it| it.0).expect("there are some"),
        };
        let ((splits, ..), delimiter, start, has_title) = best;
        let has_columns = |delimiter| {
            let widths = Vec::from_iter(rows(start, delimiter).iter().skip(1).map(|row| row.cells.len()));
            widths.last().is_some_and(|&last| {
                last >= 3 && 2 * widths.iter().filter(|&&width| width == last).count() > widths.len().max(2)
            })
        };
        ensure!(
            splits || given.is_some() || !DELIMITERS.into_iter().any(has_columns),
            "its first row is one cell, and later ones have several: say which names the columns with --header-line"
        );
        // A single column has no delimiter, and a comma in it may be a decimal one.
        let delimiter = if splits || fields.delimiter.is_some() { delimiter } else { 0 };
        let (line, rows) = (line_starts(sample).take_while(|&at| at <= start).count() as u64, rows(start, delimiter));
        if let ([header, next, ..], None) = (&rows[..], given)
            && fields.named().next().is_none()
            && !header.counts_columns()
            && let Some((cell, _)) =
                header.cells.iter().zip(&next.cells).find(|(cell, below)| is_like_data(cell, below))
        {
            bail!(
                "line {line} has {}, which looks like data: add a row that names the columns, or give --header-line {line}",
                quote(cell)
            );
        }
        let is_spaced = rows.first().is_some_and(|header| header.is_spaced);
        Ok(Self { delimiter, start, line, has_title, is_spaced, has_quoting })
    }
}

fn line_starts(text: &[u8]) -> impl Iterator<Item = usize> {
    let ends_line = move |&at: &usize| text[at] == b'\n' || (text[at] == b'\r' && text.get(at + 1) != Some(&b'\n'));
    [0].into_iter().chain((0..text.len()).filter(ends_line).map(|at| at + 1))
}

fn rows(sample: &[u8], top: usize, delimiter: u8, has_quoting: bool) -> Vec<Row> {
    let (mut rows, mut follows_blank) = (Vec::new(), false);
    for record in builder(delimiter, has_quoting).from_reader(&sample[top..]).into_byte_records().flatten() {
        let row = Row::new(sample, top, &record, follows_blank);
        follows_blank = row.filled == 0;
        rows.extend(Some(row).filter(|_| !follows_blank));
    }
    if sample.len() == SAMPLE_BYTES && rows.len() > 1 {
        rows.pop();
    }
    rows
}

/// The first row, unless that is plainly a title and a later one is plainly the header.
fn find_header(rows: &[Row], fields: &Fields) -> usize {
    let wanted = Vec::from_iter(fields.named());
    let names_all =
        |row: &Row| wanted.iter().all(|name| find_field(name, row.cells.iter().map(String::as_str)).is_ok());
    let is_header = |at: usize| {
        let (above, row, mut below) =
            (&rows[..at], &rows[at], Vec::from_iter(rows[at + 1..].iter().map(|row| row.extent)));
        below.sort_unstable();
        let is_wide = below.get(below.len() * 3 / 4).map_or(at == 0, |&usual| row.extent >= usual);
        let is_plainly_title =
            |title: &Row| title.filled < row.filled && (2 * title.filled <= row.filled || row.follows_gap);
        let is_set_apart = above.iter().all(is_plainly_title) || (!wanted.is_empty() && !above.iter().any(names_all));
        is_wide && names_all(row) && is_set_apart && (at == 0 || !row.cells.iter().any(|cell| is_value(cell)))
    };
    // A title may happen to have as many commas as the header, with spaces behind them as in any sentence.
    if let [first, second, third, ..] = rows
        && wanted.is_empty()
        && first.is_spaced
        && !second.is_spaced
        && second.follows_gap
        && !third.follows_gap
        && second.filled == second.cells.len()
        && second.extent >= third.extent
        && [second, third].map(|row| row.cells.iter().any(|cell| is_value(cell))) == [false, true]
    {
        return 1;
    }
    (0..rows.len().min(TITLE_ROWS_MAX)).find(|&at| is_header(at)).unwrap_or(0)
}

/// A number or a date, which is unlikely to name a column.
fn is_value(cell: &str) -> bool {
    cell.contains(|character: char| character.is_ascii_digit()) && !cell.contains(char::is_alphabetic)
}

/// Whether both are numbers, or both dates. A year may well name a column of numbers.
fn is_like_data(cell: &str, below: &str) -> bool {
    let is_date = |cell: &str| cell.trim_start_matches('-').contains(['-', '/', ':']) || cell.matches('.').count() > 1;
    is_value(cell) && is_value(below) && is_date(cell) == is_date(below) && !matches!(cell.parse(), Ok(1900..2100))
}

impl Row {
    /// As pandas names those that have no names.
    fn counts_columns(&self) -> bool {
        self.cells.iter().filter(|cell| !cell.is_empty()).enumerate().all(|(number, cell)| cell.parse() == Ok(number))
    }

    fn new(sample: &[u8], top: usize, record: &ByteRecord, follows_blank: bool) -> Self {
        // The reader's position is that of the line breaks before the row.
        let before = top + record.position().map_or(0, |position| position.byte() as usize);
        let is_break = |byte: &&u8| matches!(byte, b'\r' | b'\n');
        let start = before + sample[before..].iter().take_while(is_break).count();
        let breaks = sample[..start].iter().rev().take_while(is_break).count();
        let cells = Vec::from_iter(record.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()));
        Self {
            start,
            extent: cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1),
            filled: cells.iter().filter(|cell| !cell.is_empty()).count(),
            follows_gap: follows_blank || line_starts(&sample[start - breaks..start]).count() > 2,
            is_spaced: record.get(1).is_some_and(|second| !second.is_empty())
                && record.iter().skip(1).all(|cell| cell.first().is_none_or(|&first| first == b' ')),
            cells,
        }
    }
}
