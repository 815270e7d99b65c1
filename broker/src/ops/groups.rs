//! The progress of consumer groups.

use std::time::Duration;

use cauce_proto::{
    Error, Reason, Result,
    internal::{FunctionRecord, Inspection, TaskProgress},
    v1::{
        DescribeGroupRequest, DescribeGroupResponse, GroupPartition, GroupState, WaitForGroupRequest,
        WaitForGroupResponse,
    },
};
use tokio::time::{sleep, timeout};

use super::functions::POLL_INTERVAL;
use crate::{broker::Broker, catalog::Catalog, task};

const WAIT_MS_DEFAULT: u64 = 60_000;
const WAIT_MS_MAX: u64 = 24 * 60 * 60_000;

impl Broker {
    pub async fn describe_group(&self, request: DescribeGroupRequest) -> Result<DescribeGroupResponse> {
        let catalog = self.catalog_confirmed().await?;
        let function = catalog.function(&request.name)?;
        // Tasks first, so that no offset is beyond the end that is shown with it.
        let tasks = self.inspect(&function.tasks).await?;
        let inputs = self.inspect_input(&catalog, function).await?;
        let partition = |(number, (task, Inspection { start, end, .. })): (usize, (Inspection, Inspection))| {
            let progress = progress_of(function, number, &task);
            // A task that is paused has not noticed yet what has expired.
            let offset = progress.offsets[0].max(start);
            GroupPartition {
                topic: function.inputs[0].name.clone(),
                partition: number as u32,
                offset,
                end: end.max(offset),
                lag: end.saturating_sub(offset),
                broker: task.leader,
                paused: progress.failure.or_else(|| function.paused.clone()),
                undelivered_batches: progress.outbox_count,
                outputs_dropped: progress.outputs_dropped,
                expired_unread: progress.expired_unread + (offset - progress.offsets[0]),
            }
        };
        let partitions: Vec<_> = tasks.into_iter().zip(inputs).enumerate().map(partition).collect();
        let paused = partitions.iter().any(|partition| partition.paused.is_some());
        let state = if paused { GroupState::Paused } else { GroupState::Running };
        Ok(DescribeGroupResponse {
            state: state.into(),
            lag: partitions.iter().map(|partition| partition.lag).sum(),
            expired_unread: partitions.iter().map(|partition| partition.expired_unread).sum(),
            partitions,
        })
    }

    pub async fn wait_for_group(&self, request: WaitForGroupRequest) -> Result<WaitForGroupResponse> {
        let limit = Duration::from_millis(if request.timeout_ms == 0 {
            WAIT_MS_DEFAULT
        } else {
            request.timeout_ms.min(WAIT_MS_MAX)
        });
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
        let function = catalog.function(name)?;
        let paused = |why| {
            let remedy = format!("Run `cauce function resume {name}`, or deploy a fix if a record failed");
            Err(Error::new(Reason::Paused, format_args!("function {name} is paused: {why}. {remedy}")))
        };
        if let Some(why) = &function.paused {
            return paused(why.clone());
        }
        if goal.function != function.id {
            let ends: Vec<_> = self.inspect_input(&catalog, function).await?.iter().map(|input| input.end).collect();
            *goal = Goal { function: function.id, parcels: vec![None; ends.len()], ends };
        }

        let (mut unread, mut undelivered) = (0, false);
        for (number, task) in self.inspect(&function.tasks[..goal.ends.len()]).await?.iter().enumerate() {
            let progress = progress_of(function, number, task);
            if let Some(why) = progress.failure.filter(|_| progress.revision >= function.revision) {
                return paused(why);
            }
            match goal.ends[number].saturating_sub(progress.offsets[0]) {
                0 => undelivered |= progress.outbox_start < *goal.parcels[number].get_or_insert(progress.outbox_next),
                records => unread += records,
            }
        }
        Ok(match (unread, undelivered) {
            (0, false) => None,
            (0, true) => Some("some outputs are still being delivered".to_owned()),
            _ => Some(format!("{unread} records are still to be processed")),
        })
    }

    /// Zeros if the input has been deleted.
    async fn inspect_input(&self, catalog: &Catalog, function: &FunctionRecord) -> Result<Vec<Inspection>> {
        match catalog.topics.get(&function.inputs[0].topic) {
            Some(topic) => self.inspect(&topic.partitions).await,
            None => Ok(vec![Inspection::default(); function.tasks.len()]),
        }
    }
}

/// What a wait is for, by task. It is fixed as early as it can be, so that a steady stream cannot keep the wait going.
#[derive(Default)]
struct Goal {
    function: u64,
    ends: Vec<u64>,
    /// Once a task has read up to its end: the parcels below this serial.
    parcels: Vec<Option<u64>>,
}

fn progress_of(function: &FunctionRecord, number: usize, task: &Inspection) -> TaskProgress {
    let committed = task.progress.clone().filter(|progress| progress.offsets.len() == function.inputs.len());
    committed.unwrap_or_else(|| task::initial_progress(function, number))
}
