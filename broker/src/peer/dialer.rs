//! Connects to one peer, with the broker's certificate as it is at the time.

use std::{sync::Arc, time::Duration};

use cauce_proto::internal::BrokerRecord;
use hyper_util::client::legacy::connect::HttpConnector;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tonic::transport::{Channel, Endpoint};
use tower::Service;

use super::PROTOCOL;
use crate::{
    grpc::WINDOW_BYTES,
    pki::{self, Identity, Keyring},
    tls,
};

const CONNECT_TIME_MAX: Duration = Duration::from_secs(2);
/// A peer that answers no ping, or sends no pulse, for this long loses its connection.
pub const SILENCE_MAX: Duration = Duration::from_secs(5);

pub struct Dialer {
    pub address: String,
    /// What its certificate must be for.
    name: Arc<str>,
    keyring: Arc<Keyring>,
    present: Mutex<Option<Line>>,
}

#[derive(Clone)]
pub struct Line {
    name: Arc<str>,
    identity: Arc<Identity>,
    pub endpoint: Endpoint,
    /// It connects, and connects again, when it is used.
    pub calls: Channel,
}

impl Dialer {
    pub fn new(peer: &BrokerRecord, keyring: Arc<Keyring>) -> Self {
        Self {
            address: peer.peer_address.clone(),
            name: pki::broker_name(peer.id).into(),
            keyring,
            present: Mutex::default(),
        }
    }

    /// Only the broker with this id can answer, whoever has its address.
    pub fn line(&self) -> anyhow::Result<Line> {
        let (identity, mut present) = (self.keyring.identity()?, self.present.lock());
        if let Some(line) = present.as_ref().filter(|line| Arc::ptr_eq(&line.identity, &identity)) {
            return Ok(line.clone());
        }
        let endpoint = Endpoint::from_shared(format!("https://{}", self.address))?
            .tls_config(tls::peer_client(&identity).domain_name(&*self.name))?
            .connect_timeout(CONNECT_TIME_MAX)
            .http2_keep_alive_interval(SILENCE_MAX / 5)
            .keep_alive_timeout(SILENCE_MAX)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(4 * WINDOW_BYTES);
        Ok(present.insert(Line { name: self.name.clone(), identity, calls: endpoint.connect_lazy(), endpoint }).clone())
    }
}

impl Line {
    /// A connection for [frames](super::wire), or `None` if the peer's release takes those only through gRPC.
    pub async fn open_wire(&self) -> anyhow::Result<Option<TlsStream<TcpStream>>> {
        // The same as the endpoint's, which tries a name's IPv6 and IPv4 addresses side by side.
        let mut sockets = HttpConnector::new();
        sockets.enforce_http(false);
        sockets.set_nodelay(true);
        sockets.set_connect_timeout(Some(CONNECT_TIME_MAX));
        let socket = sockets.call(self.endpoint.uri().clone()).await?.into_inner();
        let connection =
            tls::peer_connector(&self.identity)?.connect(self.name.to_string().try_into()?, socket).await?;
        Ok((connection.get_ref().1.alpn_protocol() == Some(PROTOCOL.as_bytes())).then_some(connection))
    }
}
