//! Producers, readers and functions, and what is asked of them at the end.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use cauce_proto::{
    Reason, Result,
    v1::{fetch_request::From, *},
};
use parking_lot::Mutex;
use tokio::{task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    World, any,
    echo::{self, ECHOES},
    guest::{ATTEMPTS_MAX, BROKEN, Temper},
    history::{EARLY, History, LOST, Log, Place, check_counts},
    letters,
    members::Members,
    one_in, pause, trials,
    workers::Workers,
    world::Sabotage,
};
use crate::broker::Broker;

/// It keeps everything. A function that fails now and then counts it into `COUNTS`, and a consumer group and a queue read it.
pub const PAYMENTS: &str = "payments";
/// In some runs it soon leaves the disks for the archive, which nobody must notice.
const COUNTS: &str = "counts";
/// It expires within seconds, and a function counts what it can of it into `GLIMPSES`.
const BRIEF: &str = "brief";
const GLIMPSES: &str = "glimpses";
/// It is compacted.
const LATEST: &str = "latest";
pub const TOPICS: [&str; 6] = [PAYMENTS, COUNTS, BRIEF, GLIMPSES, LATEST, ECHOES];
const WRITTEN: [Place; 4] = [(PAYMENTS, 0), (PAYMENTS, 1), (BRIEF, 0), (LATEST, 0)];
const DERIVED: [Place; 5] = [(COUNTS, 0), (COUNTS, 1), (GLIMPSES, 0), (ECHOES, 0), (ECHOES, 1)];
const IN_FLIGHT_MAX: usize = 5;

pub struct Clients {
    client: Client,
    /// Each returns its partition, and how many records it has had acknowledged.
    producers: JoinSet<(Place, u64)>,
    others: JoinSet<()>,
    /// It returns the verdicts that it got.
    decider: JoinSet<Vec<Record>>,
    members: Members,
    workers: Workers,
}

#[derive(Clone)]
pub struct Client {
    pub world: Arc<World>,
    pub history: Arc<Mutex<History>>,
    pub stop: CancellationToken,
    /// How long `BRIEF` must keep a record.
    lifetime_ms: i64,
}

impl Clients {
    pub async fn start(world: &Arc<World>, replicas: u32) -> Self {
        let mut lifetime_ms = 0;
        for name in TOPICS {
            let archive = [COUNTS, BRIEF].contains(&name) && one_in(2);
            let mut settings = TopicSettings {
                partitions: Some(WRITTEN.iter().chain(&DERIVED).filter(|place| place.0 == name).count() as u32),
                replicas: Some(replicas),
                segment_bytes: Some(any([14, 2000, 2000, 1 << 30, 1 << 30])),
                retention_ms: Some(if name == BRIEF || archive { any([500, 3000]) } else { -1 }),
                archive: Some(archive),
                archive_retention_ms: (name == BRIEF).then(|| any([500, 5000])),
                archive_interval_ms: Some(any([1000, 60_000])),
                retention_bytes: (name == BRIEF && one_in(2)).then_some(2000),
                drop_when_full: Some(name == BRIEF && one_in(2)),
                compact: Some(name == LATEST),
                compaction_lag_ms: Some(any([0, 1000])),
                tombstone_retention_ms: Some(any([0, 2000])),
                ..TopicSettings::default()
            };
            if name == BRIEF {
                let is_bounded = settings.retention_bytes.is_some() || settings.drop_when_full();
                let retention_ms =
                    if archive { &mut settings.archive_retention_ms } else { &mut settings.retention_ms };
                lifetime_ms = retention_ms.filter(|_| archive || !is_bounded).unwrap_or(0);
                if world.sabotage == Some(Sabotage::HalveRetention) {
                    *retention_ms = retention_ms.map(|whole| whole / 2);
                }
            }
            let request = CreateTopicRequest { name: name.to_owned(), settings: Some(settings), dry_run: false };
            ask!(world, insist request);
        }
        for (input, output) in [(PAYMENTS, COUNTS), (BRIEF, GLIMPSES)] {
            let (name, inputs, outputs) = (input.to_owned(), vec![input.to_owned()], vec![output.to_owned()]);
            let request = DeployFunctionRequest {
                name,
                inputs,
                outputs,
                module: vec![7; 700].into(),
                settings: (input == PAYMENTS).then(|| (BROKEN.to_owned(), "yes".to_owned())).into_iter().collect(),
                retries: Some(retries()),
                hold: any([Hold::Partition, Hold::Key]).into(),
                held_max: Some(any([2, 1000])),
                compression: any([None, Some("lz4".to_owned())]),
                dead_letter_run_max: Some(any([0, 2])),
                ..Default::default()
            };
            ask!(world, insist request);
        }
        echo::deploy(world, [PAYMENTS, COUNTS]).await;
        let client =
            Client { world: world.clone(), history: Arc::default(), stop: CancellationToken::new(), lifetime_ms };
        let producers = WRITTEN.map(|place| client.clone().produce_numbered(place)).into_iter().collect();
        let mut others: JoinSet<_> = [(); 2].map(|()| client.clone().read_around()).into_iter().collect();
        others.spawn(client.clone().produce_once());
        others.spawn(letters::operate(client.clone()));
        others.spawn(trials::shadow(client.clone()));
        let decider = [trials::decide(client.clone())].into_iter().collect();
        let (members, workers) = (Members::start(&client).await, Workers::start(&client).await);
        Self { client, producers, others, decider, members, workers }
    }

