//! What the members of a group send, by either protocol.

use std::{net::SocketAddr, ops::RangeInclusive};

use cauce_kafka::*;
use cauce_proto::internal::{
    KafkaBeat, KafkaCaller, KafkaJoin, KafkaLeave, KafkaMember, KafkaPing, KafkaProtocol, KafkaReceipt, KafkaState,
    KafkaSync, Slot, kafka_order::Kind,
};

use super::{
    client::{Client, Use},
    distinct,
    fault::{Fault, Outcome},
};
use crate::{
    coordinator::{ASSIGNORS, compile_pattern},
    ops::KafkaAttendance,
    pki::secret_bytes,
};

/// These two are Kafka's defaults.
const SESSION_MS: RangeInclusive<i32> = 6000..=1_800_000;
const SERVED_SESSION_MS: u32 = 45_000;
const PROTOCOLS_MAX: usize = 32;
/// Between the heartbeats of the consumer protocol, which are all that moves a rebalance on.
const INTERVAL_MS: i32 = 1000;
const INTERVAL_MS_REBALANCING: i32 = 200;
/// Of a member's id or instance, a pattern, or a protocol's name or type.
const NAME_BYTES_MAX: usize = 1024;
const CLIENT_CHARACTERS_MAX: usize = 200;

const INVITES_FROM_VERSION: i16 = 4;
const NULL_PROTOCOL_FROM_VERSION: i16 = 7;
const SKIPS_ASSIGNMENT_FROM_VERSION: i16 = 9;
const MANY_LEAVE_FROM_VERSION: i16 = 3;

impl Client {
    pub async fn join_group(&self, header: &Header, request: JoinGroupRequest) -> JoinGroupResponse {
        let protocol = (header.version < NULL_PROTOCOL_FROM_VERSION).then(String::new);
        let refusal = JoinGroupResponse { member: request.member.clone(), protocol, ..Default::default() };
        let receipt = match self.join(header, request).await {
            Ok(receipt) => receipt,
            Err(fault) => return JoinGroupResponse { error: fault.code, ..refusal },
        };
        let member = receipt.member.map_or(refusal.member.clone(), |member| member.id);
        let (0, Some(group)) = (receipt.error, receipt.group) else {
            return JoinGroupResponse { error: Code(receipt.error as i16), member, ..refusal };
        };
        let introduce = |KafkaMember { id, instance, mut protocols, .. }| JoinedMember {
            member: id,
            instance,
            metadata: protocols.pop().unwrap_or_default().metadata,
        };
        let mut response = JoinGroupResponse {
            generation: group.generation,
            protocol_type: Some(group.protocol_type),
            protocol: Some(group.protocol),
            skip_assignment: !receipt.predecessor.is_empty() && group.leader == member,
            leader: group.leader,
            member,
            members: receipt.members.into_iter().map(introduce).collect(),
            ..Default::default()
        };
        // A static leader that has restarted must not assign. An older client can only be told that another leads.
        if response.skip_assignment && header.version < SKIPS_ASSIGNMENT_FROM_VERSION {
            (response.leader, response.members) = (receipt.predecessor, Vec::new());
        }
        response
    }

    pub async fn sync_group(&self, _: &Header, request: SyncGroupRequest) -> SyncGroupResponse {
        let SyncGroupRequest { group, generation, member, instance, protocol_type, protocol, assignments } = request;
        let assignments = assignments.into_iter().map(|it| (it.member, it.assignment)).collect();
        let sync = Kind::Sync(KafkaSync { protocol_type, protocol, assignments });
        match self.attend(group, KafkaCaller { member, instance, generation }, sync).await {
            Ok(KafkaReceipt { group, member, .. }) => {
                let (protocol_type, protocol) = group.map(|group| (group.protocol_type, group.protocol)).unzip();
                let assignment = member.unwrap_or_default().assignment;
                SyncGroupResponse { protocol_type, protocol, assignment, ..Default::default() }
            }
            Err(fault) => SyncGroupResponse { error: fault.code, ..Default::default() },
        }
    }

    pub async fn heartbeat(&self, _: &Header, request: HeartbeatRequest) -> HeartbeatResponse {
        let HeartbeatRequest { group, generation, member, instance } = request;
        let outcome = self.attend(group, KafkaCaller { member, instance, generation }, Kind::Ping(KafkaPing {})).await;
        HeartbeatResponse { throttle_ms: 0, error: Fault::of(outcome).code }
    }

