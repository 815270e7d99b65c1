//! Where a cluster is, and who the client is there.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{Error, Location, Result, tls};

/// Addresses and credentials. As a file it is TOML, with paths relative to its own folder.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Context {
    /// As `host:port`. One that answers is enough to find the rest.
    pub brokers: Vec<String>,
    /// The PEM certificate of the authority that signs the brokers'.
    pub ca: PathBuf,
    /// The client's PEM certificate.
    pub cert: PathBuf,
    /// Its PEM private key.
    pub key: PathBuf,
    /// Where values that are too large for a record go, for [`Payloads`](crate::Payloads).
    pub payloads: Option<Location>,
}

impl Context {
    pub fn new(
        brokers: Vec<String>,
        ca: impl Into<PathBuf>,
        cert: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        Self { brokers, ca: ca.into(), cert: cert.into(), key: key.into(), payloads: None }
    }

    /// Checks that the addresses are well formed and the files usable, without connecting. It blocks, briefly.
    pub fn check(&self) -> Result<()> {
        self.brokers.iter().try_for_each(|address| tls::uri(address).map(drop))?;
        tls::Credentials::load(self).map(drop)
    }

    /// Reads a context file. It blocks, briefly.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let unusable = |cause: &dyn ToString| {
            Error::invalid(format_args!("cannot use the context {}: {}", path.display(), cause.to_string()))
        };
        let bytes = fs::read(path).map_err(|error| unusable(&error))?;
        let mut context: Self =
            toml::from_str(&cauce_record::text::decode(&bytes)).map_err(|error| unusable(&error))?;
        for relative in [&mut context.ca, &mut context.cert, &mut context.key] {
            *relative = path.with_file_name("").join(&relative);
        }
        context.payloads.iter_mut().for_each(|location| location.rebase(&path.with_file_name("")));
        Ok(context)
    }
}
