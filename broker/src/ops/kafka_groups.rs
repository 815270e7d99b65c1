//! What Kafka's clients and tools ask of a group. A refusal that only Kafka's protocol has a word for is in the receipt.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use cauce_kafka::Code;
use cauce_proto::{
    Error, Reason, Result,
    internal::{
        Actor, Deed, GroupRecord, InspectRequest, KafkaCaller, KafkaEnrolment, KafkaMember, KafkaOffset, KafkaOffsets,
        KafkaOrder, KafkaReceipt, KafkaState, KafkaView, Slot, Standing, command, kafka_order::Kind, order,
    },
};
use tokio::time::{sleep, timeout};

use crate::{
    broker::Broker,
    catalog::Group,
    controller,
    coordinator::refusal,
    security::{Need, Rights},
};

/// How soon a join or a sync that has to wait for other members asks again.
const POLL_INTERVAL_MIN: Duration = Duration::from_millis(2);
const POLL_INTERVAL_MAX: Duration = Duration::from_millis(100);
/// So that a partition that is down does not hold up a commit for long.
const INSPECTION_TIME_MAX: Duration = Duration::from_secs(1);

/// A member's join, sync, heartbeat or leave.
pub struct KafkaAttendance {
    pub group: String,
    pub caller: KafkaCaller,
    pub kind: Kind,
}

pub struct KafkaCommit {
    pub group: String,
    pub caller: KafkaCaller,
    /// Those of the offsets.
    pub topics: Vec<String>,
    pub offsets: Vec<KafkaOffset>,
}

/// Shows a group of any kind in Kafka's terms.
pub struct ViewGroup {
    pub group: String,
    pub view: KafkaView,
}

pub struct DeleteOffsets {
    pub group: String,
    /// Those of the offsets.
    pub topics: Vec<String>,
    pub offsets: Vec<KafkaOffset>,
}

/// Fails while it has members or dead letters.
pub struct DeleteIdleGroup {
    pub group: String,
}

impl Broker {
    pub async fn attend_kafka_group(&self, actor: &Actor, request: KafkaAttendance) -> Result<KafkaReceipt> {
        let KafkaAttendance { group, mut caller, kind } = request;
        let (member, may_found) = match &kind {
            Kind::Join(join) => (join.member.as_ref(), caller.member.is_empty()),
            Kind::Beat(beat) => (beat.member.as_ref(), caller.generation == 0),
            _ => (None, false),
        };
        let topics = self.readable(actor, member.map_or(&[], |member| &member.topics));
        let Some(group) = self.provide_kafka_group(actor, group, topics, may_found).await? else {
            return Ok(refusal(Code::INCONSISTENT_GROUP_PROTOCOL));
        };

        let again = if matches!(kind, Kind::Join(_)) { Kind::Join(<_>::default()) } else { Kind::Sync(<_>::default()) };
        let (mut receipt, mut interval) = (self.order_kafka(&group, caller.clone(), kind).await?, POLL_INTERVAL_MIN);
        while receipt.is_pending {
            sleep(interval).await;
            interval = (2 * interval).min(POLL_INTERVAL_MAX);
            caller.member = receipt.member.map_or(caller.member, |member| member.id);
            let order = KafkaOrder { caller: Some(caller.clone()), kind: Some(again.clone()), is_repeat: true };
            receipt = self.send_kafka(&group, order).await?;
        }

        // A pattern, or a topic that is newer than the member, must show in the group's lag before any commit.
        let (catalog, slots) = (self.catalog(), receipt.member.iter().flat_map(|member| &member.assigned));
        let assigned = BTreeSet::from_iter(slots.map(|slot| slot.topic));
        let topics = Vec::from_iter(assigned.iter().filter_map(|id| Some(catalog.topics.get(id)?.name.clone())));
        if !topics.is_empty() {
            let _tried_again = self.provide_kafka_group(actor, group.name.clone(), topics, false).await;
        }
        Ok(receipt)
    }

    pub async fn commit_kafka_offsets(&self, actor: &Actor, request: KafkaCommit) -> Result<KafkaReceipt> {
        let KafkaCommit { group, caller, topics, mut offsets } = request;
        let Some(group) = self.provide_kafka_group(actor, group, topics, caller.generation < 0).await? else {
            return Ok(refusal(Code::GROUP_ID_NOT_FOUND));
        };
        self.note_starts(&mut offsets).await;
        self.order_kafka(&group, caller, Kind::Commit(KafkaOffsets { offsets })).await
    }

    pub async fn view_kafka_group(&self, ViewGroup { group, view }: ViewGroup) -> Result<KafkaReceipt> {
        let catalog = self.catalog();
        let group = catalog.group(&group)?;
        if let Group::Outside(record) = group {
            let receipt = self.order_kafka(record, KafkaCaller::default(), Kind::View(view.into())).await?;
            if receipt.group.is_some() {
                return Ok(receipt);
            }
        } else if view == KafkaView::State {
            return Ok(KafkaReceipt { state: KafkaState::Stable.into(), ..KafkaReceipt::default() });
        }
        Ok(in_kafkas_terms(self.standings(group).await?, as_consumer_group(group).is_none()))
    }

    pub async fn delete_offsets(&self, deed: &Deed, request: DeleteOffsets) -> Result<KafkaReceipt> {
        let Some(group) = as_consumer_group(self.catalog().group(&request.group)?) else {
            return Ok(refusal(Code::NON_EMPTY_GROUP));
        };
        self.announce(deed).await?;
        self.order_kafka(&group, KafkaCaller::default(), Kind::Forget(KafkaOffsets { offsets: request.offsets })).await
    }

