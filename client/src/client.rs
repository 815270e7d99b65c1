//! The connections to one cluster.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{task::spawn_blocking, time::Instant};
use tonic::{Response, Status, transport::Channel};

use crate::{
    Context, Error, Reason, Result,
    backoff::Backoff,
    tls::Credentials,
    v1::{DescribeClusterRequest, DescribeClusterResponse, Partition, cluster_client::ClusterClient},
};

/// How long administrative calls go on trying through a failover.
pub(crate) const PATIENCE: Duration = Duration::from_secs(15);

/// A handle to a cluster. Clones share its connections.
#[derive(Clone)]
pub struct Client(Arc<Connections>);

struct Connections {
    channels: BTreeMap<u32, Channel>,
    /// The broker that administrative calls go to first.
    current: AtomicU32,
}

/// Which failures of a call are tried again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retry {
    /// The call is harmless to repeat.
    Always,
    IfUnchanged,
}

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
            let (channel, cluster) = match greeting {
                Ok(answered) => answered,
                Err(error) => {
                    failures.push(error);
                    continue;
                }
            };
            let channels = cluster.brokers.iter().map(|broker| Ok((broker.id, credentials.channel(&broker.address)?)));
            let mut channels = channels.collect::<Result<BTreeMap<_, _>>>()?;
            channels.insert(cluster.broker, channel);
            return Ok(Self(Arc::new(Connections { channels, current: cluster.broker.into() })));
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

    /// Any broker will do if this one is unknown: it will name one that is not.
    pub(crate) fn channel(&self, broker: u32) -> Channel {
        let channels = &self.0.channels;
        channels.get(&broker).unwrap_or_else(|| &channels[&self.0.current.load(Ordering::Relaxed)]).clone()
    }

    /// Makes a call that any broker can answer, moving on to the next when one fails.
    pub(crate) async fn call<T, F>(&self, retry: Retry, patience: Duration, attempt: impl Fn(Channel) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (began, mut backoff) = (Instant::now(), Backoff::default());
        loop {
            let broker = self.0.current.load(Ordering::Relaxed);
            let error = match attempt(self.channel(broker)).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) => Error::from(status),
            };
            if error.is_transient() {
                let brokers = self.0.channels.keys().copied();
                self.0.current.store(after(broker, brokers), Ordering::Relaxed);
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
}

async fn greet(credentials: &Credentials, address: &str) -> Result<(Channel, DescribeClusterResponse)> {
    let channel = credentials.channel(address)?;
    match ClusterClient::new(channel.clone()).describe_cluster(DescribeClusterRequest {}).await {
        Ok(cluster) => Ok((channel, cluster.into_inner())),
        Err(status) => {
            let unreachable = Error::unavailable(format_args!("{address}: {}", Error::from(status)));
            Err(credentials.diagnose(address).await.unwrap_or(unreachable))
        }
    }
}

/// Notes that the broker believed to lead `partition` has failed a call, and picks the next to try.
pub(crate) fn reroute(partition: &mut Partition, error: &Error) {
    partition.leader = error.leader().unwrap_or_else(|| after(partition.leader, partition.replicas.iter().copied()));
}

fn after(broker: u32, mut brokers: impl Iterator<Item = u32> + Clone) -> u32 {
    brokers.clone().skip_while(|&other| other != broker).nth(1).or(brokers.next()).unwrap_or(broker)
}
