//! `cauce quota`

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use cauce_client::{Client, v1::Quota};
use serde_json::{Value, json};

use crate::{
    args,
    output::{Output, confirm_on_terminal, inert, table},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Limit a client's rates on each broker. A rate that is not given stays as it is
    #[command(group = clap::ArgGroup::new("rates").required(true).multiple(true))]
    Set {
        /// A user's name, or * for each that has no quota of its own
        name: String,
        /// Such as 10MiB/s, or "unlimited"
        #[arg(long, value_name = "RATE", value_parser = rate, group = "rates")]
        produce: Option<Rate>,
        /// Likewise
        #[arg(long, value_name = "RATE", value_parser = rate, group = "rates")]
        fetch: Option<Rate>,
    },
    /// List the quotas
    List,
    /// Remove a client's quota
    Delete {
        name: String,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
}

/// In bytes a second.
#[derive(Clone)]
pub struct Rate(Option<u64>);

pub async fn run(command: Command, client: &Client, out: Output) -> Result<()> {
    let quotas = client.list_quotas().await?;
    let find = |name: &str| quotas.iter().find(|quota| quota.name == name).cloned();
    match command {
        Command::Set { name, produce, fetch } => {
            let old = find(&name).unwrap_or_default();
            let (produce_rate, fetch_rate) =
                (produce.map_or(old.produce_rate, |new| new.0), fetch.map_or(old.fetch_rate, |new| new.0));
            let quota = Quota { name, produce_rate, fetch_rate };
            client.set_quota(quota.clone()).await?;
            let [name, produce, fetch] = to_row(&quota);
            out.show(
                &to_json(&quota),
                format_args!("Set the quota of {}: produce {produce}, fetch {fetch}.", inert(&name)),
            )
        }
        Command::List if out.json => quotas.iter().try_for_each(|quota| out.show(&to_json(quota), "")),
        Command::List => out.show(&(), table(["NAME", "PRODUCE", "FETCH"], quotas.iter().map(to_row))),
        Command::Delete { name, force } => {
            ensure!(find(&name).is_some(), "there is no quota for {name:?}: see `cauce quota list`");
            confirm_on_terminal(force, format_args!("the quota of {}", inert(&name)))?;
            client.set_quota(Quota { name: name.clone(), ..Quota::default() }).await?;
            out.show(&json!({"name": name}), format_args!("Deleted the quota of {}.", inert(&name)))
        }
    }
}

fn rate(text: &str) -> Result<Rate, String> {
    let bytes = (text != "unlimited").then(|| args::rate(text)).transpose();
    bytes.map(Rate).map_err(|why| format!("{why}, or \"unlimited\""))
}

fn to_json(quota: &Quota) -> Value {
    json!({"name": quota.name, "produce_rate": quota.produce_rate, "fetch_rate": quota.fetch_rate})
}

fn to_row(quota: &Quota) -> [String; 3] {
    let text = |rate: Option<u64>| rate.map_or("unlimited".to_owned(), |rate| format!("{}/s", ByteSize(rate)));
    [quota.name.clone(), text(quota.produce_rate), text(quota.fetch_rate)]
}
