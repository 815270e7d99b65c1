//! Raft's messages and entries in our own encoding. The `raft` crate's parser never sees bytes from outside.

use bytes::Bytes;
use cauce_storage::{ENTRY_BYTES_MAX, Entry, Envelope};
use raft::eraftpb::{self, EntryType, MessageType};

use crate::{GroupId, KIND_MEMBERSHIP, Membership};

/// A kind's number on the wire is its position here. Proposals are absent: a peer may not make one.
const KINDS: [MessageType; 11] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgTimeoutNow,
    MessageType::MsgReadIndex,
    MessageType::MsgReadIndexResp,
];

/// Leaves Raft's arithmetic on terms and indexes no way to overflow.
const NUMBER_MAX: u64 = 1 << 62;

/// A message that no correct peer sends.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadMessage(pub(crate) &'static str);

/// From one replica of a group to another.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Message {
    #[prost(uint64, tag = "1")]
    pub group: GroupId,
    #[prost(uint32, tag = "2")]
    kind: u32,
    #[prost(uint64, tag = "3")]
    from: u64,
    #[prost(uint64, tag = "4")]
    to: u64,
    #[prost(uint64, tag = "5")]
    term: u64,
    #[prost(uint64, tag = "6")]
    index: u64,
    #[prost(uint64, tag = "7")]
    log_term: u64,
    #[prost(uint64, tag = "8")]
    commit: u64,
    #[prost(uint64, tag = "9")]
    commit_term: u64,
    #[prost(bool, tag = "10")]
    reject: bool,
    #[prost(uint64, tag = "11")]
    reject_hint: u64,
    #[prost(bytes = "bytes", tag = "12")]
    context: Bytes,
    /// They follow `index`.
    #[prost(message, repeated, tag = "13")]
    entries: Vec<WireEntry>,
    /// On an append: the leader has nothing before it, so a follower that does not match needs a snapshot.
    #[prost(bool, tag = "14")]
    pub(crate) from_floor: bool,
    /// On an append: it only says what is committed, and is not to be answered.
    #[prost(bool, tag = "15")]
    pub(crate) is_notice: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
struct WireEntry {
    #[prost(uint64, tag = "1")]
    term: u64,
    /// Empty in the entry with which Raft opens a term.
    #[prost(bytes = "bytes", tag = "2")]
    envelope: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    payload: Bytes,
}

impl WireEntry {
    fn is_membership(&self) -> bool {
        self.envelope.first() == Some(&KIND_MEMBERSHIP)
    }
}

impl Message {
    /// Appends must stay in order, and may wait behind one another. No other message should wait behind them.
    pub fn is_append(&self) -> bool {
        KINDS.get(self.kind as usize) == Some(&MessageType::MsgAppend)
    }

    /// Whether storing it would take more than a few bytes for each entry.
    pub fn has_payload(&self) -> bool {
        self.entries.iter().any(|entry| !entry.payload.is_empty() && !entry.is_membership())
    }

    pub(crate) fn from_raft(group: GroupId, mut message: eraftpb::Message) -> Self {
        let kind = message.get_msg_type();
        let mut entries = message.take_entries().into_vec();
        if is_read(kind) {
            message.context = entries.remove(0).data;
        }
        let entry =
            |entry: eraftpb::Entry| WireEntry { term: entry.term, envelope: entry.context, payload: entry.data };
        Self {
            group,
            kind: KINDS.iter().position(|&known| known == kind).expect("Raft sends no other kind") as u32,
            from: message.from,
            to: message.to,
            term: message.term,
            index: message.index,
            log_term: message.log_term,
            commit: message.commit,
            commit_term: message.commit_term,
            reject: message.reject,
            reject_hint: message.reject_hint,
            context: message.context,
            entries: entries.into_iter().map(entry).collect(),
            from_floor: false,
            is_notice: false,
        }
    }

