//! `cauce function backtest`

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use cauce_broker::Candidate;
use cauce_client::{Client, Deployment, Start};
use humantime::format_duration;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::{
    deploy::{Options, read_module},
    trial::ModuleCache,
};
use crate::{
    args,
    backtest::{Backtest, History, InputSchemas, Outcome},
    emitted,
    output::{Output, counted, inert, note, time},
};

#[derive(clap::Args)]
#[group(id = "backtest")]
#[command(
    after_help = "It runs here, at a low priority and with its state in memory, and only reads from the cluster. Ctrl-C cancels it."
)]
pub struct Args {
    /// A .wasm file
    module: PathBuf,
    /// A topic to read, with the name that the code has for it; repeat it for each
    #[arg(long, value_name = "[NAME=]TOPIC", required_unless_present = "compare")]
    input: Vec<String>,
    /// A compacted topic to look keys up in, as it is now; repeat it for each
    #[arg(long, value_name = "[NAME=]TOPIC")]
    table: Vec<String>,
    /// The name of an output; repeat it for each [default: output]
    #[arg(long, value_name = "NAME")]
    output: Vec<String>,
    /// Where to begin: earliest, an offset, an ISO 8601 time, or one ago such as 30d
    #[arg(long, value_name = "PLACE", value_parser = args::start, default_value = "earliest")]
    from: Start,
    /// The time before which to end [default: the topics' ends as they are now]
    #[arg(long, value_name = "TIME", value_parser = args::time_or_ago)]
    until: Option<i64>,
    /// Also run this much of the time before, for the state alone
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, default_value = "0s")]
    warm_up: Duration,
    /// Write the outputs to this file, one record on each line
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Run this deployed function too, and report how the outputs differ. Its topics, settings and options become the defaults
    #[arg(long, value_name = "FUNCTION")]
    compare: Option<String>,
    /// Remove one of that function's settings
    #[arg(long, value_name = "KEY", requires = "compare")]
    unset: Vec<String>,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args, client: &Client, out: Output) -> Result<()> {
    let (module, mut deployed) = (read_module(&args.module)?, None);
    let mut topics = [args.input, args.table, args.output];
    if let Some(name) = &args.compare {
        let function = client.describe_function(name).await?;
        let deployment = Deployment::like(&function).module(client.function_module(&function).await?);
        let own = Topics::of(deployment.clone());
        topics
            .iter_mut()
            .zip(own.0.clone())
            .filter(|(given, _)| given.is_empty())
            .for_each(|(given, own)| *given = own);
        ensure!(
            (topics[0].len(), topics[1].len()) == (own.0[0].len(), own.0[1].len()),
            "function {name} has other inputs or tables: leave out --input and --table to use its own"
        );
        deployed = Some((deployment, own));
    } else if topics[2].is_empty() {
        topics[2].push("output".to_owned());
    }
    let topics = Topics(topics);
    let history =
        History::open(client, topics.topics(0), topics.topics(1), args.from, args.until, args.warm_up).await?;
    if let Some(missing) = history.warm_up_missing.map(format_duration) {
        note(format_args!(
            "warning: the history is too short for the warm-up, by {missing}: early outputs may differ from a live run's"
        ));
    }

    if let Some(cut) = history.expired_until {
        note(format_args!("warning: the history is shorter than the range: records before {} have expired", time(cut)));
    }

    let schemas = Arc::new(InputSchemas::load(client, topics.topics(0).chain(topics.topics(1))).await?);
    let cache = ModuleCache::new()?;
    let compile = |layers: Vec<Deployment>, Topics([inputs, tables, outputs]): &Topics| {
        let names = |texts: &[String]| Vec::from_iter(texts.iter().map(|text| split(text).0.to_owned()));
        let requests = layers.into_iter().map(Into::into).collect();
        Candidate::new(requests, [names(inputs), names(tables), names(outputs)], cache.path(), Some(schemas.clone()))
    };
    let own = args.unset.into_iter().fold(Deployment::new("backtest").module(module), Deployment::unset);
    let layers = deployed.iter().map(|(deployment, _)| deployment.clone()).chain([args.options.apply(own)]).collect();
    let (candidate, baseline) = (
        compile(layers, &topics)?,
        deployed.map(|(it, topics)| compile(vec![it.dead_letter_run_max(0)], &topics)).transpose()?,
    );

    let missing_ms = history.warm_up_missing.map(|missing| missing.as_millis() as u64);
    let mut interrupts = signal(SignalKind::interrupt())?;
    let backtest = Backtest::new(history, candidate, baseline, args.out)?;
    let unfinished = backtest.unfinished_file();
    // On another thread, since a guest may be running on this one.
    tokio::spawn(async move {
        interrupts.recv().await;
        unfinished.into_iter().for_each(|file| drop(fs::remove_file(file)));
        note("error: the backtest was cancelled, and has left nothing behind");
        crate::exit(1);
    });
    let Outcome { records, outputs, digest, late, expired, timers, dead_letters, first_error, comparison } =
        backtest.run().await?;
    if let Some(error) = first_error {
        note(format_args!(
            "warning: there would be {}, the first because {}",
            counted(dead_letters, "dead letter"),
            inert(&error)
        ));
    }
    if timers > 0 {
        note(format_args!("note: {} not due by the end", counted(timers, "timer")));
    }
    if expired > 0 {
        note(format_args!("warning: {expired} records expired before they could be read"));
    }
    let mut value = json!({
        "records": records, "outputs": outputs, "digest": digest, "late": late, "expired": expired, "timers": timers,
        "dead_letters": dead_letters, "warm_up_missing_ms": missing_ms, "comparison": null,
    });
    let mut text = format!(
        "Ran {}, {late} of them late, for {}.\nDigest {digest}",
        counted(records, "record"),
        counted(outputs, "output")
    );
    if let Some(comparison) = comparison {
        let (compared, lines) = emitted::comparison(client, comparison).await?;
        (value["comparison"], text) = (compared, format!("{text}\n{lines}"));
    }
    out.show(&value, text)
}

/// The inputs, tables and outputs, each as `[NAME=]TOPIC`.
struct Topics([Vec<String>; 3]);

impl Topics {
    fn of(deployment: Deployment) -> Self {
        let request: cauce_client::v1::DeployFunctionRequest = deployment.into();
        Self([request.inputs, request.tables, request.outputs])
    }

    fn topics(&self, kind: usize) -> impl Iterator<Item = &str> {
        self.0[kind].iter().map(|text| split(text).1)
    }
}

fn split(text: &str) -> (&str, &str) {
    text.split_once('=').unwrap_or((text, text))
}
