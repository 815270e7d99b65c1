//! Counts large answers against the budget until they have been written, which takes a client that reads.

use std::{
    collections::BTreeMap,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use cauce_proto::Result;
use futures_util::future;
use http_body::Frame;
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, timeout},
};
use tonic::{Response, Status, body::Body};

use super::{Answer, SMALL_BYTES, connection::Caller};
use crate::budget::Room;

/// A client that leaves an answer unread for this long loses its connection, if others are waiting for room.
const UNREAD_TIME_MAX: Duration = Duration::from_secs(3);
const EVICTION_INTERVAL: Duration = Duration::from_millis(250);

pub struct Replies {
    room: Room,
    /// The claims by number, and so oldest first.
    unread: Mutex<BTreeMap<u64, (Instant, Arc<Caller>)>>,
}

/// Room for one answer.
pub struct Claim {
    replies: Arc<Replies>,
    number: u64,
    _room: [OwnedSemaphorePermit; 2],
}

/// A response's body. It holds its call's slot, and each of its chunks holds its claim.
pub(super) struct Reply {
    body: Body,
    claim: Option<Arc<Claim>>,
    _slot: OwnedSemaphorePermit,
}

struct Chunk {
    bytes: Bytes,
    _claim: Arc<Claim>,
}

impl Replies {
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { room: Room::new(bytes), unread: Mutex::default() })
    }

    /// Answers with what `ask` gives. If there is no room for that, it goes to `undo`, and once there is room it is asked for
    /// again, with the size that it had.
    pub async fn answer<T: Message, F: Future<Output = Result<T>>, U: Future<Output = Result<()>>>(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        ask: impl Fn(Option<usize>) -> F,
        undo: impl FnOnce(T) -> U,
    ) -> Answer<T> {
        let message = ask(None).await?;
        let bytes = message.encoded_len();
        if bytes <= SMALL_BYTES {
            return Ok(Response::new(message));
        } else if let Ok(claim) = self.try_claim(caller, bytes) {
            return Ok(claim.attach(message));
        }
        undo(message).await?;
        let claim = self.claim(caller, bytes).await?;
        Ok(claim.attach(ask(Some(bytes)).await?))
    }

    /// The same for a call that can be repeated as it is.
    pub async fn repeatable<T: Message, F: Future<Output = Result<T>>>(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        ask: impl Fn(Option<usize>) -> F,
    ) -> Answer<T> {
        self.answer(caller, ask, |_| future::ok(())).await
    }

    fn try_claim(self: &Arc<Self>, caller: &Arc<Caller>, bytes: usize) -> Result<Claim> {
        Ok(self.register(caller, [caller.replies.try_take(bytes)?, self.room.try_take(bytes)?]))
    }

    async fn claim(self: &Arc<Self>, caller: &Arc<Caller>, bytes: usize) -> Result<Claim> {
        let (own, mut shared) = (caller.replies.take(bytes).await?, pin!(self.room.take(bytes)));
        loop {
            match timeout(EVICTION_INTERVAL, &mut shared).await {
                Ok(shared) => return Ok(self.register(caller, [own, shared?])),
                Err(_) => self.evict(),
            }
        }
    }

    fn register(self: &Arc<Self>, caller: &Arc<Caller>, room: [OwnedSemaphorePermit; 2]) -> Claim {
        let mut unread = self.unread.lock();
        let number = unread.last_key_value().map_or(0, |(last, _)| last + 1);
        unread.insert(number, (Instant::now(), caller.clone()));
        Claim { replies: self.clone(), number, _room: room }
    }

    fn evict(&self) {
        let unread = self.unread.lock();
        for (_, caller) in unread.values().take_while(|(since, _)| since.elapsed() >= UNREAD_TIME_MAX) {
            if !caller.hang_up.is_cancelled() {
                tracing::warn!(client = ?caller.actor.user, "closing a connection that does not read its answers");
                caller.hang_up.cancel();
            }
        }
    }
}

impl Claim {
    fn attach<T>(self, message: T) -> Response<T> {
        let mut response = Response::new(message);
        response.extensions_mut().insert(Arc::new(self));
        response
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.replies.unread.lock().remove(&self.number);
    }
}

impl Reply {
    pub fn wrap(mut response: http::Response<Body>, slot: OwnedSemaphorePermit) -> http::Response<Body> {
        let claim = response.extensions_mut().remove();
        response.map(|body| Body::new(Self { body, claim, _slot: slot }))
    }
}

impl http_body::Body for Reply {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        let Some(claim) = self.claim.clone() else { return polled };
        polled.map_ok(|frame| frame.map_data(|bytes| Bytes::from_owner(Chunk { bytes, _claim: claim })))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
