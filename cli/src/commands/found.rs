//! `cauce cluster init` and `recover`, which work on files and need no context.

use std::{net::IpAddr, path::PathBuf};

use anyhow::{Result, ensure};
use cauce_broker::{
    Address, Application, Config,
    bootstrap::{self, ADMINISTRATOR, Addresses, Exposure, Frames, Layout, Plan},
};
use cauce_client::v1::{Access, GetAccessRequest};
use ipnet::IpNet;
use serde_json::json;

use crate::{backup, credentials, output::Output};

const PORT_DEFAULT: u16 = 7400;

#[derive(clap::Args)]
pub struct Init {
    name: String,
    /// Where clients reach a broker; repeat it, or separate several with commas. The next three ports are for its
    /// peers, the management API and Kafka's clients [default port: 7400]
    #[arg(long = "broker", required = true, value_name = "HOST[:PORT]", value_delimiter = ',', value_parser = address)]
    brokers: Vec<Address>,
    /// Where each broker's management API is reached instead, in the same order
    #[arg(long = "http", value_name = "HOST:PORT", value_delimiter = ',')]
    http_addresses: Vec<Address>,
    /// Likewise for Kafka's clients
    #[arg(long = "kafka", value_name = "HOST:PORT", value_delimiter = ',')]
    kafka_addresses: Vec<Address>,
    /// Refuse brokers outside this network, now and later
    #[arg(long, value_name = "CIDR")]
    subnet: Option<IpNet>,
    #[command(flatten)]
    exposure: Listening,
    /// The folder to create [default: the cluster's name]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Begin with all that this backup has: a folder, or s3://BUCKET/PREFIX
    #[arg(long, value_name = "URL")]
    restore: Option<String>,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Listening {
    /// The IP address to listen on, such as 0.0.0.0 [default: the one given, or every one for a name]
    #[arg(long, value_name = "IP")]
    listen: Option<IpAddr>,
    /// Let clients and brokers connect at a public address
    #[arg(long)]
    allow_public: bool,
}

#[derive(clap::Args)]
pub struct Recover {
    /// The config of a broker on this machine, whose keys you can read
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The folder for the new context, certificate and key
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The user to give every right, which is made if need be
    #[arg(long, value_name = "NAME", default_value = ADMINISTRATOR)]
    user: String,
}

pub async fn init(args: Init, out: Output) -> Result<()> {
    let Init { name, brokers, http_addresses, kafka_addresses, subnet, exposure, out: dir, restore } = args;
    for (flag, given) in [("--http", &http_addresses), ("--kafka", &kafka_addresses)] {
        ensure!([0, brokers.len()].contains(&given.len()), "give one {flag} for each --broker, or none");
    }
    let (layout, reached) =
        (Layout(dir.unwrap_or(name.clone().into())), Vec::from_iter(brokers.iter().map(Address::to_string)));
    let mut brokers = brokers.into_iter().map(Addresses::following).collect::<Result<Vec<_>>>()?;
    brokers.iter_mut().zip(http_addresses).for_each(|(broker, http)| broker.http = http);
    brokers.iter_mut().zip(kafka_addresses).for_each(|(broker, kafka)| broker.kafka = kafka);
    let plan = Plan { name, brokers, subnet, exposure: exposure.into() };
    let mut backup = backup::Reader::open_any(restore.as_deref()).await?;
    let id =
        bootstrap::create_cluster(&layout, &plan, backup.as_mut().map(|frames| frames as Frames), |dir, access| {
            credentials::write_folder(dir, reached, &access).map(drop)
        })?;

    let context = layout.admin_dir().join("context.toml");
    let describe = |(id, addresses): (u32, &Addresses)| {
        let [grpc, peer, http, kafka] = addresses.all().map(Address::to_string);
        let (dir, config) = (layout.broker_dir(id), layout.config(id));
        json!({"id": id, "dir": dir, "config": config, "grpc": grpc, "peer": peer, "http": http, "kafka": kafka})
    };
    let brokers = Vec::from_iter((1..).zip(&plan.brokers).map(describe));
    let moves: String = (1..)
        .zip(&plan.brokers)
        .map(|(id, at)| format!("  {} to {}\n", layout.broker_dir(id).display(), at.grpc.host))
        .collect();
    out.show(
        &json!({"id": id, "name": plan.name, "context": context, "brokers": brokers}),
        format_args!(
            "Created cluster {}. Each broker's folder holds the authorities' keys, so move it and keep no copy:\n{moves}On each \
             machine run `cauce broker --config` on its broker.toml. The administrator's context is {}.",
            plan.name,
            context.display()
        ),
    )
}

pub async fn recover(Recover { config, out: dir, user }: Recover, reason: &str, out: Output) -> Result<()> {
    let Application { key, request: signing_request } = Application::generate()?;
    let request = GetAccessRequest { user: user.clone(), signing_request };
    let (access, brokers) = cauce_broker::recover_access(&Config::load(&config)?, request, reason).await?;
    let context = credentials::write_folder(&dir, brokers, &Access { private_key: Some(key), ..access })?;
    out.show(
        &json!({"user": user, "context": context}),
        format_args!(
            "User {user} has every right and a new certificate, and the audit trail says so. Its context is {}.",
            context.display()
        ),
    )
}

/// With the default port if it has none.
pub fn address(text: &str) -> cauce_client::Result<Address> {
    text.parse().or_else(|error| format!("{text}:{PORT_DEFAULT}").parse().map_err(|_| error))
}

impl From<Listening> for Exposure {
    fn from(Listening { listen, allow_public }: Listening) -> Self {
        Self { listen, allow_public }
    }
}
