//! Runs functions. A task is one partition of one function: a Store group whose leader reads the input, runs the guest,
//! commits offset, state and outputs as one entry, and then delivers the outputs.

mod agenda;
mod attempt;
mod backlog;
mod books;
mod browse;
mod cache;
mod comparison;
mod held;
mod logs;
mod outputs;
mod registry;
mod runner;
mod shadow;
mod shelves;
mod sorter;
mod source;
mod standing;
mod states;
mod tables;
mod timeline;
mod timers;
mod trial;
mod verdicts;
mod worker;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::{
    sync::Semaphore,
    task::{AbortHandle, JoinSet},
};

pub use browse::{browse, range_of_key, range_of_prefix};
pub use comparison::{Matcher, Side, add_comparison, note_difference};
use runner::Runner;
pub use standing::{inspect, standing};
pub use trial::{Candidate, Happening, Trial};

use crate::{broker::Broker, budget::Gauge, catalog::Role, ledger::while_leading, node::Published};

/// How many of a function's versions are kept before its present one.
pub const VERSIONS_KEPT: usize = 10;
/// The longest that a caller waits for a verdict.
pub const DEADLINE_MS_MAX: u32 = 60_000;
/// The topic that failed timers seem to be from. No real one has this id or name.
const TIMERS_TOPIC: u64 = 0;
const TIMERS_TOPIC_NAME: &str = "__timers";

/// Enough to keep the cores busy while tasks wait for their commits.
const SEATS_PER_CORE: usize = 4;

/// One task, and what it shares with others.
#[derive(Clone)]
struct Task {
    broker: Arc<Broker>,
    function: u64,
    partition: u32,
    group: u64,
    shares: Arc<Shares>,
}

/// What one function's tasks on this broker have between them, so that its cost does not grow with their number.
struct Shares {
    /// A task holds one from fetching input until it has run it. There are as many as cores, and the kernel shares those
    /// between functions.
    turns: Arc<Semaphore>,
    /// The same for their shadows, which would otherwise take every seat.
    shadow_turns: Semaphore,
    /// And then one of these, which all functions share, first come, first served. They bound the memory of batches in progress.
    seats: Arc<Semaphore>,
    outboxes: Arc<Gauge>,
    /// The size of the caches of all functions.
    caches: Arc<Gauge>,
}

/// Keeps each local replica of a task ready to run, for as long as it is polled.
pub async fn supervise(broker: Arc<Broker>) {
    let cores = broker.platform.tuning.cores;
    let (seats, caches) = (Arc::new(Semaphore::new(SEATS_PER_CORE * cores)), Arc::<Gauge>::default());
    let mut catalogs = broker.directory().catalog.subscribe();
    let (mut jobs, mut tasks) = (JoinSet::new(), BTreeMap::<u64, (Published, AbortHandle)>::new());
    let mut shares = BTreeMap::<u64, Arc<Shares>>::new();
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        broker.modules.prune(&catalog);
        broker.schemas.prune(&catalog);
        broker.leaders_seen.lock().retain(|&group, _| catalog.role(group).is_some());
        shares.retain(|function, _| catalog.functions.contains_key(function));
        tasks.extract_if(.., |_, (replica, _)| replica.progress().is_err()).for_each(|(_, (_, job))| job.abort());
        while jobs.try_join_next().is_some() {}

        let mut warmed = BTreeSet::new();
        for role in catalog.roles() {
            let (Role::Task(function, number), group) = (role, role.placement().group) else { continue };
            let Some(replica) = broker.directory().replica(group) else { continue };
            tasks.entry(group).or_insert_with(|| {
                let new = || {
                    let (turns, seats, caches) = (Semaphore::new(cores).into(), seats.clone(), caches.clone());
                    Shares { turns, shadow_turns: Semaphore::new(cores), seats, outboxes: Arc::default(), caches }
                        .into()
                };
                let shares = shares.entry(function.id).or_insert_with(new).clone();
                let task =
                    Task { broker: broker.clone(), function: function.id, partition: *number as u32, group, shares };
                (replica.clone(), jobs.spawn(while_leading(group, replica, move || Runner::run(task.clone()))))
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
