//! Withdraws the pledges of functions that no longer write to a partition, which would hold its watermark back for ever.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use cauce_proto::internal::{BatchTags, Pledge};
use tokio::time::sleep;

use crate::{broker::Broker, catalog::Catalog, node::Draft};

const INTERVAL: Duration = Duration::from_secs(2);

pub async fn withdraw(broker: Arc<Broker>) {
    loop {
        sleep(INTERVAL).await;
        let catalog = broker.catalog();
        let is_waiting = |&(_, group): &(u64, u64)| {
            broker.directory().has_bounds(group, |bounds| bounds.tide.index > 0 && !bounds.tide.is_idle)
                && broker.directory().leadership(group).is_some_and(|leadership| leadership.term.is_some())
        };
        let partitions = catalog
            .topics
            .values()
            .flat_map(|topic| topic.partitions.iter().map(|placement| (topic.id, placement.group)));
        for (topic, group) in Vec::from_iter(partitions.filter(is_waiting)) {
            let pledges = broker.node.visit(move |node| node.pledges(group)).await.unwrap_or_default();
            let stale = pledges.iter().filter(|pledge| is_stale(&catalog, topic, pledge));
            for (function, revision) in BTreeSet::from_iter(stale.map(|pledge| (pledge.function, pledge.revision))) {
                let tags = BatchTags {
                    pledge: Some(Pledge { function, revision, ..Pledge::default() }),
                    ..BatchTags::default()
                };
                // It is not waited for. One that is lost is decided on again.
                drop(broker.node.append(group, Draft::new(tags, None, None), ()).await);
            }
        }
    }
}

/// The catalog may be older than the pledge.
fn is_stale(catalog: &Catalog, topic: u64, pledge: &Pledge) -> bool {
    match catalog.functions.get(&pledge.function) {
        Some(function) => {
            function.revision >= pledge.revision && function.outputs.iter().all(|output| output.topic != topic)
        }
        None => pledge.function < catalog.cluster.id_next,
    }
}
