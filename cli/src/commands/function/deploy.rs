//! The options of `cauce function deploy`. `test`, `backtest` and `shadow` share most.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use cauce_client::{
    Compression, Deployment,
    limits::MODULE_BYTES_MAX,
    v1::{Hold, RecordOrder},
};

use crate::args;

#[derive(clap::Args)]
#[group(id = "deploy")]
pub struct Args {
    /// Also the name of its group
    name: String,
    /// A .wasm file, as `cauce function build` makes it. An upgrade may leave it out
    module: Option<PathBuf>,
    /// A topic to read, with the name that the code has for it; repeat it for each. All need the same number of partitions
    #[arg(long, value_name = "[NAME=]TOPIC")]
    input: Vec<String>,
    /// A topic to write; repeat it for each. The first gets the records for which the code names no output
    #[arg(long, value_name = "[NAME=]TOPIC")]
    output: Vec<String>,
    /// A compacted topic to look keys up in; repeat it for each
    #[arg(long, value_name = "[NAME=]TOPIC")]
    table: Vec<String>,
    /// Remove the tables that it has
    #[arg(long, conflicts_with = "table")]
    no_tables: bool,
    /// Where a new function begins
    #[arg(long, value_enum, default_value = "earliest")]
    from: args::Beginning,
    /// Remove a setting
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
    /// How long a silent input holds the watermark back, or 0 for ever [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    idle: Option<Duration>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Options {
    /// A setting for the function's own code; repeat it for each
    #[arg(long, value_name = "KEY=VALUE", value_parser = args::pair)]
    set: Vec<(String, String)>,
    /// How its outputs are stored: none, gzip, snappy, lz4 or zstd [default: none]
    #[arg(long, value_name = "CODEC")]
    compression: Option<Compression>,
    /// In which order it gets its records [default: arrival]
    #[arg(long, value_enum)]
    order: Option<Order>,
    /// How far the watermark stays behind the latest timestamp that a client has written [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    lateness: Option<Duration>,
    /// The most memory for each task [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = args::bytes)]
    max_memory: Option<u64>,
    /// The most processor time for one record [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    max_record_time: Option<Duration>,
    /// The most that one record may emit [default: 4MiB]
    #[arg(long, value_name = "SIZE", value_parser = args::bytes)]
    max_output: Option<u64>,
    /// The most state for each task, tables included. Growing beyond it pauses the function [default: 16GiB]
    #[arg(long, value_name = "SIZE", value_parser = args::bytes)]
    max_state: Option<u64>,
    /// How much of what it prints each task keeps [default: 64KiB]
    #[arg(long, value_name = "SIZE", value_parser = args::bytes)]
    max_logs: Option<u64>,
    /// With --order event-time, how much each task holds before it releases the earliest records [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = args::bytes)]
    max_sorted: Option<u64>,
    #[command(flatten)]
    retries: args::Retries,
    /// What waits while a record is retried [default: partition]
    #[arg(long, value_enum, value_name = "WHAT")]
    hold: Option<Held>,
    /// With --hold key, the most records that each task holds back [default: 10000]
    #[arg(long, value_name = "N")]
    max_held: Option<u32>,
    /// Pause after this many dead letters in a row on one task, or never with 0 [default: 100]
    #[arg(long, value_name = "N")]
    max_dead_letter_run: Option<u32>,
    /// Mark each output with its input and the function's version, for `cauce explain`
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    lineage: Option<bool>,
}

#[derive(Clone, clap::ValueEnum)]
enum Order {
    /// At once, as they are in each input
    Arrival,
    /// Sorted by their timestamps, once the watermark has passed them
    EventTime,
}

#[derive(Clone, clap::ValueEnum)]
enum Held {
    /// All later records of its partition
    Partition,
    /// Only the later records with its key
    Key,
}

impl Args {
    pub fn into_deployment(self) -> Result<Deployment> {
        let mut deployment =
            Deployment::new(self.name).from(self.from.into()).idle(self.idle).clear_tables(self.no_tables);
        if let Some(path) = self.module {
            deployment = deployment.module(read_module(&path)?);
        }
        deployment = self.input.into_iter().fold(deployment, Deployment::input);
        deployment = self.output.into_iter().fold(deployment, Deployment::output);
        deployment = self.table.into_iter().fold(deployment, Deployment::table);
        Ok(self.options.apply(self.unset.into_iter().fold(deployment, Deployment::unset)))
    }
}

impl Options {
    pub fn apply(self, deployment: Deployment) -> Deployment {
        let hold = match self.hold {
            None => Hold::Unspecified,
            Some(Held::Partition) => Hold::Partition,
            Some(Held::Key) => Hold::Key,
        };
        let order = match self.order {
            None => RecordOrder::Unspecified,
            Some(Order::Arrival) => RecordOrder::Arrival,
            Some(Order::EventTime) => RecordOrder::EventTime,
        };
        (self.set.into_iter().fold(deployment, |deployment, (name, value)| deployment.set(name, value)))
            .compression(self.compression)
            .order(order)
            .lateness(self.lateness)
            .memory_bytes_max(self.max_memory)
            .record_time_max(self.max_record_time)
            .output_bytes_max(self.max_output)
            .state_bytes_max(self.max_state)
            .log_bytes_max(self.max_logs)
            .sorted_bytes_max(self.max_sorted)
            .retries(self.retries.into())
            .hold(hold)
            .held_max(self.max_held)
            .dead_letter_run_max(self.max_dead_letter_run)
            .lineage(self.lineage)
    }
}

pub fn read_module(path: &Path) -> Result<Vec<u8>> {
    let wasm = fs::read(path).with_context(|| format!("cannot read the module {}", path.display()))?;
    ensure!(!wasm.is_empty(), "{} is empty, and so not WebAssembly: build it again", path.display());
    let size = wasm.len();
    ensure!(
        size <= MODULE_BYTES_MAX,
        "a module of {size} bytes is over the limit of {MODULE_BYTES_MAX}: build it with --release"
    );
    Ok(wasm)
}
