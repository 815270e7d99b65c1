//! One run: its machines, its network and its course.

use std::{
    collections::BTreeMap,
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use cauce_proto::{
    Result,
    internal::{Actor, BrokerRecord, TokenRecord, UserRecord, actor::Credential, response},
    v1::{Permission, Token},
};
use cauce_replication::BrokerId;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tracing_subscriber::fmt::{format::Writer, time::FormatTime};

use super::{
    any,
    clients::Clients,
    faults::Nemesis,
    machine::{DATA_DIR, EPOCH, Machine, Power},
    network::Weather,
    pause,
};
use crate::{
    bootstrap::{self, Addresses},
    broker::Broker,
    budget::Budget,
    catalog,
    platform::Tuning,
    security::Operation,
    store::Changes,
};

const TOKEN: &str = "hash";
const FAULTS_TIME: Duration = Duration::from_secs(20);
/// How long a healed cluster gets to finish all its work.
const PROGRESS_TIME_MAX: Duration = Duration::from_secs(150);

/// A defect put in on purpose, to show that the checks can fail.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sabotage {
    AcknowledgeBeforeSync,
    SkipOutboxCheck,
    HalveRetention,
}

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    /// Of every message and its time.
    pub trace: u64,
    /// How often some things of interest happened.
    pub counts: BTreeMap<&'static str, u64>,
}

impl Outcome {
    pub fn add(&mut self, other: &Self) {
        other.counts.iter().for_each(|(what, count)| *self.counts.entry(what).or_default() += count);
    }
}

pub struct World {
    pub cluster_id: String,
    pub tuning: Tuning,
    pub sabotage: Option<Sabotage>,
    pub weather: Mutex<Weather>,
    /// The least and the greatest skew that any clock has had.
    skews_ms: Mutex<(i64, i64)>,
    /// What is in the archive, by name.
    pub objects: Mutex<BTreeMap<String, bytes::Bytes>>,
    born: Instant,
    machines: Mutex<BTreeMap<BrokerId, Arc<Machine>>>,
    outcome: Mutex<Outcome>,
}

impl World {
    pub fn new(sabotage: Option<Sabotage>) -> Arc<Self> {
        let tuning = Tuning {
            budget: Budget {
                compaction: any([400, 8000]),
                archive: any([4000, 1 << 20]),
                uploads: any([4000, 1 << 20]),
                caches: any([3000, 1 << 20]),
                ..Budget::new(Budget::BYTES_MIN)
            },
            cores: 2,
            disk_reserve: Some(16 << 10),
            transfer_rate: any([20_000, 1_000_000]),
            scrub_rate: any([5000, 50_000]),
            journal_bytes: any([32 << 10, 128 << 10]),
            store_segment_bytes: any([500, 5000]),
            chunk_bytes: any([300, 3000]),
            coordinators: any([1, 2]),
        };
        let (weather, skews_ms, objects, machines, outcome) = Default::default();
        Arc::new(Self {
            cluster_id: "sim".to_owned(),
            tuning,
            sabotage,
            weather,
            skews_ms,
            objects,
            born: Instant::now(),
            machines,
            outcome,
        })
    }

    /// Prints the brokers' logs until the result is dropped.
    pub fn log(&self) -> impl Sized + use<> {
        let logger = tracing_subscriber::fmt().with_timer(SimTime(self.born)).with_max_level(tracing::Level::DEBUG);
        tracing::subscriber::set_default(logger.with_ansi(false).finish())
    }

    pub async fn run(self: Arc<Self>) -> Outcome {
        let brokers = any([3, 3, 3, 5, 5, 9]);
        let replicas = if brokers > 3 { any([3, 3, 5]) } else { 3 };
        tracing::info!(brokers, replicas, "starting");
        let cluster = bootstrap::first_record(self.cluster_id.clone(), &Vec::from_iter((1..=brokers).map(addresses)));
        let token = Some(Token { scope: Permission::all(), expires_at: i64::MAX, ..Token::default() });
        let admin =
            UserRecord { tokens: vec![TokenRecord { token, sha256: TOKEN.into() }], ..bootstrap::administrator() };
        for broker in &cluster.brokers {
            let first = Changes::from([catalog::put_user(&admin)]);
            let disk = Arc::new(self.add_machine(broker.id, cluster.brokers.clone()).disk.clone());
            bootstrap::found_folder(disk, DATA_DIR.as_ref(), &cluster, broker, first, self.tuning.journal_bytes, EPOCH)
                .unwrap();
        }

        let (clients, nemesis) = (Clients::start(&self, replicas).await, Nemesis::new(&self, replicas));
        nemesis.rage(FAULTS_TIME).await;
        self.weather.lock().is_healed = true;
        tracing::info!("healed");
        timeout(PROGRESS_TIME_MAX, clients.finish()).await.expect("a healed cluster makes progress");
        self.machines.lock().clear();
        std::mem::take(&mut self.outcome.lock())
    }

