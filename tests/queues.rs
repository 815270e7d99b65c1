//! Work queues.

use std::time::Duration;

use cauce_client::{Job, NewGroup, Queue, Retries};
use futures_util::future::join_all;
use serde_json::json;

use crate::cluster::{Cluster, eventually, texts};

const WAIT: Duration = Duration::from_secs(30);
const LONG: Duration = Duration::from_secs(600);

async fn queue(attempts_max: u32, values: &[&str]) -> (Cluster, Queue) {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 1");
    cluster.produce("t", texts(0, values));
    let (client, backoff) = (cluster.client().await, Duration::ZERO..=Duration::ZERO);
    client
        .create_group(NewGroup::queue("q", "t", Retries::default().attempts_max(attempts_max).backoff(backoff)))
        .await
        .unwrap();
    (cluster, client.queue("q", "t").lease(LONG))
}

async fn take(queue: &Queue) -> Job {
    queue.receive(1, WAIT).await.unwrap().pop().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn more_workers_than_partitions_each_have_their_own_record_and_the_log_is_kept() {
    let (cluster, queue) = queue(5, &["job"; 20]).await;
    let mut jobs = join_all([(); 20].map(|()| take(&queue))).await;
    jobs.sort_by_key(|job| job.offset);
    assert!(jobs.iter().map(|job| job.offset).eq(0..20));
    assert_eq!(queue.receive(1, Duration::from_millis(50)).await.unwrap(), []);

    assert_eq!([queue.acknowledge(&jobs[1..]).await, queue.acknowledge(&jobs[1..]).await], [Ok(0), Ok(19)]);
    let partition = &cluster.group("q")["partitions"][0];
    assert_eq!(json!([partition["offset"], partition["lag"], partition["held"]]), json!([0, 1, 1]));
    queue.acknowledge(&jobs[..1]).await.unwrap();
    cluster.wait("q");
    assert_eq!(cluster.lines("consume t --group other --until-end").len(), 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn leases_and_their_count_survive_every_broker_until_the_record_is_a_dead_letter() {
    let (mut cluster, queue) = queue(3, &["job"]).await;
    for attempt in 1..=3 {
        let job = take(&queue).await;
        cluster.kill(&[1, 2, 3]);
        cluster.up();
        assert_eq!(queue.receive(1, Duration::from_millis(200)).await.unwrap(), []);
        assert_eq!((job.attempt, queue.release([&job], format!("failure {attempt}")).await), (attempt, Ok(0)));
    }
    cluster.wait("q");
    assert_eq!(cluster.letters("q", &["/record/value", "/attempts", "/error"]), json!([["job", 3, "failure 3"]]));
    assert_eq!(cluster.values("__dlq.q"), ["job"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_that_runs_out_goes_to_another_worker_and_at_last_to_the_dead_letters_unless_it_is_extended() {
    let (cluster, queue) = queue(2, &["abandoned"]).await;
    let hasty = queue.clone().lease(Duration::from_millis(100));
    let (late, taken_over) = (take(&hasty).await, take(&queue).await);
    assert_eq!((taken_over.attempt, queue.acknowledge([&late]).await), (2, Ok(1)));
    queue.extend([&taken_over], Duration::from_millis(100)).await.unwrap();
    eventually("nobody has asked for it", || cluster.letters("q", &["/error"]) == json!([["its lease ran out"]]));
    cluster.wait("q");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rejected_record_is_a_dead_letter_at_once_and_a_replay_offers_it_again() {
    let (cluster, queue) = queue(5, &["bad"]).await;
    for round in 0..2 {
        let job = take(&queue).await;
        assert_eq!((job.replayed, job.attempt, queue.reject([&job], "no").await), (round > 0, 1, Ok(0)));
        assert_eq!(cluster.letters("q", &["/id", "/replays_failed"]), json!([["0:0", round]]));
        cluster.run("dlq replay q --all");
    }
    assert_eq!(cluster.lines("consume t --group q --queue --until-end")[0]["value"], "bad");
    cluster.wait("q");
    assert_eq!((cluster.letters("q", &[]), cluster.stored("__dlq.q")), (json!([]), 1));
}

#[test]
fn competing_workers_on_the_command_line_print_each_record_once() {
    let cluster = Cluster::start();
    cluster.run("topic create t --partitions 2");
    cluster.produce("t", (0..2).flat_map(|partition| texts(partition, (0..10_000).map(|n| 2 * n + partition))));
    let work = || cluster.lines("consume t --group q --queue --until-end --session 10m");
    let printed =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(work)).map(|worker| worker.join().unwrap())).concat();
    let mut numbers =
        Vec::from_iter(printed.iter().map(|record| record["value"].as_str().unwrap().parse::<u32>().unwrap()));
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..20_000));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_with_too_many_dead_letters_stops_says_so_and_is_freed_by_a_replay() {
    let (cluster, queue) = queue(5, &["first"]).await;
    cluster.produce("t", texts(0, 1..102_000));
    while cluster.group("q")["dead_letters"].as_u64() < Some(100_000) {
        for _ in 0..20 {
            queue.reject(&queue.receive(1000, Duration::from_millis(100)).await.unwrap(), "no").await.unwrap();
        }
    }
    assert_eq!(queue.receive(1, Duration::from_millis(200)).await.unwrap(), []);
    assert!(cluster.run("group describe q").contains("too many dead letters"));
    cluster.run("dlq replay q --all");
    assert_eq!(cluster.lines("consume t --group q --queue --until-end --session 10m").len(), 102_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn answers_that_must_wait_for_room_cost_their_records_no_attempt() {
    let (_cluster, queue) = queue(1, &["x".repeat(1_000_000).as_str(); 40]).await;
    let work = || async {
        loop {
            if let Some(job) = queue.receive(1, WAIT).await.unwrap().pop() {
                return (job.offset, job.attempt);
            }
        }
    };
    let mut jobs = join_all([(); 40].map(|()| work())).await;
    jobs.sort_unstable();
    assert!(jobs.into_iter().eq((0..40).map(|offset| (offset, 1))));
}
