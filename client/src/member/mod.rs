//! Reads a topic as one member of a consumer group.

mod heart;

use std::{
    collections::{BTreeMap, VecDeque},
    fmt::Display,
    mem,
    sync::Arc,
    time::Duration,
};

use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
    task::AbortHandle,
    time::{Instant, sleep, timeout},
};

use heart::{Attendance, Heart, Link, News, Notes};

use crate::{
    Client, Consumer, Error, Reason, Received, Result,
    client::{PATIENCE, Retry, unique_name},
    consumer::OUTAGE_MAX,
    groups::{excerpt, milliseconds, to_message, to_record},
    v1::{
        Commit, CommitOffsetsRequest, Edge, GroupPartition, JoinGroupRequest, LeaveGroupRequest, RejectRecordRequest,
        Session, Topic, consumers_client::ConsumersClient,
    },
};

/// How often a member that has reached its stops looks whether the others have.
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct MemberOptions {
    name: Option<String>,
    session: Duration,
    idle_max: Duration,
    from: Edge,
}

impl Default for MemberOptions {
    fn default() -> Self {
        Self { name: None, session: Duration::from_secs(10), idle_max: Duration::from_secs(300), from: Edge::Earliest }
    }
}

impl MemberOptions {
    /// A member that joins under the name of another replaces it at once, as a restarted one may want to. Two that run under
    /// one name would do so for ever. Default: a random one.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// How long after its last heartbeat it loses its partitions. Default: 10 seconds. From a second to an hour.
    pub fn session(self, session: Duration) -> Self {
        Self { session, ..self }
    }

    /// Heartbeats stop when the program has not asked for a record for this long. Default: 5 minutes.
    pub fn idle_max(self, idle_max: Duration) -> Self {
        Self { idle_max, ..self }
    }

    /// Where the group begins, if it has not read the topic before. Default: the earliest record.
    pub fn from(self, from: Edge) -> Self {
        Self { from, ..self }
    }
}

/// Gets each record of its partitions at least once, in order. Nothing counts as done until it is [committed](Self::commit),
/// and a partition that must go to another member goes only then. If its session ends, it joins again by itself.
///
/// Dropping it leaves the group in the background, without committing.
pub struct Member {
    client: Client,
    group: String,
    consumer: Consumer,
    link: Arc<Link>,
    heart: AbortHandle,
    news: watch::Receiver<News>,
    /// These three are as of the last news that it has acted on.
    session: Session,
    good_until: Instant,
    holdings: BTreeMap<u32, Holding>,
    /// Not handed out yet.
    replays: VecDeque<Received>,
    /// Whether it has lost a partition of which records were handed out and not committed.
    has_lost_work: bool,
}

/// One granted partition.
#[derive(Default)]
struct Holding {
    epoch: u64,
    committed: u64,
    /// The offset after the last record that was handed out.
    handed: u64,
    /// The replays that were handed out, and are not committed.
    replayed: Vec<u64>,
    /// Once it has been revoked: how far the consumer had come, and how many records it had found expired.
    stopped_at: Option<(u64, u64)>,
    is_released: bool,
}

impl Client {
    /// Joins a consumer group, and creates it if there is none.
    pub async fn join(&self, group: &str, topic: &str, options: MemberOptions) -> Result<Member> {
        let MemberOptions { name, session, idle_max, from } = options;
        let (name, session_ms) =
            (name.unwrap_or_else(|| format!("member-{:.12}", unique_name())), Some(milliseconds(session)));
        let join = JoinGroupRequest { group: group.into(), topic: topic.into(), name, session_ms, from: from.into() };
        let session = heart::join(self, &join).await?;
        let (consumer, now) = (self.consumer(topic).await?, Instant::now());
        if consumer.topic().id != session.topic_id {
            return Err(Error::unavailable(format_args!(
                "topic {topic} has just been deleted and created anew: join again"
            )));
        }

        let notes = Notes {
            released: Vec::new(),
            wants_replays: true,
            replays: Vec::new(),
            attended_at: now,
            is_awaited: false,
        };
        let link = Arc::new(Link { notes: notes.into(), nudge: Notify::new() });
        let (sender, news) = watch::channel(News { session, grants: Vec::new(), good_until: now, failure: None });
        let heart =
            tokio::spawn(Heart { client: self.clone(), join, idle_max, link: link.clone(), news: sender }.run())
                .abort_handle();
        let (client, group, (holdings, replays)) = (self.clone(), group.to_owned(), Default::default());
        Ok(Member {
            client,
            group,
            consumer,
            link,
            heart,
            news,
            session,
            good_until: now,
            holdings,
            replays,
            has_lost_work: false,
        })
    }
}

impl Member {
    pub fn topic(&self) -> &Topic {
        self.consumer.topic()
    }

    /// Those that it reads now.
    pub fn partitions(&self) -> Vec<u32> {
        self.holdings
            .iter()
            .filter(|(_, holding)| holding.stopped_at.is_none())
            .map(|(&partition, _)| partition)
            .collect()
    }

    /// As [`Consumer::expired_unread`].
    pub fn expired_unread(&self) -> u64 {
        self.consumer.expired_unread()
    }

