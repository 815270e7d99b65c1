//! Keeps one user or address from taking what all share.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// How many users or addresses a limiter tells apart. Beyond that it forgets one for each that is new.
const KEYS_MAX: usize = 10_000;

/// Lets each key have a burst of events, and then one in each interval.
pub struct Limiter<K> {
    interval: Duration,
    burst: u32,
    /// When each will have its whole burst again.
    rested_at: Mutex<BTreeMap<K, Instant>>,
}

impl<K: Ord + Clone> Limiter<K> {
    pub fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, rested_at: Mutex::default() }
    }

    /// Counts an event, or says how long it has to wait.
    pub fn admit(&self, key: &K) -> Result<(), Duration> {
        let (now, mut keys) = (Instant::now(), self.rested_at.lock());
        let rested_at = self.next(&keys, key, now)?;
        if keys.insert(key.clone(), rested_at).is_none() && keys.len() > KEYS_MAX {
            let idlest = keys.iter().min_by_key(|(_, rested_at)| **rested_at).map(|(key, _)| key.clone());
            idlest.map(|key| keys.remove(&key));
        }
        Ok(())
    }

    /// The same without counting it.
    pub fn peek(&self, key: &K) -> Result<(), Duration> {
        self.next(&self.rested_at.lock(), key, Instant::now()).map(drop)
    }

    fn next(&self, keys: &BTreeMap<K, Instant>, key: &K, now: Instant) -> Result<Instant, Duration> {
        let rested_at = keys.get(key).map_or(now, |&then| then.max(now)) + self.interval;
        match (rested_at - now).saturating_sub(self.interval * self.burst) {
            Duration::ZERO => Ok(rested_at),
            wait => Err(wait),
        }
    }
}

/// A number of connections, of which one key may have only a part.
pub struct Seats<K> {
    total: usize,
    each: usize,
    taken: Mutex<(usize, BTreeMap<K, usize>)>,
}

pub struct Seat<K: Ord>(Arc<Seats<K>>, K);

impl<K: Ord + Clone> Seats<K> {
    pub fn new(total: usize, each: usize) -> Arc<Self> {
        Arc::new(Self { total, each, taken: Mutex::default() })
    }

    /// The error is for the one who asked.
    pub fn take(self: &Arc<Self>, key: &K) -> Result<Seat<K>, String> {
        let (all, by_key) = &mut *self.taken.lock();
        if *all >= self.total {
            return Err(format!("the broker has its limit of {} connections: try another, or later", self.total));
        } else if by_key.get(key).is_some_and(|&own| own >= self.each) {
            return Err(format!("one client may have {} connections to a broker: close some", self.each));
        }
        *all += 1;
        *by_key.entry(key.clone()).or_default() += 1;
        Ok(Seat(self.clone(), key.clone()))
    }
}

impl<K: Ord> Drop for Seat<K> {
    fn drop(&mut self) {
        let (all, by_key) = &mut *self.0.taken.lock();
        let own = by_key.get_mut(&self.1).expect("the seat was taken");
        (*all, *own) = (*all - 1, *own - 1);
        if *own == 0 {
            by_key.remove(&self.1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_key_gets_its_burst_and_then_its_rate() {
        let (second, limiter) = (Duration::from_secs(1), Limiter::new(Duration::from_secs(1), 2));
        assert_eq!([(); 4].map(|()| limiter.admit(&1)), [Ok(()), Ok(()), Err(second), Err(second)]);
        assert_eq!([limiter.peek(&2), limiter.peek(&2), limiter.peek(&2)], [Ok(()); 3]);
        tokio::time::advance(second).await;
        assert_eq!([(); 2].map(|()| limiter.admit(&1)), [Ok(()), Err(second)]);
    }

    #[test]
    fn one_key_cannot_take_every_seat() {
        let seats = Seats::new(3, 2);
        let mut taken = Vec::from([1, 1, 1, 2, 3].map(|key| seats.take(&key)));
        assert_eq!(Vec::from_iter(taken.iter().map(Result::is_ok)), [true, true, false, true, false]);
        drop(taken.remove(0));
        assert!(seats.take(&1).is_ok());
    }
}
