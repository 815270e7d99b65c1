//! Users, their certificates and tokens, and their permissions.

use std::sync::Arc;

use axum::{Json, http::StatusCode};
use cauce_proto::{
    Error, Reason,
    internal::UserRecord,
    v1::{
        self, ChangePermissionsRequest, CreateTokenRequest, CreateUserRequest, DeleteUserRequest, DescribeUserRequest,
        GetAccessRequest, ListUsersRequest, RevokeCredentialsRequest, revoke_credentials_request::Which,
    },
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{
    Routes,
    call::{Answer, Body, Call, Created, Done, Query},
    cluster::Certificate,
    problem::Problem,
    shapes::{Change, Collection, Page, Resource, State, Time},
};
use crate::{catalog::Catalog, security::Need};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_users, create_user))
        .routes(routes!(get_user, delete_user))
        .routes(routes!(get_access, sign_request, revoke_access))
        .routes(routes!(list_permissions, grant_permission))
        .routes(routes!(withdraw_permission))
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(revoke_token))
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct User {
    #[schema(example = "billing")]
    name: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct UserStatus {
    state: State,
    created_date: Time,
    permissions: Vec<String>,
    certificates: Vec<Certificate>,
}

/// All PEM.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Access {
    state: State,
    certificate: String,
    /// With which to verify brokers. There are two during a rotation.
    certificate_authority: String,
    /// Present if the cluster made the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    private_key: Option<String>,
    details: Certificate,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Signing {
    /// PKCS #10 as PEM, of which only the key is used.
    signing_request: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Serial {
    /// Only this certificate, and any with the same key.
    serial: Option<String>,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Grant {
    /// The user's name.
    #[schema(example = "billing")]
    user: String,
    /// `read`, `write` or `manage`; `topic`, `group`, `function` or `user`; and a name, or a prefix and `*`. Or a right and `cluster`.
    #[schema(example = "read:topic:payments.*")]
    permission: String,
}

#[derive(Serialize, ToSchema)]
struct Granted {
    /// The user, a colon and the permission.
    id: String,
    href: String,
    properties: Grant,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Whose {
    /// Only those of the user with this name.
    user: Option<String>,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Token {
    /// Whom it acts as. Default: the caller.
    #[serde(default)]
    user: String,
    #[serde(default)]
    label: String,
    /// Permissions, or `all`.
    #[schema(example = json!(["read:topic:*"]))]
    scope: Vec<String>,
    /// Default: 30 days. At most 366.
    lifetime: Option<i64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct TokenStatus {
    created_date: Time,
    expires_at: Time,
    revoked_at: Option<Time>,
    /// What goes after `Bearer`. Present only in the answer that makes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
}

/// Lists the users on which the caller has any right, by name.
#[utoipa::path(get, path = "/clusters/{clusterId}/users", tag = "Users", params(Page),
    responses((status = 200, description = "A page of them", body = Collection<Resource<User, UserStatus>>)))]
async fn list_users(call: Call, Query(page): Query<Page>) -> Answer<Collection<Resource<User, UserStatus>>> {
    gather(&call, &page, None, |user| vec![show(&call, user)]).await
}

/// Creates a user, who has no right yet.
#[utoipa::path(post, path = "/clusters/{clusterId}/users", tag = "Users", request_body = Change<User>,
    responses((status = 201, description = "The user", body = Resource<User, UserStatus>)))]
async fn create_user(call: Call, Body(body): Body<Change<User>>) -> Created<Resource<User, UserStatus>> {
    let user = call.perform(CreateUserRequest { name: body.properties.name }).await?.user;
    Ok((StatusCode::CREATED, Json(show(&call, user.unwrap_or_default()))))
}

/// Shows a user.
#[utoipa::path(get, path = "/clusters/{clusterId}/users/{id}", tag = "Users",
    responses((status = 200, description = "The user", body = Resource<User, UserStatus>)))]
async fn get_user(call: Call) -> Answer<Resource<User, UserStatus>> {
    Ok(Json(show(&call, describe(&call, name(&call).await?).await?)))
}

/// Deletes a user with its credentials, and pauses its functions.
#[utoipa::path(delete, path = "/clusters/{clusterId}/users/{id}", tag = "Users", responses((status = 202, description = "It is gone, and its connections are closing")))]
async fn delete_user(call: Call) -> Done {
    call.perform(DeleteUserRequest { name: name(&call).await? }).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Gives a user's certificate: a new one if it has none, or if its renewal is due.
#[utoipa::path(get, path = "/clusters/{clusterId}/users/{id}/access", tag = "Users",
    responses((status = 200, description = "All that a client needs", body = Resource<User, Access>)))]
