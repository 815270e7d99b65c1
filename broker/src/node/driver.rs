//! Gives a node its inputs and carries out its I/O: one loop for Raft, one for the logs' disk and one for the database.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use cauce_replication::{APPEND_BYTES_MAX, CatchUp, GroupId, Notices, TICK};
use cauce_storage::{Disk, Op, Reader, Seek, Storage};
use futures_util::stream::FuturesUnordered;
use tokio::{
    runtime,
    sync::{mpsc, oneshot},
    time::{Instant, MissedTickBehavior, interval, timeout},
};

use super::{
    Io, Node, NodeHandle,
    handle::{Event, Inbox},
};
use crate::{ledger::due, platform::Platform, pools::blocking, reserve::Reserve, store::Checkpointer};

/// How long the disk must be quiet before the last round is sealed.
pub const SEAL_DELAY: Duration = Duration::from_millis(100);
/// How many inputs of each kind are taken in before the node's actions are carried out.
const BURST_MAX: usize = 256;
const FAILED: &str = "the broker stops, so that it acknowledges nothing that its disk may not have";

/// Each resolves when its loop ends. One that ends before the node is stopped has failed.
pub type Running = FuturesUnordered<oneshot::Receiver<Result<()>>>;

/// The three loops, wired together and not yet running.
pub struct Loops {
    pub raft: RaftLoop,
    pub disk: DiskLoop,
    pub checkpointer: Checkpointer,
    nudged: Receiver<()>,
}

impl Loops {
    pub fn new(node: Node, storage: Storage, reserve: Reserve, platform: &Arc<Platform>) -> (Self, NodeHandle) {
        let (handle, inbox) = NodeHandle::new(node.directory.clone());
        // The host asks for one write at a time.
        let ((writes, requests), (nudges, nudged)) = (mpsc::channel(1), sync_channel(1));
        // Less than that at which it is nudged, so that a round always helps.
        let kept_bytes_max = platform.tuning.budget.write_back / 3;
        let checkpointer = Checkpointer::new(node.database.clone(), node.directory.clone(), kept_bytes_max);
        let (events, pool, reader) = (handle.events.clone(), runtime::Handle::current(), storage.reader());
        let disk = DiskLoop { storage, reserve, requests, events: events.clone(), pool: pool.clone() };
        let (platform, notices, leavers) = (platform.clone(), Notices::default(), Vec::new());
        let raft = RaftLoop { node, inbox, platform, reader, writes, nudges, events, pool, notices, leavers };
        (Self { raft, disk, checkpointer, nudged }, handle)
    }

    /// The two that block get a thread each. Raft's shares the async workers, whence its inputs come and where its outputs go.
    pub fn start(self) -> Result<Running> {
        let Self { raft, disk, checkpointer, nudged } = self;
        let (files, (ending, ended)) = (raft.platform.disk.clone(), oneshot::channel());
        tokio::spawn(async { ending.send(raft.run().await) });
        let timers = || runtime::Builder::new_current_thread().enable_time().build();
        Ok(Running::from_iter([
            ended,
            spawn_thread("log-writer", move || timers()?.block_on(disk.run(files)))?,
            spawn_thread("checkpointer", move || checkpointer.run(nudged))?,
        ]))
    }
}

