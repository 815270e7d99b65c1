//! Takes a topic's records from a work queue, in competition with other workers.

use std::{fmt::Display, time::Duration};

use crate::{
    Client, Record, Result,
    client::Retry,
    consumer::OUTAGE_MAX,
    groups::{excerpt, milliseconds, to_record},
    v1::{Edge, Lease, Outcome, ReceiveRequest, SettleRequest, queues_client::QueuesClient},
};

const LEASES_PER_CALL_MAX: usize = 1000;

/// A worker's handle to a queue. It holds nothing, so clones may be used at once.
///
/// Each way of settling jobs returns how many of their leases were no longer good. Those jobs have gone on without this
/// worker, or were settled before.
#[derive(Clone)]
pub struct Queue {
    client: Client,
    request: ReceiveRequest,
}

/// A record that is leased to this worker. Unless it is settled in time, it is offered again.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Job {
    pub partition: u32,
    pub offset: u64,
    pub record: Record,
    /// How often it has been received, from 1.
    pub attempt: u32,
    /// Whether it is a dead letter that is being replayed.
    pub replayed: bool,
    group: u64,
    lease: u64,
}

impl Client {
    /// The first [`receive`](Queue::receive) creates the queue if there is none.
    pub fn queue(&self, group: &str, topic: &str) -> Queue {
        Queue {
            client: self.clone(),
            request: ReceiveRequest { group: group.into(), topic: topic.into(), ..Default::default() },
        }
    }
}

impl Queue {
    /// How long this worker has to settle each job. Default: 30 seconds. From 100 ms to 12 hours.
    pub fn lease(mut self, time: Duration) -> Self {
        self.request.lease_ms = Some(milliseconds(time));
        self
    }

    /// Where the queue begins, if this worker creates it. Default: the earliest record.
    pub fn from(mut self, edge: Edge) -> Self {
        self.request.from = edge.into();
        self
    }

    /// Up to `jobs_max`, which is at most 1,000; or none if `wait`, which is at most 30 seconds, passes first.
    pub async fn receive(&self, jobs_max: u32, wait: Duration) -> Result<Vec<Job>> {
        let request = &ReceiveRequest {
            records_max: Some(jobs_max),
            wait_ms: Some(milliseconds(wait).max(1)),
            ..self.request.clone()
        };
        let attempt = |channel| async move { QueuesClient::new(channel).receive(request.clone()).await };
        let received = self.client.call(Retry::Always, OUTAGE_MAX, attempt).await?;
        let jobs = received.records.into_iter().map(|leased| {
            let (Lease { partition, offset, number }, (_, record)) =
                (leased.lease.unwrap_or_default(), to_record(leased.record.unwrap_or_default()));
            Job {
                partition,
                offset,
                record,
                attempt: leased.attempt,
                replayed: leased.replayed,
                group: received.group_id,
                lease: number,
            }
        });
        Ok(jobs.collect())
    }

    /// They are done.
    pub async fn acknowledge(&self, jobs: impl IntoIterator<Item = &Job>) -> Result<usize> {
        self.settle(jobs, Outcome::Acknowledge, String::new(), None).await
    }

    /// They have failed. Each is offered again after the queue's backoff, or becomes a dead letter after its last attempt.
    pub async fn release(&self, jobs: impl IntoIterator<Item = &Job>, error: impl Display) -> Result<usize> {
        self.settle(jobs, Outcome::Release, excerpt(error), None).await
    }

    /// They become dead letters at once.
    pub async fn reject(&self, jobs: impl IntoIterator<Item = &Job>, error: impl Display) -> Result<usize> {
        self.settle(jobs, Outcome::Reject, excerpt(error), None).await
    }

    /// Their leases end this long from now.
    pub async fn extend(&self, jobs: impl IntoIterator<Item = &Job>, time: Duration) -> Result<usize> {
        self.settle(jobs, Outcome::Extend, String::new(), Some(milliseconds(time))).await
    }

    async fn settle(
        &self,
        jobs: impl IntoIterator<Item = &Job>,
        outcome: Outcome,
        error: String,
        delay_ms: Option<u32>,
    ) -> Result<usize> {
        let claim = |job: &Job| (job.group, Lease { partition: job.partition, offset: job.offset, number: job.lease });
        let (claims, mut lost) = (Vec::from_iter(jobs.into_iter().map(claim)), 0);
        for claims in
            Vec::from_iter(claims.chunk_by(|a, b| a.0 == b.0).flat_map(|claims| claims.chunks(LEASES_PER_CALL_MAX)))
        {
            let (group_id, leases) = (claims[0].0, claims.iter().map(|(_, lease)| *lease).collect());
            let request = &SettleRequest { group_id, leases, outcome: outcome.into(), error: error.clone(), delay_ms };
            let attempt = |channel| async move { QueuesClient::new(channel).settle(request.clone()).await };
            lost += self.client.call(Retry::Always, OUTAGE_MAX, attempt).await?.lost.len();
        }
        Ok(lost)
    }
}
