//! Managing consumer groups.

use cauce_proto::{
    Result,
    internal::{Deed, command::Kind},
    v1::{
        self, AlterGroupRequest, AlterGroupResponse, CreateGroupRequest, CreateGroupResponse, DeleteGroupRequest,
        DeleteGroupResponse, GroupKind, ListGroupsRequest, ListGroupsResponse,
    },
};

use crate::{
    broker::Broker,
    catalog::{Catalog, Group},
    retry::Retries,
};

impl Broker {
    pub async fn create_group(&self, deed: &Deed, request: CreateGroupRequest) -> Result<CreateGroupResponse> {
        Ok(CreateGroupResponse { group: self.change_group(deed, Kind::CreateGroup(request)).await? })
    }

    pub async fn alter_group(&self, deed: &Deed, request: AlterGroupRequest) -> Result<AlterGroupResponse> {
        Ok(AlterGroupResponse { group: self.change_group(deed, Kind::AlterGroup(request)).await? })
    }

    pub async fn list_groups(&self, _: ListGroupsRequest) -> Result<ListGroupsResponse> {
        let catalog = self.catalog_confirmed().await?;
        Ok(ListGroupsResponse { groups: catalog.all_groups().map(|group| describe(&catalog, group)).collect() })
    }

    pub async fn delete_group(&self, deed: &Deed, request: DeleteGroupRequest) -> Result<DeleteGroupResponse> {
        self.command(deed, Kind::DeleteGroup(request)).await.map(|_| DeleteGroupResponse {})
    }

    async fn change_group(&self, deed: &Deed, command: Kind) -> Result<Option<v1::Group>> {
        Ok(self
            .command(deed, command)
            .await?
            .group
            .map(|group| describe(&self.catalog(), &Group::Outside(group.into()))))
    }
}

pub fn describe(catalog: &Catalog, group: &Group) -> v1::Group {
    let (kind, retries) = match group {
        Group::Function(function) => (GroupKind::Function, Some(Retries::of(function.retries).into())),
        Group::Outside(group) => (group.retries.map_or(GroupKind::Consumers, |_| GroupKind::Queue), group.retries),
    };
    v1::Group {
        id: group.id(),
        name: group.name().to_owned(),
        kind: kind.into(),
        topics: group.inputs().iter().map(|input| input.name.clone()).collect(),
        dead_letter_topic: catalog
            .topics
            .get(&group.dead_letter_topic())
            .map(|topic| topic.name.clone())
            .unwrap_or_default(),
        retries,
    }
}
