//! Reads all that this broker keeps, over and over, and mends the damage that it or any other reader finds.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use cauce_proto::{Error, Reason, Result, internal::EntriesRequest};
use cauce_record::limits::BATCH_BYTES_MAX;
use cauce_replication::{BrokerId, GroupId};
use cauce_storage::{Scrubbed, Seek, Wound};
use tokio::time::sleep;

use super::{Local, throttle::Throttle};
use crate::{broker::Broker, peer, pools::blocking, store::key_after};

/// Between two rounds of everything, and two tries at what no peer could mend.
const REST: Duration = Duration::from_secs(10);
/// Between two looks at where reads have failed.
const SUSPECTS_REST: Duration = Duration::from_millis(100);
/// What opening a segment counts for, as a share of a chunk.
const STEP_DIVISOR: u64 = 4;

pub async fn patrol(broker: Arc<Broker>) {
    let (throttle, chunk_bytes) =
        (Throttle::new(broker.platform.tuning.scrub_rate), broker.platform.tuning.chunk_bytes);
    loop {
        let mut groups: Vec<_> = broker.catalog().roles().map(|role| role.placement().group).collect();
        // A broker that is often restarted must not read the same few each time.
        fastrand::shuffle(&mut groups);
        for group in groups {
            let mut index = 0;
            while let Ok(Some((index_next, bytes))) = examine(&broker, group, Seek::Index(index), chunk_bytes).await {
                index = index_next;
                throttle.pay(bytes.max(chunk_bytes as u64 / STEP_DIVISOR)).await;
            }
        }
        // RocksDB checks each block that it reads, and the warden acts on what it finds.
        let mut from = Vec::new();
        loop {
            let database = broker.database.clone();
            let pairs = blocking(move || database.scan_raw(from, chunk_bytes)).await;
            let pairs = pairs.inspect_err(|error| tracing::error!(%error, "cannot read RocksDB")).unwrap_or_default();
            let Some((last, _)) = pairs.last() else { break };
            from = key_after(last);
            throttle.pay(chunk_bytes as u64).await;
        }
        sleep(REST).await;
    }
}

pub async fn investigate(broker: Arc<Broker>) {
    let (suspects, mut news) = (&broker.directory().suspects, broker.directory().suspects.subscribe());
    while news.wait_for(|suspects| !suspects.is_empty()).await.is_ok() {
        for (group, mut seek) in suspects.send_replace(Default::default()) {
            // The read that failed may have gone this far. If mending fails, the next one reports it again.
            let mut left = BATCH_BYTES_MAX as u64;
            while left > 0
                && let Ok(Some((index, bytes))) = examine(&broker, group, seek, left as usize).await
            {
                (seek, left) = (Seek::Index(index), left.saturating_sub(bytes));
            }
        }
        sleep(SUSPECTS_REST).await;
    }
}

/// Forgets a wound once it is mended or gone. The scrub may not come by again for hours.
pub async fn revisit(broker: Arc<Broker>) {
    loop {
        sleep(REST).await;
        let wounds = broker.wounds.lock().clone();
        for (group, wound) in wounds {
            if examine(&broker, group, Seek::Index(wound.index()), 1).await.is_ok() {
                broker.wounds.lock().remove(&group);
            }
        }
    }
}

/// Checks a stretch of a log, mending it as need be. Returns the index after it and its size, or `None` at the end.
async fn examine(broker: &Broker, group: GroupId, seek: Seek, bytes_max: usize) -> Result<Option<(u64, u64)>> {
    let mut mended = None;
    loop {
        let Some(local) = Local::of(broker, group) else { return Ok(None) };
        let (reader, index_end) = (broker.reader.clone(), local.progress.applied + 1);
        let scrub = move || reader.scrub(group, seek, index_end, bytes_max as u64).map_err(Error::internal);
        let wound = match blocking(scrub).await? {
            Scrubbed::Done => return Ok(None),
            Scrubbed::Sound { index_next, bytes } => return Ok(Some((index_next, bytes))),
            Scrubbed::Wounded(wound) => Arc::<Wound>::from(wound),
        };
        local.replica.progress()?;
        tracing::error!(group, damage = %wound.cause, "a log is damaged");
        let note = |_: &Error| _ = broker.wounds.lock().entry(group).or_insert_with(|| wound.clone());
        let peers = broker.catalog().role(group).map(|role| broker.peers_of(role)).unwrap_or_default();
        // What does not stay mended, or has no verbatim copy anywhere, takes a whole new log. An only replica would wait for ever.
        if mended.replace(wound.index()) == Some(wound.index())
            || (wound.index() <= local.extent.floor && !peers.is_empty())
            || !mend(broker, group, &wound, peers).await.inspect_err(note)?
        {
            let generation = local.extent.generation;
            return broker.node.visit(move |node| node.condemn(group, generation)).await.and(Ok(None));
        }
        broker.repairs.fetch_add(1, Ordering::Relaxed);
        tracing::info!(group, index = wound.index(), "mended a log from a peer's");
    }
}

/// `false` if no peer ever can, or if the file cannot be written: a later read might see bytes that the disk has not.
async fn mend(broker: &Broker, group: GroupId, wound: &Arc<Wound>, peers: Vec<BrokerId>) -> Result<bool> {
    let mut outcome = None;
    for peer in peers {
        match broker.ask(peer, EntriesRequest { group, index: wound.index() }).await {
            Ok(chunk) => {
                let entries = chunk.entries.into_iter().map(peer::from_wire).collect::<Result<Vec<_>>>()?;
                let (reader, wound) = (broker.reader.clone(), wound.clone());
                let mended = blocking(move || reader.mend(group, &wound, &entries).map_err(Error::internal)).await;
                let report = |error: &Error| tracing::error!(group, %error, "cannot mend a log");
                return Ok(mended.inspect_err(report).unwrap_or(false));
            }
            Err(error) if error.reason() == Reason::OffsetOutOfRange => outcome = Some(false),
            Err(_) => {}
        }
    }
    outcome.ok_or_else(|| Error::unavailable("no peer has the entry now"))
}
