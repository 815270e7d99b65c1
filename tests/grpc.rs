//! The API, through nothing but generated stubs.

use bytes::Bytes;
use cauce_proto::{
    Error, Reason,
    v1::{
        Edge, FetchRequest, FetchResponse, ProduceRequest, Record, Sequence, fetch_request::From, log_client::LogClient,
    },
};
use cauce_record::{BatchBuilder, Compression, limits::RECORD_BYTES_MAX, partitioner::partition_for_key};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::cluster::Cluster;

fn record(value: impl Into<Bytes>) -> Record {
    Record { value: Some(value.into()), ..Record::default() }
}

fn request(records: Vec<Record>) -> ProduceRequest {
    ProduceRequest { topic: "t".into(), partition: Some(0), records, ..ProduceRequest::default() }
}

fn from(from: From) -> FetchRequest {
    FetchRequest { topic: "t".into(), from: Some(from), ..FetchRequest::default() }
}

async fn produce(cluster: &Cluster, broker: u32, request: ProduceRequest) -> Result<Vec<(u32, u64)>, Error> {
    let positions = LogClient::new(cluster.channel(broker)).produce(request).await?.into_inner().positions;
    Ok(positions.iter().map(|position| (position.partition, position.offset)).collect())
}

async fn fetch(cluster: &Cluster, broker: u32, request: FetchRequest) -> Result<FetchResponse, Error> {
    Ok(LogClient::new(cluster.channel(broker)).fetch(request).await?.into_inner())
}

