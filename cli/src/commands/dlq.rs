//! `cauce dlq`

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    ops::RangeInclusive,
    path::PathBuf,
    pin::pin,
};

use anyhow::{Context, Result, bail, ensure};
use cauce_client::{
    Client, Record, to_record,
    v1::{DeadLetter, DeadLetterFilter, GroupKind, GroupState, SummarizeDeadLettersResponse},
};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::evidence;
use crate::{
    args,
    output::{Output, confirm_on_terminal, counted, inert, note, table, time, written},
    record_json::{RecordJson, readable},
    values::Decoder,
};

/// How many a table shows unless it is told otherwise.
const ROWS_DEFAULT: usize = 100;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Count a group's unresolved dead letters by error
    Summary {
        group: String,
        #[command(flatten)]
        filter: Filter,
    },
    /// List them, in the order of their partitions and offsets
    List {
        group: String,
        #[command(flatten)]
        filter: Filter,
        /// Stop after this many [default: 100, or all with --json]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Show one in full
    #[command(visible_alias = "describe")]
    Show {
        group: String,
        /// Its partition and offset, as `dlq list` gives them
        #[arg(value_name = "PARTITION:OFFSET", value_parser = id)]
        id: (u32, u64),
        /// Its topic, if the group reads several
        #[arg(long)]
        topic: Option<String>,
    },
    /// Write their original records as `produce --records` reads them. They stay unresolved
    Export {
        group: String,
        #[command(flatten)]
        filter: Filter,
        /// [default: standard output]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Have this group alone process them again. One that fails again stays one dead letter
    Replay {
        group: String,
        #[command(flatten)]
        choice: Choice,
    },
    /// Resolve them without processing
    Discard {
        group: String,
        #[command(flatten)]
        choice: Choice,
        /// Why, for the record
        #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        reason: String,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
    /// Read their copies in the bucket for evidence, and fail if one is missing or has been altered
    Verify {
        /// It may have been deleted
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        group: String,
    },
}

/// A change needs a filter, or to be told that it is for all.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("choice").required(true).multiple(true).arg("all").args(FILTERS))]
pub struct Choice {
    /// All of them
    #[arg(long, conflicts_with_all = FILTERS)]
    all: bool,
    #[command(flatten)]
    filter: Filter,
}

const FILTERS: [&str; 9] =
    ["id", "topic", "partition", "offsets", "key", "error", "since", "until", "function_version"];

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only this one
    #[arg(long, value_name = "PARTITION:OFFSET", value_parser = id, conflicts_with_all = ["partition", "offsets"])]
    id: Option<(u32, u64)>,
    /// Those from this topic
    #[arg(long)]
    topic: Option<String>,
    /// Those from this partition
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
    /// Those within these offsets, both included. Either may be left out
    #[arg(long, value_name = "FIRST..LAST", value_parser = offsets)]
    offsets: Option<RangeInclusive<u64>>,
    /// Those with this key
    #[arg(long)]
    key: Option<String>,
    /// Those whose error contains this
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
    /// Those that failed at or after an ISO 8601 time, or one ago such as 15m
    #[arg(long, value_name = "TIME", value_parser = args::time_or_ago)]
    since: Option<i64>,
    /// Those that failed before such a time
    #[arg(long, value_name = "TIME", value_parser = args::time_or_ago)]
    until: Option<i64>,
    /// Those that failed in this version of the function
    #[arg(long, value_name = "N")]
    function_version: Option<u64>,
}

impl From<Filter> for DeadLetterFilter {
    fn from(Filter { id, topic, partition, offsets, key, error, since, until, function_version }: Filter) -> Self {
        let (offset_min, offset_max) =
            id.map(|(_, offset)| (offset, offset)).or(offsets.map(RangeInclusive::into_inner)).unzip();
        let (partition, key) = (id.map(|(partition, _)| partition).or(partition), key.map(Into::into));
        Self {
            topic,
            partition,
            offset_min,
            offset_max,
            key,
            error,
            since,
            until,
            version: function_version,
            cause: None,
        }
    }
}

pub async fn run(command: Command, client: &Client, out: Output) -> Result<()> {
    match command {
        Command::Summary { group, filter } => {
            summarize(&group, &client.summarize_dead_letters(&group, filter.into()).await?, out)
        }
        Command::List { group, filter, limit } => {
            let letters = client.dead_letters(&group, filter.into());
            if out.json {
                let letters = letters.take(limit.unwrap_or(usize::MAX)).map_err(anyhow::Error::from);
                return letters.try_for_each(|letter| async move { out.show(&to_json(letter), "") }).await;
            }
            let limit = limit.unwrap_or(ROWS_DEFAULT);
            let rows: Vec<_> = letters.take(limit.saturating_add(1)).map_ok(to_row).try_collect().await?;
            if rows.len() > limit {
                note(format_args!(
                    "warning: these are only the first {limit}: raise --limit, or see `cauce dlq summary {group}`"
                ));
            }
            out.show(&(), table(["ID", "TOPIC", "FAILED", "ATTEMPTS", "KEY", "ERROR"], rows.into_iter().take(limit)))
        }
        Command::Show { group, id: (partition, offset), topic } => {
            let (offset_min, offset_max) = (Some(offset), Some(offset));
            let filter =
                DeadLetterFilter { topic, partition: Some(partition), offset_min, offset_max, ..Default::default() };
            let mut found: Vec<_> = client.dead_letters(&group, filter).try_collect().await?;
            let Some(letter) = found.pop() else {
                bail!("{group} has no unresolved dead letter {partition}:{offset}: see `cauce dlq list {group}`")
            };
            ensure!(found.is_empty(), "several topics of {group} have a dead letter {partition}:{offset}: add --topic");
            let (mut shown, (_, record)) = (letter.clone(), to_record(letter.record.clone().unwrap_or_default()));
            let value = Decoder::new(client, &letter.topic).decode(record).await?.value;
            shown.record.iter_mut().for_each(|record| record.value.clone_from(&value));
            out.show(&to_json(letter), to_text(shown))
        }
        Command::Verify { group } => evidence::verify(client, &group, out).await,
        Command::Export { group, filter, out: path } => export(client, &group, filter.into(), path, out).await,
        Command::Replay { group, choice } => {
            let count = client.replay_dead_letters(&group, choice.filter.into()).await?;
            if count > 0
                && let Ok(progress) = client.describe_group(&group).await
            {
                match (progress.state(), progress.group.unwrap_or_default().kind()) {
                    (GroupState::Paused, _) => {
                        note(format_args!("warning: they wait until you run `cauce function resume {group}`"))
                    }
                    (GroupState::Empty, GroupKind::Consumers) => {
                        note("warning: they wait until the group has a member")
                    }
                    _ => {}
                }
            }
            let next = if count > 0 {
                format!(" `cauce group wait {group}` returns when that is done.")
            } else {
                String::new()
            };
            out.show(
                &json!({"name": group, "count": count}),
                format_args!("Replaying {}.{next}", counted(count, "dead letter")),
            )
        }
        Command::Discard { group, choice, reason, force } => {
            confirm_on_terminal(force, format_args!("the chosen dead letters of {group}, unprocessed"))?;
            let count = client.discard_dead_letters(&group, choice.filter.into(), &reason).await?;
            out.show(
                &json!({"name": group, "count": count}),
                format_args!("Discarded {}.", counted(count, "dead letter")),
            )
        }
    }
}

fn summarize(group: &str, summary: &SummarizeDeadLettersResponse, out: Output) -> Result<()> {
    let causes = summary.causes.iter().map(|cause| (cause, cause.example.clone().unwrap_or_default()));
    let rows = causes.clone().map(|(cause, example)| {
        [cause.count.to_string(), time(cause.first_at), time(cause.last_at), id_of(&example), example.error]
    });
    let mut text = format!("Group {group} has {}.\n", counted(summary.count, "dead letter"));
    if summary.count > 0 {
        text += &format!("\n{}", table(["COUNT", "FIRST", "LAST", "EXAMPLE", "ERROR"], rows));
    }
    if !summary.discards.is_empty() {
        let rows = summary
            .discards
            .iter()
            .map(|discard| [discard.count.to_string(), time(discard.time), discard.reason.clone()]);
        text += &format!("\n{}", table(["DISCARDED", "TIME", "REASON"], rows));
    }
    let causes = causes.map(|(cause, example)| {
        json!({"count": cause.count, "error": example.error, "example": id_of(&example), "first_at": cause.first_at, "last_at": cause.last_at})
    });
    let discards = summary
        .discards
        .iter()
        .map(|discard| json!({"count": discard.count, "time": discard.time, "reason": discard.reason}));
    out.show(&json!({"name": group, "count": summary.count, "causes": Value::from_iter(causes), "discards": Value::from_iter(discards)}), text)
}

async fn export(
    client: &Client,
    group: &str,
    filter: DeadLetterFilter,
    path: Option<PathBuf>,
    out: Output,
) -> Result<()> {
    // The first page comes before the file is touched, so that a wrong name loses no earlier export.
    let is_record = |letter: &DeadLetter| {
        letter.timer.iter().for_each(|_| {
            note(format_args!("warning: {} is a timer, which can be replayed but not exported", id_of(letter)))
        });
        std::future::ready(letter.timer.is_none())
    };
    let mut letters = pin!(client.dead_letters(group, filter).try_filter(is_record));
    let (mut next, mut count) = (letters.try_next().await?, 0);
    let mut lines: BufWriter<Box<dyn Write>> = BufWriter::new(match &path {
        Some(path) => Box::new(File::create(path).with_context(|| format!("cannot write {}", path.display()))?),
        None => Box::new(io::stdout().lock()),
    });
    while let Some(letter) = next {
        written(writeln!(lines, "{}", serde_json::to_string(&original(letter))?))?;
        count += 1;
        next = letters.try_next().await.with_context(|| format!("the export is incomplete after {count} records"))?;
    }
    written(lines.flush())?;
    let Some(path) = path else { return Ok(()) };
    out.show(
        &json!({"name": group, "count": count}),
        format_args!("Wrote {} to {}.", counted(count, "record"), path.display()),
    )
}

fn original(letter: DeadLetter) -> RecordJson {
    let (offset, record) = to_record(letter.record.unwrap_or_default());
    RecordJson::new(letter.partition, offset, record)
}

fn id_of(letter: &DeadLetter) -> String {
    format!("{}:{}", letter.partition, letter.record.as_ref().map_or(0, |record| record.offset))
}

pub fn to_json(letter: DeadLetter) -> Value {
    let mut value = json!({
        "id": id_of(&letter),
        "topic": letter.topic,
        "attempts": letter.attempts,
        "error": letter.error,
        "version": Some(letter.version).filter(|&version| version > 0),
        "failed_at": letter.failed_at,
        "replays_failed": letter.replays_failed,
        "replaying": letter.replaying,
        "timer": letter.timer.as_ref().map(|timer| json!({"name": timer.name, "clock": if timer.is_wall { "wall" } else { "event" }})),
    });
    value["record"] = json!(original(letter));
    value
}

fn to_row(letter: DeadLetter) -> [String; 6] {
    let key = format!("{:.40}", readable(letter.record.as_ref().and_then(|record| record.key.as_deref())));
    [
        id_of(&letter),
        letter.topic,
        time(letter.failed_at),
        letter.attempts.to_string(),
        key,
        format!("{:.200}", letter.error),
    ]
}

pub fn to_text(letter: DeadLetter) -> String {
    let (offset, Record { key, value, headers, timestamp }) = to_record(letter.record.unwrap_or_default());
    let mut lines = vec![
        ("Origin", format!("offset {offset} of {} partition {}", letter.topic, letter.partition)),
        ("Error", inert(&letter.error)),
        ("Failed", format!("{}, after {}", time(letter.failed_at), counted(letter.attempts.into(), "attempt"))),
    ];
    lines.extend(letter.timer.map(|timer| ("Timer", format!("{:?}", timer.name))));
    lines.extend((letter.version > 0).then(|| ("Version", letter.version.to_string())));
    lines.push((
        "Replays",
        format!("{} failed{}", letter.replays_failed, if letter.replaying { ", one under way" } else { "" }),
    ));
    lines.extend([("Time", time(timestamp.unwrap_or_default())), ("Key", readable(key.as_deref()).into_owned())]);
    lines.extend(
        headers
            .iter()
            .map(|header| ("Header", format!("{}={}", inert(&header.name), readable(header.value.as_deref())))),
    );
    lines.push(("Value", readable(value.as_deref()).into_owned()));
    lines.iter().map(|(title, text)| format!("{title:9}{text}\n")).collect()
}

fn id(text: &str) -> Result<(u32, u64), &'static str> {
    let parts = text.split_once(':').and_then(|(partition, offset)| partition.parse().ok().zip(offset.parse().ok()));
    parts.ok_or("expected a partition and an offset, such as 2:1500")
}

fn offsets(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let number =
        |part: &str, open| if part.is_empty() { Some(open).filter(|_| text.contains("..")) } else { part.parse().ok() };
    let range = number(first, 0).zip(number(last, u64::MAX)).filter(|(first, last)| first <= last);
    range.map(|(first, last)| first..=last).ok_or("expected an offset, or a first and a last such as 100..200")
}
