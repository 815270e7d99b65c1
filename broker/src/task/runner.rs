//! A task's loop, for as long as one session on its leader lasts.

use std::{convert::Infallible, sync::Arc, time::Duration};

use cauce_proto::{
    Error, Result,
    internal::{FunctionRecord, Halt, command::Kind, order},
};
use cauce_runtime::Deployment;
use futures_util::FutureExt;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use super::{
    DEADLINE_MS_MAX, Task,
    backlog::Feed,
    books::{Shape, TaskBooks},
    registry::Registry,
    shadow::Follower,
    source::{Source, Supply, Want, seated},
    worker::Worker,
};
use crate::{
    broker::Broker,
    budget::Allowance,
    catalog::Catalog,
    ledger::{Courier, Desk, Draft, Event, Keys, Sequel, due},
    modules,
    store::Session,
};

/// How long a guest that has nothing to do keeps its memory.
const REST_DELAY: Duration = Duration::from_secs(1);
/// How long to wait when other tasks hold all the memory for guests or for outboxes.
const CROWDED_DELAY: Duration = Duration::from_millis(20);
/// An outbox that has been full for this long is shown as the reason for the lag.
const STUCK_DELAY: Duration = Duration::from_secs(1);
/// Between the entries that delete what has been thrown away, or copy state for a shadow.
const CHORE_DELAY: Duration = Duration::from_millis(20);
/// The wall clock may jump, so the wait for verdicts to expire is planned afresh after this long.
const EXPIRY_WAIT_MAX: Duration = Duration::from_secs(3600);
/// How long a promotion keeps the task waiting for its shadow.
const PROMOTION_TIME_MAX: Duration = Duration::from_secs(30);
const HALT_RETRY_DELAY: Duration = Duration::from_millis(200);

pub struct Runner {
    task: Task,
    desk: Desk<TaskBooks>,
    /// Absent while the function is paused or the task has stopped itself.
    work: Option<Work>,
    /// Whether some function reads its outputs, and so waits for its pledges.
    is_read: bool,
    began_at: Instant,
    /// Asks for the whole function to be paused, once the task has stopped itself.
    halting: JoinSet<()>,
    rest_at: Option<Instant>,
    stuck_at: Option<Instant>,
    chore_at: Instant,
    shadow: Follower,
    /// For each input: how long its verdicts are kept. That is as long as its ids, or as a first call may wait.
    id_windows_ms: Vec<i64>,
}

struct Work {
    source: Source,
    worker: Worker,
    supply: Option<Supply>,
}

