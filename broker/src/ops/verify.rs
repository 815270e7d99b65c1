//! Compares the replicas of every group, while they go on working.
//!
//! The leader appends a mark, and each replica notes its state as it applies that entry. So the states can be compared
//! however far apart the replicas are by then.

use std::{collections::BTreeMap, time::Duration};

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    internal::{
        Inspection, LogDigest, LogDigestRequest, Mark, MarkRequest, PartitionState, Placement, StateDigest,
        StateDigestRequest, Write,
    },
    v1::{VerifyClusterRequest, VerifyClusterResponse},
};
use cauce_replication::{BrokerId, GroupId};
use cauce_storage::Seek;
use futures_util::{StreamExt, future::try_join_all, stream};
use prost::Message;
use tokio::time::{Instant, sleep, timeout};

use super::status::PROBLEMS_MAX;
use crate::{
    broker::{Broker, PATIENCE},
    catalog::Role,
    health::Survey,
    kind,
    node::Capture,
    partition::Bounds,
    peer::Question,
    placement,
    pools::blocking,
    records,
    route::Call,
    store::key_after,
};

/// How long a broker that does not answer is waited for.
const ABSENCE_MAX: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_millis(200);
const GROUPS_AT_ONCE_MAX: usize = 8;
/// How many chunks of records one digest covers.
const DIGEST_CHUNKS: usize = 16;

/// Why a group could not be verified.
enum Finding {
    /// It may pass.
    Obstacle(String),
    Disagreement(String),
}

impl From<Error> for Finding {
    fn from(error: Error) -> Self {
        Self::Obstacle(error.to_string())
    }
}

impl Broker {
    pub async fn verify_cluster(&self, request: VerifyClusterRequest) -> Result<VerifyClusterResponse> {
        let wait = super::long_wait(request.wait_ms);
        let (mut waited, mut outcomes) = (Duration::ZERO, BTreeMap::<GroupId, Result<u64, Finding>>::new());
        loop {
            let began = Instant::now();
            let catalog = self.catalog_confirmed().await.unwrap_or_else(|_| self.catalog());
            let survey = Survey::take(self, &catalog).await;
            waited += began.elapsed() + RETRY_DELAY;

            let is_open = |outcome: Option<&Result<_, _>>| matches!(outcome, None | Some(Err(Finding::Obstacle(_))));
            let open = catalog
                .roles()
                .map(|role| role.placement())
                .filter(|placement| is_open(outcomes.get(&placement.group)));
            let checks: Vec<_> = open.map(|placement| self.verify_group(placement, &survey)).collect();
            // The first round's reading takes as long as it must, and is no waiting.
            let retried_at = (!outcomes.is_empty()).then(Instant::now);
            outcomes.extend(stream::iter(checks).buffer_unordered(GROUPS_AT_ONCE_MAX).collect::<Vec<_>>().await);

            let is_absent =
                |placement: &Placement| placement::brokers(placement).iter().any(|id| !survey.reports.contains_key(id));
            let is_worth_waiting = |placement: &Placement| {
                is_open(outcomes.get(&placement.group)) && (waited < ABSENCE_MAX || !is_absent(placement))
            };
            if waited < wait && catalog.roles().any(|role| is_worth_waiting(role.placement())) {
                // Counted only now, so that what this round's survey found is looked at again after a long read.
                waited += retried_at.map_or(Duration::ZERO, |at| at.elapsed());
                sleep(RETRY_DELAY).await;
                continue;
            }
            let mut response = VerifyClusterResponse::default();
            for role in catalog.roles() {
                match &outcomes[&role.placement().group] {
                    Ok(records) => {
                        (response.raft_groups, response.records) =
                            (response.raft_groups + 1, response.records + records)
                    }
                    Err(Finding::Disagreement(what)) => response.problems.insert(0, format!("{role}: {what}")),
                    Err(Finding::Obstacle(what)) => response.problems.push(format!("{role}: {what}")),
                }
            }
            response.problems.truncate(PROBLEMS_MAX);
            return Ok(response);
        }
    }

