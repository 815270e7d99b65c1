//! Takes one partition's batches to its leader, over a stream of their own so that no partition waits for another.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use cauce_record::{Compression, limits::BATCHES_REMEMBERED};
use tokio::{
    sync::mpsc,
    task::spawn_blocking,
    time::{Instant, sleep_until, timeout},
};
use tokio_stream::wrappers::ReceiverStream;

use super::{
    Shared,
    lane::{Lane, Load, Ticket},
};
use crate::{
    Error, Reason, Result,
    backoff::Backoff,
    client::unique_name,
    v1::{Partition, ProduceRequest, Sequence, log_client::LogClient},
};

const IN_FLIGHT_MAX: usize = 5;
const _: () = assert!(IN_FLIGHT_MAX <= BATCHES_REMEMBERED);
/// With this many on their way, a batch waits until it is full or one of them is acknowledged.
const IN_FLIGHT_UNFILLED_MAX: usize = 2;
/// A stream that has been quiet for this long is closed, whether it is idle or its broker is stuck.
const QUIET_MAX: Duration = Duration::from_secs(15);
/// After a rest this long the sender takes a new name, well before brokers may forget the old one.
const REST_MAX: Duration = Duration::from_secs(4 * 60);

pub(super) struct Sender {
    shared: Arc<Shared>,
    lane: Arc<Lane>,
    route: Partition,
    /// Of the next batch.
    sequence: Sequence,
    /// Numbered and not yet acknowledged, oldest first.
    in_flight: VecDeque<Flight>,
    acknowledged_at: Instant,
    backoff: Backoff,
}

struct Flight {
    request: ProduceRequest,
    count: u32,
    attempts: u32,
    ticket: Ticket,
}

impl Sender {
    pub fn new(shared: Arc<Shared>, lane: Arc<Lane>, route: Partition) -> Self {
        let (in_flight, backoff) = Default::default();
        Self { shared, lane, route, sequence: new_sequence(), in_flight, acknowledged_at: Instant::now(), backoff }
    }

    pub async fn run(mut self) {
        let Err(error) = self.deliver().await else { return };
        let (topic, partition) = (&self.shared.topic.name, self.route.id);
        let failure =
            |reason| Error::new(reason, format_args!("cannot write to partition {partition} of {topic}: {error}"));
        self.lane.fail(failure(if error.is_transient() { Reason::Unavailable } else { error.reason() }));
        for flight in self.in_flight.drain(..) {
            // An earlier attempt may have stored it, whatever the last one said.
            let in_doubt = error.is_transient() || flight.attempts > 1;
            flight.ticket.answer(Err(failure(if in_doubt { Reason::OutcomeUnknown } else { error.reason() })));
        }
    }

    async fn deliver(&mut self) -> Result<()> {
        loop {
            while self.in_flight.is_empty() && !self.take_batch().await? {
                if self.lane.is_finished() {
                    return Ok(());
                }
                self.lane.changed.notified().await;
            }
            let Err(error) = self.stream().await else { continue };
            // A producer that is being slowed down is not failing, however long its queue.
            let waiting = |flight: &Flight| flight.ticket.queued_at.max(self.acknowledged_at).elapsed();
            let overdue = self.in_flight.front().is_some_and(|flight| waiting(flight) >= self.shared.delivery_timeout);
            if overdue || !error.is_transient() {
                return Err(error);
            }
            tracing::debug!(partition = self.route.id, broker = self.route.leader, %error, "sending again");
            self.shared.client.reroute(&mut self.route, &error);
            self.backoff.pause().await;
        }
    }

    /// Sends what is in flight and whatever comes, until the stream fails or has nothing more to do.
    async fn stream(&mut self) -> Result<()> {
        let silent = || Error::new(Reason::OutcomeUnknown, "the broker does not answer");
        let (requests, outgoing) = mpsc::channel(IN_FLIGHT_MAX);
        let mut log = LogClient::new(self.shared.client.channel(self.route.leader));
        let opened = timeout(QUIET_MAX, log.produce_stream(ReceiverStream::new(outgoing))).await;
        let mut responses = opened.map_err(|_| silent())??.into_inner();
        // Until this broker has shown itself to be the leader, one batch is enough to find out.
        let (mut sent, mut window, mut heard_at) = (0, 1, Instant::now());
        loop {
            while sent < window && (sent < self.in_flight.len() || self.take_batch().await?) {
                if sent == 0 {
                    heard_at = Instant::now();
                }
                // If the stream has ended, its status says why.
                let _ended = requests.try_send(self.in_flight[sent].request.clone());
                self.in_flight[sent].attempts += 1;
                sent += 1;
            }
            if sent == 0 && self.lane.is_finished() {
                return Ok(());
            }
            tokio::select! {
                response = responses.message() => {
                    let response = response?.filter(|_| sent > 0).ok_or_else(silent)?;
                    let offset = response.positions.first().ok_or_else(silent)?.offset;
                    let flight = self.in_flight.pop_front().expect("something was sent");
                    self.lane.acknowledge(flight.count, response.duplicates.len());
                    flight.ticket.answer(Ok((offset, response.duplicates.into())));
                    (sent, window, heard_at) = (sent - 1, IN_FLIGHT_MAX, Instant::now());
                    (self.acknowledged_at, self.backoff) = (heard_at, Backoff::default());
                }
                () = self.lane.changed.notified() => {}
                () = sleep_until(heard_at + QUIET_MAX) => return if sent == 0 { Ok(()) } else { Err(silent()) },
            }
        }
    }

    /// Numbers the lane's next batch and puts it in flight. Returns whether there was one.
    async fn take_batch(&mut self) -> Result<bool> {
        // A producer with a backlog clears it sooner in fewer, larger batches.
        let has_backlog = self.shared.buffer.available_permits() < self.shared.buffer_bytes / 2;
        let takes_unfilled = self.in_flight.len() < if has_backlog { 1 } else { IN_FLIGHT_UNFILLED_MAX };
        let Some((Load { records: builder, ids: mut batch_ids, .. }, ticket)) = self.lane.take(takes_unfilled) else {
            return Ok(false);
        };
        if self.in_flight.is_empty() && self.acknowledged_at.elapsed() >= REST_MAX {
            self.sequence = new_sequence();
        }
        let count = builder.count();
        batch_ids.resize(if batch_ids.is_empty() { 0 } else { count as usize }, Default::default());
        let batch = match self.shared.compression {
            Compression::None => builder.finish(Compression::None),
            codec => spawn_blocking(move || builder.finish(codec)).await.map_err(Error::internal)?,
        };
        let request = ProduceRequest {
            topic: self.shared.topic.name.clone(),
            topic_id: self.shared.topic.id,
            partition: Some(self.route.id),
            records: Vec::new(),
            batch: batch.bytes().clone(),
            sequence: Some(self.sequence.clone()),
            batch_ids,
            direct: true,
        };
        self.sequence.number += u64::from(count);
        self.in_flight.push_back(Flight { request, count, attempts: 0, ticket });
        Ok(true)
    }
}

fn new_sequence() -> Sequence {
    Sequence { producer: unique_name(), number: 0 }
}
