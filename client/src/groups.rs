//! Managing consumer groups and their dead letters.

use std::{fmt::Display, ops::RangeInclusive, time::Duration};

use futures_util::{Stream, TryStreamExt, stream};
use tokio::time::Instant;

use crate::{
    Client, Header, Record, Result, Start,
    client::{Retry, call},
    v1::{self, dead_letters_client::DeadLettersClient, groups_client::GroupsClient, reset_group_request::To, *},
};

/// How often a record is tried, and how long it waits in between. What is not set keeps its value, or gets its default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retries(pub(crate) RetryPolicy);

impl Retries {
    /// The first counts. Default: 5.
    pub fn attempts_max(mut self, attempts: impl Into<Option<u32>>) -> Self {
        self.0.attempts_max = attempts.into();
        self
    }

    /// The first wait, which then doubles, and the longest. Default: 100 ms to 30 seconds.
    pub fn backoff(mut self, range: impl Into<Option<RangeInclusive<Duration>>>) -> Self {
        let bounds = range.into().map(|range| (milliseconds(*range.start()), milliseconds(*range.end())));
        (self.0.backoff_ms_min, self.0.backoff_ms_max) = bounds.unzip();
        self
    }
}

/// A group of outside clients to create.
#[derive(Clone, Debug)]
pub struct NewGroup(CreateGroupRequest);

impl NewGroup {
    /// For [members](Client::join), who each read whole partitions.
    pub fn consumers(name: impl Into<String>, topic: impl Into<String>) -> Self {
        Self(CreateGroupRequest {
            name: name.into(),
            topic: topic.into(),
            kind: GroupKind::Consumers.into(),
            ..Default::default()
        })
    }

    /// For [workers](Client::queue), who compete for single records.
    pub fn queue(name: impl Into<String>, topic: impl Into<String>, retries: Retries) -> Self {
        Self(CreateGroupRequest {
            kind: GroupKind::Queue.into(),
            retries: Some(retries.0),
            ..Self::consumers(name, topic).0
        })
    }

    /// Default: the earliest record.
    pub fn from(mut self, edge: Edge) -> Self {
        self.0.from = edge.into();
        self
    }
}

/// What to change about a group of outside clients. What is not set stays.
#[derive(Clone, Debug)]
pub struct GroupChange(AlterGroupRequest);

impl GroupChange {
    pub fn new(name: impl Into<String>) -> Self {
        Self(AlterGroupRequest { name: name.into(), ..Default::default() })
    }

    /// Only a queue has them.
    pub fn retries(mut self, retries: Retries) -> Self {
        self.0.retries = Some(retries.0);
        self
    }
}

/// Where a group is to go on from.
#[derive(Clone, Debug)]
pub struct Reset(ResetGroupRequest);

impl Reset {
    pub fn new(group: impl Into<String>, to: Start) -> Self {
        let to = match to {
            Start::Earliest => To::Edge(Edge::Earliest.into()),
            Start::Latest => To::Edge(Edge::Latest.into()),
            Start::Offset(offset) => To::Offset(offset),
            Start::Time(time) => To::Timestamp(time),
        };
        Self(ResetGroupRequest { name: group.into(), to: Some(to), ..Default::default() })
    }

    /// Default: all the group's topics.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.0.topic = Some(topic.into());
        self
    }

    /// Default: all partitions.
    pub fn partition(mut self, partition: impl Into<Option<u32>>) -> Self {
        self.0.partition = partition.into();
        self
    }

    /// Needed for a function that has state.
    pub fn state(mut self, choice: StateChoice) -> Self {
        self.0.state = choice.into();
        self
    }

    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.0.dry_run = dry_run;
        self
    }
}

/// The gRPC API's own documentation says what each of these does and returns.
impl Client {
    pub async fn create_group(&self, group: NewGroup) -> Result<Group> {
        Ok(call!(self, IfUnchanged, GroupsClient.create_group(group.0))?.group.unwrap_or_default())
    }

    pub async fn alter_group(&self, change: GroupChange) -> Result<Group> {
        Ok(call!(self, Always, GroupsClient.alter_group(change.0))?.group.unwrap_or_default())
    }

    pub async fn list_groups(&self) -> Result<Vec<Group>> {
        Ok(call!(self, Always, GroupsClient.list_groups(ListGroupsRequest {}))?.groups)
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

    pub async fn reset_group(&self, reset: Reset) -> Result<ResetGroupResponse> {
        call!(self, IfUnchanged, GroupsClient.reset_group(reset.0))
    }

    pub async fn delete_group(&self, name: &str) -> Result<()> {
        call!(self, IfUnchanged, GroupsClient.delete_group(DeleteGroupRequest { name: name.into() })).map(drop)
    }

    /// It fetches a page at a time.
    pub fn dead_letters(
        &self,
        group: &str,
        filter: DeadLetterFilter,
    ) -> impl Stream<Item = Result<DeadLetter>> + use<> {
        let first = ListDeadLettersRequest { group: group.into(), filter: Some(filter), ..Default::default() };
        let pages = stream::try_unfold((self.clone(), Some(first)), |(client, request)| async move {
            let Some(request) = request else { return Ok(None) };
            let page = call!(client, Always, DeadLettersClient.list_dead_letters(request))?;
            let next = (!page.next_page_token.is_empty())
                .then(|| ListDeadLettersRequest { page_token: page.next_page_token, ..request });
            Ok::<_, crate::Error>(Some((stream::iter(page.dead_letters.into_iter().map(Ok)), (client, next))))
        });
        pages.try_flatten()
    }

    pub async fn summarize_dead_letters(
        &self,
        group: &str,
        filter: DeadLetterFilter,
    ) -> Result<SummarizeDeadLettersResponse> {
        let request = SummarizeDeadLettersRequest { group: group.into(), filter: Some(filter) };
        call!(self, Always, DeadLettersClient.summarize_dead_letters(request))
    }

    /// Returns how many.
    pub async fn replay_dead_letters(&self, group: &str, filter: DeadLetterFilter) -> Result<u64> {
        let request = ReplayDeadLettersRequest { group: group.into(), filter: Some(filter) };
        Ok(call!(self, Always, DeadLettersClient.replay_dead_letters(request))?.count)
    }

    /// Returns how many.
    pub async fn discard_dead_letters(&self, group: &str, filter: DeadLetterFilter, reason: &str) -> Result<u64> {
        let request = DiscardDeadLettersRequest { group: group.into(), filter: Some(filter), reason: reason.into() };
        Ok(call!(self, Always, DeadLettersClient.discard_dead_letters(request))?.count)
    }
}

/// A record from a response, such as a dead letter's, and its offset.
pub fn to_record(v1::Record { key, value, headers, timestamp, offset, .. }: v1::Record) -> (u64, Record) {
    let headers = headers.into_iter().map(|v1::Header { name, value }| Header { name, value }).collect();
    (offset, Record { key, value, headers, timestamp })
}

pub fn to_message(Record { key, value, headers, timestamp }: Record) -> v1::Record {
    let headers = headers.into_iter().map(|Header { name, value }| v1::Header { name, value }).collect();
    v1::Record { key, value, headers, timestamp, ..Default::default() }
}

/// One that does not fit is left for the broker to refuse.
pub(crate) fn milliseconds(time: Duration) -> u32 {
    time.as_millis().try_into().unwrap_or(u32::MAX)
}

/// As much of an error as a broker keeps.
pub(crate) fn excerpt(error: impl Display) -> String {
    error.to_string().chars().take(2000).collect()
}
