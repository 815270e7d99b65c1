//! `cauce consume`

use std::{
    io::{self, BufWriter, StdoutLock, Write},
    pin::pin,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use cauce_client::{
    Client, Member, MemberOptions, Reason, Record, Start,
    v1::{DescribeGroupResponse, Edge},
};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    args,
    contexts::Target,
    output::{self, Output, inert, note, written},
    record_json::{RecordJson, readable},
    values::{Decoder, Reading},
};

const JOBS_AT_ONCE_MAX: u64 = 500;
const JOBS_WAIT: Duration = Duration::from_secs(1);
/// The same, when it must also look whether the queue is done.
const JOBS_WAIT_UNTIL_END: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    topic: String,
    /// Where to begin: earliest, latest, an offset, an ISO 8601 time, or one ago such as 15m. A group that exists goes on instead
    #[arg(long, value_name = "PLACE", default_value = "earliest", value_parser = args::start)]
    from: Start,
    /// Stop at the ends as they are now, instead of waiting for more. In a group, stop once all of it has reached them
    #[arg(long)]
    until_end: bool,
    /// Read only this partition; repeat it for several
    #[arg(long, value_name = "N", conflicts_with = "group")]
    partition: Vec<u32>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Share the partitions with this group's other members, and commit each record once it is printed
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// The group is a work queue: share single records with its other workers
    #[arg(long, requires = "group")]
    queue: bool,
    /// How long the group waits for this member or worker if it dies [default: 10s, or 30s in a queue]
    #[arg(long, value_name = "TIME", requires = "group", value_parser = humantime::parse_duration)]
    session: Option<Duration>,
    #[command(flatten)]
    reading: Reading,
}

struct Printer {
    lines: BufWriter<StdoutLock<'static>>,
    json: bool,
    decoder: Decoder,
    /// How many more records are wanted.
    left: u64,
    expired: u64,
}

pub async fn run(args: Args, target: &Target, out: Output) -> Result<()> {
    let client = &target.connect().await?;
    let decoder = args.reading.decoder(target, client, &args.topic)?;
    let lines = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let mut printer = Printer { lines, json: out.json, decoder, left: args.count.unwrap_or(u64::MAX), expired: 0 };
    let Some(group) = &args.group else { return read_alone(&args, client, &mut printer).await };
    let from = match args.from {
        Start::Earliest => Edge::Earliest,
        Start::Latest => Edge::Latest,
        _ => bail!(
            "a group begins at the earliest or the latest record: move it elsewhere with `cauce group reset {group} --to`"
        ),
    };
    if args.queue {
        return work(&args, group, from, client, &mut printer).await;
    }
    let options = args.session.into_iter().fold(MemberOptions::default().from(from), MemberOptions::session);
    let mut member = client.join(group, &args.topic, options).await?;
    let read = read_as_member(&args, &mut member, &mut printer).await;
    // If this fails, its session ends by itself.
    let _left = member.leave().await;
    read
}

async fn read_alone(args: &Args, client: &Client, printer: &mut Printer) -> Result<()> {
    let mut consumer = client.consumer(&args.topic).await?;
    if args.until_end {
        consumer.stop_at_end().await?;
    }
    if args.partition.is_empty() {
        consumer.seek_all(args.from).await?;
    }
    for &partition in &args.partition {
        consumer.seek(partition, args.from).await?;
    }
    while printer.left > 0 {
        let mut next = consumer.next_buffered()?;
        if next.is_none() {
            printer.flush()?;
            next = consumer.next().await?;
            printer.note_expired(consumer.expired_unread());
        }
        let Some(received) = next else { break };
        printer.print(received.partition, received.offset, received.record).await?;
    }
    printer.flush()
}

