//! CSV with a header row. Each row becomes a JSON object, in which a column has one type throughout.

use std::{
    collections::{BTreeMap, HashSet},
    io::{self, BufRead, Read},
};

use anyhow::{Context, Result, bail, ensure};
use cauce_schema::Flaw;
use csv::StringRecord;

use super::{
    Fields, Input, Row, Rules, Source, find_field,
    guard::Guard,
    layout::{Layout, builder},
    numbers::{Decimal, Survey, is_number},
};

/// Reads the file once for its columns' types and any bad row, and returns a second reading.
pub fn check(source: &mut Source, fields: &Fields, rules: &Rules) -> Result<Input> {
    let layout = Layout::detect(&source.sample()?, fields)?;
    let mut table = Table::new(source.read()?, &layout, fields, Rules { contract: None, ..rules.clone() })?;
    let texts = fields.text.iter().map(|name| find_field(name, table.header.iter())).collect::<Result<Vec<_>>>()?;
    let (mut surveys, mut count) = (vec![Survey::default(); table.columns.len()], 0);
    // Every column is text in this reading, and a row can only get smaller when some turn out to be numbers.
    while table.next_row()?.is_some() {
        let cells = surveys.iter_mut().zip(&table.cells).enumerate().filter(|(column, _)| !texts.contains(column));
        cells.for_each(|(_, (survey, cell))| survey.take(table.line, cell.trim()));
        count += 1;
    }

    let mut notes = Vec::from_iter(
        layout.has_title.then(|| format!("line {} is taken for the header. --header-line names another", layout.line)),
    );
    notes.extend(table.is_recased.then(|| {
        "the columns' names take the letter case of the options. Spell those as the file does to keep its own"
            .to_owned()
    }));
    let mut columns = table.columns;
    for (number, (column, survey)) in
        columns.iter_mut().zip(&surveys).enumerate().filter(|(number, _)| !texts.contains(number))
    {
        let decimal = survey.decide(&column.name, &surveys, layout.delimiter, fields.decimal)?;
        (column.is_bare, column.decimal) = (decimal.is_some(), decimal.unwrap_or(Decimal::Point));
        let guessed = survey.open_point().filter(|_| decimal == Some(Decimal::Comma) && fields.decimal.is_none());
        notes.extend(guessed.map(|cell| {
            format!("{cell} in column {} is taken to have thousands, since others have decimal commas. --decimal settles it", column.name)
        }));
        column.omits_empty = table.header[number].trim().is_empty() && !survey.is_filled();
        notes.extend(
            survey
                .spoiler
                .iter()
                .map(|(line, cell)| format!("column {} is text, since line {line} has {cell:?}", column.name)),
        );
    }
    let mut open = || {
        anyhow::Ok(Table { columns: columns.clone(), ..Table::new(source.read()?, &layout, fields, rules.clone())? })
    };
    if rules.contract.is_some() {
        let mut table = open()?;
        while table.next_row()?.is_some() {}
    }
    let mut table = open()?;
    Ok(Input { rows: Box::new(std::iter::from_fn(move || table.next_row().transpose())), count: Some(count), notes })
}

struct Table<R> {
    reader: csv::Reader<Guard<R>>,
    fields: Fields,
    rules: Rules,
    header: StringRecord,
    /// Up to the last that has a name.
    columns: Vec<Column>,
    is_recased: bool,
    is_spaced: bool,
    /// How many cells the first row has. It has more than there are columns if rows end with a delimiter.
    width: Option<usize>,
    key: Option<usize>,
    time: Option<usize>,
    id: Option<usize>,
    /// The latest row, and where it begins.
    cells: StringRecord,
    line: u64,
}

#[derive(Clone)]
struct Column {
    name: String,
    /// The name as JSON, with its colon.
    label: String,
    /// Whether numbers and booleans go without quotes.
    is_bare: bool,
    decimal: Decimal,
    /// Whether an empty cell is left out rather than `null`.
    omits_empty: bool,
}

