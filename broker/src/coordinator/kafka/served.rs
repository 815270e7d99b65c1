//! The consumer protocol. The coordinator sets each member a target, and moves it there heartbeat by heartbeat.
//!
//! A member first gives up what it is to lose. Only then does it enter the group's epoch, and get what others have let go.

use std::collections::{BTreeMap, BTreeSet};

use cauce_kafka::{CONSUMER_PROTOCOL_TYPE, Code};
use cauce_proto::internal::{KafkaBeat, KafkaCaller, KafkaGroup, KafkaMember, KafkaReceipt, Slot};
use regex_lite::{Regex, RegexBuilder};

use super::{
    Outcome, Roster,
    assignors::{self, Demand},
    classic::next_generation,
    roster::after,
};
use crate::{
    catalog::Catalog,
    security::{Need, Rights},
};

/// The first is the default.
pub const ASSIGNORS: [&str; 2] = ["uniform", "range"];
/// Epochs with which a member joins, leaves, and as a static one steps out for a restart.
const JOINING: i32 = 0;
const LEAVING: i32 = -1;
const STEPPING_OUT: i32 = -2;
/// Each different one is tried on every topic's name.
const PATTERNS_MAX: usize = 16;
const COMPILED_PATTERN_BYTES_MAX: usize = 64 << 10;
/// Matching takes memory for each of these in each of the pattern's states.
const CAPTURES_MAX: usize = 32;

/// It must match a whole name.
pub fn compile_pattern(pattern: &str) -> Result<Regex, String> {
    let compile = |pattern| RegexBuilder::new(pattern).size_limit(COMPILED_PATTERN_BYTES_MAX).build();
    // Alone first, or its brackets could pair with those around it.
    let whole = compile(pattern).and(compile(&format!("^(?:{pattern})$"))).map_err(|error| error.to_string())?;
    match whole.captures_len() - 1 {
        0..=CAPTURES_MAX => Ok(whole),
        _ => Err(format!("a pattern has at most {CAPTURES_MAX} groups that capture: write (?:...)")),
    }
}

impl Roster {
    pub(super) fn beat(&mut self, catalog: &Catalog, caller: &KafkaCaller, mut beat: KafkaBeat) -> Outcome {
        let id = &caller.member;
        beat.owned.sort_unstable();
        match caller.generation {
            JOINING => self.enter(beat.member.take().unwrap_or_default())?,
            _ if !self.group.is_served => return Err(Code::UNKNOWN_MEMBER_ID),
            LEAVING | STEPPING_OUT => return self.step_out(caller),
            _ => self.update(caller, &mut beat)?,
        }
        if self.targeted_at != Some(catalog.cluster.revision) {
            self.set_targets(catalog);
        }
        self.reconcile(caller, beat.has_owned.then_some(&beat.owned));
        let KafkaMember { epoch, assigned, .. } = self.seats[id].member.clone();
        let member = KafkaMember { id: id.clone(), epoch, assigned, ..KafkaMember::default() };
        Ok(KafkaReceipt { member: Some(member), state: self.state().into(), ..KafkaReceipt::default() })
    }

    /// The targets follow at the next heartbeat.
    pub(super) fn bump_epoch(&mut self) {
        (self.group.generation, self.targeted_at) = (next_generation(self.group.generation), None);
    }

