//! A task's loop, for as long as one session on its leader lasts.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use cauce_proto::{Error, Result, internal::FunctionRecord};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Task,
    courier::Courier,
    input::{Backlog, Source},
    ledger::{Ledger, Parcels, Posting, initial_progress},
    worker::Worker,
};
use crate::{
    broker::blocking,
    catalog::Catalog,
    modules,
    store::{Commit, Session},
};

/// How many entries may be on their way to a majority while the guest runs on.
const COMMITS_MAX: usize = 4;
/// How long deliveries wait to be recorded along with the next step.
const SWEEP_DELAY: Duration = Duration::from_millis(20);
/// How long a guest that has nothing to do keeps its memory.
const REST_DELAY: Duration = Duration::from_secs(1);
/// How long to wait when other tasks hold all the memory for guests or for outboxes.
const CROWDED_DELAY: Duration = Duration::from_millis(20);

pub struct Runner {
    task: Task,
    session: Session,
    ledger: Ledger,
    /// Oldest first, each with the parcels that it releases.
    commits: VecDeque<(Commit, Parcels)>,
    courier: Courier,
    /// Absent while the function is paused or a record has failed.
    work: Option<(Source, Worker)>,
    sweep_at: Option<Instant>,
    rest_at: Option<Instant>,
}

impl Runner {
    pub async fn run(task: Task) -> Result<Infallible> {
        let session = Session::open(&task.broker.node, task.group).await?;
        let (store, initial) =
            (session.view().store, initial_progress(&*function_in(&task.broker.catalog(), &task)?, task.number));
        let (ledger, parcels) = blocking(move || Ledger::load(&store, initial).map_err(Error::internal)).await?;

        // The last leader may have known a revision that has not reached this broker yet.
        let mut catalogs = task.broker.directory().catalog.subscribe();
        let current = |catalog: &Arc<Catalog>| {
            function_in(catalog, &task).map_or(true, |function| function.revision >= ledger.revision())
        };
        let catalog = catalogs.wait_for(current).await.map_err(Error::unavailable)?.clone();

        let mut courier = Courier::new(task.clone());
        courier.expect(&parcels);
        courier.dispatch(parcels);
        let mut runner = Self {
            task,
            session,
            ledger,
            commits: VecDeque::new(),
            courier,
            work: None,
            sweep_at: None,
            rest_at: None,
        };
        runner.adopt(&catalog).await?;
        loop {
            let (has_room, may_propose) = (runner.courier.has_room(), runner.commits.len() < COMMITS_MAX);
            if let Some((source, worker)) = &mut runner.work {
                // What a task cannot use now, its turn included, goes back for others. It can be fetched again.
                if !has_room || worker.backlog.is_empty() {
                    worker.backlog = Backlog::default();
                }
                if !has_room || !may_propose {
                    source.cancel();
                }
            }
            tokio::select! {
                biased;
                Some(committed) = next_commit(&mut runner.commits) => {
                    runner.courier.dispatch(committed?);
                    runner.session.settle();
                }
                Some(delivery) = runner.courier.delivered() => {
                    runner.ledger.mark_delivered(delivery?);
                    runner.sweep_at.get_or_insert_with(|| Instant::now() + SWEEP_DELAY);
                }
                Ok(()) = catalogs.changed() => {
                    let catalog = catalogs.borrow_and_update().clone();
                    if function_in(&catalog, &runner.task)?.revision > runner.ledger.revision() {
                        runner.adopt(&catalog).await?;
                    }
                }
                Some(ready) = next_input(&mut runner.work, runner.ledger.offset()), if has_room && may_propose => {
                    ready?;
                    runner.step().await?;
                }
                Some(()) = due(&mut runner.sweep_at), if may_propose => {
                    if let Some(posting) = runner.ledger.sweep() {
                        runner.propose(posting).await;
                    }
                }
                Some(()) = due(&mut runner.rest_at) => {
                    runner.work.iter_mut().for_each(|(_, worker)| worker.guest.rest());
                }
                // Room may also be made by another task's delivery.
                () = sleep(CROWDED_DELAY), if !has_room => {}
            }
        }
    }

    /// Acts on the function as the catalog has it. The entry that says so is proposed only once the new module is ready.
    async fn adopt(&mut self, catalog: &Catalog) -> Result<()> {
        let function = function_in(catalog, &self.task)?;
        self.work = None;
        let module =
            if function.paused.is_none() { Some(self.task.broker.modules.load(&function).await?) } else { None };
        if function.revision > self.ledger.revision() {
            let posting = self.ledger.adopt(&function);
            self.propose(posting).await;
        }
        let Some(module) = module.filter(|_| !self.ledger.has_failed()) else { return Ok(()) };

        let topic =
            |id| catalog.topics.get(&id).ok_or_else(|| Error::internal("a function that is not paused lacks a topic"));
        let input = topic(function.inputs[0].topic)?.partitions[self.task.number].group;
        let outputs =
            function.outputs.iter().map(|output| Ok((output.topic, topic(output.topic)?.partitions.len() as u32)));
        let (outputs, guest) = (outputs.collect::<Result<_>>()?, modules::guest(&module, &function, catalog));
        let worker =
            Worker { function, partition: self.task.number as u32, guest, outputs, backlog: Backlog::default() };
        self.work = Some((Source::new(self.task.clone(), input), worker));
        Ok(())
    }

    async fn step(&mut self) -> Result<()> {
        let ((source, mut worker), view) = (self.work.take().expect("only work has input"), self.session.view());
        let (step, worker) = blocking(move || worker.step(&view).map(|step| (step, worker))).await?;
        match step.map(|step| self.ledger.record(step)) {
            Some(posting) => self.propose(posting).await,
            None => sleep(CROWDED_DELAY).await,
        }
        self.rest_at = Some(Instant::now() + REST_DELAY);
        self.work = (!self.ledger.has_failed()).then_some((source, worker));
        Ok(())
    }

    async fn propose(&mut self, Posting { changes, parcels }: Posting) {
        self.courier.expect(&parcels);
        self.commits.push_back((self.session.propose(changes).await, parcels));
        self.sweep_at = None;
    }
}

fn function_in(catalog: &Catalog, task: &Task) -> Result<Arc<FunctionRecord>> {
    catalog.functions.get(&task.function).cloned().ok_or_else(|| Error::unavailable("the function has been deleted"))
}

// Each of these returns `None` at once if there is nothing to wait for, and is safe to interrupt.

async fn next_commit(commits: &mut VecDeque<(Commit, Parcels)>) -> Option<Result<Parcels>> {
    let committed = (&mut commits.front_mut()?.0).await;
    commits.pop_front().map(|(_, parcels)| committed.map(|_| parcels))
}

async fn next_input(work: &mut Option<(Source, Worker)>, offset: u64) -> Option<Result<()>> {
    let (source, worker) = work.as_mut()?;
    if worker.backlog.is_empty() {
        return Some(source.read(offset).await.map(|backlog| worker.backlog = backlog));
    }
    Some(Ok(()))
}

async fn due(deadline: &mut Option<Instant>) -> Option<()> {
    sleep_until((*deadline)?).await;
    deadline.take().map(drop)
}
