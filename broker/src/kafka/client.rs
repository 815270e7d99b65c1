//! One connection's way to the core, and the lookups that most requests begin with.

use std::{cmp::Ordering, sync::Arc};

use bytes::Buf;
use cauce_kafka::{Code, Uuid};
use cauce_proto::{
    Error, Reason, Result,
    internal::{Actor, KafkaReceipt, TopicRecord},
    v1::{DescribeTopicRequest, FetchRequest, ProduceRequest},
};
use cauce_replication::GroupId;

use super::fault::{Fault, Outcome};
use crate::{
    broker::Broker,
    catalog::Catalog,
    lobby::{Caller, Lobby},
    node::Published,
    partition::Bounds,
    pki::sha256,
    security::Operation,
};

pub struct Client {
    pub broker: Arc<Broker>,
    pub lobby: Arc<Lobby>,
    pub caller: Arc<Caller>,
    /// The upper half of every topic's UUID. The lower is the topic's id.
    cluster_mark: u64,
}

#[derive(Clone, Copy)]
pub enum Use {
    See,
    Read,
    Write,
}

/// A partition that this broker leads.
pub struct Led {
    pub number: u32,
    pub group: GroupId,
    pub replica: Published,
    pub epoch: i32,
    pub bounds: Bounds,
}

impl Client {
    pub fn new(lobby: Arc<Lobby>, caller: Arc<Caller>) -> Self {
        let broker = lobby.broker.clone();
        // Without its top bit no UUID begins with a hyphen in base 64, which tools would take for an option.
        let cluster_mark = sha256(broker.platform.cluster_id.as_bytes()).get_u64() >> 1;
        Self { broker, lobby, caller, cluster_mark }
    }

    pub fn actor(&self) -> &Actor {
        &self.caller.actor
    }

    pub async fn perform<O: Operation>(&self, operation: O) -> Result<O::Answer> {
        self.broker.perform(self.actor(), "", operation).await
    }

    /// For an operation on a group, whose receipt may be a refusal.
    pub async fn order(&self, operation: impl Operation<Answer = KafkaReceipt>) -> Outcome<KafkaReceipt> {
        let receipt = self.perform(operation).await.map_err(Fault::grouping)?;
        if receipt.error == 0 { Ok(receipt) } else { Err(Code(receipt.error as i16).into()) }
    }

    pub fn uuid(&self, topic: u64) -> Uuid {
        Uuid(u128::from(self.cluster_mark) << 64 | u128::from(topic))
    }

    /// `None` for that of another cluster.
    pub fn topic_id(&self, Uuid(uuid): Uuid) -> Option<u64> {
        (uuid >> 64 == u128::from(self.cluster_mark)).then_some(uuid as u64)
    }

    pub async fn topic_name(&self, uuid: Uuid) -> Outcome<String> {
        let id = self.topic_id(uuid).ok_or(Code::UNKNOWN_TOPIC_ID)?;
        let unknown = || Error::new(Reason::NotFound, "there is no topic with this id");
        let find = |catalog: &Catalog| catalog.topics.get(&id).map(|topic| topic.name.clone()).ok_or_else(unknown);
        self.broker.look_up(find).await.map_err(|error| by_id(Fault::reading(error)))
    }

    /// By its UUID, unless that is all zeros. The right is checked first, so that a refusal does not say what exists.
    pub async fn topic(&self, name: &str, uuid: Uuid, purpose: Use) -> Outcome<Arc<TopicRecord>> {
        if uuid == Uuid::default() {
            return self.topic_by_name(name, purpose).await.map_err(Fault::reading);
        }
        match self.topic_by_name(&self.topic_name(uuid).await?, purpose).await {
            Ok(topic) if self.uuid(topic.id) == uuid => Ok(topic),
            Ok(_) => Err(Code::UNKNOWN_TOPIC_ID.into()),
            Err(error) => Err(by_id(Fault::reading(error))),
        }
    }

    /// `epoch` is the leader's as the client knows it, or negative.
    pub fn lead(&self, topic: &Outcome<Arc<TopicRecord>>, partition: i32, epoch: i32) -> Outcome<Led> {
        let (number, group) = partition_of(topic, partition)?;
        let replica = self.broker.directory().sound_replica(group).map_err(Fault::reading)?;
        let leadership = *replica.leadership.borrow();
        let (own, bounds) = (leadership.epoch as i32, replica.progress().map_err(Fault::reading)?.bounds);
        match (epoch >= 0 && leadership.leader.is_some()).then(|| epoch.cmp(&own)) {
            Some(Ordering::Less) => Err(Code::FENCED_LEADER_EPOCH.into()),
            Some(Ordering::Greater) => Err(Code::UNKNOWN_LEADER_EPOCH.into()),
            _ if leadership.term.is_none() => Err(Code::NOT_LEADER_OR_FOLLOWER.into()),
            _ => Ok(Led { number, group, replica, epoch: own, bounds }),
        }
    }

    async fn topic_by_name(&self, name: &str, purpose: Use) -> Result<Arc<TopicRecord>> {
        let (broker, actor, topic) = (&self.broker, self.actor(), name.to_owned());
        match purpose {
            Use::See => broker.permit(actor, &DescribeTopicRequest { name: topic, routes_only: true }).await,
            Use::Read => broker.permit(actor, &FetchRequest { topic, ..FetchRequest::default() }).await,
            Use::Write => broker.permit(actor, &ProduceRequest { topic, ..ProduceRequest::default() }).await,
        }?;
        broker.look_up(|catalog| catalog.topic(name).cloned()).await
    }
}

/// Its number and its Raft group.
pub fn partition_of(topic: &Outcome<Arc<TopicRecord>>, partition: i32) -> Outcome<(u32, GroupId)> {
    let (topic, number) = (topic.as_ref().map_err(Fault::clone)?, partition.cast_unsigned());
    Ok((number, topic.partitions.get(number as usize).ok_or(Code::UNKNOWN_TOPIC_OR_PARTITION)?.group))
}

/// Ids can be guessed, so a refusal must not name the topic.
pub fn by_id(fault: Fault) -> Fault {
    fault.replace(Code::UNKNOWN_TOPIC_OR_PARTITION, Code::UNKNOWN_TOPIC_ID).code.into()
}
