//! One task with no cluster around it: the code and the limits of production, over memory and a clock that the caller moves.
//! Every call blocks.

use std::{
    ops::Range,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use cauce_proto::{
    Error, Reason, Result,
    internal::{Binding, Fetched, FunctionRecord, Input, Origin, Placement, Stamp, browse_request::What},
    v1::{DeadLetter, DeployFunctionRequest, FetchResponse, RetryPolicy, StateItem},
};
use cauce_record::{Batch, BatchBuilder, Compression, Record};
use cauce_runtime::{Clock, Compiler, Deployment, Registry, Runtime};
use tokio::time::Instant;

use super::{
    backlog::{Backlog, Feed},
    books::{Shape, TaskBooks},
    browse::{browse, range_of_prefix},
    worker::Worker,
};
use crate::{
    Config,
    budget::{Allowance, Budget},
    catalog::Catalog,
    controller::{bindings, deployment},
    guest::{Compiler as _, Guest},
    ledger::{Draft, Keys, Ledger, Reader},
    modules::{self, Module},
    pki, records,
    store::View,
};

/// The ids of its topics, to which an input's or table's number is added.
const INPUTS: u64 = 1 << 32;
const OUTPUTS: u64 = 2 << 32;
const TABLES: u64 = 3 << 32;
const DEAD_LETTERS: u64 = 4 << 32;

/// A module that has compiled and started, with its settings and options.
pub struct Candidate {
    function: FunctionRecord,
    module: Module,
    registry: Option<Arc<dyn Registry>>,
}

pub struct Trial<F> {
    books: TaskBooks,
    worker: Worker,
    ledger: Ledger,
    view: View,
    clock: Arc<AtomicI64>,
    /// The serial of the next chunk of logs.
    logs_from: u64,
    report: F,
}

/// Something that the function has done.
pub enum Happening<'a> {
    /// With the name of its output.
    Output(&'a str, u64, Record),
    Log(&'a str),
    /// So many lines were over the limit on logs.
    LogsDropped(u64),
}

impl crate::clock::Clock for AtomicI64 {
    fn now(&self) -> i64 {
        self.load(Ordering::Relaxed)
    }
}

impl Candidate {
    /// Each request upgrades the one before, and the last has the module. The code's names for its inputs, tables and outputs take the
    /// place of their topics. No backoff is waited for. Compiled code is kept in `cache`.
    pub fn new(
        requests: Vec<DeployFunctionRequest>,
        [inputs, tables, outputs]: [Vec<String>; 3],
        cache: PathBuf,
        registry: Option<Arc<dyn Registry>>,
    ) -> Result<Self> {
        let (memory, request) = (budget().guests, requests.last().ok_or(Error::invalid("there is no module"))?);
        let bind = |names: &[String], first| {
            Vec::from_iter((first..).zip(names).map(|(topic, name)| Binding {
                topic,
                name: name.clone(),
                alias: name.clone(),
            }))
        };
        let input = |Binding { topic, name, alias }| Input { topic, name, alias, ..Input::default() };
        let mut function = FunctionRecord {
            name: request.name.clone(),
            version: 1,
            revision: 1,
            inputs: bind(&inputs, INPUTS).into_iter().map(input).collect(),
            outputs: bind(&outputs, OUTPUTS),
            tables: bind(&tables, TABLES),
            tasks: vec![Placement::default()],
            dead_letter_topic: DEAD_LETTERS,
            ..deployment::defaults(memory)
        };
        bindings::check_names(&function)?;
        requests.iter().try_for_each(|request| deployment::configure(&mut function, request, memory))?;
        function.lineage = false;
        function.retries =
            function.retries.map(|retries| RetryPolicy { backoff_ms_min: Some(0), backoff_ms_max: Some(0), ..retries });

        let compiler = Compiler::new(Runtime::new(memory), cache);
        let module = compiler
            .program(&hex::encode(pki::sha256(&request.module)), &request.module, &|_| false)
            .map_err(Error::invalid)?;
        let candidate = Self { function, module, registry };
        deployment::check_start(&*candidate.guest()).map(|_| candidate)
    }

    fn guest(&self) -> Box<dyn Guest> {
        self.module.guest(Deployment {
            registry: self.registry.clone(),
            ..modules::deployment(&self.function, &Catalog::default())
        })
    }
}

impl<F: FnMut(Happening) -> anyhow::Result<()>> Trial<F> {
    pub fn new(candidate: &Candidate, partition: u32, now: i64, report: F) -> Result<Self> {
        let (mut function, guest, caches) = (candidate.function.clone(), candidate.guest(), budget().caches);
        function.inputs.iter_mut().for_each(|input| input.offsets_start = vec![0; partition as usize + 1]);
        let (function, clock, mut ledger) = (Arc::new(function), Arc::new(AtomicI64::new(now)), Ledger::at(Keys(None)));
        let (stored, allowance) = (Draft::new(&mut ledger, View::default()), Allowance::new(Arc::default(), caches));
        let (books, _) = TaskBooks::load(&stored, function.clone(), partition, clock.clone(), allowance)?;
        let mut trial =
            Self { books, worker: Worker::new(guest), ledger, view: View::default(), clock, logs_from: 0, report };
        let single = |bindings: &[Binding]| bindings.iter().map(|bound| (bound.topic, 1)).collect();
        let shape = Shape { outputs: single(&function.outputs), tables: single(&function.tables) };
        trial.post(|books, _, draft| books.adopt(draft, function, shape)).map_err(Error::internal)?;
        trial.books.progress.tables.iter_mut().for_each(|table| table.partitions[0].is_loaded = true);
        Ok(trial)
    }

    /// Changes the table of this number.
    pub fn load(&mut self, table: usize, records: &[Record]) -> anyhow::Result<()> {
        self.read(Feed::Table(table, 0), self.books.progress.tables[table].partitions[0].offset, records)
    }

    /// Appends to the input of this number, and handles all that can be.
    pub fn feed(&mut self, input: usize, records: &[Record]) -> anyhow::Result<()> {
        self.read(Feed::Input(input), self.books.progress.inputs[input].offset, records)
    }

    /// Likewise for batches as a partition has them, each with its watermark. Records before `offsets` are left out.
    pub fn feed_stored(
        &mut self,
        input: usize,
        offsets: Range<u64>,
        batches: &[(Bytes, Option<i64>)],
    ) -> anyhow::Result<()> {
        self.read_stored(Feed::Input(input), offsets, batches)
    }

    /// Has an input go idle.
    pub fn end(&mut self, input: usize) -> anyhow::Result<()> {
        let TaskBooks { timeline, progress, .. } = &mut self.books;
        timeline.rest(progress, input);
        timeline.stand_still();
        self.run(None)
    }

    /// Moves event time on to here, once every input has ended.
    pub fn reach(&mut self, time: i64) -> anyhow::Result<()> {
        self.books.progress.horizon = self.books.progress.horizon.max(time);
        self.run(None)
    }

    /// Lets time pass, on the wall clock and in event time alike, once every input has ended.
    pub fn advance(&mut self, duration: Duration) -> anyhow::Result<()> {
        let mut left = duration.as_millis().min(i64::MAX as u128) as i64;
        while left > 0 {
            let (now, TaskBooks { progress, timers, .. }) = (self.clock.load(Ordering::Relaxed), &mut self.books);
            let has_time = progress.horizon != cauce_runtime::NO_WATERMARK;
            let event =
                timers.earliest(Clock::Event).filter(|_| has_time).map(|due| due.saturating_sub(progress.horizon));
            let wall = timers.earliest(Clock::Wall).map(|due| due.saturating_sub(now));
            let wait = event.into_iter().chain(wall).min().unwrap_or(left).clamp(1, left);
            progress.horizon = progress.horizon.saturating_add(if has_time { wait } else { 0 });
            self.clock.store(now.saturating_add(wait), Ordering::Relaxed);
            left -= wait;
            self.run(None)?;
        }
        Ok(())
    }

    pub fn watermark(&self) -> i64 {
        self.books.progress.watermark
    }

    pub fn watermark_of(&self, input: usize) -> i64 {
        self.books.progress.inputs[input].watermark
    }

    pub fn lateness_ms(&self) -> u64 {
        self.books.function.lateness_ms
    }

    pub fn late(&self) -> u64 {
        self.books.progress.inputs.iter().map(|input| input.late).sum()
    }

    pub fn timers(&self) -> u64 {
        self.books.progress.timers
    }

    pub fn state(&self) -> Result<Vec<StateItem>> {
        let (mut items, mut range) = (Vec::new(), range_of_prefix(&[]));
        loop {
            let page = browse(&self.reader(), What::State(range.clone()))?;
            items.extend(page.items);
            let Some(next) = page.next else { return Ok(items) };
            range.start = next;
        }
    }

    pub fn dead_letters(&mut self) -> Result<Vec<DeadLetter>> {
        let (mut letters, mut next) = (Vec::new(), Some(Origin::default()));
        while let Some(from) = next {
            let page = Draft::new(&mut self.ledger, self.view.clone()).list(from, &Default::default(), false)?;
            letters.extend(page.letters.into_iter().filter_map(|listed| listed.letter));
            next = page.next;
        }
        Ok(letters)
    }

    fn read(&mut self, feed: Feed, offset: u64, records: &[Record]) -> anyhow::Result<()> {
        let (mut batch, now) = (BatchBuilder::default(), self.clock.load(Ordering::Relaxed));
        records
            .iter()
            .for_each(|record| batch.push(&Record { timestamp: record.timestamp.or(Some(now)), ..record.clone() }));
        let mut bytes = BytesMut::from(&batch.finish(Compression::None).bytes()[..]);
        Batch::place(&mut bytes, offset, 0);
        self.read_stored(feed, offset..offset + records.len() as u64, &[(bytes.freeze(), None)])
    }

    fn read_stored(&mut self, feed: Feed, offsets: Range<u64>, batches: &[(Bytes, Option<i64>)]) -> anyhow::Result<()> {
        let Range { start: offset, end } = offsets;
        let (batches, stamps) =
            batches.iter().map(|(batch, it)| (batch.clone(), Stamp { watermark: *it, ..Stamp::default() })).unzip();
        let response = Some(FetchResponse { batches, offset, next_offset: end, end, ..FetchResponse::default() });
        self.run(Some(Backlog::new(feed, offset, false, Fetched { response, stamps, ..Fetched::default() })))
    }

    /// Steps until there is nothing to do at this time.
    fn run(&mut self, mut backlog: Option<Backlog>) -> anyhow::Result<()> {
        loop {
            let tally = self.post(|books, _, draft| books.settle(draft).map(|()| draft.tally()))?;
            let has_job = self.books.jobs(&tally).into_iter().flatten().any(|(at, _)| at <= Instant::now());
            // Retries come first, or the order of the outputs would depend on how much each step takes.
            let mut usable =
                backlog.take_if(|backlog| self.books.held.count() == 0 && self.books.takes_from(backlog.feed, &tally));
            if !has_job && usable.is_none() {
                let why = crate::ledger::obstacle(&tally, false)
                    .unwrap_or("one input is too far ahead of another: raise --max-sorted");
                return backlog.map_or(Ok(()), |_| Err(Error::new(Reason::Paused, why).into()));
            }
            self.post(|books, worker, draft| worker.step(books, draft, &mut usable))?;
            backlog = backlog.or(usable);
            if let Some(why) = &self.books.progress.failure {
                return Err(Error::new(Reason::Paused, format_args!("the function would be paused: {why}")).into());
            }
        }
    }

    fn post<T>(
        &mut self,
        work: impl FnOnce(&mut TaskBooks, &mut Worker, &mut Draft) -> Result<T>,
    ) -> anyhow::Result<T> {
        let mut draft = Draft::new(&mut self.ledger, self.view.clone());
        let done = work(&mut self.books, &mut self.worker, &mut draft)?;
        let (patch, parcels) = draft.close(&mut self.books);
        self.view.absorb(patch);
        self.ledger.mark_all_delivered();

        if self.logs_from < self.books.progress.log_end {
            for chunk in browse(&self.reader(), What::Logs(self.logs_from))?.logs.into_values() {
                chunk.lines.iter().try_for_each(|line| (self.report)(Happening::Log(line)))?;
                (chunk.dropped > 0).then(|| (self.report)(Happening::LogsDropped(chunk.dropped))).transpose()?;
            }
            self.logs_from = self.books.progress.log_end;
        }
        for (_, parcel) in parcels.into_iter().filter(|(_, parcel)| parcel.topic != DEAD_LETTERS) {
            let output = &self.books.function.outputs[(parcel.topic - OUTPUTS) as usize].alias;
            for (offset, record) in (parcel.sequence..).zip(records::of_batch(parcel.batch)?) {
                (self.report)(Happening::Output(output, offset, record?.1))?;
            }
        }
        Ok(done)
    }

    fn reader(&self) -> Reader {
        Reader::new(Keys(None), self.view.clone())
    }
}

fn budget() -> Budget {
    Budget::new(Config::memory_default().as_u64())
}
