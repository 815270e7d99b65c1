//! From whatever is in the data folder to a broker that is ready to run.
//!
//! | Found | Done |
//! |---|---|
//! | no identity, or a damaged one | the broker joins under a new incarnation, and its files are set aside |
//! | a damaged journal, which holds the votes and where each log ends | likewise |
//! | a damaged RocksDB | it is set aside, and the Stores recover as if it had been lost |
//! | metadata that cannot be rebuilt from this disk | a peer's is fetched first, since it says what all other logs are |
//! | a disk too full to start on | the ballast is deleted, and the broker tries until there is room |
//!
//! [`node::recovery`](crate::node::recovery) has the table for single replicas.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use cauce_proto::{
    Error, Reason,
    internal::{BorrowRequest, ClusterRecord, Command, Join, command::Kind},
    v1::DiskState,
};
use cauce_replication::{Position, Remains};
use cauce_storage::{Op, Storage};
use tokio::time::sleep;

use crate::{
    broker::Broker,
    catalog::METADATA_GROUP,
    folder::STORE_DIR,
    node::{
        Node,
        driver::Loops,
        recovery::{Damage, replay},
    },
    peer, placement,
    platform::Platform,
    pools::blocking,
    reserve::Reserve,
    store::{Corrupt, Database},
    upkeep::{Borrower, Order, Removed, check_membership},
};

const RETRY_DELAY: Duration = Duration::from_millis(200);
/// A broker that is waiting says so once in this many tries.
const TRIES_PER_WARNING: u32 = 50;

enum Found {
    Whole {
        node: Box<Node>,
        storage: Storage,
        incarnation: u64,
    },
    /// Nothing that this broker could vote with.
    Nothing(Damage),
    NoMetadata {
        storage: Storage,
        database: Arc<Database>,
        incarnation: u64,
        damage: Damage,
    },
}

/// It waits for as long as it needs peers and they are not there.
pub async fn start(platform: &Arc<Platform>) -> Result<(Arc<Broker>, Loops)> {
    loop {
        match attempt(platform).await {
            Ok(Some(started)) => return Ok(started),
            Ok(None) => {}
            Err(error) if is_out_of_room(platform).await => {
                tracing::error!(error = format!("{error:#}"), "the disk is too full to start on: free some space");
                sleep(25 * RETRY_DELAY).await;
            }
            Err(error) => return Err(error),
        }
    }
}

/// Gives the error back unless starting again deals with it. Any other, such as a failed sync, needs someone to look.
pub async fn prepare_restart(platform: &Arc<Platform>, error: anyhow::Error) -> Result<()> {
    if error.is::<Corrupt>() {
        let platform = platform.clone();
        blocking(move || platform.folder().condemn_store()).await?;
    } else if !error.downcast_ref().is_some_and(cauce_storage::Error::is_damage) && !is_out_of_room(platform).await {
        return Err(error);
    }
    tracing::error!(error = format!("{error:#}"), "restarting");
    Ok(())
}

/// Also gives up the ballast, if so.
async fn is_out_of_room(platform: &Platform) -> bool {
    let mut reserve = Reserve::new(platform);
    blocking(move || Ok::<_, Error>(reserve.measure().state)).await == Ok(DiskState::Exhausted)
}

/// `None` once it has mended one thing, after which the folder is looked at afresh.
async fn attempt(platform: &Arc<Platform>) -> Result<Option<(Arc<Broker>, Loops)>> {
    let (opener, mut reserve) = (platform.clone(), Reserve::new(platform));
    let (fill, found, reserve) = blocking(move || anyhow::Ok((reserve.measure(), examine(&opener)?, reserve))).await?;
    match found {
        Found::Whole { mut node, storage, incarnation } => {
            node.set_disk(fill);
            let (reader, database) = (storage.reader(), node.database().clone());
            let (loops, handle) = Loops::new(*node, storage, reserve, platform);
            return Ok(Some((Broker::new(platform.clone(), incarnation, handle, reader, database).into(), loops)));
        }
        Found::Nothing(damage) => {
            require_peers(platform, &damage)?;
            let (joiner, formatter) = (platform.clone(), platform.clone());
            let incarnation =
                blocking(move || joiner.folder().begin_joining()).await.context("cannot write to the data folder")?;
            join(platform, incarnation).await?;
            blocking(move || {
                let folder = formatter.folder();
                folder.check_joining(incarnation)?;
                folder.format(formatter.tuning.journal_bytes)?;
                folder.admit()
            })
            .await
            .context("cannot prepare the data folder")?;
        }
        Found::NoMetadata { storage, database, incarnation, damage } => {
            require_peers(platform, &damage)?;
            fetch_metadata(platform, storage, database, incarnation).await?;
        }
    }
    Ok(None)
}

