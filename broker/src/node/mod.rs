//! The replicated heart of a broker: its Raft host, and the state that each group's entries build.
//!
//! A [`Node`] does no I/O and reads no clock. The [`driver`] gives it time, a disk and peers; the simulator gives it
//! others.

mod directory;
pub mod driver;
mod handle;
mod machine;
mod recent;
pub mod recovery;
mod replica;
mod roster;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Context;
use bytes::{Bytes, BytesMut};
use cauce_proto::{
    Error, Reason, Result,
    internal::{BatchTags, Cleaning, Condition, Pledge, ReplicaReport},
    v1::DiskState,
};
use cauce_record::Batch;
use cauce_replication::{Action, BrokerId, CatchUp, GroupId, Host, Message, Snapshot};
use cauce_storage::Op;
use prost::Message as _;

pub use directory::{Cause, Directory, Need, Progress, Published};
pub use handle::{NodeHandle, Pending, Reply};
pub use machine::{Capture, Machine};
use replica::Replica;
pub use roster::Copy;
use roster::Halted;

use crate::{
    catalog::{Catalog, METADATA_GROUP, Role},
    placement,
    reserve::Fill,
    store::{Database, Patch},
};

/// How often partitions that have changed store their state, which bounds what a restart replays.
const CHECKPOINT_TICKS: u64 = 20;
/// How long what a peer said about its disk is believed.
const CONDITION_TICKS: u64 = 20;

/// Something to append to a group's log. The reply comes when it has been applied here.
pub enum Proposal {
    /// For a partition. Answered with the batch's offset.
    Batch(Draft),
    /// For a Store. Answered with the entry's index.
    Write { term: u64, kind: u8, payload: Bytes },
    /// An entry that is all in its tags, and holds in whichever term it is appended. Answered with its index.
    Order { kind: u8, tags: Bytes },
}

/// A validated batch, in memory of its own so that the leader can write its offset into it.
pub struct Draft {
    pub tags: BatchTags,
    /// Empty if all its records were duplicates.
    pub bytes: BytesMut,
    pub count: u32,
    pub time_max: i64,
    /// Set if it holds only in this one.
    pub term: Option<u64>,
}

impl Draft {
    pub fn new(tags: BatchTags, batch: Option<&Batch>, term: Option<u64>) -> Self {
        let parts = |batch: &Batch| (batch.bytes()[..].into(), batch.offset_count(), batch.timestamp_max());
        let (bytes, count, time_max) = batch.map(parts).unwrap_or_default();
        Self { tags, bytes, count, time_max, term }
    }
}

/// What a node needs done outside it.
pub enum Io {
    Send { to: BrokerId, message: Message },
    Write(Vec<(GroupId, Op)>),
    Read(CatchUp),
}

/// What to give up of one log. Zeros ask for nothing.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Tidying {
    pub seal: bool,
    pub floor: u64,
    pub discard: u64,
    /// Do not wait for followers.
    pub hasty: bool,
}

pub struct Node {
    id: BrokerId,
    incarnation: u64,
    host: Host,
    replicas: BTreeMap<GroupId, Replica>,
    /// The replicas that belong here and do not run. No group is in both.
    halted: BTreeMap<GroupId, Halted>,
    catalog: Catalog,
    database: Arc<Database>,
    directory: Arc<Directory>,
    store_segment_bytes: u64,
    disk: Fill,
    /// The tick at which each peer last said how its disk is.
    heard: BTreeMap<BrokerId, u64>,
    ticks: u64,
    elections: u64,
}

impl Node {
    pub fn database(&self) -> &Arc<Database> {
        &self.database
    }

    pub fn propose(&mut self, now: i64, group: GroupId, proposal: Proposal, reply: Reply) {
        let room = self.check_room(group);
        match self.replicas.get_mut(&group) {
            Some(replica) => replica.propose(&mut self.host, now, proposal, room, reply),
            None => {
                // Any of its replicas knows better. Always naming the same one could send the caller round in circles.
                let brokers = self.catalog.role(group).map_or(Vec::new(), |role| placement::brokers(role.placement()));
                reply.send(Err(Error::not_leader(fastrand::choice(brokers).filter(|&broker| broker != self.id))));
            }
        }
    }

