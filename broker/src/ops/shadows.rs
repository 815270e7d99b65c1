//! Shadows, as clients see them.

use std::{sync::Arc, time::Duration};

use cauce_proto::{
    Error, Reason, Result,
    internal::{Deed, FunctionRecord, Nothing, Promotion, ShadowReport, browse_request::What, command::Kind},
    v1::{
        Comparison, DeployShadowRequest, DiffShadowRequest, DropShadowRequest, DropShadowResponse,
        PromoteShadowRequest, PromoteShadowResponse, Shadow, ShadowTask,
    },
};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::{
    PAGES_AT_ONCE_MAX,
    functions::{POLL_INTERVAL, describe},
};
use crate::{broker::Broker, controller::shadow_of, task::add_comparison};

/// How long each call waits for the shadow to have its state, and to have followed all that the function had done by then.
const DEPLOYMENT_WAIT: Duration = Duration::from_secs(120);
const DIFF_WAIT: Duration = Duration::from_secs(10);
const PROMOTION_WAIT: Duration = Duration::from_secs(60);
/// A task reads nothing while its promoted shadow finishes, so that may be only this far behind.
const PROMOTION_LAG_MAX: Duration = Duration::from_secs(2);

impl Broker {
    pub async fn deploy_shadow(&self, deed: &Deed, request: DeployShadowRequest) -> Result<Shadow> {
        let function = self.revise(deed, Kind::DeployShadow(request.deployment.unwrap_or_default())).await?;
        let late = |error| Error::new(Reason::TimedOut, format_args!("the shadow is deployed, but {error}"));
        Ok(self.survey_shadow(&function, DEPLOYMENT_WAIT, Duration::MAX).await.map_err(late)?.0)
    }

    pub async fn diff_shadow(&self, DiffShadowRequest { name }: DiffShadowRequest) -> Result<Shadow> {
        Ok(self.survey_shadow(&*self.function_named(&name).await?, DIFF_WAIT, Duration::MAX).await?.0)
    }

    pub async fn promote_shadow(&self, deed: &Deed, request: PromoteShadowRequest) -> Result<PromoteShadowResponse> {
        let (function, name) = (self.function_named(&request.name).await?, request.name);
        let (shadow, is_level) = self.survey_shadow(&function, PROMOTION_WAIT, PROMOTION_LAG_MAX).await?;
        let failed = shadow.comparison.map_or(0, |comparison| comparison.failed);
        let problem = match shadow.tasks.into_iter().find_map(|task| task.stopped) {
            Some(why) => format!("has stopped, because {why}: deploy it again"),
            None if !is_level => "has not caught up with the function: try again once it has".to_owned(),
            None if failed > 0 && !request.force => {
                format!(
                    "has failed on {failed} events, which its state therefore lacks: mend it, or promote it with --force"
                )
            }
            None => {
                let promotion = Promotion { name, generation: shadow_of(&function)?.revision };
                return self
                    .check_promotion(self.revise(deed, Kind::PromoteShadow(promotion)).await?, request.force)
                    .await;
            }
        };
        Err(Error::invalid(format_args!("the shadow of {name} {problem}")))
    }

    pub async fn drop_shadow(&self, deed: &Deed, request: DropShadowRequest) -> Result<DropShadowResponse> {
        self.revise(deed, Kind::DropShadow(request)).await.map(|_| DropShadowResponse {})
    }

    async fn check_promotion(&self, function: FunctionRecord, force: bool) -> Result<PromoteShadowResponse> {
        let unfinished = |why: String| {
            Error::new(Reason::TimedOut, format_args!("the shadow's module has been promoted, but {why}"))
        };
        let tasks = self.inspect(&function.tasks).await.map_err(|error| unfinished(error.to_string()))?;
        let has_missed =
            |at: &usize| tasks[*at].progress.as_ref().is_some_and(|it| it.promotion_missed == function.promoted);
        let failed: u64 = tasks.iter().flat_map(|task| &task.progress).map(|it| it.promotion_failures).sum();
        match Vec::from_iter((0..tasks.len()).filter(has_missed)) {
            missed if missed.is_empty() && failed > 0 && !force => Err(unfinished(format!(
                "at the last moment it failed on {failed} events, which its state therefore lacks"
            ))),
            missed if missed.is_empty() => Ok(PromoteShadowResponse { function: Some(describe(&function)) }),
            missed => Err(unfinished(format!(
                "in partitions {missed:?} the shadow did not catch up, so there it goes on from the function's own state"
            ))),
        }
    }

