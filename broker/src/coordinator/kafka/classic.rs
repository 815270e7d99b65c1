//! The classic protocol. All members join a generation, one of them assigns the partitions, and all fetch their share.

use std::{cmp::Reverse, mem};

use bytes::Bytes;
use cauce_kafka::Code;
use cauce_proto::internal::{
    KafkaCaller, KafkaGroup, KafkaJoin, KafkaMember, KafkaProtocol, KafkaReceipt, KafkaState, KafkaSync,
};
use tokio::time::Instant;

use super::{
    Outcome, Roster, refusal,
    roster::{Seat, after},
};

/// Beyond this, one that has yet to come back with its id may have to ask for another.
const INVITED_MAX: usize = 64;
const REBALANCE_MS_MIN: u32 = 1000;
/// Members learn of a generation only when they next ask. A leader that went on before then could begin another, and they
/// would miss this one.
const SYNC_GRACE_MS: u32 = 300;

impl Roster {
    pub(super) fn join(&mut self, caller: &KafkaCaller, join: KafkaJoin) -> Outcome {
        let mut member = join.member.unwrap_or_default();
        // The bytes share the memory of their whole request.
        member.protocols.iter_mut().for_each(|offer| offer.metadata = Bytes::copy_from_slice(&offer.metadata));
        let is_invited = self.invited.get(&member.id).is_some_and(|&until| until > Instant::now());
        let replaced = match self.holder_of(member.instance.as_ref()) {
            Some(predecessor) if caller.member.is_empty() => predecessor.id.clone(),
            _ => member.id.clone(),
        };
        self.check_protocols(&join.protocol_type, &member, &replaced)?;
        if !caller.member.is_empty() && (!is_invited || member.instance.is_some()) {
            self.recognise(caller)?;
        } else if caller.member.is_empty() && join.is_two_step && member.instance.is_none() {
            return Ok(self.invite(member));
        }
        self.admit(&member, &replaced)?;
        self.invited.remove(&member.id);
        if self.is_empty() {
            let (generation, protocol_type) = (self.group.generation, join.protocol_type);
            (self.group, self.is_open) = (KafkaGroup { generation, protocol_type, ..KafkaGroup::default() }, true);
        } else if self.seats.len() == 1 && self.seats.contains_key(&replaced) {
            self.group.protocol_type = join.protocol_type;
        }

        let (id, state, was_leader) = (member.id.clone(), self.state(), self.group.leader == replaced);
        let before = self.unseat(&replaced);
        let is_settled = before.as_ref().is_some_and(|before| match state {
            KafkaState::Stable if replaced != id => {
                before.topics == member.topics && offer(&member, &self.group.protocol).is_some()
            }
            // A leader joins again when it wants to assign again.
            KafkaState::Stable => before.protocols == member.protocols && !was_leader,
            KafkaState::Assigning => before.protocols == member.protocols && replaced == id,
            _ => false,
        });
        self.seat(KafkaMember { assignment: before.map(|before| before.assignment).unwrap_or_default(), ..member });
        if was_leader {
            self.group.leader = id.clone();
        }
        if !is_settled {
            self.gather();
        }
        let predecessor = if is_settled && replaced != id { replaced } else { String::new() };
        Ok(KafkaReceipt { predecessor, ..self.await_generation(&id) })
    }

    /// If another rebalance has begun since it last asked, it joins that one.
    pub(super) fn join_again(&mut self, caller: &KafkaCaller) -> Outcome {
        self.recognise_classic(caller)?;
        Ok(self.await_generation(&caller.member))
    }

