//! Where a bucket is, as a config or a command line gives it.

use std::{
    env, fmt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// What is absent for S3 comes from the variable of AWS's tools that each field names. Keys come from nowhere else, so no
/// metadata service is ever asked.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Location {
    /// `s3://BUCKET/PREFIX`, or the path of a folder.
    pub url: String,
    /// Such as `https://s3.example.com`. `AWS_ENDPOINT_URL`. Default: Amazon's, for the region.
    pub endpoint: Option<String>,
    /// `AWS_REGION`. Default: `us-east-1`.
    pub region: Option<String>,
    /// `AWS_ACCESS_KEY_ID`, with `AWS_SESSION_TOKEN` if that is set.
    pub access_key_id: Option<String>,
    /// `AWS_SECRET_ACCESS_KEY`.
    pub secret_access_key: Option<String>,
    /// The PEM file of the authority that signs the endpoint's certificate. `AWS_CA_BUNDLE`. Default: those of the system.
    pub ca: Option<PathBuf>,
}

impl Location {
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }

    /// Takes its relative paths from this folder.
    pub fn rebase(&mut self, dir: &Path) {
        if self.is_folder() {
            self.url = dir.join(&self.url).to_string_lossy().into_owned();
        }
        self.ca = self.ca.take().map(|ca| dir.join(ca));
    }

    pub fn is_folder(&self) -> bool {
        !self.url.contains("://")
    }

    /// The bucket's name and the prefix.
    pub(crate) fn s3(&self) -> Result<(&str, &str)> {
        let parts = self.url.strip_prefix("s3://").map(|rest| rest.split_once('/').unwrap_or((rest, "")));
        let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        parts.filter(|(name, _)| !name.is_empty() && is_name(name)).ok_or_else(|| {
            Error::Unusable(format!("{:?} is no place for objects: give s3://BUCKET/PREFIX, or a folder", self.url))
        })
    }
}

pub(crate) fn or_variable(given: &Option<String>, variable: &str) -> Option<String> {
    given.clone().or_else(|| env::var(variable).ok()).filter(|text| !text.is_empty())
}

/// It leaves out the keys.
impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Location").field("url", &self.url).field("endpoint", &self.endpoint).finish_non_exhaustive()
    }
}
