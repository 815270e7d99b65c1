//! `cauce cluster`

use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use cauce_client::v1::{BrokerStatus, ClusterStatus};
use serde_json::{Value, json};

use super::found;
use crate::{
    contexts::Target,
    output::{Output, table, word},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the configs and keys of a new cluster's brokers, and its first administrator's context
    Init(found::Init),
    /// Get an administrator's certificate with a broker's keys, when no other way in is left
    Recover(found::Recover),
    /// Show how the brokers are, what is wrong, and what one more failure would cost
    Status,
    /// Read every replica, and fail unless all are there, caught up, voting and in agreement
    Verify {
        /// How long to wait for repairs and moves that are under way
        #[arg(long, value_name = "TIME", default_value = "60s", value_parser = humantime::parse_duration)]
        wait: Duration,
    },
}

pub async fn run(command: Command, target: &Target, out: Output) -> Result<()> {
    match command {
        Command::Init(args) => found::init(args, out).await,
        Command::Recover(args) => found::recover(args, &target.reason, out).await,
        Command::Status => {
            let status = target.connect().await?.cluster_status().await?;
            out.show(&to_json(&status), to_text(&status))
        }
        Command::Verify { wait } => {
            let verified = target.connect().await?.verify_cluster(wait).await?;
            let (groups, records, problems) = (verified.raft_groups, verified.records, verified.problems);
            out.show_if_read(
                &json!({"raft_groups": groups, "records": records, "problems": problems}),
                match problems.is_empty() {
                    true => format!("The replicas of all {groups} groups agree, on {records} records and all state."),
                    false => problems.join("\n"),
                },
            )?;
            ensure!(problems.is_empty(), "not every group could be verified, such as {}", problems[0]);
            Ok(())
        }
    }
}

fn to_json(status: &ClusterStatus) -> Value {
    let broker = |status: &BrokerStatus| {
        let broker = status.broker.clone().unwrap_or_default();
        json!({
            "id": broker.id,
            "address": broker.address,
            "peer_address": broker.peer_address,
            "http_address": broker.http_address,
            "kafka_address": broker.kafka_address,
            "state": word(broker.state().as_str_name()),
            "reachable": broker.reachable,
            "disk": word(status.disk().as_str_name()),
            "disk_bytes_free": status.disk_bytes_free,
            "disk_bytes": status.disk_bytes,
            "disk_bytes_reserved": status.disk_bytes_reserved,
            "version": broker.reachable.then_some(&status.version),
            "format_level_max": broker.reachable.then_some(status.format_level_max),
            "replicas": status.replicas,
            "leaders": status.leaders,
            "raft_groups_stopped_by_failure": status.raft_groups_stopped_by_failure,
            "last_copies": status.last_copies,
            "repairs": status.repairs,
            "elections": status.elections,
            "anonymous_refusals": status.anonymous_refusals,
        })
    };
    json!({
        "brokers": Value::from_iter(status.brokers.iter().map(broker)),
        "raft_groups": status.raft_groups,
        "unavailable": status.unavailable,
        "degraded": status.degraded,
        "moving": status.moving,
        "failures_tolerated": status.failures_tolerated,
        "archives_stalled": status.archives_stalled,
        "evidence_stalled": status.evidence_stalled,
        "format_level": status.format_level,
        "problems": status.problems,
    })
}

fn to_text(status: &ClusterStatus) -> String {
    let row = |status: &BrokerStatus| {
        let broker = status.broker.clone().unwrap_or_default();
        let state = word(broker.state().as_str_name()) + if broker.reachable { "" } else { ", down" };
        let disk = match broker.reachable {
            true => format!("{}, {} free", word(status.disk().as_str_name()), ByteSize(status.disk_bytes_free)),
            false => String::new(),
        };
        let cost = match (status.raft_groups_stopped_by_failure, status.last_copies) {
            (0, 0) => "nothing stops".to_owned(),
            (stopped, 0) => format!("{stopped} groups stop"),
            (stopped, last) => format!("{stopped} groups stop, and {last} have no other current copy"),
        };
        [
            broker.id.to_string(),
            broker.address,
            state,
            status.version.clone(),
            disk,
            status.replicas.to_string(),
            status.leaders.to_string(),
            cost,
        ]
    };
    let brokers = table(
        ["BROKER", "ADDRESS", "STATE", "VERSION", "DISK", "REPLICAS", "LEADS", "IF IT FAILS"],
        status.brokers.iter().map(row),
    );
    let ClusterStatus { raft_groups: groups, unavailable, degraded, moving, .. } = status;
    let outlook = match status.failures_tolerated {
        _ if *unavailable > 0 => "Some groups take no writes now.".to_owned(),
        0 => "One more failure can stop writes.".to_owned(),
        1 => "Any one broker may fail.".to_owned(),
        count => format!("Any {count} brokers may fail."),
    };
    format!(
        "{groups} groups: {unavailable} unavailable, {degraded} degraded, {moving} moving. {outlook}\n\n{brokers}\n{}",
        status.problems.join("\n")
    )
}
