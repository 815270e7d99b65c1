//! Topics, as clients see them.

use std::sync::Arc;

use cauce_proto::{
    Error, Reason, Result,
    internal::{CommandResult, Deed, Inspection, Placement, TopicRecord, command::Kind},
    v1::{
        AlterTopicRequest, AlterTopicResponse, CreateTopicRequest, CreateTopicResponse, DeleteTopicRequest,
        DeleteTopicResponse, DescribeTopicRequest, DescribeTopicResponse, ListTopicsRequest, ListTopicsResponse,
        Partition, Topic,
    },
};

use crate::{broker::Broker, catalog::Catalog, placement};

impl Broker {
    pub async fn create_topic(&self, deed: &Deed, request: CreateTopicRequest) -> Result<CreateTopicResponse> {
        let dry_run = request.dry_run;
        let record = self.command(deed, Kind::CreateTopic(request)).await?.topic.unwrap_or_default();
        let mut warnings = self.advise(&record);
        if !dry_run && let Err(error) = self.inspect(&record.partitions).await {
            warnings.push(format!("the topic exists, but {error}"));
        }
        Ok(CreateTopicResponse { topic: Some(describe(&record)), warnings })
    }

    pub async fn alter_topic(&self, deed: &Deed, request: AlterTopicRequest) -> Result<AlterTopicResponse> {
        let (settings, dry_run, before) = (request.settings.unwrap_or_default(), request.dry_run, self.catalog());
        let CommandResult { topic, functions, .. } = self.command(deed, Kind::AlterTopic(request)).await?;
        let record = topic.unwrap_or_default();
        let mut warnings =
            if settings.partitions.or(settings.replicas).is_some() { self.advise(&record) } else { Vec::new() };
        if before.topics.get(&record.id).is_some_and(|before| before.partitions.len() < record.partitions.len()) {
            warnings.extend(
                record
                    .compact
                    .then(|| "a key that moves leaves its last value behind, where nothing supersedes it".to_owned()),
            );
            warnings.push(
                "producers, and consumers outside a group, use new partitions only once they are started again"
                    .to_owned(),
            );
        }
        // Until then a function may still write by the old rules.
        if !dry_run {
            warnings.extend(self.await_adoptions(&functions).await);
        }
        Ok(AlterTopicResponse { topic: Some(describe(&record)), warnings })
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
        let partitions = (0..).zip(&topic.partitions).zip(inspections).map(
            |((id, placement), Inspection { leader, start, local_start, archived, end, misplaced, .. })| Partition {
                id,
                leader,
                replicas: placement::brokers(placement),
                start,
                end,
                misplaced,
                local_start,
                archived,
            },
        );
        Ok(DescribeTopicResponse { topic: Some(describe(&topic)), partitions: partitions.collect() })
    }

    pub async fn delete_topic(&self, deed: &Deed, request: DeleteTopicRequest) -> Result<DeleteTopicResponse> {
        let paused = self.command(deed, Kind::DeleteTopic(request)).await?.functions;
        Ok(DeleteTopicResponse { paused_functions: paused.into_iter().map(|function| function.name).collect() })
    }

    /// Finds a topic that has this partition, for the data path. An `id` of 0 matches any.
    pub(super) async fn resolve_topic(&self, name: &str, id: u64, partition: Option<u32>) -> Result<Arc<TopicRecord>> {
        let find = |catalog: &Catalog| match catalog.topic(name)? {
            topic if id == 0 || id == topic.id => partition_of(topic, partition.unwrap_or(0)).map(|_| topic.clone()),
            _ => Err(Error::new(
                Reason::NotFound,
                format_args!("topic {name} has been deleted and created anew: start again on the new one"),
            )),
        };
        self.look_up(find).await
    }

    /// On a shape that works, but is probably not what was wanted.
    fn advise(&self, topic: &TopicRecord) -> Vec<String> {
        let (Topic { partitions, replicas, .. }, mut warnings) = (describe(topic), Vec::new());
        let brokers =
            self.catalog().cluster.brokers.iter().filter(|broker| placement::is_open(broker)).count().max(1) as u32;
        if !partitions.is_multiple_of(brokers) {
            warnings.push(format!(
                "the partition count {partitions} is not a multiple of the {brokers} brokers, so load will be uneven: {} \
                 would spread evenly",
                partitions.next_multiple_of(brokers)
            ));
        }
        if replicas < 3 {
            warnings.push(format!(
                "with a replica count of {replicas}, losing one broker stops a partition or loses its records: 3 is safe"
            ));
        }
        warnings
    }
}

fn partition_of(topic: &TopicRecord, number: u32) -> Result<&Placement> {
    topic.partitions.get(number as usize).ok_or_else(|| {
        let (name, last) = (&topic.name, topic.partitions.len() - 1);
        Error::new(
            Reason::NotFound,
            format_args!("topic {name} has no partition {number}: choose one from 0 to {last}"),
        )
    })
}

pub fn describe(topic: &TopicRecord) -> Topic {
    Topic {
        id: topic.id,
        name: topic.name.clone(),
        partitions: topic.partitions.len() as u32,
        replicas: topic.partitions.first().map_or(0, |placement| placement.replicas.len() as u32),
        retention_ms: topic.retention_ms,
        segment_bytes: topic.segment_bytes,
        retention_bytes: topic.retention_bytes,
        compact: topic.compact,
        compaction_lag_ms: topic.compaction_lag_ms,
        tombstone_retention_ms: topic.tombstone_retention_ms,
        future_ms_max: topic.future_ms_max,
        drop_when_full: topic.drop_when_full,
        id_window_ms: topic.id_window_ms,
        refuse_misplaced: topic.refuse_misplaced,
        archive: topic.archive,
        archive_retention_ms: topic.archive_retention_ms,
        archive_interval_ms: topic.archive_interval_ms,
        has_schema: topic.has_schema,
    }
}