    /// Makes [`next`](Self::next) stop once the whole group has reached the partitions' ends as they are now, and has no
    /// replays left. So it stays to take over from a member that dies.
    pub async fn stop_at_end(&mut self) -> Result<()> {
        self.consumer.stop_at_end().await
    }

    /// Waits for the next record. `None` only after [`stop_at_end`](Self::stop_at_end).
    /// It is safe to interrupt, and to call again after an error.
    pub async fn next(&mut self) -> Result<Option<Received>> {
        loop {
            if let Some(received) = self.next_buffered()? {
                return Ok(Some(received));
            }
            let _waiting = Attendance::begin(&self.link);
            self.tidy().await?;
            let (is_good, mut is_at_rest) = (Instant::now() < self.good_until, false);
            let stops = self.consumer.ends().is_some();
            let mut news = self.news.clone();
            tokio::select! {
                biased;
                _ = news.changed() => continue,
                received = self.consumer.next(), if is_good => match received? {
                    // The process may have been suspended meanwhile.
                    Some(late) if Instant::now() >= self.good_until => self.consumer.place(late.partition, late.offset),
                    Some(received) => return Ok(Some(self.hand_out(received))),
                    None => is_at_rest = true,
                },
            }
            if is_at_rest && stops {
                self.tidy().await?;
                if self.has_group_stopped().await? {
                    return Ok(None);
                }
                sleep(STOP_POLL_INTERVAL).await;
            } else if is_at_rest {
                let _ended = news.changed().await;
            }
        }
    }

    /// The next record, if one can be had without waiting.
    pub fn next_buffered(&mut self) -> Result<Option<Received>> {
        if self.news.has_changed().unwrap_or(true) {
            self.follow()?;
        }
        if Instant::now() >= self.good_until {
            self.link.notes.lock().attended_at = Instant::now();
            return Ok(None);
        }
        let received =
            self.replays.pop_front().map_or_else(|| self.consumer.next_buffered(), |replay| Ok(Some(replay)))?;
        Ok(received.map(|received| self.hand_out(received)))
    }

    /// Commits all that has been handed out.
    ///
    /// It fails with [`Reason::Fenced`] if a partition of which there was something to commit has been lost. The rest has
    /// been committed even so, another member gets those records again, and this one can go on.
    pub async fn commit(&mut self) -> Result<()> {
        self.commit_where(|_| true).await?;
        match mem::take(&mut self.has_lost_work) {
            true => Err(Error::new(
                Reason::Fenced,
                "the member has lost a partition, whose uncommitted records will be read again",
            )),
            false => Ok(()),
        }
    }

    /// Makes a record a dead letter, and commits its partition up to and including it. It may be fenced like a commit.
    pub async fn reject(&mut self, received: &Received, error: impl Display) -> Result<()> {
        self.reject_after(received, 1, error).await
    }

    /// Like [`reject`](Self::reject), for a record that has been tried this often.
    pub async fn reject_after(&mut self, received: &Received, attempts: u32, error: impl Display) -> Result<()> {
        let Received { partition, offset, epoch, replayed, .. } = *received;
        let request = &RejectRecordRequest {
            session: Some(self.session),
            partition,
            epoch,
            offset,
            error: excerpt(error),
            attempts,
            record: Some(to_message(received.record.clone())),
        };
        let attempt = |channel| async move { ConsumersClient::new(channel).reject_record(request.clone()).await };
        self.client.call(Retry::Always, OUTAGE_MAX, attempt).await?;
        if let Some(holding) = self.holdings.get_mut(&partition).filter(|holding| holding.epoch == epoch) {
            match replayed {
                true => holding.replayed.retain(|&other| other != offset),
                false => holding.committed = holding.committed.max(offset + 1),
            }
        }
        self.release();
        Ok(())
    }

    /// Lets the others have its partitions at once. It does not commit.
    pub async fn leave(mut self) -> Result<()> {
        self.depart().await
    }

    fn hand_out(&mut self, received: Received) -> Received {
        let holding = self.holdings.get_mut(&received.partition).expect("only partitions that are held are read");
        match received.replayed {
            true => holding.replayed.push(received.offset),
            false => holding.handed = received.offset + 1,
        }
        Received { epoch: holding.epoch, ..received }
    }

