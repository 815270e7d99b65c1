//! Users, their permissions and their credentials.

use std::ops::Bound;

use cauce_proto::{
    Error, Result,
    internal::{Actor, CommandResult, Deed, FunctionRecord, NewToken, UserRecord, command::Kind},
    v1::{
        Access, Certificate, ChangePermissionsRequest, ChangePermissionsResponse, CreateTokenRequest,
        CreateTokenResponse, CreateUserRequest, CreateUserResponse, DeleteUserRequest, DeleteUserResponse,
        DescribeUserRequest, DescribeUserResponse, GetAccessRequest, HolderKind, ListUsersRequest, ListUsersResponse,
        ResourceKind, RevokeCredentialsRequest, RevokeCredentialsResponse, User,
    },
};
use prost::Message;

use crate::{
    broker::Broker,
    pki::sha256,
    security::{Rights, tokens},
};

const PAGE_BYTES: usize = 512 << 10;

impl Broker {
    pub async fn create_user(&self, deed: &Deed, request: CreateUserRequest) -> Result<CreateUserResponse> {
        Ok(CreateUserResponse { user: self.change_user(deed, Kind::CreateUser(request)).await? })
    }

    pub async fn delete_user(&self, deed: &Deed, request: DeleteUserRequest) -> Result<DeleteUserResponse> {
        let paused = self.command(deed, Kind::DeleteUser(request)).await?.functions;
        Ok(DeleteUserResponse { paused_functions: self.await_pauses(paused).await? })
    }

    pub async fn list_users(&self, actor: &Actor, request: ListUsersRequest) -> Result<ListUsersResponse> {
        let (catalog, mut bytes) = (self.catalog_confirmed().await?, 0);
        let rights = Rights::of(&catalog, actor, self.platform.clock.now())?;
        let later = catalog.users.range((Bound::Excluded(request.after), Bound::Unbounded));
        let users =
            later.filter(|(name, _)| rights.sees(ResourceKind::User, name)).map(|(_, user)| self.show_user(user));
        let fits = |user: &User| {
            bytes += user.encoded_len();
            bytes <= PAGE_BYTES.max(user.encoded_len())
        };
        Ok(ListUsersResponse { users: users.take_while(fits).collect() })
    }

    pub async fn describe_user(&self, actor: &Actor, request: DescribeUserRequest) -> Result<DescribeUserResponse> {
        let name = if request.name.is_empty() { &actor.user } else { &request.name };
        Ok(DescribeUserResponse { user: Some(self.show_user(self.catalog_confirmed().await?.user(name)?)) })
    }

    pub async fn change_permissions(
        &self,
        deed: &Deed,
        request: ChangePermissionsRequest,
    ) -> Result<ChangePermissionsResponse> {
        let CommandResult { user, functions, .. } = self.command(deed, Kind::ChangePermissions(request)).await?;
        let paused_functions = self.await_pauses(functions).await?;
        Ok(ChangePermissionsResponse { user: user.map(|user| self.show_user(&user)), paused_functions })
    }

    pub async fn get_access(&self, deed: &Deed, mut request: GetAccessRequest) -> Result<Access> {
        default_to_caller(&mut request.user, deed);
        self.command(deed, Kind::GetAccess(request))
            .await?
            .access
            .ok_or(Error::internal("the controller gave no certificate"))
    }

    pub async fn create_token(&self, deed: &Deed, mut request: CreateTokenRequest) -> Result<CreateTokenResponse> {
        default_to_caller(&mut request.user, deed);
        let secret = tokens::generate(&request.user);
        let new = NewToken { request: Some(request), sha256: sha256(secret.as_bytes()) };
        let token = self.change_user(deed, Kind::CreateToken(new)).await?.and_then(|mut user| user.tokens.pop());
        Ok(CreateTokenResponse { token, secret })
    }

    pub async fn revoke_credentials(
        &self,
        deed: &Deed,
        mut request: RevokeCredentialsRequest,
    ) -> Result<RevokeCredentialsResponse> {
        default_to_caller(&mut request.user, deed);
        Ok(RevokeCredentialsResponse { user: self.change_user(deed, Kind::RevokeCredentials(request)).await? })
    }

    pub(super) fn show_user(&self, user: &UserRecord) -> User {
        let (trust, now) = (self.catalog().trust.clone(), self.platform.clock.now());
        let certificate = |(number, certificate)| Certificate {
            superseded: number < user.certificates.len(),
            ..trust.describe(certificate, HolderKind::User, &user.name, now)
        };
        User {
            id: user.id,
            name: user.name.clone(),
            created_at: user.created_at,
            permissions: user.permissions.clone(),
            certificates: (1..).zip(&user.certificates).map(certificate).collect(),
            tokens: user.tokens.iter().filter_map(|record| record.token.clone()).collect(),
        }
    }

    async fn change_user(&self, deed: &Deed, command: Kind) -> Result<Option<User>> {
        Ok(self.command(deed, command).await?.user.map(|user| self.show_user(&user)))
    }

    /// So that nothing runs on a right once its withdrawal has been acknowledged.
    async fn await_pauses(&self, functions: Vec<FunctionRecord>) -> Result<Vec<String>> {
        for function in &functions {
            self.await_adoption(function).await?;
        }
        Ok(functions.into_iter().map(|function| function.name).collect())
    }
}

fn default_to_caller(user: &mut String, deed: &Deed) {
    if let Some(actor) = deed.actor.as_ref().filter(|_| user.is_empty()) {
        user.clone_from(&actor.user);
    }
}
