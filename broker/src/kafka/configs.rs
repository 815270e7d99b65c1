//! A topic's settings under Kafka's names. A config that would not be honoured is refused.

use std::{collections::BTreeMap, fmt::Display};

use cauce_kafka::{Code, Config, ConfigEdit};
use cauce_proto::v1::{Topic, TopicSettings};
use cauce_record::limits::BATCH_BYTES_MAX;

use super::fault::{Fault, Outcome};
use crate::controller::{PARTITIONS_DEFAULT, with_defaults};

const POLICY: &str = "cleanup.policy";
const RETENTION_MS: &str = "retention.ms";
const RETENTION_BYTES: &str = "retention.bytes";
const SEGMENT_BYTES: &str = "segment.bytes";
const TOMBSTONE_MS: &str = "delete.retention.ms";
const COMPACTION_LAG_MS: &str = "min.compaction.lag.ms";
const FUTURE_MS: &str = "message.timestamp.after.max.ms";
const IN_SYNC: &str = "min.insync.replicas";

/// New values by name, with `None` for the default.
pub type Changes = BTreeMap<String, Option<String>>;

pub fn of_topic(topic: &Topic) -> Vec<Config> {
    let defaults = adjustable(&default_topic(is_compacted_only(topic)));
    let show = |((name, kind, value), (.., default)): (Entry, Entry)| {
        let is_default = if name == POLICY { !topic.compact } else { value == default };
        let source = if is_default { Config::SOURCE_DEFAULT } else { Config::SOURCE_TOPIC };
        Config { source, is_read_only: false, ..read_only((name, kind, value)) }
    };
    adjustable(topic).into_iter().zip(defaults).map(show).chain(fixed(topic).map(read_only)).collect()
}

/// `replicas` is how many a topic gets by default.
pub fn of_broker(replicas: u32) -> Vec<Config> {
    let topic = default_topic(false);
    let entries = [
        ("auto.create.topics.enable", Config::BOOLEAN, false.to_string()),
        ("default.replication.factor", Config::INT, replicas.to_string()),
        ("delete.topic.enable", Config::BOOLEAN, true.to_string()),
        ("log.retention.ms", Config::LONG, topic.retention_ms.to_string()),
        ("log.segment.bytes", Config::INT, topic.segment_bytes.to_string()),
        ("message.max.bytes", Config::INT, BATCH_BYTES_MAX.to_string()),
        ("num.partitions", Config::INT, PARTITIONS_DEFAULT.to_string()),
    ];
    entries.map(read_only).into()
}

/// With `resets`, what is not edited goes back to its default.
pub fn changes(topic: &Topic, edits: Vec<ConfigEdit>, resets: bool) -> Outcome<Changes> {
    let mut changes = Changes::new();
    for ConfigEdit { name, operation, value } in edits {
        let value = match (operation, value) {
            (ConfigEdit::DELETE, _) => None,
            (ConfigEdit::SET, Some(value)) => Some(value),
            (ConfigEdit::APPEND, Some(value)) if name == POLICY => Some(format!("{},{value}", policy(topic))),
            (ConfigEdit::SUBTRACT, Some(value)) if name == POLICY => {
                let kept = words(policy(topic)).filter(|word| words(&value).all(|gone| gone != *word));
                Some(Vec::from_iter(kept).join(","))
            }
            (ConfigEdit::APPEND | ConfigEdit::SUBTRACT, Some(_)) => return Err(refusal(&name, "is no list")),
            _ => return Err(Fault::new(Code::INVALID_REQUEST, "an edit has no value, or an unknown operation")),
        };
        if changes.insert(name, value).is_some() {
            return Err(Fault::new(Code::INVALID_REQUEST, "the request names a config twice"));
        }
    }
    if resets {
        adjustable(topic).into_iter().for_each(|(name, ..)| _ = changes.entry(name.to_owned()).or_default());
    }
    Ok(changes)
}

