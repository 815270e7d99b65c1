//! What is wrong, and where.

use std::fmt::{self, Display};

/// Either part may quote a record or a schema.
const TEXT_CHARS_MAX: usize = 300;

/// With a record, a schema, or a change from one schema to another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flaw {
    /// Such as `card.limits[2]`. Empty for the whole.
    pub path: String,
    pub problem: String,
}

impl Flaw {
    pub(crate) fn new(problem: impl Display) -> Self {
        Self { path: String::new(), problem: format!("{:.TEXT_CHARS_MAX$}", problem.to_string()) }
    }

    /// As seen from the value that has this one as a field.
    pub(crate) fn in_field(self, name: &str) -> Self {
        self.within(format!("{name:.TEXT_CHARS_MAX$}"))
    }

    /// Likewise from a list.
    pub(crate) fn in_item(self, index: impl Display) -> Self {
        self.within(format!("[{index}]"))
    }

    fn within(self, step: String) -> Self {
        let dot = if self.path.is_empty() || self.path.starts_with('[') { "" } else { "." };
        Self { path: step + dot + &self.path, ..self }
    }
}

impl Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match &*self.path {
            "" => self.problem.clone(),
            path => format!("field {path:.TEXT_CHARS_MAX$}: {}", self.problem),
        };
        f.write_str(&text.replace(char::is_control, " "))
    }
}

impl std::error::Error for Flaw {}