    /// Without `sync`, it is a member that has been told to wait.
    pub(super) fn sync(&mut self, caller: &KafkaCaller, sync: Option<KafkaSync>) -> Outcome {
        self.check_generation(caller)?;
        let group = &self.group;
        let differs = |given: &Option<String>, own| given.as_ref().is_some_and(|given| given != own);
        match sync {
            Some(sync)
                if differs(&sync.protocol_type, &group.protocol_type) || differs(&sync.protocol, &group.protocol) =>
            {
                return Err(Code::INCONSISTENT_GROUP_PROTOCOL);
            }
            // One that was waiting when the leader assigned gets its share, even if the next rebalance has begun.
            None if group.is_assigned => {}
            _ if group.is_gathering => return Err(Code::REBALANCE_IN_PROGRESS),
            Some(sync) if !group.is_assigned && group.leader == caller.member => self.assign(&sync)?,
            _ => {}
        }
        let seat = self.recognise(caller)?;
        seat.sync_by = None;
        let assignment = seat.member.assignment.clone();
        let is_early = self.group.leader == caller.member
            && !self.group.is_gathering
            && self.seats.values().any(|seat| seat.sync_by > Some(Instant::now()));
        let member =
            (self.group.is_assigned && !is_early).then(|| KafkaMember { assignment, ..KafkaMember::default() });
        Ok(KafkaReceipt { is_pending: member.is_none(), member, group: self.record(), ..KafkaReceipt::default() })
    }

    pub(super) fn ping(&mut self, caller: &KafkaCaller) -> Outcome {
        self.check_generation(caller)?;
        if self.group.is_gathering { Err(Code::REBALANCE_IN_PROGRESS) } else { Ok(KafkaReceipt::default()) }
    }

    /// Tools remove a static member of either protocol this way, by its instance alone.
    pub(super) fn leave(&mut self, leavers: &[KafkaCaller]) -> KafkaReceipt {
        let mut leave = |leaver: &KafkaCaller| {
            let id = match self.holder_of(leaver.instance.as_ref()).map(|member| member.id.clone()) {
                Some(id) if leaver.member.is_empty() => id,
                _ if self.invited.remove(&leaver.member).is_some() => return Ok(()),
                _ => self.recognise(leaver)?.member.id.clone(),
            };
            self.dismiss(|seat| seat.member.id == id);
            Ok(())
        };
        let errors = leavers.iter().map(|leaver| leave(leaver).err().unwrap_or(Code::NONE).0.into()).collect();
        KafkaReceipt { errors, ..KafkaReceipt::default() }
    }

    pub(super) fn check_generation(&mut self, caller: &KafkaCaller) -> Outcome<()> {
        self.recognise_classic(caller)?;
        if caller.generation == self.group.generation { Ok(()) } else { Err(Code::ILLEGAL_GENERATION) }
    }

    /// Begins a rebalance, unless one has begun.
    pub(super) fn gather(&mut self) {
        if !self.group.is_gathering {
            self.group.is_gathering = true;
            self.begin_waiting();
        }
        if self.seats.values().all(|seat| seat.is_waiting) {
            self.form_generation();
        }
    }

    pub(super) fn begin_waiting(&mut self) {
        self.patience = self.members().map(|member| member.rebalance_ms.max(REBALANCE_MS_MIN)).max().map(after);
    }

    /// Goes on without those that are late. A static member keeps its place for as long as its session lasts.
    pub(super) fn stop_waiting(&mut self) {
        let (KafkaGroup { is_gathering, leader, generation, .. }, is_late) =
            (self.group.clone(), |seat: &Seat| !seat.is_waiting && seat.member.instance.is_none());
        self.dismiss(|seat| if is_gathering { is_late(seat) } else { seat.member.id == leader });
        if is_gathering && self.group.generation == generation && self.seats.values().any(|seat| seat.is_waiting) {
            self.form_generation();
        }
        self.begin_waiting();
    }

    fn recognise_classic(&mut self, caller: &KafkaCaller) -> Outcome<()> {
        if self.group.is_served { Err(Code::UNKNOWN_MEMBER_ID) } else { self.recognise(caller).map(drop) }
    }

    /// It must have a protocol in common with all the others.
    fn check_protocols(&self, protocol_type: &str, member: &KafkaMember, replaced: &str) -> Outcome<()> {
        let others = || self.members().filter(|other| other.id != replaced);
        let is_common = |own: &KafkaProtocol| others().all(|other| offer(other, &own.name).is_some());
        let fits = (self.is_empty() || !self.group.is_served)
            && !protocol_type.is_empty()
            && (others().next().is_none() || protocol_type == self.group.protocol_type)
            && member.protocols.iter().any(is_common);
        if fits { Ok(()) } else { Err(Code::INCONSISTENT_GROUP_PROTOCOL) }
    }

