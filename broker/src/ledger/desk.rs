//! Where a ledger is written: entries are drafted, proposed and committed, and then their parcels and answers go out.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use cauce_proto::{
    Error, Reason, Result,
    internal::{Embargo, Order, Receipt, Tally, order::Kind},
};
use cauce_replication::GroupId;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use super::{Courier, Draft, Keys, Ledger, Parcels, Reply, Sequel, Space};
use crate::{
    broker::Broker,
    node::Published,
    pools::{blocking, blocking_behind},
    store::{Commit, Patch, PatchBuilder, Session},
};

/// How long deliveries, and changes with nothing to deliver, wait to be recorded along with some other entry.
const SWEEP_DELAY: Duration = Duration::from_millis(20);

/// How long a draft takes sequels for.
const SEQUELS_TIME_MAX: Duration = Duration::from_secs(1);

/// How long a leader waits before it starts a writer again after an error.
const RESTART_DELAY: Duration = Duration::from_millis(100);

/// How long a backup may keep outputs waiting.
pub const EMBARGO_TIME_MAX: Duration = Duration::from_secs(20);

/// What one kind of group keeps in memory beside its [`Ledger`].
pub trait Books: Send + 'static {
    /// How many entries may be on their way to a majority.
    const COMMITS_MAX: usize;
    /// Whether drafting runs users' code.
    const RUNS_GUESTS: bool = false;
    const PROGRESS: Space = Space::Progress;

    /// Adds the changes that it has made only in memory.
    fn write_back(&mut self, _patch: &mut PatchBuilder) {}

    /// Adds to an entry that has all its other changes.
    fn amend(&mut self, _patch: &mut PatchBuilder) {}

    /// Its record of progress, encoded.
    fn progress(&mut self, tally: Tally) -> Vec<u8>;
}

pub struct Desk<B> {
    /// Locked only by the blocking work that this desk is waiting for.
    books: Arc<Mutex<(B, Ledger)>>,
    session: Session,
    /// Oldest first.
    postings: VecDeque<Posting>,
    /// What the last of them is.
    last: Last,
    courier: Courier,
    orders: mpsc::Receiver<(Order, Reply)>,
    sweep_at: Option<Instant>,
    /// A sweep is planned for as long as there is one, to close it.
    aside: Option<Aside>,
    withheld: Option<Withheld>,
}

/// The parcels that have committed under an embargo.
struct Withheld {
    ticket: u64,
    until: Instant,
    parcels: Parcels,
}

enum Drafted {
    Closed {
        patch: Patch,
        may_linger: bool,
    },
    /// For at most this long in all.
    SetAside(Duration),
}

/// A draft that is waiting for a sequel.
struct Aside {
    since: Instant,
    parcels: Parcels,
}

/// An entry that has not committed yet, and what it releases.
struct Posting {
    commit: Commit,
    parcels: Parcels,
    may_linger: bool,
    answers: Vec<(Reply, Result<Receipt>)>,
}

