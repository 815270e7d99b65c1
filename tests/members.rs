//! The members of a consumer group: through the Rust client, and through generated stubs under faults.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use cauce_client::{Client, Member, MemberOptions, ProducerOptions, Received, Record, Reset, Start};
use cauce_proto::{
    Error, Reason,
    v1::{consumers_client::ConsumersClient, *},
};
use serde_json::json;
use tokio::{
    task::{JoinSet, block_in_place},
    time::sleep,
};
use tonic::transport::Channel;

use crate::cluster::{Cluster, eventually, texts};

async fn join(client: &Client, name: &str) -> Member {
    client.join("g", "t", MemberOptions::default().name(name).session(Duration::from_secs(600))).await.unwrap()
}

async fn next(member: &mut Member) -> Received {
    member.next().await.unwrap().unwrap()
}

fn one_partition(values: &[&str]) -> Cluster {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 1");
    cluster.produce("t", texts(0, values));
    cluster
}

struct Stub(ConsumersClient<Channel>, Option<Session>);

impl Stub {
    async fn join(cluster: &Cluster, broker: u32, name: &str, session_ms: u32) -> Self {
        let mut stub = ConsumersClient::new(cluster.channel(broker));
        let request = JoinGroupRequest {
            group: "g".into(),
            topic: "t".into(),
            name: name.into(),
            session_ms: Some(session_ms),
            from: 0,
        };
        let session = stub.join_group(request).await.unwrap().into_inner().session;
        Self(stub, session)
    }

    async fn grants(&mut self) -> Result<Vec<Grant>, Reason> {
        let answer = self.0.heartbeat(HeartbeatRequest { session: self.1, ..Default::default() }).await;
        Ok(answer.map_err(|status| Error::from(status).reason())?.into_inner().grants)
    }

