//! `cauce bench`

use std::{
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use cauce_client::{Client, Compression, NewTopic, ProducerOptions, Receipt, Record, Start, limits::RECORD_BYTES_MAX};
use hdrhistogram::Histogram;
use serde::Serialize;
use tokio::{sync::mpsc, task::JoinSet, time::sleep_until};

use crate::{
    args,
    output::{Output, note},
};

/// Values are cut from this much random data. It is larger than a batch, so that compression finds no repeats.
const POOL_BYTES: usize = 16 << 20;
const DISK_TIME: Duration = Duration::from_secs(5);
const DISK_WRITE_BYTES: usize = 8 << 20;
/// Unacknowledged records per partition that may be timed. The producer's own buffer fills first.
const TIMED_MAX: usize = 1 << 20;

#[derive(clap::Args)]
#[command(after_help = "It writes random records for the whole duration, reads them back, and deletes its topic. \
    At full speed that takes gigabytes of disk on each broker.")]
pub struct Args {
    /// How long to produce
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// The size of each record's value
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = args::bytes)]
    record_bytes: u64,
    /// Offer this many records a second, and time each from when it was due [default: as many as are taken]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    rate: Option<u64>,
    /// How many partitions the topic gets
    #[arg(long, value_name = "N", default_value = "6")]
    partitions: u32,
    /// How many brokers keep each partition [default: 3]
    #[arg(long, value_name = "N")]
    replicas: Option<u32>,
    /// Keep only this much of the topic, so that a long run does not fill the disks
    #[arg(long, value_name = "SIZE", value_parser = args::bytes)]
    retention_bytes: Option<u64>,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value = "none")]
    compression: Compression,
    /// A folder on the disk that all the brokers share. Its synced write rate is measured, to compare with
    #[arg(long, value_name = "DIR")]
    disk: Option<PathBuf>,
}

#[derive(Serialize)]
struct Report {
    records: u64,
    record_bytes: u64,
    replicas: u32,
    produce: Throughput,
    /// From when a record was sent, or due, until it was acknowledged.
    latency_ms: Latency,
    consume: Throughput,
    disk: Option<DiskLimit>,
}

#[derive(Serialize)]
struct Throughput {
    seconds: f64,
    records_per_second: f64,
    megabytes_per_second: f64,
}