    /// Refuses what would make any replica's Raft panic.
    pub(crate) fn into_raft(self) -> Result<eraftpb::Message, BadMessage> {
        let kind = *KINDS.get(self.kind as usize).ok_or(BadMessage("its kind is unknown"))?;
        if self.term.max(self.index).max(self.reject_hint) > NUMBER_MAX {
            return Err(BadMessage("a term or index is out of range"));
        }
        if (self.term == 0) != (kind == MessageType::MsgReadIndex) {
            return Err(BadMessage("its term does not suit its kind"));
        }
        if kind == MessageType::MsgAppend {
            self.check_entries()?;
        }

        let mut message = eraftpb::Message {
            msg_type: kind,
            from: self.from,
            to: self.to,
            term: self.term,
            index: self.index,
            log_term: self.log_term,
            commit: self.commit,
            commit_term: self.commit_term,
            reject: self.reject,
            reject_hint: self.reject_hint,
            ..Default::default()
        };
        if is_read(kind) {
            message.entries.push(eraftpb::Entry { data: self.context, ..Default::default() });
        } else {
            message.context = self.context;
            message.entries =
                (self.index + 1..).zip(self.entries).map(|(index, entry)| raft_entry(index, entry)).collect();
        }
        Ok(message)
    }

    fn check_entries(&self) -> Result<(), BadMessage> {
        let terms = || self.entries.iter().map(|entry| entry.term);
        let in_order = [self.log_term].into_iter().chain(terms()).chain([self.term]).is_sorted();
        if !in_order || terms().any(|term| term == 0) || (self.index == 0) != (self.log_term == 0) {
            return Err(BadMessage("its entries' terms are impossible"));
        }
        let storable = |entry: &WireEntry| {
            decode_envelope(&entry.envelope)
                .is_some_and(|envelope| envelope.frame_size(&entry.payload) <= ENTRY_BYTES_MAX)
                && (!entry.is_membership() || Membership::parse(&entry.payload).is_some())
        };
        self.entries.iter().all(storable).then_some(()).ok_or(BadMessage("an entry is malformed or too large"))
    }
}

/// Raft carries a read's context in an entry.
fn is_read(kind: MessageType) -> bool {
    matches!(kind, MessageType::MsgReadIndex | MessageType::MsgReadIndexResp)
}

fn decode_envelope(bytes: &Bytes) -> Option<Envelope> {
    if bytes.is_empty() { Some(Envelope::default()) } else { Envelope::decode(&mut bytes.clone()) }
}

pub(crate) fn to_raft_entry(entry: Entry) -> eraftpb::Entry {
    let mut context = Vec::new();
    entry.envelope.encode(&mut context);
    raft_entry(entry.index, WireEntry { term: entry.term, envelope: context.into(), payload: entry.payload })
}

/// Raft does not campaign while an entry marked as a change of membership is committed and not applied. It never looks
/// inside one.
fn raft_entry(index: u64, entry: WireEntry) -> eraftpb::Entry {
    let entry_type = if entry.is_membership() { EntryType::EntryConfChange } else { EntryType::EntryNormal };
    let WireEntry { term, envelope: context, payload: data } = entry;
    eraftpb::Entry { entry_type, index, term, context, data, ..Default::default() }
}

pub(crate) fn from_raft_entry(entry: &eraftpb::Entry) -> Entry {
    let envelope = decode_envelope(&entry.context).expect("envelopes are checked on the way in");
    Entry { index: entry.index, term: entry.term, envelope, payload: entry.data.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Host;

    #[test]
    fn no_message_from_a_peer_causes_a_panic() {
        let membership = Membership::new(vec![1, 2, 3]);
        let (mut accepted, mut refused) = (0, 0);
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut host = Host::new(seed);
            host.create(1, 1, membership.clone(), 1 << 20);
            for _ in 0..200 {
                let mut number = || if rng.u8(..50) == 0 { u64::MAX } else { rng.u64(..4) };
                let [term, index, log_term, commit, commit_term, reject_hint, entry_term] = [(); 7].map(|()| number());
                let entry =
                    WireEntry { term: entry_term, envelope: vec![0; rng.usize(..9) / 8].into(), payload: "".into() };
                let from = rng.u32(2..=3);
                let message = Message {
                    group: 1,
                    kind: rng.u32(..12),
                    from: from.into(),
                    to: 1,
                    term,
                    index,
                    log_term,
                    commit,
                    commit_term,
                    reject: rng.bool(),
                    reject_hint,
                    context: vec![0; rng.usize(..13)].into(),
                    entries: vec![entry; rng.usize(..3)],
                    from_floor: rng.bool(),
                    is_notice: rng.bool(),
                };
                *if host.handle_message(from, message).is_ok() { &mut accepted } else { &mut refused } += 1;
                host.tick();
                while let Some(action) = host.poll_action() {
                    if matches!(action, crate::Action::Write(_)) {
                        host.handle_written();
                    }
                }
            }
        }
        assert!(accepted > 10_000 && refused > 10_000, "{accepted} accepted, {refused} refused");
    }
}
