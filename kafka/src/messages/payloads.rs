//! What consumers put in the classic protocol's opaque fields. Every version of either begins as the first does.

use bytes::Bytes;

use crate::wire::{Reader, Result, Wire, Writer, structs};

/// Of the groups whose members use these.
pub const CONSUMER_PROTOCOL_TYPE: &str = "consumer";

structs! {
    Subscription { version: i16, topics: Vec<String>, user_data: Option<Bytes> }
    Assignment { version: i16, topics: Vec<TopicPartitions>, user_data: Option<Bytes> }
    TopicPartitions { name: String, partitions: Vec<i32> }
}

macro_rules! payloads {
    ($($name:ident),*) => {$(
        impl $name {
            pub fn decode(bytes: &Bytes) -> Result<Self> {
                Self::read(&mut Reader::new(bytes.clone(), 0, false))
            }

            pub fn encode(&self) -> Bytes {
                let mut writer = Writer::new(0, false);
                self.write(&mut writer);
                writer.bytes.freeze()
            }
        }
    )*};
}

payloads!(Subscription, Assignment);
