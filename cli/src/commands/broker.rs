//! `cauce broker`

use std::{
    fs,
    net::SocketAddr,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use cauce_broker::bootstrap::{Addresses, Layout, Outfitter};
use cauce_client::{
    Client,
    v1::{Broker, BrokerStatus, ClusterStatus},
};
use serde_json::json;
use tokio::time::sleep;

use super::serve;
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
    /// Where it is to listen for clients [default: as before, or a free port in a cluster on this machine]
    #[arg(long, value_name = "IP:PORT", requires = "peer_address")]
    address: Option<SocketAddr>,
    /// Where it is to listen for the other brokers
    #[arg(long, value_name = "IP:PORT", requires = "address")]
    peer_address: Option<SocketAddr>,
    /// The folder that holds the cluster's `ca` folder, and gets the broker's [default: found from the context]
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
    let (cluster, layout) =
        (client.describe_cluster().await?, site.cluster_dir.map_or_else(|| layout_of(target), |dir| Ok(Layout(dir)))?);
    // First, so that nothing is registered unless it can be given a certificate.
    let outfitter = Outfitter::open(&layout, &cluster.id)
        .context("name the folder in which the cluster was created with --cluster-dir")?;
    let registered = match (replaced, site.address.zip(site.peer_address)) {
        (Some(id), _) => client.replace_broker(id, site.address, site.peer_address).await?,
        (None, Some((address, peer))) => client.add_broker(address, peer).await?,
        (None, None) => {
            let is_local = |broker: &Broker| broker.address.parse().is_ok_and(|at: SocketAddr| at.ip().is_loopback());
            ensure!(
                cluster.brokers.iter().all(is_local),
                "say where it is to listen with --address and --peer-address"
            );
            let Addresses { grpc, peer } = free_addresses(1, &layout.0)?[0];
            client.add_broker(grpc, peer).await?
        }
    };
    let Broker { id, address, peer_address, .. } = registered;
    let members: Vec<_> = cluster.brokers.into_iter().map(|broker| (broker.id, broker.peer_address)).collect();
    outfitter.outfit(id, Addresses { grpc: address.parse()?, peer: peer_address.parse()? }, &members)?;
    let (dir, config) = (layout.broker_dir(id), layout.config(id));
    out.show(
        &json!({"id": id, "address": address, "peer_address": peer_address, "dir": dir, "config": config}),
        format_args!(
            "Broker {id} is to listen on {address} and {peer_address}. Move {} to its machine and run `cauce broker --config` \
             on its broker.toml, or in a development cluster run `cauce dev up`.",
            dir.display()
        ),
    )
}

/// The folder in which the cluster was created, if the context uses its certificate in place.
fn layout_of(target: &Target) -> Result<Layout> {
    let ca = target.load()?.ca;
    Ok(Layout(ca.with_file_name("").with_file_name("")))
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
