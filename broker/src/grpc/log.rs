use cauce_proto::v1::{FetchRequest, FetchResponse, ProduceRequest, ProduceResponse, log_server::Log};
use cauce_record::limits::BATCHES_REMEMBERED;
use futures_util::{StreamExt, stream::BoxStream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Service, answer};

/// How many requests of one stream may wait behind the one being answered. Any more could not be sent again safely.
const PIPELINE_MAX: usize = BATCHES_REMEMBERED - 1;

#[tonic::async_trait]
impl Log for Service {
    type ProduceStreamStream = BoxStream<'static, Result<ProduceResponse, Status>>;

    async fn produce(&self, request: Request<ProduceRequest>) -> Answer<ProduceResponse> {
        answer(self.0.produce(request.into_inner()).await)
    }

    async fn produce_stream(&self, requests: Request<Streaming<ProduceRequest>>) -> Answer<Self::ProduceStreamStream> {
        let (broker, mut requests) = (self.0.clone(), requests.into_inner());
        let (started, queue) = mpsc::channel(PIPELINE_MAX);
        // In a task of its own: a client that stops reading must not freeze a request that holds room, or waits for it.
        tokio::spawn(async move {
            while let (Ok(slot), Some(request)) = (started.reserve().await, requests.next().await) {
                let produce = async { Ok::<_, Status>(broker.start_produce(request?).await?) }.await;
                let failed = produce.as_ref().map_or(true, |produce| produce.failed);
                slot.send(produce);
                if failed {
                    break;
                }
            }
        });
        Ok(Response::new(ReceiverStream::new(queue).then(|produce| async { Ok(produce?.finish().await?) }).boxed()))
    }

    async fn fetch(&self, request: Request<FetchRequest>) -> Answer<FetchResponse> {
        answer(self.0.fetch(request.into_inner()).await)
    }
}
