//! The rules that place records in a topic's partitions.

use crate::Record;

/// Chooses each record's partition. A closure `FnMut(&Record, u32) -> u32` is one too.
pub trait Partitioner: Send + 'static {
    /// A number below `partitions`, which is never 0.
    fn partition(&mut self, record: &Record, partitions: u32) -> u32;
}

impl<F: FnMut(&Record, u32) -> u32 + Send + 'static> Partitioner for F {
    fn partition(&mut self, record: &Record, partitions: u32) -> u32 {
        self(record, partitions)
    }
}

/// The default: places a key as Kafka's Java client does, and records without one as [`Sticky`] does.
#[derive(Debug, Default)]
pub struct Murmur2 {
    pub keyless: Sticky,
}

impl Partitioner for Murmur2 {
    fn partition(&mut self, record: &Record, partitions: u32) -> u32 {
        match &record.key {
            Some(key) => partition_for_key(key, partitions),
            None => self.keyless.partition(record, partitions),
        }
    }
}

/// Moves to the next partition with every record. It ignores keys, so it does not suit a stateful function.
#[derive(Debug, Default)]
pub struct RoundRobin {
    next: u32,
}

impl Partitioner for RoundRobin {
    fn partition(&mut self, _: &Record, partitions: u32) -> u32 {
        let partition = self.next % partitions;
        self.next = partition + 1;
        partition
    }
}

/// Stays on one partition for 256 KiB, which fills batches, and then moves to the next. It ignores keys.
#[derive(Debug, Default)]
pub struct Sticky {
    current: u32,
    bytes: usize,
}

impl Sticky {
    const RUN_BYTES: usize = 256 << 10;

    /// Short-lived producers should begin at random, or they all fill the same partition.
    pub fn starting_at(partition: u32) -> Self {
        Self { current: partition, bytes: 0 }
    }
}

impl Partitioner for Sticky {
    fn partition(&mut self, record: &Record, partitions: u32) -> u32 {
        if self.bytes >= Self::RUN_BYTES {
            *self = Self::starting_at(self.current % partitions + 1);
        }
        self.bytes += record.size().max(1);
        self.current % partitions
    }
}

/// The partition in which brokers, and Kafka's Java client, put this key.
pub fn partition_for_key(key: &[u8], partitions: u32) -> u32 {
    (murmur2(key) & 0x7fff_ffff) % partitions
}

/// The 32-bit MurmurHash2, with Kafka's seed.
fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks();
    let mut hash = words.iter().fold(SEED ^ key.len() as u32, |hash, &word| {
        let word = u32::from_le_bytes(word).wrapping_mul(MULTIPLIER);
        hash.wrapping_mul(MULTIPLIER) ^ (word ^ word >> 24).wrapping_mul(MULTIPLIER)
    });
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte))).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MULTIPLIER);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn murmur2_gives_the_hashes_of_kafkas_java_client() {
        for (key, hash) in [
            ("21", -973932308),
            ("foobar", -790332482),
            ("a-little-bit-long-string", -985981536),
            ("a-little-bit-longer-string", -1486304829),
            ("abc", 479470107),
        ] {
            assert_eq!(murmur2(key.as_bytes()) as i32, hash, "{key}");
        }
    }

    #[test]
    fn round_robin_visits_each_partition_in_turn() {
        let mut rule = RoundRobin::default();
        assert_eq!([(); 5].map(|()| rule.partition(&Record::default(), 3)), [0, 1, 2, 0, 1]);
    }

    #[test]
    fn sticky_moves_on_after_a_run() {
        let (mut rule, record) = (Sticky::starting_at(u32::MAX), Record::new(vec![0; Sticky::RUN_BYTES / 2]));
        assert_eq!([(); 7].map(|()| rule.partition(&record, 3)), [0, 0, 1, 1, 2, 2, 0]);
    }
}