impl Posting {
    fn new(commit: Commit, parcels: Parcels) -> Self {
        Self { commit, parcels, may_linger: false, answers: Vec::new() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Last {
    /// An entry, proposed after the latest order came or before.
    Fresh,
    Stale,
    /// A check of the leadership, which begins only once it is the oldest.
    Confirmation,
}

pub enum Event {
    /// An entry has committed, or parcels have arrived.
    Progress,
    /// Time to [`sweep`](Desk::sweep).
    Sweep,
    /// For [`embargo`](Desk::embargo).
    Embargo(Embargo, Reply),
    Order(Box<Order>, Reply),
}

impl<B: Books> Desk<B> {
    /// `load` reads the books and their tally.
    pub async fn open(
        broker: &Broker,
        mut session: Session,
        keys: Keys,
        mut courier: Courier,
        load: impl FnOnce(&Draft) -> Result<(B, Tally)> + Send + 'static,
    ) -> Result<Self> {
        let view = session.view();
        let load = move || {
            let mut ledger = Ledger::at(keys);
            let (books, tally) = load(&Draft::new(&mut ledger, view.clone()))?;
            ledger.load(view, tally).map(|parcels| ((books, ledger), parcels))
        };
        let (books, parcels) = blocking(load).await?;
        courier.expect(&parcels);
        // So the outbox waits for the first call of `next`, by when the writer has a catalog that knows its topics.
        let outbox = Posting::new(session.propose(Default::default()).await, parcels);
        let orders = broker.mailboxes.open(courier.writer());
        let (books, postings) = (Mutex::new(books).into(), [outbox].into());
        Ok(Self {
            books,
            session,
            postings,
            last: Last::Stale,
            courier,
            orders,
            sweep_at: None,
            aside: None,
            withheld: None,
        })
    }

    pub fn books(&self) -> MappedMutexGuard<'_, B> {
        MutexGuard::map(self.books.lock(), |(books, _)| books)
    }

    /// For another writer, with keys of its own.
    pub fn share_session(&self) -> Session {
        self.session.share()
    }

    pub fn tally(&self) -> Tally {
        self.books.lock().1.tally
    }

    pub fn may_post(&self) -> bool {
        self.postings.len() < B::COMMITS_MAX
    }

    pub fn has_outbox_room(&self) -> bool {
        self.courier.has_room()
    }

    /// Drafts an entry, and proposes it if it changes anything and waits for no sequel. An error ends the desk.
    pub async fn post<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut B, &mut Draft) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (books, view) = (self.books.clone(), self.session.view());
        let has_parcels = self.aside.as_ref().is_some_and(|aside| !aside.parcels.is_empty());
        let draft = move || {
            let (books, ledger) = &mut *books.lock();
            let mut draft = Draft::new(ledger, view);
            let done = work(books, &mut draft)?;
            let patience = match draft.sequel {
                Sequel::Certain => SEQUELS_TIME_MAX,
                Sequel::Possible if !has_parcels && !draft.has_parcels() => SWEEP_DELAY,
                _ => {
                    let may_linger = draft.may_linger && !has_parcels;
                    let (patch, parcels) = draft.close(books);
                    return Ok((done, Drafted::Closed { patch, may_linger }, parcels));
                }
            };
            Ok((done, Drafted::SetAside(patience), draft.set_aside()))
        };
        let (done, drafted, own) = if B::RUNS_GUESTS { blocking_behind(draft).await } else { blocking(draft).await }?;
        self.courier.expect(&own);
        let Aside { since, mut parcels } =
            self.aside.take().unwrap_or_else(|| Aside { since: Instant::now(), parcels: Vec::new() });
        parcels.extend(own);
        let (patch, may_linger) = match drafted {
            Drafted::Closed { patch, may_linger } => (patch, may_linger),
            Drafted::SetAside(patience) => {
                (self.sweep_at, self.aside) = (Some(since + patience), Some(Aside { since, parcels }));
                return Ok(done);
            }
        };
        self.sweep_at = None;
        if !patch.is_empty() {
            let commit = self.session.propose(patch).await;
            self.postings.push_back(Posting { may_linger, ..Posting::new(commit, parcels) });
            self.last = Last::Fresh;
        }
        Ok(done)
    }

    /// Likewise for an order. `work` may refuse it, with any reason but `Internal`, before it has changed anything.
    pub async fn serve(
        &mut self,
        reply: Reply,
        work: impl FnOnce(&mut B, &mut Draft) -> Result<Receipt> + Send + 'static,
    ) -> Result<()> {
        let answer = self.post(|books, draft| match work(books, draft) {
            Err(error) if error.reason() == Reason::Internal => Err(error),
            answer => Ok(answer),
        });
        let answer = answer.await?;
        self.answer(reply, answer).await;
        Ok(())
    }

    /// Answers once all that has been proposed has committed, and this is known to have been the leader when it decided.
    pub async fn answer(&mut self, reply: Reply, answer: Result<Receipt>) {
        assert!(self.aside.is_none(), "an answer waits for all that has been drafted");
        if !matches!((self.last, self.postings.len()), (Last::Fresh, 1..) | (Last::Confirmation, 2..)) {
            self.last = Last::Confirmation;
            let commit = self.session.propose(Default::default()).await;
            self.postings.push_back(Posting::new(commit, Vec::new()));
        }
        self.postings.back_mut().expect("there is one now").answers.push((reply, answer));
    }

    /// Likewise for what is true for good once it has committed, whoever leads by then.
    pub fn answer_with_fact(&mut self, reply: Reply, fact: Receipt) {
        assert!(self.aside.is_none(), "an answer waits for all that has been drafted");
        match self.postings.back_mut() {
            Some(posting) => posting.answers.push((reply, Ok(fact))),
            None => drop(reply.send(Ok(fact))),
        }
    }

