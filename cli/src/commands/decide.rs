//! `cauce decide`

use std::time::Duration;

use anyhow::{Context, Result};
use cauce_client::{Client, Reason, Record, v1::DecideResponse};
use serde_json::json;

use crate::{
    args,
    emitted::Shown,
    output::{Output, note},
    values,
};

#[derive(clap::Args)]
#[command(after_help = "It fails unless there is a verdict, and then says whether the event is stored.")]
pub struct Args {
    topic: String,
    /// The function whose outputs are the verdict
    #[arg(long, value_name = "NAME")]
    function: String,
    #[arg(long)]
    key: Option<String>,
    #[arg(long, allow_hyphen_values = true)]
    value: String,
    /// Repeat it for several
    #[arg(long, value_name = "NAME=VALUE", value_parser = args::pair)]
    header: Vec<(String, String)>,
    /// The event's time, in ISO 8601 [default: the broker's]
    #[arg(long, value_parser = args::time)]
    time: Option<i64>,
    /// An idempotency key. A call that repeats it gets the same verdict, and the event counts once
    #[arg(long)]
    id: Option<String>,
    /// How long to wait for the verdict
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, default_value = "5s")]
    deadline: Duration,
}

pub async fn run(args: Args, client: &Client, out: Output) -> Result<()> {
    let record = Record { key: args.key.map(Into::into), timestamp: args.time, ..Record::new(args.value) };
    let mut record = args.header.into_iter().fold(record, |record, (name, value)| record.with_header(name, value));
    if client.consumer(&args.topic).await?.topic().has_schema {
        let contract = values::contract(client, &args.topic).await?;
        contract.conform(&mut record).context("the event does not fit the topic's schema, and is not stored")?;
    }
    let decider = client.decider(&args.topic, &args.function).await?.deadline(args.deadline);
    let has_id = args.id.is_some();
    let decided = match args.id {
        Some(id) => decider.decide_once(id, record).await,
        None => decider.decide(record).await,
    };
    if let (Err(error), true) = (&decided, out.json) {
        let stored = match error.reason() {
            Reason::Rejected | Reason::TimedOut | Reason::AlreadyExists => Some(true),
            Reason::OutcomeUnknown => None,
            // An earlier call may have stored it.
            _ if has_id => None,
            _ => Some(false),
        };
        let reason = error.reason().as_str_name().trim_start_matches("REASON_");
        out.show_if_read(&json!({"stored": stored, "reason": reason, "error": error.to_string()}), "")?;
    }
    let DecideResponse { outputs, position, duplicate, version } = decided?;
    let (position, mut shown) = (position.unwrap_or_default(), Vec::new());
    for output in outputs {
        shown.push(Shown::decoded(client, output).await?);
    }
    if out.json {
        let (partition, offset) = (position.partition, position.offset);
        let verdict = json!({
            "outputs": shown, "stored": true, "partition": partition, "offset": offset, "duplicate": duplicate, "version": version,
        });
        return out.show(&verdict, "");
    } else if shown.is_empty() {
        note("The function emitted nothing for it.");
    }
    shown.iter().try_for_each(|output| out.show(&(), output))
}
