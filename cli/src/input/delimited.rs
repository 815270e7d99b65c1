//! CSV with a header row. Each row becomes a JSON object, in which a column has one type throughout.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    io::{self, BufRead, Read},
};

use anyhow::{Context, Result, bail, ensure};
use cauce_client::limits::RECORD_BYTES_MAX;
use cauce_schema::Flaw;
use csv::{ReaderBuilder, StringRecord};

use super::{Fields, Input, Row, Rules, Source, find_field};

/// The first wins a tie, since a comma is the likeliest to be mere text.
const DELIMITERS: [u8; 3] = [b'\t', b';', b','];
/// How much of the file the delimiter is chosen by.
const SAMPLE_BYTES: u64 = 64 << 10;
/// Where a row is given up on, so that a stray quote cannot read the whole file into memory.
const ROW_BYTES_MAX: usize = 4 * RECORD_BYTES_MAX;

/// Reads the file once for its columns' types and any bad row, and returns a second reading.
pub fn check(source: &mut Source, fields: &Fields, rules: &Rules) -> Result<Input> {
    source.make_rereadable()?;
    let delimiter = detect_delimiter(source.read()?)?;
    let mut table = Table::new(source.read()?, delimiter, fields, Rules { contract: None, ..rules.clone() })?;
    let (mut numeric, mut count) = (vec![true; table.labels.len()], 0);
    // Every column is text in this reading, and a row can only get smaller when some turn out to be numbers.
    while table.next_row()?.is_some() {
        numeric
            .iter_mut()
            .zip(&table.cells)
            .for_each(|(numeric, cell)| *numeric &= cell.trim().is_empty() || is_number(cell.trim()));
        count += 1;
    }
    let mut open =
        || anyhow::Ok(Table { bare: numeric.clone(), ..Table::new(source.read()?, delimiter, fields, rules.clone())? });
    if rules.contract.is_some() {
        let mut table = open()?;
        while table.next_row()?.is_some() {}
    }
    let mut table = open()?;
    Ok(Input { rows: Box::new(std::iter::from_fn(move || table.next_row().transpose())), count: Some(count) })
}

/// The one that splits the header, and gives the most rows as many cells as the header has.
fn detect_delimiter(text: impl Read) -> Result<u8> {
    let mut sample = Vec::new();
    text.take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    let fitness = |&delimiter: &u8| {
        let reader = builder(delimiter).from_reader(&sample[..]);
        let widths: Vec<_> = reader.into_byte_records().flatten().map(|row| row.len()).collect();
        let width = widths.first().copied().unwrap_or(0);
        (width > 1, widths.iter().filter(|&&other| other == width).count(), width)
    };
    let best = DELIMITERS.into_iter().rev().max_by_key(fitness).filter(|best| fitness(best).0);
    Ok(best.unwrap_or(b','))
}

fn builder(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    builder
}

/// By JSON's own grammar, so that the digits can be kept as they are. `007` is therefore text.
fn is_number(cell: &str) -> bool {
    cell.starts_with(|first: char| first == '-' || first.is_ascii_digit())
        && serde_json::from_str::<serde::de::IgnoredAny>(cell).is_ok()
}

struct Table<R> {
    reader: csv::Reader<Guard<R>>,
    fields: Fields,
    rules: Rules,
    /// Each column's name as JSON, with its colon.
    labels: Vec<String>,
    /// By column: whether numbers and booleans go without quotes, and whether an empty cell is left out rather than `null`.
    bare: Vec<bool>,
    omitted: Vec<bool>,
    key: Option<usize>,
    time: Option<usize>,
    id: Option<usize>,
    cells: StringRecord,
}