impl Runner {
    pub async fn run(task: Task) -> Result<Infallible> {
        let (broker, partition) = (task.broker.clone(), task.partition);
        let session = Session::open(&broker.node, task.group).await?;
        let (function, clock) = (function_in(&broker.catalog(), &task)?, broker.platform.clock.clone());
        let courier = Courier::new(broker.clone(), task.group, task.shares.outboxes.clone());
        let allowance = Allowance::new(task.shares.caches.clone(), broker.platform.tuning.budget.caches);
        let load = move |stored: &Draft| TaskBooks::load(stored, function, partition, clock, allowance);
        let desk = Desk::open(&broker, session, Keys(None), courier, load).await?;

        // The last leader may have known a revision that has not reached this broker yet.
        let (mut catalogs, revision) = (broker.directory().catalog.subscribe(), desk.books().progress.revision);
        let current =
            |catalog: &Arc<Catalog>| function_in(catalog, &task).map_or(true, |function| function.revision >= revision);
        let catalog = catalogs.wait_for(current).await.map_err(Error::unavailable)?.clone();

        let (work, is_read, halting, rest_at, stuck_at, shadow, id_windows_ms) = Default::default();
        let [began_at, chore_at] = [Instant::now(); 2];
        let mut runner =
            Self { task, desk, work, is_read, began_at, halting, rest_at, stuck_at, chore_at, shadow, id_windows_ms };
        runner.adopt(&catalog).await?;
        loop {
            runner.answer_waiters().await?;
            let (has_room, may_post) = (runner.desk.has_outbox_room(), runner.desk.may_post());
            let (want, plan_at) = runner.plan(has_room, may_post);
            if want.is_none() {
                runner.desk.forgo_sequel().await?;
            }
            let (chore_at, round_at) = {
                let books = runner.desk.books();
                let round_at = books.outputs.round_at(books.pledge(), runner.is_read);
                let has_chore = books.is_forking() || !books.progress.shelves_stale.is_empty();
                let wait =
                    has_chore.then_some(Duration::ZERO).or_else(|| books.verdicts_expire_in(&runner.id_windows_ms));
                let at = |wait: Duration| runner.chore_at.max(Instant::now() + wait.min(EXPIRY_WAIT_MAX));
                (wait.map(at), round_at)
            };
            tokio::select! {
                biased;
                event = runner.desk.next() => runner.attend(event?).await?,
                Ok(()) = catalogs.changed() => {
                    let catalog = catalogs.borrow_and_update().clone();
                    let function = function_in(&catalog, &runner.task)?;
                    runner.survey(&catalog, &function);
                    if function.revision > runner.desk.books().progress.revision {
                        runner.adopt(&catalog).await?;
                    }
                }
                Some(()) = due(round_at), if may_post && has_room => runner.announce().await?,
                Some(ended) = runner.shadow.ended() => ended?,
                Some(()) = due(chore_at), if may_post => runner.do_chore().await?,
                Some(ready) = next_input(&mut runner.work, want) => {
                    ready?;
                    runner.step().await?;
                }
                Some(()) = due(plan_at) => {}
                Some(()) = due(runner.stuck_at), if may_post => runner.note_outbox_full().await?,
                Some(()) = due(runner.rest_at) => runner.rest().await?,
                // Room may also be made by another task's delivery.
                () = sleep(CROWDED_DELAY), if !has_room => {}
            }
        }
    }

    /// What to wait for before the next step, if there can be one, and when to plan again.
    fn plan(&mut self, has_room: bool, may_post: bool) -> (Option<Want>, Option<Instant>) {
        let tally = self.desk.tally();
        let books = self.desk.books();
        let is_news = has_room == books.progress.outbox_full;
        self.stuck_at = is_news.then(|| self.stuck_at.unwrap_or_else(|| Instant::now() + STUCK_DELAY));

        let Some(Work { source, supply, .. }) = &mut self.work else { return (None, None) };
        let job_at = books.jobs(&tally).into_iter().flatten().map(|(at, _)| at).min();
        let has_work = job_at.is_some_and(|at| at <= Instant::now());
        // What a task cannot use now, its turn included, goes back for others. It can be fetched again.
        supply.take_if(|supply| {
            !has_room || supply.backlog.as_ref().is_none_or(|backlog| !books.takes_from(backlog.feed, &tally))
        });
        let want =
            (has_room && may_post).then(|| Want { wishes: books.wishes(&tally, has_work, self.began_at), has_work });
        source.keep_for(want.as_ref());
        (want, job_at.filter(|_| !has_work))
    }

