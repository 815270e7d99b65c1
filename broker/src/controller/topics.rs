//! Creating, changing and deleting topics.

use std::collections::BTreeMap;

use cauce_proto::{
    Error, Reason, Result, Subject,
    internal::{BrokerRecord, CommandResult, FunctionRecord, Placement, TopicRecord},
    v1::{AlterTopicRequest, CreateTopicRequest, TopicSettings},
};
use cauce_replication::BrokerId;

use super::{Edit, NAME_BYTES_MAX, balance, bindings, bounded, check_name, functions, groups, moves, schemas};
use crate::{broker::Broker, catalog, placement};

const HOUR_MS: i64 = 60 * 60 * 1000;
pub const PARTITIONS_DEFAULT: u32 = 3;
pub const PARTITIONS_MAX: u32 = 4096;
pub const REPLICAS_DEFAULT: u32 = 3;
pub const RETENTION_MS_DEFAULT: i64 = 7 * 24 * HOUR_MS;
/// As in Kafka.
const SEGMENT_BYTES_MIN: u64 = 14;
const SEGMENT_BYTES_MAX: u64 = 1 << 40;
/// Begins the name of each topic that only brokers write.
pub const OWN_PREFIX: &str = "__";

pub(super) fn create(
    edit: &mut Edit,
    CreateTopicRequest { name, settings, dry_run }: CreateTopicRequest,
) -> Result<CommandResult> {
    edit.is_dry_run = dry_run;
    check_name("topic", &name)?;
    if name.starts_with(OWN_PREFIX) {
        return Err(Error::invalid(
            "names that begin with two underscores are kept for Cauce's own topics: choose another",
        )
        .about(Subject::Name));
    }
    if edit.catalog.topic(&name).is_ok() {
        return Err(Error::new(
            Reason::AlreadyExists,
            format_args!("topic {name} exists already: use it, or choose another name"),
        ));
    }
    let settings = settings.unwrap_or_default();
    let mut topic = with_defaults(if dry_run { 0 } else { edit.new_id() }, name, settings.compact());
    configure(&mut topic, &settings).map_err(|error| error.about(Subject::Setting))?;
    topic.has_schema = edit.catalog.value_subjects(&topic.name).any(|(_, subject)| schemas::has_version(subject));
    let partitions = partition_count(settings.partitions.unwrap_or(PARTITIONS_DEFAULT))?;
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
    edit.is_dry_run = request.dry_run;
    configure(&mut topic, &settings).map_err(|error| error.about(Subject::Setting))?;
    if catalog.owner_of(topic.id).is_some() && (topic.compact || settings.partitions.is_some_and(|count| count != 1)) {
        return Err(Error::invalid(
            "a dead-letter topic keeps every record, in one partition: change only its retention or replicas",
        ));
    }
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
            ))
            .about(Subject::Partitions));
        }
        wanted => (partition_count(wanted)? - present) as usize,
    };
    if added > 0 {
        for function in &users {
            check_keys_may_move(broker, function, before).await?;
        }
        if !request.move_keys {
            return Err(Error::invalid(format_args!(
                "with more partitions most keys of {name} will move to another one, and their new records lose their order \
                 with the old, and are not checked against their ids: add --move-keys to go ahead"
            )));
        }
        edit.check_room(added * (1 + users.iter().filter(|function| reads(function)).count()))?;
        topic.partitions.extend(found(edit, added, replica_count(edit, replicas as u32)?));
        groups::follow_topic(edit, topic.id, Some(topic.partitions.len()));
    }

    let mut revised = Vec::new();
    for mut function in users.into_iter().cloned() {
        if reads(&function) {
            moves::redirect(edit, &mut function.tasks, &shape);
            function.tasks.extend(functions::tasks_for(edit, &topic.partitions[present as usize..]));
            function.inputs[0].offsets_start.resize(function.tasks.len(), 0);
            // It may have state, though the function has none.
            function.shadow.take_if(|_| added > 0);
        }
        match added > 0 || topic.compact != before.compact {
            true => revised.push(functions::revise(edit, function)),
            false => edit.changes.extend([catalog::put_function(&function)]),
        }
    }
    edit.changes.extend([catalog::put_topic(&topic)]);
    Ok(CommandResult { topic: Some(topic), functions: revised, ..CommandResult::default() })
}

