//! Managing topics and functions.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use crate::{
    Client, Error, Reason, Result,
    client::{PATIENCE, Retry},
    limits::{MODULE_BYTES_MAX, MODULE_MESSAGE_BYTES_MAX},
    v1::{
        cluster_client::ClusterClient, functions_client::FunctionsClient, groups_client::GroupsClient,
        topics_client::TopicsClient, *,
    },
};

/// A topic to create. What is not set gets the cluster's default.
#[derive(Clone, Debug)]
pub struct NewTopic(CreateTopicRequest);

impl NewTopic {
    pub fn new(name: impl Into<String>) -> Self {
        Self(CreateTopicRequest { name: name.into(), ..Default::default() })
    }

    /// Default: 3.
    pub fn partitions(mut self, count: impl Into<Option<u32>>) -> Self {
        self.0.partitions = count.into();
        self
    }

    /// Default: 3, or every broker of a smaller cluster.
    pub fn replicas(mut self, count: impl Into<Option<u32>>) -> Self {
        self.0.replicas = count.into();
        self
    }

    /// -1 keeps records for ever. Default: 7 days.
    pub fn retention_ms(mut self, milliseconds: impl Into<Option<i64>>) -> Self {
        self.0.retention_ms = milliseconds.into();
        self
    }

    /// Default: 1 GiB.
    pub fn segment_bytes(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.0.segment_bytes = bytes.into();
        self
    }
}

/// A function to create or upgrade. An upgrade keeps what is not set.
#[derive(Clone, Debug)]
pub struct Deployment(DeployFunctionRequest);

impl Deployment {
    pub fn new(name: impl Into<String>) -> Self {
        Self(DeployFunctionRequest { name: name.into(), ..Default::default() })
    }

    /// The contents of a `.wasm` file.
    pub fn module(mut self, wasm: impl Into<Bytes>) -> Self {
        self.0.module = wasm.into();
        self
    }

    pub fn input(mut self, topic: impl Into<String>) -> Self {
        self.0.inputs.push(topic.into());
        self
    }

    pub fn output(mut self, topic: impl Into<String>) -> Self {
        self.0.outputs.push(topic.into());
        self
    }

    /// Where a new function begins. Default: the earliest record.
    pub fn from(mut self, edge: Edge) -> Self {
        self.0.from = edge.into();
        self
    }

    pub fn set(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.settings.insert(name.into(), value.into());
        self
    }

    pub fn unset(mut self, name: impl Into<String>) -> Self {
        self.0.unset.push(name.into());
        self
    }

    /// For each task. Default: 64 MiB.
    pub fn memory_bytes_max(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.0.memory_bytes_max = bytes.into();
        self
    }

    /// Processor time for one record. Default: 1 s.
    pub fn record_time_max(mut self, time: impl Into<Option<Duration>>) -> Self {
        self.0.record_ms_max = time.into().map(|time| time.as_millis().try_into().unwrap_or(u32::MAX));
        self
    }
}

/// Makes one call through [`Client::call`].
macro_rules! call {
    ($client:expr, $retry:ident, $stub:ident.$method:ident($request:expr)) => {{
        let request = &$request;
        let attempt = |channel| async move {
            $stub::new(channel).max_decoding_message_size(MODULE_MESSAGE_BYTES_MAX).$method(request.clone()).await
        };
        $client.call(Retry::$retry, PATIENCE, attempt).await
    }};
}

/// The gRPC API's own documentation says what each of these does and returns.
impl Client {
    pub async fn describe_cluster(&self) -> Result<DescribeClusterResponse> {
        call!(self, Always, ClusterClient.describe_cluster(DescribeClusterRequest {}))
    }

    pub async fn create_topic(&self, topic: NewTopic) -> Result<CreateTopicResponse> {
        call!(self, IfUnchanged, TopicsClient.create_topic(topic.0))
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

    pub async fn deploy_function(&self, deployment: Deployment) -> Result<Function> {
        let size = deployment.0.module.len();
        if size > MODULE_BYTES_MAX {
            let message =
                format!("a module of {size} bytes is over the limit of {MODULE_BYTES_MAX}: build it with --release");
            return Err(Error::new(Reason::TooLarge, message));
        }
        Ok(call!(self, Always, FunctionsClient.deploy_function(deployment.0))?.function.unwrap_or_default())
    }

    pub async fn list_functions(&self) -> Result<Vec<Function>> {
        Ok(call!(self, Always, FunctionsClient.list_functions(ListFunctionsRequest {}))?.functions)
    }

    pub async fn describe_function(&self, name: &str) -> Result<Function> {
        Ok(call!(self, Always, FunctionsClient.describe_function(DescribeFunctionRequest { name: name.into() }))?
            .function
            .unwrap_or_default())
    }

    pub async fn pause_function(&self, name: &str) -> Result<()> {
        call!(self, Always, FunctionsClient.pause_function(PauseFunctionRequest { name: name.into() })).map(drop)
    }

    pub async fn resume_function(&self, name: &str) -> Result<()> {
        call!(self, Always, FunctionsClient.resume_function(ResumeFunctionRequest { name: name.into() })).map(drop)
    }

    pub async fn delete_function(&self, name: &str) -> Result<()> {
        call!(self, IfUnchanged, FunctionsClient.delete_function(DeleteFunctionRequest { name: name.into() })).map(drop)
    }

    pub async fn describe_group(&self, name: &str) -> Result<DescribeGroupResponse> {
        call!(self, Always, GroupsClient.describe_group(DescribeGroupRequest { name: name.into() }))
    }

    pub async fn wait_for_group(&self, name: &str, timeout: Duration) -> Result<()> {
        let began = Instant::now();
        let attempt = |channel| async move {
            let timeout_ms = timeout.saturating_sub(began.elapsed()).as_millis().clamp(1, u64::MAX.into()) as u64;
            GroupsClient::new(channel).wait_for_group(WaitForGroupRequest { name: name.into(), timeout_ms }).await
        };
        self.call(Retry::Always, timeout, attempt).await.map(drop)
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
