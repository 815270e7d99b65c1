//! Brings a queue's waiting workers and its records together.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use cauce_proto::{
    Error, Result,
    internal::{Origin, Receipt},
    v1::{FetchRequest, LeasedRecord, ReceiveRequest, fetch_request::From},
};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{
    books::GroupBooks,
    leases::{Fetched, Pile},
};
use crate::{
    broker::Broker,
    ledger::{self, Desk, PAGE_BYTES, Place, Reply, origin, place_of},
};

const WAITERS_MAX: usize = 4096;
/// How much is read for each record that is wanted.
const FETCH_BYTES_PER_RECORD: usize = 16 << 10;
/// The queue's other calls wait meanwhile.
const FETCH_TIME_MAX: Duration = Duration::from_secs(1);
/// How long a partition that could not be read is left alone.
const OUTAGE_DELAY: Duration = Duration::from_secs(2);

pub struct Dispatcher {
    broker: Arc<Broker>,
    /// First come, first served.
    waiters: VecDeque<Waiter>,
    /// The partitions that may have new records, in turn. Each of the others has a watch, which ends when it may.
    ready: VecDeque<Place>,
    watches: JoinSet<Place>,
    /// Until then the piles are left alone, since reading a record in one has failed.
    piles_rest_until: Instant,
}

struct Waiter {
    request: ReceiveRequest,
    reply: Reply,
    until: Instant,
}

#[derive(Clone, Copy)]
pub enum Job {
    Bury(Pile),
    LeaseAgain,
    LeaseReplays,
    LeaseNew,
}

impl Dispatcher {
    pub fn new(broker: Arc<Broker>) -> Self {
        let (waiters, ready, watches) = Default::default();
        Self { broker, waiters, ready, watches, piles_rest_until: Instant::now() }
    }

    /// After the cursors have been loaded or moved.
    pub fn restart(&mut self, books: &GroupBooks) {
        (self.ready, self.watches) = Default::default();
        for (&place, cursor) in books.cursors.iter().filter(|_| books.group.retries.is_some()) {
            self.watch(origin(place, cursor.offset), Duration::ZERO);
        }
    }

    pub fn enqueue(&mut self, request: ReceiveRequest, reply: Reply) {
        if self.waiters.len() >= WAITERS_MAX {
            let message = format!("{WAITERS_MAX} workers are waiting on this queue already: use fewer");
            return drop(reply.send(Err(Error::unavailable(message))));
        }
        let until = Instant::now() + Duration::from_millis(request.wait_ms().into());
        self.waiters.push_back(Waiter { request, reply, until });
    }

    /// What can be done now. If there is nothing, it sends off the waiters whose time is up, and says when to ask again.
    pub fn plan(&mut self, desk: &Desk<GroupBooks>) -> Result<Job, Option<Instant>> {
        let (tally, has_room, now) = (desk.tally(), desk.has_outbox_room(), Instant::now());
        let mut books = desk.books();
        let attempts_max = books.retries().attempts_max;
        books.leases.mature(attempts_max);
        while self.waiters.pop_front_if(|waiter| waiter.reply.is_closed()).is_some() {}

        let (leases, is_wanted) = (&books.leases, !self.waiters.is_empty());
        let has = |pile| self.piles_rest_until <= now && leases.first(pile).is_some();
        let may_fail = has_room && !ledger::is_full(&tally);
        if has(Pile::DoomedReplays) {
            return Ok(Job::Bury(Pile::DoomedReplays));
        } else if has(Pile::Doomed) && may_fail {
            return Ok(Job::Bury(Pile::Doomed));
        } else if is_wanted && has(Pile::Available) {
            return Ok(Job::LeaseAgain);
        } else if is_wanted && leases.may_begin_replays(tally.replays) {
            return Ok(Job::LeaseReplays);
        } else if is_wanted && may_fail && leases.room() > 0 && !self.ready.is_empty() {
            return Ok(Job::LeaseNew);
        }
        while let Some(late) = self.waiters.iter().position(|waiter| waiter.until <= now) {
            self.waiters.remove(late).into_iter().for_each(|waiter| drop(waiter.reply.send(Ok(Receipt::default()))));
        }
        // Room in the outboxes may be made by another group's delivery.
        let look_again = (!has_room).then(|| now + OUTAGE_DELAY);
        let times = [leases.deadline(), Some(self.piles_rest_until).filter(|&until| until > now), look_again];
        Err(self.waiters.iter().map(|waiter| waiter.until).chain(times.into_iter().flatten()).min())
    }

