//! All that goes wrong in a run, and what operators do meanwhile.

use std::{collections::BTreeSet, path::Path, sync::Arc, time::Duration};

use cauce_proto::v1::{
    AddBrokerRequest, AlterTopicRequest, CreateTopicRequest, DeleteTopicRequest, DrainBrokerRequest,
    RemoveBrokerRequest, TopicSettings, VerifyClusterRequest,
};
use cauce_replication::BrokerId;
use cauce_storage::{Disk, Storage};
use tokio::{task::JoinSet, time::Instant};

use super::{
    World, any,
    clients::TOPICS,
    machine::{DATA_DIR, Machine, Power},
    one_in, pause,
    world::addresses,
};

const BLOCK_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug)]
enum Fault {
    BadWeather,
    /// One way, or both.
    Isolate,
    Pause,
    StallDisk,
    JumpClock,
    Kill,
    CutPower,
    /// In the middle of some write.
    FailDisk,
    CutAllPower,
    FailSync,
    FillDisk,
    FlipBit,
    /// A file is garbled, shortened or deleted while its broker is down.
    Vandalise,
    LoseDatabase,
    Wipe,
    AddBroker,
    Drain,
    RemoveBroker,
    AlterReplicas,
    CreateAndDelete,
    Verify,
}

const FAULTS: [Fault; 21] = {
    use Fault::*;
    [
        BadWeather,
        Isolate,
        Pause,
        StallDisk,
        JumpClock,
        Kill,
        CutPower,
        FailDisk,
        CutAllPower,
        FailSync,
        FillDisk,
        FlipBit,
        Vandalise,
        LoseDatabase,
        Wipe,
        AddBroker,
        Drain,
        RemoveBroker,
        AlterReplicas,
        CreateAndDelete,
        Verify,
    ]
};

#[derive(Clone)]
pub struct Nemesis {
    world: Arc<World>,
    replicas: u32,
    /// Only these lose synced data, and they are a minority of any group.
    victims: BTreeSet<BrokerId>,
}

impl Nemesis {
    pub fn new(world: &Arc<World>, replicas: u32) -> Self {
        let victims = (0..replicas / 2).map(|_| any(world.machines()).id).collect();
        Self { world: world.clone(), replicas, victims }
    }

    /// Returns once every fault has ended. Each run has its own few kinds, so that some runs have a great deal of each.
    pub async fn rage(self, time: Duration) {
        let (kinds, rest_max) = (Vec::from_iter((0..any([2, 5, 20])).map(|_| any(FAULTS))), any([600, 1500, 4000]));
        let (began, mut faults) = (Instant::now(), JoinSet::new());
        while began.elapsed() < time {
            faults.spawn(self.clone().inflict(any(kinds.iter().copied())));
            pause(0..rest_max).await;
        }
        faults.join_all().await;
    }

    async fn inflict(self, fault: Fault) {
        let world = &self.world;
        let is_lossy = matches!(fault, Fault::FlipBit | Fault::Vandalise | Fault::LoseDatabase | Fault::Wipe);
        let targets = world.machines().into_iter().filter(|machine| !is_lossy || self.victims.contains(&machine.id));
        let Some(machine) = fastrand::choice(Vec::from_iter(targets)) else { return };
        let (id, disk, duration) = (machine.id, &machine.disk, pause(0..any([300, 3000, 8000])));
        tracing::warn!(broker = id, "{fault:?}");
        match fault {
            Fault::BadWeather => {
                world.weather.lock().mishaps = any([0.01, 0.1, 0.3]);
                duration.await;
                world.weather.lock().mishaps = 0.0;
            }
            Fault::Isolate => {
                let (others, (out, back)) =
                    (world.machines().into_iter(), any([(true, true), (true, false), (false, true)]));
                let others = others.filter(|_| !one_in(4)).map(|other| other.id);
                let cuts = Vec::from_iter(
                    others.flat_map(|other| [out.then_some((id, other)), back.then_some((other, id))]).flatten(),
                );
                world.weather.lock().cuts.extend(&cuts);
                duration.await;
                world.weather.lock().cuts.retain(|cut| !cuts.contains(cut));
            }
            Fault::Pause | Fault::StallDisk => {
                let flag = if matches!(fault, Fault::Pause) { &machine.is_paused } else { &machine.is_disk_stalled };
                flag.send_replace(true);
                duration.await;
                flag.send_replace(false);
            }
            Fault::JumpClock => {
                world.skew_clock(&machine, fastrand::i64(-8000..8000));
                duration.await;
                world.skew_clock(&machine, 0);
            }
            Fault::Kill => interrupt(&machine, Power::Killed, duration, || ()).await,
            Fault::CutPower => interrupt(&machine, Power::Cut, duration, || ()).await,
            Fault::FailDisk => {
                disk.fail_after(fastrand::u64(..60));
                duration.await;
                disk.fail_after(u64::MAX);
            }
            Fault::CutAllPower => {
                let outage =
                    |machine: Arc<Machine>| async move { interrupt(&machine, Power::Cut, pause(0..1500), || ()).await };
                JoinSet::from_iter(world.machines().into_iter().map(outage)).join_all().await;
            }
            Fault::FailSync => disk.fail_next_sync(),
            Fault::FillDisk => {
                disk.limit_free_space(Some(fastrand::u64(..any([500, 30_000]))));
                duration.await;
                disk.limit_free_space(None);
            }
            Fault::FlipBit => {
                let segments =
                    disk.files().into_iter().filter(|path| path.starts_with(Path::new(DATA_DIR).join("logs")));
                fastrand::choice(Vec::from_iter(segments)).inspect(|path| disk.tamper(path, |bytes| flip_bit(bytes)));
            }
            Fault::Vandalise => interrupt(&machine, Power::Killed, duration, || vandalise(&machine)).await,
            Fault::LoseDatabase => interrupt(&machine, Power::Killed, duration, || erase(&machine, "store")).await,
            Fault::Wipe => {
                world.count("wipes", 1);
                interrupt(&machine, Power::Cut, duration, || erase(&machine, "")).await;
            }
            _ => self.operate(fault, id, duration).await,
        }
    }

