//! `cauce topic`

use std::ops::RangeInclusive;

use anyhow::Result;
use bytesize::ByteSize;
use cauce_client::{
    Client, NewTopic, TopicChange,
    v1::{DescribeTopicResponse, FindHotKeysRequest, HotKey, Partition, Topic, TopicSettings},
};
use serde_json::{Value, json};

use crate::{
    args,
    output::{Output, cell, confirm, note, span, table},
    record_json::{Blob, readable},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a topic
    Create {
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change a topic while it runs. What is not given stays as it is
    Alter {
        name: String,
        #[command(flatten)]
        settings: Settings,
        /// Allow more partitions, although most keys will move to another one
        #[arg(long)]
        move_keys: bool,
        /// Do not ask before a change that deletes records, such as a shorter retention
        #[arg(long)]
        force: bool,
    },
    /// List the topics
    List {
        /// Also Cauce's own, such as those of dead letters
        #[arg(long)]
        all: bool,
    },
    /// Show a topic's settings, and each partition's leader and offsets
    Describe { name: String },
    /// Name the commonest keys among each partition's latest records
    HotKeys {
        name: String,
        /// Only in this partition
        #[arg(long, value_name = "N")]
        partition: Option<u32>,
        /// How many keys for each partition [default: 5]
        #[arg(long, value_name = "N")]
        top: Option<u32>,
        /// How many of each partition's latest records to read [default: 10000]
        #[arg(long, value_name = "N")]
        sample: Option<u32>,
    },
    /// Delete a topic and all its records
    Delete {
        name: String,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
}

/// The defaults are those of a new topic.
#[derive(clap::Args)]
pub struct Settings {
    /// How many partitions, and so how many tasks a function on it gets [default: 3]
    #[arg(long, value_name = "N")]
    partitions: Option<u32>,
    /// How many brokers keep each partition [default: 3, or all of a smaller cluster]
    #[arg(long, value_name = "N")]
    replicas: Option<u32>,
    /// How long to keep records, or "forever" [default: 7d, or forever with --compact]
    #[arg(long, value_name = "TIME", value_parser = or_unlimited("forever", milliseconds), allow_negative_numbers = true)]
    retention: Option<i64>,
    /// How much to keep of the whole topic, counting one replica, or "unlimited" [default: unlimited]
    #[arg(long, value_name = "SIZE", value_parser = or_unlimited("unlimited", size), allow_negative_numbers = true)]
    retention_bytes: Option<i64>,
    /// The size at which a partition starts a new file [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = args::bytes)]
    segment_bytes: Option<u64>,
    /// Keep only the latest record of each key, and refuse records without one
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    compact: Option<bool>,
    /// How long compaction leaves a new record alone [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = milliseconds)]
    compaction_lag: Option<i64>,
    /// How long compaction keeps a record without a value [default: 1d]
    #[arg(long, value_name = "TIME", value_parser = milliseconds)]
    tombstone_retention: Option<i64>,
    /// How far in the future a timestamp may be, or "unlimited" [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = or_unlimited("unlimited", milliseconds), allow_negative_numbers = true)]
    max_future: Option<i64>,
    /// When a disk runs low, drop this topic's oldest records to make room
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    drop_when_full: Option<bool>,
    /// How long a record's id keeps out others with the same [default: 1d]
    #[arg(long, value_name = "TIME", value_parser = milliseconds)]
    id_window: Option<i64>,
    /// Refuse a record that is sent to another partition than its key's, as by a producer that hashes keys otherwise
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    refuse_misplaced: Option<bool>,
    /// Copy its records to the brokers' archive. --retention and --retention-bytes then say only what stays on their disks
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    archive: Option<bool>,
    /// How long the archive keeps records, or "forever" [default: forever]
    #[arg(long, value_name = "TIME", value_parser = or_unlimited("forever", milliseconds), allow_negative_numbers = true)]
    archive_retention: Option<i64>,
    /// How long a record waits to be archived at most [default: 15m]
    #[arg(long, value_name = "TIME", value_parser = milliseconds)]
    archive_interval: Option<i64>,
}

impl From<Settings> for TopicSettings {
    fn from(given: Settings) -> Self {
        Self {
            partitions: given.partitions,
            replicas: given.replicas,
            retention_ms: given.retention,
            retention_bytes: given.retention_bytes,
            segment_bytes: given.segment_bytes,
            compact: given.compact,
            compaction_lag_ms: given.compaction_lag,
            tombstone_retention_ms: given.tombstone_retention,
            future_ms_max: given.max_future,
            drop_when_full: given.drop_when_full,
            id_window_ms: given.id_window,
            refuse_misplaced: given.refuse_misplaced,
            archive: given.archive,
            archive_retention_ms: given.archive_retention,
            archive_interval_ms: given.archive_interval,
        }
    }
}

pub async fn run(command: Command, client: &Client, out: Output) -> Result<()> {
    let report = |done, topic: Option<Topic>, warnings: Vec<String>| {
        warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
        let topic = topic.unwrap_or_default();
        out.show(&to_json(&topic), format_args!("{done} topic {}", summary(&topic)))
    };
    match command {
        Command::Create { name, settings } => {
            let created = client.create_topic(NewTopic::new(name).settings(settings.into())).await?;
            report("Created", created.topic, created.warnings)
        }
        Command::Alter { name, settings, move_keys, force } => {
            let change = TopicChange::new(&name).settings(settings.into()).move_keys(move_keys);
            if !force {
                let after = client.alter_topic(change.clone().dry_run(true)).await?.topic.unwrap_or_default();
                if keeps_less(&client.describe_topic(&name).await?.topic.unwrap_or_default(), &after) {
                    confirm(false, format_args!("older records of topic {name}"))?;
                }
            }
            let altered = client.alter_topic(change).await?;
            report("Altered", altered.topic, altered.warnings)
        }
        Command::List { all } => {
            let mut topics = client.list_topics().await?;
            topics.retain(|topic| all || !topic.name.starts_with("__"));
            if out.json {
                return topics.iter().try_for_each(|topic| out.show(&to_json(topic), ""));
            }
            let rows = topics.iter().map(|topic| {
                [topic.name.clone(), topic.partitions.to_string(), topic.replicas.to_string(), kept(topic)]
            });
            out.show(&(), table(["NAME", "PARTITIONS", "REPLICAS", "RETENTION"], rows))
        }
        Command::Describe { name } => describe(client.describe_topic(&name).await?, out),
        Command::HotKeys { name, partition, top, sample } => {
            let partitions = match partition {
                Some(partition) => partition..=partition,
                None => 0..=client.describe_topic(&name).await?.partitions.len() as u32 - 1,
            };
            let request = FindHotKeysRequest { topic: name, partition: 0, records_max: sample, keys_max: top };
            hot_keys(client, request, partitions, out).await
        }
        Command::Delete { name, force } => {
            confirm(force, format_args!("topic {name} and all its records"))?;
            let paused = client.delete_topic(&name).await?.paused_functions;
            paused
                .iter()
                .for_each(|function| note(format_args!("warning: function {function} used it, and is now paused")));
            out.show(&json!({"name": name, "paused_functions": paused}), format_args!("Deleted topic {name}."))
        }
    }
}

/// Whether records go that would have stayed.
pub fn keeps_less(before: &Topic, after: &Topic) -> bool {
    // As these, -1 is the greatest.
    let limits = |topic: &Topic| match topic.archive {
        true => [topic.archive_retention_ms, -1, topic.tombstone_retention_ms].map(i64::cast_unsigned),
        false => [topic.retention_ms, topic.retention_bytes, topic.tombstone_retention_ms].map(i64::cast_unsigned),
    };
    limits(after).into_iter().zip(limits(before)).any(|(after, before)| after < before)
        || (after.compact && !before.compact)
        || (after.drop_when_full && !before.drop_when_full)
        || (before.archive && !after.archive)
}

fn describe(DescribeTopicResponse { topic, partitions }: DescribeTopicResponse, out: Output) -> Result<()> {
    let (topic, misplaced) = (topic.unwrap_or_default(), partitions.iter().map(|it| it.misplaced).sum::<u64>());
    let mut value = to_json(&topic);
    let show = |Partition { id, leader, replicas, start, end, misplaced, local_start, archived }: &Partition| {
        json!({
            "id": id, "leader": leader, "replicas": replicas, "start": start, "end": end, "misplaced": misplaced,
            "local_start": local_start, "archived": archived,
        })
    };
    let partitions = Vec::from_iter(partitions.iter().map(show));
    let mut rows = table(
        ["PARTITION", "LEADER", "REPLICAS", "START", "END", "MISPLACED"],
        partitions
            .iter()
            .map(|it| ["id", "leader", "replicas", "start", "end", "misplaced"].map(|field| cell(&it[field]))),
    );
    if topic.archive {
        let row = |it: &Value| ["id", "local_start", "archived"].map(|field| cell(&it[field]));
        rows += &format!("\n{}", table(["PARTITION", "ON DISK FROM", "ARCHIVED TO"], partitions.iter().map(row)));
    }
    (value["partitions"], value["misplaced"]) = (partitions.into(), misplaced.into());
    out.show(&value, format_args!("Topic {}\n\n{rows}", summary(&topic)))?;
    if misplaced > 0 && !out.json {
        note(format_args!(
            "warning: {misplaced} records went to another partition than their key's, so a function may have two states for \
             one key. With librdkafka, set partitioner=murmur2_random. `cauce topic alter --refuse-misplaced` refuses more."
        ));
    }
    Ok(())
}

async fn hot_keys(
    client: &Client,
    request: FindHotKeysRequest,
    partitions: RangeInclusive<u32>,
    out: Output,
) -> Result<()> {
    let (mut values, mut rows) = (Vec::new(), Vec::new());
    for partition in partitions {
        let sample = client.find_hot_keys(FindHotKeysRequest { partition, ..request.clone() }).await?;
        for HotKey { key, records, bytes } in sample.keys {
            let share = records as f64 / sample.records as f64;
            let (shown, percent) = (readable(key.as_deref()).into_owned(), format!("{:.1}%", 100.0 * share));
            rows.push([
                partition.to_string(),
                percent,
                format!("{records} of {}", sample.records),
                ByteSize(bytes).to_string(),
                shown,
            ]);
            let key = key.map(Blob);
            values.push(json!({"partition": partition, "key": key, "records": records, "bytes": bytes, "sampled": sample.records, "share": share}));
        }
    }
    match out.json {
        true => values.iter().try_for_each(|value| out.show(value, "")),
        false => out.show(&(), table(["PARTITION", "SHARE", "RECORDS", "SIZE", "KEY"], rows)),
    }
}

fn milliseconds(text: &str) -> Result<i64, String> {
    let milliseconds = humantime::parse_duration(text).ok().and_then(|time| time.as_millis().try_into().ok());
    milliseconds.ok_or_else(|| "expected a time such as 12h or 7d".to_owned())
}

fn size(text: &str) -> Result<i64, String> {
    args::bytes(text).map(|bytes| bytes.try_into().unwrap_or(i64::MAX))
}

/// Also takes `word` or -1, for no limit.
fn or_unlimited(
    word: &'static str,
    parse: fn(&str) -> Result<i64, String>,
) -> impl Fn(&str) -> Result<i64, String> + Clone + Send + Sync {
    move |text| {
        if [word, "-1"].contains(&text) { Ok(-1) } else { parse(text).map_err(|why| format!("{why}, or {word:?}")) }
    }
}

fn to_json(topic: &Topic) -> Value {
    json!({
        "name": topic.name,
        "id": topic.id,
        "partition_count": topic.partitions,
        "replica_count": topic.replicas,
        "retention_ms": topic.retention_ms,
        "retention_bytes": topic.retention_bytes,
        "segment_bytes": topic.segment_bytes,
        "compact": topic.compact,
        "compaction_lag_ms": topic.compaction_lag_ms,
        "tombstone_retention_ms": topic.tombstone_retention_ms,
        "future_ms_max": topic.future_ms_max,
        "drop_when_full": topic.drop_when_full,
        "id_window_ms": topic.id_window_ms,
        "refuse_misplaced": topic.refuse_misplaced,
        "archive": topic.archive,
        "archive_retention_ms": topic.archive_retention_ms,
        "archive_interval_ms": topic.archive_interval_ms,
        "has_schema": topic.has_schema,
    })
}

fn summary(topic: &Topic) -> String {
    let Topic { name, partitions, replicas, .. } = topic;
    format!(
        "{name}: partitions {partitions}, replicas {replicas}, retention {}, segments of {}.",
        kept(topic),
        ByteSize(topic.segment_bytes)
    )
}

fn kept(topic: &Topic) -> String {
    let size = u64::try_from(topic.retention_bytes).map(|bytes| format!(" or {}", ByteSize(bytes)));
    let flags = [(topic.compact, ", compacted"), (topic.drop_when_full, ", dropped when a disk is low")];
    let flags: String = flags.into_iter().filter_map(|(is_set, text)| is_set.then_some(text)).collect();
    let archive = topic.archive.then(|| format!(" on disk, {} in the archive", span(topic.archive_retention_ms)));
    span(topic.retention_ms) + &size.unwrap_or_default() + &archive.unwrap_or_default() + &flags
}
