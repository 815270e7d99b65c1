//! The peer API. It only translates.

use std::sync::Arc;

use cauce_proto::{
    Error,
    internal::{
        AppendRequest, AppendResponse, Command, CommandResult, FetchRequest, Frame, InspectRequest, Inspection,
        Nothing,
        peer_server::{Peer, PeerServer},
    },
    v1::FetchResponse,
};
use cauce_record::{Batch, limits::MODULE_MESSAGE_BYTES_MAX};
use cauce_replication::Message;
use futures_util::{StreamExt, stream, stream::BoxStream};
use prost::Message as _;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    broker::Broker,
    controller,
    grpc::{Answer, answer},
};

pub fn service(broker: Arc<Broker>) -> PeerServer<impl Peer> {
    PeerServer::new(Service(broker)).max_decoding_message_size(MODULE_MESSAGE_BYTES_MAX)
}

struct Service(Arc<Broker>);

#[tonic::async_trait]
impl Peer for Service {
    type ReplicateStream = BoxStream<'static, Result<Nothing, Status>>;

    async fn replicate(&self, request: Request<Streaming<Frame>>) -> Answer<Self::ReplicateStream> {
        let (node, mut frames) = (self.0.node.clone(), request.into_inner());
        let receive = async move {
            while let Some(Frame { from, messages, leaving }) = frames.message().await? {
                let messages =
                    messages.into_iter().map(Message::decode).collect::<Result<_, _>>().map_err(Error::invalid)?;
                node.deliver(from, messages, leaving).await;
            }
            Ok(Nothing {})
        };
        Ok(Response::new(stream::once(receive).boxed()))
    }

    async fn append(&self, request: Request<AppendRequest>) -> Answer<AppendResponse> {
        let AppendRequest { group, batches } = request.into_inner();
        let mut parsed = Vec::new();
        for tagged in batches {
            let batch = Batch::parse(tagged.batch).and_then(|batch| batch.check_size().map(|()| batch));
            parsed.push((tagged.tags.unwrap_or_default(), batch.map_err(Error::invalid)?));
        }
        answer(self.0.append_here(group, &parsed).await)
    }

    async fn fetch(&self, request: Request<FetchRequest>) -> Answer<FetchResponse> {
        let FetchRequest { group, request } = request.into_inner();
        answer(self.0.fetch_here(group, &request.unwrap_or_default()).await)
    }

    async fn inspect(&self, request: Request<InspectRequest>) -> Answer<Inspection> {
        answer(self.0.inspect_here(request.into_inner().group).await)
    }

    async fn control(&self, request: Request<Command>) -> Answer<CommandResult> {
        answer(controller::execute(&self.0, request.into_inner()).await)
    }
}
