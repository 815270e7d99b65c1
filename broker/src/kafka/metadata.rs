//! What a client asks to find its way: versions, brokers, leaders and coordinators.

use bytes::Bytes;
use cauce_kafka::*;
use cauce_proto::{
    Result,
    internal::{Leader, Placement},
    v1::DescribeGroupRequest,
};

use super::{
    client::{Client, by_id},
    distinct, each,
    fault::{Fault, Outcome},
};
use crate::{
    address::Address,
    controller::{OWN_PREFIX, check_name},
    ops::{FindRoutes, Route},
    pki::sha256,
    placement,
};

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;
const BROKER_ENDPOINTS: i8 = 1;

/// A client that asks in a version that is too new is answered in the first, and asks again.
pub fn api_versions(header: &Header) -> Bytes {
    let apis = APIS.iter().map(|api| ApiRange { key: api.key, min: *api.versions.start(), max: *api.versions.end() });
    let (version, error) = match ApiVersionsRequest::API.versions.contains(&header.version) {
        true => (header.version, Code::NONE),
        false => (0, Code::UNSUPPORTED_VERSION),
    };
    let response = ApiVersionsResponse { error, apis: apis.collect(), throttle_ms: 0 };
    encode_response::<ApiVersionsRequest>(&Header { version, ..header.clone() }, &response)
}

/// The broker that a group's clients are sent to. Any other would do, since each forwards to the coordinator.
pub fn home_of<'a>(group: &str, nodes: &'a [Node]) -> Option<&'a Node> {
    nodes.iter().max_by_key(|node| sha256(&[&node.id.to_be_bytes(), group.as_bytes()].concat()))
}

impl Client {
    pub async fn metadata(&self, header: &Header, request: MetadataRequest) -> MetadataResponse {
        let wanted = request.topics.filter(|topics| header.version > 0 || !topics.is_empty());
        let wanted = wanted.map(|topics| distinct(topics, |topic| (topic.id, topic.name.clone())));
        let names = each(wanted.clone().unwrap_or_default(), |topic| self.name_of(topic)).await;
        let request = FindRoutes { topics: wanted.as_ref().map(|_| names.iter().flatten().cloned().collect()) };
        let mut routes = self.perform(request).await.map(Vec::into_iter);

        let brokers = self.nodes();
        let mut route_next = |name: String| {
            match &mut routes {
                Ok(routes) => routes.next().expect("there is one for each name"),
                Err(error) => Err(error.clone()),
            }
            .map_err(|error| match Fault::reading(error) {
                Fault { code: Code::UNKNOWN_TOPIC_OR_PARTITION, .. } if check_name("topic", &name).is_err() => {
                    Code::INVALID_TOPIC_EXCEPTION.into()
                }
                fault => fault.replace(Code::NOT_LEADER_OR_FOLLOWER, Code::LEADER_NOT_AVAILABLE),
            })
        };
        let answer = |(WantedTopic { id, name }, known): (_, Outcome<_>)| match known.and_then(&mut route_next) {
            Ok(route) => self.describe_route(route, &brokers),
            Err(fault) if id == Uuid::default() => {
                TopicMetadata { error: fault.code, name: name.or(Some(String::new())), ..Default::default() }
            }
            Err(fault) => TopicMetadata {
                error: by_id(fault).code,
                id,
                name: (header.version < 12).then(String::new),
                ..Default::default()
            },
        };
        let topics = match wanted {
            Some(wanted) => wanted.into_iter().zip(names).map(answer).collect(),
            None => routes
                .into_iter()
                .flatten()
                .filter_map(Result::ok)
                .map(|it| self.describe_route(it, &brokers))
                .collect(),
        };
        // Every broker takes commands.
        let (cluster, controller) = (Some(self.broker.platform.cluster_id.clone()), self.broker.id as i32);
        MetadataResponse { brokers, cluster, controller, topics, ..Default::default() }
    }

