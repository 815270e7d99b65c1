//! Compiles WebAssembly functions, and runs them over one batch of records and timers at a time within limits.
//!
//! Every call here blocks. Nothing that a guest returns is trusted.

mod call;
mod compiler;
mod effects;
mod epochs;
mod event;
mod fault;
mod host;
mod instance;
mod limiter;
mod lineage;
mod logs;
mod runtime;
mod sandbox;
mod trace;
mod wasi;

pub use call::EFFECTS_BYTES_MAX;
pub use cauce_abi::{Clock, NO_WATERMARK, effects::Alarm, name};
pub use compiler::{Compiler, serve_compilation};
pub use effects::{Effects, Emitted, TimerChange};
pub use event::{Cause, Event, Key, Run, StateView, Unreadable, Value};
pub use fault::{Fault, tidy};
pub use instance::Manifest;
pub use lineage::{LINEAGE_HEADER, Lineage};
pub use logs::Logs;
pub use runtime::{CompileError, Module, Runtime};
pub use sandbox::{Deployment, Output, Registry, RunError, Sandbox};
