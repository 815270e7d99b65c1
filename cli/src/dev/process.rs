//! One broker in the background.

use std::{
    env,
    fs::{self, File, TryLockError},
    io::{ErrorKind, Write},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command},
};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

const WORKERS_VARIABLE: &str = "TOKIO_WORKER_THREADS";

/// The broker's standard input is its own pid file, locked. So the lock lasts exactly as long as the process does: a
/// zombie counts as dead, and another process that was given the same pid is never mistaken for it.
pub struct Process {
    pub config: PathBuf,
    /// If this command started it: the process, and how long its log was before.
    started: Option<(Child, u64)>,
}

impl Process {
    pub fn new(config: PathBuf) -> Self {
        Self { config, started: None }
    }

    pub fn log(&self) -> PathBuf {
        self.config.with_extension("log")
    }

    /// `None` if it is not running.
    pub fn pid(&self) -> Result<Option<i32>> {
        let file = match File::open(self.pid_file()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        match file.try_lock_shared() {
            Err(TryLockError::WouldBlock) => Ok(fs::read_to_string(self.pid_file())?.trim().parse().ok()),
            unlocked => Ok(unlocked.map(|()| None)?),
        }
    }

    /// Starts it unless it runs. If it has been started once and has exited, that is an error that says why.
    pub fn ensure_running(&mut self, workers: usize) -> Result<()> {
        if let Some((child, log_start)) = &mut self.started {
            let (Some(status), log_start) = (child.try_wait()?, *log_start as usize) else { return Ok(()) };
            let log = fs::read(self.log())?;
            let log = String::from_utf8_lossy(log.get(log_start..).unwrap_or_default());
            let cause = log.rfind("error: ").map_or(&*log, |start| &log[start + "error: ".len()..]);
            bail!("the broker of {} stopped ({status}): {}", self.config.display(), cause.trim());
        }
        let mut pid_file = File::options().read(true).write(true).create(true).truncate(false).open(self.pid_file())?;
        match pid_file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(()),
            locked => locked?,
        }
        pid_file.set_len(0)?;
        let log = File::options().append(true).create(true).open(self.log())?;
        let log_start = log.metadata()?.len();
        let mut command = Command::new(env::current_exe()?);
        command.arg("broker").arg("--config").arg(&self.config).process_group(0);
        if env::var_os(WORKERS_VARIABLE).is_none() {
            command.env(WORKERS_VARIABLE, workers.to_string());
        }
        let child = command
            .stdin(pid_file.try_clone()?)
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .context("cannot start a broker")?;
        writeln!(pid_file, "{}", child.id())?;
        self.started = Some((child, log_start));
        Ok(())
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        match self.pid()?.and_then(Pid::from_raw).map(|pid| kill_process(pid, signal)) {
            Some(Err(error)) if error != rustix::io::Errno::SRCH => Err(error).context("cannot signal a broker"),
            _ => Ok(()),
        }
    }

    fn pid_file(&self) -> PathBuf {
        self.config.with_extension("pid")
    }
}
