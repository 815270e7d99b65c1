//! `cauce produce`

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use cauce_client::{Compression, Producer, ProducerOptions};
use indicatif::ProgressBar;
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::Mutex,
    time::timeout,
};

use crate::{
    contexts::Target,
    input::{self, Fields, Form, Input, Row, Rules},
    output::{Output, counted, note, progress_bar},
    values::{self, PayloadArgs},
};

/// How long an outage may last, whether it is under way at the start or comes later.
const OUTAGE_MAX: Duration = Duration::from_secs(120);
/// How long an interrupted command waits to learn what became of the records that it has sent.
const INTERRUPTED_TIME_MAX: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "A file is checked as a whole before any of it is sent. So is standard input, \
    unless it is JSON Lines, which are sent as they come. For a topic of Avro or Protobuf, JSON is encoded by its schema.")]
pub struct Args {
    topic: String,
    /// CSV with a header row, JSON Lines or a JSON array, compressed with gzip or not. Each row becomes a JSON object [default: -, standard input]
    #[arg(long)]
    file: Option<PathBuf>,
    #[command(flatten)]
    fields: Fields,
    /// The field that has each record's id. One whose id its partition has taken lately is not stored again
    #[arg(long, value_name = "FIELD")]
    id: Option<String>,
    /// Whole records instead, one on each line, as `consume --json` prints them
    #[arg(long, value_name = "FILE", conflicts_with_all = ["file", "fields", "id"])]
    records: Option<PathBuf>,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value = "none")]
    compression: Compression,
    #[command(flatten)]
    payloads: PayloadArgs,
}

pub async fn run(mut args: Args, target: &Target, out: Output) -> Result<()> {
    args.fields.id = args.id;
    let (path, form) = match args.records {
        Some(path) => (Some(path), Form::Records),
        None => (args.file, Form::Rows(args.fields.into())),
    };
    if path.is_none() && io::stdin().is_terminal() {
        note("Reading rows from the terminal, until Ctrl-D. --file reads a file.");
    }
    let source = input::Source::open(path)?;
    let options = ProducerOptions::default().compression(args.compression).delivery_timeout(OUTAGE_MAX);
    let (payloads, client) = (args.payloads.open(target)?, target.connect_within(OUTAGE_MAX).await?);
    let producer = Arc::new(client.producer(&args.topic, options.payloads(payloads.clone())).await?);
    let contract = if producer.topic().has_schema { Some(values::contract(&client, &args.topic).await?) } else { None };
    let rules = Rules {
        topic: producer.topic().clone().into(),
        contract: contract.map(Into::into),
        offloads: payloads.is_some(),
    };

    let began = Instant::now();
    let input = Input::check(source, form, rules).context("nothing was sent")?;
    let progress = progress_bar(input.count, "records");
    let handing_over = Arc::new(Mutex::new(()));
    report_interruption(producer.clone(), progress.clone(), handing_over.clone())?;
    let sent = send(input, &producer, &progress, &handing_over).await;
    let (flushed, queued) = (producer.flush().await, progress.position());
    let _unless_interrupted = handing_over.lock().await;
    progress.finish_and_clear();

    let (stored, topic) = (producer.acknowledged(), args.topic);
    flushed.with_context(|| in_doubt(stored, queued))?;
    sent.with_context(|| only_first(stored))?;
    let (seconds, duplicates) = (began.elapsed().as_secs_f64(), producer.duplicates());
    let skipped =
        if duplicates == 0 { String::new() } else { format!(" Skipped {}.", counted(duplicates, "duplicate")) };
    out.show(
        &json!({"topic": topic, "records": stored - duplicates, "duplicates": duplicates}),
        format_args!("Produced {} to {topic} in {seconds:.1} s.{skipped}", counted(stored - duplicates, "record")),
    )
}

async fn send(input: Input, producer: &Producer, progress: &ProgressBar, handing_over: &Mutex<()>) -> Result<()> {
    for row in input.rows {
        let Row { partition, id, record } = row?;
        let _until_counted = handing_over.lock().await;
        match (partition, id) {
            (None, None) => producer.send(record).await?,
            (Some(partition), None) => producer.send_to(partition, record).await?,
            (None, Some(id)) => producer.send_once(id, record).await?,
            (Some(partition), Some(id)) => producer.send_once_to(partition, id, record).await?,
        };
        progress.inc(1);
    }
    Ok(())
}

fn in_doubt(stored: u64, queued: u64) -> String {
    format!(
        "{stored} records were stored, {} more may have been, and no others were sent",
        queued.saturating_sub(stored)
    )
}

/// On a task of its own, since the command's thread may be waiting for input. That thread hands over no record once this has the lock.
fn report_interruption(producer: Arc<Producer>, progress: ProgressBar, handing_over: Arc<Mutex<()>>) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::spawn(async move {
        let kind = tokio::select! {
            _ = interrupt.recv() => SignalKind::interrupt(),
            _ = terminate.recv() => SignalKind::terminate(),
        };
        let stopped = timeout(INTERRUPTED_TIME_MAX, handing_over.lock()).await;
        let is_flushed = stopped.is_ok() && matches!(timeout(INTERRUPTED_TIME_MAX, producer.flush()).await, Ok(Ok(())));
        let (stored, queued) = (producer.acknowledged(), progress.position() + u64::from(stopped.is_err()));
        progress.finish_and_clear();
        note(format_args!(
            "error: interrupted: {}",
            if is_flushed { only_first(stored) } else { in_doubt(stored, queued) }
        ));
        die_of(kind);
    });
    Ok(())
}

/// A shell would go on with its script after any other end.
#[allow(unsafe_code)]
fn die_of(signal: SignalKind) {
    // SAFETY: neither takes a pointer, and the default action ends the process.
    unsafe {
        libc::signal(signal.as_raw_value(), libc::SIG_DFL);
        libc::raise(signal.as_raw_value());
    }
}

fn only_first(stored: u64) -> String {
    format!("the first {stored} records were stored, and no others were sent")
}
