//! The peer API. It only translates.

use std::{convert::Infallible, future, sync::Arc};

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

use super::wire;
use crate::{
    broker::Broker,
    grpc::{self, Answer, answer},
    node::NodeHandle,
    tls::Listener,
};

/// Frames come on connections of their own. All else is gRPC.
pub async fn serve(broker: Arc<Broker>, listener: Listener) -> Result<(), tonic::transport::Error> {
    let node = broker.node.clone();
    let connections = listener.connections().filter_map(move |connection| {
        if connection.get_ref().1.alpn_protocol() != Some(wire::PROTOCOL.as_bytes()) {
            return future::ready(Some(Ok::<_, Infallible>(connection)));
        }
        let node = node.clone();
        tokio::spawn(async move {
            let Err(error) = wire::receive(connection, |frame| deliver(&node, frame)).await;
            tracing::debug!(%error, "a peer's frames have ended");
        });
        future::ready(None)
    });
    let service = PeerServer::new(Service(broker)).max_decoding_message_size(MODULE_MESSAGE_BYTES_MAX);
    grpc::server().serve_with_incoming(service, connections).await
}

async fn deliver(node: &NodeHandle, Frame { from, messages, condition }: Frame) -> cauce_proto::Result<()> {
    let messages = messages.into_iter().map(Message::decode).collect::<Result<_, _>>().map_err(Error::invalid)?;
    node.deliver(from, messages, condition.unwrap_or_default()).await;
    Ok(())
}

struct Service(Arc<Broker>);

#[tonic::async_trait]
impl Peer for Service {
    type ReplicateStream = BoxStream<'static, Result<Nothing, Status>>;

    async fn replicate(&self, request: Request<Streaming<Frame>>) -> Answer<Self::ReplicateStream> {
        let (node, mut frames) = (self.0.node.clone(), request.into_inner());
        let receive = async move {
            while let Some(frame) = frames.message().await? {
                deliver(&node, frame).await?;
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