/// Of a topic that `is_new`, only the numbers of partitions and replicas are known.
pub fn settings(topic: &Topic, mut changes: Changes, is_new: bool) -> Outcome<TopicSettings> {
    let wanted = changes.remove(POLICY).map(|value| parse_policy(value.as_deref().unwrap_or("delete"))).transpose()?;
    let (compacts, deletes) = wanted.unwrap_or((topic.compact, !is_compacted_only(topic)));
    let default = default_topic(!deletes);
    let mut number = |name, default: i64| match changes.remove(name) {
        Some(Some(text)) => text.trim().parse().map(Some).map_err(|_| refusal(name, "takes a whole number")),
        absent => Ok(absent.map(|_| default)),
    };
    // Kafka's 0 keeps as little as it can.
    let least = |given: i64| if given == 0 { 1 } else { given };
    let mut settings = TopicSettings {
        compact: wanted.map(|_| compacts),
        retention_ms: number(RETENTION_MS, default.retention_ms)?.map(least),
        retention_bytes: number(RETENTION_BYTES, -1)?.map(|bytes| for_topic(least(bytes), topic.partitions)),
        segment_bytes: number(SEGMENT_BYTES, default.segment_bytes as i64)?.map(|bytes| bytes.try_into().unwrap_or(0)),
        tombstone_retention_ms: number(TOMBSTONE_MS, default.tombstone_retention_ms)?,
        compaction_lag_ms: number(COMPACTION_LAG_MS, default.compaction_lag_ms)?,
        future_ms_max: number(FUTURE_MS, default.future_ms_max)?.map(|ms| if ms == i64::MAX { -1 } else { ms }),
        ..TopicSettings::default()
    };
    let retention = [settings.retention_ms, settings.retention_bytes];
    if !deletes && retention.iter().flatten().any(|&limit| limit != -1) {
        return Err(refusal(
            POLICY,
            "is compact, which keeps records for ever: make it compact,delete along with the retention",
        ));
    } else if !deletes {
        (settings.retention_ms, settings.retention_bytes) = (Some(-1), Some(-1));
    } else if is_new {
        settings.retention_ms.get_or_insert(default.retention_ms);
    } else if is_compacted_only(topic) && retention == [None, None] {
        return Err(refusal(
            POLICY,
            "would begin to delete records: give retention.ms or retention.bytes along with it",
        ));
    }
    changes.into_iter().try_for_each(|(name, value)| check_fixed(topic, &name, value.as_deref())).map(|()| settings)
}

/// Kafka limits each partition's bytes, and Cauce the whole topic's.
pub fn for_topic(bytes: i64, partitions: u32) -> i64 {
    if bytes < 0 { bytes } else { bytes.saturating_mul(partitions.max(1).into()) }
}

pub fn for_partition(topic: &Topic) -> i64 {
    if topic.retention_bytes < 0 { -1 } else { (topic.retention_bytes / i64::from(topic.partitions)).max(1) }
}

/// A name, a type and a value.
type Entry = (&'static str, i8, String);

fn adjustable(topic: &Topic) -> [Entry; 7] {
    [
        (POLICY, Config::LIST, policy(topic).to_owned()),
        (RETENTION_MS, Config::LONG, topic.retention_ms.to_string()),
        (RETENTION_BYTES, Config::LONG, for_partition(topic).to_string()),
        (SEGMENT_BYTES, Config::LONG, topic.segment_bytes.to_string()),
        (TOMBSTONE_MS, Config::LONG, topic.tombstone_retention_ms.to_string()),
        (COMPACTION_LAG_MS, Config::LONG, topic.compaction_lag_ms.to_string()),
        (FUTURE_MS, Config::LONG, if topic.future_ms_max < 0 { i64::MAX } else { topic.future_ms_max }.to_string()),
    ]
}

fn fixed(topic: &Topic) -> [Entry; 5] {
    [
        (IN_SYNC, Config::INT, majority(topic).to_string()),
        ("compression.type", Config::STRING, "producer".to_owned()),
        ("max.message.bytes", Config::INT, BATCH_BYTES_MAX.to_string()),
        ("message.timestamp.type", Config::STRING, "CreateTime".to_owned()),
        ("unclean.leader.election.enable", Config::BOOLEAN, false.to_string()),
    ]
}

/// It may be given the value that it has.
fn check_fixed(topic: &Topic, name: &str, value: Option<&str>) -> Outcome<()> {
    let (.., own) = fixed(topic)
        .into_iter()
        .find(|entry| entry.0 == name)
        .ok_or(refusal(name, "is not a config that Cauce has"))?;
    let is_met =
        |value: &str| name == IN_SYNC && value.parse().is_ok_and(|least| (1..=majority(topic)).contains(&least));
    match value.map(str::trim) {
        Some(value) if value != own && !is_met(value) => {
            Err(refusal(name, format_args!("is always {own} for this topic")))
        }
        _ => Ok(()),
    }
}

fn read_only((name, kind, value): Entry) -> Config {
    let (name, value) = (name.to_owned(), Some(value));
    Config { name, value, kind, is_read_only: true, source: Config::SOURCE_DEFAULT, ..Config::default() }
}

fn default_topic(never_expires: bool) -> Topic {
    crate::ops::describe_topic(&with_defaults(0, String::new(), never_expires))
}

fn is_compacted_only(topic: &Topic) -> bool {
    topic.compact && topic.retention_ms < 0 && topic.retention_bytes < 0
}

fn policy(topic: &Topic) -> &'static str {
    match topic.compact {
        true if is_compacted_only(topic) => "compact",
        true => "compact,delete",
        false => "delete",
    }
}

