//! On the metadata's leader: deletes the objects of topics that have been deleted.

use std::{sync::Arc, time::Duration};

use cauce_proto::Result;
use tokio::time::{Instant, sleep};

use super::Object;
use crate::{broker::Broker, catalog::METADATA_GROUP};

const INTERVAL: Duration = Duration::from_secs(5);
/// An upload may end after its topic has been swept, and a topic may come and go between two looks.
const REPEAT_INTERVAL: Duration = Duration::from_secs(3600);

pub async fn sweep(broker: Arc<Broker>) {
    // The archived topics that there were at the last sweep, and when that was.
    let mut swept = None::<(Vec<u64>, Instant)>;
    loop {
        sleep(INTERVAL).await;
        let catalog = broker.catalog();
        let topics = Vec::from_iter(catalog.topics.values().filter(|topic| topic.was_archived).map(|topic| topic.id));
        let is_due = swept.as_ref().is_none_or(|(then, at)| *then != topics || at.elapsed() >= REPEAT_INTERVAL);
        if is_due && catalog.cluster.archive_marker != 0 && broker.leads(METADATA_GROUP) {
            match delete_orphans(&broker).await {
                Ok(()) => swept = Some((topics, Instant::now())),
                Err(error) => tracing::debug!(%error, "cannot sweep the archive for now"),
            }
        }
    }
}

async fn delete_orphans(broker: &Broker) -> Result<()> {
    let (archive, objects, catalog) = (&broker.archive, &broker.archive.objects, broker.catalog());
    let topics = objects.folders(archive.topics_folder()).await?;
    // A later id belongs to a topic that this catalog has not heard of yet.
    let is_deleted = |id: &u64| *id < catalog.cluster.id_next && !catalog.topics.contains_key(id);
    for topic in topics.iter().filter_map(|name| name.parse().ok()).filter(is_deleted) {
        for partition in objects.folders(format!("{}/{topic}", archive.topics_folder())).await? {
            let Ok(folder) = partition.parse().map(|number| archive.folder((topic, number))) else { continue };
            let first = || objects.list(folder.clone(), Object::name_before(0), archive.page_size);
            while let listed @ [_, ..] = &first().await?[..] {
                objects.delete(listed.iter().map(|object| format!("{folder}/{}", object.name)).collect()).await?;
            }
        }
    }
    Ok(())
}
