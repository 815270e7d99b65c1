//! `cauce broker`

use std::{
    fs,
    net::SocketAddr,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use cauce_broker::{
    Address, Application,
    bootstrap::{Addresses, Layout, Outfitter},
};
use cauce_client::{
    Client,
    v1::{AddBrokerRequest, Broker, BrokerStatus, ClusterStatus, ReplaceBrokerRequest},
};
use serde_json::json;
use tokio::time::sleep;

use super::{found, serve};
use crate::{
    contexts::Target,
    dev::free_addresses,
    output::{Output, confirm, note},
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    /// Run the broker of this TOML file in the foreground
    #[arg(long, value_name = "FILE", required = true)]
    pub config: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Register a new broker, and write its config and certificate. It takes its share once it has started
    Add(Site),
    /// Move a broker's partitions and tasks to the others, or just their leadership where no other can take them
    Drain {
        id: u32,
        /// Give it its share again instead
        #[arg(long)]
        cancel: bool,
        #[command(flatten)]
        wait: Wait,
    },
    /// Drain a broker, dead or alive, and take it out of the cluster for good
    Remove {
        id: u32,
        /// Do not ask first
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        wait: Wait,
    },
    /// Write a new config and certificate for a dead broker. Its successor is filled from the others once it has started
    Replace {
        id: u32,
        #[command(flatten)]
        site: Site,
    },
}

#[derive(clap::Args)]
struct Site {
    /// Where clients reach it [default: as before, or a free port in a cluster on this machine]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = found::address)]
    address: Option<Address>,
    /// Where the other brokers reach it [default: the next port]
    #[arg(long, value_name = "HOST:PORT", requires = "address")]
    peer_address: Option<Address>,
    /// Where its management API is reached [default: the port after that]
    #[arg(long, value_name = "HOST:PORT", requires = "address")]
    http_address: Option<Address>,
    /// Where Kafka's clients reach it [default: the third port after the first]
    #[arg(long, value_name = "HOST:PORT", requires = "address")]
    kafka_address: Option<Address>,
    #[command(flatten)]
    exposure: found::Listening,
    /// The folder that gets the broker's [default: the one in which the context's cluster was created, or else this one]
    #[arg(long, value_name = "DIR")]
    cluster_dir: Option<PathBuf>,
}

#[derive(clap::Args)]
struct Wait {
    /// How long to wait for the moves, which go on regardless. 0s returns at once
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

pub async fn run(args: Args, target: &Target, out: Output) -> Result<()> {
    let Some(command) = args.command else { return serve::run(&args.config.unwrap_or_default()).await };
    let client = target.connect().await?;
    match command {
        Command::Add(site) => outfit(None, site, &client, target, out).await,
        Command::Replace { id, site } => outfit(Some(id), site, &client, target, out).await,
        Command::Drain { id, cancel, wait } => {
            if cancel {
                client.cancel_drain(id).await?
            } else {
                client.drain_broker(id).await?
            };
            let is_done = |status: &ClusterStatus| {
                status.moving == 0 && (cancel || find(status, id).is_none_or(|it| it.leaders == 0))
            };
            let state = match (wait.until(&client, is_done).await?, cancel) {
                (false, _) => "being moved",
                (true, false) => "drained",
                (true, true) => "taking its share again",
            };
            out.show(&json!({"id": id, "state": state}), format_args!("Broker {id} is {state}."))
        }
        Command::Remove { id, force, wait } => {
            confirm(force, format_args!("the membership of broker {id} for good, once the others have its data"))?;
            client.remove_broker(id).await?;
            let is_gone = wait.until(&client, |status| find(status, id).is_none()).await?;
            // So that `cauce dev up` does not start it again.
            if let Some(config) =
                layout_of(target).ok().map(|layout| layout.config(id)).filter(|config| is_gone && config.exists())
            {
                fs::rename(&config, config.with_added_extension("removed"))?;
            }
            let state = if is_gone { "removed" } else { "being removed" };
            out.show(&json!({"id": id, "state": state}), format_args!("Broker {id} is {state}."))
        }
    }
}

/// Registers a new broker, or the successor of `replaced`, and writes its folder.
async fn outfit(replaced: Option<u32>, site: Site, client: &Client, target: &Target, out: Output) -> Result<()> {
    let cluster = client.describe_cluster().await?;
    let layout = site.cluster_dir.map_or_else(|| layout_of(target), |dir| Ok(Layout(dir)))?;
    ensure!(layout.0.is_dir(), "{} is no folder: correct --cluster-dir", layout.0.display());
    let is_local = |broker: &Broker| broker.address.parse().is_ok_and(|at: SocketAddr| at.ip().is_loopback());
    let addresses = match (site.address, replaced) {
        (Some(address), _) => {
            let Addresses { grpc, peer, http, kafka } = Addresses::following(address)?;
            Addresses {
                grpc,
                peer: site.peer_address.unwrap_or(peer),
                http: site.http_address.unwrap_or(http),
                kafka: site.kafka_address.unwrap_or(kafka),
            }
        }
        (None, Some(id)) => {
            let old = cluster.brokers.iter().find(|broker| broker.id == id);
            let old = old.with_context(|| format!("the cluster has no broker {id}: see `cauce cluster status`"))?;
            Addresses {
                grpc: old.address.parse()?,
                peer: old.peer_address.parse()?,
                http: old.http_address.parse()?,
                kafka: old.kafka_address.parse()?,
            }
        }
        (None, None) if cluster.brokers.iter().all(is_local) => free_addresses(1, &layout.0)?.remove(0),
        (None, None) => bail!("say where it is to be reached with --address"),
    };
    addresses.check(None, site.exposure.into())?;

    let Application { key, request: signing_request } = Application::generate()?;
    let [address, peer_address, http_address, kafka_address] = addresses.all().map(Address::to_string);
    let (registered, access) = match replaced {
        Some(id) => {
            let [address, peer_address, http_address, kafka_address] =
                [address, peer_address, http_address, kafka_address].map(Some);
            let done = client
                .replace_broker(ReplaceBrokerRequest {
                    id,
                    address,
                    peer_address,
                    http_address,
                    kafka_address,
                    signing_request,
                })
                .await?;
            (done.broker, done.access)
        }
        None => {
            let done = client
                .add_broker(AddBrokerRequest { address, peer_address, http_address, kafka_address, signing_request })
                .await?;
            (done.broker, done.access)
        }
    };
    let Broker { id, address, peer_address, http_address, kafka_address, .. } = registered.unwrap_or_default();
    let members = cluster.brokers.into_iter().map(|broker| (broker.id, broker.peer_address)).collect();
    let outfitter = Outfitter { layout: &layout, cluster_id: &cluster.id, members, exposure: site.exposure.into() };
    outfitter.outfit(id, &addresses, &key, access.unwrap_or_default())?;
    let (dir, config) = (layout.broker_dir(id), layout.config(id));
    out.show(
        &json!({
            "id": id,
            "address": address,
            "peer_address": peer_address,
            "http_address": http_address,
            "kafka_address": kafka_address,
            "dir": dir,
            "config": config,
        }),
        format_args!(
            "Broker {id} is to be reached at {address}, {peer_address}, {http_address} and {kafka_address}. Move {} to its \
             machine and run `cauce broker --config` on its broker.toml, or in a development cluster run `cauce dev up`.",
            dir.display()
        ),
    )
}

/// The folder in which the cluster was created, if the context uses its administrator's files in place. Else this one.
fn layout_of(target: &Target) -> Result<Layout> {
    let ca = target.load()?.ca;
    let created_in = Layout(std::path::absolute(&ca)?.with_file_name("").with_file_name(""));
    Ok(if ca.parent().and_then(|dir| dir.file_name()) == created_in.admin_dir().file_name() {
        created_in
    } else {
        Layout(".".into())
    })
}

fn find(status: &ClusterStatus, id: u32) -> Option<&BrokerStatus> {
    status.brokers.iter().find(|status| status.broker.as_ref().is_some_and(|broker| broker.id == id))
}

impl Wait {
    /// `false` if it was asked not to wait.
    async fn until(&self, client: &Client, is_done: impl Fn(&ClusterStatus) -> bool) -> Result<bool> {
        let (began, mut shown) = (Instant::now(), 0);
        while !self.timeout.is_zero() {
            let status = client.cluster_status().await?;
            if is_done(&status) {
                return Ok(true);
            }
            ensure!(
                began.elapsed() < self.timeout,
                "it has not finished yet, and goes on: `cauce cluster status` shows what it is waiting for"
            );
            if std::mem::replace(&mut shown, status.moving) != status.moving && shown > 0 {
                note(format_args!("Groups still moving: {shown}"));
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(false)
    }
}
