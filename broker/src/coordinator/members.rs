//! The members of a consumer group, and which of them has each partition.
//!
//! A partition is granted under a new epoch each time, and only that epoch can commit. It changes hands once its owner has
//! released it or run out of time, and the partitions that stay where they are never stop.

use std::{collections::BTreeMap, time::Duration};

use cauce_proto::{
    Error, Reason, Result,
    internal::{Cursor, MemberRecord, Rejection},
    v1::{CommitOffsetsRequest, Grant, GroupMember, GroupPartition, HeartbeatRequest, HeartbeatResponse, Session},
};
use tokio::time::Instant;

use super::{assignor, books::GroupBooks};
use crate::ledger::{self, Draft, Place, Space, origin};

const MEMBERS_MAX: usize = 4096;
/// How long a member has to release a partition that has been revoked.
const RELEASE_TIME_MAX: Duration = Duration::from_secs(60);
const HEARTBEAT_MS_MAX: u32 = 1000;
const HEARTBEAT_MS_REBALANCING: u32 = 100;
const REPLAYS_AT_ONCE_MAX: usize = 1000;

/// Deadlines are not stored, so a new coordinator gives everyone their full time.
#[derive(Default)]
pub struct Members {
    /// By id, each with the end of its session.
    roll: BTreeMap<u64, (MemberRecord, Instant)>,
    /// The partitions that their owners are to release, and by when.
    revoked: BTreeMap<Place, Instant>,
}

impl Members {
    pub fn load(stored: &Draft) -> Result<Self> {
        let mut members = Self::default();
        stored.for_each(Space::Members, |id, member| members.enrol(id, member))?;
        Ok(members)
    }

    pub fn is_empty(&self) -> bool {
        self.roll.is_empty()
    }

    /// When [`expire`](GroupBooks::expire) will next have something to do.
    pub fn deadline(&self) -> Option<Instant> {
        self.roll.values().map(|(_, until)| until).chain(self.revoked.values()).min().copied()
    }

    pub fn report(&self, place: Place, cursor: &Cursor, progress: &mut GroupPartition) {
        progress.member = self.roll.get(&cursor.member).map(|(member, _)| member.name.clone());
        progress.stuck = match &progress.member {
            None => Some("no member is reading it".to_owned()),
            Some(name) => self.revoked.contains_key(&place).then(|| format!("waiting for {name} to hand it over")),
        };
    }

    fn enrol(&mut self, id: u64, member: MemberRecord) {
        let until = Instant::now() + Duration::from_millis(member.session_ms.into());
        self.roll.insert(id, (member, until));
    }
}

impl GroupBooks {
    pub fn join(&mut self, draft: &mut Draft, member: MemberRecord) -> Result<u64> {
        if !self.cursors.contains_key(&(member.topic, 0)) {
            return Err(Error::new(Reason::NotFound, "the topic has been deleted"));
        }
        if self.members.roll.values().filter(|(other, _)| other.name != member.name).count() >= MEMBERS_MAX {
            return Err(Error::invalid(format_args!("a group has at most {MEMBERS_MAX} members: stop some")));
        }
        self.take_over_from_kafka(draft)?;
        self.dismiss(draft, |_, other, _| other.name == member.name);
        let id = self.new_number();
        draft.put(Space::Members, id, &member);
        self.members.enrol(id, member);
        self.rebalance(draft);
        Ok(id)
    }

    pub fn leave(&mut self, draft: &mut Draft, session: Session) {
        self.dismiss(draft, |id, member, _| id == session.member_id && member.topic == session.topic_id);
        self.rebalance(draft);
    }

    /// Ends the sessions and the handovers that have run out of time.
    pub fn expire(&mut self, draft: &mut Draft) -> Result<()> {
        let now = Instant::now();
        self.dismiss(draft, |_, _, until| until <= now);
        for (place, _) in Vec::from_iter(self.members.revoked.extract_if(.., |_, until| *until <= now)) {
            self.grant(draft, place, None);
        }
        self.rebalance(draft);
        self.roster.expire();
        self.roster.save(draft);
        Ok(())
    }

