//! A frame from a Kafka client, and the payloads that consumers put inside one.
#![no_main]

use cauce_kafka::{AnyRequest, Assignment, ELEMENTS_MAX, Subscription};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let bytes = bytes::Bytes::copy_from_slice(bytes);
    if let Ok(subscription) = Subscription::decode(&bytes) {
        assert_eq!(Subscription::decode(&subscription.encode()), Ok(subscription));
    }
    if let Ok(assignment) = Assignment::decode(&bytes) {
        assert_eq!(Assignment::decode(&assignment.encode()), Ok(assignment));
    }
    if let Ok((_, _, elements)) = AnyRequest::decode(bytes.clone()) {
        assert!(elements <= ELEMENTS_MAX.min(bytes.len()));
    }
});