    /// It starts when the caller next waits.
    pub fn add_machine(self: &Arc<Self>, id: BrokerId, seeds: Vec<BrokerRecord>) -> Arc<Machine> {
        let machine = Machine::new(id, self.born);
        self.machines.lock().insert(id, machine.clone());
        let (world, life) = (self.clone(), machine.clone().live(self.clone(), seeds));
        tokio::spawn(async move {
            life.await;
            world.machines.lock().remove(&id);
        });
        machine
    }

    pub fn machine(&self, id: BrokerId) -> Option<Arc<Machine>> {
        self.machines.lock().get(&id).cloned()
    }

    pub fn machines(&self) -> Vec<Arc<Machine>> {
        self.machines.lock().values().cloned().collect()
    }

    /// Makes a client's call to any broker.
    pub async fn call<T: Send + 'static, F>(&self, call: impl FnOnce(Arc<Broker>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        pause(0..3).await;
        any(self.machines()).execute(call).await
    }

    /// Likewise, until it succeeds.
    pub async fn insist<R: Clone, T: Send + 'static, F>(&self, request: R, call: impl Fn(Arc<Broker>, R) -> F) -> T
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        loop {
            match self.call(|broker| call(broker, request.clone())).await {
                Ok(answer) => return answer,
                Err(error) => tracing::debug!(%error, "a client tries again"),
            }
            pause(50..300).await;
        }
    }

    pub fn skew_clock(&self, machine: &Machine, skew_ms: i64) {
        let (least, greatest) = &mut *self.skews_ms.lock();
        (*least, *greatest) = (skew_ms.min(*least), skew_ms.max(*greatest));
        machine.skew.store(skew_ms, Ordering::Relaxed);
    }

    /// The most that has passed since then by any two clocks, which count whole milliseconds.
    pub fn age_ms_max(&self, since: Instant) -> i64 {
        let (least, greatest) = *self.skews_ms.lock();
        since.elapsed().as_millis() as i64 + 1 + greatest - least
    }

    pub fn is_cut(&self, from: BrokerId, to: BrokerId) -> bool {
        self.weather.lock().cuts.contains(&(from, to))
    }

    pub fn has_mishap(&self) -> bool {
        fastrand::f32() < self.weather.lock().mishaps
    }

    /// Whether a ping would be answered. `None` if the connection would be refused.
    pub fn answers(&self, from: BrokerId, peer: BrokerId) -> Option<bool> {
        let machine = self.machine(peer)?;
        let is_silent = *machine.power.borrow() == Power::Cut || self.is_cut(from, peer) || self.is_cut(peer, from);
        if is_silent { Some(false) } else { machine.broker().map(|_| !*machine.is_paused.borrow()) }
    }

    pub fn trace(&self, event: impl Hash) {
        let (mut hasher, mut outcome) = (DefaultHasher::new(), self.outcome.lock());
        (outcome.trace, self.born.elapsed(), event).hash(&mut hasher);
        outcome.trace = hasher.finish();
    }

    pub fn count(&self, what: &'static str, count: u64) {
        *self.outcome.lock().counts.entry(what).or_default() += count;
    }

    pub fn count_response(&self, response: &Result<response::Kind>) {
        match response {
            Ok(response::Kind::Borrow(_)) => self.count("snapshots", 1),
            Ok(response::Kind::Entries(_)) => self.count("mends", 1),
            _ => {}
        }
    }
}

/// Nothing listens on them.
pub fn addresses(id: BrokerId) -> Addresses {
    Addresses::following(SocketAddr::from(([127, 0, (id >> 8) as u8, id as u8], 1)).into()).unwrap()
}

/// Who all clients are.
pub fn actor() -> Actor {
    Actor {
        user: bootstrap::ADMINISTRATOR.to_owned(),
        credential: Some(Credential::Token(TOKEN.into())),
        ..Actor::default()
    }
}

pub async fn perform<O: Operation>(broker: Arc<Broker>, operation: O) -> Result<O::Answer> {
    broker.perform(&actor(), "", operation).await
}

struct SimTime(Instant);

impl FormatTime for SimTime {
    fn format_time(&self, writer: &mut Writer<'_>) -> fmt::Result {
        write!(writer, "{:7.3}", self.0.elapsed().as_secs_f64())
    }
}
