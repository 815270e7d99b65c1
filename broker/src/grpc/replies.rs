//! Counts large answers against the budget until they have been written, which takes a client that reads.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use cauce_proto::Result;
use futures_util::future;
use http_body::Frame;
use prost::Message;
use tokio::sync::OwnedSemaphorePermit;
use tonic::{Response, Status, body::Body};

use super::{Answer, SMALL_BYTES};
use crate::lobby::{Caller, Claim, Claims};

pub struct Replies(pub Arc<Claims>);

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
    /// Answers with what `ask` gives. If there is no room for that, it goes to `undo`, and once there is room it is asked for
    /// again, with the size that it had.
    pub async fn answer<T: Message, F: Future<Output = Result<T>>, U: Future<Output = Result<()>>>(
        &self,
        caller: &Arc<Caller>,
        ask: impl Fn(Option<usize>) -> F,
        undo: impl FnOnce(T) -> U,
    ) -> Answer<T> {
        let message = ask(None).await?;
        let bytes = message.encoded_len();
        if bytes <= SMALL_BYTES {
            return Ok(Response::new(message));
        } else if let Ok(claim) = self.0.try_claim(caller, bytes) {
            return Ok(attach(claim, message));
        }
        undo(message).await?;
        let claim = self.0.claim(caller, bytes).await?;
        Ok(attach(claim, ask(Some(bytes)).await?))
    }

    /// The same for a call that can be repeated as it is.
    pub async fn repeatable<T: Message, F: Future<Output = Result<T>>>(
        &self,
        caller: &Arc<Caller>,
        ask: impl Fn(Option<usize>) -> F,
    ) -> Answer<T> {
        self.answer(caller, ask, |_| future::ok(())).await
    }
}

fn attach<T>(claim: Claim, message: T) -> Response<T> {
    let mut response = Response::new(message);
    response.extensions_mut().insert(Arc::new(claim));
    response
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
