//! Bad frames cost their own connection, and nothing else.

use std::io::Write;

use cauce_kafka::*;
use cauce_record::{Compression, Record};

use super::wire::{self, Wire, batch, encode};
use crate::cluster::Cluster;

fn framed(parts: &[&[u8]]) -> Vec<u8> {
    [&(parts.concat().len() as u32).to_be_bytes(), &parts.concat()[..]].concat()
}

#[test]
fn a_malformed_frame_closes_only_its_connection() {
    let cluster = Cluster::small();
    let mut bystander = Wire::to(&cluster, 1);
    let header = |key: u8, version: u8| [0, key, 0, version, 0, 0, 0, 1, 0xff, 0xff];
    let whole = encode_request(&Header { version: 12, ..Default::default() }, &wire::produce("t", 0, batch(&[1])));
    let mut frames = vec![
        u32::MAX.to_be_bytes().into(),
        framed(&[]),
        [&(5_u32 << 20).to_be_bytes()[..], &header(3, 1)].concat(),
        framed(&[&header(3, 1), &i32::MAX.to_be_bytes()]),
        framed(&[&header(3, 9), &[0, 0xff, 0xff, 0xff, 0xff, 0x0f]]),
        framed(&[&header(3, 1), &40_000_i32.to_be_bytes(), &[0; 80_000]]),
        framed(&[&header(3, 99)]),
        framed(&[&header(24, 0)]),
        b"GET / HTTP/1.1\r\n\r\n".into(),
    ];
    frames.extend((4..whole.len()).step_by(7).map(|cut| framed(&[&whole[4..cut]])));
    for frame in frames {
        let mut wire = Wire::to(&cluster, 1);
        let _closed_already = wire.0.write_all(&frame);
        assert_eq!(wire.frame(), None, "{:?}", &frame[..frame.len().min(30)]);
    }
    assert_eq!(bystander.produce("t", batch(&[1])).offset, 0);

    let mut plain = Wire::plain(cluster.of_broker(1, "kafka"));
    plain.send(0, &ApiVersionsRequest::default());
    let mut answer = Vec::new();
    let _reset = plain.0.read_to_end(&mut answer);
    assert!(answer.len() < 10, "without TLS there is only an alert");
}

#[test]
fn a_compression_bomb_is_refused_in_every_codec() {
    let cluster = Cluster::small();
    let mut wire = Wire::to(&cluster, 1);
    for codec in &Compression::ALL[1..] {
        let bomb = encode(vec![Record::new(vec![0; 1_000_000]); 40], *codec);
        assert!(bomb.len() < 2_000_000);
        assert_eq!(wire.produce("t", bomb).error, Code::MESSAGE_TOO_LARGE, "{codec}");
    }
    assert_eq!(cluster.stored("t"), 0);
}

#[test]
fn clients_that_stall_within_a_frame_or_never_read_give_way_to_one_that_works() {
    let cluster = Cluster::small();
    let large = encode([Record::new(vec![0; 1_000_000])], Compression::None);
    let mut stalled = [(); 4].map(|()| Wire::to(&cluster, 1));
    for wire in &mut stalled {
        wire.topic("t");
        wire.0.write_all(&[&(1_u32 << 20).to_be_bytes()[..], &[0; 1000]].concat()).unwrap();
    }
    let mut wire = Wire::to(&cluster, 1);
    (0..8).for_each(|number| assert_eq!(wire.produce("t", large.clone()).offset, number));

    let mut greedy = wire::fetch("t", 0, 0);
    greedy.topics[0].partitions[0].bytes_max = i32::MAX;
    let mut deaf = [(); 3].map(|()| Wire::to(&cluster, 1));
    deaf.iter_mut().for_each(|wire| (0..20).for_each(|_| wire.send(12, &greedy)));
    for _ in 0..20 {
        assert_eq!(wire::split(&wire.ask(12, greedy.clone()).topics[0].partitions[0].records).len(), 3);
    }
}

#[test]
fn one_user_cannot_take_the_room_of_others_with_sizes_or_with_bombs() {
    let cluster = Cluster::small();
    for line in ["user create ann", "user grant ann write:topic:t", "user access ann --out ann"] {
        cluster.run(line);
    }
    let mut request = wire::produce("t", 0, encode(vec![Record::new(vec![0; 1_000_000]); 17], Compression::Gzip));
    request.topics[0].partitions = vec![request.topics[0].partitions[0].clone(); 2000];
    let mut connections = [(); 30].map(|()| Wire::as_user(&cluster, 1, "ann"));
    connections[0].send(12, &request);
    for (wire, size) in connections[1..].iter_mut().zip([40_u32 << 20, 1 << 20].into_iter().cycle()) {
        wire.0.write_all(&[&size.to_be_bytes()[..], &[0; 2]].concat()).unwrap();
    }

    let (mut wire, large) = (Wire::to(&cluster, 1), encode([Record::new(vec![0; 1_000_000])], Compression::Lz4));
    (0..5).for_each(|number| assert_eq!(wire.produce("t", large.clone()).offset, number));
    assert_eq!(wire.produce("t", encode([Record::new(vec![0; 1_000_000])], Compression::None)).offset, 5);
    let mut wide = wire::fetch("t", 0, 6);
    wide.topics[0].partitions = vec![wide.topics[0].partitions[0].clone(); 1100];
    assert_eq!(wire.ask(12, FetchRequest { wait_ms: 4000, bytes_min: 1, ..wide }).topics[0].partitions.len(), 1100);
}

#[test]
fn a_request_may_fill_many_partitions_at_once() {
    let cluster = Cluster::small();
    cluster.run("topic create wide --partitions 30");
    let (mut wire, large) = (Wire::to(&cluster, 1), encode([Record::new(vec![0; 1_000_000])], Compression::None));
    let mut request = wire::produce("wide", 0, large.clone());
    request.topics[0]
        .partitions
        .extend((1..30).map(|partition| ProducePartition { partition, records: Records(vec![large.clone()]) }));
    assert!(wire.ask(12, request).topics[0].partitions.iter().all(|it| it.error == Code::NONE));

    let mut request = wire::fetch("wide", 0, 0);
    request.topics[0].partitions =
        (0..30).flat_map(|partition| wire::fetch("", partition, 0).topics.remove(0).partitions).collect();
    let fetched = wire.ask(12, request).topics.remove(0).partitions;
    assert_eq!((fetched.len(), fetched.iter().flat_map(|it| wire::split(&it.records)).count()), (30, 4));
}
