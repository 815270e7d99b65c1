//! A ledger's dead letters. Each is known by its origin, so a record is never more than one.

use bytes::Bytes;
use cauce_proto::{
    Result,
    internal::{Discard, Discards, Letter, Letters, Origin, Replay, Tally},
    v1::{self, DeadLetter, DeadLetterFilter, FailedTimer},
};
use cauce_record::{BatchBuilder, Compression};
use prost::Message;

use super::{Draft, Name, PAGE_BYTES, Space, decode, place_of};
use crate::records;

/// A ledger that has reached either takes no more input, since unresolved dead letters never expire.
const LETTERS_MAX: u64 = 100_000;
const LETTER_BYTES_MAX: u64 = 256 << 20;
const DISCARDS_KEPT: usize = 100;

/// Who gives up on a record, and why.
pub struct Burial<'a> {
    pub group: &'a str,
    pub dead_letter_topic: u64,
    /// The name of the topic that the record is from.
    pub topic: &'a str,
    pub version: u64,
    pub attempts: u32,
    pub error: String,
    pub now: i64,
    /// Present if the record stands for one.
    pub timer: Option<FailedTimer>,
}

pub fn is_full(tally: &Tally) -> bool {
    tally.letters >= LETTERS_MAX || tally.letter_bytes >= LETTER_BYTES_MAX
}

/// Why a ledger can take no more records, for people to read.
pub fn obstacle(tally: &Tally, is_outbox_full: bool) -> Option<&'static str> {
    let outbox = is_outbox_full.then_some("outbox full: a topic that it writes is not taking its records");
    outbox.or(is_full(tally).then_some("too many dead letters: replay or discard some"))
}

impl Draft<'_> {
    /// Makes a record a dead letter, and sends a copy to the group's topic. One that is a dead letter already has failed a
    /// replay, and only what is said of it changes.
    pub fn bury(&mut self, origin: Origin, record: v1::Record, burial: Burial) -> Result<()> {
        let earlier = self.remove_letter(origin)?;
        let letter = DeadLetter {
            topic: burial.topic.to_owned(),
            partition: origin.partition,
            record: Some(record),
            attempts: burial.attempts,
            error: burial.error,
            version: burial.version,
            failed_at: burial.now,
            replays_failed: earlier.as_ref().map_or(0, |earlier| earlier.replays_failed.saturating_add(1)),
            replaying: false,
            timer: burial.timer,
        };
        self.ledger.tally.letters += 1;
        self.ledger.tally.letter_bytes += letter.encoded_len() as u64;
        self.put(Space::Letters, origin, &letter);
        if earlier.is_none() {
            self.send((burial.dead_letter_topic, 0), Some(&copy(letter, burial.group)), None);
        }
        Ok(())
    }

    pub fn letter(&self, origin: Origin) -> Result<Option<DeadLetter>> {
        self.get(Space::Letters, origin)
    }

    /// Returns how many of the letters there are.
    pub fn replay(&mut self, Replay { letters }: &Replay) -> Result<u64> {
        let mut count = 0;
        for &origin in letters {
            if self.get_raw(Space::Letters, &origin.to_key())?.is_some() {
                self.ledger.tally.replays += u64::from(!self.is_replaying(origin)?);
                self.set_raw(Space::Replays, &origin.to_key(), Some(Bytes::new()));
                count += 1;
            }
        }
        Ok(count)
    }

    pub fn is_replaying(&self, origin: Origin) -> Result<bool> {
        Ok(self.ledger.tally.replays > 0 && self.get_raw(Space::Replays, &origin.to_key())?.is_some())
    }

    /// The first of a partition's letters to be replayed from `from` on that are `wanted`, up to a page of them.
    pub fn replays(
        &self,
        from: Origin,
        count_max: usize,
        wanted: impl Fn(Origin) -> bool,
    ) -> Result<Vec<(Origin, DeadLetter)>> {
        let (mut letters, mut bytes) = (Vec::new(), 0);
        for pair in self.pairs(Space::Replays, &from.to_key()) {
            let origin = Origin::parse(&pair?.0)?;
            if place_of(origin) != place_of(from) {
                break;
            } else if let Some(letter) = if wanted(origin) { self.letter(origin)? } else { None } {
                bytes += letter.encoded_len();
                letters.push((origin, DeadLetter { replaying: true, ..letter }));
            }
            if letters.len() >= count_max || bytes >= PAGE_BYTES {
                break;
            }
        }
        Ok(letters)
    }

    /// Its replay has succeeded.
    pub fn resolve(&mut self, origin: Origin) -> Result<()> {
        if self.is_replaying(origin)? {
            self.remove_letter(origin)?;
            self.ledger.tally.replayed += 1;
        }
        Ok(())
    }

    /// Returns how many of the letters there were.
    pub fn discard(&mut self, Discard { letters, time, reason }: &Discard) -> Result<u64> {
        let mut count = 0;
        for &origin in letters {
            count += u64::from(self.remove_letter(origin)?.is_some());
        }
        if count > 0 {
            self.ledger.tally.discarded += count;
            let Discards { mut discards } = self.get(Space::Discards, ())?.unwrap_or_default();
            let earlier = discards.pop_if(|last| (last.time, &last.reason) == (*time, reason)).unwrap_or_default();
            discards.push(v1::Discard { time: *time, reason: reason.clone(), count: earlier.count + count });
            discards.drain(..discards.len().saturating_sub(DISCARDS_KEPT));
            self.put(Space::Discards, (), &Discards { discards });
        }
        Ok(count)
    }

    /// Notes a reset to `from`, which skips this many records. The letters from there on go, since they will be read again.
    pub fn reset(&mut self, from: Origin, skipped: u64) -> Result<()> {
        self.ledger.tally.skipped += skipped;
        for origin in self.origins(Space::Letters, from, |&origin| place_of(origin) == place_of(from))? {
            self.remove_letter(origin)?;
            self.ledger.tally.superseded += 1;
        }
        Ok(())
    }

    /// The letters of a deleted topic stay, but nobody is left to replay them to.
    pub fn cancel_replays(&mut self, topic: u64) -> Result<()> {
        for origin in
            self.origins(Space::Replays, Origin { topic, ..Origin::default() }, |origin| origin.topic == topic)?
        {
            self.cancel_replay(origin)?;
        }
        Ok(())
    }

    /// The letters that match, among a page of them from `from` on.
    pub fn list(&self, from: Origin, filter: &DeadLetterFilter, bare: bool) -> Result<Letters> {
        let (mut page, mut bytes) = (Letters::default(), 0);
        for pair in self.pairs(Space::Letters, &from.to_key()) {
            let (name, value) = pair?;
            let origin = Origin::parse(&name)?;
            if bytes >= PAGE_BYTES {
                return Ok(Letters { next: Some(origin), ..page });
            }
            bytes += name.len() + value.len();
            let mut letter: DeadLetter = decode(value)?;
            if matches(filter, origin, &letter) {
                letter.replaying = self.get_raw(Space::Replays, &name)?.is_some();
                letter.record = letter
                    .record
                    .filter(|_| !bare)
                    .or(Some(v1::Record { offset: origin.offset, ..Default::default() }));
                page.letters.push(Letter { origin: Some(origin), letter: Some(letter) });
            }
        }
        Ok(Letters { discards: self.get::<Discards>(Space::Discards, ())?.unwrap_or_default().discards, ..page })
    }

    fn origins(&self, space: Space, from: Origin, goes_on: impl Fn(&Origin) -> bool) -> Result<Vec<Origin>> {
        let origins = self.pairs(space, &from.to_key()).map(|pair| Origin::parse(&pair?.0));
        origins.take_while(|origin| origin.as_ref().map_or(true, &goes_on)).collect()
    }

    fn remove_letter(&mut self, origin: Origin) -> Result<Option<DeadLetter>> {
        let Some(stored) = self.get_raw(Space::Letters, &origin.to_key())? else { return Ok(None) };
        self.cancel_replay(origin)?;
        self.delete(Space::Letters, origin);
        self.ledger.tally.letters -= 1;
        self.ledger.tally.letter_bytes -= stored.len() as u64;
        decode(stored).map(Some)
    }

    fn cancel_replay(&mut self, origin: Origin) -> Result<()> {
        if self.is_replaying(origin)? {
            self.delete(Space::Replays, origin);
            self.ledger.tally.replays -= 1;
        }
        Ok(())
    }
}

