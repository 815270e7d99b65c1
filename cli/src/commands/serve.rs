//! `cauce broker --config FILE`

use std::{env, os::unix::process::CommandExt, panic, path::Path, pin::pin, process, time::Duration};

use anyhow::{Context, Result};
use cauce_broker::{Config, Ended};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};

/// Keeps a fault that a restart does not cure from becoming a tight loop.
const RESTART_DELAY: Duration = Duration::from_millis(200);

pub async fn run(config: &Path) -> Result<()> {
    // A broken invariant must end the whole process. The other replicas then take over from a consistent disk.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if std::thread::current().name() != Some(cauce_schema::COMPILER_THREAD) {
            report(panic);
            process::abort();
        }
    }));

    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!(%error, "cannot raise the limit on open files, which bounds the number of partitions");
    }

    let config = Config::load(config)?;
    crate::memory::release_large_buffers(config.memory);
    crate::memory::release_when_idle()?;

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Now, since the file may be replaced by an upgrade.
    let program = env::current_exe()?;
    let mut shutdown = pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    match cauce_broker::run(config, &mut shutdown).await? {
        Ended::Stopped => Ok(()),
        Ended::ForRestart if timeout(RESTART_DELAY, shutdown).await.is_ok() => Ok(()),
        Ended::ForRestart => {
            // In place, so that whatever supervises this process goes on doing so.
            Err(process::Command::new(program).args(env::args_os().skip(1)).exec()).context("cannot restart")
        }
    }
}
