//! The compiler, and all that a broker's guests share.

use std::{borrow::Cow, sync::Arc, thread, time::Duration};

use wasmtime::{
    Config, Engine,
    component::{Component, Linker},
};

use crate::{
    instance::{FunctionPre, Guest, link},
    limiter::MemoryPool,
};

/// How often a running guest's processor time is checked.
const EPOCH: Duration = Duration::from_millis(20);
/// Threads that run guests need this much stack, and some for the host.
const STACK_BYTES_MAX: usize = 512 << 10;

const HANDLER: &str = "cauce:function/handler@";
/// The version of `guest-sdk/wit`, as major and minor.
const WORLD_VERSION: (u32, u32) = (1, 0);

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error(
        "the module is not WebAssembly: deploy the .wasm file that `cargo build --target wasm32-unknown-unknown` makes"
    )]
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
    #[error("the module cannot be loaded: {0:#}. Build it with a Cauce SDK for wasm32-unknown-unknown")]
    Invalid(wasmtime::Error),
}

pub struct Runtime {
    linker: Linker<Guest>,
    pool: Arc<MemoryPool>,
}

/// A compiled function. Clones share the code.
#[derive(Clone)]
pub struct Module {
    pub(crate) pre: FunctionPre<Guest>,
    pub(crate) pool: Arc<MemoryPool>,
}

impl Runtime {
    /// All guests together may hold `memory_bytes_max`.
    pub fn new(memory_bytes_max: usize) -> Self {
        let mut config = Config::new();
        config.epoch_interruption(true).max_wasm_stack(STACK_BYTES_MAX).wasm_backtrace_max_frames(None);
        // Brokers on different processors must compute the same answers.
        config.relaxed_simd_deterministic(true).cranelift_nan_canonicalization(true);
        let engine = Engine::new(&config).expect("Cranelift supports this machine");

        let weak = engine.weak();
        let tick = move || {
            while weak.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                thread::sleep(EPOCH);
            }
        };
        thread::Builder::new().name("wasm-epochs".into()).spawn(tick).expect("a thread can be started");
        Self { linker: link(&engine), pool: Arc::new(MemoryPool::new(memory_bytes_max)) }
    }

    /// Takes a component, or a core module that carries its WIT world, as `cargo build` leaves it.
    pub fn compile(&self, wasm: &[u8]) -> Result<Module, CompileError> {
        let engine = self.linker.engine();
        let component = Component::from_binary(engine, &into_component(wasm)?).map_err(CompileError::Invalid)?;
        let kind = component.component_type();
        let version = kind.exports(engine).find_map(|(name, _)| name.strip_prefix(HANDLER));
        check_version(version.ok_or(CompileError::NotAFunction)?)?;
        let pre = self.linker.instantiate_pre(&component).and_then(FunctionPre::new).map_err(CompileError::Invalid)?;
        Ok(Module { pre, pool: self.pool.clone() })
    }
}

fn into_component(wasm: &[u8]) -> Result<Cow<'_, [u8]>, CompileError> {
    match wasm.strip_prefix(b"\0asm").ok_or(CompileError::NotWasm)? {
        [1, 0, 0, 0, ..] => wit_component::ComponentEncoder::default()
            .module(wasm)
            .and_then(|mut encoder| encoder.encode())
            .map(Cow::Owned)
            .map_err(|error| CompileError::Invalid(wasmtime::Error::msg(format!("{error:#}")))),
        _ => Ok(Cow::Borrowed(wasm)),
    }
}

fn check_version(version: &str) -> Result<(), CompileError> {
    let mut numbers = version.split('.').map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if major == WORLD_VERSION.0 && (major, minor) <= WORLD_VERSION => Ok(()),
        _ => Err(CompileError::WrongVersion(version.to_owned())),
    }
}
