//! A client's connection: who is on it, and its part of the broker's memory.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tokio_rustls::server::TlsStream;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tonic::transport::server::Connected;

use crate::{
    budget::{Budget, Room},
    tls,
};

/// Enough for heartbeats and commits.
const SPARE_CALLS: usize = 8;

/// In the extensions of each of the connection's requests.
pub struct Caller {
    /// The common name in its certificate.
    pub name: String,
    /// What it may have of the rooms that all share, so that it cannot shut the others out.
    pub(super) requests: Room,
    pub(super) replies: Room,
    /// For when the broker's are all taken.
    pub(super) spare_calls: Arc<Semaphore>,
    pub(super) hang_up: CancellationToken,
}

pub struct Connection {
    stream: TlsStream<TcpStream>,
    caller: Arc<Caller>,
    hung_up: Pin<Box<WaitForCancellationFutureOwned>>,
    _slot: OwnedSemaphorePermit,
}

impl Connection {
    pub(super) fn new(stream: TlsStream<TcpStream>, budget: &Budget, slot: OwnedSemaphorePermit) -> Self {
        let (requests, replies) = (Room::new(budget.requests / 2), Room::new(budget.replies / 4));
        let caller = Caller {
            name: tls::common_name(&stream),
            requests,
            replies,
            spare_calls: Semaphore::new(SPARE_CALLS).into(),
            hang_up: CancellationToken::new(),
        };
        Self { stream, hung_up: Box::pin(caller.hang_up.clone().cancelled_owned()), caller: caller.into(), _slot: slot }
    }

    fn poll_stream<T>(
        &mut self,
        cx: &mut Context,
        poll: impl FnOnce(Pin<&mut TlsStream<TcpStream>>, &mut Context) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        match self.hung_up.as_mut().poll(cx) {
            Poll::Ready(()) => Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into())),
            Poll::Pending => poll(Pin::new(&mut self.stream), cx),
        }
    }
}

impl Connected for Connection {
    type ConnectInfo = Arc<Caller>;

    fn connect_info(&self) -> Arc<Caller> {
        self.caller.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.poll_stream(cx, |stream, cx| stream.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_stream(cx, |stream, cx| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, cx: &mut Context, slices: &[IoSlice]) -> Poll<io::Result<usize>> {
        self.poll_stream(cx, |stream, cx| stream.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.poll_stream(cx, |stream, cx| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.poll_stream(cx, |stream, cx| stream.poll_shutdown(cx))
    }
}