/// An error without its numbers, which are mostly particular to one record.
pub fn cause_of(error: &str) -> String {
    error.replace(|character: char| character.is_ascii_digit(), "")
}

fn matches(filter: &DeadLetterFilter, Origin { partition, offset, .. }: Origin, letter: &DeadLetter) -> bool {
    let key = letter.record.as_ref().and_then(|record| record.key.as_ref());
    filter.topic.as_ref().is_none_or(|topic| *topic == letter.topic)
        && filter.partition.is_none_or(|wanted| wanted == partition)
        && (filter.offset_min.unwrap_or(0)..=filter.offset_max.unwrap_or(u64::MAX)).contains(&offset)
        && filter.key.as_ref().is_none_or(|wanted| key == Some(wanted))
        && filter.error.as_ref().is_none_or(|text| letter.error.contains(text))
        && filter.cause.as_ref().is_none_or(|like| cause_of(like) == cause_of(&letter.error))
        && (filter.since.unwrap_or(i64::MIN)..filter.until.unwrap_or(i64::MAX)).contains(&letter.failed_at)
        && filter.version.is_none_or(|version| version == letter.version)
}

/// The record with why it failed in more headers. It may pass the limit on a record's size, which binds only clients.
fn copy(letter: DeadLetter, group: &str) -> cauce_record::Batch {
    let (offset, mut record) = records::from_message(letter.record.unwrap_or_default());
    // A timer's may be negative.
    record.timestamp = record.timestamp.max(Some(0));
    let headers = [
        ("group", group.to_owned()),
        ("topic", letter.topic),
        ("partition", letter.partition.to_string()),
        ("offset", offset.to_string()),
        ("attempts", letter.attempts.to_string()),
        ("error", letter.error),
        ("version", letter.version.to_string()),
        ("failed-at", letter.failed_at.to_string()),
    ];
    let mut batch = BatchBuilder::default();
    batch.push(
        &headers
            .into_iter()
            .chain(letter.timer.map(|timer| ("timer", timer.name)))
            .fold(record, |record, (name, text)| record.with_header(format!("cauce.dlq.{name}"), text)),
    );
    batch.finish(Compression::None)
}
