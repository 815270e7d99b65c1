//! Who is in the group, under either protocol, and what of that is stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use cauce_kafka::{Assignment, CONSUMER_PROTOCOL_TYPE, Code};
use cauce_proto::{
    Result,
    internal::{GroupRecord, KafkaCaller, KafkaGroup, KafkaMember, KafkaState},
    v1::GroupMember,
};
use prost::Message;
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::Outcome;
use crate::{
    budget::Room,
    ledger::{Draft, Place, Space},
};

pub(super) const MEMBERS_MAX: usize = 2048;
/// So that one answer can hold it all.
const BYTES_MAX: usize = 3 << 20;
/// What each group may have, whatever the others have taken.
const BYTES_ASSURED: usize = 8 << 10;
/// What a member takes in memory beyond its encoding, and each name or note.
const MEMBER_BYTES: usize = 512;
pub(super) const ITEM_BYTES: usize = 64;

/// Deadlines are not stored, so a new coordinator gives everyone their full time.
pub struct Roster {
    pub(super) group: KafkaGroup,
    /// Whether Kafka's clients have the group. Otherwise all here is empty.
    pub(super) is_open: bool,
    pub(super) seats: BTreeMap<String, Seat>,
    /// The ids that classic members have been told to join with, and until when.
    pub(super) invited: BTreeMap<String, Instant>,
    /// When a classic rebalance stops waiting for members to join, or for its leader to assign.
    pub(super) patience: Option<Instant>,
    /// The revision of the catalog by which the targets were set, unless the members have changed since.
    pub(super) targeted_at: Option<u64>,
    /// What clients have committed along with their offsets.
    notes: BTreeMap<Place, String>,
    note_bytes: usize,
    has_new_notes: bool,
    /// The members that have changed or left since the last [`save`](Self::save).
    unsaved: BTreeSet<String>,
    saved: Option<KafkaGroup>,
    room: Room,
    taken: Option<OwnedSemaphorePermit>,
}

pub(super) struct Seat {
    pub member: KafkaMember,
    session_end: Instant,
    /// Classic: it has joined the generation that is gathering.
    pub is_waiting: bool,
    /// Classic: until when the leader's sync waits for this member's.
    pub sync_by: Option<Instant>,
    /// By when it must give up what has been revoked.
    pub release_by: Option<Instant>,
}

impl Roster {
    pub fn new(room: Room) -> Self {
        let (group, seats, invited, notes, unsaved) = Default::default();
        let (patience, targeted_at, saved, taken) = Default::default();
        Self {
            group,
            is_open: false,
            seats,
            invited,
            patience,
            targeted_at,
            notes,
            note_bytes: 0,
            has_new_notes: false,
            unsaved,
            saved,
            room,
            taken,
        }
    }

    pub fn load(stored: &Draft, room: Room) -> Result<Self> {
        let mut roster = Self::new(room);
        let Some(group) = stored.get::<KafkaGroup>(Space::KafkaGroup, ())? else { return Ok(roster) };
        (roster.group, roster.saved, roster.is_open) = (group.clone(), Some(group), true);
        stored.for_each(Space::KafkaMembers, |_: String, member| roster.seat(member))?;
        stored.for_each(Space::Notes, |place, note| _ = roster.notes.insert(place, note))?;
        roster.note_bytes = roster.notes.values().map(|note| note.len() + ITEM_BYTES).sum();
        roster.unsaved.clear();
        if matches!(roster.state(), KafkaState::Gathering | KafkaState::Assigning) {
            roster.begin_waiting();
        }
        let _over_budget = roster.reserve(0);
        Ok(roster)
    }

    /// Must follow every change.
    pub fn save(&mut self, draft: &mut Draft) {
        let record = self.record();
        if record != self.saved {
            draft.set_raw(Space::KafkaGroup, &[], record.as_ref().map(|group| group.encode_to_vec().into()));
            self.saved = record;
        }
        if !mem::take(&mut self.has_new_notes) && self.unsaved.is_empty() {
            return;
        }
        for id in mem::take(&mut self.unsaved) {
            match self.seats.get(&id) {
                Some(seat) => draft.put(Space::KafkaMembers, id, &seat.member),
                None => draft.delete(Space::KafkaMembers, id),
            }
        }
        let needed = self.bytes().saturating_sub(BYTES_ASSURED);
        drop(self.taken.as_mut().and_then(|taken| taken.split(taken.num_permits().saturating_sub(needed))));
    }

