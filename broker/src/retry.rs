//! How long a record that has failed waits, and when it is given up on.

use std::time::Duration;

use cauce_proto::{Error, Result, v1::RetryPolicy};

const ATTEMPTS_MAX: u32 = 1_000_000;
const BACKOFF_MS_MAX: u32 = 24 * 60 * 60 * 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retries {
    pub attempts_max: u32,
    backoff_ms_min: u32,
    backoff_ms_max: u32,
}

impl Retries {
    const DEFAULT: Self = Self { attempts_max: 5, backoff_ms_min: 100, backoff_ms_max: 30_000 };

    pub fn of(stored: Option<RetryPolicy>) -> Self {
        Self::DEFAULT.with(stored)
    }

    /// Takes over what a request sets.
    pub fn change(self, wanted: Option<RetryPolicy>) -> Result<Self> {
        let changed @ Self { attempts_max, backoff_ms_min: min, backoff_ms_max: max } = self.with(wanted);
        if !(1..=ATTEMPTS_MAX).contains(&attempts_max) {
            return Err(Error::invalid(format_args!(
                "the number of attempts cannot be {attempts_max}: choose from 1 to {ATTEMPTS_MAX}"
            )));
        }
        if min > max || max > BACKOFF_MS_MAX {
            return Err(Error::invalid(format_args!(
                "the backoff cannot run from {min} ms to {max} ms: give the shorter time first, and a day at most"
            )));
        }
        Ok(changed)
    }

    /// The wait after this many failures. The jitter keeps records that failed together from returning together.
    pub fn backoff(self, failures: u32) -> Duration {
        let doubled = u64::from(self.backoff_ms_min) << failures.saturating_sub(1).min(31);
        let jittered = doubled + fastrand::u64(..=doubled / 4);
        let (floor, ceiling) = (u64::from(self.backoff_ms_min), u64::from(self.backoff_ms_max));
        Duration::from_millis(match jittered <= ceiling {
            true => jittered,
            false => fastrand::u64((ceiling - ceiling / 4).max(floor)..=ceiling),
        })
    }

    pub fn backoff_max(self) -> Duration {
        Duration::from_millis(self.backoff_ms_max.into())
    }

    fn with(self, given: Option<RetryPolicy>) -> Self {
        let given = given.unwrap_or_default();
        Self {
            attempts_max: given.attempts_max.unwrap_or(self.attempts_max),
            backoff_ms_min: given.backoff_ms_min.unwrap_or(self.backoff_ms_min),
            backoff_ms_max: given.backoff_ms_max.unwrap_or(self.backoff_ms_max),
        }
    }
}

impl From<Retries> for RetryPolicy {
    fn from(Retries { attempts_max, backoff_ms_min, backoff_ms_max }: Retries) -> Self {
        Self {
            attempts_max: Some(attempts_max),
            backoff_ms_min: Some(backoff_ms_min),
            backoff_ms_max: Some(backoff_ms_max),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn waits_double_within_their_bounds_and_are_never_all_alike() {
        for (failures, expected) in
            [(1, 100..=125), (2, 200..=250), (5, 1600..=2000), (10, 22_500..=30_000), (u32::MAX, 22_500..=30_000)]
        {
            let waits = BTreeSet::from_iter((0..200).map(|_| Retries::DEFAULT.backoff(failures).as_millis()));
            assert!(waits.len() > 1 && waits.iter().all(|wait| expected.contains(wait)), "{failures}: {waits:?}");
        }
    }
}
