//! A broker's life, from opening its folder to handing over and closing it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use cauce_storage::{OsDisk, Storage};
use futures_util::StreamExt;
use tokio::{
    task::{JoinSet, spawn_blocking},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{
    Config,
    broker::Broker,
    budget::Budget,
    clock::{Clock, SystemClock},
    folder::{Folder, STORE_DIR},
    grpc,
    node::{Node, NodeHandle, driver},
    peer::{self, Links, Peers},
    store::Database,
    task,
    tls::{self, Listener},
};

const HANDOVER_TIME_MAX: Duration = Duration::from_secs(5);
/// How long calls in progress get to finish. Streams and long polls are cut off then, and clients go elsewhere.
const DRAIN_TIME_MAX: Duration = Duration::from_millis(500);

/// Serves until `shutdown` resolves, then hands over what it leads and returns. An error means that the broker could
/// not start, or could not go on safely.
pub async fn run(config: Config, shutdown: impl Future<Output = ()>) -> Result<()> {
    let folder = Folder::open(&config)?;
    let client_tls = tls::peer_client(&config.tls)?;
    let (budget, clock) = (Budget::new(config.memory.as_u64()), Arc::new(SystemClock) as Arc<dyn Clock>);
    let (id, incarnation, dir) = (config.id, folder.incarnation, config.data_dir.clone());
    let (node, storage) = spawn_blocking(move || {
        let storage = Storage::open(Arc::new(OsDisk), &dir)?;
        let database = Database::open(&dir.join(STORE_DIR), budget.database)?;
        anyhow::Ok((Node::recover(id, incarnation, fastrand::u64(..), &storage, database.into())?, storage))
    })
    .await?
    .context("this broker cannot recover its data, so leave it stopped while the other replicas serve")?;
    // Not before: while a broker recovers, its peers and clients should be refused rather than kept waiting.
    let peer_listener = Listener::bind(config.listen.peer, "listen.peer", &config.tls, &config.tls.broker_ca).await?;
    let grpc_listener = Listener::bind(config.listen.grpc, "listen.grpc", &config.tls, &config.tls.client_ca).await?;

    let catalog = node.directory().catalog();
    let (this, others): (Vec<_>, Vec<_>) = catalog.cluster.brokers.iter().partition(|broker| broker.id == id);
    ensure!(this.iter().any(|broker| broker.incarnation == incarnation), "the cluster does not know this data folder");
    let endpoints = others.into_iter().map(|broker| Ok((broker.id, peer::endpoint(broker, &client_tls)?)));
    let endpoints = endpoints.collect::<Result<BTreeMap<_, _>>>()?;
    let links = Arc::new(Links::new(id, &endpoints, budget.peers));
    let (handle, inbox) = NodeHandle::new(node.directory().clone());
    let broker =
        Broker::new(id, handle.clone(), Peers::new(&endpoints), links.clone(), storage.reader(), clock.clone(), budget);
    let mut threads = driver::start(node, storage, &handle, inbox, links.clone(), clock, budget)?;

    let mut background = JoinSet::new();
    links.connect(&handle, &mut background);
    background.spawn(task::supervise(broker.clone()));
    let peer_api = grpc::server().serve_with_incoming(peer::service(broker.clone()), peer_listener.connections());
    background.spawn(async { peer_api.await.expect("the listener yields no errors") });
    let (health, closing) = (HealthReporter::new(), CancellationToken::new());
    grpc::report_health(&health, ServingStatus::Serving).await;
    let api = grpc::server().add_routes(grpc::routes(broker, &health)?);
    let api =
        tokio::spawn(api.serve_with_incoming_shutdown(grpc_listener.connections(), closing.clone().cancelled_owned()));
    tracing::info!(id, cluster = config.cluster_id, grpc = %config.listen.grpc, "serving");

    tokio::select! {
        () = shutdown => {}
        Some(ended) = threads.next() => return ended?.and(Err(anyhow!("a thread of the broker ended early"))),
    }
    tracing::info!("handing over leadership");
    grpc::report_health(&health, ServingStatus::NotServing).await;
    if timeout(HANDOVER_TIME_MAX, handle.leave()).await.is_err() {
        tracing::warn!("some groups found no new leader in time, and will elect one");
    }
    closing.cancel();
    let _cut_off = timeout(DRAIN_TIME_MAX, api).await;
    background.shutdown().await;
    handle.stop().await;
    while let Some(ended) = threads.next().await {
        ended?.context("cannot close the data folder")?;
    }
    tracing::info!("stopped");
    Ok(())
}