impl Column {
    fn named(name: &str) -> Self {
        let label = format!("{}:", serde_json::Value::from(name));
        Self { name: name.to_owned(), label, is_bare: false, decimal: Decimal::Point, omits_empty: false }
    }
}

impl<R: BufRead> Table<R> {
    fn new(mut text: R, layout: &Layout, fields: &Fields, rules: Rules) -> Result<Self> {
        io::copy(&mut text.by_ref().take(layout.start as u64), &mut io::sink())?;
        let mut reader = builder(layout.delimiter, layout.has_quoting).from_reader(Guard::new(text, *layout));
        let mut header = StringRecord::new();
        let line = read_row(&mut reader, &mut header)?.unwrap_or(layout.line);
        let count = Vec::from_iter(&header).iter().rposition(|name| !name.trim().is_empty()).map_or(0, |last| last + 1);
        let (mut seen, mut names) = (HashSet::new(), Vec::new());
        for (number, name) in (1..).zip(header.iter().take(count).map(str::trim)) {
            let name = if name.is_empty() { format!("column {number}") } else { name.to_owned() };
            ensure!(seen.insert(name.clone()), "line {line}: two columns are named {name:?}: rename one");
            names.push(name);
        }
        let recased = recased(&names, fields);
        let columns = Vec::from_iter(recased.as_ref().unwrap_or(&names).iter().map(|name| Column::named(name)));
        let names = || columns.iter().map(|column: &Column| &*column.name);
        let find = |name: &Option<String>| name.as_ref().map(|name| find_field(name, names())).transpose();
        let (key, time, id) = (find(&fields.key)?, find(&fields.time)?, find(&fields.id)?);
        Ok(Self {
            reader,
            fields: fields.clone(),
            rules,
            header,
            columns,
            is_recased: recased.is_some(),
            is_spaced: layout.is_spaced,
            width: None,
            key,
            time,
            id,
            cells: StringRecord::new(),
            line,
        })
    }

    fn next_row(&mut self) -> Result<Option<Row>> {
        loop {
            let Some(line) = read_row(&mut self.reader, &mut self.cells)? else { return Ok(None) };
            self.line = line;
            if self.is_spaced {
                self.cells.trim();
            }
            // Files that have been joined repeat it. In a single column it could be a value.
            let repeats_header = self.cells.iter().map(bare).eq(self.header.iter().map(bare));
            if !(repeats_header && self.columns.len() > 1) {
                return self
                    .check_width()
                    .and_then(|()| self.fit_row())
                    .map(Some)
                    .with_context(|| format!("line {line}"));
            }
        }
    }

    fn check_width(&mut self) -> Result<()> {
        let (found, wanted) = (self.cells.len(), self.columns.len());
        if let Some(missing) = self.columns.get(found) {
            bail!("it has {found} cells, and the header has {wanted}: complete it from column {} on", missing.name);
        }
        let is_usual = [wanted, self.header.len(), *self.width.get_or_insert(found)].contains(&found);
        ensure!(
            is_usual && self.cells.iter().skip(wanted).all(|cell| cell.trim().is_empty()),
            "it has {found} cells, and the header names {wanted}: quote a cell that holds the delimiter, or name column {}",
            wanted + 1
        );
        Ok(())
    }

    /// A cell has no type of its own, so one that the topic's schema refuses is tried in its other form, which its column then keeps.
    /// A column also takes the schema's spelling of its name.
    fn fit_row(&mut self) -> Result<Row> {
        let (mut refusals, mut renamed) = (BTreeMap::new(), HashSet::new());
        loop {
            let error = match self.row().and_then(|row| self.rules.admit(row)) {
                Ok(row) => return Ok(row),
                Err(error) => error,
            };
            let Some(Flaw { path, problem }) = error.downcast_ref() else { return Err(error) };
            let Ok(number) = find_field(path, self.columns.iter().map(|column| &*column.name)) else {
                return Err(error);
            };
            let column = &mut self.columns[number];
            if column.name != *path && renamed.insert(number) {
                let Column { name, label, .. } = Column::named(path);
                (column.name, column.label) = (name, label);
                continue;
            } else if let Some(first) = refusals.remove(&number) {
                // The form that has the right type says what is really wrong.
                return Err(if problem.contains("type") { first } else { error });
            }
            refusals.insert(number, error);
            *if self.cells[number].trim().is_empty() { &mut column.omits_empty } else { &mut column.is_bare } ^= true;
        }
    }

