//! Clients that ask for too much. How much memory that takes is for the benchmarks.

use cauce_client::{ProducerOptions, Record};
use cauce_proto::{
    Error,
    v1::{self, FetchRequest, ProduceRequest, log_client::LogClient},
};
use futures_util::{FutureExt, future::join_all, stream};
use serde_json::json;
use tokio::task::block_in_place;

use crate::cluster::{Cluster, texts};

const MEGABYTE: usize = 1_000_000;

async fn produce(cluster: &Cluster, bytes: usize) -> Result<(), Error> {
    produce_at(cluster, 1, bytes).await
}

async fn produce_at(cluster: &Cluster, broker: u32, bytes: usize) -> Result<(), Error> {
    let records = vec![v1::Record { value: Some(vec![b'x'; bytes].into()), ..Default::default() }];
    let request = ProduceRequest { topic: "t".into(), records, ..Default::default() };
    Ok(LogClient::new(cluster.channel(broker)).produce(request).await.map(drop)?)
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_that_pile_up_are_refused_once_their_room_is_full_and_none_of_them_is_stored() {
    let mut cluster = Cluster::start();
    cluster.run("topic create t --partitions 1 --replicas 1");
    let home = cluster.partitions("t", "leader")[0] as u32;
    let other = home % 3 + 1;
    cluster.kill(&[home]);
    let refusals = join_all((0..100).map(|_| produce_at(&cluster, other, MEGABYTE).map(Result::unwrap_err))).await;
    assert!(refusals.iter().all(Error::is_retryable), "{refusals:?}");
    assert!(refusals.iter().any(|refusal| refusal.to_string().contains("overloaded")), "{refusals:?}");
    cluster.up();
    produce_at(&cluster, other, MEGABYTE).await.expect("the room has come back");
    assert_eq!(cluster.stored("t"), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn producers_ride_out_an_overload_and_store_each_record_once() {
    let cluster = Cluster::small();
    let flood = |_| async {
        let producer = cluster.client().await.producer("t", ProducerOptions::default()).await.unwrap();
        for _ in 0..8 {
            producer.send(Record::new(vec![b'x'; MEGABYTE])).await.unwrap();
        }
        producer.flush().await.unwrap();
    };
    join_all((0..20).map(flood)).await;
    assert_eq!(cluster.stored("t"), 160);
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_that_never_read_lose_their_connections_to_one_that_does() {
    let cluster = Cluster::small();
    cluster.produce("t", texts(0, vec!["x".repeat(MEGABYTE); 4]));
    // The headers of an answer arrive, and its body is never asked for.
    let mut unread = Vec::new();
    for _ in 0..8 {
        let mut deaf = tonic::client::Grpc::new(cluster.endpoint(1).initial_stream_window_size(1024).connect_lazy());
        for _ in 0..2 {
            deaf.ready().await.unwrap();
            let (request, path) =
                (tonic::Request::new(FetchRequest { topic: "t".into(), ..Default::default() }), "/cauce.v1.Log/Fetch");
            let codec = tonic_prost::ProstCodec::<_, v1::FetchResponse>::default();
            unread.push(deaf.server_streaming(request, path.parse().unwrap(), codec).await.unwrap());
        }
    }
    assert_eq!(block_in_place(|| cluster.consume("t")).len(), 4);
    assert!(std::fs::read_to_string(cluster.of_broker(1, "log")).unwrap().contains("holds memory which others need"));
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_that_hold_every_call_leave_another_enough_to_work_with() {
    let cluster = Cluster::small();
    let (mut streams, mut refusals) = (Vec::new(), 0);
    for _ in 0..3 {
        let mut log = LogClient::new(cluster.channel(1));
        for _ in 0..2000 {
            match log.produce_stream(stream::pending()).await {
                Ok(idle) => streams.push(idle),
                Err(status) => refusals += u32::from(Error::from(status).is_retryable()),
            }
        }
    }
    assert!(refusals > 0 && streams.len() as u32 + refusals == 6000);
    cluster.produce("t", texts(0, ["v"]));
    assert_eq!(cluster.lines("consume t --group g --until-end").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quota_goes_by_the_name_in_the_certificate() {
    let cluster = Cluster::small();
    cluster.run("quota set someone-else --produce 1KiB/s");
    for _ in 0..2 {
        produce(&cluster, MEGABYTE).await.unwrap();
    }
    for name in ["*", "admin"] {
        cluster.run(&format!("quota set {name} --produce {}KiB/s", name.len()));
        produce(&cluster, MEGABYTE).await.unwrap();
        let refusal = produce(&cluster, 1).await.unwrap_err();
        assert!(
            refusal.is_retryable() && refusal.to_string().contains(r#""admin" is over its produce quota"#),
            "{refusal}"
        );
    }
    assert_eq!(
        cluster.json("quota set admin --fetch 1KiB"),
        json!({"name": "admin", "produce_rate": 5120, "fetch_rate": 1024})
    );
    let (mut log, request) =
        (LogClient::new(cluster.channel(1)), FetchRequest { topic: "t".into(), ..Default::default() });
    assert_eq!(log.fetch(request.clone()).await.unwrap().into_inner().records.len(), 1);
    assert!(Error::from(log.fetch(request).await.unwrap_err()).to_string().contains("over its fetch quota"));

    for name in ["*", "admin"] {
        cluster.run(&format!("quota delete {name}"));
    }
    produce(&cluster, MEGABYTE).await.unwrap();
    assert_eq!((cluster.consume("t").len(), cluster.lines("quota list").len()), (5, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_producer_under_a_quota_is_slowed_and_does_not_fail() {
    let cluster = Cluster::small();
    cluster.run("quota set admin --produce 500KB/s");
    let producer = cluster.client().await.producer("t", ProducerOptions::default()).await.unwrap();
    for _ in 0..4 {
        producer.send(Record::new(vec![b'x'; MEGABYTE])).await.unwrap();
    }
    producer.flush().await.unwrap();
    assert_eq!(cluster.stored("t"), 4);
}
