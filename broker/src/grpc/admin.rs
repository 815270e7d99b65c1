use cauce_proto::v1::{
    cluster_server::Cluster, functions_server::Functions, groups_server::Groups, topics_server::Topics, *,
};
use tonic::Request;

use super::{Answer, Service, answer};

/// Implements a service whose every method is the broker's operation of the same name.
macro_rules! translate {
    ($service:ident { $($method:ident($request:ty) -> $response:ty;)* }) => {
        #[tonic::async_trait]
        impl $service for Service {
            $(async fn $method(&self, request: Request<$request>) -> Answer<$response> {
                answer(self.0.$method(request.into_inner()).await)
            })*
        }
    };
}

translate!(Topics {
    create_topic(CreateTopicRequest) -> CreateTopicResponse;
    list_topics(ListTopicsRequest) -> ListTopicsResponse;
    describe_topic(DescribeTopicRequest) -> DescribeTopicResponse;
    alter_topic(AlterTopicRequest) -> AlterTopicResponse;
    delete_topic(DeleteTopicRequest) -> DeleteTopicResponse;
});

translate!(Functions {
    deploy_function(DeployFunctionRequest) -> DeployFunctionResponse;
    list_functions(ListFunctionsRequest) -> ListFunctionsResponse;
    describe_function(DescribeFunctionRequest) -> DescribeFunctionResponse;
    pause_function(PauseFunctionRequest) -> PauseFunctionResponse;
    resume_function(ResumeFunctionRequest) -> ResumeFunctionResponse;
    delete_function(DeleteFunctionRequest) -> DeleteFunctionResponse;
});

translate!(Groups {
    describe_group(DescribeGroupRequest) -> DescribeGroupResponse;
    wait_for_group(WaitForGroupRequest) -> WaitForGroupResponse;
});

translate!(Cluster {
    describe_cluster(DescribeClusterRequest) -> DescribeClusterResponse;
    get_cluster_status(GetClusterStatusRequest) -> ClusterStatus;
    verify_cluster(VerifyClusterRequest) -> VerifyClusterResponse;
    add_broker(AddBrokerRequest) -> AddBrokerResponse;
    drain_broker(DrainBrokerRequest) -> DrainBrokerResponse;
    remove_broker(RemoveBrokerRequest) -> RemoveBrokerResponse;
    replace_broker(ReplaceBrokerRequest) -> ReplaceBrokerResponse;
});
