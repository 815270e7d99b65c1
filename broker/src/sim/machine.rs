//! One machine: a disk, a clock, and a broker process that is restarted whenever it ends.

use std::{
    io,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use anyhow::Result;
use cauce_proto::{
    Error,
    internal::{BrokerRecord, writer::Id},
};
use cauce_replication::BrokerId;
use cauce_storage::{Disk, SimDisk};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    Sabotage, World,
    engine::SimEngine,
    guest::Counter,
    network::{Port, broken},
    one_in, pause,
    store::SimStore,
};
use crate::{
    broker::Broker,
    clock::Clock,
    node::{
        Proposal,
        driver::{DiskLoop, Loops, RaftLoop, SEAL_DELAY},
    },
    platform::Platform,
    startup,
    store::{Checkpointer, Corrupt, Depth},
    upkeep::{self, Removed},
};

pub const DATA_DIR: &str = "/data";
pub const EPOCH: i64 = 1_800_000_000_000;

pub struct Machine {
    pub id: BrokerId,
    pub disk: SimDisk,
    pub power: watch::Sender<Power>,
    /// As by SIGSTOP.
    pub is_paused: watch::Sender<bool>,
    pub is_disk_stalled: watch::Sender<bool>,
    /// How many milliseconds its clock is ahead.
    pub skew: AtomicI64,
    born: Instant,
    /// The broker while it serves, and what ends with its process.
    process: Mutex<Option<(Arc<Broker>, CancellationToken)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    On,
    /// What was written and not synced stays.
    Killed,
    Cut,
}

impl Machine {
    pub fn new(id: BrokerId, born: Instant) -> Arc<Self> {
        let (disk, power) = (SimDisk::default(), watch::Sender::new(Power::On));
        let (is_paused, is_disk_stalled) = Default::default();
        Arc::new(Self { id, disk, power, is_paused, is_disk_stalled, skew: 0.into(), born, process: Mutex::default() })
    }

    pub fn broker(&self) -> Option<Arc<Broker>> {
        self.process.lock().as_ref().map(|(broker, _)| broker.clone())
    }

    /// Runs a call in its process, where it goes on even if the caller gives up.
    pub async fn execute<T: Send + 'static, F>(
        self: &Arc<Self>,
        call: impl FnOnce(Arc<Broker>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let (broker, ended) = self.process.lock().clone().ok_or(Error::unavailable("connection refused"))?;
        let (machine, call) = (self.clone(), call(broker));
        let call = async move { ended.run_until_cancelled(machine.unless_paused(call)).await };
        tokio::spawn(call.instrument(self.span())).await.ok().flatten().unwrap_or_else(|| Err(broken()))
    }

    /// Until it has been removed from the cluster.
    pub async fn live(self: Arc<Self>, world: Arc<World>, seeds: Vec<BrokerRecord>) {
        let mut power = self.power.subscribe();
        loop {
            drop(power.wait_for(|&power| power == Power::On).await);
            let ending = tokio::select! {
                biased;
                off = power.wait_for(|&power| power != Power::On) => Ok(*off.unwrap()),
                error = self.unless_paused(self.serve(&world, &seeds)).instrument(self.span()) => Err(error),
            };
            // Its tasks take a moment to be dropped, and must write nothing meanwhile.
            self.disk.fail_after(0);
            pause(2..20).await;
            self.disk.fail_after(u64::MAX);
            match ending {
                Err(error) if error.is::<Removed>() => return world.count("removals", 1),
                Err(error) => {
                    tracing::warn!(broker = self.id, "exited: {error:#}");
                    let is_disks =
                        error.is::<cauce_storage::Error>() || error.is::<io::Error>() || error.is::<Corrupt>();
                    assert!(is_disks, "broker {} stopped for no fault of its disk: {error:#}", self.id);
                    if one_in(2) {
                        self.cut_power();
                    }
                    pause(0..300).await;
                }
                Ok(Power::Cut) => self.cut_power(),
                Ok(_) => {}
            }
        }
    }

    fn cut_power(&self) {
        self.disk.cut_power(&mut fastrand::Rng::new());
    }

    fn span(&self) -> tracing::Span {
        tracing::error_span!(parent: None, "broker", id = self.id)
    }

