//! The figures of every topic and group at one moment, from whichever replicas answer.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cauce_proto::{
    Result,
    internal::{Inspection, Reading, Readings, ReadingsRequest, Standing, TopicRecord},
    v1::{DescribeGroupResponse, GroupActivity, GroupPartition, TopicActivity},
};
use cauce_replication::GroupId;
use futures_util::{StreamExt, future::join_all, stream};
use tokio::time::sleep;

use crate::{
    broker::Broker,
    catalog::{Catalog, Group, Role},
    ledger::{Keys, Reader},
    node::Progress,
    ops::{describe_group, describe_topic, progress_of},
    pools::blocking,
    store::View,
    task,
};

const COORDINATORS_TIME_MAX: Duration = Duration::from_secs(2);
const STANDINGS_AT_ONCE_MAX: usize = 128;

pub struct Census {
    pub time: i64,
    pub catalog: Arc<Catalog>,
    /// Both by id. A [`History`](super::History) fills in their rates.
    pub topics: BTreeMap<u64, TopicActivity>,
    pub groups: BTreeMap<u64, GroupActivity>,
}

/// Of each group's most advanced replica.
struct Latest(BTreeMap<GroupId, Reading>);

impl Census {
    pub async fn take(broker: &Broker, catalog: Arc<Catalog>, earlier: Option<&Self>) -> Self {
        // The partitions first, or records that expire meanwhile would pass for unread ones.
        let (latest, time) = (Latest::gather(broker, &catalog).await, broker.platform.clock.now());
        let mut outside = outside_standings(broker, &catalog).await;

        let of_topic = |(&id, topic): (&u64, &Arc<TopicRecord>)| {
            (id, latest.of_topic(topic, earlier.and_then(|earlier| earlier.topics.get(&id))))
        };
        let of_group = |group: &Group| {
            let standings = match group {
                Group::Function(function) => (0..)
                    .zip(&function.tasks)
                    .map(|(number, task)| Some(task::standing(function, number, latest.inspection(task.group)?)))
                    .collect(),
                Group::Outside(group) => outside.remove(&group.id),
            };
            let input_at = |place| latest.inspection(catalog.partition(place).ok()?.group);
            let mut inputs = group.inputs().iter().filter_map(|input| catalog.topics.get(&input.topic));
            let before = earlier.and_then(|earlier| earlier.groups.get(&group.id()));
            let activity = match standings.filter(|_| inputs.all(|topic| latest.covers(topic))) {
                Some(standings) => summarise(progress_of(&catalog, group, standings, input_at, time), before),
                None => GroupActivity { group: Some(describe_group(&catalog, group)), ..GroupActivity::default() },
            };
            (group.id(), activity)
        };
        let (topics, groups) =
            (catalog.topics.iter().map(of_topic).collect(), catalog.all_groups().map(of_group).collect());
        Self { time, catalog, topics, groups }
    }
}

impl Latest {
    async fn gather(broker: &Broker, catalog: &Catalog) -> Self {
        let up = catalog.cluster.brokers.iter().map(|peer| peer.id).filter(|&id| broker.reaches(id));
        let answers = join_all(up.map(|id| broker.poll(id, ReadingsRequest {}))).await;
        let mut readings = Vec::from_iter(answers.into_iter().flatten().flat_map(|answer| answer.replicas));
        readings.sort_by_key(|reading| reading.applied);
        Self(readings.into_iter().map(|reading| (reading.group, reading)).collect())
    }

    fn inspection(&self, group: GroupId) -> Option<Inspection> {
        self.0.get(&group)?.inspection.clone()
    }

    fn covers(&self, topic: &TopicRecord) -> bool {
        topic.partitions.iter().all(|partition| self.0.contains_key(&partition.group))
    }

