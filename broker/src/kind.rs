//! The kinds of entry, in one place so that no number is used twice. Each is stored, so none is ever reused.

/// Opens a term, or stands in for an entry that compaction has dropped.
pub const NOTHING: u8 = 0;
/// In a partition: its payload is a record batch, and its tags are `BatchTags`.
pub const BATCH: u8 = 1;
/// In a Store: starts a session, and so ends any earlier one.
pub const OPEN: u8 = 2;
/// In a Store: its payload is a `StoreEntry`.
pub const WRITE: u8 = 3;
/// In a partition: its tags are `TrimTags`.
pub const TRIM: u8 = 4;
/// In a partition: its tags are `CompactTags`.
pub const COMPACT: u8 = 5;
/// Has each replica note its state, so that they can be compared.
pub const MARK: u8 = 6;
/// In a partition: `BatchTags` alone. They are a pledge, or of a batch whose records were all duplicates or have been compacted
/// away.
pub const TAGS: u8 = 7;
pub const MEMBERSHIP: u8 = cauce_replication::KIND_MEMBERSHIP;
