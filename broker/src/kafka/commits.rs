//! Committing, fetching and deleting a group's offsets.

use std::{collections::BTreeMap, sync::Arc};

use cauce_kafka::*;
use cauce_proto::internal::{KafkaCaller, KafkaOffset, KafkaReceipt, KafkaView, Slot, TopicRecord};

use super::{
    client::{Client, Use, partition_of},
    distinct, each,
    fault::{Fault, Outcome},
    members::by_topic,
};
use crate::ops::{DeleteOffsets, KafkaCommit, ViewGroup};

/// Kafka's default.
const METADATA_BYTES_MAX: usize = 4096;
const GROUP_NOT_FOUND_FROM_VERSION: i16 = 9;
const MANY_GROUPS_FROM_VERSION: i16 = 8;

/// A request's partitions, of which those without an error of their own go to the coordinator.
#[derive(Default)]
struct Sifted {
    outcomes: Vec<TopicOutcomes>,
    topics: Vec<String>,
    offsets: Vec<KafkaOffset>,
}

impl Client {
    pub async fn commit_offsets(&self, header: &Header, request: OffsetCommitRequest) -> OffsetCommitResponse {
        let OffsetCommitRequest { group, generation, member, instance, topics, .. } = request;
        let Sifted { mut outcomes, topics, offsets } = self.sift(topics).await;
        if !offsets.is_empty() {
            let caller = KafkaCaller { member, instance, generation };
            let receipt =
                self.order(KafkaCommit { group, caller, topics, offsets }).await.map_err(|fault| match fault {
                    _ if generation < 0 || header.version >= GROUP_NOT_FOUND_FROM_VERSION => fault,
                    _ => fault.replace(Code::GROUP_ID_NOT_FOUND, Code::ILLEGAL_GENERATION),
                });
            fill_in(&mut outcomes, &receipt);
        }
        OffsetCommitResponse { throttle_ms: 0, topics: outcomes }
    }

    pub async fn delete_offsets(&self, _: &Header, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
        let unset = |partition| CommitPartition { partition, offset: -1, ..Default::default() };
        let unset = |TopicPartitions { name, partitions }| CommitTopic {
            name,
            partitions: partitions.into_iter().map(unset).collect(),
            ..Default::default()
        };
        let Sifted { mut outcomes, topics, offsets } = self.sift(request.topics.into_iter().map(unset).collect()).await;
        match self.order(DeleteOffsets { group: request.group, topics, offsets }).await {
            Err(fault) => OffsetDeleteResponse { error: fault.code, ..Default::default() },
            receipt => {
                fill_in(&mut outcomes, &receipt);
                OffsetDeleteResponse { topics: outcomes, ..Default::default() }
            }
        }
    }

    pub async fn fetch_offsets(&self, header: &Header, request: OffsetFetchRequest) -> OffsetFetchResponse {
        if header.version >= MANY_GROUPS_FROM_VERSION {
            let groups = distinct(request.groups, |asked| asked.group.clone());
            let groups = each(groups, |asked| self.offsets_of(asked.group, asked.topics)).await;
            return OffsetFetchResponse { groups, ..Default::default() };
        }
        let CommittedGroup { mut topics, error, .. } = self.offsets_of(request.group, request.topics.clone()).await;
        // The first version has no place for the group's error but in each partition.
        if error != Code::NONE && header.version < 2 {
            topics =
                request.topics.into_iter().flatten().map(|asked| answer_topic(asked, |_| Err(error.into()))).collect();
        }
        OffsetFetchResponse { topics, error, ..Default::default() }
    }

    async fn sift(&self, topics: Vec<CommitTopic>) -> Sifted {
        let mut sifted = Sifted::default();
        for CommitTopic { name, id, partitions } in topics {
            let (topic, before) = (self.topic(&name, id, Use::Read).await.map_err(for_group), sifted.offsets.len());
            let mut sift = |commit: CommitPartition| {
                let partition = commit.partition;
                let kept = check_commit(&topic, commit).map(|offset| sifted.offsets.push(offset));
                PartitionOutcome { partition, error: Fault::of(kept).code }
            };
            sifted.outcomes.push(TopicOutcomes {
                name,
                id,
                partitions: partitions.into_iter().map(&mut sift).collect(),
            });
            sifted.topics.extend(topic.ok().filter(|_| sifted.offsets.len() > before).map(|topic| topic.name.clone()));
        }
        sifted
    }

