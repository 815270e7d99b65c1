//! Takes refusals to the audit trail, without letting a client that is refused in a loop flood the metadata.

use std::{
    collections::BTreeMap,
    mem,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use cauce_proto::{
    Result,
    internal::{Notes, command::Kind},
    v1::AuditEntry,
};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use super::limits::Limiter;
use crate::broker::Broker;

/// Refusals that are alike and come within this are one entry.
const INTERVAL: Duration = Duration::from_secs(1);
/// A user gets this many entries, and then one in each 10 s. Its other refusals are counted in one entry for each round.
const BURST: u32 = 500;
const WAITING_MAX: usize = 4096;
const COMMIT_ENTRIES_MAX: usize = 64;

pub struct Refusals {
    /// By user, credential, action and detail.
    waiting: Mutex<BTreeMap<[String; 4], AuditEntry>>,
    allowance: Limiter<String>,
    arrived: Notify,
    anonymous: AtomicU64,
    /// Rounds take turns, so that a last one knows when all are through.
    recording: tokio::sync::Mutex<()>,
}

impl Default for Refusals {
    fn default() -> Self {
        let (waiting, arrived, anonymous, recording) = Default::default();
        Self { waiting, allowance: Limiter::new(10 * INTERVAL, BURST), arrived, anonymous, recording }
    }
}

impl Refusals {
    pub fn count_anonymous(&self) {
        self.anonymous.fetch_add(1, Ordering::Relaxed);
    }

    pub fn anonymous(&self) -> u64 {
        self.anonymous.load(Ordering::Relaxed)
    }

    pub(super) fn push(&self, mut entry: AuditEntry) {
        let mut waiting = self.waiting.lock();
        let is_new = !waiting.contains_key(&key(&entry));
        if is_new && (waiting.len() >= WAITING_MAX || self.allowance.admit(&entry.user).is_err()) {
            let (AuditEntry { time, user, refusals, .. }, detail) = (entry, "too many refusals to list".to_owned());
            entry = AuditEntry { time, user, refusals, action: "various".to_owned(), detail, ..AuditEntry::default() };
        }
        self.merge(&mut waiting, entry);
    }

    fn merge(&self, waiting: &mut BTreeMap<[String; 4], AuditEntry>, entry: AuditEntry) {
        waiting.entry(key(&entry)).and_modify(|alike| alike.refusals += entry.refusals).or_insert(entry);
        self.arrived.notify_one();
    }
}

fn key(entry: &AuditEntry) -> [String; 4] {
    [&entry.user, &entry.credential, &entry.action, &entry.detail].map(String::clone)
}

pub async fn record_refusals(broker: Arc<Broker>) {
    loop {
        broker.refusals.arrived.notified().await;
        if let Err(error) = broker.flush_refusals().await {
            tracing::warn!(%error, "refusals are waiting for the audit trail");
        }
        sleep(INTERVAL).await;
    }
}

impl Broker {
    /// What may not have been recorded waits for the next time, so a failover can count a refusal twice but not lose it.
    pub async fn flush_refusals(&self) -> Result<()> {
        let _turn = self.refusals.recording.lock().await;
        let mut entries = Vec::from_iter(mem::take(&mut *self.refusals.waiting.lock()).into_values());
        entries.sort_by_key(|entry| entry.time);
        while !entries.is_empty() {
            let count = entries.len().min(COMMIT_ENTRIES_MAX);
            if let Err(error) = self.routine(Kind::Note(Notes { entries: entries[..count].to_vec() })).await {
                let mut waiting = self.refusals.waiting.lock();
                entries.into_iter().for_each(|entry| self.refusals.merge(&mut waiting, entry));
                return Err(error);
            }
            entries.drain(..count);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_is_counted_in_full_in_few_entries_and_hides_no_other_user() {
        let refusals = Refusals::default();
        let refuse = |user: &str, detail: u32| {
            refusals.push(AuditEntry {
                user: user.into(),
                detail: detail.to_string(),
                refusals: 1,
                ..Default::default()
            })
        };
        (0..10_000).for_each(|number| refuse("noisy", number / 2));
        refuse("quiet", 7);
        let waiting = refusals.waiting.lock();
        assert_eq!(waiting.len(), BURST as usize + 2);
        assert_eq!(waiting.values().map(|entry| entry.refusals).sum::<u64>(), 10_001);
        assert_eq!(waiting.values().last().unwrap().detail, "7");
    }
}
