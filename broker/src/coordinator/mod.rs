//! Serves the groups of outside clients. A coordinator is a Store that many of them share. On its leader each has a clerk of
//! its own, so that none waits for another.

mod assignor;
mod books;
mod clerk;
mod dispatcher;
mod kafka;
mod leases;
mod members;

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use cauce_proto::{Error, Reason, Result, internal::GroupRecord};
use cauce_replication::GroupId;
use tokio::{
    task::{AbortHandle, JoinSet},
    time::sleep,
};

pub use kafka::{ASSIGNORS, compile_pattern, no_replay, refusal};

use crate::{
    broker::Broker,
    ledger::{Name, PAGE_BYTES, while_leading},
    node::Published,
    pools::blocking,
    store::{Changes, Session, View, keys_under},
};

const RESTART_DELAY: Duration = Duration::from_secs(1);

/// Keeps each local replica of a coordinator ready to run, for as long as it is polled.
pub async fn supervise(broker: Arc<Broker>) {
    let mut catalogs = broker.directory().catalog.subscribe();
    let (mut jobs, mut kept) = (JoinSet::new(), BTreeMap::<GroupId, (Published, AbortHandle)>::new());
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        kept.extract_if(.., |_, (replica, _)| replica.progress().is_err()).for_each(|(_, (_, job))| job.abort());
        while jobs.try_join_next().is_some() {}
        for (number, placement) in (0..).zip(&catalog.cluster.coordinators) {
            let (broker, group) = (broker.clone(), placement.group);
            let Some(replica) = broker.directory().replica(group) else { continue };
            let run = move || coordinate(broker.clone(), group, number);
            kept.entry(group).or_insert_with(|| (replica.clone(), jobs.spawn(while_leading(group, replica, run))));
        }
        if catalogs.changed().await.is_err() {
            return;
        }
    }
}

/// Keeps a clerk for each of the coordinator's groups, and deletes what those that are gone have left.
async fn coordinate(broker: Arc<Broker>, store: GroupId, number: u32) -> Result<Infallible> {
    let mut session = Session::open(&broker.node, store).await?;
    let (view, mut catalogs) = (session.view(), broker.directory().catalog.subscribe());
    let mut unattended = blocking(move || owners(&view)).await?;
    let (mut clerks, mut attended) = (JoinSet::new(), BTreeSet::new());
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        for group in catalog.groups.values().filter(|group| group.coordinator == number && attended.insert(group.id)) {
            unattended.remove(&group.id);
            clerks.spawn(keep_clerk(broker.clone(), session.share(), group.clone()));
        }
        // A later id belongs to a group that this broker has not heard of yet.
        for gone in Vec::from_iter(unattended.extract_if(..catalog.cluster.id_next, |_| true)) {
            erase(&mut session, gone).await?;
        }
        tokio::select! {
            Ok(()) = catalogs.changed() => {}
            Some(ended) = clerks.join_next() => {
                let deleted = ended.map_err(Error::unavailable)??;
                attended.remove(&deleted);
                unattended.insert(deleted);
            }
            else => return Err(Error::unavailable("the broker is stopping")),
        }
    }
}

/// A ledger that cannot be read stops only its own group. Any other error has ended the session that they all share.
async fn keep_clerk(broker: Arc<Broker>, mut session: Session, group: Arc<GroupRecord>) -> Result<u64> {
    loop {
        match clerk::attend(broker.clone(), session.share(), group.clone()).await {
            Err(error) if error.reason() == Reason::Internal => {
                tracing::warn!(group = group.name, %error, "restarting a group")
            }
            ended => return ended,
        }
        sleep(RESTART_DELAY).await;
        await_proposals(&mut session, group.id).await?;
    }
}

/// Returns once all that a group's last clerk proposed shows in the Store, by committing a change that changes nothing.
async fn await_proposals(session: &mut Session, group: u64) -> Result<()> {
    session.commit([(group.to_key().into(), None)].into()).await
}

/// The groups that have anything in a coordinator's Store. Blocks.
fn owners(view: &View) -> Result<BTreeSet<u64>> {
    let (mut owners, mut from) = (BTreeSet::new(), Some(Bytes::from(0.to_key())));
    while let Some(start) = from {
        let page = view.page(&(start..u64::MAX.to_key().into()), 1, &Changes::new()).map_err(Error::internal)?;
        let owner = page
            .pairs
            .keys()
            .next()
            .map(|key| u64::parse(key.get(..size_of::<u64>()).unwrap_or_default()))
            .transpose()?;
        from = owner.map(|owner| keys_under(&owner.to_key()).end).or(page.next);
        owners.extend(owner);
    }
    Ok(owners)
}

async fn erase(session: &mut Session, group: u64) -> Result<()> {
    await_proposals(session, group).await?;
    let mut unread = Some(keys_under(&group.to_key()));
    while let Some(keys) = unread {
        let (view, end) = (session.view(), keys.end.clone());
        let page = blocking(move || view.page(&keys, PAGE_BYTES, &Changes::new()).map_err(Error::internal)).await?;
        session.commit(page.pairs.into_keys().map(|key| (key, None)).collect()).await?;
        unread = page.next.map(|next| next..end);
    }
    Ok(())
}
