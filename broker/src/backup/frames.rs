//! Reads a cut's snapshots one after another, while it keeps the loans of the others alive.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    internal::{
        BackupFrame, BackupHeader, BatchTags, Chunk, ChunkRequest, GroupEnd, PartitionState, backup_frame::Kind,
    },
    v1::TakeBackupResponse,
};
use cauce_replication::{Position, Snapshot};
use cauce_storage::Entry;
use futures_util::{StreamExt, stream};
use prost::Message;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use super::{Cut, VERSION, cut::Part};
use crate::{broker::Broker, catalog::Role, kind, ledger::Place, peer, records::check_gaps, store::key_after};

const RENEWAL_INTERVAL: Duration = Duration::from_secs(5);
const RENEWALS_AT_ONCE_MAX: usize = 64;
/// Logs are not trimmed while they are lent, so a caller who stops reading must not keep them.
const SILENCE_MAX: Duration = Duration::from_secs(600);

struct Copier {
    broker: Arc<Broker>,
    cut: Cut,
    frames: mpsc::Sender<Result<TakeBackupResponse>>,
    /// How many of the cut's parts have been sent.
    done: AtomicUsize,
}

impl Cut {
    /// A failure is the last that it gives.
    pub fn frames(self, broker: Arc<Broker>) -> mpsc::Receiver<Result<TakeBackupResponse>> {
        let (frames, receiver) = mpsc::channel(1);
        let copier = Copier { broker, cut: self, frames, done: 0.into() };
        tokio::spawn(async move {
            let copied = tokio::select! {
                biased;
                copied = copier.copy() => copied,
                never = copier.renew() => match never {},
            };
            let Copier { frames, cut, .. } = copier;
            drop(cut);
            if let Err(error) = copied {
                let _gone = frames.send(Err(Error::unavailable(format!("the backup is incomplete: {error}")))).await;
            }
        });
        receiver
    }
}

impl Copier {
    async fn copy(&self) -> Result<()> {
        self.send(Kind::Header(BackupHeader { version: VERSION, time: self.cut.time })).await?;
        for part in &self.cut.parts {
            let snapshot = Snapshot::parse(&part.loan.snapshot).ok_or(Error::internal("a peer lent no snapshot"))?;
            let Position { term, index } = snapshot.position();
            self.send(Kind::Begin(part.group)).await?;
            let partition = match (self.cut.catalog.role(part.group), part.loan.partition.clone()) {
                (Some(Role::Partition(topic, number)), Some(state)) => {
                    Some(self.copy_records(part, (topic.id, *number as u32), state).await?)
                }
                _ => self.copy_keys(part).await.map(|()| None)?,
            };
            self.done.fetch_add(1, Ordering::Relaxed);
            self.send(Kind::End(GroupEnd { index, term, partition })).await?;
        }
        Ok(())
    }

    async fn renew(&self) -> Infallible {
        loop {
            sleep(RENEWAL_INTERVAL).await;
            let request = |part: &Part| {
                (part.lender, ChunkRequest { loan: part.loan.id, is_renewal: true, ..Default::default() })
            };
            let waiting = Vec::from_iter(self.cut.parts[self.done.load(Ordering::Relaxed)..].iter().map(request));
            let renewals = stream::iter(waiting).map(|(lender, request)| self.broker.poll(lender, request));
            renewals.buffer_unordered(RENEWALS_AT_ONCE_MAX).count().await;
        }
    }

    async fn copy_keys(&self, part: &Part) -> Result<()> {
        let mut from = Bytes::new();
        loop {
            let chunk = self.chunk(part, 0, from).await?;
            let Some(last) = chunk.pairs.last() else { return Ok(()) };
            from = key_after(&last.key).into();
            self.send(Kind::Chunk(chunk)).await?;
        }
    }

    /// Returns the state of a partition that has all those records on its disks.
    async fn copy_records(&self, part: &Part, place: Place, state: PartitionState) -> Result<PartitionState> {
        let (compacted_to, mut index_next) = (state.compaction.unwrap_or_default().end, part.loan.discarded + 1);
        let start = if self.cut.skip_archived { state.local_start } else { state.start };
        let (start, mut at, index_sent) = self.copy_archived(place, start, state.local_start).await?;
        loop {
            let entries = self.chunk(part, index_next, Bytes::new()).await?.entries;
            let mut entries = entries.into_iter().map(peer::from_wire).collect::<Result<Vec<_>>>()?;
            let Some(last) = entries.last() else { break };
            index_next = last.index + 1;
            entries.retain(|entry| entry.index > index_sent && is_needed(entry, start));
            let batches = Vec::from_iter(entries.iter().filter(|entry| entry.envelope.kind == kind::BATCH).cloned());
            if let Some(last) = batches.last() {
                check_gaps(&batches, at..state.end, compacted_to)?;
                at = last.envelope.offset_end();
            }
            self.send_entries(entries).await?;
        }
        check_gaps(&[], at..state.end, compacted_to)?;
        Ok(PartitionState { start, local_start: start, archived: 0, ..state })
    }

    /// No loan keeps the archive from expiring. So it returns where the copy starts, and then the offset and the index that it reached.
    async fn copy_archived(&self, place: Place, mut start: u64, end: u64) -> Result<(u64, u64, u64)> {
        let (broker, mut at, mut index) = (&self.broker, start, 0);
        while at < end {
            match broker.archive.read(place, at..end, i64::MIN, broker.platform.tuning.chunk_bytes).await {
                Ok(entries) => {
                    (at, index) = entries.last().map_or((end, index), |last| (last.envelope.offset_end(), last.index));
                    self.send_entries(entries).await?;
                }
                Err(error) => {
                    let now = broker.inspect(std::slice::from_ref(self.cut.catalog.partition(place)?)).await?[0].start;
                    start = Some(now.min(end)).filter(|&now| now > at).ok_or(error)?;
                    at = start;
                }
            }
        }
        Ok((start, at, index))
    }

    async fn chunk(&self, part: &Part, index: u64, key: Bytes) -> Result<Chunk> {
        self.broker.ask(part.lender, ChunkRequest { loan: part.loan.id, index, key, is_renewal: false }).await
    }

    async fn send_entries(&self, entries: Vec<Entry>) -> Result<()> {
        self.send(Kind::Chunk(Chunk { entries: entries.into_iter().map(peer::to_wire).collect(), pairs: Vec::new() }))
            .await
    }

    async fn send(&self, kind: Kind) -> Result<()> {
        let frame = BackupFrame { kind: Some(kind) }.encode_to_vec().into();
        let (raft_groups_done, raft_groups) = (self.done.load(Ordering::Relaxed) as u32, self.cut.parts.len() as u32);
        let sent =
            timeout(SILENCE_MAX, self.frames.send(Ok(TakeBackupResponse { frame, raft_groups_done, raft_groups })))
                .await;
        sent.ok().and_then(Result::ok).ok_or_else(|| Error::unavailable("its caller stopped reading"))
    }
}

/// All else in a log is in the partition's state by now.
fn is_needed(Entry { envelope, .. }: &Entry, start: u64) -> bool {
    let has_ids = || BatchTags::decode(envelope.tags.clone()).is_ok_and(|tags| !tags.ids.is_empty());
    envelope.offset_end() > start && (envelope.kind == kind::BATCH || (envelope.kind == kind::TAGS && has_ids()))
}
