//! What a handler takes from its request. Whatever is wrong with that becomes a [`Problem`].

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{self, FromRequest, FromRequestParts, Path, Request},
    http::{StatusCode, Uri, request::Parts},
};
use cauce_proto::{Error, REASON_KEY, Reason, internal::Actor, v1::Right};
use cauce_record::text::quote;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{gate::Gate, problem::Problem};
use crate::{
    catalog::Catalog,
    security::{ANY, Need, Operation, Rights},
};

const BODY_TIME_MAX: Duration = Duration::from_secs(120);

pub type Answer<T> = Result<Json<T>, Problem>;
pub type Created<T> = Result<(StatusCode, Json<T>), Problem>;
pub type Done = Result<StatusCode, Problem>;

/// A request that has passed the gate, and is for this cluster.
pub struct Call {
    pub gate: Arc<Gate>,
    pub actor: Actor,
    pub uri: Uri,
    reason: String,
    cluster_id: String,
    /// The `{id}` in its path.
    pub id: String,
}

impl Call {
    pub async fn perform<O: Operation>(&self, operation: O) -> cauce_proto::Result<O::Answer> {
        self.gate.broker.perform(&self.actor, &self.reason, operation).await
    }

    /// The cluster's id and then the thing's, in the form of a UUID. The cluster itself is 0.
    pub fn uuid(&self, id: u64) -> String {
        let digits = format!("{:0>16}{id:016x}", self.cluster_id);
        [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-")
    }

    /// Of something under the cluster.
    pub fn href(&self, path: &str) -> String {
        format!("/clusters/{}/{path}", self.uuid(0)).trim_end_matches('/').to_owned()
    }

    /// Of the thing whose UUID is in the path.
    pub fn number(&self) -> Option<u64> {
        let number = u64::from_str_radix(&self.id.get(19..)?.replace('-', ""), 16).ok();
        number.filter(|&number| self.uuid(number) == self.id)
    }

    /// A path has an id or a name. What is no id of anything that the caller may see is taken for a name, so that it meets the
    /// usual check and that gives nothing away.
    pub async fn name(
        &self,
        find: impl Fn(&Catalog, u64) -> Option<String>,
        need: fn(Right, String) -> Need,
    ) -> Result<String, Problem> {
        let found = if let Some(number) = self.number() { self.look_up(number, find, need).await? } else { None };
        Ok(found.unwrap_or_else(|| self.id.clone()))
    }

    /// The name that `find` gives for an id, if the caller has any right on what has it.
    pub async fn look_up(
        &self,
        id: u64,
        find: impl Fn(&Catalog, u64) -> Option<String>,
        need: fn(Right, String) -> Need,
    ) -> Result<Option<String>, Problem> {
        let catalog = self.gate.broker.catalog_confirmed().await?;
        let rights = Rights::of(&catalog, &self.actor, self.gate.broker.platform.clock.now())?;
        Ok(find(&catalog, id).filter(|name| rights.check(&need(ANY, name.clone())).is_ok()))
    }
}

impl FromRequestParts<Arc<Gate>> for Call {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, gate: &Arc<Gate>) -> Result<Self, Problem> {
        let path = Path::<BTreeMap<String, String>>::from_request_parts(parts, gate).await;
        let Path(mut path) = path.map_err(|rejection| Error::invalid(rejection.body_text()))?;
        let reason =
            parts.headers.get(REASON_KEY).map(|reason| String::from_utf8_lossy(reason.as_bytes()).into_owned());
        let catalog = gate.broker.catalog();
        let call = Self {
            gate: gate.clone(),
            actor: parts.extensions.get().cloned().expect("the gate has let it in"),
            uri: parts.uri.clone(),
            reason: reason.unwrap_or_default(),
            cluster_id: catalog.cluster.id.clone(),
            id: path.remove("id").unwrap_or_default(),
        };
        match path.get("clusterId") {
            Some(given) if ![&call.uuid(0), &call.cluster_id, &catalog.cluster.name].contains(&given) => Err(
                Error::new(Reason::NotFound, format_args!("there is no cluster {} here: see /clusters", quote(given)))
                    .into(),
            ),
            _ => Ok(call),
        }
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let query =
            extract::Query::try_from_uri(&parts.uri).map_err(|rejection| Error::invalid(rejection.body_text()))?;
        Ok(Self(query.0))
    }
}

pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let Json(body) =
            arrival(Json::from_request(request, state)).await?.map_err(|rejection| match rejection.status() {
                StatusCode::UNPROCESSABLE_ENTITY | StatusCode::BAD_REQUEST => {
                    Error::invalid(rejection.body_text()).into()
                }
                StatusCode::PAYLOAD_TOO_LARGE => too_large(super::BODY_BYTES_MAX),
                status => Problem::new(status, rejection.body_text()),
            })?;
        Ok(Self(body))
    }
}

pub async fn arrival<T>(body: impl Future<Output = T>) -> Result<T, Problem> {
    timeout(BODY_TIME_MAX, body)
        .await
        .map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive"))
}

pub fn too_large(bytes_max: usize) -> Problem {
    Error::new(Reason::TooLarge, format_args!("the body is over the limit of {bytes_max} bytes")).into()
}
