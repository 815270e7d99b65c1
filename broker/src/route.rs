//! Takes a call to a broker that can answer for its group, and tries again through elections.

use std::{collections::BTreeSet, time::Duration};

use cauce_proto::{Error, Reason, Result};
use cauce_replication::{BrokerId, GroupId};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    broker::{Broker, PATIENCE},
    catalog::Role,
    placement,
};

const BACKOFF_MIN: Duration = Duration::from_millis(2);
const BACKOFF_MAX: Duration = Duration::from_millis(100);
/// A last resort, since calls end by themselves when a leader or a connection is lost. It outlasts any long poll.
const CALL_TIME_MAX: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    /// Any replica can answer, and this broker's comes first.
    Read,
    /// For the leader. It does no harm if it arrives twice.
    RepeatableWrite,
    /// For the leader. It is tried again only if it is known to have changed nothing.
    Write,
}

/// How long a call goes on trying.
struct Patience {
    call: Call,
    deadline: Instant,
    backoff: Duration,
    is_renewed: bool,
}

impl Patience {
    fn new(call: Call) -> Self {
        Self { call, deadline: Instant::now() + PATIENCE, backoff: BACKOFF_MIN, is_renewed: false }
    }

    /// Returns whether to try again, after a pause.
    async fn wait(&mut self, asked_at: Instant, error: &Error) -> bool {
        // Slow work, such as compiling or a long poll, may outlast the broker that does it. That says nothing against the next.
        let has_gone = error.reason() == Reason::NotLeader
            || (self.call == Call::Read && error.reason() == Reason::OutcomeUnknown);
        if has_gone && !self.is_renewed && asked_at.elapsed() >= PATIENCE / 2 {
            (self.deadline, self.is_renewed) = (Instant::now() + PATIENCE, true);
        }
        if Instant::now() >= self.deadline {
            return false;
        }
        sleep(self.backoff).await;
        self.backoff = (2 * self.backoff).min(BACKOFF_MAX);
        true
    }
}

impl Broker {
    /// `attempt` gets the id of the broker to ask, which may be this one.
    pub async fn route<T, F: Future<Output = Result<T>>>(
        &self,
        group: GroupId,
        call: Call,
        attempt: impl Fn(BrokerId) -> F,
    ) -> Result<T> {
        let mut patience = Patience::new(call);
        let (mut turn, mut failed, mut hint, mut in_doubt, mut cause) = (0, None, None, false, None);
        loop {
            let role = self.catalog().role(group).cloned();
            let role = role.ok_or_else(|| Error::new(Reason::NotFound, "the topic or function has been deleted"))?;
            let brokers: Vec<_> = placement::all(role.placement()).map(|replica| replica.broker).collect();
            let local = self.directory().sound_replica(group).is_ok();
            let first_choice = if call == Call::Read && local { Some(self.id) } else { self.leader_of(group) };
            let target = hint.take().or(first_choice.filter(|&choice| Some(choice) != failed)).unwrap_or_else(|| {
                turn += 1;
                brokers[(turn - 1) % brokers.len()]
            });

            let late = || Error::new(Reason::OutcomeUnknown, format_args!("broker {target} did not answer"));
            let asked_at = Instant::now();
            let error = match timeout(CALL_TIME_MAX, attempt(target)).await.unwrap_or_else(|_| Err(late())) {
                Ok(answer) => {
                    if !local && call != Call::Read {
                        self.leaders_seen.lock().insert(group, target);
                    }
                    return Ok(answer);
                }
                Err(error) => error,
            };
            if in_doubt && !error.is_transient() {
                return Err(Error::new(Reason::OutcomeUnknown, error));
            }
            if !error.is_transient() || (call == Call::Write && !error.is_retryable()) {
                return Err(error);
            }
            // Once an attempt may have taken effect, no later refusal proves that the call did not.
            in_doubt |= call != Call::Read && !error.is_retryable();
            // A leader's own refusal says more than the others' pointing to it.
            cause = (error.reason() != Reason::NotLeader).then(|| error.clone()).or(cause);
            if !patience.wait(asked_at, &error).await {
                let error = cause.unwrap_or(error);
                let reason = if in_doubt { Reason::OutcomeUnknown } else { Reason::Unavailable };
                let remedy = "check that a majority of its brokers is up";
                return Err(Error::new(reason, format_args!("{role} is unavailable ({error}): {remedy}")));
            }
            (failed, hint) = (Some(target), error.leader());
        }
    }

    /// The other brokers that may have a replica: the leader first, and those that are down last.
    pub fn peers_of(&self, role: &Role) -> Vec<BrokerId> {
        let brokers: BTreeSet<_> = placement::all(role.placement()).map(|replica| replica.broker).collect();
        let (mut peers, leader) = (Vec::from_iter(brokers), self.leader_of(role.placement().group));
        peers.retain(|&peer| peer != self.id);
        fastrand::shuffle(&mut peers);
        peers.sort_by_cached_key(|&peer| (!self.platform.network.is_open(peer), Some(peer) != leader));
        peers
    }

    /// Who leads the group, as far as this broker knows.
    pub fn leader_of(&self, group: GroupId) -> Option<BrokerId> {
        match self.directory().leadership(group) {
            Some(leadership) => leadership.leader,
            None => self.leaders_seen.lock().get(&group).copied(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many attempts are made, if each takes this long to fail in this way.
    async fn attempts(call: Call, time: Duration, error: Error) -> usize {
        let mut patience = Patience::new(call);
        for count in 1..1000 {
            let asked_at = Instant::now();
            sleep(time).await;
            if !patience.wait(asked_at, &error).await {
                return count;
            }
        }
        panic!("it never gives up")
    }

    #[tokio::test(start_paused = true)]
    async fn work_that_outlasts_its_leader_is_taken_to_the_next_one_once() {
        for (call, error, count) in [
            (Call::Write, Error::not_leader(Some(1)), 2),
            (Call::Write, Error::not_leader(None), 2),
            (Call::Read, Error::new(Reason::OutcomeUnknown, "the connection broke"), 2),
            (Call::Write, Error::unavailable("it is overloaded"), 1),
        ] {
            assert_eq!(attempts(call, 2 * PATIENCE, error.clone()).await, count, "{error}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_group_without_a_leader_is_given_up_on_in_time() {
        let began = Instant::now();
        attempts(Call::Write, Duration::from_millis(1), Error::not_leader(None)).await;
        assert!((PATIENCE..PATIENCE + 2 * BACKOFF_MAX).contains(&began.elapsed()));
    }
}
