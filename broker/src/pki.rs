//! The cluster's own certificate authorities.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const AUTHORITY_DAYS: u32 = 3650;
const CERTIFICATE_DAYS: u32 = 365;

/// The name in a broker's certificate by which its peers know it, whatever its address.
pub fn broker_name(id: u32) -> String {
    format!("broker-{id}.cauce.internal")
}

/// A certificate and its private key, as PEM.
pub struct Credential {
    pub cert: String,
    pub key: String,
}

pub struct Authority {
    pub credential: Credential,
    issuer: Issuer<'static, KeyPair>,
    /// Since 1970.
    now: Duration,
}

impl Authority {
    pub fn generate(name: &str, now: Duration) -> Result<Self, rcgen::Error> {
        let (params, key) = (authority_params(name, now)?, KeyPair::generate()?);
        let credential = Credential { cert: params.self_signed(&key)?.pem(), key: key.serialize_pem() };
        Ok(Self { credential, issuer: Issuer::new(params, key), now })
    }

    /// Opens one that was generated under this name.
    pub fn load(name: &str, credential: Credential, now: Duration) -> anyhow::Result<Self> {
        let (cert, key) =
            (CertificateDer::from_pem_slice(credential.cert.as_bytes())?, KeyPair::from_pem(&credential.key)?);
        let has = |part: &[u8]| cert.windows(part.len()).any(|window| window == part);
        anyhow::ensure!(has(name.as_bytes()) && has(key.public_key_raw()), "its certificate has another name or key");
        Ok(Self { credential, issuer: Issuer::new(authority_params(name, now)?, key), now })
    }

    /// A broker serves clients and peers with it, and shows it when it calls a peer.
    pub fn issue_to_broker(&self, id: u32, mut hosts: Vec<String>) -> Result<Credential, rcgen::Error> {
        hosts.push(broker_name(id));
        self.issue(
            &broker_name(id),
            hosts,
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth],
        )
    }

    pub fn issue_to_user(&self, name: &str) -> Result<Credential, rcgen::Error> {
        self.issue(name, Vec::new(), vec![ExtendedKeyUsagePurpose::ClientAuth])
    }

    fn issue(
        &self,
        name: &str,
        hosts: Vec<String>,
        uses: Vec<ExtendedKeyUsagePurpose>,
    ) -> Result<Credential, rcgen::Error> {
        let mut params = params(name, hosts, self.now, CERTIFICATE_DAYS)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = uses;
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Credential { cert: params.signed_by(&key, &self.issuer)?.pem(), key: key.serialize_pem() })
    }
}

fn authority_params(name: &str, now: Duration) -> Result<CertificateParams, rcgen::Error> {
    let mut params = params(name, Vec::new(), now, AUTHORITY_DAYS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

fn params(name: &str, hosts: Vec<String>, now: Duration, days: u32) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    let now = rcgen::date_time_ymd(1970, 1, 1) + now;
    // Backdated, so that a machine whose clock is a little behind accepts it.
    (params.not_before, params.not_after) = (now - DAY / 24, now + days * DAY);
    Ok(params)
}
