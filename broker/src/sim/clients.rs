//! Producers, readers and functions, and what is asked of them at the end.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use cauce_proto::{
    Reason, Result,
    v1::{fetch_request::From, *},
};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{
    World, any,
    history::{History, Log, Place, check_counts},
    one_in, pause,
};
use crate::broker::Broker;

/// It keeps everything, and a function counts it into `COUNTS`.
const PAYMENTS: &str = "payments";
const COUNTS: &str = "counts";
/// It expires within seconds, and a function counts what it can of it into `GLIMPSES`.
const BRIEF: &str = "brief";
const GLIMPSES: &str = "glimpses";
/// It is compacted.
const LATEST: &str = "latest";
pub const TOPICS: [&str; 5] = [PAYMENTS, COUNTS, BRIEF, GLIMPSES, LATEST];
const WRITTEN: [Place; 4] = [(PAYMENTS, 0), (PAYMENTS, 1), (BRIEF, 0), (LATEST, 0)];
const DERIVED: [Place; 3] = [(COUNTS, 0), (COUNTS, 1), (GLIMPSES, 0)];
const IN_FLIGHT_MAX: usize = 5;

pub struct Clients {
    client: Client,
    /// Each returns its partition, and how many records it has had acknowledged.
    producers: JoinSet<(Place, u64)>,
    others: JoinSet<()>,
}

#[derive(Clone)]
struct Client {
    world: Arc<World>,
    history: Arc<Mutex<History>>,
    stop: CancellationToken,
}

impl Clients {
    pub async fn start(world: &Arc<World>, replicas: u32) -> Self {
        for name in TOPICS {
            let settings = TopicSettings {
                partitions: Some(WRITTEN.iter().chain(&DERIVED).filter(|place| place.0 == name).count() as u32),
                replicas: Some(replicas),
                segment_bytes: Some(any([14, 2000, 2000, 1 << 30, 1 << 30])),
                retention_ms: Some(if name == BRIEF { any([500, 3000]) } else { -1 }),
                retention_bytes: (name == BRIEF && one_in(2)).then_some(2000),
                drop_when_full: Some(name == BRIEF && one_in(2)),
                compact: Some(name == LATEST),
                compaction_lag_ms: Some(any([0, 1000])),
                tombstone_retention_ms: Some(any([0, 2000])),
                future_ms_max: None,
            };
            let request = CreateTopicRequest { name: name.to_owned(), settings: Some(settings) };
            world.insist(request, |broker, request| async move { broker.create_topic(request).await }).await;
        }
        for (input, output) in [(PAYMENTS, COUNTS), (BRIEF, GLIMPSES)] {
            let (name, inputs, outputs) = (input.to_owned(), vec![input.to_owned()], vec![output.to_owned()]);
            let request =
                DeployFunctionRequest { name, inputs, outputs, module: vec![7; 700].into(), ..Default::default() };
            world.insist(request, |broker, request| async move { broker.deploy_function(request).await }).await;
        }
        let client = Client { world: world.clone(), history: Arc::default(), stop: CancellationToken::new() };
        let producers = WRITTEN.map(|place| client.clone().produce_numbered(place)).into_iter().collect();
        let mut others: JoinSet<_> = [(); 2].map(|()| client.clone().read_around()).into_iter().collect();
        others.spawn(client.clone().produce_once());
        Self { client, producers, others }
    }