    /// Waits until a partition may have new records, or returns `None` at once. It is safe to interrupt.
    pub async fn await_records(&mut self) -> Option<()> {
        self.ready.extend(self.watches.join_next().await?.ok());
        Some(())
    }

    pub async fn work(&mut self, desk: &mut Desk<GroupBooks>, job: Job) -> Result<()> {
        let request = self.waiters.front().map(|waiter| waiter.request.clone()).unwrap_or_default();
        let bytes_max = FETCH_BYTES_PER_RECORD * request.records_max() as usize;
        let received = match job {
            Job::Bury(pile) => {
                let Ok(fetched) = self.fetch_pile(desk, pile, PAGE_BYTES).await else { return Ok(()) };
                return desk.post(move |books, draft| books.bury_doomed(draft, pile, fetched)).await;
            }
            Job::LeaseAgain => {
                let Ok(fetched) = self.fetch_pile(desk, Pile::Available, bytes_max).await else { return Ok(()) };
                desk.post(move |books, draft| books.lease_again(draft, &request, fetched)).await?
            }
            Job::LeaseReplays => desk.post(move |books, draft| books.lease_replays(draft, &request)).await?,
            Job::LeaseNew => self.lease_new(desk, request, bytes_max).await?,
        };
        if let Some(waiter) = self.waiters.pop_front_if(|_| !received.is_empty()) {
            desk.answer(waiter.reply, Ok(Receipt { received, ..Receipt::default() })).await;
        }
        Ok(())
    }

    async fn lease_new(
        &mut self,
        desk: &mut Desk<GroupBooks>,
        request: ReceiveRequest,
        bytes_max: usize,
    ) -> Result<Vec<LeasedRecord>> {
        let place = self.ready.pop_front().expect("the job was planned");
        let cursor = |desk: &Desk<GroupBooks>| origin(place, desk.books().cursors[&place].offset);
        let from = cursor(desk);
        let Ok(fetched) = self.fetch(from, bytes_max).await else {
            self.watch(from, OUTAGE_DELAY);
            return Ok(Vec::new());
        };
        let end = fetched.response.end;
        let received = desk.post(move |books, draft| Ok(books.lease_new(draft, &request, fetched))).await?;
        match cursor(desk) {
            next if next.offset < end => self.ready.push_back(place),
            next => self.watch(next, Duration::ZERO),
        }
        Ok(received)
    }

    async fn fetch_pile(
        &mut self,
        desk: &mut Desk<GroupBooks>,
        pile: Pile,
        bytes_max: usize,
    ) -> Result<Option<Fetched>> {
        let first = desk.books().leases.first(pile);
        let Some((from, true)) = first else { return Ok(None) };
        self.fetch(from, bytes_max)
            .await
            .map(Some)
            .inspect_err(|_| self.piles_rest_until = Instant::now() + OUTAGE_DELAY)
    }

    async fn fetch(&self, from: Origin, bytes_max: usize) -> Result<Fetched> {
        let (group, bytes_max) =
            (self.broker.catalog().partition(place_of(from))?.group, bytes_max.min(PAGE_BYTES) as u32);
        let request =
            FetchRequest { from: Some(From::Offset(from.offset)), bytes_max, skip_expired: true, ..Default::default() };
        let response =
            timeout(FETCH_TIME_MAX, self.broker.fetch_from(group, &request)).await.map_err(Error::unavailable)??;
        Ok(Fetched { from, response })
    }

    fn watch(&mut self, from: Origin, delay: Duration) {
        let broker = self.broker.clone();
        self.watches.spawn(async move {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            let more = async || {
                broker.await_more(broker.catalog().partition(place_of(from))?.group, from.offset, u64::MAX).await
            };
            while more().await.is_err() {
                sleep(OUTAGE_DELAY).await;
            }
            place_of(from)
        });
    }
}
