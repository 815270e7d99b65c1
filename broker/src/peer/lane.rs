//! One connection that carries Raft messages to a peer, and notices when that peer is gone.

use std::{sync::Arc, time::Duration};

use cauce_proto::internal::{Condition, Frame};
use cauce_replication::{APPEND_BYTES_MAX, BrokerId, Message};
use futures_util::{FutureExt, future::BoxFuture, stream};
use parking_lot::Mutex;
use prost::Message as _;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{sleep, timeout},
};

use super::{
    dialer::{Dialer, SILENCE_MAX},
    mesh::client,
    wire,
};
use crate::node::NodeHandle;

const RECONNECT_DELAY: Duration = Duration::from_millis(50);
const QUEUED_BUNDLES_MAX: usize = 16_384;

/// Messages that it has no room or no connection for are dropped. Raft notices, and catches the peer up from disk.
pub struct Lane {
    from: BrokerId,
    dialer: Arc<Dialer>,
    bytes_max: usize,
    room: Arc<Semaphore>,
    /// Present while the lane is connected.
    queue: Mutex<Option<mpsc::Sender<Bundle>>>,
}

/// Messages that leave in one frame. That is what merges the heartbeats of all groups.
struct Bundle {
    messages: Vec<Message>,
    condition: Condition,
    _room: OwnedSemaphorePermit,
}

impl Lane {
    pub fn new(from: BrokerId, dialer: Arc<Dialer>, bytes_max: usize) -> Self {
        Self { from, dialer, bytes_max, room: Semaphore::new(bytes_max).into(), queue: Mutex::default() }
    }

    pub fn is_open(&self) -> bool {
        self.queue.lock().is_some()
    }

    pub fn enqueue(&self, messages: Vec<Message>, bytes: usize, condition: Condition) {
        let room = self.room.clone().try_acquire_many_owned(bytes.min(self.bytes_max) as u32);
        if let (Ok(room), Some(queue)) = (room, &*self.queue.lock()) {
            let _dropped = queue.try_send(Bundle { messages, condition, _room: room });
        }
    }

    /// A lane that breaks is opened again at once. Only if that fails is the peer reported down, to `node` if given.
    pub async fn maintain(self: Arc<Self>, peer: BrokerId, node: Option<NodeHandle>) {
        let mut was_open = None;
        loop {
            let opened = timeout(SILENCE_MAX, self.open()).await.unwrap_or_else(|late| Err(late.into()));
            let open = opened.is_ok();
            *self.queue.lock() = opened.as_ref().ok().map(|(queue, _)| queue.clone());
            if let Some(node) = node.as_ref().filter(|_| was_open.replace(open) != Some(open)) {
                match &opened {
                    Ok(_) => tracing::info!(peer, "connected to a broker"),
                    Err(error) => tracing::warn!(peer, error = %error.root_cause(), "cannot reach a broker"),
                }
                node.report_link(peer, open).await;
            }
            let pause = sleep(RECONNECT_DELAY);
            if let Ok((_, carrying)) = opened {
                carrying.await;
                *self.queue.lock() = None;
            }
            pause.await;
        }
    }

    /// Also returns what carries the queue's frames, until the connection breaks.
    async fn open(&self) -> anyhow::Result<(mpsc::Sender<Bundle>, BoxFuture<'static, ()>)> {
        let ((queue, bundles), from) = (mpsc::channel(QUEUED_BUNDLES_MAX), self.from);
        let frames = stream::unfold(bundles, move |mut bundles| async move {
            Some((next_frame(from, &mut bundles).await?, bundles))
        });
        let line = self.dialer.line()?;
        if let Some(mut connection) = line.open_wire().await? {
            wire::await_pulse(&mut connection).await?;
            return Ok((queue, wire::send(connection, frames).map(drop).boxed()));
        }
        let mut silence = client(line.endpoint.connect().await?).replicate(frames).await?.into_inner();
        Ok((queue, async move { drop(silence.message().await) }.boxed()))
    }
}

async fn next_frame(from: BrokerId, bundles: &mut mpsc::Receiver<Bundle>) -> Option<Frame> {
    let (mut frame, mut bytes) = (Frame { from, ..Frame::default() }, 0);
    let mut next = Some(bundles.recv().await?);
    while let Some(bundle) = next {
        for encoded in bundle.messages.iter().map(Message::encode_to_vec) {
            bytes += encoded.len();
            frame.messages.push(encoded.into());
        }
        frame.condition = Some(bundle.condition);
        next = if bytes < APPEND_BYTES_MAX { bundles.try_recv().ok() } else { None };
    }
    Some(frame)
}
