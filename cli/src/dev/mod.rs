//! A cluster of real broker processes on this machine.

mod ports;
mod process;

use std::{
    fs::{self, File},
    path::{self, Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, Result, bail, ensure};
use cauce_broker::{
    Config,
    bootstrap::{self, Exposure, Frames, Layout, Plan},
    write_private,
};
use cauce_client::{Client, Context, v1::Permission};
use futures_util::{TryFutureExt, future::join_all};
pub use ports::free_addresses;
use process::Process;
use rustix::process::Signal;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::{backup, commands::console, contexts::user_dir, credentials};

const BROKERS_DEFAULT: u32 = 3;
const START_TIME_MAX: Duration = Duration::from_secs(120);
const STOP_TIME_MAX: Duration = Duration::from_secs(30);
const TOKEN_LIFETIME: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

pub struct DevCluster {
    dir: PathBuf,
    layout: Layout,
}

#[derive(Serialize)]
pub struct Status {
    pub context: PathBuf,
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
    /// The administrator's Bearer token. Absent until the cluster has first been up.
    pub token: Option<String>,
    /// A link to the console that signs in with that.
    pub console: Option<String>,
    pub brokers: Vec<BrokerStatus>,
}

#[derive(Serialize)]
pub struct BrokerStatus {
    pub id: u32,
    /// Absent if it is not running.
    pub pid: Option<i32>,
    pub data_dir: PathBuf,
    pub grpc: String,
    pub kafka: String,
    pub http: String,
    pub config: PathBuf,
    pub log: PathBuf,
}

impl DevCluster {
    pub fn at(dir: Option<PathBuf>) -> Result<Self> {
        let dir = path::absolute(
            dir.map_or_else(|| anyhow::Ok(user_dir("XDG_DATA_HOME", ".local/share")?.join("dev")), Ok)?,
        )?;
        Ok(Self { layout: Layout(dir.join("cluster")), dir })
    }

    pub fn context(&self) -> PathBuf {
        self.dir.join("context.toml")
    }

    /// Creates the cluster if there is none, starts the brokers that are not running, and waits until all serve.
    pub async fn up(&self, brokers: Option<u32>, restore: Option<&str>) -> Result<Status> {
        fs::create_dir_all(&self.dir).with_context(|| format!("cannot create {}", self.dir.display()))?;
        let _turn = self.lock()?;
        let is_new = !self.layout.0.exists();
        ensure!(
            is_new || restore.is_none(),
            "{} has a cluster already: restore into another --dir",
            self.dir.display()
        );
        if is_new {
            let mut backup = backup::Reader::open_any(restore).await?;
            let brokers = free_addresses(brokers.unwrap_or(BROKERS_DEFAULT), &self.dir)?;
            let plan = Plan { name: "dev".to_owned(), brokers, subnet: None, exposure: Exposure::default() };
            let keep =
                |dir: &Path, access| credentials::update(&credentials::context_in(dir, Vec::new()), &access).map(drop);
            bootstrap::create_cluster(&self.layout, &plan, backup.as_mut().map(|frames| frames as Frames), keep)?;
        }
        let status = self.status()?;
        let count = status.brokers.len();
        ensure!(
            brokers.is_none_or(|wanted| wanted as usize == count),
            "this cluster has {count} brokers: use another --dir"
        );
        let addresses: Vec<_> = status.brokers.iter().map(|broker| broker.grpc.clone()).collect();
        let relative = |path: &PathBuf| path.strip_prefix(&self.dir).unwrap_or(path).to_owned();
        if is_new || Context::load(self.context()).ok().is_none_or(|context| context.brokers != addresses) {
            let context = Context::new(addresses, relative(&status.ca), relative(&status.cert), relative(&status.key));
            // Other commands may be reading it.
            let draft = self.context().with_added_extension("new");
            fs::write(&draft, toml::to_string(&context)?)?;
            fs::rename(draft, self.context())?;
        }

        let (began, mut processes) = (Instant::now(), self.processes()?);
        // With a worker for every core in each of them, the brokers would spend their time waking threads.
        let workers = std::thread::available_parallelism().map_or(1, usize::from).div_ceil(processes.len().max(1));
        loop {
            // Each time round, since a broker that has just been killed may take a moment to die.
            let failures: Vec<_> =
                processes.iter_mut().filter_map(|process| process.ensure_running(workers).err()).collect();
            if let Some(failure) = failures.into_iter().next() {
                return Err(failure.context("not every broker is running; `cauce dev status` shows which are"));
            }
            match readiness(&status).and_then(|()| self.provide_token()).await {
                Ok(()) => return self.status(),
                Err(error) if is_refusal(&error) && is_shut_out(&status).await => {
                    bail!("{error}, with `cauce cluster recover --out {}`", self.layout.admin_dir().display())
                }
                Err(error) if began.elapsed() > START_TIME_MAX => {
                    bail!("the cluster is not ready: {error}. See the brokers' logs in {}", self.layout.0.display())
                }
                Err(_) => sleep(POLL_INTERVAL).await,
            }
        }
    }

    pub async fn down(&self) -> Result<Status> {
        self.check_exists()?;
        let (_turn, processes) = (self.lock()?, self.processes()?);
        for signal in [Signal::TERM, Signal::KILL] {
            for process in &processes {
                process.signal(signal)?;
                process.signal(Signal::CONT)?;
            }
            let began = Instant::now();
            while began.elapsed() < STOP_TIME_MAX {
                if processes.iter().all(|process| matches!(process.pid(), Ok(None))) {
                    return self.status();
                }
                sleep(POLL_INTERVAL).await;
            }
        }
        bail!("some brokers do not stop: see `cauce dev status`")
    }

    /// Stops it and deletes its data, if there is any.
    pub async fn destroy(&self) -> Result<()> {
        if self.layout.0.exists() {
            self.down().await?;
            fs::remove_dir_all(&self.layout.0)?;
        }
        Ok(())
    }

    pub fn kill(&self, broker: u32) -> Result<()> {
        Process::new(self.layout.config(broker)).signal(Signal::KILL)
    }

    pub fn status(&self) -> Result<Status> {
        self.check_exists()?;
        let broker = |process: Process| {
            let config = Config::load(&process.config)?;
            let (pid, grpc) = (process.pid()?, config.listen.grpc.to_string());
            Ok(BrokerStatus {
                id: config.id,
                pid,
                data_dir: config.data_dir,
                grpc,
                kafka: config.listen.kafka.to_string(),
                http: config.listen.http.to_string(),
                log: process.log(),
                config: process.config,
            })
        };
        let Context { ca, cert, key, .. } = credentials::context_in(&self.layout.admin_dir(), Vec::new());
        let token = fs::read_to_string(self.token_file()).ok();
        let brokers = self.processes()?.into_iter().map(broker).collect::<Result<Vec<_>>>()?;
        let running = brokers.iter().find(|broker| broker.pid.is_some());
        let console = running.zip(token.as_ref()).map(|(broker, token)| console::link(&broker.http, token));
        Ok(Status { context: self.context(), ca, cert, key, token, console, brokers })
    }

    fn token_file(&self) -> PathBuf {
        self.layout.admin_dir().join("token")
    }

    /// The cluster keeps only a token's hash, so the token is kept here.
    async fn provide_token(&self) -> Result<()> {
        let age = fs::metadata(self.token_file())
            .and_then(|file| file.modified())
            .ok()
            .map(|then| then.elapsed().unwrap_or_default());
        if age.is_some_and(|age| age < TOKEN_LIFETIME / 2) {
            return Ok(());
        }
        let client = Client::connect(&Context::load(self.context())?).await?;
        write_private(
            &self.token_file(),
            &client.create_token("", "dev", Permission::all(), Some(TOKEN_LIFETIME)).await?.secret,
        )
    }

    fn processes(&self) -> Result<Vec<Process>> {
        Ok(self.layout.brokers()?.into_iter().map(|id| Process::new(self.layout.config(id))).collect())
    }

    fn check_exists(&self) -> Result<()> {
        ensure!(self.layout.0.exists(), "there is no cluster in {}: start one with `cauce dev up`", self.dir.display());
        Ok(())
    }

    /// Two commands on one folder take turns.
    fn lock(&self) -> Result<File> {
        let lock = File::create(self.dir.join("dev.lock"))?;
        lock.lock()?;
        Ok(lock)
    }
}

/// Every broker must serve, reach the others, and know a leader for all that it keeps.
async fn readiness(status: &Status) -> Result<()> {
    for broker in &status.brokers {
        let cluster = connect(status, broker).await?.describe_cluster().await?;
        let reaches = |id| cluster.brokers.iter().any(|other| other.id == id && other.reachable);
        let connected = cluster.broker == broker.id && status.brokers.iter().all(|other| reaches(other.id));
        ensure!(connected, "broker {} cannot reach all the others", broker.id);
        ensure!(
            cluster.leaderless == 0,
            "broker {} knows no leader for {} of its replicas",
            broker.id,
            cluster.leaderless
        );
    }
    Ok(())
}

/// One broker's refusal proves nothing, since it may have been away when the client authority was rotated.
async fn is_shut_out(status: &Status) -> bool {
    let attempts = join_all(status.brokers.iter().map(|broker| connect(status, broker))).await;
    attempts.iter().all(|attempt| attempt.as_ref().is_err_and(is_refusal))
}

fn is_refusal(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(cauce_client::Error::is_refusal)
}

async fn connect(status: &Status, broker: &BrokerStatus) -> Result<Client> {
    Ok(Client::connect(&Context::new(vec![broker.grpc.clone()], &status.ca, &status.cert, &status.key)).await?)
}