    pub async fn leave_group(&self, header: &Header, request: LeaveGroupRequest) -> LeaveGroupResponse {
        let is_single = header.version < MANY_LEAVE_FROM_VERSION;
        let leavers =
            if is_single { vec![Leaver { member: request.member, ..Default::default() }] } else { request.members };
        let callers = leavers.iter().cloned().map(|Leaver { member, instance, .. }| KafkaCaller {
            member,
            instance,
            generation: -1,
        });
        let leave = Kind::Leave(KafkaLeave { members: callers.collect() });
        let errors = match self.attend(request.group, KafkaCaller::default(), leave).await {
            Ok(receipt) => receipt.errors,
            Err(fault) => return LeaveGroupResponse { error: fault.code, ..Default::default() },
        };
        let left = |(Leaver { member, instance, .. }, error)| Left { member, instance, error: Code(error as i16) };
        let members = Vec::from_iter(leavers.into_iter().zip(errors).map(left));
        let error = members.first().filter(|_| is_single).map_or(Code::NONE, |only| only.error);
        LeaveGroupResponse { throttle_ms: 0, error, members }
    }

    /// Every answer has the whole assignment, so that none that is lost matters.
    pub async fn consumer_heartbeat(
        &self,
        header: &Header,
        request: ConsumerHeartbeatRequest,
    ) -> ConsumerHeartbeatResponse {
        match self.beat(header, request).await {
            Ok(receipt) => {
                let interval_ms =
                    if receipt.state() == KafkaState::Stable { INTERVAL_MS } else { INTERVAL_MS_REBALANCING };
                let KafkaMember { id, epoch, assigned, .. } = receipt.member.unwrap_or_default();
                let share = |(topic, partitions)| TopicShare { id: self.uuid(topic), partitions };
                let assignment = (epoch > 0).then(|| Share { topics: by_topic(&assigned).map(share).collect() });
                ConsumerHeartbeatResponse { member: Some(id), epoch, interval_ms, assignment, ..Default::default() }
            }
            Err(Fault { code, message }) => ConsumerHeartbeatResponse { error: code, message, ..Default::default() },
        }
    }

    async fn join(&self, header: &Header, request: JoinGroupRequest) -> Outcome<KafkaReceipt> {
        let JoinGroupRequest {
            group, session_ms, rebalance_ms, member: id, instance, protocol_type, protocols, ..
        } = request;
        if !SESSION_MS.contains(&session_ms) {
            return Err(Code::INVALID_SESSION_TIMEOUT.into());
        } else if protocols.len() > PROTOCOLS_MAX {
            return Err(Code::INVALID_REQUEST.into());
        }
        check_names([&id, &protocol_type].into_iter().chain(&instance).chain(protocols.iter().map(|it| &it.name)))?;
        let subscription = protocols.first().filter(|_| protocol_type == CONSUMER_PROTOCOL_TYPE);
        let topics = subscription.and_then(|it| Subscription::decode(&it.metadata).ok()).unwrap_or_default().topics;
        let protocols = distinct(protocols, |it| it.name.clone()).into_iter();
        let member = KafkaMember {
            session_ms: session_ms as u32,
            rebalance_ms: rebalance_ms.try_into().unwrap_or(session_ms as u32),
            protocols: protocols.map(|Protocol { name, metadata }| KafkaProtocol { name, metadata }).collect(),
            ..self.introduce(header, &id, &instance, topics)
        };
        let join =
            KafkaJoin { member: Some(member), protocol_type, is_two_step: header.version >= INVITES_FROM_VERSION };
        let caller = KafkaCaller { member: id, instance, generation: -1 };
        self.perform(KafkaAttendance { group, caller, kind: Kind::Join(join) })
            .await
            .map_err(|error| unknown(Fault::grouping(error)))
    }

