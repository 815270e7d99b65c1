//! Looking at a group's dead letters, and resolving them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
};

use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    internal::{Deed, Discard, Letter, Letters, LettersRequest, Origin, Replay, order::Kind},
    v1::{
        self, DeadLetterCause, DeadLetterFilter, DiscardDeadLettersRequest, DiscardDeadLettersResponse,
        ListDeadLettersRequest, ListDeadLettersResponse, ReplayDeadLettersRequest, ReplayDeadLettersResponse,
        SummarizeDeadLettersRequest, SummarizeDeadLettersResponse,
    },
};
use futures_util::future::try_join_all;
use prost::Message;

use super::{
    PAGES_AT_ONCE_MAX,
    orders::{self, Address},
};
use crate::{
    broker::Broker,
    catalog::Group,
    coordinator,
    ledger::{Draft, Keys, Ledger, Name, PAGE_BYTES, cause_of},
    pools::blocking,
    route::Call,
    security::REASON_BYTES_MAX,
    store::View,
};

/// How many causes a summary tells apart, and how many of those and of the discards it gives.
const CAUSES_MAX: usize = 10_000;
const LISTED_MAX: usize = 100;
/// A list goes on to the next ledger until it has this much.
const LIST_BYTES_MIN: usize = 64 << 10;

/// Goes through the dead letters of one group, a page at a time.
struct Scan {
    ledgers: Vec<Address>,
    filter: DeadLetterFilter,
    bare: bool,
    /// The next ledger, and the place in it.
    at: (usize, Origin),
    /// The first pages of the ledgers from there on. A function may have thousands, most of them empty.
    ahead: VecDeque<Letters>,
    /// How many to read next. It doubles until a ledger has a second page.
    stride: usize,
}

impl Broker {
    pub async fn list_dead_letters(&self, request: ListDeadLettersRequest) -> Result<ListDeadLettersResponse> {
        let mut scan = Scan { bare: false, ..self.scan(&request.group, request.filter).await? };
        if !request.page_token.is_empty() {
            let parts = request.page_token.split_at_checked(size_of::<u64>());
            let at =
                parts.and_then(|(ledger, origin)| Some((u64::from_key(ledger)? as usize, Origin::from_key(origin)?)));
            scan.at = at.ok_or(Error::invalid("the page token is not one that was given: begin again with none"))?;
        }
        let (mut dead_letters, mut bytes) = (Vec::new(), 0);
        while bytes < LIST_BYTES_MIN
            && let Some((_, page)) = scan.next(self).await?
        {
            bytes += page.letters.iter().map(Message::encoded_len).sum::<usize>();
            dead_letters.extend(page.letters.into_iter().filter_map(|listed| listed.letter));
        }
        let token = || [(scan.at.0 as u64).to_key(), scan.at.1.to_key()].concat().into();
        Ok(ListDeadLettersResponse {
            dead_letters,
            next_page_token: if scan.at.0 < scan.ledgers.len() { token() } else { Bytes::new() },
        })
    }

    pub async fn summarize_dead_letters(
        &self,
        request: SummarizeDeadLettersRequest,
    ) -> Result<SummarizeDeadLettersResponse> {
        let (mut scan, mut count) = (self.scan(&request.group, request.filter).await?, 0);
        let (mut causes, mut discards) = (BTreeMap::<String, DeadLetterCause>::new(), BTreeMap::<_, u64>::new());
        while let Some((_, page)) = scan.next(self).await? {
            for letter in page.letters.into_iter().filter_map(|listed| listed.letter) {
                let (pattern, time) = (cause_of(&letter.error), letter.failed_at);
                count += 1;
                if causes.len() < CAUSES_MAX || causes.contains_key(&pattern) {
                    let new = DeadLetterCause { count: 0, example: Some(letter), first_at: time, last_at: time };
                    let cause = causes.entry(pattern).or_insert(new);
                    (cause.count, cause.first_at, cause.last_at) =
                        (cause.count + 1, cause.first_at.min(time), cause.last_at.max(time));
                }
            }
            page.discards
                .into_iter()
                .for_each(|discard| *discards.entry((discard.time, discard.reason)).or_default() += discard.count);
            (LISTED_MAX..discards.len()).for_each(|_| drop(discards.pop_first()));
        }
        let mut causes = Vec::from_iter(causes.into_values());
        causes.sort_by_key(|cause| Reverse(cause.count));
        causes.truncate(LISTED_MAX);
        let discards =
            discards.into_iter().rev().map(|((time, reason), count)| v1::Discard { time, reason, count }).collect();
        Ok(SummarizeDeadLettersResponse { count, causes, discards })
    }