    pub fn record(&self) -> Option<KafkaGroup> {
        self.is_open.then(|| self.group.clone())
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn is_empty(&self) -> bool {
        self.seats.is_empty()
    }

    pub fn is_abandoned(&self) -> bool {
        self.group.is_abandoned
    }

    pub fn abandon(&mut self, draft: &mut Draft) {
        (self.is_open, self.group.is_abandoned) = (true, true);
        self.save(draft);
    }

    /// Leaves the group to native members. It must be empty.
    pub fn close(&mut self, draft: &mut Draft) {
        self.notes.keys().for_each(|&place| draft.delete(Space::Notes, place));
        *self = Self { saved: self.saved.take(), ..Self::new(self.room.clone()) };
        self.save(draft);
    }

    pub fn members(&self) -> impl Iterator<Item = &KafkaMember> {
        self.seats.values().map(|seat| &seat.member)
    }

    pub fn state(&self) -> KafkaState {
        let is_behind =
            |it: &KafkaMember| it.epoch != self.group.generation || it.assigned != it.target || !it.revoking.is_empty();
        match self.group {
            _ if self.is_empty() => KafkaState::Empty,
            KafkaGroup { is_served: true, .. } if self.members().any(is_behind) => KafkaState::Reconciling,
            KafkaGroup { is_served: false, is_gathering: true, .. } => KafkaState::Gathering,
            KafkaGroup { is_served: false, is_assigned: false, .. } => KafkaState::Assigning,
            _ => KafkaState::Stable,
        }
    }

    /// When [`expire`](Self::expire) will next have something to do.
    pub fn deadline(&self) -> Option<Instant> {
        self.seats.values().map(Seat::deadline).chain(self.patience).min()
    }

    pub fn expire(&mut self) {
        let now = Instant::now();
        self.dismiss(|seat| seat.deadline() <= now);
        if self.patience.is_some_and(|until| until <= now) {
            self.stop_waiting();
        }
    }

    /// They must join again, and so fetch their offsets again.
    pub fn dismiss_all(&mut self) {
        self.dismiss(|_| true);
    }

    /// Each member once for each topic in which it has partitions, and who has each of those.
    pub fn describe(&self, group: &GroupRecord) -> (Vec<GroupMember>, BTreeMap<Place, String>) {
        let (mut members, mut holders) = (Vec::new(), BTreeMap::new());
        for member in self.members() {
            let name = member.instance.as_ref().unwrap_or(&member.id).escape_debug().to_string();
            let (places, before) = (self.holdings(member, group), members.len());
            for input in &group.inputs {
                let partitions = places.range((input.topic, 0)..=(input.topic, u32::MAX)).count() as u32;
                members.extend((partitions > 0).then(|| GroupMember {
                    name: name.clone(),
                    topic: input.name.clone(),
                    partitions,
                }));
            }
            holders.extend(places.into_iter().map(|place| (place, name.clone())));
            members.extend((members.len() == before).then(|| GroupMember { name, ..GroupMember::default() }));
        }
        (members, holders)
    }

    pub fn subscribes_to(&self, topic: u64, name: &str) -> bool {
        self.members().any(|member| {
            member.topics.binary_search_by(|own| own.as_str().cmp(name)).is_ok()
                || member.target.binary_search_by_key(&topic, |slot| slot.topic).is_ok()
        })
    }

    pub fn note(&self, place: Place) -> &str {
        self.notes.get(&place).map_or("", String::as_str)
    }

    /// An empty one is deleted. Room for it must have been [reserved](Self::reserve_for_notes).
    pub fn set_note(&mut self, draft: &mut Draft, place: Place, note: String) {
        if self.note(place) == note {
            return;
        }
        self.has_new_notes = true;
        self.note_bytes -= self.notes.remove(&place).map_or(0, |old| old.len() + ITEM_BYTES);
        if note.is_empty() {
            return draft.delete(Space::Notes, place);
        }
        draft.put(Space::Notes, place, &note);
        self.note_bytes += note.len() + ITEM_BYTES;
        self.notes.insert(place, note);
    }

    /// Makes room for this much more.
    pub(super) fn reserve(&mut self, bytes: usize) -> Outcome<()> {
        let (total, taken) = (self.bytes() + bytes, self.taken.as_ref().map_or(0, |taken| taken.num_permits()));
        if total > BYTES_MAX && bytes > 0 {
            return Err(Code::GROUP_MAX_SIZE_REACHED);
        } else if total > BYTES_ASSURED + taken {
            let mut more =
                self.room.try_take(total - BYTES_ASSURED - taken).map_err(|_| Code::GROUP_MAX_SIZE_REACHED)?;
            self.taken.take().into_iter().for_each(|taken| more.merge(taken));
            self.taken = Some(more);
        }
        Ok(())
    }

    /// Notes never expire, so they leave half the room to members.
    pub(super) fn reserve_for_notes(&mut self, bytes: usize) -> Outcome<()> {
        let may_grow = self.room.is_half_free() || self.note_bytes + bytes <= BYTES_ASSURED;
        if may_grow && self.reserve(bytes).is_ok() { Ok(()) } else { Err(Code::OFFSET_METADATA_TOO_LARGE) }
    }

    /// Checks that `member` fits, in place of the one with the id `replaced` if there is one.
    pub(super) fn admit(&mut self, member: &KafkaMember, replaced: &str) -> Outcome<()> {
        let before = self.seats.get(replaced).map(|seat| size(&seat.member));
        match size(member).saturating_sub(before.unwrap_or(0)) {
            _ if before.is_none() && self.seats.len() >= MEMBERS_MAX => Err(Code::GROUP_MAX_SIZE_REACHED),
            0 => Ok(()),
            more => self.reserve(more),
        }
    }

    pub(super) fn seat(&mut self, member: KafkaMember) {
        let release_by = (!member.revoking.is_empty()).then(|| after(member.rebalance_ms));
        self.unsaved.insert(member.id.clone());
        let seat = Seat { session_end: after(member.session_ms), is_waiting: false, sync_by: None, release_by, member };
        self.seats.insert(seat.member.id.clone(), seat);
    }

    /// Without the rebalance that [`dismiss`](Self::dismiss) brings.
    pub(super) fn unseat(&mut self, id: &str) -> Option<KafkaMember> {
        let member = self.seats.remove(id)?.member;
        self.unsaved.insert(member.id.clone());
        Some(member)
    }

    pub(super) fn dismiss(&mut self, is_out: impl Fn(&Seat) -> bool) {
        let gone = Vec::from_iter(self.seats.extract_if(.., |_, seat| is_out(seat)).map(|(id, _)| id));
        if gone.is_empty() {
            return;
        }
        self.unsaved.extend(gone);
        if self.group.is_served { self.bump_epoch() } else { self.gather() }
    }

    /// For a change to what is stored of a member that is there.
    pub(super) fn edit(&mut self, id: &str) -> &mut Seat {
        self.unsaved.insert(id.to_owned());
        self.seats.get_mut(id).expect("the member has been recognised")
    }

    pub(super) fn holder_of(&self, instance: Option<&String>) -> Option<&KafkaMember> {
        instance.and_then(|instance| self.members().find(|member| member.instance.as_ref() == Some(instance)))
    }

    /// Finds a member, and prolongs its session.
    pub(super) fn recognise(&mut self, caller: &KafkaCaller) -> Outcome<&mut Seat> {
        let is_it = |seat: &Seat| caller.instance.is_none() || seat.member.instance == caller.instance;
        if !self.seats.get(&caller.member).is_some_and(is_it) {
            let successor = self.holder_of(caller.instance.as_ref());
            return Err(successor.map_or(Code::UNKNOWN_MEMBER_ID, |_| Code::FENCED_INSTANCE_ID));
        }
        let seat = self.seats.get_mut(&caller.member).expect("it was just found");
        seat.session_end = after(seat.member.session_ms);
        Ok(seat)
    }

    fn holdings(&self, member: &KafkaMember, group: &GroupRecord) -> BTreeSet<Place> {
        let mut places = BTreeSet::from_iter(member.assigned.iter().map(|slot| (slot.topic, slot.partition)));
        if self.group.protocol_type == CONSUMER_PROTOCOL_TYPE {
            for topic in Assignment::decode(&member.assignment).map(|it| it.topics).unwrap_or_default() {
                let Some(input) = group.inputs.iter().find(|input| input.name == topic.name) else { continue };
                let exists = |partition: &u32| (*partition as usize) < input.offsets_start.len();
                places.extend(
                    topic.partitions.into_iter().map(i32::cast_unsigned).filter(exists).map(|it| (input.topic, it)),
                );
            }
        }
        places
    }

    fn bytes(&self) -> usize {
        self.members().map(size).sum::<usize>() + self.note_bytes
    }
}

impl Seat {
    fn deadline(&self) -> Instant {
        self.release_by.map_or(self.session_end, |release_by| release_by.min(self.session_end))
    }
}

pub(super) fn after(milliseconds: u32) -> Instant {
    Instant::now() + Duration::from_millis(milliseconds.into())
}

fn size(member: &KafkaMember) -> usize {
    MEMBER_BYTES + member.encoded_len() + ITEM_BYTES * (member.topics.len() + member.protocols.len())
}
