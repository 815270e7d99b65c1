//! The management API: HTTPS with Bearer tokens. It only translates, and its OpenAPI document comes of its handlers.

mod call;
mod cluster;
mod console;
mod data;
mod functions;
mod gate;
mod groups;
mod letters;
mod monitoring;
mod openapi;
mod problem;
mod registry;
mod shapes;
mod topics;
mod users;
mod verdicts;

use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use axum::{Extension, Router, extract::DefaultBodyLimit, http::StatusCode, middleware, routing::get};
use bytes::Bytes;
use futures_util::StreamExt;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::server::TlsStream;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use utoipa_axum::router::OpenApiRouter;

use gate::Gate;
use problem::Problem;

use crate::{
    broker::Broker,
    security::limits::Seats,
    tls::{self, Listener},
};

const CONNECTIONS_MAX: usize = 256;
const CONNECTIONS_PER_ADDRESS_MAX: usize = 64;
/// How many connections over the limit are kept for one request, so that they can be told why.
const TURNED_AWAY_MAX: usize = 32;
/// For a request's head to arrive, and so also for a connection to stay idle.
const HEAD_TIME_MAX: Duration = Duration::from_secs(10);
const HEAD_BYTES_MAX: usize = 32 << 10;
const BODY_BYTES_MAX: usize = 64 << 10;
/// A connection is asked to close after this, and then cut off after as long again. That ends one that never reads.
const CONNECTION_TIME_MAX: Duration = Duration::from_secs(600);

type Routes = OpenApiRouter<Arc<Gate>>;

/// Serves until `closing` is cancelled. Requests that are under way then are among the `calls`. Once the broker is `leaving`, it is not ready.
pub async fn serve(
    broker: Arc<Broker>,
    listener: Listener,
    calls: TaskTracker,
    leaving: CancellationToken,
    closing: CancellationToken,
) {
    let (app, seats) =
        (app(Gate::new(broker, leaving).into()), Seats::new(CONNECTIONS_MAX, CONNECTIONS_PER_ADDRESS_MAX));
    let standing_room = Seats::new(TURNED_AWAY_MAX, TURNED_AWAY_MAX / 2);
    let mut connections = pin!(listener.connections().take_until(closing.cancelled()));
    while let Some(mut stream) = connections.next().await {
        let (address, closing) = (tls::address_of(&stream), closing.clone());
        let (seat, app, keep_alive) = match (seats.take(&address.ip()), standing_room.take(&address.ip())) {
            (Ok(seat), _) => (seat, app.clone(), true),
            (Err(why), Ok(seat)) => {
                (seat, Router::new().fallback(async || Problem::new(StatusCode::SERVICE_UNAVAILABLE, why)), false)
            }
            _ => continue,
        };
        calls.spawn(async move {
            converse(&mut stream, app.layer(Extension::<SocketAddr>(address)), keep_alive, &closing).await;
            // A refusal may have been sent before the whole request had come.
            closing.run_until_cancelled(tls::linger(stream.into_inner().0)).await;
            drop(seat);
        });
    }
}

async fn converse(stream: &mut TlsStream<TcpStream>, app: Router, keep_alive: bool, closing: &CancellationToken) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME_MAX)
        .max_buf_size(HEAD_BYTES_MAX)
        .keep_alive(keep_alive);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(app)));
    tokio::select! {
        _ = &mut connection => return,
        _ = timeout(CONNECTION_TIME_MAX, closing.cancelled()) => connection.as_mut().graceful_shutdown(),
    }
    let _cut_off = timeout(CONNECTION_TIME_MAX, connection).await;
}

fn app(gate: Arc<Gate>) -> Router {
    let parts = [
        cluster::routes(),
        topics::routes(),
        users::routes(),
        groups::routes(),
        functions::routes(),
        verdicts::routes(),
        letters::routes(),
    ];
    let (router, document) = parts.into_iter().fold(monitoring::routes(), Routes::merge).split_for_parts();
    let document = Bytes::from(openapi::complete(document).to_json().expect("the document has only JSON's types"));
    router
        .merge(registry::routes())
        .merge(console::routes())
        .route("/openapi.json", get(async || ([("content-type", "application/json")], document)))
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route: see /openapi.json"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "the route has no such method")
        })
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .layer(middleware::from_fn_with_state(gate.clone(), gate::guard))
        .with_state(gate)
}