    /// Replies once this replica has applied all that the group's leader confirms to be committed now.
    pub fn confirm(&mut self, group: GroupId, reply: Reply) {
        match self.replicas.get_mut(&group) {
            Some(replica) => replica.confirm(&mut self.host, reply),
            None => reply.send(Err(Error::not_leader(None))),
        }
    }

    pub fn receive(&mut self, from: BrokerId, messages: Vec<Message>, condition: Condition) {
        self.host.handle_unfit(from, condition.unfit);
        self.heard.insert(from, self.ticks);
        if self.directory.disks.read().get(&from) != Some(&condition.disk()) {
            self.directory.disks.write().insert(from, condition.disk());
        }
        for message in messages {
            let group = message.group;
            // Its leader sends it again, as it would after a loss.
            if self.disk.state == DiskState::Exhausted && group != METADATA_GROUP && message.has_payload() {
                continue;
            }
            if let Err(error) = self.host.handle_message(from, message) {
                tracing::warn!(from, group, %error, "dropped a Raft message");
            }
        }
    }

    pub fn condition(&self) -> Condition {
        Condition { unfit: self.host.is_unfit(), disk: self.disk.state.into() }
    }

    pub fn set_disk(&mut self, fill: Fill) {
        if std::mem::replace(&mut self.disk, fill).state != fill.state {
            self.directory.disks.write().insert(self.id, fill.state);
        }
    }

    pub fn tick(&mut self) {
        self.ticks += 1;
        self.host.tick();
        for replica in self.replicas.values_mut() {
            replica.tick(&mut self.host);
            if self.ticks.is_multiple_of(CHECKPOINT_TICKS) {
                replica.checkpoint(&mut self.host);
            }
        }
        for (silent, _) in self.heard.extract_if(.., |_, heard| self.ticks - *heard > CONDITION_TICKS) {
            self.directory.disks.write().remove(&silent);
        }
    }

    /// It does nothing unless the log is still the generation for which this was decided.
    pub fn tidy(&mut self, group: GroupId, generation: u64, Tidying { seal, floor, discard, hasty }: Tidying) {
        let Some(replica) = self.replicas.get_mut(&group).filter(|replica| replica.generation == generation) else {
            return;
        };
        // A restart must not need the entries that are given up.
        replica.checkpoint(&mut self.host);
        if seal {
            self.host.write(group, Op::Seal);
        }
        self.host.raise_floor(group, floor, hasty);
        if discard > 0 {
            self.host.write(group, Op::Discard(discard));
        }
    }

    /// Likewise.
    pub fn note_cleaning(&mut self, group: GroupId, generation: u64, cleaning: Cleaning) {
        if let Some(replica) = self.replicas.get_mut(&group).filter(|replica| replica.generation == generation) {
            replica.note_cleaning(cleaning);
        }
    }

    pub fn pledges(&self, group: GroupId) -> Vec<Pledge> {
        self.replicas.get(&group).map(Replica::pledges).unwrap_or_default()
    }

    /// Moves a partition's starts to where a committed entry has put them, ahead of that entry.
    pub fn note_starts(&mut self, group: GroupId, start: u64, local_start: u64) {
        self.visit(group, |replica| replica.note_starts(start, local_start));
    }

    /// A replica's state as of its applied entries, and its log's generation, if `suits` Raft's part of it.
    pub fn capture(&self, group: GroupId, suits: impl Fn(&Snapshot) -> bool) -> Option<(Snapshot, Capture, u64)> {
        let (replica, snapshot) = (self.replicas.get(&group)?, self.host.snapshot(group).filter(suits)?);
        assert_eq!(snapshot.index, replica.applied(), "the node is polled dry between inputs");
        Some((snapshot, replica.capture(), replica.generation))
    }

    /// The state that a replica noted at a mark. It can be had once.
    pub fn take_mark(&mut self, group: GroupId, index: u64) -> Option<Capture> {
        self.replicas.get_mut(&group)?.take_mark(index)
    }

