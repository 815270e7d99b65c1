//! One live guest.

use std::{sync::Arc, time::Duration};

use rustix::time::{ClockId, clock_gettime};
use wasmtime::{Store, Trap, UpdateDeadline};

pub use self::exports::cauce::function::handler::Manifest;
use crate::{
    Cause, Deployment, EFFECTS_BYTES_MAX, Effects, Fault, Logs, Module, StateView,
    call::Call,
    epochs::Epochs,
    host::{Access, Guest},
    limiter::Limiter,
    tidy,
    wasi::Wasi,
};

wasmtime::component::bindgen!({ path: "../guest-sdk/wit", imports: { default: trappable } });

/// An interpreter takes longer to start than to handle a record.
const START_TIME_MIN: Duration = Duration::from_secs(1);

/// After any fault it must be dropped.
pub(crate) struct Instance {
    store: Store<Guest>,
    function: Function,
    epochs: Epochs,
    pub manifest: Manifest,
    /// The memory beyond which it is worn.
    bytes_worn: usize,
}

impl Instance {
    pub fn start(module: &Module, deployment: &Deployment) -> Result<Self, Fault> {
        let guest = Guest {
            limiter: Limiter::new(module.pool.clone(), deployment.memory_bytes_max),
            deadline: Duration::ZERO,
            explanation: None,
            logs: Logs::new(deployment.log_bytes_max),
            wasi: Wasi::default(),
            registry: deployment.registry.clone(),
            access: None,
        };
        let (mut store, time_max) = (Store::new(module.pre.engine(), guest), deployment.record_time_max);
        store.limiter(|guest| &mut guest.limiter);
        // Bounds what a guest can make the host copy. Twice the limit, so that most excesses get the exact message.
        store.set_hostcall_fuel(2 * EFFECTS_BYTES_MAX);
        store.epoch_deadline_callback(move |store| match thread_time() < store.data().deadline {
            true => Ok(UpdateDeadline::Continue(1)),
            false => Err(Fault::Time(time_max).into()),
        });

        let (epochs, time_max) = (module.epochs.clone(), time_max.max(START_TIME_MIN));
        let function = timed(&mut store, &epochs, time_max, |store| module.pre.instantiate(store))?;
        let names = exports::cauce::function::handler::Deployment {
            settings: deployment.settings.clone(),
            inputs: deployment.inputs.clone(),
            outputs: deployment.outputs.iter().map(|output| output.name.clone()).collect(),
            tables: deployment.tables.clone(),
        };
        let configure = |store: &mut _| function.cauce_function_handler().call_configure(store, &names);
        let manifest =
            timed(&mut store, &epochs, time_max, configure)?.map_err(|message| Fault::Settings(tidy(&message)))?;
        let bytes_worn = store.data().limiter.bytes().midpoint(deployment.memory_bytes_max);
        Ok(Self { store, function, epochs, manifest, bytes_worn })
    }

    /// `earlier` holds the changes that `view` does not show yet.
    pub fn process(
        &mut self,
        call: &Call,
        earlier: &Effects,
        view: &Arc<dyn StateView>,
        deployment: &Deployment,
    ) -> Result<Effects, Fault> {
        let (guest, first) = (self.store.data_mut(), &call.run.events[0]);
        let offset = if let Cause::Record { offset, .. } = first.cause { offset } else { 0 };
        guest.wasi.enter(first.record.key.clone(), first.timestamp(), offset);
        let (keys, entries) = (call.keys.iter().map(|&key| key.clone()).collect(), earlier.entries.clone());
        guest.access = Some(Access { view: view.clone(), tables: deployment.tables.len(), keys, entries, bytes: 0 });

        let process = |store: &mut _| self.function.cauce_function_handler().call_process(store, &call.buffer);
        let returned = timed(&mut self.store, &self.epochs, deployment.record_time_max, process);
        let Access { entries, bytes, .. } = self.store.data_mut().access.take().expect("it was given above");
        let written = Effects { entries, bytes, state_version: self.manifest.state_version, ..Effects::default() };
        call.effects(returned?.into(), written, deployment)
    }

    /// A garbage collector may put its work off until the limit is met, and a fresh instance costs less than a broken call.
    pub fn is_worn(&self) -> bool {
        self.store.data().limiter.bytes() > self.bytes_worn
    }

    pub fn take_logs(&mut self) -> Logs {
        self.store.data_mut().logs.take()
    }
}

/// Processor time rather than the wall's, so that a busy broker does not make a healthy record fail.
fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("processor time is not negative")
}

fn timed<T>(
    store: &mut Store<Guest>,
    epochs: &Epochs,
    time_max: Duration,
    call: impl FnOnce(&mut Store<Guest>) -> wasmtime::Result<T>,
) -> Result<T, Fault> {
    store.data_mut().deadline = thread_time() + time_max;
    store.set_epoch_deadline(1);
    let result = epochs.during(|| call(store));
    let explanation = store.data_mut().explanation.take();
    result.map_err(|error| match (error.downcast_ref::<Fault>(), error.downcast_ref::<Trap>()) {
        (Some(fault), _) => fault.clone(),
        (None, Some(trap)) => Fault::Trap(explanation.unwrap_or_else(|| trap.to_string())),
        (None, None) => Fault::BadBuffer(tidy(&format!("{error:#}"))),
    })
}
