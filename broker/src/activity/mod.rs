//! How busy topics and groups are, now and lately: for the console, the metrics and capacity plans.

mod census;
mod history;

use std::{convert::Infallible, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

pub use census::Census;
pub use history::History;

use crate::broker::Broker;

/// Callers within this time share a census.
const CENSUS_AGE_MAX: Duration = Duration::from_secs(1);
/// Each group of outside clients costs a question to its coordinator, so many of them make the history coarser.
const INTERVAL_PER_GROUP: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Monitor {
    latest: tokio::sync::Mutex<Option<(Arc<Census>, Instant)>>,
    pub history: Mutex<History>,
}

impl Broker {
    pub async fn census(&self) -> Arc<Census> {
        let mut latest = self.monitor.latest.lock().await;
        let catalog = self.catalog();
        if let Some((census, at)) = &*latest
            && at.elapsed() < CENSUS_AGE_MAX
            && Arc::ptr_eq(&census.catalog, &catalog)
        {
            return census.clone();
        }
        let mut census = Census::take(self, catalog, latest.as_ref().map(|(earlier, _)| &**earlier)).await;
        self.monitor.history.lock().note(&mut census);
        latest.insert((census.into(), Instant::now())).0.clone()
    }
}

/// Sees to it that there is a history when somebody comes to look.
pub async fn keep_history(broker: Arc<Broker>) -> Infallible {
    loop {
        sleep(history::INTERVAL + INTERVAL_PER_GROUP * broker.catalog().groups.len() as u32).await;
        broker.census().await;
    }
}
