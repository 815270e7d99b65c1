//! The listener for Kafka's clients. It only translates: each operation lives once, in `ops`.

mod client;
mod commits;
mod configs;
mod connection;
mod fault;
mod fetch;
mod groups;
mod members;
mod metadata;
mod offsets;
mod produce;
mod setbacks;
mod topics;

use std::{collections::BTreeSet, pin::pin, sync::Arc};

use bytes::Bytes;
use cauce_kafka::{AnyRequest, Header, Request, encode_response};
use futures_util::{StreamExt, stream};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use client::Client;

use crate::{
    lobby::{Lobby, Sharer},
    tls::Listener,
};

/// How many of one request's topics, partitions or groups are dealt with at a time.
const AT_ONCE_MAX: usize = 16;

/// Serves until `closing` is cancelled. `brief_calls` gets the requests that a broker that is stopping waits for.
pub async fn serve(lobby: Arc<Lobby>, listener: Listener, brief_calls: TaskTracker, closing: CancellationToken) {
    let mut streams = pin!(listener.connections().take_until(closing.clone().cancelled_owned()));
    while let Some(stream) = streams.next().await {
        // The protocol has no way to tell a client that its connection is one too many.
        let Some(connection) = lobby.seat(stream, Sharer::User).filter(|it| it.caller.turned_away.is_none()) else {
            continue;
        };
        let client = Client::new(lobby.clone(), connection.caller.clone());
        tokio::spawn(connection::converse(client, connection, brief_calls.clone(), closing.clone()));
    }
}

macro_rules! handlers {
    ($($api:ident => $method:ident,)*) => {
        impl Client {
            /// Returns the whole frame of the response.
            async fn answer(&self, header: &Header, request: AnyRequest) -> Bytes {
                match request {
                    $(AnyRequest::$api(request) => Box::pin(respond(header, request, |it| self.$method(header, it))).await,)*
                    AnyRequest::ApiVersions(_) => metadata::api_versions(header),
                    AnyRequest::Produce(_) | AnyRequest::Fetch(_) => unreachable!("the connection deals with these two"),
                }
            }
        }
    };
}

handlers! {
    Metadata => metadata,
    DescribeCluster => describe_cluster,
    FindCoordinator => find_coordinator,
    InitProducerId => init_producer_id,
    ListOffsets => list_offsets,
    OffsetForLeaderEpoch => find_epoch_ends,
    DeleteRecords => delete_records,
    JoinGroup => join_group,
    SyncGroup => sync_group,
    Heartbeat => heartbeat,
    LeaveGroup => leave_group,
    ConsumerGroupHeartbeat => consumer_heartbeat,
    OffsetCommit => commit_offsets,
    OffsetFetch => fetch_offsets,
    OffsetDelete => delete_offsets,
    ListGroups => list_groups,
    DescribeGroups => describe_groups,
    ConsumerGroupDescribe => describe_consumer_groups,
    DeleteGroups => delete_groups,
    CreateTopics => create_topics,
    DeleteTopics => delete_topics,
    CreatePartitions => create_partitions,
    DescribeConfigs => describe_configs,
    AlterConfigs => alter_configs,
    IncrementalAlterConfigs => edit_configs,
}

async fn respond<R: Request, F: Future<Output = R::Response>>(
    header: &Header,
    request: R,
    handle: impl FnOnce(R) -> F,
) -> Bytes {
    encode_response::<R>(header, &handle(request).await)
}

/// The results are in the order of the items.
async fn each<T, F: Future>(items: Vec<T>, work: impl FnMut(T) -> F) -> Vec<F::Output> {
    stream::iter(items).map(work).buffered(AT_ONCE_MAX).collect().await
}

/// Keeps the first of each, so that naming a large thing many times does not make a huge answer.
fn distinct<T, K: Ord>(mut items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = BTreeSet::new();
    items.retain(|item| seen.insert(key(item)));
    items
}