    async fn attend(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Progress => Ok(()),
            Event::Sweep => self.desk.sweep().await,
            Event::Embargo(embargo, reply) => self.desk.embargo(embargo, reply).await,
            Event::Order(order, reply) => match order.kind {
                Some(order::Kind::Verdict(request)) => {
                    let fresh = self.desk.books().verdicts.fresh.answer(&request);
                    match fresh {
                        Some(answer) => self.desk.answer_with_fact(reply, answer),
                        None => self.desk.books().await_verdict(request, reply),
                    }
                    Ok(())
                }
                kind => self.desk.serve(reply, |books, draft| books.obey(draft, kind)).await,
            },
        }
    }

    /// For those whose answers no step has brought.
    async fn answer_waiters(&mut self) -> Result<()> {
        let tally = self.desk.tally();
        if self.desk.books().has_answers(&tally) {
            let answers = self.desk.post(|books, draft| books.take_answers(draft)).await?;
            answers.into_iter().for_each(|(reply, answer)| self.desk.answer_with_fact(reply, answer));
        }
        Ok(())
    }

    async fn do_chore(&mut self) -> Result<()> {
        self.desk.forgo_sequel().await?;
        let windows_ms = self.id_windows_ms.clone();
        let chore = move |books: &mut TaskBooks, draft: &mut Draft| match books.progress.shelves_stale[..] {
            _ if books.is_forking() => books.copy_state(draft),
            [] => books.prune_verdicts(draft, &windows_ms),
            _ => books.purge(draft),
        };
        self.desk.post(chore).await?;
        self.chore_at = Instant::now() + CHORE_DELAY;
        Ok(())
    }

    /// Notes what matters of the rest of the catalog.
    fn survey(&mut self, catalog: &Catalog, function: &FunctionRecord) {
        let mut inputs = catalog.functions.values().flat_map(|reader| &reader.inputs);
        self.is_read = inputs.any(|input| function.outputs.iter().any(|output| output.topic == input.topic));
        let windows =
            function.inputs.iter().map(|input| catalog.topics.get(&input.topic).map_or(0, |topic| topic.id_window_ms));
        self.id_windows_ms = windows.map(|window| window.max(DEADLINE_MS_MAX.into())).collect();
    }

    /// Ends the trail, and has the shadow follow it to there.
    async fn finish_shadow(&mut self, catalog: &Arc<Catalog>, promoted: FunctionRecord) -> Result<()> {
        self.desk.post(|books, draft| books.close_leg(draft, true)).await?;
        let (fork, deadline) =
            (self.desk.books().progress.fork.clone().unwrap_or_default(), Instant::now() + PROMOTION_TIME_MAX);
        self.shadow =
            Follower::start(self.task.clone(), self.desk.share_session(), catalog.clone(), promoted, fork.generation);
        let mut reached = self.shadow.reached();
        loop {
            self.answer_waiters().await?;
            tokio::select! {
                biased;
                event = self.desk.next() => self.attend(event?).await?,
                _ = reached.wait_for(|&leg| leg >= fork.trail_end).map(drop) => return self.shadow.stop().await,
                Some(ended) = self.shadow.ended() => return ended,
                () = sleep_until(deadline) => return self.shadow.stop().await,
            }
        }
    }

    /// Acts on the function as the catalog has it. The entry that says so is proposed only once the new module is ready.
    async fn adopt(&mut self, catalog: &Arc<Catalog>) -> Result<()> {
        let function = function_in(catalog, &self.task)?;
        self.work = None;
        self.desk.forgo_sequel().await?;
        self.shadow.stop().await?;
        let promoted = self.desk.books().promoted(&function).cloned();
        if let Some(promoted) = promoted {
            self.finish_shadow(catalog, promoted).await?;
        }
        let module =
            if function.paused.is_none() { Some(self.task.broker.modules.load(&function).await?) } else { None };
        let registry = Registry::new(&self.task.broker, catalog, &function).await?;
        let partitions = |topic| catalog.topics.get(&topic).map_or(&[][..], |topic| &topic.partitions);
        let (adopted, shape) = (function.clone(), Shape::of(&function, catalog));
        self.desk.post(|books, draft| books.adopt(draft, adopted, shape)).await?;
        self.survey(catalog, &function);
        if let Some(candidate) = function.shadow.as_deref() {
            let (task, session) = (self.task.clone(), self.desk.share_session());
            self.shadow = Follower::start(task, session, catalog.clone(), candidate.clone(), candidate.revision);
        }
        let Some(module) = module.filter(|_| !self.check_failure()) else { return Ok(()) };

        let mut groups = Vec::new();
        for (number, input) in function.inputs.iter().enumerate() {
            groups.push((Feed::Input(number), catalog.partition((input.topic, self.task.partition))?.group));
        }
        for (number, table) in function.tables.iter().enumerate() {
            groups.extend(
                partitions(table.topic)
                    .iter()
                    .enumerate()
                    .map(|(at, placement)| (Feed::Table(number, at), placement.group)),
            );
        }
        let deployment = Deployment { registry: Some(Arc::new(registry)), ..modules::deployment(&function, catalog) };
        let worker = Worker::new(module.guest(deployment));
        self.work = Some(Work { source: Source::new(self.task.clone(), groups), worker, supply: None });
        Ok(())
    }

    async fn step(&mut self) -> Result<()> {
        let mut work = self.work.take().expect("only work has input");
        let mut seat = work.supply.as_mut().and_then(|supply| supply.seat.take());
        let step = |books: &mut TaskBooks, draft: &mut Draft| {
            let backlog = &mut work.supply.as_mut().expect("a step has its turn").backlog;
            let known = backlog.as_ref().map(|backlog| (backlog.feed, backlog.end));
            let has_run = work.worker.step(books, draft, backlog)?;
            books.gauge_pace();
            let answers = books.take_answers(draft)?;
            // A task that is behind catches up sooner with fewer entries. One that is not commits its outputs at once.
            if has_run && answers.is_empty() && books.has_room_in(draft) {
                if books.is_behind(&draft.tally(), known) {
                    (draft.sequel, books.verdicts.fresh) = (Sequel::Certain, Default::default());
                } else if books.verdicts.fresh.is_empty() {
                    draft.sequel = Sequel::Possible;
                }
            }
            draft.may_linger = books.verdicts.fresh.tells_all();
            Ok((has_run, work, answers))
        };
        let (has_run, mut work, answers) = seated(&mut seat, self.desk.post(step)).await?;
        answers.into_iter().for_each(|(reply, answer)| self.desk.answer_with_fact(reply, answer));
        work.supply.iter_mut().for_each(|supply| supply.seat = seat.take());
        if !has_run {
            sleep(CROWDED_DELAY).await;
        }
        self.rest_at = Some(Instant::now() + REST_DELAY);
        self.work = (!self.check_failure()).then_some(work);
        Ok(())
    }

    /// Tasks that rest keep at most half of the caches' share between them.
    async fn rest(&mut self) -> Result<()> {
        self.rest_at = None;
        self.work.iter_mut().for_each(|work| work.worker.guest.rest());
        self.desk.forgo_sequel().await?;
        self.desk.books().verdicts.fresh = Default::default();
        self.desk.books().shed_beyond(0.5);
        Ok(())
    }

    async fn announce(&mut self) -> Result<()> {
        let announce = |books: &mut TaskBooks, draft: &mut Draft| {
            books.outputs.announce(draft, books.pledge());
            Ok(())
        };
        self.desk.post(announce).await
    }

    async fn note_outbox_full(&mut self) -> Result<()> {
        let is_full = !self.desk.has_outbox_room();
        self.desk.books().progress.outbox_full = is_full;
        self.desk.sweep().await
    }

    /// Whether the task has stopped itself, in which case it has the rest of the function paused.
    fn check_failure(&mut self) -> bool {
        let books = self.desk.books();
        let Some(why) = books.progress.failure.clone() else { return false };
        // The guest's message may quote a record, so it stays out of the broker's log.
        tracing::warn!(function = books.function.name, task = books.partition, "pausing: see `cauce group describe`");
        self.halting = JoinSet::new();
        self.halting.spawn(halt(
            self.task.broker.clone(),
            Halt { function: self.task.function, revision: books.progress.revision, why },
        ));
        true
    }
}

async fn halt(broker: Arc<Broker>, halt: Halt) {
    while broker.routine(Kind::Halt(halt.clone())).await.is_err() {
        sleep(HALT_RETRY_DELAY).await;
    }
}

fn function_in(catalog: &Catalog, task: &Task) -> Result<Arc<FunctionRecord>> {
    catalog.functions.get(&task.function).cloned().ok_or_else(|| Error::unavailable("the function has been deleted"))
}

/// Returns `None` at once if there is nothing to wait for. It is safe to interrupt.
async fn next_input(work: &mut Option<Work>, want: Option<Want>) -> Option<Result<()>> {
    let (Work { source, supply, .. }, want) = (work.as_mut()?, want?);
    if supply.is_none() {
        return Some(source.read(want).await.map(|read| *supply = Some(read)));
    }
    Some(Ok(()))
}
