//! Runs a node for real: one thread for Raft, one for the logs' disk and one for RocksDB.

use std::{
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use cauce_replication::{APPEND_BYTES_MAX, CatchUp, GroupId, TICK};
use cauce_storage::{Disk, Op, OsDisk, Reader, Seek, Storage};
use futures_util::stream::FuturesUnordered;
use tokio::{
    runtime,
    sync::{mpsc, oneshot},
    time::{MissedTickBehavior, interval},
};

use super::{
    Io, Node, NodeHandle,
    handle::{Event, Inbox},
};
use crate::{budget::Budget, clock::Clock, peer::Links, store::Checkpointer};

/// How long the disk must be quiet before the last round is sealed.
const SEAL_DELAY: Duration = Duration::from_millis(100);
/// How many inputs of each kind are taken in before the node's actions are carried out.
const BURST_MAX: usize = 256;

/// Each resolves when its thread ends. One that ends before the node is stopped has failed.
pub type Threads = FuturesUnordered<oneshot::Receiver<Result<()>>>;

pub fn start(
    node: Node,
    storage: Storage,
    handle: &NodeHandle,
    inbox: Inbox,
    links: Arc<Links>,
    clock: Arc<dyn Clock>,
    budget: Budget,
) -> Result<Threads> {
    // The host asks for one write at a time.
    let (writes, write_requests) = sync_channel(1);
    let (nudges, nudged) = sync_channel(1);
    let checkpointer =
        Checkpointer { database: node.database.clone(), directory: node.directory.clone(), nudges: nudged };
    let (events, pool) = (handle.events.clone(), runtime::Handle::current());
    let disk = DiskLoop { requests: write_requests, events: events.clone(), pool: pool.clone() };
    let raft = RaftLoop {
        node,
        links,
        clock,
        budget,
        reader: storage.reader(),
        writes,
        nudges,
        events,
        pool,
        leavers: Vec::new(),
    };
    let timers = runtime::Builder::new_current_thread().enable_time().build()?;
    Ok(Threads::from_iter([
        spawn("raft", move || timers.block_on(raft.run(inbox)))?,
        spawn("log-writer", move || disk.run(storage))?,
        spawn("checkpointer", move || checkpointer.run())?,
    ]))
}

fn spawn(name: &str, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<oneshot::Receiver<Result<()>>> {
    let (sender, receiver) = oneshot::channel();
    thread::Builder::new().name(name.into()).spawn(move || sender.send(work()))?;
    Ok(receiver)
}

struct RaftLoop {
    node: Node,
    links: Arc<Links>,
    clock: Arc<dyn Clock>,
    budget: Budget,
    reader: Reader,
    writes: SyncSender<Vec<(GroupId, Op)>>,
    nudges: SyncSender<()>,
    events: mpsc::Sender<Event>,
    /// For reads, which block.
    pool: runtime::Handle,
    leavers: Vec<oneshot::Sender<()>>,
}

impl RaftLoop {
    async fn run(mut self, mut inbox: Inbox) -> Result<()> {
        let mut ticks = interval(TICK);
        // A process that was paused must hear from its peers before it decides that they are silent.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut events, mut appends, mut proposals) = (Vec::new(), Vec::new(), Vec::new());
        loop {
            self.flush()?;
            let backlog = self.node.database.backlog();
            if backlog > self.budget.write_back / 2 {
                let _already_nudged = self.nudges.try_send(());
            }
            let has_room = self.node.host.bytes_unwritten() < self.budget.unwritten && backlog < self.budget.write_back;
            tokio::select! {
                _ = ticks.tick() => self.node.tick(),
                _ = inbox.events.recv_many(&mut events, BURST_MAX) => {}
                _ = inbox.appends.recv_many(&mut appends, BURST_MAX), if has_room => {}
                _ = inbox.proposals.recv_many(&mut proposals, BURST_MAX), if has_room => {}
            }
            for event in events.drain(..).chain(appends.drain(..)) {
                if matches!(event, Event::Stop) {
                    return Ok(());
                }
                self.handle(event);
            }
            for (group, proposal, reply) in proposals.drain(..) {
                self.node.propose(self.clock.now(), group, proposal, reply);
            }
        }
    }

    fn handle(&mut self, event: Event) {
        let host = &mut self.node.host;
        match event {
            Event::Messages { from, messages, leaving } => {
                host.handle_leaving(from, leaving);
                for message in messages {
                    let group = message.group;
                    if let Err(error) = host.handle_message(from, message) {
                        tracing::warn!(from, group, %error, "dropped a Raft message");
                    }
                }
            }
            Event::Link { broker, open } => host.handle_link(broker, open),
            Event::Confirm { group, reply } => self.node.confirm(group, reply),
            Event::Written => host.handle_written(),
            Event::Read(read, entries) => host.handle_read(read, entries),
            Event::Leave(done) => {
                self.links.announce_leaving();
                host.leave();
                self.leavers.push(done);
            }
            Event::Stop => unreachable!("the loop ends instead"),
        }
    }

    fn flush(&mut self) -> Result<()> {
        let mut outgoing = Vec::new();
        while let Some(io) = self.node.poll()? {
            match io {
                Io::Send { to, message } => outgoing.push((to, message)),
                // If the disk's thread has failed, it reports why.
                Io::Write(ops) => drop(self.writes.try_send(ops)),
                Io::Read(read) => self.read(read),
            }
        }
        self.links.send(outgoing);
        if self.node.host.has_left() {
            self.leavers.clear();
        }
        Ok(())
    }

    fn read(&self, read: CatchUp) {
        let (reader, events) = (self.reader.clone(), self.events.clone());
        self.pool.spawn_blocking(move || {
            let entries = reader.read(read.group, Seek::Index(read.index), read.index_end, APPEND_BYTES_MAX);
            let entries = entries.inspect_err(|error| tracing::error!(%error, "cannot read for a follower"));
            let _stopped = events.blocking_send(Event::Read(read, entries.unwrap_or_default()));
        });
    }
}

struct DiskLoop {
    requests: Receiver<Vec<(GroupId, Op)>>,
    events: mpsc::Sender<Event>,
    pool: runtime::Handle,
}

impl DiskLoop {
    fn run(self, mut storage: Storage) -> Result<()> {
        const FAILED: &str = "the broker stops, so that it acknowledges nothing that its disk may not have";
        loop {
            match self.requests.recv_timeout(SEAL_DELAY) {
                Ok(ops) => storage.write(ops).context(FAILED)?,
                Err(RecvTimeoutError::Disconnected) => return storage.seal().context(FAILED),
                Err(RecvTimeoutError::Timeout) => {
                    storage.seal().context(FAILED)?;
                    continue;
                }
            }
            let _stopped = self.events.blocking_send(Event::Written);
            let garbage = storage.take_garbage();
            if !garbage.is_empty() {
                self.pool.spawn_blocking(move || {
                    for error in garbage.iter().filter_map(|dir| OsDisk.remove(dir).err()) {
                        tracing::warn!(%error, "cannot delete a log's folder; the next start tries again");
                    }
                });
            }
        }
    }
}
