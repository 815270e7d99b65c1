//! What every request passes before its handler: where it comes from, the token, and the limits on rates.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use cauce_proto::{Error, Reason, internal::Actor};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::problem::Problem;
use crate::{
    broker::Broker,
    security::{limits::Limiter, tokens},
};

/// Nothing but the console's own files may run or be loaded, and no text can become markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
const REQUEST_INTERVAL: Duration = Duration::from_millis(10);
const REQUESTS_BURST: u32 = 500;
const FAILURE_INTERVAL: Duration = Duration::from_secs(1);
const FAILURES_BURST: u32 = 20;

pub struct Gate {
    pub broker: Arc<Broker>,
    pub leaving: CancellationToken,
    /// Modules arrive one at a time, since each may be large.
    pub uploading: Semaphore,
    /// By user.
    requests: Limiter<String>,
    /// Tokens that the cluster has never had. One that has expired or been revoked is no guess.
    failures: Limiter<IpAddr>,
}

impl Gate {
    pub fn new(broker: Arc<Broker>, leaving: CancellationToken) -> Self {
        let (requests, failures) =
            (Limiter::new(REQUEST_INTERVAL, REQUESTS_BURST), Limiter::new(FAILURE_INTERVAL, FAILURES_BURST));
        Self { broker, leaving, uploading: Semaphore::new(1), requests, failures }
    }

    async fn admit(&self, address: SocketAddr, token: Option<&str>, action: String) -> Result<Actor, Problem> {
        let (broker, slow_down) = (&self.broker, |what| move |wait| Problem::too_many(what, wait));
        let Some(token) = token else {
            broker.refusals.count_anonymous();
            let remedy = "send `Authorization: Bearer TOKEN`, with one from `cauce token create`";
            return Err(Error::new(Reason::Unauthenticated, format_args!("the request has no token: {remedy}")).into());
        };
        // Before the token is looked at, or the answer would still tell a right guess from a wrong one.
        self.failures
            .peek(&address.ip())
            .inspect_err(|_| broker.refusals.count_anonymous())
            .map_err(slow_down("wrong tokens from this address"))?;
        let actor = tokens::actor(token, address.to_string());
        let checked = broker.authenticate(&actor, || action).await;
        if checked.is_ok() {
            self.requests.admit(&actor.user).map_err(slow_down("requests from this user"))?;
        } else if !broker.knows(&actor) {
            let _refused_next_time = self.failures.admit(&address.ip());
        }
        Ok(checked.map(|()| actor)?)
    }
}

pub async fn guard(
    State(gate): State<Arc<Gate>>,
    Extension(address): Extension<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Response {
    if !is_open(request.uri().path()) {
        if is_from_another_site(request.headers()) {
            let refusal = Problem::new(StatusCode::FORBIDDEN, "no page of another site may make requests here");
            return with_precautions(refusal.into_response());
        }
        let given = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = given.and_then(|(scheme, credential)| token_in(scheme, credential.trim()));
        match gate
            .admit(
                address,
                token.as_deref(),
                format!("{:.16} {:.300}", request.method().as_str(), request.uri().path()),
            )
            .await
        {
            Ok(actor) => request.extensions_mut().insert(actor),
            Err(problem) => return with_precautions(problem.into_response()),
        };
    }
    with_precautions(next.run(request).await)
}

/// The probes, and the files that make up the page for signing in. Nothing of the cluster is in those.
pub fn is_open(path: &str) -> bool {
    ["/health", "/ready", "/", "/console"].contains(&path) || path.starts_with("/console/")
}

/// No cookie is ever set, but a browser may remember a Basic credential, and add it to a request that another site has forged.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    let get = |name| headers.get(name).map(HeaderValue::as_bytes);
    match get("sec-fetch-site") {
        Some(site) => !matches!(site, b"same-origin" | b"none"),
        None => get("origin").is_some_and(|origin| origin.strip_prefix(b"https://") != get("host")),
    }
}

/// Some clients of a schema registry can send only a name and a password. The password is then the token.
fn token_in(scheme: &str, credential: &str) -> Option<String> {
    match &*scheme.to_ascii_lowercase() {
        "bearer" => Some(credential.to_owned()),
        "basic" => Some(String::from_utf8(STANDARD.decode(credential).ok()?).ok()?.split_once(':')?.1.to_owned()),
        _ => None,
    }
}

fn with_precautions(mut response: Response) -> Response {
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::REFERRER_POLICY, "same-origin"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