/// Whether it compacts, and whether it deletes.
fn parse_policy(text: &str) -> Outcome<(bool, bool)> {
    let has = |wanted| words(text).any(|word| word == wanted);
    match words(text).all(|word| ["compact", "delete"].contains(&word)) {
        true => Ok((has("compact"), has("delete"))),
        false => Err(refusal(POLICY, "takes compact, delete or both")),
    }
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim)
}

fn majority(topic: &Topic) -> u32 {
    topic.replicas / 2 + 1
}

fn refusal(name: &str, why: impl Display) -> Fault {
    Fault::new(Code::INVALID_CONFIG, format_args!("{name:.100} {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(
        topic: &Topic,
        configs: &[(&str, &str)],
        is_new: bool,
    ) -> Option<(Option<bool>, Option<i64>, Option<i64>)> {
        let changes = configs.iter().map(|&(name, value)| (name.to_owned(), Some(value.to_owned()))).collect();
        settings(topic, changes, is_new).ok().map(|it| (it.compact, it.retention_ms, it.retention_bytes))
    }

    #[test]
    fn a_policy_never_deletes_what_was_not_asked_for() {
        let plain = Topic { partitions: 4, replicas: 3, ..default_topic(false) };
        let compacted = Topic { compact: true, retention_ms: -1, ..plain.clone() };
        assert_eq!(change(&plain, &[(POLICY, "compact")], false), Some((Some(true), Some(-1), Some(-1))));
        assert_eq!(change(&plain, &[(POLICY, "delete, compact")], true), Some((Some(true), Some(604_800_000), None)));
        assert_eq!(change(&plain, &[(RETENTION_BYTES, "1000")], false), Some((None, None, Some(4000))));
        assert_eq!(
            change(&compacted, &[(POLICY, "delete"), (RETENTION_MS, "5")], false),
            Some((Some(false), Some(5), None))
        );
        for configs in
            [[(POLICY, "delete")], [(RETENTION_MS, "5")], [(POLICY, "")], [(IN_SYNC, "3")], [("segment.ms", "5")]]
        {
            assert_eq!(change(&compacted, &configs, false), None, "{configs:?}");
        }
    }

    #[test]
    fn what_is_shown_can_be_set() {
        for (compact, retention_ms, retention_bytes) in [(false, 5, 400), (true, -1, -1), (true, -1, 400)] {
            let topic =
                Topic { partitions: 4, replicas: 3, compact, retention_ms, retention_bytes, ..default_topic(false) };
            let shown = of_topic(&topic).into_iter().map(|config| (config.name, config.value)).collect();
            let set = settings(&topic, shown, false).unwrap();
            assert_eq!(
                (set.compact(), set.retention_ms(), set.retention_bytes()),
                (compact, retention_ms, retention_bytes)
            );
        }
    }
}