    async fn function_named(&self, name: &str) -> Result<Arc<FunctionRecord>> {
        self.catalog_confirmed().await?.function(name).cloned()
    }

    /// Also says whether every task's shadow has [caught up](Chase) within `wait`.
    async fn survey_shadow(
        &self,
        function: &FunctionRecord,
        wait: Duration,
        lag_max: Duration,
    ) -> Result<(Shadow, bool)> {
        let (candidate, deadline) = (shadow_of(function)?, Instant::now() + wait);
        let await_level = |partition| async move {
            let mut chase = Chase { lag_max, goal: None };
            loop {
                let report = self.browse(function, partition, What::Shadow(Nothing {})).await?.shadow;
                let is_current =
                    |it: &ShadowReport| it.fork.as_ref().is_some_and(|it| it.generation == candidate.revision);
                let ShadowReport { fork, progress } = report.filter(is_current).unwrap_or_default();
                let fork = fork.unwrap_or_default();
                let is_level =
                    progress.as_ref().is_some_and(|it| chase.is_over(it.trail_next, fork.trail_end, Instant::now()));
                let has_stopped = fork.stopped.is_some() || progress.as_ref().is_some_and(|it| it.stopped.is_some());
                if is_level || has_stopped || Instant::now() >= deadline {
                    return Ok((partition, fork, progress.unwrap_or_default(), is_level));
                }
                sleep(POLL_INTERVAL).await;
                if shadow_of(self.catalog().function(&function.name)?)?.revision > candidate.revision {
                    return Err(Error::new(Reason::NotFound, "another shadow has taken its place"));
                }
            }
        };
        let mut reports = stream::iter(0..function.tasks.len() as u32).map(await_level).buffered(PAGES_AT_ONCE_MAX);
        let (mut comparison, mut tasks, mut are_level) = (Comparison::default(), Vec::new(), true);
        while let Some((partition, fork, progress, is_level)) = reports.try_next().await? {
            are_level &= is_level;
            let own = progress.comparison.unwrap_or_default();
            let (behind, stopped) = (fork.records.saturating_sub(own.inputs), progress.stopped.or(fork.stopped));
            tasks.push(ShadowTask { partition, fork_offsets: fork.offsets, behind, stopped });
            add_comparison(&mut comparison, own);
        }
        let function = cauce_proto::v1::Function { tasks: tasks.len() as u32, ..describe(candidate) };
        Ok((Shadow { function: Some(function), comparison: Some(comparison), tasks }, are_level))
    }
}

/// A shadow has caught up once it is where its task was at some time since the first look, and at most `lag_max` ago.
struct Chase {
    lag_max: Duration,
    /// The trail's end, and when it was seen.
    goal: Option<(u64, Instant)>,
}

impl Chase {
    fn is_over(&mut self, followed: u64, trail_end: u64, now: Instant) -> bool {
        self.goal.take_if(|(_, seen)| now - *seen > self.lag_max);
        followed >= self.goal.get_or_insert((trail_end, now)).0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which a shadow that begins 200 legs behind a task that makes 10 a second has caught up.
    fn caught_up_at(legs_a_second: u64, lag_max: Duration) -> Option<u64> {
        let (mut chase, began) = (Chase { lag_max, goal: None }, Instant::now());
        (0..60).find(|&at| chase.is_over(legs_a_second * at, 200 + 10 * at, began + Duration::from_secs(at)))
    }

    #[test]
    fn a_shadow_that_is_slower_than_the_traffic_can_be_compared_and_is_not_promoted() {
        assert_eq!(caught_up_at(5, Duration::MAX), Some(40));
        assert_eq!(caught_up_at(5, PROMOTION_LAG_MAX), None);
        assert_eq!(caught_up_at(20, PROMOTION_LAG_MAX), Some(19));
    }
}
