//! The records of a queue that have been received and are not done with.
//!
//! Each is leased, waiting out a backoff, available to be received again, or doomed to become a dead letter. The records
//! themselves stay in the log, or among the dead letters if they are replays.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    time::Duration,
};

use cauce_proto::{
    Result,
    internal::{LeaseRecord, Origin},
    v1::{self, FetchResponse, GroupPartition, LeasedRecord, Outcome, ReceiveRequest, SettleRequest},
};
use prost::Message;
use tokio::time::Instant;

use super::books::GroupBooks;
use crate::{
    ledger::{Draft, PAGE_BYTES, Place, Space, origin, place_of},
    retry::Retries,
};

/// A queue that has this many offers no new records.
const LEASES_MAX: usize = 10_000;
/// Replays have room of their own, since they may be the way out of a queue that is full.
const REPLAYS_MAX: usize = 1000;
const BURIALS_AT_ONCE_MAX: usize = 1000;

#[derive(Default)]
pub struct Leases {
    open: BTreeMap<Origin, Lease>,
    /// Each is either here, or in one of the piles.
    timeline: BTreeSet<(Instant, Origin)>,
    piles: [BTreeSet<Origin>; 3],
    /// How many are replays.
    replays: usize,
}

#[derive(Clone, Copy)]
struct Lease {
    /// 0 once it has been released or rejected.
    number: u64,
    attempts: u32,
    is_replay: bool,
    due: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pile {
    Available,
    Doomed,
    /// These are dead letters already, and so need no room.
    DoomedReplays,
}

/// What a partition has from an origin on.
pub struct Fetched {
    pub from: Origin,
    pub response: FetchResponse,
}

impl Leases {
    pub fn load(stored: &Draft, now: i64) -> Result<Self> {
        let mut leases = Self::default();
        stored.for_each(Space::Leases, |origin, record: LeaseRecord| {
            // Clocks differ, so none is made to last longer than it was meant to in all.
            let wait_ms = record.due.saturating_sub(now).clamp(0, record.wait_ms.into());
            leases.index(origin, &record, wait_ms as u64);
        })?;
        Ok(leases)
    }

    pub fn room(&self) -> usize {
        LEASES_MAX.saturating_sub(self.open.len() - self.replays)
    }

    /// `marked` is how many dead letters are to be replayed in all.
    pub fn may_begin_replays(&self, marked: u64) -> bool {
        self.replays < REPLAYS_MAX.min(marked as usize)
    }

    /// Within its partition. Replays do not count.
    pub fn inputs_before(&self, end: Origin) -> u64 {
        self.open.range(Origin { offset: 0, ..end }..end).filter(|(_, lease)| !lease.is_replay).count() as u64
    }

    /// When the next lease or backoff ends.
    pub fn deadline(&self) -> Option<Instant> {
        self.timeline.first().map(|(due, _)| *due)
    }

    /// Sorts those whose time has come. Nothing is stored, since it follows from what is.
    pub fn mature(&mut self, attempts_max: u32) {
        while let Some(&(_, origin)) = self.timeline.first().filter(|(due, _)| *due <= Instant::now()) {
            self.timeline.pop_first();
            let lease = self.open[&origin];
            self.piles[if lease.attempts < attempts_max { Pile::Available } else { lease.doom() } as usize]
                .insert(origin);
        }
    }

    /// The first of a pile, and whether its record must be read from the log.
    pub fn first(&self, pile: Pile) -> Option<(Origin, bool)> {
        self.pile(pile).first().map(|origin| (*origin, !self.open[origin].is_replay))
    }

    pub fn clear(&mut self, draft: &mut Draft, place: Place) {
        Vec::from_iter(self.open.range(within(place)).map(|(&origin, _)| origin))
            .into_iter()
            .for_each(|origin| self.remove(draft, origin));
    }

    pub fn remove(&mut self, draft: &mut Draft, origin: Origin) {
        if self.unindex(origin) {
            draft.delete(Space::Leases, origin);
        }
    }

    pub fn remove_replay(&mut self, draft: &mut Draft, origin: Origin) {
        if self.open.get(&origin).is_some_and(|lease| lease.is_replay) {
            self.remove(draft, origin);
        }
    }

    fn put(&mut self, draft: &mut Draft, origin: Origin, record: LeaseRecord, now: i64) {
        draft.put(
            Space::Leases,
            origin,
            &LeaseRecord { due: now.saturating_add(record.wait_ms.into()), ..record.clone() },
        );
        self.unindex(origin);
        self.index(origin, &record, record.wait_ms.into());
    }