    fn enter(&mut self, mut member: KafkaMember) -> Outcome<()> {
        if !self.is_empty() && !self.group.is_served {
            return Err(Code::INCONSISTENT_GROUP_PROTOCOL);
        }
        let replaced = match self.holder_of(member.instance.as_ref()) {
            Some(holder) if holder.id != member.id && holder.epoch != STEPPING_OUT => {
                return Err(Code::UNRELEASED_INSTANCE_ID);
            }
            Some(holder) => holder.id.clone(),
            None => member.id.clone(),
        };
        self.check_pattern(&member)?;
        self.admit(&member, &replaced)?;
        if self.is_empty() {
            let (generation, protocol_type) = (self.group.generation, CONSUMER_PROTOCOL_TYPE.to_owned());
            self.group = KafkaGroup { is_served: true, generation, protocol_type, ..KafkaGroup::default() };
            self.is_open = true;
        }
        // It has nothing now, but is due what it had.
        let before = self.unseat(&replaced);
        if !before.as_ref().is_some_and(|before| wants_the_same(before, &member)) {
            self.bump_epoch();
        }
        member.target = before.map(|before| before.target).unwrap_or_default();
        self.seat(member);
        Ok(())
    }

    fn step_out(&mut self, caller: &KafkaCaller) -> Outcome {
        if self.recognise(caller)?.member.instance.is_some() && caller.generation == STEPPING_OUT {
            let seat = self.edit(&caller.member);
            (seat.member.epoch, seat.member.epoch_before, seat.release_by) = (STEPPING_OUT, STEPPING_OUT, None);
            (seat.member.assigned, seat.member.revoking) = Default::default();
        } else {
            self.dismiss(|seat| seat.member.id == caller.member);
        }
        let member = KafkaMember { id: caller.member.clone(), epoch: caller.generation, ..KafkaMember::default() };
        Ok(KafkaReceipt { member: Some(member), ..KafkaReceipt::default() })
    }

    fn update(&mut self, caller: &KafkaCaller, beat: &mut KafkaBeat) -> Outcome<()> {
        let before = self.recognise(caller)?.member.clone();
        // The answer that gave it its epoch may have been lost.
        let is_its_own = |slot| has(&before.assigned, slot) || has(&before.revoking, slot);
        let is_just_behind = caller.generation == before.epoch_before && beat.owned.iter().all(is_its_own);
        if caller.generation != before.epoch && !is_just_behind {
            return Err(Code::FENCED_MEMBER_EPOCH);
        }
        let given = beat.member.take().unwrap_or_default();
        let member = KafkaMember {
            topics: if beat.has_topics { given.topics } else { before.topics.clone() },
            pattern: if beat.has_pattern { given.pattern } else { before.pattern.clone() },
            assignor: given.assignor.or(before.assignor.clone()),
            rebalance_ms: if given.rebalance_ms > 0 { given.rebalance_ms } else { before.rebalance_ms },
            user: given.user,
            ..before.clone()
        };
        if member != before {
            self.check_pattern(&member)?;
            self.admit(&member, &before.id)?;
            if !wants_the_same(&before, &member) {
                self.bump_epoch();
            }
            self.edit(&before.id).member = member;
        }
        Ok(())
    }

    fn check_pattern(&self, member: &KafkaMember) -> Outcome<()> {
        let others = self.members().filter(|other| other.id != member.id).chain([member]);
        let patterns = BTreeSet::from_iter(others.map(|it| &it.pattern).filter(|pattern| !pattern.is_empty()));
        if patterns.len() <= PATTERNS_MAX { Ok(()) } else { Err(Code::GROUP_MAX_SIZE_REACHED) }
    }

    fn set_targets(&mut self, catalog: &Catalog) {
        let mut members = Vec::from_iter(self.members());
        members.sort_by_key(|member| (&member.instance, &member.id));
        let votes = |name: &&str| members.iter().filter(|member| member.assignor.as_deref() == Some(name)).count();
        let assignor = ASSIGNORS.into_iter().rev().max_by_key(votes).expect("there are some");
        let (demand, before) = (demand(catalog, &members), Vec::from_iter(members.iter().map(|it| &it.target[..])));
        let targets = match assignor {
            "range" => assignors::range(&demand, members.len()),
            _ => assignors::uniform(&demand, &before),
        };
        let changed = members.iter().zip(targets).filter(|(member, target)| member.target != *target);
        let changed = Vec::from_iter(changed.map(|(member, target)| (member.id.clone(), target)));
        // A member that is in the epoch already must see a new one with its new target.
        if !changed.is_empty() && self.members().any(|member| member.epoch == self.group.generation) {
            self.bump_epoch();
        }
        changed.into_iter().for_each(|(id, target)| self.edit(&id).member.target = target);
        (self.group.protocol, self.targeted_at) = (assignor.to_owned(), Some(catalog.cluster.revision));
    }

