//! Runs one task's guest, and finds the guilty event when a batch goes wrong.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use cauce_record::Record;

use crate::{
    Effects, Fault, Lineage, Logs, Manifest, Module, Run, StateView, Unreadable,
    call::{BATCH_BYTES, Call},
    instance::Instance,
};

const BATCH_EVENTS_MAX: usize = 8192;
/// How long a run aims to take, so that its effects are committed promptly and other tasks get their turn.
const SLICE: Duration = Duration::from_millis(100);

/// How a function is to be run.
#[derive(Clone)]
pub struct Deployment {
    pub settings: Vec<(String, String)>,
    /// The guest's names for these two.
    pub inputs: Vec<String>,
    pub tables: Vec<String>,
    pub outputs: Vec<Output>,
    pub memory_bytes_max: usize,
    /// Processor time, checked about every 20 ms.
    pub record_time_max: Duration,
    /// For the outputs of one event.
    pub output_bytes_max: usize,
    /// For the lines of one run.
    pub log_bytes_max: usize,
    pub registry: Option<Arc<dyn Registry>>,
    pub lineage: Option<Lineage>,
}

/// What the schemas of a function's topics have to say. Each error is for people.
pub trait Registry: Send + Sync {
    /// A value that names its schema.
    fn to_json(&self, value: &[u8]) -> Result<String, String>;
    /// Checks a record for the output of this number, and encodes it if that takes another format.
    fn conform(&self, output: u32, record: &mut Record) -> Result<(), String>;
}

#[derive(Clone, Debug, Default)]
pub struct Output {
    /// The guest's name for it.
    pub name: String,
    /// Whether its topic takes only records that have one.
    pub needs_key: bool,
}

/// Why nothing was run. The same events can be tried again.
#[derive(Debug, PartialEq, Eq)]
pub enum RunError {
    /// Other guests hold the memory that this one needs.
    Crowded,
    State(Unreadable),
}

pub struct Sandbox {
    module: Module,
    deployment: Deployment,
    /// Kept between batches only to save starting another.
    instance: Option<Instance>,
    /// Shrinks while batches are too slow or go wrong, and grows back.
    events_max: usize,
    /// The memory pool's count, as of the last run.
    refusals: usize,
}

/// What one call came to.
enum Outcome {
    Done(Effects),
    /// The guest said that the event of this number failed.
    Failed(usize, Fault, Logs),
    /// It trapped, passed a limit or returned nonsense, which may be the fault of any of its events or of none.
    Broke(Fault, Logs),
}

impl Sandbox {
    pub fn new(module: Module, deployment: Deployment) -> Self {
        Self { refusals: module.pool.refusals(), module, deployment, instance: None, events_max: 64 }
    }

    /// Checks that the guest starts, and accepts its deployment.
    pub fn check(&self) -> Result<Manifest, Fault> {
        Instance::start(&self.module, &self.deployment).map(|instance| instance.manifest)
    }

    /// Gives the guest's memory back until the next run.
    pub fn rest(&mut self) {
        self.instance = None;
    }

    /// The most events that the next run will take.
    pub fn appetite(&self) -> usize {
        self.events_max
    }

    /// Handles as many of the events as suit one commit. It may be none, if it is closing in on a failure.
    pub fn run(&mut self, run: Run, view: &Arc<dyn StateView>) -> Result<Effects, RunError> {
        let (began, none) = (Instant::now(), Effects::default());
        let run = Run { events: &run.events[..run.events.len().min(self.events_max)], ..run };
        let call = Call::new(run, &none, &**view).map_err(RunError::State)?;
        let is_decisive = call.count() == 1 && self.instance.is_none();
        let outcome = self.call(&call, &none, view);
        self.events_max = match outcome {
            Err(_) | Ok(Outcome::Broke(..)) => call.count().div_ceil(2),
            _ if began.elapsed() > SLICE => call.count().div_ceil(2),
            // The later events were sent in vain, and failures come in runs.
            Ok(Outcome::Failed(done, ..) | Outcome::Done(Effects { done, .. })) if done < call.count() => {
                (2 * (done + 1)).max(self.events_max / 2).min(self.events_max)
            }
            _ if call.count() == self.events_max => (2 * call.count()).min(BATCH_EVENTS_MAX),
            _ => self.events_max,
        };
        let effects = outcome.and_then(|outcome| match outcome {
            Outcome::Done(effects) => Ok(effects),
            Outcome::Failed(0, fault, logs) => Ok(failure(fault, logs)),
            Outcome::Failed(done, fault, logs) => self.run_until(call.run, done, failure(fault, logs), view),
            Outcome::Broke(fault, logs) if is_decisive => Ok(failure(fault, logs)),
            Outcome::Broke(..) => self.narrow(call.run, view),
        });
        // A busy guest never rests, so it must make way when another is waiting for memory.
        let refusals = self.module.pool.refusals();
        if std::mem::replace(&mut self.refusals, refusals) != refusals {
            self.rest();
        }
        effects
    }

