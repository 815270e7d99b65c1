//! Creating and deleting topics.

use cauce_proto::{
    Error, Reason, Result,
    internal::{CommandResult, FunctionRecord, Placement, Replica, TopicRecord},
    v1::CreateTopicRequest,
};

use super::{Edit, bounded, check_name, functions, placement};
use crate::catalog;

const PARTITIONS_DEFAULT: u32 = 3;
const PARTITIONS_MAX: u32 = 4096;
const REPLICAS_DEFAULT: u32 = 3;
const RETENTION_MS_DEFAULT: i64 = 7 * 24 * 60 * 60 * 1000;
const SEGMENT_BYTES_DEFAULT: u64 = 1 << 30;
/// As in Kafka.
const SEGMENT_BYTES_MIN: u64 = 14;
const SEGMENT_BYTES_MAX: u64 = 1 << 40;

pub(super) fn create(edit: &mut Edit, request: CreateTopicRequest) -> Result<CommandResult> {
    let CreateTopicRequest { name, partitions, replicas, retention_ms, segment_bytes } = request;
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
    let brokers = edit.cluster.brokers.clone();
    let count = brokers.len() as u32;
    let partitions = bounded("the number of partitions", partitions, PARTITIONS_DEFAULT, 1, PARTITIONS_MAX)? as usize;
    let replicas = bounded(
        &format!("with {count} brokers, the number of replicas"),
        replicas,
        REPLICAS_DEFAULT.min(count),
        1,
        count,
    )?;
    let segment_bytes =
        bounded("the segment size", segment_bytes, SEGMENT_BYTES_DEFAULT, SEGMENT_BYTES_MIN, SEGMENT_BYTES_MAX)?;
    let retention_ms = match retention_ms.unwrap_or(RETENTION_MS_DEFAULT) {
        milliseconds @ (-1 | 1..) => milliseconds,
        other => {
            return Err(Error::invalid(format_args!(
                "the retention cannot be {other} ms: give a positive time, or -1 for ever"
            )));
        }
    };
    edit.check_room(partitions)?;

    let led = |&position: &usize| {
        let partitions = edit.catalog.topics.values().flat_map(|topic| &topic.partitions);
        partitions.filter(|placement| placement.replicas[0].broker == brokers[position].id).count()
    };
    let least_busy = (0..brokers.len()).min_by_key(led).expect("a cluster has a broker");
    let id = edit.new_id();
    let replica = |(id, position): (u64, usize)| Replica {
        id,
        broker: brokers[position].id,
        incarnation: brokers[position].incarnation,
    };
    let partitions = placement::spread(partitions, replicas as usize, brokers.len(), least_busy)
        .map(|positions| Placement { group: edit.new_id(), replicas: (1..).zip(positions).map(replica).collect() })
        .collect();
    let topic = TopicRecord { id, name, retention_ms, segment_bytes, partitions };
    edit.changes.extend([catalog::put_topic(&topic)]);
    Ok(CommandResult { topic: Some(topic), functions: Vec::new() })
}

pub(super) fn delete(edit: &mut Edit, name: &str) -> Result<CommandResult> {
    let catalog = edit.catalog.clone();
    let id = catalog.topic(name)?.id;
    edit.changes.extend([catalog::delete_topic(id)]);
    let uses = |function: &&FunctionRecord| functions::topics_of(function).any(|(topic, _)| topic == id);
    let users = catalog.functions.values().map(|function| &**function).filter(uses);
    let pause = |function: &FunctionRecord| {
        functions::revise(
            edit,
            FunctionRecord { paused: Some(format!("its topic {name} was deleted")), ..function.clone() },
        )
    };
    Ok(CommandResult { topic: None, functions: users.map(pause).collect() })
}