async fn read_as_member(args: &Args, member: &mut Member, printer: &mut Printer) -> Result<()> {
    let mut interrupted = pin!(interruption()?);
    if args.until_end {
        member.stop_at_end().await?;
    }
    while printer.left > 0 {
        let mut next = member.next_buffered()?;
        if next.is_none() {
            commit(member, printer).await?;
            next = tokio::select! {
                biased;
                () = &mut interrupted => None,
                next = member.next() => next?,
            };
            printer.note_expired(member.expired_unread());
        }
        let Some(received) = next else { break };
        printer.print(received.partition, received.offset, received.record).await?;
    }
    commit(member, printer).await
}

async fn commit(member: &mut Member, printer: &mut Printer) -> Result<()> {
    printer.flush()?;
    match member.commit().await {
        Err(error) if error.reason() == Reason::Fenced => note(format_args!("warning: {error}")),
        committed => committed?,
    }
    Ok(())
}

async fn work(args: &Args, group: &str, from: Edge, client: &Client, printer: &mut Printer) -> Result<()> {
    let queue = args.session.into_iter().fold(client.queue(group, &args.topic).from(from), cauce_client::Queue::lease);
    let ends = if args.until_end { Some(client.describe_topic(&args.topic).await?.partitions) } else { None };
    let (mut interrupted, wait) = (pin!(interruption()?), if args.until_end { JOBS_WAIT_UNTIL_END } else { JOBS_WAIT });
    while printer.left > 0 {
        let jobs = tokio::select! {
            biased;
            () = &mut interrupted => break,
            jobs = queue.receive(printer.left.min(JOBS_AT_ONCE_MAX) as u32, wait) => jobs?,
        };
        for job in &jobs {
            printer.print(job.partition, job.offset, job.record.clone()).await?;
        }
        printer.flush()?;
        if let lost @ 1.. = queue.acknowledge(&jobs).await? {
            note(format_args!("warning: the leases of {lost} records ran out, so other workers may get them too"));
        }
        let Some(ends) = &ends else { continue };
        let end = |partition: u32| ends.get(partition as usize).map_or(0, |partition| partition.end);
        if jobs.iter().all(|job| job.offset >= end(job.partition)) {
            let DescribeGroupResponse { partitions, replays, .. } = client.describe_group(group).await?;
            if replays == 0 && partitions.iter().all(|partition| partition.offset >= end(partition.partition)) {
                break;
            }
        }
    }
    Ok(())
}

/// From this call on, Ctrl-C and SIGTERM resolve it instead of ending the process.
fn interruption() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

impl Printer {
    async fn print(&mut self, partition: u32, offset: u64, record: Record) -> Result<()> {
        let record =
            self.decoder.decode(record).await.with_context(|| format!("offset {offset} of partition {partition}"))?;
        self.left -= 1;
        written(if self.json {
            self.write_json(partition, offset, record)
        } else {
            self.write_text(partition, offset, &record)
        })
    }

    fn flush(&mut self) -> Result<()> {
        written(self.lines.flush())
    }

    /// `total` is for the whole run.
    fn note_expired(&mut self, total: u64) {
        if let count @ 1.. = total - std::mem::replace(&mut self.expired, total) {
            note(format_args!("warning: {count} records expired before they could be read"));
        }
    }

    fn write_json(&mut self, partition: u32, offset: u64, record: Record) -> io::Result<()> {
        serde_json::to_writer(&mut self.lines, &RecordJson::new(partition, offset, record))?;
        writeln!(self.lines)
    }

    fn write_text(&mut self, partition: u32, offset: u64, record: &Record) -> io::Result<()> {
        let time = output::time(record.timestamp.unwrap_or_default());
        let [key, value] = [&record.key, &record.value].map(|bytes| readable(bytes.as_deref()));
        write!(self.lines, "{partition}:{offset}\t{time}\t{key}\t{value}")?;
        for header in &record.headers {
            write!(self.lines, "\t{}={}", inert(&header.name), readable(header.value.as_deref()))?;
        }
        writeln!(self.lines)
    }
}
