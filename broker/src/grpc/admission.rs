//! Lets in only known callers, and only as many calls and messages as there is memory for. The rest are refused at once, and may be sent again.
//!
//! Making them wait would leave their bytes in HTTP/2's buffers, which no budget covers.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::{Buf, Bytes};
use cauce_proto::{Error, Result};
use futures_util::{
    FutureExt,
    future::{self, BoxFuture},
};
use http::{Request, Response, Uri};
use http_body::Frame;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Sleep, sleep},
};
use tokio_util::task::TaskTracker;
use tonic::{Status, body::Body};
use tower::Service;

use super::{SMALL_BYTES, replies::Reply};
use crate::{
    broker::Broker,
    budget::overloaded,
    lobby::{Caller, Claims, Lobby},
};

/// A message that has its room must arrive within this.
const ARRIVAL_TIME_MAX: Duration = Duration::from_secs(120);
/// Before each gRPC message: a flag, and its size.
const PREFIX_BYTES: usize = 5;
/// The methods that may wait for as long as their callers like. All are safe to cut off and call again.
const LINGERING: [&str; 7] =
    ["TakeBackup", "ProduceStream", "Fetch", "Receive", "Heartbeat", "WaitForGroup", "VerifyCluster"];
const HEALTH: &str = "/grpc.health.v1.Health/";

#[derive(Clone)]
pub struct Admission<S> {
    broker: Arc<Broker>,
    service: S,
    calls: Arc<Semaphore>,
    /// The calls that will end by themselves, which a broker that is stopping waits for.
    brief_calls: TaskTracker,
    requests: Arc<Claims>,
}

/// In a request's extensions: the room of its messages, which lasts as long as the call unless it is released.
#[derive(Default)]
pub struct Arrivals(Mutex<VecDeque<(u64, [OwnedSemaphorePermit; 2])>>);

/// A request's body, which takes room for each message before it passes any of it on.
struct Metered {
    body: Body,
    caller: Arc<Caller>,
    requests: Arc<Claims>,
    arrivals: Arc<Arrivals>,
    /// How many messages have begun, and how many bytes of the last are to come.
    begun: u64,
    unread: usize,
    prefix: Vec<u8>,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl<S> Admission<S> {
    pub fn new(service: S, lobby: &Lobby, brief_calls: TaskTracker) -> Self {
        let calls = Semaphore::new(lobby.broker.platform.tuning.budget.calls).into();
        Self { broker: lobby.broker.clone(), service, calls, brief_calls, requests: lobby.requests.clone() }
    }
}

impl<
    S: Service<Request<Body>, Response = Response<Body>, Error: Send + 'static, Future: Send + 'static>
        + Clone
        + Send
        + 'static,
> Service<Request<Body>> for Admission<S>
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context) -> Poll<Result<(), S::Error>> {
        self.service.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let (caller, arrivals) = (super::caller(request.extensions()), Arc::<Arrivals>::default());
        if let Some(why) = &caller.turned_away {
            return future::ok(Status::from(Error::unavailable(why)).into_http()).boxed();
        }
        let Ok(slot) =
            self.calls.clone().try_acquire_owned().or_else(|_| caller.spare_calls.clone().try_acquire_owned())
        else {
            return future::ok(Status::from(overloaded()).into_http()).boxed();
        };
        let brief = (!LINGERING.contains(&method(request.uri()))).then(|| self.brief_calls.token());
        request.extensions_mut().insert(arrivals.clone());
        let (broker, requests, mut service) = (self.broker.clone(), self.requests.clone(), self.service.clone());
        async move {
            let uri = request.uri().clone();
            if !uri.path().starts_with(HEALTH)
                && let Err(refusal) = broker.authenticate(&caller.actor, || snake_case(method(&uri))).await
            {
                return Ok(Status::from(refusal).into_http());
            }
            let prefix = Vec::new();
            let meter = |body| Metered {
                body,
                caller,
                requests,
                arrivals: arrivals.clone(),
                begun: 0,
                unread: 0,
                prefix,
                deadline: None,
            };
            let response = service.call(request.map(|body| Body::new(meter(body)))).await?;
            drop((arrivals, brief));
            Ok(Reply::wrap(response, slot))
        }
        .boxed()
    }
}

fn method(uri: &Uri) -> &str {
    uri.path().rsplit('/').next().unwrap_or_default()
}

fn snake_case(name: &str) -> String {
    let spaced =
        name.chars().take(64).flat_map(|letter| letter.is_uppercase().then_some('_').into_iter().chain([letter]));
    spaced.skip_while(|&letter| letter == '_').collect::<String>().to_lowercase()
}

impl Arrivals {
    /// A stream's first `count` messages have been dealt with.
    pub fn release(&self, count: u64) {
        self.0.lock().retain(|(number, _)| *number > count);
    }
}

impl Metered {
    fn take_room(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let skipped = self.unread.min(bytes.len());
            let (prefix, rest) =
                bytes[skipped..].split_at((PREFIX_BYTES - self.prefix.len()).min(bytes.len() - skipped));
            (self.unread, bytes) = (self.unread - skipped, rest);
            self.prefix.extend(prefix);
            if self.prefix.len() == PREFIX_BYTES {
                (self.begun, self.unread) = (self.begun + 1, (&self.prefix[1..]).get_u32() as usize);
                self.prefix.clear();
                self.deadline = None;
                if self.unread > SMALL_BYTES {
                    let own = self.caller.share.requests.try_take(self.unread)?;
                    let shared = self.requests.try_take(self.unread.min(own.num_permits()))?;
                    self.arrivals.0.lock().push_back((self.begun, [own, shared]));
                }
            }
        }
        Ok(())
    }
}

impl http_body::Body for Metered {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        match Pin::new(&mut self.body).poll_frame(cx) {
            Poll::Ready(Some(Ok(frame))) => {
                let room = frame.data_ref().map_or(Ok(()), |bytes| self.take_room(bytes));
                Poll::Ready(Some(room.map(|()| frame).map_err(Status::from)))
            }
            Poll::Pending if self.unread > 0 => {
                let deadline = self.deadline.get_or_insert_with(|| Box::pin(sleep(ARRIVAL_TIME_MAX)));
                deadline
                    .poll_unpin(cx)
                    .map(|()| Some(Err(Error::unavailable("the request took too long to arrive").into())))
            }
            other => other,
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
