//! Kafka's commits, which move the same cursors as native ones, but in either direction.

use cauce_kafka::{CONSUMER_PROTOCOL_TYPE, Code};
use cauce_proto::internal::{Cursor, KafkaCaller, KafkaOffset, KafkaReceipt, KafkaState, Slot};

use super::{Outcome, Roster, roster::ITEM_BYTES, served::has};
use crate::{
    coordinator::books::GroupBooks,
    ledger::{Draft, Place},
};

impl Roster {
    pub(super) fn check_commit(&mut self, caller: &KafkaCaller, offsets: &[KafkaOffset]) -> Outcome<()> {
        if caller.generation < 0 && self.is_empty() {
            return Ok(());
        } else if !self.group.is_served {
            self.check_generation(caller)?;
            return if self.state() == KafkaState::Assigning { Err(Code::REBALANCE_IN_PROGRESS) } else { Ok(()) };
        }
        let member = &self.recognise(caller)?.member;
        // A commit may cross the heartbeat that raises the epoch.
        let is_its_own = |slot: Slot| has(&member.assigned, &slot) || has(&member.revoking, &slot);
        let has_crossed =
            caller.generation == member.epoch_before && offsets.iter().flat_map(|it| it.slot).all(is_its_own);
        let is_current = caller.generation > 0 && (caller.generation == member.epoch || has_crossed);
        if is_current { Ok(()) } else { Err(Code::STALE_MEMBER_EPOCH) }
    }
}

impl GroupBooks {
    pub(super) fn commit_kafka(
        &mut self,
        draft: &mut Draft,
        caller: &KafkaCaller,
        offsets: Vec<KafkaOffset>,
    ) -> Outcome {
        let growth = |new: &KafkaOffset| match self.roster.note(place_of(new)).len() {
            0 if !new.metadata.is_empty() => new.metadata.len() + ITEM_BYTES,
            old => new.metadata.len().saturating_sub(old),
        };
        let growth = offsets.iter().map(growth).sum();
        self.roster.check_commit(caller, &offsets)?;
        if growth > 0 {
            self.roster.reserve_for_notes(growth)?;
        }
        self.roster.is_open = true;
        let mut errors = Vec::new();
        for commit in offsets {
            let (place, offset) = (place_of(&commit), commit.offset);
            let Some(&before) = self.cursors.get(&place) else {
                errors.push(Code::UNKNOWN_TOPIC_OR_PARTITION.0.into());
                continue;
            };
            let (offset, is_unset) = (offset.unwrap_or(before.offset), offset.is_none());
            let expired = if before.is_unset { 0 } else { offset.min(commit.start).saturating_sub(before.offset) };
            let (expired_unread, leader_epoch) = (before.expired_unread.saturating_add(expired), commit.leader_epoch);
            self.update(draft, place, |it| *it = Cursor { offset, is_unset, expired_unread, leader_epoch, ..before });
            self.roster.set_note(draft, place, commit.metadata);
            errors.push(Code::NONE.0.into());
        }
        Ok(KafkaReceipt { errors, ..KafkaReceipt::default() })
    }

    pub(super) fn forget_offsets(&mut self, draft: &mut Draft, offsets: &[KafkaOffset]) -> Outcome {
        if !self.roster.is_empty() && self.roster.group.protocol_type != CONSUMER_PROTOCOL_TYPE {
            return Err(Code::NON_EMPTY_GROUP);
        }
        let mut forget = |place @ (topic, _): Place| {
            if self.roster.subscribes_to(topic, self.topic_name(topic)) {
                return Code::GROUP_SUBSCRIBED_TO_TOPIC;
            } else if self.cursors.contains_key(&place) {
                self.update(draft, place, |it| *it = Cursor { offset: 0, is_unset: true, leader_epoch: None, ..*it });
                self.roster.set_note(draft, place, String::new());
            }
            Code::NONE
        };
        let errors = offsets.iter().map(|offset| forget(place_of(offset)).0.into()).collect();
        Ok(KafkaReceipt { errors, ..KafkaReceipt::default() })
    }

    pub(super) fn kafka_offsets(&self) -> Vec<KafkaOffset> {
        let describe = |(&place @ (topic, partition), cursor): (&Place, &Cursor)| KafkaOffset {
            slot: Some(Slot { topic, partition }),
            offset: Some(cursor.offset),
            leader_epoch: cursor.leader_epoch,
            metadata: self.roster.note(place).to_owned(),
            start: 0,
        };
        self.cursors.iter().filter(|(_, cursor)| !cursor.is_unset).map(describe).collect()
    }
}

fn place_of(offset: &KafkaOffset) -> Place {
    offset.slot.map(|slot| (slot.topic, slot.partition)).unwrap_or_default()
}
