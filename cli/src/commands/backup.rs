//! `cauce backup`

use std::pin::pin;

use anyhow::Result;
use bytesize::ByteSize;
use cauce_client::v1::TakeBackupRequest;
use futures_util::TryStreamExt;
use serde_json::json;

use crate::{
    backup::{Manifest, Reader, Writer},
    contexts::Target,
    output::{Output, inert, progress_bar, time},
};

#[derive(clap::Subcommand)]
#[command(
    after_help = "To restore one, make a new cluster of it: `cauce cluster init --restore URL`, or `cauce dev up --restore URL`."
)]
pub enum Command {
    /// Copy the running cluster as it is at one moment: topics, schemas, users, functions, offsets and state
    Create {
        /// A folder, or s3://BUCKET/PREFIX
        url: String,
        /// Leave out the records that only the archive has
        #[arg(long)]
        skip_archived: bool,
    },
    /// Read a backup, and fail unless all of it is there and whole. It needs no cluster
    Verify { url: String },
}

pub async fn run(command: Command, target: &Target, out: Output) -> Result<()> {
    match command {
        Command::Create { url, skip_archived } => {
            let client = target.connect().await?;
            let cluster = client.describe_cluster().await?;
            let mut writer = Writer::new(&url, cluster.id, cluster.name).await?;
            let (mut pieces, progress) =
                (pin!(client.take_backup(TakeBackupRequest { skip_archived }).await?), progress_bar(Some(0), "groups"));
            while let Some(piece) = pieces.try_next().await? {
                writer.push(&piece.frame).await?;
                progress.set_length(piece.raft_groups.into());
                progress.set_position(piece.raft_groups_done.into());
            }
            progress.finish_and_clear();
            report("Wrote", &url, &writer.finish().await?, out)
        }
        Command::Verify { url } => {
            let mut reader = Reader::open(&url).await?;
            reader.try_for_each(|frame| frame.map(drop))?;
            report("Verified", &url, &reader.manifest, out)
        }
    }
}

fn report(done: &str, url: &str, manifest: &Manifest, out: Output) -> Result<()> {
    let (Manifest { cluster_id, cluster_name, taken_at, .. }, bytes) = (manifest, manifest.bytes());
    out.show(
        &json!({"url": url, "cluster_id": cluster_id, "cluster_name": cluster_name, "taken_at": taken_at, "bytes": bytes}),
        format_args!("{done} {url}: cluster {} as it was at {}, in {}.", inert(cluster_name), time(*taken_at), ByteSize(bytes)),
    )
}
