//! The schema registry, as clients see it.

use std::time::Duration;

use cauce_proto::{
    Error, Reason, Result,
    internal::{Actor, ClusterRequest, CommandResult, Deed, command::Kind},
    subjects,
    v1::{
        CheckSchemaRequest, CheckSchemaResponse, Compatibility, DeleteSchemaRequest, DeleteSchemaResponse,
        GetSchemaRequest, GetSchemaResponse, ListSubjectsRequest, ListSubjectsResponse, RegisterSchemaRequest,
        RegisterSchemaResponse, SchemaSubject, SetCompatibilityRequest, SetCompatibilityResponse,
    },
};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::functions::POLL_INTERVAL;
use crate::{broker::Broker, catalog::Catalog, pools::blocking, schemas, security::Rights};

/// A broker that is further behind holds records to a schema when it catches up.
const SPREAD_TIME_MAX: Duration = Duration::from_secs(2);

impl Broker {
    pub async fn register_schema(&self, deed: &Deed, request: RegisterSchemaRequest) -> Result<RegisterSchemaResponse> {
        let topic = subjects::values_of(&request.subject).map(|(topic, _)| topic.to_owned());
        let result = self.command(deed, Kind::RegisterSchema(request)).await?;
        let mut warnings = self.await_effect(&result).await;
        let missing = topic.filter(|topic| self.catalog().topic(topic).is_err());
        warnings.extend(missing.map(|topic| format!("there is no topic {topic} yet")));
        Ok(RegisterSchemaResponse { version: result.versions.first().copied(), is_new: result.is_new, warnings })
    }

    pub async fn check_schema(&self, request: CheckSchemaRequest) -> Result<CheckSchemaResponse> {
        let (catalog, schemas) = (self.catalog_confirmed().await?, self.schemas.clone());
        let turn = self.examinations.clone().acquire_owned().await;
        blocking(move || {
            let _turn = turn;
            Ok(schemas.examine(&catalog, request)?.0)
        })
        .await
    }

    pub async fn list_subjects(
        &self,
        ListSubjectsRequest { topic, subject }: ListSubjectsRequest,
    ) -> Result<ListSubjectsResponse> {
        let catalog = self.catalog_confirmed().await?;
        let is_chosen = |SchemaSubject { name, .. }: &&SchemaSubject| {
            subject.as_ref().is_none_or(|wanted| wanted == name)
                && topic.as_deref().is_none_or(|wanted| subjects::topic_of(name) == Some(wanted))
        };
        let compatibility = Some(catalog.cluster.compatibility()).filter(|&it| it != Compatibility::Unspecified);
        Ok(ListSubjectsResponse {
            subjects: catalog.subjects.values().map(|subject| &**subject).filter(is_chosen).cloned().collect(),
            compatibility: compatibility.unwrap_or(Compatibility::Additive).into(),
        })
    }

    pub async fn get_schema(
        &self,
        actor: &Actor,
        GetSchemaRequest { id, serialized }: GetSchemaRequest,
    ) -> Result<GetSchemaResponse> {
        let find = |catalog: &Catalog| {
            schemas::visible(catalog, &Rights::of(catalog, actor, self.platform.clock.now())?, id).cloned()
        };
        let (mut schema, catalog, schemas) = (self.look_up(find).await?, self.catalog(), self.schemas.clone());
        if serialized
            && let Some(text) = blocking(move || Ok::<_, Error>(schemas.compiled(&catalog, id)?.serialized())).await?
        {
            schema.text = text;
        }
        Ok(GetSchemaResponse { schema: Some(schema) })
    }

    pub async fn set_compatibility(
        &self,
        deed: &Deed,
        request: SetCompatibilityRequest,
    ) -> Result<SetCompatibilityResponse> {
        self.command(deed, Kind::SetCompatibility(request)).await.map(|_| SetCompatibilityResponse {})
    }

    pub async fn delete_schema(&self, deed: &Deed, request: DeleteSchemaRequest) -> Result<DeleteSchemaResponse> {
        let result = self.command(deed, Kind::DeleteSchema(request)).await?;
        match self.await_effect(&result).await.pop() {
            Some(late) => Err(Error::new(Reason::TimedOut, late)),
            None => Ok(DeleteSchemaResponse { versions: result.versions.iter().map(|it| it.version).collect() }),
        }
    }

    /// Each broker checks records by its own catalog, and each function by the revision that it runs. Returns warnings.
    async fn await_effect(&self, result: &CommandResult) -> Vec<String> {
        let cluster = &self.catalog().cluster;
        let spread = |id| async move {
            while self.reaches(id)
                && self.poll(id, ClusterRequest {}).await.is_some_and(|it| it.revision < cluster.revision)
            {
                sleep(POLL_INTERVAL).await;
            }
        };
        let brokers = Vec::from_iter(cluster.brokers.iter().map(|broker| broker.id));
        let _behind = timeout(SPREAD_TIME_MAX, join_all(brokers.into_iter().map(spread))).await;
        self.await_adoptions(&result.functions).await
    }
}
