//! Topics, as clients see them.

use cauce_proto::{
    Error, Reason, Result,
    internal::{Inspection, Placement, TopicRecord, command::Kind},
    v1::{
        CreateTopicRequest, CreateTopicResponse, DeleteTopicRequest, DeleteTopicResponse, DescribeTopicRequest,
        DescribeTopicResponse, ListTopicsRequest, ListTopicsResponse, Partition, Topic,
    },
};
use std::sync::Arc;

use crate::{broker::Broker, catalog::Catalog};

impl Broker {
    pub async fn create_topic(&self, request: CreateTopicRequest) -> Result<CreateTopicResponse> {
        let record = self.command(Kind::CreateTopic(request)).await?.topic.unwrap_or_default();
        let (topic, brokers) = (describe(&record), self.catalog().cluster.brokers.len() as u32);
        let mut warnings = Vec::new();
        if !topic.partitions.is_multiple_of(brokers) {
            let (partitions, even) = (topic.partitions, topic.partitions.next_multiple_of(brokers));
            warnings.push(format!("the partition count {partitions} is not a multiple of the {brokers} brokers, so load will be uneven: {even} would spread evenly"));
        }
        if topic.replicas < 3 {
            warnings.push(format!(
                "with a replica count of {}, losing one broker stops a partition or loses its records: 3 is safe",
                topic.replicas
            ));
        }
        if let Err(error) = self.inspect(&record.partitions).await {
            warnings.push(format!("the topic exists, but {error}"));
        }
        Ok(CreateTopicResponse { topic: Some(topic), warnings })
    }

    pub async fn list_topics(&self, _: ListTopicsRequest) -> Result<ListTopicsResponse> {
        let mut topics: Vec<_> = self.catalog_confirmed().await?.topics.values().map(|topic| describe(topic)).collect();
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(ListTopicsResponse { topics })
    }

    pub async fn describe_topic(&self, request: DescribeTopicRequest) -> Result<DescribeTopicResponse> {
        let (topic, inspections) = if request.routes_only {
            let topic = self.look_up(|catalog| catalog.topic(&request.name).cloned()).await?;
            let hint = |placement: &Placement| self.leader_of(placement.group).unwrap_or(placement.replicas[0].broker);
            let hints =
                topic.partitions.iter().map(|placement| Inspection { leader: hint(placement), ..Default::default() });
            (topic.clone(), hints.collect())
        } else {
            let topic = self.catalog_confirmed().await?.topic(&request.name)?.clone();
            (topic.clone(), self.inspect(&topic.partitions).await?)
        };
        let partitions =
            (0..).zip(&topic.partitions).zip(inspections).map(|((id, placement), Inspection { leader, end, .. })| {
                Partition {
                    id,
                    leader,
                    replicas: placement.replicas.iter().map(|replica| replica.broker).collect(),
                    start: 0,
                    end,
                }
            });
        Ok(DescribeTopicResponse { topic: Some(describe(&topic)), partitions: partitions.collect() })
    }

    pub async fn delete_topic(&self, request: DeleteTopicRequest) -> Result<DeleteTopicResponse> {
        let paused = self.command(Kind::DeleteTopic(request)).await?.functions;
        Ok(DeleteTopicResponse { paused_functions: paused.into_iter().map(|function| function.name).collect() })
    }

    /// Finds a topic for the data path. An `id` of 0 matches any.
    pub(super) async fn resolve_topic(&self, name: &str, id: u64) -> Result<Arc<TopicRecord>> {
        let find = |catalog: &Catalog| match catalog.topic(name)? {
            topic if id == 0 || id == topic.id => Ok(topic.clone()),
            _ => Err(Error::new(
                Reason::NotFound,
                format_args!("topic {name} has been deleted and created anew: start again on the new one"),
            )),
        };
        self.look_up(find).await
    }
}

pub(super) fn partition_of(topic: &TopicRecord, number: u32) -> Result<&Placement> {
    topic.partitions.get(number as usize).ok_or_else(|| {
        let (name, last) = (&topic.name, topic.partitions.len() - 1);
        Error::new(
            Reason::NotFound,
            format_args!("topic {name} has no partition {number}: choose one from 0 to {last}"),
        )
    })
}

fn describe(topic: &TopicRecord) -> Topic {
    Topic {
        id: topic.id,
        name: topic.name.clone(),
        partitions: topic.partitions.len() as u32,
        replicas: topic.partitions.first().map_or(0, |placement| placement.replicas.len() as u32),
        retention_ms: topic.retention_ms,
        segment_bytes: topic.segment_bytes,
    }
}
