//! Reaching the writers of groups' ledgers.

use std::{slice, sync::Arc};

use cauce_proto::{
    Error, Reason, Result,
    internal::{Actor, GroupRecord, Order, Receipt, Standing, StandingRequest, command, order::Kind},
    v1::CreateGroupRequest,
};
use cauce_replication::GroupId;

use crate::{
    broker::Broker,
    catalog::{Catalog, Group},
    controller,
    route::Call,
    security::{deed, details::listed},
    task,
};

/// Where one ledger is.
#[derive(Clone, Copy)]
pub struct Address {
    pub store: GroupId,
    /// The id of a group of outside clients.
    pub owner: Option<u64>,
}

impl Broker {
    pub async fn order_here(&self, order: Order) -> Result<Receipt> {
        self.mailboxes.deliver(order).await
    }

    pub async fn order(&self, Address { store, owner }: Address, revision: u64, kind: Kind) -> Result<Receipt> {
        let order = Order { ledger: owner.unwrap_or(store), revision, kind: Some(kind) };
        let attempt = |target| {
            let (order, catalog) = (order.clone(), self.catalog());
            async move {
                // A coordinator outlives its groups, and would never answer for one that is gone.
                owner.filter(|&id| id < catalog.cluster.id_next).map(|id| catalog.outside_group(id)).transpose()?;
                self.ask(target, order).await
            }
        };
        self.route(store, Call::RepeatableWrite, attempt).await
    }

    pub(super) async fn order_group(&self, group: &GroupRecord, kind: Kind) -> Result<Receipt> {
        self.order(self.look_up(|catalog| address_of(catalog, group)).await?, group.revision, kind).await
    }

    /// One for each of a function's tasks, or the one of another group.
    pub async fn standings(&self, group: &Group) -> Result<Vec<Standing>> {
        match group {
            Group::Function(function) => {
                let tasks = (0..).zip(self.inspect(&function.tasks).await?);
                Ok(tasks.map(|(partition, task)| task::standing(function, partition, task)).collect())
            }
            Group::Outside(group) => {
                Ok(self.order_group(group, Kind::Standing(StandingRequest {})).await?.standing.into_iter().collect())
            }
        }
    }

    pub(super) async fn outside_group(&self, id: u64) -> Result<Arc<GroupRecord>> {
        self.look_up(|catalog| catalog.outside_group(id).cloned()).await
    }

    /// The group, and the id of the topic. The controller is asked only if the group does not read that yet.
    pub(super) async fn provide_group(
        &self,
        actor: &Actor,
        request: CreateGroupRequest,
    ) -> Result<(Arc<GroupRecord>, u64)> {
        let reading = |group: &Arc<GroupRecord>| {
            let input = group.inputs.iter().find(|input| input.name == request.topic);
            input.map(|input| (group.clone(), input.topic))
        };
        let kind = request.kind();
        if let Some(found) = self
            .catalog()
            .group(&request.name)
            .and_then(|group| controller::check_kind(group, kind))
            .ok()
            .filter(|group| group.dead_letter_topic != 0)
            .and_then(reading)
        {
            return Ok(found);
        }
        let provide = command::Kind::ProvideGroup(request.clone());
        let group = self.on_first_use(actor, &request.name, slice::from_ref(&request.topic), provide).await?;
        reading(&group).ok_or_else(|| Error::internal("the controller gave another group"))
    }

    /// Has the controller create a group, or add topics to one.
    pub(super) async fn on_first_use(
        &self,
        actor: &Actor,
        group: &str,
        topics: &[String],
        command: command::Kind,
    ) -> Result<Arc<GroupRecord>> {
        self.pace(actor)?;
        // The command is safe to repeat, and a group with nothing in it changes nothing that a caller could count on.
        let again =
            |error: Error| if error.reason() == Reason::OutcomeUnknown { Error::unavailable(error) } else { error };
        let deed = deed(actor, "create_group", format!("group {group}{}, on first use", listed("topic", topics)), "");
        Ok(self.command(&deed, command).await.map_err(again)?.group.unwrap_or_default().into())
    }
}

/// A function's are in the order of its tasks.
pub fn addresses(catalog: &Catalog, group: &Group) -> Result<Vec<Address>> {
    match group {
        Group::Function(function) => {
            Ok(function.tasks.iter().map(|task| Address { store: task.group, owner: None }).collect())
        }
        Group::Outside(group) => Ok(vec![address_of(catalog, group)?]),
    }
}

fn address_of(catalog: &Catalog, group: &GroupRecord) -> Result<Address> {
    let coordinator = catalog.cluster.coordinators.get(group.coordinator as usize);
    let store = coordinator.ok_or_else(|| Error::new(Reason::NotFound, "the group has no coordinator"))?.group;
    Ok(Address { store, owner: Some(group.id) })
}
