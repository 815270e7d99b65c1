//! Issuing and revoking users' certificates and tokens.

use cauce_proto::{
    Error, Reason, Result,
    internal::{CertificateRecord, CommandResult, NewToken, TokenRecord, UserRecord},
    v1::{
        Access, AuthorityKind, CreateTokenRequest, GetAccessRequest, HolderKind, Permission, RevokeCredentialsRequest,
        Token, revoke_credentials_request::Which,
    },
};
use cauce_record::text::quote;

use super::{Edit, bounded, users};
use crate::{
    broker::Broker,
    pki::{self, Authority, DAY_MS, Facts, Holder},
    security::details::listed,
};

/// Of each user. The oldest certificate makes way for a new one.
const CERTIFICATES_MAX: usize = 8;
const TOKENS_MAX: usize = 100;
const SCOPE_MAX: usize = 64;
const LABEL_BYTES_MAX: usize = 128;

pub(super) async fn get_access(
    broker: &Broker,
    edit: &mut Edit<'_>,
    request: GetAccessRequest,
) -> Result<CommandResult> {
    let user = subject(edit, &request.user)?;
    provide(broker, edit, user, &request.signing_request).await
}

/// Makes the user if need be, and gives it every right.
pub(super) async fn recover(broker: &Broker, edit: &mut Edit<'_>, request: GetAccessRequest) -> Result<CommandResult> {
    let known = edit.catalog.users.get(&request.user).map(|user| UserRecord::clone(user));
    let user = known.map_or_else(|| users::found(edit, request.user), Ok)?;
    edit.remark(format_args!("user {}, granted all", user.name));
    provide(broker, edit, UserRecord { permissions: Permission::all(), ..user }, &request.signing_request).await
}

pub(super) fn create_token(edit: &mut Edit, NewToken { request, sha256 }: NewToken) -> Result<CommandResult> {
    let CreateTokenRequest { user, label, scope, lifetime_ms } = request.unwrap_or_default();
    let (mut user, now) = (subject(edit, &user)?, edit.now);
    let lifetime_ms = bounded("a token's lifetime in ms", lifetime_ms, 30 * DAY_MS, 1000, 366 * DAY_MS)?;
    scope.iter().try_for_each(Permission::validate)?;
    if scope.is_empty() {
        return Err(Error::invalid("a token needs a scope: name the permissions that it may use, or `all`"));
    } else if label.len() > LABEL_BYTES_MAX || label.contains(char::is_control) {
        return Err(Error::invalid(format_args!(
            "a token's label is up to {LABEL_BYTES_MAX} bytes of text: change it"
        )));
    }
    // A revoked one is kept while there is room, so that the audit trail can say whose it is when it is tried.
    let is_crowded = user.tokens.len() >= TOKENS_MAX;
    let is_kept = |token: &Token| token.expires_at > now && !(is_crowded && token.revoked_at.is_some());
    user.tokens.retain(|record| record.token.as_ref().is_some_and(is_kept));
    if user.tokens.len() >= TOKENS_MAX {
        return Err(Error::invalid(format_args!("a user has at most {TOKENS_MAX} tokens: revoke some")));
    }
    let (id, scope) = (edit.new_id(), users::normalise("a token", scope, SCOPE_MAX)?);
    edit.remark(format_args!(", token {id}, lifetime_ms {lifetime_ms}{}", listed("scope", &scope)));
    let token = Token { id, label, scope, created_at: now, expires_at: now + lifetime_ms, revoked_at: None };
    user.tokens.push(TokenRecord { token: Some(token), sha256 });
    Ok(users::store(edit, user))
}

