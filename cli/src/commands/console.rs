//! `cauce console`

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use crate::{
    args::{Permissions, flatten},
    contexts::Target,
    output::{Output, note, time},
};

#[derive(clap::Args)]
pub struct Args {
    /// What the link may use of your permissions. Repeat it for more
    #[arg(long, value_name = "PERMISSION", default_value = "all")]
    scope: Vec<Permissions>,
    /// How long it works
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, default_value = "12h")]
    lifetime: Duration,
}

pub async fn run(Args { scope, lifetime }: Args, target: &Target, out: Output) -> Result<()> {
    let client = target.connect().await?;
    let cluster = client.describe_cluster().await?;
    let broker = cluster
        .brokers
        .iter()
        .find(|broker| broker.id == cluster.broker)
        .context("the broker is leaving the cluster")?;
    let made = client.create_token("", "console", flatten(scope), Some(lifetime)).await?;
    let (link, token) = (link(&broker.http_address, &made.secret), made.token.unwrap_or_default());
    note(format_args!(
        "Whoever has this link acts as you until {}. The browser must trust {}.",
        time(token.expires_at),
        target.load()?.ca.display()
    ));
    out.show(&json!({"link": link, "token_id": token.id, "expires_at": token.expires_at}), &link)
}

/// A browser sends no fragment anywhere.
pub fn link(address: &str, token: &str) -> String {
    format!("https://{address}/console/#token={token}")
}
