//! The connections to one cluster.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, future::select_ok, stream::FuturesUnordered};
use parking_lot::{Mutex, RwLock};
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep, timeout},
};
use tonic::{Request, Response, Status, metadata::MetadataValue, transport::Channel};

use crate::{
    Context, Error, Reason, Result,
    backoff::Backoff,
    tls::Credentials,
    unsent,
    v1::{Broker, DescribeClusterRequest, DescribeClusterResponse, Partition, cluster_client::ClusterClient},
};

/// How long administrative calls go on trying through a failover.
pub(crate) const PATIENCE: Duration = Duration::from_secs(15);
/// How often failures may make the client ask which brokers there are.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// How often it looks at its credentials' files.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// A handle to a cluster. Clones share its connections.
///
/// When the files of its context's credentials change, as `cauce cert renew` makes them, it moves to new connections.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Connections>,
    reason: Option<Arc<str>>,
}

struct Connections {
    /// Changed only while `brokers` is locked.
    credentials: Mutex<Arc<Credentials>>,
    /// By id. Never empty.
    brokers: RwLock<BTreeMap<u32, Route>>,
    /// The broker that administrative calls go to first.
    current: AtomicU32,
    refreshed_at: Mutex<Instant>,
}

#[derive(Clone)]
struct Route {
    /// The address that the cluster gives, and the one that is dialled: the context's, for the first broker that answered.
    given: String,
    dialled: String,
    channel: Channel,
}

/// Which failures of a call are tried again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retry {
    /// The call is harmless to repeat.
    Always,
    IfUnchanged,
}

/// Makes one call through [`Client::call`].
macro_rules! call {
    ($client:expr, $retry:ident, $stub:ident.$method:ident($request:expr)) => {{
        let (client, request, bytes_max) = (&$client, &$request, $crate::limits::MODULE_MESSAGE_BYTES_MAX);
        let attempt = |channel| async move {
            $stub::new(channel).max_decoding_message_size(bytes_max).$method(client.request(request.clone())).await
        };
        client.call($crate::client::Retry::$retry, $crate::client::PATIENCE, attempt).await
    }};
}
pub(crate) use call;

impl Client {
    /// Finds the cluster through whichever of the context's brokers answers first.
    ///
    /// Fails at once if none does: with an error that [is retryable](Error::is_retryable), unless a certificate or the
    /// context is wrong.
    pub async fn connect(context: &Context) -> Result<Self> {
        let files = context.clone();
        let credentials = spawn_blocking(move || Credentials::load(&files)).await.map_err(Error::internal)??;
        let mut greetings: FuturesUnordered<_> =
            context.brokers.iter().map(|address| greet(&credentials, address)).collect();
        let mut failures = Vec::new();
        while let Some(greeting) = greetings.next().await {
            let (dialled, channel, cluster) = match greeting {
                Ok(answered) => answered,
                Err(error) => {
                    failures.push(error);
                    continue;
                }
            };
            drop(greetings);
            // The address that worked may not be the one that the broker gives, so its connection is kept.
            let given = cluster.brokers.iter().find(|broker| broker.id == cluster.broker).cloned().unwrap_or_default();
            let brokers = BTreeMap::from([(cluster.broker, Route { given: given.address, dialled, channel })]).into();
            let (current, refreshed_at) = (cluster.broker.into(), Instant::now().into());
            let shared =
                Arc::new(Connections { credentials: Mutex::new(credentials.into()), brokers, current, refreshed_at });
            tokio::spawn(follow_renewals(Arc::downgrade(&shared), context.clone()));
            let client = Self { shared, reason: None };
            return client.learn(cluster).map(|()| client);
        }
        if failures.is_empty() {
            return Err(Error::invalid("the context names no broker: add one as host:port"));
        }
        Err(failures.iter().find(|error| !error.is_retryable()).cloned().unwrap_or_else(|| {
            let causes: Vec<_> = failures.iter().map(Error::to_string).collect();
            Error::unavailable(format_args!(
                "no broker answers ({}): check that the cluster is running",
                causes.join("; ")
            ))
        }))
    }

    /// A handle whose administrative calls give this reason to the audit trail.
    pub fn with_reason(&self, reason: &str) -> Self {
        Self { reason: (!reason.is_empty()).then(|| reason.into()), ..self.clone() }
    }

