//! The seam for the wall clock.

use std::time::{SystemTime, UNIX_EPOCH};

/// Stamps entries and records. Timeouts never use it, so it may jump.
pub trait Clock: Send + Sync {
    /// Milliseconds since 1970.
    fn now(&self) -> i64;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
    }
}