    fn index(
        &mut self,
        origin: Origin,
        &LeaseRecord { number, attempts, is_replay, is_rejected, .. }: &LeaseRecord,
        wait_ms: u64,
    ) {
        let due = Instant::now() + Duration::from_millis(wait_ms);
        let lease = Lease { number, attempts, is_replay, due };
        self.open.insert(origin, lease);
        self.replays += usize::from(is_replay);
        if is_rejected {
            self.piles[lease.doom() as usize].insert(origin);
        } else {
            self.timeline.insert((due, origin));
        }
    }

    fn unindex(&mut self, origin: Origin) -> bool {
        let Some(lease) = self.open.remove(&origin) else { return false };
        self.replays -= usize::from(lease.is_replay);
        self.timeline.remove(&(lease.due, origin)) || self.piles.iter_mut().any(|pile| pile.remove(&origin))
    }

    fn pile(&self, pile: Pile) -> &BTreeSet<Origin> {
        &self.piles[pile as usize]
    }
}

impl Lease {
    fn doom(self) -> Pile {
        if self.is_replay { Pile::DoomedReplays } else { Pile::Doomed }
    }
}

impl GroupBooks {
    pub fn retries(&self) -> Retries {
        Retries::of(self.group.retries)
    }

    /// Leases records that have never been received. `fetched` begins at their partition's cursor.
    pub fn lease_new(
        &mut self,
        draft: &mut Draft,
        request: &ReceiveRequest,
        Fetched { from, response }: Fetched,
    ) -> Vec<LeasedRecord> {
        let FetchResponse { mut records, offset, next_offset, .. } = response;
        let count = (request.records_max() as usize).min(self.leases.room());
        let next = records.get(count).map_or(next_offset, |left| left.offset);
        records.truncate(count);
        self.update(draft, place_of(from), |cursor| {
            (cursor.offset, cursor.expired_unread) = (next, cursor.expired_unread + (offset - from.offset));
        });
        let lease =
            |record: v1::Record| self.lease(draft, request, Origin { offset: record.offset, ..from }, record, false);
        records.into_iter().map(lease).collect()
    }

    /// Leases records that are available again.
    pub fn lease_again(
        &mut self,
        draft: &mut Draft,
        request: &ReceiveRequest,
        fetched: Option<Fetched>,
    ) -> Result<Vec<LeasedRecord>> {
        let found = self.gather(draft, Pile::Available, fetched, request.records_max() as usize)?;
        Ok(found
            .into_iter()
            .map(|(origin, record)| self.lease(draft, request, origin, record, self.leases.open[&origin].is_replay))
            .collect())
    }

    /// Leases dead letters whose replay has not begun.
    pub fn lease_replays(&mut self, draft: &mut Draft, request: &ReceiveRequest) -> Result<Vec<LeasedRecord>> {
        let count = (request.records_max() as usize).min(REPLAYS_MAX - self.leases.replays);
        let of_place =
            |&place| draft.replays(origin(place, 0), count, |origin| !self.leases.open.contains_key(&origin));
        let letters =
            self.cursors.keys().map(of_place).find(|found| !found.as_ref().is_ok_and(Vec::is_empty)).transpose()?;
        let lease = |(origin, letter): (_, v1::DeadLetter)| {
            self.lease(draft, request, origin, letter.record.unwrap_or_default(), true)
        };
        Ok(letters.into_iter().flatten().map(lease).collect())
    }

    /// Makes dead letters of some of the doomed.
    pub fn bury_doomed(&mut self, draft: &mut Draft, pile: Pile, fetched: Option<Fetched>) -> Result<()> {
        for (origin, record) in self.gather(draft, pile, fetched, BURIALS_AT_ONCE_MAX)? {
            let LeaseRecord { number, attempts, error, .. } = draft.get(Space::Leases, origin)?.unwrap_or_default();
            let error = if number == 0 { error } else { "its lease ran out".to_owned() };
            self.leases.remove(draft, origin);
            self.bury(draft, origin, record, attempts, error)?;
        }
        Ok(())
    }

    /// Returns the leases that were no longer good.
    pub fn settle(&mut self, draft: &mut Draft, request: SettleRequest) -> Result<Vec<v1::Lease>> {
        let (outcome, retries, now, mut lost) = (request.outcome(), self.retries(), self.clock.now(), Vec::new());
        for &claim in &request.leases {
            let Some((origin, Lease { number, attempts, is_replay, .. })) = self.find_lease(claim) else {
                lost.push(claim);
                continue;
            };
            let released = LeaseRecord { attempts, is_replay, error: request.error.clone(), ..LeaseRecord::default() };
            let record = match outcome {
                Outcome::Extend => {
                    LeaseRecord { number, wait_ms: request.delay_ms(), error: String::new(), ..released }
                }
                Outcome::Release if attempts < retries.attempts_max => LeaseRecord {
                    wait_ms: request.delay_ms.unwrap_or_else(|| retries.backoff(attempts).as_millis() as u32),
                    ..released
                },
                Outcome::Release | Outcome::Reject => LeaseRecord { is_rejected: true, ..released },
                Outcome::Acknowledge | Outcome::Unspecified => {
                    self.leases.remove(draft, origin);
                    if is_replay {
                        draft.resolve(origin)?;
                    }
                    continue;
                }
            };
            self.leases.put(draft, origin, record, now);
        }
        Ok(lost)
    }

