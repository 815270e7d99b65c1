//! Runs one task's guest, and finds the guilty record when a batch goes wrong.

use std::time::{Duration, Instant};

use crate::{
    Effects, Fault, Module, Run, StateView,
    call::{BATCH_BYTES, Call},
    instance::Instance,
};

const BATCH_RECORDS_MAX: usize = 8192;
/// How long a run aims to take, so that its effects are committed promptly and other tasks get their turn.
const SLICE: Duration = Duration::from_millis(100);

/// How a function is to be run.
#[derive(Clone, Debug)]
pub struct Deployment {
    pub settings: Vec<(String, String)>,
    pub outputs: Vec<Output>,
    pub memory_bytes_max: usize,
    /// Processor time, checked about every 20 ms.
    pub record_time_max: Duration,
}

/// What one of its output topics asks of a record.
#[derive(Clone, Copy, Debug, Default)]
pub struct Output {
    pub needs_key: bool,
}

/// Why nothing was run. The same records can be tried again.
#[derive(Debug, PartialEq, Eq)]
pub enum RunError<E> {
    /// Other guests hold the memory that this one needs.
    Crowded,
    State(E),
}

pub struct Sandbox {
    module: Module,
    deployment: Deployment,
    /// Kept between batches only to save starting another.
    instance: Option<Instance>,
    /// Shrinks while batches are too slow or go wrong, and grows back.
    records_max: usize,
    /// The memory pool's count, as of the last run.
    refusals: usize,
}

impl Sandbox {
    pub fn new(module: Module, deployment: Deployment) -> Self {
        Self { refusals: module.pool.refusals(), module, deployment, instance: None, records_max: 64 }
    }

    /// Checks that the guest starts, and accepts its settings.
    pub fn check(&self) -> Result<(), Fault> {
        Instance::start(&self.module, &self.deployment).map(drop)
    }

    /// Gives the guest's memory back until the next run.
    pub fn rest(&mut self) {
        self.instance = None;
    }

    /// Handles as many of the inputs as suit one commit. It may be none, if it is closing in on a failure.
    pub fn run<V: StateView>(&mut self, run: Run, view: &V) -> Result<Effects, RunError<V::Error>> {
        let began = Instant::now();
        let run = Run { inputs: &run.inputs[..run.inputs.len().min(self.records_max)], ..run };
        let call = Call::new(run, &Effects::default(), view).map_err(RunError::State)?;
        let decisive = call.count == 1 && self.instance.is_none();
        let result = self.call(&call);
        if result.is_err() || began.elapsed() > SLICE {
            self.records_max = call.count.div_ceil(2);
        } else if let Ok(Effects { done, fault: Some(_), .. }) = result {
            // The records after a failure were sent in vain, and failures come in runs.
            self.records_max = (2 * (done + 1)).max(self.records_max / 2).min(self.records_max);
        } else if call.count == self.records_max {
            self.records_max = (2 * call.count).min(BATCH_RECORDS_MAX);
        }
        let effects = match result {
            Ok(effects) => Ok(effects),
            Err(Fault::Crowded) => Err(RunError::Crowded),
            Err(fault) if decisive => Ok(Effects { fault: Some(fault), ..Effects::default() }),
            Err(_) => self.narrow(Run { inputs: &run.inputs[..call.count], ..run }, view),
        };
        // A busy guest never rests, so it must make way when another is waiting for memory.
        let refusals = self.module.pool.refusals();
        if std::mem::replace(&mut self.refusals, refusals) != refusals {
            self.rest();
        }
        effects
    }

    /// The limits are per record, and the instance may have been worn, so a failed batch proves nothing yet. Its records
    /// are run singly, and one is guilty only if it fails on an instance of its own.
    fn narrow<V: StateView>(&mut self, run: Run, view: &V) -> Result<Effects, RunError<V::Error>> {
        let (began, mut effects) = (Instant::now(), Effects::default());
        for inputs in run.inputs.chunks(1) {
            let attempt = if effects.done == 0 { run.attempt } else { 1 };
            let call = Call::new(Run { inputs, attempt, ..run }, &effects, view).map_err(RunError::State)?;
            let fresh = self.instance.is_none();
            match self.call(&call) {
                Ok(one) => effects.extend(one),
                Err(Fault::Crowded) if fresh => return Err(RunError::Crowded),
                Err(fault) if fresh => effects.fault = Some(fault),
                Err(_) => {
                    self.records_max = 1; // The next run gives the suspect a fresh instance.
                    break;
                }
            }
            if effects.fault.is_some() || effects.bytes >= 2 * BATCH_BYTES || began.elapsed() > SLICE {
                break;
            }
        }
        Ok(effects)
    }

    fn call(&mut self, call: &Call) -> Result<Effects, Fault> {
        let mut instance = match self.instance.take() {
            Some(instance) => instance,
            None => Instance::start(&self.module, &self.deployment)?,
        };
        let effects = call.effects(instance.process(&call.buffer)?.into(), &self.deployment.outputs)?;
        self.instance = Some(instance);
        Ok(effects)
    }
}