    pub async fn finish(self) {
        let Self { client, producers, others, decider, members, workers } = self;
        let (world, history) = (&client.world, &client.history);
        client.stop.cancel();
        let produced = producers.join_all().await;
        others.join_all().await;
        let verdicts = decider.join_all().await.concat();
        tracing::info!("the producers are done");
        let payments = client.read_whole(&WRITTEN[..2]).await;
        members.finish(&payments).await;
        workers.finish(&payments).await;

        let may_be_late = |value: &_| matches!(Temper::of(value), Temper::Rejected | Temper::Failing);
        letters::catch_up(world, PAYMENTS).await;
        let missed = check_counts(&payments, &client.read_whole(&DERIVED[..2]).await, may_be_late);
        let discarded = letters::check_and_replay(&client, &payments, missed).await;
        let counts = client.read_whole(&DERIVED[..2]).await;
        assert_eq!(check_counts(&payments, &counts, may_be_late), discarded, "some payments were never counted");
        trials::check_verdicts(&verdicts, &counts);
        echo::drain(world).await;
        echo::check([&payments, &counts], &client.read_whole(&DERIVED[3..]).await);

        letters::catch_up(world, BRIEF).await;
        client.settle().await;
        let glimpses = client.read_whole(&DERIVED[2..3]).await;
        let request = DescribeGroupRequest { name: BRIEF.to_owned() };
        let group = ask!(world, insist request);
        let brief = history.lock().known((BRIEF, 0));
        assert_eq!(
            check_counts(&[brief], &glimpses, |_| false).len() as u64,
            group.expired_unread,
            "records were skipped silently"
        );

        for (place, count) in produced {
            world.count("records", count);
            loop {
                let (log, end) = client.read_all(place).await;
                assert!(place.0 == PAYMENTS || end == count, "{place:?} took {count} records, and ends at {end}");
                match place.0 {
                    BRIEF if !log.is_empty() => tracing::info!("waiting for retention"),
                    LATEST if !history.lock().check_compacted(place, &log) => tracing::info!("waiting for compaction"),
                    _ => break,
                }
                pause(1000..1001).await;
            }
        }
    }
}