pub(super) fn delete(edit: &mut Edit, name: &str) -> Result<CommandResult> {
    let id = edit.catalog.topic(name)?.id;
    if let Some(owner) = edit.catalog.owner_of(id) {
        let (owner, remedy) = (owner.name(), "shorten its retention instead");
        return Err(Error::invalid(format_args!(
            "topic {name} gets the dead letters of {owner}, and goes only with it: {remedy}"
        )));
    }
    Ok(remove(edit, id))
}

/// Pauses the functions that use it, and has other groups forget it.
pub(super) fn remove(edit: &mut Edit, id: u64) -> CommandResult {
    let catalog = edit.catalog.clone();
    let Some(TopicRecord { name, .. }) = catalog.topics.get(&id).map(|topic| &**topic) else {
        return CommandResult::default();
    };
    edit.changes.extend([catalog::delete_topic(id)]);
    groups::follow_topic(edit, id, None);
    schemas::follow_deletion(edit, name);
    let pause = |function: &FunctionRecord| {
        functions::revise(
            edit,
            FunctionRecord { paused: Some(format!("its topic {name} was deleted")), ..function.clone() },
        )
    };
    CommandResult { functions: users_of(&catalog, id).map(pause).collect(), ..CommandResult::default() }
}

/// One partition that never expires, as well replicated as the group's input. Returns its id.
pub(super) fn create_for_dead_letters(edit: &mut Edit, group: &str, input: &TopicRecord) -> u64 {
    let (id, mut name) = (edit.new_id(), format!("{OWN_PREFIX}dlq.{group}"));
    if name.len() > NAME_BYTES_MAX {
        name = format!("{OWN_PREFIX}dlq-{id}.{group:.200}");
    }
    let partitions = found(edit, 1, input.partitions[0].replicas.len().min(hosts(edit).len()));
    edit.changes.extend([catalog::put_topic(&TopicRecord { partitions, ..with_defaults(id, name, true) })]);
    id
}

pub fn check_writable(topic: &TopicRecord) -> Result<&TopicRecord> {
    match topic.name.starts_with(OWN_PREFIX) {
        true => Err(Error::invalid(format_args!("only the brokers write to topic {}: choose another", topic.name))
            .about(Subject::Name)),
        false => Ok(topic),
    }
}

pub fn with_defaults(id: u64, name: String, never_expires: bool) -> TopicRecord {
    TopicRecord {
        id,
        name,
        partitions: Vec::new(),
        retention_ms: if never_expires { -1 } else { RETENTION_MS_DEFAULT },
        retention_bytes: -1,
        segment_bytes: 1 << 30,
        compact: false,
        compaction_lag_ms: 10_000,
        tombstone_retention_ms: 24 * HOUR_MS,
        future_ms_max: HOUR_MS,
        drop_when_full: false,
        id_window_ms: 24 * HOUR_MS,
        refuse_misplaced: false,
        archive: false,
        archive_retention_ms: -1,
        archive_interval_ms: HOUR_MS / 4,
        was_archived: false,
        has_schema: false,
    }
}

