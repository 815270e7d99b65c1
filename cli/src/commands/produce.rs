//! `cauce produce`

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use cauce_client::{Compression, Producer, ProducerOptions};
use indicatif::ProgressBar;
use serde_json::json;

use crate::{
    contexts::Target,
    input::{self, Fields, Form, Input, Row, Rules},
    output::{Output, counted, note, progress_bar},
    values::{self, PayloadArgs},
};

/// How long an outage may last, whether it is under way at the start or comes later.
const OUTAGE_MAX: Duration = Duration::from_secs(120);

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
    let producer = client.producer(&args.topic, options.payloads(payloads.clone())).await?;
    let contract = if producer.topic().has_schema { Some(values::contract(&client, &args.topic).await?) } else { None };
    let rules = Rules {
        partitions: producer.topic().partitions,
        contract: contract.map(Into::into),
        offloads: payloads.is_some(),
    };

    let began = Instant::now();
    let input = Input::check(source, form, rules).context("nothing was sent")?;
    let progress = progress_bar(input.count, "records");
    let mut queued = 0;
    let sent = send(input, &producer, &progress, &mut queued).await;
    let flushed = producer.flush().await;
    progress.finish_and_clear();

    let (stored, topic) = (producer.acknowledged(), args.topic);
    flushed.with_context(|| {
        format!("{stored} records were stored, {} more may have been, and no others were sent", queued - stored)
    })?;
    sent.with_context(|| format!("the first {stored} records were stored, and no others were sent"))?;
    let (seconds, duplicates) = (began.elapsed().as_secs_f64(), producer.duplicates());
    let skipped =
        if duplicates == 0 { String::new() } else { format!(" Skipped {}.", counted(duplicates, "duplicate")) };
    out.show(
        &json!({"topic": topic, "records": stored - duplicates, "duplicates": duplicates}),
        format_args!("Produced {} to {topic} in {seconds:.1} s.{skipped}", counted(stored - duplicates, "record")),
    )
}

async fn send(input: Input, producer: &Producer, progress: &ProgressBar, queued: &mut u64) -> Result<()> {
    for row in input.rows {
        let Row { partition, id, record } = row?;
        match (partition, id) {
            (None, None) => producer.send(record).await?,
            (Some(partition), None) => producer.send_to(partition, record).await?,
            (None, Some(id)) => producer.send_once(id, record).await?,
            (Some(partition), Some(id)) => producer.send_once_to(partition, id, record).await?,
        };
        *queued += 1;
        progress.set_position(*queued);
    }
    Ok(())
}
