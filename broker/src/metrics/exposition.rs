//! The metrics of the cluster as a whole. Every broker gives them all, so that they outlast any that fails.

use cauce_proto::{
    Error, Result,
    v1::{BrokerStatus, Certificate, ClusterStatus, GroupActivity, GroupState, HolderKind, TopicActivity},
};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use super::{VALID, register};
use crate::activity::Census;

/// A name after `cauce_`, what it means, and its value for one item. One that ends in `_total` is a counter.
type Metric<T> = (&'static str, &'static str, fn(&T) -> u64);

const CLUSTER: &[Metric<ClusterStatus>] = &[
    ("raft_groups", "Partitions, tasks, coordinators and the metadata.", |it| it.raft_groups.into()),
    ("raft_groups_unavailable", "Raft groups that cannot commit.", |it| it.unavailable.into()),
    ("raft_groups_degraded", "Raft groups that commit, with a replica missing, behind or damaged.", |it| {
        it.degraded.into()
    }),
    ("raft_groups_moving", "Raft groups that are moving to other brokers.", |it| it.moving.into()),
    ("failures_tolerated", "How many more brokers may fail without stopping anything.", |it| {
        it.failures_tolerated.into()
    }),
    ("archives_stalled", "Partitions that cannot be archived.", |it| it.archives_stalled.into()),
    ("evidence_stalled", "1 while evidence cannot be drained to its bucket.", |it| it.evidence_stalled.into()),
];

const BROKER_UP: &[Metric<BrokerStatus>] = &[("broker_up", "1 if the broker answers.", |it| answers(it).into())];

const BROKERS: &[Metric<BrokerStatus>] = &[
    ("broker_disk_size_bytes", "The size of the broker's disk.", |it| it.disk_bytes),
    ("broker_disk_free_bytes", "What is free of it.", |it| it.disk_bytes_free),
    ("broker_disk_reserve_bytes", "Producers are refused while less than this is free.", |it| it.disk_bytes_reserved),
    ("broker_replicas", "Raft groups with a replica on the broker.", |it| it.replicas.into()),
    ("broker_leaders", "Raft groups that the broker leads.", |it| it.leaders.into()),
    ("broker_elections_total", "Times that the broker has become a leader.", |it| it.elections),
    ("broker_repairs_total", "Damaged entries and replicas that it has repaired.", |it| it.repairs),
    ("broker_anonymous_refusals_total", "Callers refused without a known credential.", |it| it.anonymous_refusals),
];

const TOPICS: &[Metric<TopicActivity>] = &[
    ("topic_partitions", "The topic's partitions.", |it| it.topic.as_ref().map_or(0, |it| it.partitions.into())),
    ("topic_records", "Offsets between its partitions' starts and ends.", |it| it.records),
    ("topic_size_bytes", "What one replica of it has on disk.", |it| it.bytes),
    ("topic_appended_records_total", "Records that it has taken.", |it| it.records_appended),
    ("topic_appended_bytes_total", "What it has taken, as stored in one replica.", |it| it.bytes_appended),
    ("topic_misplaced_records_total", "Records sent to another partition than their key's.", |it| it.misplaced),
];

const GROUP_UP: &[Metric<GroupActivity>] =
    &[("group_up", "1 if the group's progress is known.", |it| (it.state() != GroupState::Unspecified).into())];

const GROUPS: &[Metric<GroupActivity>] = &[
    ("group_lag_records", "Records that the group is not done with.", |it| it.lag),
    ("group_position_records", "The sum of its partitions' ends, less its lag. A reset moves it.", |it| it.position),
    ("group_dead_letters", "Its unresolved dead letters.", |it| it.dead_letters),
    ("group_expired_unread_records_total", "Records that expired before it was done with them.", |it| {
        it.expired_unread
    }),
    ("group_members", "The members of a consumer group.", |it| it.members.into()),
];

