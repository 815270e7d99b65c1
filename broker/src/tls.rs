//! TLS, for all listeners and for calls to peers. There is no other way in.

use std::{
    io::ErrorKind,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use cauce_proto::{
    internal::{Actor, actor::Credential},
    v1::AuthorityKind,
};
use futures_util::{Stream, StreamExt, future, stream};
use rustls::{ClientConfig, RootCertStore, ServerConfig, server::WebPkiClientVerifier, sign::SingleCertAndKey};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, TlsConnector, server::TlsStream};
use tonic::transport::{Certificate, ClientTlsConfig};

use crate::{
    Config,
    address::is_public,
    broker::Broker,
    peer,
    pki::{Facts, Identity, Trust},
    security::limits::Seats,
};

const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(3);
const HANDSHAKES_MAX: usize = 512;
const LINGER_BYTES_MAX: u64 = 4 << 20;
const LINGER_TIME_MAX: Duration = Duration::from_secs(2);
/// The first that both ends know is spoken.
const PEER_PROTOCOLS: [&str; 2] = [peer::PROTOCOL, "h2"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// They show a certificate of the server authority.
    Peers,
    /// They show one of the client authority.
    Clients,
    /// Likewise.
    KafkaClients,
    /// They show none, and send a token.
    Managers,
}

/// A socket that hands over only connections that have passed their handshake. Each meets the keys as they are then.
pub struct Listener {
    socket: TcpListener,
    audience: Audience,
    allows_public: bool,
    /// So that one address cannot keep all others from shaking hands.
    handshakes: Arc<Seats<IpAddr>>,
    broker: Arc<Broker>,
    /// With what it was made of.
    acceptor: Option<(Arc<Identity>, Arc<Trust>, TlsAcceptor)>,
}

enum Greeting {
    Passed(Box<TlsStream<TcpStream>>),
    Refused,
    /// By the caller, such as a probe of the port, or a client that another broker has answered first.
    Abandoned,
}

impl Listener {
    pub async fn bind(broker: &Arc<Broker>, config: &Config, audience: Audience) -> Result<Self> {
        let (address, key) = match audience {
            Audience::Peers => (config.listen.peer, "listen.peer"),
            Audience::Clients => (config.listen.grpc, "listen.grpc"),
            Audience::KafkaClients => (config.listen.kafka, "listen.kafka"),
            Audience::Managers => (config.listen.http, "listen.http"),
        };
        let remedy = || format!("cannot listen on {address}: stop what uses that port, or change {key} in the config");
        let socket = TcpListener::bind(address).await.with_context(remedy)?;
        let allows_public = config.allow_public || audience == Audience::Managers;
        let handshakes = Seats::new(HANDSHAKES_MAX, HANDSHAKES_MAX / 2);
        Ok(Self { socket, handshakes, audience, allows_public, broker: broker.clone(), acceptor: None })
    }

    pub fn connections(self) -> impl Stream<Item = TlsStream<TcpStream>> {
        let broker = self.broker.clone();
        let greet = |mut listener: Self| async move {
            let socket = accept(&listener.socket).await;
            let seat = socket.peer_addr().ok().and_then(|from| listener.handshakes.take(&from.ip()).ok());
            let acceptor = seat.as_ref().and_then(|_| listener.acceptor_for(&socket));
            let greeting = async move {
                let _seat = seat;
                let Some(acceptor) = acceptor else { return Greeting::Refused };
                timeout(HANDSHAKE_TIME_MAX, handshake(acceptor, socket)).await.unwrap_or(Greeting::Refused)
            };
            Some((greeting, listener))
        };
        stream::unfold(self, greet).buffer_unordered(HANDSHAKES_MAX).filter_map(move |greeting| {
            future::ready(match greeting {
                Greeting::Passed(connection) => Some(*connection),
                Greeting::Refused => {
                    broker.refusals.count_anonymous();
                    None
                }
                Greeting::Abandoned => None,
            })
        })
    }

