//! Runs functions. A task is one partition of one function: a Store group whose leader reads the input, runs the guest,
//! commits offset, state and outputs as one entry, and then delivers the outputs.

mod courier;
mod input;
mod ledger;
mod runner;
mod worker;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::Semaphore,
    task::{AbortHandle, JoinSet},
    time::sleep,
};

pub use ledger::{initial_progress, read_progress};
use runner::Runner;

use crate::{broker::Broker, catalog::Role, node::Published};

/// How long a leader waits before it starts a task again after an error.
const RESTART_DELAY: Duration = Duration::from_millis(100);

/// One task, and what it shares with others.
#[derive(Clone)]
struct Task {
    broker: Arc<Broker>,
    function: u64,
    number: usize,
    group: u64,
    shares: Arc<Shares>,
    /// The size of all outboxes on this broker.
    outboxes: Arc<Gauge>,
}

/// What one function's tasks on this broker have between them, so that its cost does not grow with their number.
struct Shares {
    /// A task holds one from fetching input until it has run it. There are as many as cores, and the kernel shares those
    /// between functions.
    turns: Arc<Semaphore>,
    outboxes: Gauge,
}

/// A sum of bytes.
#[derive(Default)]
struct Gauge(AtomicUsize);

impl Gauge {
    fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// Changes one of its terms.
    fn replace(&self, old: usize, new: usize) {
        self.0.fetch_add(new.wrapping_sub(old), Ordering::Relaxed);
    }
}

/// Keeps each local replica of a task ready to run, for as long as it is polled.
pub async fn supervise(broker: Arc<Broker>) {
    let cores = broker.platform.tuning.cores;
    let (mut catalogs, outboxes) = (broker.directory().catalog.subscribe(), Arc::<Gauge>::default());
    let (mut jobs, mut tasks) = (JoinSet::new(), BTreeMap::<u64, (Published, AbortHandle)>::new());
    let mut shares = BTreeMap::<u64, Arc<Shares>>::new();
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        broker.modules.prune(&catalog);
        broker.leaders_seen.lock().retain(|&group, _| catalog.role(group).is_some());
        shares.retain(|function, _| catalog.functions.contains_key(function));
        tasks.extract_if(.., |_, (replica, _)| replica.progress().is_err()).for_each(|(_, (_, job))| job.abort());
        while jobs.try_join_next().is_some() {}

        let mut warmed = BTreeSet::new();
        for role in catalog.roles() {
            let (Role::Task(function, number), group) = (role, role.placement().group) else { continue };
            let Some(replica) = broker.directory().replica(group) else { continue };
            tasks.entry(group).or_insert_with(|| {
                let new = || Shares { turns: Semaphore::new(cores).into(), outboxes: Gauge::default() }.into();
                let shares = shares.entry(function.id).or_insert_with(new).clone();
                let (broker, outboxes) = (broker.clone(), outboxes.clone());
                let task = Task { broker, function: function.id, number: *number, group, shares, outboxes };
                (replica.clone(), jobs.spawn(keep(task, replica)))
            });
            // Followers compile too, so that a failover has nothing to wait for.
            if warmed.insert(function.id) {
                let (broker, function) = (broker.clone(), function.clone());
                jobs.spawn(async move { drop(broker.modules.load(&function).await) });
            }
        }
        if catalogs.changed().await.is_err() {
            return;
        }
    }
}

/// Runs the task whenever this broker leads it. Ending a run discards its guest and all it has not committed.
async fn keep(task: Task, mut replica: Published) {
    while replica.leadership.wait_for(|leadership| leadership.term.is_some()).await.is_ok()
        && replica.progress().is_ok()
    {
        tokio::select! {
            _ = replica.leadership.changed() => {}
            Err(error) = Runner::run(task.clone()) => {
                if !error.is_retryable() {
                    tracing::warn!(function = task.function, task = task.number, %error, "restarting a task");
                }
                sleep(RESTART_DELAY).await;
            }
        }
    }
}