const FUNCTIONS: &[Metric<GroupActivity>] = &[
    ("function_paused", "1 while the function is paused.", |it| (it.state() == GroupState::Paused).into()),
    ("function_state_bytes", "The size of its state and tables.", |it| it.state_bytes),
    ("function_late_records_total", "Records that came after its watermark had passed them.", |it| it.late),
    ("function_dropped_outputs_total", "Outputs whose topic was deleted.", |it| it.outputs_dropped),
];

const CERTIFICATES: &[Metric<Certificate>] = &[(
    "certificate_expiry_timestamp_seconds",
    "When the first certificate of this kind expires that has no successor.",
    |it| it.expires_at.max(0) as u64 / 1000,
)];

/// What is not known is left out, rather than given as 0.
#[derive(Default)]
pub struct Exposition(Registry);

impl Exposition {
    pub fn of_cluster(self, status: &ClusterStatus) -> Self {
        let id = |status: &BrokerStatus| [status.broker.as_ref().map_or(0, |broker| broker.id).to_string()];
        let brokers = status.brokers.iter().map(|broker| (id(broker), broker));
        self.add(CLUSTER, [], [([], status)]);
        self.add(BROKER_UP, ["broker"], brokers.clone());
        self.add(BROKERS, ["broker"], brokers.filter(|(_, broker)| answers(broker)));
        self
    }

    pub fn of_census(self, census: Option<&Census>) -> Self {
        let Some(Census { catalog, topics, groups, .. }) = census else { return self };
        let topics = topics.iter().filter(|(_, topic)| topic.is_complete);
        self.add(TOPICS, ["topic"], topics.map(|(id, topic)| ([catalog.topics[id].name.clone()], topic)));
        let groups = catalog.all_groups().map(|group| ([group.name().to_owned()], &groups[&group.id()]));
        let mut groups = Vec::from_iter(groups);
        self.add(GROUP_UP, ["group"], groups.clone());
        groups.retain(|(_, group)| group.state() != GroupState::Unspecified);
        self.add(GROUPS, ["group"], groups.clone());
        self.add(FUNCTIONS, ["function"], groups.into_iter().filter(|([name], _)| catalog.function(name).is_ok()));
        self
    }

    /// They come with the soonest to expire first.
    pub fn of_certificates(self, certificates: &[Certificate]) -> Self {
        let kinds = [(HolderKind::Authority, "authority"), (HolderKind::Broker, "broker"), (HolderKind::User, "user")];
        let first =
            |(kind, word): (_, &str)| Some(([word.to_owned()], certificates.iter().find(|it| it.kind() == kind)?));
        self.add(CERTIFICATES, ["kind"], kinds.into_iter().filter_map(first));
        self
    }

    /// Blocks, since the process's own metrics are read from files.
    pub fn after(self, own: &Registry) -> Result<String> {
        TextEncoder::new().encode_to_string(&[own.gather(), self.0.gather()].concat()).map_err(Error::internal)
    }

    fn add<'a, T: 'a, const N: usize>(
        &self,
        metrics: &[Metric<T>],
        labels: [&str; N],
        items: impl IntoIterator<Item = ([String; N], &'a T)>,
    ) {
        let items = Vec::from_iter(items);
        for (name, help, value) in metrics {
            let (options, values) =
                (Opts::new(*name, *help).namespace("cauce"), items.iter().map(|(id, it)| (id, value(it) as f64)));
            if name.ends_with("_total") {
                let counters = register(&self.0, CounterVec::new(options, &labels).expect(VALID));
                values.for_each(|(id, value)| counters.with_label_values(id).inc_by(value));
            } else {
                let gauges = register(&self.0, GaugeVec::new(options, &labels).expect(VALID));
                values.for_each(|(id, value)| gauges.with_label_values(id).set(value));
            }
        }
    }
}

fn answers(status: &BrokerStatus) -> bool {
    status.broker.as_ref().is_some_and(|broker| broker.reachable)
}