    pub async fn mark_here(&self, MarkRequest { group }: MarkRequest) -> Result<Mark> {
        Ok(Mark { index: self.node.order(group, kind::MARK, Bytes::new()).await.await? })
    }

    pub async fn digest_state(&self, StateDigestRequest { group, mark }: StateDigestRequest) -> Result<StateDigest> {
        let missed = || Error::unavailable(format_args!("the replica on broker {} is behind", self.id));
        let mut replica = self.directory().replica(group).ok_or_else(missed)?;
        let _behind = timeout(PATIENCE, replica.progress.wait_for(|progress| progress.applied >= mark)).await.is_ok();
        let mut digest = Context::new(&SHA256);
        let image = match self.node.visit(move |node| node.take_mark(group, mark)).await?.ok_or_else(missed)? {
            Capture::Store(image) => image.await.map_err(|_| missed())?,
            Capture::Partition(partition) => {
                let Bounds { local_start: start, end, .. } = partition.bounds;
                let state = PartitionState { start: 0, local_start: 0, cleaning: None, ..partition.state() };
                digest.update(&state.encode_to_vec());
                return Ok(StateDigest { sha256: finish(digest), start, end });
            }
        };
        let (database, chunk_bytes) = (self.database.clone(), self.platform.tuning.chunk_bytes);
        let hash = move || {
            let mut from = Vec::new();
            while let pairs @ [.., (last, _)] =
                &database.export(&image, &from, chunk_bytes).map_err(Error::internal)?[..]
            {
                for (key, value) in pairs.iter().cloned() {
                    digest.update(&Write { key, value: Some(value) }.encode_length_delimited_to_vec());
                }
                from = key_after(last);
            }
            Ok(StateDigest { sha256: finish(digest), ..StateDigest::default() })
        };
        let digest = blocking(hash).await;
        // Its log is short, and nothing else reads it until a restart depends on it.
        let mut seek = Seek::Index(0);
        while let Some(last) = self.read_entries(group, &replica, seek, mark + 1, chunk_bytes).await?.last() {
            seek = Seek::Index(last.index + 1);
        }
        digest
    }

    pub async fn digest_log(&self, LogDigestRequest { group, offset, end }: LogDigestRequest) -> Result<LogDigest> {
        let (replica, chunk_bytes) = (self.directory().sound_replica(group)?, self.platform.tuning.chunk_bytes);
        let progress = replica.progress()?;
        // One that has restarted since the mark may not have applied that far again.
        if progress.bounds.end < end {
            return Err(Error::unavailable("its replica is behind"));
        }
        let mut tally =
            Tally { digest: Context::new(&SHA256), records: 0, offset, end, room: DIGEST_CHUNKS * chunk_bytes };
        while tally.room > 0 && tally.offset < end && !progress.bounds.is_dirty() {
            let entries = self.read_batches(group, &replica, progress, Seek::Offset(tally.offset), chunk_bytes).await?;
            tally = self.decoding(move || tally.add(entries)).await?;
        }
        let bounds = replica.progress()?.bounds;
        if progress.bounds.is_dirty() || bounds.compaction != progress.bounds.compaction {
            return Err(Error::unavailable(format_args!("broker {} is compacting it", self.id)));
        }
        let Tally { digest, records, offset, .. } = tally;
        Ok(LogDigest {
            sha256: finish(digest),
            records,
            offset_next: offset,
            start: bounds.local_start,
            compaction: bounds.compaction.index,
        })
    }

    /// Also says which group it was.
    async fn verify_group(&self, placement: &Placement, survey: &Survey) -> (GroupId, Result<u64, Finding>) {
        let outcome = match survey.health(placement).faults {
            faults if !faults.is_empty() => Err(Finding::Obstacle(faults.join("; "))),
            _ if placement.moving => Err(Finding::Obstacle("it is moving to other replicas".to_owned())),
            _ => self.compare(placement.group, &placement::brokers(placement)).await,
        };
        (placement.group, outcome)
    }

