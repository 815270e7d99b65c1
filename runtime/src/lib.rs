//! Compiles WebAssembly functions, and runs them over one batch of records at a time within limits.
//!
//! Every call here blocks. Nothing that a guest returns is trusted.

mod call;
mod instance;
mod limiter;
mod runtime;
mod sandbox;

pub use call::{EFFECTS_BYTES_MAX, Effects, Input, Run, STATE_BYTES_MAX, StateView};
pub use instance::{Fault, tidy};
pub use runtime::{CompileError, Module, Runtime};
pub use sandbox::{Deployment, Output, RunError, Sandbox};