fn spawn_thread(
    name: &str,
    work: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<oneshot::Receiver<Result<()>>> {
    let (sender, receiver) = oneshot::channel();
    thread::Builder::new().name(name.into()).spawn(move || sender.send(work()))?;
    Ok(receiver)
}

pub struct RaftLoop {
    node: Node,
    pub inbox: Inbox,
    platform: Arc<Platform>,
    reader: Reader,
    writes: mpsc::Sender<Vec<(GroupId, Op)>>,
    nudges: SyncSender<()>,
    events: mpsc::Sender<Event>,
    /// For reads, which block.
    pool: runtime::Handle,
    notices: Notices,
    leavers: Vec<oneshot::Sender<()>>,
}

impl RaftLoop {
    pub async fn run(mut self) -> Result<()> {
        let (mut ticks, budget) = (interval(TICK), self.platform.tuning.budget);
        // A process that was paused must hear from its peers before it decides that they are silent.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut events, mut appends, mut proposals) = (Vec::new(), Vec::new(), Vec::new());
        loop {
            self.flush()?;
            let backlog = self.node.database.backlog();
            if backlog > budget.write_back / 2 || self.node.database.is_awaited() {
                let _already_nudged = self.nudges.try_send(());
            }
            let has_room = self.node.host.bytes_unwritten() < budget.unwritten && backlog < budget.write_back;
            tokio::select! {
                _ = ticks.tick() => self.node.tick(),
                Some(()) = due(self.notices.due_at().map(Instant::from_std)) => {}
                _ = self.inbox.events.recv_many(&mut events, BURST_MAX) => {}
                _ = self.inbox.appends.recv_many(&mut appends, BURST_MAX), if has_room => {}
                _ = self.inbox.proposals.recv_many(&mut proposals, BURST_MAX), if has_room => {}
            }
            for event in events.drain(..).chain(appends.drain(..)) {
                if matches!(event, Event::Stop) {
                    return Ok(());
                }
                self.handle(event)?;
            }
            for (group, proposal, reply) in proposals.drain(..) {
                self.node.propose(self.platform.clock.now(), group, proposal, reply);
            }
        }
    }

    fn handle(&mut self, event: Event) -> Result<()> {
        let host = &mut self.node.host;
        match event {
            Event::Messages { from, messages, condition } => self.node.receive(from, messages, condition),
            Event::Link { broker, open } => host.handle_link(broker, open),
            Event::Confirm { group, reply } => self.node.confirm(group, reply),
            Event::Written => host.handle_written(),
            Event::Read(read, entries) => host.handle_read(read, entries),
            Event::Visit(visit) => {
                self.flush()?;
                visit(&mut self.node);
            }
            Event::Leave(done) => {
                host.leave();
                self.leavers.push(done);
            }
            Event::Stop => unreachable!("the loop ends instead"),
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let mut outgoing = Vec::new();
        while let Some(io) = self.node.poll()? {
            match io {
                Io::Send { to, message } => outgoing.push((to, message)),
                // If the disk's loop has failed, it reports why.
                Io::Write(ops) => drop(self.writes.try_send(ops)),
                Io::Read(read) => self.read(read),
            }
        }
        self.platform.network.send(self.notices.sift(outgoing, Instant::now().into_std()), self.node.condition());
        if self.node.host.has_left() {
            self.leavers.clear();
        }
        Ok(())
    }

    fn read(&self, read: CatchUp) {
        let (reader, events, directory) = (self.reader.clone(), self.events.clone(), self.node.directory.clone());
        let (group, seek) = (read.group, Seek::Index(read.index));
        self.pool.spawn(async move {
            let entries = blocking(move || {
                let entries = reader.read(group, seek, read.index_end, APPEND_BYTES_MAX);
                entries.map_err(|error| directory.suspect(group, seek, &error))
            });
            let _stopped = events.send(Event::Read(read, entries.await.unwrap_or_default())).await;
        });
    }
}

/// Its calls block, so it has a thread to itself.
pub struct DiskLoop {
    storage: Storage,
    reserve: Reserve,
    pub requests: mpsc::Receiver<Vec<(GroupId, Op)>>,
    events: mpsc::Sender<Event>,
    pool: runtime::Handle,
}

impl DiskLoop {
    async fn run(mut self, files: Arc<dyn Disk>) -> Result<()> {
        loop {
            self.watch_space().await;
            let ops = match timeout(SEAL_DELAY, self.requests.recv()).await {
                Ok(Some(ops)) => ops,
                Ok(None) => return self.seal(),
                Err(_quiet) => {
                    self.seal()?;
                    continue;
                }
            };
            let garbage = self.write(ops).await?;
            if !garbage.is_empty() {
                let files = files.clone();
                self.pool.spawn_blocking(move || {
                    for error in garbage.iter().filter_map(|path| files.remove(path).err()) {
                        tracing::warn!(%error, "cannot delete a log's files; the next start tries again");
                    }
                });
            }
        }
    }

    /// Tells the node once the round is durable. Returns the files that can then be deleted.
    pub async fn write(&mut self, ops: Vec<(GroupId, Op)>) -> Result<Vec<PathBuf>> {
        self.storage.write(ops).context(FAILED)?;
        let _stopped = self.events.send(Event::Written).await;
        Ok(self.storage.take_garbage())
    }

    pub fn seal(&mut self) -> Result<()> {
        self.storage.seal().context(FAILED)
    }

    pub async fn watch_space(&mut self) {
        if let Some(fill) = self.reserve.news() {
            let _stopped = self.events.send(Event::Visit(Box::new(move |node| node.set_disk(fill)))).await;
        }
    }
}
