//! A log's entries as peers, archived objects and backups carry them.

use cauce_proto::{Error, Result, internal::LogEntry};
use cauce_storage::{ENTRY_BYTES_MAX, Entry, Envelope};

pub fn to_wire(Entry { index, term, envelope, payload }: Entry) -> LogEntry {
    let mut encoded = Vec::new();
    envelope.encode(&mut encoded);
    LogEntry { index, term, envelope: encoded.into(), payload }
}

pub fn from_wire(LogEntry { index, term, mut envelope, payload }: LogEntry) -> Result<Entry> {
    let envelope = Envelope::decode(&mut envelope).filter(|envelope| envelope.frame_size(&payload) <= ENTRY_BYTES_MAX);
    Ok(Entry { index, term, envelope: envelope.ok_or(Error::internal("a peer sent a malformed entry"))?, payload })
}
