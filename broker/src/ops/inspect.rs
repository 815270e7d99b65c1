//! The state of partitions and tasks, as confirmed by their leaders.

use std::{collections::BTreeMap, time::Duration};

use cauce_proto::{
    Error, Result,
    internal::{InspectRequest, Inspection, MarkerRequest, Nothing, Placement, Size, Sizes, SizesRequest},
};
use cauce_replication::GroupId;
use futures_util::{StreamExt, TryStreamExt, future::join_all, stream};
use tokio::time::timeout;

use crate::{
    broker::Broker,
    ledger::{Keys, Reader},
    node::Progress,
    partition::Bounds,
    placement,
    pools::blocking,
    route::Call,
    store::View,
    task,
};

const INSPECTIONS_AT_ONCE_MAX: usize = 128;
const ARCHIVE_TIME_MAX: Duration = Duration::from_secs(1);

impl Broker {
    /// In the order of `placements`.
    pub async fn inspect(&self, placements: &[Placement]) -> Result<Vec<Inspection>> {
        self.inspect_all(
            placements.iter().map(|placement| InspectRequest { group: placement.group, offset: None }).collect(),
        )
        .await
    }

    pub async fn inspect_all(&self, requests: Vec<InspectRequest>) -> Result<Vec<Inspection>> {
        let inspect =
            |request: InspectRequest| self.route(request.group, Call::Read, move |target| self.ask(target, request));
        stream::iter(requests).map(inspect).buffered(INSPECTIONS_AT_ONCE_MAX).try_collect().await
    }

    pub async fn inspect_here(&self, InspectRequest { group, offset }: InspectRequest) -> Result<Inspection> {
        let replica = self.directory().sound_replica(group)?;
        self.node.confirm(group).await?;
        let leader = replica.leadership.borrow().leader.ok_or(Error::not_leader(None))?;
        let mut inspection = match replica.store.clone() {
            Some(store) => blocking(move || task::inspect(&Reader::new(Keys(None), View::of(store)))).await?,
            None => Inspection::default(),
        };
        let progress @ Progress { bounds: Bounds { start, local_start, archived, end, misplaced, .. }, .. } =
            replica.progress()?;
        if let Some(offset) = offset.map(|offset| offset.max(start)).filter(|&offset| offset < end) {
            let read = self.read_anywhere(group, &replica, progress, offset, None, 1);
            // Lag must show when the archive is down, if only without its age.
            let first = if offset < local_start {
                timeout(ARCHIVE_TIME_MAX, read).await.ok().and_then(Result::ok).flatten()
            } else {
                read.await?
            };
            inspection.append_time = first.and_then(|(entries, _)| Some(entries.first()?.envelope.append_time));
        }
        Ok(Inspection { leader, start, local_start, archived, end, misplaced, ..inspection })
    }

    pub async fn marker_here(&self, MarkerRequest { marker }: MarkerRequest) -> Result<Nothing> {
        self.archive.check_marker(marker).await.map(|()| Nothing {})
    }

    pub async fn sizes_here(&self, SizesRequest { groups }: SizesRequest) -> Result<Sizes> {
        let size = |group| {
            let Bounds { start, local_start, .. } = self.directory().sound_replica(group).ok()?.progress().ok()?.bounds;
            Some((group, Size { start, local_start, bytes: self.reader.bytes_from(group, local_start) }))
        };
        Ok(Sizes { partitions: groups.into_iter().filter_map(size).collect() })
    }

    /// Of each partition, from whichever replica that answers has the latest start.
    pub async fn sizes(&self, placements: &[&Placement]) -> BTreeMap<GroupId, Size> {
        let mut requests = BTreeMap::<_, SizesRequest>::new();
        for placement in placements {
            let up = placement::brokers(placement).into_iter().filter(|&id| self.reaches(id));
            up.for_each(|id| requests.entry(id).or_default().groups.push(placement.group));
        }
        let answers = join_all(requests.into_iter().map(|(id, request)| self.poll(id, request))).await;
        let mut sizes: Vec<_> = answers.into_iter().flatten().flat_map(|answer| answer.partitions).collect();
        sizes.sort_by_key(|(_, size)| (size.local_start, size.start, size.bytes));
        sizes.into_iter().collect()
    }
}
