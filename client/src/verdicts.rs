//! Asking a function about one event.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use crate::{
    Client, Error, Reason, Record, Result,
    backoff::Backoff,
    client::PATIENCE,
    groups::{milliseconds, to_message},
    limits::MODULE_MESSAGE_BYTES_MAX,
    partitioner::partition_for_key,
    unsent,
    v1::{self, DecideRequest, DecideResponse, Partition, verdicts_client::VerdictsClient},
};

const DEADLINE_DEFAULT: Duration = Duration::from_secs(5);
/// The broker's own answer at the deadline says whether the event is stored, so it is waited for a little longer.
const GRACE: Duration = Duration::from_millis(25);

/// Appends events to a topic, and returns what one function makes of each. Clones share what it learns of leaders.
#[derive(Clone)]
pub struct Decider {
    client: Client,
    topic: String,
    function: String,
    deadline: Duration,
    /// By partition.
    leaders: Arc<[AtomicU32]>,
}

impl Client {
    pub async fn decider(&self, topic: &str, function: &str) -> Result<Decider> {
        let leaders = self.routes(topic, PATIENCE).await?.1.iter().map(|route| route.leader.into()).collect();
        Ok(Decider {
            client: self.clone(),
            topic: topic.into(),
            function: function.into(),
            deadline: DEADLINE_DEFAULT,
            leaders,
        })
    }
}

/// An error's reason says whether the event is stored: it is after `Rejected` and `TimedOut`, it may be after `OutcomeUnknown`, and
/// after any other this call has stored nothing.
impl Decider {
    /// For each call. Default: 5 s. At most a minute.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// An event that may have been stored is not sent again, so a failover can end the call.
    pub async fn decide(&self, record: Record) -> Result<DecideResponse> {
        self.ask(to_message(record)).await
    }

    /// Rides out failovers until the deadline. Another call with this id gets the same verdict, and the event counts once.
    pub async fn decide_once(&self, id: impl Into<Bytes>, record: Record) -> Result<DecideResponse> {
        self.ask(v1::Record { id: Some(id.into()), ..to_message(record) }).await
    }

    async fn ask(&self, record: v1::Record) -> Result<DecideResponse> {
        let deadline = Instant::now() + Duration::from_millis(milliseconds(self.deadline).into());
        let partition = record
            .key
            .as_ref()
            .or(record.id.as_ref())
            .map_or(0, |key| partition_for_key(key, self.leaders.len() as u32));
        let (leader, mut backoff, mut is_in_doubt) = (&self.leaders[partition as usize], Backoff::default(), false);
        loop {
            let request = DecideRequest {
                topic: self.topic.clone(),
                function: self.function.clone(),
                record: Some(record.clone()),
                deadline_ms: Some(milliseconds(deadline.saturating_duration_since(Instant::now())).max(1)),
            };
            let mut route = Partition { leader: leader.load(Ordering::Relaxed), ..Partition::default() };
            let mut stub = VerdictsClient::new(self.client.channel(route.leader))
                .max_decoding_message_size(MODULE_MESSAGE_BYTES_MAX);
            let error = match timeout_at(deadline + GRACE, stub.decide(request)).await {
                Ok(Ok(verdict)) => {
                    leader.store(verdict.get_ref().position.unwrap_or_default().leader, Ordering::Relaxed);
                    return Ok(verdict.into_inner());
                }
                Ok(Err(status)) => unsent::classify(status),
                Err(_) => Error::new(
                    Reason::OutcomeUnknown,
                    "the deadline has passed, and the event may or may not be stored",
                ),
            };
            if error.is_transient() {
                is_in_doubt |= !error.is_retryable();
                self.client.reroute(&mut route, &error);
                leader.store(route.leader, Ordering::Relaxed);
                if (record.id.is_some() || !is_in_doubt) && timeout_at(deadline, backoff.pause()).await.is_ok() {
                    continue;
                }
            }
            return Err(match error.reason() {
                Reason::Rejected | Reason::TimedOut | Reason::OutcomeUnknown => error,
                _ if is_in_doubt => Error::new(
                    Reason::OutcomeUnknown,
                    format_args!("an earlier attempt may have stored the event: {error}"),
                ),
                _ => error,
            });
        }
    }
}
