//! `cauce dev`

use std::path::PathBuf;

use anyhow::Result;

use crate::{
    contexts::{Shelf, Target},
    dev::{DevCluster, Status},
    output::{Output, note, quoted, table},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start the brokers that are not running, creating the cluster the first time
    Up {
        #[command(flatten)]
        place: Place,
        /// How many brokers a new cluster gets [default: 3]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=9))]
        brokers: Option<u32>,
        /// Create the cluster with all that this backup has: a folder, or s3://BUCKET/PREFIX
        #[arg(long, value_name = "URL")]
        restore: Option<String>,
    },
    /// Stop the brokers, and keep their data
    Down(Place),
    /// Show which brokers are running
    Status(Place),
}

#[derive(clap::Args)]
pub struct Place {
    /// The cluster's folder [default: ~/.local/share/cauce/dev]
    #[arg(long)]
    dir: Option<PathBuf>,
}

pub async fn run(command: Command, target: &Target, out: Output) -> Result<()> {
    match command {
        Command::Up { place, brokers, restore } => {
            let found_by_default =
                place.dir.is_none() && target.context.is_none() && Shelf::open()?.current()?.is_none();
            let status = DevCluster::at(place.dir)?.up(brokers, restore.as_deref()).await?;
            show(&status, out)?;
            if !found_by_default && !out.json {
                note(format_args!("To use it: export CAUCE_CONTEXT={}", quoted(&status.context)));
            }
            Ok(())
        }
        Command::Down(place) => show(&DevCluster::at(place.dir)?.down().await?, out),
        Command::Status(place) => show(&DevCluster::at(place.dir)?.status()?, out),
    }
}

fn show(status: &Status, out: Output) -> Result<()> {
    let rows = status.brokers.iter().map(|broker| {
        let pid = broker.pid.map_or("stopped".to_owned(), |pid| pid.to_string());
        [
            broker.id.to_string(),
            pid,
            broker.grpc.clone(),
            broker.kafka.clone(),
            broker.http.clone(),
            broker.log.display().to_string(),
        ]
    });
    let console = status.console.as_ref().map(|link| format!("\nConsole: {link}")).unwrap_or_default();
    out.show(status, table(["BROKER", "PID", "GRPC", "KAFKA", "HTTPS", "LOG"], rows) + &console)
}
