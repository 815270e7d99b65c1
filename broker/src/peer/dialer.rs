//! Connects to one peer, with the broker's certificate as it is at the time.

use std::{sync::Arc, time::Duration};

use cauce_proto::internal::BrokerRecord;
use parking_lot::Mutex;
use tonic::transport::{Channel, Endpoint};

use crate::{
    grpc::WINDOW_BYTES,
    pki::{self, Identity, Keyring},
    tls,
};

const CONNECT_TIME_MAX: Duration = Duration::from_secs(2);
/// A peer that does not answer a ping for this long loses its connection.
pub const SILENCE_MAX: Duration = Duration::from_secs(5);

pub struct Dialer {
    pub address: String,
    id: u32,
    keyring: Arc<Keyring>,
    present: Mutex<Option<Line>>,
}

#[derive(Clone)]
pub struct Line {
    identity: Arc<Identity>,
    pub endpoint: Endpoint,
    /// It connects, and connects again, when it is used.
    pub calls: Channel,
}

impl Dialer {
    pub fn new(peer: &BrokerRecord, keyring: Arc<Keyring>) -> Self {
        Self { address: peer.peer_address.clone(), id: peer.id, keyring, present: Mutex::default() }
    }

    /// Only the broker with this id can answer, whoever has its address.
    pub fn line(&self) -> anyhow::Result<Line> {
        let (identity, mut present) = (self.keyring.identity()?, self.present.lock());
        if let Some(line) = present.as_ref().filter(|line| Arc::ptr_eq(&line.identity, &identity)) {
            return Ok(line.clone());
        }
        let endpoint = Endpoint::from_shared(format!("https://{}", self.address))?
            .tls_config(tls::peer_client(&identity).domain_name(pki::broker_name(self.id)))?
            .connect_timeout(CONNECT_TIME_MAX)
            .http2_keep_alive_interval(SILENCE_MAX / 5)
            .keep_alive_timeout(SILENCE_MAX)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(4 * WINDOW_BYTES);
        Ok(present.insert(Line { identity, calls: endpoint.connect_lazy(), endpoint }).clone())
    }
}
