//! Points groups at other brokers. Each group's own leader then takes it there, and the steward says when it has arrived.

use std::collections::BTreeMap;

use cauce_proto::{
    Error, Result,
    internal::{BrokerRecord, FunctionRecord, Placement, TopicRecord},
};
use cauce_replication::{BrokerId, GroupId};

use super::{
    Edit,
    balance::{self, Shape},
    topics,
};
use crate::{catalog, placement};

/// As many as the best replicated topic is likely to have.
const COORDINATOR_REPLICAS_MAX: usize = 5;

/// Brings every placement into line with the brokers' records. Unless `even`, no replica changes its broker.
pub(super) fn replan(edit: &mut Edit, even: bool) {
    let catalog = edit.catalog.clone();
    let shape = |placements: &[Placement]| placements.iter().map(placement::brokers).collect::<Shape>();
    // A task follows its input, for as long as that exists.
    let (followers, orphans): (Vec<_>, Vec<_>) =
        catalog.functions.values().partition(|function| catalog.topics.contains_key(&function.inputs[0].topic));
    let topics = catalog.topics.values().map(|topic| shape(&topic.partitions));
    let mut shapes: Vec<_> = topics.chain(orphans.iter().map(|function| shape(&function.tasks))).collect();
    shapes.push(topics::resize(edit, &edit.cluster.coordinators, coordinator_replicas(edit)));
    if even {
        let open: Vec<_> =
            edit.cluster.brokers.iter().filter(|broker| placement::is_open(broker)).map(|broker| broker.id).collect();
        balance::rebalance(&mut shapes, &open);
    }
    let mut coordinators = edit.cluster.coordinators.clone();
    redirect(edit, &mut coordinators, &shapes.pop().expect("it was pushed last"));
    edit.cluster.coordinators = coordinators;

    let ids = catalog.topics.keys().copied().chain(orphans.iter().map(|function| function.inputs[0].topic));
    let shapes: Vec<_> = ids.zip(shapes).collect();
    for (topic, (_, shape)) in catalog.topics.values().zip(&shapes) {
        let mut topic = TopicRecord::clone(topic);
        if redirect(edit, &mut topic.partitions, shape) {
            edit.changes.extend([catalog::put_topic(&topic)]);
        }
    }
    let of_input = |function: &FunctionRecord| shapes.iter().find(|(id, _)| *id == function.inputs[0].topic);
    let followers = followers.into_iter().filter_map(|function| Some((function, of_input(function)?)));
    for (function, (_, shape)) in followers.chain(orphans.into_iter().zip(&shapes[catalog.topics.len()..])) {
        let mut function = FunctionRecord::clone(function);
        if redirect(edit, &mut function.tasks, shape) {
            edit.changes.extend([catalog::put_function(&function)]);
        }
    }
    redirect_metadata(edit, |_| true);
}

pub(super) fn coordinator_replicas(edit: &Edit) -> usize {
    topics::hosts(edit).len().min(COORDINATOR_REPLICAS_MAX)
}

/// Returns whether that is a change.
pub(super) fn redirect(edit: &Edit, placements: &mut [Placement], shape: &Shape) -> bool {
    let changed =
        placements.iter_mut().zip(shape).map(|(placement, ids)| placement::redirect(placement, records(edit, ids)));
    changed.filter(|&changed| changed).count() > 0
}

pub(super) fn records<'a>(edit: &'a Edit, ids: &'a [BrokerId]) -> impl Iterator<Item = &'a BrokerRecord> {
    let record = |id: &BrokerId| edit.cluster.brokers.iter().find(|broker| broker.id == *id);
    ids.iter().map(move |id| record(id).expect("a broker leaves only once it keeps nothing"))
}

pub(super) fn settle(edit: &mut Edit, arrived: &BTreeMap<GroupId, u32>) {
    let settle = |placements: &mut [Placement]| {
        let done = placements.iter_mut().filter(|placement| arrived.get(&placement.group) == Some(&placement.revision));
        done.map(|placement| (placement.moving, placement.leaving) = (false, Vec::new())).count() > 0
    };
    for mut topic in edit.catalog.topics.values().map(|topic| TopicRecord::clone(topic)) {
        edit.changes.extend(settle(&mut topic.partitions).then(|| catalog::put_topic(&topic)));
    }
    for mut function in edit.catalog.functions.values().map(|function| FunctionRecord::clone(function)) {
        edit.changes.extend(settle(&mut function.tasks).then(|| catalog::put_function(&function)));
    }
    settle(&mut edit.cluster.coordinators);
    settle(edit.cluster.metadata.as_mut_slice());
}

/// Takes the brokers that are being removed a step further. Each keeps its replica of the metadata until it keeps nothing
/// else, since that is how it learns to hand the rest over.
pub(super) fn dismiss(edit: &mut Edit) -> Result<()> {
    if !edit.cluster.brokers.iter().any(|broker| broker.removing) {
        return Ok(());
    }
    let mut catalog = catalog::Catalog::clone(&edit.catalog);
    catalog
        .apply(edit.changes.clone().into_iter().chain([catalog::put_cluster(&edit.cluster)]))
        .map_err(Error::internal)?;
    let keeps = |broker: &BrokerRecord, placement: &Placement| {
        placement::all(placement).any(|replica| replica.broker == broker.id)
    };
    let others = || catalog.roles().map(|role| role.placement()).filter(|other| other.group != catalog::METADATA_GROUP);
    let stays = |broker: &BrokerRecord| !broker.removing || others().any(|placement| keeps(broker, placement));
    redirect_metadata(edit, stays);
    let metadata = edit.cluster.metadata.clone().unwrap_or_default();
    edit.cluster.brokers.retain(|broker| stays(broker) || keeps(broker, &metadata));
    Ok(())
}

/// To every broker that has joined and `stays`.
fn redirect_metadata(edit: &mut Edit, stays: impl Fn(&BrokerRecord) -> bool) {
    let metadata = edit.cluster.metadata.get_or_insert_default();
    let has_left = |broker: &BrokerRecord| broker.removing && !placement::brokers(metadata).contains(&broker.id);
    let members =
        edit.cluster.brokers.iter().filter(|broker| broker.incarnation != 0 && !has_left(broker) && stays(broker));
    let mut members: Vec<_> = members.collect();
    members.sort_by_key(|broker| broker.draining);
    placement::redirect(metadata, members);
}
