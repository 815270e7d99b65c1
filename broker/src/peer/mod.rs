//! Talking to the other brokers. Each gets three connections, so that none of these waits behind another: Raft's appends,
//! Raft's other messages, and forwarded calls.

mod links;
mod service;

use std::{collections::BTreeMap, time::Duration};

use cauce_proto::{
    Error, Result,
    internal::{BrokerRecord, peer_client::PeerClient},
};
use cauce_record::limits::MODULE_MESSAGE_BYTES_MAX;
use cauce_replication::BrokerId;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};

pub use links::Links;
pub use service::service;

use crate::{grpc::WINDOW_BYTES, pki};

const CONNECT_TIME_MAX: Duration = Duration::from_secs(2);
/// A peer that does not answer a ping for this long loses its connection.
const SILENCE_MAX: Duration = Duration::from_secs(5);

/// For calls. They connect, and connect again, when they are used.
pub struct Peers(BTreeMap<BrokerId, PeerClient<Channel>>);

impl Peers {
    pub fn new(endpoints: &BTreeMap<BrokerId, Endpoint>) -> Self {
        Self(endpoints.iter().map(|(&id, endpoint)| (id, client(endpoint.connect_lazy()))).collect())
    }

    pub fn get(&self, id: BrokerId) -> Result<PeerClient<Channel>> {
        self.0.get(&id).cloned().ok_or_else(|| Error::unavailable(format_args!("broker {id} is unknown here")))
    }
}

/// Only the broker with this id can answer it, whoever has its address.
pub fn endpoint(broker: &BrokerRecord, tls: &ClientTlsConfig) -> anyhow::Result<Endpoint> {
    Ok(Endpoint::from_shared(format!("https://{}", broker.peer_address))?
        .tls_config(tls.clone().domain_name(pki::broker_name(broker.id)))?
        .connect_timeout(CONNECT_TIME_MAX)
        .http2_keep_alive_interval(SILENCE_MAX / 5)
        .keep_alive_timeout(SILENCE_MAX)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(4 * WINDOW_BYTES))
}

fn client(channel: Channel) -> PeerClient<Channel> {
    PeerClient::new(channel).max_decoding_message_size(MODULE_MESSAGE_BYTES_MAX)
}
