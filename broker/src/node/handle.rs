//! How the rest of the broker talks to its node.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use cauce_proto::{Error, Reason, Result, internal::Condition};
use cauce_replication::{BrokerId, CatchUp, GroupId, Message};
use cauce_storage::Entry;
use futures_util::FutureExt;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::{Directory, Draft, Node, Proposal};

/// Events are handled as they come.
const EVENTS_MAX: usize = 1024;
/// Proposals and appends are held back while the disk or RocksDB is behind.
const PROPOSALS_MAX: usize = 1024;
const APPEND_FRAMES_MAX: usize = 8;

/// How long a replica gets to catch up with its leader before a reader is sent to another.
const CONFIRM_TIME_MAX: Duration = Duration::from_secs(4);

pub(super) enum Event {
    Messages {
        from: BrokerId,
        messages: Vec<Message>,
        condition: Condition,
    },
    Link {
        broker: BrokerId,
        open: bool,
    },
    Confirm {
        group: GroupId,
        reply: Reply,
    },
    Written,
    Read(CatchUp, Vec<Entry>),
    /// Runs once the node has been polled dry. It must not block.
    Visit(Box<dyn FnOnce(&mut Node) + Send>),
    /// Answered once all leaderships have been handed over.
    Leave(oneshot::Sender<()>),
    Stop,
}

pub struct Inbox {
    pub(super) events: mpsc::Receiver<Event>,
    pub proposals: mpsc::Receiver<(GroupId, Proposal, Reply)>,
    pub(super) appends: mpsc::Receiver<Event>,
}

#[derive(Clone)]
pub struct NodeHandle {
    directory: Arc<Directory>,
    pub(super) events: mpsc::Sender<Event>,
    proposals: mpsc::Sender<(GroupId, Proposal, Reply)>,
    appends: mpsc::Sender<Event>,
}

impl NodeHandle {
    pub fn new(directory: Arc<Directory>) -> (Self, Inbox) {
        let (events, proposals, appends) =
            (mpsc::channel(EVENTS_MAX), mpsc::channel(PROPOSALS_MAX), mpsc::channel(APPEND_FRAMES_MAX));
        let handle = Self { directory, events: events.0, proposals: proposals.0, appends: appends.0 };
        (handle, Inbox { events: events.1, proposals: proposals.1, appends: appends.1 })
    }

    pub fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }

    /// Returns once the batch is queued, so that batches keep the order of these calls. `held` lasts until it is decided.
    pub async fn append(&self, group: GroupId, draft: Draft, held: impl Send + 'static) -> Pending {
        self.propose(group, Proposal::Batch(draft), Some(Box::new(held))).await
    }

    /// Likewise for an entry of a Store.
    pub async fn write(&self, group: GroupId, term: u64, kind: u8, payload: Bytes) -> Pending {
        self.propose(group, Proposal::Write { term, kind, payload }, None).await
    }

    /// Likewise for an entry that is all in its tags.
    pub async fn order(&self, group: GroupId, kind: u8, tags: Bytes) -> Pending {
        self.propose(group, Proposal::Order { kind, tags }, None).await
    }

    /// Runs `visit`, which must not block, on the Raft loop.
    pub async fn visit<T: Send + 'static>(&self, visit: impl FnOnce(&mut Node) -> T + Send + 'static) -> Result<T> {
        let (sender, answer) = oneshot::channel();
        self.tell(Event::Visit(Box::new(move |node| drop(sender.send(visit(node)))))).await;
        answer.await.map_err(|_| Error::unavailable("the broker is stopping"))
    }

    /// Returns once the local replica has applied all that was committed before the call.
    pub async fn confirm(&self, group: GroupId) -> Result<()> {
        let (reply, pending) = Reply::new(None);
        self.tell(Event::Confirm { group, reply }).await;
        timeout(CONFIRM_TIME_MAX, pending).await.ok().and_then(Result::ok).map(drop).ok_or(Error::not_leader(None))
    }

    pub async fn deliver(&self, from: BrokerId, messages: Vec<Message>, condition: Condition) {
        let lane = if messages.iter().any(Message::is_append) { &self.appends } else { &self.events };
        let _stopped = lane.send(Event::Messages { from, messages, condition }).await;
    }

    pub async fn report_link(&self, broker: BrokerId, open: bool) {
        self.tell(Event::Link { broker, open }).await;
    }

    /// Returns once this broker leads nothing that another could.
    pub async fn leave(&self) {
        let (done, left) = oneshot::channel();
        self.tell(Event::Leave(done)).await;
        let _stopped = left.await;
    }

    pub async fn stop(&self) {
        self.tell(Event::Stop).await;
    }

    async fn tell(&self, event: Event) {
        let _stopped = self.events.send(event).await;
    }

    async fn propose(&self, group: GroupId, proposal: Proposal, held: Option<Box<dyn Send>>) -> Pending {
        let (reply, pending) = Reply::new(held);
        if let Err(mpsc::error::SendError((.., reply))) = self.proposals.send((group, proposal, reply)).await {
            reply.send(Err(Error::unavailable("the broker is stopping")));
        }
        pending
    }
}

/// The node's end of a request.
pub struct Reply {
    sender: oneshot::Sender<Result<u64>>,
    _held: Option<Box<dyn Send>>,
}

/// The caller's end.
pub struct Pending(oneshot::Receiver<Result<u64>>);

impl Reply {
    pub fn new(held: Option<Box<dyn Send>>) -> (Self, Pending) {
        let (sender, receiver) = oneshot::channel();
        (Self { sender, _held: held }, Pending(receiver))
    }

    pub fn send(self, answer: Result<u64>) {
        let _abandoned = self.sender.send(answer);
    }

    pub fn is_abandoned(&self) -> bool {
        self.sender.is_closed()
    }
}

impl Future for Pending {
    type Output = Result<u64>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let dropped =
            |_| Err(Error::new(Reason::OutcomeUnknown, "the replica was stopped or deleted before it could commit"));
        self.0.poll_unpin(cx).map(|answer| answer.unwrap_or_else(dropped))
    }
}
