//! How a broker's one memory setting is shared out. What is left over is for code, stacks and connections.

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// RocksDB's block cache and write buffers.
    pub database: usize,
    /// The memories of all guests.
    pub guests: usize,
    /// Produced batches that have not committed yet.
    pub produce: usize,
    /// Entries waiting for the disk.
    pub unwritten: usize,
    /// Store changes waiting for RocksDB.
    pub write_back: usize,
    /// Appends waiting to be sent, to all peers together.
    pub peers: usize,
    /// Batches being read for consumers.
    pub fetch: usize,
    /// Batches being decompressed.
    pub decoding: usize,
    /// Outputs waiting for delivery.
    pub outboxes: usize,
    /// The keys of the partition that is being compacted.
    pub compaction: usize,
}

impl Budget {
    /// With less, a share could not hold the largest thing that passes through it.
    pub const BYTES_MIN: u64 = 256 << 20;

    pub fn new(bytes: u64) -> Self {
        assert!(bytes >= Self::BYTES_MIN);
        let thirty_seconds = |count: usize| bytes as usize / 32 * count;
        Self {
            database: thirty_seconds(6),
            guests: thirty_seconds(8),
            produce: thirty_seconds(2),
            unwritten: thirty_seconds(2),
            write_back: thirty_seconds(2),
            peers: thirty_seconds(4),
            fetch: thirty_seconds(1),
            decoding: thirty_seconds(2),
            outboxes: thirty_seconds(1),
            compaction: thirty_seconds(1),
        }
    }
}
