//! JSON Schema, by the draft that `$schema` names or else 2020-12.

mod bundle;
mod effort;
mod evolution;
mod value;

use jsonschema::{PatternOptions, ValidationError, Validator, error::ValidationErrorKind, paths::LocationSegment};
use serde_json::Value;

pub use value::parse;

use crate::{Flaw, Import, Result};

const PATTERN_BYTES_MAX: usize = 1 << 20;
/// How many references a record may take to check, for each of its bytes and beyond those.
const GATES_PER_BYTE: usize = 16;
const GATES_MIN: usize = 4096;
/// Each error behind a reference may hold a copy of the record.
const EXPLANATION_BYTES_MAX: usize = 16 << 20;

pub struct Json {
    pub canonical: String,
    /// Bundled.
    document: Value,
    validator: Validator,
}

impl Json {
    pub fn compile(text: &str, imports: &[Import]) -> Result<Self> {
        let own = parse(text.as_bytes())?;
        let (canonical, (document, schemas)) = (own.to_string(), bundle::bundle(own, imports)?);
        // This engine takes linear time, whatever the pattern and the record.
        let patterns = PatternOptions::regex().size_limit(PATTERN_BYTES_MAX);
        let options = jsonschema::options().offline().with_pattern_options(patterns);
        let options = options.with_keyword(effort::KEYWORD, |_, _, _| Ok(Box::new(effort::Spent)));
        let validator = options.build(&effort::with_gates(document.clone(), &schemas));
        let validator = validator.map_err(|error| place(Flaw::new(&error), &error))?;
        Ok(Self { canonical, document, validator })
    }

    pub fn check(&self, body: &[u8]) -> Result<()> {
        let value = parse(body)?;
        let fits = effort::within(GATES_MIN + GATES_PER_BYTE * body.len(), || self.validator.is_valid(&value));
        if fits.ok_or_else(|| Flaw::new("it takes too many of the schema's references to check: nest it less"))? {
            return Ok(());
        }
        let error =
            effort::within(EXPLANATION_BYTES_MAX / (body.len() + 1024), || self.validator.validate(&value).err());
        Err(error
            .flatten()
            .map_or_else(|| Flaw::new("it is too intricate to say which field is wrong"), |it| explain(&it)))
    }
}

/// It never quotes a value, since it may end up in a log.
fn explain(error: &ValidationError) -> Flaw {
    let plain = || Flaw::new(error.masked_with("it"));
    let flaw = match error.kind() {
        ValidationErrorKind::Required { property } => {
            Flaw::new("it is missing").in_field(property.as_str().unwrap_or(""))
        }
        ValidationErrorKind::AdditionalProperties { unexpected } => {
            Flaw::new("the schema has no such field").in_field(unexpected.first().map_or("", String::as_str))
        }
        ValidationErrorKind::AnyOf { context } if effort::behind_gate(context).is_some() => {
            return effort::behind_gate(context).map_or_else(plain, explain);
        }
        // The branch that came furthest is the one that was meant.
        ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } => {
            let branches = context.iter().filter_map(|errors| errors.first()).map(explain);
            let own = place(plain(), error);
            return branches.filter(|it| it.path.len() > own.path.len()).max_by_key(|it| it.path.len()).unwrap_or(own);
        }
        _ => plain(),
    };
    place(flaw, error)
}

fn place(flaw: Flaw, error: &ValidationError) -> Flaw {
    Vec::from_iter(error.instance_path()).into_iter().rfold(flaw, |flaw, segment| match segment {
        LocationSegment::Property(name) => flaw.in_field(&name),
        LocationSegment::Index(index) => flaw.in_item(index),
    })
}
