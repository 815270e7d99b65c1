//! OpenPGP public keys, and encrypting to them in the form that every version of GnuPG reads.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use pgp::{
    composed::{Deserializable, MessageBuilder, SignedPublicKey, SignedPublicSubKey},
    crypto::sym::SymmetricKeyAlgorithm,
    packet::{Signature, SignatureType},
    types::{KeyDetails, Timestamp},
};
use rand::rngs::OsRng;

const FILE_BYTES_MAX: u64 = 16 << 20;

pub struct Recipient {
    certificate: SignedPublicKey,
    /// Absent if the primary key is the one to encrypt to.
    subkey: Option<SignedPublicSubKey>,
}

impl Recipient {
    /// Armoured or not, as `gpg --export` writes it.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let parsed = SignedPublicKey::from_reader_single(File::open(path)?.take(FILE_BYTES_MAX));
            Self::choose(parsed.context("it is no OpenPGP public key: write one with `gpg --export`")?.0)
        };
        read().with_context(|| format!("cannot encrypt to {}", path.display()))
    }

    pub fn fingerprint(&self) -> String {
        hex::encode_upper(self.certificate.primary_key.fingerprint().as_bytes())
    }

    /// The newest subkey that may encrypt now.
    fn choose(certificate: SignedPublicKey) -> Result<Self> {
        let (primary, details) = (&certificate.primary_key, &certificate.details);
        ensure!(details.revocation_signatures.is_empty(), "the key has been revoked");
        let is_own = |it: &&Signature| {
            it.issuer_fingerprint().contains(&&primary.fingerprint())
                || it.issuer_key_id().contains(&&primary.legacy_key_id())
        };
        let own =
            details.users.iter().flat_map(|user| &user.signatures).chain(&details.direct_signatures).filter(is_own);
        let terms = own.max_by_key(|signature| signature.created().map(Timestamp::as_secs));
        ensure!(terms.is_none_or(|terms| is_current(primary, terms)), "the key has expired");

        let is_usable = |SignedPublicSubKey { key, signatures }: &&SignedPublicSubKey| {
            let is_revoked =
                signatures.iter().any(|signature| signature.typ() == Some(SignatureType::SubkeyRevocation));
            let terms = signatures.iter().max_by_key(|signature| signature.created().map(Timestamp::as_secs));
            !is_revoked && terms.is_some_and(|terms| may_encrypt(key, terms))
        };
        let bound = certificate.public_subkeys.iter().filter(|subkey| subkey.verify_bindings(primary).is_ok());
        let subkey = bound.filter(is_usable).max_by_key(|subkey| subkey.key.created_at().as_secs()).cloned();
        ensure!(
            subkey.is_some() || terms.is_some_and(|terms| may_encrypt(primary, terms)),
            "the key has no part that may encrypt now: add one with `gpg --quick-add-key`"
        );
        Ok(Self { certificate, subkey })
    }
}

pub fn encrypt(plain: Vec<u8>, recipients: &[Recipient]) -> Result<Vec<u8>> {
    let mut message = MessageBuilder::from_bytes("", plain).seipd_v1(OsRng, SymmetricKeyAlgorithm::AES256);
    for Recipient { certificate, subkey } in recipients {
        match subkey {
            Some(subkey) => message.encrypt_to_key(OsRng, &subkey.key)?,
            None => message.encrypt_to_key(OsRng, &certificate.primary_key)?,
        };
    }
    Ok(message.to_vec(OsRng)?)
}

fn may_encrypt(key: &impl KeyDetails, terms: &Signature) -> bool {
    let flags = terms.key_flags();
    key.algorithm().can_encrypt() && (flags.encrypt_storage() || flags.encrypt_comms()) && is_current(key, terms)
}

fn is_current(key: &impl KeyDetails, terms: &Signature) -> bool {
    let lifetime = terms.key_expiration_time().and_then(|time| time.as_secs());
    lifetime.is_none_or(|seconds| key.created_at().as_secs().saturating_add(seconds) > Timestamp::now().as_secs())
}
