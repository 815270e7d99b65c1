//! `cauce demo`

mod payments;

use std::{
    env, fs,
    ops::Range,
    path::{self, Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use cauce_client::{Client, Context, Deployment, NewTopic, Producer, ProducerOptions, Record, Start};
use serde_json::{Value, json};

use crate::{
    contexts::user_dir,
    dev::{DevCluster, Status},
    output::{Output, note, quoted, time},
};

/// `scripts/demo-guest` builds it.
const VELOCITY: &[u8] = include_bytes!("velocity.wasm");
/// In seconds of the demo's day: when the second stream begins, a broker dies, and the day ends.
const SECOND_STREAM: i64 = 20_000;
const CRASH: i64 = 30_000;
const END: i64 = 40_000;
/// Marks a folder that the next demo may empty.
const MARKER: &str = "made-by-demo";
const WAIT_MAX: Duration = Duration::from_secs(120);
const LIVE_INTERVAL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's folder, which each run empties [default: ~/.local/share/cauce/demo]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Then go on sending payments until Ctrl-C, to watch in the console
    #[arg(long)]
    live: bool,
}

struct Demo {
    cluster: DevCluster,
    client: Client,
    producer: Producer,
    out: Output,
}

pub async fn run(Args { dir, live }: Args, out: Output) -> Result<()> {
    let dir =
        path::absolute(dir.map_or_else(|| anyhow::Ok(user_dir("XDG_DATA_HOME", ".local/share")?.join("demo")), Ok)?)?;
    let stop = format!("{} dev down --dir {}", program()?, quoted(&dir));
    tell(out, format_args!("== Starting three brokers in {}", dir.display()));
    let cluster = start_afresh(&dir).await?;
    let failed = || format!("the demo failed, and `{stop}` stops its brokers");
    let demo = Demo::deploy(cluster, out).await.with_context(failed)?;
    let (payments, alerts) = demo.catch_fraud().await.with_context(failed)?;
    tell(out, "\n== Restarting that broker");
    let Status { context, console, .. } = demo.cluster.up(None, None).await.with_context(failed)?;

    let alias =
        Some(program()?).filter(|it| it != "cauce").map(|it| format!("   alias cauce={it}\n")).unwrap_or_default();
    let next = format!(
        "\n== Try next
   export CAUCE_CONTEXT={}
{alias}
   cauce function describe velocity                       # its settings and progress
   cauce function deploy velocity --set payments_max=0    # change the rule, keeping its state
   echo '{{\"card\":\"mine\",\"cents\":500}}' | cauce produce payments --key card
   cauce consume alerts                                   # follow the alerts; Ctrl-C ends it
   cauce function new my-rule                             # write a function of your own

   The console: {}
   To stop the cluster: {stop}",
        quoted(&context),
        console.as_deref().unwrap_or_default()
    );
    out.show(&json!({"payments": payments, "alerts": alerts, "context": context, "console": console}), next)?;
    if live { demo.go_on().await } else { Ok(()) }
}

async fn start_afresh(dir: &Path) -> Result<DevCluster> {
    let is_empty = fs::read_dir(dir).map_or(true, |mut files| files.next().is_none());
    ensure!(
        is_empty || dir.join(MARKER).exists(),
        "{} was not made by this demo, so it is left alone: choose a new --dir",
        dir.display()
    );
    let cluster = DevCluster::at(Some(dir.into()))?;
    cluster.destroy().await?;
    fs::create_dir_all(dir)
        .and_then(|()| fs::write(dir.join(MARKER), ""))
        .with_context(|| format!("cannot create {}", dir.display()))?;
    cluster.up(None, None).await?;
    Ok(cluster)
}

impl Demo {
    async fn deploy(cluster: DevCluster, out: Output) -> Result<Self> {
        tell(out, "\n== Deploying a rule: alert when a card pays more than 3 times within a minute");
        let client = Client::connect(&Context::load(cluster.context())?).await?;
        for topic in ["payments", "alerts"] {
            client.create_topic(NewTopic::new(topic)).await?;
        }
        let rule = Deployment::new("velocity").module(VELOCITY).input("payments").output("alerts");
        client.deploy_function(rule.set("payments_max", "3").set("window", "1m")).await?;
        let producer = client.producer("payments", ProducerOptions::default().delivery_timeout(WAIT_MAX)).await?;
        Ok(Self { cluster, client, producer, out })
    }

    /// Returns how many payments and alerts there are.
    async fn catch_fraud(&self) -> Result<(usize, usize)> {
        tell(self.out, "\n== Streaming payments, a few of them by stolen cards");
        self.send(0..SECOND_STREAM).await?;
        let earlier = self.show_alerts(0).await?;

        let victim = self.client.describe_topic("payments").await?.partitions[0].leader;
        tell(self.out, format_args!("\n== Streaming more, with a kill -9 of broker {victim} half way"));
        self.send(SECOND_STREAM..CRASH).await?;
        self.cluster.kill(victim)?;
        self.send(CRASH..END).await?;
        let found = self.show_alerts(earlier.len()).await?;

        tell(self.out, "\n== Counting, on the two brokers that are left");
        let (sent, stored) = (payments::payments(0..END).count(), self.read("payments").await?.len());
        let planted = Vec::from_iter(payments::alerts(0..END));
        tell(self.out, format_args!("   Payments: {sent} sent, {stored} stored."));
        tell(self.out, format_args!("   Frauds:   {} planted, {} alerts.", planted.len(), found.len()));
        ensure!(stored == sent && found == planted, "the payments or the alerts are not as they should be");
        tell(self.out, "   Nothing was lost or counted twice.");
        Ok((stored, found.len()))
    }

    async fn send(&self, seconds: Range<i64>) -> Result<()> {
        for payment in payments::payments(seconds) {
            self.producer.send(payment).await?;
        }
        Ok(())
    }

    /// Returns all, and shows those after the first few.
    async fn show_alerts(&self, shown: usize) -> Result<Vec<Record>> {
        self.producer.flush().await?;
        self.client.wait_for_group("velocity", WAIT_MAX).await?;
        let alerts = self.read("alerts").await?;
        for Record { key, value, timestamp, .. } in alerts.iter().skip(shown) {
            let (card, alert) =
                (String::from_utf8_lossy(key.as_deref().unwrap_or_default()), value.as_deref().unwrap_or_default());
            let (alert, at): (Value, _) = (serde_json::from_slice(alert)?, time(timestamp.unwrap_or_default()));
            let (count, dollars) = (&alert["payments"], alert["cents"].as_f64().unwrap_or_default() / 100.0);
            tell(
                self.out,
                format_args!("   ALERT  {at:.19}  {card}  {count} payments within a minute, ${dollars:.2} in all"),
            );
        }
        Ok(alerts)
    }

    /// In the order of their times.
    async fn read(&self, topic: &str) -> Result<Vec<Record>> {
        let (mut consumer, mut records) = (self.client.consumer(topic).await?, Vec::new());
        consumer.seek_all(Start::Earliest).await?;
        consumer.stop_at_end().await?;
        while let Some(received) = consumer.next().await? {
            records.push(received.record);
        }
        records.sort_by_key(|record| record.timestamp);
        Ok(records)
    }

    async fn go_on(&self) -> Result<()> {
        tell(
            self.out,
            "\n== Sending 50 payments a second, a few of them malformed. Ctrl-C ends that, and leaves the cluster running.",
        );
        let mut ticks = tokio::time::interval(LIVE_INTERVAL);
        for number in 0..i64::MAX {
            ticks.tick().await;
            self.producer.send(payments::live(number)).await?;
        }
        Ok(())
    }
}

/// The demo goes on to its end whether or not anybody reads along.
fn tell(out: Output, text: impl std::fmt::Display) {
    if out.json { note(text) } else { drop(out.show(&(), text)) }
}

/// How this program can be typed.
fn program() -> Result<String> {
    let is_on_path = env::args_os().next().is_some_and(|name| name == "cauce");
    Ok(if is_on_path { "cauce".to_owned() } else { quoted(&env::current_exe()?) })
}
