//! The compiler, and all that a broker's guests share.

use std::{borrow::Cow, sync::Arc};

use wasmtime::{
    Config, Engine,
    component::{Component, HasSelf, Linker},
};

use crate::{
    epochs::Epochs,
    host::Guest,
    instance::{Function, FunctionPre},
    limiter::MemoryPool,
    wasi,
};

/// Threads that run guests need this much stack, and some for the host.
const STACK_BYTES_MAX: usize = 512 << 10;

const HANDLER: &str = "cauce:function/handler@";
/// The version of `guest-sdk/wit`, as major and minor.
const WORLD_VERSION: (u32, u32) = (1, 0);

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("the module is not WebAssembly: deploy the .wasm file that `cauce function build` makes")]
    NotWasm,
    #[error("the module is not a Cauce function: build it with a Cauce SDK, and check that it has its `export!` line")]
    NotAFunction,
    #[error(
        "the module was built for version {0} of the function interface, and this broker runs {major}.{minor}: \
         build it with the SDK of the brokers' release",
        major = WORLD_VERSION.0,
        minor = WORLD_VERSION.1
    )]
    WrongVersion(String),
    #[error("the module cannot be loaded: {0}. Build it with a Cauce SDK, for wasm32-unknown-unknown or wasm32-wasip2")]
    Invalid(String),
    #[error(
        "compiling the module took more than {0} s of processor time or {1} GiB of memory: make it smaller or simpler"
    )]
    TooCostly(u64, u64),
    /// No fault of the module's.
    #[error("the compiler cannot be run: {0}")]
    Unavailable(#[from] std::io::Error),
}

pub struct Runtime {
    engine: Engine,
    epochs: Epochs,
    pool: Arc<MemoryPool>,
}

/// A compiled function. Clones share the code.
#[derive(Clone)]
pub struct Module {
    pub(crate) pre: FunctionPre<Guest>,
    pub(crate) epochs: Epochs,
    pub(crate) pool: Arc<MemoryPool>,
}

impl Runtime {
    /// All guests together may hold `memory_bytes_max`.
    pub fn new(memory_bytes_max: usize) -> Self {
        let engine = engine();
        Self { epochs: Epochs::start(engine.clone()), engine, pool: Arc::new(MemoryPool::new(memory_bytes_max)) }
    }

    /// Compiles in this process, and so is only for trusted modules. Others go through a [`Compiler`](crate::Compiler).
    pub fn compile(&self, wasm: &[u8]) -> Result<Module, CompileError> {
        check_magic(wasm)?;
        self.link(&Component::from_binary(&self.engine, &into_component(wasm)?).map_err(invalid)?)
    }

    /// # Safety
    /// `code` is native code, and must be exactly what [`precompile`] returned in some release.
    #[allow(unsafe_code)]
    pub(crate) unsafe fn load(&self, code: &[u8]) -> Result<Module, CompileError> {
        // SAFETY: the caller vouches for it, and Wasmtime refuses the code of another release or processor.
        self.link(&unsafe { Component::deserialize(&self.engine, code) }.map_err(invalid)?)
    }

    fn link(&self, component: &Component) -> Result<Module, CompileError> {
        let kind = component.component_type();
        let version = kind.exports(&self.engine).find_map(|(name, _)| name.strip_prefix(HANDLER));
        check_version(version.ok_or(CompileError::NotAFunction)?)?;
        let mut linker = Linker::new(&self.engine);
        Function::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest).expect("the linker is empty");
        wasi::link(&mut linker, component).map_err(invalid)?;
        let pre = linker.instantiate_pre(component).and_then(FunctionPre::new).map_err(invalid)?;
        Ok(Module { pre, epochs: self.epochs.clone(), pool: self.pool.clone() })
    }
}

pub(crate) fn precompile(wasm: &[u8]) -> Result<Vec<u8>, CompileError> {
    engine().precompile_component(&into_component(wasm)?).map_err(invalid)
}

pub(crate) fn check_magic(wasm: &[u8]) -> Result<(), CompileError> {
    wasm.starts_with(b"\0asm").then_some(()).ok_or(CompileError::NotWasm)
}

fn engine() -> Engine {
    let mut config = Config::new();
    config.epoch_interruption(true).max_wasm_stack(STACK_BYTES_MAX).wasm_backtrace_max_frames(None);
    config.generate_address_map(false);
    // Brokers on different processors must compute the same answers.
    config.relaxed_simd_deterministic(true).cranelift_nan_canonicalization(true);
    Engine::new(&config).expect("Cranelift supports this machine")
}

/// A core module that carries its WIT world, as `cargo build` leaves it, is made into a component.
fn into_component(wasm: &[u8]) -> Result<Cow<'_, [u8]>, CompileError> {
    match wasm.get(4..8) {
        Some([1, 0, 0, 0]) => wit_component::ComponentEncoder::default()
            .module(wasm)
            .and_then(|mut encoder| encoder.encode())
            .map(Cow::Owned)
            .map_err(invalid),
        _ => Ok(Cow::Borrowed(wasm)),
    }
}

fn invalid(error: impl std::fmt::Display) -> CompileError {
    CompileError::Invalid(crate::tidy(&format!("{error:#}")))
}

fn check_version(version: &str) -> Result<(), CompileError> {
    let mut numbers = version.split('.').map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if major == WORLD_VERSION.0 && (major, minor) <= WORLD_VERSION => Ok(()),
        _ => Err(CompileError::WrongVersion(version.to_owned())),
    }
}
