//! Storing an event, and waiting for what a function makes of it.

use std::{sync::Arc, time::Duration};

use cauce_proto::{
    Error, Reason, Result,
    internal::{Actor, BatchTags, FunctionRecord, Receipt, Verdict, VerdictRequest, order::Kind},
    v1::{DecideRequest, DecideResponse, Position, ProduceRequest, RecordOrder},
};
use cauce_replication::GroupId;
use prost::Message;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Address, intake::Intake};
use crate::{
    broker::Broker,
    catalog::Catalog,
    security::{Need, Rights},
    task::DEADLINE_MS_MAX,
};

const DEADLINE_MS_DEFAULT: u32 = 5000;
const RESEND_DELAY: Duration = Duration::from_millis(5);

impl Broker {
    pub async fn decide(&self, actor: &Actor, request: DecideRequest) -> Result<DecideResponse> {
        let DecideRequest { topic, function, record, deadline_ms } = request;
        let deadline = match deadline_ms.unwrap_or(DEADLINE_MS_DEFAULT) {
            ms @ 1..=DEADLINE_MS_MAX => Instant::now() + Duration::from_millis(ms.into()),
            _ => return Err(Error::invalid(format_args!("a deadline is from 1 to {DEADLINE_MS_MAX} ms"))),
        };
        let prepare = async {
            // Only a refusal costs a round trip, since the function may just have been resumed.
            let function = match self.decider(&self.catalog(), actor, &function, &topic) {
                Err(_) => self.decider(&*self.catalog_confirmed().await?, actor, &function, &topic),
                found => found,
            }?;
            let topic_id = function.inputs.iter().find(|input| input.name == topic).map_or(0, |input| input.topic);
            let records = vec![record.ok_or(Error::invalid("the request has no record"))?];
            let request = ProduceRequest { topic: topic.clone(), topic_id, records, ..ProduceRequest::default() };
            self.admit_produce(&actor.user, || request.encoded_len()).await?;
            Ok((function, self.take_in(request).await?))
        };
        let early = |_| Err(Error::unavailable("the deadline passed before the event was stored"));
        let (function, intake) = timeout_at(deadline, prepare).await.unwrap_or_else(early)?;
        let (topic_id, unsure) = (intake.topic.id, "the deadline has passed, and the event may or may not be stored");
        let stored = timeout_at(deadline, self.store_asked(function.id, intake)).await;
        let (position, duplicate) = stored.unwrap_or_else(|_| Err(Error::new(Reason::OutcomeUnknown, unsure)))?;

        let (name, Position { partition, offset, .. }) = (&function.name, position);
        let stored = || format!("the event is stored at offset {offset} of partition {partition}");
        let pending = |why: &str| Error::new(Reason::TimedOut, format_args!("{}, and function {name} {why}", stored()));
        let task = function.tasks.get(partition as usize).ok_or_else(|| pending("has no task for that yet"))?;
        let answer = timeout_at(deadline, self.ask_verdict(task.group, topic_id, offset, deadline)).await;
        let Receipt { verdict, obstacle, .. } = answer
            .map_err(|_| pending("has given no verdict by the deadline"))?
            .map_err(|error| pending(&format!("does not answer: {error}")))?;
        match (verdict.map(|verdict| *verdict), obstacle) {
            (Some(Verdict { is_too_large: true, .. }), _) => {
                Err(pending("has emitted too much for a verdict: read its topics"))
            }
            (Some(Verdict { error: None, outputs, version, .. }), _) => {
                Ok(DecideResponse { outputs, position: Some(position), duplicate, version })
            }
            (Some(Verdict { error: Some(error), .. }), _) => {
                Err(Error::new(Reason::Rejected, format_args!("{}, and is a dead letter of {name}: {error}", stored())))
            }
            (None, Some(obstacle)) => Err(pending(&obstacle)),
            (None, None) if duplicate => Err(Error::new(
                Reason::AlreadyExists,
                format_args!("{} with that id, and {name} was not asked about it, or was reset past it", stored()),
            )),
            (None, None) => Err(pending("has passed it without a verdict, having been reset or deployed anew")),
        }
    }

    fn decider(&self, catalog: &Catalog, actor: &Actor, name: &str, topic: &str) -> Result<Arc<FunctionRecord>> {
        let function = catalog.function(name)?;
        let needs = Vec::from_iter(function.outputs.iter().map(|output| Need::Records(output.name.clone())));
        Rights::of(catalog, actor, self.platform.clock.now())?.check_all(&needs)?;
        if !function.inputs.iter().any(|input| input.name == topic) {
            Err(Error::invalid(format_args!(
                "function {name} does not read topic {topic:.249}: name one of its inputs"
            )))
        } else if function.order() == RecordOrder::EventTime {
            Err(Error::invalid(format_args!(
                "function {name} takes records in event-time order, and so must wait for later ones: deploy it with --order arrival"
            )))
        } else if function.paused.is_some() {
            Err(Error::new(
                Reason::Paused,
                format_args!("function {name} is paused, so this call has not stored the event"),
            ))
        } else {
            Ok(function.clone())
        }
    }

    /// Asking changes nothing, so it goes on through any failover.
    async fn ask_verdict(&self, task: GroupId, topic: u64, offset: u64, deadline: Instant) -> Result<Receipt> {
        loop {
            let wait_ms = deadline.saturating_duration_since(Instant::now()).as_millis() as u32;
            let question = Kind::Verdict(VerdictRequest { topic, offset, wait_ms });
            match self.order(Address { store: task, owner: None }, 0, question).await {
                Err(error) if error.is_transient() => sleep(RESEND_DELAY).await,
                answer => return answer,
            }
        }
    }

    /// Also returns whether an earlier call has stored it.
    async fn store_asked(&self, decider: u64, Intake { topic, mut batches, .. }: Intake) -> Result<(Position, bool)> {
        let (partition, tags, batch) = batches.pop().expect("a record is one batch");
        let (group, has_id) = (topic.partitions[partition as usize].group, !tags.ids.is_empty());
        let (batches, mut is_in_doubt) = ([(BatchTags { decider, ..tags }, Some(batch))], false);
        loop {
            match self.append(group, &batches).await {
                Ok(stored) => {
                    let original = stored.duplicates.first().map(|duplicate| duplicate.offset);
                    let offset = original.or(stored.offsets.first().copied());
                    let offset = offset.ok_or(Error::new(Reason::OutcomeUnknown, "the leader gave no offset"))?;
                    return Ok((Position { partition, offset, leader: stored.leader }, original.is_some()));
                }
                Err(error) if has_id && error.is_transient() => is_in_doubt |= !error.is_retryable(),
                Err(error) if is_in_doubt || error.reason() == Reason::Internal => {
                    return Err(Error::new(Reason::OutcomeUnknown, error));
                }
                Err(error) => return Err(error),
            }
            sleep(RESEND_DELAY).await;
        }
    }
}