    fn acceptor_for(&mut self, socket: &TcpStream) -> Option<TlsAcceptor> {
        // Behind a wildcard, only now is it known which of the machine's addresses was called.
        let called = socket.local_addr().ok()?;
        if is_public(called.ip()) && !self.allows_public {
            tracing::debug!(%called, "refused a connection to a public address, since allow_public is not set");
            return None;
        }
        let (identity, trust) = (self.broker.platform.keyring.identity().ok()?, self.broker.catalog().trust.clone());
        self.acceptor.take_if(|(shown, trusted, _)| !Arc::ptr_eq(shown, &identity) || !Arc::ptr_eq(trusted, &trust));
        if self.acceptor.is_none() {
            let config = server_config(self.audience, &identity, &trust);
            let config = config.inspect_err(|error| tracing::error!(%error, "cannot set up TLS")).ok()?;
            self.acceptor = Some((identity, trust, Arc::new(config).into()));
        }
        self.acceptor.as_ref().map(|(.., acceptor)| acceptor.clone())
    }
}

fn server_config(audience: Audience, identity: &Identity, trust: &Trust) -> Result<ServerConfig> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let signed_by = |roots| WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build();
    let (verifier, protocols) = match audience {
        Audience::Peers => (signed_by(identity.peer_roots.clone())?, PEER_PROTOCOLS.to_vec()),
        Audience::Clients | Audience::KafkaClients => {
            let mut roots = RootCertStore::empty();
            trust.authorities(AuthorityKind::Client).try_for_each(|(_, root)| roots.add(root.der[..].into()))?;
            (signed_by(roots.into())?, Vec::from_iter((audience == Audience::Clients).then_some("h2")))
        }
        Audience::Managers => (WebPkiClientVerifier::no_client_auth(), vec!["http/1.1"]),
    };
    let mut config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.certified.clone())));
    config.alpn_protocols = protocols.into_iter().map(Vec::from).collect();
    // A resumed session would skip the check of the certificate.
    config.send_tls13_tickets = 0;
    config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
    Ok(config)
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn handshake(acceptor: TlsAcceptor, socket: TcpStream) -> Greeting {
    if socket.set_nodelay(true).is_err() {
        return Greeting::Abandoned;
    }
    let (error, socket) = match acceptor.accept(socket).into_fallible().await {
        Ok(connection) => return Greeting::Passed(connection.into()),
        Err((error, _)) if error.kind() != ErrorKind::InvalidData => return Greeting::Abandoned,
        Err(failure) => failure,
    };
    tracing::debug!(from = ?socket.peer_addr().ok(), %error, "refused a connection");
    linger(socket).await;
    Greeting::Refused
}

/// Closes once the client has. Closing with unread bytes sends a reset, which can overtake the answer that says why.
pub async fn linger(mut socket: TcpStream) {
    if socket.shutdown().await.is_ok() {
        let (mut unread, mut nowhere) = (socket.take(LINGER_BYTES_MAX), tokio::io::sink());
        let _gone = timeout(LINGER_TIME_MAX, tokio::io::copy(&mut unread, &mut nowhere)).await;
    }
}

pub fn address_of(connection: &TlsStream<TcpStream>) -> SocketAddr {
    connection.get_ref().0.peer_addr().unwrap_or(([0; 4], 0).into())
}

/// Who a client is by its certificate.
pub fn actor(connection: &TlsStream<TcpStream>) -> Actor {
    let der = connection.get_ref().1.peer_certificates().and_then(<[_]>::first).map_or(&[][..], |der| der);
    Actor {
        user: Facts::of(der).map(|facts| facts.name).unwrap_or_default(),
        credential: Some(Credential::Certificate(Bytes::copy_from_slice(der))),
        address: address_of(connection).to_string(),
    }
}

/// How a broker proves itself to a peer, and checks the peer in turn.
pub fn peer_client(Identity { access, key_pem, .. }: &Identity) -> ClientTlsConfig {
    ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(&access.certificate_authority))
        .identity(tonic::transport::Identity::from_pem(&access.certificate, key_pem))
        .timeout(HANDSHAKE_TIME_MAX)
}

/// Likewise without gRPC.
pub fn peer_connector(identity: &Identity) -> Result<TlsConnector> {
    let mut config = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(identity.peer_roots.clone())
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.certified.clone())));
    config.alpn_protocols = PEER_PROTOCOLS.map(Vec::from).into();
    Ok(Arc::new(config).into())
}