    async fn unless_paused<T>(&self, work: impl Future<Output = T>) -> T {
        let (mut work, mut is_paused) = (pin!(work), self.is_paused.subscribe());
        loop {
            drop(is_paused.wait_for(|is_paused| !is_paused).await);
            tokio::select! {
                biased;
                _ = is_paused.changed() => {}
                done = &mut work => return done,
            }
        }
    }

    async fn serve(self: &Arc<Self>, world: &Arc<World>, seeds: &[BrokerRecord]) -> anyhow::Error {
        let (port, disk) = (Arc::new(Port::new(world.clone(), self.id)), self.disk.clone());
        let platform = Arc::new(Platform {
            id: self.id,
            cluster_id: world.cluster_id.clone(),
            seeds: seeds.to_vec(),
            dir: DATA_DIR.into(),
            disk: Arc::new(self.disk.clone()),
            clock: self.clone(),
            network: port.clone(),
            keyring: Arc::default(),
            compiler: Arc::new(Counter::default()),
            archive: Arc::new(SimStore(world.clone())),
            vault: None,
            open_engine: Box::new(move |dir| Ok(Box::new(SimEngine::open(disk.clone(), dir)?))),
            tuning: world.tuning,
        });
        if let Err(error) = self.disk.create_dir(&platform.dir) {
            return error.into();
        }
        let (broker, Loops { mut raft, disk, checkpointer, .. }) = match startup::start(&platform).await {
            Ok(started) => started,
            Err(error) => return error,
        };
        *self.process.lock() = Some((broker.clone(), CancellationToken::new()));
        let _serving = Serving(self);
        if world.sabotage == Some(Sabotage::SkipOutboxCheck) {
            hide_task_sequences(&mut raft);
        }
        let error = tokio::select! {
            Err(error) = raft.run() => error,
            Err(error) = self.write(disk, world.sabotage) => error,
            Err(error) = checkpoint(checkpointer) => error,
            error = upkeep::run(broker.clone()) => error,
            () = port.watch(&broker.node) => unreachable!("it watches for ever"),
        };
        startup::prepare_restart(&platform, error).await.err().unwrap_or(io::Error::other("to restart").into())
    }

    async fn write(&self, mut disk: DiskLoop, sabotage: Option<Sabotage>) -> Result<()> {
        let (mut is_stalled, is_hasty) =
            (self.is_disk_stalled.subscribe(), sabotage == Some(Sabotage::AcknowledgeBeforeSync));
        loop {
            disk.watch_space().await;
            let Ok(Some(ops)) = timeout(SEAL_DELAY, disk.requests.recv()).await else {
                disk.seal()?;
                continue;
            };
            pause(if one_in(50) { 0..200 } else { 0..8 }).await;
            drop(is_stalled.wait_for(|is_stalled| !is_stalled).await);
            if is_hasty {
                self.disk.defer_syncs();
            }
            let garbage = disk.write(ops).await?;
            if is_hasty {
                pause(0..40).await;
                self.disk.finish_syncs()?;
            }
            for path in garbage {
                self.disk.remove(&path)?;
            }
        }
    }
}

/// Ends a process's calls with it. The broker refers to its machine, so leaving it there would also leak both.
struct Serving<'a>(&'a Machine);

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        self.0.process.lock().take().inspect(|(_, ended)| ended.cancel());
    }
}

impl Clock for Machine {
    fn now(&self) -> i64 {
        EPOCH + self.born.elapsed().as_millis() as i64 + self.skew.load(Ordering::Relaxed)
    }
}

async fn checkpoint(mut checkpointer: Checkpointer) -> Result<()> {
    loop {
        pause(20..400).await;
        checkpointer.round(if one_in(6) { Depth::Disk } else { super::any([Depth::Memory, Depth::Database]) })?;
    }
}

/// Strips what marks a batch as a task's on its way to the partition, which then cannot tell that it is a repeat.
fn hide_task_sequences(raft: &mut RaftLoop) {
    let (sender, stripped) = mpsc::channel(1);
    let mut proposals = std::mem::replace(&mut raft.inbox.proposals, stripped);
    tokio::spawn(async move {
        while let Some((group, mut proposal, reply)) = proposals.recv().await {
            if let Proposal::Batch(draft) = &mut proposal {
                draft.tags.writer.take_if(|writer| matches!(writer.id, Some(Id::Task(_))));
            }
            if sender.send((group, proposal, reply)).await.is_err() {
                return;
            }
        }
    });
}
