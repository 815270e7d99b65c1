//! Creating, changing and deleting topics.

use std::collections::BTreeMap;

use cauce_proto::{
    Error, Reason, Result,
    internal::{BrokerRecord, CommandResult, FunctionRecord, Placement, TopicRecord},
    v1::{AlterTopicRequest, CreateTopicRequest, TopicSettings},
};
use cauce_replication::BrokerId;

use super::{Edit, balance, bounded, check_name, functions, moves};
use crate::{broker::Broker, catalog, placement};

const HOUR_MS: i64 = 60 * 60 * 1000;
const PARTITIONS_DEFAULT: u32 = 3;
const PARTITIONS_MAX: u32 = 4096;
const REPLICAS_DEFAULT: u32 = 3;
/// As in Kafka.
const SEGMENT_BYTES_MIN: u64 = 14;
const SEGMENT_BYTES_MAX: u64 = 1 << 40;

pub(super) fn create(
    edit: &mut Edit,
    CreateTopicRequest { name, settings }: CreateTopicRequest,
) -> Result<CommandResult> {
    check_name("topic", &name)?;
    if name.starts_with("__") {
        return Err(Error::invalid(
            "names that begin with two underscores are kept for Cauce's own topics: choose another",
        ));
    }
    if edit.catalog.topic(&name).is_ok() {
        return Err(Error::new(
            Reason::AlreadyExists,
            format_args!("topic {name} exists already: use it, or choose another name"),
        ));
    }
    let settings = settings.unwrap_or_default();
    let mut topic = TopicRecord {
        id: edit.new_id(),
        name,
        partitions: Vec::new(),
        retention_ms: if settings.compact() { -1 } else { 7 * 24 * HOUR_MS },
        retention_bytes: -1,
        segment_bytes: 1 << 30,
        compact: false,
        compaction_lag_ms: 10_000,
        tombstone_retention_ms: 24 * HOUR_MS,
        future_ms_max: HOUR_MS,
        drop_when_full: false,
    };
    configure(&mut topic, &settings)?;
    let partitions = bounded("the number of partitions", settings.partitions, PARTITIONS_DEFAULT, 1, PARTITIONS_MAX)?;
    let replicas = replica_count(edit, settings.replicas.unwrap_or(REPLICAS_DEFAULT.min(hosts(edit).len() as u32)))?;
    edit.check_room(partitions as usize)?;
    topic.partitions = found(edit, partitions as usize, replicas);
    edit.changes.extend([catalog::put_topic(&topic)]);
    Ok(CommandResult { topic: Some(topic), ..CommandResult::default() })
}

pub(super) async fn alter(broker: &Broker, edit: &mut Edit<'_>, request: AlterTopicRequest) -> Result<CommandResult> {
    let (catalog, settings) = (edit.catalog.clone(), request.settings.unwrap_or_default());
    let before = catalog.topic(&request.name)?;
    let mut topic = TopicRecord::clone(before);
    configure(&mut topic, &settings)?;
    let users: Vec<_> = users_of(&catalog, topic.id).collect();
    let reads = |function: &FunctionRecord| function.inputs[0].topic == before.id;

    let replicas =
        settings.replicas.map_or(Ok(topic.partitions[0].replicas.len()), |count| replica_count(edit, count))?;
    let shape = resize(edit, &topic.partitions, replicas);
    moves::redirect(edit, &mut topic.partitions, &shape);

    let (name, present) = (&before.name, before.partitions.len() as u32);
    let added = match settings.partitions.unwrap_or(present) {
        wanted if wanted < present => {
            return Err(Error::invalid(format_args!(
                "topic {name} has {present} partitions, and they never shrink: copy it to a new topic instead"
            )));
        }
        wanted => (bounded("the number of partitions", None, wanted, 1, PARTITIONS_MAX)? - present) as usize,
    };
    if added > 0 {
        for reader in users.iter().filter(|function| reads(function)) {
            check_stateless(broker, reader, name).await?;
        }
        if !request.move_keys {
            return Err(Error::invalid(format_args!(
                "with more partitions most keys of {name} will move to another one, and their new records lose their order \
                 with the old: add --move-keys to go ahead"
            )));
        }
        edit.check_room(added * (1 + users.iter().filter(|function| reads(function)).count()))?;
        topic.partitions.extend(found(edit, added, replica_count(edit, replicas as u32)?));
    }

    let mut revised = Vec::new();
    for mut function in users.into_iter().cloned() {
        if reads(&function) {
            moves::redirect(edit, &mut function.tasks, &shape);
            function.tasks.extend(functions::tasks_for(edit, &topic.partitions[present as usize..]));
            function.inputs[0].offsets_start.resize(function.tasks.len(), 0);
        }
        match added > 0 || topic.compact != before.compact {
            true => revised.push(functions::revise(edit, function)),
            false => edit.changes.extend([catalog::put_function(&function)]),
        }
    }
    edit.changes.extend([catalog::put_topic(&topic)]);
    Ok(CommandResult { topic: Some(topic), functions: revised, broker: None })
}

