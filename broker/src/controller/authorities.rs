//! The certificate authorities, and how long what they sign lasts.

use cauce_proto::{
    Error, Result,
    internal::{AuthorityKey, BrokerRecord, CommandResult, TrustRecord},
    v1::{AuthorityKind, BrokerAccess, CertificatePolicy, RotateAuthorityRequest, SetCertificatePolicyRequest},
};
use futures_util::future::join_all;

use super::{Edit, bounded};
use crate::{
    broker::Broker,
    catalog,
    pki::{self, Authority, DAY_MS, Holder, Trust},
};

pub(super) fn set_policy(edit: &mut Edit, request: SetCertificatePolicyRequest) -> Result<CommandResult> {
    let old = edit.catalog.trust.policy();
    let lifetime_ms = bounded("the lifetime in ms", request.lifetime_ms, old.lifetime_ms, 5000, 5 * 365 * DAY_MS)?;
    let renew_before_ms =
        bounded("the time for renewal in ms", request.renew_before_ms, old.renew_before_ms, 2000, lifetime_ms - 1000)?;
    let policy = Some(CertificatePolicy { lifetime_ms, renew_before_ms });
    Ok(store(edit, TrustRecord { policy, ..edit.catalog.trust.0.clone() }))
}

pub(super) async fn rotate(
    broker: &Broker,
    edit: &mut Edit<'_>,
    request: RotateAuthorityRequest,
) -> Result<CommandResult> {
    let (catalog, kind) = (edit.catalog.clone(), request.kind());
    let overlap_ms = bounded("the overlap in ms", request.overlap_ms, 30 * DAY_MS, 0, 366 * DAY_MS)?;
    if kind == AuthorityKind::Unspecified {
        return Err(Error::invalid("say which authority to rotate: the server or the client one"));
    }
    let mut trust = catalog.trust.0.clone();
    let old =
        trust.authorities.iter_mut().find(|authority| authority.kind() == kind).expect("there is one of each kind");
    let is_under_way = old.retires_at.is_some();
    old.retires_at = Some(edit.now + overlap_ms);
    if is_under_way {
        edit.remark(format_args!("the rotation that is under way, overlap_ms {overlap_ms}"));
        return Ok(store(edit, trust));
    }

    let endorser = if kind == AuthorityKind::Server { Some(broker.signer(&catalog, kind).await?) } else { None };
    let (new, record) = Authority::generate(&catalog.cluster.id, kind, endorser.as_ref(), edit.now)?;
    // Whichever broker leads next must be able to get the key.
    let key = AuthorityKey { serial: new.certificate.serial.clone(), pem: new.key_pem() };
    let joined = Vec::from_iter(catalog.cluster.brokers.iter().filter(|peer| peer.incarnation != 0));
    let keepers =
        join_all(joined.iter().map(|peer| broker.poll(peer.id, key.clone()))).await.into_iter().flatten().count();
    if 2 * keepers <= joined.len() {
        return Err(Error::unavailable(format_args!(
            "only {keepers} of {} brokers could store the new key",
            joined.len()
        )));
    }
    trust.authorities.push(record);
    edit.remark(format_args!("{} authority {}, overlap_ms {overlap_ms}", pki::word(kind), key.serial));
    Ok(store(edit, trust))
}

pub(super) fn retire(edit: &mut Edit, serial: &str) -> Result<CommandResult> {
    let (catalog, now) = (edit.catalog.clone(), edit.now);
    let due =
        catalog.trust.all().find(|(old, own)| own.serial == serial && old.retires_at.is_some_and(|time| time <= now));
    let (old, _) = due.ok_or(Error::invalid("that authority is not due to retire"))?;
    let mut trust = catalog.trust.0.clone();
    trust.authorities.retain(|authority| authority != old);
    trust.authorities.iter_mut().filter(|heir| heir.kind == old.kind).for_each(|heir| heir.endorsement.clear());
    if old.kind() == AuthorityKind::Client {
        trust.retired_at = old.retires_at();
    }
    Ok(store(edit, trust))
}

/// The first certificate of a broker. It renews that itself.
pub(super) async fn outfit(
    broker: &Broker,
    edit: &mut Edit<'_>,
    record: &BrokerRecord,
    request: &str,
) -> Result<Option<BrokerAccess>> {
    if request.is_empty() {
        return Ok(None);
    }
    let (catalog, holder) = (edit.catalog.clone(), Holder::Broker(record.id, Trust::hosts_of(record)));
    let (key, authority) = (pki::requested_key(request)?, broker.signer(&catalog, AuthorityKind::Server).await?);
    // It has to last until the broker is started.
    let issued = authority.issue(holder, &key, edit.now, catalog.trust.policy().lifetime_ms.max(DAY_MS))?;
    edit.remark(format_args!(", certificate {} for broker {}", issued.serial, record.id));
    Ok(Some(catalog.trust.broker_access(&issued)))
}

fn store(edit: &mut Edit, trust: TrustRecord) -> CommandResult {
    edit.changes.extend([catalog::put_trust(&trust)]);
    CommandResult { trust: Some(trust), ..CommandResult::default() }
}
