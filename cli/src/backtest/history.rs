//! Which records a backtest reads, and reading them as they are stored.

use std::{collections::VecDeque, ops::Range, time::Duration};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use cauce_client::{
    Client, Record, Start,
    v1::{FetchRequest, Topic, fetch_request::From},
};
use cauce_record::{Batch, limits::RECORD_BYTES_MAX};

pub struct History {
    client: Client,
    /// Each with the offsets to read, by partition.
    inputs: Vec<(Topic, Vec<Range<u64>>)>,
    /// The rows of each, by its number, in portions.
    pub tables: Vec<(usize, Vec<Record>)>,
    /// The timestamps of the outputs that count.
    pub times: Range<i64>,
    pub warm_up_missing: Option<Duration>,
    /// The time before which records of the range itself have expired, if any have.
    pub expired_until: Option<i64>,
}

/// One partition of one input.
pub struct Reader {
    client: Client,
    pub input: usize,
    request: FetchRequest,
    /// Those that have not been fetched.
    offsets: Range<u64>,
    fetched: VecDeque<Stored>,
    /// Where a fetch happens to end must not matter. It would if anything were decided between two steps.
    goes_by_batch: bool,
    pub expired: u64,
}

#[derive(Default)]
pub struct Stored {
    pub offsets: Range<u64>,
    pub count: u64,
    pub timestamp_max: i64,
    /// Each with the watermark that its writers gave it.
    pub batches: Vec<(Bytes, Option<i64>)>,
}

impl History {
    pub async fn open<'a>(
        client: &Client,
        inputs: impl Iterator<Item = &'a str>,
        tables: impl Iterator<Item = &'a str>,
        from: Start,
        until: Option<i64>,
        warm_up: Duration,
    ) -> Result<Self> {
        let warm_up_ms = i64::try_from(warm_up.as_millis())?;
        let (start, times) = match from {
            Start::Time(time) => (Start::Time(time.saturating_sub(warm_up_ms)), time..until.unwrap_or(i64::MAX)),
            Start::Offset(_) if warm_up_ms > 0 => bail!("a warm-up needs a time to lead up to: give one as --from"),
            Start::Latest => bail!("there is no history after the latest record: give --from as earliest, or a time"),
            _ => (from, i64::MIN..until.unwrap_or(i64::MAX)),
        };
        ensure!(!times.is_empty(), "--until is not after --from");
        let mut history = Self {
            client: client.clone(),
            inputs: Vec::new(),
            tables: Vec::new(),
            times,
            warm_up_missing: None,
            expired_until: None,
        };
        for name in inputs {
            let (mut consumer, ends) = (client.consumer(name).await?, client.describe_topic(name).await?.partitions);
            consumer.seek_all(start).await?;
            let offsets = ends.iter().map(|it| consumer.position(it.id).unwrap_or(it.end).min(it.end)..it.end);
            history.inputs.push((consumer.topic().clone(), offsets.collect()));
            ensure!(
                ends.len() == history.inputs[0].1.len(),
                "inputs need equal numbers of partitions, and {name} has {}",
                ends.len()
            );
        }
        for (number, name) in tables.enumerate() {
            history.load_table(number, name).await?;
        }
        if warm_up_ms > 0 || matches!(from, Start::Time(_)) {
            let (begun, cut) = history.beginnings().await?;
            history.expired_until = cut.filter(|&cut| matches!(from, Start::Time(time) if time < cut));
            let reach = history.times.start.saturating_sub(begun.max(cut.unwrap_or(begun))).max(0);
            history.warm_up_missing = (reach < warm_up_ms).then(|| Duration::from_millis((warm_up_ms - reach) as u64));
        }
        Ok(history)
    }

    pub fn partitions(&self) -> u32 {
        self.inputs[0].1.len() as u32
    }

    pub fn count(&self) -> u64 {
        self.inputs.iter().flat_map(|(_, partitions)| partitions).map(|offsets| offsets.end - offsets.start).sum()
    }

    /// How far event time is known to have come in a partition that has no more records, if the range has an end.
    pub fn ends_at(&self) -> Option<i64> {
        (self.times.end < i64::MAX).then(|| self.times.end.min(now()))
    }

    pub fn readers(&self, partition: u32) -> Vec<Reader> {
        let reader = |(input, (topic, offsets)): (usize, &(Topic, Vec<Range<u64>>))| Reader {
            client: self.client.clone(),
            input,
            request: FetchRequest { encoded: true, skip_expired: true, ..request(topic, partition) },
            offsets: offsets[partition as usize].clone(),
            fetched: VecDeque::new(),
            goes_by_batch: self.inputs.len() > 1 || self.times.end < i64::MAX,
            expired: 0,
        };
        self.inputs.iter().enumerate().map(reader).collect()
    }

    async fn load_table(&mut self, number: usize, name: &str) -> Result<()> {
        let (mut consumer, mut rows, mut bytes) = (self.client.consumer(name).await?, Vec::new(), 0);
        consumer.stop_at_end().await?;
        consumer.seek_all(Start::Earliest).await?;
        while let Some(received) = consumer.next().await? {
            bytes += received.record.size() + size_of::<Record>();
            rows.push(received.record);
            if bytes >= RECORD_BYTES_MAX {
                self.tables.push((number, std::mem::take(&mut rows)));
                bytes = 0;
            }
        }
        self.tables.extend((!rows.is_empty()).then_some((number, rows)));
        Ok(())
    }

    /// The time from which every input has records, and the latest that retention has cut any partition to.
    async fn beginnings(&self) -> Result<(i64, Option<i64>)> {
        let (mut begun, mut cut) = (i64::MIN, None);
        for (topic, partitions) in &self.inputs {
            let mut first = None::<i64>;
            for partition in 0..partitions.len() as u32 {
                let oldest = self.client.fetch(FetchRequest { bytes_max: 1, ..request(topic, partition) }).await?;
                let emptied = (oldest.start > 0).then(|| now().saturating_sub(topic.retention_ms.max(0)));
                let time = oldest.records.first().and_then(|record| record.timestamp).or(emptied);
                (first, cut) = (first.into_iter().chain(time).min(), cut.max(time.filter(|_| oldest.start > 0)));
            }
            begun = begun.max(first.unwrap_or(i64::MAX));
        }
        Ok((begun, cut))
    }
}

