//! A backup as objects: `part-NUMBER`, each some whole frames after their sizes in four bytes, big-endian; and `backup.json`.
//!
//! That has each part's SHA-256, and is written last. Without it there is no backup.

use std::mem;

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use bytes::{Buf, BufMut, Bytes};
use cauce_objects::{Bucket, Error, Location};
use futures_util::future::OptionFuture;
use serde::{Deserialize, Serialize};
use tokio::{runtime::Handle, task::block_in_place};

const MANIFEST: &str = "backup.json";
const MANIFEST_BYTES_MAX: u64 = 256 << 20;
const FORMAT: u32 = 1;
const PART_BYTES: usize = 32 << 20;

#[derive(Deserialize, Serialize)]
pub struct Manifest {
    format: u32,
    pub cluster_id: String,
    pub cluster_name: String,
    pub taken_at: i64,
    parts: Vec<Part>,
}

#[derive(Deserialize, Serialize)]
struct Part {
    bytes: u64,
    sha256: String,
}

pub struct Writer {
    bucket: Bucket,
    manifest: Manifest,
    open: Vec<u8>,
}

/// Its frames in order. It blocks, and is for the thread that runs the command.
pub struct Reader {
    bucket: Bucket,
    pub manifest: Manifest,
    parts_read: usize,
    unread: Bytes,
}

impl Manifest {
    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.bytes).sum()
    }
}

impl Writer {
    /// What a failed backup has left there is overwritten.
    pub async fn new(url: &str, cluster_id: String, cluster_name: String) -> Result<Self> {
        let bucket = Bucket::open(&Location::new(url))?;
        match bucket.get(MANIFEST, MANIFEST_BYTES_MAX).await {
            Err(Error::Missing(_)) => {}
            found => bail!("{}", found.map(|_| format!("{url} has a backup already: name a new place"))?),
        }
        let taken_at = jiff::Timestamp::now().as_millisecond();
        let manifest = Manifest { format: FORMAT, cluster_id, cluster_name, taken_at, parts: Vec::new() };
        Ok(Self { bucket, manifest, open: Vec::new() })
    }

    pub async fn push(&mut self, frame: &[u8]) -> Result<()> {
        if self.open.len() >= PART_BYTES {
            self.close_part().await?;
        }
        self.open.put_u32(frame.len().try_into()?);
        self.open.extend(frame);
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Manifest> {
        self.close_part().await?;
        let is_first = self.bucket.create(MANIFEST, serde_json::to_vec_pretty(&self.manifest)?.into()).await?;
        ensure!(is_first, "another backup has been written to {} meanwhile, and both are spoilt", self.bucket);
        Ok(self.manifest)
    }

    async fn close_part(&mut self) -> Result<()> {
        let bytes = Bytes::from(mem::take(&mut self.open));
        self.manifest.parts.push(Part { bytes: bytes.len() as u64, sha256: sha256(&bytes) });
        Ok(self.bucket.put(&part_name(self.manifest.parts.len()), vec![bytes]).await?)
    }
}

impl Reader {
    pub async fn open(url: &str) -> Result<Self> {
        let bucket = Bucket::open(&Location::new(url))?;
        let text = bucket
            .get(MANIFEST, MANIFEST_BYTES_MAX)
            .await
            .with_context(|| format!("there is no whole backup in {url}"))?;
        let manifest: serde_json::Value =
            serde_json::from_slice(&text).with_context(|| format!("{MANIFEST} is damaged"))?;
        if let Some(format) = manifest["format"].as_u64().filter(|&format| format > FORMAT.into()) {
            bail!("the backup has format version {format}, which this release cannot read: run a newer Cauce");
        }
        let manifest = serde_json::from_value(manifest).with_context(|| format!("{MANIFEST} is damaged"))?;
        Ok(Self { bucket, manifest, parts_read: 0, unread: Bytes::new() })
    }

    pub async fn open_any(url: Option<&str>) -> Result<Option<Self>> {
        OptionFuture::from(url.map(Self::open)).await.transpose()
    }

    fn read(&mut self) -> Result<Option<Bytes>> {
        while self.unread.is_empty() {
            let Some(part) = self.manifest.parts.get(self.parts_read) else { return Ok(None) };
            self.parts_read += 1;
            let name = part_name(self.parts_read);
            let bytes = block_in_place(|| Handle::current().block_on(self.bucket.get(&name, part.bytes)))?;
            ensure!(sha256(&bytes) == part.sha256, "{name} of the backup in {} is damaged", self.bucket);
            self.unread = bytes;
        }
        let size = self.unread.try_get_u32().ok().map(|size| size as usize).filter(|&size| size <= self.unread.len());
        Ok(Some(self.unread.split_to(size.context("a part of the backup ends within a frame")?)))
    }
}

impl Iterator for Reader {
    type Item = Result<Bytes>;

    fn next(&mut self) -> Option<Result<Bytes>> {
        self.read().transpose()
    }
}

fn part_name(number: usize) -> String {
    format!("part-{number:06}")
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}
