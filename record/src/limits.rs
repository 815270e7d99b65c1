//! The sizes that clients, brokers and functions agree on. Each leaves room for the one before it.

const MIB: usize = 1 << 20;

/// The key, value and headers of one record, as [`Record::size`](crate::Record::size) counts them.
pub const RECORD_BYTES_MAX: usize = MIB;

/// One batch as it is stored.
pub const BATCH_BYTES_MAX: usize = 3 * RECORD_BYTES_MAX;

/// One produce or fetch message. It is gRPC's default, so that a generated client needs no option.
pub const MESSAGE_BYTES_MAX: usize = BATCH_BYTES_MAX + MIB;

/// The records of one batch once they are decompressed.
pub const BATCH_DECOMPRESSED_BYTES_MAX: usize = 16 * MIB;

/// A function's WebAssembly module.
pub const MODULE_BYTES_MAX: usize = 64 * MIB;

/// A message that may carry a module.
pub const MODULE_MESSAGE_BYTES_MAX: usize = MODULE_BYTES_MAX + MESSAGE_BYTES_MAX;

/// How many of a producer's latest batches a partition recognises when they are sent again.
pub const BATCHES_REMEMBERED: usize = 8;

/// A record's idempotency key.
pub const ID_BYTES_MAX: usize = 256;
