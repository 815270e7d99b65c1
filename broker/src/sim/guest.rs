//! Stands in for WebAssembly with one function, whose outputs show whether each input was counted exactly once.

use std::sync::Arc;

use bytes::Bytes;
use cauce_record::Record;
use cauce_runtime::{CompileError, Deployment, Effects, Fault, Input, RunError, StateView};

use super::one_in;
use crate::{
    guest::{Compiler, Guest, Program},
    store::View,
};

/// Counts each key's records. For each it emits the count so far, keyed by the record's value.
pub struct Counter;

impl Compiler for Counter {
    fn compile(&self, _: &[u8]) -> Result<Arc<dyn Program>, CompileError> {
        Ok(Arc::new(Self))
    }
}

impl Program for Counter {
    fn guest(&self, _: Deployment) -> Box<dyn Guest> {
        Box::new(Self)
    }
}

impl Guest for Counter {
    fn check(&self) -> Result<(), Fault> {
        Ok(())
    }

    fn rest(&mut self) {}

    fn run(&mut self, _: u32, inputs: &[Input], view: &View) -> Result<Effects, RunError<anyhow::Error>> {
        if one_in(50) {
            return Err(RunError::Crowded);
        }
        let mut effects = Effects::default();
        effects.done = fastrand::usize(1..=inputs.len());
        for (_, Record { key, value, .. }) in &inputs[..effects.done] {
            let state = match effects.states.get(key) {
                Some(state) => state.clone(),
                None => StateView::get(view, key.as_deref()).map_err(RunError::State)?,
            };
            let count = state.map_or(0, |state| str::from_utf8(&state).unwrap().parse::<u64>().unwrap()) + 1;
            let count = Some(Bytes::from(count.to_string()));
            effects.states.insert(key.clone(), count.clone());
            effects
                .outputs
                .push((0, Record { key: value.clone(), value: count, headers: Vec::new(), timestamp: Some(0) }));
        }
        Ok(effects)
    }
}
