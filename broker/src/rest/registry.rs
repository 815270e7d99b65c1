//! The routes of Confluent's Schema Registry, for Kafka's serializers. That API has its own documentation and its own form of error, so
//! these are not in the OpenAPI document.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::to_bytes,
    extract::{FromRequest, Path, Request},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use cauce_proto::{Error, Reason, Subject, v1::*};
use cauce_record::text::quote;
use cauce_schema::{Flaw, TEXT_BYTES_MAX};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    call::{Call, Query, arrival, too_large},
    gate::Gate,
    problem::Problem,
};

/// A schema is text within JSON, so it may be escaped twice.
const BODY_BYTES_MAX: usize = 4 * TEXT_BYTES_MAX;
const FORMATS: [(&str, SchemaFormat); 3] =
    [("AVRO", SchemaFormat::Avro), ("JSON", SchemaFormat::Json), ("PROTOBUF", SchemaFormat::Protobuf)];

// Confluent's codes. The first three digits of a long one are the status.
const NO_SUBJECT: u32 = 40401;
const NO_VERSION: u32 = 40402;
const NO_SCHEMA: u32 = 40403;
const NO_SETTING: u32 = 40408;
const INCOMPATIBLE: u32 = 409;
const BAD_SCHEMA: u32 = 42201;
const BAD_VERSION: u32 = 42202;
const BAD_COMPATIBILITY: u32 = 42203;

type Answer = Result<Json<Value>, Refusal>;

struct Refusal(u32, String);

struct Body<T>(T);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Given {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
    rule_set: Option<Value>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    /// -1 for the latest.
    version: i64,
}

#[derive(Deserialize)]
struct Setting {
    compatibility: String,
}

/// Clients spell true in several ways.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Options {
    deleted: String,
    permanent: String,
    default_to_global: String,
    format: String,
    subject_prefix: String,
}

#[derive(Deserialize)]
struct Place {
    #[serde(default)]
    subject: String,
    version: Option<String>,
}

pub fn routes() -> Router<Arc<Gate>> {
    let mode = get(async || Json(json!({"mode": "READWRITE"})));
    Router::new()
        .route("/schemas/types", get(async || Json(FORMATS.map(|(name, _)| name))))
        .route("/schemas/ids/{id}", get(get_schema))
        .route("/schemas/ids/{id}/versions", get(list_uses))
        .route("/subjects", get(list_subjects))
        .route("/subjects/{subject}", post(look_up).delete(delete))
        .route("/subjects/{subject}/versions", get(list_versions).post(register))
        .route("/subjects/{subject}/versions/{version}", get(get_version).delete(delete))
        .route("/subjects/{subject}/versions/{version}/schema", get(get_text))
        .route("/compatibility/subjects/{subject}/versions", post(check))
        .route("/compatibility/subjects/{subject}/versions/{version}", post(check))
        .route("/config", get(get_config).put(set_config))
        .route("/config/{subject}", get(get_config).put(set_config).delete(delete_config))
        .route("/mode", mode.clone())
        .route("/mode/{subject}", mode)
}

async fn get_schema(call: Call, Query(options): Query<Options>) -> Answer {
    Ok(Json(schema(&call, id(&call)?, &options).await?))
}

async fn list_uses(call: Call, Query(options): Query<Options>) -> Answer {
    let (id, mut uses) = (id(&call)?, Vec::new());
    schema(&call, id, &options).await?;
    for subject in call.perform(ListSubjectsRequest::default()).await?.subjects {
        let versions = options.shown(&subject).filter(|version| version.id == id);
        uses.extend(versions.map(|version| json!({"subject": subject.name, "version": version.version})));
    }
    Ok(Json(uses.into()))
}

async fn list_subjects(call: Call, Query(options): Query<Options>) -> Answer {
    let subjects = call.perform(ListSubjectsRequest::default()).await?.subjects.into_iter();
    let is_shown =
        |it: &SchemaSubject| it.name.starts_with(&options.subject_prefix) && options.shown(it).next().is_some();
    Ok(Json(subjects.filter(is_shown).map(|subject| subject.name).collect()))
}

async fn list_versions(call: Call, Path(place): Path<Place>, Query(options): Query<Options>) -> Answer {
    Ok(Json(versions(&call, &place.subject, &options).await?.iter().map(|version| version.version).collect()))
}

async fn get_version(call: Call, Path(place): Path<Place>, Query(options): Query<Options>) -> Answer {
    describe(&call, &place.subject, version(&call, &place, &options).await?, &options).await
}

