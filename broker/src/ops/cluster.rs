//! The cluster's brokers.

use cauce_proto::{
    Result,
    internal::{BrokerRecord, ClusterRecord, ClusterRequest, Command, CommandResult, Deed, command::Kind},
    v1::{
        self, AddBrokerRequest, AddBrokerResponse, BrokerState, DescribeClusterRequest, DescribeClusterResponse,
        DrainBrokerRequest, DrainBrokerResponse, RemoveBrokerRequest, RemoveBrokerResponse, ReplaceBrokerRequest,
        ReplaceBrokerResponse,
    },
};

use crate::{broker::Broker, catalog::METADATA_GROUP, controller, route::Call};

impl Broker {
    pub async fn describe_cluster(&self, _: DescribeClusterRequest) -> Result<DescribeClusterResponse> {
        let catalog = self.catalog();
        Ok(DescribeClusterResponse {
            id: catalog.cluster.id.clone(),
            brokers: catalog.cluster.brokers.iter().map(|broker| self.describe_broker(broker)).collect(),
            name: catalog.cluster.name.clone(),
            broker: self.id,
            controller: self.leader_of(METADATA_GROUP).unwrap_or_default(),
            leaderless: self.directory().leaderless() as u32,
        })
    }

    pub async fn add_broker(&self, deed: &Deed, request: AddBrokerRequest) -> Result<AddBrokerResponse> {
        let CommandResult { broker, broker_access: access, .. } = self.command(deed, Kind::AddBroker(request)).await?;
        Ok(AddBrokerResponse { broker: broker.map(|broker| self.describe_broker(&broker)), access })
    }

    pub async fn drain_broker(&self, deed: &Deed, request: DrainBrokerRequest) -> Result<DrainBrokerResponse> {
        self.command(deed, Kind::DrainBroker(request)).await.map(|_| DrainBrokerResponse {})
    }

    pub async fn remove_broker(&self, deed: &Deed, request: RemoveBrokerRequest) -> Result<RemoveBrokerResponse> {
        self.command(deed, Kind::RemoveBroker(request)).await.map(|_| RemoveBrokerResponse {})
    }

    pub async fn replace_broker(&self, deed: &Deed, request: ReplaceBrokerRequest) -> Result<ReplaceBrokerResponse> {
        let CommandResult { broker, broker_access: access, .. } =
            self.command(deed, Kind::ReplaceBroker(request)).await?;
        Ok(ReplaceBrokerResponse { broker: broker.map(|broker| self.describe_broker(&broker)), access })
    }

    pub async fn cluster_here(&self, _: ClusterRequest) -> Result<ClusterRecord> {
        Ok(self.catalog().cluster.clone())
    }

    pub async fn control_here(&self, command: Command) -> Result<CommandResult> {
        controller::execute(self, command).await
    }

    /// Has the controller carry out a command, and waits until this broker's own catalog shows it.
    pub async fn command(&self, deed: &Deed, kind: Kind) -> Result<CommandResult> {
        self.submit(Command { kind: Some(kind), deed: Some(deed.clone()) }).await
    }

    /// The same for one that is nobody's doing, and has no place in the audit trail.
    pub async fn routine(&self, kind: Kind) -> Result<CommandResult> {
        self.submit(Command { kind: Some(kind), deed: None }).await
    }

    async fn submit(&self, command: Command) -> Result<CommandResult> {
        let result = self.route(METADATA_GROUP, Call::Write, |target| self.ask(target, command.clone())).await?;
        // The command has succeeded whether or not this does.
        let _caught_up = self.catalog_confirmed().await;
        Ok(result)
    }

    pub(super) fn describe_broker(&self, broker: &BrokerRecord) -> v1::Broker {
        let state = match broker {
            BrokerRecord { removing: true, .. } => BrokerState::Removing,
            BrokerRecord { incarnation: 0, .. } => BrokerState::Added,
            BrokerRecord { draining: true, .. } => BrokerState::Draining,
            _ => BrokerState::Active,
        };
        v1::Broker {
            id: broker.id,
            address: broker.grpc_address.clone(),
            peer_address: broker.peer_address.clone(),
            http_address: broker.http_address.clone(),
            kafka_address: broker.kafka_address.clone(),
            reachable: self.reaches(broker.id),
            state: state.into(),
        }
    }
}
