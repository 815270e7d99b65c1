//! Creating, changing, resetting and deleting groups.

use std::sync::Arc;

use cauce_proto::{
    Error, Reason, Result, Subject,
    internal::{CommandResult, FunctionRecord, GroupRecord, Input, Inspection, KafkaEnrolment, Rewind, TopicRecord},
    v1::{AlterGroupRequest, CreateGroupRequest, Edge, GroupKind},
};

use super::{Edit, NAME_BYTES_MAX, check_name, functions, moves, topics, users};
use crate::{
    broker::Broker,
    catalog::{self, Group},
    retry::Retries,
};

const GROUPS_MAX: usize = 10_000;
const TOPICS_MAX: usize = 1024;
const FORMER_TOPICS_MAX: usize = 1024;

pub(super) async fn create(broker: &Broker, edit: &mut Edit<'_>, request: CreateGroupRequest) -> Result<CommandResult> {
    if edit.catalog.group(&request.name).is_ok() {
        let message =
            format!("a function or group named {} exists already: use it, or choose another name", request.name);
        return Err(Error::new(Reason::AlreadyExists, message));
    }
    provide(broker, edit, request).await
}

/// Sees to it that the group exists, and reads the topic.
pub(super) async fn provide(
    broker: &Broker,
    edit: &mut Edit<'_>,
    request: CreateGroupRequest,
) -> Result<CommandResult> {
    check_name("group", &request.name)?;
    let catalog = edit.catalog.clone();
    let topic = catalog.topic(&request.topic)?;
    let mut group = match catalog.group(&request.name) {
        Ok(group) => GroupRecord::clone(check_kind(group, request.kind())?),
        Err(_) => found(broker, edit, &request)?,
    };
    let is_reading = group.inputs.iter().any(|input| input.topic == topic.id);
    if group.dead_letter_topic == 0 {
        edit.check_room(edit.cluster.coordinators.len() - catalog.cluster.coordinators.len() + 1)?;
        group.dead_letter_topic = topics::create_for_dead_letters(edit, &group.name, topic);
    } else if is_reading {
        return Ok(changed(group));
    }
    if !is_reading {
        add_input(&mut group, input(broker, topic, request.from()).await?)?;
    }
    widen(edit, group)
}

/// The same for Kafka's clients. They make no dead letters, and choose for themselves where to begin.
pub(super) fn enrol(broker: &Broker, edit: &mut Edit, enrolment: KafkaEnrolment) -> Result<CommandResult> {
    let (catalog, KafkaEnrolment { group: name, topics }) = (edit.catalog.clone(), enrolment);
    check_kafka_name(&name)?;
    let mut group = match catalog.group(&name) {
        Ok(group) => GroupRecord::clone(check_kind(group, GroupKind::Consumers)?),
        Err(_) => found(broker, edit, &CreateGroupRequest { name, ..CreateGroupRequest::default() })?,
    };
    for topic in topics.iter().filter_map(|name| catalog.topic(name).ok()) {
        if group.inputs.iter().all(|input| input.topic != topic.id) {
            let (name, offsets_start) = (topic.name.clone(), vec![0; topic.partitions.len()]);
            add_input(
                &mut group,
                Input { topic: topic.id, name, offsets_start, begins_unset: true, ..Input::default() },
            )?;
        }
    }
    widen(edit, group)
}

/// Kafka has no rule, and its users' names have spaces, colons and more.
pub fn check_kafka_name(name: &str) -> Result<()> {
    if !(1..=NAME_BYTES_MAX).contains(&name.len()) || name.contains(char::is_control) {
        let message = format!("a group's name is 1 to {NAME_BYTES_MAX} bytes of text, without control characters");
        return Err(Error::invalid(message).about(Subject::Name));
    }
    Ok(())
}

fn add_input(group: &mut GroupRecord, input: Input) -> Result<()> {
    let name = &group.name;
    if input.topic == group.dead_letter_topic {
        return Err(Error::invalid(format_args!(
            "group {name} cannot read its own dead letters: use another group, or `cauce dlq replay`"
        )));
    } else if let (Some(_), [input]) = (group.retries, &group.inputs[..]) {
        return Err(Error::invalid(format_args!(
            "queue {name} reads the topic {}, and a queue has only one: name another queue",
            input.name
        )));
    } else if group.inputs.len() >= TOPICS_MAX || group.former_inputs.len() >= FORMER_TOPICS_MAX {
        return Err(Error::invalid(format_args!(
            "a group reads at most {TOPICS_MAX} topics, and outlives at most {FORMER_TOPICS_MAX}: use another group"
        )));
    }
    group.former_inputs.retain(|former| *former != input.name);
    group.inputs.push(input);
    Ok(())
}

fn widen(edit: &mut Edit, group: GroupRecord) -> Result<CommandResult> {
    let group = revise(edit, group);
    // Whoever reads its dead letters now reads its new topics too.
    users::pause_unentitled(edit).map(|_| changed(group))
}

pub(super) fn alter(edit: &mut Edit, request: AlterGroupRequest) -> Result<CommandResult> {
    let mut group = GroupRecord::clone(check_kind(edit.catalog.group(&request.name)?, GroupKind::Queue)?);
    group.retries = Some(Retries::of(group.retries).change(request.retries)?.into());
    Ok(changed(revise(edit, group)))
}

pub(super) fn delete(edit: &mut Edit, name: &str) -> Result<CommandResult> {
    let Group::Outside(group) = edit.catalog.group(name)?.clone() else {
        return Err(Error::invalid(format_args!("{name} is a function: delete it with `cauce function delete`")));
    };
    Ok(remove(edit, group.id))
}

