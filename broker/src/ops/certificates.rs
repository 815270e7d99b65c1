//! The authorities, and all certificates together.

use cauce_proto::{
    Error, Result,
    internal::{AuthorityKey, CertificateRecord, CertificateRequest, Deed, KeyRequest, Nothing, command::Kind},
    v1::{
        HolderKind, ListCertificatesRequest, ListCertificatesResponse, RotateAuthorityRequest, RotateAuthorityResponse,
        SetCertificatePolicyRequest, SetCertificatePolicyResponse,
    },
};
use futures_util::future::join_all;

use crate::{
    broker::Broker,
    catalog::Catalog,
    pki::{self, Trust},
    pools::blocking,
};

impl Broker {
    pub async fn list_certificates(&self, request: ListCertificatesRequest) -> Result<ListCertificatesResponse> {
        Ok(self.certificates(&*self.catalog_confirmed().await?, request).await)
    }

    pub(super) async fn certificates(
        &self,
        catalog: &Catalog,
        request: ListCertificatesRequest,
    ) -> ListCertificatesResponse {
        let now = self.platform.clock.now();
        let (mut certificates, mut silent_brokers) =
            (Vec::from_iter(catalog.trust.describe_authorities(now)), Vec::new());
        let ask = |id| async move { (id, self.poll(id, CertificateRequest {}).await) };
        for (id, shown) in join_all(catalog.cluster.brokers.iter().map(|broker| ask(broker.id))).await {
            match shown {
                Some(shown) => {
                    certificates.push(catalog.trust.describe(&shown, HolderKind::Broker, &format!("broker-{id}"), now))
                }
                None => silent_brokers.push(id),
            }
        }
        certificates.extend(catalog.users.values().flat_map(|user| self.show_user(user).certificates));
        if let Some(horizon) = request.expiring_ms.map(|within| now.saturating_add(within)) {
            certificates.retain(|it| it.expires_at <= horizon && it.revoked_at.is_none() && !it.superseded);
        }
        certificates.sort_by_key(|certificate| certificate.expires_at);
        ListCertificatesResponse { certificates, policy: Some(catalog.trust.policy()), silent_brokers }
    }

    pub async fn set_certificate_policy(
        &self,
        deed: &Deed,
        request: SetCertificatePolicyRequest,
    ) -> Result<SetCertificatePolicyResponse> {
        let trust = self.command(deed, Kind::SetCertificatePolicy(request)).await?.trust;
        Ok(SetCertificatePolicyResponse { policy: trust.and_then(|trust| trust.policy) })
    }

    pub async fn rotate_authority(
        &self,
        deed: &Deed,
        request: RotateAuthorityRequest,
    ) -> Result<RotateAuthorityResponse> {
        let trust = Trust(self.command(deed, Kind::RotateAuthority(request)).await?.trust.unwrap_or_default());
        let (kind, now) = (request.kind(), self.platform.clock.now());
        let authority = Some(trust.describe(trust.signer(kind)?, HolderKind::Authority, pki::word(kind), now));
        let overlap_ends_at = trust.authorities(kind).find_map(|(old, _)| old.retires_at).unwrap_or(now);
        Ok(RotateAuthorityResponse { authority, overlap_ends_at })
    }

    pub async fn certificate_here(&self, _: CertificateRequest) -> Result<CertificateRecord> {
        Ok(self.platform.keyring.identity()?.certificate.clone())
    }

    pub async fn key_here(&self, KeyRequest { serial }: KeyRequest) -> Result<AuthorityKey> {
        Ok(AuthorityKey { pem: self.platform.keyring.authority_key(&serial)?, serial })
    }

    pub async fn keep_key_here(&self, AuthorityKey { serial, pem }: AuthorityKey) -> Result<Nothing> {
        let keyring = self.platform.keyring.clone();
        blocking(move || {
            keyring.keep_authority_key(&serial, &pem).map_err(|error| Error::internal(format_args!("{error:#}")))
        })
        .await
        .map(|()| Nothing {})
    }
}
