//! Who leads each partition, for clients that talk only to leaders.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cauce_proto::{
    Error, Result,
    internal::{Actor, Leader, Leaders, LeadersRequest, TopicRecord},
    v1::{DescribeTopicRequest, ResourceKind},
};
use cauce_replication::{BrokerId, GroupId};
use futures_util::future::join_all;
use tokio::time::timeout;

use crate::{broker::Broker, placement, security::Rights};

/// After this the local catalog will do, since the data path must go on while the metadata has no leader.
const CONFIRM_TIME_MAX: Duration = Duration::from_millis(500);

/// The answer has one result for each.
pub struct FindRoutes {
    /// `None` for all that the caller may see.
    pub topics: Option<Vec<String>>,
}

pub struct Route {
    pub topic: Arc<TopicRecord>,
    /// By partition, where one is known.
    pub leaders: Vec<Option<Leader>>,
}

impl Broker {
    pub async fn find_routes(&self, actor: &Actor, request: FindRoutes) -> Result<Vec<Result<Route>>> {
        let is_current = matches!(timeout(CONFIRM_TIME_MAX, self.catalog_confirmed()).await, Ok(Ok(_)));
        let catalog = self.catalog();
        let rights = Rights::of(&catalog, actor, self.platform.clock.now())?;
        let is_seen = |topic: &&Arc<TopicRecord>| rights.sees(ResourceKind::Topic, &topic.name);
        let mut topics = Vec::new();
        if request.topics.is_none() {
            topics.extend(catalog.topics.values().filter(is_seen).cloned().map(Ok));
        }
        for name in request.topics.into_iter().flatten() {
            topics.push(match catalog.topic(&name).ok().filter(is_seen) {
                Some(topic) => Ok(topic.clone()),
                None if is_current => {
                    let request = DescribeTopicRequest { name, routes_only: true };
                    self.permit(actor, &request).await.and_then(|()| catalog.topic(&request.name).cloned())
                }
                None => Err(Error::unavailable("the cluster's metadata has no leader")),
            });
        }

        let leaders = self.leaders(topics.iter().flatten().cloned().collect()).await;
        let route = |topic: Arc<TopicRecord>| Route {
            leaders: topic.partitions.iter().map(|placement| leaders.get(&placement.group).copied()).collect(),
            topic,
        };
        Ok(topics.into_iter().map(|topic| topic.map(route)).collect())
    }

    pub async fn leaders_here(&self, LeadersRequest { groups }: LeadersRequest) -> Result<Leaders> {
        Ok(Leaders {
            groups: groups.into_iter().filter_map(|group| Some((group, self.known_leader(group)?))).collect(),
        })
    }

    pub fn reaches(&self, broker: BrokerId) -> bool {
        broker == self.id || self.platform.network.is_open(broker)
    }

    /// Peers are asked about those that no replica here knows.
    async fn leaders(&self, topics: Vec<Arc<TopicRecord>>) -> BTreeMap<GroupId, Leader> {
        let (mut known, mut requests) = (Vec::new(), BTreeMap::<_, LeadersRequest>::new());
        for placement in topics.iter().flat_map(|topic| &topic.partitions) {
            match self.known_leader(placement.group) {
                Some(leader) => known.push((placement.group, leader)),
                None => placement::all(placement)
                    .filter(|replica| self.reaches(replica.broker))
                    .for_each(|replica| requests.entry(replica.broker).or_default().groups.push(placement.group)),
            }
        }
        let answers = join_all(requests.into_iter().map(|(id, request)| self.poll(id, request))).await;
        known.extend(answers.into_iter().flatten().flat_map(|answer| answer.groups));
        known.sort_by_key(|(_, leader)| leader.epoch);
        known.into_iter().collect()
    }

    fn known_leader(&self, group: GroupId) -> Option<Leader> {
        let leadership = self.directory().leadership(group)?;
        Some(Leader { broker: leadership.leader?, epoch: leadership.epoch })
    }
}
