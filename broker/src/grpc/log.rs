use std::sync::Arc;

use cauce_proto::v1::{log_server::Log, queues_server::Queues, *};
use cauce_record::limits::BATCHES_REMEMBERED;
use futures_util::{StreamExt, stream::BoxStream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Service, admission::Arrivals, open};

/// How many requests of one stream may wait behind the one being answered. Any more could not be sent again safely.
const PIPELINE_MAX: usize = BATCHES_REMEMBERED - 1;

#[tonic::async_trait]
impl Log for Service {
    type ProduceStreamStream = BoxStream<'static, Result<ProduceResponse, Status>>;

    async fn produce(&self, request: Request<ProduceRequest>) -> Answer<ProduceResponse> {
        self.perform(request).await
    }

    async fn produce_stream(&self, requests: Request<Streaming<ProduceRequest>>) -> Answer<Self::ProduceStreamStream> {
        let arrivals = requests.extensions().get::<Arc<Arrivals>>().cloned().unwrap_or_default();
        let (broker, (caller, requests)) = (self.broker.clone(), open(requests));
        let ((started, queue), mut requests) = (mpsc::channel(PIPELINE_MAX), requests.enumerate());
        // In a task of its own: a client that stops reading must not freeze a request that holds room, or waits for it.
        tokio::spawn(async move {
            while let (Ok(slot), Some((number, request))) = (started.reserve().await, requests.next().await) {
                let start = async {
                    let request = request?;
                    broker.permit(&caller.actor, &request).await?;
                    Ok::<_, Status>(broker.start_produce(&caller.actor, request).await?)
                };
                let produce = start.await;
                arrivals.release(number as u64 + 1);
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
        let (caller, request) = open(request);
        let fetch = |again: Option<usize>| {
            let (bytes_max, wait_ms) = again.map_or((request.bytes_max, request.wait_ms), |bytes| (bytes as u32, 0));
            self.broker.perform(&caller.actor, "", FetchRequest { bytes_max, wait_ms, ..request.clone() })
        };
        self.replies.repeatable(&caller, fetch).await
    }
}

#[tonic::async_trait]
impl Queues for Service {
    async fn receive(&self, request: Request<ReceiveRequest>) -> Answer<ReceiveResponse> {
        let (caller, request) = open(request);
        let receive = |again: Option<usize>| {
            self.broker.perform(
                &caller.actor,
                "",
                ReceiveRequest { wait_ms: again.and(Some(1)).or(request.wait_ms), ..request.clone() },
            )
        };
        self.replies.answer(&caller, receive, |received| self.broker.take_back(received)).await
    }

    async fn settle(&self, request: Request<SettleRequest>) -> Answer<SettleResponse> {
        self.perform(request).await
    }
}
