//! The cluster as a whole.

use cauce_proto::{
    Result,
    internal::{Command, CommandResult, command::Kind},
    v1::{self, DescribeClusterRequest, DescribeClusterResponse},
};

use crate::{broker::Broker, catalog::METADATA_GROUP, controller, route::Call};

impl Broker {
    pub async fn describe_cluster(&self, _: DescribeClusterRequest) -> Result<DescribeClusterResponse> {
        let catalog = self.catalog();
        let brokers = catalog.cluster.brokers.iter().map(|broker| v1::Broker {
            id: broker.id,
            address: broker.grpc_address.clone(),
            reachable: broker.id == self.id || self.links.is_open(broker.id),
        });
        Ok(DescribeClusterResponse {
            id: catalog.cluster.id.clone(),
            brokers: brokers.collect(),
            broker: self.id,
            controller: self.leader_of(METADATA_GROUP).unwrap_or_default(),
            leaderless: self.node.directory().leaderless() as u32,
        })
    }

    /// Has the controller carry out a command, and waits until this broker's own catalog shows it.
    pub(super) async fn command(&self, kind: Kind) -> Result<CommandResult> {
        let command = &Command { kind: Some(kind) };
        let attempt = |target| async move {
            match target == self.id {
                true => controller::execute(self, command.clone()).await,
                false => Ok(self.peers.get(target)?.control(command.clone()).await?.into_inner()),
            }
        };
        let result = self.route(METADATA_GROUP, Call::Write, attempt).await?;
        // The command has succeeded whether or not this does.
        let _caught_up = self.catalog_confirmed().await;
        Ok(result)
    }
}
