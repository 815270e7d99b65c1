//! Users, their permissions and credentials, the certificate authorities, and the audit trail.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;

use crate::{
    Client, Error, Result,
    client::call,
    v1::{
        audit_client::AuditClient, certificates_client::CertificatesClient, revoke_credentials_request::Which,
        users_client::UsersClient, *,
    },
};

/// Where a user's name is taken, an empty one is the caller's, except in making, deleting and granting.
impl Client {
    pub async fn create_user(&self, name: &str) -> Result<User> {
        Ok(call!(self, IfUnchanged, UsersClient.create_user(CreateUserRequest { name: name.into() }))?
            .user
            .unwrap_or_default())
    }

    pub async fn list_users(&self) -> Result<Vec<User>> {
        let mut users = Vec::<User>::new();
        loop {
            let after = users.last().map(|user| user.name.clone()).unwrap_or_default();
            let page = call!(self, Always, UsersClient.list_users(ListUsersRequest { after }))?.users;
            if page.is_empty() {
                return Ok(users);
            }
            users.extend(page);
        }
    }

    pub async fn describe_user(&self, name: &str) -> Result<User> {
        Ok(call!(self, Always, UsersClient.describe_user(DescribeUserRequest { name: name.into() }))?
            .user
            .unwrap_or_default())
    }

    pub async fn delete_user(&self, name: &str) -> Result<DeleteUserResponse> {
        call!(self, IfUnchanged, UsersClient.delete_user(DeleteUserRequest { name: name.into() }))
    }

    pub async fn change_permissions(
        &self,
        user: &str,
        grant: Vec<Permission>,
        withdraw: Vec<Permission>,
    ) -> Result<ChangePermissionsResponse> {
        call!(
            self,
            Always,
            UsersClient.change_permissions(ChangePermissionsRequest { user: user.into(), grant, withdraw })
        )
    }

    /// The user's certificate, renewed if that is due. With a signing request as PEM, it is for that key.
    pub async fn get_access(&self, user: &str, signing_request: Option<&str>) -> Result<Access> {
        let request =
            GetAccessRequest { user: user.into(), signing_request: signing_request.unwrap_or_default().into() };
        call!(self, Always, UsersClient.get_access(request))
    }

    pub async fn create_token(
        &self,
        user: &str,
        label: &str,
        scope: Vec<Permission>,
        lifetime: Option<Duration>,
    ) -> Result<CreateTokenResponse> {
        let request = CreateTokenRequest {
            user: user.into(),
            label: label.into(),
            scope,
            lifetime_ms: lifetime.map(milliseconds),
        };
        call!(self, IfUnchanged, UsersClient.create_token(request))
    }

    pub async fn revoke_credentials(&self, user: &str, which: Which) -> Result<User> {
        let request = RevokeCredentialsRequest { user: user.into(), which: Some(which) };
        Ok(call!(self, Always, UsersClient.revoke_credentials(request))?.user.unwrap_or_default())
    }

    pub async fn list_certificates(&self, expiring: Option<Duration>) -> Result<ListCertificatesResponse> {
        call!(
            self,
            Always,
            CertificatesClient.list_certificates(ListCertificatesRequest { expiring_ms: expiring.map(milliseconds) })
        )
    }

    /// What is not given stays as it is.
    pub async fn set_certificate_policy(
        &self,
        lifetime: Option<Duration>,
        renewal: Option<Duration>,
    ) -> Result<CertificatePolicy> {
        let request = SetCertificatePolicyRequest {
            lifetime_ms: lifetime.map(milliseconds),
            renew_before_ms: renewal.map(milliseconds),
        };
        Ok(call!(self, Always, CertificatesClient.set_certificate_policy(request))?.policy.unwrap_or_default())
    }

    pub async fn rotate_authority(
        &self,
        kind: AuthorityKind,
        overlap: Option<Duration>,
    ) -> Result<RotateAuthorityResponse> {
        let request = RotateAuthorityRequest { kind: kind.into(), overlap_ms: overlap.map(milliseconds) };
        call!(self, IfUnchanged, CertificatesClient.rotate_authority(request))
    }

    /// One page, from this sequence on.
    pub async fn list_audit_entries(&self, from: u64) -> Result<ListAuditEntriesResponse> {
        call!(self, Always, AuditClient.list_audit_entries(ListAuditEntriesRequest { from }))
    }
}

/// Follows an audit trail from its first entry, and works out each hash itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AuditChain {
    /// Of the last entry that it has taken.
    pub sequence: u64,
    pub hash: Bytes,
}

impl AuditChain {
    /// Fails unless the entry is the next, and is as it was written.
    pub fn extend(&mut self, entry: &AuditEntry) -> Result<()> {
        let sequence = self.sequence + 1;
        if entry.sequence != sequence {
            return Err(Error::invalid(format_args!(
                "the audit trail has entry {} where {sequence} should be",
                entry.sequence
            )));
        } else if digest(&SHA256, &entry.preimage(&self.hash)).as_ref() != entry.hash {
            return Err(Error::invalid(format_args!("entry {sequence} of the audit trail does not match its hash")));
        }
        *self = Self { sequence, hash: entry.hash.clone() };
        Ok(())
    }
}

fn milliseconds(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