impl Client {
    /// Keeps several batches in flight, and sends each until it is acknowledged. It ends with some sent after the stop.
    async fn produce_numbered(self, place @ (topic, partition): Place) -> (Place, u64) {
        let (mut in_flight, mut sent, mut leader, mut is_last) = (VecDeque::<ProduceRequest>::new(), 0, None, false);
        let mut originals = Vec::<Record>::new();
        while !is_last || !in_flight.is_empty() {
            for _ in
                (0..fastrand::usize(1..=IN_FLIGHT_MAX)).take(if is_last { 0 } else { IN_FLIGHT_MAX - in_flight.len() })
            {
                let mut next = |_| match fastrand::choice(&originals)
                    .filter(|old| old.id.is_some() && topic != BRIEF && one_in(3))
                {
                    Some(again) => again.clone(),
                    None => {
                        originals.push(record(place, originals.len() as u64));
                        originals.last().unwrap().clone()
                    }
                };
                let records: Vec<_> = (0..fastrand::u64(1..5)).map(&mut next).collect();
                if topic == BRIEF {
                    self.history.lock().sent_at.resize(originals.len(), Instant::now());
                }
                let sequence = Some(Sequence { producer: "p".to_owned(), number: sent });
                sent += records.len() as u64;
                let (topic, partition) = (topic.to_owned(), Some(partition));
                in_flight.push_back(ProduceRequest { topic, partition, records, sequence, ..Default::default() });
                is_last = self.stop.is_cancelled();
            }
            let machine = leader.take().and_then(|id| self.world.machine(id));
            let (direct, requests) = (machine.is_some(), in_flight.clone());
            let machine = machine.unwrap_or_else(|| any(self.world.machines()));
            let answers = machine.execute(|broker| pipeline(broker, requests, direct)).await.unwrap_or_default();
            // An answer that is lost on its way was still given, and must be given again.
            let (is_lost, mut acknowledged) = (one_in(8), 0);
            for (request, answer) in in_flight.iter().zip(answers) {
                match answer {
                    Ok(ProduceResponse { positions, duplicates }) => {
                        self.world.count("duplicates", duplicates.len() as u64);
                        let mut history = self.history.lock();
                        positions
                            .iter()
                            .zip(&request.records)
                            .for_each(|(at, record)| history.note(place, at.offset, record));
                        (leader, acknowledged) = (Some(positions[0].leader), acknowledged + 1);
                    }
                    Err(error) => {
                        assert_ne!(error.reason(), Reason::OutOfSequence, "{place:?} {LOST}: {error}");
                        assert!(error.is_transient() || error.reason() == Reason::DiskFull, "{place:?}: {error}");
                        leader = error.leader();
                        break;
                    }
                }
            }
            in_flight.drain(..if is_lost { 0 } else { acknowledged });
            pause(20..700).await;
        }
        (place, originals.len() as u64)
    }

    /// Sends each record once, without a number, and believes what it is told. One with an id it sends again if in doubt.
    async fn produce_once(self) {
        let place @ (topic, partition) = (PAYMENTS, 0);
        for number in (1_000_000..).take_while(|_| !self.stop.is_cancelled()) {
            let record = record(place, number);
            let (topic, partition, records) = (topic.to_owned(), Some(partition), vec![record.clone()]);
            let request = ProduceRequest { topic, partition, records, ..Default::default() };
            for request in vec![request; if record.id.is_some() { 3 } else { 1 }] {
                match ask!(self.world, request) {
                    Ok(stored) => self.history.lock().note(place, stored.positions[0].offset, &record),
                    Err(error) if error.reason() == Reason::OutcomeUnknown || record.id.is_some() => {}
                    Err(_) => self.history.lock().refused.extend(record.value.clone()),
                }
            }
            pause(20..500).await;
        }
    }

    async fn read_around(self) {
        while !self.stop.is_cancelled() {
            let place = any([&WRITTEN[..], &DERIVED].concat());
            let end = self.history.lock().end(place);
            let from = any([From::Offset(fastrand::u64(..=end)), From::Offset(end), From::Edge(Edge::Latest.into())]);
            match self.fetch(place, from, any([1, 500])).await {
                Ok(read) if read.next_offset == read.offset => {
                    assert!(read.end >= end, "{place:?} {LOST}: it ended at {end}, then at {}", read.end)
                }
                Ok(_) => {}
                Err(error) => assert!(error.is_transient(), "{place:?}: {error}"),
            }
            pause(20..400).await;
        }
    }