impl Reader {
    pub async fn next(&mut self) -> Result<Option<Stored>> {
        while self.fetched.is_empty() && !self.offsets.is_empty() {
            self.fetch().await?;
        }
        let mut stored = self.fetched.pop_front();
        while let Some(all) = stored.as_mut().filter(|_| !self.goes_by_batch)
            && let Some(more) = self.fetched.pop_front()
        {
            (all.offsets.end, all.count) = (more.offsets.end, all.count + more.count);
            all.timestamp_max = all.timestamp_max.max(more.timestamp_max);
            all.batches.extend(more.batches);
        }
        Ok(stored)
    }

    async fn fetch(&mut self) -> Result<()> {
        let request = FetchRequest { from: Some(From::Offset(self.offsets.start)), ..self.request.clone() };
        let response = self.client.fetch(request).await?;
        self.expired += response.offset.min(self.offsets.end).saturating_sub(self.offsets.start);
        for (number, bytes) in (0..).zip(response.batches) {
            let batch = Batch::parse(bytes.clone())?;
            let offsets =
                batch.base_offset().max(response.offset)..batch.base_offset() + u64::from(batch.offset_count());
            if offsets.start < self.offsets.end {
                let count = u64::from(batch.count()).min(offsets.end - offsets.start);
                self.fetched.push_back(Stored {
                    offsets,
                    count,
                    timestamp_max: batch.timestamp_max(),
                    batches: vec![(bytes, response.watermarks.get(&number).copied())],
                });
            }
        }
        self.offsets.start = response.next_offset;
        Ok(())
    }
}

fn request(topic: &Topic, partition: u32) -> FetchRequest {
    FetchRequest { topic: topic.name.clone(), topic_id: topic.id, partition, ..FetchRequest::default() }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