/// Takes over the settings that are given, but for the numbers of partitions and replicas.
fn configure(topic: &mut TopicRecord, settings: &TopicSettings) -> Result<()> {
    // Each with its least value, and what -1 means if it may be that.
    for (what, value, given, least, unlimited) in [
        ("the retention in ms", &mut topic.retention_ms, settings.retention_ms, 1, "for ever"),
        ("the retention in bytes", &mut topic.retention_bytes, settings.retention_bytes, 1, "no limit"),
        ("the time that timestamps may be ahead", &mut topic.future_ms_max, settings.future_ms_max, 0, "any"),
        ("the time that ids are remembered", &mut topic.id_window_ms, settings.id_window_ms, 1, ""),
        ("the compaction lag in ms", &mut topic.compaction_lag_ms, settings.compaction_lag_ms, 0, ""),
        ("the tombstone retention in ms", &mut topic.tombstone_retention_ms, settings.tombstone_retention_ms, 0, ""),
        (
            "the archive's retention in ms",
            &mut topic.archive_retention_ms,
            settings.archive_retention_ms,
            1,
            "for ever",
        ),
        ("the archive's interval in ms", &mut topic.archive_interval_ms, settings.archive_interval_ms, 1000, ""),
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
    topic.refuse_misplaced = settings.refuse_misplaced.unwrap_or(topic.refuse_misplaced);
    configure_archive(topic, settings.archive.unwrap_or(topic.archive))
}

fn configure_archive(topic: &mut TopicRecord, archive: bool) -> Result<()> {
    let is_ended = std::mem::replace(&mut topic.archive, archive) && !archive;
    topic.was_archived |= archive;
    // A value in the archive would outlive its tombstone.
    if topic.was_archived && topic.compact {
        return Err(Error::invalid("a topic that is or has been archived cannot be compacted: choose one of the two"));
    }
    // A partition has no holes, so the archived records go as soon as a later one does.
    let forever = |ms: i64| if ms < 0 { i64::MAX } else { ms };
    let is_sized = topic.retention_bytes >= 0 || topic.drop_when_full;
    if is_ended && (is_sized || forever(topic.archive_retention_ms) > forever(topic.retention_ms)) {
        return Err(Error::invalid(
            "without the archive, its records expire by the topic's own limits: to agree, shorten --archive-retention to its \
             --retention, and lift any limit on its size",
        ));
    }
    Ok(())
}

fn users_of(catalog: &catalog::Catalog, topic: u64) -> impl Iterator<Item = &FunctionRecord> {
    let functions = catalog.functions.values().map(|function| &**function);
    functions.filter(move |function| bindings::topics_of(function).any(|(id, _)| id == topic))
}

async fn check_keys_may_move(broker: &Broker, function: &FunctionRecord, topic: &TopicRecord) -> Result<()> {
    let refuse = |why: &str| Err(Error::invalid(format_args!("function {} {why}", function.name)));
    let name = &topic.name;
    if function.tables.iter().any(|table| table.topic == topic.id) {
        return refuse(&format!(
            "has {name} as a table, and a key that moved would leave its old row behind: \
             copy the table to a new topic with more partitions"
        ));
    } else if function.inputs.iter().all(|input| input.topic != topic.id) {
        return Ok(());
    } else if function.inputs.len() > 1 {
        return refuse(&format!(
            "needs {name} to have as many partitions as its other inputs: delete the function first"
        ));
    }
    let tasks = broker.inspect(&function.tasks).await?;
    if tasks.iter().flat_map(|task| &task.progress).any(|task| task.had_state || !task.state_versions.is_empty()) {
        return refuse(&format!(
            "keeps state for the keys of {name}, and a key that moved would leave its state behind: \
             re-key into a new topic with more partitions, or delete the function first"
        ));
    }
    Ok(())
}

/// The brokers that may be given new replicas, those that are draining last.
pub(super) fn hosts<'a>(edit: &'a Edit) -> Vec<&'a BrokerRecord> {
    let mut hosts: Vec<_> =
        edit.cluster.brokers.iter().filter(|broker| broker.incarnation != 0 && !broker.removing).collect();
    hosts.sort_by_key(|broker| broker.draining);
    hosts
}

fn partition_count(wanted: u32) -> Result<u32> {
    bounded("the number of partitions", None, wanted, 1, PARTITIONS_MAX)
        .map_err(|error| error.about(Subject::Partitions))
}

fn replica_count(edit: &Edit, wanted: u32) -> Result<usize> {
    let count = hosts(edit).len() as u32;
    let checked = bounded(&format!("with {count} brokers, the number of replicas"), None, wanted, 1, count);
    checked.map(|count| count as usize).map_err(|error| error.about(Subject::Replicas))
}

/// New partitions, led first by the broker that leads the fewest.
pub(super) fn found(edit: &mut Edit, partitions: usize, replicas: usize) -> Vec<Placement> {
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

/// Drops each partition's last replicas, or adds some on the brokers that have the fewest. None is left on a broker that is
/// being removed.
pub(super) fn resize(edit: &Edit, partitions: &[Placement], replicas: usize) -> balance::Shape {
    let (mut loads, hosts) = (BTreeMap::<BrokerId, usize>::new(), hosts(edit));
    let mut shape: balance::Shape = partitions.iter().map(placement::brokers).collect();
    shape.iter().flatten().for_each(|&broker| *loads.entry(broker).or_default() += 1);
    for brokers in &mut shape {
        brokers.retain(|&broker| hosts.iter().any(|host| host.id == broker));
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
