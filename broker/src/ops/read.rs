//! Reading this broker's own logs.

use cauce_proto::Result;
use cauce_replication::GroupId;
use cauce_storage::{Entry, Seek};

use crate::{
    broker::{Broker, blocking},
    kind,
    node::{Progress, Published},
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
        let (reader, directory, replica) = (self.reader.clone(), self.directory().clone(), replica.clone());
        blocking(move || {
            let read = reader.read(group, seek, index_end, bytes_max);
            // Only afterwards, or a log that was deleted meanwhile would pass for one with nothing more in it.
            replica.progress()?;
            read.map_err(|error| directory.suspect(group, seek, &error))
        })
        .await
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
}
