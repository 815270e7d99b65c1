//! The text of a Bearer token: a prefix for secret scanners, then 32 random bytes and the user's name.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use cauce_proto::internal::{Actor, actor::Credential};

use crate::pki::{secret_bytes, sha256};

const PREFIX: &str = "cauce_";
const RANDOM_BYTES: usize = 32;

pub fn generate(user: &str) -> String {
    format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode([&secret_bytes::<RANDOM_BYTES>(), user.as_bytes()].concat()))
}

/// Who the text claims to be.
pub fn actor(text: &str, address: String) -> Actor {
    let bytes = text.strip_prefix(PREFIX).and_then(|rest| URL_SAFE_NO_PAD.decode(rest).ok()).unwrap_or_default();
    let user = String::from_utf8_lossy(bytes.get(RANDOM_BYTES..).unwrap_or_default()).into_owned();
    Actor { user, credential: Some(Credential::Token(sha256(text.as_bytes()))), address }
}