    pub fn heartbeat(&mut self, draft: &mut Draft, request: HeartbeatRequest) -> Result<HeartbeatResponse> {
        let HeartbeatRequest { session, mut released, wants_replays } = request;
        let session = session.unwrap_or_default();
        let member = self.member(session)?.clone();
        let interval_ms = (member.session_ms / 4).min(HEARTBEAT_MS_MAX);
        self.members.enrol(session.member_id, member);
        if !released.is_empty() {
            released.sort_unstable();
            for grant in self.grants(session).into_iter().filter(|grant| released.binary_search(&grant.epoch).is_ok()) {
                self.grant(draft, (session.topic_id, grant.partition), None);
            }
            self.rebalance(draft);
        }

        let (grants, mut replays) = (self.grants(session), Vec::new());
        for grant in grants.iter().filter(|grant| wants_replays && draft.tally().replays > 0 && !grant.revoked) {
            replays = draft.replays(origin((session.topic_id, grant.partition), 0), REPLAYS_AT_ONCE_MAX, |_| true)?;
            if !replays.is_empty() {
                break;
            }
        }
        let interval_ms = if self.members.revoked.is_empty() { interval_ms } else { HEARTBEAT_MS_REBALANCING };
        Ok(HeartbeatResponse { grants, interval_ms, replays: replays.into_iter().map(|(_, letter)| letter).collect() })
    }

    pub fn commit(
        &mut self,
        draft: &mut Draft,
        CommitOffsetsRequest { session, commits }: CommitOffsetsRequest,
    ) -> Result<()> {
        let session = session.unwrap_or_default();
        self.member(session)?;
        commits.iter().try_for_each(|commit| self.fence(session, commit.partition, commit.epoch).map(drop))?;
        for commit in commits {
            let place = (session.topic_id, commit.partition);
            self.update(draft, place, |cursor| {
                let expired = commit.expired_unread.saturating_sub(cursor.expired_reported);
                cursor.expired_reported += expired;
                // A group that had no offset has missed nothing.
                cursor.expired_unread = cursor.expired_unread.saturating_add(if cursor.is_unset { 0 } else { expired });
                (cursor.offset, cursor.is_unset) = (cursor.offset.max(commit.offset), false);
            });
            commit.replayed.into_iter().try_for_each(|offset| draft.resolve(origin(place, offset)))?;
        }
        Ok(())
    }

    /// `has_room` is whether the outbox has.
    pub fn reject(
        &mut self,
        draft: &mut Draft,
        Rejection { request, record }: Rejection,
        has_room: bool,
    ) -> Result<()> {
        let request = request.unwrap_or_default();
        let (session, offset) = (request.session.unwrap_or_default(), request.offset);
        let (place, committed) =
            ((session.topic_id, request.partition), self.fence(session, request.partition, request.epoch)?.offset);
        let (origin, attempts) = (origin(place, offset), request.attempts.max(1));
        if offset < committed {
            return match draft.letter(origin)? {
                Some(letter) if draft.is_replaying(origin)? => {
                    self.bury(draft, origin, letter.record.unwrap_or_default(), attempts, request.error)
                }
                None if record.is_some() => Err(Error::invalid(format_args!(
                    "the group has committed past offset {offset}: reject a record before committing any later one"
                ))),
                _ => Ok(()),
            };
        }
        if let Some(why) = ledger::obstacle(&draft.tally(), !has_room) {
            return Err(Error::unavailable(format_args!("the group can make no dead letter for now: {why}")));
        }
        self.update(draft, place, |cursor| {
            cursor.is_unset = false;
            (cursor.offset, cursor.expired_unread) =
                (offset + 1, cursor.expired_unread.saturating_add(record.is_none().into()));
        });
        record.map_or(Ok(()), |record| self.bury(draft, origin, record, attempts, request.error))
    }