    /// The part of a report that the node knows.
    pub fn report(&self) -> cauce_proto::internal::Report {
        let running = self.replicas.iter().map(|(&group, replica)| (group, replica.id, replica.applied()));
        let halted = self.halted.iter().map(|(&group, halted)| (group, halted.replica, 0));
        let replicas = running.chain(halted).map(|(group, replica, applied)| ReplicaReport {
            group,
            replica,
            standing: self.host.standing(group).map(|standing| standing.encode_to_vec().into()),
            applied,
            need: self.directory.need(group).map(|need| need.cause.to_string()),
        });
        cauce_proto::internal::Report {
            replicas: replicas.collect(),
            disk: self.disk.state.into(),
            disk_bytes: self.disk.space.total,
            disk_bytes_free: self.disk.space.free,
            disk_bytes_reserved: self.disk.reserve,
            elections: self.elections,
            ..Default::default()
        }
    }

    /// Call it until it returns `None`, after any input or several. An error means that a committed entry makes no
    /// sense to this broker, which then must not go on.
    pub fn poll(&mut self) -> anyhow::Result<Option<Io>> {
        while let Some(action) = self.host.poll_action() {
            match action {
                Action::Send { to, message } => return Ok(Some(Io::Send { to, message })),
                Action::Write(ops) => return Ok(Some(Io::Write(ops))),
                Action::Read(read) => return Ok(Some(Io::Read(read))),
                Action::Apply { group, entries } => {
                    self.apply(group, &entries).with_context(|| format!("cannot apply the log of group {group}"))?;
                }
                Action::Lead { group, leadership } => {
                    self.elections += u64::from(leadership.term.is_some());
                    self.visit(group, |replica| replica.lead(leadership));
                }
                Action::Confirmed { group, token } => self.visit(group, |replica| replica.confirmed(token)),
                Action::Outrun { group } => self.want_snapshot(group, Cause::Outrun),
                Action::Installed { group } => self.start_installed(group),
            }
        }
        Ok(None)
    }

    fn apply(&mut self, group: GroupId, entries: &[cauce_storage::Entry]) -> anyhow::Result<()> {
        let Some(replica) = self.replicas.get_mut(&group) else { return Ok(()) };
        let patches = replica.apply(entries, group == METADATA_GROUP)?;
        if !patches.is_empty() {
            self.catalog.apply(patches.iter().flat_map(Patch::changes))?;
            self.reconcile();
        }
        // Another leader may have had the entries that the last one lacked.
        if self.directory.need(group).is_some_and(|need| need.cause == Cause::Outrun) {
            self.directory.set_need(group, None);
        }
        // Only now, so that whoever hears of a commit finds its effects published.
        self.visit(group, Replica::answer);
        Ok(())
    }

    /// Whether the disks have room for a group to take more data.
    fn check_room(&self, group: GroupId) -> Result<()> {
        match self.catalog.role(group) {
            Some(role @ Role::Partition(topic, _)) => {
                match self.directory.fullest(placement::all(role.placement()).map(|replica| replica.broker)) {
                    // Well before the reserve, so that the room which is left is for other topics.
                    (state, broker)
                        if topic.archive && state >= DiskState::Low && self.directory.is_unarchived(group) =>
                    {
                        Err(Error::unavailable(format_args!(
                            "the disk of broker {broker} is nearly full, and the topic's archive is behind: see `cauce cluster status`"
                        )))
                    }
                    (state, _) if state < DiskState::Full => Ok(()),
                    (_, broker) if topic.drop_when_full => Err(Error::unavailable(format_args!(
                        "the disk of broker {broker} is full, and the topic's oldest records are being dropped"
                    ))),
                    (_, broker) => Err(Error::new(
                        Reason::DiskFull,
                        format_args!(
                            "the disk of broker {broker} is full but for its reserve: add space, delete a topic, or \
                             shorten a retention with `cauce topic alter`"
                        ),
                    )),
                }
            }
            Some(Role::Task(..) | Role::Coordinator(..)) if self.disk.state == DiskState::Exhausted => {
                Err(Error::unavailable("the disk is full"))
            }
            _ => Ok(()),
        }
    }

    fn visit(&mut self, group: GroupId, visit: impl FnOnce(&mut Replica)) {
        self.replicas.get_mut(&group).map(visit);
    }
}
