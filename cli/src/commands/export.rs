//! `cauce export`

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::{
    args,
    contexts::Target,
    export::{Export, Format, Recipient, Settings},
    output::{Output, counted, note},
    values::Reading,
};

#[derive(clap::Args)]
#[command(
    after_help = "It ends where the topic did when it began. If it is interrupted, the same command goes on from the last whole file."
)]
pub struct Args {
    topic: String,
    /// A folder, or s3://BUCKET/PREFIX
    #[arg(long, value_name = "URL")]
    to: String,
    #[arg(long, default_value = "jsonl")]
    format: Format,
    /// Only records whose timestamp is at or after this ISO 8601 time
    #[arg(long, value_name = "TIME", value_parser = args::time)]
    since: Option<i64>,
    /// Only those before this one
    #[arg(long, value_name = "TIME", value_parser = args::time)]
    until: Option<i64>,
    /// Encrypt each file to this OpenPGP public key; repeat it for several
    #[arg(long, value_name = "KEY_FILE")]
    encrypt_to: Vec<PathBuf>,
    /// About how much of the records goes into one file, which is held in memory
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = args::bytes)]
    file_size: u64,
    #[command(flatten)]
    reading: Reading,
}

pub async fn run(
    Args { topic, to, format, since, until, encrypt_to, file_size, reading }: Args,
    target: &Target,
    out: Output,
) -> Result<()> {
    let recipients = encrypt_to.iter().map(|path| Recipient::read(path)).collect::<Result<Vec<_>>>()?;
    let (client, keys) = (target.connect().await?, recipients.iter().map(Recipient::fingerprint).collect());
    let decoder = reading.decoder(target, &client, &topic)?;
    let settings = Settings { topic, format, since, until, raw: reading.is_raw(), keys };
    let job = Export::open(client, &to, settings, decoder, recipients).await?.run(file_size).await?;
    let (records, files, expired) = (job.records, job.files(), job.expired);
    if expired > 0 {
        note(format_args!("warning: {expired} records expired before they could be exported"));
    }
    out.show(
        &json!({"topic": job.settings.topic, "url": to, "records": records, "files": files, "expired": expired}),
        format_args!("Exported {} to {to}, in {}.", counted(records, "record"), counted(files, "file")),
    )
}