async fn get_text(call: Call, place: Path<Place>, options: Query<Options>) -> Result<String, Refusal> {
    Ok(get_version(call, place, options).await?["schema"].as_str().unwrap_or_default().to_owned())
}

/// A serializer registers its schema whenever it starts. That takes no right to change anything, if the subject has it already.
async fn register(call: Call, Path(Place { subject, .. }): Path<Place>, Body(given): Body<Given>) -> Answer {
    let schema = Some(given.try_into()?);
    let request = CheckSchemaRequest { subject: subject.clone(), schema: Option::clone(&schema), ..Default::default() };
    let version = match call.perform(request).await?.registered {
        None => {
            call.perform(RegisterSchemaRequest { subject: subject.clone(), schema, compatibility: 0 }).await?.version
        }
        registered => registered,
    };
    describe(&call, &subject, version.unwrap_or_default(), &Options::default()).await
}

async fn look_up(
    call: Call,
    Path(place): Path<Place>,
    Query(options): Query<Options>,
    Body(given): Body<Given>,
) -> Answer {
    versions(&call, &place.subject, &options).await?;
    let request =
        CheckSchemaRequest { subject: place.subject.clone(), schema: Some(given.try_into()?), ..Default::default() };
    let version = call.perform(request).await?.registered;
    describe(
        &call,
        &place.subject,
        version.ok_or(Refusal(NO_SCHEMA, "the subject has no such schema".into()))?,
        &options,
    )
    .await
}

async fn check(call: Call, Path(place): Path<Place>, Body(given): Body<Given>) -> Answer {
    let version = match place.version {
        Some(_) => Some(version(&call, &place, &Options::default()).await?.version),
        None => None,
    };
    let request =
        CheckSchemaRequest { subject: place.subject, schema: Some(given.try_into()?), compatibility: 0, version };
    let breaches = call.perform(request).await?.breaches.into_iter();
    let messages = Vec::from_iter(breaches.map(|it| Flaw { path: it.path, problem: it.problem }.to_string()));
    Ok(Json(json!({"is_compatible": messages.is_empty(), "messages": messages})))
}

async fn delete(call: Call, Path(place): Path<Place>, Query(options): Query<Options>) -> Answer {
    let (permanent, options) =
        (is_set(&options.permanent), Options { deleted: options.permanent, ..Options::default() });
    let version = place.version.as_ref().and(Some(version(&call, &place, &options).await?.version));
    let deleted = call.perform(DeleteSchemaRequest { subject: place.subject, version, permanent }).await?.versions;
    Ok(Json(version.map_or(deleted.into(), Value::from)))
}

/// Clients know no name for the default, so it goes by the nearest.
async fn get_config(call: Call, Path(Place { subject, .. }): Path<Place>, Query(options): Query<Options>) -> Answer {
    let is_inherited = subject.is_empty() || is_set(&options.default_to_global);
    let listed = call.perform(ListSubjectsRequest { subject: Some(subject), topic: None }).await?;
    let own = listed.subjects.first().map(SchemaSubject::compatibility).filter(|&it| it != Compatibility::Unspecified);
    let setting = own.or(is_inherited.then(|| listed.compatibility()));
    Ok(Json(match setting.ok_or(Refusal(NO_SETTING, "the subject goes by the cluster's default".into()))? {
        Compatibility::Additive => json!({"compatibilityLevel": "FULL", "additive": true}),
        setting => json!({"compatibilityLevel": setting.as_str_name().trim_start_matches("COMPATIBILITY_")}),
    }))
}

async fn set_config(
    call: Call,
    Path(Place { subject, .. }): Path<Place>,
    Body(Setting { compatibility: name }): Body<Setting>,
) -> Answer {
    let setting = Compatibility::from_str_name(&format!("COMPATIBILITY_{}", name.to_uppercase()));
    let setting =
        setting.ok_or_else(|| Refusal(BAD_COMPATIBILITY, format!("{} is no level of compatibility", quote(&name))))?;
    call.perform(SetCompatibilityRequest { subject, compatibility: setting.into() }).await?;
    Ok(Json(json!({"compatibility": name.to_uppercase()})))
}

async fn delete_config(call: Call, Path(Place { subject, .. }): Path<Place>) -> Answer {
    call.perform(SetCompatibilityRequest { subject, compatibility: 0 }).await?;
    Ok(Json(json!({})))
}

