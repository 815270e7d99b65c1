//! Turns what people have in files into records. Memory does not grow with the file.

mod delimited;
mod guard;
mod json;
mod layout;
mod numbers;
mod objects;
mod source;
mod times;

use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use cauce_client::{Payloads, Record, limits::ID_BYTES_MAX, partitioner::partition_for_key, v1::Topic};
use cauce_record::text::quote;
use cauce_schema::Contract;
use encoding_rs::Encoding;
use jiff::Timestamp;
use numbers::Decimal;
use source::Shape;
pub use source::{Source, read_text};
use times::{Doubt, TimeFormat};

use crate::output::{inert, note, span, time};

#[derive(Clone)]
pub enum Form {
    /// CSV or JSON objects, whichever it turns out to be.
    Rows(Box<Fields>),
    /// Whole records as JSON.
    Records,
}

/// Which fields have each record's key, time and id, and what cannot be told from the file itself.
#[derive(Clone, Default, clap::Args)]
#[group(id = "fields")]
pub struct Fields {
    /// The field whose text is each record's key
    #[arg(long, value_name = "FIELD")]
    key: Option<String>,
    /// The field that has each record's time: ISO 8601, a German or English date, or seconds or milliseconds since 1970. Without a zone it is UTC
    #[arg(long, value_name = "FIELD")]
    time: Option<String>,
    #[arg(skip)]
    pub id: Option<String>,
    /// day-first, month-first, seconds, milliseconds, or a pattern such as '%y%m%d' [default: detected]
    #[arg(long, value_name = "FORMAT", requires = "time")]
    time_format: Option<TimeFormat>,
    /// What comes before a fraction in CSV [default: detected]
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
    /// A column that stays text although it looks like numbers; repeat it for each
    #[arg(long, value_name = "COLUMN")]
    text: Vec<String>,
    /// What separates the cells: one character, or tab [default: detected]
    #[arg(long, value_name = "CHARACTER", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// Take quotes in CSV as ordinary characters
    #[arg(long)]
    unquoted: bool,
    /// The line that names the columns [default: detected]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    header_line: Option<u32>,
    /// Such as iso-8859-2 [default: UTF-8, UTF-16 or Windows-1252, detected]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
}

#[derive(Debug, PartialEq)]
pub struct Row {
    pub partition: Option<u32>,
    pub id: Option<Bytes>,
    pub record: Record,
}

/// What the topic will take.
#[derive(Clone)]
pub struct Rules {
    pub topic: Rc<Topic>,
    pub contract: Option<Rc<Contract>>,
    /// Whether a value that is too large for a record goes to an object store.
    pub offloads: bool,
}

impl Rules {
    pub fn plain(partitions: u32) -> Self {
        let topic = Topic { partitions, future_ms_max: -1, ..Topic::default() }.into();
        Self { topic, contract: None, offloads: false }
    }

    /// As the broker would, which by then may have stored other rows.
    fn check_placing(&self, Row { partition, record, .. }: &Row) -> Result<()> {
        let Topic { partitions, compact, refuse_misplaced, future_ms_max, .. } = *self.topic;
        if let Some(partition) = *partition {
            ensure!(
                partition < partitions,
                "the topic has no partition {partition}: choose one from 0 to {}, or none",
                partitions - 1
            );
            let home = record
                .key
                .as_ref()
                .filter(|_| refuse_misplaced)
                .map_or(partition, |key| partition_for_key(key, partitions));
            ensure!(
                home == partition,
                "its key belongs in partition {home}, and the topic refuses it elsewhere: leave the partition out"
            );
        }
        ensure!(!compact || record.key.is_some(), "the topic is compacted, so each record needs a key: give it one");
        if let Some(timestamp) = record.timestamp.filter(|_| future_ms_max >= 0) {
            ensure!(
                timestamp.saturating_sub(Timestamp::now().as_millisecond()) <= future_ms_max,
                "its time, {}, is over {} in the future: correct it or its zone, or allow more with `cauce topic alter --max-future`",
                time(timestamp),
                span(future_ms_max)
            );
        }
        Ok(())
    }

    fn admit(&self, mut row: Row) -> Result<Row> {
        self.check_placing(&row)?;
        let size = row.id.as_ref().map_or(1, Bytes::len);
        ensure!((1..=ID_BYTES_MAX).contains(&size), "an id has 1 to {ID_BYTES_MAX} bytes, and this has {size}");
        if let Some(contract) = &self.contract {
            contract.conform(&mut row.record).context("it does not fit the topic's schema")?;
        }
        match row.record.validate() {
            Err(error) if error.is_too_large() && self.offloads => {
                ensure!(
                    self.contract.is_none(),
                    "it is too large for a record, and a topic with a schema takes no pointers"
                );
                let size = row.record.value.as_ref().map_or(0, Bytes::len);
                ensure!(
                    size <= Payloads::BYTES_MAX,
                    "its value is over the limit of {} bytes: split it",
                    Payloads::BYTES_MAX
                );
                Record { value: None, ..row.record.clone() }.validate()?;
            }
            checked => checked?,
        }
        Ok(row)
    }
}