    /// Grants the partitions that are free, and revokes those that should move.
    pub fn rebalance(&mut self, draft: &mut Draft) {
        let (group, mut revoked) = (self.group.clone(), BTreeMap::new());
        self.dismiss(draft, |_, member, _| group.inputs.iter().all(|input| input.topic != member.topic));
        for topic in group.inputs.iter().map(|input| input.topic) {
            let roll = &self.members.roll;
            let members =
                Vec::from_iter(roll.iter().filter(|(_, (member, _))| member.topic == topic).map(|(&id, _)| id));
            let owner = |(_, cursor): (_, &Cursor)| Some(cursor.member).filter(|member| roll.contains_key(member));
            let owners = Vec::from_iter(self.cursors.range((topic, 0)..=(topic, u32::MAX)).map(owner));
            for ((partition, owner), target) in (0..).zip(&owners).zip(assignor::assign(&owners, &members)) {
                let place = (topic, partition);
                if owner.is_none() {
                    self.grant(draft, place, target);
                } else if *owner != target {
                    let until = self.members.revoked.get(&place).copied();
                    revoked.insert(place, until.unwrap_or_else(|| Instant::now() + RELEASE_TIME_MAX));
                }
            }
        }
        self.members.revoked = revoked;
    }

    pub fn describe_members(&self) -> Vec<GroupMember> {
        let mut counts = BTreeMap::<u64, u32>::new();
        self.cursors.values().for_each(|cursor| *counts.entry(cursor.member).or_default() += 1);
        let describe = |(id, (member, _)): (&u64, &(MemberRecord, _))| GroupMember {
            name: member.name.clone(),
            topic: self.topic_name(member.topic).to_owned(),
            partitions: counts.get(id).copied().unwrap_or(0),
        };
        self.members.roll.iter().map(describe).collect()
    }

    fn member(&self, session: Session) -> Result<&MemberRecord> {
        let member = self.members.roll.get(&session.member_id).map(|(member, _)| member);
        member
            .filter(|member| member.topic == session.topic_id)
            .ok_or(Error::new(Reason::Fenced, "the member's session has ended: join again"))
    }

    /// The partition's cursor, if the member still has it under this epoch.
    fn fence(&self, session: Session, partition: u32, epoch: u64) -> Result<Cursor> {
        self.member(session)?;
        let cursor = self.cursors.get(&(session.topic_id, partition)).copied();
        cursor.filter(|cursor| (cursor.member, cursor.epoch) == (session.member_id, epoch)).ok_or_else(|| {
            Error::new(
                Reason::Fenced,
                format_args!("the member has lost partition {partition}: send a heartbeat to see what it has"),
            )
        })
    }

    fn grants(&self, Session { member_id: member, topic_id: topic, .. }: Session) -> Vec<Grant> {
        let owned = self.cursors.range((topic, 0)..=(topic, u32::MAX)).filter(|(_, cursor)| cursor.member == member);
        let grant = |(place, cursor): (&Place, &Cursor)| Grant {
            partition: place.1,
            epoch: cursor.epoch,
            offset: cursor.offset,
            revoked: self.members.revoked.contains_key(place),
        };
        owned.map(grant).collect()
    }

    fn grant(&mut self, draft: &mut Draft, place: Place, member: Option<u64>) {
        let (member, epoch) = member.map_or((0, 0), |member| (member, self.new_number()));
        self.members.revoked.remove(&place);
        self.update(draft, place, |cursor| *cursor = Cursor { member, epoch, expired_reported: 0, ..*cursor });
    }

    /// A [`rebalance`](Self::rebalance) must follow.
    fn dismiss(&mut self, draft: &mut Draft, is_out: impl Fn(u64, &MemberRecord, Instant) -> bool) {
        for (id, _) in self.members.roll.extract_if(.., |&id, (member, until)| is_out(id, member, *until)) {
            draft.delete(Space::Members, id);
        }
    }
}
