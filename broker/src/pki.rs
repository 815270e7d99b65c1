//! The cluster's own certificate authorities.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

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
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// Since 1970.
    now: Duration,
}

impl Authority {
    pub fn generate(name: &str, now: Duration) -> Result<Self, rcgen::Error> {
        let mut params = params(name, Vec::new(), now, AUTHORITY_DAYS)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self { issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?, now })
    }

    pub fn credential(&self) -> Credential {
        Credential { cert: self.issuer.pem(), key: self.issuer.key().serialize_pem() }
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

fn params(name: &str, hosts: Vec<String>, now: Duration, days: u32) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    let now = rcgen::date_time_ymd(1970, 1, 1) + now;
    // Backdated, so that a machine whose clock is a little behind accepts it.
    (params.not_before, params.not_after) = (now - DAY / 24, now + days * DAY);
    Ok(params)
}
