//! `cauce decide`

use std::time::Duration;

use anyhow::{Context, Result};
use cauce_client::{Client, Decider, Error, Reason, Record, v1::DecideResponse};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::timeout;

use crate::{
    args,
    contexts::Target,
    emitted::Shown,
    output::{Output, note},
    values,
};

/// What connecting and reading schemas get however short the deadline, which is meant for the call itself.
const LOOKUP_TIME: Duration = Duration::from_secs(2);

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

pub async fn run(args: Args, target: &Target, out: Output) -> Result<()> {
    // An earlier call with the same id may have stored it.
    let refused = args.id.is_none().then_some(false);
    let prepared = in_time(args.deadline.max(LOOKUP_TIME), prepare(&args, target)).await;
    let (client, decider, record) = prepared.map_err(|error| reported(error, refused, out))?;
    let decided = match args.id {
        Some(id) => decider.decide_once(id, record).await,
        None => decider.decide(record).await,
    };
    let DecideResponse { outputs, position, duplicate, version } = decided.map_err(|error| {
        let stored = match error.reason() {
            Reason::Rejected | Reason::TimedOut | Reason::AlreadyExists => Some(true),
            Reason::OutcomeUnknown => None,
            _ => refused,
        };
        reported(error.into(), stored, out)
    })?;
    let decoded = stream::iter(outputs.clone()).then(|output| Shown::decoded(&client, output)).try_collect();
    let shown: Vec<_> = in_time(args.deadline.max(LOOKUP_TIME), decoded).await.unwrap_or_else(|error| {
        note(format_args!("warning: the outputs are shown as they are stored: {error:#}"));
        outputs.into_iter().map(Shown::raw).collect()
    });
    let position = position.unwrap_or_default();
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

/// With `--json`, a failure is a result too.
fn reported(error: anyhow::Error, stored: Option<bool>, out: Output) -> anyhow::Error {
    let reason =
        error.downcast_ref().map_or(Reason::Invalid, Error::reason).as_str_name().trim_start_matches("REASON_");
    let failure = json!({"stored": stored, "reason": reason, "error": format!("{error:#}")});
    out.json.then(|| out.show_if_read(&failure, "")).and_then(Result::err).unwrap_or(error)
}

async fn prepare(args: &Args, target: &Target) -> Result<(Client, Decider, Record)> {
    let client = target.connect().await?;
    let record =
        Record { key: args.key.clone().map(Into::into), timestamp: args.time, ..Record::new(args.value.clone()) };
    let mut record = args.header.iter().cloned().fold(record, |record, (name, value)| record.with_header(name, value));
    if client.consumer(&args.topic).await?.topic().has_schema {
        let contract = values::contract(&client, &args.topic).await?;
        contract.conform(&mut record).context("the event does not fit the topic's schema, and is not stored")?;
    }
    let decider = client.decider(&args.topic, &args.function).await?.deadline(args.deadline);
    Ok((client, decider, record))
}

async fn in_time<T>(limit: Duration, lookup: impl Future<Output = Result<T>>) -> Result<T> {
    let silent =
        |_| Error::unavailable(format_args!("the cluster has not answered in {}", humantime::format_duration(limit)));
    timeout(limit, lookup).await.map_err(silent)?
}