    async fn offsets_of(&self, group: String, asked: Option<Vec<AskedTopic>>) -> CommittedGroup {
        let offsets = match self.order(ViewGroup { group: group.clone(), view: KafkaView::Offsets }).await {
            Ok(receipt) => receipt.offsets,
            Err(Fault { code: Code::GROUP_ID_NOT_FOUND, .. }) => Vec::new(),
            Err(fault) => return CommittedGroup { group, topics: Vec::new(), error: fault.code },
        };
        let offsets = BTreeMap::from_iter(offsets.into_iter().map(|offset| (offset.slot.unwrap_or_default(), offset)));
        let wants_all = asked.is_none();
        let mut topics = Vec::new();
        for mut asked in
            distinct(asked.unwrap_or_else(|| self.all_of(&offsets)), |asked| (asked.id, asked.name.clone()))
        {
            asked.partitions = distinct(asked.partitions, |&partition| partition);
            let topic = match self.topic(&asked.name, asked.id, Use::See).await.map_err(for_group) {
                Ok(topic) => Ok(topic.id),
                // An offset that is not known must not pass for none, or the client would start from elsewhere.
                Err(Fault { code: error @ Code::COORDINATOR_NOT_AVAILABLE, .. }) => {
                    return CommittedGroup { group, topics, error };
                }
                Err(_) if wants_all => continue,
                Err(Fault { code: Code::UNKNOWN_TOPIC_OR_PARTITION, .. }) => Ok(0),
                Err(fault) => Err(fault),
            };
            topics.push(answer_topic(asked, |partition| Ok(offsets.get(&Slot { topic: topic.clone()?, partition }))));
        }
        CommittedGroup { group, topics, error: Code::NONE }
    }

    fn all_of(&self, offsets: &BTreeMap<Slot, KafkaOffset>) -> Vec<AskedTopic> {
        let (catalog, slots) = (self.broker.catalog(), Vec::from_iter(offsets.keys().copied()));
        let ask = |(id, partitions)| {
            Some(AskedTopic { name: catalog.topics.get(&id)?.name.clone(), id: self.uuid(id), partitions })
        };
        by_topic(&slots).filter_map(ask).collect()
    }
}

fn check_commit(topic: &Outcome<Arc<TopicRecord>>, commit: CommitPartition) -> Outcome<KafkaOffset> {
    let ((partition, _), metadata) = (partition_of(topic, commit.partition)?, commit.metadata.unwrap_or_default());
    if metadata.len() > METADATA_BYTES_MAX {
        return Err(Code::OFFSET_METADATA_TOO_LARGE.into());
    }
    Ok(KafkaOffset {
        slot: Some(Slot { topic: topic.clone()?.id, partition }),
        offset: commit.offset.try_into().ok(),
        leader_epoch: Some(commit.leader_epoch).filter(|&epoch| epoch >= 0),
        metadata,
        start: 0,
    })
}

/// Gives the partitions that went to the coordinator its answers.
fn fill_in(outcomes: &mut [TopicOutcomes], receipt: &Outcome<KafkaReceipt>) {
    let sent = outcomes.iter_mut().flat_map(|topic| &mut topic.partitions).filter(|it| it.error == Code::NONE);
    for (number, outcome) in sent.enumerate() {
        outcome.error = match receipt {
            Ok(receipt) => {
                receipt.errors.get(number).map_or(Code::COORDINATOR_NOT_AVAILABLE, |&code| Code(code as i16))
            }
            Err(fault) => fault.code,
        };
    }
}

fn answer_topic<'a>(asked: AskedTopic, find: impl Fn(u32) -> Outcome<Option<&'a KafkaOffset>>) -> CommittedTopic {
    let answer = |partition: i32| match find(partition.cast_unsigned()) {
        Ok(Some(found)) => CommittedPartition {
            partition,
            offset: found.offset() as i64,
            leader_epoch: found.leader_epoch.unwrap_or(-1),
            metadata: Some(found.metadata.clone()),
            error: Code::NONE,
        },
        missing => CommittedPartition { partition, error: Fault::of(missing).code, ..Default::default() },
    };
    CommittedTopic { name: asked.name, id: asked.id, partitions: asked.partitions.into_iter().map(answer).collect() }
}

/// In an answer from a coordinator, clients do not expect to hear of leaders.
fn for_group(fault: Fault) -> Fault {
    fault.replace(Code::NOT_LEADER_OR_FOLLOWER, Code::COORDINATOR_NOT_AVAILABLE)
}