#[derive(Serialize)]
struct Latency {
    p50: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

#[derive(Serialize)]
struct DiskLimit {
    megabytes_per_second: f64,
    /// The produce rate over the most that the disk allows: its own rate divided by the replicas.
    share_of_limit: f64,
}

pub async fn run(args: Args, client: &Client, out: Output) -> Result<()> {
    ensure!(
        args.record_bytes <= RECORD_BYTES_MAX as u64,
        "a record has at most {RECORD_BYTES_MAX} bytes: lower --record-bytes"
    );
    let mut pool = vec![0; POOL_BYTES];
    fastrand::fill(&mut pool);
    let pool = Bytes::from(pool);
    let measure_disk = || args.disk.as_deref().map(|dir| measure_disk(dir, &pool)).transpose();
    let disk_before = measure_disk()?;

    let name = format!("bench-{:08x}", fastrand::u32(..));
    let topic = NewTopic::new(&name).partitions(args.partitions).replicas(args.replicas);
    let created =
        client.create_topic(topic.retention_bytes(args.retention_bytes.map(u64::try_into).transpose()?)).await?;
    let replicas = created.topic.unwrap_or_default().replicas;
    let measure = async {
        let (produce, latencies) = produce(&args, client, &name, pool.clone()).await?;
        // Disks are noisy, so the better of two readings is taken as the limit.
        let disk_rate = disk_before.into_iter().chain(measure_disk()?).reduce(f64::max);
        anyhow::Ok((produce, consume(&args, client, &name, latencies.len()).await?, latencies, disk_rate))
    };
    let measured = tokio::select! {
        measured = measure => measured,
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
    };
    let deleted = client.delete_topic(&name).await;
    let (produce, consume, latencies, disk_rate) = measured?;
    deleted.with_context(|| format!("cannot delete the topic {name}"))?;

    let [p50, p99, p999, max] =
        [0.5, 0.99, 0.999, 1.0].map(|quantile| latencies.value_at_quantile(quantile) as f64 / 1000.0);
    let disk = disk_rate.map(|rate| DiskLimit {
        megabytes_per_second: rate,
        share_of_limit: produce.megabytes_per_second * f64::from(replicas) / rate,
    });
    let mut text = format!(
        "Produce  {produce}\nLatency  p50 {p50:.2} ms, p99 {p99:.2} ms, p99.9 {p999:.2} ms, max {max:.2} ms\nConsume  {consume}\n"
    );
    if let Some(DiskLimit { megabytes_per_second: rate, share_of_limit }) = disk {
        let (limit, percent) = (rate / f64::from(replicas), 100.0 * share_of_limit);
        text += &format!(
            "Disk     {rate:.0} MB/s synced, so {limit:.0} MB/s for {replicas} replicas: producing reached {percent:.0}% of that\n"
        );
    }
    let latency_ms = Latency { p50, p99, p999, max };
    out.show(
        &Report {
            records: latencies.len(),
            record_bytes: args.record_bytes,
            replicas,
            produce,
            latency_ms,
            consume,
            disk,
        },
        text,
    )
}

/// Sequential writes to a new file, each followed by a sync, in MB/s.
fn measure_disk(dir: &Path, pool: &[u8]) -> Result<f64> {
    note("Measuring the disk");
    let mut file = tempfile::tempfile_in(dir).with_context(|| format!("cannot write in {}", dir.display()))?;
    let (began, mut bytes) = (Instant::now(), 0);
    while began.elapsed() < DISK_TIME {
        file.write_all(&pool[..DISK_WRITE_BYTES])?;
        file.sync_data()?;
        bytes += DISK_WRITE_BYTES;
    }
    Ok(bytes as f64 / 1e6 / began.elapsed().as_secs_f64())
}

/// Also returns every record's latency, in microseconds.
async fn produce(args: &Args, client: &Client, topic: &str, pool: Bytes) -> Result<(Throughput, Histogram<u64>)> {
    note(format_args!("Producing for {}", humantime::format_duration(args.duration)));
    let producer = client.producer(topic, ProducerOptions::default().compression(args.compression)).await?;
    // One clerk for each partition, since receipts come in order only within one.
    let mut clerks = JoinSet::new();
    let lanes: Vec<_> = (0..args.partitions).map(|_| spawn_clerk(&mut clerks)).collect();

    let (size, began, mut sent) = (args.record_bytes as usize, Instant::now(), 0);
    loop {
        let due =
            args.rate.map_or_else(Instant::now, |rate| began + Duration::from_secs_f64(sent as f64 / rate as f64));
        if due - began >= args.duration {
            break;
        }
        if args.rate.is_some() && due > Instant::now() {
            // Tokio's timers are a millisecond coarse, which would count as the cluster's latency.
            sleep_until((due - Duration::from_millis(2)).into()).await;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        let (partition, start) = (sent % lanes.len(), sent * size % (POOL_BYTES - size));
        let receipt = producer.send_to(partition as u32, Record::new(pool.slice(start..start + size))).await?;
        if lanes[partition].send((due, receipt)).await.is_err() {
            break; // Its clerk has a failure to report.
        }
        sent += 1;
    }
    drop(lanes);
    let mut latencies = Histogram::new(3)?;
    for lane in clerks.join_all().await {
        latencies.add(lane?)?;
    }
    Ok((Throughput::new(latencies.len(), args, began), latencies))
}

fn spawn_clerk(clerks: &mut JoinSet<Result<Histogram<u64>>>) -> mpsc::Sender<(Instant, Receipt)> {
    let (lane, mut receipts) = mpsc::channel::<(Instant, Receipt)>(TIMED_MAX);
    clerks.spawn(async move {
        let mut latencies = Histogram::new(3)?;
        while let Some((due, receipt)) = receipts.recv().await {
            receipt.await?;
            latencies.record(due.elapsed().as_micros() as u64)?;
        }
        Ok(latencies)
    });
    lane
}

async fn consume(args: &Args, client: &Client, topic: &str, acknowledged: u64) -> Result<Throughput> {
    note("Reading it back");
    let mut consumer = client.consumer(topic).await?;
    consumer.stop_at_end().await?;
    consumer.seek_all(Start::Earliest).await?;
    let expired: u64 = (0..args.partitions).filter_map(|partition| consumer.position(partition)).sum();
    let (began, mut read) = (Instant::now(), 0);
    while consumer.next().await?.is_some() {
        read += 1;
    }
    let kept = acknowledged.saturating_sub(expired + consumer.expired_unread());
    ensure!(read == kept, "{kept} records were acknowledged and have not expired, and {read} were read back");
    Ok(Throughput::new(read, args, began))
}

impl Throughput {
    fn new(records: u64, args: &Args, began: Instant) -> Self {
        let seconds = began.elapsed().as_secs_f64();
        let records_per_second = records as f64 / seconds;
        Self { seconds, records_per_second, megabytes_per_second: records_per_second * args.record_bytes as f64 / 1e6 }
    }
}

impl std::fmt::Display for Throughput {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{:.1} MB/s, {:.0} records/s, for {:.1} s",
            self.megabytes_per_second, self.records_per_second, self.seconds
        )
    }
}
