//! Keeps a broker's keyring in line with the metadata and the clock, and ends rotations.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use cauce_proto::{
    internal::{CertificateRequest, KeyRequest, command::Kind},
    v1::AuthorityKind,
};
use rcgen::{KeyPair, PublicKeyData};
use tokio::time::{Instant, sleep};

use super::{Authority, Facts, Holder, Trust};
use crate::{
    broker::Broker,
    catalog::{Catalog, METADATA_GROUP},
    pools::blocking,
};

const INTERVAL: Duration = Duration::from_millis(500);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// A key that the metadata has never named may be that of a rotation which is about to commit.
const STRAY_TIME_MAX: Duration = Duration::from_secs(600);

struct Keeper {
    broker: Arc<Broker>,
    /// Whether the catalog is known to be no older than the files. After a restart it may be.
    is_current: bool,
    /// For each authority's key, from when it may be destroyed if the metadata does not name it.
    spared_until: BTreeMap<String, Instant>,
}

pub async fn keep(broker: Arc<Broker>) -> Infallible {
    let (mut keeper, mut warned_at) =
        (Keeper { broker, is_current: false, spared_until: BTreeMap::new() }, None::<Instant>);
    loop {
        if let Err(error) = keeper.tend().await
            && warned_at.is_none_or(|then| then.elapsed() >= WARNING_INTERVAL)
        {
            tracing::warn!(error = format!("{error:#}"), "cannot bring the broker's keys up to date");
            warned_at = Some(Instant::now());
        }
        sleep(INTERVAL).await;
    }
}

impl Keeper {
    async fn tend(&mut self) -> Result<()> {
        let broker = self.broker.clone();
        self.is_current = self.is_current || broker.catalog_confirmed().await.is_ok();
        if !self.is_current {
            // Its certificate must not run out while it waits, or it could never learn more.
            let (id, now) = (broker.id, broker.platform.clock.now());
            return blocking(move || broker.platform.keyring.revive(id, now)).await;
        }
        let catalog = broker.catalog();
        let collected = self.collect_keys(&catalog).await;
        self.renew(&catalog).await?;
        self.destroy_strays(&catalog.trust).await?;
        if broker.leader_of(METADATA_GROUP) == Some(broker.id) {
            self.end_rotations(&catalog).await?;
        }
        collected
    }

    async fn collect_keys(&self, catalog: &Catalog) -> Result<()> {
        for kind in [AuthorityKind::Server, AuthorityKind::Client] {
            self.broker.signer(catalog, kind).await?;
        }
        Ok(())
    }

    async fn renew(&self, catalog: &Catalog) -> Result<()> {
        let (platform, trust) = (self.broker.platform.clone(), &catalog.trust);
        let (present, now) = (platform.keyring.identity()?, platform.clock.now());
        let hosts = Trust::hosts_of(catalog.broker(platform.id)?);
        let is_due =
            trust.renewal(&present.certificate, now) <= now || Facts::of(&present.certificate.der)?.hosts != hosts;
        let (key_pem, certificate) = if is_due {
            let (authority, key) =
                (platform.keyring.authority(trust.signer(AuthorityKind::Server)?)?, KeyPair::generate()?);
            let holder = Holder::Broker(platform.id, hosts);
            let renewed = authority.issue(holder, &key.subject_public_key_info(), now, trust.policy().lifetime_ms)?;
            tracing::info!(serial = renewed.serial, issuer = renewed.issuer, "renewing the broker's certificate");
            (key.serialize_pem(), renewed)
        } else {
            (present.key_pem.clone(), present.certificate.clone())
        };
        let access = trust.broker_access(&certificate);
        if access == present.access { Ok(()) } else { blocking(move || platform.keyring.adopt(&key_pem, access)).await }
    }

    async fn destroy_strays(&mut self, trust: &Trust) -> Result<()> {
        for serial in self.broker.platform.keyring.authority_serials() {
            let (now, platform) = (Instant::now(), self.broker.platform.clone());
            if trust.all().any(|(_, certificate)| certificate.serial == serial) {
                self.spared_until.insert(serial, now);
            } else if *self.spared_until.entry(serial.clone()).or_insert(now + STRAY_TIME_MAX) <= now {
                self.spared_until.remove(&serial);
                blocking(move || platform.keyring.destroy_authority_key(&serial)).await?;
            }
        }
        Ok(())
    }

    /// A broker that has yet to get a certificate of the new server authority would be shut out for good.
    async fn end_rotations(&self, catalog: &Catalog) -> Result<()> {
        let (broker, now) = (&self.broker, self.broker.platform.clock.now());
        'authorities: for (old, certificate) in catalog.trust.all() {
            if old.retires_at.is_none_or(|time| time > now) {
                continue;
            }
            for peer in catalog.cluster.brokers.iter().filter(|_| old.kind() == AuthorityKind::Server) {
                if broker
                    .poll(peer.id, CertificateRequest {})
                    .await
                    .is_none_or(|shown| shown.issuer == certificate.serial)
                {
                    continue 'authorities;
                }
            }
            let deed = broker.own_deed("retire_authority", format!("authority {}", certificate.serial));
            broker.command(&deed, Kind::RetireAuthority(certificate.serial.clone())).await?;
        }
        Ok(())
    }
}

impl Broker {
    /// The authority that signs now. If this broker lacks its key, or has it damaged, it gets it from a peer.
    pub async fn signer(&self, catalog: &Catalog, kind: AuthorityKind) -> cauce_proto::Result<Authority> {
        let certificate = catalog.trust.signer(kind)?;
        let own = self.platform.keyring.authority(certificate);
        for peer in catalog.cluster.brokers.iter().filter(|peer| own.is_err() && peer.id != self.id) {
            if let Some(key) = self.poll(peer.id, KeyRequest { serial: certificate.serial.clone() }).await
                && let Ok(authority) = Authority::open(certificate, &key.pem)
            {
                return self.keep_key_here(key).await.map(|_| authority);
            }
        }
        own
    }
}
