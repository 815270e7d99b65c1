//! A queue whose workers fail, give up and doze off, and the checks on what they are given.

use std::{collections::BTreeSet, sync::Arc};

use cauce_proto::{Result, v1::*};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::{
    any,
    clients::{Client, PAYMENTS, retries},
    guest::ATTEMPTS_MAX,
    history::Log,
    letters, one_in, pause,
};

const GROUP: &str = "workers";

/// A partition and an offset.
type Origin = (u32, u64);

pub struct Workers {
    worker: Worker,
    _running: JoinSet<()>,
}

#[derive(Clone)]
struct Worker {
    client: Client,
    facts: Arc<Mutex<Facts>>,
}

#[derive(Default)]
struct Facts {
    /// Each with its attempt. Replays aside.
    received: BTreeSet<(Origin, u32)>,
    /// Those that a worker has tried to acknowledge, and those of them that it knows to be.
    done: BTreeSet<Origin>,
    acknowledged: BTreeSet<Origin>,
}

impl Workers {
    pub async fn start(client: &Client) -> Self {
        let (name, topic, kind) = (GROUP.to_owned(), PAYMENTS.to_owned(), GroupKind::Queue.into());
        ask!(client.world, insist CreateGroupRequest { name, topic, kind, from: 0, retries: Some(retries()) });
        let worker = Worker { client: client.clone(), facts: Arc::default() };
        Self { _running: (0..fastrand::u32(1..4)).map(|_| worker.clone().live()).collect(), worker }
    }

    pub async fn finish(self, payments: &[Log]) {
        let (client, world) = (&self.worker.client, &self.worker.client.world);
        let origins =
            || (0..).zip(payments).flat_map(|(partition, log)| log.keys().map(move |&offset| (partition, offset)));
        loop {
            letters::catch_up(world, GROUP).await;
            let letters = letters::check(client, GROUP, "__dlq.workers", payments).await;
            let is_sound = |facts: &Facts| {
                assert!(
                    letters.is_disjoint(&facts.acknowledged),
                    "a record was acknowledged, and is a dead letter too"
                );
                origins().all(|origin| letters.contains(&origin) || facts.done.contains(&origin))
            };
            assert!(is_sound(&self.worker.facts.lock()), "the queue skipped a record");
            if letters.is_empty() {
                return;
            }
            ask!(world, insist ReplayDeadLettersRequest { group: GROUP.to_owned(), filter: None });
        }
    }
}

impl Worker {
    async fn live(self) {
        loop {
            if let Err(error) = self.work().await {
                assert!(error.is_transient(), "{error}");
            }
            pause(0..if self.client.stop.is_cancelled() { 50 } else { 800 }).await;
        }
    }

    async fn work(&self) -> Result<()> {
        let (world, acknowledged) = (&self.client.world, self.facts.lock().acknowledged.clone());
        let (group, topic, records_max) = (GROUP.to_owned(), PAYMENTS.to_owned(), Some(any([1, 10, 100, 100])));
        let request = ReceiveRequest { group, topic, records_max, lease_ms: Some(1500), wait_ms: Some(2000), from: 0 };
        let ReceiveResponse { records, group_id } = ask!(world, request)?;
        for LeasedRecord { lease, record, attempt, replayed } in &records {
            let (origin, record) = (origin_of(&lease.unwrap()), record.as_ref().unwrap());
            self.client.history.lock().note((PAYMENTS, origin.0), origin.1, record);
            assert!(!acknowledged.contains(&origin), "{origin:?} was acknowledged, and has come again");
            assert!(
                *attempt <= ATTEMPTS_MAX && (*replayed || self.facts.lock().received.insert((origin, *attempt))),
                "{origin:?} was leased twice"
            );
        }
        let is_moody = !self.client.stop.is_cancelled();
        if records.is_empty() || (is_moody && one_in(10)) {
            return Ok(());
        } else if is_moody && one_in(10) {
            pause(0..3000).await;
        }
        let outcome = if is_moody && one_in(3) {
            any([Outcome::Release, Outcome::Release, Outcome::Reject, Outcome::Extend])
        } else {
            Outcome::Acknowledge
        };
        let leases = Vec::from_iter(records.iter().filter_map(|leased| leased.lease));
        let mut done = BTreeSet::from_iter(leases.iter().map(origin_of).filter(|_| outcome == Outcome::Acknowledge));
        self.facts.lock().done.extend(&done);
        let request = SettleRequest {
            group_id,
            leases,
            outcome: outcome.into(),
            error: String::new(),
            delay_ms: Some(500).filter(|_| outcome == Outcome::Extend),
        };
        let lost = ask!(world, request)?.lost;
        world.count("lost leases", lost.len() as u64);
        lost.iter().for_each(|lease| _ = done.remove(&origin_of(lease)));
        assert!(
            done.into_iter().all(|origin| self.facts.lock().acknowledged.insert(origin)),
            "two workers acknowledged one record"
        );
        Ok(())
    }
}

fn origin_of(lease: &Lease) -> Origin {
    (lease.partition, lease.offset)
}