impl<R: BufRead> Table<R> {
    fn new(text: R, delimiter: u8, fields: &Fields, rules: Rules) -> Result<Self> {
        let mut reader = builder(delimiter).from_reader(Guard::new(text, delimiter));
        let mut cells = StringRecord::new();
        while read_row(&mut reader, &mut cells)?.is_some() && cells.as_slice().trim().is_empty() {}
        let (mut names, mut labels) = (HashSet::new(), Vec::new());
        for (column, name) in (1..).zip(cells.iter().map(str::trim)) {
            ensure!(!name.is_empty(), "column {column} has no name: the first row must name every column");
            ensure!(names.insert(name), "two columns are named {name:?}: rename one");
            labels.push(serde_json::to_string(name)? + ":");
        }
        let find = |name: &Option<String>| name.as_ref().map(|name| find_field(name, cells.iter())).transpose();
        let (key, time, id) = (find(&fields.key)?, find(&fields.time)?, find(&fields.id)?);
        Ok(Self {
            reader,
            fields: fields.clone(),
            rules,
            bare: vec![false; labels.len()],
            omitted: vec![false; labels.len()],
            labels,
            key,
            time,
            id,
            cells,
        })
    }

    fn next_row(&mut self) -> Result<Option<Row>> {
        let Some(line) = read_row(&mut self.reader, &mut self.cells)? else { return Ok(None) };
        self.fit_row().map(Some).with_context(|| format!("line {line}"))
    }

    /// A cell has no type of its own, so one that the topic's schema refuses is tried in its other form, which its column then keeps.
    fn fit_row(&mut self) -> Result<Row> {
        let mut refusals = BTreeMap::new();
        loop {
            let error = match self.row().and_then(|row| self.rules.admit(row)) {
                Ok(row) => return Ok(row),
                Err(error) => error,
            };
            let Some(Flaw { path, problem }) = error.downcast_ref() else { return Err(error) };
            let label = format!("{}:", serde_json::Value::from(&**path));
            let Some(column) = self.labels.iter().position(|it| *it == label) else { return Err(error) };
            if let Some(first) = refusals.remove(&column) {
                // The form that has the right type says what is really wrong.
                return Err(if problem.contains("type") { first } else { error });
            }
            refusals.insert(column, error);
            let forms = if self.cells[column].trim().is_empty() { &mut self.omitted } else { &mut self.bare };
            forms[column] ^= true;
        }
    }

    fn row(&self) -> Result<Row> {
        let (found, wanted) = (self.cells.len(), self.labels.len());
        ensure!(
            found == wanted,
            "it has {found} cells, and the header has {wanted}: complete it, or quote a cell that holds the delimiter"
        );
        let mut json = Vec::with_capacity(self.cells.as_slice().len() + 24 * wanted);
        json.push(b'{');
        for (column, label) in self.labels.iter().enumerate() {
            if self.omitted[column] && self.cells[column].trim().is_empty() {
                continue;
            } else if json.len() > 1 {
                json.push(b',');
            }
            json.extend_from_slice(label.as_bytes());
            match self.cell(column) {
                None => json.extend_from_slice(b"null"),
                Some(number) if self.bare[column] && is_number(number) => json.extend_from_slice(number.as_bytes()),
                Some(word) if self.bare[column] && ["true", "false"].iter().any(|it| word.eq_ignore_ascii_case(it)) => {
                    json.extend_from_slice(word.to_ascii_lowercase().as_bytes());
                }
                Some(text) => serde_json::to_writer(&mut json, text)?,
            }
        }
        json.push(b'}');
        self.fields.row(
            json,
            self.key.and_then(|column| self.key(column)),
            self.time.and_then(|column| self.cell(column)),
            self.id.and_then(|column| self.cell(column)),
        )
    }

    /// A key must not depend on its column's type, which another file may have otherwise.
    fn key(&self, column: usize) -> Option<&str> {
        let cell = &self.cells[column];
        Some(if is_number(cell.trim()) { cell.trim() } else { cell }).filter(|_| !cell.trim().is_empty())
    }