    fn of_topic(&self, topic: &TopicRecord, earlier: Option<&TopicActivity>) -> TopicActivity {
        let mut sum =
            TopicActivity { topic: Some(describe_topic(topic)), is_complete: self.covers(topic), ..Default::default() };
        for reading in topic.partitions.iter().filter_map(|partition| self.0.get(&partition.group)) {
            let Some(Inspection { start, end, misplaced, .. }) = reading.inspection else { continue };
            sum.records += end.saturating_sub(start);
            sum.bytes += reading.bytes;
            sum.records_appended += end;
            sum.bytes_appended += reading.bytes_appended;
            sum.misplaced += misplaced;
        }
        // The replicas that answer now may be behind those that did then, and a counter that falls is taken to have started again.
        if let Some(earlier) = earlier {
            sum.records_appended = sum.records_appended.max(earlier.records_appended);
            sum.bytes_appended = sum.bytes_appended.max(earlier.bytes_appended);
            sum.misplaced = sum.misplaced.max(earlier.misplaced);
        }
        sum
    }
}

impl Broker {
    pub async fn readings_here(&self, _: ReadingsRequest) -> Result<Readings> {
        let (mut replicas, mut tasks) = (Vec::new(), Vec::new());
        for role in self.catalog().roles() {
            let group = role.placement().group;
            let Some(replica) = self.whole_replica(group) else { continue };
            let Ok(Progress { applied, bounds }) = replica.progress() else { continue };
            match (role, replica.store) {
                (Role::Partition(..), _) => replicas.push(Reading {
                    group,
                    applied,
                    inspection: Some(Inspection {
                        start: bounds.start,
                        end: bounds.end,
                        misplaced: bounds.misplaced,
                        ..Inspection::default()
                    }),
                    bytes: self.reader.bytes_from(group, bounds.local_start),
                    bytes_appended: bounds.bytes_appended,
                }),
                (Role::Task(..), Some(store)) => tasks.push((Reading { group, applied, ..Reading::default() }, store)),
                _ => {}
            }
        }
        blocking(move || {
            for (reading, store) in tasks {
                let inspected = task::inspect(&Reader::new(Keys(None), View::of(store))).ok();
                // Its error may be long, and only a person who asks about this task reads it.
                let bare = inspected.map(|inspection| Inspection { held: None, ..inspection });
                replicas.extend(bare.map(|inspection| Reading { inspection: Some(inspection), ..reading }));
            }
            Ok(Readings { replicas })
        })
        .await
    }
}

/// By group, for those whose coordinator answers in time.
async fn outside_standings(broker: &Broker, catalog: &Catalog) -> BTreeMap<u64, Vec<Standing>> {
    let ask = |group: Group| async move { Some((group.id(), broker.standings(&group).await.ok()?)) };
    let mut groups = Vec::from_iter(catalog.groups.values().cloned().map(Group::Outside));
    // So that those of a coordinator that is down do not keep the same others waiting each time.
    fastrand::shuffle(&mut groups);
    let answers = stream::iter(groups).map(ask).buffer_unordered(STANDINGS_AT_ONCE_MAX);
    answers.take_until(sleep(COORDINATORS_TIME_MAX)).filter_map(std::future::ready).collect().await
}

fn summarise(described: DescribeGroupResponse, earlier: Option<&GroupActivity>) -> GroupActivity {
    let sum = |part: fn(&GroupPartition) -> u64| described.partitions.iter().map(part).sum();
    GroupActivity {
        state: described.state,
        lag: described.lag,
        dead_letters: described.dead_letters,
        expired_unread: described.expired_unread.max(earlier.map_or(0, |earlier| earlier.expired_unread)),
        late: sum(|partition| partition.late),
        outputs_dropped: sum(|partition| partition.outputs_dropped),
        position: sum(|partition| partition.end.saturating_sub(partition.lag)),
        state_bytes: described.tasks.iter().map(|task| task.state_bytes).sum(),
        members: described.members.len() as u32,
        record_rate: 0.0,
        group: described.group,
    }
}
