//! The peer API. It only translates.

use std::sync::Arc;

use cauce_proto::{
    Error,
    internal::{
        self, Frame, Nothing,
        peer_server::{Peer, PeerServer},
    },
};
use cauce_record::limits::MODULE_MESSAGE_BYTES_MAX;
use cauce_replication::Message;
use futures_util::{StreamExt, stream, stream::BoxStream};
use prost::Message as _;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    broker::Broker,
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
            while let Some(Frame { from, messages, condition }) = frames.message().await? {
                let messages =
                    messages.into_iter().map(Message::decode).collect::<Result<_, _>>().map_err(Error::invalid)?;
                node.deliver(from, messages, condition.unwrap_or_default()).await;
            }
            Ok(Nothing {})
        };
        Ok(Response::new(stream::once(receive).boxed()))
    }

    async fn call(&self, request: Request<internal::Request>) -> Answer<internal::Response> {
        let request =
            request.into_inner().kind.ok_or(Error::invalid("the call is unknown to this broker's release"))?;
        answer(self.0.serve(request).await.map(|kind| internal::Response { kind: Some(kind) }))
    }
}
