//! The seam between tasks and the WebAssembly runtime. Every call blocks.

use std::sync::Arc;

use cauce_runtime::{CompileError, Deployment, Effects, Fault, Manifest, Module, Run, RunError, Sandbox, StateView};

/// As the runtime's has it.
pub trait Compiler: Send + Sync {
    fn program(&self, name: &str, wasm: &[u8], in_use: &dyn Fn(&str) -> bool)
    -> Result<Arc<dyn Program>, CompileError>;
}

pub trait Program: Send + Sync {
    fn guest(&self, deployment: Deployment) -> Box<dyn Guest>;
}

/// As [`Sandbox`] has them.
pub trait Guest: Send {
    fn check(&self) -> Result<Manifest, Fault>;
    fn rest(&mut self);
    fn appetite(&self) -> usize;
    fn run(&mut self, run: Run, states: &Arc<dyn StateView>) -> Result<Effects, RunError>;
}

impl Compiler for cauce_runtime::Compiler {
    fn program(
        &self,
        name: &str,
        wasm: &[u8],
        in_use: &dyn Fn(&str) -> bool,
    ) -> Result<Arc<dyn Program>, CompileError> {
        Ok(Arc::new(self.compile(name, wasm, in_use)?))
    }
}

impl Program for Module {
    fn guest(&self, deployment: Deployment) -> Box<dyn Guest> {
        Box::new(Sandbox::new(self.clone(), deployment))
    }
}

impl Guest for Sandbox {
    fn check(&self) -> Result<Manifest, Fault> {
        Sandbox::check(self)
    }

    fn rest(&mut self) {
        Sandbox::rest(self);
    }

    fn appetite(&self) -> usize {
        Sandbox::appetite(self)
    }

    fn run(&mut self, run: Run, states: &Arc<dyn StateView>) -> Result<Effects, RunError> {
        Sandbox::run(self, run, states)
    }
}
