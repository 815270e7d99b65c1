//! Holds each client to its quota on this broker.

use std::{collections::BTreeMap, time::Duration};

use cauce_proto::{Error, Result};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::broker::Broker;

/// The name whose quota goes for all that have none.
const DEFAULT: &str = "*";
/// How much of its rate a client can save up.
const BURST: Duration = Duration::from_secs(1);
/// A request to produce waits in memory, so this bounds what a client has waiting to a second's worth.
const PRODUCE_WAIT_MAX: Duration = Duration::from_secs(1);
const FETCH_WAIT_MAX: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Flow {
    Produce,
    Fetch,
}

/// For each client that has been busy lately: its rate, and when that will have paid for all it has had.
#[derive(Default)]
pub struct Meters(Mutex<BTreeMap<(String, Flow), (u64, Instant)>>);

impl Meters {
    /// Returns how long the client must wait for what it has had before. If that is over `wait_max`, nothing is charged.
    fn charge(&self, client: &str, flow: Flow, rate: u64, bytes: usize, wait_max: Duration) -> Duration {
        let (now, key, mut meters) = (Instant::now(), (client.to_owned(), flow), self.0.lock());
        let rested = now.checked_sub(BURST).unwrap_or(now);
        if !meters.contains_key(&key) {
            meters.retain(|_, (_, paid_at)| *paid_at > rested);
        }
        // A new quota forgives what was owed under the old.
        let paid_at =
            meters.get(&key).filter(|(then, _)| *then == rate).map_or(rested, |(_, paid_at)| rested.max(*paid_at));
        let wait = paid_at.saturating_duration_since(now);
        if wait <= wait_max {
            meters.insert(key, (rate, paid_at + Duration::from_secs_f64(bytes as f64 / rate as f64)));
        }
        wait
    }
}

impl Broker {
    /// Waits until the client may write this much.
    pub async fn admit_produce(&self, client: &str, bytes: impl FnOnce() -> usize) -> Result<()> {
        let Some(rate) = self.rate(client, Flow::Produce) else { return Ok(()) };
        match self.meters.charge(client, Flow::Produce, rate, bytes(), PRODUCE_WAIT_MAX) {
            Duration::ZERO => {}
            wait if wait <= PRODUCE_WAIT_MAX => sleep(wait).await,
            _ => return Err(over_quota(client, "produce", rate)),
        }
        Ok(())
    }

    /// For a client that is slowed down but never refused: charges it, and returns how long it is in debt now.
    pub fn charge_produce(&self, client: &str, bytes: usize) -> Duration {
        let charge = |rate, bytes| self.meters.charge(client, Flow::Produce, rate, bytes, Duration::MAX);
        self.rate(client, Flow::Produce).map_or(Duration::ZERO, |rate| charge(rate, bytes).max(charge(rate, 0)))
    }

    /// Waits out the debt that it has now, or until a new quota forgives it.
    pub async fn await_produce_quota(&self, client: &str) {
        let mut left = Duration::MAX;
        while let debt = left.min(self.charge_produce(client, 0))
            && !debt.is_zero()
        {
            sleep(debt.min(PRODUCE_WAIT_MAX)).await;
            left = debt.saturating_sub(PRODUCE_WAIT_MAX);
        }
    }

    /// Waits until the client may read, and charges it for the `size` of what `read` returns. That is given its rate.
    pub async fn admit_fetch<T, F: Future<Output = Result<T>>>(
        &self,
        client: &str,
        read: impl FnOnce(Option<u64>) -> F,
        size: impl FnOnce(&T) -> usize,
    ) -> Result<T> {
        let Some(rate) = self.rate(client, Flow::Fetch) else { return read(None).await };
        let wait = self.meters.charge(client, Flow::Fetch, rate, 0, Duration::MAX);
        if !wait.is_zero() {
            sleep(wait.min(FETCH_WAIT_MAX)).await;
        }
        if wait > FETCH_WAIT_MAX {
            return Err(over_quota(client, "fetch", rate));
        }
        read(Some(rate))
            .await
            .inspect(|read| _ = self.meters.charge(client, Flow::Fetch, rate, size(read), Duration::MAX))
    }

    fn rate(&self, client: &str, flow: Flow) -> Option<u64> {
        let catalog = self.directory().catalog.borrow();
        let quota = catalog.quotas.get(client).or_else(|| catalog.quotas.get(DEFAULT))?;
        if flow == Flow::Produce { quota.produce_rate } else { quota.fetch_rate }
    }
}

fn over_quota(client: &str, what: &str, rate: u64) -> Error {
    Error::unavailable(format_args!(
        "{client:?} is over its {what} quota of {rate} bytes a second: slow down, or see `cauce quota`"
    ))
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_client_gets_its_rate_and_one_seconds_burst() {
        advance(Duration::from_secs(60)).await;
        let meters = Meters::default();
        let waits =
            |client| [(); 6].map(|()| meters.charge(client, Flow::Produce, 1000, 500, PRODUCE_WAIT_MAX).as_millis());
        assert_eq!(waits("ann"), [0, 0, 0, 500, 1000, 1500]);
        assert_eq!(waits("ann"), [1500; 6], "what is refused is not charged");
        assert_eq!(waits("bob")[..3], [0; 3]);
        advance(Duration::from_secs(60)).await;
        assert_eq!(waits("ann"), [0, 0, 0, 500, 1000, 1500]);
    }
}