    /// `owned` is what it has, if it says.
    fn reconcile(&mut self, caller: &KafkaCaller, owned: Option<&Vec<Slot>>) {
        let member = &self.seats[&caller.member].member;
        let has_released =
            |slots: &[Slot]| slots.is_empty() || owned.is_some_and(|owned| !slots.iter().any(|slot| has(owned, slot)));
        let is_there = member.epoch == self.group.generation && member.assigned == member.target;
        if !has_released(&member.revoking) || (is_there && member.revoking.is_empty()) {
            return;
        }
        let (kept, lost): (Vec<_>, Vec<_>) = member.assigned.iter().partition(|slot| has(&member.target, slot));
        let next = if has_released(&lost) {
            let others = self.members().filter(|other| other.id != member.id);
            let taken = BTreeSet::from_iter(others.flat_map(|other| other.assigned.iter().chain(&other.revoking)));
            let assigned = member.target.iter().filter(|slot| !taken.contains(slot)).copied().collect();
            let epoch = self.group.generation;
            let epoch_before = if epoch == caller.generation { member.epoch_before } else { caller.generation };
            KafkaMember { epoch, epoch_before, assigned, revoking: Vec::new(), ..member.clone() }
        } else {
            KafkaMember { assigned: kept, revoking: lost, ..member.clone() }
        };
        if next != *member {
            let seat = self.edit(&caller.member);
            seat.release_by = (!next.revoking.is_empty()).then(|| after(next.rebalance_ms));
            seat.member = next;
        }
    }
}

/// Who wants each topic, and may read it.
fn demand(catalog: &Catalog, members: &[&KafkaMember]) -> Vec<Demand> {
    let patterns = BTreeSet::from_iter(members.iter().map(|it| &it.pattern).filter(|pattern| !pattern.is_empty()));
    let matches = |pattern: &String| {
        let compiled = compile_pattern(pattern).ok();
        let topics =
            catalog.topics.values().filter(|topic| compiled.as_ref().is_some_and(|it| it.is_match(&topic.name)));
        BTreeSet::from_iter(topics.map(|topic| topic.id))
    };
    let matches = BTreeMap::from_iter(patterns.into_iter().map(|pattern| (pattern, matches(pattern))));
    let mut demand = Vec::new();
    for topic in catalog.topics.values() {
        let (need, mut readers) = (Need::Records(topic.name.clone()), BTreeMap::new());
        let mut wants = |member: &KafkaMember| {
            let may_read = || Rights::of_user(catalog, &member.user).check(&need).is_ok();
            let is_match = matches.get(&member.pattern).is_some_and(|topics| topics.contains(&topic.id));
            (is_match || member.topics.binary_search(&topic.name).is_ok())
                && *readers.entry(member.user.clone()).or_insert_with(may_read)
        };
        let takers = Vec::from_iter((0..).zip(members).filter(|(_, member)| wants(member)).map(|(number, _)| number));
        let partitions = topic.partitions.len() as u32;
        demand.extend((!takers.is_empty()).then_some(Demand { topic: topic.id, partitions, takers }));
    }
    demand
}

fn wants_the_same(a: &KafkaMember, b: &KafkaMember) -> bool {
    (&a.topics, &a.pattern, &a.assignor, &a.user) == (&b.topics, &b.pattern, &b.assignor, &b.user)
}

pub(super) fn has(sorted: &[Slot], slot: &Slot) -> bool {
    sorted.binary_search(slot).is_ok()
}