pub(super) fn delete(edit: &mut Edit, name: &str) -> Result<CommandResult> {
    let catalog = edit.catalog.clone();
    let id = catalog.topic(name)?.id;
    edit.changes.extend([catalog::delete_topic(id)]);
    let pause = |function: &FunctionRecord| {
        functions::revise(
            edit,
            FunctionRecord { paused: Some(format!("its topic {name} was deleted")), ..function.clone() },
        )
    };
    Ok(CommandResult { functions: users_of(&catalog, id).map(pause).collect(), ..CommandResult::default() })
}

/// Takes over the settings that are given, but for the numbers of partitions and replicas.
fn configure(topic: &mut TopicRecord, settings: &TopicSettings) -> Result<()> {
    // Each with its least value, and what -1 means if it may be that.
    for (what, value, given, least, unlimited) in [
        ("the retention in ms", &mut topic.retention_ms, settings.retention_ms, 1, "for ever"),
        ("the retention in bytes", &mut topic.retention_bytes, settings.retention_bytes, 1, "no limit"),
        ("the time that timestamps may be ahead", &mut topic.future_ms_max, settings.future_ms_max, 0, "any"),
        ("the compaction lag in ms", &mut topic.compaction_lag_ms, settings.compaction_lag_ms, 0, ""),
        ("the tombstone retention in ms", &mut topic.tombstone_retention_ms, settings.tombstone_retention_ms, 0, ""),
    ] {
        *value = given.unwrap_or(*value);
        if *value < least && (*value != -1 || unlimited.is_empty()) {
            let or = if unlimited.is_empty() { String::new() } else { format!(", or -1 for {unlimited}") };
            return Err(Error::invalid(format_args!("{what} cannot be {value}: give {least} or more{or}")));
        }
    }
    topic.segment_bytes =
        bounded("the segment size", settings.segment_bytes, topic.segment_bytes, SEGMENT_BYTES_MIN, SEGMENT_BYTES_MAX)?;
    topic.compact = settings.compact.unwrap_or(topic.compact);
    topic.drop_when_full = settings.drop_when_full.unwrap_or(topic.drop_when_full);
    Ok(())
}

fn users_of(catalog: &catalog::Catalog, topic: u64) -> impl Iterator<Item = &FunctionRecord> {
    let functions = catalog.functions.values().map(|function| &**function);
    functions.filter(move |function| functions::topics_of(function).any(|(id, _)| id == topic))
}

async fn check_stateless(broker: &Broker, function: &FunctionRecord, topic: &str) -> Result<()> {
    if broker.inspect(&function.tasks).await?.iter().flat_map(|task| &task.progress).any(|progress| progress.stateful) {
        return Err(Error::invalid(format_args!(
            "function {} keeps state for the keys of {topic}, and a key that moved would leave its state behind: \
             re-key into a new topic with more partitions, or delete the function first",
            function.name
        )));
    }
    Ok(())
}

/// The brokers that may be given new replicas, those that are draining last.
fn hosts<'a>(edit: &'a Edit) -> Vec<&'a BrokerRecord> {
    let mut hosts: Vec<_> =
        edit.cluster.brokers.iter().filter(|broker| broker.incarnation != 0 && !broker.removing).collect();
    hosts.sort_by_key(|broker| broker.draining);
    hosts
}

fn replica_count(edit: &Edit, wanted: u32) -> Result<usize> {
    let count = hosts(edit).len() as u32;
    Ok(bounded(&format!("with {count} brokers, the number of replicas"), None, wanted, 1, count)? as usize)
}

/// New partitions, led first by the broker that leads the fewest.
fn found(edit: &mut Edit, partitions: usize, replicas: usize) -> Vec<Placement> {
    let groups: Vec<_> = (0..partitions).map(|_| edit.new_id()).collect();
    let hosts = hosts(edit);
    let (open, draining) = hosts.split_at(hosts.partition_point(|broker| !broker.draining));
    let led = |&position: &usize| {
        let partitions = edit.catalog.topics.values().flat_map(|topic| &topic.partitions);
        partitions.filter(|placement| placement.replicas[0].broker == open[position].id).count()
    };
    let least_busy = (0..open.len()).min_by_key(led).expect("one broker is always open");
    let spread = balance::spread(partitions, replicas.min(open.len()), open.len(), least_busy);
    let brokers = |positions: Vec<usize>| positions.into_iter().map(|at| open[at]).chain(draining.iter().copied());
    groups
        .into_iter()
        .zip(spread)
        .map(|(group, positions)| placement::found(group, brokers(positions).take(replicas)))
        .collect()
}

/// Drops each partition's last replicas, or adds some on the brokers that have the fewest.
fn resize(edit: &Edit, partitions: &[Placement], replicas: usize) -> balance::Shape {
    let (mut loads, hosts) = (BTreeMap::<BrokerId, usize>::new(), hosts(edit));
    let mut shape: balance::Shape = partitions.iter().map(placement::brokers).collect();
    shape.iter().flatten().for_each(|&broker| *loads.entry(broker).or_default() += 1);
    for brokers in &mut shape {
        brokers.truncate(replicas);
        while brokers.len() < replicas {
            let free = hosts.iter().filter(|host| !brokers.contains(&host.id));
            let host =
                free.min_by_key(|host| (host.draining, loads.get(&host.id))).expect("the count has been checked").id;
            *loads.entry(host).or_default() += 1;
            brokers.push(host);
        }
    }
    shape
}
