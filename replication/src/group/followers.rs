//! What a leader does for its followers beyond Raft: tell them of commits, read and keep entries for those that are behind, or
//! send them for a snapshot.

use cauce_storage::{Entry, Op};
use raft::{
    Progress, ProgressState,
    eraftpb::{self, MessageType},
};

use super::Group;
use crate::{
    Action, CatchUp, Message, Position, ReplicaId, broker_of, host::Output, message::to_raft_entry, peers::Peers,
};

/// Entries read from disk come as full messages and as fast as they are asked for, so few may be in flight.
const CATCH_UPS_IN_FLIGHT_MAX: usize = 4;
/// Only a follower this close is given a vote or the leadership, either of which would hold up commits until it arrives.
const CAUGHT_UP_LAG_MAX: u64 = 64;
/// How long a live follower may keep the floor from rising. Five minutes.
const FLOOR_HELD_TICKS_MAX: u64 = 6000;

impl Group {
    /// The next read that a follower is waiting for, which is then taken to be under way.
    pub fn take_catch_up(&mut self) -> Option<CatchUp> {
        let (floor, index_end) = (self.node.store().floor(), self.node.store().index_first());
        let (follower, progress) = self.followers().find(|(follower, progress)| {
            let has_room = !progress.is_paused() && progress.ins.count() < CATCH_UPS_IN_FLIGHT_MAX;
            (floor + 1..index_end).contains(&progress.next_idx) && has_room && !self.catching_up.contains(follower)
        })?;
        let index = progress.next_idx;
        self.catching_up.insert(follower);
        Some(CatchUp { group: self.id, index, index_end, follower })
    }

    pub fn handle_read(&mut self, CatchUp { follower, index, .. }: CatchUp, entries: Vec<Entry>) {
        if !self.catching_up.remove(&follower) || !self.is_leader() {
            return;
        }
        let Some(progress) = self.node.raft.mut_prs().get_mut(follower) else { return };
        if entries.is_empty() || !(index..).zip(&entries).all(|(index, entry)| entry.index == index) {
            // The read failed. A paused probe is tried again at the next heartbeat, not in a tight loop.
            progress.become_probe();
            return progress.pause();
        }
        self.node.mut_store().lent = entries.into_iter().map(to_raft_entry).collect();
        self.node.raft.send_append(follower);
        self.node.mut_store().lent = Vec::new();
        // If that reached the tail, follow it up before more of the tail is applied and forgotten.
        self.node.raft.send_append(follower);
    }

    /// Unless `hasty`, a leader stops short of what its live followers still need, for a while.
    pub fn raise_floor(&mut self, index: u64, hasty: bool, peers: &Peers, out: &mut Output) {
        let wanted = index.min(self.node.raft.raft_log.applied);
        let live = self.followers().filter(|&(follower, _)| peers.is_live(broker_of(follower)));
        let needed = live.map(|(_, progress)| progress.matched).filter(|&matched| matched < wanted).min();
        self.floor_held_since = needed.map(|_| self.floor_held_since.unwrap_or(peers.now()));
        let is_patient =
            !hasty && self.floor_held_since.is_some_and(|since| peers.now() - since < FLOOR_HELD_TICKS_MAX);
        let floor = needed.filter(|_| is_patient).unwrap_or(wanted);
        if floor > self.node.store().floor() {
            self.node.mut_store().raise_floor(floor);
            out.write(self.id, Op::Floor(floor));
        }
    }

    /// Raft has nothing to say to a follower that needs entries from below the floor. This asks whether it has the entry
    /// at the floor, which it will have once it has installed a snapshot.
    pub(super) fn beckon(&self, out: &mut Output) {
        let floor = self.node.store().floor();
        for (to, _) in self.followers().filter(|(_, progress)| progress.next_idx <= floor) {
            let term = self.node.raft.raft_log.term(floor).expect("the floor's term is kept");
            let mut message = self.empty_append(to, Position { term, index: floor }, 0);
            message.from_floor = true;
            out.actions.push_back(Action::Send { to: broker_of(to), message });
        }
    }

    /// Lets followers serve what has just been committed. To Raft this is an append whose answer is lost.
    pub(super) fn tell_commit(&self, last: Position, out: &mut Output) {
        for (to, _) in self.followers() {
            let mut message = self.empty_append(to, last, last.index);
            message.is_notice = true;
            out.actions.push_back(Action::Send { to: broker_of(to), message });
        }
    }

    fn empty_append(&self, to: ReplicaId, Position { term: log_term, index }: Position, commit: u64) -> Message {
        let (msg_type, from, term) = (MessageType::MsgAppend, self.node.raft.id, self.node.raft.term);
        let append = eraftpb::Message { msg_type, from, to, term, index, log_term, commit, ..Default::default() };
        Message::from_raft(self.id, append)
    }

    /// Whether it is this group's turn to skip a heartbeat, and no follower lacks anything.
    pub fn may_skip(&self, beat: u64) -> bool {
        // Ids are dealt round the brokers, so their parity could leave all that one broker leads on the same turn.
        let turn = self.id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 63;
        turn == beat % 2
            && self.followers().all(|(_, progress)| progress.matched == self.node.raft.raft_log.last_index())
    }

    pub(super) fn is_caught_up(&self, follower: ReplicaId) -> bool {
        let raft = &self.node.raft;
        raft.prs().get(follower).is_some_and(|progress| {
            // One that lacks nothing is sent nothing, and so may never leave the probing state.
            let lag_max = if progress.state == ProgressState::Replicate { CAUGHT_UP_LAG_MAX } else { 0 };
            progress.matched + lag_max >= raft.raft_log.committed
        })
    }

    /// None, unless this replica leads.
    fn followers(&self) -> impl Iterator<Item = (ReplicaId, &Progress)> {
        let raft = &self.node.raft;
        let others = self.membership.members().filter(|&member| self.is_leader() && member != raft.id);
        others.filter_map(|member| Some((member, raft.prs().get(member)?)))
    }
}
