//! A consumer group while Kafka's clients have it. They share its cursors with native members, but never at the same time.

mod assignors;
mod classic;
mod offsets;
mod roster;
mod served;
#[cfg(test)]
mod tests;

use cauce_kafka::Code;
use cauce_proto::{
    Error, Result,
    internal::{KafkaOrder, KafkaReceipt, KafkaView, kafka_order::Kind},
};
pub use roster::Roster;
pub use served::{ASSIGNORS, compile_pattern};

use super::books::GroupBooks;
use crate::{catalog::Catalog, ledger::Draft};

/// An error is a refusal, which has changed nothing.
type Outcome<T = KafkaReceipt> = std::result::Result<T, Code>;

pub fn refusal(code: Code) -> KafkaReceipt {
    KafkaReceipt { error: code.0.into(), ..KafkaReceipt::default() }
}

pub fn no_replay(group: &str) -> Error {
    Error::invalid(format_args!(
        "group {group} is read by Kafka's clients, whose protocol has no replay: take its dead letters out with \
         `cauce dlq export`, or replay them once a native member has joined"
    ))
}

fn abandoned() -> Error {
    Error::unavailable("the group is being deleted for lack of use: try again, to make a new one")
}

impl GroupBooks {
    pub fn obey_kafka(&mut self, draft: &mut Draft, catalog: &Catalog, order: KafkaOrder) -> Result<KafkaReceipt> {
        let (caller, has_natives) = (order.caller.unwrap_or_default(), !self.members.is_empty());
        let (was_open, roster) = (self.roster.is_open(), &mut self.roster);
        let outcome = match order.kind.ok_or(Error::invalid("the order is unknown to this broker's release"))? {
            Kind::View(view) => Ok(self.view(view)),
            _ if roster.is_abandoned() => return Err(abandoned()),
            Kind::Join(_) | Kind::Beat(_) if has_natives => Err(Code::INCONSISTENT_GROUP_PROTOCOL),
            Kind::Forget(_) if has_natives => Err(Code::NON_EMPTY_GROUP),
            _ if has_natives => Err(Code::UNKNOWN_MEMBER_ID),
            Kind::Join(_) if order.is_repeat => roster.join_again(&caller),
            Kind::Join(join) => roster.join(&caller, join),
            Kind::Sync(sync) => roster.sync(&caller, (!order.is_repeat).then_some(sync)),
            Kind::Ping(_) => roster.ping(&caller),
            Kind::Leave(leave) => Ok(roster.leave(&leave.members)),
            Kind::Beat(beat) => roster.beat(catalog, &caller, beat),
            Kind::Commit(commit) => self.commit_kafka(draft, &caller, commit.offsets),
            Kind::Forget(forget) => self.forget_offsets(draft, &forget.offsets),
        };
        self.roster.save(draft);
        // Nobody is left to take them. The letters stay.
        if self.roster.is_open() && !was_open && draft.tally().replays > 0 {
            self.group.inputs.iter().try_for_each(|input| draft.cancel_replays(input.topic))?;
        }
        Ok(outcome.unwrap_or_else(refusal))
    }

    /// For a native member that is about to join.
    pub fn take_over_from_kafka(&mut self, draft: &mut Draft) -> Result<()> {
        if self.roster.is_abandoned() {
            return Err(abandoned());
        } else if !self.roster.is_empty() {
            return Err(Error::invalid(format_args!(
                "Kafka's clients are reading as group {}, and the two kinds do not mix: stop them first",
                self.group.name
            )));
        } else if self.roster.is_open() {
            self.roster.close(draft);
            // One that is older than its offset would pass for a sign of lost records.
            for place in Vec::from_iter(self.cursors.keys().copied()) {
                self.update(draft, place, |cursor| cursor.leader_epoch = None);
            }
        }
        Ok(())
    }

    /// Whether only Kafka's clients have used it, and they have left nothing.
    pub fn is_unused(&self) -> bool {
        let is_bare = self.group.dead_letter_topic == 0 && self.cursors.values().all(|cursor| cursor.is_unset);
        self.roster.is_abandoned() || (is_bare && self.roster.is_empty())
    }

    fn view(&self, view: i32) -> KafkaReceipt {
        let roster = &self.roster;
        let mut receipt = KafkaReceipt { group: roster.record(), state: roster.state().into(), ..Default::default() };
        match KafkaView::try_from(view).ok().filter(|_| receipt.group.is_some()) {
            Some(KafkaView::Members) => receipt.members = roster.members().cloned().collect(),
            Some(KafkaView::Offsets) => receipt.offsets = self.kafka_offsets(),
            _ => {}
        }
        receipt
    }
}
