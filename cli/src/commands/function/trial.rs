//! `cauce function test`

use std::{iter::Peekable, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use cauce_broker::{Candidate, Happening, Trial};
use cauce_client::{Deployment, Record, limits::RECORD_BYTES_MAX};
use serde_json::json;

use super::{
    deploy::{Options, read_module},
    logs::dropped_note,
};
use crate::{
    args,
    commands::{dlq, state::KeyState},
    contexts::user_dir,
    input::{Fields, Form, Input, Rows, Rules, Source},
    output::{Output, counted, inert, note, time},
    record_json::{RecordJson, readable},
};

#[derive(clap::Args)]
#[group(id = "test")]
#[command(
    after_help = "It runs one task on all the records, taking them from several files in the order of their times. The \
    clock stands still meanwhile, and no retry waits. It fails if any record becomes a dead letter."
)]
pub struct Args {
    /// A .wasm file
    module: PathBuf,
    /// An input as CSV or JSON, with the name that the code has for it; repeat it for each
    #[arg(long, value_name = "[NAME=]FILE", required_unless_present = "records")]
    file: Vec<String>,
    #[command(flatten)]
    fields: Fields,
    /// An input as whole records, as `consume --json` prints them; repeat it for each
    #[arg(long, value_name = "[NAME=]FILE")]
    records: Vec<String>,
    /// A lookup table, as whole records; repeat it for each
    #[arg(long, value_name = "NAME=FILE")]
    table: Vec<String>,
    /// The name of an output; repeat it for each
    #[arg(long, value_name = "NAME", default_value = "output")]
    output: Vec<String>,
    /// The wall clock's time, which records without one get
    #[arg(long, value_name = "TIME", value_parser = args::time, default_value = "1970-01-01")]
    clock: i64,
    /// How long the clock runs on after the last record, with every input idle
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, default_value = "0s")]
    advance: Duration,
    /// Print the state at the end
    #[arg(long)]
    state: bool,
    /// How many records arrive together. It must make no difference to the results
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..))]
    batch: u16,
    #[command(flatten)]
    options: Options,
}

struct Feed {
    name: String,
    rows: Peekable<Rows>,
}

/// Where compiled modules are kept: the user's folder for that, or else one that goes with this.
pub struct ModuleCache(tempfile::TempDir);

impl ModuleCache {
    pub fn new() -> Result<Self> {
        Ok(Self(tempfile::tempdir()?))
    }

    pub fn path(&self) -> PathBuf {
        user_dir("XDG_CACHE_HOME", ".cache").map_or(self.0.path().into(), |dir| dir.join("modules"))
    }
}

pub fn run(args: Args, out: Output) -> Result<()> {
    let inputs = args.file.iter().map(|text| Feed::open(text, Form::Rows(args.fields.clone().into())));
    let mut inputs =
        inputs.chain(args.records.iter().map(|text| Feed::open(text, Form::Records))).collect::<Result<Vec<_>>>()?;
    let mut tables = args.table.iter().map(|text| Feed::open(text, Form::Records)).collect::<Result<Vec<_>>>()?;

    let request = args.options.apply(Deployment::new("test").module(read_module(&args.module)?)).into();
    let names = |feeds: &[Feed]| feeds.iter().map(|feed| feed.name.clone()).collect();
    // A deployment's own options can be used as they are.
    let outputs = args.output.iter().filter_map(|text| text.split('=').next()).map(str::to_owned).collect();
    let cache = ModuleCache::new()?;
    let candidate = Candidate::new(vec![request], [names(&inputs), names(&tables), outputs], cache.path(), None)?;
    let mut trial = Trial::new(&candidate, 0, args.clock, |happening| show(happening, out))?;

    for (number, table) in tables.iter_mut().enumerate() {
        while let records @ [_, ..] = &table.take(args.batch, |_| true)?[..] {
            trial.load(number, records)?;
        }
    }
    let (mut open, mut count) = (Vec::from_iter(0..inputs.len()), 0);
    loop {
        let mut heads = Vec::from_iter(open.iter().map(|&input| (inputs[input].next_time(args.clock), input)));
        heads.sort_unstable();
        let Some(&(_, input)) = heads.first() else { break };
        let comes_first = |record: &Record| {
            heads.get(1).is_none_or(|&other| (Some(record.timestamp.unwrap_or(args.clock)), input) < other)
        };
        let records = inputs[input].take(args.batch, comes_first)?;
        count += records.len() as u64;
        if records.is_empty() {
            open.retain(|&other| other != input);
            trial.end(input)?;
        } else {
            trial.feed(input, &records)?;
        }
    }
    trial.advance(args.advance)?;

    let state = if args.state { KeyState::gather(trial.state()?) } else { Vec::new() };
    state.iter().try_for_each(|key| {
        out.show_if_read(&json!({"state": key}), format_args!("state {}", inert(&json!(key).to_string())))
    })?;
    let letters = trial.dead_letters()?;
    for letter in &letters {
        out.show_if_read(
            &json!({"dead_letter": dlq::to_json(letter.clone())}),
            format_args!("\n{}", dlq::to_text(letter.clone())),
        )?;
    }
    let waiting = if trial.timers() > 0 {
        format!(" {} not due yet: see --advance.", counted(trial.timers(), "timer"))
    } else {
        String::new()
    };
    note(format_args!("Ran {}, {} of them late.{waiting}", counted(count, "record"), trial.late()));
    ensure!(letters.is_empty(), "there would be {}", counted(letters.len() as u64, "dead letter"));
    Ok(())
}

fn show(happening: Happening, out: Output) -> Result<()> {
    match happening {
        Happening::Output(output, offset, record) if out.json => {
            let mut value = json!(RecordJson::new(0, offset, record));
            value["output"] = output.into();
            out.show_if_read(&value, "")
        }
        Happening::Output(output, _, Record { key, value, timestamp, .. }) => {
            let (key, value) = (readable(key.as_deref()), readable(value.as_deref()));
            out.show_if_read(
                &(),
                format_args!("{} {} {key} {value}", inert(output), time(timestamp.unwrap_or_default())),
            )
        }
        Happening::Log(line) => out.show_if_read(&json!({"log": line}), format_args!("log {}", inert(line))),
        Happening::LogsDropped(count) => {
            out.show_if_read(&json!({"logs_dropped": count}), format_args!("log {}", dropped_note(count)))
        }
    }
}

impl Feed {
    fn open(text: &str, form: Form) -> Result<Self> {
        let named = text.split_once('=').filter(|(name, _)| !name.contains('/') && !PathBuf::from(text).exists());
        let (name, path) = named.unwrap_or(("input", text));
        let input =
            Input::check(Source::open(Some(path.into()))?, form, Rules::plain(u32::MAX)).context("nothing was run")?;
        Ok(Self { name: name.to_owned(), rows: input.rows.peekable() })
    }

    /// `None` at its end, or at an error.
    fn next_time(&mut self, clock: i64) -> Option<i64> {
        Some(self.rows.peek()?.as_ref().ok()?.record.timestamp.unwrap_or(clock))
    }

    fn take(&mut self, count_max: u16, is_wanted: impl Fn(&Record) -> bool) -> Result<Vec<Record>> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        while records.len() < count_max.into() && bytes < RECORD_BYTES_MAX {
            let Some(row) = self.rows.next_if(|row| row.as_ref().map_or(true, |row| is_wanted(&row.record))) else {
                break;
            };
            let record = row?.record;
            bytes += record.size();
            records.push(record);
        }
        Ok(records)
    }
}
