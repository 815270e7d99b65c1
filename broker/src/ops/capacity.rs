//! Setting a plan against the cluster as it is.

use cauce_proto::{
    Result,
    internal::Actor,
    v1::{
        BrokerState, BrokerStatus, CapacityOutlook, CapacityPlan, GetClusterStatusRequest, PlanCapacityRequest,
        TopicActivity,
    },
};

use crate::{
    broker::Broker,
    capacity::{Growth, days_left, disk_share, plan_capacity},
    controller::{REPLICAS_DEFAULT, groups_max},
    placement,
    security::{ANY, Need, Rights},
};

impl Broker {
    pub async fn plan_capacity(&self, actor: &Actor, request: PlanCapacityRequest) -> Result<CapacityPlan> {
        let catalog = self.catalog();
        let brokers = catalog.cluster.brokers.iter().filter(|broker| placement::is_open(broker)).count() as u32;
        let plan = plan_capacity(&request, brokers)?;
        if Rights::of(&catalog, actor, self.platform.clock.now())?.check(&Need::Cluster(ANY)).is_err() {
            return Ok(plan);
        }

        let (status, census) = (self.get_cluster_status(GetClusterStatusRequest {}).await?, self.census().await);
        let is_active = |broker: &cauce_proto::v1::Broker| broker.reachable && broker.state() == BrokerState::Active;
        let active =
            Vec::from_iter(status.brokers.iter().filter(|status| status.broker.as_ref().is_some_and(is_active)));
        let own_spare = |own: &&BrokerStatus| {
            let sharers = active.iter().filter(|other| disk_of(other) == disk_of(own)).count();
            own.disk_bytes_free.saturating_sub(own.disk_bytes_reserved) / sharers as u64
        };
        let least = active.iter().map(own_spare).min().unwrap_or(0);
        let spare_bytes = least.saturating_mul(brokers.into());

        let history = self.monitor.history.lock();
        let mut growths =
            Vec::from_iter(census.topics.iter().map(|(&id, it)| growth(it, history.sustained_byte_rate(id))));
        let (growth_bytes, left) =
            (growths.iter().map(|it| it.bytes_max).sum::<f64>(), days_left(spare_bytes, &growths));
        let (topics, replicas) = (request.topics.unwrap_or(1), request.replicas.unwrap_or(REPLICAS_DEFAULT));
        let byte_rate = request.byte_rate as f64 * f64::from(topics) * f64::from(replicas) * (1.0 + plan.overhead);
        growths.push(Growth { byte_rate, bytes_max: plan.disk_bytes as f64 });
        let days_left_with_plan = days_left(spare_bytes, &growths);

        let mut obstacles =
            Vec::from_iter(days_left_with_plan.map(|days| format!("the disks would be full in {days:.1} days")));
        if request.byte_rate > 0 {
            let (wanted, room) = (
                topics as usize * plan.partitions as usize,
                groups_max(self).saturating_sub(catalog.roles().count() - 1),
            );
            obstacles.extend(
                (replicas > brokers)
                    .then(|| format!("{replicas} replicas need as many brokers, and there are {brokers}")),
            );
            obstacles
                .extend((wanted > room).then(|| format!("it needs {wanted} partitions, and there is room for {room}")));
        }
        let outlook = CapacityOutlook {
            brokers,
            spare_bytes,
            growth_bytes: growth_bytes.is_finite().then_some(growth_bytes as u64),
            measured_ms: history.span_ms(),
            days_left: left,
            days_left_with_plan,
            obstacles,
        };
        Ok(CapacityPlan { outlook: Some(outlook), ..plan })
    }
}

/// Brokers on one host whose disks are of one size are taken to share it, as those of a development cluster do.
fn disk_of(status: &BrokerStatus) -> (Option<&str>, u64) {
    (status.broker.as_ref().and_then(|broker| Some(broker.address.rsplit_once(':')?.0)), status.disk_bytes)
}

/// Nothing is known of how many keys a compacted topic will have, so it is taken to keep all that its retention allows.
fn growth(activity: &TopicActivity, byte_rate: f64) -> Growth {
    let topic = activity.topic.clone().unwrap_or_default();
    let limit = |given: i64, unit: f64| if given < 0 { f64::INFINITY } else { given as f64 * unit };
    let kept = limit(topic.retention_ms, byte_rate / 1000.0).min(limit(topic.retention_bytes, 1.0));
    let (more, factor) = ((kept - activity.bytes as f64).max(0.0), f64::from(topic.replicas) * disk_share());
    Growth { byte_rate: byte_rate * factor, bytes_max: if byte_rate > 0.0 { more * factor } else { 0.0 } }
}
