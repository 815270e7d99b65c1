//! How far behind a group is, and waiting until it is not.

use std::{collections::BTreeMap, ops::Range};

use cauce_proto::{
    Error, Reason, Result,
    internal::{InspectRequest, Inspection, PartitionStanding, Standing, Tally},
    v1::{
        DescribeGroupRequest, DescribeGroupResponse, GroupKind, GroupPartition, GroupState, WaitForGroupRequest,
        WaitForGroupResponse,
    },
};
use tokio::time::{sleep, timeout};

use super::{functions::POLL_INTERVAL, groups};
use crate::{
    broker::Broker,
    catalog::{Catalog, Group},
    ledger::Place,
};

/// What a wait is for. It is fixed as early as it can be, so that a steady stream cannot keep the wait going.
#[derive(Default)]
struct Goal {
    group: u64,
    /// The records that there were.
    offsets: BTreeMap<Place, Range<u64>>,
    /// By task, once that has read those: the time that its watermark must pass.
    times: BTreeMap<usize, i64>,
    /// By ledger, once that is done with its records: the parcels below this serial.
    parcels: BTreeMap<usize, u64>,
}

impl Broker {
    pub async fn describe_group(&self, request: DescribeGroupRequest) -> Result<DescribeGroupResponse> {
        let catalog = self.catalog_confirmed().await?;
        let group = catalog.group(&request.name)?;
        // The group first, so that no offset is beyond the end that is shown with it.
        let standings = self.standings(group).await?;
        let firsts = places(&standings).map(|(place, progress)| (place, Some(progress.offset)));
        let (inputs, now) = (self.inspect_places(&catalog, firsts.collect()).await?, self.platform.clock.now());
        Ok(progress_of(&catalog, group, standings, |place| inputs.get(&place).cloned(), now))
    }

    pub async fn wait_for_group(&self, request: WaitForGroupRequest) -> Result<WaitForGroupResponse> {
        let limit = super::long_wait(request.timeout_ms);
        let (mut goal, mut obstacle) = (Goal::default(), "it has not answered yet".to_owned());
        let waiting = async {
            loop {
                obstacle = match self.check_goal(&request.name, &mut goal).await {
                    Ok(None) => return Ok(WaitForGroupResponse {}),
                    Ok(Some(obstacle)) => obstacle,
                    Err(error) if error.is_transient() => error.to_string(),
                    Err(error) => return Err(error),
                };
                sleep(POLL_INTERVAL).await;
            }
        };
        timeout(limit, waiting).await.unwrap_or_else(|_| {
            Err(Error::new(
                Reason::TimedOut,
                format_args!("group {} has not caught up after {limit:?}: {obstacle}", request.name),
            ))
        })
    }

    /// What still stands in the way, if anything.
    async fn check_goal(&self, name: &str, goal: &mut Goal) -> Result<Option<String>> {
        let catalog = self.catalog_confirmed().await?;
        let group = catalog.group(name)?;
        let paused = |why: &String| {
            let remedy = format!("Run `cauce function resume {name}`, or deploy a fix if its records are failing");
            Err(Error::new(Reason::Paused, format_args!("function {name} is paused: {why}. {remedy}")))
        };
        if let Group::Function(function) = group {
            function.paused.as_ref().map_or(Ok(()), paused)?;
        }
        let standings = self.standings(group).await?;
        places(&standings).find_map(|(_, progress)| progress.paused.as_ref()).map_or(Ok(()), paused)?;
        if goal.group != group.id() {
            let inputs =
                self.inspect_places(&catalog, places(&standings).map(|(place, _)| (place, None)).collect()).await?;
            let offsets = inputs.into_iter().map(|(place, input)| (place, input.start..input.end)).collect();
            *goal = Goal { group: group.id(), offsets, ..Goal::default() };
        }

        let (mut unfinished, mut replays, mut why) = (0, 0, None);
        let (mut is_sorting, mut is_delivering) = (false, false);
        for (ledger, standing) in standings.iter().enumerate() {
            let (tally, before) = (standing.tally.unwrap_or_default(), unfinished);
            for (place, progress) in places(std::slice::from_ref(standing)) {
                let Range { start, end } = goal.offsets.get(&place).cloned().unwrap_or_default();
                // A task passes what has expired by itself. Other groups may have nobody to do so.
                let is_absent = matches!(group, Group::Outside(_)) && progress.held == 0;
                let left = end.saturating_sub(if is_absent { progress.offset.max(start) } else { progress.offset });
                (unfinished, why) =
                    (unfinished + left, why.or(progress.stuck.as_ref().filter(|_| left + tally.replays > 0)));
            }
            replays += tally.replays;
            let watermark = standing.task.and_then(|task| task.watermark);
            if unfinished > before || tally.replays > 0 {
                goal.times.remove(&ledger);
                goal.parcels.remove(&ledger);
            } else if standing
                .time_owed
                .is_some_and(|owed| watermark <= Some(*goal.times.entry(ledger).or_insert(owed)))
                && !goal.parcels.contains_key(&ledger)
            {
                is_sorting = true;
            } else {
                is_delivering |= tally.outbox_start < *goal.parcels.entry(ledger).or_insert(tally.outbox_next);
            }
        }
        let why = why.map(|why| format!(" ({why})")).unwrap_or_default();
        Ok(match (unfinished, replays) {
            (0, 0) if is_sorting => {
                Some("some records or timers are waiting for the watermark, or for a retry".to_owned())
            }
            (0, 0) => is_delivering.then(|| "some outputs or dead letters are still being delivered".to_owned()),
            (0, _) => Some(format!("{replays} dead letters are still to be replayed{why}")),
            _ => Some(format!("{unfinished} records are still to be processed{why}")),
        })
    }

