//! Storing records.

use std::time::Duration;

use cauce_proto::{
    Error, Reason, Result,
    internal::{Actor, AppendRequest, AppendResponse, BatchTags, TaggedBatch},
    v1::{Duplicate, Position, ProduceRequest, ProduceResponse},
};
use cauce_record::Batch;
use cauce_replication::GroupId;
use futures_util::future::join_all;
use prost::Message;
use tokio::time::timeout;

use super::intake::{Intake, KafkaProduce, Layout};
use crate::{
    broker::Broker,
    ids::{Originals, Screened},
    metrics::Stopwatch,
    node::{Draft, Pending},
    route::Call,
};

/// A leader that has kept its majority this long without committing has a stalled disk.
const COMMIT_TIME_MAX: Duration = Duration::from_secs(30);

/// A request whose batches have their places in line.
pub struct Produce {
    parts: Vec<Part>,
    layout: Layout,
    /// Whether it is known already that it will not succeed.
    pub failed: bool,
}

/// What a request has for one partition.
struct Part {
    partition: u32,
    leader: u32,
    outcome: Outcome,
}

enum Outcome {
    Queued(Queued),
    Known(Result<Stored>),
}

struct Queued(Pending, Originals, Stopwatch);

/// A batch's offset, and the records that were left out of it.
type Stored = (u64, Vec<Duplicate>);

impl Broker {
    pub async fn produce(&self, actor: &Actor, request: ProduceRequest) -> Result<ProduceResponse> {
        self.start_produce(actor, request).await?.finish().await
    }

    /// Appends batches, in order, through the partition's leader. A pledge may come without one.
    pub async fn append(&self, group: GroupId, batches: &[(BatchTags, Option<Batch>)]) -> Result<AppendResponse> {
        let attempt = |target| async move {
            if target == self.id {
                return self.append_here(group, batches).await;
            }
            let tagged = |(tags, batch): &(BatchTags, Option<Batch>)| TaggedBatch {
                tags: Some(tags.clone()),
                batch: batch.as_ref().map(|batch| batch.bytes().clone()).unwrap_or_default(),
            };
            let request = AppendRequest { group, batches: batches.iter().map(tagged).collect() };
            self.ask(target, request).await
        };
        let numbered = batches.iter().all(|(tags, _)| tags.writer.is_some());
        self.route(group, if numbered { Call::RepeatableWrite } else { Call::Write }, attempt).await
    }

    pub async fn append_forwarded(&self, AppendRequest { group, batches }: AppendRequest) -> Result<AppendResponse> {
        let parse = |TaggedBatch { tags, batch }| {
            let batch =
                (!batch.is_empty()).then(|| Batch::parse(batch).and_then(|batch| batch.check_size().map(|()| batch)));
            Ok((tags.unwrap_or_default(), batch.transpose().map_err(Error::invalid)?))
        };
        self.append_here(group, &batches.into_iter().map(parse).collect::<Result<Vec<_>>>()?).await
    }

    async fn append_here(&self, group: GroupId, batches: &[(BatchTags, Option<Batch>)]) -> Result<AppendResponse> {
        let mut queued = Vec::new();
        for (tags, batch) in batches {
            queued.push(self.enqueue(group, tags.clone(), batch.as_ref()).await?.committed());
        }
        let (offsets, mut duplicates): (_, Vec<_>) = join_all(queued).await.into_iter().collect::<Result<_>>()?;
        Ok(AppendResponse { offsets, leader: self.id, duplicates: duplicates.pop().unwrap_or_default() })
    }

    async fn enqueue(&self, group: GroupId, tags: BatchTags, batch: Option<&Batch>) -> Result<Queued> {
        let stopwatch = self.instruments.time_append();
        let room = self.produce_room.take(batch.map_or(0, |batch| batch.bytes().len()) + tags.ids.len()).await?;
        let Some(batch) = batch.filter(|_| !tags.ids.is_empty()) else {
            return Ok(Queued(
                self.node.append(group, Draft::new(tags, batch, None), room).await,
                Originals::default(),
                stopwatch,
            ));
        };
        let Screened { tags, batch, term, claim, originals } = self.screen(group, tags, batch).await?;
        Ok(Queued(
            self.node.append(group, Draft::new(tags, batch.as_ref(), Some(term)), (room, claim)).await,
            originals,
            stopwatch,
        ))
    }

