//! Waits for any of a task's partitions, and reads it through the ordinary fetch path.

use std::{pin::pin, time::Duration};

use cauce_proto::{
    Result,
    internal::Fetched,
    v1::{FetchRequest, FetchResponse, fetch_request::From},
};
use cauce_replication::GroupId;
use futures_util::{
    FutureExt,
    future::{self, BoxFuture},
};
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, timeout},
};

use super::{
    Task,
    backlog::{Backlog, Feed},
};
use crate::{broker::Broker, ledger::due};

const FETCH_BYTES: u32 = 1 << 20;
/// A few times what a run of a guest aims to take.
const SEAT_TIME_MAX: Duration = Duration::from_millis(400);

/// What a task needs for its next step.
#[derive(Clone, PartialEq, Eq)]
pub struct Want {
    /// The first that has anything is read.
    pub wishes: Vec<Wish>,
    /// It has something to run anyway, so it needs only a turn. Any records that are there may come along.
    pub has_work: bool,
}

/// Whatever is new in one partition.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Wish {
    pub feed: Feed,
    pub offset: u64,
    /// The index of the last tide that has been taken.
    pub tide: u64,
    /// From when on it is to be read even if it has nothing, with its end confirmed by its leader.
    pub confirm_at: Option<Instant>,
}

/// A turn to run, and what has been fetched for it.
pub struct Supply {
    pub backlog: Option<Backlog>,
    pub seat: Option<OwnedSemaphorePermit>,
    _turn: Option<OwnedSemaphorePermit>,
}

pub struct Source {
    task: Task,
    /// Sorted by feed, each with an offset that the partition is known to reach.
    partitions: Vec<(Feed, GroupId, u64)>,
    /// Kept here, so that a wait that is interrupted keeps its place in line.
    fetch: Option<(Want, BoxFuture<'static, Result<Supply>>)>,
}

impl Source {
    pub fn new(task: Task, groups: Vec<(Feed, GroupId)>) -> Self {
        Self { task, partitions: groups.into_iter().map(|(feed, group)| (feed, group, 0)).collect(), fetch: None }
    }

    /// Gives up a read for anything else, and whatever it holds.
    pub fn keep_for(&mut self, want: Option<&Want>) {
        self.fetch.take_if(|(begun, _)| Some(&*begun) != want);
    }

    pub async fn read(&mut self, want: Want) -> Result<Supply> {
        let position = |feed| {
            self.partitions.binary_search_by_key(&feed, |partition| partition.0).expect("it was given every feed")
        };
        let (_, fetch) = self.fetch.get_or_insert_with(|| {
            let locate =
                |&wish: &Wish| (wish, self.partitions[position(wish.feed)].1, self.partitions[position(wish.feed)].2);
            let fetch = supply(self.task.clone(), want.wishes.iter().map(locate).collect(), want.has_work).boxed();
            (want, fetch)
        });
        let supply = fetch.await;
        self.fetch = None;
        if let Ok(Supply { backlog: Some(backlog), .. }) = &supply {
            let at = position(backlog.feed);
            self.partitions[at].2 = backlog.end;
        }
        supply
    }
}

async fn supply(
    Task { broker, shares, .. }: Task,
    wishes: Vec<(Wish, GroupId, u64)>,
    has_work: bool,
) -> Result<Supply> {
    // An idle task must not sit on a turn.
    let waits = wishes.into_iter().map(|(wish, group, end)| await_news(&broker, wish, group, end).boxed());
    let first = future::select_all(waits.chain([future::pending().boxed()])).map(|(ready, ..)| ready);
    let ready = if has_work { first.now_or_never() } else { Some(first.await) }.transpose()?;
    let _turn = shares.turns.clone().acquire_owned().await.ok();
    let mut seat = shares.seats.clone().acquire_owned().await.ok();
    let Some((Wish { feed, offset, confirm_at, .. }, group)) = ready else {
        return Ok(Supply { backlog: None, seat, _turn });
    };

    let local = broker.local_bounds(group);
    // A table is loaded only once a confirmed end has been reached. An input needs that only to go idle.
    let has_records = local.is_some_and(|bounds| bounds.end > offset);
    let confirm = confirm_at.is_some_and(|at| at <= Instant::now()) && !(has_records && matches!(feed, Feed::Input(_)));
    let fetched = match local.filter(|bounds| bounds.end == offset && !confirm) {
        // Only the tide has moved, and an old one is still true.
        Some(bounds) => {
            let response = FetchResponse { offset, next_offset: offset, end: offset, ..FetchResponse::default() };
            Fetched { response: Some(response), tide: Some(bounds.tide), ..Fetched::default() }
        }
        None => {
            let from = Some(From::Offset(offset));
            let request =
                FetchRequest { from, bytes_max: FETCH_BYTES, encoded: true, skip_expired: true, ..Default::default() };
            seated(&mut seat, broker.fetch_stamped(group, &request, confirm)).await?
        }
    };
    Ok(Supply { backlog: Some(Backlog::new(feed, offset, confirm, fetched)), seat, _turn })
}

/// Gives up the seat if the work takes long, so that neither a guest that spins nor a partition that is down holds up others.
pub async fn seated<T>(seat: &mut Option<OwnedSemaphorePermit>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    match timeout(SEAT_TIME_MAX, &mut work).await {
        Ok(done) => done,
        Err(_) => {
            *seat = None;
            work.await
        }
    }
}

async fn await_news(broker: &Broker, wish: Wish, group: GroupId, end: u64) -> Result<(Wish, GroupId)> {
    if end <= wish.offset {
        tokio::select! {
            biased;
            Some(()) = due(wish.confirm_at) => {}
            news = broker.await_more(group, wish.offset, wish.tide) => news?,
        }
    }
    Ok((wish, group))
}
