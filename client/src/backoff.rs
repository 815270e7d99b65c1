//! The pauses between tries.

use std::time::Duration;

use tokio::time::sleep;

const DELAY_MIN: Duration = Duration::from_millis(5);
const DELAY_MAX: Duration = Duration::from_millis(200);

/// Doubles, with jitter so that clients do not return in step.
#[derive(Default)]
pub(crate) struct Backoff {
    delay: Duration,
}

impl Backoff {
    pub async fn pause(&mut self) {
        self.delay = (2 * self.delay).clamp(DELAY_MIN, DELAY_MAX);
        sleep(self.delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}
