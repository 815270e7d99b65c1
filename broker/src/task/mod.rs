//! Runs functions. A task is one partition of one function: a Store group whose leader reads the input, runs the guest,
//! commits offset, state and outputs as one entry, and then delivers the outputs.

mod courier;
mod input;
mod ledger;
mod runner;
mod worker;

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, atomic::AtomicUsize},
    thread,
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
    /// A function's tasks run on at most as many threads as there are cores. The kernel shares those between functions.
    turns: Arc<Semaphore>,
    /// The size of all outboxes on this broker.
    outbox_bytes: Arc<AtomicUsize>,
}

/// Keeps each local replica of a task ready to run, for as long as it is polled.
pub async fn supervise(broker: Arc<Broker>) {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let (mut catalogs, outbox_bytes) = (broker.node.directory().catalog.subscribe(), Arc::<AtomicUsize>::default());
    let (mut jobs, mut tasks) = (JoinSet::new(), HashMap::<u64, AbortHandle>::new());
    let mut turns = HashMap::<u64, Arc<Semaphore>>::new();
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        broker.modules.prune(&catalog);
        broker.leaders_seen.lock().retain(|&group, _| catalog.role(group).is_some());
        turns.retain(|function, _| catalog.functions.contains_key(function));
        tasks.extract_if(|&group, _| catalog.role(group).is_none()).for_each(|(_, job)| job.abort());
        while jobs.try_join_next().is_some() {}

        let mut warmed = BTreeSet::new();
        for role in catalog.roles() {
            let (Role::Task(function, number), group) = (role, role.placement().group) else { continue };
            let Some(replica) = broker.node.directory().replica(group) else { continue };
            tasks.entry(group).or_insert_with(|| {
                let turns = turns.entry(function.id).or_insert_with(|| Semaphore::new(cores).into()).clone();
                let (broker, outbox_bytes) = (broker.clone(), outbox_bytes.clone());
                jobs.spawn(keep(
                    Task { broker, function: function.id, number: *number, group, turns, outbox_bytes },
                    replica,
                ))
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
    while replica.leadership.wait_for(|leadership| leadership.term.is_some()).await.is_ok() {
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
