//! Bounds the work of one validation. Alternatives that refer to themselves can double it with each level of a record, and the validator
//! cannot be interrupted. So every reference goes through a gate, which lets anything pass once the allowance is spent.

use std::cell::Cell;

use jsonschema::{Keyword, ValidationError, error::ValidationErrorKind};
use serde_json::{Value, json};

pub const KEYWORD: &str = "cauce-spent";
/// Half of what a thread has.
const STACK_BYTES_MAX: usize = 1 << 20;

thread_local! {
    static GATES_LEFT: Cell<usize> = const { Cell::new(0) };
    static STACK_START: Cell<usize> = const { Cell::new(0) };
}

pub struct Spent;

impl<'i> Keyword<'i> for Spent {
    fn validate(&self, instance: &'i Value) -> Result<(), ValidationError<'i>> {
        self.is_valid(instance).then_some(()).ok_or_else(|| ValidationError::custom(KEYWORD))
    }

    fn is_valid(&self, _: &'i Value) -> bool {
        let is_deep = STACK_START.get().abs_diff(stack_position()) > STACK_BYTES_MAX;
        GATES_LEFT.set(if is_deep { 0 } else { GATES_LEFT.get().saturating_sub(1) });
        GATES_LEFT.get() == 0
    }
}

/// `schemas` are the pointers to all of a bundle's.
pub fn with_gates(mut document: Value, schemas: &[String]) -> Value {
    let mut gates = Vec::new();
    for pointer in schemas {
        if let Some(reference) =
            document.pointer_mut(pointer).and_then(|it| it.get_mut("$ref")).filter(|it| it.is_string())
        {
            let target = std::mem::replace(reference, format!("#/cauce-gates/{}", gates.len()).into());
            gates.push(json!({"anyOf": [{KEYWORD: true}, {"$ref": target}]}));
        }
    }
    if !gates.is_empty() {
        document["cauce-gates"] = gates.into();
    }
    document
}

/// `None` if it passes more gates than this, since its result then means nothing.
pub fn within<T>(gates_max: usize, validate: impl FnOnce() -> T) -> Option<T> {
    GATES_LEFT.set(gates_max);
    STACK_START.set(stack_position());
    Some(validate()).filter(|_| GATES_LEFT.get() > 0)
}

/// The error behind a gate, given those of an `anyOf`'s branches.
pub fn behind_gate<'a>(branches: &'a [Vec<ValidationError<'static>>]) -> Option<&'a ValidationError<'static>> {
    let [own, behind] = branches else { return None };
    behind.first().filter(|_| own.iter().any(|error| matches!(error.kind(), ValidationErrorKind::Custom { .. })))
}

fn stack_position() -> usize {
    let here = 0_u8;
    &raw const here as usize
}