async fn get_access(call: Call) -> Answer<Resource<User, Access>> {
    access(&call, String::new()).await
}

/// Gives a user a certificate for a key of its own. Renewals are then for that key too.
#[utoipa::path(post, path = "/clusters/{clusterId}/users/{id}/access", tag = "Users", request_body = Change<Signing>,
    responses((status = 200, description = "The certificate", body = Resource<User, Access>)))]
async fn sign_request(call: Call, Body(body): Body<Change<Signing>>) -> Answer<Resource<User, Access>> {
    match body.properties.signing_request {
        request if request.is_empty() => Err(Error::invalid("the signing request is empty").into()),
        request => access(&call, request).await,
    }
}

/// Revokes all a user's certificates and tokens, or one certificate.
#[utoipa::path(delete, path = "/clusters/{clusterId}/users/{id}/access", tag = "Users", params(Serial),
    responses((status = 204, description = "They no longer work")))]
async fn revoke_access(call: Call, Query(Serial { serial }): Query<Serial>) -> Done {
    let which = Some(serial.map_or(Which::All(true), Which::Certificate));
    call.perform(RevokeCredentialsRequest { user: name(&call).await?, which }).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Lists the permissions of the users that the caller may see.
#[utoipa::path(get, path = "/clusters/{clusterId}/permissions", tag = "Permissions", params(Page, Whose),
    responses((status = 200, description = "A page of them", body = Collection<Granted>)))]
async fn list_permissions(
    call: Call,
    Query(page): Query<Page>,
    Query(whose): Query<Whose>,
) -> Answer<Collection<Granted>> {
    gather(&call, &page, whose.user, |user| {
        user.permissions.iter().map(|given| granted(&call, &user.name, given)).collect()
    })
    .await
}

/// Grants a permission.
#[utoipa::path(post, path = "/clusters/{clusterId}/permissions", tag = "Permissions", request_body = Change<Grant>,
    responses((status = 201, description = "The user has it", body = Granted)))]
async fn grant_permission(call: Call, Body(body): Body<Change<Grant>>) -> Created<Granted> {
    let (user, permission) = (body.properties.user, body.properties.permission.parse()?);
    let shown = granted(&call, &user, &permission);
    call.perform(ChangePermissionsRequest { user, grant: vec![permission], withdraw: Vec::new() }).await?;
    Ok((StatusCode::CREATED, Json(shown)))
}

/// Withdraws a permission, and pauses the user's functions that need it.
#[utoipa::path(delete, path = "/clusters/{clusterId}/permissions/{id}", tag = "Permissions",
    responses((status = 204, description = "The user does not have it")))]
async fn withdraw_permission(call: Call) -> Done {
    let (user, permission) = call.id.split_once(':').unwrap_or_default();
    call.perform(ChangePermissionsRequest {
        user: user.to_owned(),
        grant: Vec::new(),
        withdraw: vec![permission.parse()?],
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Lists the tokens of the users that the caller may see, without their secrets.
#[utoipa::path(get, path = "/clusters/{clusterId}/tokens", tag = "Tokens", params(Page, Whose),
    responses((status = 200, description = "A page of them", body = Collection<Resource<Token, TokenStatus>>)))]
async fn list_tokens(
    call: Call,
    Query(page): Query<Page>,
    Query(whose): Query<Whose>,
) -> Answer<Collection<Resource<Token, TokenStatus>>> {
    gather(&call, &page, whose.user, |user| {
        user.tokens.into_iter().map(|token| show_token(&call, &user.name, token, None)).collect()
    })
    .await
}

/// Makes a token, and shows its secret this once.
#[utoipa::path(post, path = "/clusters/{clusterId}/tokens", tag = "Tokens", request_body = Change<Token>,
    responses((status = 201, description = "The token", body = Resource<Token, TokenStatus>)))]