    async fn commit(&mut self, grant: Grant, offset: u64) -> Result<(), Reason> {
        let commits = vec![Commit { partition: grant.partition, epoch: grant.epoch, offset, ..Default::default() }];
        let answer = self.0.commit_offsets(CommitOffsetsRequest { session: self.1, commits }).await;
        answer.map(drop).map_err(|status| Error::from(status).reason())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_slept_past_its_session_is_fenced() {
    let cluster = one_partition(&["a", "b", "c"]);
    let mut sleeper = Stub::join(&cluster, 1, "sleeper", 5000).await;
    let lost = sleeper.grants().await.unwrap()[0];
    sleeper.commit(lost, 1).await.unwrap();
    let mut heir = Stub::join(&cluster, 2, "heir", 600_000).await;
    eventually("the session ends", || cluster.group("g")["partitions"][0]["member"] == "heir");

    let grant = heir.grants().await.unwrap()[0];
    assert!(grant.offset == 1 && grant.epoch > lost.epoch, "{grant:?}");
    for (grant, offset) in [(lost, 3), (grant, 3)] {
        assert_eq!(sleeper.commit(grant, offset).await, Err(Reason::Fenced));
    }
    assert_eq!((sleeper.grants().await, heir.commit(lost, 3).await), (Err(Reason::Fenced), Err(Reason::Fenced)));
    assert_eq!(heir.commit(grant, 4).await, Err(Reason::OffsetOutOfRange));
    heir.commit(grant, 2).await.and(heir.commit(grant, 0).await).unwrap();
    assert_eq!(cluster.group("g")["partitions"][0]["offset"], 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_changes_hands_only_once_its_work_is_committed_and_the_others_never_stop() {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 2");
    cluster.produce("t", texts(1, ["begun"]));
    let client = cluster.client().await;
    let mut first = join(&client, "first").await;
    assert_eq!(next(&mut first).await.partition, 1);
    let mut second = join(&client, "second").await;
    eventually("it is revoked", || first.next_buffered().unwrap().is_none() && first.partitions() == [0]);

    cluster.produce("t", [texts(0, ["stays"]), texts(1, ["moves"])].concat());
    assert_eq!(next(&mut first).await.record.value.unwrap(), "stays");
    assert_eq!(cluster.group("g")["partitions"][1]["stuck"], "waiting for first to hand it over");
    first.commit().await.unwrap();
    assert_eq!(next(&mut second).await.record.value.unwrap(), "moves");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reset_fences_a_running_member_which_then_reads_again() {
    let cluster = one_partition(&["a", "b"]);
    let client = cluster.client().await;
    let mut member = join(&client, "m").await;
    assert_eq!([next(&mut member).await.offset, next(&mut member).await.offset], [0, 1]);
    client.reset_group(Reset::new("g", Start::Offset(1))).await.unwrap();
    assert_eq!(member.commit().await.unwrap_err().reason(), Reason::Fenced);
    assert_eq!(next(&mut member).await.offset, 1);
    member.commit().await.unwrap();
    cluster.wait("g");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rejected_record_is_replayed_to_one_member_until_it_is_acknowledged() {
    let mut cluster = one_partition(&["bad", "good"]);
    let client = cluster.client().await;
    let mut member = join(&client, "m").await;
    let bad = next(&mut member).await;
    for _repeat in 0..2 {
        member.reject_after(&bad, 3, "no such\ncard").await.unwrap();
    }
    assert_eq!(cluster.letters("g", &["/record/value", "/attempts", "/error"]), json!([["bad", 3, "no such card"]]));
    let good = next(&mut member).await;
    member.commit().await.unwrap();
    assert_eq!(member.reject(&good, "too late").await.unwrap_err().reason(), Reason::Invalid);

    cluster.run("dlq replay g --all");
    let again = next(&mut member).await;
    member.reject(&again, "still").await.unwrap();
    assert_eq!(cluster.letters("g", &["/error", "/replays_failed", "/replaying"]), json!([["still", 1, false]]));

    cluster.run("dlq replay g --all");
    assert!(next(&mut member).await.replayed);
    cluster.kill(&[1, 2, 3]);
    cluster.up();
    member.leave().await.unwrap();
    let mut heir = join(&client, "heir").await;
    let again = next(&mut heir).await;
    assert_eq!((again.replayed, again.offset, again.record), (true, 0, bad.record));
    heir.commit().await.unwrap();
    cluster.wait("g");
    assert_eq!((cluster.letters("g", &[]), cluster.stored("__dlq.g"), cluster.stored("t")), (json!([]), 1, 2));
}

/// What members have seen, by partition.
#[derive(Default)]
struct Facts {
    processed: BTreeSet<u64>,
    /// The greatest under which any member has been given a record.
    epoch: u64,
    /// The offset after the last record whose commit was acknowledged.
    committed: u64,
}

/// Processes and commits a few records at a time. Now and then it hangs until it has lost its session.
async fn take_part(client: Client, history: Arc<Mutex<BTreeMap<u32, Facts>>>, fencings: Arc<Mutex<u32>>) {
    let options = MemberOptions::default().session(Duration::from_secs(1)).idle_max(Duration::from_secs(2));
    let mut member = client.join("g", "t", options).await.unwrap();
    let mut epochs = BTreeMap::new();
    loop {
        let floors: BTreeMap<_, _> = history
            .lock()
            .unwrap()
            .iter()
            .map(|(&partition, facts)| (partition, (facts.epoch, facts.committed)))
            .collect();
        let Received { partition, offset, epoch, .. } = next(&mut member).await;
        {
            let mut history = history.lock().unwrap();
            let facts = history.entry(partition).or_default();
            assert!(offset == 0 || facts.processed.contains(&(offset - 1)), "a gap before {partition}:{offset}");
            if epochs.insert(partition, epoch) != Some(epoch)
                && let Some(&(latest, committed)) = floors.get(&partition)
            {
                assert!(epoch <= latest || offset >= committed, "a commit up to {partition}:{committed} was lost");
            }
            facts.processed.insert(offset);
            facts.epoch = facts.epoch.max(epoch);
        }
        if fastrand::u32(..150) == 0 {
            sleep(Duration::from_secs(5)).await;
        }
        let was_fenced = history.lock().unwrap()[&partition].epoch > epoch;
        match member.commit().await {
            Ok(()) => {
                assert!(!was_fenced, "a fenced member committed {partition}:{offset}");
                history
                    .lock()
                    .unwrap()
                    .entry(partition)
                    .and_modify(|facts| facts.committed = facts.committed.max(offset + 1));
            }
            Err(error) if error.reason() == Reason::Fenced => *fencings.lock().unwrap() += 1,
            Err(error) => panic!("{error}"),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn members_that_join_die_and_pause_while_brokers_are_killed_leave_no_gap_and_commit_nothing_once_fenced() {
    const EACH: u64 = 300;
    let mut cluster = Cluster::start();
    cluster.create(&["t"]);
    let (client, history, fencings) =
        (cluster.client().await, Arc::<Mutex<BTreeMap<u32, Facts>>>::default(), Arc::default());
    let (producer, mut members) = (client.producer("t", ProducerOptions::default()).await.unwrap(), JoinSet::new());
    let mut alive = Vec::new();
    for round in 0..10 {
        alive.push(members.spawn(take_part(client.clone(), history.clone(), Arc::clone(&fencings))));
        if alive.len() > 3 {
            alive.swap_remove(fastrand::usize(..alive.len())).abort();
        }
        for number in 0..6 * EACH / 10 {
            producer.send_to(number as u32 % 6, Record::new("v")).await.unwrap();
        }
        block_in_place(|| cluster.kill(&[round % 3 + 1]));
        sleep(Duration::from_secs(1)).await;
        block_in_place(|| cluster.up());
    }
    producer.flush().await.unwrap();
    tokio::select! {
        caught_up = client.wait_for_group("g", Duration::from_secs(300)) => caught_up.unwrap(),
        () = async { while members.join_next().await.unwrap().is_err_and(|ended| ended.is_cancelled()) {} } => panic!("a member failed"),
    }
    members.abort_all();
    while let Some(ended) = members.join_next().await {
        assert!(ended.unwrap_err().is_cancelled());
    }
    let history = history.lock().unwrap();
    assert!(history.len() == 6 && history.values().all(|facts| facts.processed.iter().copied().eq(0..EACH)));
    assert!(*fencings.lock().unwrap() > 0, "no member was ever fenced");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_that_expires_while_a_member_works_on_it_can_still_be_rejected() {
    let cluster = one_partition(&["bad"]);
    let mut member = join(&cluster.client().await, "m").await;
    let bad = next(&mut member).await;
    cluster.run("topic alter t --retention 1ms --force");
    eventually("it has expired", || cluster.consume("t").is_empty());
    member.reject(&bad, "no").await.unwrap();
    assert_eq!(cluster.letters("g", &["/record/value", "/error"]), json!([["bad", "no"]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_is_waiting_for_a_record_is_never_idle() {
    let cluster = one_partition(&["only"]);
    let client = cluster.client().await;
    let first = join(&client, "first").await;
    let mut spare = client.join("g", "t", MemberOptions::default().idle_max(Duration::ZERO)).await.unwrap();
    let leave = async {
        sleep(Duration::from_secs(2)).await;
        first.leave().await.unwrap();
    };
    assert_eq!(
        tokio::join!(tokio::time::timeout(Duration::from_secs(120), next(&mut spare)), leave).0.unwrap().offset,
        0
    );
}
