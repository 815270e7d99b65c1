//! The schema registry.

use crate::{
    Client, Result,
    client::call,
    v1::{schemas_client::SchemasClient, *},
};

/// The gRPC API's own documentation says what each of these does and returns. [`subjects`](crate::subjects) names a topic's subject.
impl Client {
    pub async fn register_schema(&self, request: RegisterSchemaRequest) -> Result<RegisterSchemaResponse> {
        call!(self, Always, SchemasClient.register_schema(request))
    }

    pub async fn check_schema(&self, request: CheckSchemaRequest) -> Result<CheckSchemaResponse> {
        call!(self, Always, SchemasClient.check_schema(request))
    }

    /// Of one topic, or all.
    pub async fn list_subjects(&self, topic: Option<&str>) -> Result<ListSubjectsResponse> {
        call!(
            self,
            Always,
            SchemasClient.list_subjects(ListSubjectsRequest { topic: topic.map(Into::into), subject: None })
        )
    }

    pub async fn get_schema(&self, id: u32) -> Result<Schema> {
        Ok(call!(self, Always, SchemasClient.get_schema(GetSchemaRequest { id, serialized: false }))?
            .schema
            .unwrap_or_default())
    }

    /// An empty subject stands for the cluster's default.
    pub async fn set_compatibility(&self, subject: &str, compatibility: Compatibility) -> Result<()> {
        let request = SetCompatibilityRequest { subject: subject.into(), compatibility: compatibility.into() };
        call!(self, Always, SchemasClient.set_compatibility(request)).map(drop)
    }

    pub async fn delete_schema(&self, request: DeleteSchemaRequest) -> Result<Vec<u32>> {
        Ok(call!(self, IfUnchanged, SchemasClient.delete_schema(request))?.versions)
    }
}
