use cauce_proto::v1::{FetchRequest, FetchResponse, ProduceRequest, ProduceResponse, log_server::Log};
use cauce_record::limits::BATCHES_REMEMBERED;
use futures_util::{StreamExt, stream::BoxStream};
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Service, answer};

/// How many requests of one stream may be waiting to commit. Any more could not be sent again safely.
const PIPELINE_MAX: usize = BATCHES_REMEMBERED;

#[tonic::async_trait]
impl Log for Service {
    type ProduceStreamStream = BoxStream<'static, Result<ProduceResponse, Status>>;

    async fn produce(&self, request: Request<ProduceRequest>) -> Answer<ProduceResponse> {
        answer(self.0.produce(request.into_inner()).await)
    }

    async fn produce_stream(&self, requests: Request<Streaming<ProduceRequest>>) -> Answer<Self::ProduceStreamStream> {
        let broker = self.0.clone();
        let started = requests.into_inner().then(move |request| {
            let broker = broker.clone();
            async move { Ok::<_, Status>(broker.start_produce(request?).await?) }
        });
        Ok(Response::new(started.map(|started| async { Ok(started?.finish().await?) }).buffered(PIPELINE_MAX).boxed()))
    }

    async fn fetch(&self, request: Request<FetchRequest>) -> Answer<FetchResponse> {
        answer(self.0.fetch(request.into_inner()).await)
    }
}
