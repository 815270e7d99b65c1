//! One group's loop on its coordinator: it takes orders, and acts on time and on the catalog.

use std::{sync::Arc, time::Duration};

use cauce_proto::{
    Error, Result,
    internal::{GroupRecord, Order, Receipt, command, order::Kind},
};
use tokio::{sync::oneshot, time::Instant};

use super::{
    books::GroupBooks,
    dispatcher::{Dispatcher, Job},
    no_replay,
};
use crate::{
    broker::Broker,
    ledger::{Courier, Desk, Draft, Event, Keys, Reply, due, place_of},
    store::Session,
};

/// How many entries of dead letters the answer to a settlement waits for.
const BURIALS_AWAITED_MAX: usize = 8;
/// How long a group that Kafka's clients have left without offsets lasts, and how soon its deletion is tried again.
const UNUSED_TIME_MAX: Duration = Duration::from_secs(600);
const DELETION_INTERVAL: Duration = Duration::from_secs(5);

struct Clerk {
    broker: Arc<Broker>,
    desk: Desk<GroupBooks>,
    dispatcher: Dispatcher,
}

/// Returns the group's id once it has been deleted.
pub async fn attend(broker: Arc<Broker>, session: Session, group: Arc<GroupRecord>) -> Result<u64> {
    let (id, clock, room) = (group.id, broker.platform.clock.clone(), broker.roster_room.clone());
    let courier = Courier::new(broker.clone(), id, Arc::default());
    let desk = Desk::open(&broker, session, Keys(Some(id)), courier, move |stored| {
        GroupBooks::load(stored, group, clock, room)
    })
    .await?;

    // The last leader may have known a revision that has not reached this broker yet.
    let (mut catalogs, revision) = (broker.directory().catalog.subscribe(), desk.books().progress.revision);
    let current = catalogs.wait_for(|catalog| catalog.groups.get(&id).is_none_or(|group| group.revision >= revision));
    let Some(group) = current.await.map_err(Error::unavailable)?.groups.get(&id).cloned() else { return Ok(id) };
    let mut clerk = Clerk { dispatcher: Dispatcher::new(broker.clone()), broker, desk };
    clerk.adopt(group).await?;
    let mut unused_since = None;
    loop {
        let (plan, may_post) = (clerk.dispatcher.plan(&clerk.desk), clerk.desk.may_post());
        let (job, plan_at) = (plan.ok(), plan.err().flatten());
        let (expiry, deletion) = {
            let books = clerk.desk.books();
            unused_since = books.is_unused().then(|| unused_since.unwrap_or_else(Instant::now));
            let grace = if books.roster.is_abandoned() { DELETION_INTERVAL } else { UNUSED_TIME_MAX };
            let expiry = books.members.deadline().into_iter().chain(books.roster.deadline()).min();
            (expiry, unused_since.map(|since| since + grace))
        };
        tokio::select! {
            event = clerk.desk.next() => match event? {
                Event::Progress => {}
                Event::Sweep => clerk.desk.sweep().await?,
                Event::Embargo(embargo, reply) => clerk.desk.embargo(embargo, reply).await?,
                Event::Order(order, reply) => clerk.obey(*order, reply).await?,
            },
            Ok(()) = catalogs.changed() => {
                let Some(group) = catalogs.borrow_and_update().groups.get(&id).cloned() else { return Ok(id) };
                if group.revision > clerk.desk.books().progress.revision {
                    clerk.adopt(group).await?;
                }
            }
            Some(job) = async { job }, if may_post => clerk.dispatcher.work(&mut clerk.desk, job).await?,
            Some(()) = clerk.dispatcher.await_records() => {}
            Some(()) = due(plan_at) => {}
            Some(()) = due(expiry), if may_post => clerk.desk.post(GroupBooks::expire).await?,
            Some(()) = due(deletion), if may_post => {
                unused_since = None;
                clerk.abandon(id).await?;
            }
        }
    }
}

