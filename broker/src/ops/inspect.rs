//! The state of partitions and tasks, as confirmed by their leaders.

use cauce_proto::{
    Error, Result,
    internal::{InspectRequest, Inspection, Placement},
};
use cauce_replication::GroupId;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{
    broker::{Broker, blocking},
    route::Call,
    task,
};

const INSPECTIONS_AT_ONCE_MAX: usize = 128;

impl Broker {
    /// In the order of `placements`.
    pub async fn inspect(&self, placements: &[Placement]) -> Result<Vec<Inspection>> {
        let groups: Vec<_> = placements.iter().map(|placement| placement.group).collect();
        stream::iter(groups).map(|group| self.inspect_one(group)).buffered(INSPECTIONS_AT_ONCE_MAX).try_collect().await
    }

    pub async fn inspect_here(&self, group: GroupId) -> Result<Inspection> {
        let replica = self.node.directory().replica(group).ok_or(Error::not_leader(None))?;
        self.node.confirm(group).await?;
        let (leader, end) = (replica.leadership.borrow().leader, replica.progress.borrow().end);
        let progress = match replica.store {
            Some(store) => blocking(move || task::read_progress(&store).map_err(Error::internal)).await?,
            None => None,
        };
        Ok(Inspection { leader: leader.ok_or(Error::not_leader(None))?, end, progress })
    }

    async fn inspect_one(&self, group: GroupId) -> Result<Inspection> {
        let attempt = |target| async move {
            match target == self.id {
                true => self.inspect_here(group).await,
                false => Ok(self.peers.get(target)?.inspect(InspectRequest { group }).await?.into_inner()),
            }
        };
        self.route(group, Call::Read, attempt).await
    }
}
