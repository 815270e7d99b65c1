//! What can go wrong with an event.

use std::time::Duration;

use crate::{EFFECTS_BYTES_MAX, Unreadable};

/// How much of a guest's own message is kept.
const MESSAGE_BYTES_MAX: usize = 2000;

/// Why a guest did not handle an event. It reads on from "the function".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("rejected it: {0}")]
    Rejected(String),
    #[error("returned an error: {0}")]
    Failed(String),
    #[error("refused its deployment: {0}")]
    Settings(String),
    #[error("crashed: {0}")]
    Trap(String),
    #[error("used more than its {0:?} of processor time")]
    Time(Duration),
    #[error("used more than its {0} bytes of memory")]
    Memory(usize),
    #[error("returned more than {EFFECTS_BYTES_MAX} bytes of outputs and state")]
    EffectsTooLarge,
    #[error("emitted more than its {0} bytes")]
    Output(usize),
    #[error("returned something that cannot be stored: {0}")]
    BadEffect(String),
    #[error("emitted a record that the schema of its output {output} refuses: {flaw}")]
    Misfit { output: String, flaw: String },
    #[error("returned a buffer that is malformed, or far too large: {0}")]
    BadBuffer(String),
    #[error("emitted a record, and was deployed without an output for it")]
    NoOutput,
    /// These two are no fault of the guest's, or of the event's.
    #[error("found the broker's memory for functions all in use")]
    Crowded,
    #[error("could not be given its state: {0}")]
    Unreadable(#[from] Unreadable),
}

impl Fault {
    /// Whether another attempt at the event would be of no use.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Rejected(_) | Self::BadEffect(_) | Self::Misfit { .. } | Self::NoOutput)
    }
}

/// Shortens a guest's or a client's text, and keeps it from forging lines in a log or steering a terminal.
pub fn tidy(message: &str) -> String {
    message[..message.floor_char_boundary(MESSAGE_BYTES_MAX)].replace(char::is_control, " ")
}