    pub async fn replay_dead_letters(
        &self,
        deed: &Deed,
        request: ReplayDeadLettersRequest,
    ) -> Result<ReplayDeadLettersResponse> {
        let scan = self.scan(&request.group, request.filter).await?;
        if let group @ Group::Outside(_) = self.catalog().group(&request.group)?
            && self.standings(group).await?.iter().any(|standing| standing.has_kafka_clients)
        {
            return Err(coordinator::no_replay(group.name()));
        }
        self.announce(deed).await?;
        Ok(ReplayDeadLettersResponse {
            count: self.order_each(scan, |letters| Kind::Replay(Replay { letters })).await?,
        })
    }

    pub async fn discard_dead_letters(
        &self,
        deed: &Deed,
        request: DiscardDeadLettersRequest,
    ) -> Result<DiscardDeadLettersResponse> {
        let (DiscardDeadLettersRequest { group, filter, reason }, time) = (request, self.platform.clock.now());
        if reason.trim().is_empty() || reason.len() > REASON_BYTES_MAX {
            return Err(Error::invalid(format_args!(
                "a discard is kept on record: give a reason of up to {REASON_BYTES_MAX} bytes"
            )));
        }
        let discard = |letters| Kind::Discard(Discard { letters, time, reason: reason.clone() });
        let scan = self.scan(&group, filter).await?;
        self.announce(&Deed { reason: reason.clone(), ..deed.clone() }).await?;
        let count = self.order_each(scan, discard).await?;
        Ok(DiscardDeadLettersResponse { count })
    }

    pub async fn letters_here(
        &self,
        LettersRequest { group, owner, from, filter, bare }: LettersRequest,
    ) -> Result<Letters> {
        let replica = self.directory().sound_replica(group)?;
        let store = replica.store.clone().ok_or(Error::invalid("that group is not a Store"))?;
        self.node.confirm(group).await?;
        let _room = self.fetch_room.take(2 * PAGE_BYTES).await?;
        let (from, filter) = (from.unwrap_or_default(), filter.unwrap_or_default());
        let page =
            blocking(move || Draft::new(&mut Ledger::at(Keys(owner)), View::of(store)).list(from, &filter, bare))
                .await?;
        // Only afterwards, or a Store that was deleted meanwhile would pass for one with nothing in it.
        replica.progress().map(|_| page)
    }

    pub(super) async fn count_dead_letters(&self, group: &str, is_counted: impl Fn(Origin) -> bool) -> Result<u64> {
        let (mut scan, mut count) = (self.scan(group, None).await?, 0);
        while let Some((_, page)) = scan.next(self).await? {
            count += page.letters.iter().filter(|letter| letter.origin.is_some_and(&is_counted)).count() as u64;
        }
        Ok(count)
    }

    async fn scan(&self, group: &str, filter: Option<DeadLetterFilter>) -> Result<Scan> {
        let (catalog, filter) = (self.catalog_confirmed().await?, filter.unwrap_or_default());
        let mut ledgers = orders::addresses(&catalog, catalog.group(group)?)?;
        if let Some(partition) = filter.partition.filter(|_| ledgers[0].owner.is_none()) {
            ledgers = ledgers.get(partition as usize).copied().into_iter().collect();
        }
        Ok(Scan { ledgers, filter, bare: true, at: Default::default(), ahead: VecDeque::new(), stride: 1 })
    }

    /// Makes an order of each page, and returns how many letters they found.
    async fn order_each(&self, mut scan: Scan, order: impl Fn(Vec<Origin>) -> Kind) -> Result<u64> {
        let mut count = 0;
        while let Some((ledger, page)) = scan.next(self).await? {
            let origins = Vec::from_iter(page.letters.into_iter().filter_map(|Letter { origin, .. }| origin));
            if !origins.is_empty() {
                count += self.order(ledger, 0, order(origins)).await?.count;
            }
        }
        Ok(count)
    }
}

impl Scan {
    async fn next(&mut self, broker: &Broker) -> Result<Option<(Address, Letters)>> {
        let Some(&ledger) = self.ledgers.get(self.at.0) else { return Ok(None) };
        if self.ahead.is_empty() {
            let places = [self.at.1].into_iter().chain(std::iter::repeat(Origin::default()));
            let ledgers = self.ledgers[self.at.0..].iter().zip(places).take(self.stride);
            let reads = Vec::from_iter(ledgers.map(|(&ledger, from)| self.read(broker, ledger, from)));
            self.ahead = try_join_all(reads).await?.into();
            self.stride = PAGES_AT_ONCE_MAX.min(2 * self.stride);
        }
        let page = self.ahead.pop_front().expect("a page was read");
        match page.next {
            Some(next) => (self.at.1, self.ahead, self.stride) = (next, VecDeque::new(), 1),
            None => self.at = (self.at.0 + 1, Origin::default()),
        }
        Ok(Some((ledger, page)))
    }

    async fn read(&self, broker: &Broker, Address { store, owner }: Address, from: Origin) -> Result<Letters> {
        let request = LettersRequest {
            group: store,
            owner,
            from: Some(from),
            filter: Some(self.filter.clone()),
            bare: self.bare,
        };
        broker.route(store, Call::Read, |target| broker.ask(target, request.clone())).await
    }
}
