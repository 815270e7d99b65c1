//! The ids of Kafka's idempotent producers. They need no registry, and tell their age.
//!
//! From the top, one has 42 bits of the time in milliseconds, 10 of its broker's id, and 11 of a counter.

use std::sync::atomic::{AtomicU32, Ordering};

use cauce_replication::BrokerId;

const BROKER_BITS: u32 = 10;
const COUNTER_BITS: u32 = 11;

pub fn issue(broker: BrokerId, now: i64) -> i64 {
    static COUNTER: AtomicU32 = AtomicU32::new(0);
    let (broker, count) = (broker % (1 << BROKER_BITS), COUNTER.fetch_add(1, Ordering::Relaxed) % (1 << COUNTER_BITS));
    (now << (BROKER_BITS + COUNTER_BITS) | i64::from(broker << COUNTER_BITS | count)) & i64::MAX
}

pub fn issued_at(id: i64) -> i64 {
    id >> (BROKER_BITS + COUNTER_BITS)
}