    pub async fn finish(self) {
        let Self { client, producers, others } = self;
        let (world, history) = (&client.world, &client.history);
        client.stop.cancel();
        let produced = producers.join_all().await;
        others.join_all().await;
        tracing::info!("the producers are done");
        client.settle().await;

        let mut logs = Vec::new();
        for place in [&WRITTEN[..2], &DERIVED].concat() {
            logs.push(client.read_all(place).await.0);
            history.lock().check_whole(place, logs.last().unwrap());
        }
        assert_eq!(check_counts(&logs[..2], &logs[2..4]), 0, "some payments were never counted");
        let request = DescribeGroupRequest { name: BRIEF.to_owned() };
        let group = world.insist(request, |broker, request| async move { broker.describe_group(request).await }).await;
        let brief = history.lock().known((BRIEF, 0));
        assert_eq!(check_counts(&[brief], &logs[4..]), group.expired_unread, "records were skipped silently");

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
        while !is_last || !in_flight.is_empty() {
            for _ in
                (0..fastrand::usize(1..=IN_FLIGHT_MAX)).take(if is_last { 0 } else { IN_FLIGHT_MAX - in_flight.len() })
            {
                let records: Vec<_> = (sent..sent + fastrand::u64(1..5)).map(|number| record(place, number)).collect();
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
                    Ok(ProduceResponse { positions }) => {
                        let mut history = self.history.lock();
                        positions
                            .iter()
                            .zip(&request.records)
                            .for_each(|(at, record)| history.note(place, at.offset, record));
                        (leader, acknowledged) = (Some(positions[0].leader), acknowledged + 1);
                    }
                    Err(error) => {
                        assert!(error.is_transient() || error.reason() == Reason::DiskFull, "{place:?}: {error}");
                        leader = error.leader();
                        break;
                    }
                }
            }
            in_flight.drain(..if is_lost { 0 } else { acknowledged });
            pause(20..700).await;
        }
        (place, sent)
    }

    /// Sends each record once, without a number, and believes what it is told.
    async fn produce_once(self) {
        let place @ (topic, partition) = (PAYMENTS, 0);
        for number in (1_000_000..).take_while(|_| !self.stop.is_cancelled()) {
            let record = record(place, number);
            let (topic, partition, records) = (topic.to_owned(), Some(partition), vec![record.clone()]);
            let request = ProduceRequest { topic, partition, records, ..Default::default() };
            match self.world.call(|broker| async move { broker.produce(request).await }).await {
                Ok(stored) => self.history.lock().note(place, stored.positions[0].offset, &record),
                Err(error) if error.reason() == Reason::OutcomeUnknown => {}
                Err(_) => self.history.lock().refused.extend(record.value),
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
                    assert!(read.end >= end, "{place:?} ended at {end}, then at {}", read.end)
                }
                Ok(_) => {}
                Err(error) => assert!(error.is_transient(), "{place:?}: {error}"),
            }
            pause(20..400).await;
        }
    }

    async fn fetch(&self, place @ (topic, partition): Place, from: From, bytes_max: u32) -> Result<FetchResponse> {
        let request = FetchRequest {
            topic: topic.to_owned(),
            partition,
            from: Some(from),
            bytes_max,
            skip_expired: true,
            ..Default::default()
        };
        let read = self.world.call(|broker| async move { broker.fetch(request).await }).await?;
        let offsets = read.records.iter().map(|record| record.offset);
        assert!(topic == LATEST || offsets.eq(read.offset..read.next_offset), "{place:?} has a gap: {read:?}");
        assert!(topic == BRIEF || read.start == 0, "{place:?} has lost its start");
        read.records.iter().for_each(|record| self.history.lock().note(place, record.offset, record));
        Ok(read)
    }

    /// Also returns its end.
    async fn read_all(&self, place: Place) -> (Log, u64) {
        let (mut log, mut offset) = (Log::new(), 0);
        loop {
            let Ok(read) = self.fetch(place, From::Offset(offset), 0).await else { continue };
            log.extend(read.records.into_iter().map(|record| (record.offset, (record.key, record.value))));
            if std::mem::replace(&mut offset, read.next_offset) == offset {
                return (log, offset);
            }
        }
    }

    /// Waits until every function has caught up, and every group has all its replicas in agreement.
    async fn settle(&self) {
        for name in [PAYMENTS, BRIEF] {
            let request = WaitForGroupRequest { name: name.to_owned(), timeout_ms: 10_000 };
            self.world.insist(request, |broker, request| async move { broker.wait_for_group(request).await }).await;
        }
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
    Record { key, value: (topic != LATEST || !one_in(4)).then_some(value), ..Record::default() }
}

/// As a stream does: all are queued in order before any is waited for.
async fn pipeline(
    broker: Arc<Broker>,
    requests: VecDeque<ProduceRequest>,
    direct: bool,
) -> Result<Vec<Result<ProduceResponse>>> {
    let (mut started, mut answers) = (Vec::new(), Vec::new());
    for request in requests {
        let produce = broker.start_produce(ProduceRequest { direct, ..request }).await?;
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