    /// Checks the whole request before any of it is stored. Returns as soon as no later request can overtake this one:
    /// once it is queued here, if it is `direct`, and otherwise once it is stored, since it may have to be sent on.
    pub async fn start_produce(&self, actor: &Actor, request: ProduceRequest) -> Result<Produce> {
        self.admit_produce(&actor.user, || request.encoded_len()).await?;
        let direct = request.direct;
        Ok(self.start(self.take_in(request).await?, direct).await)
    }

    /// The same, always `direct`. The quota is charged for the whole request of which this is a part.
    pub async fn produce_batch(&self, request: KafkaProduce) -> Result<Produce> {
        Ok(self.start(self.take_in_kafka(request).await?, true).await)
    }

    async fn start(&self, Intake { topic, batches, layout }: Intake, direct: bool) -> Produce {
        let start = |(partition, tags, batch): (u32, BatchTags, Batch)| {
            let group = topic.partitions[partition as usize].group;
            async move {
                if direct {
                    let queued = self.enqueue(group, tags, Some(&batch)).await;
                    let outcome = queued.map_or_else(|error| Outcome::Known(Err(error)), Outcome::Queued);
                    return Part { partition, leader: self.id, outcome };
                }
                let stored = self.append(group, &[(tags, Some(batch))]).await;
                let leader = stored.as_ref().map_or(0, |stored| stored.leader);
                let no_offset = || Error::new(Reason::OutcomeUnknown, "the leader gave no offset");
                let stored =
                    stored.and_then(|stored| Ok((*stored.offsets.first().ok_or_else(no_offset)?, stored.duplicates)));
                Part { partition, leader, outcome: Outcome::Known(stored) }
            }
        };
        let parts = join_all(batches.into_iter().map(start)).await;
        let failed = parts.iter().any(|part| matches!(part.outcome, Outcome::Known(Err(_))));
        Produce { parts, layout, failed }
    }
}

impl Produce {
    /// Waits until the batches have committed.
    pub async fn finish(self) -> Result<ProduceResponse> {
        let finish = |Part { partition, leader, outcome }| async move {
            let (offset, duplicates) = match outcome {
                Outcome::Queued(queued) => queued.committed().await,
                Outcome::Known(stored) => stored,
            }?;
            Ok((Position { partition, leader, offset }, duplicates))
        };
        let (stored, failed): (Vec<Result<_>>, Vec<_>) =
            join_all(self.parts.into_iter().map(finish)).await.into_iter().partition(Result::is_ok);
        let stored: Vec<_> = stored.into_iter().flatten().collect();
        let worst =
            failed.into_iter().filter_map(Result::err).max_by_key(|error| error.reason() == Reason::OutcomeUnknown);
        match worst {
            None => Ok(respond(stored, self.layout)),
            Some(error) if stored.is_empty() => Err(error),
            Some(error) => {
                let partitions: Vec<_> = stored.iter().map(|(position, _)| position.partition).collect();
                Err(Error::new(
                    Reason::OutcomeUnknown,
                    format_args!("only partitions {partitions:?} are known to have stored their records: {error}"),
                ))
            }
        }
    }
}

impl Queued {
    async fn committed(self) -> Result<Stored> {
        let stalled = |_| Err(Error::new(Reason::OutcomeUnknown, "the partition's leader did not commit in time"));
        let committed = timeout(COMMIT_TIME_MAX, self.0).await.unwrap_or_else(stalled);
        self.2.stop(committed.as_ref().err());
        committed.map(|offset| (offset, self.1.duplicates(offset)))
    }
}

fn respond(mut parts: Vec<(Position, Vec<Duplicate>)>, layout: Layout) -> ProduceResponse {
    let Layout::Records(places) = layout else {
        let (position, duplicates) = parts.pop().expect("a batch is one part");
        return ProduceResponse { positions: vec![position], duplicates };
    };
    let mut response = ProduceResponse::default();
    for (number, (part, place)) in (0..).zip(places) {
        let (first, duplicates) = &parts[part];
        let (offset, is_duplicate) = Duplicate::locate(duplicates, first.offset, place);
        response.positions.push(Position { offset, ..*first });
        response.duplicates.extend(is_duplicate.then_some(Duplicate { number, offset }));
    }
    response
}