    async fn beat(&self, header: &Header, request: ConsumerHeartbeatRequest) -> Outcome<KafkaReceipt> {
        check_beat(header, &request)?;
        let ConsumerHeartbeatRequest { group, member: id, epoch, instance, topics, pattern, assignor, owned, .. } =
            request;
        // The coordinator would only leave such a topic out.
        for name in topics.iter().flatten() {
            let refusal = Fault::of(self.topic(name, Uuid::default(), Use::Read).await);
            if refusal.code == Code::TOPIC_AUTHORIZATION_FAILED {
                return Err(refusal);
            }
        }
        let (has_topics, has_pattern, has_owned) = (topics.is_some(), pattern.is_some(), owned.is_some());
        let member = KafkaMember {
            session_ms: SERVED_SESSION_MS,
            rebalance_ms: request.rebalance_ms.try_into().unwrap_or(0),
            pattern: pattern.unwrap_or_default(),
            assignor,
            ..self.introduce(header, &id, &instance, topics.unwrap_or_default())
        };
        let slots = |TopicShare { id, partitions }| {
            let topic = self.topic_id(id).unwrap_or_default();
            partitions.into_iter().map(move |partition| Slot { topic, partition: partition.cast_unsigned() })
        };
        let (caller, owned) =
            (KafkaCaller { member: member.id.clone(), instance, generation: epoch }, owned.into_iter().flatten());
        let beat = KafkaBeat {
            member: Some(member),
            has_topics,
            has_pattern,
            has_owned,
            owned: owned.flat_map(slots).collect(),
        };
        self.attend(group, caller, Kind::Beat(beat)).await
    }

    async fn attend(&self, group: String, caller: KafkaCaller, kind: Kind) -> Outcome<KafkaReceipt> {
        self.order(KafkaAttendance { group, caller, kind }).await.map_err(unknown)
    }

    /// With a new id, if it has none.
    fn introduce(&self, header: &Header, id: &str, instance: &Option<String>, mut topics: Vec<String>) -> KafkaMember {
        let client: String = header.client.chars().take(CLIENT_CHARACTERS_MAX).collect();
        let host = self.actor().address.parse().map(|address: SocketAddr| format!("/{}", address.ip()));
        topics.sort_unstable();
        topics.dedup();
        KafkaMember {
            id: if id.is_empty() { format!("{client}-{}", hex::encode(secret_bytes::<16>())) } else { id.to_owned() },
            instance: instance.clone(),
            client,
            host: host.unwrap_or_default(),
            user: self.actor().user.clone(),
            topics,
            ..KafkaMember::default()
        }
    }
}

/// Those of one topic must be next to each other.
pub fn by_topic(slots: &[Slot]) -> impl Iterator<Item = (u64, Vec<i32>)> {
    slots
        .chunk_by(|a, b| a.topic == b.topic)
        .map(|run| (run[0].topic, run.iter().map(|slot| slot.partition as i32).collect()))
}

/// The member of a group that has been deleted joins again, and so makes a new one.
fn unknown(fault: Fault) -> Fault {
    fault.replace(Code::GROUP_ID_NOT_FOUND, Code::UNKNOWN_MEMBER_ID)
}

fn check_beat(header: &Header, request: &ConsumerHeartbeatRequest) -> Outcome<()> {
    let ConsumerHeartbeatRequest { member, epoch, instance, topics, pattern, assignor, owned, .. } = request;
    check_names([member].into_iter().chain(instance).chain(pattern))?;
    let flaw = match *epoch {
        _ if request.group.is_empty() => Some("the group has no name"),
        _ if member.is_empty() && (header.version > 0 || *epoch != 0) => Some("the member has no id"),
        ..-2 => Some("no epoch is below -2"),
        -2 if instance.is_none() => Some("only a static member leaves with the epoch -2"),
        0 if request.rebalance_ms < 0 => Some("a member that joins gives its time to rebalance"),
        0 if owned.as_ref().is_none_or(|owned| !owned.is_empty()) => Some("a member that joins has no partitions"),
        0 if topics.is_none() && pattern.is_none() => Some("a member that joins gives its topics, or a pattern"),
        _ => None,
    };
    if let Some(flaw) = flaw {
        return Err(Fault::new(Code::INVALID_REQUEST, flaw));
    } else if assignor.as_deref().is_some_and(|name| !ASSIGNORS.contains(&name)) {
        return Err(Fault::new(Code::UNSUPPORTED_ASSIGNOR, format_args!("the assignors are {ASSIGNORS:?}")));
    }
    let compiled = pattern.as_deref().map(compile_pattern).transpose();
    compiled.map(drop).map_err(|error| Fault::new(Code::INVALID_REGULAR_EXPRESSION, error))
}

fn check_names<'a>(mut names: impl Iterator<Item = &'a String>) -> Outcome<()> {
    match names.all(|name| name.len() <= NAME_BYTES_MAX) {
        true => Ok(()),
        false => {
            Err(Fault::new(Code::INVALID_REQUEST, format_args!("a name or pattern is over {NAME_BYTES_MAX} bytes")))
        }
    }
}
