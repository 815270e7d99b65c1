//! The client's side of mutual TLS.

use std::{fs, io, path::Path, sync::Arc, time::Duration};

use rustls::{
    AlertDescription, ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::{io::AsyncReadExt, net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Uri};

use crate::{Context, Error, Reason, Result, limits::MESSAGE_BYTES_MAX};

const CONNECT_TIME_MAX: Duration = Duration::from_secs(3);
/// A broker that does not answer a ping for this long is given up for another.
const SILENCE_MAX: Duration = Duration::from_secs(5);

/// A renewal replaces the certificate and the key one after the other, so a pair that does not match is read again.
const REREAD_DELAY: Duration = Duration::from_millis(50);

pub(crate) struct Credentials {
    /// The authority, the certificate and the key, as they were read.
    files: [Vec<u8>; 3],
    for_calls: ClientTlsConfig,
    for_diagnosis: TlsConnector,
}

impl Credentials {
    /// Blocks.
    pub fn load(context: &Context) -> Result<Self> {
        Self::parse(context, read(context)?).or_else(|_| {
            std::thread::sleep(REREAD_DELAY);
            Self::parse(context, read(context)?)
        })
    }

    /// `None` unless the files have changed. It blocks.
    pub fn reload(&self, context: &Context) -> Result<Option<Self>> {
        let files = read(context)?;
        (files != self.files).then(|| Self::parse(context, files)).transpose()
    }

    fn parse(context: &Context, files: [Vec<u8>; 3]) -> Result<Self> {
        let [ca, cert, key] = files.clone();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&context.ca, &ca)?);
        let private_key = PrivateKeyDer::from_pem_slice(&key).map_err(|error| unusable(&context.key, error))?;
        let mut config = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(Error::internal)?
            .with_root_certificates(roots)
            .with_client_auth_cert(certificates(&context.cert, &cert)?, private_key)
            .map_err(|error| unusable(&context.key, error))?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        let for_calls =
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)).identity(Identity::from_pem(cert, key));
        Ok(Self { files, for_calls: for_calls.timeout(CONNECT_TIME_MAX), for_diagnosis: Arc::new(config).into() })
    }

    /// It connects, and connects again, when it is used.
    pub fn channel(&self, address: &str) -> Result<Channel> {
        let endpoint =
            Endpoint::from(uri(address)?).tls_config(self.for_calls.clone()).map_err(|_| bad_address(address))?;
        Ok(endpoint
            .connect_timeout(CONNECT_TIME_MAX)
            .http2_keep_alive_interval(SILENCE_MAX / 2)
            .keep_alive_timeout(SILENCE_MAX)
            .initial_stream_window_size(MESSAGE_BYTES_MAX as u32)
            .initial_connection_window_size(4 * MESSAGE_BYTES_MAX as u32)
            .connect_lazy())
    }

    /// Finds out whether a certificate is why a call failed. A broker refuses one after the handshake seems to have
    /// succeeded, so to gRPC that looks like any broken connection.
    pub async fn diagnose(&self, address: &str) -> Option<Error> {
        let host = ServerName::try_from(uri(address).ok()?.host()?.trim_matches(['[', ']']).to_owned()).ok()?;
        let greeting =
            async { self.for_diagnosis.connect(host, TcpStream::connect(address).await?).await?.read_u8().await };
        let failure: io::Error = timeout(CONNECT_TIME_MAX, greeting).await.ok()?.err()?;
        let failure = failure.downcast::<rustls::Error>().ok()?;
        let reason =
            if matches!(failure, rustls::Error::AlertReceived(_)) { Reason::Unauthenticated } else { Reason::Invalid };
        Some(Error::new(
            reason,
            match failure {
                rustls::Error::AlertReceived(AlertDescription::CertificateExpired) => format!(
                    "the broker at {address} refused the client certificate, which has expired: get another with `cauce user \
                 access`, or for the last administrator with `cauce cluster recover`"
                ),
                rustls::Error::AlertReceived(alert) => format!(
                    "the broker at {address} refused the client certificate ({alert:?}): use one that this cluster's client CA \
                 issued, and the broker's gRPC port"
                ),
                rustls::Error::InvalidCertificate(cause) => format!(
                    "the broker at {address} is not one that the context trusts ({cause}): check its address and its `ca` file"
                ),
                other => format!("{address} does not speak TLS as a broker does ({other}): check the address"),
            },
        ))
    }
}

fn read(context: &Context) -> Result<[Vec<u8>; 3]> {
    let [ca, cert, key] =
        [&context.ca, &context.cert, &context.key].map(|path| fs::read(path).map_err(|error| unusable(path, error)));
    Ok([ca?, cert?, key?])
}

pub(crate) fn uri(address: &str) -> Result<Uri> {
    let uri = format!("https://{address}").parse::<Uri>().ok();
    uri.filter(|uri| uri.port().is_some() && uri.path() == "/").ok_or_else(|| bad_address(address))
}

fn bad_address(address: &str) -> Error {
    Error::invalid(format_args!("{address:?} is not a broker's address: write it as host:port"))
}

fn certificates(path: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if certificates.is_empty() => Err(unusable(path, "it holds no PEM certificate")),
        parsed => parsed.map_err(|error| unusable(path, error)),
    }
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::invalid(format_args!(
        "cannot use {} ({cause}): brokers admit only clients with a certificate, so correct the context",
        path.display()
    ))
}
