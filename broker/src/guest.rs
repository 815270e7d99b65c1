//! The seam between tasks and the WebAssembly runtime. Every call blocks.

use std::sync::Arc;

use cauce_proto::Error;
use cauce_runtime::{CompileError, Deployment, Effects, Fault, Module, Run, RunError, Runtime, Sandbox};

use crate::task::States;

pub trait Compiler: Send + Sync {
    fn compile(&self, wasm: &[u8]) -> Result<Arc<dyn Program>, CompileError>;
}

pub trait Program: Send + Sync {
    fn guest(&self, deployment: Deployment) -> Box<dyn Guest>;
}

/// As [`Sandbox`] has them.
pub trait Guest: Send {
    fn check(&self) -> Result<(), Fault>;
    fn rest(&mut self);
    fn run(&mut self, run: Run, states: &States) -> Result<Effects, RunError<Error>>;
}

impl Compiler for Runtime {
    fn compile(&self, wasm: &[u8]) -> Result<Arc<dyn Program>, CompileError> {
        Ok(Arc::new(Runtime::compile(self, wasm)?))
    }
}

impl Program for Module {
    fn guest(&self, deployment: Deployment) -> Box<dyn Guest> {
        Box::new(Sandbox::new(self.clone(), deployment))
    }
}

impl Guest for Sandbox {
    fn check(&self) -> Result<(), Fault> {
        Sandbox::check(self)
    }

    fn rest(&mut self) {
        Sandbox::rest(self);
    }

    fn run(&mut self, run: Run, states: &States) -> Result<Effects, RunError<Error>> {
        Sandbox::run(self, run, states)
    }
}
