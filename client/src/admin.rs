//! Managing the cluster, its topics and its quotas.

use std::time::Duration;

use futures_util::{Stream, TryStreamExt};

use crate::{
    Client, Error, Reason, Result,
    client::{Retry, call},
    v1::{
        backups_client::BackupsClient, cluster_client::ClusterClient, evidence_client::EvidenceClient,
        quotas_client::QuotasClient, topics_client::TopicsClient, *,
    },
};

/// A topic to create. What is not set gets the cluster's default.
#[derive(Clone, Debug)]
pub struct NewTopic(CreateTopicRequest);

/// Changes to a topic. What is not set stays as it is.
#[derive(Clone, Debug)]
pub struct TopicChange(AlterTopicRequest);

impl NewTopic {
    pub fn new(name: impl Into<String>) -> Self {
        Self(CreateTopicRequest { name: name.into(), ..Default::default() })
    }
}

impl TopicChange {
    pub fn new(name: impl Into<String>) -> Self {
        Self(AlterTopicRequest { name: name.into(), ..Default::default() })
    }

    /// Allows more partitions, although most keys then move to another one.
    pub fn move_keys(mut self, allowed: bool) -> Self {
        self.0.move_keys = allowed;
        self
    }
}

/// Gives both a method for each of [`TopicSettings`].
macro_rules! topic_settings {
    ($($(#[$doc:meta])* $name:ident: $kind:ty;)*) => {
        topic_settings!(NewTopic { $($(#[$doc])* $name: $kind;)* });
        topic_settings!(TopicChange { $($(#[$doc])* $name: $kind;)* });
    };
    ($builder:ident { $($(#[$doc:meta])* $name:ident: $kind:ty;)* }) => {
        impl $builder {
            /// Changes nothing, and only says what would happen.
            pub fn dry_run(mut self, is_dry: bool) -> Self {
                self.0.dry_run = is_dry;
                self
            }

            /// Replaces all that has been set.
            pub fn settings(mut self, settings: TopicSettings) -> Self {
                self.0.settings = Some(settings);
                self
            }

            $($(#[$doc])*
            pub fn $name(mut self, value: impl Into<Option<$kind>>) -> Self {
                self.0.settings.get_or_insert_default().$name = value.into();
                self
            })*
        }
    };
}

topic_settings! {
    /// Never fewer than before. Default: 3.
    partitions: u32;
    /// Default: 3, or every broker of a smaller cluster.
    replicas: u32;
    /// -1 keeps records for ever. Default: 7 days, or for ever in a compacted topic.
    retention_ms: i64;
    /// For the whole topic, counting one replica. Default: -1, for no limit.
    retention_bytes: i64;
    /// Default: 1 GiB.
    segment_bytes: u64;
    /// Keeps only the latest record of each key. Default: false.
    compact: bool;
    /// How long compaction leaves a new record alone. Default: 10 seconds.
    compaction_lag_ms: i64;
    /// How long compaction keeps a record without a value. Default: 1 day.
    tombstone_retention_ms: i64;
    /// How far ahead of the broker's clock a timestamp may be, or -1 for any distance. Default: 1 hour.
    future_ms_max: i64;
    /// Drops the oldest records to make room when a disk runs low. Default: false.
    drop_when_full: bool;
    /// How long a record's id keeps others out. Default: 1 day.
    id_window_ms: i64;
    /// Refuses a record that is sent to another partition than its key's. Default: false.
    refuse_misplaced: bool;
    /// Copies its records to the archive. The two retentions above then say only what stays on the brokers' disks. Default: false.
    archive: bool;
    /// Default: -1, for ever.
    archive_retention_ms: i64;
    /// How long a record waits to be archived at most. Default: 15 minutes.
    archive_interval_ms: i64;
}

/// The gRPC API's own documentation says what each of these does and returns.
impl Client {
    pub async fn describe_cluster(&self) -> Result<DescribeClusterResponse> {
        call!(self, Always, ClusterClient.describe_cluster(DescribeClusterRequest {}))
    }

    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        call!(self, Always, ClusterClient.get_cluster_status(GetClusterStatusRequest {}))
    }

    pub async fn activity(&self, request: GetActivityRequest) -> Result<Activity> {
        call!(self, Always, ClusterClient.get_activity(request))
    }

    pub async fn plan_capacity(&self, request: PlanCapacityRequest) -> Result<CapacityPlan> {
        call!(self, Always, ClusterClient.plan_capacity(request))
    }

    /// `wait` is for repairs and moves that are under way. Problems are in the response, and are no error.
    pub async fn verify_cluster(&self, wait: Duration) -> Result<VerifyClusterResponse> {
        let wait_ms = wait.as_millis().clamp(1, u64::MAX.into()) as u64;
        call!(self, Always, ClusterClient.verify_cluster(VerifyClusterRequest { wait_ms }))
    }

    /// The copy is whole only if the stream ends without an error.
    pub async fn take_backup(
        &self,
        request: TakeBackupRequest,
    ) -> Result<impl Stream<Item = Result<TakeBackupResponse>> + use<>> {
        Ok(call!(self, Always, BackupsClient.take_backup(request))?.err_into())
    }

    pub async fn verify_evidence(&self, request: VerifyEvidenceRequest) -> Result<VerifyEvidenceResponse> {
        call!(self, Always, EvidenceClient.verify_evidence(request))
    }

    pub async fn add_broker(&self, request: AddBrokerRequest) -> Result<AddBrokerResponse> {
        call!(self, Always, ClusterClient.add_broker(request))
    }

    pub async fn drain_broker(&self, id: u32) -> Result<()> {
        call!(self, Always, ClusterClient.drain_broker(DrainBrokerRequest { id, cancel: false })).map(drop)
    }

    pub async fn cancel_drain(&self, id: u32) -> Result<()> {
        call!(self, Always, ClusterClient.drain_broker(DrainBrokerRequest { id, cancel: true })).map(drop)
    }

    pub async fn remove_broker(&self, id: u32) -> Result<()> {
        call!(self, IfUnchanged, ClusterClient.remove_broker(RemoveBrokerRequest { id })).map(drop)
    }

    pub async fn replace_broker(&self, request: ReplaceBrokerRequest) -> Result<ReplaceBrokerResponse> {
        call!(self, Always, ClusterClient.replace_broker(request))
    }

    pub async fn create_topic(&self, topic: NewTopic) -> Result<CreateTopicResponse> {
        call!(self, IfUnchanged, TopicsClient.create_topic(topic.0))
    }

    pub async fn alter_topic(&self, change: TopicChange) -> Result<AlterTopicResponse> {
        call!(self, Always, TopicsClient.alter_topic(change.0))
    }

    pub async fn list_topics(&self) -> Result<Vec<Topic>> {
        Ok(call!(self, Always, TopicsClient.list_topics(ListTopicsRequest {}))?.topics)
    }

    pub async fn describe_topic(&self, name: &str) -> Result<DescribeTopicResponse> {
        call!(self, Always, TopicsClient.describe_topic(DescribeTopicRequest { name: name.into(), routes_only: false }))
    }

    pub async fn delete_topic(&self, name: &str) -> Result<DeleteTopicResponse> {
        call!(self, IfUnchanged, TopicsClient.delete_topic(DeleteTopicRequest { name: name.into() }))
    }

    pub async fn find_hot_keys(&self, request: FindHotKeysRequest) -> Result<FindHotKeysResponse> {
        call!(self, Always, TopicsClient.find_hot_keys(request))
    }

    pub async fn search_records(&self, request: SearchRecordsRequest) -> Result<SearchRecordsResponse> {
        call!(self, Always, TopicsClient.search_records(request))
    }

    pub async fn set_quota(&self, quota: Quota) -> Result<()> {
        call!(self, Always, QuotasClient.set_quota(SetQuotaRequest { quota: Some(quota) })).map(drop)
    }

    pub async fn list_quotas(&self) -> Result<Vec<Quota>> {
        Ok(call!(self, Always, QuotasClient.list_quotas(ListQuotasRequest {}))?.quotas)
    }

    /// A topic, and who leads each partition as far as one broker knows.
    pub(crate) async fn routes(&self, name: &str, patience: Duration) -> Result<(Topic, Vec<Partition>)> {
        let attempt = |channel| async move {
            TopicsClient::new(channel)
                .describe_topic(DescribeTopicRequest { name: name.into(), routes_only: true })
                .await
        };
        match self.call(Retry::Always, patience, attempt).await? {
            DescribeTopicResponse { topic: Some(topic), partitions } if !partitions.is_empty() => {
                Ok((topic, partitions))
            }
            _ => Err(Error::internal("the broker described a topic without partitions")),
        }
    }
}

pub(crate) fn no_partition(topic: &Topic, partition: u32) -> Error {
    let (name, last) = (&topic.name, topic.partitions - 1);
    Error::new(Reason::NotFound, format_args!("topic {name} has no partition {partition}: choose one from 0 to {last}"))
}
