//! Three hosts with the real storage on simulated disks, and a network that the test controls.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    path::Path,
    sync::Arc,
};

use cauce_replication::{APPEND_BYTES_MAX, Action, BrokerId, GroupId, Host, Leadership, Membership, Message};
use cauce_storage::{Disk, Entry, Envelope, Op, Seek, SimDisk, Storage};

pub const BROKERS: [BrokerId; 3] = [1, 2, 3];

pub struct Broker {
    pub host: Host,
    disk: SimDisk,
    storage: Storage,
    /// The write that the disk has not done yet.
    unwritten: Option<Vec<(GroupId, Op)>>,
    pub disk_stalled: bool,
    pub applied: BTreeMap<GroupId, Vec<Entry>>,
    pub leadership: BTreeMap<GroupId, Leadership>,
    pub confirmed: Vec<u64>,
    pub writes: usize,
}

pub struct World {
    pub rng: fastrand::Rng,
    brokers: Vec<Broker>,
    network: VecDeque<(BrokerId, BrokerId, Message)>,
    pub isolated: BTreeSet<BrokerId>,
    /// The share of messages that are dropped, and likewise repeated and delayed.
    pub unreliability: f32,
    /// Every entry that any broker has ever applied.
    pub history: BTreeMap<GroupId, Vec<Entry>>,
}

impl Broker {
    fn start(disk: SimDisk, seed: u64) -> Self {
        let storage = Storage::open(Arc::new(disk.clone()), Path::new("/data")).unwrap();
        let (mut host, mut applied) = (Host::new(seed), BTreeMap::new());
        for (group, state) in storage.logs() {
            let mut entries = storage.reader().read(group, Seek::Index(1), state.index_next, 1 << 30).unwrap();
            assert!(host.restore(group, state, state.commit, entries.split_off(state.commit as usize)));
            applied.insert(group, entries);
        }
        let (leadership, confirmed) = Default::default();
        Self { host, disk, storage, unwritten: None, disk_stalled: false, applied, leadership, confirmed, writes: 0 }
    }
}

impl World {
    /// Group `g` prefers broker `g % 3 + 1`. The odd ones begin hushed.
    pub fn new(groups: GroupId, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let brokers = BROKERS.map(|id| {
            let disk = SimDisk::default();
            Storage::format(&disk, Path::new("/data"), 64 << 10, 1).unwrap();
            disk.sync_dir(Path::new("/")).unwrap();
            let mut broker = Broker::start(disk, rng.u64(..));
            for group in 0..groups {
                let voters = (0..3).map(|rank| BROKERS[(group + rank) as usize % 3].into()).collect();
                broker.host.create(group, id.into(), Membership::new(voters), 4000);
                if group % 2 == 1 {
                    broker.host.hush(group);
                }
            }
            broker
        });
        let (network, isolated, history) = Default::default();
        let mut world = Self { rng, brokers: brokers.into(), network, isolated, unreliability: 0.0, history };
        world.settle();
        world
    }

    pub fn broker(&mut self, id: BrokerId) -> &mut Broker {
        &mut self.brokers[id as usize - 1]
    }

    pub fn cut_power(&mut self, id: BrokerId) {
        let disk = self.broker(id).disk.clone();
        disk.cut_power(&mut self.rng);
        *self.broker(id) = Broker::start(disk, self.rng.u64(..));
    }

    /// The connected broker that may propose in the highest term.
    pub fn leader(&self, group: GroupId) -> Option<BrokerId> {
        let connected = BROKERS.into_iter().zip(&self.brokers).filter(|(id, _)| !self.isolated.contains(id));
        connected.filter_map(|(id, broker)| Some((broker.leadership.get(&group)?.term?, id))).max().map(|(_, id)| id)
    }

    /// Returns whether the broker took the proposal.
    pub fn propose(&mut self, id: BrokerId, group: GroupId, payload: &str) -> bool {
        let broker = self.broker(id);
        let Some(term) = broker.leadership.get(&group).and_then(|leadership| leadership.term) else { return false };
        broker.host.propose(group, term, Envelope { kind: 1, ..Envelope::default() }, payload.to_owned().into()).is_ok()
    }

    pub fn payloads(&mut self, id: BrokerId, group: GroupId) -> Vec<String> {
        let applied = self.broker(id).applied.entry(group).or_default();
        let proposed = applied.iter().filter(|entry| entry.envelope.kind == 1);
        proposed.map(|entry| String::from_utf8(entry.payload.to_vec()).unwrap()).collect()
    }

    pub fn tick(&mut self, count: usize) {
        for _ in 0..count {
            self.brokers.iter_mut().for_each(|broker| broker.host.tick());
            self.settle();
        }
    }

    pub fn settle(&mut self) {
        assert!((0..100_000).any(|_| !self.step()), "the hosts never fall quiet");
    }

    /// Returns whether anything happened.
    pub fn step(&mut self) -> bool {
        let mut busy = false;
        for id in BROKERS {
            let broker = self.broker(id);
            if let Some(ops) = broker.unwritten.take_if(|_| !broker.disk_stalled) {
                broker.storage.write(ops).unwrap();
                broker.writes += 1;
                broker.host.handle_written();
            }
            while let Some(action) = self.broker(id).host.poll_action() {
                self.act(id, action);
                busy = true;
            }
        }
        for _ in 0..self.network.len() {
            let (from, to, message) = self.network.pop_front().unwrap();
            if self.rng.f32() < self.unreliability {
                self.network.push_back((from, to, message.clone()));
            }
            let cut = self.isolated.contains(&from) || self.isolated.contains(&to);
            if !cut && self.rng.f32() >= 2.0 * self.unreliability {
                self.broker(to).host.handle_message(from, message).unwrap();
            }
            busy = true;
        }
        busy
    }

    fn act(&mut self, id: BrokerId, action: Action) {
        let broker = &mut self.brokers[id as usize - 1];
        match action {
            Action::Send { to, message } => self.network.push_back((id, to, message)),
            Action::Write(ops) => assert!(broker.unwritten.replace(ops).is_none()),
            Action::Read(read) => {
                let seek = Seek::Index(read.index);
                let entries = broker.storage.reader().read(read.group, seek, read.index_end, APPEND_BYTES_MAX);
                broker.host.handle_read(read, entries.unwrap());
            }
            Action::Apply { group, entries } => {
                let (applied, history) =
                    (broker.applied.entry(group).or_default(), self.history.entry(group).or_default());
                for entry in entries {
                    if history.len() == applied.len() {
                        history.push(entry.clone());
                    }
                    assert_eq!(history[applied.len()], entry, "two replicas applied different entries");
                    applied.push(entry);
                }
            }
            Action::Lead { group, leadership } => drop(broker.leadership.insert(group, leadership)),
            Action::Confirmed { token, .. } => broker.confirmed.push(token),
            Action::Outrun { .. } | Action::Installed { .. } => panic!("these logs are never trimmed"),
        }
    }
}
