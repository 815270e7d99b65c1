//! Carries Raft messages to each peer, and notices when one is gone.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use cauce_proto::internal::Frame;
use cauce_replication::{APPEND_BYTES_MAX, BrokerId, Message};
use futures_util::stream;
use parking_lot::Mutex;
use prost::Message as _;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::{Streaming, transport::Endpoint};

use super::{SILENCE_MAX, client};
use crate::node::NodeHandle;

const RECONNECT_DELAY: Duration = Duration::from_millis(50);
const QUEUED_BUNDLES_MAX: usize = 16_384;
/// What the lane for heartbeats, votes and acknowledgements may hold.
const CONTROL_BYTES_MAX: usize = 4 << 20;

/// Messages that a lane has no room or no connection for are dropped. Raft notices, and catches the peer up from disk.
pub struct Links {
    id: BrokerId,
    /// By peer, and whether the lane is for appends.
    lanes: BTreeMap<(BrokerId, bool), Lane>,
    leaving: AtomicBool,
}

struct Lane {
    endpoint: Endpoint,
    bytes_max: usize,
    room: Arc<Semaphore>,
    /// Present while the lane is connected.
    queue: Mutex<Option<mpsc::Sender<Bundle>>>,
}

/// Messages that leave in one frame. That is what merges the heartbeats of all groups.
struct Bundle {
    messages: Vec<Message>,
    _room: OwnedSemaphorePermit,
}

impl Links {
    pub fn new(id: BrokerId, endpoints: &BTreeMap<BrokerId, Endpoint>, append_bytes_max: usize) -> Self {
        let mut lanes = BTreeMap::new();
        for (&peer, endpoint) in endpoints {
            for (appends, bytes_max) in [(false, CONTROL_BYTES_MAX), (true, append_bytes_max / endpoints.len())] {
                let (endpoint, room) = (endpoint.clone(), Semaphore::new(bytes_max).into());
                lanes.insert((peer, appends), Lane { endpoint, bytes_max, room, queue: Mutex::default() });
            }
        }
        Self { id, lanes, leaving: false.into() }
    }

    /// Keeps every lane connected for as long as `tasks` lives.
    pub fn connect(self: &Arc<Self>, node: &NodeHandle, tasks: &mut JoinSet<()>) {
        for &(peer, appends) in self.lanes.keys() {
            tasks.spawn(self.clone().maintain(peer, appends, node.clone()));
        }
    }

    /// Never waits.
    pub fn send(&self, messages: Vec<(BrokerId, Message)>) {
        let mut bundles = BTreeMap::<_, (Vec<Message>, usize)>::new();
        for (to, message) in messages {
            let lane = (to, message.is_append());
            let (bundle, bytes) = bundles.entry(lane).or_default();
            *bytes += size_of::<Message>() + message.encoded_len();
            bundle.push(message);
            if *bytes >= APPEND_BYTES_MAX {
                self.enqueue(lane, std::mem::take(bundle), std::mem::take(bytes));
            }
        }
        bundles.into_iter().for_each(|(lane, (bundle, bytes))| self.enqueue(lane, bundle, bytes));
    }

    pub fn is_open(&self, peer: BrokerId) -> bool {
        self.lanes.get(&(peer, false)).is_some_and(|lane| lane.queue.lock().is_some())
    }

    pub fn announce_leaving(&self) {
        self.leaving.store(true, Ordering::Relaxed);
    }

    fn enqueue(&self, lane: (BrokerId, bool), messages: Vec<Message>, bytes: usize) {
        let Some(lane) = self.lanes.get(&lane).filter(|_| !messages.is_empty()) else { return };
        let room = lane.room.clone().try_acquire_many_owned(bytes.min(lane.bytes_max) as u32);
        if let (Ok(room), Some(queue)) = (room, &*lane.queue.lock()) {
            let _dropped = queue.try_send(Bundle { messages, _room: room });
        }
    }

    /// A lane that breaks is opened again at once. Only if that fails is the peer reported down.
    async fn maintain(self: Arc<Self>, peer: BrokerId, appends: bool, node: NodeHandle) {
        let lane = &self.lanes[&(peer, appends)];
        let mut was_open = None;
        loop {
            let opened =
                timeout(SILENCE_MAX, self.clone().open(&lane.endpoint)).await.unwrap_or_else(|late| Err(late.into()));
            let open = opened.is_ok();
            *lane.queue.lock() = opened.as_ref().ok().map(|(queue, _)| queue.clone());
            if !appends && was_open.replace(open) != Some(open) {
                match &opened {
                    Ok(_) => tracing::info!(peer, "connected to a broker"),
                    Err(error) => tracing::warn!(peer, error = %error.root_cause(), "cannot reach a broker"),
                }
                node.report_link(peer, open).await;
            }
            let pause = sleep(RECONNECT_DELAY);
            if let Ok((_, mut silence)) = opened {
                let _ended = silence.message().await;
                *lane.queue.lock() = None;
            }
            pause.await;
        }
    }

    async fn open(
        self: Arc<Self>,
        endpoint: &Endpoint,
    ) -> anyhow::Result<(mpsc::Sender<Bundle>, Streaming<cauce_proto::internal::Nothing>)> {
        let (queue, bundles) = mpsc::channel(QUEUED_BUNDLES_MAX);
        let frames = stream::unfold((self, bundles), |(links, mut bundles)| async move {
            let frame = links.next_frame(&mut bundles).await?;
            Some((frame, (links, bundles)))
        });
        Ok((queue, client(endpoint.connect().await?).replicate(frames).await?.into_inner()))
    }

    async fn next_frame(&self, bundles: &mut mpsc::Receiver<Bundle>) -> Option<Frame> {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        let mut next = Some(bundles.recv().await?);
        while let Some(bundle) = next {
            for encoded in bundle.messages.iter().map(Message::encode_to_vec) {
                bytes += encoded.len();
                messages.push(encoded.into());
            }
            next = if bytes < APPEND_BYTES_MAX { bundles.try_recv().ok() } else { None };
        }
        Some(Frame { from: self.id, messages, leaving: self.leaving.load(Ordering::Relaxed) })
    }
}
