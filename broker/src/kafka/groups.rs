//! Listing, describing and deleting groups. Functions, queues and groups of native members pass for classic ones.

use cauce_kafka::*;
use cauce_proto::{
    internal::{KafkaGroup, KafkaMember, KafkaReceipt, KafkaState, KafkaView, Slot},
    v1,
};

use super::{
    client::Client,
    distinct, each,
    fault::{Fault, Outcome},
    members::by_topic,
    metadata::home_of,
};
use crate::ops::{DeleteIdleGroup, ViewGroup};

const NOT_FOUND_FROM_VERSION: i16 = 6;
/// For a group that Kafka's clients do not have.
const NATIVE_PROTOCOL: &str = "cauce";

impl Client {
    /// Tools ask every broker and add up the answers, so each lists only the groups whose home it is.
    pub async fn list_groups(&self, _: &Header, request: ListGroupsRequest) -> ListGroupsResponse {
        let is_wanted =
            |filter: &[String], word: &str| filter.is_empty() || filter.iter().any(|it| it.eq_ignore_ascii_case(word));
        match self.list_own().await {
            Ok(mut groups) => {
                groups
                    .retain(|group| is_wanted(&request.states, &group.state) && is_wanted(&request.types, &group.kind));
                ListGroupsResponse { groups, ..Default::default() }
            }
            Err(fault) => ListGroupsResponse { error: fault.code, ..Default::default() },
        }
    }

    pub async fn describe_groups(&self, header: &Header, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
        let describe = |group: String| async move {
            match self.view(&group, false).await {
                Ok(receipt) => ClassicGroup { group, ..self.describe_classic(receipt) },
                Err(fault @ Fault { code: Code::GROUP_ID_NOT_FOUND, .. }) => {
                    let error = if header.version >= NOT_FOUND_FROM_VERSION { fault.code } else { Code::NONE };
                    ClassicGroup {
                        group,
                        error,
                        message: fault.message,
                        state: "Dead".to_owned(),
                        ..Default::default()
                    }
                }
                Err(Fault { code, message }) => ClassicGroup { group, error: code, message, ..Default::default() },
            }
        };
        DescribeGroupsResponse { throttle_ms: 0, groups: each(distinct(request.groups, String::clone), describe).await }
    }

    pub async fn describe_consumer_groups(
        &self,
        _: &Header,
        request: ConsumerDescribeRequest,
    ) -> ConsumerDescribeResponse {
        let describe = |group: String| async move {
            match self.view(&group, true).await {
                Ok(receipt) => ConsumerGroup { group, ..self.describe_served(receipt) },
                Err(Fault { code, message }) => ConsumerGroup { group, error: code, message, ..Default::default() },
            }
        };
        ConsumerDescribeResponse {
            throttle_ms: 0,
            groups: each(distinct(request.groups, String::clone), describe).await,
        }
    }

    pub async fn delete_groups(&self, _: &Header, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
        let delete = |group: String| async move {
            let deleted = self.perform(DeleteIdleGroup { group: group.clone() }).await.map_err(Fault::grouping);
            let Fault { code, message } = Fault::of(deleted).replace(Code::INVALID_REQUEST, Code::NON_EMPTY_GROUP);
            DeletedGroup { group, error: code, message }
        };
        DeleteGroupsResponse { throttle_ms: 0, groups: each(distinct(request.groups, String::clone), delete).await }
    }

    async fn list_own(&self) -> Outcome<Vec<ListedGroup>> {
        let (mut groups, nodes) =
            (self.perform(v1::ListGroupsRequest {}).await.map_err(Fault::grouping)?.groups, self.nodes());
        groups.retain(|group| home_of(&group.name, &nodes).is_none_or(|home| home.id == self.broker.id as i32));
        let list = |v1::Group { name: group, .. }| async move {
            let receipt = match self.order(ViewGroup { group: group.clone(), view: KafkaView::State }).await {
                Err(Fault { code: Code::GROUP_ID_NOT_FOUND, .. }) => return Ok(None),
                receipt => receipt?,
            };
            let (state, KafkaGroup { is_served, protocol_type, .. }) = summary(&receipt);
            let kind = if is_served { "consumer" } else { "classic" }.to_owned();
            Ok(Some(ListedGroup { group, protocol_type, state, kind }))
        };
        each(groups, list).await.into_iter().filter_map(Outcome::transpose).collect()
    }