    /// An embargo is only in this desk's memory. So if its ticket is still good when it is lifted, and the answer finds that this is
    /// still the leader, then nobody has delivered anything that committed in between. A new one takes the place of any other.
    pub async fn embargo(&mut self, Embargo { ticket }: Embargo, reply: Reply) -> Result<()> {
        self.forgo_sequel().await?;
        let answer = if ticket == 0 {
            let (ticket, parcels) = (fastrand::u64(1..), self.withheld.take().map(|it| it.parcels).unwrap_or_default());
            self.withheld = Some(Withheld { ticket, until: Instant::now() + EMBARGO_TIME_MAX, parcels });
            Ok(Receipt { ticket, ..Receipt::default() })
        } else if self.withheld.as_ref().is_some_and(|withheld| withheld.ticket == ticket) {
            self.lift();
            Ok(Receipt::default())
        } else {
            Err(Error::new(Reason::Fenced, "a task or group went on before the cut was made"))
        };
        self.answer(reply, answer).await;
        Ok(())
    }

    /// Closes a draft that has been set aside, if there is one.
    pub async fn forgo_sequel(&mut self) -> Result<()> {
        if self.aside.is_some() { self.sweep().await } else { Ok(()) }
    }

    /// Records deliveries that no other entry has taken along, and closes a draft that was set aside.
    pub async fn sweep(&mut self) -> Result<()> {
        self.post(|_, _| Ok(())).await
    }

    /// Must be called for entries to commit and parcels to travel. It is safe to interrupt.
    pub async fn next(&mut self) -> Result<Event> {
        let may_post = self.may_post();
        tokio::select! {
            biased;
            Some(committed) = next_commit(&mut self.postings) => {
                let Posting { parcels, may_linger, answers, .. } = committed?;
                self.session.settle();
                match &mut self.withheld {
                    Some(withheld) => withheld.parcels.extend(parcels),
                    None => self.courier.dispatch(parcels, may_linger),
                }
                answers.into_iter().for_each(|(reply, answer)| drop(reply.send(answer)));
                Ok(Event::Progress)
            }
            Some(delivery) = self.courier.delivered() => {
                self.books.lock().1.mark_delivered(delivery?);
                self.sweep_at.get_or_insert_with(|| Instant::now() + SWEEP_DELAY);
                Ok(Event::Progress)
            }
            Some(()) = due(self.withheld.as_ref().map(|withheld| withheld.until)) => {
                self.lift();
                Ok(Event::Progress)
            }
            Some(()) = due(self.sweep_at), if may_post => Ok(Event::Sweep),
            mail = self.orders.recv(), if may_post => {
                let (order, reply) = mail.ok_or(Error::not_leader(None))?;
                if self.last == Last::Fresh {
                    self.last = Last::Stale;
                }
                Ok(match order.kind {
                    Some(Kind::Embargo(embargo)) => Event::Embargo(embargo, reply),
                    _ => Event::Order(order.into(), reply),
                })
            }
        }
    }

    fn lift(&mut self) {
        self.courier.dispatch(self.withheld.take().map(|withheld| withheld.parcels).unwrap_or_default(), false);
    }
}

/// Runs a Store's writer whenever this broker leads it. Ending a run discards all that it has not committed.
pub async fn while_leading<F: Future<Output = Result<Infallible>>>(
    group: GroupId,
    mut replica: Published,
    run: impl Fn() -> F,
) {
    while replica.leadership.wait_for(|leadership| leadership.term.is_some()).await.is_ok()
        && replica.progress().is_ok()
    {
        tokio::select! {
            _ = replica.leadership.changed() => {}
            Err(error) = run() => {
                if !error.is_retryable() {
                    tracing::warn!(group, %error, "restarting a task or coordinator");
                }
                sleep(RESTART_DELAY).await;
            }
        }
    }
}

// Each of these returns `None` at once if there is nothing to wait for, and is safe to interrupt.

async fn next_commit(postings: &mut VecDeque<Posting>) -> Option<Result<Posting>> {
    let committed = (&mut postings.front_mut()?.commit).await;
    postings.pop_front().map(|posting| committed.map(|()| posting))
}

pub async fn due(deadline: Option<Instant>) -> Option<()> {
    let deadline = deadline?;
    // A timer would take until its next tick even for a time that has passed.
    if deadline > Instant::now() {
        sleep_until(deadline).await;
    }
    Some(())
}
