//! `cauce group`

use std::time::{Duration, Instant};

use anyhow::Result;
use bytesize::ByteSize;
use cauce_client::{
    Client, GroupChange, NewGroup, Reset, Start,
    v1::{DescribeGroupResponse, Group, GroupKind, GroupState, RetryPolicy, StateChoice},
};
use serde_json::{Value, json};

use crate::{
    args,
    contexts::Target,
    output::{Output, cell, confirm, confirm_on_terminal, counted, note, table, time},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a group for outside clients, and fix where it begins. The first client to use one creates it too
    #[command(group = clap::ArgGroup::new("retrying").args(["max_attempts", "backoff"]).multiple(true).requires("queue"))]
    Create {
        name: String,
        /// The topic to read
        #[arg(long)]
        topic: String,
        /// Where it begins
        #[arg(long, value_enum, default_value = "earliest")]
        from: args::Beginning,
        /// Share single records among workers, instead of whole partitions among members
        #[arg(long)]
        queue: bool,
        #[command(flatten)]
        retries: args::Retries,
    },
    /// Change how a queue retries. What is not given stays as it is
    Alter {
        name: String,
        #[command(flatten)]
        retries: args::Retries,
    },
    /// List the groups, functions included, with their lag
    List,
    /// Show a group's state, its offset and lag in each partition, and why it is stuck if it is
    Describe { name: String },
    /// Wait until the input that is there now and all replays are processed, and their outputs delivered
    Wait {
        name: String,
        /// How long to wait before failing
        #[arg(long, value_name = "TIME", default_value = "60s", value_parser = humantime::parse_duration)]
        timeout: Duration,
    },
    /// Move a group's offsets, back or forward, while it runs
    Reset(ResetArgs),
    /// Delete a group of outside clients with its offsets and dead letters
    Delete {
        name: String,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct ResetArgs {
    name: String,
    /// earliest, latest, an offset, an ISO 8601 time, or one ago such as 15m
    #[arg(long, value_name = "PLACE", value_parser = args::start)]
    to: Start,
    /// Only in this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only in this partition
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
    /// Keep the function's state, on which records that are read again take effect a second time
    #[arg(long, conflicts_with = "clear_state")]
    keep_state: bool,
    /// Have the function begin with no state in those partitions
    #[arg(long)]
    clear_state: bool,
    /// Change nothing, and show what would happen
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before clearing state
    #[arg(long)]
    force: bool,
}

pub async fn run(command: Command, target: &Target, out: Output) -> Result<()> {
    let report = |done, group: Group| out.show(&settings_to_json(&group), format_args!("{done} {}.", summary(&group)));
    match command {
        Command::Create { name, topic, from, queue, retries } => {
            let group =
                if queue { NewGroup::queue(name, topic, retries.into()) } else { NewGroup::consumers(name, topic) };
            report("Created", target.connect().await?.create_group(group.from(from.into())).await?)
        }
        Command::Alter { name, retries } => {
            let change = GroupChange::new(name).retries(retries.into());
            report("Altered", target.connect().await?.alter_group(change).await?)
        }
        Command::List => list(&target.connect().await?, out).await,
        Command::Describe { name } => {
            let group = target.connect().await?.describe_group(&name).await?;
            out.show(&to_json(&group), to_text(&group))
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
        Command::Reset(args) => reset(args, &target.connect().await?, out).await,
        Command::Delete { name, force } => {
            confirm(force, format_args!("group {name} with its offsets and dead letters"))?;
            target.connect().await?.delete_group(&name).await?;
            out.show(&json!({"name": name}), format_args!("Deleted group {name}."))
        }
    }
}

async fn list(client: &Client, out: Output) -> Result<()> {
    let mut groups = Vec::new();
    for group in client.list_groups().await? {
        // One that has no majority is still listed.
        let (mut value, progress) = (settings_to_json(&group), client.describe_group(&group.name).await.ok());
        value["state"] = progress.as_ref().map_or("unavailable", state).into();
        value["lag"] = progress.as_ref().map(|progress| progress.lag).into();
        value["lag_ms"] = progress.as_ref().map(|progress| progress.lag_ms).into();
        value["dead_letters"] = progress.as_ref().map(|progress| progress.dead_letters).into();
        groups.push(value);
    }
    let titles = ["NAME", "KIND", "TOPICS", "STATE", "LAG", "LAG_MS", "DEAD_LETTERS"];
    out.list(&groups, titles, |group| titles.map(|title| cell(&group[title.to_lowercase()])))
}

async fn reset(args: ResetArgs, client: &Client, out: Output) -> Result<()> {
    let ResetArgs { name, to, topic, partition, keep_state, clear_state, dry_run, force } = args;
    let part = partition.map(|number| format!(" in partition {number}")).unwrap_or_default();
    confirm_on_terminal(force || dry_run || !clear_state, format_args!("the state of {name}{part}"))?;
    let state = match (keep_state, clear_state) {
        (true, _) => StateChoice::Keep,
        (_, true) => StateChoice::Clear,
        _ => StateChoice::Unspecified,
    };
    let reset = Reset::new(&name, to).partition(partition).state(state).dry_run(dry_run);
    let moved = client.reset_group(topic.into_iter().fold(reset, Reset::topic)).await?;
    if moved.stateful && state == StateChoice::Unspecified {
        note(format_args!("warning: function {name} has state, so the reset needs --keep-state or --clear-state"));
    }
    let superseded = match moved.dead_letters_superseded {
        0 => String::new(),
        count => format!(" That drops {} among those that it reads again.", counted(count, "dead letter")),
    };
    let partitions = moved.partitions.iter();
    let again = partitions.clone().map(|p| p.before.saturating_sub(p.after)).sum();
    let skipped = partitions.clone().map(|p| p.after.saturating_sub(p.before)).sum();
    let rows = partitions
        .clone()
        .map(|p| [p.topic.clone(), p.partition.to_string(), p.before.to_string(), p.after.to_string()]);
    let partitions =
        partitions.map(|p| json!({"topic": p.topic, "partition": p.partition, "before": p.before, "after": p.after}));
    out.show(
        &json!({"name": name, "dry_run": dry_run, "stateful": moved.stateful, "dead_letters_superseded": moved.dead_letters_superseded, "partitions": Value::from_iter(partitions)}),
        format_args!(
            "{} group {name}, to read {} again and skip {}.{superseded}\n\n{}",
            if dry_run { "This would reset" } else { "Reset" },
            counted(again, "record"),
            counted(skipped, "record"),
            table(["TOPIC", "PARTITION", "BEFORE", "AFTER"], rows)
        ),
    )
}

pub fn state(group: &DescribeGroupResponse) -> &'static str {
    match group.state() {
        GroupState::Running => "running",
        GroupState::Paused => "paused",
        GroupState::Empty => "empty",
        GroupState::Unspecified => "unknown",
    }
}

pub fn to_json(group: &DescribeGroupResponse) -> Value {
    let partitions = group.partitions.iter().map(|partition| {
        json!({
            "topic": partition.topic,
            "partition": partition.partition,
            "offset": partition.offset,
            "end": partition.end,
            "lag": partition.lag,
            "lag_ms": partition.lag_ms,
            "held": partition.held,
            "broker": partition.broker,
            "member": partition.member,
            "undelivered_batches": partition.undelivered_batches,
            "outputs_dropped": partition.outputs_dropped,
            "expired_unread": partition.expired_unread,
            "late": partition.late,
            "released_early": partition.released_early,
            "paused": partition.paused,
            "stuck": partition.stuck,
        })
    });
    let members = group.members.iter().map(|m| json!({"name": m.name, "topic": m.topic, "partitions": m.partitions}));
    let tasks = group.tasks.iter().map(|task| {
        json!({"partition": task.partition, "watermark": task.watermark, "idle": task.idle, "state_bytes": task.state_bytes, "timers": task.timers})
    });
    let mut value = settings_to_json(&group.group.clone().unwrap_or_default());
    for (name, field) in [
        ("state", state(group).into()),
        ("lag", group.lag.into()),
        ("lag_ms", group.lag_ms.into()),
        ("expired_unread", group.expired_unread.into()),
        ("skipped", group.skipped.into()),
        ("late", late(group).into()),
        ("released_early", released_early(group).into()),
        ("tasks", Value::from_iter(tasks)),
        ("dead_letters", group.dead_letters.into()),
        ("replays", group.replays.into()),
        ("dead_letters_replayed", group.dead_letters_replayed.into()),
        ("dead_letters_discarded", group.dead_letters_discarded.into()),
        ("dead_letters_superseded", group.dead_letters_superseded.into()),
        ("has_kafka_clients", group.has_kafka_clients.into()),
        ("members", Value::from_iter(members)),
        ("partitions", Value::from_iter(partitions)),
    ] {
        value[name] = field;
    }
    value
}

pub fn to_text(group: &DescribeGroupResponse) -> String {
    let settings = group.group.clone().unwrap_or_default();
    let (name, has_members) = (&settings.name, settings.kind() == GroupKind::Consumers);
    let mut text = format!("Group {name} is {}, with a lag of {}.\n", state(group), counted(group.lag, "record"));
    if group.dead_letters > 0 {
        text += &format!("It has {}: see `cauce dlq summary {name}`.\n", counted(group.dead_letters, "dead letter"));
    }
    for (what, count) in [
        ("Dead letters waiting for their replay", group.replays),
        ("Dead letters replayed", group.dead_letters_replayed),
        ("Dead letters discarded", group.dead_letters_discarded),
        ("Dead letters superseded by a reset", group.dead_letters_superseded),
        ("Late records", late(group)),
        ("Records released before the watermark, for lack of room", released_early(group)),
        ("Records skipped by a reset", group.skipped),
        ("Records that expired before it had read them", group.expired_unread),
        ("Outputs dropped because their topic was deleted", group.partitions.iter().map(|p| p.outputs_dropped).sum()),
        ("Spare members", group.members.iter().filter(|member| member.partitions == 0).count() as u64),
    ] {
        text.extend((count > 0).then(|| format!("{what}: {count}.\n")));
    }
    if let Some(watermark) = group.tasks.iter().filter_map(|task| task.watermark).min() {
        let (state, timers) =
            group.tasks.iter().fold((0, 0), |(state, timers), task| (state + task.state_bytes, timers + task.timers));
        text += &format!(
            "Its earliest watermark is {}. It has {} of state and {}.\n",
            time(watermark),
            ByteSize(state),
            counted(timers, "timer")
        );
    }
    let rows = group.partitions.iter().map(|p| {
        let [partition, offset, end, lag] =
            [p.partition.into(), p.offset, p.end, p.lag].map(|number| number.to_string());
        let reader = if has_members { p.member.clone().unwrap_or_default() } else { p.broker.to_string() };
        [
            p.topic.clone(),
            partition,
            offset,
            end,
            lag,
            format!("{:.1}", p.lag_ms as f64 / 1000.0),
            reader,
            p.stuck.clone().unwrap_or_default(),
        ]
    });
    format!(
        "{text}\n{}",
        table(
            [
                "TOPIC",
                "PARTITION",
                "OFFSET",
                "END",
                "LAG",
                "SECONDS",
                if has_members { "MEMBER" } else { "BROKER" },
                "STUCK"
            ],
            rows
        )
    )
}

pub fn retries_to_json(retries: RetryPolicy) -> Value {
    json!({"attempts_max": retries.attempts_max, "backoff_ms_min": retries.backoff_ms_min, "backoff_ms_max": retries.backoff_ms_max})
}

pub fn retries_to_text(retries: RetryPolicy) -> String {
    let [min, max] = [retries.backoff_ms_min(), retries.backoff_ms_max()]
        .map(|ms| humantime::format_duration(Duration::from_millis(ms.into())));
    format!("{}, backoff {min}..{max}", counted(retries.attempts_max().into(), "attempt"))
}

fn settings_to_json(group: &Group) -> Value {
    json!({
        "name": group.name,
        "id": group.id,
        "kind": kind(group),
        "topics": group.topics,
        "dead_letter_topic": group.dead_letter_topic,
        "retries": group.retries.map(retries_to_json),
    })
}

fn summary(group: &Group) -> String {
    let retries = group.retries.map(|retries| format!(", {}", retries_to_text(retries))).unwrap_or_default();
    format!("group {}: {} on {}{retries}", group.name, kind(group), group.topics.join(", "))
}

fn kind(group: &Group) -> &'static str {
    match group.kind() {
        GroupKind::Function => "function",
        GroupKind::Consumers => "consumers",
        GroupKind::Queue => "queue",
        GroupKind::Unspecified => "unknown",
    }
}

fn late(group: &DescribeGroupResponse) -> u64 {
    group.partitions.iter().map(|partition| partition.late).sum()
}

fn released_early(group: &DescribeGroupResponse) -> u64 {
    group.partitions.iter().map(|partition| partition.released_early).sum()
}
