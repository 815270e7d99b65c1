//! Reads a bucket's Object Lock, for which `object_store` has no call.

use http::StatusCode;
use object_store::{
    aws::{AwsAuthorizer, AwsCredential},
    client::{HttpClient, HttpRequestBody},
};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// What a bucket does, by default, to each object that is put there. Each is stronger than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Lock {
    None,
    /// Only someone with a special permission can delete it before its time.
    Governance,
    /// Nobody can.
    Compliance,
}

pub(crate) struct Enquirer {
    pub http: HttpClient,
    /// The bucket's.
    pub url: String,
    pub region: String,
    pub credential: AwsCredential,
}

impl Enquirer {
    pub async fn lock(&self) -> Result<Lock> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::Failed(format!("cannot ask {} for its Object Lock: {cause}", self.url))
        };
        let request = http::Request::get(format!("{}?object-lock=", self.url)).body(HttpRequestBody::empty());
        let mut request = request.map_err(|error| failed(&error))?;
        let authorizer = AwsAuthorizer::new(&self.credential, "s3", &self.region);
        authorizer.try_authorize(&mut request, None).map_err(|error| failed(&error))?;
        let (head, body) = self.http.execute(request).await.map_err(|error| failed(&error))?.into_parts();
        let body = body.bytes().await.map_err(|error| failed(&error))?;
        let body = String::from_utf8_lossy(&body);
        match head.status {
            StatusCode::OK if body.contains("<Mode>COMPLIANCE</Mode>") => Ok(Lock::Compliance),
            StatusCode::OK if body.contains("<Mode>GOVERNANCE</Mode>") => Ok(Lock::Governance),
            StatusCode::OK => Ok(Lock::None),
            _ if body.contains("ObjectLockConfigurationNotFoundError") => Ok(Lock::None),
            status => Err(failed(&format_args!("{status}, {body:.300}"))),
        }
    }
}
