//! A broker's life, from opening its folder to handing over and closing it.

use std::{mem, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use cauce_objects::{Bucket, Lock};
use cauce_runtime::{Compiler, Runtime};
use cauce_storage::OsDisk;
use futures_util::{FutureExt, StreamExt};
use tokio::{task::JoinSet, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{
    Config, activity,
    clock::{Clock, SystemClock},
    evidence::Vault,
    folder, grpc, kafka,
    lobby::Lobby,
    peer::{self, Mesh},
    pki::{self, Keyring},
    platform::{Platform, Tuning},
    pools::blocking,
    rest, startup,
    store::Rocks,
    tls::{Audience, Listener},
    upkeep::{self, Removed},
};

const HANDOVER_TIME_MAX: Duration = Duration::from_secs(5);
/// How long calls in progress get to finish, other than streams and long polls.
const FINISH_TIME_MAX: Duration = Duration::from_secs(5);
/// How long their answers then get to leave. Streams and long polls are cut off after it, and their clients go elsewhere.
const DRAIN_TIME_MAX: Duration = Duration::from_millis(500);

/// Why a broker has stopped, if it has not failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    /// It was asked to, or has been removed from the cluster.
    Stopped,
    /// It met damage or a full disk, which a fresh process deals with as it starts. This one must not go on.
    ForRestart,
}

/// Serves until `shutdown` resolves, then hands over what it leads and returns. An error means that the broker could
/// not start, or could not go on safely. The data folder stays locked until the process ends.
pub async fn run(config: Config, shutdown: impl Future<Output = ()>) -> Result<Ended> {
    // After a failure its threads may still be writing.
    mem::forget(folder::lock(&config.data_dir)?);
    let given = config.clone();
    let (platform, mut shutdown) = (Arc::new(blocking(move || platform(&given)).await?), pin!(shutdown));
    let (broker, loops) = tokio::select! {
        started = startup::start(&platform) => started?,
        () = &mut shutdown => return Ok(Ended::Stopped),
    };
    // Not before: while a broker recovers, its peers and clients should be refused rather than kept waiting.
    let peers = Listener::bind(&broker, &config, Audience::Peers).await?;
    let grpc_listener = Listener::bind(&broker, &config, Audience::Clients).await?;
    let kafka_listener = Listener::bind(&broker, &config, Audience::KafkaClients).await?;
    let http_listener = Listener::bind(&broker, &config, Audience::Managers).await?;
    if let Ok(record) = broker.catalog().broker(config.id) {
        config.check_private(record)?;
    }

    let (mut running, mut background) = (loops.start()?, JoinSet::new());
    background.spawn(upkeep::run(broker.clone()));
    background.spawn(pki::keep(broker.clone()).map(|never| match never {}));
    background.spawn(activity::keep_history(broker.clone()).map(|never| match never {}));
    let peer_api = peer::serve(broker.clone(), peers);
    background.spawn(async { peer_api.await.map_or_else(Into::into, |()| anyhow!("the peer listener ended")) });
    let (health, calls, closing) = (HealthReporter::new(), TaskTracker::new(), CancellationToken::new());
    grpc::report_health(&health, ServingStatus::Serving).await;
    let lobby = Arc::new(Lobby::new(broker.clone()));
    tokio::spawn(kafka::serve(lobby.clone(), kafka_listener, calls.clone(), closing.clone()));
    let api = tokio::spawn(grpc::serve(
        lobby,
        grpc_listener,
        health.clone(),
        calls.clone(),
        closing.clone().cancelled_owned(),
    )?);
    let leaving = CancellationToken::new();
    tokio::spawn(rest::serve(broker.clone(), http_listener, calls.clone(), leaving.clone(), closing.clone()));
    tracing::info!(id = config.id, cluster = config.cluster_id, grpc = %config.listen.grpc, "serving");

    let trouble = tokio::select! {
        () = shutdown => None,
        Some(ended) = running.next() => Some(ended?.err().unwrap_or(anyhow!("a loop of the broker ended early"))),
        Some(ended) = background.join_next() => Some(ended?),
    };
    match trouble {
        Some(removed) if removed.is::<Removed>() => tracing::warn!("{removed}"),
        Some(error) => return startup::prepare_restart(&platform, error).await.map(|()| Ended::ForRestart),
        None => {}
    }

    tracing::info!("handing over leadership");
    leaving.cancel();
    grpc::report_health(&health, ServingStatus::NotServing).await;
    let _unrecorded = timeout(DRAIN_TIME_MAX, broker.flush_refusals()).await;
    if timeout(HANDOVER_TIME_MAX, broker.node.leave()).await.is_err() {
        tracing::warn!("some groups found no new leader in time, and will elect one");
    }
    closing.cancel();
    calls.close();
    let _unfinished = timeout(FINISH_TIME_MAX, calls.wait()).await;
    let _cut_off = timeout(DRAIN_TIME_MAX, api).await;
    background.shutdown().await;
    platform.network.set_peers(&[], None);
    broker.node.stop().await;
    while let Some(ended) = running.next().await {
        ended?.context("cannot close the data folder")?;
    }
    tracing::info!("stopped");
    Ok(Ended::Stopped)
}

/// Blocks.
fn platform(config: &Config) -> Result<Platform> {
    let tuning = Tuning::new(config);
    let keyring = Arc::new(Keyring::open(config, SystemClock.now())?);
    let evidence =
        config.evidence.as_ref().map(Bucket::open).transpose().context("correct [evidence] in the config")?;
    let lock = config.evidence_lock.unwrap_or(Lock::Compliance);
    Ok(Platform {
        id: config.id,
        cluster_id: config.cluster_id.clone(),
        seeds: config.seed_records(),
        dir: std::path::absolute(&config.data_dir)?,
        disk: Arc::new(OsDisk),
        clock: Arc::new(SystemClock),
        network: Arc::new(Mesh::new(config.id, keyring.clone(), tuning.budget.peers)),
        keyring,
        compiler: Arc::new(Compiler::new(Runtime::new(tuning.budget.guests), config.data_dir.join("modules"))),
        archive: Arc::new(Bucket::open(&config.archive).context("correct [archive] in the config")?),
        vault: evidence.map(|bucket| Vault::new(bucket, lock, config.cluster_id.clone())),
        open_engine: Box::new(move |dir| Ok(Box::new(Rocks::open(dir, tuning.budget.database)?))),
        tuning,
    })
}
