//! Real brokers and clients check the layouts, in `tests/kafka`. These are about bytes that none of them would send.

use bytes::Bytes;
use cauce_kafka::*;

fn frame<R: Request>(version: i16, request: &R) -> Bytes {
    encode_request(&Header { version, correlation: 7, client: "c".into() }, request).slice(4..)
}

fn join() -> JoinGroupRequest {
    let protocols = vec![Protocol { name: "range".into(), metadata: vec![1; 300].into() }];
    JoinGroupRequest { group: "g".into(), protocol_type: "consumer".into(), protocols, ..Default::default() }
}

#[test]
fn a_request_reads_back_in_each_version_and_no_part_of_one_does() {
    for version in JoinGroupRequest::API.versions {
        let whole = frame(version, &join());
        let (header, request, elements) = AnyRequest::decode(whole.clone()).unwrap();
        assert_eq!(
            (header.version, header.correlation, request, elements),
            (version, 7, AnyRequest::JoinGroup(join()), 1)
        );
        for end in 0..whole.len() {
            assert_eq!(AnyRequest::decode(whole.slice(..end)), Err(Error::Truncated), "{version}, {end}");
        }
    }
}

#[test]
fn a_claimed_count_allocates_nothing() {
    // Metadata, with 2^31 - 1 topics in version 1, and 2^32 - 2 in version 9.
    for claim in ["0003000100000007ffff7fffffff", "0003000900000007ffff00ffffffff0f"] {
        assert_eq!(AnyRequest::decode(hex::decode(claim).unwrap().into()), Err(Error::TooMany));
    }
}

#[test]
fn nested_arrays_share_one_limit() {
    let request = |topics| OffsetDeleteRequest {
        group: "g".into(),
        topics: vec![TopicPartitions { name: "t".into(), partitions: vec![0; ELEMENTS_MAX / 2 - 1] }; topics],
    };
    assert_eq!(AnyRequest::decode(frame(0, &request(2))).unwrap().2, ELEMENTS_MAX);
    assert_eq!(AnyRequest::decode(frame(0, &request(3))), Err(Error::TooMany));
}

#[test]
fn only_api_versions_is_read_in_a_version_that_is_not_offered() {
    assert_eq!(AnyRequest::decode(frame(10, &join())), Err(Error::Unsupported { key: 11, version: 10 }));
    assert!(matches!(
        AnyRequest::decode(frame(99, &ApiVersionsRequest::default())),
        Ok((_, AnyRequest::ApiVersions(_), _))
    ));
}

#[test]
fn random_bytes_never_panic() {
    let (mut rng, mut decoded) = (fastrand::Rng::with_seed(1), 0);
    for api in APIS.iter().cycle().take(100_000) {
        let mut bytes = [api.key, rng.i16(api.versions.clone()), 0, 0, 0].map(i16::to_be_bytes).concat();
        bytes.extend((0..rng.usize(..80)).map(|_| [0, 0, 0, 1, 1, 2, 0xff, rng.u8(..)][rng.usize(..8)]));
        decoded += usize::from(AnyRequest::decode(bytes.into()).is_ok());
    }
    assert!(decoded > 1000, "only {decoded} got to the end");
}
