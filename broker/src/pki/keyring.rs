//! A broker's folder of keys, which is outside its data folder. The broker keeps it up to date itself.
//!
//! | File | Holds |
//! |---|---|
//! | `broker.pem` | its key, its certificate, and during a rotation its issuer's endorsement |
//! | `server-ca.pem` | the certificates with which it verifies its peers |
//! | `authorities/SERIAL.pem` | an authority's key |

use std::{
    collections::BTreeMap,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use cauce_proto::{Error, internal::CertificateRecord, v1::BrokerAccess};
use cauce_record::text::quote;
use parking_lot::RwLock;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use super::{
    Authority, Facts, Holder,
    authority::BACKDATING_MS,
    broker_name,
    files::{read_private, write_private},
    record_of, to_pem,
};
use crate::Config;

const OWN: &str = "broker.pem";
const SERVER_CA: &str = "server-ca.pem";
const AUTHORITIES: &str = "authorities";
/// A certificate with less left than this is not worth starting on.
const REVIVAL_MS: i64 = 60_000;

/// Methods that change it block. The default has no keys.
#[derive(Default)]
pub struct Keyring {
    dir: PathBuf,
    identity: RwLock<Option<Arc<Identity>>>,
    /// As PEM, by serial.
    authority_keys: RwLock<BTreeMap<String, String>>,
}

/// What a broker shows, and whom it takes for a peer.
pub struct Identity {
    pub certificate: CertificateRecord,
    pub access: BrokerAccess,
    pub key_pem: String,
    pub certified: Arc<CertifiedKey>,
    pub peer_roots: Arc<RootCertStore>,
}

impl Keyring {
    pub fn create(dir: &Path, key_pem: &str, access: BrokerAccess) -> Result<Self> {
        let keyring = Self { dir: dir.to_owned(), ..Self::default() };
        keyring.adopt(key_pem, access).map(|()| keyring)
    }

    /// A certificate that has run out while the broker was down is renewed here, since no peer would take it.
    pub fn open(config: &Config, now: i64) -> Result<Self> {
        let (dir, id) = (&config.tls_dir, config.id);
        let open = || {
            let (own, bundle) = (read_private(&dir.join(OWN))?, dir.join(SERVER_CA));
            let certificate_authority =
                fs::read_to_string(&bundle).with_context(|| format!("cannot read {}", bundle.display()))?;
            let (key, chain) =
                own.split_at(own.find("-----BEGIN CERTIFICATE").context("broker.pem has no certificate")?);
            let identity = Identity::new(key, BrokerAccess { certificate: chain.to_owned(), certificate_authority })?;
            let Facts { name, cluster_id, .. } = Facts::of(&identity.certificate.der)?;
            ensure!(
                name == broker_name(id) && cluster_id == config.cluster_id,
                "they are those of {name} in cluster {cluster_id}, and this is broker {id} of cluster {}",
                config.cluster_id
            );
            let keyring = Self {
                dir: dir.to_owned(),
                identity: Some(identity.into()).into(),
                authority_keys: read_authority_keys(&dir.join(AUTHORITIES))?.into(),
            };
            keyring.revive(id, now).map(|()| keyring)
        };
        open().with_context(|| format!("cannot use the keys in {}, which tls_dir names", dir.display()))
    }

    pub fn identity(&self) -> cauce_proto::Result<Arc<Identity>> {
        self.identity.read().clone().ok_or(Error::internal("the broker has no certificate"))
    }

    /// Does nothing if that is what it has.
    pub fn adopt(&self, key_pem: &str, access: BrokerAccess) -> Result<()> {
        if self.identity().is_ok_and(|present| present.access == access) {
            return Ok(());
        }
        let identity = Identity::new(key_pem, access)?;
        // Trust first, so that an interruption leaves a certificate whose issuer is known.
        write_private(&self.dir.join(SERVER_CA), &identity.access.certificate_authority)?;
        write_private(&self.dir.join(OWN), &format!("{key_pem}{}", identity.access.certificate))?;
        *self.identity.write() = Some(identity.into());
        Ok(())
    }

    pub fn authority(&self, certificate: &CertificateRecord) -> cauce_proto::Result<Authority> {
        Authority::open(certificate, &self.authority_key(&certificate.serial)?)
    }

    pub fn authority_key(&self, serial: &str) -> cauce_proto::Result<String> {
        let key = self.authority_keys.read().get(serial).cloned();
        key.ok_or_else(|| Error::unavailable(format_args!("the broker has no key for the authority {serial} yet")))
    }

    pub fn authority_serials(&self) -> Vec<String> {
        self.authority_keys.read().keys().cloned().collect()
    }

    pub fn keep_authority_key(&self, serial: &str, pem: &str) -> Result<()> {
        write_private(&self.authority_path(serial)?, pem)?;
        self.authority_keys.write().insert(serial.to_owned(), pem.to_owned());
        Ok(())
    }

    pub fn destroy_authority_key(&self, serial: &str) -> Result<()> {
        self.authority_keys.write().remove(serial);
        Ok(fs::remove_file(self.authority_path(serial)?)?)
    }

    fn authority_path(&self, serial: &str) -> Result<PathBuf> {
        ensure!(serial.len() <= 40 && hex::decode(serial).is_ok(), "{} is not a serial", quote(serial));
        Ok(self.dir.join(AUTHORITIES).join(format!("{serial}.pem")))
    }

    /// Issues the same certificate again. The metadata may ask for another, once it can be read.
    pub(super) fn revive(&self, id: u32, now: i64) -> Result<()> {
        let present = self.identity()?;
        if present.certificate.expires_at > now + REVIVAL_MS {
            return Ok(());
        }
        let Facts { hosts, public_key, issuer, validity, .. } = Facts::of(&present.certificate.der)?;
        let roots = certificates(&present.access.certificate_authority)?;
        let issuer = roots.iter().flat_map(|der| record_of(der)).find(|root| root.serial == issuer);
        let Some(authority) = issuer.and_then(|issuer| self.authority(&issuer).ok()) else {
            ensure!(
                validity.end > now,
                "its certificate has expired unused: get another with `cauce broker replace {id}`"
            );
            return Ok(());
        };
        let lifetime_ms = (validity.end - validity.start - BACKDATING_MS).max(REVIVAL_MS);
        let renewed = authority.issue(Holder::Broker(id, hosts), &public_key, now, lifetime_ms)?;
        let certificate = to_pem([&renewed.der]) + &to_pem(&present.certified.cert[1..]);
        self.adopt(&present.key_pem, BrokerAccess { certificate, ..present.access.clone() })
    }
}

impl Identity {
    fn new(key_pem: &str, access: BrokerAccess) -> Result<Self> {
        let (chain, key) = (certificates(&access.certificate)?, PrivateKeyDer::from_pem_slice(key_pem.as_bytes())?);
        let certificate = record_of(&chain[0])?;
        let certified = CertifiedKey::from_der(chain, key, &rustls::crypto::aws_lc_rs::default_provider())?.into();
        let mut roots = RootCertStore::empty();
        certificates(&access.certificate_authority)?.into_iter().try_for_each(|root| roots.add(root))?;
        Ok(Self { certificate, access, key_pem: key_pem.to_owned(), certified, peer_roots: roots.into() })
    }
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>()?;
    ensure!(!certificates.is_empty(), "a certificate is missing");
    Ok(certificates)
}

fn read_authority_keys(dir: &Path) -> Result<BTreeMap<String, String>> {
    let (mut keys, entries) = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeMap::new()),
        entries => (BTreeMap::new(), entries?),
    };
    for entry in entries {
        let entry = entry?;
        if let Some(serial) = entry.file_name().to_str().and_then(|name| name.strip_suffix(".pem")) {
            keys.insert(serial.to_owned(), read_private(&entry.path())?);
        }
    }
    Ok(keys)
}
