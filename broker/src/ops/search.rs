//! Looking through a topic's records, a bounded page at a time.

use std::{collections::BTreeSet, ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    internal::{Actor, Inspection},
    v1::{
        FetchRequest, FoundRecord, SearchRecordsRequest, SearchRecordsResponse, fetch_request,
        search_records_request::From,
    },
};
use cauce_record::Record;
use cauce_schema::split_prefix;
use prost::Message;
use tokio::time::Instant;

use crate::{broker::Broker, catalog::Catalog, controller::bounded, records, schemas::Schemas};

const RECORDS_DEFAULT: u32 = 50;
const RECORDS_MAX: u32 = 500;
const TEXT_BYTES_MAX: usize = 1024;
const READ_BYTES_MAX: usize = 64 << 20;
const TIME_MAX: Duration = Duration::from_millis(500);
const PAGE_BYTES: usize = 1 << 20;
/// Of a key, a value, and all headers.
const SHOWN_BYTES_MAX: usize = 64 << 10;
/// A search without text is done after a few records, so it reads less at a time.
const GLANCE_BYTES: u32 = 64 << 10;
/// In a cursor, for a partition whose offset has yet to be found from the time.
const UNSOUGHT: u64 = u64::MAX;

/// Where a search stands. As bytes it is its numbers in this order, big-endian.
struct Cursor {
    topic: u64,
    /// Whose turn it is, among the partitions.
    turn: u64,
    time: i64,
    offsets: Vec<u64>,
}

/// Takes the matching records out of batches.
struct Sieve {
    /// In lower case.
    text: Vec<u8>,
    catalog: Arc<Catalog>,
    schemas: Arc<Schemas>,
    /// Those of the topic. Its records must not be a way to read others.
    schema_ids: BTreeSet<u32>,
    page: SearchRecordsResponse,
    page_bytes: usize,
    deadline: Instant,
}

impl Broker {
    pub async fn search_records(&self, actor: &Actor, request: SearchRecordsRequest) -> Result<SearchRecordsResponse> {
        let records_max =
            bounded("the number of records", request.records_max, RECORDS_DEFAULT, 1, RECORDS_MAX)? as usize;
        bounded("the text's size", Some(request.text.len()), 0, 0, TEXT_BYTES_MAX)?;
        let topic = self.resolve_topic(&request.topic, 0, request.partition).await?;
        let numbers = request.partition.map_or(0..topic.partitions.len(), |one| one as usize..one as usize + 1);
        let extents = self.inspect(&topic.partitions[numbers.clone()]).await?;
        let mut cursor = Cursor::new(topic.id, request.from, &extents)?;
        let mut sieve = Sieve::new(self, &topic.name, &request.text);
        sieve.page.skipped = cursor.skip(&extents, request.latest);

        let mut bytes_read = 0;
        while let Some((at, open)) = cursor.next_open(&extents) {
            let room = records_max - sieve.page.records.len();
            // At least one is read, so that each page gets further.
            if room == 0
                || sieve.page_bytes >= PAGE_BYTES
                || bytes_read >= READ_BYTES_MAX
                || (bytes_read > 0 && Instant::now() >= sieve.deadline)
            {
                sieve.page.has_more = true;
                break;
            }
            let (partition, offset, end) = ((numbers.start + at) as u32, cursor.offsets[at], extents[at].end);
            let from = if offset == UNSOUGHT {
                fetch_request::From::Timestamp(cursor.time)
            } else {
                fetch_request::From::Offset(offset)
            };
            let fetch = FetchRequest {
                topic: topic.name.clone(),
                topic_id: topic.id,
                partition,
                from: Some(from),
                bytes_max: if sieve.text.is_empty() { GLANCE_BYTES } else { 0 },
                encoded: true,
                skip_expired: true,
                wait_ms: 0,
            };
            let fetched = self.fetch(actor, fetch).await?;
            bytes_read += fetched.encoded_len().max(1);
            sieve.page.skipped += fetched.offset.saturating_sub(offset);
            let (wanted, share) =
                (fetched.offset..fetched.next_offset.min(end).max(fetched.offset), room.div_ceil(open));
            (cursor.offsets[at], sieve) = self
                .decoding(move || sieve.sift(partition, fetched.batches, wanted, share).map(|next| (next, sieve)))
                .await?;
            cursor.turn = at as u64 + 1;
        }
        Ok(SearchRecordsResponse { cursor: cursor.to_bytes(), ..sieve.page })
    }
}

impl Cursor {
    fn new(topic: u64, from: Option<From>, extents: &[Inspection]) -> Result<Self> {
        let (time, offsets) = match from {
            Some(From::Cursor(bytes)) => return Self::parse(topic, &bytes, extents.len()),
            Some(From::Timestamp(time)) => {
                (time, extents.iter().map(|it| if it.start < it.end { UNSOUGHT } else { it.end }).collect())
            }
            Some(From::Offset(offset)) => (0, extents.iter().map(|it| offset.min(it.end).max(it.start)).collect()),
            None => (0, extents.iter().map(|it| it.start).collect()),
        };
        Ok(Self { topic, turn: 0, time, offsets })
    }