    /// A command may be refused, or its outcome unknown. Either is as good as its success.
    async fn operate(&self, command: Fault, id: BrokerId, duration: impl Future) {
        let (world, name) = (&self.world, any(TOPICS).to_owned());
        match command {
            Fault::AddBroker => {
                let listeners = addresses(fastrand::u32(100..30_000));
                let request = AddBrokerRequest {
                    address: listeners.grpc.to_string(),
                    peer_address: listeners.peer.to_string(),
                    http_address: listeners.http.to_string(),
                    kafka_address: listeners.kafka.to_string(),
                    signing_request: String::new(),
                };
                let add = |broker: Arc<crate::broker::Broker>| async move {
                    Ok((
                        broker.perform(&super::world::actor(), "", request).await?.broker.unwrap().id,
                        broker.catalog().cluster.brokers.clone(),
                    ))
                };
                if world.machines().len() < 10
                    && let Ok((id, seeds)) = world.call(add).await
                {
                    duration.await;
                    // Addresses that are drawn twice give the same id, and a second machine would in effect wipe one that is no victim.
                    if world.machine(id).is_none() {
                        world.add_machine(id, seeds);
                    }
                }
            }
            Fault::Drain => {
                let drain = |cancel| async move { ask!(world, DrainBrokerRequest { id, cancel }) };
                drop(drain(false).await);
                duration.await;
                drop(drain(true).await);
            }
            // Two stay, so that every machine's seeds name a member.
            Fault::RemoveBroker if id > 2 => {
                drop(ask!(world, RemoveBrokerRequest { id }));
            }
            Fault::AlterReplicas => {
                let settings =
                    Some(TopicSettings { replicas: Some(self.replicas + fastrand::u32(..3)), ..Default::default() });
                let request = AlterTopicRequest { name, settings, ..Default::default() };
                drop(ask!(world, request));
            }
            Fault::CreateAndDelete => {
                let settings = Some(TopicSettings { replicas: Some(self.replicas), ..Default::default() });
                let request = CreateTopicRequest { name: "scratch".to_owned(), settings, dry_run: false };
                drop(ask!(world, request));
                duration.await;
                let request = DeleteTopicRequest { name: "scratch".to_owned() };
                drop(ask!(world, request));
            }
            Fault::Verify => {
                let problems = ask!(world, VerifyClusterRequest { wait_ms: 1 }).unwrap_or_default().problems;
                assert!(!problems.iter().any(|problem| problem.contains("disagree")), "{problems:?}");
            }
            _ => {}
        }
    }
}

/// Does `meanwhile` once the process has gone, unless it is down already.
async fn interrupt(machine: &Machine, how: Power, duration: impl Future, meanwhile: impl FnOnce()) {
    if *machine.power.borrow() != Power::On {
        return;
    }
    machine.power.send_replace(how);
    pause(25..26).await;
    meanwhile();
    duration.await;
    machine.power.send_replace(Power::On);
}

fn flip_bit(bytes: &mut [u8]) {
    if !bytes.is_empty() {
        bytes[fastrand::usize(..bytes.len())] ^= 1 << fastrand::u8(..8);
    }
}

fn vandalise(machine: &Machine) {
    let (disk, dir) = (&machine.disk, Path::new(DATA_DIR));
    let is_top = one_in(3);
    let files = disk.files().into_iter().filter(|path| !is_top || path.parent() == Some(dir));
    let Some(path) = fastrand::choice(Vec::from_iter(files)) else { return };
    tracing::warn!(path = %path.display(), "vandalised");
    // Damage to a round that nothing has sealed cannot be told from a torn write, and is outside the guarantee.
    let is_journal = Storage::NAMES[..2].iter().any(|name| path == dir.join(name));
    if is_journal && Storage::open(Arc::new(disk.clone()), dir).and_then(|mut storage| storage.seal()).is_err() {
        return;
    }
    // A journal's rounds are at the starts of its first blocks.
    let blocks = if is_journal { 3 } else { usize::MAX };
    let in_a_block = |harm: fn(&mut [u8])| {
        disk.tamper(&path, |bytes| {
            fastrand::choice(Vec::from_iter(bytes.chunks_mut(BLOCK_BYTES).take(blocks))).into_iter().for_each(harm);
        });
    };
    match fastrand::u32(..5) {
        0 => drop(disk.remove(&path)),
        1 => disk.tamper(&path, |bytes| bytes.truncate(fastrand::usize(..=bytes.len()))),
        2 => in_a_block(|block| block.fill(0)),
        _ if is_journal => in_a_block(|block| block.chunks_mut(512).take(1).for_each(flip_bit)),
        _ => in_a_block(flip_bit),
    }
}

fn erase(machine: &Machine, name: &str) {
    let (disk, dir) = (&machine.disk, Path::new(DATA_DIR));
    for found in disk.list(dir).unwrap_or_default().iter().filter(|found| found.starts_with(name)) {
        drop(disk.remove(&dir.join(found)));
    }
    drop(disk.sync_dir(dir));
}
