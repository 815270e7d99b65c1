//! One authority with its key, and what it signs.

use std::{fmt::Display, time::Duration};

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hkdf::{HKDF_SHA256, Salt},
};
use bytes::Bytes;
use cauce_proto::{
    Error, Result,
    internal::{AuthorityRecord, CertificateRecord},
    v1::AuthorityKind,
};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose as Usage, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PublicKeyData, SubjectPublicKeyInfo,
};

use super::{DAY_MS, Facts, broker_name, record_of, secret_bytes};

const AUTHORITY_LIFETIME_MS: i64 = 3650 * DAY_MS;
/// So that a machine whose clock is a little behind accepts a new certificate.
pub(super) const BACKDATING_MS: i64 = DAY_MS / 24;

pub struct Authority {
    pub certificate: CertificateRecord,
    issuer: Issuer<'static, KeyPair>,
}

pub enum Holder<'a> {
    User(&'a str),
    /// With all the names and addresses by which it is reached.
    Broker(u32, Vec<String>),
}

impl Authority {
    /// `predecessor` endorses it.
    pub fn generate(
        cluster_id: &str,
        kind: AuthorityKind,
        predecessor: Option<&Self>,
        now: i64,
    ) -> Result<(Self, AuthorityRecord)> {
        let (serial, key) = (new_serial(), KeyPair::generate().map_err(failure)?);
        let name = format!("Cauce {cluster_id} {} {}", super::trust::word(kind), hex::encode(serial));
        let mut params = params(&name, Vec::new(), serial, now..now + AUTHORITY_LIFETIME_MS)?;
        // Below it there may be one successor.
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(1));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let certificate = record_of(params.self_signed(&key).map_err(failure)?.der())?;
        let endorsement = predecessor.map(|old| old.sign(params.clone(), &key)).transpose()?.unwrap_or_default().der;
        let record = AuthorityRecord {
            kind: kind.into(),
            certificate: Some(certificate.clone()),
            endorsement,
            retires_at: None,
        };
        Ok((Self { certificate, issuer: Issuer::new(params, key) }, record))
    }

    pub fn open(certificate: &CertificateRecord, key_pem: &str) -> Result<Self> {
        let key = KeyPair::from_pem(key_pem).map_err(failure)?;
        if key.subject_public_key_info() != Facts::of(&certificate.der)?.public_key {
            return Err(failure("the key is not that of the authority's certificate"));
        }
        let issuer = Issuer::from_ca_cert_der(&certificate.der[..].into(), key).map_err(failure)?;
        Ok(Self { certificate: certificate.clone(), issuer })
    }

    pub fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// `public_key` is a SubjectPublicKeyInfo. The certificate does not outlast the authority's own.
    pub fn issue(&self, holder: Holder, public_key: &[u8], now: i64, lifetime_ms: i64) -> Result<CertificateRecord> {
        let (name, hosts, usages) = match holder {
            Holder::User(name) => (name.to_owned(), Vec::new(), vec![Usage::ClientAuth]),
            Holder::Broker(id, hosts) => (broker_name(id), hosts, vec![Usage::ServerAuth, Usage::ClientAuth]),
        };
        let mut params = params(&name, hosts, new_serial(), now..self.certificate.expires_at.min(now + lifetime_ms))?;
        (params.key_usages, params.extended_key_usages) = (vec![KeyUsagePurpose::DigitalSignature], usages);
        self.sign(params, &SubjectPublicKeyInfo::from_der(public_key).map_err(failure)?)
    }

    /// The same for a new key, which is sealed into the record.
    pub fn issue_with_key(&self, holder: Holder, now: i64, lifetime_ms: i64) -> Result<CertificateRecord> {
        let key = KeyPair::generate().map_err(failure)?;
        let certificate = self.issue(holder, &key.subject_public_key_info(), now, lifetime_ms)?;
        let (mut sealed, (cipher, nonce)) = (key.serialize_pem().into_bytes(), self.cipher(&certificate));
        cipher.seal_in_place_append_tag(nonce, Aad::empty(), &mut sealed).map_err(failure)?;
        Ok(CertificateRecord { sealed_key: Bytes::from(sealed), ..certificate })
    }

    /// The PEM key of a certificate that it has issued, if it made that too.
    pub fn unseal(&self, certificate: &CertificateRecord) -> Result<Option<String>> {
        if certificate.sealed_key.is_empty() {
            return Ok(None);
        }
        let (mut sealed, (cipher, nonce)) = (certificate.sealed_key.to_vec(), self.cipher(certificate));
        let key = cipher.open_in_place(nonce, Aad::empty(), &mut sealed).map_err(failure)?;
        Ok(Some(String::from_utf8_lossy(key).into_owned()))
    }

    /// Each certificate has a cipher key of its own, which is used once. So the nonce can be fixed.
    fn cipher(&self, certificate: &CertificateRecord) -> (LessSafeKey, Nonce) {
        let secret = Salt::new(HKDF_SHA256, b"cauce sealed key 1").extract(self.issuer.key().serialized_der());
        let info = [&certificate.der[..]];
        let key = UnboundKey::from(secret.expand(&info, &AES_256_GCM).expect("the length is that of a key"));
        (LessSafeKey::new(key), Nonce::assume_unique_for_key([0; NONCE_LEN]))
    }

    fn sign(&self, mut params: CertificateParams, key: &impl PublicKeyData) -> Result<CertificateRecord> {
        params.use_authority_key_identifier_extension = true;
        record_of(params.signed_by(key, &self.issuer).map_err(failure)?.der())
    }
}

/// Positive and without a leading zero, so that every tool prints it alike.
fn new_serial() -> [u8; 12] {
    let mut serial: [u8; 12] = secret_bytes();
    serial[0] = serial[0] & 0x3f | 0x40;
    serial
}

fn params(
    name: &str,
    hosts: Vec<String>,
    serial: [u8; 12],
    validity: std::ops::Range<i64>,
) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts).map_err(failure)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(serial.to_vec().into());
    let at = |time: i64| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_millis(time.max(0) as u64);
    (params.not_before, params.not_after) = (at(validity.start - BACKDATING_MS), at(validity.end));
    Ok(params)
}

fn failure(cause: impl Display) -> Error {
    Error::internal(format_args!("the certificate authority failed: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_key_opens_only_with_its_authority_and_its_certificate() {
        let generate = || Authority::generate("c", AuthorityKind::Client, None, DAY_MS).unwrap().0;
        let (ours, theirs) = (generate(), generate());
        let [first, second] = [(); 2].map(|()| ours.issue_with_key(Holder::User("ann"), DAY_MS, DAY_MS).unwrap());
        assert_eq!(first.issuer, ours.certificate.serial);

        let reopened = Authority::open(&ours.certificate, &ours.key_pem()).unwrap();
        let key = KeyPair::from_pem(&reopened.unseal(&first).unwrap().unwrap()).unwrap();
        assert_eq!(key.subject_public_key_info(), Facts::of(&first.der).unwrap().public_key);
        assert!(theirs.unseal(&first).is_err());
        assert!(ours.unseal(&CertificateRecord { sealed_key: first.sealed_key, ..second }).is_err());
        assert!(Authority::open(&ours.certificate, &theirs.key_pem()).is_err());
    }
}