    /// Partitions that have been added since are read from their beginning.
    fn parse(wanted: u64, bytes: &[u8], partitions: usize) -> Result<Self> {
        let numbers = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_be_bytes));
        match numbers[..] {
            [topic, turn, time, ref given @ ..] if topic == wanted && given.len() <= partitions => {
                let mut offsets = given.to_vec();
                offsets.resize(partitions, 0);
                Ok(Self { topic, turn, time: time.cast_signed(), offsets })
            }
            _ => {
                Err(Error::invalid("the cursor is not one that was given for these partitions: begin again with none"))
            }
        }
    }

    fn to_bytes(&self) -> Bytes {
        [self.topic, self.turn, self.time.cast_unsigned()]
            .iter()
            .chain(&self.offsets)
            .flat_map(|it| it.to_be_bytes())
            .collect()
    }

    /// Moves on to the `latest` records, and returns how many that passes over.
    fn skip(&mut self, extents: &[Inspection], latest: Option<u64>) -> u64 {
        let Some(mut left) = latest else { return 0 };
        let unread = |(offset, extent): (&'_ mut u64, &Inspection)| match *offset {
            UNSOUGHT => extent.end.saturating_sub(extent.start),
            offset => extent.end.saturating_sub(offset),
        };
        let mut places = Vec::from_iter(self.offsets.iter_mut().zip(extents).map(unread).enumerate());
        // The quietest first, so that what they do not use goes to the others.
        places.sort_by_key(|&(_, unread)| unread);
        let mut skipped = 0;
        for (done, &(at, unread)) in places.iter().enumerate() {
            let kept = unread.min(left / (places.len() - done) as u64);
            left -= kept;
            if kept < unread {
                (self.offsets[at], skipped) = (extents[at].end - kept, skipped + unread - kept);
            }
        }
        skipped
    }

    /// The partition whose turn it is among those with more to read, and how many those are.
    fn next_open(&self, extents: &[Inspection]) -> Option<(usize, usize)> {
        let count = extents.len();
        let turns = (0..count).map(|step| (step + (self.turn % count as u64) as usize) % count);
        let mut open = turns.filter(|&at| self.offsets[at] < extents[at].end || self.offsets[at] == UNSOUGHT);
        open.next().map(|first| (first, 1 + open.count()))
    }
}

impl Sieve {
    fn new(broker: &Broker, topic: &str, text: &str) -> Self {
        let catalog = broker.catalog();
        let schema_ids =
            catalog.value_subjects(topic).flat_map(|(_, subject)| &subject.versions).map(|it| it.id).collect();
        let (text, schemas) = (text.to_ascii_lowercase().into(), broker.schemas.clone());
        Self {
            text,
            catalog,
            schemas,
            schema_ids,
            page: SearchRecordsResponse::default(),
            page_bytes: 0,
            deadline: Instant::now() + TIME_MAX,
        }
    }

    /// Keeps up to `share` records, and returns the offset to go on from. Blocks.
    fn sift(&mut self, partition: u32, batches: Vec<Bytes>, wanted: Range<u64>, mut share: usize) -> Result<u64> {
        for (number, batch) in batches.into_iter().enumerate() {
            // A few compressed bytes may be a great deal of work.
            let is_late = number > 0 && Instant::now() >= self.deadline;
            for record in records::of_batch(batch)? {
                let (offset, mut record) = record?;
                if !wanted.contains(&offset) {
                    continue;
                } else if is_late || share == 0 || self.page_bytes >= PAGE_BYTES {
                    return Ok(offset);
                }
                let bytes = record.size() as u64;
                record.value = record.value.map(|value| self.as_json(&value).unwrap_or(value));
                self.page.searched += 1;
                if self.matches(&record) {
                    let (shown, is_cut) = cut(record);
                    (self.page_bytes, share) = (self.page_bytes + shown.size(), share - 1);
                    self.page.records.push(FoundRecord {
                        partition,
                        record: Some(records::to_message(offset, shown)),
                        bytes,
                        is_cut,
                    });
                }
            }
        }
        Ok(wanted.end)
    }

    fn as_json(&self, value: &[u8]) -> Option<Bytes> {
        let (id, body) = split_prefix(value).filter(|(id, _)| self.schema_ids.contains(id))?;
        self.schemas.compiled(&self.catalog, id).ok()?.to_json(body).ok().map(Bytes::from)
    }

    fn matches(&self, Record { key, value, headers, .. }: &Record) -> bool {
        let headers = headers.iter().flat_map(|header| [Some(header.name.as_bytes()), header.value.as_deref()]);
        let mut parts = [key.as_deref(), value.as_deref()].into_iter().chain(headers).flatten();
        self.text.is_empty() || parts.any(|part| memchr::memmem::find(&part.to_ascii_lowercase(), &self.text).is_some())
    }
}

/// Also says whether anything is missing. It is a copy, so that the batch's memory can go.
fn cut(mut record: Record) -> (Record, bool) {
    let (size, mut header_bytes) = (record.size(), 0);
    let shorten = |bytes: &mut Option<Bytes>| {
        *bytes = bytes.as_deref().map(|bytes| Bytes::copy_from_slice(&bytes[..bytes.len().min(SHOWN_BYTES_MAX)]));
    };
    record.headers.retain(|header| {
        header_bytes += size_of_val(header) + header.name.len() + header.value.as_ref().map_or(0, Bytes::len);
        header_bytes <= SHOWN_BYTES_MAX
    });
    [&mut record.key, &mut record.value]
        .into_iter()
        .chain(record.headers.iter_mut().map(|it| &mut it.value))
        .for_each(shorten);
    let is_cut = record.size() < size;
    (record, is_cut)
}
