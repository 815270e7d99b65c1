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

impl Broker {
    /// `attempt` gets the id of the broker to ask, which may be this one.
    pub async fn route<T, F: Future<Output = Result<T>>>(
        &self,
        group: GroupId,
        call: Call,
        attempt: impl Fn(BrokerId) -> F,
    ) -> Result<T> {
        let (began, mut backoff) = (Instant::now(), BACKOFF_MIN);
        let (mut turn, mut failed, mut hint, mut in_doubt) = (0, None, None, false);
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
            if began.elapsed() >= PATIENCE {
                let reason = if in_doubt { Reason::OutcomeUnknown } else { Reason::Unavailable };
                let remedy = "check that a majority of its brokers is up";
                return Err(Error::new(reason, format_args!("{role} is unavailable ({error}): {remedy}")));
            }
            (failed, hint) = (Some(target), error.leader());
            sleep(backoff).await;
            backoff = (2 * backoff).min(BACKOFF_MAX);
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
