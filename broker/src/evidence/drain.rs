//! On the metadata's leader: adds a link to each chain that has new records.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    internal::{ChainRecord, command::Kind},
    v1::{FetchRequest, ListAuditEntriesRequest, fetch_request::From},
};
use tokio::time::sleep;

use super::{
    AUDIT, Vault,
    link::{Builder, Header},
};
use crate::{
    broker::Broker,
    catalog::{Catalog, METADATA_GROUP},
    pki::sha256,
    pools::blocking,
};

const INTERVAL: Duration = Duration::from_secs(3);
/// For each chain in one round, so that a flood in one holds up no other for long.
const LINKS_MAX: usize = 16;

pub async fn drain(broker: Arc<Broker>) {
    let Some(vault) = &broker.platform.vault else { return };
    loop {
        sleep(INTERVAL).await;
        let mut stall = None;
        for chain in if broker.leads(METADATA_GROUP) { chains(&broker, &broker.catalog()) } else { Vec::new() } {
            if let Err(error) = catch_up(&broker, vault, chain).await
                && vault.stall.lock().replace(stall.get_or_insert(error.to_string()).clone()).is_none()
            {
                tracing::warn!(%error, "evidence cannot be drained for now");
            }
        }
        *vault.stall.lock() = stall;
    }
}

/// Those that may have new records.
fn chains(broker: &Broker, catalog: &Catalog) -> Vec<ChainRecord> {
    let chain = |id, name: &str, next| {
        let first = || ChainRecord { id, name: name.to_owned(), next, ..ChainRecord::default() };
        catalog.chains.get(&id).map_or_else(first, |chain| ChainRecord::clone(chain))
    };
    let audit = Some(chain(AUDIT, "", 1)).filter(|chain| chain.next <= catalog.cluster.audit_last);
    let of_groups = catalog.all_groups().filter_map(|group| {
        let topic = catalog.topics.get(&group.dead_letter_topic())?;
        let (chain, bounds) = (chain(topic.id, group.name(), 0), broker.local_bounds(topic.partitions[0].group));
        bounds.is_none_or(|bounds| chain.next < bounds.end).then_some(chain)
    });
    audit.into_iter().chain(of_groups).collect()
}

async fn catch_up(broker: &Broker, vault: &Vault, mut chain: ChainRecord) -> Result<()> {
    for _ in 0..LINKS_MAX {
        let name = vault.name(&chain, chain.links + 1);
        let Some((mut link, mut next)) = build(broker, &chain, &name, u64::MAX).await? else { break };
        vault.check_lock().await?;
        if !vault.create(name.clone(), link.clone()).await? {
            // An earlier leader has written it, and may have had fewer records for it.
            let found = vault.get(name.clone()).await?;
            let again = build(broker, &chain, &name, Header::of(&found).map_or(0, |header| header.next)).await?;
            (link, next) = again.filter(|(again, _)| *again == found).ok_or_else(|| {
                Error::internal(format_args!(
                    "the object {name} is not one that this cluster wrote: look into it, and delete it"
                ))
            })?;
        }
        let sha256 = blocking(move || Ok::<_, Error>(sha256(&link))).await?;
        chain = ChainRecord { links: chain.links + 1, sha256, next, ..chain };
        broker.routine(Kind::ExtendChain(chain.clone())).await?;
    }
    Ok(())
}

/// The chain's next link and where it ends, which is at `end` at the latest. It depends on nothing else. `None` if there are no records.
async fn build(broker: &Broker, chain: &ChainRecord, name: &str, end: u64) -> Result<Option<(Bytes, u64)>> {
    let mut link = Builder::new(name.to_owned(), &chain.sha256, chain.next);
    while link.takes(link.header.next, end) {
        let from = link.header.next;
        let (entries, letters) = match broker.catalog().topics.get(&chain.id).map(|topic| topic.partitions[0].group) {
            None if chain.id == AUDIT => {
                (broker.list_audit_entries(ListAuditEntriesRequest { from }).await?.entries, Vec::new())
            }
            None => return Ok(None),
            Some(group) => {
                let request = FetchRequest { from: Some(From::Offset(from)), skip_expired: true, ..Default::default() };
                (Vec::new(), broker.fetch_from(group, &request).await?.records)
            }
        };
        let extend = move || {
            for entry in entries {
                link.takes(entry.sequence, end).then(|| link.push_entry(entry));
            }
            for letter in letters {
                link.takes(letter.offset, end).then(|| link.push_letter(letter));
            }
            Ok::<_, Error>(link)
        };
        link = blocking(extend).await?;
        if link.header.next == from {
            break;
        }
    }
    Ok((link.header.records > 0).then(|| (link.finish(), link.header.next)))
}
