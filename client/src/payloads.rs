//! Values that are too large for a record. They go into an object store, and the record has a pointer instead.

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use cauce_objects::{Bucket, Location};
use cauce_record::limits::RECORD_BYTES_MAX;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use crate::{Error, Reason, Record, Result};

/// A store of large values, which producers and readers must agree on. Nothing here ever deletes one.
///
/// A pointer has only a hash and a size. So a record cannot send its reader anywhere else, and nobody can change a value unseen.
#[derive(Clone)]
pub struct Payloads(Bucket);

#[derive(Deserialize, Serialize)]
struct Pointer {
    sha256: String,
    bytes: u64,
}

impl Payloads {
    /// Marks a record whose value is a pointer.
    pub const HEADER: &str = cauce_record::PAYLOAD_HEADER;
    /// A value is held in memory whole.
    pub const BYTES_MAX: usize = 256 << 20;

    /// It blocks, briefly.
    pub fn open(location: &Location) -> Result<Self> {
        Bucket::open(location).map(Self).map_err(refusal)
    }

    pub fn is_pointer(record: &Record) -> bool {
        record.headers.iter().any(|header| header.name == Self::HEADER)
    }

    /// A record that is within the limit stays as it is. Of any other, the value has been stored when this returns.
    pub async fn offload(&self, record: Record) -> Result<Record> {
        let Some(value) = record.value.clone().filter(|_| record.size() > RECORD_BYTES_MAX) else { return Ok(record) };
        if value.len() > Self::BYTES_MAX {
            let message =
                format!("a value of {} bytes is over the limit of {}: split it", value.len(), Self::BYTES_MAX);
            return Err(Error::new(Reason::TooLarge, message));
        }
        let pointer = Pointer { sha256: sha256(value.clone()).await?, bytes: value.len() as u64 };
        self.0.put(&pointer.sha256, vec![value]).await.map_err(refusal)?;
        let value = Some(serde_json::to_vec(&pointer).map_err(Error::internal)?.into());
        Ok(Record { value, ..record }.with_header(Self::HEADER, "sha256"))
    }

    /// Gives a record back as it was before [`offload`](Self::offload).
    pub async fn resolve(&self, mut record: Record) -> Result<Record> {
        if !Self::is_pointer(&record) {
            return Ok(record);
        }
        let pointer = serde_json::from_slice::<Pointer>(record.value.as_deref().unwrap_or_default()).ok();
        let is_sound = |it: &Pointer| {
            hex::decode(&it.sha256).is_ok_and(|hash| hash.len() == 32) && it.bytes <= Self::BYTES_MAX as u64
        };
        let pointer = pointer
            .filter(is_sound)
            .ok_or(Error::invalid("the record is marked as a pointer, and its value is none"))?;
        let value = self.0.get(&pointer.sha256, pointer.bytes).await.map_err(refusal)?;
        if sha256(value.clone()).await? != pointer.sha256 {
            return Err(Error::invalid(format_args!("the object {} in {} has been altered", pointer.sha256, self.0)));
        }
        record.headers.retain(|header| header.name != Self::HEADER);
        Ok(Record { value: Some(value), ..record })
    }
}

async fn sha256(value: Bytes) -> Result<String> {
    spawn_blocking(move || hex::encode(digest(&SHA256, &value))).await.map_err(Error::internal)
}

fn refusal(error: cauce_objects::Error) -> Error {
    match error {
        cauce_objects::Error::Missing(_) => Error::new(Reason::NotFound, error),
        cauce_objects::Error::Unusable(_) => Error::invalid(error),
        cauce_objects::Error::Failed(_) => Error::unavailable(error),
    }
}
