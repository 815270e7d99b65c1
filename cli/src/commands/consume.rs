//! `cauce consume`

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use cauce_client::{Client, Received, Start};
use jiff::Timestamp;

use crate::{
    args,
    output::{Output, inert, note, written},
    record_json::{RecordJson, readable},
};

#[derive(clap::Args)]
pub struct Args {
    topic: String,
    /// Where to begin: earliest, latest, an offset, or an ISO 8601 time
    #[arg(long, value_name = "PLACE", default_value = "earliest", value_parser = start)]
    from: Start,
    /// Stop at the ends as they are now, instead of waiting for more
    #[arg(long)]
    until_end: bool,
    /// Read only this partition; repeat it for several
    #[arg(long, value_name = "N")]
    partition: Vec<u32>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<u64>,
}

pub async fn run(args: Args, client: &Client, out: Output) -> Result<()> {
    let mut consumer = client.consumer(&args.topic).await?;
    if args.until_end {
        consumer.stop_at_end().await?;
    }
    if args.partition.is_empty() {
        consumer.seek_all(args.from).await?;
    }
    for partition in args.partition {
        consumer.seek(partition, args.from).await?;
    }

    let mut lines = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    for _ in 0..args.count.unwrap_or(u64::MAX) {
        let received = match consumer.next_buffered()? {
            Some(received) => received,
            None => {
                written(lines.flush())?;
                let (expired, next) = (consumer.expired_unread(), consumer.next().await?);
                if let count @ 1.. = consumer.expired_unread() - expired {
                    note(format_args!("warning: {count} records expired before they could be read"));
                }
                let Some(received) = next else { break };
                received
            }
        };
        written(if out.json { write_json(&mut lines, received) } else { write_text(&mut lines, &received) })?;
    }
    written(lines.flush())
}

fn start(text: &str) -> Result<Start, &'static str> {
    match text {
        "earliest" => Ok(Start::Earliest),
        "latest" => Ok(Start::Latest),
        _ => (text.parse().map(Start::Offset).ok())
            .or_else(|| args::time(text).map(Start::Time).ok())
            .ok_or("expected earliest, latest, an offset, or a time such as 2018-04-01T00:00:31Z"),
    }
}

fn write_json(lines: &mut impl Write, received: Received) -> io::Result<()> {
    serde_json::to_writer(&mut *lines, &RecordJson::from(received))?;
    writeln!(lines)
}

fn write_text(lines: &mut impl Write, Received { partition, offset, record, .. }: &Received) -> io::Result<()> {
    let milliseconds = record.timestamp.unwrap_or_default();
    let time = Timestamp::from_millisecond(milliseconds).map_or(milliseconds.to_string(), |time| format!("{time:.3}"));
    write!(
        lines,
        "{partition}:{offset}\t{time}\t{}\t{}",
        readable(record.key.as_deref()),
        readable(record.value.as_deref())
    )?;
    for header in &record.headers {
        write!(lines, "\t{}={}", inert(&header.name), readable(header.value.as_deref()))?;
    }
    writeln!(lines)
}