    /// Acts on the latest news.
    fn follow(&mut self) -> Result<()> {
        // The notes first, so that no replay is newer than the grants.
        let replays = {
            let mut notes = self.link.notes.lock();
            notes.attended_at = Instant::now();
            mem::take(&mut notes.replays)
        };
        let News { session, grants, good_until, failure } = self.news.borrow_and_update().clone();
        (self.session, self.good_until) = (session, good_until);
        let epochs = BTreeMap::from_iter(grants.iter().map(|grant| (grant.partition, grant.epoch)));
        for (partition, lost) in
            self.holdings.extract_if(.., |partition, holding| epochs.get(partition) != Some(&holding.epoch))
        {
            self.consumer.forget(partition);
            self.has_lost_work |= lost.has_work();
        }
        let known = self.consumer.topic().partitions;
        for grant in grants.iter().filter(|grant| grant.partition < known) {
            let holding = self.holdings.entry(grant.partition).or_insert_with(|| {
                self.consumer.place(grant.partition, grant.offset);
                Holding { epoch: grant.epoch, committed: grant.offset, ..Holding::default() }
            });
            if grant.revoked && holding.stopped_at.is_none() {
                holding.stopped_at = self.consumer.reach(grant.partition);
                self.consumer.forget(grant.partition);
            }
        }
        self.replays.extend(replays.into_iter().map(|(epoch, letter)| {
            let (offset, record) = to_record(letter.record.unwrap_or_default());
            Received { partition: letter.partition, offset, record, epoch, replayed: true }
        }));
        let is_read = |replay: &Received| {
            self.holdings
                .get(&replay.partition)
                .is_some_and(|holding| holding.epoch == replay.epoch && holding.stopped_at.is_none())
        };
        self.replays.retain(is_read);
        self.release();
        failure.map_or(Ok(()), Err)
    }

    /// Gives up the revoked partitions that have nothing left to commit, and asks for more replays if it has none.
    fn release(&mut self) {
        let mut notes = self.link.notes.lock();
        for holding in self.holdings.values_mut().filter(|holding| holding.stopped_at.is_some() && !holding.has_work())
        {
            if !mem::replace(&mut holding.is_released, true) {
                notes.released.push(holding.epoch);
                self.link.nudge.notify_one();
            }
        }
        let has_replays =
            !self.replays.is_empty() || self.holdings.values().any(|holding| !holding.replayed.is_empty());
        if !has_replays && notes.replays.is_empty() && !mem::replace(&mut notes.wants_replays, true) {
            self.link.nudge.notify_one();
        }
    }

    /// Learns of new partitions, and commits what has been passed without a record to hand out, such as an expired range.
    async fn tidy(&mut self) -> Result<()> {
        if self.news.borrow().grants.iter().any(|grant| grant.partition >= self.consumer.topic().partitions) {
            self.consumer.refresh().await?;
        }
        self.commit_where(|holding| !holding.has_work()).await
    }

    async fn commit_where(&mut self, is_wanted: impl Fn(&Holding) -> bool) -> Result<()> {
        loop {
            let commit = |(&partition, holding): (&u32, &Holding)| {
                let (offset, expired_unread) = holding.stopped_at.or(self.consumer.reach(partition))?;
                let is_due =
                    !holding.is_released && is_wanted(holding) && (offset > holding.committed || holding.has_work());
                is_due.then(|| Commit {
                    partition,
                    epoch: holding.epoch,
                    offset,
                    expired_unread,
                    replayed: holding.replayed.clone(),
                })
            };
            let request = &CommitOffsetsRequest {
                session: Some(self.session),
                commits: self.holdings.iter().filter_map(commit).collect(),
            };
            if request.commits.is_empty() {
                return Ok(());
            }
            let attempt = |channel| async move { ConsumersClient::new(channel).commit_offsets(request.clone()).await };
            match self.client.call(Retry::Always, OUTAGE_MAX, attempt).await {
                Ok(_) => {
                    for Commit { partition, offset, .. } in &request.commits {
                        let holding = self.holdings.get_mut(partition).expect("nothing has changed the holdings");
                        (holding.committed, holding.replayed) = (holding.committed.max(*offset), Vec::new());
                    }
                    self.release();
                    return Ok(());
                }
                // The next heartbeat says what is left.
                Err(error) if error.reason() == Reason::Fenced => {
                    let _waiting = Attendance::begin(&self.link);
                    self.link.nudge.notify_one();
                    let _ended = self.news.changed().await;
                    self.follow()?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn has_group_stopped(&self) -> Result<bool> {
        let group = match self.client.describe_group(&self.group).await {
            Err(error) if error.is_transient() => return Ok(false),
            group => group?,
        };
        let (ends, topic) = (self.consumer.ends().unwrap_or_default(), &self.topic().name);
        let has_reached = |partition: &GroupPartition| {
            let reached = self.consumer.position(partition.partition).unwrap_or(partition.offset);
            partition.topic != *topic || ends.get(partition.partition as usize).is_none_or(|&end| reached >= end)
        };
        let replayed: usize = self.holdings.values().map(|holding| holding.replayed.len()).sum();
        Ok(group.partitions.iter().all(has_reached) && group.replays <= replayed as u64)
    }

    /// It does nothing the second time.
    fn depart(&mut self) -> impl Future<Output = Result<()>> + use<> {
        self.heart.abort();
        let session = (!mem::take(&mut self.group).is_empty()).then(|| self.news.borrow().session);
        let client = self.client.clone();
        async move {
            let attempt =
                |channel| async move { ConsumersClient::new(channel).leave_group(LeaveGroupRequest { session }).await };
            if session.is_some() { client.call(Retry::Always, PATIENCE, attempt).await.map(drop) } else { Ok(()) }
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let departure = self.depart();
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async { timeout(PATIENCE, departure).await });
        }
    }
}

impl Holding {
    /// Whether anything has been handed out and not committed.
    fn has_work(&self) -> bool {
        self.handed > self.committed || !self.replayed.is_empty()
    }
}