    pub async fn fetch(&self, place @ (topic, partition): Place, from: From, bytes_max: u32) -> Result<FetchResponse> {
        let request = FetchRequest {
            topic: topic.to_owned(),
            partition,
            from: Some(from),
            bytes_max,
            skip_expired: true,
            ..Default::default()
        };
        let read = ask!(self.world, request)?;
        let offsets = read.records.iter().map(|record| record.offset);
        assert!(topic == LATEST || offsets.eq(read.offset..read.next_offset), "{place:?} has a gap: {read:?}");
        if let Some(expired) = read.start.checked_sub(1) {
            assert_eq!(topic, BRIEF, "{place:?} has lost its start");
            let sent_at = *self.history.lock().sent_at.get(expired as usize).expect("more has expired than was sent");
            let age_ms = self.world.age_ms_max(sent_at);
            assert!(age_ms >= self.lifetime_ms, "offset {expired} of {place:?} {EARLY}: within {age_ms} ms");
        }
        read.records.iter().for_each(|record| self.history.lock().note(place, record.offset, record));
        Ok(read)
    }

    /// Also returns its end.
    pub async fn read_all(&self, place: Place) -> (Log, u64) {
        let (mut log, mut offset) = (Log::new(), 0);
        loop {
            let Ok(read) = self.fetch(place, From::Offset(offset), 0).await else { continue };
            log.extend(read.records.into_iter().map(|record| (record.offset, (record.key, record.value))));
            if std::mem::replace(&mut offset, read.next_offset) == offset {
                return (log, offset);
            }
        }
    }

    /// For partitions that keep everything, once nothing more is written to them.
    async fn read_whole(&self, places: &[Place]) -> Vec<Log> {
        let mut logs = Vec::new();
        for &place in places {
            logs.push(self.read_all(place).await.0);
            self.history.lock().check_whole(place, logs.last().unwrap());
        }
        logs
    }

    /// Waits until every group has all its replicas in agreement.
    async fn settle(&self) {
        loop {
            let verify = |broker: Arc<Broker>, request| async move { broker.verify_cluster(request).await };
            let problems = self.world.insist(VerifyClusterRequest { wait_ms: 5000 }, verify).await.problems;
            assert!(!problems.iter().any(|problem| problem.contains("disagree")), "{problems:?}");
            if problems.is_empty() {
                return;
            }
            tracing::info!(?problems, "waiting for repairs");
        }
    }
}

fn record((topic, partition): Place, number: u64) -> Record {
    let value = Bytes::from(format!("{partition}-{number}"));
    let key = Some(format!("key-{}", fastrand::u32(..20)).into());
    let id = one_in(2).then(|| value.clone());
    Record { key, id, value: (topic != LATEST || !one_in(4)).then_some(value), ..Record::default() }
}

pub fn retries() -> RetryPolicy {
    RetryPolicy {
        attempts_max: Some(ATTEMPTS_MAX),
        backoff_ms_min: Some(any([0, 20])),
        backoff_ms_max: Some(any([20, 300])),
    }
}

/// As a stream does: all are queued in order before any is waited for.
async fn pipeline(
    broker: Arc<Broker>,
    requests: VecDeque<ProduceRequest>,
    direct: bool,
) -> Result<Vec<Result<ProduceResponse>>> {
    let (mut started, mut answers) = (Vec::new(), Vec::new());
    for request in requests {
        let produce = broker.start_produce(&super::world::actor(), ProduceRequest { direct, ..request }).await?;
        let has_failed = produce.failed;
        started.push(produce);
        if has_failed {
            break;
        }
    }
    for produce in started {
        answers.push(produce.finish().await);
    }
    Ok(answers)
}