pub(super) fn remove(edit: &mut Edit, id: u64) -> CommandResult {
    let Some(group) = edit.catalog.groups.get(&id).cloned() else { return CommandResult::default() };
    edit.changes.extend([catalog::delete_group(id)]);
    topics::remove(edit, group.dead_letter_topic)
}

pub(super) fn rewind(edit: &mut Edit, Rewind { group: id, to, clear_state }: Rewind) -> Result<CommandResult> {
    let apply = |inputs: &mut [Input], revision| {
        for origin in &to {
            let has_it = |input: &&mut Input| {
                input.topic == origin.topic && (origin.partition as usize) < input.offsets_start.len()
            };
            let input =
                inputs.iter_mut().find(has_it).ok_or(Error::new(Reason::NotFound, "the topic has been deleted"))?;
            input.offsets_start[origin.partition as usize] = origin.offset;
            let reset = input.resets.entry(origin.partition).or_default();
            (reset.moved, reset.cleared) = (revision, if clear_state { revision } else { reset.cleared });
        }
        Ok::<_, Error>(())
    };
    if let Some(function) = edit.catalog.functions.get(&id) {
        // A shadow would count again what the function reads again, but not see its state cleared.
        let mut function = FunctionRecord { shadow: None, ..FunctionRecord::clone(function) };
        apply(&mut function.inputs, function.revision + 1)?;
        return Ok(functions::changed(functions::revise(edit, function)));
    }
    let mut group = GroupRecord::clone(edit.catalog.outside_group(id)?);
    apply(&mut group.inputs, group.revision + 1)?;
    Ok(changed(revise(edit, group)))
}

/// Has each group that reads a topic begin at the start of its new partitions, or with `None` forget the topic.
pub(super) fn follow_topic(edit: &mut Edit, topic: u64, partitions: Option<usize>) {
    let catalog = edit.catalog.clone();
    for group in catalog.groups.values() {
        let (mut group, Some(at)) =
            (GroupRecord::clone(group), group.inputs.iter().position(|input| input.topic == topic))
        else {
            continue;
        };
        match partitions {
            Some(count) => group.inputs[at].offsets_start.resize(count, 0),
            // It has no dead letter that could show that topic's records.
            None if group.dead_letter_topic == 0 => drop(group.inputs.remove(at)),
            None => group.former_inputs.push(group.inputs.remove(at).name),
        }
        revise(edit, group);
    }
}

/// Where a new reader of a topic begins. What had expired before then is not something that it missed.
pub(super) async fn input(broker: &Broker, topic: &TopicRecord, from: Edge) -> Result<Input> {
    let edge = |partition: &Inspection| if from == Edge::Latest { partition.end } else { partition.start };
    let offsets_start = broker.inspect(&topic.partitions).await?.iter().map(edge).collect();
    Ok(Input { topic: topic.id, name: topic.name.clone(), offsets_start, ..Input::default() })
}

pub fn check_kind(group: &Group, wanted: GroupKind) -> Result<&Arc<GroupRecord>> {
    let (name, wants_queue) = (group.name(), wanted == GroupKind::Queue);
    let (kind, remedy) = match group {
        Group::Outside(group) if group.retries.is_some() == wants_queue => return Ok(group),
        Group::Outside(_) if wants_queue => ("a consumer group, and no queue", "join it, or choose another name"),
        Group::Outside(_) => ("a queue", "receive from it, as `cauce consume --queue` does, or choose another name"),
        Group::Function(_) => ("a function", "change it with `cauce function deploy`, or choose another name"),
    };
    Err(Error::invalid(format_args!("{name} is {kind}: {remedy}")))
}

/// Without its inputs and its dead-letter topic.
fn found(broker: &Broker, edit: &mut Edit, request: &CreateGroupRequest) -> Result<GroupRecord> {
    if edit.catalog.groups.len() >= GROUPS_MAX {
        return Err(Error::invalid(format_args!("a cluster has at most {GROUPS_MAX} groups: delete some")));
    }
    let retries = match GroupKind::try_from(request.kind) {
        Ok(GroupKind::Queue) => Some(Retries::of(None).change(request.retries)?.into()),
        Ok(GroupKind::Consumers | GroupKind::Unspecified)
            if request.retries.unwrap_or_default() == Default::default() =>
        {
            None
        }
        Ok(GroupKind::Consumers | GroupKind::Unspecified) => {
            return Err(Error::invalid("members do their own retrying: only a queue has attempts and a backoff"));
        }
        _ => return Err(Error::invalid("that kind of group cannot be created: a function is deployed")),
    };
    let coordinators = if edit.cluster.coordinators.is_empty() { broker.platform.tuning.coordinators } else { 0 };
    if coordinators > 0 {
        edit.check_room(coordinators)?;
        edit.cluster.coordinators = topics::found(edit, coordinators, moves::coordinator_replicas(edit));
    }
    let load = |number: &u32| edit.catalog.groups.values().filter(|group| group.coordinator == *number).count();
    let coordinator = (0..edit.cluster.coordinators.len() as u32).min_by_key(load).unwrap_or_default();
    Ok(GroupRecord { id: edit.new_id(), name: request.name.clone(), coordinator, retries, ..GroupRecord::default() })
}

fn revise(edit: &mut Edit, mut group: GroupRecord) -> GroupRecord {
    group.revision += 1;
    edit.changes.extend([catalog::put_group(&group)]);
    group
}

fn changed(group: GroupRecord) -> CommandResult {
    CommandResult { group: Some(group), ..CommandResult::default() }
}
