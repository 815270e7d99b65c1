//! What workers ask of a queue.

use cauce_proto::{
    Error, Result,
    internal::{Actor, order::Kind},
    v1::{CreateGroupRequest, GroupKind, Outcome, ReceiveRequest, ReceiveResponse, SettleRequest, SettleResponse},
};
use cauce_runtime::tidy;
use prost::Message;

use crate::{broker::Broker, controller::bounded};

const RECORDS_MAX: u32 = 1000;
const LEASE_MS_DEFAULT: u32 = 30_000;
const LEASE_MS_MIN: u32 = 100;
const LEASE_MS_MAX: u32 = 12 * 60 * 60 * 1000;
const WAIT_MS_DEFAULT: u32 = 1000;
const WAIT_MS_MAX: u32 = 30_000;

impl Broker {
    pub async fn receive(&self, actor: &Actor, request: ReceiveRequest) -> Result<ReceiveResponse> {
        let ReceiveRequest { group: name, topic, records_max, lease_ms, wait_ms, from } = request;
        let wish = ReceiveRequest {
            records_max: Some(bounded("the number of records", records_max, 1, 1, RECORDS_MAX)?),
            lease_ms: Some(lease(lease_ms)?),
            wait_ms: Some(bounded("the wait in ms", wait_ms, WAIT_MS_DEFAULT, 1, WAIT_MS_MAX)?),
            ..ReceiveRequest::default()
        };
        let (group, _) = self
            .provide_group(
                actor,
                CreateGroupRequest { name, kind: GroupKind::Queue.into(), topic, from, retries: None },
            )
            .await?;
        let receipt = self
            .admit_fetch(&actor.user, |_| self.order_group(&group, Kind::Receive(wish)), Message::encoded_len)
            .await?;
        Ok(ReceiveResponse { records: receipt.received, group_id: group.id })
    }

    /// For records that have been received, and cannot be handed to their worker. If it fails, their leases run out.
    pub async fn take_back(&self, ReceiveResponse { records, group_id }: ReceiveResponse) -> Result<()> {
        let request = SettleRequest {
            leases: records.into_iter().filter_map(|leased| leased.lease).collect(),
            ..Default::default()
        };
        self.order_group(&*self.outside_group(group_id).await?, Kind::TakeBack(request)).await.map(drop)
    }

    pub async fn settle(&self, mut request: SettleRequest) -> Result<SettleResponse> {
        bounded("the number of leases", None, request.leases.len(), 0, RECORDS_MAX as usize)?;
        request.error = tidy(&request.error);
        request.delay_ms = match request.outcome() {
            Outcome::Unspecified => {
                return Err(Error::invalid("a settlement needs an outcome: acknowledge, release, reject or extend"));
            }
            Outcome::Extend => Some(lease(request.delay_ms)?),
            _ => request.delay_ms.map(|delay| bounded("the delay in ms", None, delay, 0, LEASE_MS_MAX)).transpose()?,
        };
        let group = self.outside_group(request.group_id).await?;
        Ok(SettleResponse { lost: self.order_group(&group, Kind::Settle(request)).await?.lost })
    }
}

fn lease(milliseconds: Option<u32>) -> Result<u32> {
    bounded("the lease in ms", milliseconds, LEASE_MS_DEFAULT, LEASE_MS_MIN, LEASE_MS_MAX)
}
