//! The ways off the async workers.

use std::{sync::LazyLock, time::Duration};

use cauce_proto::{Error, Result};
use tokio::runtime::{Builder, Runtime};

/// It leaves a guest a third of the weight of the broker's own threads.
const GUEST_NICENESS: i32 = 5;

/// Runs work that blocks, off the async workers.
pub async fn blocking<T: Send + 'static, E: From<Error> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    #[cfg(test)]
    use crate::sim::spawn_blocking;
    #[cfg(not(test))]
    use tokio::task::spawn_blocking;

    spawn_blocking(work).await.unwrap_or_else(|_| Err(Error::unavailable("the broker is stopping").into()))
}

/// The same on threads of a lower priority, so that no number of busy guests can crowd out the log and its replication.
pub async fn blocking_behind<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    static THREADS: LazyLock<Runtime> = LazyLock::new(|| {
        // Only on Linux does a thread have a priority of its own.
        let step_back = || {
            let _refused = cfg!(target_os = "linux").then(|| rustix::process::nice(GUEST_NICENESS));
        };
        Builder::new_current_thread()
            .thread_name("guest")
            .on_thread_start(step_back)
            .build()
            .expect("it has no driver to fail")
    });
    if cfg!(test) {
        return blocking(work).await;
    }
    THREADS.spawn_blocking(work).await.unwrap_or_else(|_| Err(Error::unavailable("the broker is stopping")))
}

/// A wait of up to `interval` before a chore. A commit can do without one busy broker, but not if all do theirs in step.
pub fn staggered(interval: Duration) -> Duration {
    interval.mul_f64(0.7 + 0.3 * fastrand::f64())
}