    fn invite(&mut self, KafkaMember { id, session_ms, .. }: KafkaMember) -> KafkaReceipt {
        self.invited.retain(|_, until| *until > Instant::now());
        if self.invited.len() >= INVITED_MAX {
            self.invited.pop_first();
        }
        self.invited.insert(id.clone(), after(session_ms));
        KafkaReceipt { member: Some(KafkaMember { id, ..KafkaMember::default() }), ..refusal(Code::MEMBER_ID_REQUIRED) }
    }

    fn await_generation(&mut self, id: &str) -> KafkaReceipt {
        if self.group.is_gathering {
            self.seats.get_mut(id).expect("the member has a seat").is_waiting = true;
            self.gather();
        }
        let group = &self.group;
        let introduce = |member: &KafkaMember| KafkaMember {
            id: member.id.clone(),
            instance: member.instance.clone(),
            protocols: offer(member, &group.protocol).cloned().into_iter().collect(),
            ..KafkaMember::default()
        };
        let is_leader = !group.is_gathering && group.leader == id;
        KafkaReceipt {
            is_pending: group.is_gathering,
            group: self.record(),
            member: Some(KafkaMember { id: id.to_owned(), ..KafkaMember::default() }),
            members: if is_leader { self.members().map(introduce).collect() } else { Vec::new() },
            ..KafkaReceipt::default()
        }
    }

    fn form_generation(&mut self) {
        let is_waiting = |id: &&String| self.seats.get(*id).is_some_and(|seat| seat.is_waiting);
        let leader = [&self.group.leader].into_iter().chain(self.seats.keys()).find(is_waiting).cloned();
        self.group = KafkaGroup {
            generation: next_generation(self.group.generation),
            protocol_type: self.group.protocol_type.clone(),
            protocol: self.elect_protocol().unwrap_or_default(),
            leader: leader.unwrap_or_default(),
            ..KafkaGroup::default()
        };
        for seat in self.seats.values_mut() {
            seat.sync_by = mem::take(&mut seat.is_waiting).then(|| after(SYNC_GRACE_MS));
        }
        self.begin_waiting();
    }

    /// Each member votes for its favourite among those that all have.
    fn elect_protocol(&self) -> Option<String> {
        let names = self.members().next()?.protocols.iter().map(|own| &own.name);
        let common = Vec::from_iter(names.filter(|name| self.members().all(|member| offer(member, name).is_some())));
        let vote = |member: &KafkaMember| {
            member.protocols.iter().find_map(|own| common.iter().position(|&it| *it == own.name))
        };
        let votes = Vec::from_iter(self.members().filter_map(vote));
        let winner = (0..common.len()).min_by_key(|at| Reverse(votes.iter().filter(|&vote| vote == at).count()))?;
        Some(common[winner].clone())
    }

    fn assign(&mut self, KafkaSync { assignments, .. }: &KafkaSync) -> Outcome<()> {
        let share = |id: &String| assignments.get(id).map_or(&[][..], |share| share);
        let new: usize = self.seats.keys().map(|id| share(id).len()).sum();
        let more = new.saturating_sub(self.members().map(|member| member.assignment.len()).sum());
        if more > 0 {
            self.reserve(more)?;
        }
        for id in Vec::from_iter(self.seats.keys().cloned()) {
            self.edit(&id).member.assignment = Bytes::copy_from_slice(share(&id));
        }
        (self.group.is_assigned, self.patience) = (true, None);
        Ok(())
    }
}

/// Clients give 0 and the negative numbers other meanings.
pub(super) fn next_generation(generation: i32) -> i32 {
    generation.checked_add(1).unwrap_or(1)
}

fn offer<'a>(member: &'a KafkaMember, protocol: &str) -> Option<&'a KafkaProtocol> {
    member.protocols.iter().find(|own| own.name == protocol)
}