    pub(crate) fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(reason) = &self.reason {
            request
                .metadata_mut()
                .insert_bin(cauce_proto::REASON_BINARY_KEY, MetadataValue::from_bytes(reason.as_bytes()));
        }
        request
    }

    /// Any broker will do if this one is unknown: it will name one that is not.
    pub(crate) fn channel(&self, broker: u32) -> Channel {
        let brokers = self.shared.brokers.read();
        let known = brokers.get(&broker).or_else(|| brokers.get(&self.shared.current.load(Ordering::Relaxed)));
        known.or(brokers.values().next()).expect("one broker is always known").channel.clone()
    }

    /// Notes that the broker believed to lead `partition` has failed a call, and picks the next to try.
    pub(crate) fn reroute(&self, partition: &mut Partition, error: &Error) {
        partition.leader = error.leader().unwrap_or_else(|| self.after(partition.leader));
        if !error.leader().is_some_and(|leader| self.shared.brokers.read().contains_key(&leader)) {
            self.refresh();
        }
    }

    /// Makes a call that any broker can answer, moving on to the next when one fails.
    pub(crate) async fn call<T, F>(&self, retry: Retry, patience: Duration, attempt: impl Fn(Channel) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (began, mut backoff) = (Instant::now(), Backoff::default());
        loop {
            let broker = self.shared.current.load(Ordering::Relaxed);
            let error = match attempt(self.channel(broker)).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) => unsent::classify(status),
            };
            if error.is_transient() {
                self.shared.current.store(self.after(broker), Ordering::Relaxed);
                self.refresh();
            }
            let again = if retry == Retry::Always { error.is_transient() } else { error.is_retryable() };
            if !again || began.elapsed() >= patience {
                return Err(match error.reason() {
                    Reason::OutcomeUnknown if retry == Retry::IfUnchanged => Error::new(
                        Reason::OutcomeUnknown,
                        format_args!("the change may or may not have been made ({error}): look before you repeat it"),
                    ),
                    _ => error,
                });
            }
            backoff.pause().await;
        }
    }

    fn after(&self, broker: u32) -> u32 {
        let brokers = self.shared.brokers.read();
        brokers.keys().copied().find(|&other| other > broker).or(brokers.keys().copied().next()).unwrap_or(broker)
    }

    /// Asks, in the background, whether brokers have come, gone or moved.
    fn refresh(&self) {
        let mut refreshed_at = self.shared.refreshed_at.lock();
        if refreshed_at.elapsed() < REFRESH_INTERVAL {
            return;
        }
        *refreshed_at = Instant::now();
        let ask = |Route { channel, .. }: &Route| {
            let mut stub = ClusterClient::new(channel.clone());
            Box::pin(async move {
                // One that knows no controller may be far behind.
                let cluster = stub.describe_cluster(DescribeClusterRequest {}).await.map_err(drop)?.into_inner();
                if cluster.controller == 0 { Err(()) } else { Ok(cluster) }
            })
        };
        let (client, first) = (self.clone(), select_ok(self.shared.brokers.read().values().map(ask)));
        tokio::spawn(timeout(PATIENCE, async move { first.await.map(|(cluster, _)| client.learn(cluster)) }));
    }

    fn learn(&self, cluster: DescribeClusterResponse) -> Result<()> {
        let (mut known, mut brokers) = (self.shared.brokers.write(), BTreeMap::new());
        for Broker { id, address, .. } in cluster.brokers {
            let route = match known.get(&id).filter(|route| route.given == address) {
                Some(kept) => kept.clone(),
                None => Route {
                    channel: self.shared.credentials.lock().channel(&address)?,
                    dialled: address.clone(),
                    given: address,
                },
            };
            brokers.insert(id, route);
        }
        if !brokers.is_empty() {
            *known = brokers;
        }
        Ok(())
    }
}

/// Calls under way finish on the old connections, which the brokers close once the old certificate expires.
async fn follow_renewals(shared: Weak<Connections>, context: Context) {
    loop {
        sleep(RELOAD_INTERVAL).await;
        let Some(shared) = shared.upgrade() else { return };
        let (present, files) = (shared.credentials.lock().clone(), context.clone());
        match spawn_blocking(move || present.reload(&files)).await {
            Ok(Ok(Some(renewed))) => {
                let mut brokers = shared.brokers.write();
                for route in brokers.values_mut() {
                    route.channel = renewed.channel(&route.dialled).unwrap_or_else(|_| route.channel.clone());
                }
                *shared.credentials.lock() = renewed.into();
            }
            Ok(Err(error)) => tracing::debug!(%error, "going on with the credentials as they were"),
            Ok(Ok(None)) | Err(_) => {}
        }
    }
}

async fn greet(credentials: &Credentials, address: &str) -> Result<(String, Channel, DescribeClusterResponse)> {
    let channel = credentials.channel(address)?;
    match ClusterClient::new(channel.clone()).describe_cluster(DescribeClusterRequest {}).await {
        Ok(cluster) => Ok((address.to_owned(), channel, cluster.into_inner())),
        Err(status) => {
            let error = unsent::classify(status);
            if error.is_refusal() {
                return Err(error);
            }
            let unreachable = Error::unavailable(format_args!("{address}: {error}"));
            Err(credentials.diagnose(address).await.unwrap_or(unreachable))
        }
    }
}

/// From the system's own randomness: two producers that shared a name would lose each other's records.
pub(crate) fn unique_name() -> String {
    let mut name = [0; 16];
    rustls::crypto::aws_lc_rs::default_provider().secure_random.fill(&mut name).expect("the system has randomness");
    format!("{:032x}", u128::from_le_bytes(name))
}