pub type Rows = Box<dyn Iterator<Item = Result<Row>>>;

pub struct Input {
    /// An error names its line.
    pub rows: Rows,
    /// Known unless the rows come from a stream.
    pub count: Option<u64>,
    /// What has been guessed.
    notes: Vec<String>,
}

impl Input {
    /// Reads all that can be read twice, so that a bad row is found before any is sent.
    pub fn check(mut source: Source, form: Form, rules: Rules) -> Result<Self> {
        let input =
            Self::examine(&mut source, &form, &rules).with_context(|| format!("cannot use {}", source.name()))?;
        input.notes.iter().for_each(|guess| note(format_args!("In {}, {}.", source.name(), inert(guess))));
        Ok(input)
    }

    fn examine(source: &mut Source, form: &Form, rules: &Rules) -> Result<Self> {
        let Form::Rows(fields) = form else {
            return source.examine(None).and_then(|shape| Self::read(source, shape, form, rules));
        };
        let (shape, doubt) =
            (source.examine(fields.encoding)?, |error: &anyhow::Error| error.downcast_ref::<Doubt>().copied());
        let ambiguity = match Self::read(source, shape, form, rules) {
            Err(error) if doubt(&error) == Some(Doubt::Ambiguous) => error,
            read => return read,
        };
        // Another row may have a day that can be no month.
        let mut read = |order, rules: &Rules| {
            Self::read(source, shape, &Form::Rows(Fields { time_format: Some(order), ..*fields.clone() }.into()), rules)
        };
        // The wrong order may put an earlier row in the future.
        let timeless =
            Rules { topic: Topic { future_ms_max: -1, ..Topic::clone(&rules.topic) }.into(), ..rules.clone() };
        let fits = |order| read(order, &timeless).err().is_none_or(|error| doubt(&error).is_none());
        match [TimeFormat::DayFirst, TimeFormat::MonthFirst].map(fits) {
            [true, false] => read(TimeFormat::DayFirst, rules),
            [false, true] => read(TimeFormat::MonthFirst, rules),
            _ => Err(ambiguity),
        }
    }

    fn read(source: &mut Source, shape: Shape, form: &Form, rules: &Rules) -> Result<Self> {
        if let (Shape::Table, Form::Rows(fields)) = (shape, form) {
            return delimited::check(source, fields, rules);
        }
        let can_reread = source.can_reread();
        let mut rows = || anyhow::Ok(json::rows(source.read()?, shape, form.clone(), rules.clone()));
        let count = can_reread.then(|| rows()?.try_fold(0, |count, row| row.map(|_| count + 1))).transpose()?;
        Ok(Self { rows: rows()?, count, notes: Vec::new() })
    }
}

impl Fields {
    fn named(&self) -> impl Iterator<Item = &String> + Clone {
        [&self.key, &self.time, &self.id].into_iter().flatten()
    }

    /// Makes a record from a row's JSON, and the text of its key, time and id fields. Those are `None` if they are empty.
    fn row(&self, value: Vec<u8>, key: Option<&str>, time: Option<&str>, id: Option<&str>) -> Result<Row> {
        if let (Some(field), None | Some("")) = (&self.id, id) {
            bail!("{field} is empty: every row needs an id");
        }
        let timestamp = match (&self.time, time) {
            (None, _) => None,
            (Some(field), None) => bail!("{field} is empty: every row needs a time"),
            (Some(field), Some(text)) => Some(
                times::read(text, self.time_format.as_ref()).with_context(|| format!("{field} is {}", quote(text)))?,
            ),
        };
        let record = Record { key: key.map(|key| key.to_owned().into()), timestamp, ..Record::new(value) };
        Ok(Row { partition: None, id: id.map(|id| id.to_owned().into()), record })
    }
}

/// Finds a field by its exact name, or else by one that differs only in case or the spaces around it.
fn find_field<'a>(wanted: &str, names: impl Iterator<Item = &'a str> + Clone) -> Result<usize> {
    if let Some(position) = names.clone().position(|name| name == wanted) {
        return Ok(position);
    }
    let like: Vec<_> = names
        .clone()
        .enumerate()
        .filter(|(_, name)| name.trim().to_lowercase() == wanted.trim().to_lowercase())
        .collect();
    ensure!(
        like.len() == 1,
        "there is no field {wanted:?}: choose from {:.500}",
        format!("{:?}", names.collect::<Vec<_>>())
    );
    Ok(like[0].0)
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("expected one character, or tab"),
    }
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("expected a name such as utf-8, windows-1250 or iso-8859-15")
}

#[cfg(test)]
mod tests;