    /// Each protocol has its own request, and tools try both.
    async fn view(&self, group: &str, is_served: bool) -> Outcome<KafkaReceipt> {
        match self.order(ViewGroup { group: group.to_owned(), view: KafkaView::Members }).await? {
            receipt if summary(&receipt).1.is_served == is_served => Ok(receipt),
            _ => Err(Fault::new(Code::GROUP_ID_NOT_FOUND, "the group uses the other protocol")),
        }
    }

    fn describe_classic(&self, receipt: KafkaReceipt) -> ClassicGroup {
        let ((state, group), is_stable) = (summary(&receipt), receipt.state() == KafkaState::Stable);
        let describe = |member: KafkaMember| {
            let KafkaMember { id, instance, client, host, protocols, mut assignment, assigned, .. } = member;
            let mut metadata = protocols.into_iter().find(|it| it.name == group.protocol).unwrap_or_default().metadata;
            if receipt.group.is_none() {
                let shares = self.name_shares(&assigned).topics.into_iter();
                let topics =
                    Vec::from_iter(shares.map(|it| TopicPartitions { name: it.name, partitions: it.partitions }));
                metadata =
                    Subscription { topics: topics.iter().map(|it| it.name.clone()).collect(), ..Default::default() }
                        .encode();
                assignment = Assignment { topics, ..Default::default() }.encode();
            }
            let (metadata, assignment) = if is_stable { (metadata, assignment) } else { Default::default() };
            ClassicMember { member: id, instance, client, host, metadata, assignment }
        };
        let members = receipt.members.iter().cloned().map(describe).collect();
        let protocol = if is_stable { group.protocol } else { String::new() };
        ClassicGroup { state, protocol_type: group.protocol_type, protocol, members, ..Default::default() }
    }

    fn describe_served(&self, receipt: KafkaReceipt) -> ConsumerGroup {
        let (state, KafkaGroup { generation: epoch, protocol: assignor, .. }) = summary(&receipt);
        let describe = |member: KafkaMember| ConsumerMember {
            assignment: self.name_shares(&member.assigned),
            target: self.name_shares(&member.target),
            member: member.id,
            instance: member.instance,
            epoch: member.epoch,
            client: member.client,
            host: member.host,
            topics: member.topics,
            pattern: Some(member.pattern),
            ..Default::default()
        };
        let members = receipt.members.into_iter().map(describe).collect();
        ConsumerGroup { state, epoch, assignment_epoch: epoch, assignor, members, ..Default::default() }
    }

    fn name_shares(&self, slots: &[Slot]) -> NamedShare {
        let (catalog, mut slots) = (self.broker.catalog(), slots.to_vec());
        slots.sort_unstable();
        let name = |(id, partitions)| {
            Some(NamedTopicShare { id: self.uuid(id), name: catalog.topics.get(&id)?.name.clone(), partitions })
        };
        NamedShare { topics: by_topic(&slots).filter_map(name).collect() }
    }
}

/// Its state in Kafka's word, and its record.
fn summary(receipt: &KafkaReceipt) -> (String, KafkaGroup) {
    let state = match receipt.state() {
        KafkaState::Empty => "Empty",
        KafkaState::Gathering => "PreparingRebalance",
        KafkaState::Assigning => "CompletingRebalance",
        KafkaState::Reconciling => "Reconciling",
        KafkaState::Stable => "Stable",
    };
    let (protocol_type, protocol) = (CONSUMER_PROTOCOL_TYPE.to_owned(), NATIVE_PROTOCOL.to_owned());
    (state.to_owned(), receipt.group.clone().unwrap_or(KafkaGroup { protocol_type, protocol, ..KafkaGroup::default() }))
}
