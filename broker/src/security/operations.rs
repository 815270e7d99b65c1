//! Every operation, with what it requires of its caller and what the audit trail says of it.

use cauce_proto::{
    Result,
    internal::{Actor, KafkaReceipt},
    v1::{
        self, ResourceKind as Kind,
        Right::{Manage, Read, Write},
        *,
    },
};

use super::{
    Need::{self, *},
    Rights, deed,
    details::{compatibility, cuts, given, letters, listed, reset, retries, topic_settings},
    rights::ANY,
};
use crate::{backup::Cut, broker::Broker, ops::*};

const WITHHELD: &str = "the cause is shown only to those who may read the group's topics";

/// A request of the public API.
pub trait Operation: Send + Sized {
    type Answer: Send;
    const NAME: &str;
    const IS_CHANGE: bool = false;
    /// Then the caller's rights are checked again before it gets them.
    const WAITS_FOR_RECORDS: bool = false;

    fn needs(&self) -> Vec<Need>;
    fn run(self, broker: &Broker, actor: &Actor, reason: &str) -> impl Future<Output = Result<Self::Answer>> + Send;
    fn screen<'a>(_: &mut Self::Answer, _: impl FnOnce() -> Rights<'a>) {}
    /// Undoes an answer that will not be given.
    fn retract(_: Self::Answer, _: &Broker) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// Each line names the broker's method, and what it needs.
///
/// | Kind | The method also takes |
/// |---|---|
/// | `plain` | nothing |
/// | `personal`, `waiting` | the caller |
/// | `change` | the deed, whose detail follows `of` |
macro_rules! operations {
    ($($kind:ident $method:ident($r:tt: $request:ty) -> $answer:ty, needs [$($need:expr),*] $(, of $detail:expr)?
        $(, retracted by $undo:ident)? $(, screened |$shown:ident, $rights:ident| $screen:expr)?;)*) => {$(
        impl Operation for $request {
            type Answer = $answer;
            const NAME: &str = stringify!($method);
            operations!(@$kind $method($r) $($detail)?);

            #[allow(unused_variables)]
            fn needs(&self) -> Vec<Need> {
                let $r = self;
                vec![$($need),*]
            }

            $(async fn retract(answer: $answer, broker: &Broker) {
                let _leases_run_out = broker.$undo(answer).await;
            })?

            $(fn screen<'a>($shown: &mut $answer, rights: impl FnOnce() -> Rights<'a>) {
                let $rights = rights();
                $screen
            })?
        }
    )*};
    (@plain $method:ident($r:tt)) => {
        async fn run(self, broker: &Broker, _: &Actor, _: &str) -> Result<Self::Answer> {
            broker.$method(self).await
        }
    };
    (@personal $method:ident($r:tt)) => {
        async fn run(self, broker: &Broker, actor: &Actor, _: &str) -> Result<Self::Answer> {
            broker.$method(actor, self).await
        }
    };
    (@waiting $method:ident($r:tt)) => {
        const WAITS_FOR_RECORDS: bool = true;
        operations!(@personal $method($r));
    };
    (@change $method:ident($r:tt) $detail:expr) => {
        const IS_CHANGE: bool = true;
        async fn run(self, broker: &Broker, actor: &Actor, reason: &str) -> Result<Self::Answer> {
            #[allow(unused_variables)]
            let $r = &self;
            broker.$method(&deed(actor, Self::NAME, $detail, reason), self).await
        }
    };
}

