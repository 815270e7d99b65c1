use cauce_proto::v1::{
    audit_server::Audit, backups_server::Backups, certificates_server::Certificates, cluster_server::Cluster,
    consumers_server::Consumers, dead_letters_server::DeadLetters, evidence_server::Evidence,
    functions_server::Functions, groups_server::Groups, lineage_server::Lineage, quotas_server::Quotas,
    schemas_server::Schemas, state_server::State, topics_server::Topics, users_server::Users,
    verdicts_server::Verdicts, *,
};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Status};

use super::{Answer, Service, open};

/// Implements a service whose every method is the operation of its request. Those that are `repeatable` are the
/// ones whose answers may be large.
macro_rules! translate {
    ($service:ident { $($method:ident($request:ty) -> $response:ty $(, $repeatable:ident)?;)* }) => {
        #[tonic::async_trait]
        impl $service for Service {
            $(async fn $method(&self, request: Request<$request>) -> Answer<$response> {
                translate!(self, request $(, $repeatable)?)
            })*
        }
    };
    ($self:ident, $request:ident) => {
        $self.perform($request).await
    };
    ($self:ident, $request:ident, repeatable) => {{
        let (caller, request) = open($request);
        $self.replies.repeatable(&caller, |_| $self.broker.perform(&caller.actor, "", Clone::clone(&request))).await
    }};
}

translate!(Topics {
    create_topic(CreateTopicRequest) -> CreateTopicResponse;
    list_topics(ListTopicsRequest) -> ListTopicsResponse, repeatable;
    describe_topic(DescribeTopicRequest) -> DescribeTopicResponse, repeatable;
    find_hot_keys(FindHotKeysRequest) -> FindHotKeysResponse, repeatable;
    search_records(SearchRecordsRequest) -> SearchRecordsResponse, repeatable;
    alter_topic(AlterTopicRequest) -> AlterTopicResponse;
    delete_topic(DeleteTopicRequest) -> DeleteTopicResponse;
});

translate!(Functions {
    deploy_function(DeployFunctionRequest) -> DeployFunctionResponse;
    list_functions(ListFunctionsRequest) -> ListFunctionsResponse, repeatable;
    describe_function(DescribeFunctionRequest) -> DescribeFunctionResponse, repeatable;
    pause_function(PauseFunctionRequest) -> PauseFunctionResponse;
    resume_function(ResumeFunctionRequest) -> ResumeFunctionResponse;
    delete_function(DeleteFunctionRequest) -> DeleteFunctionResponse;
    list_function_versions(ListFunctionVersionsRequest) -> ListFunctionVersionsResponse, repeatable;
    roll_back_function(RollBackFunctionRequest) -> RollBackFunctionResponse;
    get_function_module(GetFunctionModuleRequest) -> GetFunctionModuleResponse, repeatable;
    deploy_shadow(DeployShadowRequest) -> Shadow;
    diff_shadow(DiffShadowRequest) -> Shadow, repeatable;
    promote_shadow(PromoteShadowRequest) -> PromoteShadowResponse;
    drop_shadow(DropShadowRequest) -> DropShadowResponse;
    get_function_logs(GetFunctionLogsRequest) -> GetFunctionLogsResponse, repeatable;
});

translate!(Verdicts {
    decide(DecideRequest) -> DecideResponse;
});

translate!(Lineage {
    explain(ExplainRequest) -> ExplainResponse, repeatable;
});

translate!(State {
    get_state(GetStateRequest) -> StatePage, repeatable;
    scan_state(ScanStateRequest) -> StatePage, repeatable;
});

translate!(Groups {
    describe_group(DescribeGroupRequest) -> DescribeGroupResponse, repeatable;
    wait_for_group(WaitForGroupRequest) -> WaitForGroupResponse;
    create_group(CreateGroupRequest) -> CreateGroupResponse;
    alter_group(AlterGroupRequest) -> AlterGroupResponse;
    list_groups(ListGroupsRequest) -> ListGroupsResponse, repeatable;
    reset_group(ResetGroupRequest) -> ResetGroupResponse;
    delete_group(DeleteGroupRequest) -> DeleteGroupResponse;
});