    pub async fn delete_idle_group(&self, deed: &Deed, DeleteIdleGroup { group: name }: DeleteIdleGroup) -> Result<()> {
        let catalog = self.catalog();
        let group = catalog.group(&name)?;
        let is_busy =
            |standing: &Standing| !standing.members.is_empty() || standing.tally.is_some_and(|tally| tally.letters > 0);
        if as_consumer_group(group).is_none() || self.standings(group).await?.iter().any(is_busy) {
            return Err(Error::invalid(format_args!(
                "{name} has members or dead letters, or is a function or a queue: see `cauce group describe`"
            )));
        }
        self.command(deed, command::Kind::DropGroup(group.id())).await.map(drop)
    }

    /// `None` if the name is a function's or a queue's. The controller is asked only if the group lacks a topic.
    async fn provide_kafka_group(
        &self,
        actor: &Actor,
        name: String,
        mut topics: Vec<String>,
        may_found: bool,
    ) -> Result<Option<Arc<GroupRecord>>> {
        controller::check_kafka_name(&name)?;
        let found = match self.look_up(|catalog| catalog.group(&name).cloned()).await {
            Err(error) if may_found && error.reason() == Reason::NotFound => None,
            found => Some(found?),
        };
        if let Some(found) = found {
            let Some(group) = as_consumer_group(&found) else { return Ok(None) };
            let catalog = self.catalog();
            let is_new =
                |topic: u64| topic != group.dead_letter_topic && group.inputs.iter().all(|it| it.topic != topic);
            topics.retain(|name| catalog.topic(name).is_ok_and(|topic| is_new(topic.id)));
            // The coordinator will refuse the call, which must not leave the group with more topics.
            let has_natives = |standing: &Standing| !standing.has_kafka_clients && !standing.members.is_empty();
            if topics.is_empty() || self.standings(&found).await?.iter().any(has_natives) {
                return Ok(Some(group));
            }
        }
        let enrolment = KafkaEnrolment { group: name.clone(), topics: topics.clone() };
        self.on_first_use(actor, &name, &topics, command::Kind::EnrolKafkaGroup(enrolment)).await.map(Some)
    }

    fn readable(&self, actor: &Actor, topics: &[String]) -> Vec<String> {
        let catalog = self.catalog();
        let rights = Rights::of_user(&catalog, &actor.user);
        topics.iter().filter(|&topic| rights.check(&Need::Records(topic.clone())).is_ok()).cloned().collect()
    }

    /// Kafka's clients do not say what expired before they read it, so the coordinator works that out.
    async fn note_starts(&self, offsets: &mut [KafkaOffset]) {
        let (catalog, mut remote) = (self.catalog(), Vec::new());
        for offset in offsets {
            let Slot { topic, partition } = offset.slot.unwrap_or_default();
            let Ok(group) = catalog.partition((topic, partition)).map(|placement| placement.group) else { continue };
            match self.local_bounds(group) {
                Some(bounds) => offset.start = bounds.start,
                None => remote.push((offset, InspectRequest { group, offset: None })),
            }
        }
        let inspecting = self.inspect_all(remote.iter().map(|(_, request)| *request).collect());
        if let Ok(Ok(partitions)) = timeout(INSPECTION_TIME_MAX, inspecting).await {
            remote.into_iter().zip(partitions).for_each(|((offset, _), partition)| offset.start = partition.start);
        }
    }

    async fn order_kafka(&self, group: &GroupRecord, caller: KafkaCaller, kind: Kind) -> Result<KafkaReceipt> {
        self.send_kafka(group, KafkaOrder { caller: Some(caller), kind: Some(kind), is_repeat: false }).await
    }

    async fn send_kafka(&self, group: &GroupRecord, order: KafkaOrder) -> Result<KafkaReceipt> {
        Ok(*self.order_group(group, order::Kind::Kafka(order.into())).await?.kafka.unwrap_or_default())
    }
}

fn as_consumer_group(group: &Group) -> Option<Arc<GroupRecord>> {
    match group {
        Group::Outside(group) if group.retries.is_none() => Some(group.clone()),
        _ => None,
    }
}

/// The brokers pass for the members of a group that `is_hosted` by them: a function or a queue.
fn in_kafkas_terms(standings: Vec<Standing>, is_hosted: bool) -> KafkaReceipt {
    let names = standings.iter().flat_map(|standing| &standing.members).map(|member| member.name.clone());
    let (mut holdings, mut offsets) = (BTreeMap::from_iter(names.map(|name| (name, Vec::new()))), Vec::new());
    for partition in standings.into_iter().flat_map(|standing| standing.partitions) {
        let progress = partition.progress.unwrap_or_default();
        let slot = Slot { topic: partition.topic, partition: progress.partition };
        let holder = if is_hosted { Some(format!("broker-{}", progress.broker)) } else { progress.member };
        holder.into_iter().for_each(|holder| holdings.entry(holder).or_default().push(slot));
        let offset = KafkaOffset { slot: Some(slot), offset: Some(progress.offset), ..KafkaOffset::default() };
        offsets.extend((!partition.is_unset).then_some(offset));
    }
    let state = if holdings.is_empty() { KafkaState::Empty } else { KafkaState::Stable };
    let member = |(id, assigned)| KafkaMember { id, client: "cauce".to_owned(), assigned, ..KafkaMember::default() };
    let members = holdings.into_iter().map(member).collect();
    KafkaReceipt { state: state.into(), members, offsets, ..KafkaReceipt::default() }
}
