//! `cauce plan`

use std::time::Duration;

use anyhow::{Result, anyhow};
use cauce_broker::plan_capacity;
use cauce_client::v1::{CapacityOutlook, CapacityPlan, PlanCapacityRequest};
use serde_json::json;
use tokio::time::timeout;

use crate::{
    args,
    contexts::Target,
    output::{Output, counted, note, size, span},
};

/// The sums need no cluster, so one that is down must not hold them up.
const CLUSTER_TIME_MAX: Duration = Duration::from_secs(8);
const BROKERS_USUAL: u32 = 3;

#[derive(clap::Args)]
#[command(
    after_help = "KiB, MiB and GiB are powers of 1,024; kB, MB and GB of 1,000. If a cluster is chosen and answers, this \
    also says whether the plan fits, and how many days its disks have left."
)]
pub struct Args {
    /// How many topics, all alike
    #[arg(long, value_name = "N", default_value_t = 1)]
    topics: u32,
    /// The keys and values that each takes in, after any compression. Without it, only the cluster's present load is judged
    #[arg(long, value_name = "SIZE/s", value_parser = args::rate)]
    rate: Option<u64>,
    /// How long records stay on the brokers' disks
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, default_value = "7d")]
    retention: Duration,
    /// How many brokers keep each partition
    #[arg(long, value_name = "N", default_value_t = 3)]
    replicas: u32,
    /// The size of one record
    #[arg(long, value_name = "SIZE", value_parser = args::bytes, default_value = "1KiB")]
    record_bytes: u64,
    /// How many records a producer sends to a partition at once. 1 costs the most
    #[arg(long, value_name = "N", default_value_t = 1)]
    batch: u32,
    /// Do not ask any cluster
    #[arg(long, requires = "rate")]
    offline: bool,
}

pub async fn run(args: Args, target: &Target, out: Output) -> Result<()> {
    let request = PlanCapacityRequest {
        topics: Some(args.topics),
        byte_rate: args.rate.unwrap_or(0),
        retention_ms: Some(args.retention.as_millis().try_into().unwrap_or(u64::MAX)),
        replicas: Some(args.replicas),
        record_bytes: Some(args.record_bytes.try_into().unwrap_or(u32::MAX)),
        batch_records: Some(args.batch),
    };
    let mut plan = plan_capacity(&request, args.replicas.max(BROKERS_USUAL))?;
    if args.rate.is_none() || (!args.offline && target.is_chosen()) {
        match ask(target, request).await {
            Ok(judged) => plan = judged,
            Err(error) if args.rate.is_none() => return Err(error.context("without --rate this needs a cluster")),
            Err(error) => note(format_args!("warning: this does not say whether it fits: {error:#}")),
        }
    }

    let outlook = plan.outlook.as_ref().map(|it| {
        json!({
            "fits": it.obstacles.is_empty(), "obstacles": it.obstacles, "brokers": it.brokers, "spare_bytes": it.spare_bytes,
            "growth_bytes": it.growth_bytes, "measured_ms": it.measured_ms, "days_left": it.days_left,
            "days_left_with_plan": it.days_left_with_plan,
        })
    });
    let value = json!({
        "raw_bytes": plan.raw_bytes, "replicated_bytes": plan.replicated_bytes, "overhead": plan.overhead,
        "disk_bytes": plan.disk_bytes, "partitions": plan.partitions, "cluster": outlook,
    });
    let (needs, outlook) =
        (args.rate.map(|rate| needs(&args, rate, &plan)), plan.outlook.map(|it| fate(&it, args.rate.is_some())));
    out.show(&value, Vec::from_iter(needs.into_iter().chain(outlook)).join("\n"))
}

async fn ask(target: &Target, request: PlanCapacityRequest) -> Result<CapacityPlan> {
    let asked = async { anyhow::Ok(target.connect().await?.plan_capacity(request).await?) };
    let plan = timeout(CLUSTER_TIME_MAX, asked).await.map_err(|_| anyhow!("the cluster does not answer"))??;
    Some(plan).filter(|plan| plan.outlook.is_some()).ok_or_else(|| anyhow!("you lack the permission read:cluster"))
}

fn needs(args: &Args, rate: u64, plan: &CapacityPlan) -> String {
    let line = |what: &str, bytes, how: String| {
        format!("{what:<12}{:>12}{:>28} bytes  {how}", rounded_up(bytes), grouped(bytes))
    };
    let (topics, retention) = (counted(args.topics.into(), "topic"), span(args.retention.as_millis() as i64));
    let batches = format!("records of {} in batches of {}", size(args.record_bytes as i64), args.batch);
    [
        line("Raw", plan.raw_bytes, format!("{topics} at {}/s for {retention}", size(rate as i64))),
        line("Replicated", plan.replicated_bytes, counted(args.replicas.into(), "replica")),
        line("On disk", plan.disk_bytes, format!("{:.1}% more, for {batches}", 100.0 * plan.overhead)),
        format!("{:<12}{:>12}  for each topic\n", "Partitions", plan.partitions),
    ]
    .join("\n")
}

fn fate(outlook: &CapacityOutlook, has_plan: bool) -> String {
    let (brokers, spare) = (counted(outlook.brokers.into(), "broker"), bytesize::ByteSize(outlook.spare_bytes));
    let present = match outlook.days_left {
        _ if outlook.measured_ms == 0 => "The broker has not been up long enough to know the present rates.".to_owned(),
        Some(days) => {
            format!("At the rates of the last {} s, the disks have {days:.1} days left.", outlook.measured_ms / 1000)
        }
        None => format!("At the rates of the last {} s, they never fill.", outlook.measured_ms / 1000),
    };
    let verdict = match &outlook.obstacles[..] {
        _ if !has_plan => String::new(),
        [] => "The plan fits.".to_owned(),
        obstacles => format!("The plan does not fit: {}.", obstacles.join("; ")),
    };
    format!("The disks of the cluster's {brokers} can take {spare} more. {present}\n{verdict}")
}

/// In the largest binary unit of which it has ten or more.
fn rounded_up(bytes: u64) -> String {
    let units = [(50, "PiB"), (40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    let (bits, unit) = units.into_iter().find(|(bits, _)| bytes >> bits >= 10).unwrap_or((0, "B"));
    format!("{} {unit}", grouped(bytes.div_ceil(1 << bits)))
}

fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}
