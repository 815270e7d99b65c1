//! Clients' connections, whatever they speak: who is on each, and its part of the broker's memory.

mod claims;

use std::{
    collections::BTreeMap,
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use cauce_proto::internal::Actor;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::Semaphore,
    time::sleep,
};
use tokio_rustls::server::TlsStream;
use tokio_util::sync::{CancellationToken, DropGuard, WaitForCancellationFutureOwned};
use tonic::transport::server::Connected;

pub use claims::{Claim, Claims};

use crate::{
    broker::Broker,
    budget::{Budget, Files, Room},
    security::limits::{Seat, Seats},
    tls,
};

/// Enough for heartbeats and commits.
const SPARE_CALLS: usize = 8;
/// How many connections over the limit are kept for a moment, so that their calls can be told why.
const TURNED_AWAY_MAX: usize = 64;
const TURNED_AWAY_TIME: Duration = Duration::from_secs(1);

pub struct Caller {
    pub actor: Actor,
    /// Why all its calls are refused, if the connection is one too many.
    pub turned_away: Option<String>,
    pub share: Share,
    /// For when the broker's are all taken.
    pub spare_calls: Arc<Semaphore>,
    pub hang_up: CancellationToken,
}

/// What a caller may have of the rooms that all use, so that it cannot shut the others out.
#[derive(Clone)]
pub struct Share {
    pub requests: Room,
    replies: Room,
    oversize: Room,
}

/// Who has a [`Share`].
#[derive(Clone, Copy)]
pub enum Sharer {
    Connection,
    /// For requests that wait for room, since one user's connections could otherwise fill the line.
    User,
}

pub struct Connection {
    stream: TlsStream<TcpStream>,
    pub caller: Arc<Caller>,
    hung_up: Pin<Box<WaitForCancellationFutureOwned>>,
    _closed: DropGuard,
    _seat: Seat<String>,
}

/// Gives each connection a seat, of which one user may have half.
pub struct Lobby {
    pub broker: Arc<Broker>,
    pub requests: Arc<Claims>,
    pub replies: Arc<Claims>,
    /// The one place for a request that is too large to be counted in full.
    pub oversize: Arc<Claims>,
    users: Mutex<BTreeMap<String, Share>>,
    seats: Arc<Seats<String>>,
    standing_room: Arc<Seats<String>>,
}

impl Lobby {
    pub fn new(broker: Arc<Broker>) -> Self {
        let budget = broker.platform.tuning.budget;
        let count = Files::new(&budget).connections;
        Self {
            broker,
            requests: Claims::new(budget.requests, |caller| &caller.share.requests),
            replies: Claims::new(budget.replies, |caller| &caller.share.replies),
            oversize: Claims::new(1, |caller| &caller.share.oversize),
            users: Mutex::default(),
            seats: Seats::new(count, count / 2),
            standing_room: Seats::new(TURNED_AWAY_MAX, TURNED_AWAY_MAX / 2),
        }
    }

    /// The connection is closed once its certificate is no longer good.
    pub fn seat(&self, stream: TlsStream<TcpStream>, sharer: Sharer) -> Option<Connection> {
        let (actor, hang_up) = (tls::actor(&stream), CancellationToken::new());
        // Those with a revoked certificate must not use up the seats of its user.
        let has_lapsed = self.broker.has_lapsed(&actor);
        let (_seat, turned_away) = match self.seats.take(&if has_lapsed { String::new() } else { actor.user.clone() }) {
            Ok(seat) => (seat, None),
            Err(why) => (self.standing_room.take(&actor.user).ok()?, Some(why)),
        };
        let (share, spare_calls) = (self.share(&actor.user, sharer), Semaphore::new(SPARE_CALLS).into());
        let caller = Arc::new(Caller { actor, turned_away, share, spare_calls, hang_up: hang_up.clone() });
        let (broker, watched) = (self.broker.clone(), caller.clone());
        tokio::spawn(hang_up.clone().run_until_cancelled_owned(async move {
            match watched.turned_away {
                Some(_) => sleep(TURNED_AWAY_TIME).await,
                None => broker.await_lapse(&watched.actor).await,
            }
            watched.hang_up.cancel();
        }));
        Some(Connection {
            stream,
            caller,
            hung_up: Box::pin(hang_up.clone().cancelled_owned()),
            _closed: hang_up.drop_guard(),
            _seat,
        })
    }

    fn share(&self, user: &str, sharer: Sharer) -> Share {
        let Budget { requests, replies, .. } = self.broker.platform.tuning.budget;
        let new =
            |replies| Share { requests: Room::new(requests / 2), replies: Room::new(replies), oversize: Room::new(1) };
        let Sharer::User = sharer else { return new(replies / 4) };
        let (catalog, mut users) = (self.broker.catalog(), self.users.lock());
        if !users.contains_key(user) {
            users.retain(|name, _| catalog.users.contains_key(name));
        }
        users.entry(user.to_owned()).or_insert_with(|| new(replies / 2)).clone()
    }
}

impl Connection {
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
