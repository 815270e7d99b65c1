//! The latest of what a task's guest has printed. It is in the ledger, so it outlasts the broker that ran the guest.

use cauce_proto::{
    Result,
    internal::{LogChunk, TaskProgress},
};
use cauce_runtime::Logs;
use prost::Message;

use crate::ledger::{Draft, Name, Space};

/// What a chunk counts against the limit, beyond its bytes.
const CHUNK_OVERHEAD_BYTES: u64 = 32;

pub fn append(draft: &mut Draft, progress: &mut TaskProgress, logs: Logs, time: i64, bytes_max: u64) -> Result<()> {
    if bytes_max == 0 || (logs.lines.is_empty() && logs.dropped == 0) {
        return Ok(());
    }
    let chunk = LogChunk { time, version: progress.version, lines: logs.lines, dropped: logs.dropped };
    progress.log_bytes += chunk.encoded_len() as u64 + CHUNK_OVERHEAD_BYTES;
    while progress.log_bytes > bytes_max && progress.log_start < progress.log_end {
        let oldest = draft.get_raw(Space::Logs, &progress.log_start.to_key())?.unwrap_or_default();
        draft.delete(Space::Logs, progress.log_start);
        progress.log_bytes -= oldest.len() as u64 + CHUNK_OVERHEAD_BYTES;
        progress.log_start += 1;
    }
    draft.put(Space::Logs, progress.log_end, &chunk);
    progress.log_end += 1;
    Ok(())
}
