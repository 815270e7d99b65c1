//! Keeps a broker in touch with its cluster, and says when it must stop.

use std::time::Duration;

use anyhow::{Result, ensure};
use cauce_proto::internal::ClusterRecord;
use cauce_replication::BrokerId;
use tokio::time::{MissedTickBehavior, interval};

use crate::{broker::Broker, catalog::METADATA_GROUP, peer, store::Corrupt};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("broker {0} has been removed from the cluster, and its files may be deleted")]
pub struct Removed(pub BrokerId);

pub async fn watch(broker: &Broker) -> anyhow::Error {
    let (mut catalogs, network) = (broker.directory().catalog.subscribe(), &*broker.platform.network);
    let (mut known, mut ticks) = (ClusterRecord::default(), interval(INTERVAL));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut heard = None;
    loop {
        let own = catalogs.borrow_and_update().cluster.clone();
        for cluster in [Some(own), heard.take()].into_iter().flatten() {
            if cluster.revision > known.revision {
                if let Err(reason) = check_membership(broker.id, broker.incarnation, &cluster) {
                    return reason;
                }
                network.set_peers(&cluster.brokers, Some(&broker.node));
                known = cluster;
            }
        }
        if let Some(damage) = broker.database.damage() {
            return Corrupt(damage.to_owned()).into();
        }
        // One that was away while brokers came and went cannot learn of them through Raft, which needs their addresses.
        let ask_around = async {
            ticks.tick().await;
            let leader = broker.leader_of(METADATA_GROUP);
            if leader.is_some_and(|leader| leader == broker.id || network.is_open(leader)) {
                return None;
            }
            peer::newest_cluster(network, known.brokers.iter().map(|peer| peer.id).collect()).await
        };
        tokio::select! {
            _ = catalogs.changed() => {}
            answer = ask_around => heard = answer,
        }
    }
}

/// `cluster` must be no older than the record that let this data folder in.
pub fn check_membership(id: BrokerId, incarnation: u64, cluster: &ClusterRecord) -> Result<()> {
    let record = cluster.brokers.iter().find(|broker| broker.id == id).ok_or(Removed(id))?;
    ensure!(
        record.incarnation == incarnation,
        "another data folder has taken the place of this one as broker {id}. If that one is not in use, empty this one and \
         start again"
    );
    Ok(())
}
