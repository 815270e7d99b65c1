//! Notices, on the controller, that groups have reached their new replicas, so that the old ones can be deleted.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::sleep;

use crate::{broker::Broker, catalog::METADATA_GROUP, controller, health::Survey};

const INTERVAL: Duration = Duration::from_millis(500);

pub async fn settle_moves(broker: Arc<Broker>) {
    loop {
        sleep(INTERVAL).await;
        let catalog = broker.catalog();
        let leads = broker.directory().leadership(METADATA_GROUP).is_some_and(|leadership| leadership.term.is_some());
        let moving = || catalog.roles().map(|role| role.placement()).filter(|placement| placement.moving);
        if !leads || moving().next().is_none() {
            continue;
        }
        let survey = Survey::take(&broker, &catalog).await;
        let arrived = moving().filter(|placement| survey.has_arrived(placement));
        let arrived: BTreeMap<_, _> = arrived.map(|placement| (placement.group, placement.revision)).collect();
        if !arrived.is_empty() {
            let _tried_again = controller::settle(&broker, arrived).await;
        }
    }
}
