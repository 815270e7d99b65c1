//! One change to the cluster, as it is shown and as it is made.

use std::{fmt, path::Path};

use futures_util::{FutureExt, future::LocalBoxFuture};
use serde::Serialize;

use crate::output::{inert, note};

#[derive(Serialize)]
pub struct Step<'a> {
    action: Action,
    kind: &'static str,
    name: String,
    /// Absent for what is not in the file.
    line: Option<usize>,
    changes: Changes,
    /// What is lost by it.
    pub deletes: Vec<String>,
    /// It gives warnings.
    #[serde(skip)]
    work: LocalBoxFuture<'a, cauce_client::Result<Vec<String>>>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Change,
    Delete,
}

#[derive(Default, Serialize)]
pub struct Changes(Vec<Change>);

#[derive(Serialize)]
struct Change {
    key: String,
    before: Option<String>,
    after: Option<String>,
}

impl<'a> Step<'a> {
    pub fn new(
        action: Action,
        (kind, name): (&'static str, &str),
        line: Option<usize>,
        changes: Changes,
        work: impl Future<Output = cauce_client::Result<Vec<String>>> + 'a,
    ) -> Self {
        Self { action, kind, name: name.to_owned(), line, changes, deletes: Vec::new(), work: work.boxed_local() }
    }

    pub fn deletion(
        what: (&'static str, &str),
        work: impl Future<Output = cauce_client::Result<Vec<String>>> + 'a,
    ) -> Self {
        Self::new(Action::Delete, what, None, Changes::default(), work).deleting([String::new()])
    }

    /// Each is a part of its subject, or empty for the whole.
    pub fn deleting(mut self, parts: impl IntoIterator<Item = String>) -> Self {
        let whole = format!("{} {}", self.kind, self.name);
        self.deletes.extend(
            parts
                .into_iter()
                .map(|part| inert(&if part.is_empty() { whole.clone() } else { format!("{part} of {whole}") })),
        );
        self
    }

    pub async fn take(&mut self) -> cauce_client::Result<()> {
        let warnings = (&mut self.work).await?;
        warnings
            .iter()
            .for_each(|warning| note(format_args!("warning: {} {}: {warning}", self.kind, inert(&self.name))));
        Ok(())
    }

    pub fn place(&self, file: &Path) -> String {
        let line = self.line.map(|line| format!("{}: line {line}: ", file.display())).unwrap_or_default();
        format!("{line}{} {}", self.kind, inert(&self.name))
    }
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = match self.action {
            Action::Create => '+',
            Action::Change => '~',
            Action::Delete => '-',
        };
        write!(f, "{sign} {} {}", self.kind, inert(&self.name))?;
        self.changes.0.iter().try_for_each(|Change { key, before, after }| {
            let line = match (before, after) {
                (Some(before), Some(after)) => format!("~ {key}: {before} -> {after}"),
                (Some(before), None) => format!("- {key}: {before}"),
                (None, after) => format!("+ {key}: {}", after.as_deref().unwrap_or_default()),
            };
            write!(f, "\n    {}", inert(&line))
        })
    }
}

impl Changes {
    /// What is not wanted in any particular way stays as it is. `show` must tell all values apart.
    pub fn want<T>(&mut self, key: &str, present: Option<T>, wanted: Option<T>, show: impl Fn(T) -> String) {
        let (before, after) = (present.map(&show), wanted.map(&show));
        if after.is_some() && before != after {
            self.0.push(Change { key: key.to_owned(), before, after });
        }
    }

    pub fn add(&mut self, key: &str, value: impl ToString) {
        self.0.push(Change { key: key.to_owned(), before: None, after: Some(value.to_string()) });
    }

    pub fn remove(&mut self, key: &str, value: impl ToString) {
        self.0.push(Change { key: key.to_owned(), before: Some(value.to_string()), after: None });
    }

    pub fn keys(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|change| change.key.clone())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub fn text(value: impl ToString) -> String {
    value.to_string()
}

pub fn now_paused(functions: Vec<String>) -> Vec<String> {
    functions.into_iter().map(|name| format!("function {name} needed it, and is now paused")).collect()
}