pub(super) fn revoke(edit: &mut Edit, request: RevokeCredentialsRequest) -> Result<CommandResult> {
    let mut user = subject(edit, &request.user)?;
    let missing =
        |what| Error::new(Reason::NotFound, format_args!("{} has no {what}: see `cauce user describe`", user.name));
    let (key, token, all) = match request.which {
        Some(Which::All(true)) => (None, None, true),
        Some(Which::Certificate(serial)) => {
            let serial = serial.to_ascii_lowercase().replace(':', "");
            let named = user.certificates.iter().find(|certificate| certificate.serial == serial);
            (key_of(named.ok_or_else(|| missing(format!("certificate {}", quote(&serial))))?), None, false)
        }
        Some(Which::Token(id)) => {
            let named = user.tokens.iter().flat_map(|record| &record.token).find(|token| token.id == id);
            (None, Some(named.ok_or_else(|| missing(format!("token {id}")))?.id), false)
        }
        _ => return Err(Error::invalid("say what to revoke: a certificate, a token, or all")),
    };
    for certificate in user.certificates.iter_mut().filter(|it| all || (key.is_some() && key_of(it) == key)) {
        certificate.revoked_at.get_or_insert(edit.now);
        certificate.sealed_key.clear();
        edit.remark(format_args!(", certificate {}", certificate.serial));
    }
    for revoked in user.tokens.iter_mut().flat_map(|record| &mut record.token).filter(|it| all || Some(it.id) == token)
    {
        revoked.revoked_at.get_or_insert(edit.now);
        edit.remark(format_args!(", token {}", revoked.id));
    }
    Ok(users::store(edit, user))
}

fn subject(edit: &mut Edit, name: &str) -> Result<UserRecord> {
    let user = UserRecord::clone(edit.catalog.user(name)?);
    edit.remark(format_args!("user {name}"));
    Ok(user)
}

async fn provide(broker: &Broker, edit: &mut Edit<'_>, mut user: UserRecord, request: &str) -> Result<CommandResult> {
    let (catalog, now) = (edit.catalog.clone(), edit.now);
    let requested = (!request.is_empty()).then(|| pki::requested_key(request)).transpose()?;
    let authority = broker.signer(&catalog, AuthorityKind::Client).await?;
    let is_fit = |latest: &CertificateRecord| {
        latest.revoked_at.is_none()
            && catalog.trust.renewal(latest, now) > now
            && (requested.is_none() || requested == key_of(latest))
    };
    let is_new = !user.certificates.last().is_some_and(is_fit);
    if is_new {
        renew(edit, &mut user, &authority, requested)?;
    }
    let latest = user.certificates.last().expect("it had one, or has been issued one");
    let access = Access {
        certificate: pki::to_pem([&latest.der]),
        private_key: authority.unseal(latest)?,
        certificate_authority: catalog.trust.bundle(AuthorityKind::Server),
        details: Some(catalog.trust.describe(latest, HolderKind::User, &user.name, now)),
    };
    let (age, key) =
        (if is_new { "new " } else { "" }, if access.private_key.is_some() { " with its key" } else { "" });
    edit.remark(format_args!(", {age}certificate {}{key}", latest.serial));
    Ok(CommandResult { access: Some(access), ..users::store(edit, user) })
}

fn renew(edit: &Edit, user: &mut UserRecord, authority: &Authority, requested: Option<Vec<u8>>) -> Result<()> {
    let (trust, holder) = (&edit.catalog.trust, Holder::User(&user.name));
    user.keeps_own_key |= requested.is_some();
    let key = requested.or_else(|| user.certificates.last().filter(|_| user.keeps_own_key).and_then(key_of));
    let issued = match &key {
        None => authority.issue_with_key(holder, edit.now, trust.policy().lifetime_ms)?,
        Some(_) if user.certificates.iter().any(|old| old.revoked_at.is_some() && key_of(old) == key) => {
            return Err(Error::invalid(format_args!(
                "that key of {} has been revoked: send a signing request for a new one",
                user.name
            )));
        }
        Some(key) => authority.issue(holder, key, edit.now, trust.policy().lifetime_ms)?,
    };
    user.certificates.retain(|old| trust.expiry(old) > edit.now);
    user.certificates.drain(..user.certificates.len().saturating_sub(CERTIFICATES_MAX - 1));
    user.certificates.iter_mut().for_each(|old| old.sealed_key.clear());
    user.certificates.push(issued);
    Ok(())
}

fn key_of(certificate: &CertificateRecord) -> Option<Vec<u8>> {
    Facts::of(&certificate.der).ok().map(|facts| facts.public_key)
}
