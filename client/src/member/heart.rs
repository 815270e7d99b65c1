//! Keeps a member's session alive in the background, and brings it the coordinator's news.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};
use tonic::Status;

use crate::{
    Client, Error, Reason, Result,
    client::Retry,
    consumer::OUTAGE_MAX,
    v1::{DeadLetter, Grant, HeartbeatRequest, JoinGroupRequest, Session, consumers_client::ConsumersClient},
};

/// How often a heart that has stopped looks whether the program is back.
const IDLE_INTERVAL: Duration = Duration::from_millis(100);

/// What the member and its heart leave for each other.
pub(super) struct Notes {
    /// The epochs of the grants that the member is done with, for as long as it still has them.
    pub released: Vec<u64>,
    /// Cleared when replays arrive, and set again once they are dealt with, so that none comes twice.
    pub wants_replays: bool,
    /// Each with the epoch of its partition's grant.
    pub replays: Vec<(u64, DeadLetter)>,
    pub attended_at: Instant,
    /// Whether the program is waiting for a record, which counts as attending.
    pub is_awaited: bool,
}

pub(super) struct Link {
    pub notes: Mutex<Notes>,
    /// Asks for a heartbeat now.
    pub nudge: Notify,
}

impl Notes {
    fn idle_time(&self) -> Duration {
        if self.is_awaited { Duration::ZERO } else { self.attended_at.elapsed() }
    }
}

/// Lasts while the program waits on its member.
pub(super) struct Attendance(Arc<Link>);

impl Attendance {
    pub fn begin(link: &Arc<Link>) -> Self {
        link.notes.lock().is_awaited = true;
        Self(link.clone())
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        let mut notes = self.0.notes.lock();
        (notes.is_awaited, notes.attended_at) = (false, Instant::now());
    }
}

#[derive(Clone)]
pub(super) struct News {
    pub session: Session,
    pub grants: Vec<Grant>,
    /// The coordinator cannot end the session before this.
    pub good_until: Instant,
    pub failure: Option<Error>,
}

pub(super) struct Heart {
    pub client: Client,
    pub join: JoinGroupRequest,
    pub idle_max: Duration,
    pub link: Arc<Link>,
    pub news: watch::Sender<News>,
}

pub(super) async fn join(client: &Client, request: &JoinGroupRequest) -> Result<Session> {
    let attempt = |channel| async move { ConsumersClient::new(channel).join_group(request.clone()).await };
    Ok(client.call(Retry::Always, OUTAGE_MAX, attempt).await?.session.unwrap_or_default())
}

impl Heart {
    /// Returns only after a failure that waiting will not mend.
    pub async fn run(self) {
        let mut interval = Duration::ZERO;
        loop {
            let _due = timeout(interval, self.link.nudge.notified()).await;
            // A program that has hung must not keep its partitions.
            if self.link.notes.lock().idle_time() > self.idle_max {
                interval = interval.max(IDLE_INTERVAL);
                continue;
            }
            match self.beat().await {
                Ok(next) => interval = next,
                Err(error) => {
                    self.news.send_modify(|news| news.failure = Some(error.clone()));
                    if !error.is_transient() {
                        return;
                    }
                }
            }
        }
    }

    /// Returns the time until the next.
    async fn beat(&self) -> Result<Duration> {
        let (session, session_time) =
            (self.news.borrow().session, Duration::from_millis(self.join.session_ms().into()));
        let request = {
            let notes = self.link.notes.lock();
            &HeartbeatRequest {
                session: Some(session),
                released: notes.released.clone(),
                wants_replays: notes.wants_replays,
            }
        };
        // A broker that hangs must not cost the session.
        let attempt = |channel| async move {
            let (sent_at, mut stub) = (Instant::now(), ConsumersClient::new(channel));
            let answer = timeout(session_time / 3, stub.heartbeat(request.clone())).await;
            Ok(answer.map_err(|_| Status::unknown("the broker does not answer"))??.map(|answer| (sent_at, answer)))
        };
        let (sent_at, answer) = match self.client.call(Retry::Always, OUTAGE_MAX, attempt).await {
            Err(error) if error.reason() == Reason::Fenced => {
                return self.rejoin(session).await.map(|()| Duration::ZERO);
            }
            answer => answer?,
        };
        let mut notes = self.link.notes.lock();
        notes.released.retain(|&epoch| answer.grants.iter().any(|grant| grant.epoch == epoch));
        for letter in answer.replays {
            let grant = answer.grants.iter().find(|grant| grant.partition == letter.partition);
            notes.replays.extend(grant.map(|grant| (grant.epoch, letter)));
            notes.wants_replays = false;
        }
        self.news.send_replace(News {
            session,
            grants: answer.grants,
            good_until: sent_at + session_time,
            failure: None,
        });
        Ok(Duration::from_millis(answer.interval_ms.max(1).into()))
    }

    async fn rejoin(&self, ended: Session) -> Result<()> {
        tracing::warn!(group = self.join.group, "the member's session has ended, so it joins again");
        self.news.send_modify(|news| news.grants.clear());
        let session = join(&self.client, &self.join).await?;
        if (session.group_id, session.topic_id) != (ended.group_id, ended.topic_id) {
            return Err(Error::new(
                Reason::NotFound,
                "the topic or the group has been deleted and created anew: join again",
            ));
        }
        self.news.send_modify(|news| news.session = session);
        Ok(())
    }
}