    pub async fn describe_cluster(&self, _: &Header, request: DescribeClusterRequest) -> DescribeClusterResponse {
        if request.endpoint_type != BROKER_ENDPOINTS {
            let message = Some("Cauce has only brokers".to_owned());
            return DescribeClusterResponse { error: Code::MISMATCHED_ENDPOINT_TYPE, message, ..Default::default() };
        }
        let describe = |Node { id, host, port, rack }| DescribedNode { id, host, port, rack, is_fenced: false };
        DescribeClusterResponse {
            cluster: self.broker.platform.cluster_id.clone(),
            controller: self.broker.id as i32,
            brokers: self.nodes().into_iter().map(describe).collect(),
            ..Default::default()
        }
    }

    pub async fn find_coordinator(&self, header: &Header, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
        let (keys, nodes) = (if header.version < 4 { vec![request.key] } else { request.keys }, &self.nodes());
        let find = |key: String| async move {
            match self.find_home(request.key_type, &key, nodes).await {
                Ok(Node { id, host, port, .. }) => Coordinator { key, node: id, host, port, ..Default::default() },
                Err(Fault { code, message }) => Coordinator { key, error: code, message, ..Default::default() },
            }
        };
        let coordinators = each(keys, find).await;
        let Coordinator { node, host, port, error, message, .. } = coordinators.first().cloned().unwrap_or_default();
        FindCoordinatorResponse { throttle_ms: 0, error, message, node, host, port, coordinators }
    }

    /// The brokers that are up, since tools wait for each that is listed. One that is cut off cannot tell, and lists all.
    pub fn nodes(&self) -> Vec<Node> {
        let catalog = self.broker.catalog();
        let started = || catalog.cluster.brokers.iter().filter(|broker| broker.incarnation != 0);
        let is_cut_off = 2 * started().filter(|broker| self.broker.reaches(broker.id)).count() <= started().count();
        let listed = started().filter(|broker| is_cut_off || self.broker.reaches(broker.id));
        let node = |id, Address { host, port }| Node { id, host, port: port.into(), rack: None };
        listed.filter_map(|broker| Some(node(broker.id as i32, broker.kafka_address.parse().ok()?))).collect()
    }

    async fn find_home(&self, key_type: i8, group: &str, nodes: &[Node]) -> Outcome<Node> {
        match key_type {
            GROUP_KEY => {}
            TRANSACTION_KEY => return Err(Fault::no_transactions()),
            _ => return Err(Fault::new(Code::INVALID_REQUEST, "Cauce has no share groups: use its queues")),
        }
        match self.broker.permit(self.actor(), &DescribeGroupRequest { name: group.to_owned() }).await {
            Err(error) if error.is_refusal() => Err(Fault::grouping(error)),
            _ => Ok(home_of(group, nodes).ok_or(Code::COORDINATOR_NOT_AVAILABLE)?.clone()),
        }
    }

    async fn name_of(&self, WantedTopic { id, name }: WantedTopic) -> Outcome<String> {
        if id == Uuid::default() { Ok(name.unwrap_or_default()) } else { self.topic_name(id).await }
    }

    fn describe_route(&self, Route { topic, leaders }: Route, nodes: &[Node]) -> TopicMetadata {
        let describe = |(partition, (placement, leader)): (i32, (&Placement, Option<Leader>))| {
            let leader = leader.filter(|leader| nodes.iter().any(|node| node.id == leader.broker as i32));
            let mut replicas = placement::brokers(placement);
            replicas.extend(leader.map(|leader| leader.broker).filter(|leader| !replicas.contains(leader)));
            let (in_sync, offline) =
                replicas.iter().map(|&id| id as i32).partition(|&id| self.broker.reaches(id as u32));
            PartitionMetadata {
                error: leader.map_or(Code::LEADER_NOT_AVAILABLE, |_| Code::NONE),
                partition,
                leader: leader.map_or(-1, |leader| leader.broker as i32),
                leader_epoch: leader.map_or(-1, |leader| leader.epoch as i32),
                replicas: replicas.into_iter().map(|id| id as i32).collect(),
                in_sync,
                offline,
            }
        };
        TopicMetadata {
            name: Some(topic.name.clone()),
            id: self.uuid(topic.id),
            is_internal: topic.name.starts_with(OWN_PREFIX),
            partitions: (0..).zip(topic.partitions.iter().zip(leaders)).map(describe).collect(),
            ..Default::default()
        }
    }
}