    /// Returns how many records it has.
    async fn compare(&self, group: GroupId, brokers: &[BrokerId]) -> Result<u64, Finding> {
        let mark =
            self.route(group, Call::RepeatableWrite, |target| self.ask(target, MarkRequest { group })).await?.index;
        let states = self.ask_all(brokers, StateDigestRequest { group, mark }).await?;
        agreed(
            brokers,
            &Vec::from_iter(states.iter().map(|state| &state.sha256)),
            format_args!("its state at entry {mark}"),
        )?;
        let StateDigest { start: mut offset, end, .. } = states[0];
        // One that was short of room may have run ahead of its log.
        if states.iter().any(|state| state.start != offset) {
            return Err(Finding::Obstacle("its replicas begin at different offsets".to_owned()));
        }
        let (mut records, mut stuck_since) = (0, Instant::now());
        while offset < end {
            let logs = self.ask_all(brokers, LogDigestRequest { group, offset, end }).await.and_then(|logs| {
                let is_even = logs.iter().all(|log| log.compaction == logs[0].compaction);
                is_even.then_some(logs).ok_or_else(|| Error::unavailable("it is being compacted"))
            });
            let logs = match logs {
                // What has been compared so far is worth a wait.
                Err(_) if stuck_since.elapsed() < PATIENCE / 4 => {
                    sleep(RETRY_DELAY).await;
                    continue;
                }
                logs => logs?,
            };
            stuck_since = Instant::now();
            match logs.iter().map(|log| log.start).max().filter(|&start| start > offset) {
                Some(start) => offset = start,
                None => {
                    let logs: Vec<_> = logs.into_iter().map(|log| (log.sha256, log.records, log.offset_next)).collect();
                    let (_, count, offset_next) =
                        agreed(brokers, &logs, format_args!("its records from offset {offset}"))?;
                    (records, offset) = (records + count, (offset + 1).max(*offset_next));
                }
            }
        }
        if let Some(Role::Partition(topic, number)) = self.catalog().role(group)
            && topic.was_archived
        {
            let Inspection { start, archived, .. } = self.inspect(&topic.partitions[*number..=*number]).await?[0];
            self.archive.check_whole((topic.id, *number as u32), start..archived).await?;
        }
        Ok(records)
    }

    async fn ask_all<Q: Question + Copy>(&self, brokers: &[BrokerId], question: Q) -> Result<Vec<Q::Answer>> {
        let ask = |&broker| async move {
            self.ask(broker, question)
                .await
                .map_err(|error| Error::new(error.reason(), format_args!("broker {broker}: {error}")))
        };
        try_join_all(brokers.iter().map(ask)).await
    }
}

/// Records are hashed decoded, since replicas that compacted in different steps may have encoded them differently.
struct Tally {
    digest: Context,
    records: u64,
    /// Of the next record.
    offset: u64,
    end: u64,
    /// How many more bytes it takes.
    room: usize,
}

impl Tally {
    fn add(mut self, entries: Vec<cauce_storage::Entry>) -> Result<Self> {
        let offset_end = entries.last().map_or(self.end, |last| self.end.min(last.envelope.offset_end()));
        for entry in entries {
            for record in records::of_batch(entry.payload)? {
                let (offset, record) = record?;
                if (self.offset..self.end).contains(&offset) {
                    let encoded = records::to_message(offset, record).encode_length_delimited_to_vec();
                    self.digest.update(&encoded);
                    (self.records, self.offset, self.room) =
                        (self.records + 1, offset + 1, self.room.saturating_sub(encoded.len()));
                    if self.room == 0 {
                        return Ok(self);
                    }
                }
            }
        }
        Ok(Self { offset: offset_end, ..self })
    }
}

fn agreed<'a, T: PartialEq>(
    brokers: &[BrokerId],
    answers: &'a [T],
    what: impl std::fmt::Display,
) -> Result<&'a T, Finding> {
    match answers.iter().position(|answer| *answer != answers[0]) {
        None => Ok(&answers[0]),
        Some(odd) => {
            Err(Finding::Disagreement(format!("brokers {} and {} disagree on {what}", brokers[0], brokers[odd])))
        }
    }
}

fn finish(digest: Context) -> Bytes {
    Bytes::copy_from_slice(digest.finish().as_ref())
}
