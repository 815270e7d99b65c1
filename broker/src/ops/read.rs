//! Reading this broker's own logs, and what has left them for the archive.

use cauce_proto::Result;
use cauce_record::limits::RECORD_BYTES_MAX;
use cauce_replication::GroupId;
use cauce_storage::{Entry, Seek};
use tokio::sync::OwnedSemaphorePermit;

use crate::{
    broker::Broker,
    kind,
    node::{Progress, Published},
    pools::blocking,
};

impl Broker {
    /// Committed entries of the log that `replica` runs on. Damage is reported to the scrubber.
    pub async fn read_entries(
        &self,
        group: GroupId,
        replica: &Published,
        seek: Seek,
        index_end: u64,
        bytes_max: usize,
    ) -> Result<Vec<Entry>> {
        let read = self.entry_reader(group, replica);
        blocking(move || read(seek, index_end, bytes_max)).await
    }

    /// The same, for work that blocks already.
    pub fn entry_reader(
        &self,
        group: GroupId,
        replica: &Published,
    ) -> impl Fn(Seek, u64, usize) -> Result<Vec<Entry>> + use<> {
        let (reader, directory, replica) = (self.reader.clone(), self.directory().clone(), replica.clone());
        move |seek, index_end, bytes_max| {
            let read = reader.read(group, seek, index_end, bytes_max);
            // Only afterwards, or a log that was deleted meanwhile would pass for one with nothing more in it.
            replica.progress()?;
            read.map_err(|error| directory.suspect(group, seek, &error))
        }
    }

    /// The same for a partition's batches alone. Empty only if there is none from there on.
    pub async fn read_batches(
        &self,
        group: GroupId,
        replica: &Published,
        progress: Progress,
        mut seek: Seek,
        bytes_max: usize,
    ) -> Result<Vec<Entry>> {
        loop {
            let mut entries = self.read_entries(group, replica, seek, progress.applied + 1, bytes_max).await?;
            let Some(last) = entries.last() else { return Ok(entries) };
            seek = Seek::Index(last.index + 1);
            entries.retain(|entry| entry.envelope.kind == kind::BATCH);
            if !entries.is_empty() {
                return Ok(entries);
            }
        }
    }

    /// The same from an offset that had not expired as of `progress`, wherever its records are, and with their room. With a `time`, it
    /// skips batches that are all older. `None` if the records have left meanwhile, so that a gap may be retention's.
    pub(super) async fn read_anywhere(
        &self,
        group: GroupId,
        replica: &Published,
        progress: Progress,
        offset: u64,
        time: Option<i64>,
        bytes_max: usize,
    ) -> Result<Option<(Vec<Entry>, OwnedSemaphorePermit)>> {
        let (local_start, room) =
            (progress.bounds.local_start, || self.fetch_room.take(bytes_max.max(RECORD_BYTES_MAX)));
        if offset < local_start {
            // The room comes afterwards, so that a store which is down holds up nobody else.
            let place = self.catalog().place_of(group)?;
            match self.archive.read(place, offset..local_start, time.unwrap_or(i64::MIN), bytes_max).await {
                Err(_) if replica.progress()?.bounds.start > offset => return Ok(None),
                Ok(entries) if entries.is_empty() => {}
                read => return Ok(Some((read?, room().await?))),
            }
        }
        let (offset, room) = (offset.max(local_start), room().await?);
        let seek = time.map_or(Seek::Offset(offset), |time| Seek::Time { time, offset });
        let entries = match replica.recent.read(seek, progress.applied + 1, bytes_max) {
            Some(recent) => recent.into_iter().filter(|entry| entry.envelope.kind == kind::BATCH).collect(),
            None => self.read_batches(group, replica, progress, seek, bytes_max).await?,
        };
        Ok((replica.progress()?.bounds.local_start <= offset).then_some((entries, room)))
    }
}
