//! Copies of dead letters and of the audit trail, as chains of objects in a bucket that lets nobody change them.
//!
//! ```text
//! CLUSTER/audit/NUMBER.jsonl
//! CLUSTER/dead-letters/GROUP-ID/NUMBER.jsonl
//! ```
//! Each object, or link, has the SHA-256 of the one before. The metadata has that of the last, so a missing end shows too.

mod drain;
mod link;
mod verify;

use std::time::Duration;

use bytes::Bytes;
use cauce_objects::{Bucket, Lock};
use cauce_proto::{Error, Result, internal::ChainRecord};
use parking_lot::Mutex;
use tokio::time::timeout;

pub use drain::drain;

use crate::{
    broker::Broker,
    catalog::{Catalog, Group},
    objects::{self, Request},
};

/// The id of the audit trail's chain.
const AUDIT: u64 = 0;
const REQUEST_TIME_MAX: Duration = Duration::from_secs(30);

pub struct Vault {
    bucket: Bucket,
    /// The least that the bucket must have.
    lock: Lock,
    cluster_id: String,
    /// Why this broker cannot drain, while that is its job.
    pub stall: Mutex<Option<String>>,
}

impl Vault {
    pub fn new(bucket: Bucket, lock: Lock, cluster_id: String) -> Self {
        Self { bucket, lock, cluster_id, stall: Mutex::default() }
    }

    async fn check_lock(&self) -> Result<()> {
        if self.lock == Lock::None
            || timed(objects::request(&self.bucket, async |it| it.lock().await)).await? >= self.lock
        {
            return Ok(());
        }
        Err(Error::invalid(format_args!(
            "{} does not put new objects under Object Lock in {:?} mode: give the bucket that as its default retention, or lower \
             evidence_lock in the brokers' configs",
            self.bucket, self.lock
        )))
    }

    fn name(&self, ChainRecord { id, name, .. }: &ChainRecord, link: u64) -> String {
        let folder = if *id == AUDIT { "audit".to_owned() } else { format!("dead-letters/{name:.200}-{id}") };
        format!("{}/{folder}/{link:012}.jsonl", self.cluster_id)
    }

    async fn get(&self, name: String) -> Result<Bytes> {
        timed(objects::request(&self.bucket, async move |bucket| bucket.get(&name, link::BYTES_MAX).await)).await
    }

    async fn create(&self, name: String, link: Bytes) -> Result<bool> {
        timed(objects::request(&self.bucket, async move |bucket| bucket.create(&name, link).await)).await
    }
}

impl Broker {
    /// Once a cluster has begun to, a broker whose config lacks the bucket must not undo that.
    pub fn keeps_evidence(&self, catalog: &Catalog) -> bool {
        self.platform.vault.is_some() || !catalog.chains.is_empty()
    }

    pub fn evidence_stall(&self) -> Option<String> {
        match &self.platform.vault {
            Some(vault) => vault.stall.lock().clone(),
            None => self
                .keeps_evidence(&self.catalog())
                .then(|| format!("the config of broker {} has no [evidence]", self.id)),
        }
    }

    /// The offset from which a topic's records must stay, since they are dead letters that have yet to become evidence.
    pub fn undrained(&self, catalog: &Catalog, topic: u64) -> Option<u64> {
        catalog.owner_of(topic).filter(|_| self.keeps_evidence(catalog))?;
        Some(catalog.chains.get(&topic).map_or(0, |chain| chain.next))
    }

    /// How many of a group's dead letters are not in the bucket, including those that have yet to reach its topic.
    pub async fn count_undrained(&self, catalog: &Catalog, group: &Group) -> Result<u64> {
        let topic = group.dead_letter_topic();
        let Some((from, topic)) = self.undrained(catalog, topic).zip(catalog.topics.get(&topic)) else { return Ok(0) };
        let tallies = Vec::from_iter(self.standings(group).await?.into_iter().filter_map(|standing| standing.tally));
        let made = tallies.iter().map(|it| it.letters + it.replayed + it.discarded + it.superseded).sum();
        let made = if tallies.iter().any(|tally| tally.outbox_count > 0) { made } else { 0 };
        let copies = self.inspect(&topic.partitions).await?;
        Ok(copies.iter().map(|it| it.end.max(made).saturating_sub(from.max(it.start))).sum())
    }
}

async fn timed<T>(request: Request<T>) -> Result<T> {
    let silence = || Error::unavailable(format_args!("the bucket has not answered in {REQUEST_TIME_MAX:?}"));
    timeout(REQUEST_TIME_MAX, request).await.unwrap_or_else(|_| Err(silence()))
}