#[tokio::test(flavor = "multi_thread")]
async fn any_broker_answers_for_any_partition_whether_or_not_it_has_a_replica() {
    let cluster = Cluster::start();
    for replicas in [1, 3] {
        cluster.run(&format!("topic create t --replicas {replicas}"));
        for broker in 1..=3 {
            let keys: Vec<_> = (0..12).map(|number| format!("{broker}-{number}")).collect();
            let records = keys.iter().map(|key| Record { key: Some(key.clone().into()), ..record("v") }).collect();
            let positions =
                produce(&cluster, broker, ProduceRequest { partition: None, ..request(records) }).await.unwrap();
            for (key, (partition, offset)) in keys.iter().zip(positions) {
                assert_eq!(partition, partition_for_key(key.as_bytes(), 3));
                let fetched =
                    fetch(&cluster, broker % 3 + 1, FetchRequest { partition, ..from(From::Offset(offset)) }).await;
                let first = fetched.unwrap().records.remove(0);
                assert_eq!((first.key.unwrap(), first.offset), (key.clone().into(), offset));
                assert!(first.timestamp.unwrap() > 1_700_000_000_000, "it gets the broker's time");
            }
        }
        assert_eq!(cluster.stored("t"), 36);
        cluster.run("topic delete t --force");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_keeps_its_order_on_the_leader_and_through_others() {
    let cluster = Cluster::start();
    cluster.run("topic create t");
    for broker in 1..=3 {
        let numbers = (broker - 1) * 100..broker * 100;
        let requests = stream::iter(numbers.clone()).map(|number| request(vec![record(number.to_string())]));
        let responses = LogClient::new(cluster.channel(broker)).produce_stream(requests).await.unwrap().into_inner();
        let offsets: Vec<_> =
            responses.map_ok(|response| response.positions[0].offset as u32).try_collect().await.unwrap();
        assert_eq!(offsets, Vec::from_iter(numbers));
    }
    assert_eq!(cluster.values("t"), Vec::from_iter((0..300).map(|number| number.to_string())));
}

#[tokio::test(flavor = "multi_thread")]
async fn resent_requests_get_their_first_offsets_after_a_failover_and_a_restart() {
    let mut cluster = Cluster::start();
    cluster.run("topic create t");
    produce(&cluster, 1, request(vec![record("other")])).await.unwrap();
    let numbered = |batch: u64| {
        let sequence = Some(Sequence { producer: "p".into(), number: 2 * batch });
        ProduceRequest { sequence, ..request(vec![record("a"), record("b")]) }
    };
    let send_five = async |cluster: &Cluster, broker| {
        for batch in 0..5 {
            assert_eq!(
                produce(cluster, broker, numbered(batch)).await,
                Ok(vec![(0, 2 * batch + 1), (0, 2 * batch + 2)])
            );
        }
    };
    send_five(&cluster, 1).await;
    let leader = cluster.partitions("t", "leader")[0] as u32;
    cluster.kill(&[leader]);
    send_five(&cluster, leader % 3 + 1).await;
    cluster.up();
    cluster.kill(&[1, 2, 3]);
    cluster.up();
    send_five(&cluster, 2).await;
    assert_eq!(produce(&cluster, 3, numbered(6)).await.unwrap_err().reason(), Reason::OutOfSequence);
    assert_eq!(cluster.stored("t"), 11);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fetch_begins_at_an_offset_a_time_or_an_edge_and_waits_for_more() {
    let cluster = Cluster::start();
    cluster.run("topic create t --segment-bytes 14");
    for times in [[50, 10], [30, 70], [20, 60]] {
        produce(&cluster, 1, request(times.map(|time| Record { timestamp: Some(time), ..record("v") }).into()))
            .await
            .unwrap();
    }
    let times = [(0, 0), (50, 0), (51, 3), (70, 3), (71, 6)].map(|(time, offset)| (From::Timestamp(time), offset));
    let others = [(From::Offset(3), 3), (From::Edge(Edge::Earliest.into()), 0), (From::Edge(Edge::Latest.into()), 6)];
    for (place, offset) in times.into_iter().chain(others) {
        let fetched = fetch(&cluster, 2, from(place)).await.unwrap();
        assert_eq!((fetched.offset, fetched.next_offset, fetched.end), (offset, 6, 6), "{place:?}");
        assert!(fetched.records.iter().map(|record| record.offset).eq(offset..6), "{place:?}");
    }
    assert_eq!(fetch(&cluster, 3, from(From::Offset(7))).await.unwrap_err().reason(), Reason::OffsetOutOfRange);

    let waiting = fetch(&cluster, 3, FetchRequest { wait_ms: 30_000, ..from(From::Offset(6)) });
    let (fetched, _) = tokio::join!(waiting, async {
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        produce(&cluster, 1, request(vec![record("late")])).await.unwrap()
    });
    assert_eq!(fetched.unwrap().records[0].value.as_ref().unwrap(), "late");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_largest_records_fit_a_stub_with_default_limits() {
    let cluster = Cluster::start();
    cluster.run("topic create t");
    for _ in 0..3 {
        produce(&cluster, 2, request(vec![record(vec![7; RECORD_BYTES_MAX]); 2])).await.unwrap();
    }
    for encoded in [false, true] {
        let mut offset = 0;
        while offset < 6 {
            let request = FetchRequest { bytes_max: u32::MAX, encoded, ..from(From::Offset(offset)) };
            let next = fetch(&cluster, 3, request).await.unwrap().next_offset;
            assert!(next > offset);
            offset = next;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_request_is_told_why_and_stores_nothing() {
    let cluster = Cluster::start();
    cluster.run("topic create t");
    let good = || request(vec![record("good")]);
    let with_bad = |bad| ProduceRequest {
        partition: None,
        ..request(vec![Record { key: Some("k".into()), ..record("good") }, bad])
    };
    let mut builder = BatchBuilder::default();
    builder.push(&cauce_record::Record::new("payment"));
    let mut flipped = builder.finish(Compression::None).bytes().to_vec();
    flipped[70] ^= 1;
    let encoded = |batch: Vec<u8>| ProduceRequest { batch: batch.into(), ..request(Vec::new()) };
    let largest = record(vec![0; RECORD_BYTES_MAX]);
    for (request, reason, wanted) in [
        (ProduceRequest { topic: "nope".into(), ..good() }, Reason::NotFound, "cauce topic create"),
        (ProduceRequest { partition: Some(3), ..good() }, Reason::NotFound, "from 0 to 2"),
        (ProduceRequest { topic_id: 99, ..good() }, Reason::NotFound, "created anew"),
        (with_bad(record(vec![0; RECORD_BYTES_MAX + 1])), Reason::TooLarge, "record 1: a record of 1048577 bytes"),
        (with_bad(Record { timestamp: Some(-1), ..record("") }), Reason::Invalid, "before 1970"),
        (request(vec![largest.clone(); 3]), Reason::TooLarge, "fewer records"),
        (request(vec![largest; 5]), Reason::TooLarge, "too large"),
        (request(vec![Record::default(); 100_001]), Reason::TooLarge, "limit of 100000"),
        (
            request(vec![Record { headers: vec![Default::default(); 50_000], ..record("") }; 2]),
            Reason::TooLarge,
            "limit of 100000",
        ),
        (encoded(flipped), Reason::Invalid, "checksum"),
        (encoded(vec![1; 100]), Reason::Invalid, "not a Kafka v2 record batch"),
        (request(Vec::new()), Reason::Invalid, "either records or a batch"),
        (ProduceRequest { sequence: Some(Sequence::default()), ..good() }, Reason::Invalid, "producer's name"),
    ] {
        let error = produce(&cluster, 2, request).await.unwrap_err();
        assert!(error.reason() == reason && error.to_string().contains(wanted), "{wanted}: {error:?}");
    }
    let leader = cluster.partitions("t", "leader")[0] as u32;
    let refused = produce(&cluster, leader % 3 + 1, ProduceRequest { direct: true, ..good() }).await;
    assert_eq!(refused, Err(Error::not_leader(Some(leader))));
    assert_eq!(cluster.stored("t"), 0);
}