impl Clerk {
    async fn adopt(&mut self, group: Arc<GroupRecord>) -> Result<()> {
        self.desk.post(|books, draft| books.adopt(draft, group)).await?;
        self.dispatcher.restart(&self.desk.books());
        Ok(())
    }

    /// The group first stops taking orders, so that no commit is acknowledged and then deleted.
    async fn abandon(&mut self, id: u64) -> Result<()> {
        let (broker, (reply, committed)) = (self.broker.clone(), oneshot::channel());
        tokio::spawn(async move {
            if committed.await.is_ok() {
                let _tried_again = broker.routine(command::Kind::DropGroup(id)).await;
            }
        });
        let abandon = |books: &mut GroupBooks, draft: &mut Draft| {
            books.roster.abandon(draft);
            Ok(Receipt::default())
        };
        self.desk.serve(reply, abandon).await
    }

    async fn obey(&mut self, Order { revision, kind, .. }: Order, reply: Reply) -> Result<()> {
        if revision > self.desk.books().progress.revision {
            drop(reply.send(Err(Error::unavailable("the group's coordinator has not heard of its latest change yet"))));
            return Ok(());
        }
        let (broker, has_room) = (self.broker.id, self.desk.has_outbox_room());
        match kind {
            Some(Kind::Receive(request)) => self.dispatcher.enqueue(request, reply),
            Some(Kind::Settle(request)) => {
                let lost = self.desk.post(|books, draft| books.settle(draft, request)).await?;
                // So that a worker finds the dead letters of what it has just rejected.
                for _ in 0..BURIALS_AWAITED_MAX {
                    let Ok(job @ Job::Bury(_)) = self.dispatcher.plan(&self.desk) else { break };
                    self.dispatcher.work(&mut self.desk, job).await?;
                }
                self.desk.answer(reply, Ok(Receipt { lost, ..Receipt::default() })).await;
            }
            Some(Kind::Kafka(order)) => {
                let catalog = self.broker.catalog();
                let obey = move |books: &mut GroupBooks, draft: &mut Draft| {
                    Ok(Receipt { kafka: Some(books.obey_kafka(draft, &catalog, *order)?.into()), ..Receipt::default() })
                };
                self.desk.serve(reply, obey).await?;
            }
            kind => self.desk.serve(reply, move |books, draft| decide(books, draft, kind, broker, has_room)).await?,
        }
        Ok(())
    }
}

/// The orders that need nothing from outside the ledger.
fn decide(
    books: &mut GroupBooks,
    draft: &mut Draft,
    order: Option<Kind>,
    broker: u32,
    has_room: bool,
) -> Result<Receipt> {
    let mut receipt = Receipt::default();
    match order {
        Some(Kind::Standing(_)) => receipt.standing = Some(books.standing(draft, broker, has_room)?),
        Some(Kind::Join(member)) => receipt.member = books.join(draft, member)?,
        Some(Kind::Heartbeat(request)) => receipt.heartbeat = Some(books.heartbeat(draft, request)?),
        Some(Kind::Commit(request)) => books.commit(draft, request)?,
        Some(Kind::Reject(rejection)) => books.reject(draft, *rejection, has_room)?,
        Some(Kind::Leave(request)) => books.leave(draft, request.session.unwrap_or_default()),
        Some(Kind::TakeBack(request)) => books.take_back(draft, &request.leases),
        Some(Kind::Replay(_)) if books.roster.is_open() => return Err(no_replay(&books.group.name)),
        Some(Kind::Replay(mut replay)) => {
            replay.letters.retain(|&letter| books.cursors.contains_key(&place_of(letter)));
            receipt.count = draft.replay(&replay)?;
        }
        Some(Kind::Discard(discard)) => {
            discard.letters.iter().for_each(|&letter| books.leases.remove_replay(draft, letter));
            receipt.count = draft.discard(&discard)?;
        }
        _ => return Err(Error::invalid("the order is unknown to this broker's release")),
    }
    Ok(receipt)
}