    fn row(&self) -> Result<Row> {
        let mut json = Vec::with_capacity(self.cells.as_slice().len() + 24 * self.columns.len());
        json.push(b'{');
        for (number, column) in self.columns.iter().enumerate() {
            if column.omits_empty && self.cells[number].trim().is_empty() {
                continue;
            } else if json.len() > 1 {
                json.push(b',');
            }
            json.extend_from_slice(column.label.as_bytes());
            match self.cell(number) {
                None => json.extend_from_slice(b"null"),
                Some(cell)
                    if column.is_bare
                        && let Some(number) = column.decimal.rewrite(cell) =>
                {
                    json.extend_from_slice(number.as_bytes())
                }
                Some(word) if column.is_bare && ["true", "false"].iter().any(|it| word.eq_ignore_ascii_case(it)) => {
                    json.extend_from_slice(word.to_ascii_lowercase().as_bytes());
                }
                Some(text) => serde_json::to_writer(&mut json, text)?,
            }
        }
        json.push(b'}');
        let identifier = |column: Option<usize>| column.and_then(|column| self.identifier(column));
        self.fields.row(json, identifier(self.key), self.time.and_then(|column| self.cell(column)), identifier(self.id))
    }

    /// A key or an id must not depend on its column's type, which another file may have otherwise.
    fn identifier(&self, column: usize) -> Option<&str> {
        let cell = &self.cells[column];
        Some(if is_number(cell.trim()) { cell.trim() } else { cell }).filter(|_| !cell.trim().is_empty())
    }

    /// Spaces around a number are dropped. Those in text are the text's own.
    fn cell(&self, column: usize) -> Option<&str> {
        let cell = &self.cells[column];
        Some(if self.columns[column].is_bare { cell.trim() } else { cell }).filter(|cell| !cell.is_empty())
    }
}

/// After a byte-order mark, the reader has taken a cell's quotes for text.
fn bare(cell: &str) -> &str {
    cell.trim_matches(['\u{feff}', '"', ' '])
}

/// A header may have been saved in another letter case than the one in which the options, and so presumably the functions, know it.
fn recased(names: &[String], fields: &Fields) -> Option<Vec<String>> {
    let is_camel =
        |name: &String| name.chars().zip(name.chars().skip(1)).any(|(a, b)| a.is_lowercase() && b.is_uppercase());
    let is_recased = fields.named().next().is_some()
        && !names.iter().any(is_camel)
        && fields.named().all(|name| !names.contains(name));
    let cases = [str::to_lowercase, str::to_uppercase].map(|case| Vec::from_iter(names.iter().map(|name| case(name))));
    cases.into_iter().find(|names| {
        is_recased
            && fields.named().all(|name| names.contains(name))
            && HashSet::<_>::from_iter(names).len() == names.len()
    })
}

/// Reads the next row that is not blank, and returns the line on which it begins.
fn read_row<R: BufRead>(reader: &mut csv::Reader<Guard<R>>, cells: &mut StringRecord) -> Result<Option<u64>> {
    loop {
        let read = reader.read_record(cells).map_err(csv::Error::into_kind);
        let line = reader.get_mut().line_of_row();
        match read {
            // A lone cell that is wholly empty was quoted, or the reader would have passed over it.
            Ok(true) if cells.as_slice().trim().is_empty() && (cells.len() > 1 || !cells[0].is_empty()) => {}
            Ok(found) => return Ok(found.then_some(line)),
            Err(csv::ErrorKind::Utf8 { err, .. }) => {
                bail!(
                    "line {line}: column {} is not UTF-8, though the rest is: correct it, or give --encoding",
                    err.field() + 1
                )
            }
            Err(csv::ErrorKind::Io(error)) => return Err(error.into()),
            Err(other) => bail!("line {line}: {other:?}"),
        }
    }
}