operations! {
    personal produce(r: ProduceRequest) -> ProduceResponse, needs [Need::Topic(Write, r.topic.clone())];
    waiting fetch(r: FetchRequest) -> FetchResponse, needs [Records(r.topic.clone())];

    plain produce_batch(r: KafkaProduce) -> Produce, needs [Need::Topic(Write, r.topic.name.clone())];
    plain find_offset(r: FindOffset) -> Option<Found>, needs [Need::Topic(ANY, r.topic.name.clone())];
    change delete_records(r: DeleteRecords) -> Vec<Result<u64>>, needs [Need::Topic(Manage, r.topic.name.clone())], of cuts(r);
    // It judges each topic by itself.
    personal find_routes(_: FindRoutes) -> Vec<Result<Route>>, needs [];

    change create_topic(r: CreateTopicRequest) -> CreateTopicResponse, needs [Need::Topic(Manage, r.name.clone())],
        of format!("topic {}{}", r.name, topic_settings(r.settings));
    change alter_topic(r: AlterTopicRequest) -> AlterTopicResponse, needs [Need::Topic(Manage, r.name.clone())],
        of format!("topic {}{}", r.name, topic_settings(r.settings));
    change delete_topic(r: DeleteTopicRequest) -> DeleteTopicResponse, needs [Need::Topic(Manage, r.name.clone())],
        of format!("topic {}", r.name),
        screened |answer, rights| answer.paused_functions.retain(|name| rights.sees(Kind::Function, name));
    plain list_topics(_: ListTopicsRequest) -> ListTopicsResponse, needs [],
        screened |answer, rights| answer.topics.retain(|topic| rights.sees(Kind::Topic, &topic.name));
    plain describe_topic(r: DescribeTopicRequest) -> DescribeTopicResponse, needs [Need::Topic(ANY, r.name.clone())];
    plain find_hot_keys(r: FindHotKeysRequest) -> FindHotKeysResponse, needs [Records(r.topic.clone())];
    personal search_records(r: SearchRecordsRequest) -> SearchRecordsResponse, needs [Records(r.topic.clone())];

    change register_schema(r: RegisterSchemaRequest) -> RegisterSchemaResponse,
        needs [Need::Schema(Manage, r.subject.clone()), references(&r.schema)],
        of format!("subject {}{}", r.subject, compatibility(r.compatibility()));
    plain check_schema(r: CheckSchemaRequest) -> CheckSchemaResponse,
        needs [Need::Schema(ANY, r.subject.clone()), references(&r.schema)];
    plain list_subjects(_: ListSubjectsRequest) -> ListSubjectsResponse, needs [],
        screened |answer, rights| answer.subjects.retain(|it| rights.check(&Need::Schema(ANY, it.name.clone())).is_ok());
    // It needs any subject that has the schema.
    personal get_schema(_: GetSchemaRequest) -> GetSchemaResponse, needs [];
    change set_compatibility(r: SetCompatibilityRequest) -> SetCompatibilityResponse,
        needs [if r.subject.is_empty() { Cluster(Manage) } else { Need::Schema(Manage, r.subject.clone()) }],
        of format!("subject {:?}{}", r.subject, compatibility(r.compatibility()));
    change delete_schema(r: DeleteSchemaRequest) -> DeleteSchemaResponse, needs [Need::Schema(Manage, r.subject.clone())],
        of format!("subject {}{}{}", r.subject, given!(r: version), if r.permanent { ", permanently" } else { "" });

    // The controller checks the function's topics, once it knows which they are to be.
    change deploy_function(r: DeployFunctionRequest) -> DeployFunctionResponse,
        needs [Need::Function(Manage, r.name.clone())],
        of format!("function {}{}", r.name, listed("settings", r.settings.keys().chain(&r.unset)));
    change roll_back_function(r: RollBackFunctionRequest) -> RollBackFunctionResponse,
        needs [Need::Function(Manage, r.name.clone())], of format!("function {}", r.name);
    change delete_function(r: DeleteFunctionRequest) -> DeleteFunctionResponse,
        needs [Need::Function(Manage, r.name.clone())], of format!("function {}", r.name);
    change pause_function(r: PauseFunctionRequest) -> PauseFunctionResponse,
        needs [Need::Function(Write, r.name.clone())], of format!("function {}", r.name);
    change resume_function(r: ResumeFunctionRequest) -> ResumeFunctionResponse,
        needs [Need::Function(Write, r.name.clone())], of format!("function {}", r.name);
    plain list_functions(_: ListFunctionsRequest) -> ListFunctionsResponse, needs [],
        screened |answer, rights| answer.functions.retain_mut(|function| screen_function(function, &rights));
    plain describe_function(r: DescribeFunctionRequest) -> DescribeFunctionResponse,
        needs [Need::Function(ANY, r.name.clone())],
        screened |answer, rights| drop(answer.function.take_if(|function| !screen_function(function, &rights)));
    plain list_function_versions(r: ListFunctionVersionsRequest) -> ListFunctionVersionsResponse,
        needs [Need::Function(ANY, r.name.clone())],
        screened |answer, rights| {
            answer.versions.retain_mut(|it| it.function.as_mut().is_some_and(|function| screen_function(function, &rights)))
        };
    change deploy_shadow(r: DeployShadowRequest) -> Shadow,
        needs [Need::Function(Manage, shadowed(r)), Sources(shadowed(r))],
        of format!("function {}{}", shadowed(r), listed("settings", r.deployment.iter().flat_map(|it| it.settings.keys().chain(&it.unset)))),
        screened |answer, _rights| answer.comparison = None;
    plain diff_shadow(r: DiffShadowRequest) -> Shadow, needs [Need::Function(Read, r.name.clone()), Sources(r.name.clone())];
    change promote_shadow(r: PromoteShadowRequest) -> PromoteShadowResponse, needs [Need::Function(Manage, r.name.clone())],
        of format!("function {}{}", r.name, if r.force { ", by force" } else { "" });
    change drop_shadow(r: DropShadowRequest) -> DropShadowResponse, needs [Need::Function(Manage, r.name.clone())],
        of format!("function {}", r.name);
    plain get_function_module(r: GetFunctionModuleRequest) -> GetFunctionModuleResponse, needs [Need::Function(Read, r.name.clone())];
    // These two also check the function's outputs, or its input, once they know which those are.
    personal decide(r: DecideRequest) -> DecideResponse,
        needs [Need::Topic(Write, r.topic.clone()), Need::Function(Read, r.function.clone())];
    personal explain(r: ExplainRequest) -> ExplainResponse, needs [Records(r.topic.clone())];
    plain get_function_logs(r: GetFunctionLogsRequest) -> GetFunctionLogsResponse,
        needs [Need::Function(Read, r.name.clone()), Sources(r.name.clone())];
    plain get_state(r: GetStateRequest) -> StatePage,
        needs [Need::Function(Read, r.function.clone()), Sources(r.function.clone())];
    plain scan_state(r: ScanStateRequest) -> StatePage,
        needs [Need::Function(Read, r.function.clone()), Sources(r.function.clone())];

    change create_group(r: CreateGroupRequest) -> CreateGroupResponse,
        needs [Outside(Manage, r.name.clone()), Need::Topic(ANY, r.topic.clone())],
        of format!("group {}, topic {}{}", r.name, r.topic, retries(r.retries));
    change alter_group(r: AlterGroupRequest) -> AlterGroupResponse, needs [Outside(Manage, r.name.clone())],
        of format!("group {}{}", r.name, retries(r.retries));
    change delete_group(r: DeleteGroupRequest) -> DeleteGroupResponse, needs [Outside(Manage, r.name.clone())],
        of format!("group {}", r.name);
    change reset_group(r: ResetGroupRequest) -> ResetGroupResponse, needs [Need::Group(Write, r.name.clone())], of reset(r);
    plain list_groups(_: ListGroupsRequest) -> ListGroupsResponse, needs [],
        screened |answer, rights| answer.groups.retain(|group| rights.check(&Need::Group(ANY, group.name.clone())).is_ok());
    plain describe_group(r: DescribeGroupRequest) -> DescribeGroupResponse, needs [Need::Group(ANY, r.name.clone())],
        screened |answer, rights| screen_group(answer, &rights);
    plain wait_for_group(r: WaitForGroupRequest) -> WaitForGroupResponse,
        needs [Need::Group(ANY, r.name.clone()), Sources(r.name.clone())];

    personal join_group(r: JoinGroupRequest) -> JoinGroupResponse,
        needs [Outside(Read, r.group.clone()), Records(r.topic.clone())];
    plain heartbeat(r: HeartbeatRequest) -> HeartbeatResponse, needs [Member(r.session)];
    plain commit_offsets(r: CommitOffsetsRequest) -> CommitOffsetsResponse, needs [Member(r.session)];
    plain reject_record(r: RejectRecordRequest) -> RejectRecordResponse, needs [Member(r.session)];
    plain leave_group(r: LeaveGroupRequest) -> LeaveGroupResponse, needs [Member(r.session)];
    waiting receive(r: ReceiveRequest) -> ReceiveResponse,
        needs [Outside(Read, r.group.clone()), Records(r.topic.clone())], retracted by take_back;
    plain settle(r: SettleRequest) -> SettleResponse, needs [Worker(r.group_id)];

    personal attend_kafka_group(r: KafkaAttendance) -> KafkaReceipt, needs [Outside(Read, r.group.clone())];
    personal commit_kafka_offsets(r: KafkaCommit) -> KafkaReceipt,
        needs [Outside(Read, r.group.clone()), Each(r.topics.iter().cloned().map(Records).collect())];
    plain view_kafka_group(r: ViewGroup) -> KafkaReceipt, needs [Need::Group(ANY, r.group.clone())];
    change delete_offsets(r: DeleteOffsets) -> KafkaReceipt, needs [Need::Group(Write, r.group.clone())],
        of format!("group {}{}", r.group, listed("topics", &r.topics));
    change delete_idle_group(r: DeleteIdleGroup) -> (), needs [Need::Group(Manage, r.group.clone())],
        of format!("group {}", r.group);

    plain list_dead_letters(r: ListDeadLettersRequest) -> ListDeadLettersResponse,
        needs [Need::Group(Read, r.group.clone()), Sources(r.group.clone())];
    plain summarize_dead_letters(r: SummarizeDeadLettersRequest) -> SummarizeDeadLettersResponse,
        needs [Need::Group(Read, r.group.clone()), Sources(r.group.clone())];
    // A filter and the count that it gives would tell what is in the letters.
    change replay_dead_letters(r: ReplayDeadLettersRequest) -> ReplayDeadLettersResponse,
        needs [Need::Group(Write, r.group.clone()), Sources(r.group.clone())], of letters(&r.group, &r.filter);
    change discard_dead_letters(r: DiscardDeadLettersRequest) -> DiscardDeadLettersResponse,
        needs [Need::Group(Write, r.group.clone()), Sources(r.group.clone())], of letters(&r.group, &r.filter);

    change set_quota(r: SetQuotaRequest) -> SetQuotaResponse, needs [Cluster(Manage)],
        of r.quota.as_ref().map_or(String::new(), |it| format!("user {}{}", it.name, given!(it: produce_rate, fetch_rate)));
    plain list_quotas(_: ListQuotasRequest) -> ListQuotasResponse, needs [Cluster(ANY)];

    // Every client has to find the brokers.
    plain describe_cluster(_: DescribeClusterRequest) -> DescribeClusterResponse, needs [];
    plain get_cluster_status(_: GetClusterStatusRequest) -> ClusterStatus, needs [Cluster(ANY)];
    // These two leave out what the caller may not see.
    personal get_activity(_: GetActivityRequest) -> Activity, needs [];
    personal plan_capacity(_: PlanCapacityRequest) -> CapacityPlan, needs [];
    // It names every topic and group, as the audit trail does.
    plain scrape(_: Scrape) -> String, needs [Cluster(Read)];
    plain verify_cluster(_: VerifyClusterRequest) -> VerifyClusterResponse, needs [Cluster(Manage)];
    change add_broker(r: AddBrokerRequest) -> AddBrokerResponse, needs [Cluster(Manage)],
        of format!("at {}, {}, {} and {}", r.address, r.peer_address, r.http_address, r.kafka_address);
    change drain_broker(r: DrainBrokerRequest) -> DrainBrokerResponse, needs [Cluster(Manage)],
        of format!("broker {}{}", r.id, if r.cancel { ", cancelled" } else { "" });
    change remove_broker(r: RemoveBrokerRequest) -> RemoveBrokerResponse, needs [Cluster(Manage)], of format!("broker {}", r.id);
    change replace_broker(r: ReplaceBrokerRequest) -> ReplaceBrokerResponse, needs [Cluster(Manage)],
        of format!("broker {}{}", r.id, given!(r: address, peer_address, http_address, kafka_address));

    change create_user(r: CreateUserRequest) -> CreateUserResponse, needs [Need::User(Manage, r.name.clone())],
        of format!("user {}", r.name);
    change delete_user(r: DeleteUserRequest) -> DeleteUserResponse, needs [Need::User(Manage, r.name.clone())],
        of format!("user {}", r.name),
        screened |answer, rights| answer.paused_functions.retain(|name| rights.sees(Kind::Function, name));
    // It leaves out those that the caller may not see, before it cuts its page.
    personal list_users(_: ListUsersRequest) -> ListUsersResponse, needs [];
    personal describe_user(r: DescribeUserRequest) -> DescribeUserResponse, needs [Need::User(ANY, r.name.clone())];
    change change_permissions(r: ChangePermissionsRequest) -> ChangePermissionsResponse, needs [Cluster(Manage)],
        of format!("user {}{}{}", r.user, listed("granted", &r.grant), listed("withdrawn", &r.withdraw));
    // For these three the controller says whose credential it is, and which.
    change get_access(r: GetAccessRequest) -> Access, needs [Need::User(Write, r.user.clone())], of String::new();
    change create_token(r: CreateTokenRequest) -> CreateTokenResponse, needs [Need::User(Write, r.user.clone())], of String::new();
    change revoke_credentials(r: RevokeCredentialsRequest) -> RevokeCredentialsResponse, needs [Revoke(r.user.clone())],
        of String::new();

    plain list_certificates(_: ListCertificatesRequest) -> ListCertificatesResponse, needs [Cluster(ANY)];
    change set_certificate_policy(r: SetCertificatePolicyRequest) -> SetCertificatePolicyResponse, needs [Cluster(Manage)],
        of format!("certificates{}", given!(r: lifetime_ms, renew_before_ms));
    change rotate_authority(r: RotateAuthorityRequest) -> RotateAuthorityResponse, needs [Cluster(Manage)], of String::new();
    plain list_audit_entries(_: ListAuditEntriesRequest) -> ListAuditEntriesResponse, needs [Cluster(Read)];
    plain verify_evidence(_: VerifyEvidenceRequest) -> VerifyEvidenceResponse, needs [Cluster(Read)];
    // Whoever may manage the cluster can give itself the right to read all that this copies.
    change take_backup(r: TakeBackupRequest) -> Cut, needs [Cluster(Manage)],
        of format!("the cluster{}", if r.skip_archived { ", without its archive" } else { "" });
}

fn shadowed(request: &DeployShadowRequest) -> String {
    request.deployment.as_ref().map(|deployment| deployment.name.clone()).unwrap_or_default()
}

fn references(schema: &Option<v1::Schema>) -> Need {
    Each(schema.iter().flat_map(|it| &it.references).map(|it| Need::Schema(ANY, it.subject.clone())).collect())
}

/// Returns whether it may be seen at all. Why it is paused may quote a record.
fn screen_function(function: &mut v1::Function, rights: &Rights) -> bool {
    if rights.check(&Sources(function.name.clone())).is_err() {
        withhold(&mut function.paused);
    }
    rights.sees(Kind::Function, &function.name)
}

fn screen_group(DescribeGroupResponse { group, partitions, .. }: &mut DescribeGroupResponse, rights: &Rights) {
    if group.as_ref().is_none_or(|group| rights.check(&Sources(group.name.clone())).is_err()) {
        partitions.iter_mut().flat_map(|partition| [&mut partition.paused, &mut partition.stuck]).for_each(withhold);
    }
}

fn withhold(cause: &mut Option<String>) {
    cause.iter_mut().for_each(|cause| WITHHELD.clone_into(cause));
}
