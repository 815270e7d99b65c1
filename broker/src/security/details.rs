//! Puts requests into words for the audit trail. Keys, values and errors stay out, since they may be a record's.

use std::fmt::Display;

use cauce_proto::v1::{
    Compatibility, DeadLetterFilter, ResetGroupRequest, RetryPolicy, StateChoice, TopicSettings,
    reset_group_request::To,
};

use crate::ops::DeleteRecords;

/// `, name value` for each of these optional fields that is present.
macro_rules! given {
    ($message:ident: $($field:ident),*) => {
        [$($message.$field.as_ref().map(|value| format!(", {} {value}", stringify!($field)))),*]
            .into_iter()
            .flatten()
            .collect::<String>()
    };
}
pub(super) use given;

/// `, what a b c`, unless there are none.
pub fn listed(what: &str, items: impl IntoIterator<Item = impl Display>) -> String {
    let items: String = items.into_iter().map(|item| format!(" {item}")).collect();
    if items.is_empty() { items } else { format!(", {what}{items}") }
}

pub fn topic_settings(settings: Option<TopicSettings>) -> String {
    let settings = settings.unwrap_or_default();
    given!(settings: partitions, replicas, retention_ms, retention_bytes, segment_bytes, compact, compaction_lag_ms,
        tombstone_retention_ms, future_ms_max, drop_when_full, id_window_ms, refuse_misplaced, archive, archive_retention_ms,
        archive_interval_ms)
}

pub fn compatibility(setting: Compatibility) -> String {
    listed("compatibility", (setting != Compatibility::Unspecified).then(|| format!("{setting:?}")))
}

pub fn cuts(DeleteRecords { topic, cuts }: &DeleteRecords) -> String {
    let cut = |&(partition, start): &(u32, Option<u64>)| match start {
        Some(start) => format!(", partition {partition} before {start}"),
        None => format!(", partition {partition} wholly"),
    };
    format!("topic {}{}", topic.name, cuts.iter().map(cut).collect::<String>())
}

pub fn retries(policy: Option<RetryPolicy>) -> String {
    let policy = policy.unwrap_or_default();
    given!(policy: attempts_max, backoff_ms_min, backoff_ms_max)
}

pub fn reset(request: &ResetGroupRequest) -> String {
    let to = request.to.map(|to| match to {
        To::Offset(offset) => format!("offset {offset}"),
        To::Timestamp(time) => format!("time {time}"),
        To::Edge(edge) => if edge == cauce_proto::v1::Edge::Latest as i32 { "latest" } else { "earliest" }.to_owned(),
    });
    let state = if request.state() == StateChoice::Clear { ", state cleared" } else { "" };
    format!("group {}{}{}{state}", request.name, listed("to", to), given!(request: topic, partition))
}

pub fn letters(group: &str, filter: &Option<DeadLetterFilter>) -> String {
    let filter = filter.clone().unwrap_or_default();
    let hidden = [filter.key.as_ref().map(|_| "key"), filter.error.as_ref().or(filter.cause.as_ref()).map(|_| "error")];
    let shown = given!(filter: topic, partition, offset_min, offset_max, since, until, version);
    format!("group {group}{shown}{}", listed("chosen by", hidden.into_iter().flatten()))
}
