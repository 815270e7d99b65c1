//! Finding the keys that dominate a partition.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range, slice};

use bytes::Bytes;
use cauce_proto::{
    Result,
    v1::{FetchRequest, FindHotKeysRequest, FindHotKeysResponse, HotKey, fetch_request::From},
};

use crate::{broker::Broker, controller::bounded, records};

const RECORDS_DEFAULT: u32 = 10_000;
const RECORDS_MAX: u32 = 100_000;
const SAMPLE_BYTES_MAX: u64 = 64 << 20;
const KEYS_DEFAULT: u32 = 5;
const KEYS_MAX: u32 = 100;
const KEY_BYTES_SHOWN: usize = 256;

#[derive(Default)]
struct Sample {
    response: FindHotKeysResponse,
    /// By a hash of the whole key.
    keys: BTreeMap<Option<u64>, HotKey>,
}

impl Broker {
    pub async fn find_hot_keys(&self, request: FindHotKeysRequest) -> Result<FindHotKeysResponse> {
        let records_max = bounded("the number of records", request.records_max, RECORDS_DEFAULT, 1, RECORDS_MAX)?;
        let keys_max = bounded("the number of keys", request.keys_max, KEYS_DEFAULT, 1, KEYS_MAX)?;
        let topic = self.resolve_topic(&request.topic, 0, Some(request.partition)).await?;
        let partition = &topic.partitions[request.partition as usize];
        let end = self.inspect(slice::from_ref(partition)).await?[0].end;

        let _turn = self.sampling.lock().await;
        let (mut sample, mut offset) = (Sample::default(), end.saturating_sub(records_max.into()));
        while offset < end && sample.response.bytes < SAMPLE_BYTES_MAX {
            let fetch = FetchRequest {
                from: Some(From::Offset(offset)),
                encoded: true,
                skip_expired: true,
                ..FetchRequest::default()
            };
            let fetched = self.fetch_from(partition.group, &fetch).await?;
            offset = fetched.next_offset;
            sample = self.decoding(move || sample.with(fetched.batches, fetched.offset..end)).await?;
        }
        let mut keys = Vec::from_iter(sample.keys.into_values());
        keys.sort_by(|a, b| (Reverse(a.records), &a.key).cmp(&(Reverse(b.records), &b.key)));
        keys.truncate(keys_max as usize);
        Ok(FindHotKeysResponse { keys, ..sample.response })
    }
}

impl Sample {
    fn with(mut self, batches: Vec<Bytes>, offsets: Range<u64>) -> Result<Self> {
        for batch in batches {
            for record in records::of_batch(batch)?
                .filter(|record| record.as_ref().map_or(true, |(offset, _)| offsets.contains(offset)))
            {
                let (_, record) = record?;
                let (key, bytes) = (record.key.as_deref(), record.size() as u64);
                // A copy, so that the batch's memory can go.
                let shown = || key.map(|key| Bytes::copy_from_slice(&key[..key.len().min(KEY_BYTES_SHOWN)]));
                let hot = self
                    .keys
                    .entry(key.map(crc_fast::crc64_nvme))
                    .or_insert_with(|| HotKey { key: shown(), ..HotKey::default() });
                (hot.records, hot.bytes) = (hot.records + 1, hot.bytes + bytes);
                (self.response.records, self.response.bytes) = (self.response.records + 1, self.response.bytes + bytes);
            }
        }
        Ok(self)
    }
}
