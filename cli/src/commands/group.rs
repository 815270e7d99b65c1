//! `cauce group`

use std::time::{Duration, Instant};

use anyhow::Result;
use cauce_client::v1::{DescribeGroupResponse, GroupState};
use serde_json::{Value, json};

use crate::{
    contexts::Target,
    output::{Output, table},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a group's state, and its offset and lag in each partition
    Describe { name: String },
    /// Wait until all the input that is there now is processed, and its outputs delivered
    Wait {
        name: String,
        /// How long to wait before failing
        #[arg(long, value_name = "TIME", default_value = "60s", value_parser = humantime::parse_duration)]
        timeout: Duration,
    },
}

pub async fn run(command: Command, target: &Target, out: Output) -> Result<()> {
    match command {
        Command::Describe { name } => {
            let group = target.connect().await?.describe_group(&name).await?;
            out.show(&to_json(&name, &group), to_text(&name, &group))
        }
        Command::Wait { name, timeout } => {
            let began = Instant::now();
            target
                .connect_within(timeout)
                .await?
                .wait_for_group(&name, timeout.saturating_sub(began.elapsed()))
                .await?;
            out.show(&json!({"name": name}), format_args!("Group {name} has caught up."))
        }
    }
}

pub fn state(group: &DescribeGroupResponse) -> &'static str {
    match group.state() {
        GroupState::Running => "running",
        GroupState::Paused => "paused",
        GroupState::Unspecified => "unknown",
    }
}

pub fn to_json(name: &str, group: &DescribeGroupResponse) -> Value {
    let partitions = group.partitions.iter().map(|partition| {
        json!({
            "topic": partition.topic,
            "partition": partition.partition,
            "offset": partition.offset,
            "end": partition.end,
            "lag": partition.lag,
            "broker": partition.broker,
            "undelivered_batches": partition.undelivered_batches,
            "outputs_dropped": partition.outputs_dropped,
            "expired_unread": partition.expired_unread,
            "paused": partition.paused,
        })
    });
    json!({
        "name": name,
        "state": state(group),
        "lag": group.lag,
        "expired_unread": group.expired_unread,
        "partitions": Value::from_iter(partitions),
    })
}

pub fn to_text(name: &str, group: &DescribeGroupResponse) -> String {
    let rows = group.partitions.iter().map(|p| {
        let [partition, offset, end, lag, broker] =
            [p.partition.into(), p.offset, p.end, p.lag, p.broker.into()].map(|n| n.to_string());
        [p.topic.clone(), partition, offset, end, lag, broker, p.paused.clone().unwrap_or_default()]
    });
    let table = table(["TOPIC", "PARTITION", "OFFSET", "END", "LAG", "BROKER", "PAUSED"], rows);
    let dropped = match group.partitions.iter().map(|partition| partition.outputs_dropped).sum::<u64>() {
        0 => String::new(),
        count => format!(" Outputs dropped because their topic was deleted: {count}."),
    };
    let expired = match group.expired_unread {
        0 => String::new(),
        count => format!(" Records that expired before it had read them: {count}."),
    };
    format!("Group {name} is {}, with a lag of {}.{expired}{dropped}\n\n{table}", state(group), group.lag)
}