    /// Spaces around a number are dropped. Those in text are the text's own.
    fn cell(&self, column: usize) -> Option<&str> {
        Some(if self.bare[column] { self.cells[column].trim() } else { &self.cells[column] })
            .filter(|cell| !cell.is_empty())
    }
}

/// Reads the next row, passing over blank lines, and returns the line on which it begins.
fn read_row<R: BufRead>(reader: &mut csv::Reader<Guard<R>>, cells: &mut StringRecord) -> Result<Option<u64>> {
    loop {
        let read = reader.read_record(cells).map_err(csv::Error::into_kind);
        let line = reader.get_mut().row_lines.pop_front().unwrap_or_default();
        match read {
            // A cell that is wholly empty was quoted, or the reader would have passed over it.
            Ok(true) if cells.len() == 1 && !cells[0].is_empty() && cells[0].trim().is_empty() => {}
            Ok(found) => return Ok(found.then_some(line)),
            Err(csv::ErrorKind::Utf8 { .. }) => bail!("line {line} is not UTF-8: save the file as UTF-8"),
            Err(csv::ErrorKind::Io(error)) => return Err(error.into()),
            Err(other) => bail!("line {line}: {other:?}"),
        }
    }
}

/// Refuses two things that the CSV reader would take: a row without end, and a quote that is not closed, which would
/// silently make the rows after it into one cell. It also counts lines, which that reader does only roughly.
struct Guard<R> {
    text: R,
    delimiter: u8,
    place: Place,
    previous: u8,
    row_bytes: usize,
    line: u64,
    /// Where the latest row begins.
    row_line: u64,
    /// The same for each row that the reader has buffered and not yet returned.
    row_lines: VecDeque<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    CellStart,
    Plain,
    Quoted,
    /// Just after a quote that either ends the cell or is the first of a pair.
    Quote,
    /// In spaces that follow a closing quote.
    Padding,
}

impl<R> Guard<R> {
    fn new(text: R, delimiter: u8) -> Self {
        let row_lines = VecDeque::new();
        Self { text, delimiter, place: Place::CellStart, previous: 0, row_bytes: 0, line: 1, row_line: 1, row_lines }
    }

    fn take(&mut self, byte: u8) -> io::Result<()> {
        let ends_row = self.place != Place::Quoted && matches!(byte, b'\n' | b'\r');
        self.row_bytes = if ends_row { 0 } else { self.row_bytes + 1 };
        if self.row_bytes == 1 {
            self.row_line = self.line;
            self.row_lines.push_back(self.line);
        }
        self.line += u64::from(byte == b'\r' || (byte == b'\n' && self.previous != b'\r'));
        self.previous = byte;
        self.place = match (self.place, byte) {
            (Place::Quoted, b'"') => Place::Quote,
            (Place::Quoted, _) | (Place::CellStart | Place::Quote, b'"') => Place::Quoted,
            _ if ends_row || byte == self.delimiter => Place::CellStart,
            (Place::Quote | Place::Padding, b' ') => Place::Padding,
            // That quote opened a later cell, and so closed nothing.
            (Place::Quote | Place::Padding, _) => return Err(self.unclosed()),
            _ => Place::Plain,
        };
        Ok(())
    }

    fn unclosed(&self) -> io::Error {
        io::Error::other(format!(
            "line {}: a quote is opened and not closed at the end of its cell: close it, or write it twice inside a \
             quoted cell",
            self.row_line
        ))
    }
}

impl<R: Read> Read for Guard<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        buffer[..count].iter().try_for_each(|&byte| self.take(byte))?;
        if self.place == Place::Quoted && (count == 0 || self.row_bytes > ROW_BYTES_MAX) {
            return Err(self.unclosed());
        }
        if self.row_bytes > ROW_BYTES_MAX {
            return Err(io::Error::other(format!(
                "line {}: it is far over the limit of {RECORD_BYTES_MAX} bytes for a record: split it",
                self.row_line
            )));
        }
        Ok(count)
    }
}
