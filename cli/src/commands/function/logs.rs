//! `cauce function logs`

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use cauce_client::{Client, v1::LogLine};
use serde_json::json;
use tokio::time::sleep;

use crate::output::{Output, counted, inert, time};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    name: String,
    /// Go on printing new lines
    #[arg(long)]
    follow: bool,
}

pub async fn run(Args { name, follow }: Args, client: &Client, out: Output) -> Result<()> {
    let mut cursor = Bytes::new();
    loop {
        let page = client.function_logs(&name, cursor).await?;
        for LogLine { time: at, partition, version, text, dropped } in page.lines {
            let shown = if dropped > 0 { dropped_note(dropped) } else { inert(&text) };
            let value =
                json!({"time": at, "partition": partition, "version": version, "text": text, "dropped": dropped});
            out.show(&value, format_args!("{} partition {partition} version {version}: {shown}", time(at)))?;
        }
        match (page.has_more, follow) {
            (true, _) => {}
            (false, true) => sleep(POLL_INTERVAL).await,
            (false, false) => return Ok(()),
        }
        cursor = page.cursor;
    }
}

pub fn dropped_note(count: u64) -> String {
    format!("({} more, over --max-logs)", counted(count, "line"))
}
