//! The forms that all resources and lists share.

use cauce_proto::Error;
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use utoipa::{IntoParams, ToSchema};

use super::{call::Call, problem::Problem};
use crate::controller::bounded;

const LIMIT_DEFAULT: usize = 100;
const LIMIT_MAX: usize = 1000;

/// Something that has an address of its own.
#[derive(Serialize, ToSchema)]
pub struct Resource<P, M> {
    id: String,
    r#type: &'static str,
    href: String,
    /// What the cluster says of it.
    metadata: M,
    /// What it was given.
    properties: P,
}

impl<P, M> Resource<P, M> {
    /// Its address is its kind in the plural, and its id.
    pub fn new(call: &Call, kind: &'static str, id: u64, properties: P, metadata: M) -> Self {
        Self::at(call, &format!("{kind}s/{}", call.uuid(id)), kind, id, properties, metadata)
    }

    pub fn at(call: &Call, path: &str, kind: &'static str, id: u64, properties: P, metadata: M) -> Self {
        Self { id: call.uuid(id), r#type: kind, href: call.href(path), metadata, properties }
    }
}

/// The body that creates or changes a resource.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Change<P> {
    pub properties: P,
    /// Ignored.
    #[serde(rename = "metadata")]
    #[schema(value_type = Option<Object>)]
    _metadata: Option<IgnoredAny>,
}

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum State {
    Available,
    /// A broker is down, or a partition has no leader.
    Degraded,
    Unavailable,
    Paused,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Page {
    /// How many items to skip.
    offset: Option<u32>,
    /// How many to give. Default: 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
}

impl Page {
    pub fn range(&self) -> Result<std::ops::Range<usize>, Error> {
        let offset = self.offset.unwrap_or(0) as usize;
        Ok(offset..offset + bounded("the limit", self.limit, LIMIT_DEFAULT, 1, LIMIT_MAX)?)
    }

    /// `items` begin at the list's start.
    pub fn of<T>(&self, call: &Call, items: impl IntoIterator<Item = T>) -> Result<Collection<T>, Problem> {
        let mut rest = items.into_iter().skip(self.range()?.start);
        let items = rest.by_ref().take(self.range()?.len()).collect();
        self.holding(call, items, rest.next().is_some())
    }

    /// `items` begin at its offset, and may end before its limit.
    pub fn holding<T>(&self, call: &Call, items: Vec<T>, has_more: bool) -> Result<Collection<T>, Problem> {
        let (range, at) = (self.range()?, |offset: usize| link(call, "offset", &offset.to_string()));
        let prev = (range.start > 0).then(|| at(range.start.saturating_sub(range.len())));
        let links = Links { own: at(range.start), prev, next: has_more.then(|| at(range.start + items.len())) };
        let href = call.uri.path().to_owned();
        Ok(Collection {
            id: call.uuid(0),
            r#type: "collection",
            href,
            items,
            offset: range.start,
            limit: range.len(),
            links,
        })
    }
}

/// One page of a list.
#[derive(Serialize, ToSchema)]
pub struct Collection<T> {
    /// The cluster's.
    id: String,
    r#type: &'static str,
    href: String,
    items: Vec<T>,
    offset: usize,
    limit: usize,
    #[serde(rename = "_links")]
    links: Links,
}

#[derive(Serialize, ToSchema)]
pub struct Links {
    #[serde(rename = "self")]
    pub own: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prev: Option<String>,
    /// Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

/// The request's own address, with one parameter changed.
pub fn link(call: &Call, name: &str, value: &str) -> String {
    let pairs = call.uri.query().unwrap_or_default().split('&');
    let others: String = pairs
        .filter(|pair| !pair.is_empty() && pair.split('=').next() != Some(name))
        .flat_map(|pair| [pair, "&"])
        .collect();
    format!("{}?{others}{name}={value}", call.uri.path())
}

/// In RFC 3339, in UTC.
#[derive(Serialize, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(String);

impl From<i64> for Time {
    fn from(milliseconds: i64) -> Self {
        Self(format!("{:.3}", Timestamp::from_millisecond(milliseconds).unwrap_or(Timestamp::MAX)))
    }
}

/// `HOLDER_KIND_USER` as `user`.
pub fn word(name: &str) -> String {
    name.rsplit('_').next().unwrap_or(name).to_lowercase()
}
