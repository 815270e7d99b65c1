//! Mutual TLS, for both listeners and for calls to peers. There is no other way in.

use std::{fs, io, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures_util::{Stream, StreamExt, future, stream};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::config;

const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(3);
const HANDSHAKES_MAX: usize = 512;
const LINGER_BYTES_MAX: u64 = 64 << 10;

/// A socket that hands over only connections whose certificate one authority has signed.
pub struct Listener {
    socket: TcpListener,
    acceptor: TlsAcceptor,
}

impl Listener {
    /// `key` names the address in the config.
    pub async fn bind(address: SocketAddr, key: &str, tls: &config::Tls, authority: &Path) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(authority)?);
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build();
        let verifier = verifier.with_context(|| unusable(authority))?;
        let private_key = PrivateKeyDer::from_pem_file(&tls.key).with_context(|| unusable(&tls.key))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(certificates(&tls.cert)?, private_key)
            .with_context(|| unusable(&tls.cert))?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        // A resumed session would skip the check of the certificate.
        config.send_tls13_tickets = 0;
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});

        let remedy = || format!("cannot listen on {address}: stop what uses that port, or change {key} in the config");
        Ok(Self { socket: TcpListener::bind(address).await.with_context(remedy)?, acceptor: Arc::new(config).into() })
    }

    pub fn connections(self) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
        let Self { socket, acceptor } = self;
        stream::unfold(socket, async |socket| Some((accept(&socket).await, socket)))
            .map(move |socket| timeout(HANDSHAKE_TIME_MAX, handshake(acceptor.clone(), socket)))
            .buffer_unordered(HANDSHAKES_MAX)
            .filter_map(|connection| future::ready(connection.ok().flatten().map(Ok)))
    }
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

async fn handshake(acceptor: TlsAcceptor, socket: TcpStream) -> Option<TlsStream<TcpStream>> {
    socket.set_nodelay(true).ok()?;
    let (error, mut socket) = match acceptor.accept(socket).into_fallible().await {
        Ok(connection) => return Some(connection),
        Err(failure) => failure,
    };
    tracing::debug!(from = ?socket.peer_addr().ok(), %error, "refused a connection");
    // Closing with unread bytes sends a reset, which can overtake the alert that tells the client why.
    socket.shutdown().await.ok()?;
    tokio::io::copy(&mut socket.take(LINGER_BYTES_MAX), &mut tokio::io::sink()).await.ok()?;
    None
}

/// Of the certificate that a client has shown. Empty if it has none.
pub fn common_name(connection: &TlsStream<TcpStream>) -> String {
    let name = || {
        let (_, certificate) =
            x509_parser::parse_x509_certificate(connection.get_ref().1.peer_certificates()?.first()?).ok()?;
        certificate.subject().iter_common_name().next()?.as_str().ok().map(str::to_owned)
    };
    name().unwrap_or_default()
}

/// How a broker proves itself to a peer, and checks the peer in turn.
pub fn peer_client(tls: &config::Tls) -> Result<ClientTlsConfig> {
    let read = |path: &Path| fs::read(path).with_context(|| unusable(path));
    Ok(ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(read(&tls.broker_ca)?))
        .identity(Identity::from_pem(read(&tls.cert)?, read(&tls.key)?))
        .timeout(HANDSHAKE_TIME_MAX))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).with_context(|| unusable(path))
}

fn unusable(path: &Path) -> String {
    format!("cannot use {}: check the [tls] section of the config", path.display())
}
