//! Holds background work to a rate.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

pub struct Throttle {
    bytes_per_second: u64,
    /// When all that has been done so far is paid for.
    due: Mutex<Instant>,
}

impl Throttle {
    /// How much of the time that the work itself took counts toward it.
    const CREDIT_MAX: Duration = Duration::from_millis(100);

    pub fn new(bytes_per_second: u64) -> Self {
        Self { bytes_per_second, due: Instant::now().into() }
    }

    pub async fn pay(&self, bytes: u64) {
        let due = {
            let (mut due, now) = (self.due.lock(), Instant::now());
            let from = now.checked_sub(Self::CREDIT_MAX).unwrap_or(now).max(*due);
            *due = from + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
            *due
        };
        sleep_until(due).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn its_users_share_the_rate_and_a_rest_earns_no_burst() {
        let throttle = Throttle::new(1000);
        tokio::time::sleep(Duration::from_secs(60)).await;
        let began = Instant::now();
        tokio::join!(throttle.pay(2000), throttle.pay(3000));
        assert_eq!(began.elapsed(), Duration::from_secs(5) - Throttle::CREDIT_MAX);
    }
}