    /// Undoes leases that never reached their worker, so that they cost no attempt.
    pub fn take_back(&mut self, draft: &mut Draft, claims: &[v1::Lease]) {
        for &claim in claims {
            let Some((origin, Lease { attempts, is_replay, .. })) = self.find_lease(claim) else { continue };
            self.leases.put(
                draft,
                origin,
                LeaseRecord { attempts: attempts - 1, is_replay, ..LeaseRecord::default() },
                self.clock.now(),
            );
        }
    }

    pub fn report_leases(&self, draft: &Draft, place: Place, progress: &mut GroupPartition) -> Result<()> {
        let unfinished = || self.leases.open.range(within(place)).filter(|(_, lease)| !lease.is_replay);
        progress.held = unfinished().count() as u64;
        let first = unfinished().next();
        progress.offset = first.map_or(progress.offset, |(origin, _)| origin.offset);
        progress.stuck = match first {
            _ if self.leases.room() == 0 => {
                Some(format!("{LEASES_MAX} records are leased or waiting for another attempt"))
            }
            Some((&origin, &Lease { number: 0, attempts: attempts @ 1.., .. })) => {
                let LeaseRecord { error, .. } = draft.get(Space::Leases, origin)?.unwrap_or_default();
                Some(format!(
                    "retrying offset {} after attempt {attempts} of {}: {error}",
                    origin.offset,
                    self.retries().attempts_max
                ))
            }
            _ => None,
        };
        Ok(())
    }

    fn find_lease(&self, claim: v1::Lease) -> Option<(Origin, Lease)> {
        let origin = origin((self.group.inputs.first()?.topic, claim.partition), claim.offset);
        let lease = self.leases.open.get(&origin).filter(|lease| lease.number == claim.number && claim.number != 0);
        Some((origin, *lease?))
    }

    fn lease(
        &mut self,
        draft: &mut Draft,
        request: &ReceiveRequest,
        origin: Origin,
        record: v1::Record,
        is_replay: bool,
    ) -> LeasedRecord {
        let (number, attempts) =
            (self.new_number(), self.leases.open.get(&origin).map_or(0, |lease| lease.attempts) + 1);
        let stored = LeaseRecord { number, attempts, is_replay, wait_ms: request.lease_ms(), ..LeaseRecord::default() };
        self.leases.put(draft, origin, stored, self.clock.now());
        let lease = v1::Lease { partition: origin.partition, offset: origin.offset, number };
        LeasedRecord { lease: Some(lease), record: Some(record), attempt: attempts, replayed: is_replay }
    }

    /// The first of a pile with their records, as far as those are at hand. One that has left the log is counted and dropped.
    fn gather(
        &mut self,
        draft: &mut Draft,
        pile: Pile,
        fetched: Option<Fetched>,
        count_max: usize,
    ) -> Result<Vec<(Origin, v1::Record)>> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        for origin in Vec::from_iter(self.leases.pile(pile).iter().copied().take(count_max)) {
            let covers = |fetched: &&Fetched| {
                (fetched.from..Origin { offset: fetched.response.next_offset, ..fetched.from }).contains(&origin)
            };
            let record = match fetched.as_ref().filter(covers).map(|fetched| &fetched.response.records) {
                _ if bytes >= PAGE_BYTES => break,
                _ if self.leases.open[&origin].is_replay => {
                    draft.letter(origin)?.expect("a replay ends with its letter").record
                }
                Some(records) => records
                    .binary_search_by_key(&origin.offset, |record| record.offset)
                    .ok()
                    .map(|at| records[at].clone()),
                None => break,
            };
            bytes += record.as_ref().map_or(0, Message::encoded_len);
            match record {
                Some(record) => found.push((origin, record)),
                None => {
                    self.leases.remove(draft, origin);
                    self.update(draft, place_of(origin), |cursor| cursor.expired_unread += 1);
                }
            }
        }
        Ok(found)
    }
}

fn within(place: Place) -> RangeInclusive<Origin> {
    origin(place, 0)..=origin(place, u64::MAX)
}
