//! JSON Schema, by the draft that `$schema` names or else 2020-12.

mod bundle;
mod evolution;

use jsonschema::{PatternOptions, ValidationError, Validator, error::ValidationErrorKind, paths::LocationSegment};
use serde_json::Value;

use crate::{Flaw, Import, Result};

const PATTERN_BYTES_MAX: usize = 1 << 20;

pub struct Json {
    pub canonical: String,
    /// Bundled.
    document: Value,
    validator: Validator,
}

impl Json {
    pub fn compile(text: &str, imports: &[Import]) -> Result<Self> {
        let own = parse(text.as_bytes())?;
        let (canonical, document) = (own.to_string(), bundle::bundle(own, imports)?);
        // This engine takes linear time, whatever the pattern and the record.
        let patterns = PatternOptions::regex().size_limit(PATTERN_BYTES_MAX);
        let validator = jsonschema::options().offline().with_pattern_options(patterns).build(&document);
        let validator = validator.map_err(|error| place(Flaw::new(&error), &error))?;
        Ok(Self { canonical, document, validator })
    }

    pub fn check(&self, body: &[u8]) -> Result<()> {
        let value = parse(body)?;
        if self.validator.is_valid(&value) {
            return Ok(());
        }
        self.validator.validate(&value).map_err(|error| explain(&error))
    }
}

fn parse(json: &[u8]) -> Result<Value> {
    serde_json::from_slice(json).map_err(|error| Flaw::new(format_args!("it is not JSON: {error}")))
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
