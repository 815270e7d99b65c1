//! The cluster's own certificate authorities. The metadata has their certificates, and each broker's [`Keyring`] their keys.

mod authority;
pub mod files;
mod keeper;
mod keyring;
mod trust;

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use cauce_proto::{Error, Result, internal::CertificateRecord};
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{CertificateParams, KeyPair, PublicKeyData};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use x509_parser::{
    certification_request::X509CertificationRequest,
    extensions::GeneralName,
    prelude::{FromDer, X509Certificate},
    public_key::PublicKey,
};

pub use authority::{Authority, Holder};
pub use keeper::keep;
pub use keyring::{Identity, Keyring};
pub use trust::{Trust, word};

pub const DAY_MS: i64 = 24 * 60 * 60 * 1000;
const REQUEST_BYTES_MAX: usize = 16 << 10;
const RSA_BITS_MIN: usize = 2048;

/// The name in a broker's certificate by which its peers know it, whatever its address.
pub fn broker_name(id: u32) -> String {
    format!("broker-{id}.cauce.internal")
}

/// A new private key, and a request to sign it. Both are PEM.
pub struct Application {
    pub key: String,
    pub request: String,
}

impl Application {
    pub fn generate() -> anyhow::Result<Self> {
        let key = KeyPair::generate()?;
        Ok(Self { request: CertificateParams::default().serialize_request(&key)?.pem()?, key: key.serialize_pem() })
    }
}

/// The public key of a signing request whose sender has the private one. All else that it asks for is ignored.
pub fn requested_key(request: &str) -> Result<Vec<u8>> {
    let refusal = |why: &str| {
        Error::invalid(format_args!("the signing request {why}: make one with `openssl req -new`, for a P-256 key"))
    };
    if request.len() > REQUEST_BYTES_MAX {
        return Err(refusal("is over 16 KiB"));
    }
    let der = pem::parse(request).map_err(|_| refusal("is not PEM"))?.into_contents();
    let (_, parsed) = X509CertificationRequest::from_der(&der).map_err(|_| refusal("is not PKCS #10"))?;
    let key = &parsed.certification_request_info.subject_pki;
    if matches!(key.parsed(), Ok(PublicKey::RSA(rsa)) if rsa.key_size() < RSA_BITS_MIN) {
        return Err(refusal("has an RSA key of under 2,048 bits"));
    }
    parsed
        .verify_signature()
        .map_err(|_| refusal("is not signed by its own key, or has a kind that is not supported"))?;
    rcgen::SubjectPublicKeyInfo::from_der(key.raw).map_err(|_| refusal("has a kind of key that is not supported"))?;
    Ok(key.raw.to_vec())
}

/// Whether a certificate is for a private key. Both are PEM.
pub fn is_pair(certificate: &str, key: &str) -> bool {
    let certified = pem::parse(certificate).ok().and_then(|certificate| Facts::of(certificate.contents()).ok());
    let Ok(key) = PrivateKeyDer::from_pem_slice(key.as_bytes()) else { return false };
    KeyPair::try_from(&key)
        .is_ok_and(|key| certified.is_some_and(|facts| facts.public_key == key.subject_public_key_info()))
}

/// What a certificate says.
pub struct Facts {
    pub name: String,
    pub hosts: Vec<String>,
    pub public_key: Vec<u8>,
    pub serial: String,
    /// These two are from its issuer's name: `Cauce CLUSTER KIND SERIAL`.
    pub cluster_id: String,
    pub issuer: String,
    pub validity: std::ops::Range<i64>,
}

impl Facts {
    pub fn of(der: &[u8]) -> Result<Self> {
        let (_, certificate) = X509Certificate::from_der(der)
            .map_err(|error| Error::invalid(format_args!("it is no certificate: {error}")))?;
        let [name, issuer] = [certificate.subject(), certificate.issuer()]
            .map(|name| name.iter_common_name().next().and_then(|name| name.as_str().ok()).unwrap_or_default());
        let host = |name: &GeneralName| match *name {
            GeneralName::DNSName(name) => Some(name.to_owned()),
            GeneralName::IPAddress(octets) => (<[u8; 4]>::try_from(octets).map(std::net::IpAddr::from))
                .or_else(|_| <[u8; 16]>::try_from(octets).map(Into::into))
                .ok()
                .map(|address| address.to_string()),
            _ => None,
        };
        let names = certificate.subject_alternative_name().ok().flatten();
        let validity = certificate.validity();
        Ok(Self {
            name: name.to_owned(),
            hosts: names.iter().flat_map(|names| &names.value.general_names).filter_map(host).collect(),
            public_key: certificate.public_key().raw.to_vec(),
            serial: hex::encode(certificate.raw_serial()),
            cluster_id: issuer.split(' ').nth(1).unwrap_or_default().to_owned(),
            issuer: issuer.rsplit(' ').next().unwrap_or_default().to_owned(),
            validity: validity.not_before.timestamp() * 1000..validity.not_after.timestamp() * 1000,
        })
    }
}

pub fn record_of(der: &[u8]) -> Result<CertificateRecord> {
    let Facts { serial, issuer, validity, .. } = Facts::of(der)?;
    let der = Bytes::copy_from_slice(der);
    Ok(CertificateRecord { der, serial, issuer, expires_at: validity.end, ..CertificateRecord::default() })
}

pub fn to_pem(certificates: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    certificates.into_iter().map(|der| pem::encode_config(&Pem::new("CERTIFICATE", der.as_ref()), config)).collect()
}

pub fn sha256(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(digest(&SHA256, bytes).as_ref())
}

/// From the system, unlike `fastrand`'s.
pub fn secret_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has randomness");
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_refused_if_any_bit_of_its_key_or_signature_is_changed() {
        let request = pem::parse(Application::generate().unwrap().request).unwrap();
        let key = requested_key(&pem::encode(&request)).unwrap();
        for bit in 0..8 * request.contents().len() {
            let mut der = request.contents().to_vec();
            der[bit / 8] ^= 1 << (bit % 8);
            // Its outermost tags are not signed.
            let taken = requested_key(&pem::encode(&Pem::new(request.tag(), der)));
            assert!(taken.is_err() || taken == Ok(key.clone()), "bit {bit}");
        }
        assert!(requested_key("").is_err() && requested_key(&"-".repeat(20_000)).is_err());
    }
}
