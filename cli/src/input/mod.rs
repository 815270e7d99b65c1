//! Turns what people have in files into records. Memory does not grow with the file.

mod delimited;
mod json_lines;
mod source;

use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use cauce_client::{Payloads, Record, limits::ID_BYTES_MAX};
use cauce_schema::Contract;
pub use source::Source;

use crate::args;

pub enum Form {
    /// CSV or JSON Lines, whichever it turns out to be.
    Rows(Fields),
    /// Whole records as JSON.
    Records,
}

/// The names of the fields that have each record's key, time and id.
#[derive(Clone, Default)]
pub struct Fields {
    pub key: Option<String>,
    pub time: Option<String>,
    pub id: Option<String>,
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
    pub partitions: u32,
    pub contract: Option<Rc<Contract>>,
    /// Whether a value that is too large for a record goes to an object store.
    pub offloads: bool,
}

impl Rules {
    pub fn plain(partitions: u32) -> Self {
        Self { partitions, contract: None, offloads: false }
    }

    fn admit(&self, mut row: Row) -> Result<Row> {
        if let Some(partition) = row.partition.filter(|&partition| partition >= self.partitions) {
            bail!("the topic has no partition {partition}: choose one from 0 to {}, or none", self.partitions - 1);
        }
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
}

impl Input {
    /// Reads all that can be read twice, so that a bad row is found before any is sent.
    pub fn check(mut source: Source, form: Form, rules: Rules) -> Result<Self> {
        let checked = match form {
            Form::Records => {
                Self::check_lines(&mut source, |source| Ok(json_lines::records(source.read()?, rules.clone())))
            }
            Form::Rows(fields) => source.first_byte().and_then(|first| match first {
                None | Some(b'{') => Self::check_lines(&mut source, |source| {
                    Ok(json_lines::objects(source.read()?, fields.clone(), rules.clone()))
                }),
                Some(_) => delimited::check(&mut source, &fields, &rules),
            }),
        };
        checked.with_context(|| format!("cannot use {}", source.name()))
    }

    fn check_lines(source: &mut Source, read: impl Fn(&mut Source) -> Result<Rows>) -> Result<Self> {
        let count = match source.can_reread() {
            true => Some(read(source)?.try_fold(0, |count, row| row.map(|_| count + 1))?),
            false => None,
        };
        Ok(Self { rows: read(source)?, count })
    }
}

impl Fields {
    /// Makes a record from a row's JSON, and the text of its key, time and id fields. Those are `None` if they are empty.
    fn row(&self, value: Vec<u8>, key: Option<&str>, time: Option<&str>, id: Option<&str>) -> Result<Row> {
        if let (Some(field), None | Some("")) = (&self.id, id) {
            bail!("{field} is empty: every row needs an id");
        }
        let timestamp = match (&self.time, time) {
            (None, _) => None,
            (Some(field), None) => bail!("{field} is empty: every row needs a time"),
            (Some(field), Some(text)) => {
                Some(args::time(text).map_err(|expected| anyhow!("{field} is {text:.60?}: {expected}"))?)
            }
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
    let like: Vec<_> =
        names.clone().enumerate().filter(|(_, name)| name.trim().eq_ignore_ascii_case(wanted.trim())).collect();
    ensure!(
        like.len() == 1,
        "there is no field {wanted:?}: choose from {:.500}",
        format!("{:?}", names.collect::<Vec<_>>())
    );
    Ok(like[0].0)
}

#[cfg(test)]
mod tests;
