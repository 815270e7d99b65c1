//! What brokers ask of each other, and the operation that answers each question.

use std::time::Duration;

use cauce_proto::{
    Error, Result,
    internal::{request, response, *},
};
use cauce_replication::BrokerId;
use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use tokio::time::timeout;

use super::Network;
use crate::broker::Broker;

/// A broker that has not answered from its memory by then is taken to be down.
const POLL_TIME_MAX: Duration = Duration::from_secs(2);

pub trait Question: Send + 'static {
    type Answer: Send;

    fn wrap(self) -> request::Kind;
    fn unwrap(response: response::Kind) -> Option<Self::Answer>;
}

macro_rules! questions {
    ($($kind:ident: $method:ident($request:ty) -> $answer:ty;)*) => {
        $(impl Question for $request {
            type Answer = $answer;

            fn wrap(self) -> request::Kind {
                request::Kind::$kind(self)
            }

            fn unwrap(response: response::Kind) -> Option<$answer> {
                if let response::Kind::$kind(answer) = response { Some(answer) } else { None }
            }
        })*

        impl Broker {
            /// Answers from what this broker has, and never forwards.
            pub fn serve(&self, request: request::Kind) -> BoxFuture<'_, Result<response::Kind>> {
                match request {
                    $(request::Kind::$kind(request) => {
                        self.$method(request).map(|answer| answer.map(response::Kind::$kind)).boxed()
                    })*
                }
            }
        }
    };
}

questions! {
    Append: append_forwarded(AppendRequest) -> AppendResponse;
    Fetch: fetch_here(FetchRequest) -> Fetched;
    Inspect: inspect_here(InspectRequest) -> Inspection;
    Control: control_here(Command) -> CommandResult;
    Cluster: cluster_here(ClusterRequest) -> ClusterRecord;
    Report: report_here(ReportRequest) -> Report;
    Sizes: sizes_here(SizesRequest) -> Sizes;
    Borrow: lend(BorrowRequest) -> Loan;
    Chunk: lend_chunk(ChunkRequest) -> Chunk;
    Entries: lend_entries(EntriesRequest) -> Chunk;
    Mark: mark_here(MarkRequest) -> Mark;
    StateDigest: digest_state(StateDigestRequest) -> StateDigest;
    LogDigest: digest_log(LogDigestRequest) -> LogDigest;
    Order: order_here(Order) -> Receipt;
    Letters: letters_here(LettersRequest) -> Letters;
    Browse: browse_here(BrowseRequest) -> Browsed;
    Compile: compile_here(CompileRequest) -> Nothing;
    Key: key_here(KeyRequest) -> AuthorityKey;
    Entrust: keep_key_here(AuthorityKey) -> Nothing;
    Certificate: certificate_here(CertificateRequest) -> CertificateRecord;
    Leaders: leaders_here(LeadersRequest) -> Leaders;
    Marker: marker_here(MarkerRequest) -> Nothing;
    Readings: readings_here(ReadingsRequest) -> Readings;
}

impl Broker {
    /// `target` may be this broker.
    pub async fn ask<Q: Question>(&self, target: BrokerId, question: Q) -> Result<Q::Answer> {
        match target == self.id {
            true => answer::<Q>(self.serve(question.wrap()).await?),
            false => ask(&*self.platform.network, target, question).await,
        }
    }

    /// The same for a question that is answered at once, by a broker that may be down.
    pub async fn poll<Q: Question>(&self, target: BrokerId, question: Q) -> Option<Q::Answer> {
        timeout(POLL_TIME_MAX, self.ask(target, question)).await.ok()?.ok()
    }
}

pub async fn ask<Q: Question>(network: &dyn Network, peer: BrokerId, question: Q) -> Result<Q::Answer> {
    answer::<Q>(network.call(peer, question.wrap()).await?)
}

/// The latest record of the cluster that any of these peers has.
pub async fn newest_cluster(network: &dyn Network, peers: Vec<BrokerId>) -> Option<ClusterRecord> {
    let asked = peers.into_iter().map(|peer| timeout(POLL_TIME_MAX, ask(network, peer, ClusterRequest {})));
    join_all(asked).await.into_iter().flatten().flatten().max_by_key(|cluster| cluster.revision)
}

fn answer<Q: Question>(response: response::Kind) -> Result<Q::Answer> {
    Q::unwrap(response).ok_or_else(|| Error::internal("a peer answered another question"))
}
