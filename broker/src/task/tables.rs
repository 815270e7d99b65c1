//! A task's own copies of its lookup tables. They are in its ledger, so a failover has nothing to load again.

use cauce_proto::{
    Result,
    internal::{TablePartition, TableProgress, TaskProgress},
};

use super::{backlog::Backlog, shelves::Shelf};
use crate::ledger::Draft;

/// Keeps the copies of the topics that are still wanted, and begins the others. Each is given by its id and partition count.
pub fn adopt(progress: &mut TaskProgress, wanted: &[(u64, u32)], now: i64) {
    let mut copies = std::mem::take(&mut progress.tables);
    for &(topic, partitions) in wanted {
        let kept = copies.extract_if(.., |copy| copy.topic == topic).next();
        let mut copy =
            kept.unwrap_or_else(|| TableProgress { topic, shelf: Shelf::make(progress), ..TableProgress::default() });
        copy.partitions.resize(copy.partitions.len().max(partitions as usize), unread(now));
        progress.tables.push(copy);
    }
    progress.shelves_stale.extend(copies.iter().map(|copy| copy.shelf));
}

pub fn are_loaded(progress: &TaskProgress) -> bool {
    progress.tables.iter().flat_map(|table| &table.partitions).all(|partition| partition.is_loaded)
}

pub fn bytes(progress: &TaskProgress) -> u64 {
    progress.tables.iter().map(|table| table.bytes).sum()
}

/// Takes in some of a backlog. Returns whether more of it is left.
pub fn update(
    draft: &mut Draft,
    progress: &mut TaskProgress,
    (table, partition): (usize, usize),
    backlog: &mut Backlog,
    now: i64,
) -> Result<bool> {
    let TableProgress { topic, shelf, ref partitions, .. } = progress.tables[table];
    // It has been away for so long that a deletion may have been compacted away unseen.
    if partitions[partition].offset > 0 && backlog.tombstones_before > Some(partitions[partition].current_at) {
        let partitions = vec![unread(now); partitions.len()];
        progress.tables[table] = TableProgress { topic, shelf: Shelf(shelf).replace(progress), bytes: 0, partitions };
        return Ok(false);
    }
    let (copy, (events, _)) = (&mut progress.tables[table], backlog.peek()?);
    for event in &*events {
        let Some(key) = &event.record.key else { continue };
        // A copy, since the value shares the memory of its whole batch.
        let value = event.record.value.as_deref().map(bytes::Bytes::copy_from_slice);
        copy.bytes = copy.bytes.saturating_add_signed(Shelf(shelf).swap(draft, key, value)?.1);
    }
    let (count, partition) = (events.len(), &mut copy.partitions[partition]);
    if partition.offset == 0 {
        partition.current_at = now;
    }
    partition.offset = backlog.advance(count);
    if partition.offset == backlog.end {
        (partition.is_loaded, partition.current_at) = (partition.is_loaded || backlog.is_confirmed, now);
    }
    Ok(!backlog.is_empty())
}

fn unread(now: i64) -> TablePartition {
    TablePartition { offset: 0, is_loaded: false, current_at: now }
}
