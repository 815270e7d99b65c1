//! Writes a topic's records as files, partition by partition. `_export.json` beside them says how far it has come.

mod formats;
mod recipient;

use anyhow::{Context, Result, ensure};
use cauce_client::{Client, Received, Start};
use cauce_objects::{Bucket, Error, Location};
use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};

pub use formats::Format;
pub use recipient::Recipient;

use crate::{
    output::{note, progress_bar},
    values::Decoder,
};

const JOB: &str = "_export.json";
const JOB_BYTES_MAX: u64 = 16 << 20;
const FILE_BYTES_MAX: u64 = 1 << 30;
/// What a record takes beyond its key, value and headers.
const RECORD_OVERHEAD_BYTES: u64 = size_of::<Received>() as u64;

/// What an export cannot go on without.
#[derive(Debug, PartialEq, Deserialize, Serialize)]
pub struct Settings {
    pub topic: String,
    pub format: Format,
    pub since: Option<i64>,
    pub until: Option<i64>,
    pub raw: bool,
    /// The fingerprints of those that it is encrypted to.
    pub keys: Vec<String>,
}

#[derive(Deserialize, Serialize)]
pub struct Job {
    #[serde(flatten)]
    pub settings: Settings,
    cluster_id: String,
    topic_id: u64,
    is_complete: bool,
    pub records: u64,
    pub expired: u64,
    partitions: Vec<Progress>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
struct Progress {
    start: u64,
    /// The files have all before this offset.
    next: u64,
    end: u64,
    files: u64,
}

pub struct Export {
    client: Client,
    bucket: Bucket,
    job: Job,
    decoder: Decoder,
    recipients: Vec<Recipient>,
}

impl Job {
    pub fn files(&self) -> u64 {
        self.partitions.iter().map(|partition| partition.files).sum()
    }
}

impl Export {
    /// Begins a job, or finds the one that is there.
    pub async fn open(
        client: Client,
        url: &str,
        settings: Settings,
        decoder: Decoder,
        recipients: Vec<Recipient>,
    ) -> Result<Self> {
        let (bucket, cluster_id) = (Bucket::open(&Location::new(url))?, client.describe_cluster().await?.id);
        let mut consumer = client.consumer(&settings.topic).await?;
        let topic_id = consumer.topic().id;
        let job = match bucket.get(JOB, JOB_BYTES_MAX).await {
            Err(Error::Missing(_)) => {
                let ends = client.describe_topic(&settings.topic).await?.partitions.into_iter().map(|it| it.end);
                consumer.seek_all(settings.since.map_or(Start::Earliest, Start::Time)).await?;
                let begin = |(partition, end): (u32, u64)| {
                    let start = consumer.position(partition).unwrap_or(0).min(end);
                    Progress { start, next: start, end, files: 0 }
                };
                let partitions = (0..).zip(ends).map(begin).collect();
                Job { settings, cluster_id, topic_id, is_complete: false, records: 0, expired: 0, partitions }
            }
            found => {
                let job: Job = serde_json::from_slice(&found?).with_context(|| format!("{JOB} in {url} is damaged"))?;
                ensure!(
                    (&job.settings, &job.cluster_id, job.topic_id) == (&settings, &cluster_id, topic_id),
                    "{url} has another export, which its {JOB} describes: name a new place, or repeat that one's options"
                );
                if job.is_complete {
                    note("note: that export is complete already: for newer records, name a new place");
                }
                job
            }
        };
        Ok(Self { client, bucket, job, decoder, recipients })
    }

    pub async fn run(mut self, file_bytes: u64) -> Result<Job> {
        let partitions = self.job.partitions.iter();
        let bar = progress_bar(Some(partitions.clone().map(|it| it.end.saturating_sub(it.start)).sum()), "records");
        bar.set_position(partitions.map(|it| it.next.saturating_sub(it.start)).sum());
        bar.reset_eta();
        self.save().await?;
        for partition in 0..self.job.partitions.len() {
            let exported = self.export(partition, file_bytes.min(FILE_BYTES_MAX), &bar).await;
            exported.context("the export is incomplete, and the same command goes on with it")?;
        }
        bar.finish_and_clear();
        self.job.is_complete = true;
        self.save().await.map(|()| self.job)
    }

    async fn export(&mut self, partition: usize, file_bytes: u64, bar: &ProgressBar) -> Result<()> {
        let Progress { mut next, end, .. } = self.job.partitions[partition];
        if next >= end {
            return Ok(());
        }
        let mut consumer = self.client.consumer(&self.job.settings.topic).await?;
        ensure!(consumer.topic().id == self.job.topic_id, "the topic has been deleted and created anew");
        consumer.stop_at_end().await?;
        consumer.resume(partition as u32, next)?;
        let times = self.job.settings.since.unwrap_or(i64::MIN)..self.job.settings.until.unwrap_or(i64::MAX);
        let (mut records, mut bytes, mut expired) = (Vec::new(), 0, 0);
        while next < end {
            let (received, before) = (consumer.next().await?.filter(|received| received.offset < end), next);
            next = received.as_ref().map_or(end, |received| received.offset + 1);
            bar.inc(next - before);
            self.job.expired += (consumer.expired_unread() - expired).min(next - before);
            expired = consumer.expired_unread();
            if let Some(mut received) = received.filter(|it| times.contains(&it.record.timestamp.unwrap_or_default())) {
                received.record = self.decoder.decode(received.record).await?;
                // A copy, or a few records that are chosen from many batches would keep all those in memory.
                for bytes in [&mut received.record.key, &mut received.record.value]
                    .into_iter()
                    .chain(received.record.headers.iter_mut().map(|it| &mut it.value))
                    .flatten()
                {
                    *bytes = bytes::Bytes::copy_from_slice(bytes);
                }
                bytes += received.record.size() as u64 + RECORD_OVERHEAD_BYTES;
                records.push(received);
            }
            if bytes >= file_bytes || next >= end {
                self.write(partition, std::mem::take(&mut records), next).await?;
                bytes = 0;
            }
        }
        Ok(())
    }

    /// A file that was written just before an interruption is written again under the same name.
    async fn write(&mut self, partition: usize, records: Vec<Received>, next: u64) -> Result<()> {
        let (format, progress) = (self.job.settings.format, &mut self.job.partitions[partition]);
        progress.next = next;
        if !records.is_empty() {
            (progress.files, self.job.records) = (progress.files + 1, self.job.records + records.len() as u64);
            let mut name = format!("partition-{partition}-{:06}.{}", progress.files, format.extension());
            let mut file = format.encode(records)?;
            if !self.recipients.is_empty() {
                (name, file) = (name + ".gpg", recipient::encrypt(file, &self.recipients)?);
            }
            self.bucket.put(&name, vec![file.into()]).await?;
        }
        self.save().await
    }

    async fn save(&self) -> Result<()> {
        Ok(self.bucket.put(JOB, vec![serde_json::to_vec_pretty(&self.job)?.into()]).await?)
    }
}
