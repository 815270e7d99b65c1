//! `cauce topic`

use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use cauce_client::{Client, NewTopic, v1::Topic};
use serde_json::{Value, json};

use crate::{
    args,
    output::{Output, confirm, note, table},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a topic
    Create {
        name: String,
        /// How many partitions, and so how many tasks a function on it gets [default: 3]
        #[arg(long, value_name = "N")]
        partitions: Option<u32>,
        /// How many brokers keep each partition [default: 3, or all of a smaller cluster]
        #[arg(long, value_name = "N")]
        replicas: Option<u32>,
        /// How long to keep records at least, or "forever" [default: 7d]
        #[arg(long, value_name = "TIME", value_parser = retention, allow_negative_numbers = true)]
        retention: Option<i64>,
        /// The size at which a partition starts a new file [default: 1GiB]
        #[arg(long, value_name = "SIZE", value_parser = args::bytes)]
        segment_bytes: Option<u64>,
    },
    /// List the topics
    List,
    /// Show a topic's settings, and each partition's leader and offsets
    Describe { name: String },
    /// Delete a topic and all its records
    Delete {
        name: String,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
}

pub async fn run(command: Command, client: &Client, out: Output) -> Result<()> {
    match command {
        Command::Create { name, partitions, replicas, retention, segment_bytes } => {
            let topic = NewTopic::new(name)
                .partitions(partitions)
                .replicas(replicas)
                .retention_ms(retention)
                .segment_bytes(segment_bytes);
            let created = client.create_topic(topic).await?;
            created.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
            let topic = created.topic.unwrap_or_default();
            out.show(&to_json(&topic), format_args!("Created topic {}", summary(&topic)))
        }
        Command::List => {
            let topics: Vec<_> = client.list_topics().await?;
            if out.json {
                return topics.iter().try_for_each(|topic| out.show(&to_json(topic), ""));
            }
            let rows = topics.iter().map(|topic| {
                [topic.name.clone(), topic.partitions.to_string(), topic.replicas.to_string(), kept(topic)]
            });
            out.show(&(), table(["NAME", "PARTITIONS", "REPLICAS", "RETENTION"], rows))
        }
        Command::Describe { name } => {
            let described = client.describe_topic(&name).await?;
            let (topic, partitions) = (described.topic.unwrap_or_default(), described.partitions.iter());
            let mut value = to_json(&topic);
            value["partitions"] = (partitions.clone())
                .map(
                    |p| json!({"id": p.id, "leader": p.leader, "replicas": p.replicas, "start": p.start, "end": p.end}),
                )
                .collect();
            let rows = partitions.map(|p| {
                let replicas: Vec<_> = p.replicas.iter().map(u32::to_string).collect();
                [p.id.to_string(), p.leader.to_string(), replicas.join(","), p.start.to_string(), p.end.to_string()]
            });
            out.show(
                &value,
                format_args!(
                    "Topic {}\n\n{}",
                    summary(&topic),
                    table(["PARTITION", "LEADER", "REPLICAS", "START", "END"], rows)
                ),
            )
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

fn retention(text: &str) -> Result<i64, String> {
    match text {
        "forever" | "-1" => Ok(-1),
        _ => humantime::parse_duration(text)
            .ok()
            .and_then(|time| time.as_millis().try_into().ok())
            .ok_or_else(|| r#"expected a time such as 12h or 7d, or "forever""#.to_owned()),
    }
}

fn to_json(topic: &Topic) -> Value {
    json!({
        "name": topic.name,
        "id": topic.id,
        "partition_count": topic.partitions,
        "replica_count": topic.replicas,
        "retention_ms": topic.retention_ms,
        "segment_bytes": topic.segment_bytes,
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
    u64::try_from(topic.retention_ms)
        .map_or("forever".to_owned(), |ms| humantime::format_duration(Duration::from_millis(ms)).to_string())
}
