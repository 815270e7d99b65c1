//! Compiles modules in a child process, since a hostile one can make the compiler hang or exhaust memory, and keeps the code.

use std::{
    cmp::Reverse,
    fs,
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use rustix::process::{Resource, Rlimit, setpriority_process, setrlimit};

use crate::{
    CompileError, Module, Runtime,
    runtime::{check_magic, precompile},
};

const SECONDS_MAX: u64 = 100;
/// Of address space.
const GIB_MAX: u64 = 4;
const CODE_BYTES_MAX: usize = 256 << 20;
/// How many files the cache keeps beyond those that are in use.
const SPARE_FILES_MAX: usize = 16;
/// The child's exit status when its output is the reason that the module is invalid.
const INVALID: i32 = 3;

pub struct Compiler {
    runtime: Runtime,
    cache: PathBuf,
}

impl Compiler {
    /// The argument with which this program must call [`serve_compilation`].
    pub const ARGUMENT: &str = "compile-module";

    /// Only this user may be able to write to `cache`, since what is there is run.
    pub fn new(runtime: Runtime, cache: PathBuf) -> Self {
        Self { runtime, cache }
    }

    /// `name` is the module's hash. The cache keeps the code of those that are `in_use`.
    #[allow(unsafe_code)]
    pub fn compile(&self, name: &str, wasm: &[u8], in_use: impl Fn(&str) -> bool) -> Result<Module, CompileError> {
        check_magic(wasm)?;
        let (path, file) = (self.cache.join(name), fs::read(self.cache.join(name)).unwrap_or_default());
        if let Some((code, _)) = file.split_last_chunk().filter(|(code, sum)| **sum == checksum(name, code))
            // SAFETY: its checksum shows that it is what was written below.
            && let Ok(module) = unsafe { self.runtime.load(code) }
        {
            return Ok(module);
        }
        let code = compile_in_child(wasm)?;
        // SAFETY: the child has just made it.
        let module = unsafe { self.runtime.load(&code) }?;
        // Without it, the module is only compiled again.
        let _uncached = self.prune(in_use).and_then(|()| self.keep(&path, &code, checksum(name, &code)));
        Ok(module)
    }

    fn keep(&self, path: &Path, code: &[u8], checksum: [u8; 8]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.cache)?;
        file.write_all(code).and_then(|()| file.write_all(&checksum))?;
        file.persist(path).map(drop).map_err(Into::into)
    }

    fn prune(&self, in_use: impl Fn(&str) -> bool) -> io::Result<()> {
        fs::create_dir_all(&self.cache)?;
        let mut spare = Vec::from_iter(
            fs::read_dir(&self.cache)?.flatten().filter(|file| !in_use(&file.file_name().to_string_lossy())),
        );
        spare.sort_by_cached_key(|file| Reverse(file.metadata().and_then(|file| file.modified()).ok()));
        spare.iter().skip(SPARE_FILES_MAX).try_for_each(|file| fs::remove_file(file.path()))
    }
}

fn checksum(name: &str, code: &[u8]) -> [u8; 8] {
    (crc_fast::crc64_nvme(name.as_bytes()) ^ crc_fast::crc64_nvme(code)).to_le_bytes()
}

fn compile_in_child(wasm: &[u8]) -> Result<Vec<u8>, CompileError> {
    // On Linux that is this very release, even if its file has been replaced.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg0("cauce").arg(Compiler::ARGUMENT).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn()?;
    // It reads all before it writes. If it has died, its status says so.
    let _died = child.stdin.take().expect("it is piped").write_all(wasm);
    let ended = child.wait_with_output()?;
    match ended.status.code() {
        Some(0) => Ok(ended.stdout),
        Some(INVALID) => Err(CompileError::Invalid(String::from_utf8_lossy(&ended.stdout).into_owned())),
        Some(_) => Err(io::Error::other(format!("it ended with {}", ended.status)).into()),
        None => Err(CompileError::TooCostly(SECONDS_MAX, GIB_MAX)),
    }
}

/// The child's whole work: a module from standard input, and its code to standard output. Returns the exit status.
pub fn serve_compilation() -> io::Result<i32> {
    for (resource, limit) in [(Resource::Cpu, SECONDS_MAX), (Resource::As, GIB_MAX << 30), (Resource::Core, 0)] {
        // It fails only if the limit is lower already.
        let _lower = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    // Records come first, both for the processor and when memory runs out.
    let _unsupported = (setpriority_process(None, 5), fs::write("/proc/self/oom_score_adj", "1000"));
    let mut wasm = Vec::new();
    io::stdin().read_to_end(&mut wasm)?;
    let (status, output) = match std::panic::catch_unwind(|| precompile(&wasm)) {
        Ok(Ok(code)) if code.len() <= CODE_BYTES_MAX => (0, code),
        Ok(Ok(_)) => (INVALID, format!("its native code is over the limit of {CODE_BYTES_MAX} bytes").into()),
        Ok(Err(CompileError::Invalid(why))) => (INVALID, why.into()),
        _ => (INVALID, "the compiler cannot handle it".into()),
    };
    io::stdout().write_all(&output).map(|()| status)
}
