//! What a coordinator knows of one group, and how it acts on a new revision of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use cauce_proto::{
    Result,
    internal::{Cursor, GroupProgress, GroupRecord, Origin, PartitionStanding, Standing, Tally},
    v1::{self, GroupPartition},
};
use prost::Message;

use super::{kafka::Roster, leases::Leases, members::Members};
use crate::{
    budget::Room,
    clock::Clock,
    ledger::{self, Books, Burial, Draft, Place, Space, origin},
};

/// As it will be once all its proposals have committed.
pub struct GroupBooks {
    pub group: Arc<GroupRecord>,
    pub clock: Arc<dyn Clock>,
    pub progress: GroupProgress,
    /// One for each partition of each of its topics.
    pub cursors: BTreeMap<Place, Cursor>,
    /// A queue has none.
    pub members: Members,
    /// The members that are Kafka's clients. There are never both kinds.
    pub roster: Roster,
    /// Only a queue has any.
    pub leases: Leases,
}

impl Books for GroupBooks {
    const COMMITS_MAX: usize = 16;

    fn progress(&mut self, tally: Tally) -> Vec<u8> {
        self.progress.tally = Some(tally);
        self.progress.encode_to_vec()
    }
}

impl GroupBooks {
    pub fn load(stored: &Draft, group: Arc<GroupRecord>, clock: Arc<dyn Clock>, room: Room) -> Result<(Self, Tally)> {
        let progress: GroupProgress = stored.get(Space::Progress, ())?.unwrap_or_default();
        let mut cursors = BTreeMap::<Place, Cursor>::new();
        stored.for_each(Space::Cursors, |place, cursor| _ = cursors.insert(place, cursor))?;
        let (members, leases) = (Members::load(stored)?, Leases::load(stored, clock.now())?);
        let roster = Roster::load(stored, room)?;
        Ok((Self { group, clock, progress, cursors, members, roster, leases }, progress.tally.unwrap_or_default()))
    }

    /// The catalog is at least as new as the books.
    pub fn adopt(&mut self, draft: &mut Draft, group: Arc<GroupRecord>) -> Result<()> {
        let before = std::mem::replace(&mut self.progress.revision, group.revision);
        assert!(before <= group.revision);
        self.group = group.clone();
        // Offsets go with their topic, so that they can never pass for those of another with its name.
        let is_gone = |&(topic, _): &Place, _: &mut Cursor| group.inputs.iter().all(|input| input.topic != topic);
        for (place @ (topic, partition), _) in Vec::from_iter(self.cursors.extract_if(.., is_gone)) {
            draft.delete(Space::Cursors, place);
            self.roster.set_note(draft, place, String::new());
            self.leases.clear(draft, place);
            if partition == 0 {
                draft.cancel_replays(topic)?;
            }
        }
        for input in &group.inputs {
            for (partition, &offset) in (0..).zip(&input.offsets_start) {
                let (place, is_reset) =
                    ((input.topic, partition), input.resets.get(&partition).is_some_and(|reset| reset.moved > before));
                if is_reset {
                    let cursor = self.cursors.get(&place).filter(|cursor| !cursor.is_unset);
                    let unread = cursor.map_or(0, |cursor| offset.saturating_sub(cursor.offset));
                    draft.reset(origin(place, offset), unread + self.leases.inputs_before(origin(place, offset)))?;
                    self.leases.clear(draft, place);
                    self.roster.set_note(draft, place, String::new());
                    self.roster.dismiss_all();
                }
                if is_reset || !self.cursors.contains_key(&place) {
                    let is_unset = input.begins_unset && !is_reset;
                    self.update(draft, place, |cursor| {
                        *cursor =
                            Cursor { offset, is_unset, expired_unread: cursor.expired_unread, ..Cursor::default() }
                    });
                }
            }
        }
        self.rebalance(draft);
        self.roster.save(draft);
        Ok(())
    }

    pub fn update(&mut self, draft: &mut Draft, place: Place, change: impl FnOnce(&mut Cursor)) {
        let before = self.cursors.get(&place).copied();
        let cursor = self.cursors.entry(place).or_default();
        change(cursor);
        if Some(*cursor) != before {
            draft.put(Space::Cursors, place, cursor);
        }
    }

    /// For a member, a grant or a lease.
    pub fn new_number(&mut self) -> u64 {
        self.progress.number_last += 1;
        self.progress.number_last
    }

    pub fn bury(
        &self,
        draft: &mut Draft,
        origin: Origin,
        record: v1::Record,
        attempts: u32,
        error: String,
    ) -> Result<()> {
        let GroupRecord { name, dead_letter_topic, .. } = &*self.group;
        let (topic, now) = (self.topic_name(origin.topic), self.clock.now());
        draft.bury(
            origin,
            record,
            Burial {
                group: name,
                dead_letter_topic: *dead_letter_topic,
                topic,
                version: 0,
                attempts,
                error,
                now,
                timer: None,
            },
        )
    }

    pub fn topic_name(&self, id: u64) -> &str {
        self.group.inputs.iter().find(|input| input.topic == id).map_or("", |input| &input.name)
    }

    /// `has_room` is whether the outbox has.
    pub fn standing(&self, draft: &Draft, broker: u32, has_room: bool) -> Result<Standing> {
        let obstacle = ledger::obstacle(&draft.tally(), !has_room);
        let (kafka_members, holders) = self.roster.describe(&self.group);
        let partition = |(&place @ (topic, partition), cursor): (&Place, &Cursor)| {
            let mut progress = GroupPartition {
                topic: self.topic_name(topic).to_owned(),
                partition,
                offset: cursor.offset,
                broker,
                expired_unread: cursor.expired_unread,
                ..GroupPartition::default()
            };
            match self.group.retries {
                Some(_) => self.report_leases(draft, place, &mut progress)?,
                None if holders.contains_key(&place) => progress.member = holders.get(&place).cloned(),
                None => self.members.report(place, cursor, &mut progress),
            }
            progress.stuck = obstacle.map(str::to_owned).or(progress.stuck);
            Ok(PartitionStanding {
                topic,
                offset_next: cursor.offset,
                progress: Some(progress),
                is_unset: cursor.is_unset,
            })
        };
        // A partition without an offset is no part of the group's work, unless someone is out to read it.
        let wanted = self.group.inputs.iter().filter(|input| self.roster.subscribes_to(input.topic, &input.name));
        let wanted = BTreeSet::from_iter(wanted.map(|input| input.topic));
        let is_shown = |((topic, _), it): &(&Place, &Cursor)| !it.is_unset || it.member != 0 || wanted.contains(topic);
        Ok(Standing {
            tally: Some(draft.tally()),
            partitions: self.cursors.iter().filter(is_shown).map(partition).collect::<Result<_>>()?,
            members: [self.describe_members(), kafka_members].concat(),
            has_kafka_clients: self.roster.is_open(),
            ..Standing::default()
        })
    }
}
