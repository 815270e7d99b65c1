//! Clients' quotas, as they are set and shown.

use cauce_proto::{
    Result,
    internal::{Deed, QuotaRecord, command::Kind},
    v1::{ListQuotasRequest, ListQuotasResponse, Quota, SetQuotaRequest, SetQuotaResponse},
};

use crate::broker::Broker;

impl Broker {
    pub async fn set_quota(&self, deed: &Deed, request: SetQuotaRequest) -> Result<SetQuotaResponse> {
        self.command(deed, Kind::SetQuota(request)).await.map(|_| SetQuotaResponse {})
    }

    pub async fn list_quotas(&self, _: ListQuotasRequest) -> Result<ListQuotasResponse> {
        let describe = |QuotaRecord { name, produce_rate, fetch_rate }| Quota { name, produce_rate, fetch_rate };
        Ok(ListQuotasResponse {
            quotas: self.catalog_confirmed().await?.quotas.values().cloned().map(describe).collect(),
        })
    }
}