    /// Each with an offset whose append time is wanted. Those of a deleted topic are left out.
    async fn inspect_places(
        &self,
        catalog: &Catalog,
        places: Vec<(Place, Option<u64>)>,
    ) -> Result<BTreeMap<Place, Inspection>> {
        let request =
            |(place, offset)| Some((place, InspectRequest { group: catalog.partition(place).ok()?.group, offset }));
        let (places, requests): (Vec<_>, _) = places.into_iter().filter_map(request).unzip();
        Ok(places.into_iter().zip(self.inspect_all(requests).await?).collect())
    }
}

/// A group's standings, set against the partitions that it reads.
pub fn progress_of(
    catalog: &Catalog,
    group: &Group,
    standings: Vec<Standing>,
    input_at: impl Fn(Place) -> Option<Inspection>,
    now: i64,
) -> DescribeGroupResponse {
    let sum = |part: fn(Tally) -> u64| standings.iter().filter_map(|standing| standing.tally).map(part).sum();
    let mut response = DescribeGroupResponse {
        group: Some(groups::describe(catalog, group)),
        dead_letters: sum(|tally| tally.letters),
        replays: sum(|tally| tally.replays),
        dead_letters_replayed: sum(|tally| tally.replayed),
        dead_letters_discarded: sum(|tally| tally.discarded),
        skipped: sum(|tally| tally.skipped),
        dead_letters_superseded: sum(|tally| tally.superseded),
        has_kafka_clients: standings.iter().any(|standing| standing.has_kafka_clients),
        ..DescribeGroupResponse::default()
    };
    for Standing { tally, partitions, members, task, .. } in standings {
        response.tasks.extend(task);
        response.members.extend(members);
        for partition in partitions {
            let input = input_at(place_of(&partition)).unwrap_or_default();
            response.partitions.push(with_lag(partition, input, tally.unwrap_or_default(), now));
        }
    }
    let (partitions, kind) = (response.partitions.iter(), response.group.as_ref().map(|group| group.kind()));
    let state = match kind {
        _ if partitions.clone().any(|partition| partition.paused.is_some()) => GroupState::Paused,
        Some(GroupKind::Consumers) if response.members.is_empty() => GroupState::Empty,
        _ => GroupState::Running,
    };
    DescribeGroupResponse {
        state: state.into(),
        lag: partitions.clone().map(|partition| partition.lag).sum(),
        lag_ms: partitions.clone().map(|partition| partition.lag_ms).max().unwrap_or(0),
        expired_unread: partitions.fold(0, |sum, partition| partition.expired_unread.saturating_add(sum)),
        ..response
    }
}

pub(super) fn places(standings: &[Standing]) -> impl Iterator<Item = (Place, &GroupPartition)> {
    let partitions = standings.iter().flat_map(|standing| &standing.partitions);
    partitions.filter_map(|partition| Some((place_of(partition), partition.progress.as_ref()?)))
}

fn place_of(standing: &PartitionStanding) -> Place {
    (standing.topic, standing.progress.as_ref().map_or(0, |progress| progress.partition))
}

fn with_lag(standing: PartitionStanding, input: Inspection, tally: Tally, now: i64) -> GroupPartition {
    let (progress, Inspection { start, end, append_time, .. }) = (standing.progress.unwrap_or_default(), input);
    // A group that is not reading has not noticed yet what has expired.
    let next = standing.offset_next.max(start);
    let expired = if standing.is_unset { 0 } else { next - standing.offset_next };
    let lag = end.saturating_sub(next) + progress.held;
    GroupPartition {
        offset: if progress.held > 0 { progress.offset } else { next },
        end: end.max(next),
        lag,
        lag_ms: append_time.filter(|_| lag > 0).map_or(0, |appended| now.saturating_sub(appended).max(0) as u64),
        expired_unread: progress.expired_unread.saturating_add(expired),
        stuck: progress.stuck.filter(|_| lag + tally.replays > 0 || progress.paused.is_some()),
        ..progress
    }
}
