//! Reading the audit trail, and writing to it for a change that is not to the metadata.

use cauce_proto::{
    Error, Result,
    internal::{Deed, Notes, command::Kind},
    v1::{AuditEntry, ListAuditEntriesRequest, ListAuditEntriesResponse},
};
use prost::Message;

use crate::{
    broker::Broker,
    catalog::{METADATA_GROUP, audit_key},
    pools::blocking,
};

const PAGE_BYTES: usize = 256 << 10;

impl Broker {
    pub async fn list_audit_entries(&self, request: ListAuditEntriesRequest) -> Result<ListAuditEntriesResponse> {
        let catalog = self.catalog_confirmed().await?;
        let (last, last_hash) = (catalog.cluster.audit_last, catalog.cluster.audit_hash.clone());
        let store = self.directory().sound_replica(METADATA_GROUP)?.store.clone().expect("the metadata is a Store");
        let read = move || {
            let page = store.page(&(audit_key(request.from)..audit_key(last + 1)), PAGE_BYTES)?;
            page.pairs.into_values().map(|entry| Ok(AuditEntry::decode(entry)?)).collect::<anyhow::Result<_>>()
        };
        let entries = blocking(read)
            .await
            .map_err(|error| Error::internal(format_args!("cannot read the audit trail: {error}")))?;
        Ok(ListAuditEntriesResponse { entries, last, last_hash })
    }

    /// It comes first, so that the trail may have a change that then failed, but never lacks one that was made.
    pub async fn announce(&self, deed: &Deed) -> Result<()> {
        let unchanged = |error: Error| if error.is_transient() { Error::unavailable(error) } else { error };
        self.command(deed, Kind::Note(Notes::default())).await.map(drop).map_err(unchanged)
    }
}
