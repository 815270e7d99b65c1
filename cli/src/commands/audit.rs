//! `cauce audit`

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use cauce_client::{AuditChain, Client, v1::AuditEntry};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::evidence;
use crate::{
    args,
    contexts::Target,
    output::{Output, inert, time},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the audit trail, oldest first
    List {
        /// Begin with the entry of this number
        #[arg(long, value_name = "N", default_value_t = 1)]
        from: u64,
        /// Only from this time on, or from this long ago
        #[arg(long, value_name = "TIME", value_parser = args::time_or_ago)]
        since: Option<i64>,
        /// Only what this user did
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        /// Only refusals
        #[arg(long)]
        refused: bool,
    },
    /// Work out every hash again, and fail if an entry is missing or has been changed
    Verify {
        /// A head that an earlier run printed, which must still be in the chain. It shows that the trail was not rewritten
        #[arg(long, value_name = "N:HASH", value_parser = head)]
        head: Option<AuditChain>,
        /// Check what `cauce audit list --json` printed, with no cluster
        #[arg(long, value_name = "FILE")]
        file: Option<PathBuf>,
        /// Check its copy in the bucket for evidence instead
        #[arg(long, conflicts_with_all = ["head", "file"])]
        evidence: bool,
    },
}

#[derive(Deserialize, Serialize)]
#[serde(remote = "AuditEntry")]
struct EntryJson {
    sequence: u64,
    time: i64,
    user: String,
    credential: String,
    address: String,
    action: String,
    detail: String,
    reason: String,
    refusals: u64,
    #[serde(serialize_with = "hex::serialize", deserialize_with = "from_hex")]
    hash: bytes::Bytes,
}

#[derive(Deserialize, Serialize)]
struct Line(#[serde(with = "EntryJson")] AuditEntry);

pub async fn run(command: Command, target: &Target, out: Output) -> Result<()> {
    match command {
        Command::List { from, since, user, refused } => {
            let show = |entry: AuditEntry| {
                let is_wanted = since.is_none_or(|since| entry.time >= since)
                    && user.as_ref().is_none_or(|user| *user == entry.user)
                    && (!refused || entry.refusals > 0);
                if is_wanted { out.show(&Line(entry.clone()), to_text(&entry)) } else { Ok(()) }
            };
            fetch(&target.connect().await?, from, show).await.map(drop)
        }
        Command::Verify { evidence: true, .. } => evidence::verify(&target.connect().await?, "", out).await,
        Command::Verify { head, file, .. } => {
            let mut chain = AuditChain::default();
            let mut extend = |entry: AuditEntry| {
                chain.extend(&entry)?;
                let is_other = head.as_ref().is_some_and(|head| head.sequence == chain.sequence && *head != chain);
                ensure!(
                    !is_other,
                    "entry {} has another hash than that head: the trail has been rewritten",
                    chain.sequence
                );
                Ok(())
            };
            let claimed = match file {
                Some(path) => read(&path, &mut extend).map(|()| None)?,
                None => Some(fetch(&target.connect().await?, 1, &mut extend).await?),
            };
            let AuditChain { sequence, hash } = &chain;
            ensure!(*sequence > 0, "there is no entry");
            ensure!(
                claimed.is_none_or(|claimed| claimed == chain),
                "the trail ends at entry {sequence}, which is not the cluster's last"
            );
            ensure!(
                head.is_none_or(|head| head.sequence <= *sequence),
                "the trail ends at entry {sequence}, before that head"
            );
            let head = format!("{sequence}:{}", hex::encode(hash));
            out.show(
                &json!({"entries": sequence, "head": head}),
                format_args!(
                    "All {sequence} entries are whole. Keep this elsewhere, and give it as --head next time:\n{head}"
                ),
            )
        }
    }
}

/// Up to the last entry as it was at the start, which it returns.
async fn fetch(client: &Client, mut from: u64, mut take: impl FnMut(AuditEntry) -> Result<()>) -> Result<AuditChain> {
    let mut page = client.list_audit_entries(from).await?;
    let end = AuditChain { sequence: page.last, hash: page.last_hash.clone() };
    while let Some(last) = page.entries.last().filter(|last| last.sequence >= from) {
        from = last.sequence + 1;
        page.entries.into_iter().filter(|entry| entry.sequence <= end.sequence).try_for_each(&mut take)?;
        if from > end.sequence {
            break;
        }
        page = client.list_audit_entries(from).await?;
    }
    Ok(end)
}

fn read(path: &Path, mut take: impl FnMut(AuditEntry) -> Result<()>) -> Result<()> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    for (number, line) in (1..).zip(BufReader::new(file).lines()) {
        let parse = || anyhow::Ok(serde_json::from_str::<Line>(line?.trim_start_matches('\u{feff}'))?.0);
        take(parse().with_context(|| {
            format!("line {number} of {} is no entry of `cauce audit list --json`", path.display())
        })?)?;
    }
    Ok(())
}

fn to_text(entry: &AuditEntry) -> String {
    let AuditEntry { sequence, user, credential, action, detail, reason, refusals, .. } = entry;
    let who = [user, credential].into_iter().find(|text| !text.is_empty()).map_or("-", |text| text);
    let outcome = match refusals {
        0 => String::new(),
        1 => " REFUSED".to_owned(),
        _ => format!(" REFUSED {refusals} times"),
    };
    let reason = if reason.is_empty() { String::new() } else { format!("  reason: {reason:?}") };
    inert(&format!("{sequence}  {}  {who}  {action}{outcome}  {detail}{reason}", time(entry.time)))
}

fn head(text: &str) -> Result<AuditChain, &'static str> {
    let parse = |(sequence, hash): (&str, &str)| {
        Some(AuditChain { sequence: sequence.parse().ok()?, hash: hex::decode(hash).ok()?.into() })
    };
    text.split_once(':')
        .and_then(parse)
        .filter(|head| head.sequence > 0)
        .ok_or("expected an entry's number, a colon and its hash")
}

fn from_hex<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<bytes::Bytes, D::Error> {
    hex::deserialize::<_, Vec<u8>>(deserializer).map(Into::into)
}