fn id(call: &Call) -> Result<u32, Refusal> {
    call.id.parse().map_err(|_| Refusal(NO_SCHEMA, "a schema's id is a number".into()))
}

async fn schema(call: &Call, id: u32, options: &Options) -> Result<Value, Refusal> {
    let request = GetSchemaRequest { id, serialized: options.format == "serialized" };
    let schema = call.perform(request).await?.schema.unwrap_or_default();
    let format = FORMATS.iter().find(|(_, format)| *format == schema.format()).map(|(name, _)| name);
    let references =
        schema.references.iter().map(|it| json!({"name": it.name, "subject": it.subject, "version": it.version}));
    Ok(json!({"schema": schema.text, "schemaType": format, "references": Value::from_iter(references)}))
}

async fn describe(
    call: &Call,
    subject: &str,
    SchemaVersion { version, id, .. }: SchemaVersion,
    options: &Options,
) -> Answer {
    let mut described = schema(call, id, options).await?;
    (described["subject"], described["version"], described["id"]) = (subject.into(), version.into(), id.into());
    Ok(Json(described))
}

/// At least one.
async fn versions(call: &Call, subject: &str, options: &Options) -> Result<Vec<SchemaVersion>, Refusal> {
    let listed = call.perform(ListSubjectsRequest { subject: Some(subject.to_owned()), topic: None }).await?.subjects;
    let versions = Vec::from_iter(listed.iter().flat_map(|subject| options.shown(subject)).copied());
    if versions.is_empty() {
        Err(Refusal(NO_SUBJECT, format!("there is no subject {}", quote(subject))))
    } else {
        Ok(versions)
    }
}

async fn version(call: &Call, Place { subject, version }: &Place, options: &Options) -> Result<SchemaVersion, Refusal> {
    let wanted = version.as_deref().filter(|text| !["latest", "-1"].contains(text)).map(str::parse::<u32>).transpose();
    let wanted = wanted.map_err(|_| Refusal(BAD_VERSION, "a version is a number, or latest".into()))?;
    let found = versions(call, subject, options)
        .await?
        .into_iter()
        .rfind(|it| wanted.is_none_or(|wanted| wanted == it.version));
    found.ok_or(Refusal(NO_VERSION, "the subject has no such version".into()))
}

fn is_set(option: &str) -> bool {
    option.eq_ignore_ascii_case("true")
}

impl Options {
    fn shown<'a>(&self, subject: &'a SchemaSubject) -> impl Iterator<Item = &'a SchemaVersion> {
        subject.versions.iter().filter(|version| !version.deleted || is_set(&self.deleted))
    }
}

impl TryFrom<Given> for Schema {
    type Error = Refusal;

    fn try_from(Given { schema: text, schema_type, references, rule_set }: Given) -> Result<Self, Refusal> {
        // One may ask for fields to be encrypted, so it must not be dropped in silence.
        if rule_set.is_some() {
            return Err(Refusal(BAD_SCHEMA, "Cauce keeps no rule sets".into()));
        }
        let format =
            FORMATS.iter().find(|(name, _)| *name == schema_type.as_deref().unwrap_or("AVRO")).map(|(_, it)| *it);
        let reference = |Reference { name, subject, version }| SchemaReference {
            name,
            subject,
            version: version.clamp(0, u32::MAX.into()) as u32,
            id: 0,
        };
        let references = references.into_iter().flatten().map(reference).collect();
        Ok(Self { format: format.unwrap_or_default().into(), text, references })
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        let bytes =
            arrival(to_bytes(request.into_body(), BODY_BYTES_MAX)).await?.map_err(|_| too_large(BODY_BYTES_MAX))?;
        serde_json::from_slice(&bytes).map(Self).map_err(|error| Refusal(422, format!("the body is wrong: {error}")))
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match (error.reason(), error.subject()) {
            (_, Some(Subject::Compatibility)) => Self(INCOMPATIBLE, error.to_string()),
            (Reason::Invalid, _) => Self(BAD_SCHEMA, error.to_string()),
            (Reason::NotFound, _) => Self(NO_SCHEMA, error.to_string()),
            _ => Problem::from(error).into(),
        }
    }
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self(problem.status.into(), problem.detail)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(code, message) = self;
        let status =
            StatusCode::from_u16((if code < 1000 { code } else { code / 100 }) as u16).expect("each code has one");
        (status, Json(json!({"error_code": code, "message": message}))).into_response()
    }
}