    /// A failed event may have left its key's state half changed, so those before it are run again without it. That is
    /// cheaper than having the guest copy the state for every event, since failures are rare.
    fn run_until(
        &mut self,
        run: Run,
        count: usize,
        failure: Effects,
        view: &Arc<dyn StateView>,
    ) -> Result<Effects, RunError> {
        let (before, none) = (Run { events: &run.events[..count], ..run }, Effects::default());
        match self.call(&Call::new(before, &none, &**view).map_err(RunError::State)?, &none, view)? {
            Outcome::Done(effects) if effects.done == count && !effects.displace(&run.events[count]) => {
                // The first call printed all that this one did, and more.
                Ok(Effects { fault: failure.fault, logs: failure.logs, ..effects })
            }
            // What failed may have been a timer that they set.
            Outcome::Done(effects) => Ok(effects),
            _ => self.narrow(before, view),
        }
    }

    /// The limits are per event, and the instance may have been worn, so a broken call proves nothing yet. Its events are run
    /// singly, and one is guilty only if it fails on an instance of its own.
    fn narrow(&mut self, run: Run, view: &Arc<dyn StateView>) -> Result<Effects, RunError> {
        let (began, mut effects) = (Instant::now(), Effects::default());
        for events in run.events.chunks(1) {
            if effects.displace(&events[0]) {
                break;
            }
            let (attempt, is_fresh) = (if effects.done == 0 { run.attempt } else { 1 }, self.instance.is_none());
            let call = Call::new(Run { events, attempt, ..run }, &effects, &**view).map_err(RunError::State)?;
            match self.call(&call, &effects, view) {
                Ok(Outcome::Done(one)) => effects.extend(one),
                Ok(Outcome::Failed(_, fault, logs)) => effects.extend(failure(fault, logs)),
                Ok(Outcome::Broke(fault, logs)) if is_fresh => effects.extend(failure(fault, logs)),
                Err(error) if is_fresh => return Err(error),
                _ => {
                    self.events_max = 1; // The next run gives the suspect a fresh instance.
                    break;
                }
            }
            if effects.fault.is_some() || effects.bytes >= 2 * BATCH_BYTES || began.elapsed() > SLICE {
                break;
            }
        }
        Ok(effects)
    }

    fn call(&mut self, call: &Call, earlier: &Effects, view: &Arc<dyn StateView>) -> Result<Outcome, RunError> {
        let (result, logs) =
            match self.instance.take().map_or_else(|| Instance::start(&self.module, &self.deployment), Ok) {
                Ok(mut instance) => {
                    let (result, logs) =
                        (instance.process(call, earlier, view, &self.deployment), instance.take_logs());
                    self.instance = (result.is_ok() && !instance.is_worn()).then_some(instance);
                    (result, logs)
                }
                Err(fault) => (Err(fault), Logs::default()),
            };
        match result {
            Ok(Effects { done, fault: Some(fault), .. }) => Ok(Outcome::Failed(done, fault, logs)),
            Ok(effects) => Ok(Outcome::Done(Effects { logs, ..effects })),
            Err(Fault::Crowded) => Err(RunError::Crowded),
            Err(Fault::Unreadable(error)) => Err(RunError::State(error)),
            Err(fault) => Ok(Outcome::Broke(fault, logs)),
        }
    }
}

fn failure(fault: Fault, logs: Logs) -> Effects {
    Effects { fault: Some(fault), logs, ..Effects::default() }
}