/// Blocks.
fn examine(platform: &Platform) -> Result<Found> {
    platform.folder().clear_condemned_store()?;
    recover(platform).or_else(|error| {
        let Some(Corrupt(damage)) = error.downcast_ref() else { return Err(error) };
        tracing::error!(damage, "RocksDB is damaged, and will be rebuilt");
        platform.folder().condemn_store()?;
        platform.folder().clear_condemned_store()?;
        recover(platform)
    })
}

/// Blocks.
fn recover(platform: &Platform) -> Result<Found> {
    let Some(incarnation) = platform.folder().incarnation()? else {
        return Ok(Found::Nothing("it is empty, or its identity.toml is damaged".to_owned()));
    };
    let storage = match Storage::open(platform.disk.clone(), &platform.dir) {
        Err(damage) if damage.is_damage() => return Ok(Found::Nothing(damage.to_string())),
        opened => opened?,
    };
    platform.folder().end_joining()?;
    let database = Arc::new(Database::new((platform.open_engine)(&platform.dir.join(STORE_DIR))?));
    let metadata = match storage.logs().find(|&(group, _)| group == METADATA_GROUP) {
        Some((group, log)) => replay(group, false, log, &storage, &database)?,
        None => Err("it has no metadata yet".to_owned()),
    };
    Ok(match metadata {
        Ok(metadata) => {
            let segment_bytes = platform.tuning.store_segment_bytes;
            let node = Node::recover(platform.id, incarnation, &storage, database, metadata, segment_bytes)?;
            Found::Whole { node: node.into(), storage, incarnation }
        }
        Err(damage) => Found::NoMetadata { storage, database, incarnation, damage },
    })
}

fn require_peers(platform: &Platform, damage: &str) -> Result<()> {
    let dir = platform.dir.display();
    ensure!(
        platform.seeds.iter().any(|seed| seed.id != platform.id),
        "the data folder {dir} cannot be used: {damage}. The config names no other broker under `seeds` to rebuild it \
         from: check data_dir and that its disk is mounted, or add a seed"
    );
    tracing::warn!(%dir, why = damage, "filling the data folder from the other brokers");
    Ok(())
}

/// Has the cluster give this broker's place to a new incarnation. Until then, the folder keeps all that it has.
async fn join(platform: &Arc<Platform>, incarnation: u64) -> Result<()> {
    let broker = platform.id;
    for tries in 1.. {
        let cluster = discover(platform).await;
        let replaces = cluster.brokers.iter().find(|found| found.id == broker).map_or(0, |found| found.incarnation);
        let command = Command { kind: Some(Kind::Join(Join { broker, incarnation, replaces })), deed: None };
        let mut obstacles = String::new();
        for peer in cluster.brokers.iter().filter(|peer| peer.id != broker) {
            let checker = platform.clone();
            blocking(move || checker.folder().check_joining(incarnation)).await?;
            match peer::ask(&*platform.network, peer.id, command.clone()).await {
                Ok(_) => return Ok(()),
                Err(error) if error.reason() == Reason::NotFound => bail!(Removed(broker)),
                Err(error) if error.reason() == Reason::AlreadyExists => {
                    bail!("broker {broker} cannot join the cluster: {error}")
                }
                Err(error) => obstacles += &format!(" Broker {}: {error}.", peer.id),
            }
        }
        rest(tries, &format!("waiting to join the cluster.{obstacles}")).await;
    }
    bail!("broker {broker} was never let in")
}

