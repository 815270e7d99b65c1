//! Stands in for WebAssembly with one function, whose outputs show whether each input was counted exactly once.

use std::sync::Arc;

use bytes::Bytes;
use cauce_record::Record;
use cauce_runtime::{CompileError, Deployment, Effects, Emitted, Fault, Manifest, Run, RunError, StateView, Value};

use super::{echo::Echo, one_in};
use crate::guest::{Compiler, Guest, Program};

pub const ATTEMPTS_MAX: u32 = 3;
/// With this setting the function fails on some records, and as "yes" never gets past some of those.
pub const BROKEN: &str = "broken";

/// Counts each key's records. For each it emits the count so far, keyed by the record's value.
#[derive(Clone, Copy, Default)]
pub struct Counter {
    is_broken: Option<bool>,
}

/// What a record does to a function that has the setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Temper {
    Mild,
    /// It succeeds at its last attempt.
    Flaky,
    /// While the function is broken, these two become dead letters: at once, and after all attempts.
    Rejected,
    Failing,
}

impl Temper {
    pub fn of(value: &Option<Bytes>) -> Self {
        match crc_fast::crc32_iscsi(value.as_deref().unwrap_or_default()) % 20 {
            0 => Self::Flaky,
            1 => Self::Rejected,
            2 => Self::Failing,
            _ => Self::Mild,
        }
    }
}

impl Compiler for Counter {
    fn program(&self, _: &str, _: &[u8], _: &dyn Fn(&str) -> bool) -> Result<Arc<dyn Program>, CompileError> {
        Ok(Arc::new(*self))
    }
}

impl Program for Counter {
    fn guest(&self, deployment: Deployment) -> Box<dyn Guest> {
        if deployment.inputs.len() > 1 {
            return Box::new(Echo);
        }
        let setting = deployment.settings.iter().find(|(name, _)| name == BROKEN);
        Box::new(Self { is_broken: setting.map(|(_, value)| value == "yes") })
    }
}

impl Guest for Counter {
    fn check(&self) -> Result<Manifest, Fault> {
        Ok(Manifest { state_version: 1, state_version_min: 1 })
    }

    fn appetite(&self) -> usize {
        fastrand::usize(1..100)
    }

    fn rest(&mut self) {}

    fn run(&mut self, Run { events, mut attempt, .. }: Run, states: &Arc<dyn StateView>) -> Result<Effects, RunError> {
        assert!(attempt <= ATTEMPTS_MAX, "a record was tried too often");
        if one_in(50) {
            return Err(RunError::Crowded);
        }
        let mut effects = Effects::default();
        effects.state_version = 1;
        for Record { key, value, timestamp, .. } in
            events[..fastrand::usize(1..=events.len())].iter().map(|event| &event.record)
        {
            effects.fault = match (Temper::of(value), self.is_broken) {
                (Temper::Flaky, Some(_)) if attempt < ATTEMPTS_MAX => Some(Fault::Failed("not yet".to_owned())),
                (Temper::Rejected, Some(true)) => Some(Fault::Rejected("never".to_owned())),
                (Temper::Failing, Some(true)) => Some(Fault::Trap("always".to_owned())),
                _ => None,
            };
            if effects.fault.is_some() {
                break;
            }
            let state = effects.value(key).map_or_else(|| states.value(key), Ok).map_err(RunError::State)?;
            let count =
                state.as_ref().map_or(0, |state| str::from_utf8(&state.bytes).unwrap().parse::<u64>().unwrap()) + 1;
            let count = Bytes::from(count.to_string());
            effects.values.push((key.clone(), Some(Value { version: 1, bytes: count.clone() })));
            let record = Record { key: value.clone(), value: Some(count), headers: Vec::new(), timestamp: *timestamp };
            effects.outputs.push(Emitted { output: 0, event: Some(effects.done), record });
            (effects.done, attempt) = (effects.done + 1, 1);
        }
        Ok(effects)
    }
}
