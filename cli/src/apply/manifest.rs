//! The file. Its keys are the command line's options, and are read by the same parsers.

use std::{
    collections::BTreeMap,
    error::Error,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use clap::Command;
use serde::Deserialize;
use toml::{Spanned, Value};

use crate::input::read_text;

const BYTES_MAX: usize = 16 << 20;

/// Each kind is in the file's order, and absent if the file has no table for it.
pub struct Manifest {
    pub topics: Option<Vec<Entry>>,
    pub schemas: Option<Vec<Entry>>,
    pub users: Option<Vec<Entry>>,
    pub functions: Option<Vec<Entry>>,
}

pub struct Entry {
    pub name: String,
    pub line: usize,
    keys: Vec<Key>,
    folder: PathBuf,
}

pub struct Key {
    name: String,
    pub line: usize,
    /// One for each item of a list, and `NAME=VALUE` for each of a table.
    pub values: Vec<String>,
}

type Tables = Option<BTreeMap<Spanned<String>, BTreeMap<Spanned<String>, Value>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    topics: Tables,
    schemas: Tables,
    users: Tables,
    functions: Tables,
}

pub fn at(line: usize) -> impl Fn() -> String {
    move || format!("line {line}")
}

impl Manifest {
    pub fn load(path: &Path) -> Result<Self> {
        let text = read_text(path, BYTES_MAX)?;
        let breaks = Vec::from_iter(text.match_indices('\n').map(|(position, _)| position));
        let line_at = |position| 1 + breaks.partition_point(|&end| end < position);
        let document: Document = toml::from_str(&text).map_err(|error| {
            anyhow!("line {}: {}", line_at(error.span().map_or(0, |span| span.start)), error.message())
        })?;
        let entries = |tables: Tables| {
            let entry = |(name, keys): (Spanned<String>, BTreeMap<Spanned<String>, Value>)| {
                let key =
                    |(name, value): (Spanned<String>, _)| Key::new(name.get_ref(), line_at(name.span().start), value);
                let (line, keys) = (line_at(name.span().start), keys.into_iter().map(key).collect::<Result<_>>()?);
                Ok(Entry { name: name.into_inner(), line, keys, folder: path.with_file_name("") })
            };
            let mut entries =
                tables.map(|tables| tables.into_iter().map(entry).collect::<Result<Vec<_>>>()).transpose()?;
            entries.iter_mut().for_each(|entries| entries.sort_by_key(|entry| entry.line));
            anyhow::Ok(entries)
        };
        Ok(Self {
            topics: entries(document.topics)?,
            schemas: entries(document.schemas)?,
            users: entries(document.users)?,
            functions: entries(document.functions)?,
        })
    }
}

impl Entry {
    /// Removes a key that is no option.
    pub fn take(&mut self, name: &str) -> Option<Key> {
        self.keys.iter().position(|key| key.name == name).map(|position| self.keys.remove(position))
    }

    /// Likewise, for one that must name a file. Also returns its line.
    pub fn take_path(&mut self, name: &str) -> Result<(String, usize)> {
        let key = self.take(name).with_context(|| format!("line {}: {} needs a {name}", self.line, self.name))?;
        Ok((self.folder.join(key.one()?).display().to_string(), key.line))
    }

    /// That of a key, or else the entry's own.
    pub fn line_of(&self, name: &str) -> usize {
        self.keys.iter().find(|key| key.name == name).map_or(self.line, |key| key.line)
    }

    /// Reads the keys that are left as a command's options. `operands` are its other arguments.
    pub fn options<T: clap::Args>(&self, operands: &[&str]) -> Result<T> {
        let mut command = T::augment_args(Command::new("apply").no_binary_name(true).disable_help_flag(true));
        command.build();
        let parse = |options: &[String]| {
            let arguments = options.iter().map(String::as_str).chain(["--"]).chain(operands.iter().copied());
            command.clone().try_get_matches_from(arguments).and_then(|matches| T::from_arg_matches(&matches))
        };
        // One more each time, so that an error has its line.
        let mut options = Vec::new();
        for key in &self.keys {
            options.extend(key.as_options(&command).with_context(at(key.line))?);
            parse(&options).map_err(|error| anyhow!("line {}: {}: {}", key.line, key.name, cause(&error)))?;
        }
        parse(&options).map_err(|error| anyhow!("line {}: {}", self.line, cause(&error)))
    }

    pub fn expect_no_more(&self, known: &str) -> Result<()> {
        self.keys.first().map_or(Ok(()), |key| Err(unknown(&key.name, [known])).with_context(at(key.line)))
    }
}

impl Key {
    fn new(name: &str, line: usize, value: Value) -> Result<Self> {
        let text = |value| match value {
            Value::String(text) => Ok(text),
            Value::Array(_) | Value::Table(_) => {
                bail!("line {line}: {name} holds a list or a table: put that in quotes")
            }
            plain => Ok(plain.to_string()),
        };
        let values = match value {
            Value::Array(items) => items.into_iter().map(text).collect::<Result<_>>()?,
            Value::Table(pairs) => {
                pairs.into_iter().map(|(name, value)| Ok(format!("{name}={}", text(value)?))).collect::<Result<_>>()?
            }
            one => vec![text(one)?],
        };
        Ok(Self { name: name.to_lowercase().replace('_', "-"), line, values })
    }

    pub fn one(&self) -> Result<&str> {
        let [value] = &self.values[..] else { bail!("line {}: {} takes one value", self.line, self.name) };
        Ok(value)
    }

    fn as_options(&self, command: &Command) -> Result<Vec<String>> {
        let (name, options) = (&self.name, || command.get_arguments().filter_map(|it| Some((it.get_long()?, it))));
        let (_, option) =
            options().find(|(long, _)| long == name).ok_or_else(|| unknown(name, options().map(|it| it.0)))?;
        Ok(match &self.values[..] {
            values if option.get_action().takes_values() => {
                values.iter().map(|value| format!("--{name}={value}")).collect()
            }
            [value] if value == "true" => vec![format!("--{name}")],
            [value] if value == "false" => Vec::new(),
            _ => bail!("{name} is true or false"),
        })
    }
}

fn unknown<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> anyhow::Error {
    let known = Vec::from_iter(known);
    match known
        .iter()
        .min_by_key(|known| strsim::osa_distance(name, known))
        .filter(|known| strsim::osa_distance(name, known) <= 2)
    {
        Some(meant) => anyhow!("there is no key {name:?}: did you mean {meant}?"),
        None => anyhow!("there is no key {name:?}: choose from {}", known.join(", ")),
    }
}

/// Without clap's advice on usage.
fn cause(error: &clap::Error) -> String {
    let text = error.source().map_or(error.to_string(), ToString::to_string);
    let lines = text.trim_start_matches("error: ").lines().map(str::trim).take_while(|line| !line.is_empty());
    Vec::from_iter(lines).join(" ")
}