async fn fetch_metadata(
    platform: &Arc<Platform>,
    mut storage: Storage,
    database: Arc<Database>,
    incarnation: u64,
) -> Result<()> {
    let own = storage.logs().find(|&(group, _)| group == METADATA_GROUP).map(|(_, log)| Remains::of(log));
    let remains = own.unwrap_or_default();
    let borrower = Borrower::new(platform.clone(), storage.reader(), database.clone());
    for tries in 1.. {
        let cluster = discover(platform).await;
        let held =
            cluster.metadata.as_ref().and_then(|placement| placement::held_by(placement, platform.id, incarnation));
        let Some(replica) = held.map(|replica| replica.id) else {
            // The peers that answered may only be behind.
            if confirms(platform, &cluster).await {
                check_membership(platform.id, incarnation, &cluster)?;
            }
            rest(tries, "waiting for the other brokers to know of this one").await;
            continue;
        };
        let Position { term, index } = remains.last;
        let request = BorrowRequest { group: METADATA_GROUP, replica, term, index, ..Default::default() };
        let order = Order { request, segment_bytes: platform.tuning.store_segment_bytes, is_partition: false };
        for peer in cluster.brokers.iter().filter(|peer| peer.id != platform.id) {
            match borrower.fetch(peer.id, order, || Ok(())).await {
                Ok((mut copy, _)) => {
                    copy.snapshot.complete(&mut copy.log, replica, remains);
                    return blocking(move || Ok(storage.write([(METADATA_GROUP, Op::Replace(copy.log.into()))])?))
                        .await;
                }
                Err(error) => tracing::debug!(peer = peer.id, %error, "cannot fetch the metadata"),
            }
            if let Some(damage) = database.damage() {
                let (platform, damage) = (platform.clone(), damage.to_owned());
                return blocking(move || platform.folder().condemn_store().context(damage)).await;
            }
        }
        rest(tries, "waiting for a broker whose metadata is up to date").await;
    }
    bail!("no broker ever gave its metadata")
}

/// Whether the controller has nothing newer than this record.
async fn confirms(platform: &Platform, cluster: &ClusterRecord) -> bool {
    let question = cauce_proto::internal::InspectRequest { group: METADATA_GROUP, offset: None };
    for peer in cluster.brokers.iter().filter(|peer| peer.id != platform.id) {
        if peer::ask(&*platform.network, peer.id, question).await.is_ok() {
            let confirmed = peer::newest_cluster(&*platform.network, vec![peer.id]).await;
            return confirmed.is_some_and(|confirmed| confirmed.revision == cluster.revision);
        }
    }
    false
}

/// The newest record of the cluster that the seeds, or the brokers that they name, have.
async fn discover(platform: &Platform) -> ClusterRecord {
    let mut brokers = platform.seeds.clone();
    let (mut newest, mut tries) = (None::<ClusterRecord>, 0);
    loop {
        platform.network.set_peers(&brokers, None);
        let peers = brokers.iter().map(|broker| broker.id).filter(|&id| id != platform.id).collect();
        let found = peer::newest_cluster(&*platform.network, peers).await;
        match (found.filter(|found| newest.as_ref().is_none_or(|known| known.revision < found.revision)), newest) {
            (Some(found), _) => {
                let by_id = brokers.iter().chain(&found.brokers).map(|broker| (broker.id, broker.clone()));
                brokers = by_id.collect::<BTreeMap<_, _>>().into_values().collect();
                newest = Some(found);
            }
            (None, Some(known)) => return known,
            (None, None) => {
                (newest, tries) = (None, tries + 1);
                rest(tries, "waiting for any of the seeds in the config to answer").await;
            }
        }
    }
}

async fn rest(tries: u32, why: &str) {
    if tries.is_multiple_of(TRIES_PER_WARNING) {
        tracing::warn!("{why}");
    }
    sleep(RETRY_DELAY).await;
}
