//! A shadow's loop, beside its task's.

use std::{sync::Arc, time::Duration};

use cauce_proto::{
    Error, Result,
    internal::{FunctionRecord, ShadowReport},
};
use cauce_runtime::Deployment;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::books::{Candidate, ShadowBooks, Stride};
use crate::{
    budget::Allowance,
    catalog::Catalog,
    ledger::{Draft, Keys, Ledger, Reader, Space},
    modules,
    pools::{blocking, blocking_behind},
    store::{Patch, Session},
    task::{Task, books::Shape, outputs::Outputs, registry::Registry, shelves::Shelf, source::seated},
};

/// One that has caught up lets the trail gather for this long, so that it makes few entries.
const PAUSE: Duration = Duration::from_millis(50);
/// How long a guest that has nothing to do keeps its memory.
const REST_DELAY: Duration = Duration::from_secs(1);
const LOAD_RETRY_DELAY: Duration = Duration::from_secs(1);

/// By default there is none.
#[derive(Default)]
pub struct Follower {
    running: JoinSet<Result<()>>,
    stop: CancellationToken,
    /// The serial of the first leg that it has not committed, or the greatest once it has stopped for good.
    reached: watch::Sender<u64>,
}

impl Follower {
    pub fn start(
        task: Task,
        session: Session,
        catalog: Arc<Catalog>,
        function: FunctionRecord,
        generation: u64,
    ) -> Self {
        let mut follower = Self::default();
        let (stop, reached) = (follower.stop.clone(), follower.reached.clone());
        follower.running.spawn(async move {
            let opening = async {
                // A module that this broker cannot load for now must not end the task's own session.
                loop {
                    match candidate(&task, &catalog, function.clone(), generation).await {
                        Ok(candidate) => return open(&task, &session, candidate).await,
                        Err(error) => tracing::warn!(function = function.name, %error, "cannot load a shadow"),
                    }
                    sleep(LOAD_RETRY_DELAY).await;
                }
            };
            let Some(books) = stop.run_until_cancelled(opening).await else { return Ok(()) };
            follow(&task, session, books?, &stop, &reached).await
        });
        follower
    }

    /// Returns once all that it has proposed has committed. A guest that is running is not waited for.
    pub async fn stop(&mut self) -> Result<()> {
        self.stop.cancel();
        self.ended().await.unwrap_or(Ok(()))
    }

    /// `None` at once if it is not running. It is safe to interrupt.
    pub async fn ended(&mut self) -> Option<Result<()>> {
        Some(self.running.join_next().await?.unwrap_or_else(|stopped| Err(Error::unavailable(stopped))))
    }

    pub fn reached(&self) -> watch::Receiver<u64> {
        self.reached.subscribe()
    }
}

async fn candidate(
    task: &Task,
    catalog: &Arc<Catalog>,
    function: FunctionRecord,
    generation: u64,
) -> Result<Candidate> {
    let (broker, partition) = (&task.broker, task.partition);
    let registry = Registry::new(broker, catalog, &function).await?;
    let deployment =
        Deployment { registry: Some(Arc::new(registry)), lineage: None, ..modules::deployment(&function, catalog) };
    let guest = broker.modules.load(&function).await?.guest(deployment);
    let outputs = Outputs::new(Shape::of(&function, catalog).outputs, Default::default());
    let allowance = Allowance::new(task.shares.caches.clone(), broker.platform.tuning.budget.caches);
    Ok(Candidate { function, generation, partition, guest, outputs, allowance })
}

/// Waits until the fork has committed.
async fn open(task: &Task, session: &Session, candidate: Candidate) -> Result<ShadowBooks> {
    loop {
        let (view, stored) = (session.view(), Reader::new(Keys(None), session.view()));
        let report =
            blocking(move || super::report(&stored, stored.get(Space::Progress, ())?.unwrap_or_default())).await?;
        if let Some(ShadowReport { fork: Some(fork), progress: Some(progress) }) = report
            && fork.generation == candidate.generation
        {
            let load = move || {
                ShadowBooks::load(
                    &Draft::new(&mut Ledger::at(Keys(None)), view),
                    candidate,
                    Shelf(fork.trail_shelf),
                    progress,
                )
            };
            return blocking(load).await;
        }
        sleep(PAUSE).await;
        task.broker.directory().sound_replica(task.group)?;
    }
}

async fn follow(
    task: &Task,
    mut session: Session,
    books: ShadowBooks,
    stop: &CancellationToken,
    reached: &watch::Sender<u64>,
) -> Result<()> {
    let (mut commits, mut owned) =
        (task.broker.directory().sound_replica(task.group)?.progress, (books, Ledger::at(Keys(None))));
    while owned.0.progress.stopped.is_none() {
        commits.mark_unchanged();
        let Some(stepped) = stop.run_until_cancelled(step(task, &session, owned)).await else { return Ok(()) };
        let (stride, patch);
        (owned, stride, patch) = stepped?;
        if !patch.is_empty() {
            session.propose(patch).await.await?;
            session.settle();
        }
        let books = &mut owned.0;
        reached.send_replace(books.progress.trail_next);
        let wait = async {
            if stride == Stride::Level && timeout(REST_DELAY, commits.changed()).await.is_err() {
                books.candidate.guest.rest();
                let _ends_with_the_task = commits.changed().await;
            }
            sleep(PAUSE).await;
        };
        if stride != Stride::Made {
            stop.run_until_cancelled(wait).await;
        }
    }
    reached.send_replace(u64::MAX);
    Ok(())
}

async fn step(
    task: &Task,
    session: &Session,
    mut owned: (ShadowBooks, Ledger),
) -> Result<((ShadowBooks, Ledger), Stride, Patch)> {
    let _turn = task.shares.shadow_turns.acquire().await;
    let (mut seat, view) = (task.shares.seats.clone().acquire_owned().await.ok(), session.view());
    let step = move || {
        let mut draft = Draft::new(&mut owned.1, view);
        let stride = owned.0.follow(&mut draft)?;
        let (patch, _) = draft.close(&mut owned.0);
        Ok((owned, stride, patch))
    };
    seated(&mut seat, blocking_behind(step)).await
}
