//! Partitions' older records, in an object store that all brokers share.
//!
//! ```text
//! CLUSTER/marker-HEX
//! CLUSTER/topics/TOPIC/PARTITION/OBJECT
//! ```
//! An object has a range of committed records, and never changes. So two leaders who both upload do no harm: their objects overlap,
//! and agree. Only the partition's log says how far the archive goes, and nothing leaves the disks before it does.

mod archiver;
mod cache;
mod object;
mod reader;
mod sweeper;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use cauce_proto::{Error, Reason, Result};
use cauce_replication::GroupId;
use cauce_storage::Entry;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::timeout};

pub use archiver::supervise;
use cache::Cache;
use object::{Object, Spot};
pub use sweeper::sweep;

use crate::{ledger::Place, objects::Objects, platform::Platform};

const DOWNLOADS_MAX: usize = 8;
/// How long a caller waits for the store. A download goes on, so that the next attempt may find it done.
const WAIT_MAX: Duration = Duration::from_secs(8);

pub struct Archive {
    objects: Arc<dyn Objects>,
    cluster_id: String,
    downloads: Arc<Semaphore>,
    /// How many objects are listed at once.
    page_size: usize,
    /// The first objects that end after an offset, in order.
    listings: Cache<(Place, u64), Arc<[Object]>>,
    indexes: Cache<(Place, Object), Arc<[Spot]>>,
    /// By the position in its object.
    blocks: Cache<(Place, Object, u64), Arc<[Entry]>>,
    /// Held while a marker is tried.
    pub opening: tokio::sync::Mutex<()>,
    /// Why partitions that this broker leads cannot be archived.
    pub stalls: Mutex<BTreeMap<GroupId, String>>,
}

impl Archive {
    pub fn new(platform: &Platform) -> Self {
        let eighth = platform.tuning.budget.archive / 8;
        Self {
            objects: platform.archive.clone(),
            cluster_id: platform.cluster_id.clone(),
            downloads: Semaphore::new(DOWNLOADS_MAX).into(),
            page_size: platform.tuning.chunk_bytes.div_ceil(1024).clamp(4, 1000),
            opening: Default::default(),
            listings: Cache::new(2 * eighth),
            indexes: Cache::new(eighth),
            blocks: Cache::new(5 * eighth),
            stalls: Mutex::default(),
        }
    }

    pub async fn put_marker(&self, marker: u64) -> Result<()> {
        let text = Bytes::from("A broker writes to this archive only while it finds this object.\n");
        promptly(self.objects.put(self.marker_name(marker), vec![text])).await
    }

    pub async fn delete_marker(&self, marker: u64) -> Result<()> {
        promptly(self.objects.delete(vec![self.marker_name(marker)])).await
    }

    /// Fails if this broker has another store than the one in which the cluster left its marker, such as a folder that is not shared.
    pub async fn check_marker(&self, marker: u64) -> Result<()> {
        match promptly(self.objects.get_range(self.marker_name(marker), 0..1)).await {
            Err(error) if error.reason() == Reason::NotFound => Err(Error::invalid(format_args!(
                "its archive is not the one that the others have ({error}): give all brokers one bucket or shared folder as [archive]"
            ))),
            read => read.map(drop),
        }
    }

    fn marker_name(&self, marker: u64) -> String {
        format!("{}/marker-{marker:016x}", self.cluster_id)
    }

    fn topics_folder(&self) -> String {
        format!("{}/topics", self.cluster_id)
    }

    fn folder(&self, (topic, partition): Place) -> String {
        format!("{}/{topic}/{partition}", self.topics_folder())
    }

    fn name(&self, place: Place, object: &Object) -> String {
        format!("{}/{object}", self.folder(place))
    }
}

async fn promptly<T>(request: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(WAIT_MAX, request).await.unwrap_or_else(|_| Err(silence(WAIT_MAX)))
}

fn silence(time: Duration) -> Error {
    Error::unavailable(format_args!("the archive has not answered in {time:?}"))
}