translate!(Consumers {
    join_group(JoinGroupRequest) -> JoinGroupResponse;
    heartbeat(HeartbeatRequest) -> HeartbeatResponse, repeatable;
    commit_offsets(CommitOffsetsRequest) -> CommitOffsetsResponse;
    reject_record(RejectRecordRequest) -> RejectRecordResponse;
    leave_group(LeaveGroupRequest) -> LeaveGroupResponse;
});

translate!(DeadLetters {
    list_dead_letters(ListDeadLettersRequest) -> ListDeadLettersResponse, repeatable;
    summarize_dead_letters(SummarizeDeadLettersRequest) -> SummarizeDeadLettersResponse, repeatable;
    replay_dead_letters(ReplayDeadLettersRequest) -> ReplayDeadLettersResponse;
    discard_dead_letters(DiscardDeadLettersRequest) -> DiscardDeadLettersResponse;
});

translate!(Quotas {
    set_quota(SetQuotaRequest) -> SetQuotaResponse;
    list_quotas(ListQuotasRequest) -> ListQuotasResponse, repeatable;
});

translate!(Cluster {
    describe_cluster(DescribeClusterRequest) -> DescribeClusterResponse;
    get_cluster_status(GetClusterStatusRequest) -> ClusterStatus;
    get_activity(GetActivityRequest) -> Activity, repeatable;
    plan_capacity(PlanCapacityRequest) -> CapacityPlan;
    verify_cluster(VerifyClusterRequest) -> VerifyClusterResponse;
    add_broker(AddBrokerRequest) -> AddBrokerResponse;
    drain_broker(DrainBrokerRequest) -> DrainBrokerResponse;
    remove_broker(RemoveBrokerRequest) -> RemoveBrokerResponse;
    replace_broker(ReplaceBrokerRequest) -> ReplaceBrokerResponse;
});

translate!(Users {
    create_user(CreateUserRequest) -> CreateUserResponse;
    list_users(ListUsersRequest) -> ListUsersResponse, repeatable;
    describe_user(DescribeUserRequest) -> DescribeUserResponse, repeatable;
    delete_user(DeleteUserRequest) -> DeleteUserResponse;
    change_permissions(ChangePermissionsRequest) -> ChangePermissionsResponse;
    get_access(GetAccessRequest) -> Access;
    create_token(CreateTokenRequest) -> CreateTokenResponse;
    revoke_credentials(RevokeCredentialsRequest) -> RevokeCredentialsResponse;
});

translate!(Certificates {
    list_certificates(ListCertificatesRequest) -> ListCertificatesResponse, repeatable;
    set_certificate_policy(SetCertificatePolicyRequest) -> SetCertificatePolicyResponse;
    rotate_authority(RotateAuthorityRequest) -> RotateAuthorityResponse;
});

translate!(Audit {
    list_audit_entries(ListAuditEntriesRequest) -> ListAuditEntriesResponse, repeatable;
});

translate!(Schemas {
    register_schema(RegisterSchemaRequest) -> RegisterSchemaResponse;
    check_schema(CheckSchemaRequest) -> CheckSchemaResponse;
    list_subjects(ListSubjectsRequest) -> ListSubjectsResponse, repeatable;
    get_schema(GetSchemaRequest) -> GetSchemaResponse, repeatable;
    set_compatibility(SetCompatibilityRequest) -> SetCompatibilityResponse;
    delete_schema(DeleteSchemaRequest) -> DeleteSchemaResponse;
});

translate!(Evidence {
    verify_evidence(VerifyEvidenceRequest) -> VerifyEvidenceResponse;
});

#[tonic::async_trait]
impl Backups for Service {
    type TakeBackupStream = BoxStream<'static, Result<TakeBackupResponse, Status>>;

    async fn take_backup(&self, request: Request<TakeBackupRequest>) -> Answer<Self::TakeBackupStream> {
        let cut = self.perform(request).await?;
        Ok(cut.map(|cut| ReceiverStream::new(cut.frames(self.broker.clone())).err_into().boxed()))
    }
}
