//! One live guest.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use wasmtime::{
    Engine, Store, Trap, UpdateDeadline,
    component::{HasSelf, Linker},
};

use crate::{Deployment, EFFECTS_BYTES_MAX, Module, limiter::Limiter};

wasmtime::component::bindgen!({ path: "../guest-sdk/wit" });

/// How much of a guest's own message is kept.
const MESSAGE_BYTES_MAX: usize = 2000;

/// Why a guest did not handle a record. It reads on from "the function".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("rejected it: {0}")]
    Rejected(String),
    #[error("returned an error: {0}")]
    Failed(String),
    #[error("refused its settings: {0}")]
    Settings(String),
    #[error("crashed: {0}")]
    Trap(String),
    #[error("used more than its {0:?} of processor time")]
    Time(Duration),
    #[error("used more than its {0} bytes of memory")]
    Memory(usize),
    #[error("returned more than {EFFECTS_BYTES_MAX} bytes of outputs and state")]
    EffectsTooLarge,
    #[error("returned something that cannot be stored: {0}")]
    BadEffect(String),
    #[error("returned a buffer that is malformed, or far too large: {0}")]
    BadBuffer(String),
    #[error("emitted a record, and was deployed without an output for it")]
    NoOutput,
    /// No fault of the guest's, or of the record's.
    #[error("found the broker's memory for functions all in use")]
    Crowded,
}

impl Fault {
    /// Whether another attempt at the record would be of no use.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Rejected(_) | Self::BadEffect(_) | Self::NoOutput)
    }
}

/// Shortens a guest's or a client's text, and keeps it from forging lines in a log or steering a terminal.
pub fn tidy(message: &str) -> String {
    message[..message.floor_char_boundary(MESSAGE_BYTES_MAX)].replace(char::is_control, " ")
}

/// The host's side of an instance.
pub(crate) struct Guest {
    limiter: Limiter,
    /// The thread's processor time at which the current call is over its limit.
    deadline: Duration,
    explanation: Option<String>,
}

impl cauce::function::host::Host for Guest {
    fn explain_trap(&mut self, message: String) {
        self.explanation = Some(tidy(&message));
    }
}

pub(crate) fn link(engine: &Engine) -> Linker<Guest> {
    let mut linker = Linker::new(engine);
    Function::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest).expect("the linker is empty");
    linker
}

/// After any fault it must be dropped.
pub(crate) struct Instance {
    store: Store<Guest>,
    function: Function,
    time_max: Duration,
}

impl Instance {
    pub fn start(module: &Module, deployment: &Deployment) -> Result<Self, Fault> {
        let limiter = Limiter::new(module.pool.clone(), deployment.memory_bytes_max);
        let mut store = Store::new(module.pre.engine(), Guest { limiter, deadline: Duration::ZERO, explanation: None });
        let time_max = deployment.record_time_max;
        store.limiter(|guest| &mut guest.limiter);
        // Bounds what a guest can make the host copy. Twice the limit, so that most excesses get the exact message.
        store.set_hostcall_fuel(2 * EFFECTS_BYTES_MAX);
        store.epoch_deadline_callback(move |store| match thread_time() < store.data().deadline {
            true => Ok(UpdateDeadline::Continue(1)),
            false => Err(Fault::Time(time_max).into()),
        });

        let function = timed(&mut store, time_max, |store| module.pre.instantiate(store))?;
        let configure = |store: &mut _| function.cauce_function_handler().call_configure(store, &deployment.settings);
        timed(&mut store, time_max, configure)?.map_err(|message| Fault::Settings(tidy(&message)))?;
        Ok(Self { store, function, time_max })
    }

    pub fn process(&mut self, batch: &[u8]) -> Result<Vec<u8>, Fault> {
        timed(&mut self.store, self.time_max, |store| self.function.cauce_function_handler().call_process(store, batch))
    }
}

/// Processor time rather than the wall's, so that a busy broker does not make a healthy record fail.
fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("processor time is not negative")
}

fn timed<T>(
    store: &mut Store<Guest>,
    time_max: Duration,
    call: impl FnOnce(&mut Store<Guest>) -> wasmtime::Result<T>,
) -> Result<T, Fault> {
    store.data_mut().deadline = thread_time() + time_max;
    store.set_epoch_deadline(1);
    let result = call(store);
    let explanation = store.data_mut().explanation.take();
    result.map_err(|error| match (error.downcast_ref::<Fault>(), error.downcast_ref::<Trap>()) {
        (Some(fault), _) => fault.clone(),
        (None, Some(trap)) => Fault::Trap(explanation.unwrap_or_else(|| trap.to_string())),
        (None, None) => Fault::BadBuffer(tidy(&format!("{error:#}"))),
    })
}
