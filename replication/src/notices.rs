//! Lets a busy leader's notices of commits share frames with its appends.

use std::time::{Duration, Instant};

use crate::{BrokerId, Message};

/// A broker is busy if it committed something else this lately. Otherwise no append is likely to come along.
const BUSY_INTERVAL: Duration = Duration::from_millis(10);
/// How much later, then, a follower may serve a record.
const DELAY: Duration = Duration::from_millis(2);
/// This many are worth a frame of their own.
const HELD_MAX: usize = 64;

#[derive(Default)]
pub struct Notices {
    held: Vec<(BrokerId, Message)>,
    due_at: Option<Instant>,
    busy_until: Option<Instant>,
}

impl Notices {
    /// When [`sift`](Self::sift) must be called, even with nothing to send.
    pub fn due_at(&self) -> Option<Instant> {
        self.due_at
    }

    /// Returns what is to be sent now. Each peer's appends and notices keep their order.
    pub fn sift(&mut self, outgoing: Vec<(BrokerId, Message)>, now: Instant) -> Vec<(BrokerId, Message)> {
        let may_hold = self.busy_until.is_some_and(|until| now < until)
            && self.due_at.is_none_or(|due_at| now < due_at)
            && self.held.len() + outgoing.len() <= HELD_MAX;
        if outgoing.iter().any(|(_, message)| message.is_notice) {
            self.busy_until = Some(now + BUSY_INTERVAL);
        }
        let appends = outgoing.iter().filter(|(_, message)| may_hold && message.is_append() && !message.is_notice);
        let served = Vec::from_iter(appends.map(|&(to, _)| to));
        let waits = |(to, message): &(BrokerId, Message)| may_hold && message.is_notice && !served.contains(to);
        let due_at = self.due_at.filter(|_| self.held.iter().any(waits)).unwrap_or(now + DELAY);
        let (held, sent): (Vec<_>, _) = self.held.drain(..).chain(outgoing).partition(waits);
        (self.due_at, self.held) = ((!held.is_empty()).then_some(due_at), held);
        sent
    }
}

#[cfg(test)]
mod tests {
    use raft::eraftpb;

    use super::*;

    /// The group tells the messages apart.
    fn append(to: BrokerId, group: u64, is_notice: bool) -> (BrokerId, Message) {
        let append = eraftpb::Message { msg_type: eraftpb::MessageType::MsgAppend, ..Default::default() };
        let mut message = Message::from_raft(group, append);
        message.is_notice = is_notice;
        (to, message)
    }

    #[test]
    fn a_notice_waits_only_on_a_busy_leader_and_only_for_the_next_append_or_the_delay() {
        let (mut notices, began) = (Notices::default(), Instant::now());
        let mut sift = |micros, outgoing| {
            let sent = notices.sift(outgoing, began + Duration::from_micros(micros));
            (Vec::from_iter(sent.iter().map(|(_, message)| message.group)), notices.due_at().map(|at| at - began))
        };
        assert_eq!(sift(0, vec![append(2, 1, true)]), (vec![1], None));
        assert_eq!(sift(0, vec![append(2, 2, true), append(3, 3, true)]), (vec![], Some(DELAY)));
        assert_eq!(sift(500, vec![append(2, 4, false)]), (vec![2, 4], Some(DELAY)));
        assert_eq!(sift(1999, vec![append(3, 5, true)]), (vec![], Some(DELAY)));
        assert_eq!(sift(2000, vec![]), (vec![3, 5], None));
        assert_eq!(sift(2000, vec![append(2, 6, true); HELD_MAX + 1]), (vec![6; HELD_MAX + 1], None));
        assert_eq!(sift(12_000, vec![append(2, 7, true)]), (vec![7], None));
    }
}