async fn create_token(call: Call, Body(body): Body<Change<Token>>) -> Created<Resource<Token, TokenStatus>> {
    let Token { user, label, scope, lifetime: lifetime_ms } = body.properties;
    let user = if user.is_empty() { call.actor.user.clone() } else { user };
    let scope = scope.iter().map(|text| v1::Permission::parse_many(text)).collect::<Result<Vec<_>, _>>()?.concat();
    let made = call.perform(CreateTokenRequest { user: user.clone(), label, scope, lifetime_ms }).await?;
    Ok((StatusCode::CREATED, Json(show_token(&call, &user, made.token.unwrap_or_default(), Some(made.secret)))))
}

/// Revokes a token.
#[utoipa::path(delete, path = "/clusters/{clusterId}/tokens/{id}", tag = "Tokens", responses((status = 204, description = "It no longer works")))]
async fn revoke_token(call: Call) -> Done {
    let missing = || Error::new(Reason::NotFound, "no user that you may see has such a token");
    let holder = |catalog: &Catalog, id| {
        let has_it = |user: &&Arc<UserRecord>| user.tokens.iter().flat_map(|it| &it.token).any(|token| token.id == id);
        Some(catalog.users.values().find(has_it)?.name.clone())
    };
    let id = call.number().ok_or_else(missing)?;
    let user = call.look_up(id, holder, Need::User).await?.ok_or_else(missing)?;
    call.perform(RevokeCredentialsRequest { user, which: Some(Which::Token(id)) }).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn name(call: &Call) -> Result<String, Problem> {
    call.name(|catalog, id| Some(catalog.users.values().find(|user| user.id == id)?.name.clone()), Need::User).await
}

async fn describe(call: &Call, name: String) -> cauce_proto::Result<v1::User> {
    Ok(call.perform(DescribeUserRequest { name }).await?.user.unwrap_or_default())
}

async fn access(call: &Call, signing_request: String) -> Answer<Resource<User, Access>> {
    let name = name(call).await?;
    let v1::Access { certificate, private_key, certificate_authority, details } =
        call.perform(GetAccessRequest { user: name.clone(), signing_request }).await?;
    let id = call.gate.broker.catalog().users.get(&name).map_or(0, |user| user.id);
    let access = Access {
        state: State::Available,
        certificate,
        certificate_authority,
        private_key,
        details: details.unwrap_or_default().into(),
    };
    Ok(Json(Resource::at(call, &format!("users/{}/access", call.uuid(id)), "access", id, User { name }, access)))
}

/// A page of what `items` makes of each user, or of the one that is named. It holds no more than that page.
async fn gather<T>(
    call: &Call,
    page: &Page,
    only: Option<String>,
    items: impl Fn(v1::User) -> Vec<T>,
) -> Answer<Collection<T>> {
    if let Some(name) = only {
        return Ok(Json(page.of(call, items(describe(call, name).await?))?));
    }
    let (range, mut kept, mut seen, mut after) = (page.range()?, Vec::new(), 0, String::new());
    while seen <= range.end {
        let users = call.perform(ListUsersRequest { after }).await?.users;
        let Some(last) = users.last() else { break };
        after = last.name.clone();
        for item in users.into_iter().flat_map(&items) {
            kept.extend(range.contains(&seen).then_some(item));
            seen += 1;
        }
    }
    Ok(Json(page.holding(call, kept, seen > range.end)?))
}

fn show(call: &Call, user: v1::User) -> Resource<User, UserStatus> {
    let status = UserStatus {
        state: State::Available,
        created_date: user.created_at.into(),
        permissions: user.permissions.iter().map(ToString::to_string).collect(),
        certificates: user.certificates.into_iter().map(Certificate::from).collect(),
    };
    Resource::new(call, "user", user.id, User { name: user.name }, status)
}

fn granted(call: &Call, user: &str, permission: &v1::Permission) -> Granted {
    let id = format!("{user}:{permission}");
    Granted {
        href: call.href(&format!("permissions/{id}")),
        id,
        properties: Grant { user: user.to_owned(), permission: permission.to_string() },
    }
}

fn show_token(call: &Call, user: &str, token: v1::Token, secret: Option<String>) -> Resource<Token, TokenStatus> {
    let v1::Token { id, label, scope, created_at, expires_at, revoked_at } = token;
    let scope = scope.iter().map(ToString::to_string).collect();
    let properties = Token { user: user.to_owned(), label, scope, lifetime: Some(expires_at - created_at) };
    let status = TokenStatus {
        created_date: created_at.into(),
        expires_at: expires_at.into(),
        revoked_at: revoked_at.map(Time::from),
        secret,
    };
    Resource::new(call, "token", id, properties, status)
}
