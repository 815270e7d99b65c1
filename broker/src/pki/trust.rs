//! What follows from the metadata's record of the authorities.

use cauce_proto::{
    Error, Result,
    internal::{AuthorityRecord, BrokerRecord, CertificateRecord, TrustRecord},
    v1::{AuthorityKind, BrokerAccess, Certificate, CertificatePolicy, HolderKind},
};

use super::{DAY_MS, broker_name, to_pem};
use crate::address::Address;

/// Allows for brokers' clocks that disagree, when a certificate is compared with a new one.
const LIFETIME_SLACK_MS: i64 = 60_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trust(pub TrustRecord);

impl Trust {
    pub fn policy(&self) -> CertificatePolicy {
        self.0.policy.unwrap_or(CertificatePolicy { lifetime_ms: 365 * DAY_MS, renew_before_ms: 30 * DAY_MS })
    }

    /// Oldest first.
    pub fn authorities(&self, kind: AuthorityKind) -> impl Iterator<Item = (&AuthorityRecord, &CertificateRecord)> {
        self.all().filter(move |(authority, _)| authority.kind() == kind)
    }

    pub fn all(&self) -> impl Iterator<Item = (&AuthorityRecord, &CertificateRecord)> {
        self.0.authorities.iter().filter_map(|authority| Some((authority, authority.certificate.as_ref()?)))
    }

    pub fn signer(&self, kind: AuthorityKind) -> Result<&CertificateRecord> {
        let last = self.authorities(kind).last().map(|(_, certificate)| certificate);
        last.ok_or_else(|| Error::internal(format_args!("the cluster has no {} authority", word(kind))))
    }

    pub fn bundle(&self, kind: AuthorityKind) -> String {
        to_pem(self.authorities(kind).map(|(_, certificate)| &certificate.der))
    }

    /// During a rotation a broker also shows the endorsement of its issuer.
    pub fn broker_access(&self, certificate: &CertificateRecord) -> BrokerAccess {
        let endorsement = self.issuer_of(certificate).map(|issuer| &issuer.endorsement).filter(|der| !der.is_empty());
        BrokerAccess {
            certificate: to_pem([&certificate.der].into_iter().chain(endorsement)),
            certificate_authority: self.bundle(AuthorityKind::Server),
        }
    }

    /// When a user's certificate stops working.
    pub fn expiry(&self, certificate: &CertificateRecord) -> i64 {
        let retirement = self.issuer_of(certificate).map_or(Some(self.0.retired_at), |issuer| issuer.retires_at);
        retirement.map_or(certificate.expires_at, |retirement| retirement.min(certificate.expires_at))
    }

    /// From when a renewal is ready. That is `now` at the latest if its issuer or the policy has changed.
    pub fn renewal(&self, certificate: &CertificateRecord, now: i64) -> i64 {
        let CertificatePolicy { lifetime_ms, renew_before_ms } = self.policy();
        let ordinary = certificate.expires_at - renew_before_ms;
        match self.issuer_of(certificate).filter(|issuer| issuer.retires_at.is_none()) {
            _ if certificate.expires_at - now > lifetime_ms + LIFETIME_SLACK_MS => now,
            None => ordinary.min(now),
            // Its issuer could give it no longer.
            Some(issuer) if issuer.certificate.as_ref().is_some_and(|own| own.expires_at <= certificate.expires_at) => {
                certificate.expires_at
            }
            Some(_) => ordinary,
        }
    }

    pub fn describe(&self, certificate: &CertificateRecord, kind: HolderKind, holder: &str, now: i64) -> Certificate {
        let is_authority = kind == HolderKind::Authority;
        Certificate {
            serial: certificate.serial.clone(),
            holder: holder.to_owned(),
            kind: kind.into(),
            issuer: certificate.issuer.clone(),
            expires_at: if kind == HolderKind::Broker { certificate.expires_at } else { self.expiry(certificate) },
            renews_at: (!is_authority && certificate.revoked_at.is_none()).then(|| self.renewal(certificate, now)),
            revoked_at: certificate.revoked_at,
            superseded: is_authority && self.issuer_of(certificate).is_some_and(|itself| itself.retires_at.is_some()),
        }
    }

    pub fn describe_authorities(&self, now: i64) -> impl Iterator<Item = Certificate> {
        self.all().map(move |(authority, own)| self.describe(own, HolderKind::Authority, word(authority.kind()), now))
    }

    /// What a broker's certificate must be valid for, sorted.
    pub fn hosts_of(broker: &BrokerRecord) -> Vec<String> {
        let addresses = [&broker.grpc_address, &broker.http_address, &broker.kafka_address]
            .map(|address| address.parse::<Address>().ok());
        let is_local = addresses.iter().flatten().any(|address| address.ip().is_some_and(|ip| ip.is_loopback()));
        let mut hosts = Vec::from_iter(addresses.into_iter().flatten().map(|address| address.host));
        hosts.extend([broker_name(broker.id)].into_iter().chain(is_local.then(|| "localhost".to_owned())));
        hosts.sort();
        hosts.dedup();
        hosts
    }

    fn issuer_of(&self, certificate: &CertificateRecord) -> Option<&AuthorityRecord> {
        self.all().find(|(_, own)| own.serial == certificate.issuer).map(|(authority, _)| authority)
    }
}

pub fn word(kind: AuthorityKind) -> &'static str {
    if kind == AuthorityKind::Server { "server" } else { "client" }
}
